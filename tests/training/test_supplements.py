"""Supplements from a discovery or a decomposition, and the command."""

import functools
import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gapdecomp
from gapdecomp import GapDecompError, GapDecompWarning, discover, supplement
from gapdecomp.datasets import simulate_cooking
from gapdecomp.embed import Embeddings
from gapdecomp.errors import UnusedOptionWarning

F = "correct ~ cooking | gender"
# The simulator's second axis shows the outdoors. From the sixth on, they are noise.
WORDS = Embeddings(
    ["open air", *(f"noise {i}" for i in range(30))], np.eye(64)[[1, *range(5, 35)]], "simulated"
)


@functools.cache
def world():
    """Validation images, a pool and test images, in which outdoor cooking is the weak setting."""
    df, vectors = simulate_cooking(50_000, vectors=True, prevalence=False)
    outdoors = df["outdoors"] == 1
    odd = df.index % 2 == 1
    df = df.assign(
        indoors=~outdoors,
        place=np.select([outdoors, odd], ["Yard", "hall"], "den"),
        walls=np.where(outdoors, -1, 1) + np.random.default_rng(0).uniform(size=len(df)),
        caption=np.select([outdoors & odd, outdoors], ["Two trees.", "a tree"], "a street lamp"),
    )
    return df[:12_000], df[12_000:24_000], df[24_000:], vectors


@functools.cache
def found(candidates):
    return discover(F, world()[0], candidates=candidates)


@functools.cache
def found_on_vectors():
    validation, _, _, vectors = world()
    return discover(F, validation, embeddings=vectors, vocabulary=WORDS)


def even(pool):
    """A training set in which the class is as common for both groups."""
    return pool.groupby(["gender", "cooking"], observed=True).head(200)


def is_right(train, rows, vectors):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(vectors.align(train["id"]), train["cooking"])
    return model.predict(vectors.align(rows["id"])) == rows["cooking"]


def recall_gap(train):
    cooks = world()[2].query("cooking == 1")
    recall = is_right(train, cooks, world()[3]).groupby(cooks["gender"], observed=True).mean()
    return recall["male"] - recall["female"]


def test_a_planted_setting_is_supplied_and_the_gap_narrows():
    validation, pool, _, vectors = world()
    train = pool.sample(1000, random_state=0)
    scored = validation.assign(correct=is_right(train, validation, vectors))
    result = discover(F, scored, embeddings=vectors, vocabulary=WORDS)
    options = {"train": train, "pool": pool, "budget": 300, "embeddings": vectors}
    extra = supplement(result, **options)
    random = supplement(result, **options, strategy="random")
    assert extra["cooking"].value_counts().to_dict() == {0: 150, 1: 150}
    assert not set(extra["id"]) & set(train["id"])
    edge = vectors.align(result.members("open air"))[:, 1].min()
    assert vectors.align(extra["id"])[:, 1].min() > edge - 0.01
    assert extra["outdoors"].mean() > 2 * pool["outdoors"].mean()  # the axis shows it with noise
    gaps = [recall_gap(pd.concat([train, more])) for more in (None, random, extra)]
    assert abs(gaps[2]) < min(abs(gaps[0]), abs(gaps[1]))


@pytest.mark.filterwarnings("ignore:Chose")
@pytest.mark.parametrize("source", ["vectors", "captions", "outdoors", "place", "walls"])
def test_the_rule_gives_back_the_settings_own_members(source):
    """Also in a pool with far more of the setting, where a cut chosen afresh would move."""
    validation, _, _, vectors = world()
    options = {"embeddings": vectors} if source == "vectors" else {}
    if source == "captions":
        result = discover(F, validation, captions="caption", exclude=["street", "lamp", "two"])
    else:
        result = found_on_vectors() if options else found(source)
    members = set(result.members(result.table["setting"][0]))
    pool = validation.query("cooking == 0 or id in @members or index % 10 == 0")
    extra = supplement(pickle.loads(pickle.dumps(result)), pool=pool, budget=20_000, **options)
    chosen = set(extra.query("cooking == 1")["id"])
    assert chosen <= members
    assert len(members - chosen) <= (source == "vectors")  # float32 may round the row at the cut


@settings(max_examples=12)
@given(st.integers(2, 150), st.integers(0, 99), st.sampled_from(["outdoors", "indoors", "place"]))
def test_pairs_come_from_the_weak_side(budget, seed, column):
    pool = world()[1][:3000].drop(columns="gender")
    pool = pd.concat([pool, pool]).assign(place=lambda table: table["place"].str.upper())
    train = pool[["id"]][:500]
    extra = supplement(found(column), train=train, pool=pool, budget=budget, rng=seed)
    assert extra["outdoors"].all()
    assert (extra["cooking"].sum(), len(extra)) == (budget // 2, budget // 2 * 2)
    assert pd.concat([train, extra])["id"].is_unique


def test_an_unknown_value_is_on_neither_side():
    pool = world()[1]
    pool = pool.assign(indoors=pool["indoors"].astype(float).where(pool.index % 2 == 0))
    assert supplement(found("indoors"), pool=pool, budget=100)["indoors"].eq(0).all()


def test_an_outcome_that_marks_errors():
    validation, pool, _, _ = world()
    errors = validation.assign(correct=1 - validation["correct"])
    expected = supplement(found("outdoors"), pool=pool, budget=40)["id"]
    said = discover(F, errors, candidates="outdoors", correct_value=0)
    assert supplement(said, pool=pool, budget=40)["id"].equals(expected)
    unsaid = discover(F, errors, candidates="outdoors")
    assert supplement(unsaid, pool=pool, budget=40, higher_is_better=False)["id"].equals(expected)
    decomposed = gapdecomp.decompose(F, errors, covariates="outdoors", correct_value=0)
    for options in ({}, {"higher_is_better": False}):
        extra = supplement(decomposed, train=even(pool), pool=pool, budget=40, **options)
        assert extra["outdoors"].all()


def test_several_settings_share_the_budget_by_contribution():
    rng = np.random.default_rng(0)
    male = rng.integers(2, size=20_000)
    shares = {"big": (0.1, 0.5), "small": (0.1, 0.3), "masks": (0.3, 0.1), "easy": (0.4, 0.1)}
    df = pd.DataFrame({k: rng.binomial(1, np.take(v, male)) for k, v in shares.items()})
    df = df.assign(
        correct=df @ [-0.3, -0.15, -0.15, 0.2] + rng.normal(0, 0.1, len(df)),
        cooking=rng.integers(2, size=len(df)),
        gender=male,
        id=df.index,
    )
    with pytest.warns(GapDecompWarning) as caught:
        extra = supplement(discover(F, df, candidates=list(shares)), pool=df, budget=600)
    counts = extra["reason"].str.extract(r"setting (\w+)")[0].value_counts().to_dict()
    assert counts == pytest.approx({"big": 343, "small": 86, "easy": 171}, abs=30)
    assert not extra.loc[extra["reason"].str.contains("easy"), "easy"].any()
    said = " ".join(str(warning.message) for warning in caught)
    assert "no images for 'masks', which may widen the gap" in said
    assert "among those that were searched" in said


def test_a_decomposition_sends_the_budget_to_the_mechanism_at_work():
    validation, pool, _, _ = world()
    result = gapdecomp.decompose(F, validation, covariates="kitchen", settings=["kind", "place"])
    extra = supplement(result, train=even(pool), pool=pool, budget=200)
    assert (len(extra), extra["cooking"].mean()) == (200, 0.5)
    assert extra["outdoors"].all()  # also those without the class, which have no kind
    fewer = even(pool).query("gender == 'female' or cooking == 0 or index % 3 == 0")
    both = supplement(result, train=fewer, pool=pool, budget=100)
    assert both["reason"].str.startswith("male has cooking less often").sum() == 50
    with pytest.warns(GapDecompWarning) as caught:
        supplement(result, train=pool[:100], pool=pool[:300], budget=200)
    assert [warning.message.code for warning in caught] == ["short_of_pairs"]

    df, vectors = simulate_cooking(12_000, vectors=True, selection=False)
    train, scored = df[:1000], df[4000:]
    scored = scored.assign(correct=is_right(train, scored, vectors))
    extra = supplement(gapdecomp.decompose(F, scored), train=train, pool=df[:4000], budget=100)
    assert len(extra.query("gender == 'male' and cooking == 1")) == 100


def uneven(count, seed, recalls=(0.8, 0.8)):
    """The class is 35% of one group's images and 14% of the other's. No setting matters."""
    rng = np.random.default_rng(seed)
    male = np.arange(count) % 2
    return pd.DataFrame(
        {
            "id": [f"{seed}_{i}" for i in range(count)],
            "gender": np.take(["female", "male"], male),
            "cooking": (np.arange(count) // 2 % 100 < np.where(male, 14, 35)) * 1,
            "correct": (rng.random(count) < np.take(recalls, male)) * 1,
            "beard": rng.binomial(1, 0.8 * male),
            **{f"x{k}": rng.integers(2, size=count) for k in range(20)},
        }
    )


@pytest.mark.parametrize(("count", "recalls"), [(400, (0.8, 0.75)), (4000, (0.9, 0.6))])
def test_the_advice_is_the_same_for_every_validation_set(count, recalls):
    """Whether or not it shows the gap; and a beard only stands for the group."""
    train, pool = uneven(1000, 100), uneven(4000, 101)
    advice = []
    for seed in range(8):
        scored = uneven(count, seed, recalls)
        result = gapdecomp.decompose(F, scored, covariates=list(scored)[4:])
        advice.append(supplement(result, train=train, pool=pool, budget=100))
    reason = "male has cooking less often in training (14.0% against 35.0%)"
    assert pd.concat(advice)["reason"].value_counts().to_dict() == {reason: 800}
    reordered = supplement(result, train=train[::-1], pool=pool[::-1], budget=100)
    assert reordered.equals(advice[-1])
    searched = discover(F, scored, candidates="x0")
    assert supplement(searched, train=train, pool=pool, budget=100).equals(advice[-1])


def test_why_an_uneven_training_set_is_left_alone_is_said():
    pool = uneven(4000, 101)
    ahead = gapdecomp.decompose(F, uneven(4000, 0, (0.6, 0.9)))
    with pytest.warns(GapDecompWarning, match=r"35.0%\), but is the better served"):
        assert supplement(ahead, train=uneven(1000, 100), pool=pool, budget=100).empty
    level = uneven(1000, 100).assign(cooking=np.arange(1000) // 2 % 2)
    with pytest.warns(GapDecompWarning, match=r"equally common in training \(50.0% against 50.0"):
        assert supplement(ahead, train=level, pool=pool, budget=100).empty


def test_copies_of_an_image_make_no_setting_weak():
    scored = pd.concat([uneven(600, 0)] * 20)
    result = gapdecomp.decompose(F, scored, covariates=list(scored)[5:])
    extra = supplement(result, train=uneven(1000, 100), pool=uneven(4000, 101), budget=100)
    assert extra["reason"].nunique() == 1


def test_a_yardstick_says_when_the_pool_runs_out():
    pool = world()[1][:50]
    for train, left in ((pool[:40], 10), (pool, 0)):
        with pytest.warns(GapDecompWarning, match=f"Chose {left} of the 20"):
            supplement(found("outdoors"), train=train, pool=pool, budget=20, strategy="random")


def test_what_cannot_be_supplied_is_said():
    validation, pool, _, vectors = world()
    noise = validation.assign(coin=np.random.default_rng(0).integers(2, size=len(validation)))
    with pytest.warns(GapDecompWarning, match="confirms no setting"):
        assert supplement(discover(F, noise, candidates="coin"), pool=pool, budget=10).empty
    with pytest.warns(GapDecompWarning, match="of the 500 pairs .* in the setting outdoors"):
        assert supplement(found("outdoors"), pool=pool[:200], budget=1000)["cooking"].mean() == 0.5
    with pytest.warns(UnusedOptionWarning, match="embeddings"):
        supplement(found("outdoors"), pool=pool, budget=10, embeddings=vectors)
    extra = supplement(found("kind"), pool=pool, budget=10)
    assert extra["kind"].eq("grill").sum() == extra["reason"].str.contains("has none").sum() == 5


def test_refusals():
    validation, pool, _, vectors = world()
    other = Embeddings(vectors.ids, vectors.vectors, "other")
    few = validation[:1500]
    for result, options, message in [
        (found_on_vectors(), {}, "'open air' in the pool.* give those images' embeddings"),
        (found_on_vectors(), {"embeddings": other}, "cannot be compared"),
        (found("place"), {"pool": pool.drop(columns="place")}, "in the pool. There is no column"),
        (found("I(2 * outdoors)"), {}, "Make it a column"),
        (discover(F, validation, candidates=-validation["walls"]), {}, "Make it a column"),
        (found("outdoors"), {"budget": 1}, "at least 2"),
        (found("outdoors"), {"strategy": "class"}, "give train"),
        (discover("correct | gender", validation, candidates="outdoors"), {}, "formula needs one"),
        (gapdecomp.decompose(F, few), {}, "give train"),
        (gapdecomp.decompose("correct ~ place | gender", few), {}, "ClassDecomposition: 'place'"),
        (few, {}, "decompose or discover, not DataFrame"),
    ]:
        with pytest.raises(GapDecompError, match=message):
            supplement(result, **{"pool": pool, "budget": 10} | options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("supplement")
    validation, pool, _, vectors = world()
    for name, table in {"v": validation, "pool": pool[:3000], "train": pool[:500]}.items():
        table.to_csv(path / f"{name}.csv", index=False)
        np.save(path / f"{name}.npy", vectors.align(table["id"]))
    np.savez(
        path / "all.npz", ids=vectors.ids[:15_000].astype(str), vectors=vectors.vectors[:15_000]
    )
    np.savez(path / "words.npz", ids=WORDS.ids.astype(str), vectors=WORDS.vectors)
    return path


@pytest.fixture
def run(folder, cli, monkeypatch):
    monkeypatch.chdir(folder)
    common = ["supplement", F, "v.csv", "--pool=pool.csv", "--train=train.csv", "--budget=40"]
    return lambda flags: cli(*common, *flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--covariates outdoors",
        "--captions caption",
        "--embeddings all.npz --vocabulary words.npz",
        "--embeddings v.npy --pool-embeddings pool.npy --vocabulary words.npz",
    ],
)
def test_the_command_chooses_as_the_function_does(run, flags):
    validation, pool, _, vectors = world()
    analyses = {
        "--covariates": lambda: gapdecomp.decompose(F, validation, covariates="outdoors"),
        "--captions": lambda: discover(F, validation, captions="caption"),
        "--embeddings": found_on_vectors,
    }
    expected = supplement(
        analyses[flags.split()[0]](),
        train=pool[:500],
        pool=pool[:3000],
        budget=40,
        embeddings=vectors if "embeddings" in flags else None,
    )
    chosen = pd.read_csv(io.StringIO(run(flags).out))
    assert list(chosen) == list(expected)
    assert len(chosen) >= 39  # pairs may leave one over
    assert chosen[["id", "reason"]].values.tolist() == expected[["id", "reason"]].values.tolist()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--out ./pool.csv", "would overwrite"),
        ("--out train.csv", "would overwrite"),
        ("--covariates outdoors --captions caption", "--captions takes no --covariates"),
        ("--top 3", "--top needs --embeddings or --captions"),
        ("--pool-embeddings pool.npy", "needs --embeddings"),
        ("--embeddings v.npy", "Give the pool's as --pool-embeddings"),
    ],
)
def test_the_commands_refusals(run, flags, message):
    result = run(flags)
    assert (result.status, message in result.err) == (2, True)
