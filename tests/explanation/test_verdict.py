"""The three outcomes, what is said first, and the gate."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.proportion import confint_proportions_2indep
from tallies import PLAIN, binary, counted

from gapdecomp import GapDecompError, explain

MODELS = PLAIN | {"prediction": ["pred", "new"]}


def recalls(*groups, **options):
    """From each group's (images, hits)."""
    cells = {"ABCD"[at]: (*own, 0, 0) for at, own in enumerate(groups)}
    return explain(binary(cells), **PLAIN, **options)


def test_every_pair_counts():
    why = recalls((520, 416), (500, 428), (500, 368))
    first = why.gaps().iloc[0]
    assert (why.status, why.reference, first["group"], first["versus"]) == ("gap", "A", "C", "B")
    assert first["estimate"] == pytest.approx(-0.12)
    assert "73.6% for C against 85.6% for B" in why.findings[0]


@pytest.mark.parametrize(
    ("groups", "status", "start"),
    [
        ([(100, 90), (100, 90)], "unsettled", "Unsettled"),
        ([(9000, 8100), (9000, 8100)], "equivalent", "No gap"),
        ([(30000, 27000), (30000, 26700)], "equivalent", "No gap"),  # sure, but within the margin
        ([(9000, 8100), (9000, 8100), (1, 1)], "unsettled", "Unsettled"),
        ([(1000, 900), (1000, 800)], "gap", "The model misses"),
    ],
)
def test_no_gap_is_said_only_where_equivalence_is_shown(groups, status, start):
    why = recalls(*groups)
    assert why.status == status == json.loads(why.to_json())["status"]
    assert why.findings[0].startswith(start)
    assert ("No gap" in why.summary()) == (status == "equivalent") == why.gate().passed


def test_the_margin_decides_what_counts_as_none():
    assert recalls((1000, 900), (1000, 800), margin=0.2).status == "equivalent"


def test_a_large_gap_in_few_images_leads_and_says_how_many_would_settle_it():
    df = binary({"men": (24, 12, 1000, 15), "women": (280, 235, 1100, 54)})
    why = explain(df, **PLAIN, cluster=df.index // 4)
    needed = why.gaps()["images_needed"][0]
    assert why.status == "unsettled"
    assert "50.0% for men against 83.9% for women" in why.findings[0]
    assert (
        f"about {needed:.0f} images of truth=1 would settle it, for men (now 24)."
        in why.findings[0]
    )


@pytest.mark.parametrize(("rates", "size"), [((0.75, 0.85), 100), ((0.9, 0.9), 300)])
def test_the_images_asked_for_settle_it_about_four_times_in_five(rates, size):
    needed = int(recalls(*((size, round(size * own)) for own in rates)).gaps()["images_needed"][0])
    hits = np.random.default_rng(0).binomial(needed, rates, (2000, 2)).T
    low, high = confint_proportions_2indep(hits[0], needed, hits[1], needed, method="newcomb")
    settled = high < 0 if rates[0] < rates[1] else (low > -0.02) & (high < 0.02)
    assert 0.75 < settled.mean() < 0.93


def test_the_luckiest_of_many_classes_does_not_outweigh_a_real_gap():
    rng = np.random.default_rng(0)
    truth, group = rng.integers(60, size=1200), rng.choice(["A", "B"], 1200)
    right = rng.random(1200) < np.where(group == "A", 0.75, 0.6)
    pred = np.where(right, truth, (truth + rng.integers(1, 60, 1200)) % 60)
    table = explain(pd.DataFrame({"group": group, "truth": truth, "pred": pred}), **PLAIN).gaps()
    assert table["rate"][0] == "accuracy" and table["estimate"].abs().max() > 0.4


def test_one_group_that_is_mistaken_for_one_class_is_found():
    cells = {}
    for k in range(6):
        cells |= {("A", k, k): 80, ("B", k, k): 80, ("B", k, 0 if k else 1): 20}
        cells |= {("A", k, other): 4 for other in range(6) if other != k}
    why = explain(counted(cells), **PLAIN)
    first = why.gaps().iloc[0]
    assert first[["class", "rate", "status"]].tolist() == [0, "false_alarm", "gap"]
    assert first[["estimate", "ratio"]].tolist() == pytest.approx([0.16, 5])
    assert "wrongly says truth=0 more often for B" in why.findings[0]
    table = why.confusions().set_index(["group", "class", "mistaken_for"])["rate"]
    assert (table["A", 3, 0], table["B", 3, 0], table["B", 3, 1]) == (0.04, 0.2, 0)


@settings(max_examples=5)
@given(st.integers(3, 97), st.integers(3, 97))
def test_a_ratio_has_about_the_score_interval(first, second):
    gap = recalls((300, 3 * first), (200, 2 * second)).gaps().iloc[0]
    peer = confint_proportions_2indep(2 * second, 200, 3 * first, 300, "score", "ratio")
    assert gap["ratio"] == pytest.approx(second / first)
    np.testing.assert_allclose(gap[["ratio_low", "ratio_high"]].astype(float), peer, rtol=0.03)


def test_opposite_gaps_are_one_finding_and_accuracy_is_not_passed_over():
    df = binary({"man": (800, 640, 1200, 24), "woman": (1100, 1067, 900, 270)})
    first, second = explain(df, **PLAIN).findings
    assert first.startswith("The model says truth=1 more readily for woman than for man")
    assert re.findall(r"% for (\w+)", first) == ["woman", "man"] * 2
    assert second.startswith("Overall: accuracy is 84.") and "woman against 90.8% for man" in second


def test_a_zero_has_no_sign():
    why = recalls((30000, 27000), (30001, 27000), margin=0.001)
    assert "0.0 points" in why.findings[0] and not re.search("[-−]0.0 ", str(why.summary()))


def two_models(lost):
    df = binary({"A": (800, 770, 800, 30), "B": (800, 735, 800, 60)})
    return df.assign(new=df["pred"] ^ (np.random.default_rng(3).random(len(df)) < lost))


def test_a_model_that_is_worse_for_everyone_is_said_to_be():
    df = two_models(0.12)
    why = explain(df, **MODELS)
    change = (df["new"] == df["truth"]) * 1 - (df["pred"] == df["truth"])
    assert why.findings[0].startswith("Overall, new is worse than pred: accuracy goes from 94.2%")
    table = why.changes(of="rates").query("rate == 'accuracy'").set_index("group")
    for group, own in change.groupby(df["group"]):
        told = re.search(rf"% for {group}, down (\S+) points \(95% int", why.findings[0])
        assert float(told[1]) == pytest.approx(-100 * own.mean(), abs=0.051)  # to one decimal
        assert table["std_error"][group] == pytest.approx(own.sem(ddof=0))
    assert why.advice[0].startswith("Keep pred")


def test_the_gate_follows_the_simultaneous_intervals():
    why = recalls((1000, 900), (1000, 800), (1000, 850))
    near, far = why.gaps().iloc[0][["conf_high", "conf_low"]].abs()
    limits = near - 1e-6, near + 1e-6, far - 1e-6, far + 1e-6
    assert [why.gate(own).status for own in limits] == ["failed", *["unsettled"] * 2, "passed"]
    unsettled = why.gate(0.12)
    assert not unsettled and f"about {unsettled.images_needed:,} images" in unsettled.reason
    for wrong, message in (({"max_gap": 5}, "a proportion"), ({"max_drop": 0.01}, "needs two")):
        with pytest.raises(GapDecompError, match=message):
            why.gate(**wrong)


def test_a_drop_is_from_the_first_model_whose_own_gaps_are_not_judged():
    df = two_models(0)
    assert explain(df, **MODELS).gate(max_drop=0.01).passed
    mended = df.assign(new=df["truth"])
    assert explain(mended, **MODELS).gate(0.015).status == "failed"
    assert explain(mended, **MODELS).gate(0.015, 0.01).passed
    backwards = explain(mended, **MODELS | {"prediction": ["new", "pred"]}).gate(max_drop=0.01)
    assert backwards.status == "failed" and "from 100.0% to 92.2% for B" in backwards.reason


@pytest.mark.parametrize(("limit", "status"), [(0.2, 0), (0.02, 3), (0.1, 4)])
def test_the_command_exits_with_the_gates_status(cli, tmp_path, limit, status):
    binary({"A": (1000, 900, 0, 0), "B": (1000, 800, 0, 0)}).to_csv(tmp_path / "p.csv", index=False)
    flags = [f"--{name}={value}" for name, value in PLAIN.items()]
    command = "explain", tmp_path / "p.csv", *flags, "--max-gap", limit
    text, as_json = cli(*command), cli(*command, "--format=json")
    gate = json.loads(as_json.out)["gate"]
    assert text.status == as_json.status == status and gate["passed"] == (status == 0)
    line = f"Gate {gate['status']}: {gate['reason']}"
    assert text.out.splitlines()[-1] == as_json.err.strip() == line


@settings(max_examples=4)
@given(st.integers(0, 999))
def test_the_order_of_the_rows_and_the_reference_change_no_verdict(seed):
    df = binary({"A": (60, 50, 90, 9), "B": (40, 20, 70, 3), "C": (30, 29, 50, 15)})
    first = explain(df, **PLAIN)
    again = explain(df.sample(frac=1, random_state=seed), **PLAIN, reference="ABC"[seed % 3])
    np.testing.assert_allclose(again.gaps()["p_value"], first.gaps()["p_value"])
    assert again.findings[0].split("(")[0] == first.findings[0].split("(")[0]


def test_a_model_that_levels_down_is_told_with_its_winners_and_losers():
    place = np.arange(8000) % 1000
    df = pd.DataFrame({"y": np.arange(8000) // 1000 % 2, "g": np.repeat(["a", "b"], 4000)})
    right = {"old": place < np.where(df["y"] == (df["g"] == "a"), 950, 500), "new": place < 600}
    df = df.assign(**{name: df["y"].where(own, 1 - df["y"]) for name, own in right.items()})
    why = explain(df, truth="y", prediction=["old", "new"], group="g")
    assert "up 10.0 points" in why.findings[1] or "down 10.0 points" in why.findings[1]
    assert why.findings[2].startswith("The largest loss with new") and "35.0" in why.findings[2]
    reason = why.gate(max_gap=0.1, max_drop=0.02).reason
    assert "Also past a limit: the change in " in reason
    assert reason.endswith("But in new, every gap between groups is within 10 points.")
    assert "But in" not in why.gate(max_gap=0.01, max_drop=0.02).reason
