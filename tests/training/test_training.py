"""The four designs, their comparison, and supplements."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.stats.multitest import multipletests

import gapdecomp
from gapdecomp import GapDecompError, compare_training, supplement, training_sets
from gapdecomp.datasets import simulate_cooking

F = "cooking | gender"


@functools.cache
def world(**mechanisms):
    """A pool, validation images, and a test set large enough to measure a gap to half a point."""
    df, vectors = simulate_cooking(170_000, vectors=True, **mechanisms)
    return df[:40_000], df[40_000:50_000], df[50_000:], vectors


@given(
    st.integers(0, 1000),
    st.integers(200, 900),
    st.sampled_from(["uniform", "pooled", {"outdoors": 0.25}]),
)
def test_each_design_reaches_its_balance(seed, size, target):
    pool = world()[0]
    sets = training_sets(F, pool, features="outdoors", size=size, feature_target=target, rng=seed)
    share = (
        0.5
        if target == "uniform"
        else pool.query("cooking == 1").outdoors.mean()
        if target == "pooled"
        else 0.25
    )
    for design, rows in sets.items():
        assert len(rows) == rows["id"].nunique() == size
        assert abs(rows.cooking.sum() - size * pool.cooking.mean()) < 1.5
        assert abs((rows.gender == "male").sum() - size * (pool.gender == "male").mean()) < 1
        for gender, own in rows.groupby("gender", observed=True):
            prevalence = (
                pool if design in ("class", "both") else pool[pool.gender == gender]
            ).cooking.mean()
            assert abs(own.cooking.sum() - len(own) * prevalence) < 1
            if design in ("feature", "both"):
                for cooking, wanted in (
                    (1, share),
                    (0, pool.query("cooking == 0").outdoors.mean()),
                ):
                    cell = own[own.cooking == cooking]
                    assert abs(cell.outdoors.sum() - len(cell) * wanted) < 1


def test_kinds_several_features_and_weights():
    pool = world()[0]
    sets = training_sets(F, pool, features="kind", size=600, feature_target={"grill": 0.4})
    weighted = (
        pool.assign(w=sets.weights["both"])
        .query("cooking == 1")
        .pivot_table("w", "gender", "kind", "sum", observed=True)
    )
    np.testing.assert_allclose(weighted["grill"] / weighted.sum(axis=1), 0.4)
    np.testing.assert_allclose(sets.weights.mean(), 1)
    np.testing.assert_allclose(sets.weights["random"], 1)
    cooks = training_sets(F, pool, features=["outdoors", "kitchen"], size=600)["both"].query(
        "cooking == 1"
    )
    assert abs(cooks.outdoors.sum() - cooks.kitchen.sum()) <= 2


def test_continuous_features_are_entropy_balanced():
    pool, rng = world()[0], np.random.default_rng(0)
    pool = pool.assign(
        light=rng.normal(pool.gender == "male"), size=rng.exponential(1 + pool.cooking)
    )
    sets = training_sets(F, pool, features=["outdoors", "light", "size"], size=800)
    means = sets["both"].groupby(["cooking", "gender"], observed=True)["light"].mean()
    assert abs(means[1, "male"] - means[1, "female"]) < 0.03
    balance = sets.tidy().set_index(["design", "term", "among"])["difference_sd"]
    assert balance["both", "light", "cooking=1"] == pytest.approx(
        (means[1, "male"] - means[1, "female"]) / pool.query("cooking == 1").light.std(ddof=0)
    )
    assert balance["both"].abs().max() < 0.05 < 0.5 < balance["random", "light", "cooking=1"]


def test_a_short_pool_names_the_cell_and_the_largest_size():
    pool = world()[0].head(4000)
    with pytest.raises(
        GapDecompError, match="female images with cooking=1 and outdoors=1"
    ) as caught:
        training_sets(F, pool, features="outdoors", size=1000)
    largest = int(re.search(r"is (\d+)\.$", str(caught.value))[1])
    assert len(training_sets(F, pool, features="outdoors", size=largest)["both"]) == largest
    with pytest.raises(GapDecompError, match="too small"):
        training_sets(F, pool, features="outdoors", size=largest + 1)
    with pytest.raises(GapDecompError, match="no female images with cooking=1 and outdoors=1"):
        training_sets(
            F,
            pool.query("not (gender == 'female' and kind == 'grill')"),
            features="outdoors",
            size=100,
        )


def test_a_test_set_that_overlaps_the_pool_is_refused():
    pool, _, test, vectors = world()
    sets = training_sets(F, pool.assign(person=pool.index // 7), features="outdoors", size=200)
    with pytest.raises(GapDecompError, match="overlaps the pool.*'id'"):
        compare_training(sets, vectors, test=pool.tail(500))
    with pytest.raises(GapDecompError, match="overlaps the pool.*'person'"):
        compare_training(sets, vectors, test=test.assign(person=test.index % 9), cluster="person")


def gaps(result):
    return result.overview().set_index("design")["recall_gap"]


@pytest.mark.slow
def test_with_selection_alone_features_close_the_gap_and_class_does_not():
    """Averaged over six pools: each has only about 120 women grilling, which every draw reuses."""
    tables = []
    for seed in range(6):
        df, vectors = simulate_cooking(80_000, vectors=True, prevalence=False, rng=seed)
        sets = training_sets(F, df[:40_000], features="outdoors", size=1000)
        result = compare_training(sets, vectors, test=df[40_000:], repeats=12, rng=seed)
        tables.append(result.overview().set_index("design")[["recall_gap", "levelled_down"]])
    means = pd.concat(tables).astype(float).groupby("design").mean()
    gap, flagged = means["recall_gap"], means["levelled_down"]
    assert gap["random"] < -0.05
    assert gap["class"] / gap["random"] > 0.8
    assert (abs(gap[["feature", "both"]] / gap["random"]) < 0.2).all()
    assert (flagged > 0.5).tolist() == [True, False, True, False]


@pytest.mark.slow
def test_with_prevalence_alone_class_closes_the_gap():
    pool, _, test, vectors = world(selection=False)
    gap = gaps(
        compare_training(training_sets(F, pool, features="outdoors", size=1000), vectors, test=test)
    )
    assert gap["random"] < -0.05
    assert abs(gap["class"] / gap["random"]) < 0.2 < 0.6 < gap["feature"] / gap["random"]


def probe(train, vectors, rows):
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        vectors.align(train["id"]), train["cooking"]
    )
    return model.predict(vectors.align(rows["id"]))


def advice(train, mechanisms, **options):
    _, validation, _, vectors = world(**mechanisms)
    scored = validation.assign(correct=probe(train, vectors, validation) == validation["cooking"])
    return gapdecomp.decompose(
        "correct ~ cooking | gender", scored, covariates=["outdoors", "kitchen"], **options
    )


@pytest.mark.slow
def test_the_supplement_closes_a_gap_of_selection_and_random_images_do_not():
    pool, _, test, vectors = world(prevalence=False)
    sets = training_sets(F, pool, features="outdoors", size=1000)

    def added(seed, strategy):
        train = sets.draw("random", seed)
        extra = supplement(
            advice(train, {"prevalence": False}),
            train=train,
            pool=pool,
            budget=200,
            strategy=strategy,
            rng=seed,
        )
        assert len(extra) >= 199
        assert not set(extra["id"]) & set(train["id"])
        return pd.concat([train, extra])

    designs = {"random": functools.partial(sets.draw, "random")}
    designs |= {
        f"plus {s}": functools.partial(added, strategy=s) for s in ("targeted", "random", "class")
    }
    gap = gaps(compare_training(designs, vectors, test=test, formula=F))
    assert abs(gap["plus targeted"] / gap["random"]) < 0.2
    assert (gap[["plus random", "plus class"]] / gap["random"] > 0.7).all()


def test_what_a_supplement_holds():
    pool = world(prevalence=False)[0]
    train = pool.head(1000)
    extra = supplement(
        advice(train, {"prevalence": False}, settings="kind"), train=train, pool=pool, budget=200
    )
    weak = extra[extra["reason"].str.contains("outdoors = 1")]
    assert weak["cooking"].mean() == 0.5
    assert weak["outdoors"].all()
    pool = world(selection=False)[0]
    extra = supplement(
        advice(pool.head(1000), {"selection": False}), train=pool.head(1000), pool=pool, budget=200
    )
    assert ((extra["gender"] == "male") & (extra["cooking"] == 1)).mean() > 0.7


def test_measures_follow_from_the_predictions_whatever_n_jobs(cli, tmp_path):
    pool, _, test, vectors = world()
    test = test.head(2000)
    sets = training_sets(F, pool, features="outdoors", size=300)
    models = {
        "all": vectors,
        "few": gapdecomp.embed.Embeddings(vectors.ids, vectors.vectors[:, :4]),
    }
    result = compare_training(sets, models, test=test, repeats=3)
    pd.testing.assert_frame_equal(
        result.tidy(),
        compare_training(sets, models, test=test, repeats=3, n_jobs=2).tidy(),
        check_exact=True,
    )
    rows = result.predictions.merge(test.drop(columns="correct")).query(
        "model == 'few' and gender == 'male'"
    )
    ours = result.tidy().set_index(["model", "design", "term"]).sort_index().loc["few"]
    both = rows.query("design == 'both'")
    assert ours["estimate"]["both", "recall_focal"] == pytest.approx(
        recall_score(both["cooking"], both["prediction"])
    )
    assert ours["estimate"]["both", "false_alarm_focal"] == pytest.approx(
        both.query("cooking == 0")["prediction"].mean()
    )
    hits = rows.query("cooking == 1").pivot_table("correct", "id", ["design", "repeat"])
    change = hits["both"] - hits["random"]
    paired = (
        result.differences()
        .set_index(["model", "design", "term"])
        .loc["few", "both", "recall_focal"]
    )
    assert paired["std_error"] ** 2 == pytest.approx(
        change.mean(axis=1).sem(ddof=0) ** 2 + change.mean().sem() ** 2
    )

    pool.to_csv(tmp_path / "pool.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    np.savez(
        tmp_path / "v.npz", ids=vectors.ids[:52_000].astype(str), vectors=vectors.vectors[:52_000]
    )
    command = [
        "training-sets",
        F,
        tmp_path / "pool.csv",
        "--features",
        "outdoors",
        "--size",
        300,
        "--report",
        tmp_path / "r.html",
    ]
    assert cli(*command, "--out", tmp_path / "sets.csv").status == 0
    assert (
        pd.read_csv(tmp_path / "sets.csv").query("design == 'both'")["id"].tolist()
        == sets["both"]["id"].tolist()
    )
    run = cli(
        *command,
        "--test",
        tmp_path / "test.csv",
        "--embeddings",
        tmp_path / "v.npz",
        "--repeats",
        3,
        "--progress",
    )
    assert f"{result.overview()['recall_gap'][3]:.4f}" in run.out
    assert "3/3" in run.err


@pytest.mark.parametrize("cluster", [None, "person"])
def test_a_comparison_decomposes_its_predictions_as_decompose_does(cluster):
    pool, _, test, vectors = world()
    test = test.head(2000).assign(person=np.arange(2000) // 4)
    train = pool.head(500).assign(person=-1)
    options = {"covariates": ["outdoors", "kitchen"], "cluster": cluster}
    result = compare_training({"only": train}, vectors, test=test, formula=F, repeats=2, **options)
    correct = result.predictions.query("repeat == 0")["correct"].to_numpy()
    direct = gapdecomp.decompose(f"correct ~ {F}", test.assign(correct=correct), **options).tidy()
    ours = result.tidy().set_index("term").loc[direct["term"]]
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    np.testing.assert_allclose(ours[columns], direct[columns], rtol=0, atol=1e-9)


@pytest.fixture(scope="module")
def small_comparison():
    """Its feature, like a construct's, is 0 wherever the class is absent."""
    images, vectors = simulate_cooking(6000, vectors=True)
    images["grilling"] = images.cooking * images.outdoors
    images["kind_known"] = images.cooking * (images.index % 10 > 0)
    sets = training_sets("cooking | gender", images.iloc[:5000], features="grilling", size=120)
    return lambda **options: compare_training(
        sets, vectors, test=images.iloc[5000:], repeats=2, **options
    )


def test_a_feature_that_only_the_class_has_is_no_default_covariate(small_comparison):
    result = small_comparison()
    assert not any(isinstance(w, gapdecomp.OverlapWarning) for w in result.warnings)
    assert "selection is zero by assumption" in result.summary()
    assert "counts as selection" in small_comparison(settings="grilling").summary()


def test_narrowing_allows_for_every_design_tried(small_comparison):
    result = small_comparison()
    gaps = result.differences().query("term == 'recall_gap'")
    np.testing.assert_allclose(gaps.p_adjusted, multipletests(gaps.p_value, method="holm")[1])
    best = gaps.loc[gaps.p_value.idxmin()]

    def narrowed(alpha):
        return result.overview(level=1 - alpha).set_index("design").narrowed[best.design]

    assert not narrowed((best.p_value + best.p_adjusted) / 2)
    assert narrowed((best.p_adjusted + 1) / 2)


def test_a_comparisons_rates_stay_in_range(small_comparison):
    table = small_comparison().tidy(level=0.999).set_index("term")
    limits = table[["conf_low", "conf_high"]]
    assert limits.loc["recall_gap"].abs().max(axis=None) <= 1
    for rate in ("accuracy", "recall_focal", "false_alarm_reference"):
        assert limits.loc[rate].stack().between(0, 1).all()
        assert table.p_value[rate].isna().all()
