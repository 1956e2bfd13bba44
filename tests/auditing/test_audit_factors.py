"""An audit absorbs covariates of many levels, and gives what their columns would."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from linearmodels.iv.absorbing import AbsorbingLS
from sites import (
    CLUSTERS,
    COVARIATES,
    assert_altitude_is_idle,
    assert_as_dense,
    assert_same_table,
    dense,
    peak_bytes,
    refusal,
    sites,
    tables,
)

from gapdecomp import audit
from gapdecomp.inference import absorption


def check(df, **options):
    ours, theirs = assert_as_dense(lambda: audit("y + m | g", df, **options))
    assert_same_table(ours.tests, theirs.tests)
    assert_same_table(ours.verdicts(), theirs.verdicts())
    return ours


@pytest.mark.parametrize("covariates", COVARIATES)
def test_each_kind_of_design_equals_the_dense_fit(covariates):
    check(sites(), covariates=covariates)


@settings(max_examples=8)
@given(tables, st.sampled_from(COVARIATES), st.sampled_from(CLUSTERS), st.sampled_from([0, 20]))
def test_any_table_equals_the_dense_fit(df, covariates, clusters, draws):
    check(df, covariates=covariates, bootstrap=draws, **clusters)


@pytest.mark.parametrize("covariates", ["site + z", "site + rater + place"])
def test_the_adjusted_difference_equals_statsmodels(covariates):
    df = sites()
    result = audit("y | g", df, covariates=covariates)
    everyone = smf.ols(f"y ~ g + {covariates}", df).fit()
    in_company = df[df.duplicated("site", keep=False)]  # statsmodels' HC3 is 0 / 0 for the rest
    robust = smf.ols(f"y ~ g + {covariates}", in_company).fit(cov_type="HC3")
    ours = result.tidy().set_index("term").loc["adjusted_difference"]
    assert ours.estimate == pytest.approx(everyone.params.g, rel=1e-10)
    assert ours.std_error == pytest.approx(robust.bse.g, rel=1e-10)
    assert result.tests["df"]["adjusted_t"] == everyone.df_resid
    assert result.verdicts()["r_squared"][1] == pytest.approx(everyone.rsquared, rel=1e-10)


def test_a_redundant_covariate_is_named():
    result = check(sites().assign(one=1), covariates="site + altitude + one")
    assert [str(warning) for warning in result.warnings] == [
        "Dropped constant covariates: 'one'.",
        "Dropped collinear covariates: 'altitude'.",
    ]


@pytest.mark.parametrize("clusters", CLUSTERS[:2], ids=str)
@pytest.mark.parametrize("gap", [None, 1e-3, 3e-5])
def test_a_number_that_a_factor_determines_changes_nothing(gap, clusters):
    assert_altitude_is_idle(check, gap, clusters)


def test_fixed_effects_can_join_a_large_covariate():
    df = sites()
    result = check(df, covariates="area", absorb="rater")
    theirs = smf.ols("y ~ g + area + rater", df).fit(cov_type="HC1")
    ours = result.tidy().set_index("term").loc["adjusted_difference[y]"]
    assert [ours.estimate, ours.std_error] == pytest.approx([theirs.params.g, theirs.bse.g])


@pytest.mark.parametrize("cluster", [None, "person"])
def test_fixed_effects_too_large_to_cross_give_the_same_difference(cluster, monkeypatch):
    df = sites().assign(altitude=lambda df: 1e6 * df.altitude)
    options = {"covariates": "z + altitude", "absorb": ["rater", "site"], "cluster": cluster}
    direct = audit("y | g", df, **options).tidy().iloc[2]
    monkeypatch.setattr(absorption, "_CHUNK_CELLS", 100)
    iterated = audit("y | g", df, **options)
    assert "Dropped collinear covariates: 'altitude'." in map(str, iterated.warnings)
    ours = iterated.tidy().iloc[2]
    assert ours.estimate == pytest.approx(direct.estimate, rel=1e-9)
    assert ours.std_error == pytest.approx(direct.std_error, rel=0.1 if cluster else 1e-9)


def test_two_factors_of_thousands_of_levels_equal_linearmodels():
    rng = np.random.default_rng(0)
    factors = pd.DataFrame(rng.integers(6000, size=(40_000, 2)), columns=["artist", "rater"])
    df = factors.assign(g=rng.integers(2, size=40_000))
    df["y"] = rng.normal(size=6000)[factors].sum(axis=1) + df["g"] + rng.normal(size=40_000)
    theirs = AbsorbingLS(df["y"], df[["g"]], absorb=factors.astype("category")).fit()
    ours = audit("y | g", df, absorb=["artist", "rater"]).params["adjusted_difference"]
    assert ours == pytest.approx(theirs.params["g"], rel=1e-6)


def test_several_groups_each_have_their_own_levels():
    df = sites(900)
    ours = audit("y | g * place", df, covariates="site")
    with dense():
        theirs = audit("y | g * place", df, covariates="site")
    assert_same_table(ours.tidy(), theirs.tidy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: df.assign(g=df.number % 2), "determine the group"),
        (lambda df: df.assign(y=df.altitude + df.g), "determine the score exactly"),
        (lambda df: df.drop_duplicates("site").head(20), "no degrees of freedom"),
        (lambda df: df.assign(g=(df.number % 2 == 1) ^ (df.index == 50)), "One row alone"),
    ],
)
def test_what_the_factor_leaves_unidentified_is_refused(change, message):
    df = change(sites())
    assert message in refusal(lambda: audit("y | g", df, covariates="site"))


@pytest.mark.parametrize("covariates", ["site", "z + C(number)"])
def test_the_levels_columns_are_never_built(covariates):
    df = sites(20_000, levels=300)
    columns = np.dtype(float).itemsize * len(df) * 300
    assert peak_bytes(lambda: audit("y | g", df, covariates=covariates)) < columns / 3
