"""The study of Stanford 40: its classes, its families of tests, and what is said of its results."""

import importlib

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from models import needs

import gapdecomp

RESULTS = ROOT / "paper" / "results" / "stanford40"


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "paper")
    needs("docx")
    return importlib.import_module("stanford40")


def test_a_chore_taken_for_another_is_still_housework(study):
    photos = pd.DataFrame(
        [
            ("cooking", "washing_dishes", "reading"),
            ("gardening", "reading", "housework"),
            ("reading", "cooking", "housework"),
            ("reading", "reading", "reading"),
        ],
        columns=["action", "nearest", "nearest_by_name"],
    )
    correct = {name: own["correct"].tolist() for name, own in study.classes(photos).items()}
    assert correct[study.COOKING] == [0, 1, 0, 1]
    assert correct[study.BY_CHORES] == [1, 0, 0, 1]
    assert correct[study.BY_NAME] == [0, 1, 0, 1]
    assert correct["Reading"] == [1, 0, 0, 1]


def test_the_controls_are_a_family_of_their_own(study):
    df = gapdecomp.datasets.simulate_cooking(3000).rename(columns={"cooking": "has_class"})
    df["gender"] = df["gender"].map({"male": "men", "female": "women"})
    names = [study.COOKING, study.BY_CHORES, "Reading"]
    fits = {name: study.misses(df[at::3], covariates="outdoors") for at, name in enumerate(names)}
    gaps = study.tests(fits).query("test == 'recall_gap'").set_index("class")
    recall = df[::3].query("has_class == 1").groupby("gender", observed=True)["correct"].mean()
    assert gaps.loc[study.COOKING, "estimate"] == pytest.approx(recall["men"] - recall["women"])
    factors = (gaps["p_adjusted"] / gaps["p_value"]).astype(float)
    assert factors["Reading"] == 1
    assert factors[gaps["p_value"][names[:2]].astype(float).idxmin()] == pytest.approx(2)


@pytest.mark.parametrize("table", ["tests", "checked"])
def test_only_the_recall_of_housework_by_its_name_passes(study, table):
    passed = pd.read_csv(RESULTS / f"{table}.csv").query("p_adjusted < 0.05")
    assert passed[["class", "test"]].to_numpy().tolist() == [[study.BY_NAME, "recall_gap"]]
    assert (passed["estimate"] < 0).all()


def test_the_readme_and_the_page_quote_the_recalls(study):
    recalls = pd.read_csv(RESULTS / "recalls.csv").pivot(
        index="class", columns="gender", values="recall"
    )
    men, women = recalls.loc[study.BY_NAME, ["men", "women"]]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert f"{women:.0%} of women's chores but {men:.0%} of men's" in readme
    chores = recalls.filter(like="as “housework”", axis=0)
    assert np.sum(chores["men"] < chores["women"]) == 5
