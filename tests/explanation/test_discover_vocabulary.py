"""``discover`` on vectors: the vocabulary, its cache, and the models that must agree."""

import io
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import said, shared
from models import WordEncoder

import gapdecomp
from gapdecomp import discover
from gapdecomp.datasets.tables import GENDER_WORDS
from gapdecomp.embed import Embeddings, prompts, store
from gapdecomp.errors import GapDecompError, ModelError
from gapdecomp.explanation.discovery import vocabulary
from gapdecomp.explanation.discovery.words import LeftOut, tokens

F = "correct | gender"
NAMES = [
    "snow",
    "frost",
    "bicycle",
    "a woman",
    *(f"thing {letter}" for letter in "bcdefghjklmnopqruv"),
]
WIDTH = 48


def world(n=3000):
    """Snow is commoner among men and bicycles among women, and both are missed."""
    rng = np.random.default_rng(0)
    texts = rng.normal(size=(len(NAMES), WIDTH))
    texts[1] = texts[0] + 0.1 * rng.normal(size=WIDTH)
    male = rng.random(n) < 0.5
    snow = rng.random(n) < np.where(male, 0.32, 0.08)
    bicycle = rng.random(n) < np.where(male, 0.03, 0.17)
    vectors = rng.normal(size=(n, WIDTH)) + np.c_[snow, bicycle, ~male] @ texts[[0, 2, 3]]
    df = pd.DataFrame({"id": np.arange(n), "snow": snow, "bicycle": bicycle})
    df["gender"] = np.where(male, "male", "female")
    df["correct"] = rng.random(n) < 0.95 - 0.5 * snow - 0.4 * bicycle
    order = rng.permutation(n)
    return df, Embeddings(order, vectors[order], "words"), Embeddings(NAMES, texts, "words")


DF, IMAGES, WORDS = world()
ENCODER = WordEncoder(WIDTH, {"snow": WORDS.vectors[0], "bicycle": WORDS.vectors[2]})


def test_two_planted_words_are_found_with_their_images_and_synonyms():
    result = discover(F, DF, embeddings=IMAGES, vocabulary=WORDS)
    first, second = result.table.query("confirmed").itertuples()
    assert {first.setting, *result.synonyms[first.setting]} == {"snow", "frost"}
    assert second.setting == "bicycle"
    for found, name, truth in ((first, "snow", 0.24 * -0.5), (second, "bicycle", -0.14 * -0.4)):
        members = result.members(found.setting)
        assert np.corrcoef(DF["id"].isin(members), DF[name])[0, 1] > 0.85
        assert DF[name][members[:50]].all()
        assert found.conf_low < truth < found.conf_high
    assert "excluded: 'a woman'" in said(result) and result.coinciding == []


def test_a_word_for_an_unnamed_group_is_said_to_rename_the_gap():
    df = DF.assign(g=(DF["gender"] == "male") * 1)
    assert discover("correct | g", df, embeddings=IMAGES, vocabulary=WORDS).coinciding == [
        "a woman"
    ]


def test_vectors_join_by_id_or_position_whatever_their_length():
    words = WORDS.select(["bicycle"])
    by_id = discover(F, DF, embeddings=IMAGES, vocabulary=words)
    stretched = IMAGES.align(DF["id"]) * 2.0 ** (DF[["id"]].to_numpy() % 5)
    by_position = discover(F, DF, embeddings=stretched, vocabulary=words)
    pd.testing.assert_frame_equal(by_id.table, by_position.table)
    assert by_id.table["confirmed"].all()
    assert "do not both record their model" in said(by_position)


def test_without_ids_the_order_of_the_rows_changes_nothing():
    df, vectors = DF.drop(columns="id"), IMAGES.align(DF["id"])
    order = np.random.default_rng(0).permutation(len(df))
    first = discover(F, df, embeddings=vectors, vocabulary=WORDS)
    shuffled = df.iloc[order].reset_index(drop=True)
    again = discover(F, shuffled, embeddings=vectors[order], vocabulary=WORDS, rng=1)
    pd.testing.assert_frame_equal(again.table, first.table)


def test_the_default_vocabulary_is_searched():
    table = discover(F, DF, embeddings=IMAGES, encoder=ENCODER).table.query("confirmed")
    assert [name.split()[-1] for name in table["setting"]] == ["snow", "bicycle"]


@pytest.mark.parametrize("words", [["snow", "curry"], None])
def test_a_word_that_no_image_shows_names_nothing(words):
    """Errors follow the direction of "curry", as they may follow any. Only snow is pictured."""
    rng = np.random.default_rng(1)
    meanings = dict(zip(["snow", "curry"], rng.normal(size=(2, 200)), strict=True))
    shown = DF[["snow"]].to_numpy() * meanings["snow"]
    images = Embeddings(DF["id"], rng.normal(size=shown.shape) + shown, "words")
    faint = images.vectors @ meanings["curry"] > 0
    df = DF.assign(correct=rng.random(len(DF)) < 0.95 - 0.4 * DF["snow"] - 0.4 * faint)
    result = discover(
        F, df, embeddings=images, vocabulary=words, encoder=WordEncoder(200, meanings)
    )
    assert result.table["setting"][0].endswith("snow") and "curry" not in said(result)
    second = result.table.iloc[1]
    assert second["setting"] in result.loosely_named
    assert np.corrcoef(DF["id"].isin(result.members(second["setting"])), faint)[0, 1] > 0.2
    assert "its images stand for it" in said(result)


def test_the_default_vocabulary_names_no_gender_race_or_age():
    words = vocabulary.read_words(vocabulary.DEFAULT)
    assert 950 < len(set(words)) == len(words) < 1050
    people = LeftOut(["gender", "race", "age"], [])
    assert [word for word in words if word in people] == ["race car"]
    banned = {"black", "white", *GENDER_WORDS["female"], *GENDER_WORDS["male"]}
    assert [word for word in words if banned.intersection(tokens(word))] == []


@pytest.mark.parametrize(
    ("group", "others", "gone", "kept"),
    [
        (["Male", 0, 1], ["Blond_Hair"], ["girls", "blond", "blond hair"], ["long hair", "child"]),
        (["income", "low", "high"], ["is_baking"], ["low", "bakes"], ["high heels", "bakery"]),
        (["age", "old"], ["dress"], ["toddlers", "dresses"], ["woman", "address"]),
    ],
)
def test_which_words_are_left_out(group, others, gone, kept):
    left_out = LeftOut(group, others)
    assert [word for word in [*gone, *kept] if word in left_out] == gone


class Storing(WordEncoder):
    """It saves to the cache, as an Encoder does."""

    def texts(self, texts, *, ids, out, **_):
        made = super().texts(texts, ids=ids)
        with store.Writer(out, {"model": self.model, "modality": "text"}, (1, 1)) as writer:
            writer.add(dict.fromkeys(ids, store.Stamp(0, "")), made.vectors, made.norms)
        return made


def test_a_warm_cache_needs_no_model(tmp_path, monkeypatch):
    monkeypatch.setenv("GAPDECOMP_CACHE", str(tmp_path / "cache"))
    loaded = []
    monkeypatch.setattr(
        prompts,
        "Encoder",
        lambda name, _, **__: loaded.append(name) or Storing(WIDTH, ENCODER.meanings, name),
    )
    cold = discover(F, DF, embeddings=IMAGES, vocabulary=["snow", "bicycle"])
    discover(F, DF, embeddings=replace(IMAGES, model="other"), vocabulary=["snow"])
    assert loaded == ["words", "other"]

    DF.to_csv(tmp_path / "t.csv", index=False)
    np.savez(tmp_path / "v.npz", ids=IMAGES.ids.astype(str), vectors=IMAGES.vectors, model="words")
    (tmp_path / "words.txt").write_text("# mine\nsnow\n\nbicycle\n")
    flags = ["--embeddings", "v.npz", "--vocabulary", "words.txt", "--format", "csv"]
    command = [sys.executable, "-X", "importtime", "-m", "gapdecomp", "discover", F, "t.csv"]
    run = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "pandas" in imported and "torch" not in imported
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run.stdout))["estimate"], cold.params)


@pytest.mark.parametrize(
    ("images", "words", "error", "message"),
    [
        (IMAGES, replace(WORDS, model="other"), ModelError, "Use one model for both"),
        (IMAGES, replace(WORDS, vectors=WORDS.vectors[:, :9]), ModelError, "different models"),
        (IMAGES.vectors, ["snow"], ModelError, "does not record its model"),
        (replace(IMAGES, model=None), ["snow"], ModelError, "do not record their model"),
        (IMAGES, IMAGES, GapDecompError, "ids are numbers"),
        (IMAGES, replace(WORDS, info={"modality": "image"}), GapDecompError, "vectors of images"),
        (IMAGES, [], GapDecompError, "is empty"),
        (IMAGES, ["snow", 3], GapDecompError, "not a word"),
        (IMAGES, "snow", GapDecompError, "no vocabulary file 'snow'"),
        (IMAGES, WORDS.select(["a woman"]), GapDecompError, "nothing to search"),
        (replace(IMAGES, ids=IMAGES.ids + ".jpg"), WORDS, GapDecompError, "have no vector"),
        ("store", WORDS, GapDecompError, "embed.load"),
    ],
)
def test_unusable_vectors_are_refused(images, words, error, message):
    with pytest.raises(error, match=message):
        discover(F, DF, embeddings=images, vocabulary=words)


def test_an_encoder_of_another_model_is_refused():
    with pytest.raises(ModelError, match="Use one model for both"):
        discover(F, DF, embeddings=IMAGES, encoder=WordEncoder(WIDTH, model="other"))


def test_real_captions_and_real_vectors_find_planted_bicycles():
    """The vocabulary here is 300 of the captions, whose vectors need no model."""
    folder = shared("data/flickr8k")
    images = gapdecomp.embed.load(folder / "siglip.npz")
    df = gapdecomp.datasets.read_flickr(folder).set_index("id").loc[images.ids].reset_index()
    df.columns = ["id", "captions", "gender"]
    bike = df["captions"].map(lambda texts: "bike" in tokens(" ".join(texts)))
    df["correct"] = np.random.default_rng(0).random(len(df)) < 0.85 - 0.5 * bike
    options = {"focal": "female", "reference": "male"}
    first = discover(F, df, captions="captions", **options).table.iloc[0]
    assert (first["setting"], first["confirmed"]) == ("bike", True)

    texts = gapdecomp.embed.load(folder / "siglip_captions.npz")
    words = Embeddings([f"n{j}" for j in range(300)], texts.vectors[:300], texts.model)
    result = discover(F, df, embeddings=images, vocabulary=words, **options)
    assert result.table["confirmed"][0]
    assert bike[df["id"].isin(result.members(result.table["setting"][0])[:50])].mean() > 0.5
