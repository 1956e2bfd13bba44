"""Estimates subtract and stack, with errors that allow for the rows that they share."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import table
from hypothesis import given
from hypothesis import strategies as st

from gapdecomp import GapDecompError, audit, decompose, mediate
from gapdecomp.inference.estimates import Estimates

F = "y ~ d | g"


@pytest.fixture
def df():
    return table().assign(id=[f"{i}.jpg" for i in range(600)])


@pytest.mark.parametrize("options", [{}, {"cluster": "person"}, {"weights": "w"}])
def test_a_difference_of_fits_is_the_fit_of_the_difference(df, options):
    """cdgd's estimator is linear in the outcome, so the two must agree exactly."""
    options = options | {"covariates": "x + z", "method": "parametric"}
    first = decompose(F, df, **options)
    second = decompose("hit ~ d | g", df.sample(frac=1, random_state=0), **options)
    direct = decompose(F, df.assign(y=df.y - df.hit), **options)
    pd.testing.assert_frame_equal((first.estimates - second.estimates).tidy(), direct.tidy())


def test_partly_shared_rows_equal_a_stacked_regression(df):
    first = df.head(400)
    second = df.tail(450).assign(y=df.y + df.z)
    ours = decompose(F, first).estimates - decompose(F, second).estimates
    long = pd.concat([first.assign(first=1), second.assign(first=0)])
    groups = {"groups": long["id"].factorize()[0], "use_correction": False}
    theirs = smf.ols("y ~ g * first", long).fit(cov_type="cluster", cov_kwds=groups)
    assert ours["total"] == pytest.approx(theirs.params["g:first"])
    assert ours.errors[0] == pytest.approx(theirs.bse["g:first"])


def test_different_rows_of_the_same_people_are_dependent(df):
    copy = df.assign(id="copy of " + df["id"])
    first, second = (decompose(F, data, cluster="person").estimates for data in (df, copy))
    assert not (first - second).errors.any()
    first, second = (decompose(F, data).estimates for data in (df, copy))
    np.testing.assert_allclose((first - second).errors, np.sqrt(2) * first.errors)


@given(st.integers(0, 1000), st.sampled_from([None, "person"]), st.integers(1, 2))
def test_stacking_keeps_each_parts_own_covariance(seed, cluster, repeats):
    df = table(200, seed).assign(id=range(200))
    parts = {
        "decompose": decompose(F, df, covariates="x", cluster=cluster, repeats=repeats),
        "audit": audit("y | g", df.head(150), covariates="x", cluster=cluster),
        "mediate": mediate("hit ~ x", df.tail(150), mediator="z", cluster=cluster, bootstrap=0),
    }
    joint = Estimates.stack({name: result.estimates for name, result in parts.items()})
    assert np.linalg.eigvalsh(joint.covariance).min() > -1e-9
    for name, result in parts.items():
        own = joint.select({f"{name}: {term}": term for term in result.params.index})
        np.testing.assert_allclose(own.covariance, result.cov_params(), atol=1e-12)
        pd.testing.assert_frame_equal(own.tidy(), result.tidy())


def test_a_fit_less_itself_is_exactly_zero(df):
    first, second = (
        decompose(F, data, covariates="x", method="parametric").estimates
        for data in (df, df.iloc[::-1])
    )
    found = (first - pickle.loads(pickle.dumps(second))).tidy()
    assert not found[["estimate", "std_error"]].to_numpy().any()
    assert found["p_value"].isna().all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda df: df, {"cluster": "person"}, "Only some of these estimates are clustered"),
        (lambda df: df, {"reference": 1}, "opposite directions"),
        (lambda df: df.drop(columns="id"), {}, "cannot be matched.*id="),
        (lambda df: df.assign(id=df["id"].to_numpy()[::-1]), {}, "g differs"),
        (lambda df: df.assign(id=df["person"]), {}, "Only some of these estimates are clustered"),
    ],
)
def test_fits_that_cannot_be_paired_are_refused(df, change, options, message):
    with pytest.raises(GapDecompError, match=message):
        decompose(F, df).estimates - decompose(F, change(df), **options).estimates


def test_without_ids_the_index_serves_only_if_the_groups_agree(df):
    bare = df.drop(columns="id")
    shuffled = bare.sample(frac=1, random_state=0)
    assert not (decompose(F, bare).estimates - decompose(F, shuffled).estimates).errors.any()
    with pytest.raises(GapDecompError, match="g differs"):
        decompose(F, bare).estimates - decompose(F, shuffled.reset_index(drop=True)).estimates


def test_the_kept_predictions_are_those_of_the_fit(df):
    result = decompose(F, df, covariates="x", method="parametric")
    kept = result.fit.predictions()
    assert kept.index.tolist() == df["id"].tolist()
    np.testing.assert_allclose(kept["propensity"], smf.logit("d ~ g + x", df).fit(disp=0).predict())
    np.testing.assert_allclose(
        kept["treated"], smf.ols("y ~ g + x", df[df.d == 1]).fit().predict(df)
    )
    again = decompose(F, df, nuisance=kept.reset_index())
    pd.testing.assert_frame_equal(again.tidy(), result.tidy())


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
@given(st.integers(0, 1000), st.floats(1.2, 2.2))
def test_a_bootstrap_p_value_is_the_level_at_which_the_interval_reaches_zero(interval, seed, value):
    draws = value + np.random.default_rng(seed).normal(size=(200, 1))
    estimates = Estimates(("a",), np.array([value]), np.eye(1)).with_draws(draws, interval)
    row = estimates.tidy().iloc[0]
    assert (row.p_value < 0.05) == (row.conf_low > 0)
    if interval == "percentile" and row.p_value > 2 / 201:
        assert estimates.tidy(level=1 - row.p_value).conf_low[0] == pytest.approx(0, abs=1e-9)


def test_row_numbers_of_tables_sorted_by_group_do_not_match_rows():
    df = table()
    first, second = (
        decompose("y ~ d | g", rows.sort_values("g", kind="stable").reset_index(drop=True))
        for rows in (df, df[::-1])
    )
    with pytest.raises(GapDecompError, match="cannot be matched.*id="):
        first.estimates - second.estimates


def test_clusters_match_whether_they_are_integers_or_floats():
    df = table()
    first, second = (
        decompose("y ~ d | g", df.astype({"person": kind}), cluster="person")
        for kind in (int, float)
    )
    assert ((first.estimates - second.estimates).tidy().std_error == 0).all()


def test_kept_predictions_can_be_supplied_again():
    df = table().assign(id=lambda df: 7 * df.index)
    predictions = decompose("y ~ d | g", df, covariates="x").fit.predictions()
    joined = decompose("y ~ d | g", df, nuisance=predictions[::-1])
    by_position = decompose("y ~ d | g", df, nuisance=predictions.reset_index(drop=True))
    pd.testing.assert_frame_equal(joined.tidy(), by_position.tidy())
