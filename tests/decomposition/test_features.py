"""Image features in the components: closed forms, naive refits, and known truths."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import gapdecomp
from gapdecomp import decompose, decompose_groups
from gapdecomp.decomposition.balancing import Slopes
from gapdecomp.decomposition.sample import Question, arrange
from gapdecomp.inputs.rows import Group, prepare

F = "hit ~ d | g"
COMPONENTS = ["baseline", "prevalence", "effect", "selection"]


def with_kinds(n=3000, seed=0, groups=2):
    rng = np.random.default_rng(seed)
    g = rng.integers(groups, size=n)
    d = rng.random(n) < np.array([0.45, 0.2, 0.3])[g]
    k = np.where(rng.random(n) < 0.3 * g, 0, rng.choice(3, n, p=[0.15, 0.6, 0.25]))
    hit = rng.random(n) < np.where(d, np.array([0.4, 0.9, 0.7])[k] - 0.1 * g * (k == 1), 0.9)
    kind = np.where(d, np.array(["grill", "stove", "wok"])[k], None)
    w = rng.uniform(0.5, 2, n)
    return pd.DataFrame({"g": g, "d": 1 * d, "hit": 1 * hit, "kind": kind, "w": w})


def closed_form(df, weights):
    """Each group's Cov(D, Y1): p (1 - p) times its recall in its own mix less in the pooled mix."""
    g, hit = df["g"].to_numpy(), df["hit"].to_numpy()
    kind = pd.factorize(df["kind"])[0]
    own = kind >= 0
    cells = np.zeros((2, g.max() + 1, kind.max() + 1))
    np.add.at(cells[0], (g[own], kind[own]), weights[own])
    np.add.at(cells[1], (g[own], kind[own]), (weights * hit)[own])
    sizes = np.bincount(g, weights)
    p = cells[0].sum(axis=1) / sizes
    mixes = cells[0] / cells[0].sum(axis=1, keepdims=True)
    pooled = np.average(mixes, axis=0, weights=sizes * p * (1 - p))
    return p * (1 - p) * ((mixes - pooled) * cells[1] / cells[0]).sum(axis=1)


def jackknife(statistic, weights, units):
    without = np.array([statistic(weights * (units != unit)) for unit in np.unique(units)])
    return (without - statistic(weights)).T


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", [None, "person"])
def test_kinds_give_the_closed_form_and_its_jackknifes_error(weights, cluster):
    df = with_kinds(1500).assign(person=lambda df: df.index % 150)
    w = df["w"].to_numpy() if weights else np.ones(len(df))
    result = decompose(F, df, settings="kind", weights=weights, cluster=cluster)
    ours = result.by_group().query("term == 'covariance'")

    def covariances(weights):
        reference, focal = closed_form(df, weights)
        return np.array([focal, reference, focal - reference])

    changes = jackknife(covariances, w, df["person"] if cluster else df.index)
    np.testing.assert_allclose(ours.estimate, covariances(w), atol=1e-7)
    # The part of the error that is the product of two noises is counted once here, and twice there.
    np.testing.assert_allclose(ours.std_error, np.linalg.norm(changes, axis=1), rtol=0.05)


@pytest.mark.parametrize("cluster", [None, "person"])
def test_several_groups_share_one_mark_and_its_error(cluster):
    df = with_kinds(2000, groups=3).assign(person=lambda df: df.index % 200)
    options = {"settings": "kind", "reference": 0, "cluster": cluster}
    result = decompose_groups(F, df, **options)

    def selections(weights):
        covariances = closed_form(df, weights)
        return covariances[1:] - covariances[0]

    ours = result.tidy().query("term == 'selection'")
    changes = jackknife(selections, np.ones(len(df)), df["person"] if cluster else df.index)
    np.testing.assert_allclose(ours.estimate, selections(np.ones(len(df))), atol=1e-7)
    np.testing.assert_allclose(result.cov_params("selection"), changes @ changes.T, rtol=0.12)
    drawn = decompose_groups(F, df, bootstrap=1000, refit=False, **options)
    np.testing.assert_allclose(drawn.tidy().std_error, result.tidy().std_error, rtol=0.1)
    screened = gapdecomp.screen(df, classes="d", group="g", outcomes="hit", **options).tidy()
    np.testing.assert_allclose(screened.query("term == 'selection'").estimate, ours.estimate)


def linear_world(seed, n=3000, width=4, selecting=0.0, classes=2):
    """The class moves the features by an amount that depends on an annotation, which confounds."""
    rng = np.random.default_rng(seed)
    g, age = rng.integers(2, size=(2, n))
    x = rng.normal(size=(n, width)) + 0.5 * g[:, None]
    chance = expit(-0.3 - g + 0.8 * age + selecting * (2 * g - 1) * (x[:, 0] - 0.5 * g))
    d = (rng.random(n) < chance) * rng.integers(1, classes, size=n)
    x[:, :2] += (d * (1 + 0.5 * age))[:, None]
    y = 0.3 * g + 0.5 * age + x[:, 0] * (0.3 + (d > 0)) + rng.normal(size=n)
    return pd.DataFrame({"g": g, "age": age, "d": d, "y": y}), x


def test_a_linear_world_gives_least_squares_on_the_features_less_the_mark():
    df, x = linear_world(0, 20_000, selecting=0.5)
    a = np.c_[np.ones(len(df)), df.age]
    marks = df[["d"]].to_numpy() * a
    z = np.c_[a, x - marks @ np.linalg.lstsq(np.c_[marks, a, df.g], x, rcond=None)[0][:2]]
    covariances = []
    for g in (0, 1):
        fits = [
            np.linalg.lstsq(z[own], df.y[own], rcond=None)[0]
            for own in ((df.g == g) & (df.d == d) for d in (0, 1))
        ]
        own = df.g == g
        covariances.append(np.cov(df.d[own], z[own] @ (fits[1] - fits[0]))[0, 1])
    ours = decompose("y ~ d | g", df, covariates=["age", x]).tidy().iloc[-1]
    assert abs(ours.estimate - (covariances[1] - covariances[0])) < ours.std_error / 2
    assert ours.statistic > 10


def test_the_conditional_errors_with_settings_are_those_of_refitted_draws():
    df, x = linear_world(0, 1500, 2, selecting=0.5)
    options = {"covariates": ["age", x], "conditional_on": "age", "method": "parametric"}
    analytic, drawn = (decompose("y ~ d | g", df, bootstrap=n, **options).tidy() for n in (0, 200))
    # An SD from 200 draws has a relative error of 5%; this allows three of those.
    np.testing.assert_allclose(drawn.std_error, analytic.std_error, rtol=0.15)


def test_a_mark_is_not_selection_unless_it_is_read_as_an_annotation():
    df, x = linear_world(0, 20_000)
    df["d"] = np.random.default_rng(1).permutation(df.d)
    df["d"] *= np.random.default_rng(2).random(len(df)) < 1 - 0.7 * df.g
    df["score"] = x[:, 3] + df.d
    df["y"] = df.score * df.d + x[:, 2]
    right = decompose("y ~ d | g", df, settings="score")
    assert right.tidy().p_value.iloc[-1] > 0.05
    assert "rests on" not in right.summary()

    wrong = decompose("y ~ d | g", df, covariates=["age", "score"])
    assert wrong.tidy().p_value.iloc[-1] < 1e-6
    for result in (
        wrong,
        pickle.loads(pickle.dumps(wrong)),
        decompose_groups("y ~ d | g", df, covariates=["age", "score"]),
        gapdecomp.screen(df, classes="d", group="g", outcomes="y", covariates=["age", "score"]),
    ):
        assert "Selection rests on 'score', and would be" in result.summary()
    both = decompose("y ~ d | g", df, settings=["age", "score"]).params["selection"]
    assert f"would be {both:+.3g}, for g=1".replace("-", "\N{MINUS SIGN}") in wrong.summary()


def test_selection_that_survives_the_other_reading_is_not_doubted():
    df, x = linear_world(0, selecting=0.8)
    df["before"] = x[:, 0] - df.d * (1 + 0.5 * df.age)
    result = decompose("y ~ d | g", df, covariates=["age", "before"])
    assert "adds most to selection is 'before'" in result.summary()
    assert "rests on" not in result.summary()


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([None, "person"]), st.sampled_from([3, 80]))
def test_no_seed_row_order_unit_or_mark_changes_the_result(seed, cluster, width):
    df = table(300, seed)
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, width)) + df[["x"]].to_numpy()
    result = decompose("y ~ d | g", df, covariates=x, cluster=cluster)
    assert result.params[COMPONENTS].sum() == pytest.approx(result.params["total"])
    order = rng.permutation(300)
    moved = (x * rng.uniform(0.01, 100, width) + rng.normal(size=width))[order]
    again = decompose("y ~ d | g", df.iloc[order], covariates=moved, cluster=cluster, rng=seed)
    assert_same(again, result, 1e-7)
    marked = x + np.outer(df.d, rng.normal(0, 5, width))
    assert_same(decompose("y ~ d | g", df, covariates=marked, cluster=cluster), result, 1e-7)


@pytest.mark.parametrize("size", [1, 7, 200])
def test_leaving_out_a_cluster_equals_a_refit_without_it(size):
    df = table(1600).assign(unit=lambda df: df.index // (2 * size))
    question = Question("y", "d")
    given = {"settings": ["x", "z"], "weights": "w", "cluster": "unit"}
    rows = prepare(df, question.variables, group=Group("g"), **given)
    sample, rows, _ = arrange(rows, question)
    ones = np.ones(len(df))
    slopes = Slopes(sample.features, sample.cells.of_arm(1), sample.outcome, ones, ones[:, None])
    unseen, _ = slopes.left_out(np.ones(2, bool))
    own = df.iloc[rows.positions[slopes.rows]].reset_index(drop=True)
    for row in own.iloc[::97].itertuples():
        rest = own[(own.g == row.g) & (own.unit != row.unit)]
        root = np.sqrt(rest.w.to_numpy())
        x = np.c_[np.ones(len(rest)), rest.x, rest.z] * root[:, None]
        fit = np.linalg.lstsq(x, rest.y * root, rcond=None)[0]
        assert unseen[row.Index] == pytest.approx(row.y - fit @ [1, row.x, row.z], abs=1e-5)


def test_draws_refit_few_features_and_perturb_many_and_say_which():
    df, x = linear_world(0, 1500, 60, selecting=0.5)
    for columns, scheme in ((3, "refitting bootstrap"), (60, "no model is refitted")):
        options = {"covariates": ["age", x[:, :columns]]}
        drawn = decompose("y ~ d | g", df, bootstrap=400, **options)
        assert scheme in drawn.summary()
        analytic = decompose("y ~ d | g", df, **options).tidy().std_error
        np.testing.assert_allclose(drawn.tidy().std_error, analytic, rtol=0.15)
    with pytest.raises(gapdecomp.GapDecompError, match="would vary too little"):
        decompose("y ~ d | g", df, covariates=x, bootstrap=400, refit=True)


def test_the_diagnostics_show_how_unlike_the_settings_make_the_two_arms():
    df, x = linear_world(0, selecting=1.0)
    found = decompose("y ~ d | g", df, covariates=x).diagnostics
    assert (found["auc"] > 0.6).all()
    assert (found["ess_treated"] < 0.9 * found["n_treated"]).all()
    assert found["imbalance_before"].isna().all()


def test_sensitivity_sees_what_the_features_explain():
    df, x = linear_world(0, selecting=0.5)
    df = df.assign(strong=x[:, 0], idle=x[:, 3], id=df.index)
    result = decompose("y ~ d | g", df, covariates="age", settings=["strong", "idle"])
    marks = result.sensitivity(benchmark=["strong", "idle"]).benchmarks
    marks = marks.query("term == 'selection'").set_index("covariate")
    without = decompose("y ~ d | g", df, covariates="age", settings="idle").params["selection"]
    assert marks["change"]["strong"] == pytest.approx(
        without - result.params["selection"], abs=1e-5
    )
    assert marks["cf_y"]["strong"] > 0.4
    assert marks["cf_y"]["idle"] < 0.01
    predicted = result.fit.predictions()
    left = df.y - np.where(df.d, predicted["treated"], predicted["untreated"])
    assert left.std() == pytest.approx(1, abs=0.05)
    true = expit(
        -0.3
        - df.g
        + 0.8 * df.age
        + 0.5 * (2 * df.g - 1) * (df.strong - df.d * (1 + 0.5 * df.age) - 0.5 * df.g)
    )
    assert np.corrcoef(predicted["propensity"], true)[0, 1] > 0.95
    assert result.drivers()["term"][0] == "strong"
    assert result.drivers()["estimate"].sum() == pytest.approx(result.params["selection"])


def test_kinds_that_both_groups_mix_alike_leave_the_bounds_as_they_were():
    df = table(4000)
    plain, kinds = (decompose(F, df, settings=own).sensitivity().tidy() for own in (None, "kind"))
    np.testing.assert_allclose(kinds.upper - kinds.lower, plain.upper - plain.lower, rtol=0.02)


def test_a_kind_has_no_part_in_false_alarms_even_where_the_class_is_the_larger():
    df = with_kinds().assign(x=lambda df: df.hit + df.w)
    df = df[(df.d == 1) | (df.index % 4 == 0)]
    both, alone = (decompose(F, df, settings=own) for own in (["kind", "x"], "x"))
    assert both.params["baseline"] == pytest.approx(alone.params["baseline"], abs=1e-6)


def test_a_class_that_varies_little_does_not_make_other_images_look_impossible():
    df, x = linear_world(0, 1000, 40)
    x[df.d == 1, 20:] /= 30
    plain, wide = (decompose("y ~ d | g", df, settings=own) for own in (x[:, :20], x))
    assert (
        wide.fit.predictions()["propensity"].min()
        > plain.fit.predictions()["propensity"].min() / 10
    )


def test_a_rare_class_finds_its_selection_with_or_without_false_alarms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 300))
    score = x.sum(axis=1) / np.sqrt(300)
    g = rng.integers(2, size=8000)
    d = rng.random(8000) < expit(-4.4 + 0.5 * (2 * g - 1) * score)
    df = pd.DataFrame({"g": g, "d": d, "y": np.where(d, score, -score)})

    def selection(data, features):
        return decompose("y ~ d | g", data, settings=features, untreated_outcome=0).params.iloc[-1]

    told = selection(df, score)
    assert selection(df, x) == pytest.approx(told, rel=0.1)
    assert selection(df.assign(y=df.y.where(d)), x) == pytest.approx(told, rel=0.1)


@pytest.mark.parametrize("selecting", [0, 1])
def test_fewer_images_than_dimensions_find_what_the_true_score_shows(selecting):
    found = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(240, 150)) / np.arange(1, 151) ** 0.3
        score = x / x.std(axis=0) @ rng.normal(size=150) / np.sqrt(150)
        g = rng.integers(2, size=240)
        d = rng.random(240) < expit(selecting * (2 * g - 1) * score)
        df = pd.DataFrame({"g": g, "d": d, "y": np.where(d, score, -score)})
        fits = (decompose("y ~ d | g", df, settings=own) for own in (x, score))
        found.append([fit.params["selection"] for fit in fits])
    wide, told = np.mean(found, axis=0)
    assert wide == pytest.approx(told, abs=0.08)
    assert (told > 0.6) == selecting


def test_every_analysis_that_takes_covariates_takes_vectors():
    df, vectors = gapdecomp.datasets.simulate_cooking(3000, vectors=True)
    df["said"] = np.where(df.correct, df.cooking, 1 - df.cooking)
    array = vectors.align(df.id)
    expected = decompose("correct ~ cooking | gender", df, settings=vectors)
    pair = {"group": "gender", "reference": "female", "covariates": array}
    why = gapdecomp.explain(df, truth="cooking", prediction="said", **pair)
    assert_same(why.decomposition()["male"], expected)
    screened = gapdecomp.screen(df, classes="cooking", outcomes="correct", **pair).tidy()
    np.testing.assert_allclose(screened.estimate[:5], expected.params)
    two = decompose("correct ~ C(cooking) | gender", df, covariates=array, untreated=0)
    assert_same(two, expected)

    train, test = df[:1500], df[1500:]
    compared = gapdecomp.compare_training(
        {"all": train},
        vectors,
        test=test,
        formula="cooking | gender",
        covariates=vectors,
        repeats=2,
    )
    said = compared.predictions.query("repeat == 0").set_index("id")["prediction"]
    alone = decompose(
        "right ~ cooking | gender",
        test.assign(right=test.id.map(said) == test.cooking),
        settings=vectors,
    )
    ours = compared.tidy().set_index("term").estimate
    np.testing.assert_allclose(ours[COMPONENTS], alone.params[COMPONENTS])


@pytest.mark.parametrize("flag", ["--covariates", "--settings"])
def test_a_flag_takes_a_store_beside_columns(flag, cli, tmp_path):
    df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    formula = "correct ~ cooking | gender"
    path = tmp_path / "vectors.npz"
    df.to_csv(tmp_path / "t.csv", index=False)
    np.savez(path, ids=vectors.ids.astype(str), vectors=vectors.vectors)
    run = cli("decompose", formula, tmp_path / "t.csv", flag, f"kitchen,{path}", "--format", "json")
    expected = decompose(formula, df, **{flag[2:]: ["kitchen", vectors]})
    ours = pd.DataFrame(json.loads(run.out)["terms"])
    np.testing.assert_allclose(ours.estimate, expected.params, atol=1e-7)
    refused = cli("decompose", formula, tmp_path / "t.csv", flag, path, "--report", path)
    assert "would overwrite the input" in refused.err


def test_the_detectable_selection_is_found_with_the_stated_power():
    """The features decide the outcome outright, which is the case that the plan allows for."""
    rng = np.random.default_rng(0)

    def world(n, strength):
        g = np.arange(n) % 2
        x = rng.normal(size=n)
        d = rng.random(n) < expit(-1 - g + strength * (2 * g - 1) * x)
        return pd.DataFrame({"g": g, "d": d, "x": x, "hit": (x > 0) == d})

    planned = gapdecomp.screen(world(2000, 0), classes="d", group="g")
    detectable = planned.table["detectable_selection"].item()
    per_strength = decompose(F, world(400_000, 0.2), settings="x").params["selection"] / 0.2
    fits = (decompose(F, world(2000, detectable / per_strength), settings="x") for _ in range(100))
    assert 80 <= sum(fit.tidy().p_value.iloc[-1] < 0.05 for fit in fits) < 100
