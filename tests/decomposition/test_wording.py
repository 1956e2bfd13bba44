"""The opening sentence and the plot say what the intervals support, and no more."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import table
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

from gapdecomp import compare, decompose, decompose_groups, explain
from gapdecomp.datasets import simulate_cooking
from gapdecomp.decomposition.wording import Phrases

F = "correct ~ cooking | gender"
PLACES = ["outdoors", "kitchen"]
IMAGES = simulate_cooking(20_000)
MEANS = IMAGES.groupby("gender", observed=True)["correct"].mean()
POINTS = f"{100 * (MEANS['female'] - MEANS['male']):.1f} points"


def opening(*arguments, **options):
    return decompose(*arguments, **options).summary().sentences[0]


@pytest.mark.parametrize(
    ("focal", "other", "way"), [("male", "female", "lower"), ("female", "male", "higher")]
)
def test_its_direction_is_that_of_the_table(focal, other, way):
    said = opening(F, IMAGES, covariates=PLACES, focal=focal)
    assert said.startswith(f"Accuracy is {POINTS} {way} for {focal} than for {other} (95% interval")
    assert re.search(rf"through selection .* alone would make it [\d.]+ points {way}", said)


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("top1_correct", {}, "Accuracy is"),
        ("employed", {}, "Mean employed is"),
        ("not_correct", {}, "Mean not_correct is"),
        ("incorrect", {}, "Mean incorrect is"),
        ("hit", {"correct_value": 1}, "Accuracy is"),
        ("correct", {"untreated_outcome": 1}, "Counting only misses, accuracy is"),
        ("correct", {"untreated_outcome": 0, "correct_value": 1}, "With correct held fixed where"),
        ("correct", {"covariates": PLACES, "trim": 0.1}, "Among the rows left after trimming, "),
    ],
)
def test_accuracy_is_said_only_of_right_answers(name, options, start):
    data = IMAGES.rename(columns={"correct": name})
    assert opening(f"{name} ~ cooking | gender", data, **options).startswith(start)


def test_an_outcome_that_marks_errors_is_the_error_rate():
    data = IMAGES.assign(wrong=1 - IMAGES["correct"])
    said = opening("wrong ~ cooking | gender", data, correct_value=0, reference="male")
    assert said.startswith(f"The error rate is {POINTS} lower for female than for male")
    assert said.endswith("without covariates, selection cannot be estimated.")


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(["hit", "y"]), st.floats(-4, 6), st.booleans())
def test_its_claims_and_its_numbers_are_the_intervals(seed, outcome, power, shuffled):
    df = table(500, seed).assign(y=lambda df: df["y"] * 10**power)
    if shuffled:
        df["g"] = np.random.default_rng(seed).permutation(df["g"])
    result = decompose(f"{outcome} ~ d | g", df, covariates="x", search=False)
    limits = result.conf_int() * (100 if outcome == "hit" else 1)
    shown, said = limits.prod(axis=1) > 0, result.summary().sentences[0]
    assert ("do not show a gap" in said) != shown["total"]
    assert bool(re.search("(do not|nor do they) show selection", said)) != shown["selection"]
    if lead := re.search(r"(chiefly|partly) through (\w+)", said):
        parts = limits.drop("total") * np.sign(result.params["total"])
        assert shown["total"] and parts.loc[lead[2]].min() > 0
        assert (lead[1] == "chiefly") == (
            parts.loc[lead[2]].min() > parts.drop(lead[2]).max(axis=None)
        )
    number = r"([\d.,]*\d)"
    if shown["selection"]:
        way, *ends = re.search(rf"make it .*? (lower|higher) \({number} to {number}", said).groups()
        printed = [(end, way) for end in ends]
    else:
        printed = re.findall(rf"{number}(?: points)? (lower|higher)", said)[-2:]
    ends = sorted((float(n.replace(",", "")) * (1 - 2 * (way == "lower")), n) for n, way in printed)
    for (value, text), limit in zip(ends, limits.loc["selection"], strict=True):
        assert abs(value - limit) <= 0.51 * 10.0 ** -len(text.partition(".")[2])


def test_a_clear_component_is_not_called_the_chief_if_an_unclear_one_may_be_larger():
    rng = np.random.default_rng(0)
    g = np.repeat([0, 1], 500)
    d = rng.random(1000) < 0.3 + 0.4 * g
    noise = rng.normal(size=1000)
    noise -= pd.Series(noise).groupby([g, d]).transform("mean").to_numpy()
    df = pd.DataFrame({"g": g, "d": d, "y": noise + 0.3 * d + 0.17 * g * ~d + 0.1 * g * d})
    assert "partly through prevalence" in opening("y ~ d | g", df)


def test_it_says_when_selection_is_not_about_misses():
    indoors, cooking = IMAGES["outdoors"] == 0, IMAGES["cooking"] == 1
    for correct, alarms in ((cooking | indoors, True), (~cooking | indoors, False)):
        said = opening(F, IMAGES.assign(correct=correct), covariates=PLACES)
        assert ("not in misses alone" in said.partition("selection")[2]) == alarms


def test_the_kind_behind_the_recall_gap_is_named_with_its_shares():
    summary = decompose(F, IMAGES, settings="kind").summary()
    men = IMAGES.query("cooking == 1 and gender == 'male'")
    assert f"recall of cooking is {men['correct'].mean():.1%} and" in summary
    assert f"through 'kind=grill' ({men['kind'].eq('grill').mean():.0%} for male" in summary


def test_many_groups_open_with_a_gap_that_is_shown_if_any_is():
    rows = {"usual": (4000, 400), "large": (4000, 600), "tiny": (24, 5)}
    df = pd.concat(
        pd.DataFrame({"g": g, "correct": np.arange(n) >= wrong, "d": np.arange(n) % 2})
        for g, (n, wrong) in rows.items()
    )
    said = decompose_groups("correct ~ d | g", df, reference="usual").summary().sentences[0]
    assert said.startswith("Accuracy is 5.0 points lower for large than for usual (simultaneous")


def test_the_plot_is_in_points_and_says_who_minus_whom():
    ax = decompose(F, IMAGES).plot(Figure().subplots())
    assert ax.get_xlabel() == "accuracy: male \N{MINUS SIGN} female, in percentage points"
    assert ax.xaxis.get_major_formatter()(0.025) == "2.5"
    assert ax.texts[0].get_text() == "\N{MINUS SIGN}" + POINTS.split()[0]
    assert ax.texts[-1].get_text() == "taken to be 0"
    assert "how often each group" in ax.get_yticklabels()[2].get_text()


def test_classes_that_are_true_and_false_each_have_their_parts():
    summary = decompose("correct ~ C(out) | gender", IMAGES.eval("out = outdoors == 1")).summary()
    (parts,) = (table for heading, table in summary.tables.items() if heading.startswith("Parts"))
    assert len(parts) == 2
    assert parts.iloc[:, 1:].to_numpy().sum() == pytest.approx(MEANS["male"] - MEANS["female"])


def test_the_split_by_settings_is_in_plain_words():
    result = decompose(F, IMAGES, settings="kind")
    split = result.summary().tables["The same gap, described by settings"]
    shown = ["total", "mix of settings (composition)", "same settings (within)"]
    assert list(split["term"][:3]) == [*shown[1:], "mix of settings: kind=grill"]
    labels = result.plot(Figure().subplots(), kind="settings").get_yticklabels()
    assert [label.get_text().replace("\n", " ") for label in labels[:3]] == shown


@pytest.mark.parametrize(
    ("covariates", "strength", "start"),
    [
        (PLACES, 0.001, "Selection survives"),
        (PLACES, 0.5, "An unmeasured setting of the stated strength could explain"),
        (None, 0.001, "Selection is not shown"),
    ],
)
def test_a_sensitivity_opens_with_its_verdict(covariates, strength, start):
    bounds = decompose(F, IMAGES, covariates=covariates).sensitivity(cf_y=strength, cf_d=strength)
    assert bounds.statement.startswith(start)


@pytest.mark.parametrize("power", range(-2, 7))
def test_an_outcome_on_any_scale_is_put_in_words(power):
    df = table().assign(y=lambda df: df["y"] * 10.0**power)
    assert "interval" in opening("y ~ d | g", df, covariates="x", search=False)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize("width", [16, 80])
def test_vectors_that_show_the_group_are_not_said_to_explain_its_gap(width, form):
    """The class falls at random, and the classifier misses it where the vectors show a man."""
    rng = np.random.default_rng(0)
    men, d = rng.integers(2, size=(2, 4000))
    x = rng.normal(size=(4000, width))
    x[:, 0] += 2 * men
    df = pd.DataFrame({"gender": np.where(men, "male", "female"), "cooking": d})
    df["said"] = d * (x[:, 0] < 1.5)
    result = decompose(F, df.assign(correct=df["said"] == d), covariates=form(x))
    total, composition = result.by_setting()["estimate"][:2]
    assert composition / total > 0.5
    summary = result.summary()
    pd.testing.assert_frame_equal(
        summary.tables["The gap in recall of cooking"], result.among_treated()
    )
    (said,) = (one for one in summary.sentences if one.startswith("Recall of cooking is"))
    assert re.search(r"selection is not shown, .* effect .* alone would make it", said)
    why = explain(df, truth="cooking", prediction="said", group="gender", covariates=form(x))
    assert "Selection is not shown, but could be as large as" in " ".join(why.findings)
    for shown in (result, compare({"a": result, "b": result}), why):
        for text in (str(shown.summary()), shown.report()):
            assert not re.search("mix of (the )?settings|composition</", text)


@pytest.mark.parametrize("name", ["x1", "0"])
def test_a_setting_is_described_whatever_its_column_is_called(name):
    df = IMAGES.rename(columns={"outdoors": name})
    result = decompose(F, df, settings=name)
    assert f"through {name!r}" in " ".join(result.summary().sentences)
    assert "By setting" in compare({"a": result, "b": result}).summary().tables
    df["said"] = df["cooking"] == df["correct"]
    why = explain(df, truth="cooking", prediction="said", group="gender", settings=name)
    assert "mix of the settings" in " ".join(why.summary().sentences)


def test_an_end_that_is_near_zero_takes_more_decimals_alone():
    say = Phrases(decompose(F, IMAGES).fit)
    assert say.numbers(0.01583, 0.00005, 0.03162) == ["1.6", "0.005", "3.2"]


def test_vectors_do_not_swamp_a_named_setting():
    df, vectors = simulate_cooking(4000, vectors=True)
    alone, beside = (
        decompose(F, df, settings=settings) for settings in ("outdoors", ["outdoors", vectors])
    )
    pd.testing.assert_frame_equal(beside.by_setting(), alone.by_setting(), atol=1e-4)
    assert "selection is shown" in (text := " ".join(beside.summary().sentences))
    assert "through 'outdoors'" in text


def test_the_plot_of_many_drivers_sums_the_small_ones():
    names = [f"noise_{letter}" for letter in "abcdefghijklmnopqrstuvwx"]
    df = IMAGES.head(3000).copy()
    df[names] = np.random.default_rng(0).normal(size=(len(df), len(names)))
    result = decompose(F, df, covariates=names, search=False)
    labels = result.plot(Figure().subplots(), kind="drivers").get_yticklabels()
    assert [label.get_text() for label in labels[15:]] == ["(9 others)", "(remainder)"]
