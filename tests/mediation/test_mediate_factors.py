"""A mediation absorbs covariates of many levels, and gives what their columns would."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from sites import (
    CLUSTERS,
    COVARIATES,
    assert_altitude_is_idle,
    assert_as_dense,
    assert_same_table,
    drawn_counts,
    peak_bytes,
    refusal,
    sites,
    tables,
)

from gapdecomp import mediate
from gapdecomp.errors import BootstrapWarning


def check(df, mediator="m", bootstrap=20, **options):
    ours, theirs = assert_as_dense(
        lambda: mediate("y ~ g", df, mediator=mediator, bootstrap=bootstrap, **options)
    )
    assert_same_table(ours.steps(), theirs.steps())
    return ours


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC3"])
def test_each_kind_of_error_equals_the_dense_fit(cov_type):
    options = {"cov_type": cov_type, "weights": "w", "covariates": "site + rater + z"}
    check(sites(), ["m", "k"], bootstrap=0, **options)


@pytest.mark.parametrize("clusters", CLUSTERS[1:], ids=str)
def test_each_kind_of_cluster_equals_the_dense_fit(clusters):
    check(sites(), bootstrap=0, covariates="site + rater", weights="w", **clusters)


@settings(max_examples=10)
@given(
    tables,
    st.fixed_dictionaries(
        {
            "covariates": st.sampled_from(COVARIATES),
            "mediator": st.sampled_from(["m", ["m", "k"]]),
            "weights": st.sampled_from([None, "w"]),
            "cov_type": st.sampled_from(["auto", "HC3"]),
            "bootstrap": st.sampled_from([0, 10]),
        }
    ),
    st.sampled_from(CLUSTERS),
)
def test_any_table_equals_the_dense_fit(df, options, clusters):
    check(df, **options, **clusters)


def test_a_number_that_a_factor_determines_changes_nothing():
    assert_altitude_is_idle(check, 3e-5, {})


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "HC2", "HC3"])
def test_the_steps_equal_statsmodels(cov_type):
    df = sites()
    df = df[df.duplicated("site", keep=False)]  # statsmodels' HC2 and HC3 are 0 / 0 for the rest
    options = {"covariates": "site + rater + z", "weights": "w"}
    steps = mediate("y ~ g", df, mediator="m", bootstrap=0, **options).steps(cov_type=cov_type)
    root = np.sqrt(df["w"])
    for row in steps.itertuples():
        causes = "g + m" if row.step == 3 else "g"
        model = smf.ols(f"{row.outcome} ~ {causes} + site + rater + z", df)
        scaled = sm.OLS(
            model.data.orig_endog.mul(root, axis=0), model.data.orig_exog.mul(root, axis=0)
        )
        fit = scaled.fit(cov_type=cov_type, use_t=True)
        name = "m" if row.term == "b" else "g"
        assert [row.estimate, row.std_error, row.p_value] == pytest.approx(
            [fit.params[name], fit.bse[name], fit.pvalues[name]], rel=1e-8
        )


def test_a_draw_that_loses_levels_equals_statsmodels_on_the_rows_drawn():
    df = sites().assign(id=range(400))
    options = {"covariates": "site + rater", "interaction": False, "bootstrap": 3}
    draws = mediate("y ~ g", df, mediator="m", **options).draws
    counts = drawn_counts(df)
    for draw, times in zip(draws.itertuples(), counts, strict=False):
        drawn = df.loc[df.index.repeat(times.astype(int))]
        assert drawn["site"].nunique() < df["site"].nunique()
        a = smf.ols("m ~ g + site + rater", drawn).fit().params
        b = smf.ols("y ~ g + m + site + rater", drawn).fit().params
        assert [draw.a, draw.b, draw.direct] == pytest.approx([a.g, b.m, b.g], rel=1e-9)


def test_draws_in_which_x_varies_only_between_levels_fail_alike():
    df = sites()
    df["g"] = (df["number"] % 2 == 1) ^ df.index.isin([50, 60, 70])
    result = check(df, bootstrap=200, covariates="site", interaction=False)
    assert BootstrapWarning in map(type, result.warnings)


def test_a_level_whose_rows_have_no_weight_is_left_out():
    df = sites()
    df.loc[df["number"] < 3, "w"] = 0
    check(df, covariates="site", weights="w")


def test_natural_effects_take_a_large_factor():
    check(sites(), covariates="z + C(number)", interaction=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: df.assign(g=df.number % 2), "predictor 'g' is an exact linear function"),
        (lambda df: df.assign(m=df.altitude), "mediator 'm' is an exact linear function"),
        (lambda df: df.drop_duplicates("site").head(20), "too few for 22 coefficients"),
    ],
)
def test_what_the_factor_leaves_unidentified_is_refused(change, message):
    df = change(sites())
    assert message in refusal(lambda: mediate("y ~ g", df, mediator="m", covariates="site"))


def test_a_result_pickles_with_its_factors():
    result = mediate("y ~ g", sites(), mediator="m", covariates="site + rater", bootstrap=0)
    assert_same_table(pickle.loads(pickle.dumps(result)).steps(), result.steps())


def test_the_levels_columns_are_never_built():
    df = sites(20_000, levels=300)
    columns = np.dtype(float).itemsize * len(df) * 300

    def analysis():
        return mediate("y ~ g", df, mediator="m", covariates="site", bootstrap=8).steps()

    assert peak_bytes(analysis) < columns / 3
