"""The selection study in ``paper/``: its rules, hand calculations, and the committed results."""

import importlib
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from models import needs

RESULTS = ROOT / "paper" / "results" / "selection"
PRIMARY = ["composition", "selection"]


@pytest.fixture(scope="module")
def paper():
    needs("PIL.Image")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "paper")
        script, plan = map(importlib.import_module, ("selection", "selection_plan"))
        return SimpleNamespace(script=script, plan=plan)


@pytest.fixture(scope="module")
def coco(paper):
    for name in ("labels", "predicted_captions"):
        shared(f"data/predictions/coco_captioners/{name}.csv.gz")
    return paper.script.read_coco(shared("data"))


@pytest.fixture(scope="module")
def kitchens(paper, coco):
    return paper.script.Study(coco, "kitchen")


def committed(name):
    return pd.read_csv(RESULTS / f"{name}.csv")


def test_rates_are_those_in_the_notes_to_the_data(kitchens):
    said = kitchens.said["baseline_ft"]
    rates = kitchens.decompose(said.where(kitchens.member, 1 - said)).rates()
    rates = rates.set_index(["rate", "group"])["estimate"]
    assert rates.round(3).to_dict() == {
        ("recall", "man"): 0.660,
        ("recall", "woman"): 0.585,
        ("false_alarm", "man"): 0.006,
        ("false_alarm", "woman"): 0.018,
    }


@pytest.mark.parametrize(
    ("name", "words"),
    [("cell", "cell|cellphone"), ("tie", "ties?|necktie"), ("snowboard", "snowboard(er|ing|s)?")],
)
def test_naming_is_a_search_for_whole_words(paper, coco, name, words):
    pattern = re.compile(rf"\b({words})\b")
    expected = coco[list(paper.plan.CAPTIONERS)].map(lambda text: bool(pattern.search(text)))
    said = paper.script.named(coco, name)
    np.testing.assert_array_equal(said[expected.columns], expected)
    np.testing.assert_allclose(said["average"], expected.mean(axis=1))


def test_the_primary_contrasts_match_a_hand_calculation(kitchens):
    said = kitchens.said["average"]
    table = kitchens.table.assign(said=said)
    members = table[table["list_kitchen"] == 1]
    x = members[kitchens.settings].astype(float)
    man = (members["gender"] == "man").to_numpy()[:, None]
    design = np.hstack([man, ~man, x, (man - 0.5) * x])
    # Where a gender hardly has a setting, its slope leans on the other's, as the manual says.
    having = x.groupby(members["gender"]).sum()
    lacking = (1 - x).groupby(members["gender"]).sum()
    thin = (np.minimum(having, lacking).min() < 10).to_numpy()
    penalty = np.diag(np.r_[0, 0, 0.02 * thin, 2 * thin])
    fit = np.linalg.solve(design.T @ design + penalty, design.T @ members["said"])
    slopes = fit[2 : 2 + len(thin)]
    means = members.groupby("gender")[kitchens.settings].mean()
    composition = slopes @ (means.loc["man"] - means.loc["woman"])

    fitted = kitchens.misses(said).fit.predictions()
    table = table.assign(**{name: fitted[name].to_numpy() for name in ("propensity", "treated")})
    lift = {}
    for gender, rows in table.groupby("gender"):
        own = rows[rows["list_kitchen"] == 1]
        correction = np.average(own["said"] - own["treated"], weights=1 / own["propensity"])
        lift[gender] = own["said"].mean() - (rows["treated"].mean() + correction)

    ours = committed("estimates").query("list == 'kitchen' and captioner == 'average'")
    np.testing.assert_allclose(
        ours.set_index("term")["estimate"][PRIMARY],
        [composition, lift["man"] - lift["woman"]],
        rtol=1e-3,
    )


def test_committed_rows_are_what_the_script_gives(paper, coco):
    study = paper.script.Study(coco, "table")
    ours = study.contrasts(study.said["equalizer"])
    saved = committed("estimates").query("list == 'table' and captioner == 'equalizer'")
    numbers = ["estimate", "conf_low", "conf_high", "p_value"]
    np.testing.assert_allclose(ours[numbers], saved[numbers], rtol=1e-3)


def test_no_object_of_a_class_is_among_its_covariates(paper, coco):
    for name, entry in paper.plan.LISTS.items():
        table = paper.plan.with_scenes(coco, name)
        flipped = coco.assign(**{thing: 1 - coco[thing] for thing in entry.own.split()})
        other = paper.plan.with_scenes(flipped, name)
        for covariates in paper.plan.covariate_sets(table, name).values():
            assert table[covariates].equals(other[covariates])


def test_imsitu_is_counted_as_its_notes_say(paper):
    labels = pd.read_csv(shared("data/imsitu/labels.csv.gz"))
    few = labels[labels["verb"].isin(["cooking", "barbecuing", "glaring"])]
    rows = paper.script.imsitu(few)["all"][["n_focal_with", "n_reference_with", "status"]]
    assert rows.loc["cooking"].tolist() == [61, 118, "enough images"]
    assert rows.loc["barbecuing"].tolist() == [212, 15, "too thin"]
    assert rows.loc["cooking or barbecuing"].tolist() == [273, 133, "enough images"]


@pytest.mark.parametrize(("average", "size"), [(True, 10), (False, 60)])
def test_both_contrasts_of_all_tested_lists_are_one_family(average, size):
    table = committed("estimates")
    family = table[table["term"].isin(PRIMARY) & ((table["captioner"] == "average") == average)]
    family = family.dropna(subset="p_value").sort_values("p_value")
    assert set(family["list"]) == {"kitchen", "food", "table", "cell", "umbrella"}
    holm = np.maximum.accumulate(family["p_value"] * np.arange(size, 0, -1)).clip(upper=1)
    np.testing.assert_allclose(family["p_adjusted"], holm, rtol=1e-3)


@pytest.mark.parametrize(
    ("estimates", "p_adjusted", "selections", "expected"),
    [
        ([-1, -1], [0.01, 0.01], [-1, -2], "supported"),
        ([-1, -1], [0.01, 0.01], [-1, 2], "partly supported"),
        ([-1, 1], [0.01, 0.2], [1], "partly supported"),
        ([-1, -1], [0.06, 0.2], [-1], "not shown"),
        ([1, -1], [0.01, 0.2], [-1], "opposite"),
        ([1, -1], [0.01, 0.01], [-1], "mixed"),
        ([-1, -1], [np.nan, np.nan], [-1], "too thin"),
    ],
)
def test_verdicts_follow_the_plan(paper, estimates, p_adjusted, selections, expected):
    contrasts = pd.DataFrame({"estimate": estimates, "p_adjusted": p_adjusted})
    assert paper.script.verdict(contrasts, np.array(selections)) == expected


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(-20, 20), st.integers(-20, 20))
def test_the_larger_component_is_judged_by_size_whatever_its_sign(paper, prevalence, selection):
    """With independent unit errors, a sum or a difference is significant from 2.77."""
    params = pd.Series({"prevalence": prevalence, "selection": selection})
    covariance = pd.DataFrame(np.eye(2), params.index, params.index)
    result = SimpleNamespace(params=params, cov_params=lambda: covariance)
    clear = abs(abs(prevalence) - abs(selection)) >= 3
    assert paper.script.larger(result) == (params.abs().idxmax() if clear else "unclear")
