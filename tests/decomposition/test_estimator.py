"""The batched estimator against one-at-a-time refits."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from helpers import table
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from gapdecomp.decomposition.crossfit import assign_folds
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.sample import read_sample
from gapdecomp.decomposition.uncertainty import analytic
from gapdecomp.errors import Remarks
from gapdecomp.inference.bootstrap import Resampler

SEED = np.random.SeedSequence(0)


def build(
    df,
    formula="y ~ d | g",
    covariates=("x", "z", "place"),
    method="crossfit",
    models=(None, None),
    trim=0,
    **given,
):
    sample = read_sample(formula, df, Remarks(), covariates=covariates, **given)
    estimator, _ = Options(method, *models, None, 5, 1, trim, "auto", "auto").build(
        sample, df, SEED
    )
    counts = Resampler(len(sample)).weights(SEED, 0)[:8]
    return estimator, sample, counts


def arrays(sample):
    return sample.outcome, sample.treatment, sample.group, sample.covariates.values[:, 1:]


@pytest.mark.parametrize("columns", [3, 70])
def test_batched_parametric_refits_equal_statsmodels(columns):
    df = table(1500)
    x = np.c_[df["x"], np.random.default_rng(1).normal(size=(1500, columns - 1))]
    estimator, sample, counts = build(df, covariates=x, method="parametric")
    expected = [oracles.parametric(*arrays(sample), row) for row in counts]
    np.testing.assert_allclose(estimator(counts)[:, :5], expected, rtol=0, atol=1e-8)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("outcome", "rows", "columns", "weights"),
    [("y", 600, 3, None), ("hit", 600, 30, "w"), ("y", 90, 120, None)],
)
def test_the_default_equals_scikit_learn_fold_by_fold(outcome, rows, columns, weights):
    df = table(rows)
    x = np.c_[df["x"], np.random.default_rng(1).normal(3, 10, size=(rows, columns - 1))]
    estimator, sample, counts = build(df, f"{outcome} ~ d | g", x, weights=weights)
    counts[0] = 1
    survey = 1 if weights is None else sample.weights
    folds = estimator.models[0].folds
    expected = [
        oracles.cross_fitted(*arrays(sample), row, folds, estimator.clip, survey) for row in counts
    ]
    np.testing.assert_allclose(estimator(counts)[:, :5], expected, rtol=0, atol=1e-7)
    np.testing.assert_allclose(
        estimator.estimands(estimator.fit().means[None])[0, :5], expected[0], atol=1e-7
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_conditional_trimmed_replicate_equals_a_fit_on_repeated_rows(df, weights):
    options = {
        "method": "parametric",
        "conditional_on": ["q", "z"],
        "trim": 0.3,
        "weights": weights,
        "subtypes": "kind",
    }
    estimator, sample, counts = build(df, **options)
    for row, values in zip(counts, estimator(counts), strict=True):
        again = build(df.iloc[np.repeat(sample.rows, row.astype(int))], **options)[0]
        np.testing.assert_allclose(values, again.estimands(again.fit().means[None])[0], atol=1e-8)


def test_a_learner_without_sample_weight_gets_repeated_rows(df):
    logit = LogisticRegression(tol=1e-12, solver="newton-cholesky")
    weighted, _, counts = build(df, models=(LinearRegression(), logit))
    repeated = build(df, models=(make_pipeline(LinearRegression()), make_pipeline(logit)))[0]
    np.testing.assert_allclose(weighted(counts), repeated(counts), atol=1e-8)


def test_predictions_are_out_of_fold(df):
    estimator, sample, _ = build(df, models=(KNeighborsRegressor(1), None))
    residuals = sample.outcome - estimator.fit().outcomes[1].values[0]
    assert (residuals != 0).all()  # in sample, one neighbour would reproduce every treated row


def test_folds_are_stratified_and_keep_clusters_whole(df):
    sample = build(df)[1]
    folds = assign_folds(sample, 5, np.random.default_rng(0))
    for g in (0, 1):
        for d in (0, 1):
            assert np.ptp(np.bincount(folds[sample.cell(g, d)], minlength=5)) <= 1
    sample = build(df, cluster="person")[1]
    folds = assign_folds(sample, 5, np.random.default_rng(0))
    assert len(set(zip(sample.clusters, folds, strict=True))) == df["person"].nunique()


def test_repeats_average_influence_functions_and_add_the_spread_between_splits(df):
    single, sample, _ = build(df)
    models = [
        replace(single.models[0], folds=assign_folds(sample, 5, np.random.default_rng(seed)))
        for seed in range(3)
    ]
    values, influences = [], []
    for model in models:
        alone = replace(single, models=[model])
        estimates, jacobian = analytic(alone, alone.fit())
        values.append(estimates.values)
        influences.append(jacobian @ alone.fit().influence)
    together = replace(single, models=models, estimands=replace(single.estimands, repeats=3))
    ours, average = analytic(together, together.fit())[0], np.mean(influences, axis=0)
    np.testing.assert_allclose(ours.values, np.mean(values, axis=0))
    expected = average @ average.T + np.cov(values, rowvar=False, ddof=0)
    np.testing.assert_allclose(ours.covariance, expected, atol=1e-14)
