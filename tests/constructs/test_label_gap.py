"""``label_gap`` between features, and under other definitions."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import test_proportions_2indep as two_proportions

from gapdecomp import Construct, GapDecompError, label, label_gap
from gapdecomp.constructs.definition import Feature

COOKING = Construct(
    "cooking",
    (Feature("stove", ("stove",), ("oven",)), Feature("grill", ("grill",), ("tongs",))),
    ("cook",),
)


def photos(n=3000):
    """A stove is called cooking more often than a grill is, whoever stands at it."""
    rng = np.random.default_rng(0)
    male = rng.random(n) < 0.5
    grill = rng.random(n) < np.where(male, 0.6, 0.2)
    objects = np.where(rng.random(n) < 0.4, np.where(grill, "tongs", "oven"), "cat")
    named = (objects != "cat") & (rng.random(n) < np.where(grill, 0.5, 0.6))
    caption = np.where(named, "cook", rng.choice(["stove", "grill", *"abcdefgh"], n))
    df = pd.DataFrame({"g": np.where(male, "m", "f"), "objects": objects, "caption": caption})
    df["said"] = rng.binomial(1, np.where(objects == "oven", 0.9, 0.4))
    return df, label(df, COOKING, captions="caption", objects="objects")


def test_each_feature_is_tested_against_the_others():
    df, labels = photos()
    table = label_gap(labels, df, group="g").set_index(["feature", "group"])
    p_values = {}
    for group, own in df.groupby("g"):
        stove, grill = (own["caption"][own["objects"] == o] == "cook" for o in ("oven", "tongs"))
        test = two_proportions(stove.sum(), len(stove), grill.sum(), len(grill), method="wald")
        found = table["versus_others"][:, group]
        assert found.to_dict() == pytest.approx({"stove": test.diff, "grill": -test.diff})
        p_values[group] = test.pvalue
    smallest = table["versus_others_p_adjusted"].min()
    assert smallest == pytest.approx(4 * min(p_values.values()), rel=0.25)


@pytest.mark.parametrize("outcome", [None, "said"])
def test_each_definitions_gap_and_its_paired_change(outcome):
    df, labels = photos()
    table = label_gap(labels, df, group="g", by="definition", outcome=outcome)
    table = table.set_index("definition")
    word, seen = df["caption"], df["objects"]
    having = {
        "as labelled": word.isin(["cook", "stove", "grill"]) | (seen != "cat"),
        "own words only": word == "cook",
        "captions only": word.isin(["cook", "stove", "grill"]),
        "seen only": seen != "cat",
        "only grill": (word == "grill") | (seen == "tongs"),
        "without grill": word.isin(["cook", "stove"]) | (seen == "oven"),
    }
    flags, sides = np.array(list(having.values())), np.array([df["g"] == g for g in "mf"])
    counted, among = (flags * df["said"].to_numpy(), flags) if outcome else (flags, flags | True)
    weights = np.random.default_rng(0).poisson(size=(2000, len(df))).astype(float)
    weights[0] = 1
    male, female = (weights @ (counted * own).T / (weights @ (among * own).T) for own in sides)
    gaps, ours = male - female, table.loc[list(having)]
    np.testing.assert_allclose(ours["gap"], gaps[0])
    np.testing.assert_allclose(ours["change"], gaps[0] - gaps[0, 0], atol=1e-12)
    errors = (ours["change_high"] - ours["change_low"]) / 3.92
    np.testing.assert_allclose(errors, (gaps - gaps[:, :1]).std(axis=0), rtol=0.06)


def test_bad_input():
    df, labels = photos(300)
    for given, options, message in (
        (labels, {"outcome": "said"}, "by='definition'"),
        (labels, {"by": "rule"}, "definition"),
        (labels[["cooking"]], {"by": "definition"}, "whole table"),
    ):
        with pytest.raises(GapDecompError, match=message):
            label_gap(given, df, group="g", **options)
