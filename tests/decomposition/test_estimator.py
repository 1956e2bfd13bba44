"""The batched estimator against one-at-a-time refits."""

import numpy as np
import oracles
import pandas as pd
import pytest
from helpers import table
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from gapdecomp import decompose
from gapdecomp.decomposition.estimator import Estimator, Options
from gapdecomp.decomposition.merging import with_folds
from gapdecomp.decomposition.sample import Question, arrange
from gapdecomp.inference import refits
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
    sample, rows, _ = arrange(rows, question)
    if method == "crossfit":
        sample = with_folds(sample, 5, 1)
    estimator = Estimator.of(sample, Options(method, False, *models, trim=trim))
    return estimator, rows, Resampler(len(sample)).weights(SEED, 0)[:8]


def whole(estimator):
    """The full sample's estimands."""
    split, _ = next(estimator.splits(estimator.sample.counts))
    return pd.DataFrame(estimator.estimands(split.means)).iloc[0]


def components(estimator, values):
    return pd.DataFrame(values, columns=whole(estimator).index)[TERMS]


def arrays(sample):
    return sample.outcome, sample.arm, sample.group, sample.covariates.values[:, 1:]


@pytest.mark.parametrize("columns", [3, 70])
def test_batched_parametric_refits_equal_statsmodels(columns):
    df = table(1500)
    x = np.c_[df["x"], np.random.default_rng(1).normal(size=(1500, columns - 1))]
    estimator, _, counts = build(df, covariates=x, method="parametric")
    expected = [oracles.parametric(*arrays(estimator.sample), row) for row in counts]
    np.testing.assert_allclose(
        components(estimator, estimator(counts)), expected, rtol=0, atol=1e-8
    )


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize(
    ("outcome", "size", "columns", "weights"),
    [("y", 600, 3, None), ("hit", 600, 30, "w"), ("y", 90, 120, None)],
)
def test_the_default_equals_scikit_learn_fold_by_fold(outcome, size, columns, weights):
    df = table(size)
    x = np.c_[df["x"], np.random.default_rng(1).normal(3, 10, size=(size, columns - 1))]
    estimator, rows, counts = build(df, outcome, x, weights=weights)
    counts[0] = 1
    survey = 1 if weights is None else rows.weights
    folds = estimator.models[0].folds
    expected = [
        oracles.cross_fitted(*arrays(estimator.sample), row, folds, estimator.clip, survey)
        for row in counts
    ]
    np.testing.assert_allclose(
        components(estimator, estimator(counts)), expected, rtol=0, atol=1e-7
    )
    np.testing.assert_allclose(whole(estimator)[TERMS], expected[0], atol=1e-7)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_conditional_trimmed_replicate_equals_a_fit_on_repeated_rows(df, weights):
    options = {
        "method": "parametric",
        "conditional_on": ["q", "z"],
        "trim": 0.3,
        "weights": weights,
    }
    estimator, rows, counts = build(df, **options)
    for row, values in zip(counts, estimator(counts), strict=True):
        again = build(df.iloc[np.repeat(rows.positions, row.astype(int))], **options)[0]
        np.testing.assert_allclose(values, whole(again), atol=1e-8)


@pytest.mark.parametrize("conditions", [None, "q"])
def test_a_replicate_with_settings_equals_a_fit_on_repeated_rows(df, conditions):
    options = {"method": "parametric", "settings": ["kind", "w"], "conditional_on": conditions}
    estimator, rows, counts = build(df, **options)
    for row, values in zip(counts, estimator(counts), strict=True):
        again = build(df.iloc[np.repeat(rows.positions, row.astype(int))], **options)[0]
        # A replicate's penalty is scaled by the whole sample's variances.
        np.testing.assert_allclose(values, whole(again), atol=1e-5)


def test_a_learner_without_sample_weight_gets_repeated_rows(df):
    logit = LogisticRegression(tol=1e-12, solver="newton-cholesky")
    weighted, _, counts = build(df, models=(LinearRegression(), logit))
    repeated = build(df, models=(make_pipeline(LinearRegression()), make_pipeline(logit)))[0]
    np.testing.assert_allclose(weighted(counts), repeated(counts), atol=1e-8)


def test_predictions_are_out_of_fold(df):
    result = decompose("y ~ d | g", df, covariates="x", outcome_model=KNeighborsRegressor(1))
    # In sample, one neighbour would reproduce every treated row.
    assert (result.fit.predictions()["treated"] != df["y"]).all()


def test_folds_are_stratified_and_keep_clusters_whole(df):
    sample = build(df)[0].sample
    for cell in sample.cells:
        assert np.ptp(np.bincount(sample.folds[0][sample.cells[cell]], minlength=5)) <= 1
    sample = build(df, cluster="person")[0].sample
    assert len(set(zip(sample.clusters, sample.folds[0], strict=True))) == df["person"].nunique()


def test_repeats_average_influence_functions(df):
    ours = decompose("y ~ d | g", df, covariates="x", repeats=3, clip=0)
    values, influences = [], []
    for split in range(3):
        own = ours.fit.predictions(split)
        inverse = 1 / own.propensity.where(df.d == 1, 1 - own.propensity)
        inverse *= df.groupby("g").g.transform("size") / inverse.groupby([df.g, df.d]).transform(
            "sum"
        )
        pseudo = own.untreated + (1 - df.d) * inverse * (df.y - own.untreated)
        by_group = pseudo.groupby(df.g)
        values.append(by_group.mean().diff().iloc[1])
        influences.append((pseudo - by_group.transform("mean")) / by_group.transform("size"))
    assert ours.params["baseline"] == pytest.approx(np.mean(values))
    variance = (np.mean(influences, axis=0) ** 2).sum()
    assert ours.cov_params().loc["baseline", "baseline"] == pytest.approx(variance, rel=1e-10)


def test_a_row_of_a_thin_cell_has_the_influence_of_a_refit_without_it():
    df = table()
    df = df.drop(df.query("g == 0 and d == 1").index[8:])
    estimator, rows, _ = build(df)
    ours = decompose("y ~ d | g", df, covariates=["x", "z", "place"], search=False).fit.estimates
    thin = np.flatnonzero((rows.group == 0) & (rows["d"] == 1))
    without = estimator(1 - np.eye(len(rows))[thin])
    np.testing.assert_allclose(ours.influence.values[:, thin].T, ours.values - without, atol=1e-6)


def awkward(n=4200):
    df = table(n)
    rng = np.random.default_rng(1)
    x, z = df["x"], df["z"]
    return df.assign(
        rare=rng.binomial(1, expit(-4.2 + x)),
        revealed=rng.binomial(1, expit(3 * x)),
        twin=x + 1e-4 * z,
        tiny=1e-12 * z,
        skewed=np.exp(2 * z),
        seldom=rng.random(n) < 0.004,
        sampled=np.where(df["d"] == 1, 1, 1000),
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"formula": "hit ~ rare | g"},
        {"formula": "y ~ revealed | g", "clip": 0},
        {"covariates": ["x", "twin", "tiny", "skewed", "seldom"]},
        {"formula": "hit ~ d | g", "weights": "sampled"},
    ],
    ids=str,
)
def test_draws_of_a_long_table_are_within_a_thousandth_of_an_error_of_exact(options, monkeypatch):
    options = {"formula": "y ~ d | g", "data": awkward(), "covariates": ["x", "z"]} | options
    drawn = decompose(**options, bootstrap=32).draws
    monkeypatch.setattr(refits, "_MANY_ROWS", np.inf)
    exact = decompose(**options, bootstrap=32).draws
    assert 0 < ((drawn - exact).abs() / exact.std()).max().max() < 1e-3


def test_a_separated_replicate_fails():
    """It does so if it draws none of the four untreated rows of a level."""
    df = table(1000).assign(level=lambda df: df.index < 200)
    df.loc[df["level"], "d"] = [0] * 4 + [1] * 196
    options = {"covariates": ["x", "level"], "method": "parametric"}
    estimator, rows, _ = build(df, **options)
    counts = Resampler(len(df)).weights(SEED, 0)
    separated = ~counts[:, rows.positions < 4].any(axis=1)
    assert separated.any()
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(np.isnan(estimator(counts)).any(axis=1), separated)
