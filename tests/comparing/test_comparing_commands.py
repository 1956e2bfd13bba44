"""``gapdecomp compare`` and ``gapdecomp table``."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import table

import gapdecomp

DF = table(800).assign(id=lambda df: df.index)
DF["new"] = (DF["y"] + 0.5 * DF["z"] + 0.4 * DF["g"] > 0.4).astype(int)
F = "hit ~ d | g"
BOTH = "hit + new ~ d | g"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DF.to_csv("old.csv", index=False)
    DF.assign(hit=DF["new"]).to_csv("fixed.csv", index=False)
    np.save("v.npy", DF[["x", "z"]].to_numpy())


def read(run):
    assert run.status == 0, run.err
    return pd.read_csv(io.StringIO(run.out))


def test_files_and_columns_give_what_python_does(cli):
    flags = ["--covariates", "x", "--cluster", "person", "--seed", 3, "--format", "csv"]
    options = {"covariates": "x", "cluster": "person", "rng": 3}
    data = gapdecomp.read_table("old.csv", ids=["id", "person"])
    fits = {y: gapdecomp.decompose(f"{y} ~ d | g", data, **options) for y in ("hit", "new")}
    expected = gapdecomp.compare(fits).tidy()
    by_file = read(cli("compare", F, "old.csv", "fixed.csv", "--names", "hit,new", *flags))
    for found in (by_file, read(cli("compare", BOTH, "old.csv", *flags))):
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)
    assert set(read(cli("compare", F, "old.csv", "fixed.csv", *flags))["model"]) == {"fixed"}


def test_one_file_needs_no_ids_but_sorted_files_do(cli):
    DF.drop(columns="id").sort_values("g").to_csv("sorted.csv", index=False)
    DF.drop(columns="id").sort_values(["g", "x"]).to_csv("other.csv", index=False)
    found, expected = (
        read(cli("compare", BOTH, name, "--format", "csv")) for name in ("sorted.csv", "old.csv")
    )
    pd.testing.assert_frame_equal(found, expected)
    run = cli("compare", F, "sorted.csv", "other.csv")
    assert (run.status, "cannot be matched" in run.err) == (2, True)


def test_each_warning_is_printed_once_with_its_model(cli):
    DF.assign(new=DF["new"].where(DF.index > 2)).to_csv("holes.csv", index=False)
    for command in (["compare"], ["table", "--changes"]):
        run = cli(*command, BOTH, "holes.csv", "--format", "csv")
        assert run.err.count("Dropped 3") == run.err.count("new: Dropped 3") == 1


def test_outputs(cli):
    run = cli(
        "compare", BOTH, "old.csv", "--settings", "q", "--plot", "p.svg", "--report", "r.html"
    )
    assert run.status == 0, run.err
    assert "composition" in Path("p.svg").read_text(encoding="utf-8")
    assert "Verdicts" in Path("r.html").read_text(encoding="utf-8")
    flags = ["--changes", "--stars", "--labels", "total=All, together", "--out", "t.tex"]
    run = cli("table", BOTH, "old.csv", *flags, "--format", "latex")
    assert run.out == Path("t.tex").read_text(encoding="utf-8")
    assert "hit & new & new - hit" in run.out and "All, together & $" in run.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", F, "old.csv"], "several files"),
        (["compare", "hit | g", "old.csv"], "FORMULA is"),
        (["compare", "hit + nwe ~ d | g", "old.csv"], "nwe: "),
        (["compare", BOTH, "old.csv", "--names", "a"], "2 different names"),
        (["compare", F, "old.csv", "fixed.csv", "--report", "./fixed.csv"], "overwrite the input"),
        (["compare", BOTH, "old.csv", "--embeddings", "v.npy", "--report", "v.npy"], "overwrite"),
        (["table", F, "old.csv", "fixed.csv", "--out", "fixed.csv"], "overwrite the input"),
        (["table", F, "old.csv", "--out", "t.html", "--report", "t.html"], "are both"),
        (["table", F, "old.csv", "--out", "t.pdf"], "must end in"),
        (["table", F, "old.csv", "--changes"], "several files"),
    ],
)
def test_mistakes_change_no_file(cli, words, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    run = cli(*words)
    assert (run.status, message in run.err) == (2, True), run.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
