"""The bounds against DoubleML, exact populations, and refits that leave out a cluster."""

import numpy as np
import pandas as pd
import pytest
from helpers import table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.sensitivity import (
    COLUMNS,
    FORMULA,
    SCENARIO,
    Population,
    bias_ratios,
    package_scales,
    peer_data,
)
from gapdecomp import GapDecompError, decompose
from gapdecomp.datasets import simulate_cooking

# DoubleML 0.11.4, by whether the inverse weights average 1. benchmarks/sensitivity.py prints them.
DOUBLEML = {
    True: [
        [
            -0.600056868,
            -0.7365727834,
            -0.4635409525,
            -0.8987753052,
            -0.3103981203,
            0.2508574332,
            0.1941608171,
        ],
        [
            0.399835467,
            0.2650253673,
            0.5346455668,
            0.103682499,
            0.6917259419,
            0.1773771711,
            0.1090797952,
        ],
    ],
    False: [
        [
            -0.5387477343,
            -0.6741311703,
            -0.4033642982,
            -0.8083153541,
            -0.271860418,
            0.2302195204,
            0.1800818872,
        ],
        [
            0.4033378148,
            0.2697319067,
            0.536943723,
            0.1224066089,
            0.6820429842,
            0.1802302302,
            0.1179603376,
        ],
    ],
}
KINDS = [{}, {"baseline": False}, {"fixed": True}]


def ours_and_theirs(balanced):
    frame, predictions = peer_data(balanced)
    ours = decompose(FORMULA, frame, nuisance=predictions).sensitivity(**SCENARIO).by_group()
    return ours, pd.DataFrame(DOUBLEML[balanced], columns=COLUMNS)


def test_a_groups_bounds_are_doublemls():
    ours, theirs = ours_and_theirs(balanced=True)
    np.testing.assert_allclose(ours[COLUMNS[:3]], theirs[COLUMNS[:3]], rtol=0, atol=1e-6)
    # DoubleML's search for it stops at 1e-5.
    np.testing.assert_allclose(ours.robustness_value, theirs.robustness_value, rtol=0, atol=1e-5)
    # Its score is minus the influence function, which gives each bound the other's error.
    for mine, other in [
        (ours.lower - ours.conf_low, theirs.conf_high - theirs.upper),
        (ours.conf_high - ours.upper, theirs.lower - theirs.conf_low),
    ]:
        np.testing.assert_allclose(mine, other, rtol=0, atol=1e-6)


def test_the_width_is_doublemls_however_the_weights_are_normalised():
    ours, theirs = ours_and_theirs(balanced=False)
    np.testing.assert_allclose(
        ours.upper - ours.lower, theirs.upper - theirs.lower, rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("arms", [2, 3, 5])
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32))
def test_in_a_population_the_bias_never_passes_the_bound(arms, kind, seed):
    population = Population.random(np.random.default_rng(seed), arms, **kind)
    assert max(bias_ratios(population).values()) <= 1 + 1e-9
    found = package_scales(population)
    for term, truth in population.terms().items():
        assert found[f"{term}:scale"] == pytest.approx(population.short().scale(term))
        assert found[f"{term}:least"] <= truth <= found[f"{term}:most"]


@pytest.mark.parametrize("fixed", [False, True])
def test_a_weighted_population_gives_its_exact_bounds(fixed):
    population = Population.cooking(fixed=fixed)
    frame, chance, mean = population.table()
    frame = frame.assign(propensity=chance[:, 1], untreated=mean[:, 0], treated=mean[:, 1])
    options = {"untreated_outcome": 1} if fixed else {}
    result = decompose(FORMULA, frame, weights="w", nuisance=frame, **options)
    found = result.sensitivity(cf_y=0.01, cf_d=0.2, rho=-0.5).tidy().set_index("term")
    short = population.short()
    assert list(found.index) == list(short.terms())
    for term, centre in short.terms().items():
        reach = 0.025 * short.scale(term)
        assert found.loc[term, ["lower", "upper"]].tolist() == pytest.approx(
            [centre - reach, centre + reach]
        )


@pytest.mark.parametrize(("covariates", "hidden"), [("kitchen", (2,)), (None, (1, 2))])
def test_with_outdoors_hidden_the_bounds_at_its_strength_hold_the_truth(covariates, hidden):
    frame = simulate_cooking(20_000)
    population = Population.cooking()
    truth = frame.attrs["truth"]
    result = decompose("correct ~ cooking | gender", frame, covariates=covariates)
    assert result.conf_int().loc["selection", "conf_low"] > truth["selection"]
    assert result.sensitivity().tidy()["lower"].iloc[-1] > truth["selection"]
    for term, value in population.terms().items():
        assert value == pytest.approx(truth[term])
        found = result.sensitivity(**population.strength(term, hidden)).tidy().set_index("term")
        assert found.loc[term, "lower"] < value < found.loc[term, "upper"]


def test_the_errors_are_those_of_refits_that_leave_out_one_cluster():
    """With no covariates the refits are exact, and they see the estimated shares move."""
    frame = table(400).assign(c=lambda t: np.minimum(t.person % 14, 11))
    frame["y"] = np.exp(frame["y"] / 2)  # skewed, so that the two bounds' errors differ

    def bounds(weights, **options):
        result = decompose(FORMULA, frame, weights=weights, **options)
        return result.sensitivity(cf_y=0.3, cf_d=0.3).tidy(), result.estimates

    found, estimates = bounds(frame.w, cluster="c")
    ends = ["lower", "upper"]
    changes = [bounds(frame.w * (frame.c != c))[0][ends] - found[ends] for c in range(12)]
    expected = np.sqrt(np.square(changes).sum(axis=0)) * stats.t.ppf(0.95, estimates.df)
    expected += np.transpose(estimates.select(found.term).slack)  # few clusters' allowance for skew
    margins = np.c_[found.lower - found.conf_low, found.conf_high - found.upper]
    # The jackknife holds the predictions fixed, which is right to first order only.
    np.testing.assert_allclose(margins, expected, rtol=0.05)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_many_classes_give_the_populations_bounds(kind):
    population = Population.random(np.random.default_rng(0), 4, **kind)
    frame = population.table()[0]
    frame = pd.concat([frame] * 10, ignore_index=True)  # so that no class is pooled as thin
    options = {"untreated": 0} if population.baseline or population.fixed else {}
    if population.fixed:
        options["untreated_outcome"] = 1
    result = decompose("y ~ C(d) | g", frame, weights="w", **options)
    found = result.sensitivity(cf_y=0.01, cf_d=0.2)
    short = population.short((1, 2))
    assert found.tidy().term.tolist() == list(short.terms())
    for row in found.tidy().itertuples():
        centre, reach = short.terms()[row.term], 0.05 * short.scale(row.term)
        assert (row.lower, row.upper) == pytest.approx((centre - reach, centre + reach))
    assert "By group" not in found.report()
    with pytest.raises(GapDecompError, match="by_group"):
        found.by_group()


def test_many_classes_have_benchmarks():
    options = {"formula": "y ~ place | g", "data": table(), "cluster": "person"}
    full = decompose(covariates=["x", "z"], **options)
    change = decompose(covariates="z", **options).params - full.params
    found = full.sensitivity(benchmark="x").benchmarks
    np.testing.assert_allclose(found.change, change[1:], atol=1e-9)
    assert (found.cf_y > 0.3).all()
