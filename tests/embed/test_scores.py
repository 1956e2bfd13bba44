"""Scores, and zero-shot predictions on their way to a table, and from there to a decomposition."""

import numpy as np
import pyreadstat
import pytest
from helpers import assert_same, table
from models import WordEncoder

import gapdecomp
from gapdecomp import GapDecompError, embed
from gapdecomp.embed.scores import outcome_table
from gapdecomp.errors import DroppedRowsWarning

ENCODER = WordEncoder(2, {"cooking": np.array([1.0, 0]), "resting": np.array([-1.0, 0])})
DF = table().assign(id=[f"{i}.jpg" for i in range(600)])
DF["signal"] = DF["d"] - 0.5 + 0.5 * DF["z"]
VECTORS = embed.Embeddings(DF["id"], DF[["signal", "x"]].to_numpy())


@pytest.mark.parametrize("same", [["cooking", "a chef"], ["a chef", "cooking"]])
def test_two_labels_cannot_share_their_prompts(same):
    prompts = {"a": ["cooking", "a chef"], "b": "resting", "c": same}
    with pytest.raises(GapDecompError, match="'a' and 'c' have the same prompts"):
        embed.zero_shot(VECTORS, prompts, encoder=ENCODER)


@pytest.mark.parametrize(("one", "zero"), [(1, 0), (True, False), ("cook", "rest")])
def test_photos_without_a_vector_are_dropped_and_counted(one, zero):
    some = VECTORS.select(DF["id"][50:])
    df = DF.join(embed.zero_shot(some, {one: "cooking", zero: "resting"}, encoder=ENCODER), on="id")
    df["correct"] = df["prediction"] == df["d"].map({1: one, 0: zero})
    with pytest.warns(DroppedRowsWarning, match="Dropped 50 of 600"):
        result = gapdecomp.decompose("correct ~ d | g", df)
    truth = DF[50:].assign(correct=(DF["signal"] > 0) == DF["d"])
    assert_same(result, gapdecomp.decompose("correct ~ d | g", truth))


def test_saved_predictions_keep_their_ids(tmp_path):
    scores = embed.zero_shot(VECTORS, {1: "cooking", 0: "resting"}, encoder=ENCODER)
    gapdecomp.write_table(scores, tmp_path / "scores.csv")
    saved = gapdecomp.read_table(tmp_path / "scores.csv")
    assert saved["id"].tolist() == DF["id"].tolist()
    assert saved["prediction"].tolist() == (DF["signal"] > 0).tolist()


def test_scores_of_a_bare_array_go_by_position(tmp_path):
    np.save(tmp_path / "v.npy", VECTORS.vectors)
    bare = embed.load(tmp_path / "v.npy")
    data = DF.assign(id=DF.index[::-1])
    scores = embed.concept_scores(bare, ["cooking"], encoder=ENCODER)
    expected = embed.concept_scores(VECTORS, ["cooking"], encoder=ENCODER)
    assert_same(
        gapdecomp.audit("y | g", data, covariates=scores),
        gapdecomp.audit("y | g", DF, covariates=expected),
    )


@pytest.mark.parametrize(("one", "zero"), [("2", "1"), ("1", "0"), ("yes", "no")])
def test_a_labelled_truth_is_matched_by_its_codes_or_its_words(tmp_path, one, zero):
    labels = {"d": {1: "No", 2: "Yes"}}
    pyreadstat.write_sav(
        DF[["id"]].assign(d=DF["d"] + 1), str(tmp_path / "a"), variable_value_labels=labels
    )
    options = {"concepts": {}, "truth": "d", "id": "id", "encoder": ENCODER}
    prompts = {one: ["cooking"], zero: ["resting"]}
    found = outcome_table(VECTORS, gapdecomp.read_table(tmp_path / "a"), prompts=prompts, **options)
    assert found["correct"].tolist() == ((DF["signal"] > 0) == DF["d"]).tolist()


def test_a_label_with_two_looks_needs_the_nearest_prompt():
    axes = np.eye(3)
    words = WordEncoder(3, {"stove": axes[0], "grill": axes[1], "yard": axes[1] + 0.7 * axes[2]})
    images = embed.Embeddings(["a", "b", "c"], [[1, 0, 0], [0, 1, 0], [0, 1, 1]], "words")
    prompts = {"cooking": ["stove", "grill"], "other": "yard"}
    mean, nearest = (
        embed.zero_shot(images, prompts, combine=how, encoder=words) for how in ("mean", "max")
    )
    assert mean["prediction"].tolist() == ["cooking", "other", "other"]
    assert nearest["prediction"].tolist() == ["cooking", "cooking", "other"]
    np.testing.assert_allclose(nearest["score_cooking"], [1, 1, np.sqrt(0.5)])
    with pytest.raises(GapDecompError, match="'cooking' and 'other' have the same prompts"):
        embed.zero_shot(
            images, {**prompts, "other": ["yard", "Grill"]}, combine="max", encoder=words
        )


@pytest.mark.parametrize("twin", ["A  DOG", "a dog "])
def test_prompts_that_tokenise_alike_are_refused(tiny, twin):
    images = embed.Embeddings(["a"], np.ones((1, 16)), tiny)
    long = "a very " * 30
    for one, two in (("a dog", twin), (long + "dog", long + "cat")):
        with pytest.raises(GapDecompError, match="reads alike"):
            embed.zero_shot(images, {"one": one, "other": "a tree", "two": two})
        with pytest.raises(GapDecompError, match="reads alike"):
            embed.contrast(images, {"pair": (one, two)})


def test_scores_by_hand():
    encoder = WordEncoder(3, zip("xyz", np.eye(3), strict=True))
    vectors = embed.Embeddings(["a", "b"], np.array([[3.0, 0, 4], [0, 1, 0]]), "words")
    table = embed.zero_shot(vectors, {"first": ["x", "z z"], "second": "y"}, encoder=encoder)
    assert list(table["prediction"]) == ["first", "second"]
    assert table.loc["a", "score_first"] == pytest.approx(1.4 / np.sqrt(2))
    assert table.loc["b", "probability_second"] == pytest.approx(1 / (1 + np.exp(-10)))
    pairs = {"pair": ("z", "x")}
    assert embed.contrast(vectors, pairs, encoder=encoder)["pair"].tolist() == pytest.approx([2, 0])
    chance = embed.contrast(vectors, pairs, scale="probability", others=["y"], encoder=encoder)
    assert chance["pair"]["a"] == pytest.approx(
        (np.exp(8) - np.exp(6)) / (np.exp(8) + np.exp(6) + 1)
    )
    assert embed.concept_scores(vectors, ["x z"], remove="x", encoder=encoder)[
        "x z"
    ].tolist() == pytest.approx([0.8, 0])
    with pytest.raises(GapDecompError, match="Nothing is left"):
        embed.concept_scores(vectors, ["x"], remove="x", encoder=encoder)
