"""What the decomposition reports: identities, known truths and the views."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from helpers import assert_same, shared, table
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge

import gapdecomp
from gapdecomp import decompose
from gapdecomp.datasets import simulate_cooking

F = "y ~ d | g"
X = ["x", "z", "place"]
OPTIONS = st.sampled_from(
    [
        {},
        {"method": "parametric"},
        {"repeats": 3},
        {"conditional_on": "q"},
        {"cluster": "person", "trim": 0.25},
        {"untreated_outcome": 0},
        {"outcome_model": Ridge()},
    ]
)


@given(st.integers(0, 10**6), OPTIONS)
def test_components_sum_to_the_gap_in_the_estimate_and_every_draw(seed, options):
    result = decompose(F, table(400, seed), covariates=X, weights="w", bootstrap=8, **options)
    assert result.params.iloc[1:].sum() == pytest.approx(result.params["total"], abs=1e-12)
    np.testing.assert_allclose(
        result.draws.iloc[:, 1:].sum(axis=1), result.draws["total"], atol=1e-12
    )


@given(st.floats(-6, 6), st.floats(-1e3, 1e3), st.permutations("abc"), OPTIONS)
def test_names_and_units_change_nothing(power, shift, letters, options):
    df = table(400).assign(id=range(400))
    other = df.assign(
        id=df["id"].astype(str),
        x=(df["x"] + shift) * 10**power,
        w=df["w"] * 10**power,
        g=df["g"].map({0: "zebra", 1: "ant"}),
        d=df["d"].map({0: "No", 1: "YES"}),
        place=df["place"].map(dict(zip(["farm", "home", "park"], letters, strict=True))),
        person=df["person"].astype(str),
    )
    assert_same(
        decompose(F, df, covariates=X, weights="w", **options),
        decompose(F, other, covariates=X, weights="w", focal="ant", **options),
        1e-7,
    )


@pytest.mark.parametrize("refit", [True, False])
def test_draws_do_not_depend_on_n_jobs(refit):
    options = {"covariates": X, "bootstrap": 130, "refit": refit}
    df = table(4000)
    serial, parallel = decompose(F, df, **options), decompose(F, df, n_jobs=2, **options)
    pd.testing.assert_frame_equal(serial.draws, parallel.draws, check_exact=True)
    assert serial.draws["total"].nunique() == 130
    assert not serial.draws.equals(decompose(F, df, rng=1, **options).draws)


@pytest.mark.parametrize(
    "options", [{}, {"cluster": "person"}, {"conditional_on": "q", "weights": "w"}]
)
@pytest.mark.parametrize("refit", [True, False])
def test_bootstrap_errors_agree_with_analytic_ones(options, refit):
    df = table(2000)
    analytic = decompose(F, df, covariates=X, **options).tidy()
    drawn = decompose(F, df, covariates=X, bootstrap=500, refit=refit, **options).tidy()
    np.testing.assert_array_equal(drawn["estimate"], analytic["estimate"])
    # An SD from 500 draws has a relative error of 3.2%; this allows five of those.
    np.testing.assert_allclose(drawn["std_error"], analytic["std_error"], rtol=0.16)


@pytest.mark.parametrize(("prevalence", "selection"), [(True, True), (True, False), (False, True)])
def test_the_simulators_truth_is_recovered(prevalence, selection):
    df = simulate_cooking(200_000, prevalence=prevalence, selection=selection)
    truth = pd.Series(df.attrs["truth"])
    result = decompose("correct ~ cooking | gender", df, covariates=["outdoors", "kitchen"])
    assert (abs(result.params - truth) < 4 * result.tidy()["std_error"].to_numpy()).all()
    assert (abs(truth["selection"]) > 0.01) == selection
    assert (abs(truth["prevalence"]) > 0.01) == prevalence
    if selection:
        assert result.drivers()["term"][0] == "outdoors"


def test_the_clustered_total_has_the_jackknifes_error(df):
    def total(own):
        return smf.wls("y ~ g", own, weights=own["w"]).fit().params["g"]

    df = df.assign(person=df["person"] % 30)
    ours = decompose(F, df, covariates=X, cluster="person", weights="w").tidy().iloc[0]
    changes = [total(df[df["person"] != person]) - total(df) for person in range(30)]
    assert (ours.estimate, ours.std_error) == pytest.approx((total(df), np.linalg.norm(changes)))


def test_without_covariates_the_cell_means_decide(df):
    result = decompose(F, df)
    m, p = df.groupby(["g", "d"])["y"].mean(), df.groupby("g")["d"].mean()
    tau = m[:, 1] - m[:, 0]
    expected = [m[1, 0] - m[0, 0], tau[0] * (p[1] - p[0]), p[1] * (tau[1] - tau[0]), 0]
    np.testing.assert_allclose(result.params.iloc[1:], expected, atol=1e-12)
    for view in (result.tidy(), result.among_treated(), decompose(F, df, bootstrap=20).tidy()):
        row = view.set_index("term").loc["selection"]
        assert row.estimate == 0 == row.std_error
        assert np.isnan(row.p_value)
    assert "zero by assumption" in result.summary()
    theirs = smf.ols("y ~ g", df[df.d == 0]).fit(cov_type="HC0")
    assert result.tidy()["std_error"][1] == pytest.approx(theirs.bse["g"])


def test_three_components(df):
    with pytest.warns(gapdecomp.errors.RecodedOutcomeWarning, match="overwrote"):
        asked = decompose("hit ~ d | g", df, covariates=X, untreated_outcome=1)
    assert list(asked.params.index) == ["total", "prevalence", "effect", "selection"]
    assert "recoded" in asked.summary()
    blank = decompose(
        "hit ~ d | g", df.assign(hit=df.hit.where(df.d == 1)), covariates=X, untreated_outcome=1
    )
    assert_same(asked, blank)
    assert "recoded" not in blank.summary()
    found = decompose("hit ~ d | g", df.assign(hit=df.hit.where(df.d == 1, 1)), covariates=X)
    np.testing.assert_allclose(found.params.drop("baseline"), asked.params)
    assert found.params["baseline"] == 0
    assert np.isnan(found.tidy()["p_value"][1])
    assert "three components remain" in found.summary()


def test_interventions_remove_one_component_at_a_time(df):
    result = decompose(F, df, covariates=X)
    steps = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 1, 0], [1, 0, 0, 0]])
    covariance = result.cov_params().to_numpy()[1:, 1:]
    np.testing.assert_allclose(result.interventions()["estimate"], steps @ result.params.iloc[1:])
    np.testing.assert_allclose(
        result.interventions()["std_error"] ** 2, np.diag(steps @ covariance @ steps.T)
    )


def test_among_treated_starts_from_the_recall_gap(df):
    result = decompose("hit ~ d | g", df, covariates=X)
    view = result.among_treated().set_index("term")
    theirs = smf.ols("hit ~ g", df[df.d == 1]).fit(cov_type="HC0")
    assert view.loc["total", ["estimate", "std_error"]].tolist() == pytest.approx(
        [theirs.params["g"], theirs.bse["g"]]
    )
    gaps = result.by_group().query("group == 'difference'").set_index("term")["estimate"]
    assert view.loc["effect", "estimate"] == pytest.approx(
        gaps["untreated_outcome"] + gaps["effect"]
    )


def test_drivers_are_slopes_times_covariances(df):
    result = decompose(F, df, covariates=X, method="parametric")
    drivers = result.drivers().set_index("term")
    fits = [smf.ols("y ~ g + x + z + place", df[df.d == d]).fit().params["x"] for d in (0, 1)]
    focal = df[df.g == 1]
    assert drivers.loc["x", "focal"] == pytest.approx(
        (fits[1] - fits[0]) * focal.d.cov(focal.x, ddof=0)
    )
    assert set(drivers.index) == {*X, "(remainder)"}
    assert drivers["estimate"].sum() == pytest.approx(result.params["selection"])


def test_diagnostics_match_scikit_learn(df):
    from sklearn.metrics import log_loss, roc_auc_score

    p = smf.logit("d ~ g + x", df).fit(disp=0).predict(df)[df.g == 1]
    d, x = df.d[df.g == 1], df.x[df.g == 1]
    result = decompose(F, df, covariates="x", method="parametric")
    row = result.diagnostics.loc["g=1"]
    assert (row.n_treated, row.auc, row.log_loss) == pytest.approx(
        (d.sum(), roc_auc_score(d, p), log_loss(d, p))
    )
    assert row.ess_treated == pytest.approx((d / p).sum() ** 2 / ((d / p) ** 2).sum())
    after = np.average(x, weights=d / p) - np.average(x, weights=(1 - d) / (1 - p))
    assert result.balance()["after"][1] == pytest.approx(after / df.x.std(ddof=0))


def test_random_learners_are_seeded(df):
    forest = RandomForestClassifier(10, min_samples_leaf=20)
    options = {"covariates": X, "outcome_model": forest, "propensity_model": forest}
    assert_same(decompose("hit ~ d | g", df, **options), decompose("hit ~ d | g", df, **options), 0)
    assert not hasattr(forest, "estimators_")


def test_every_form_of_data_and_covariates_agrees(df):
    before = df.copy()
    expected = decompose(F, df, covariates=["x", "z"])
    for covariates in (
        "x + z",
        "x,z",
        "I(x) + scale(z)",
        df[["x", "z"]],
    ):
        assert_same(decompose(F, df, covariates=covariates), expected)
    assert_same(decompose(F, df, annotations=df[["x", "z"]].to_numpy()), expected)
    assert_same(decompose(F, df, covariates="x", annotations=df[["z"]].to_numpy()), expected)
    for data in (
        pl.from_pandas(df),
        pl.from_pandas(df).lazy(),
        pa.Table.from_pandas(df),
        df.convert_dtypes(),
    ):
        assert_same(decompose(F, data, covariates=["x", "z"]), expected)
    coded = df.assign(code=df.place.map({"farm": 9, "home": 2, "park": 5}))
    assert_same(
        decompose(F, coded, covariates="x + C(code)"), decompose(F, df, covariates=["x", "place"])
    )
    assert_same(
        decompose(F, df.assign(d=2 * df.d - 1, g=df.g == 1), covariates=["x", "z"]), expected
    )
    pd.testing.assert_frame_equal(df, before)


def test_embeddings_join_by_id():
    df, vectors = simulate_cooking(500, vectors=True)
    order = np.random.default_rng(0).permutation(500)
    shuffled = df.iloc[order]
    formula = "correct ~ cooking | gender"
    assert_same(
        decompose(formula, shuffled, covariates=vectors),
        decompose(formula, shuffled, covariates=vectors.vectors[order]),
    )
    with pytest.raises(gapdecomp.GapDecompError, match="have no vector"):
        decompose(formula, df.assign(id=df["id"] + ".jpg"), covariates=vectors)


def test_a_result_is_frozen_and_picklable(df):
    result = decompose(F, df, covariates=X, bootstrap=20)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.nobs = 1
    text = str(result.summary())
    params = result.params
    params.iloc[:] = 0
    assert str(pickle.loads(pickle.dumps(result)).summary()) == text
    with pytest.raises(TypeError):
        result.conf_int(0.05)


ANNOTATIONS = [
    "Young",
    "Smiling",
    "Eyeglasses",
    "Heavy_Makeup",
    "Wearing_Hat",
    "Pale_Skin",
    "Bangs",
    "Wavy_Hair",
    "Chubby",
]


def test_celeba_warns_of_overlap_only_when_covariates_reveal_the_class():
    df = pd.read_csv(shared("data/celeba/zero_shot.csv"))
    formula = "correct ~ Blond_Hair | Male"
    result = decompose(formula, df, covariates=ANNOTATIONS, cluster="identity")
    assert result.params["total"] == pytest.approx(-0.142, abs=5e-4)
    assert "Poor overlap" not in result.summary()
    with np.load(shared("data/celeba/siglip.npz")) as file:
        vectors = (
            pd.DataFrame(file["vectors"].astype(float), index=file["ids"]).loc[df["id"]].to_numpy()
        )
    with pytest.warns(gapdecomp.errors.OverlapWarning, match="reveal the class.*settings"):
        result = decompose(formula, df, annotations=vectors, cluster="identity")
    assert "Poor overlap" in result.summary()
