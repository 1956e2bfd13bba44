"""The one engine for rates, against scikit-learn, statsmodels, refits and exact enumeration."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inputs.rows import Group, prepare


def photos(n=600):
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"g": rng.choice(["a", "b"], n), "true": rng.random(n) < 0.4})
    df["guess"] = df["true"] ^ (rng.random(n) < 0.25)
    return df.assign(w=rng.lognormal(size=n), person=rng.integers(30, size=n), id=range(n))


def cells_of(df):
    return rates.confusion(df["true"].to_numpy(), df["guess"].to_numpy())


def gap_of_counts(hits, sizes):
    hit = np.concatenate([np.arange(n) < k for k, n in zip(hits, sizes, strict=True)]) * 1.0
    rows = prepare(pd.DataFrame({"g": np.repeat([0, 1], sizes)}), [], group=Group("g"))
    return rates.rate_gap(rows, hit, np.ones(len(hit), bool), "gap")


@pytest.mark.parametrize(
    ("rate", "peer"),
    [
        (rates.RECALL, metrics.recall_score),
        (rates.PRECISION, metrics.precision_score),
        (rates.ACCURACY, metrics.accuracy_score),
        (rates.FALSE_ALARM, lambda true, guess, **w: metrics.recall_score(~true, guess, **w)),
    ],
)
def test_a_weighted_rate_is_scikit_learns(rate, peer):
    df = photos()
    ours = rate.by_group(prepare(df, [], group=Group("g"), weights="w"), cells_of(df))
    theirs = [peer(own.true, own.guess, sample_weight=own.w) for _, own in df.groupby("g")]
    np.testing.assert_allclose(ours.values, theirs)


def test_a_rate_has_wilsons_interval():
    df = photos()
    ours = rates.RECALL.by_group(prepare(df, [], group=Group("g")), cells_of(df))
    counts = df[df.true].groupby("g")["guess"].agg(["sum", "size"])
    theirs = proportion_confint(counts["sum"], counts["size"], 0.1, "wilson")
    np.testing.assert_allclose(ours.intervals(0.9), theirs)


def test_a_clustered_gap_has_the_error_of_leaving_out_each_cluster():
    df = photos()

    def gap(table):
        rows = prepare(table, [], group=Group("g"), weights="w", cluster="person")
        return rates.rate_gap(rows, *rates.RECALL.flags(cells_of(table)), "gap")

    whole = gap(df)
    changes = [gap(df[df.person != k])["gap"] - whole["gap"] for k in range(30)]
    assert whole.errors[0] == pytest.approx(np.linalg.norm(changes))
    np.testing.assert_allclose(whole.influence.covariance(), whole.covariance)


@given(st.integers(2, 60), st.integers(2, 60), st.floats(0, 1), st.floats(0, 1))
def test_a_gap_spans_newcombes_interval_and_its_p_value_inverts_it(m, n, first, second):
    hits = round(first * m), round(second * n)
    gap = gap_of_counts(hits, (m, n))
    [low], [high] = gap.intervals(0.95)
    theirs = confint_proportions_2indep(hits[1], n, hits[0], m, method="newcomb")
    assert -1 <= low <= theirs[0] + 1e-9
    assert 1 >= high >= theirs[1] - 1e-9
    if 1e-6 < (p_value := gap.p_values[0]) < 0.99:
        assert np.abs(gap.intervals(1 - p_value)).min() < 1e-6


@pytest.mark.parametrize("sizes", [(12, 12), (15, 60), (20, 20), (40, 50)])
def test_the_smallest_p_values_hold_in_small_cells(sizes):
    """Screens adjust for hundreds of tests, so it is the far tail that must be right."""
    hits = np.indices(np.add(sizes, 1)).reshape(2, -1).T
    shares = hits / sizes
    guards = {
        str(i): Guard((Proportion(-1, zero, sizes[0]), Proportion(1, one, sizes[1])))
        for i, (zero, one) in enumerate(shares)
    }
    variances = (shares * (1 - shares) / sizes).sum(axis=1)
    gaps = shares[:, 1] - shares[:, 0]
    every = Estimates(tuple(guards), gaps, np.diag(variances), sum(sizes) - 2, guards=guards)
    p_values = every.p_values
    assert p_values[5] == pytest.approx(gap_of_counts(hits[5], sizes).p_values[0])
    for truth in (0.5, 0.8, 0.95):
        chance = stats.binom.pmf(hits, sizes, truth).prod(axis=1)
        for alpha in (0.05, 0.001, 0.0001):
            assert chance[p_values < alpha].sum() < 1.3 * alpha, (truth, alpha)


def test_a_group_of_one_has_a_gap_but_no_test():
    row = gap_of_counts((1, 20), (1, 40)).tidy().iloc[0]
    assert row.estimate == -0.5
    assert row[["std_error", "p_value", "conf_low", "conf_high"]].isna().all()


@pytest.mark.parametrize(
    ("after", "ahead_lost", "net_gain", "expected"),
    [
        (0.05, True, -0.15, True),
        (-0.3, True, -0.5, True),
        (0.05, True, 0.1, False),
        (0.05, False, -0.01, False),
        (0.3, True, -0.2, False),
    ],
)
def test_levelling_down_closes_a_gap_mainly_by_a_loss(after, ahead_lost, net_gain, expected):
    assert rates.levels_down(0.2, after, ahead_lost=ahead_lost, net_gain=net_gain) is expected
