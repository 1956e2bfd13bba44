"""Merging rows that are alike changes nothing, and quick draws stay by the exact ones."""

import io

import numpy as np
import oracles
import pandas as pd
import pytest
from helpers import said, shared, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import gapdecomp
from gapdecomp.decomposition import overlap
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.errors import GapDecompError
from gapdecomp.inputs.rows import prepare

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
    merge = Distinct.of

    def watched(whole, folds=()):
        distinct = merge(whole, folds)
        shares.append(len(distinct.sample) / len(whole))
        return distinct

    results = []
    for way in (watched, lambda whole, folds=(): Distinct(whole, whole)):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Distinct, "of", way)
            results.append(call())
    return *results, max(shares)


def assert_alike(first, second):
    pd.testing.assert_frame_equal(first, second, rtol=1e-6, atol=1e-7)


CASES = {
    "default": {},
    "parametric": {"method": "parametric"},
    "no covariates": {"covariates": None, "cluster": "person"},
    "jackknife": {"cluster": "person", "interval": "bca"},
    "repeats": {"repeats": 2, "folds": 2},
    "weights": {"weights": "w", "cluster": "person"},
    "sampled on the class": {"weights": "by_class"},
    "trimmed": {"trim": 0.05, "cluster": "person"},
    "conditional": {"conditional_on": "q", "weights": "by_class", "cluster": "person"},
    "misses only": {"untreated_outcome": 1},
    "multiplier": {"refit": False, "cluster": "person"},
    "far from zero": {"formula": "far ~ d | g"},
    "classes": {"formula": "hit ~ level | g", "cluster": "person"},
}


@pytest.mark.parametrize("case", CASES)
def test_merged_rows_give_every_number_and_warning_of_the_rows_themselves(case):
    options = {"formula": "hit ~ d | g", "data": annotated(), "covariates": X} | CASES[case]
    merged, plain, share = both_ways(lambda: gapdecomp.decompose(**options, bootstrap=20))
    assert share < 0.5
    assert_alike(merged.diagnostics, plain.diagnostics)
    assert_alike(merged.draws, plain.draws)
    assert_alike(merged.balance(), plain.balance())
    assert_alike(merged._fit.predictions(), plain._fit.predictions())
    assert_alike(merged.estimates.tidy(), plain.estimates.tidy())
    np.testing.assert_allclose(
        merged.estimates.influence.values, plain.estimates.influence.values, atol=1e-8
    )
    if case not in ("no covariates", "classes"):
        assert_alike(merged.drivers(), plain.drivers())
    assert merged.summary().sentences == plain.summary().sentences
    if case == "default":
        assert "a:b" in merged.added_terms and "no row with d" in said(merged)


@pytest.mark.parametrize("trim", [0, 0.05])
def test_merged_rows_give_the_same_benchmarks_of_sensitivity(trim):
    def benchmarks():
        fit = gapdecomp.decompose("hit ~ d | g", annotated(), covariates=X, trim=trim)
        return fit.sensitivity(benchmark=["a", "place"]).benchmarks

    merged, plain, share = both_ways(benchmarks)
    assert share < 0.5
    assert_alike(merged, plain)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([None, "person"]), st.sampled_from([None, "w"]))
def test_merging_changes_no_estimate_or_error(seed, cluster, weights):
    df = annotated(1500, seed)
    merged, plain, _ = both_ways(
        lambda: gapdecomp.decompose(
            "hit ~ d | g", df, covariates=X, cluster=cluster, weights=weights
        )
    )
    assert_alike(merged.tidy(), plain.tidy())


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


def awkward(n=6000):
    df = table(n)
    rng = np.random.default_rng(1)
    x, z = df["x"], df["z"]
    return df.assign(
        rare=rng.binomial(1, expit(-4.2 + x)),
        revealed=rng.binomial(1, expit(3 * x)),
        curved=df["y"] + 5 * np.exp(x) * (1 + df["d"]),
        twin=x + 1e-4 * z,
        tiny=1e-12 * z,
        skewed=np.exp(2 * z),
        seldom=rng.random(n) < 0.004,
        sampled=np.where(df["d"] == 1, 1, 1000),
        heavy=np.exp(1.5 * rng.normal(size=n)) * (1 + df["d"]),
    )


QUICK = {
    "default": {},
    "parametric": {"method": "parametric"},
    "a rare class": {"formula": "hit ~ rare | g"},
    "poor overlap": {"formula": "y ~ revealed | g", "method": "parametric"},
    "trimmed": {"formula": "y ~ revealed | g", "trim": 0.05},
    "a wrong outcome model": {"formula": "curved ~ d | g", "search": False},
    "nearly collinear": {"covariates": ["x", "twin"], "method": "parametric"},
    "odd scales": {"covariates": ["x", "tiny", "seldom"]},
    "far-out rows": {"covariates": ["x", "tiny", "skewed", "seldom"]},
    "sampled on the class": {"formula": "hit ~ d | g", "weights": "sampled"},
    "uneven weights": {"weights": "heavy", "search": False, "cluster": "person"},
    "wide": {"covariates": None, "annotations": np.random.default_rng(2).normal(size=(6000, 40))},
}


def worst_draw(draws=64, **options):
    """The largest distance between a quick draw and the exact one, in standard errors."""
    quick, exact = (
        gapdecomp.decompose(**options, bootstrap=draws, refit=refit) for refit in (True, "exact")
    )
    np.testing.assert_array_equal(quick.params, exact.params)
    return ((quick.draws - exact.draws).abs() / exact.draws.std()).max().max()


@pytest.mark.parametrize("case", QUICK)
def test_a_quick_draw_is_within_a_thousandth_of_an_error_of_the_exact_one(case):
    options = {"formula": "y ~ d | g", "data": awkward(), "covariates": ["x", "z"]} | QUICK[case]
    worst = worst_draw(**options)
    assert worst < 1e-3
    assert worst > 0 or case not in ("default", "parametric", "wide")  # these are quick


def test_quick_draws_on_real_images():
    df = pd.read_csv(shared("data/celeba/zero_shot.csv"))
    vectors = gapdecomp.embed.load(shared("data/celeba/siglip.npz")).vectors[:, :10]
    options = {"annotations": vectors, "cluster": "identity"}
    assert 0 < worst_draw(formula="correct ~ Smiling | Male", data=df, **options) < 1e-3


def test_the_command_line_can_ask_for_exact_draws(cli, tmp_path):
    df = table(5000)
    df.to_csv(tmp_path / "t.csv", index=False)
    words = ["decompose", "y ~ d | g", tmp_path / "t.csv", "--covariates", "x", "--refit-exact"]
    run = cli(*words, "--bootstrap", "20", "--format", "csv")
    exact = gapdecomp.decompose("y ~ d | g", df, covariates="x", bootstrap=20, refit="exact")
    errors = pd.read_csv(io.StringIO(run.out))["std_error"]
    np.testing.assert_allclose(errors, exact.tidy()["std_error"], rtol=1e-11)
    assert "cannot be combined" in cli(*words, "--no-refit").err


@pytest.mark.parametrize(
    "covariates", [["a", "b", "place", "twin"], "C(b) + a:place + twin", ["d", "a"]]
)
def test_a_screen_that_codes_its_covariates_once_equals_each_decomposition(covariates):
    """``partly`` is missing wherever one level is, and ``d`` is also a covariate of the others."""
    df = annotated().assign(twin=lambda df: 2 * df["a"])
    df["partly"] = df["q"].where(df["place"] != "park")
    classes = ["d", "q", "partly"]
    options = {"outcomes": "hit", "covariates": covariates, "cluster": "person"}
    screened = gapdecomp.screen(df, classes=classes, group="g", **options)
    found = screened.tidy().set_index(["class", "term"])
    for name in classes:
        own = [x for x in covariates if x != name] if isinstance(covariates, list) else covariates
        alone = gapdecomp.decompose(f"hit ~ {name} | g", df, covariates=own, cluster="person")
        expected = alone.tidy().set_index("term")[["estimate", "std_error"]]
        assert_alike(found.loc[name].loc[expected.index, expected.columns], expected)
        reason = screened.table.set_index("class").loc[name, "reason"]
        dropped = [w for w in alone.warnings if isinstance(w, gapdecomp.DroppedCovariatesWarning)]
        assert all(str(warning) in reason for warning in dropped)
        assert bool(dropped) == ("twin" in covariates)


def test_covariates_coded_once_repeat_their_notes_and_serve_only_the_same_rows():
    df = annotated().assign(text=lambda df: df["b"].astype(str))
    covariates = prepare(df, [], covariates=["text", "place"]).covariates
    rows = np.flatnonzero(df["g"] == 1)
    once = covariates.coded_for(rows)
    for wanted, shared_rows in [
        (rows[::-1], True),
        (rows[1:], False),
        (np.arange(len(rows)), False),
    ]:
        kept, anew = once.matrix(wanted), covariates.matrix(wanted)
        assert (kept.codes is not None) == shared_rows
        np.testing.assert_array_equal(kept.columns + kept.shift, anew.columns + anew.shift)
        assert [*map(str, kept.diagnostics)] == [*map(str, anew.diagnostics)] != []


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
    if max(burdens.values()) < overlap.LOCAL_BURDEN:
        assert tail is None
    else:
        assert tail.burden == pytest.approx(max(burdens.values()))
        assert tail.rows == (ranked < tail.edge).sum()


def test_a_separated_replicate_fails_whether_or_not_it_is_quick():
    df = table(6000).assign(level=lambda df: df.index < 200)
    df.loc[df["level"], "d"] = [0] * 4 + [1] * 196
    options = {"covariates": ["x", "level"], "method": "parametric", "untreated_outcome": 0}
    quick, exact = (
        gapdecomp.decompose("hit ~ d | g", df, bootstrap=300, refit=refit, **options).draws
        for refit in (True, "exact")
    )
    assert len(quick) == len(exact) < 300
