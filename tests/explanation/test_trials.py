"""``explain`` tries repairs when it has vectors."""

import numpy as np
import pytest
from faces import encoder, faces
from helpers import said
from models import WordEncoder

import gapdecomp
from gapdecomp.embed import Embeddings

WORDS = [f"word{k}" for k in range(30)]


def explained(vectors, df, **options):
    words = {"embeddings": vectors, "vocabulary": WORDS, "encoder": encoder()}
    return gapdecomp.explain(df, **{"truth": "hat", "group": "gender", **words, **options})


def leaning(count=3000, **options):
    vectors, df = faces(count, **options)
    return vectors, df.assign(score=0.5 + vectors.vectors[:, 0] + 0.6 * vectors.vectors[:, 1])


def test_it_recommends_a_classifier_that_serves_new_people_better():
    vectors, df = leaning()
    why = explained(vectors, df, score="score", cluster="person")
    table = why.repairs.table.set_index("method")
    recall = why.rates().query("rate == 'recall'")["estimate"]
    assert table["recall_gap"]["score"] == pytest.approx(np.ptp(recall))
    (advice,) = [text for text in why.advice if "new classifier" in text]
    assert f"classifier({why.repairs.best!r})" in advice
    assert "and accuracy from" in advice
    assert "Repairs" in why.report()
    new, people = leaning(seed=1)
    guesses = why.repairs.classifier(why.repairs.best).predict(new, people)["prediction"]
    before, after = (
        (own == people["hat"]).groupby([people["gender"], people["hat"]]).mean().min()
        for own in (people["score"] >= 0.5, guesses)
    )
    assert after > before + 0.1


def test_it_recommends_none_where_the_vectors_know_less_than_the_model():
    vectors, df = faces(3000)
    missed = (df["gender"] == "male") & (df.index % 4 == 0)
    df["guess"] = df["smile"].mask(missed, 0)
    why = explained(vectors, df, truth="smile", prediction="guess")
    assert why.repairs.best is None
    assert np.isnan(why.repairs.table["auc"][0])
    assert "No new classifier of smile=1 clearly helped" in said(why)
    assert "Try a new classifier" not in said(why)


def test_an_image_that_is_listed_twice_is_not_learned_by_heart():
    _, df = leaning(300)
    noise = Embeddings(df["id"], np.random.default_rng(0).normal(size=(300, 200)), "words")
    repeated = df.loc[df.index.repeat(4)]
    why = explained(noise, repeated, score="score", encoder=WordEncoder(200))
    assert why.repairs.table["auc"][1:].max() < 0.65
    assert why.repairs.best is None


def test_with_many_classes_it_takes_that_of_the_largest_gap():
    vectors, df = leaning()
    df["kind"] = np.where(df["hat"], "hat", np.where(df["smile"], "grin", "plain"))
    df["guess"] = df["kind"].mask((df["hat"] == 1) & (df["score"] < 0.55), "plain")
    why = explained(vectors, df, truth="kind", prediction="guess")
    assert why.repairs.by_class()["class"].unique().tolist() == ["hat"]
    assert why.repairs.table["false_alarm_gap"][0] == 0
    assert "of hat against the rest, not of all the classes" in said(why)


def test_it_says_why_none_was_tried():
    vectors, df = leaning()
    weighted = explained(vectors, df.assign(w=1 + df["smile"]), score="score", weights="w")
    assert weighted.repairs is None
    assert "Repairs are scored without weights" in said(weighted)
    df.loc[:5, "gender"] = "other"
    assert "Repairs were tried without 'other'" in said(explained(vectors, df, score="score"))
    assert explained(vectors, df.assign(guess=df["hat"]), prediction="guess").repairs is None
