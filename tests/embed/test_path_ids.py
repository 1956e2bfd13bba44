"""clip-retrieval's ids are paths, and a table may give only the files' names."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, table
from hypothesis import given
from hypothesis import strategies as st
from models import WordEncoder

import gapdecomp
from gapdecomp import GapDecompError, audit, embed


def numbered(paths):
    return embed.Embeddings(paths, np.arange(len(paths))[:, None], info={"path_ids": True})


@pytest.mark.parametrize("folder", ["/data/photos/", "photos/", "C:\\Users\\me\\photos\\"])
def test_names_and_whole_paths_give_the_same_analysis(tmp_path, folder):
    df = table(60)
    names = [f"{i}.JPG" for i in range(60)]
    paths = [folder + name for name in names]
    for name in ("img_emb", "metadata"):
        (tmp_path / name).mkdir()
    np.save(tmp_path / "img_emb/img_emb_0.npy", df[["x", "z"]].to_numpy()[::-1])
    pd.DataFrame({"image_path": paths[::-1]}).to_parquet(tmp_path / "metadata/metadata_0.parquet")
    vectors = embed.load(tmp_path)
    assert list(vectors.ids) == paths[::-1]
    expected = audit("y | g", df, covariates=df[["x", "z"]].to_numpy())
    for ids in (names, paths):
        assert_same(audit("y | g", df.assign(id=ids), covariates=vectors), expected)


def test_a_shared_name_is_refused_and_its_folder_settles_it():
    vectors = numbered(["/p/train/1.jpg", "/p/test/1.jpg", "/p/test/2.jpg"])
    with pytest.raises(GapDecompError, match="'1.jpg' could be '/p/train/1.jpg', '/p/test/1.jpg'"):
        vectors.align(["2.jpg", "1.jpg"])
    assert list(vectors.positions(["2.jpg", "test/1.jpg", "train\\1.jpg", "2.jpg"])) == [2, 1, 0, 2]
    with pytest.raises(GapDecompError, match="would both be the file '/p/test/2.jpg'"):
        vectors.align(["2.jpg", "test/2.jpg"])


@pytest.mark.parametrize(
    ("known", "wanted"),
    [
        (["/p/11.jpg"], ["1.jpg"]),
        (["/p/train/1.jpg"], ["test/1.jpg"]),
        (["p/1.jpg", "p/2.jpg"], ["p/1.jpg", "2.jpg"]),
    ],
)
def test_nothing_else_is_guessed(known, wanted):
    with pytest.raises(GapDecompError, match="1 of . ids have no vector"):
        numbered(known).align(wanted)


@pytest.mark.parametrize("known", [["train/1.jpg"], ["2.jpg", "small/1.jpg"], ["/data/val/1.jpg"]])
def test_other_vectors_are_found_only_by_their_own_ids(known):
    with pytest.raises(GapDecompError, match="1 of 1 ids have no vector"):
        embed.Embeddings(known, np.ones((len(known), 2))).align(["1.jpg"])


def test_scores_of_paths_join_a_table_of_names():
    df = table(60).assign(id=[f"{i}.jpg" for i in range(60)])
    vectors = embed.Embeddings("/p/" + df["id"], df[["x", "z"]], "words", info={"path_ids": True})
    scores = embed.concept_scores(vectors, ["a park"], encoder=WordEncoder(2))
    expected = audit("y | g", df, covariates=scores.to_numpy())
    assert_same(audit("y | g", df, covariates=scores[::-1]), expected)


ENDINGS = st.sampled_from([f"{d}{n}.jpg" for d in ("", "a/", "b/", "a/b/", "ab/") for n in (1, 11)])


@given(st.lists(ENDINGS, min_size=1, unique=True), ENDINGS)
def test_an_id_finds_the_only_path_that_ends_in_it(endings, wanted):
    paths = [f"/p/{ending}" for ending in endings]
    rows = [row for row, path in enumerate(paths) if path.endswith(f"/{wanted}")]
    if len(rows) == 1:
        assert list(numbered(paths).positions([wanted])) == rows
    else:
        with pytest.raises(GapDecompError, match="more than one" if rows else "no vector"):
            numbered(paths).positions([wanted])


def test_a_test_image_cannot_be_trained_on_under_its_path():
    df, vectors = gapdecomp.datasets.simulate_cooking(3000, vectors=True)
    names = df["id"].astype(str) + ".jpg"
    vectors = embed.Embeddings("/photos/" + names, vectors.vectors, info={"path_ids": True})
    pool = df.assign(id="/photos/" + names)
    sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=40)
    with pytest.raises(GapDecompError, match="under two spellings"):
        gapdecomp.compare_training(sets, vectors, test=df.assign(id=names), repeats=2)
