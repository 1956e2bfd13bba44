"""Rates, and the parts of a gap that are due to each class and to each kind of error."""

import numpy as np
import pytest
from helpers import table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from gapdecomp import GapDecompError, decompose
from gapdecomp.datasets import simulate_cooking
from gapdecomp.errors import UnusedOptionWarning
from gapdecomp.inference import rates as engine
from gapdecomp.inputs.rows import Group, prepare

F = "correct ~ cooking | gender"
PLACES = ["outdoors", "kitchen"]
LIMITS = ["conf_low", "conf_high"]


@pytest.fixture(scope="module")
def images():
    return simulate_cooking(6000)


def parts(view, by):
    return view.pivot(index="term", columns=by, values="estimate")


def test_rates_are_counts_with_wilsons_intervals(images):
    rates = decompose(F, images, covariates=PLACES).rates(level=0.9)
    assert list(rates.columns) == ["group", "class", "rate", "n", "estimate", *LIMITS]
    assert list(rates["rate"]) == ["recall", "recall", "false_alarm", "false_alarm"]
    for _, row in rates.iterrows():
        own = images[(images.gender == row["group"]) & (images.cooking == row["class"])]
        flagged = (own.correct == row["class"]).sum()
        assert (row["n"], row["estimate"]) == pytest.approx((len(own), flagged / len(own)))
        expected = proportion_confint(flagged, len(own), 0.1, "wilson")
        assert tuple(row[LIMITS]) == pytest.approx(expected)


def test_copying_rows_within_clusters_does_not_narrow_a_rate(images):
    once = decompose(F, images).rates()
    thrice = decompose(F, images.loc[images.index.repeat(3)], cluster="id").rates()
    for (_, row), (_, own) in zip(thrice.iterrows(), once.iterrows(), strict=True):
        size = (own.n - 1) ** 2 / own.n  # which the jackknife's error implies
        alpha = 2 * stats.norm.sf(stats.t.ppf(0.975, own.n - 1))
        expected = proportion_confint(own.estimate * size, size, alpha, "wilson")
        assert tuple(row[LIMITS]) == pytest.approx(expected)


def test_an_outcome_that_marks_errors_gives_the_same_rates(images):
    right = decompose(F, images, covariates=PLACES)
    data = images.assign(correct=1 - images.correct)
    wrong = decompose(F, data, covariates=PLACES, correct_value=0)
    np.testing.assert_allclose(wrong.rates().iloc[:, 3:], right.rates().iloc[:, 3:])
    np.testing.assert_allclose(wrong.by_error().estimate, -right.by_error().estimate, atol=1e-12)
    assert "check that reading" in decompose(F, data).summary()
    assert "check that reading" not in wrong.summary()
    fixed = decompose(F, data, untreated_outcome=0).rates()
    np.testing.assert_allclose(fixed.iloc[:, 3:], right.rates().iloc[:2, 3:])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "x", "cluster": "person"},
        {"weights": "w", "repeats": 2, "covariates": "x"},
    ],
    ids=str,
)
def test_the_recall_gap_is_the_engines_wherever_it_shows(df, options):
    result = decompose("hit ~ d | g", df, settings="kind", **options)
    columns = {name: options.get(name) for name in ("weights", "cluster")}
    rows = prepare(df, [], group=Group("g"), **columns)
    cells = engine.confusion(df.d.to_numpy(), (df.d == df.hit).to_numpy())
    expected = engine.rate_gap(rows, *engine.RECALL.flags(cells), "total").tidy().iloc[0, 1:]
    for view in (
        result.among_treated(),
        result.by_setting(),
        result.fit.rate_gap(engine.RECALL).tidy(),
    ):
        assert view.iloc[0][expected.index].tolist() == pytest.approx(expected.tolist(), rel=1e-9)
    alarms = result.fit.rate_gap(engine.FALSE_ALARM, 0)
    assert alarms.values == pytest.approx(result.fit.with_rates()["false_alarm:gap"])


def test_a_rate_added_to_the_engine_is_listed(images, monkeypatch):
    specificity = engine.Rate(
        "specificity", "specificity", (engine.TRUE_NEGATIVE,), engine.WITHOUT_CLASS
    )
    monkeypatch.setattr(engine, "RATES", (*engine.RATES, specificity))
    found = decompose(F, images).rates().pivot(index="group", columns="rate", values="estimate")
    assert set(found) == {"recall", "false_alarm", "specificity"}
    np.testing.assert_allclose(found["specificity"], 1 - found["false_alarm"])


def test_another_outcome_has_means_and_no_misses():
    df = table()
    with pytest.warns(UnusedOptionWarning, match="correct_value"):
        result = decompose("y ~ d | g", df, correct_value=1)
    rates = result.rates()
    assert set(rates["rate"]) == {"mean"}
    assert sorted(rates.estimate) == pytest.approx(sorted(df.groupby(["g", "d"]).y.mean()))
    assert "recall" not in result.summary()
    with pytest.raises(GapDecompError, match="need a 0/1 outcome"):
        result.by_error()
    with pytest.raises(GapDecompError, match="correct_value must be 1 or 0"):
        decompose("hit ~ d | g", df, correct_value=2)


def test_without_covariates_by_class_is_kitagawas_decomposition(images):
    means = images.pivot_table("correct", "cooking", "gender", observed=True)
    counts = images.pivot_table("correct", "cooking", "gender", "count", observed=True)
    shares = counts / counts.sum()
    usual = shares.female @ means.female
    ours = parts(decompose(F, images).by_class(), "class")
    np.testing.assert_allclose(ours.loc["effect"], shares.male * (means.male - means.female))
    expected = (shares.male - shares.female) * (means.female - usual)
    np.testing.assert_allclose(ours.loc["prevalence"], expected)
    assert (ours.loc["selection"] == 0).all()


@settings(max_examples=10)
@given(st.integers(0, 1000), st.sampled_from([None, "w"]), st.sampled_from([None, 1]))
def test_the_parts_sum_to_the_components(seed, weights, fixed):
    options = {"covariates": "x", "weights": weights, "untreated_outcome": fixed}
    result = decompose("hit ~ d | g", table(300, seed), **options)
    whole = result.params
    by_error = parts(result.by_error(), "error").sum(axis=1)
    np.testing.assert_allclose(by_error[whole.index], whole, atol=1e-12)
    by_class = parts(result.by_class(), "class").sum(axis=1)
    by_class["effect"] -= whole.get("baseline", 0)
    np.testing.assert_allclose(by_class, whole[by_class.index], atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"method": "parametric"}, {"bootstrap": 50}])
def test_with_perfect_recall_nothing_is_put_down_to_misses(images, options):
    data = images.assign(correct=images.correct | images.cooking)
    result = decompose(F, data, covariates=PLACES, **options)
    assert (result.tidy().set_index("term").p_value[["prevalence", "selection"]] < 0.05).all()
    misses = result.by_error().query("error == 'misses'")
    assert (misses[["estimate", "std_error"]] == 0).all(axis=None)
    assert (parts(result.by_class(), "class")[1][["effect", "selection"]] == 0).all()
    assert "and not in misses alone" in result.summary().sentences[0]
    recall = result.rates().query("rate == 'recall'")
    assert (recall.conf_high == 1).all()
    assert recall.conf_low.between(0.98, 0.9999).all()


def test_the_misses_are_the_decomposition_that_forgives_false_alarms(images):
    misses = parts(decompose(F, images, covariates=PLACES).by_error(), "error")["misses"]
    forgiving = decompose(F, images, covariates=PLACES, untreated_outcome=1).params
    np.testing.assert_allclose(misses[forgiving.index], forgiving, atol=1e-12)


def test_a_conditional_decomposition_splits_only_its_total(images):
    result = decompose(F, images, covariates="outdoors", conditional_on="kitchen")
    assert result.by_error().estimate.sum() == pytest.approx(result.params["total"])
    with pytest.raises(GapDecompError, match="combined with conditional_on"):
        result.by_class()


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_no_interval_for_a_rate_leaves_its_range(seed):
    df = table(80, seed)
    df["hit"] = np.random.default_rng(seed).random(80) < np.where(df.d, 0.93, 0.85)
    result = decompose("hit ~ d | g", df, covariates="x", settings="kind")
    groups = result.by_group().query(
        "group != 'difference' and term not in ('effect', 'covariance')"
    )
    kinds = result.by_setting().query("group != 'difference'")
    for view in (result.rates(), groups, kinds):
        assert ((view[LIMITS] >= 0) & (view[LIMITS] <= 1)).all(axis=None)
    assert (kinds.conf_low < kinds.conf_high).all()
    assert kinds.p_value.isna().all()
