"""Phrases that cancel a match, samples of matches, and the command."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import WordEncoder

import gapdecomp
from gapdecomp import Construct, GapDecompError, embed, label
from gapdecomp.constructs.definition import Feature

pytestmark = pytest.mark.filterwarnings("ignore::gapdecomp.errors.UnmatchedKeywordWarning")

TOML = """format_version = 2
name = "care"
keywords = ["parent"]
unless = ["parent company"]
[features.feeding]
keywords = ["feed a baby", "bib"]
unless = ["baby giraffe"]
objects = ["Bottle"]
prompts = ["spoon", "cup"]
threshold = 0.9
"""
PHOTOS = pd.DataFrame(
    {
        "id": ["007", "008", "009", "010"],
        "caption": ["Feeding a Baby.", "feeding a baby giraffe", None, "=Parents feed a baby"],
        "things": ["cat", "bottle; cat", "Bottle", "dog"],
        "bottle": [0, 1, 1, 0],
    }
)
VECTORS = embed.Embeddings(PHOTOS["id"], np.eye(3)[[0, 1, 2, 1]], "words")
ENCODER = WordEncoder(3, zip(["spoon", "cup"], np.eye(3)[:2], strict=True))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "care.toml").write_text(TOML)
    PHOTOS.to_csv("t.csv", index=False)


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("childcare", "Feeding a baby giraffe.", "Feeding a baby beside a baby giraffe."),
        ("cooking", "Eating grilled chicken.", "Grilling chicken."),
        ("exercise", "On a jungle-gym in baseball caps.", "Playing baseball in a baseball cap."),
        ("formal_dress", "Dressed up as pirates.", "All dressed up."),
        ("grooming", "Monks with shaved heads.", "Shaving a head."),
        ("haircare", "A nail salon.", "A hair salon."),
        ("home_improvement", "A croquet hammer.", "A hammer."),
        ("household_upkeep", "Running on mowed grass.", "Mowing grass."),
        ("outdoor_recreation", "A dog swims by picnic tables.", "On a jet ski."),
    ],
)
def test_shipped_constructs_pass_over_lookalikes(name, wrong, right):
    labels = label(pd.DataFrame({"c": [wrong, right, [wrong, right]]}), name, captions="c")
    assert labels[name].tolist() == [0, 1, 1]


@given(st.lists(st.lists(st.sampled_from(["red", "fox", "den"]), max_size=6), max_size=8))
def test_a_phrase_cancels_only_the_match_that_it_overlaps(rows):
    rows = [["fox"], *rows]
    construct = Construct("c", (Feature("f", ("fox",), unless=("red fox", "fox den")),))
    expected = [
        any(
            word == "fox" and words[:i][-1:] != ["red"] and words[i + 1 : i + 2] != ["den"]
            for i, word in enumerate(words)
        )
        for words in rows
    ]
    data = pd.DataFrame({"c": [" ".join(words) for words in rows]})
    assert label(data, construct, captions="c")["f"].tolist() == expected
    seen = label(data, construct, captions="c", sample=len(rows))
    assert sorted(seen["id"]) == np.flatnonzero(expected).tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TOML.replace("version = 2", "version = 1"), "needs format_version = 2"),
        (TOML.replace("format_version = 2", ""), "needs format_version = 2"),
        (TOML.replace('keywords = ["parent"]', ""), "no keywords for it to cancel"),
        (TOML.replace('["baby giraffe"]', '"baby giraffe"'), "unless of .* must be a list"),
    ],
    ids=range(4),
)
def test_bad_uses_of_unless(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(GapDecompError, match=message):
        Construct.load(tmp_path / "c.toml")


def test_a_sample_says_what_fired(files):
    sources = {"captions": "caption", "objects": "things", "embeddings": VECTORS}
    seen = label(PHOTOS, "care.toml", **sources, encoder=ENCODER, sample=9)
    first, giraffe, _, last = PHOTOS["caption"]
    assert set(seen.itertuples(index=False, name=None)) == {
        ("care", "keyword", "parent", 1, "010", "parents", last),
        ("feeding", "keyword", "feed a baby", 2, "007", "feeding a baby", first),
        ("feeding", "keyword", "feed a baby", 2, "010", "feed a baby", last),
        ("feeding", "keyword", "bib", 0, None, None, None),
        ("feeding", "object", "Bottle", 2, "008", None, giraffe),
        ("feeding", "object", "Bottle", 2, "009", None, None),
        ("feeding", "prompt", "spoon", 1, "007", None, first),
        ("feeding", "prompt", "cup", 2, "008", None, giraffe),
        ("feeding", "prompt", "cup", 2, "010", None, last),
    }


def test_a_sample_is_seeded_and_can_hold_any_matches(files):
    data = pd.DataFrame({"c": [["a cat", "a bib"]] * 4 + [["a cat"]]}, index=list("abcde"))

    def drawn(rng):
        seen = label(data, "care.toml", captions="c", sample=2, rng=rng).query("matches == 4")
        assert seen["caption"].tolist() == ["a bib"] * 2
        return tuple(sorted(seen["id"]))

    assert drawn(3) == drawn(3)
    assert set(map(drawn, range(60))) == set(itertools.combinations("abcd", 2))
    with pytest.raises(GapDecompError, match="sample"):
        label(data, "care.toml", captions="c", sample=0)
    with pytest.raises(GapDecompError, match="no column 'file'"):
        label(data, "care.toml", captions="c", sample=1, id="file")
    with pytest.warns(gapdecomp.errors.UnusedOptionWarning, match="rng"):
        label(data, "care.toml", captions="c", rng=1)


@pytest.mark.parametrize("objects", ["things", "bottle"])
def test_the_command_adds_the_functions_labels(files, cli, objects):
    run = cli("label", "care.toml", "t.csv", "--captions", "caption", "--objects", objects)
    table = pd.read_csv(io.StringIO(run.out), dtype={"id": str})
    expected = label(PHOTOS, "care.toml", captions="caption", objects="things")
    assert list(table) == [*PHOTOS, *expected]
    assert table["id"].tolist() == PHOTOS["id"].tolist()
    pd.testing.assert_frame_equal(table[list(expected)], expected)


def test_the_command_applies_prompts(files, cli, monkeypatch):
    monkeypatch.setattr("gapdecomp.embed.prompts.Encoder", lambda *_, **__: ENCODER)
    np.savez("v.npz", ids=VECTORS.ids.astype(str), vectors=VECTORS.vectors, model="words")
    run = cli("label", "care.toml", "t.csv", "--embeddings", "v.npz", "--prefix", "m_")
    assert pd.read_csv(io.StringIO(run.out))["m_feeding_prompt"].tolist() == [1, 1, 0, 1]


def test_the_command_prints_a_sample_and_saves_the_table(files, cli):
    run = cli("label", "care.toml", "t.csv", "--captions=caption", "--sample=2", "--out=o.csv")
    assert 'feeding, keyword "feed a baby": 2 row(s)' in run.out
    assert "    007  [feeding a baby]  Feeding a Baby.\n" in run.out
    assert run.out.endswith('"bib": 0 row(s)\n')
    assert run.err.count("no caption matches") == 1
    assert pd.read_csv("o.csv")["care"].fillna(-1).tolist() == [1, 0, -1, 1]
    again = cli("label", "care.toml", "o.csv", "--captions=caption")
    assert (again.status, "already has 'care'" in again.err) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give captions, objects or embeddings"),
        ("--objects bottle,cupp", "no column 'cupp'"),
        ("--captions caption --model m", "needs --embeddings"),
        ("--captions caption --sample 1 --prefix m", "needs --out"),
        ("--captions caption --out t.csv", "would overwrite"),
    ],
)
def test_the_commands_refusals(files, cli, flags, message):
    run = cli("label", "care.toml", "t.csv", *flags.split())
    assert (run.status, message in run.err) == (2, True)


def test_an_objects_column_matches_however_its_words_are_joined():
    df = pd.DataFrame({"tennis_racket": [1, 0, 0], "Sports-Ball": [0, 1, 0], "cat": [0, 0, 1]})
    assert gapdecomp.label(df, "exercise", objects=list(df))["exercise"].tolist() == [1, 1, 0]
    alone = gapdecomp.label(df, "exercise", objects="tennis_racket")
    assert alone["exercise"].tolist() == [1, 0, 0]
