"""The batched estimator against one-at-a-time refits."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from helpers import table
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.crossfit import assign_folds
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.decomposition.estimands import Mean
from gapdecomp.decomposition.nuisance import CellMeans
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.sample import Cells, arrange
from gapdecomp.decomposition.uncertainty import Linearised, analytic
from gapdecomp.inference.bootstrap import Resampler
from gapdecomp.inputs.rows import Group, prepare

TERMS = ["total", "baseline", "prevalence", "effect", "selection"]
SEED = np.random.SeedSequence(0)


def build(
    df,
    outcome="y",
    covariates=("x", "z", "place"),
    method="crossfit",
    models=(None, None),
    trim=0,
    **given,
):
    question = Question(outcome, "d")
    rows = prepare(df, question.variables, group=Group("g"), covariates=covariates, **given)
    sample = arrange(rows, question, Remarks())
    estimator, _ = Options(method, *models, trim=trim).build(sample, df, SEED, Remarks())
    counts = Resampler(len(sample)).weights(SEED, 0)[:8]
    return estimator, sample, counts


def whole(estimator):
    """The full sample's estimands."""
    return Linearised.of(estimator, next(estimator.splits()))


def components(estimator, values):
    names = whole(estimator).names
    return values[:, [names.index(term) for term in TERMS]]


def arrays(sample):
    return sample.outcome, sample.treatment, sample.group, sample.covariates.values[:, 1:]


@pytest.mark.parametrize("columns", [3, 70])
def test_batched_parametric_refits_equal_statsmodels(columns):
    df = table(1500)
    x = np.c_[df["x"], np.random.default_rng(1).normal(size=(1500, columns - 1))]
    estimator, sample, counts = build(df, covariates=x, method="parametric")
    expected = [oracles.parametric(*arrays(sample), row) for row in counts]
    np.testing.assert_allclose(
        components(estimator, estimator(counts)), expected, rtol=0, atol=1e-8
    )


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("outcome", "rows", "columns", "weights"),
    [("y", 600, 3, None), ("hit", 600, 30, "w"), ("y", 90, 120, None)],
)
def test_the_default_equals_scikit_learn_fold_by_fold(outcome, rows, columns, weights):
    df = table(rows)
    x = np.c_[df["x"], np.random.default_rng(1).normal(3, 10, size=(rows, columns - 1))]
    estimator, sample, counts = build(df, outcome, x, weights=weights)
    counts[0] = 1
    survey = 1 if weights is None else sample.weights
    folds = estimator.models[0].folds
    expected = [
        oracles.cross_fitted(*arrays(sample), row, folds, estimator.clip, survey) for row in counts
    ]
    np.testing.assert_allclose(
        components(estimator, estimator(counts)), expected, rtol=0, atol=1e-7
    )
    np.testing.assert_allclose(
        components(estimator, whole(estimator).by_split)[0], expected[0], atol=1e-7
    )


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_conditional_trimmed_replicate_equals_a_fit_on_repeated_rows(df, weights):
    options = {
        "method": "parametric",
        "conditional_on": ["q", "z"],
        "trim": 0.3,
        "weights": weights,
    }
    estimator, sample, counts = build(df, **options)
    for row, values in zip(counts, estimator(counts), strict=True):
        again = build(df.iloc[np.repeat(sample.positions, row.astype(int))], **options)[0]
        np.testing.assert_allclose(values, whole(again).by_split[0], atol=1e-8)


@pytest.mark.parametrize("conditions", [None, "q"])
def test_a_replicate_with_settings_equals_a_fit_on_repeated_rows(df, conditions):
    options = {"method": "parametric", "settings": ["kind", "w"], "conditional_on": conditions}
    estimator, sample, counts = build(df, **options)
    for row, values in zip(counts, estimator(counts), strict=True):
        again = build(df.iloc[np.repeat(sample.positions, row.astype(int))], **options)[0]
        # A replicate's penalty is scaled by the whole sample's variances.
        np.testing.assert_allclose(values, whole(again).by_split[0], atol=1e-5)


def test_a_learner_without_sample_weight_gets_repeated_rows(df):
    logit = LogisticRegression(tol=1e-12, solver="newton-cholesky")
    weighted, _, counts = build(df, models=(LinearRegression(), logit))
    repeated = build(df, models=(make_pipeline(LinearRegression()), make_pipeline(logit)))[0]
    np.testing.assert_allclose(weighted(counts), repeated(counts), atol=1e-8)


def test_predictions_are_out_of_fold(df):
    estimator, sample, _ = build(df, models=(KNeighborsRegressor(1), None))
    residuals = sample.outcome - next(estimator.splits()).outcomes[1].values[0]
    assert (residuals != 0).all()  # in sample, one neighbour would reproduce every treated row


def test_folds_are_stratified_and_keep_clusters_whole(df):
    sample = build(df)[1]
    folds = assign_folds(sample, 5, np.random.default_rng(0))
    for g in (0, 1):
        for d in (0, 1):
            assert np.ptp(np.bincount(folds[sample.cells[g, d]], minlength=5)) <= 1
    sample = build(df, cluster="person")[1]
    folds = assign_folds(sample, 5, np.random.default_rng(0))
    assert len(set(zip(sample.clusters, folds, strict=True))) == df["person"].nunique()


def test_repeats_average_influence_functions_and_add_the_spread_between_splits(df):
    single, sample, _ = build(df)
    models = [
        replace(single.models[0], folds=assign_folds(sample, 5, np.random.default_rng(seed)))
        for seed in range(3)
    ]
    alone = [whole(replace(single, models=[model])) for model in models]
    values = [linear.by_split[0] for linear in alone]
    average = np.mean([linear.influence.values for linear in alone], axis=0)
    together = alone[0].averaged_with(alone[1]).averaged_with(alone[2])
    ours = analytic(single, together, np.ones(len(sample)))
    np.testing.assert_allclose(ours.values, np.mean(values, axis=0))
    expected = average @ average.T + np.cov(values, rowvar=False, ddof=0)
    np.testing.assert_allclose(ours.covariance, expected, atol=1e-14)


def test_the_moments_do_not_rest_on_there_being_two_arms(df):
    two, sample, _ = build(df, covariates=None)
    df = df.assign(arm=df["place"].factorize()[0]).sort_values(["g", "arm"])
    sample = replace(
        sample,
        cells=Cells(df.groupby(["g", "arm"]).size().unstack().to_numpy()),
        outcome=df["y"].to_numpy(),
        treatment=df["arm"].to_numpy(),
    )
    three = replace(two, distinct=Distinct(sample, sample), models=[CellMeans(sample)])
    split = next(three.splits())
    means = dict(zip(split.moments, split.means, strict=True))
    for (group, arm), cell in df.groupby(["g", "arm"])["y"]:
        assert means[Mean("potential", group, arm)] == pytest.approx(cell.mean())
        assert means[Mean("share", group, arm)] == pytest.approx(len(cell) / sum(df.g == group))
