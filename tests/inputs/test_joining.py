"""Labels and predictions in separate tables."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_same, table
from hypothesis import given
from hypothesis import strategies as st

import gapdecomp
from gapdecomp import GapDecompError, audit, decompose, join

F = "hit ~ d | sex"
DF = table(200).assign(sex=np.resize(["female", "male"], 200), image=np.arange(200))
LABELS, ANSWERS = DF[["image", "sex", "d"]], DF[["image", "hit"]].sample(frac=1, random_state=0)
SOME = ANSWERS[(ANSWERS["image"] % 2 == 0) | (ANSWERS["image"] >= 80)]  # lacks 40 men


@given(st.lists(st.integers(0, 9)), st.sets(st.integers(0, 9)), st.booleans())
def test_it_is_an_outer_merge(repeating, unique, swapped):
    first = pd.DataFrame({"id": [*repeating, 99]}).assign(a=lambda df: df.index)
    second = pd.DataFrame({"id": [99, *unique]}).assign(b=lambda df: df.index)
    ours = join([second, first] if swapped else [first, second])
    theirs = first.merge(second, how="outer")
    ours, theirs = (t[["id", "a", "b"]].fillna(-1).to_numpy().tolist() for t in (ours, theirs))
    assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("{:03d}".format, int),
        ("val/{}.jpg".format, "{}.jpg".format),
        ("a/{}".format, "a\\{}".format),
    ],
    ids=["zeros", "folders", "backslashes"],
)
def test_ids_that_are_spelt_in_two_ways(ours, theirs, swapped):
    labels = LABELS.assign(image=LABELS["image"].map(ours))
    answers = ANSWERS.assign(image=ANSWERS["image"].map(theirs)).set_index("image")
    joined = join([answers, labels] if swapped else [labels, answers], id="image")
    assert "missing_from" not in joined
    assert_same(decompose(F, joined), decompose(F, DF))


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (["a/1.jpg", "b/1.jpg"], ["1.jpg", "2.jpg"], "more than one file"),
        (["1.jpg", "2.jpg"], ["1.png", "2.png"], "No id is in both.*near miss"),
        (["a", "a"], ["a", "a"], "repeat in both"),
    ],
)
def test_what_cannot_be_matched_is_refused(ours, theirs, message):
    with pytest.raises(GapDecompError, match=f"Cannot join table 2.*{message}"):
        join([pd.DataFrame({"id": ours}), pl.DataFrame({"id": theirs})])


def test_blank_ids_and_padded_twins_match_nothing():
    first = pd.DataFrame({"id": ["a", None, "07", "007"], "x": 1})
    joined = join([first, pd.DataFrame({"id": ["a", None, "7"], "y": 1})])
    assert joined["missing_from"].value_counts().to_dict() == {"table 2": 3, "table 1": 2}


def test_long_numbers_are_not_rounded_beside_unmatched_rows():
    long = [2**60, 2**60 + 1]
    joined = join([pd.DataFrame({"id": long, "user": long}), pd.DataFrame({"id": [2**60, 5]})])
    assert (joined["id"].tolist(), joined["user"].tolist()[:2]) == ([*long, 5], long)


def test_a_column_in_both_tables():
    again = DF[["image", "sex", "d", "hit"]].assign(d=1 - DF["d"])
    joined = join([LABELS.head(150), again], id="image")
    assert_same(audit("hit | sex", joined), audit("hit | sex", DF))
    with pytest.raises(GapDecompError, match=r"differ in 'd'. Use 'd \(table 1\)', "):
        decompose(F, joined)
    assert_same(decompose("hit ~ d (table 1) | sex", joined), decompose(F, DF.head(150)))


@pytest.mark.parametrize(
    "analyse",
    [
        lambda df: decompose(F, df),
        lambda df: audit("hit | sex", df),
        lambda df: gapdecomp.explain(df, truth="d", prediction="hit", group="sex"),
    ],
)
def test_unmatched_rows_are_counted_by_group_in_the_result(analyse):
    result = analyse(join({"labels": LABELS.drop(index=0), "answers": SOME}, id="image"))
    counts = {w.values["table"]: w.values for w in result.warnings if w.code == "unmatched_rows"}
    assert counts["answers"]["by_group"] == {"male": (40, 100), "female": (0, 99)}
    assert counts["labels"]["rows"] == 1
    assert "40 of 100 for male (40%)" in str(result.summary())


def test_the_commands_join(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LABELS.to_csv("labels.csv", index=False)
    SOME.to_parquet("old.parquet")
    ANSWERS.to_csv("new.csv", sep=";")
    flags = ["--join", "labels.csv", "--id", "image", "--format", "json"]
    run = cli("decompose", F, "old.parquet", *flags, "--report", "r.html")
    expected = decompose(F, DF.loc[SOME.index]).params["total"]
    assert json.loads(run.out)["terms"][0]["estimate"] == pytest.approx(expected)
    assert "no match in old.parquet: 40 of 100 for male" in (tmp_path / "r.html").read_text()
    assert cli("compare", F, "old.parquet", "new.csv", *flags, "--correct-value", 1).status == 0
    assert "no column 'id'" in cli("decompose", F, "new.csv", "--join", "labels.csv").err


def test_a_table_that_is_indexed_by_id_is_matched_by_it():
    df = table().assign(id=lambda df: df.index + 1000)
    own = pd.DataFrame({"propensity": 0.5 + 0.2 * np.tanh(df["x"]), "id": df["id"]})
    own = own.assign(untreated=0.5, treated=own["propensity"])
    calls = {
        "nuisance": lambda one: decompose("hit ~ d | g", df, nuisance=one),
        "covariates": lambda one: decompose("hit ~ d | g", df, covariates=one["propensity"]),
        "scores": lambda one: gapdecomp.decompose_recall(
            df, group="g", scores=one[["propensity"]].set_axis(["d"], axis=1), threshold=0.5
        ),
    }
    for call in calls.values():
        assert_same(call(own.set_index("id")[::-1]), call(own.drop(columns="id")))
        with pytest.raises(GapDecompError, match="1 of 600 ids are not in the table"):
            call(own.set_index("id")[1:])
