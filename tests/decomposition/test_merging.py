"""Merging rows that are alike changes nothing."""

import numpy as np
import oracles
import pandas as pd
import pytest
from helpers import said, table
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import gapdecomp
from gapdecomp.decomposition import overlap
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import GapDecompError

pytestmark = pytest.mark.filterwarnings("ignore::gapdecomp.GapDecompWarning")
X = ["a", "b", "place"]


def annotated(n=3000, seed=0):
    """Few distinct rows, a product that the search finds, and a level that a cell lacks."""
    df = table(n, seed)
    rng = np.random.default_rng(seed)
    a, b = (df["x"] > 0) * 1, df["z"].round().clip(-1, 1)
    d = rng.binomial(1, expit(-1 + 0.4 * df["g"] + 2 * a * b + 0.5 * df["q"]))
    d[(df["place"] == "farm") & (df["g"] == 0)] = 0
    hit = rng.binomial(1, expit(1.5 - d * (1 + 2 * a * b)))
    return df.assign(
        a=a,
        b=b,
        d=d,
        hit=hit,
        far=hit + 1e7,
        w=rng.choice([0, 1, 3], n, p=[0.05, 0.6, 0.35]),
        by_class=1 + 2 * d,
        kind=np.where(d == 1, rng.choice(["grill", "stove"], n), None),
        level=np.where(d == 1, rng.choice(["grill", "stove"], n), "none"),
    )


def both_ways(call):
    """The results with rows merged and not, and the largest share of rows that a merge left."""
    shares = []
    merge = Sample.merged

    def watched(whole):
        sample = merge(whole)
        shares.append(len(sample) / len(whole))
        return sample

    results = []
    for way in (watched, lambda whole: whole):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Sample, "merged", way)
            results.append(call())
    return *results, max(shares)


def assert_alike(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-6, atol=1e-7)


CASES = {
    "default": {},
    "parametric": {"method": "parametric"},
    "no covariates": {"covariates": None, "cluster": "person"},
    "jackknife": {"method": "parametric", "cluster": "person", "interval": "bca", "weights": "w"},
    "weights": {"weights": "w"},
    "sampled on the class": {"weights": "by_class"},
    "trimmed": {"trim": 0.05},
    "conditional": {"conditional_on": "q", "weights": "by_class"},
    "misses only": {"untreated_outcome": 1},
    "multiplier": {"method": "parametric", "refit": False, "cluster": "person"},
    "far from zero": {"formula": "far ~ d | g"},
    "classes": {"formula": "hit ~ level | g"},
}


@pytest.mark.parametrize("case", CASES)
def test_merged_rows_give_every_number_and_warning_of_the_rows_themselves(case):
    options = {"formula": "hit ~ d | g", "data": annotated(), "covariates": X} | CASES[case]
    merged, plain, share = both_ways(lambda: gapdecomp.decompose(**options, bootstrap=20))
    assert share < 0.5
    assert_alike(merged.diagnostics, plain.diagnostics)
    assert_alike(merged.draws, plain.draws)
    assert_alike(merged.balance(), plain.balance())
    assert_alike(merged.fit.predictions(), plain.fit.predictions())
    assert_alike(merged.estimates.tidy(), plain.estimates.tidy())
    np.testing.assert_allclose(
        merged.estimates.influence.values, plain.estimates.influence.values, atol=1e-8
    )
    if case not in ("no covariates", "classes"):
        assert_alike(merged.drivers(), plain.drivers())
    assert merged.summary().sentences == plain.summary().sentences
    if case == "default":
        assert "a:b" in merged.added_terms and "no row with d" in said(merged)


@pytest.mark.parametrize("case", ["weights", "trimmed", "conditional", "classes"])
def test_sharing_left_out_predictions_between_clusters_hardly_matters(case):
    options = {"formula": "hit ~ d | g", "data": annotated(), "covariates": X} | CASES[case]
    merged, plain, _ = both_ways(lambda: gapdecomp.decompose(**options, cluster="person").tidy())
    assert ((merged.estimate - plain.estimate).abs() < plain.std_error / 100).all()
    np.testing.assert_allclose(merged.std_error, plain.std_error, rtol=0.01)


@pytest.mark.parametrize("trim", [0, 0.05])
def test_merged_rows_give_the_same_benchmarks_of_sensitivity(trim):
    def benchmarks():
        fit = gapdecomp.decompose("hit ~ d | g", annotated(), covariates=X, trim=trim)
        return fit.sensitivity(benchmark=["a", "place"]).benchmarks

    merged, plain, share = both_ways(benchmarks)
    assert share < 0.5
    assert_alike(merged, plain)


def test_merged_rows_give_statsmodels_answer():
    df = annotated()
    result = gapdecomp.decompose("hit ~ d | g", df, covariates=["a", "b"], method="parametric")
    y, d, g = df[["hit", "d", "g"]].to_numpy(float).T
    expected = oracles.parametric(y, d, g, df[["a", "b"]].to_numpy(), np.ones(len(df)))
    np.testing.assert_allclose(result.params, expected, rtol=0, atol=1e-9)


def test_a_huge_column_does_not_hide_the_differences_in_others():
    df = annotated().eval("huge = a * 1e30")
    merged, plain, _ = both_ways(
        lambda: gapdecomp.decompose("hit ~ d | g", df, covariates=["huge", "b"])
    )
    assert_alike(merged.tidy(), plain.tidy())


def test_trimming_that_empties_a_cell_is_refused_in_terms_of_the_rows():
    def message():
        with pytest.raises(GapDecompError, match="after trimming") as error:
            gapdecomp.decompose("hit ~ d | g", annotated(), covariates=X, trim=0.499)
        return str(error.value)

    merged, plain, _ = both_ways(message)
    assert merged == plain


@given(
    st.lists(
        st.tuples(st.integers(0, 6), st.integers(1, 4), st.booleans()), min_size=1, max_size=60
    )
)
def test_the_scan_for_a_lacking_tail_counts_merged_rows_as_a_full_sort_would(entries):
    entries += [(7, 300, True), (0, 200, False)]
    values, repeats, inside = map(np.array, zip(*entries, strict=True))
    own = np.flatnonzero(inside)
    tail = overlap._worst_tail(own, repeats[own], 1.0 * repeats, 1.0 * values)
    ranked = np.sort(np.repeat(values[own], repeats[own]))
    burdens = {
        edge: (repeats[values < edge].sum() / repeats.sum()) ** 2
        * len(ranked)
        / ((ranked < edge).sum() + 1)
        for edge in ranked[:10]
    }
    if max(burdens.values()) < overlap._LOCAL_BURDEN:
        assert tail is None
    else:
        assert tail.burden == pytest.approx(max(burdens.values()))
        assert list(tail.rows) == list(values < tail.edge)
