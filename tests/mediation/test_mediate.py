"""Mediation against R, lavaan and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import REFERENCE, said, shared, table
from hypothesis import given
from hypothesis import strategies as st

import gapdecomp
from gapdecomp import GapDecompError, mediate
from gapdecomp.inference.bootstrap import Resampler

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
@pytest.mark.parametrize(("tool", "cov_type"), [("R_lm_classical", None), ("R_lm_HC3", "HC3")])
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
        peer(spec, "R_lm_classical").loc["indirect_sobel", "p_value"], abs=1e-10
    )


@SPECS
def test_the_joint_covariance_equals_lavaan(spec):
    result, expected = jobs(spec, bootstrap=0), peer(spec, "lavaan_ML")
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
    ours = jobs(spec, bootstrap=20_000, interval=interval).tidy().set_index("term").loc["indirect"]
    theirs = peer(spec, f"R_boot_{interval}").loc["indirect"]
    # Four simulation errors of the difference between two runs of 20,000 draws.
    assert ours.std_error == pytest.approx(theirs.std_error, rel=4 * np.sqrt(1 / 20_000))
    for end in ("conf_low", "conf_high"):
        assert ours[end] == pytest.approx(
            theirs[end], abs=4 * 2.67 * np.sqrt(2 / 20_000) * theirs.std_error
        )


def test_draws_equal_statsmodels_refits(df):
    df.loc[0, "place"] = "moon"  # absent from a third of the replicates
    result = mediate("y ~ g", df, mediator=["d", "q"], covariates="place", weights="w", bootstrap=8)
    counts = Resampler(len(df)).weights(np.random.SeedSequence(0), 0)[:8]
    for row, (_, draw) in zip(counts, result.draws.iterrows(), strict=True):
        sample = df.loc[np.repeat(df.index, row.astype(int))]
        a, full, total = (
            smf.wls(f"{left} g + place", sample, weights=sample.w).fit().params
            for left in ("d ~", "y ~ d + q +", "y ~")
        )
        assert draw[["indirect[d]", "b[q]", "direct", "total"]].tolist() == pytest.approx(
            [a.g * full.d, full.q, full.g, total.g], abs=1e-10
        )


def test_weighted_errors_equal_statsmodels(df):
    result = mediate("y ~ g", df, mediator=["d", "q"], weights="w", bootstrap=0)
    errors = result.tidy().set_index("term")["std_error"]
    for term, formula, name in (
        ("a[q]", "q ~ g", "g"),
        ("b[d]", "y ~ g + d + q", "d"),
        ("total", "y ~ g", "g"),
    ):
        theirs = smf.wls(formula, df, weights=df.w).fit(cov_type="HC0")
        assert errors[term] == pytest.approx(theirs.bse[name], rel=1e-9)
    assert "Binary variables (d, q) are fitted linearly" in result.summary()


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
    result = mediate("y ~ x", data, mediator="m", bootstrap=300)
    found, draws = result.tidy().set_index("term"), result.draws
    expected = draws.std()
    assert (draws["total"].min() < 0) == crosses
    if crosses:
        expected["proportion_mediated"] = np.nan
    np.testing.assert_allclose(found["std_error"], expected)
    np.testing.assert_allclose(found[["conf_low", "conf_high"]].T, draws.quantile([0.025, 0.975]))
    assert ("no standard error" in said(result)) == crosses


def chain(rng, n=1000, spread=0.0, interaction=0.0):
    x = 1 * (rng.random(n) < 0.15)
    m = 0.5 * x + rng.normal(size=n)
    y = 0.2 * x + (0.5 + interaction * x) * m + rng.normal(size=n) * (1 + spread * x)
    return pd.DataFrame({"x": x, "m": m, "y": y})


def test_classical_errors_warn_of_unequal_variances():
    df = chain(np.random.default_rng(0), spread=2)
    with pytest.warns(
        gapdecomp.errors.ModelWarning, match="variance changes with x.*cov_type='HC3'"
    ):
        mediate("y ~ x", df, mediator="m", bootstrap=0)
    assert not mediate("y ~ x", df, mediator="m", bootstrap=0, cov_type="HC3").warnings
    drawn = mediate("y ~ x", df, mediator="m", bootstrap=50)
    assert not drawn.warnings
    assert "errors of steps() and sobel are too small" in drawn.summary()


def test_an_interaction_is_named():
    df = chain(np.random.default_rng(0), interaction=0.6).assign(other=lambda df: df.index % 7)
    with pytest.warns(gapdecomp.errors.ModelWarning, match="slope of y on m changes with x"):
        mediate("y ~ x", df, mediator=["other", "m"], bootstrap=50)


def test_a_right_model_is_seldom_warned_of():
    rng = np.random.default_rng(0)
    results = [mediate("y ~ x", chain(rng, 60), mediator="m", bootstrap=0) for _ in range(100)]
    kinds = [{type(warning) for warning in result.warnings} for result in results]
    assert sum(bool(found - {gapdecomp.errors.SmallSampleWarning}) for found in kinds) <= 8
    assert all(gapdecomp.errors.SmallSampleWarning in found for found in kinds)


@pytest.mark.parametrize("interaction", [False, True])
def test_a_thin_side_of_x_is_warned_of(interaction):
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["m", "y"]).assign(
        site=np.arange(2000) // 25
    )

    def warned(x, **options):
        result = gapdecomp.mediate(
            "y ~ x", df.assign(x=x), mediator="m", interaction=interaction, bootstrap=0, **options
        )
        return " ".join(map(str, result.warnings))

    assert "x = 1 has only 8 rows" in warned(1 * (df.index < 8))
    assert "x = 1 has its rows in effectively 3 clusters" in warned(
        1 * (df.site < 3), cluster="site"
    )
    assert "Thin" not in warned(df.site % 2, cluster="site")
