"""``weights_folder``, and its released name ``weights``."""

import numpy as np
import pandas as pd
import pytest
from planted import QUERIES, encoder, problem

from gapdecomp import GapDecompError, GapDecompWarning, UnusedOptionWarning, retrieval


class Marking(retrieval.Method):
    """It leaves a file where a trained method would keep its weights."""

    name = "marking"
    needs = frozenset({"training"})

    def fit(self, task):
        (task.weights / "mark").touch()


def board(**options):
    vectors, table = problem(300)
    fixed = {"group": "g", "k": 20, "splits": 2, "queries": QUERIES, "encoder": encoder()}
    return retrieval.leaderboard(vectors, table, **{"methods": Marking(), **fixed, **options})


@pytest.mark.parametrize("name", ["weights_folder", "weights"])
def test_either_name_gives_the_folder_without_a_warning(name, tmp_path):
    assert board(**{name: tmp_path / "kept"}).warnings == ()
    assert (tmp_path / "kept" / "mark").exists()
    with pytest.warns(UnusedOptionWarning, match=f"Ignored {name}:"):
        board(methods="centre", **{name: tmp_path})


def test_both_names_are_refused(tmp_path):
    with pytest.raises(GapDecompError, match="only one"):
        board(weights=tmp_path / "a", weights_folder=tmp_path / "b")
    assert list(tmp_path.iterdir()) == []


def test_survey_weights_are_never_taken_silently_for_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GapDecompError, match="no survey weights"):
        board(weights=pd.Series(np.ones(300)))
    with pytest.warns(GapDecompWarning, match="column 'age' was not used"):
        board(weights="age")


def test_either_flag_finds_the_weights_of_the_other(tiny, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, table = problem(300)
    np.savez("v.npz", ids=table["id"], vectors=vectors.vectors[:, :16], model=tiny)
    table.to_csv("t.csv", index=False)
    command = ["leaderboard", "t.csv", "--embeddings", "v.npz", "--group", "g", "--k", 20]
    command += ["--methods", "prism", "--query", "thief", "--splits", 2]
    first = cli(*command, "--weights", "kept")
    assert first.status == 0
    assert len(list(tmp_path.glob("kept/*.safetensors"))) == 1
    monkeypatch.setattr(retrieval.METHODS["prism"], "train", lambda *_: pytest.fail("It trained."))
    assert cli(*command, "--weights-folder", "kept").out == first.out
    assert "only one" in cli(*command, "--weights", "a", "--weights-folder", "b").err
