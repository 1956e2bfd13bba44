"""Training on each design, against known truths and the predictions themselves."""

import functools

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

import gapdecomp
from gapdecomp import GapDecompError, compare_training, decompose, supplement, training_sets
from gapdecomp.datasets import simulate_cooking
from gapdecomp.diagnostics import COLUMN_READ
from gapdecomp.errors import OverlapWarning
from gapdecomp.inference import rates

F = "cooking | gender"
IMAGES, VECTORS = simulate_cooking(6000, vectors=True)
# Like a construct's feature, grilling is 0 wherever the class is absent.
IMAGES = IMAGES.assign(grilling=IMAGES.cooking * IMAGES.outdoors, person=IMAGES.index // 20)
POOL, TEST = IMAGES[:5000], IMAGES[5000:]
SETS = training_sets(F, POOL, features="grilling", size=120)


class Steady(BaseEstimator):
    """Its cut depends only on whether the set is large, so no resampling moves it."""

    def fit(self, x, y):
        self.cut_ = 0.1 if len(x) > 200 else 0.2
        return self

    def predict(self, x):
        return x[:, 2:5].sum(axis=1) > self.cut_


class Mean(BaseEstimator):
    """It cuts an axis at its mean in training, whose variance is known."""

    def fit(self, x, y):
        self.cut_ = x[:, 10].mean()
        return self

    def predict(self, x):
        return x[:, 10] > self.cut_


def on_tables(tables, test=TEST, **options):
    return compare_training(tables, VECTORS, test=test, formula=F, repeats=2, **options)


@functools.cache
def on_designs(**options):
    return compare_training(SETS, VECTORS, test=TEST, repeats=2, **options)


def study(**mechanisms):
    """The designs and two supplements. ``paper/training.py`` does this at length."""
    df, vectors = simulate_cooking(70_000, vectors=True, **mechanisms)
    pool, validation, test = df[:40_000], df[40_000:50_000], df[50_000:]
    sets = training_sets(F, pool, features="outdoors", size=1000)
    first = sets["random"]
    probe = make_pipeline(StandardScaler(), LogisticRegression())
    probe.fit(vectors.align(first["id"]), first["cooking"])
    right = probe.predict(vectors.align(validation["id"])) == validation["cooking"]
    advice = decompose(f"correct ~ {F}", validation.assign(correct=right), covariates="outdoors")

    def supplemented(strategy, seed):
        train = sets.draw("random", seed)
        extra = supplement(advice, train=train, pool=pool[:20_000], budget=200, strategy=strategy)
        return pd.concat([train, extra])

    designs = {design: functools.partial(sets.draw, design) for design in sets}
    designs |= {f"plus {s}": functools.partial(supplemented, s) for s in ("targeted", "random")}
    result = compare_training(designs, vectors, test=test, formula=F, repeats=8)
    return result.overview().set_index("design")


@pytest.mark.slow
def test_with_selection_alone_features_close_the_gap_and_class_does_not():
    table = study(prevalence=False)
    assert table["recall_gap"]["random"] < -0.05
    assert set(table.query("narrowed").index) == {"feature", "both", "plus targeted"}
    assert set(table.query("levelled_down").index) == {"feature", "both"}


@pytest.mark.slow
def test_with_prevalence_alone_class_closes_the_gap_and_features_do_not():
    table = study(selection=False)
    assert table["recall_gap"]["random"] < -0.05
    assert set(table.query("narrowed").index) == {"class", "both", "plus targeted"}
    assert not table["levelled_down"][["class", "plus targeted"]].any()  # men gain more


def test_measures_follow_from_the_predictions_whatever_n_jobs():
    few = gapdecomp.embed.Embeddings(VECTORS.ids, VECTORS.vectors[:, :4])
    compare = functools.partial(compare_training, SETS, {"all": VECTORS, "few": few}, test=TEST)
    result = compare(repeats=3)
    with joblib.parallel_config(backend="threading"):
        again = compare(repeats=3, n_jobs=2)
    pd.testing.assert_frame_equal(result.tidy(), again.tidy(), check_exact=True)

    rows = result.predictions.merge(TEST.drop(columns="correct")).query("model == 'few'")
    ours = result.tidy().query("model == 'few' and design == 'both'").set_index("term")["estimate"]
    assert ours["accuracy"] == pytest.approx(rows.query("design == 'both'")["correct"].mean())
    men = rows.query("design == 'both' and gender == 'male'")
    assert ours["recall_focal"] == pytest.approx(recall_score(men["cooking"], men["prediction"]))
    alarms = men.query("cooking == 0")["prediction"]
    assert ours["false_alarm_focal"] == pytest.approx(alarms.mean())


def test_draws_that_share_no_image_add_only_their_own_variance():
    starts = iter(range(0, 5000, 200))
    designs = dict.fromkeys(["random", "other"], lambda _: POOL[next(starts) :][:200])
    result = compare_training(designs, VECTORS, test=TEST, formula=F, repeats=3)
    rows = result.predictions.merge(TEST.drop(columns="correct"))
    cooks = rows.query("cooking == 1 and gender == 'male'")
    hits = cooks.pivot_table("correct", "id", ["design", "repeat"])
    change = hits["other"] - hits["random"]
    variance = change.mean(axis=1).sem(ddof=0) ** 2 + change.mean().sem() ** 2
    paired = result.differences().set_index("term")["std_error"]
    assert paired["recall_focal"] ** 2 == pytest.approx(variance)


@pytest.mark.parametrize(("pool", "copies", "worth"), [(50, 1, 50), (100, 1, 99), (50, 4, 50)])
def test_the_error_has_the_luck_of_the_images_that_the_draws_reuse(pool, copies, worth):
    """A mean of n normal values moves the share above it by 0.4 / sqrt(n). Copies add nothing."""
    images = pd.concat([POOL[:pool]] * copies)

    def draw(seed):
        return images.sample(50 * copies, random_state=seed)

    options = {"test": TEST, "formula": F, "classifier": Mean(), "repeats": 100}
    table = compare_training({"only": draw}, VECTORS, **options).tidy().set_index("term")
    tested = len(TEST.query("cooking == 0 and gender == 'male'"))
    expected = np.sqrt(0.4**2 / worth + 0.25 / tested)
    assert table["std_error"]["false_alarm_focal"] == pytest.approx(expected, rel=0.25)


def test_the_luck_of_a_pool_cancels_between_designs_that_draw_on_it_alike():
    """The mean of 75 fixed images, less that of 100 with them, has a variance of 1/75 - 1/100."""

    def draw(seed):
        return POOL[:100].sample(75, random_state=seed)

    options = {"test": IMAGES[100:], "formula": F, "classifier": Mean(), "repeats": 100}
    result = compare_training({"fixed": POOL[:75], "drawn": draw}, VECTORS, **options)
    found = result.differences().set_index("term")["std_error"]["false_alarm_reference"]
    assert found == pytest.approx(0.4 * np.sqrt(1 / 75 - 1 / 100), rel=0.25)


def test_the_default_probe_is_scikit_learns():
    tables = {"few": POOL[:60], "many": POOL[:600]}
    piped = on_tables(tables, classifier=make_pipeline(StandardScaler(), LogisticRegression()))
    pd.testing.assert_frame_equal(on_tables(tables).predictions, piped.predictions)


def test_components_vary_between_draws_as_each_classifiers_own_do():
    starts = iter(range(0, 5000, 100))
    design = {"only": lambda _: POOL[next(starts) :][:100]}
    options = {"test": TEST, "formula": F, "covariates": "outdoors", "repeats": 8}
    result = compare_training(design, VECTORS, **options)
    correct = result.predictions.pivot(index="id", columns="repeat", values="correct").loc[TEST.id]
    fits = [
        decompose(f"correct ~ {F}", TEST.assign(correct=own.to_numpy()), covariates="outdoors")
        for own in (correct.mean(axis=1), *(correct[repeat] for repeat in correct))
    ]
    each = pd.DataFrame([own.params for own in fits[1:]])
    expected = np.hypot(fits[0].estimates.errors, each.sem())
    ours = result.tidy().set_index("term").loc[each.columns]
    assert ((ours["estimate"] - each.mean()).abs() < 0.1 * expected).all()
    np.testing.assert_allclose(ours["std_error"], expected, rtol=0.05)


@pytest.mark.slow
def test_random_images_do_not_change_a_gap_and_the_summary_says_what_varied():
    df, vectors = simulate_cooking(20_000, vectors=True)
    tables = {"random": df[:1000]}
    tables |= {f"plus {k}": pd.concat([df[:1000], df[k : k + 100]]) for k in range(1000, 1500, 100)}
    result = compare_training(tables, vectors, test=df[2000:], formula=F, repeats=2)
    assert result.differences().query("term == 'recall_gap'")["p_adjusted"].min() > 0.05
    assert "one fixed set (random, plus 1000" in result.summary()
    assert "means over" not in result.summary()
    assert "means over 2 draws (random, class" in on_designs().summary()


def test_fixed_sets_give_one_answer_whatever_the_seed_and_the_order_of_rows():
    first = on_tables({"few": POOL[:60], "many": POOL[:600]})
    second = on_tables({"few": POOL[:60][::-1], "many": POOL[:600][::-1]}, TEST[::-1], rng=1)
    pd.testing.assert_frame_equal(first.differences(), second.differences())


def test_a_set_with_one_image_of_the_class_can_be_resampled():
    lone = pd.concat([POOL.query("cooking == 0")[:20], POOL.query("cooking == 1")[:1]])
    assert on_tables({"lone": lone}).tidy()["std_error"].notna().all()


def test_a_clustered_difference_has_the_error_of_leaving_each_cluster_out():
    result = on_tables(
        {"few": POOL[:60], "many": POOL[:600]}, cluster="person", classifier=Steady()
    )
    hits = result.predictions.pivot_table("correct", "id", "design")
    rows = TEST.assign(change=TEST["id"].map(hits["many"] - hits["few"]))

    def changes(table):
        recall = table.query("cooking == 1").groupby("gender", observed=True)["change"].mean()
        return np.array([table["change"].mean(), recall["male"] - recall["female"]])

    moves = [changes(rows[rows.person != p]) - changes(rows) for p in rows.person.unique()]
    ours = result.differences().set_index("term").loc[["accuracy", "recall_gap"]]
    np.testing.assert_allclose(ours["estimate"], changes(rows))
    np.testing.assert_allclose(ours["std_error"], np.linalg.norm(moves, axis=0))


@pytest.mark.parametrize("cluster", [None, "person"])
def test_one_classifier_has_the_components_and_the_recall_gap_of_decompose(cluster):
    options = {"covariates": ["outdoors", "kitchen"], "cluster": cluster}
    result = on_tables({"only": POOL[:500]}, classifier=Steady(), **options)
    correct = result.predictions.query("repeat == 0")["correct"].to_numpy()
    direct = decompose(f"correct ~ {F}", TEST.assign(correct=correct), **options)
    expected = pd.concat([direct.tidy(), direct.among_treated()[:1].assign(term="recall_gap")])
    ours = result.tidy().set_index("term").loc[expected["term"]]
    columns = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
    np.testing.assert_allclose(ours[columns], expected[columns], rtol=0, atol=1e-9)


def test_a_rate_with_no_errors_has_wilsons_interval_and_no_test():
    always = DummyClassifier(strategy="constant", constant=1)
    result = on_tables({"only": POOL[:100]}, classifier=always)
    table = result.tidy().set_index("term")
    cooks = len(TEST.query("cooking == 1 and gender == 'male'"))
    limits = table.loc["recall_focal", ["conf_low", "conf_high"]].astype(float)
    np.testing.assert_allclose(limits, proportion_confint(cooks, cooks, method="wilson"))
    assert table["conf_low"]["recall_gap"] < 0 < table["conf_high"]["recall_gap"]
    assert table["p_value"][["accuracy", "recall_focal", "false_alarm_reference"]].isna().all()


def test_sets_that_never_disagree_have_the_paired_interval_of_compare():
    result = on_tables({"a": POOL[:300], "b": POOL[:600]}, classifier=Steady())
    cooks = len(TEST.query("cooking == 1 and gender == 'male'"))
    change = result.differences().set_index("term").loc["recall_focal"]
    assert change["estimate"] == change["std_error"] == 0
    assert change["conf_high"] == -change["conf_low"] == pytest.approx(3.84 / cooks, rel=0.01)


@pytest.mark.parametrize(("gained", "down"), [(0, True), (95, False)])
def test_an_even_trade_is_not_levelling_down(gained, down):
    """Women lose 100 of their 500 images of the class, and men gain nearly as many, or none."""
    index = np.arange(2000)
    test = pd.DataFrame({"id": index + 10_000, "gender": index % 2, "cooking": index // 2 % 2})
    rank, male = index // 4, test["gender"]
    found = [rank < np.where(male, *counts) for counts in ((200, 450), (200 + gained, 350))]
    x = np.r_[np.zeros((400, 2)), np.transpose(found) * test[["cooking"]].to_numpy()]

    class Stored(BaseEstimator):
        def fit(self, x, y):
            self.column_ = int(len(x) > 200)
            return self

        def predict(self, x):
            return x[:, self.column_]

    pool = pd.DataFrame({"id": range(400), "cooking": [0, 1] * 200})
    vectors = gapdecomp.embed.Embeddings([*pool["id"], *test["id"]], x)
    options = {"test": test, "formula": F, "classifier": Stored(), "repeats": 2}
    result = compare_training({"random": pool[:40], "other": pool}, vectors, **options)
    assert result.overview().iloc[1][["narrowed", "levelled_down"]].tolist() == [True, down]
    assert ("levelling down" in result.summary()) == down


def test_rates_stay_in_range():
    limits = on_designs().tidy(level=0.999).set_index("term")[["conf_low", "conf_high"]]
    assert limits.loc["recall_gap"].abs().max(axis=None) <= 1
    for rate in ("accuracy", "recall_focal", "false_alarm_reference"):
        assert limits.loc[rate].stack().between(0, 1).all()


def test_a_new_rate_is_compared_too(monkeypatch):
    added = rates.Rate("specificity", "specificity", (rates.TRUE_NEGATIVE,), rates.WITHOUT_CLASS)
    monkeypatch.setattr(rates, "RATES", (*rates.RATES, added))
    result = on_tables({"few": POOL[:60], "many": POOL[:600]})
    changes = result.differences().set_index("term")["estimate"]
    assert changes["specificity_gap"] == pytest.approx(-changes["false_alarm_gap"])
    assert "specificity_gap" in result.summary()
    assert "precision_gap" not in changes


def test_narrowing_allows_for_every_design_tried():
    result = on_designs()
    gaps = result.differences().query("term == 'recall_gap'")
    np.testing.assert_allclose(gaps.p_adjusted, multipletests(gaps.p_value, method="holm")[1])
    best = gaps.loc[gaps.p_value.idxmin()]

    def narrowed(alpha):
        return result.overview(level=1 - alpha).set_index("design").narrowed[best.design]

    assert not narrowed((best.p_value + best.p_adjusted) / 2)
    assert narrowed((best.p_adjusted + 1) / 2)


def test_a_feature_that_only_the_class_has_is_no_default_covariate():
    assert not any(isinstance(w, OverlapWarning) for w in on_designs().warnings)
    assert "selection is zero by assumption" in on_designs().summary()
    assert "counts as selection" in on_designs(settings="grilling").summary()


def test_what_the_fits_find_about_the_test_set_is_said_once():
    test = TEST[:150].assign(place=np.resize(["hall", "HALL", "den"], 150))
    result = on_tables({"few": POOL[:60], "many": POOL[:600]}, test, covariates="place")
    codes = [found.code for found in result.diagnosed]
    assert codes.count(COLUMN_READ) == 1
    assert len(codes) == len(set(codes))


def test_a_test_set_that_overlaps_the_pool_is_refused():
    with pytest.raises(GapDecompError, match="overlaps the pool.*'id'"):
        compare_training(SETS, VECTORS, test=POOL.tail(500))
    shared = TEST.assign(person=TEST.index % 9)
    with pytest.raises(GapDecompError, match="overlaps the pool.*'person'"):
        compare_training(SETS, VECTORS, test=shared, cluster="person")
    with pytest.raises(GapDecompError, match="overlaps the pool.*'person'"):
        on_tables({"drawn": lambda seed: POOL[:100]}, shared, cluster="person")


def test_the_command_draws_and_compares_as_the_functions_do(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    POOL.to_csv("pool.csv", index=False)
    TEST.to_csv("test.csv", index=False)
    VECTORS.save("v.npz")
    flags = "--features grilling --size 120 --test test.csv --embeddings v.npz --repeats 2"
    run = cli("training-sets", F, "pool.csv", *flags.split(), "--out", "sets.csv", "--progress")
    drawn = pd.read_csv("sets.csv").query("design == 'both'")
    assert drawn["id"].tolist() == SETS["both"]["id"].tolist()
    assert f"{on_designs().overview()['recall_gap'][3]:.4f}" in run.out
    assert "2/2" in run.err
