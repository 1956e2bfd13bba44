"""What a file of predictions can hold: no answers, several labels, quantities, stacked models."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import said
from scipy import special, stats
from sklearn import metrics
from tallies import PLAIN, SCORED, binary, counted, rate

from gapdecomp import GapDecompError, explain


def shifted(size=1000):
    rng = np.random.default_rng(0)
    group, truth = rng.choice(["in", "out"], size), rng.integers(2, size=size)
    score = special.expit(4 * truth - 2 - 1.8 * (group == "out") + rng.normal(size=size))
    return pd.DataFrame(
        {"group": group, "truth": truth, "score": score, "pred": (score >= 0.5) * 1}
    )


@pytest.mark.parametrize(("silence", "options"), [(None, {}), ("cannot tell", {"positive": "yes"})])
def test_no_answer_counts_as_wrong_and_is_the_first_finding(silence, options):
    cells = {}
    for group, silent in (("studio", 0), ("street", 40)):
        for truth, other in (("yes", "no"), ("no", "yes")):
            cells |= {(group, truth, silence): silent, (group, truth, other): 10}
            cells[group, truth, truth] = 90 - silent
    why = explain(counted(cells), **PLAIN, **options)
    assert rate(why, "accuracy") == pytest.approx({"street": 0.5, "studio": 0.9})
    assert rate(why, "no_answer") == pytest.approx({"street": 0.4, "studio": 0})
    assert why.findings[0].startswith("The model gives no answer more often for street")
    assert "83.3% and 90.0% are right" in why.findings[0]
    top = why.confusions().iloc[0]
    assert top["rate"] == 0.4 and (top["mistaken_for"] == silence or pd.isna(top["mistaken_for"]))


def test_scores_that_are_missing_among_one_groups_misses_hide_nothing():
    df = shifted()
    holed = df.assign(score=df["score"].mask((df["group"] == "out") & (df["truth"] > df["pred"])))
    for options in (SCORED, PLAIN | SCORED):
        why = explain(holed, **options)
        assert rate(why, "recall") == pytest.approx(rate(explain(df, **PLAIN), "recall"))
        assert rate(why, "auc")["out"] < rate(why, "recall")["out"] + 0.01


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_of_zeros_is_no_answer_in_any_order_of_columns(order):
    df = counted({(g, c, c): 30 for g in "AB" for c in ("cat", "dog", "owl")})
    answered = (df["group"] == "A") | (df.index % 10 >= 3)
    scores = pd.get_dummies(df.pop("pred"), prefix="p", dtype=float).mul(answered, axis=0)
    why = explain(df.join(scores.iloc[:, ::order]), **SCORED | {"score": "p_{}"})
    for level in ("cat", "owl"):
        assert rate(why, "recall", level) == pytest.approx({"A": 1, "B": 0.7})
    assert why.gaps()["rate"][0] == "no_answer"


def test_two_similarities_are_ranked_by_their_difference():
    df = shifted()
    common = np.random.default_rng(1).normal(size=len(df))
    df = df.assign(s_0=common, s_1=common + df["score"] - 0.5)
    found = rate(explain(df, **SCORED | {"score": "s_{}"}), "auc")
    assert found == pytest.approx(rate(explain(df, **SCORED), "auc"))


@pytest.mark.parametrize("both", ["dent|rust", "rust, dent", "Rust;dent"])
def test_a_label_is_found_among_several_in_a_cell(both):
    cells = {}
    for group, alone, joined in (("north", 30, 10), ("south", 10, 30)):
        cells |= {(group, "rust", 0.9): alone, (group, both, 0.9): joined}
        cells |= {(group, "dent", 0.1): 95, (group, "dent", 0.8): 5}
    why = explain(counted(cells, "score"), **SCORED, positive="rust")
    assert rate(why, "false_alarm") == pytest.approx({"north": 0.05, "south": 0.05})


def test_a_comma_in_the_name_of_a_class_parts_nothing():
    names = ["cardigan", "Cardigan, Cardigan Welsh corgi", "black, male", "black, female"]
    why = explain(counted({(g, k, k): 5 for g in "ab" for k in names}), **PLAIN)
    assert set(why.rates()["class"]) == {*names, ""}


def test_every_form_of_several_labels_gives_scikit_learns_rates():
    rng = np.random.default_rng(0)
    names = np.array(["dent", "rust", "tear"])
    true = rng.random((300, 3)) < 0.3
    scores = special.expit(2 * true - 1 + rng.normal(size=true.shape))
    df = pd.DataFrame(true * 1, columns=names).assign(group=rng.choice(["a", "b"], 300))
    df = df.join(pd.DataFrame(scores, columns=[f"p_{name}" for name in names]))
    df["listed"], df["said"] = ([list(names[row]) for row in own] for own in (true, scores >= 0.5))
    df = df.join(df[names].add_prefix("has_"))
    df["text"] = df["listed"].str.join("|").replace("", None)
    own = df["group"] == "b"
    recalls = metrics.recall_score(true[own], scores[own] >= 0.5, average=None)
    for options in (
        {"truth": "listed", "prediction": "said"},
        {"truth": "text", "score": "p_{}", "threshold": dict.fromkeys(names, 0.5)},
        {"truth": "has_{}", "score": "p_{}"},
        {"truth": list(names), "score": ["p_tear", "p_dent", "p_rust"]},
    ):
        why = explain(df, group="group", **options)
        assert [rate(why, "recall", name)["b"] for name in names] == pytest.approx(recalls)
    assert rate(why, "auc", "")["b"] == pytest.approx(metrics.roc_auc_score(true[own], scores[own]))
    one = explain(df, group="group", positive="rust", **options)
    assert rate(one, "recall")["b"] == pytest.approx(recalls[1]) and one.changes().empty
    df.loc[:49, "rust"] = -1
    with pytest.raises(GapDecompError, match="Name any that mean unknown with ignore"):
        explain(df, group="group", **options)
    counts = explain(df, group="group", ignore=-1, **options).rates().query("rate == 'auc'")
    assert counts.groupby("class")["n"].sum()[names].tolist() == [300, 250, 300]


@pytest.mark.parametrize(("mark", "ignore"), [(-100, None), (255, 255), ("void", ["VOID", "x"])])
def test_unlabelled_rows_are_left_out(mark, ignore):
    cells = {("east", mark, 0): 6, ("west", mark, 0): 40}
    for group in ("east", "west"):
        for k in range(3):
            cells |= {(group, k, k): 27, (group, k, (k + 1) % 3): 3}
    why = explain(counted(cells), **PLAIN, ignore=ignore)
    assert rate(why, "accuracy") == pytest.approx({"east": 0.9, "west": 0.9})
    assert "180 used of 226 (46 ignored)" in said(why)


def test_stacked_models_are_refused_until_named_and_then_equal_a_wide_table():
    one = binary({"x": (100, 90, 100, 10), "y": (100, 60, 100, 10)})
    two = binary({"x": (100, 60, 100, 10), "y": (100, 90, 100, 10)})
    parts = one.assign(model="one"), two.assign(model="two").sample(frac=1, random_state=0)
    long = pd.concat(parts).rename_axis("id").reset_index()
    for table in (long, long[3:], pd.concat([long, long[:1]])):
        with pytest.raises(GapDecompError, match="model_column='model'"):
            explain(table, **PLAIN)
    stacked = explain(long, **PLAIN, model_column="model")
    wide = one.assign(one=one["pred"], two=two["pred"])
    wide = explain(wide, **PLAIN | {"prediction": ["one", "two"]})
    pd.testing.assert_frame_equal(stacked.changes(of="rates"), wide.changes(of="rates"))
    pd.testing.assert_frame_equal(stacked.tidy(), wide.tidy())
    assert stacked.gaps()["estimate"][:2].sort_values().tolist() == pytest.approx([-0.3, 0.3])
    assert "models are paired by id" in said(stacked) and "clustered" not in said(stacked)
    for pooled in (
        explain(long, **PLAIN, cluster="id"),
        explain(long.drop(columns="model"), **PLAIN),
    ):
        assert "clustered by id" in said(pooled)


def test_periods_of_other_images_are_independent_samples_in_their_own_order():
    late = binary({"x": (400, 240, 0, 0), "y": (100, 90, 0, 0)}).assign(year=2025)
    early = binary({"x": (300, 210, 0, 0), "y": (100, 90, 0, 0)}).assign(year=2024)
    why = explain(pd.concat([late, early]), **PLAIN, model_column="year")
    change = why.changes(of="rates").query("group == 'x' and rate == 'recall'").iloc[0]
    assert change["first"] == "year=2024"
    expected = -0.1, np.sqrt(0.6 * 0.4 / 400 + 0.7 * 0.3 / 300)
    assert change[["estimate", "std_error"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("spoil", [lambda p: 1 - p, lambda p: np.maximum(p, 1 - p)])
def test_a_score_that_contradicts_the_prediction_is_refused(spoil):
    df = shifted()
    with pytest.raises(GapDecompError, match="contradicts the prediction"):
        explain(df.assign(score=spoil(df["score"])), **PLAIN, score="score")


def test_thresholds_by_group_contradict_nothing():
    df = shifted()
    df["pred"] = df["score"] >= np.where(df["group"] == "in", 0.9, 0.05)
    assert "auc" in set(explain(df, **PLAIN, score="score").rates()["rate"])


def test_percentages_and_logits_need_a_threshold_unless_they_say_what_they_are():
    df = shifted()
    expected = rate(explain(df, **PLAIN), "recall")
    for scores, cut in ((100 * df["score"], 50), (special.logit(df["score"]), 0)):
        with pytest.raises(GapDecompError, match="Set threshold"):
            explain(df.assign(score=scores), **SCORED)
        assert rate(explain(df.assign(score=scores), **SCORED, threshold=cut), "recall") == expected
    for cut in (None, 50):
        text = df.assign(score=df["score"].map("{:.6%}".format))
        assert rate(explain(text, **SCORED, threshold=cut), "recall") == expected


@pytest.mark.parametrize("kinds", [["float32"], ["float32", "float64"], ["float16"]])
def test_a_score_at_the_threshold_passes_in_any_precision(kinds):
    cells = {(g, 1, score): n for g in "ab" for score, n in ((0.9, 12), (0.95, 4), (0.3, 4))}
    df = counted(cells, "score")
    for kind in kinds:
        df = df.astype({"score": kind})
    assert rate(explain(df, **SCORED, threshold=0.9), "recall") == pytest.approx(
        {"a": 0.8, "b": 0.8}
    )


def test_ages_are_refused_as_classes_and_as_a_quantity_give_welchs_errors():
    rng = np.random.default_rng(0)
    group, truth = rng.choice(["A", "B"], 1000), rng.integers(1, 90, 1000)
    pred = np.round(truth + rng.normal(size=1000) * np.where(group == "B", 7, 5))
    df = pd.DataFrame({"group": group, "truth": truth, "pred": pred})
    with pytest.raises(GapDecompError, match="task='regression'"):
        explain(df, **PLAIN)
    why = explain(df, **PLAIN, task="regression")
    gaps = why.gaps(simultaneous=False).set_index("rate")
    for name, errors in (("absolute_error", np.abs(pred - truth)), ("bias", pred - truth)):
        welch = stats.ttest_ind(errors[group == "B"], errors[group == "A"], equal_var=False)
        assert gaps["estimate"][name] / gaps["std_error"][name] == pytest.approx(welch.statistic)
    assert why.findings[0].startswith("The model makes larger errors for B")
    assert (why.gate(0.05).status, why.gate(0.6).status) == ("failed", "passed")
    assert "<table" in why.report()


@pytest.mark.parametrize("names", [(0, 1), ("nothing", "face")])
def test_a_file_of_positives_gives_recall_alone(names):
    df = binary({"A": (200, 180, 0, 0), "B": (200, 150, 0, 0)})
    why = explain(df.assign(truth=names[1], pred=np.take(names, df["pred"])), **PLAIN)
    assert rate(why, "recall") == pytest.approx({"A": 0.9, "B": 0.75})
    assert (why.status, why.gaps()["rate"].tolist(), why.warnings) == ("gap", ["recall"], ())


def test_a_hugging_face_dataset_keeps_its_class_names_and_its_images_are_not_read():
    df = binary({0: (50, 45, 50, 5), 1: (50, 20, 50, 5), -1: (3, 3, 0, 0)})
    features = {
        "group": SimpleNamespace(names=["White", "Black"]),
        "truth": SimpleNamespace(names=["cat", "dog"]),
        "pred": SimpleNamespace(dtype="int64"),
        "image": SimpleNamespace(decode=True),
    }
    dataset = SimpleNamespace(
        features=features,
        to_pandas=None,  # which would copy the images too
        select_columns=lambda names: SimpleNamespace(to_pandas=df[names].copy),
    )
    why = explain(dataset, **PLAIN)
    assert rate(why, "recall", "dog") == pytest.approx({"White": 0.9, "Black": 0.4})


def test_the_order_of_mixed_rows_cannot_pass_a_release():
    old = pd.DataFrame({"id": range(8000), "group": np.arange(8000) % 2, "model": "resnet"})
    old["truth"] = old["pred"] = old["id"] // 2 % 2
    new = old.assign(model="lighter", pred=old["pred"] * (old["id"] % 8 < 7))
    blocks = pd.concat([old, new], ignore_index=True)
    mixed = blocks.sort_values(["id", "model"])
    options = PLAIN | {"model_column": "model"}
    with pytest.raises(GapDecompError, match="first_model"):
        explain(mixed, **options).gate(0.1, 0.1)
    why = explain(mixed, **options, first_model="resnet")
    gate = why.gate(0.1, 0.1)
    assert gate == explain(blocks, **options).gate(0.1, 0.1)
    assert gate.status == "failed"
    page = why.report(gate=gate)
    assert 0 < page.index("Gate failed: lighter") < page.index("Overall, lighter")
    reverse = explain(mixed, **options, first_model="lighter").gate(0.1, 0.1)
    assert reverse.reason.startswith("in resnet, every gap")
