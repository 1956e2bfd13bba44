"""The whole study: its verdicts on known causes, its parts against oracles, and its refusals."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gapdecomp
from gapdecomp import Construct, GapDecompError
from gapdecomp.embed import Embeddings
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.studying import trials

OPTIONS = {"group": "gender", "captions": "caption", "splits": 1}


@cache
def photos(n=3000, **causes):
    df, vectors = gapdecomp.datasets.simulate_cooking(n, vectors=True, **causes)
    caption = df["kind"].astype("string").fillna("something else")
    narrow = Embeddings(vectors.ids, vectors.vectors[:, :8])
    return df.assign(caption=caption, person=df.index // 4), narrow


def planned(df, size, splits=1):
    rows = prepare(df, [], group=Group("gender"))
    labelled = trials.ConstructRows.of(Construct.load("cooking"), rows, "caption", None)
    return labelled.plan(splits, size, 50)


@pytest.mark.parametrize(
    ("causes", "expected"),
    [
        ({"selection": False}, ["gap", "prevalence", "class, both"]),
        ({"prevalence": False}, ["gap", "selection", "feature, both"]),
        ({"prevalence": False, "selection": False}, ["unsettled", "", ""]),
    ],
)
def test_it_names_the_cause_that_was_planted(causes, expected):
    result = gapdecomp.study("cooking", *photos(30_000, **causes), **OPTIONS | {"splits": 2})
    assert result.verdicts()[["status", "cause", "narrowed_by"]].iloc[0].tolist() == expected
    shown = result.summary().tables[""].iloc[0]
    remedy = {"prevalence": "prevalence, both at once", "selection": "features, both at once"}
    narrowed_by = shown["narrowed by balancing"].replace(" (levels down)", "")
    assert narrowed_by == remedy.get(expected[1], "")
    assert shown["cause (share of it)"].split(" (")[0] == expected[1]
    assert ("grilling, with a recall" in result.summary()) == (expected[1] == "selection")


def test_a_set_that_only_lowers_the_better_recall_levels_down():
    """Men's cooking shows in nothing but their gender, so only women's recall can change."""
    df, _ = photos(selection=False)
    male = (df["gender"] == "male").to_numpy()
    cooking = np.random.default_rng(0).random(len(df)) < np.where(male, 0.1, 0.7)
    df = df.assign(caption=np.where(cooking, "a cook", "a cat"))
    vectors = Embeddings(df["id"], np.random.default_rng(1).normal(9 * male, size=(2, len(df))).T)
    result = gapdecomp.study("cooking", df, vectors, **OPTIONS)
    assert result.verdicts()["levelled_down_by"].tolist() == ["class"]
    assert "prevalence (levels down)" in result.summary()
    assert "levelling down" in result.summary()
    assert "Selection is untested" in result.summary()
    assert "selection" not in set(result.tidy()["term"])


@pytest.mark.parametrize("options", [{}, {"cluster": "person"}], ids=str)
def test_for_given_outcomes_the_terms_are_those_of_decompose(options):
    """The vectors hold a prediction, which every probe follows."""
    df, _ = photos(4000)
    vectors = Embeddings(df["id"], (df[["cooking"]] == df[["correct"]].to_numpy()) * 1.0)
    ours = gapdecomp.study("cooking", df, vectors, **OPTIONS, **options).tidy().set_index("term")
    fit = gapdecomp.decompose("correct ~ cooking | gender", df, settings="kind", **options)
    theirs = pd.concat([fit.tidy(), fit.by_setting().replace("total", "recall_gap")[:3]])
    columns = ["estimate", "std_error"]
    np.testing.assert_allclose(ours.loc[theirs["term"], columns], theirs[columns], rtol=1e-6)


def test_probes_that_are_never_wrong_leave_every_gap_unsettled():
    df, _ = photos()
    result = gapdecomp.study("cooking", df, Embeddings(df["id"], df[["cooking"]]), **OPTIONS)
    assert result.verdicts()[["recall_focal", "status"]].iloc[0].tolist() == [1, "unsettled"]
    changes = result.training()[1:]
    assert (changes["change_low"] < 0).all() and (changes["change_high"] > 0).all()


def test_no_probe_is_tested_on_a_cluster_that_it_trained_on():
    """A person's images are one vector, and their class is luck: only a leak could learn it."""
    df, _ = photos()
    rng = np.random.default_rng(0)
    df = df[:600].assign(caption=rng.choice(["a cook", "a cat"], 150).repeat(4))
    vectors = Embeddings(df["id"], rng.normal(size=(150, 100)).repeat(4, axis=0))
    leaky, whole = (
        gapdecomp.study("cooking", df, vectors, cluster=cluster, **OPTIONS).training()["accuracy"]
        for cluster in (None, "person")
    )
    assert whole.max() < 0.62 < 0.8 < leaky.min()


def test_the_sets_are_the_designs_and_use_the_images_evenly():
    df, _ = photos(20_000)
    plan = planned(df, 200, splits=3)
    sets = gapdecomp.training_sets("cooking | gender", df, features="kind", size=200)
    for design in sets:
        draws = plan.draws[design]
        for drawn in draws[:2]:
            keys = ["gender", "kind" if design in ("feature", "both") else "cooking"]
            ours, theirs = (own[keys].value_counts() for own in (df.iloc[drawn], sets[design]))
            assert (ours - theirs).abs().max() <= 1  # a tie in rounding may go either way
    assert np.bincount(np.concatenate(plan.draws["random"])).max() == 1


def test_the_error_carries_the_training_sets_luck():
    """With so many test images and so few draws, the draws differ by more than the test's error."""
    df, vectors = photos(20_000)
    plan, gaps = planned(df, 40, splits=12), []
    for draws in np.split(np.array(plan.draws["random"]), 12):
        trial = plan._replace(draws={"random": list(draws)}).trial(vectors.vectors)
        own = trial.levels["random"].select(["recall_gap"])
        gaps.append((own.values[0], own.errors[0]))
    estimates, errors = np.transpose(gaps)
    tested = df.query("cooking == 1")["gender"].value_counts()
    assert estimates.std(ddof=1) > np.sqrt((0.25 / tested).sum())
    assert 0.6 < errors.mean() / estimates.std(ddof=1) < 2


def test_row_order_workers_and_other_constructs_change_nothing():
    from joblib import parallel_config

    df, vectors = photos(selection=False)
    alone = gapdecomp.study("cooking", df, {"a": vectors}, **OPTIONS)
    with parallel_config(backend="threading"):
        shuffled, models = df.sample(frac=1, random_state=0), {"a": vectors, "b": vectors}
        beside = gapdecomp.study(["haircare", "cooking"], shuffled, models, n_jobs=2, **OPTIONS)
    columns = ["estimate", "conf_low", "conf_high"]
    for _, own in pickle.loads(pickle.dumps(beside)).tidy().groupby("model"):
        np.testing.assert_allclose(own[columns], alone.tidy()[columns], atol=1e-6)


def test_thin_constructs_and_features_say_how_many_images_they_need():
    df, vectors = photos()
    df = df.copy()
    for gender, count in (("male", 20), ("female", 60)):
        df.loc[df[(df["gender"] == gender) & (df["cooking"] == 0)].index[:count], "caption"] = "gym"
    df.loc[df.query("gender == 'female' and caption == 'grill'").index[4:], "caption"] = "stove"
    result = gapdecomp.study(["exercise", "haircare", "cooking"], df, vectors, **OPTIONS)
    assert result.too_thin.drop(columns="reason").to_numpy().tolist() == [
        ["exercise", "", 3000 * 50 // 20],
        ["haircare", "", pd.NA],
        ["cooking", "grilling", 3000 * 10 // 4],
    ]
    assert result.training()["set"].tolist() == ["random", "class"]
    for size, reason in ((6000, "half of the images"), (4, "give a size of")):
        none = gapdecomp.study("cooking", df, vectors, size=size, **OPTIONS)
        assert reason in none.too_thin["reason"][0]
        assert none.tidy().empty
        assert "No construct has enough" in none.report()
        assert json.loads(none.to_json())["terms"] == []


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"embeddings": {"dino": Embeddings(["a.jpg"], [[1.0]])}}, "'dino' does not match the"),
        ({"embeddings": np.ones((3000, 2))}, "by id"),
        ({"embeddings": Embeddings(photos()[1].ids, np.full((3000, 2), np.nan))}, "not finite"),
        ({"captions": None}, "captions or objects"),
        ({"captions": "absent"}, "absent"),
        ({"constructs": ["cooking", "cooking"]}, "different names"),
        ({"constructs": []}, "one or more"),
        ({"constructs": "cookin"}, "cooking"),
        ({"group": "person"}, "person"),
        ({"splits": 0}, "splits"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_input(changed, message):
    df, vectors = photos()
    given = {"constructs": "cooking", "data": df, "embeddings": vectors, **OPTIONS}
    with pytest.raises(GapDecompError, match=message):
        gapdecomp.study(**given | changed)


def test_the_command_gives_the_same_table_and_a_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    df, vectors = photos(selection=False)
    df.to_csv("t.csv", index=False)
    vectors.save("clip.npz")
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    flags += ["--embeddings=clip.npz", "--embeddings=<b>=clip.npz", "--progress"]
    run = cli("study", "all", "t.csv", *flags, "--out=sets.csv", "--report=r.html")
    assert (run.status, "2/2" in run.err) == (0, True), run.err
    expected = gapdecomp.study("cooking", df, {"clip": vectors, "<b>": vectors}, **OPTIONS)
    saved = pd.read_csv("sets.csv")
    assert saved["model"].unique().tolist() == ["clip", "<b>"]
    np.testing.assert_allclose(saved["recall_gap"], expected.training()["recall_gap"])
    assert '<td style="text-align:left">&lt;b&gt;</td>' in (tmp_path / "r.html").read_text()
