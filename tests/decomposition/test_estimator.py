"""The batched estimator against one-at-a-time refits."""

import numpy as np
import oracles
import pandas as pd
import pytest
from helpers import table
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from gapdecomp import decompose
from gapdecomp.decomposition.estimator import Estimator, Options
from gapdecomp.decomposition.nuisance import with_folds
from gapdecomp.decomposition.sample import Question, arrange
from gapdecomp.inference import logistic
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
    if models != (None, None):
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
    [("y", 150, 3, None), ("hit", 200, 30, "w"), ("y", 60, 80, None)],
)
def test_the_default_equals_scikit_learn_row_by_row(outcome, size, columns, weights):
    df = table(size)
    x = np.c_[df["x"], np.random.default_rng(1).normal(3, 10, size=(size, columns - 1))]
    estimator, rows, counts = build(df, outcome, x, weights=weights)
    counts[0] = 1
    survey = 1 if weights is None else rows.weights
    given = arrays(estimator.sample)
    owed = oracles.owed_to_each_row(*given)
    expected = [oracles.left_out(*given, row, owed, estimator.clip, survey) for row in counts]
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
    exact = LogisticRegression(tol=1e-12, solver="newton-cholesky")
    weighted, _, counts = build(df, models=(LinearRegression(), exact))
    repeated = build(df, models=(make_pipeline(LinearRegression()), make_pipeline(exact)))[0]
    np.testing.assert_allclose(weighted(counts), repeated(counts), atol=1e-8)


def test_predictions_are_out_of_fold(df):
    result = decompose("y ~ d | g", df, covariates="x", outcome_model=KNeighborsRegressor(1))
    # In sample, one neighbour would reproduce every treated row.
    assert (result.fit.predictions()["treated"] != df["y"]).all()


def test_folds_are_stratified_and_keep_clusters_whole(df):
    sample = with_folds(build(df)[0].sample, 5, 1)
    for cell in sample.cells:
        assert np.ptp(np.bincount(sample.folds[0][sample.cells[cell]], minlength=5)) <= 1
    sample = with_folds(build(df, cluster="person")[0].sample, 5, 1)
    assert len(set(zip(sample.clusters, sample.folds[0], strict=True))) == df["person"].nunique()


def test_repeats_average_influence_functions(df):
    ours = decompose("y ~ d | g", df, covariates="x", outcome_model=Ridge(), repeats=3, clip=0)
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


@pytest.mark.parametrize("size", [1, 4, 25])
def test_a_clusters_predictions_are_near_those_of_refits_without_it(size):
    """Half of each covariate is the cluster's, so an in-sample fit is far too good."""
    df = table(200).assign(unit=np.arange(200) // size)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(200, 6)) + rng.normal(size=(200, 6))[df["unit"]]
    ours = decompose("y ~ d | g", df, annotations=x, cluster="unit", search=False).fit.predictions()
    y, d, design = df["y"].to_numpy(), df["d"].to_numpy(), oracles.interacted(df["g"].values, x)
    seen = oracles.ridge_predictions(y, d, design, np.ones(200))[:, :100]
    unseen = np.empty((3, 200))
    for held in df["unit"].to_numpy() == np.arange(100 // size)[:, None]:
        unseen[:, held] = oracles.ridge_predictions(y, d, design, ~held)[:, held]
    found = np.array([logit(ours["propensity"]), ours["untreated"], ours["treated"]])[:, :100]
    left = ((found - unseen[:, :100]) ** 2).sum(axis=1) / ((seen - unseen[:, :100]) ** 2).sum(
        axis=1
    )
    assert (left < 0.1).all()


def test_the_classes_predictions_are_near_those_of_refits_without_the_row():
    df = table(150)
    x = np.random.default_rng(1).normal(size=(150, 6))
    ours = decompose("y ~ place | g", df, annotations=x, search=False).fit.predictions()
    design = oracles.interacted(df["g"].to_numpy(), x) / np.r_[1e3, np.ones(12)]
    model = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-8)
    seen = model.fit(design, df["place"]).predict_proba(design[:40])
    unseen = [
        model.fit(design[others], df["place"][others]).predict_proba(design[~others])[0]
        for others in ~np.eye(150, dtype=bool)[:40]
    ]
    found = ours[[f"propensity[{place}]" for place in model.classes_]].to_numpy()[:40]
    assert ((found - unseen) ** 2).sum() < 0.05 * ((seen - unseen) ** 2).sum()


@pytest.mark.parametrize("cluster", [None, "person"])
def test_the_auc_of_a_few_levels_is_theirs(cluster):
    """Left out, a row with the class has a lower propensity than its twin without."""
    df = table(3000)
    df["d"] = 1 * (np.random.default_rng(1).random(3000) < 0.3 + 0.3 * df["q"])
    found = decompose("y ~ d | g", df, covariates="q", cluster=cluster).diagnostics["auc"]
    expected = [roc_auc_score(own["d"], own["q"]) for _, own in df.groupby("g")]
    np.testing.assert_allclose(found, expected)


def test_trimming_keeps_or_drops_a_level_whole():
    """Three of its 100 rows have the class, and without one of them 2% do."""
    df = table(2000).assign(level=0)
    at = df.index[df["g"] == 1][:100]
    df.loc[at, ["level", "d"]] = np.c_[np.ones(100, int), 1 * (np.arange(100) < 3)]
    for trim in np.arange(0.02, 0.045, 0.003):
        kept = decompose("y ~ d | g", df, covariates="level", trim=trim).fit.predictions()["kept"]
        assert kept[at].nunique() == 1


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
    monkeypatch.setattr(logistic, "_MANY_ROWS", np.inf)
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
