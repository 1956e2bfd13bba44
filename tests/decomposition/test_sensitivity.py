"""Sensitivity under each option of decompose, its benchmarks, its output and its refusals."""

import dataclasses
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import said, table
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from gapdecomp import GapDecompError, Sensitivity, decompose
from gapdecomp.decomposition import fit as fitting
from gapdecomp.decomposition.bounds import Scenario
from gapdecomp.errors import ModelWarning
from gapdecomp.results import plots

F = "y ~ d | g"
X = ["x", "z", "place"]
UNIT = {"cf_y": 0.25, "cf_d": 0.8}  # the bounds are then the estimate plus and minus B


@pytest.fixture(scope="module")
def fitted():
    return decompose(F, table(), covariates=X)


def moments(result, df, group, clip=0.0, splits=1):
    """Sigma squared and nu squared of a group's average effect, from the public predictions."""
    found = []
    for split in range(splits):
        own = result.fit.predictions(split)
        weights = own.kept * (df.g == group) * (df.w if result.fit.names.weights else 1)
        p = own.propensity.clip(clip, 1 - clip)
        residual = df.y - np.where(df.d, own.treated, own.untreated)
        score = 2 / p + 2 / (1 - p) - df.d / p**2 - (1 - df.d) / (1 - p) ** 2
        found.append(np.average([residual**2, score], axis=1, weights=weights))
    return np.mean(found, axis=0)


@pytest.mark.parametrize(
    "options",
    [
        {"clip": 0.3},
        {"clip": 0, "weights": "w", "cluster": "person"},
        {"clip": 0, "trim": 0.3},
        {"clip": 0, "repeats": 3, "outcome_model": Ridge()},
        {"method": "parametric"},
        {"clip": 0, "outcome_model": Ridge(), "propensity_model": LogisticRegression()},
    ],
    ids=str,
)
def test_the_scale_follows_from_the_fits_predictions(df, options):
    result = decompose(F, df, covariates=X, **options)
    found = result.sensitivity(**UNIT).by_group()
    clip, splits = options.get("clip", 0), options.get("repeats", 1)
    scales = [np.sqrt(moments(result, df, group, clip, splits).prod()) for group in (1, 0)]
    np.testing.assert_allclose(found.upper - found.estimate, scales)
    np.testing.assert_allclose(found.estimate - found.lower, scales)


@pytest.mark.parametrize(
    "options",
    [{}, {"repeats": 2}, {"cluster": "person"}, {"bootstrap": 30, "interval": "normal"}],
    ids=str,
)
def test_with_no_strength_the_limits_are_the_fits_one_sided_ones(df, options):
    result = decompose(F, df, covariates=X, **options)
    found = result.sensitivity(cf_y=0)
    columns = ["estimate", "conf_low", "conf_high"]
    np.testing.assert_allclose(found.tidy()[columns], result.tidy(level=0.9)[columns][1:])
    assert ("bootstrap draws" in said(found)) == ("bootstrap" in options)


@given(rho=st.floats(0.2, 1), level=st.floats(0.6, 0.99), row=st.integers(0, 3))
def test_at_a_robustness_value_its_end_is_zero(fitted, rho, level, row):
    own = fitted.sensitivity(rho=rho).tidy(level=level).iloc[row]
    ends = ("lower", "conf_low") if own.estimate > 0 else ("upper", "conf_high")
    for value, end in zip(own[["robustness_value", "robustness_value_conf"]], ends, strict=True):
        at = fitted.sensitivity(cf_y=value, cf_d=value, rho=rho).tidy(level=level).iloc[row]
        if value:
            assert at[end] == pytest.approx(0, abs=1e-9)
        else:
            assert at.conf_low <= 0 <= at.conf_high


@pytest.mark.parametrize(("times", "plus"), [(1e-8, 0), (1, 1e8), (1e8, 0)])
def test_the_outcomes_units_change_no_share(df, fitted, times, plus):
    other = decompose(F, df.assign(y=df.y * times + plus), covariates=X).sensitivity(benchmark="x")
    usual = fitted.sensitivity(benchmark="x")
    np.testing.assert_allclose(other.tidy().iloc[:, -2:], usual.tidy().iloc[:, -2:], atol=1e-6)
    shares = ["cf_y", "cf_d", "rho"]
    np.testing.assert_allclose(other.benchmarks[shares], usual.benchmarks[shares], atol=1e-6)


def test_with_no_covariates_selection_is_zero_and_its_bounds_are_not(df):
    found = decompose(F, df).sensitivity()
    row = found.tidy().iloc[-1]
    assert row.estimate == row.robustness_value == 0
    assert row.conf_low < row.lower == -row.upper < 0
    assert "zero by assumption" in said(found)


def test_an_arm_is_fixed_only_if_the_user_says_so(df):
    df["y"] = df.y.where(df.d == 1, 1.0)
    constant = decompose(F, df, covariates=X).sensitivity()
    fixed = decompose(F, df, covariates=X, untreated_outcome=1).sensitivity()
    assert constant.tidy().upper[0] > 0 == constant.tidy().estimate[0]
    assert "set untreated_outcome" in said(constant)
    assert "set untreated_outcome" not in said(fixed)
    assert fixed.tidy().term.tolist() == ["prevalence", "effect", "selection"]
    assert (fixed.by_group().upper < constant.by_group().upper).all()


def test_a_binary_outcomes_bounds_stop_at_what_is_possible(df):
    result = decompose("hit ~ d | g", df, covariates=X)
    found = result.sensitivity(cf_y=0.9, cf_d=0.99)
    dfs = result.fit.estimates.select(["average_effect:0", "average_effect:1"]).dfs
    for row, group in zip(found.by_group().itertuples(), (1, 0), strict=True):
        own = df[df.g == group]
        most = np.where(own.d, own.hit, 1 - own.hit).mean()
        assert (row.lower, row.upper) == pytest.approx((most - 1, most))
        assert row.conf_high - row.upper == pytest.approx(
            stats.t.isf(0.05, dfs[group]) * np.sqrt(most * (1 - most) / len(own))
        )
    assert "stop at what a 0/1 outcome allows" in said(found)


def test_a_sign_that_no_setting_could_change_has_a_robustness_value_of_one(df):
    df = df.assign(d=(df.x > 1.6) * 1, hit=(df.z < 2 * df.g - 1) * 1)
    row = decompose("hit ~ d | g", df).sensitivity().tidy().iloc[0]
    assert row.robustness_value == row.robustness_value_conf == 1


def test_a_group_with_no_errors_adds_nothing(df):
    found = decompose("hit ~ d | g", df.assign(hit=df.hit | (1 - df.g))).sensitivity()
    assert (found.by_group().iloc[1, 2:] == 0).all()
    assert np.isfinite(found.tidy().iloc[:, 1:]).all(axis=None)


@pytest.mark.parametrize("wrong", ["one row", "all rows"])
def test_an_impossible_nu_squared_is_replaced_and_warned_of(df, wrong):
    df["d"] *= df.z > 0.5
    own = df[df.g == 1]
    given = pd.DataFrame({"propensity": own.d.mean(), "untreated": 0.0, "treated": 0.0}, df.index)
    if wrong == "one row":
        given.loc[own.d.idxmax(), "propensity"] = 0.001
    else:
        given["propensity"] = 0.8
    result = decompose(F, df, nuisance=given)
    with pytest.warns(ModelWarning, match="nu squared") as caught:
        found = result.sensitivity(**UNIT)
    assert caught[0].filename == __file__
    least = np.sqrt((own.y**2).mean() / own.d.var(ddof=0))
    assert found.by_group().eval("upper - estimate")[0] >= least
    assert "nu squared" in said(found)
    assert "nu squared" not in said(result)


@pytest.mark.parametrize(
    ("covariates", "name", "left", "options"),
    [
        (X, "x", ["z", "place"], {"cluster": "person", "weights": "w"}),
        (X, "place", ["x", "z"], {"repeats": 2, "outcome_model": Ridge()}),
        (X, [["x", "place"]], ["z"], {}),
        ("x * z + I(x**2) + C(q)", "x", "z + C(q)", {}),
        ("x + C(q)", "q", "x", {}),
        (["x", "x ray"], "x", ["x ray"], {}),
    ],
)
def test_a_benchmark_is_the_fit_without_the_covariate(df, covariates, name, left, options):
    df["x ray"], df["id"] = df.z, df.index
    full = decompose(F, df, covariates=covariates, clip=0, **options)
    short = decompose(F, df, covariates=left, clip=0, **options)
    found = full.sensitivity(benchmark=name).benchmarks
    np.testing.assert_allclose(found.change[:4], (short.params - full.params)[1:], atol=1e-9)
    splits = options.get("repeats", 1)
    for row, group in zip(found.tail(2).itertuples(), (1, 0), strict=True):
        (s1, n1), (s0, n0) = (moments(fit, df, group, 0, splits) for fit in (full, short))
        assert [row.cf_y, row.cf_d] == pytest.approx(np.clip([s0 / s1 - 1, n1 / n0 - 1], 0, 1))
        product = max(s0 - s1, 0) * max(n1 - n0, 0)
        rho = np.clip(row.change / np.sqrt(product), -1, 1) if product else np.sign(row.change)
        assert row.rho == pytest.approx(rho)
    cf_y = found.set_index("term").cf_y
    assert cf_y["selection"] == cf_y["average_effect"].max()
    assert cf_y["prevalence"] == cf_y.iloc[-1]  # it rests on the reference group alone
    selection = found.iloc[3]
    at = full.sensitivity(cf_y=min(selection.cf_y, 0.999), cf_d=selection.cf_d).tidy().iloc[3]
    assert at.upper == pytest.approx(selection.upper, rel=1e-3)


def test_a_benchmark_drops_the_searched_terms_that_are_built_on_it():
    df = table(3000).assign(id=range(3000))
    df["d"] = (np.random.default_rng(1).random(len(df)) < expit(1.5 * (df.z > 0.5) - 1)) * 1
    df["y"] += 2 * (df.z > 0.5) * df.d
    full = decompose(F, df, covariates=["x", "z"])
    assert any("z" in term for term in full.added_terms)
    change = decompose(F, df, covariates="x").params - full.params
    found = full.sensitivity(benchmark="z").benchmarks
    np.testing.assert_allclose(found.change[:4], change[1:], atol=1e-9)


@pytest.mark.parametrize("options", [{"method": "parametric"}, {"outcome_model": Ridge()}], ids=str)
def test_a_benchmark_keeps_the_rows_that_trimming_kept(df, options):
    full = decompose(F, df, covariates="x", trim=0.35, **options)
    kept = df[full.fit.predictions().kept]
    assert len(kept) < 0.9 * len(df)
    short = decompose(F, kept)
    found = full.sensitivity(benchmark="x").benchmarks
    np.testing.assert_allclose(found.change[:4], (short.params - full.params)[1:], atol=1e-9)
    clip = 0 if "method" in options else 0.01
    gain = moments(full, df, 1, clip)[1] / moments(short, kept, 1)[1] - 1
    assert found.cf_d[4] == pytest.approx(max(gain, 0))


def test_a_benchmark_that_doubles_the_weights_sets_no_limit(df):
    df["d"] = (np.random.default_rng(1).random(len(df)) < np.where(df.q, 0.06, 0.94)) * 1
    found = decompose(F, df.assign(y=df.y + 3 * df.q), covariates="q").sensitivity(benchmark="q")
    assert found.benchmarks.upper[3] == np.inf
    assert "sets no limit" in said(found)
    assert json.loads(found.to_json())["tables"]["Benchmarks"][3]["upper"] is None
    assert found.plot().get_xlim()[1] == 1


def test_later_changes_to_the_table_or_a_learner_change_nothing(df):
    learner = Ridge()
    result = decompose(F, df, covariates=X, weights="w", outcome_model=learner)
    before = result.sensitivity(benchmark="x").to_json()
    df.loc[:, ["y", "x", "z", "w"]] = 1.0
    learner.set_params(alpha=1e6)
    assert result.sensitivity(benchmark="x").to_json() == before


def test_a_pickle_has_bounds_but_no_covariates_or_learners(df):
    noise = np.random.default_rng(0).normal(size=(len(df), 80))
    result = decompose(F, df, annotations=["x", noise], outcome_model=Ridge(), cluster="person")
    stored = pickle.dumps(result)
    assert len(stored) < noise.nbytes
    assert b"sklearn" not in stored
    assert pickle.loads(stored).sensitivity().to_json() == result.sensitivity().to_json()
    with pytest.raises(GapDecompError, match="benchmark=.*pickled"):
        pickle.loads(stored).sensitivity(benchmark="x")
    assert len(result.sensitivity(benchmark="x0").benchmarks) == 6


def test_what_cannot_be_done_is_refused_by_name(df, fitted, monkeypatch):
    with pytest.raises(GapDecompError, match="conditional_on"):
        decompose(F, df, covariates="x", conditional_on="q").sensitivity()
    monkeypatch.setattr(fitting, "KEPT_CELLS", 1000)
    for cause, options in {
        "no covariates": {},
        "nuisance=": {"covariates": "x", "nuisance": fitted.fit.predictions()},
        "over 1,000 cells": {"covariates": X},
    }.items():
        result = decompose(F, df, **options)
        assert result.sensitivity().benchmarks.empty
        with pytest.raises(GapDecompError, match=f"benchmark=.*{cause}"):
            result.sensitivity(benchmark="x")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cf_y": 3}, "cf_y"),
        ({"cf_d": 1}, "cf_d.*under 1"),
        ({"cf_d": np.nan}, "cf_d"),
        ({"rho": -1.1}, "rho"),
        ({"benchmark": "plaice"}, "Did you mean 'place'"),
        ({"benchmark": []}, "list of names"),
        ({"benchmark": ["x", 3]}, "list of names"),
    ],
)
def test_bad_arguments_are_named(fitted, options, message):
    with pytest.raises(GapDecompError, match=message):
        fitted.sensitivity(**options)


def test_it_is_a_result_like_any_other(df):
    name = "<b>$z_1^$"
    df.loc[0, "x"] = np.nan
    result = decompose(F, df.rename(columns={"z": name}), covariates=["x", name])
    found = result.sensitivity(benchmark=["x", name])
    assert isinstance(found, Sensitivity)
    assert [*map(str, found.warnings)] == [*map(str, result.warnings)] != []
    assert found.statement in said(found)
    row = found.tidy().iloc[-1]
    assert f"between {row.lower:.3g} and {row.upper:.3g}" in found.statement
    assert f"need {100 * row.robustness_value:.3g}% of both" in found.statement
    assert list(json.loads(found.to_json())["tables"]) == ["By group", "Benchmarks"]
    assert r"robustness\_value" in found.to_latex()
    page = found.report()
    assert name not in page
    assert "&lt;b&gt;" in page
    assert said(pickle.loads(pickle.dumps(found))) == said(found)
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.nobs = 1
    with pytest.raises(GapDecompError, match="level"):
        found.tidy(level=0.05)


def test_the_plot_marks_the_zero_contour_the_scenario_and_the_benchmarks(fitted):
    found = fitted.sensitivity(cf_y=0.02, cf_d=0.1, benchmark=["x", "z"])
    ax = found.plot(term="effect")
    marks = {line.get_marker(): line.get_xydata() for line in ax.lines}
    own = found.benchmarks.query("term == 'effect'")
    np.testing.assert_allclose(marks["D"], [[0.1, 0.02]])
    np.testing.assert_allclose(marks["^"], own[["cf_d", "cf_y"]])
    zero = ax.collections[-1].get_paths()[0].vertices
    cf_d, cf_y = zero[len(zero) // 2]
    row = fitted.sensitivity(cf_y=cf_y, cf_d=cf_d).tidy().iloc[2]
    assert min(abs(row.lower), abs(row.upper)) < 1e-3 * abs(row.estimate)
    assert b"same at every strength" in plots.render(fitted.sensitivity(rho=0).plot, "svg")
    with pytest.raises(GapDecompError, match="term must be one of"):
        found.plot(term="total")


def test_a_benchmark_with_no_limit_sets_none_even_where_its_cf_y_is_zero():
    assert Scenario(0.0, 1.0, 1.0).strength == np.inf


def test_the_limits_allow_for_rows_without_support():
    """No man outdoors has the class, so the models only guess what it would do there."""
    rng = np.random.default_rng(0)
    g, out, x = rng.integers(2, size=6000), rng.random(6000) < 0.3, rng.normal(size=6000)
    d = rng.random(6000) < np.where(g == 1, np.where(x < 0, 0.2, 0.5) * ~out, 0.35)
    y = rng.random(6000) < np.where(d & (x > 0), 0.7, 0.9)
    df = pd.DataFrame({"g": g, "out": out, "x": x, "d": d, "y": y})
    result = decompose(F, df, covariates=["out", "x"])
    own = result.tidy(level=0.9).set_index("term").loc["selection"]
    assert own.statistic < -3 and own.conf_high > 0
    bounds = result.sensitivity(cf_y=0, cf_d=0).tidy().set_index("term").loc["selection"]
    ends = ["conf_low", "conf_high"]
    assert list(bounds[ends]) == pytest.approx(list(own[ends]))
    assert bounds.lower == bounds.upper == own.estimate
    assert bounds.robustness_value_conf == 0
