"""Construct files and labelling."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from models import WordEncoder
from scipy import stats
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import gapdecomp
from gapdecomp import Construct, GapDecompError, embed, label, label_gap
from gapdecomp.constructs.matching import keyword_pattern

VERSION_1 = ROOT / "tests" / "fixtures" / "construct_v1.toml"


@pytest.mark.parametrize(
    ("keyword", "matches", "misses"),
    [
        ("grill", ["a grill.", "grills", "grilling", "grilled"], ["grille", "grilles", "regrill"]),
        ("bake", ["baking", "baked", "bakes"], ["bakery", "baker"]),
        ("mop", ["mopping", "mopped"], ["moped", "moping"]),
        ("fry", ["fries", "fried", "frying"], ["fryer"]),
        ("mow the lawn", ["mowing the  lawns"], ["mow a lawn", "mow . the lawn"]),
        ("blow dry", ["blow-drying"], []),
        ("c++ (x)", ["c++ (x)"], ["cc x"]),
    ],
)
def test_keywords(keyword, matches, misses):
    assert [text for text in matches + misses if keyword_pattern(keyword).search(text)] == matches


def test_a_version_1_file_labels_by_every_rule():
    data = pd.DataFrame(
        {
            "id": list("abcd"),
            "caption": [["A man COOKS.", "Frying pans"], ["a car's grille"], None, ["grilling"]],
            "objects": [["oven"], ["car"], ["oven", "cat"], []],
            "g": ["f", "m", "m", "f"],
        }
    )
    vectors = embed.Embeddings(
        data["id"], np.array([[1, 0, 0.5], [0, 0.8, 0.6], [0, 0, 1], [0, 1, 0.1]]), "words"
    )
    encoder = WordEncoder(3, zip(["stove", "grill", "street"], np.eye(3), strict=True))
    with pytest.warns(gapdecomp.errors.UnmatchedKeywordWarning, match="no caption matches 'bake'"):
        labels = label(
            data,
            VERSION_1,
            captions="caption",
            objects="objects",
            embeddings=vectors,
            encoder=encoder,
        )
    assert labels.fillna(-1).to_dict("list") == {
        "cooking": [1, 0, 1, 1],
        "cooking_keyword": [1, 0, -1, 0],
        "kitchen": [1, 0, 1, 0],
        "kitchen_keyword": [1, 0, -1, 0],
        "kitchen_object": [1, 0, 1, 0],
        "kitchen_prompt": [1, 0, 0, 0],
        "grilling": [0, 0, 0, 1],
        "grilling_keyword": [0, 0, -1, 1],
        "grilling_prompt": [0, 0, 0, 1],
    }
    assert label_gap(labels, data, group="g").iloc[:, :5].to_numpy().tolist() == [
        ["kitchen", "f", 1, 1, 1],
        ["grilling", "f", 1, 0, 0],
    ]
    with pytest.raises(GapDecompError, match="No image has.*'cook'"):
        label(data.iloc[[1]], VERSION_1, captions="caption")


def test_label_gap_has_newcombes_interval_at_its_p_value_and_the_largest_group_for_reference():
    counts = {"a": (9, 12), "b": (1, 10), "c": (14, 20), "unseen": (0, 0)}
    rows = [(g, 1, i < named) for g, (named, n) in counts.items() for i in range(n)]
    data = pd.DataFrame([*rows, ("unseen", 0, True)], columns=["g", "oven", "named"])
    data["caption"] = np.where(data["named"], "cooking", "standing")
    labels = label(data, "cooking", captions="caption", objects=["oven"])
    gap = label_gap(labels, data, group="g", level=0.9).set_index("group")
    assert gap[["named", "n"]].apply(tuple, axis=1).to_dict() == {g: counts[g] for g in "abc"}
    wilson = proportion_confint(gap["named"], gap["n"], 0.1, "wilson")
    np.testing.assert_allclose(gap[["conf_low", "conf_high"]].T, wilson)
    assert gap["p_value"].isna().to_dict() == {"a": False, "b": False, "c": True}
    # Its quantiles are those of the two-sample t, with 28 degrees of freedom.
    alpha = 2 * stats.norm.sf(stats.t.isf(gap["p_value"]["b"] / 2, 28))
    _, high = confint_proportions_2indep(1, 10, 14, 20, method="newcomb", alpha=alpha)
    assert high == pytest.approx(0, abs=1e-6)
    named = label_gap(labels, data, group="g", reference="b")
    assert named["p_value"][2] == pytest.approx(gap["p_value"]["b"])
    assert label_gap(labels[:12], data[:12], group="g")["share"].tolist() == [0.75]


def test_the_nine_shipped_constructs_load():
    assert [Construct.load(name).name for name in Construct.shipped()] == list(Construct.shipped())
    assert len(Construct.shipped()) == 9


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_construct_saved_on_windows(tmp_path, encoding):
    (tmp_path / "c.toml").write_bytes(
        ("# sauté\n" + VERSION_1.read_text()).replace("\n", "\r\n").encode(encoding)
    )
    assert Construct.load(tmp_path / "c.toml") == Construct.load(VERSION_1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name = cooking", "not valid TOML.*line 1"),
        ('name = "x"', "at least one"),
        ('[features.a]\nkeyword = ["x"]', "Did you mean 'keywords'"),
        ('[features.a]\nkeywords = "x"', "must be a list"),
        ("[features.a]", "needs keywords"),
        ('name = "a"\n[features.a]\nkeywords = ["x"]', "names that differ"),
        ("format_version = 3", "Upgrade"),
        ("x = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_constructs(tmp_path, text, message):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(GapDecompError, match=message):
        Construct.load(tmp_path / "c.toml")
