"""What a file of predictions can hold: no answers, several labels, quantities, stacked models."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import said
from scipy import special, stats
from sklearn import metrics
from tallies import PLAIN, SCORED, binary, counted, rate

from gapdecomp import GapDecompError, datasets, explain, join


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
    assert len(why.tidy()) == 3 * 3 + 1  # each label's recall, false alarms and AUC; the mean AUC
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
    terms = why.tidy().set_index("term")
    for name, errors in (("absolute_error", np.abs(pred - truth)), ("bias", pred - truth)):
        welch = stats.ttest_ind(errors[group == "B"], errors[group == "A"], equal_var=False)
        assert terms["statistic"][name] == pytest.approx(welch.statistic)
    assert why.findings[0].startswith("The model makes larger errors for B")
    assert (why.gate(0.05).status, why.gate(0.6).status) == ("failed", "passed")
    assert "<table" in why.report()


@pytest.mark.parametrize("names", [(0, 1), ("nothing", "face")])
def test_a_file_of_positives_gives_recall_alone(names):
    df = binary({"A": (200, 180, 0, 0), "B": (200, 150, 0, 0)})
    why = explain(df.assign(truth=names[1], pred=np.take(names, df["pred"])), **PLAIN)
    assert rate(why, "recall") == pytest.approx({"A": 0.9, "B": 0.75})
    assert (why.status, why.gaps()["rate"].tolist(), why.warnings) == ("gap", ["recall"], ())


def test_the_command_prints_the_gaps_as_csv_where_nothing_is_decomposed(cli, tmp_path):
    binary({"A": (200, 180, 0, 0), "B": (200, 150, 0, 0)}).to_csv(tmp_path / "p.csv", index=False)
    flags = [f"--{name}={value}" for name, value in PLAIN.items()]
    table = pd.read_csv(io.StringIO(cli("explain", tmp_path / "p.csv", *flags, "--format=csv").out))
    [row] = table[["group", "versus", "term", "estimate", "status"]].to_numpy().tolist()
    assert row == ["B", "A", "recall", pytest.approx(-0.15), "gap"]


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


@pytest.mark.parametrize(
    ("men", "women"), [(0.1, 0.1), (0.7, 0.7), (0.97, 0.97), (0.4, 1), (1, 0.8)]
)
def test_joined_labels_of_a_larger_set_shrink_no_gap(men, women):
    df = datasets.simulate_predictions(10_000)
    tested = df[df.index % 100 < 100 * np.where(df["gender"] == "male", men, women)]
    ask = {"truth": "cooking", "score": "score", "group": "gender"}
    why = explain(join([df[["id", "cooking", "gender"]], tested[["id", "score"]]]), **ask)
    pd.testing.assert_frame_equal(why.rates(), explain(tested, **ask).rates())
    cooks = tested[tested["cooking"] == 1]
    recalls = (cooks["score"] >= 0.5).groupby(cooks["gender"]).mean()
    assert rate(why, "recall") == pytest.approx(recalls.to_dict())
    assert why.gate(max_gap=0.1).status == "failed"


@pytest.mark.parametrize(
    ("lost", "status", "gate"),
    [
        ({"a": 30, "b": 30}, "equivalent", "passed"),
        ({"a": 4, "b": 0}, "unsettled", "passed"),
        ({"a": 40, "b": 1}, "unsettled", "unsettled"),
        ({"a": 70, "b": 40}, "unsettled", "unsettled"),
        ({"c": 100}, "unsettled", "unsettled"),
    ],
)
def test_labels_that_one_group_lacks_predictions_for_withhold_the_all_clear(lost, status, gate):
    df = pd.DataFrame({"group": np.repeat(["a", "b", "c"], 6000), "id": range(18_000)})
    df["truth"] = df["pred"] = df["id"] // 100 % 2
    df = df[df["group"].isin(["a", "b", *lost])]
    absent = df["id"] % 100 < df["group"].map(lost).fillna(0)
    why = explain(join([df.drop(columns="pred"), df.loc[~absent, ["id", "pred"]]]), **PLAIN)
    assert (why.status, why.gate(max_gap=0.05).status) == (status, gate)
    worst = max(lost, key=lost.get)
    told = f"{lost[worst]}.0% of the labelled images for {worst},"
    assert (told in why.findings[0]) == (status == "unsettled")
    assert (told in why.gate(max_gap=0.05).reason) == (gate == "unsettled")


def perfect_model(size=20_000):
    """The class is in one image of fifty."""
    df = pd.DataFrame({"id": range(size), "group": np.resize(["a", "b"], size)})
    return df.assign(truth=1 * (df["id"] % 100 < 2), pred=1 * (df["id"] % 100 < 2))


def gated(df, absent):
    tables = [df.drop(columns="pred"), df.loc[~absent, ["id", "pred"]]]
    return explain(join(tables), **PLAIN).gate(max_gap=0.05)


def test_predictions_lost_within_a_rare_class_withhold_the_all_clear():
    df = perfect_model()
    gate = gated(df, (df["group"] == "a") & (df["truth"] == 1) & (df["id"] < 7000))
    assert gate.status == "unsettled"
    assert "35.0% of the labelled images for a with truth=1, against 0.0% for b" in gate.reason


def test_a_random_subset_seldom_withholds_the_all_clear():
    df, rng = perfect_model(), np.random.default_rng(0)
    # The class's shares differ by over the limit in a quarter of these subsets.
    assert sum(gated(df, rng.random(len(df)) < 0.25).passed for _ in range(20)) >= 17


def test_joined_models_are_compared_on_the_rows_that_both_have():
    df = perfect_model()
    df["old"] = df["pred"].where(df["id"] % 11 > 0, 1 - df["pred"])
    both = df[df["id"] % 7 > 0]
    ask = PLAIN | {"prediction": ["old", "pred"]}
    why = explain(join([df.drop(columns="pred"), both[["id", "pred"]]]), **ask)
    alone = explain(both, **ask)
    pd.testing.assert_frame_equal(why.changes(of="rates"), alone.changes(of="rates"))
    assert alone.gate(max_drop=0.05).passed
    gate = why.gate(max_drop=0.05)
    assert gate.status == "unsettled"
    assert "14.3% of the labelled images for pred, against 0.0% for old" in gate.reason


@pytest.mark.parametrize(
    "ask",
    [
        {"truth": "kind", "prediction": "said"},
        {"truth": "size", "prediction": "guess", "task": "regression"},
        {"truth": ["y_1", "y_2"], "prediction": ["p_1", "p_2"]},
        {"truth": "y_1", "prediction": "p_1", "model_column": "model"},
    ],
)
def test_every_task_leaves_out_untested_labels_and_says_whose_they_are(ask):
    ids = np.arange(1200)
    kind, first, second = np.resize(["x", "y", "z"], 1200), ids // 20 % 2, ids // 40 % 2
    labels = pd.DataFrame({"id": ids, "group": np.repeat(["a", "b"], 600), "kind": kind})
    labels = labels.assign(size=ids / 7, y_1=first, y_2=second)
    answers = pd.DataFrame({"id": ids, "said": kind, "guess": ids / 7 + ids % 3})
    answers = answers.assign(p_1=first, p_2=second)[(ids >= 600) | (ids % 5 > 0)]
    if "model_column" in ask:
        answers = pd.concat([answers.assign(model=name) for name in ("old", "new")])
    why = explain(join([labels, answers]), group="group", **ask)
    assert not why.rates().query("rate == 'no_answer'")["estimate"].any()
    assert "20.0% of the labelled images for a, against 0.0% for b" in why.gate(0.1).reason


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ({}, {}, None),
        ({"a": 1}, {"b": 1}, None),
        ({}, {"a": 40}, "40.0% of the labelled images for a, against 0.0% for b"),
        ({}, {"a": 70, "b": 70}, "70.0% of the labelled images for new, against 0.0% for old"),
        ({"b": 25}, {"a": 20}, "25.0% of the labelled images for b, against 0.0% for a"),
    ],
)
def test_a_stacked_model_that_lacks_images_cannot_pass(old, new, told, joined):
    df = perfect_model()
    long = pd.concat(
        df[df["id"] // 100 % 100 >= df["group"].map(lost).fillna(0)].assign(model=name)
        for name, lost in {"old": old, "new": new}.items()
    )
    if joined:
        long = join([long[["id", "model", "pred"]], df.drop(columns="pred")])
    why = explain(long, **PLAIN, model_column="model")
    gate = why.gate(max_gap=0.1, max_drop=0.1)
    assert gate.status == ("unsettled" if told else "passed")
    assert not told or (told in gate.reason and told in why.findings[0])


@pytest.mark.parametrize("start", [10_000, 9_000])
def test_a_period_does_not_lack_the_images_of_another(start):
    df = perfect_model(50_000)
    long = pd.concat([df[:10_000].assign(year=2024), df[start:].assign(year=2025)])
    assert explain(long, **PLAIN, model_column="year").gate(max_gap=0.1, max_drop=0.1).passed


def test_a_group_with_no_row_among_the_predictions_is_named():
    df = perfect_model(1000)
    with pytest.raises(GapDecompError, match="but has 'b'. Each row of 'a' is .* unmatched"):
        gated(df, df["group"] == "a")


def test_a_gap_in_no_answers_is_advised_on_beside_a_larger_gap():
    df = shifted(5000)
    why = explain(
        df.assign(pred=df["pred"].mask((df["group"] == "out") & (df.index < 300))), **PLAIN
    )
    assert why.gaps()["rate"][0] == "recall"
    assert "detector" in why.advice[0]


def test_mostly_blank_predictions_are_refused_until_they_are_named():
    df = shifted()
    with pytest.raises(GapDecompError, match="no answer in 90% of the rows"):
        explain(df.assign(pred=df["pred"].where(df.index < 100)), **PLAIN)
    named = df["pred"].astype(str).where(df.index < 100, "declined")
    rates = explain(df.assign(pred=named), **PLAIN).rates().query("rate == 'no_answer'")
    assert np.average(rates["estimate"], weights=rates["n"]) == pytest.approx(0.9)
