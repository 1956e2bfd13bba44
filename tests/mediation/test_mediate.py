"""Mediation against R, lavaan and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from helpers import REFERENCE, said, shared, table
from hypothesis import given
from hypothesis import strategies as st
from sites import drawn_counts
from statsmodels.stats.proportion import confint_proportions_2indep

from gapdecomp import GapDecompError, mediate

PEERS = pd.read_csv(REFERENCE / "jobs_mediation_results.csv").rename(
    columns={"se": "std_error", "ci_lower": "conf_low", "ci_upper": "conf_high"}
)
COLUMNS = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
SPECS = pytest.mark.parametrize("spec", ["no_covariates", "covariates"])


def jobs(spec, **options):
    covariates = ["econ_hard", "sex", "age"] if spec == "covariates" else None
    data = pd.read_csv(shared("reference/jobs.csv"))
    return mediate("depress2 ~ treat", data, mediator="job_seek", covariates=covariates, **options)


def peer(spec, tool):
    return PEERS[(PEERS["spec"] == spec) & (PEERS["tool"] == tool)].set_index("term")[COLUMNS]


@SPECS
@pytest.mark.parametrize(
    ("tool", "cov_type"), [("R_lm_classical", "nonrobust"), ("R_lm_HC3", None)]
)
def test_steps_and_sobel_tests_equal_r(spec, tool, cov_type):
    result, expected = jobs(spec, bootstrap=0), peer(spec, tool)
    tests = result.sobel_tests(cov_type=cov_type)
    ours = pd.concat(
        [result.steps(cov_type=cov_type), tests.assign(term="indirect_" + tests["test"])]
    )
    np.testing.assert_allclose(
        ours.set_index("term").loc[expected.index, COLUMNS], expected, rtol=0, atol=1e-10
    )
    assert result.sobel.p_value == pytest.approx(
        peer(spec, "R_lm_HC3").loc["indirect_sobel", "p_value"], abs=1e-10
    )


@pytest.mark.parametrize("interaction", [None, True])
def test_an_indirect_effects_interval_reaches_as_far_as_the_product_does(interaction):
    """Against the percentiles of a times b, where each is about two errors from zero."""
    rng = np.random.default_rng(0)
    x = np.arange(2000) % 2
    noise = sm.OLS(rng.normal(size=2000), np.c_[x, 1 - x]).fit().resid
    error = sm.OLS(rng.normal(size=2000), np.c_[x, 1 - x, noise * x, noise * (1 - x)]).fit().resid
    df = pd.DataFrame({"x": x, "m": 0.1 * x + noise}).assign(y=lambda df: 0.07 * df["m"] + error)
    paths = mediate("y ~ x", df, mediator="m", bootstrap=0).tidy()[:2]
    draws = rng.normal(paths["estimate"], paths["std_error"], (100_000, 2)).prod(axis=1)
    result = mediate("y ~ x", df, mediator="m", bootstrap=0, interaction=interaction)
    found = result.tidy().set_index("term").loc["indirect_total" if interaction else "indirect"]
    assert found["conf_high"] == pytest.approx(np.quantile(draws, 0.975), rel=0.08)
    assert found["conf_low"] < np.quantile(draws, 0.025)


@SPECS
def test_the_joint_covariance_equals_lavaan(spec):
    result, expected = jobs(spec, bootstrap=0, cov_type="nonrobust"), peer(spec, "lavaan_ML")
    np.testing.assert_allclose(
        result.tidy().set_index("term").loc[expected.index, COLUMNS], expected, rtol=0, atol=1e-10
    )
    assert result.params["proportion_mediated"] == pytest.approx(
        peer(spec, "R_mediation_percentile").loc["proportion", "estimate"], abs=1e-10
    )
    assert "do not interpret" in result.summary()


@pytest.mark.parametrize(
    ("spec", "interval"), [("no_covariates", "percentile"), ("covariates", "bca")]
)
def test_the_bootstrap_agrees_with_r(spec, interval):
    result = jobs(spec, bootstrap=20_000, interval=interval, cov_type="nonrobust")
    ours = result.tidy().set_index("term").loc["indirect"]
    theirs = peer(spec, f"R_boot_{interval}").loc["indirect"]
    # Four simulation errors of the difference between two runs of 20,000 draws.
    assert ours.std_error == pytest.approx(theirs.std_error, rel=4 * np.sqrt(1 / 20_000))
    for end in ("conf_low", "conf_high"):
        assert ours[end] == pytest.approx(
            theirs[end], abs=4 * 2.67 * np.sqrt(2 / 20_000) * theirs.std_error
        )


def test_draws_equal_statsmodels_refits(df):
    df["id"] = df.index
    df.loc[0, "place"] = "moon"  # absent from a third of the replicates
    options = {"covariates": "place", "weights": "w", "interaction": False, "bootstrap": 8}
    result = mediate("y ~ g", df, mediator=["d", "q"], **options)
    counts = drawn_counts(df)[:8]
    for row, (_, draw) in zip(counts, result.draws.iterrows(), strict=True):
        sample = df.loc[np.repeat(df.index, row.astype(int))]
        a, full, total = (
            smf.wls(f"{left} g + place", sample, weights=sample.w).fit().params
            for left in ("d ~", "y ~ d + q +", "y ~")
        )
        assert draw[["indirect[d]", "b[q]", "direct", "total"]].tolist() == pytest.approx(
            [a.g * full.d, full.q, full.g, total.g], abs=1e-10
        )


@pytest.mark.parametrize(
    "options",
    [{}, {"cluster": "person"}, {"id": "name"}, {"link": "logit"}, {"moderator": "near"}],
    ids=str,
)
def test_the_draws_do_not_depend_on_the_order_of_the_rows(df, options):
    """x, the mediator and y are all 0 or 1, so only the covariate tells their rows apart."""
    df = df.assign(name=df.index, near=df.z > 0)
    options = options | {"mediator": "d", "covariates": "place", "bootstrap": 20}
    shuffled = df.sample(frac=1, random_state=0).reset_index(drop=True)
    first, second = (mediate("hit ~ g", own, **options).draws for own in (df, shuffled))
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-6)


def test_the_summary_opens_with_the_parts_and_explains_its_terms(df):
    df["y"] += 3 * df.d - 5 * df.g
    df["d"] = df.d | df.g & (df.z > 0)
    result = mediate("y ~ g", df, mediator="d", bootstrap=0)
    total, parts = result.summary().sentences[:2]
    assert total.startswith("The gap in y (g=1 \N{MINUS SIGN} g=0) is")
    assert f"is {df.groupby('g').y.mean().diff()[1]:+.3g} (95% interval" in total
    assert parts.startswith(f"Of that, {result.params['indirect']:+.3g} (")
    assert "a: the effect of g on d" in said(result)
    assert "opposite signs" in said(result)


def test_weighted_errors_equal_statsmodels(df):
    options = {"weights": "w", "interaction": False, "cov_type": "HC0", "bootstrap": 0}
    result = mediate("y ~ g", df, mediator=["d", "q"], **options)
    errors = result.tidy().set_index("term")["std_error"]
    for term, formula, name in (
        ("a[q]", "q ~ g", "g"),
        ("b[d]", "y ~ g + d + q", "d"),
        ("total", "y ~ g", "g"),
    ):
        theirs = smf.wls(formula, df, weights=df.w).fit(cov_type="HC0")
        assert errors[term] == pytest.approx(theirs.bse[name], rel=1e-9)


@given(st.integers(0, 1000), st.floats(-5, 5))
def test_parts_add_up_and_units_of_the_mediator_do_not_matter(seed, power):
    df = table(60, seed)
    first, second = (
        mediate("y ~ d", d, mediator="x", bootstrap=20).params
        for d in (df, df.assign(x=df.x * 10**power + 7))
    )
    assert first["direct"] + first["indirect"] == pytest.approx(np.polyfit(df.d, df.y, 1)[0])
    np.testing.assert_allclose(first.iloc[2:], second.iloc[2:], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("mediator", "message"),
    [
        ("flat", "'flat' is constant"),
        ("copy", "exact linear function"),
        ("y", "other than"),
        ("place", "must hold numbers"),
    ],
)
def test_unusable_mediators(df, mediator, message):
    with pytest.raises(GapDecompError, match=message):
        mediate("y ~ x", df.assign(flat=2, copy=3 * df.x), mediator=mediator)


def test_the_command_and_the_diagram(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv")
    run = cli(
        "mediate",
        "y ~ d",
        tmp_path / "t.csv",
        "--mediator",
        "x,z",
        "--format",
        "json",
        "--report",
        tmp_path / "r.html",
    )
    result = mediate("y ~ d", df, mediator=["x", "z"])
    assert [term["conf_low"] for term in json.loads(run.out)["terms"]] == result.tidy()[
        "conf_low"
    ].tolist()
    assert any(
        f"a = {result.params['a[z]']:.3g}" in text.get_text() for text in result.plot().texts
    )


@pytest.mark.parametrize(("direct", "crosses"), [(-0.25, True), (2.0, False)])
def test_a_proportion_has_an_error_only_if_its_total_keeps_one_sign(direct, crosses):
    x, m, y = np.random.default_rng(0).normal(size=(3, 200))
    data = pd.DataFrame({"x": x, "m": 0.5 * x + m, "y": direct * x + 0.5 * (0.5 * x + m) + y})
    result = mediate("y ~ x", data, mediator="m", bootstrap=300, cov_type="HC0")
    found, draws = result.tidy().set_index("term"), result.draws
    expected = draws.std()
    assert (draws["total"].min() < 0) == crosses
    if crosses:
        expected["proportion_mediated"] = np.nan
    np.testing.assert_allclose(found["std_error"], expected)
    np.testing.assert_allclose(found[["conf_low", "conf_high"]].T, draws.quantile([0.025, 0.975]))
    assert ("proportion_mediated is unstable" in said(result)) == crosses


def natural_effects(df, x, mediators):
    """From a model's predictions with the mediators moved, as the effects are defined."""
    of_y = smf.wls(f"y ~ {x} * ({' + '.join(mediators)}) + place", df, weights=df.w).fit()
    fits = {m: smf.wls(f"{m} ~ {x} + place", df, weights=df.w).fit() for m in mediators}

    def mean(at, source):
        moved = {m: fit.predict(df.assign(**{x: source})) for m, fit in fits.items()}
        return np.average(of_y.predict(df.assign(**{x: at}, **moved)), weights=df.w)

    if df[x].nunique() == 2:
        return np.array([mean(1, 0) - mean(0, 0), mean(1, 1) - mean(1, 0)])
    at = np.average(df[x], weights=df.w)
    return np.array([mean(at + 1, at), mean(at, at + 1)]) - mean(at, at)


@pytest.mark.parametrize(("x", "mediators"), [("g", ["d", "x"]), ("z", ["x"])])
def test_estimates_draws_and_errors_are_those_of_the_natural_effects(x, mediators):
    df = table(120).assign(person=lambda df: df.person % 8, id=range(120))
    terms = ["direct", "indirect"]
    options = {"mediator": mediators, "covariates": "place", "weights": "w"}
    result = mediate(f"y ~ {x}", df, bootstrap=8, **options)
    expected = natural_effects(df, x, mediators)
    np.testing.assert_allclose(result.params[terms], expected)
    counts = drawn_counts(df)[0].astype(int)
    drawn = df.loc[df.index.repeat(counts)].reset_index(drop=True)
    np.testing.assert_allclose(result.draws.loc[0, terms], natural_effects(drawn, x, mediators))

    clustered = mediate(f"y ~ {x}", df, cluster="person", bootstrap=0, **options)
    without = np.array([natural_effects(df[df.person != k], x, mediators) for k in range(8)])
    errors = clustered.tidy().set_index("term")["std_error"][terms]
    np.testing.assert_allclose(errors, np.linalg.norm(without - expected, axis=0))


def test_default_errors_are_near_those_of_leaving_out_each_row(df):
    df["y"] += 2 * df.g * df.x
    by_row, literal = (
        mediate("y ~ g", df, mediator="x", bootstrap=0, cluster=cluster).estimates.errors[:-1]
        for cluster in (None, np.arange(len(df)))
    )
    np.testing.assert_allclose(by_row, literal, rtol=0.005)


def chain(rng, n=400, second=60, spread=0.0, interaction=0.0):
    x = 1 * (np.arange(n) < second)
    m = 0.5 * x + rng.normal(size=n)
    y = 0.2 * x + (0.5 + interaction * x) * m + rng.normal(size=n) * (1 + spread * x)
    return pd.DataFrame({"x": x, "m": m, "y": y})


@pytest.mark.parametrize(
    ("world", "draws"),
    [({"spread": 2}, 0), ({"interaction": 1}, 0), ({"second": 6, "spread": 2}, 100)],
)
def test_intervals_cover_without_a_warning(world, draws):
    rng = np.random.default_rng(0)
    truth = pd.Series({"direct": 0.2, "indirect": 0.25 + world.get("interaction", 0) / 2})
    truth["total"] = truth.sum()
    misses = 0
    for _ in range(100):
        result = mediate("y ~ x", chain(rng, **world), mediator="m", bootstrap=draws)
        low, high = result.conf_int().loc[truth.index].T.to_numpy()
        misses += (truth < low) | (high < truth)
        assert {one.code for one in result.diagnosed} <= {"failed_draws"}
    assert misses.max() <= 12  # a 95% interval misses more often with probability 0.0015


@pytest.mark.parametrize("interaction", [None, True])
def test_a_thin_side_of_x_sets_the_degrees_of_freedom(interaction):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["m", "y"])
    df["site"] = df.index // 25

    def of_total(x, **options):
        options |= {"mediator": "m", "interaction": interaction, "bootstrap": 0}
        return mediate("y ~ x", df.assign(x=1 * x), **options).estimates.select(["total"]).dfs[0]

    assert of_total(df.index < 8) == 7
    assert of_total(df.site < 3, cluster="site") == 2
    assert of_total(df.site % 2, cluster="site") == 78
    with pytest.raises(GapDecompError, match="one cluster only"):
        of_total(df.site < 1, cluster="site")


@pytest.mark.parametrize("draws", [0, 400])
def test_a_small_side_with_no_mistakes_is_not_known_exactly(draws):
    df = table(2020).assign(g=lambda df: df.index < 20)
    df["hit"] = (df.index % 25 > 0) | df.g
    low, _ = confint_proportions_2indep(20, 20, df.hit[20:].sum(), 2000, "newcomb")
    result = mediate("hit ~ g", df, mediator="z", bootstrap=draws)
    assert result.conf_int()["conf_low"]["total"] == pytest.approx(low, abs=0.03)


def test_a_mediator_may_be_constant_at_the_first_value_of_x_only(df):
    df["m"] = df.x * df.g
    slope = np.polyfit(df.m[df.g == 1], df.y[df.g == 1], 1)[0]
    assert mediate("y ~ g", df, mediator="m", bootstrap=20).params["b"] == pytest.approx(slope)
    with pytest.raises(GapDecompError, match="m does not vary.*interaction=False"):
        mediate("y ~ g", df, mediator="m", focal=0)


def test_rows_that_repeat_under_one_id_are_no_more_evidence(df):
    df["id"] = df.index
    once, thrice = (
        mediate("y ~ g", own, mediator="x", bootstrap=0) for own in (df, pd.concat([df] * 3))
    )
    np.testing.assert_allclose(thrice.estimates.errors, once.estimates.errors, rtol=0.02)
    assert "clustered by id" in thrice.summary()


def test_the_command_can_leave_out_the_interaction(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv")
    flags = ["--mediator=x", "--no-interaction", "--bootstrap=0", "--format=json"]
    terms = json.loads(cli("mediate", "y ~ g", tmp_path / "t.csv", *flags).out)["terms"]
    assert terms[2]["estimate"] == pytest.approx(smf.ols("y ~ g + x", df).fit().params["g"])
