"""``compare_repairs``, against naive oracles and known truths."""

import io
import json
import pickle
from functools import cache, partial

import joblib
import numpy as np
import pandas as pd
import pytest
from faces import DIMENSION, PROMPTS, encoder, faces
from helpers import said
from sklearn.metrics import precision_score, roc_auc_score

from gapdecomp import compare_repairs, embed
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    GapDecompWarning,
    IdentificationError,
    SmallSampleWarning,
)
from gapdecomp.inference.rates import RATES
from gapdecomp.inference.simultaneous import Bracketed
from gapdecomp.repairs.api import variant
from gapdecomp.repairs.measures import MEASURES, Scorer, Verdicts, on_every_image
from gapdecomp.repairs.methods import CLASS_LABELS, METHODS, DecisionRule, RepairMethod

OPTIONS = {"group": "gender", "classes": PROMPTS, "cluster": "person", "encoder": encoder()}

BEFORE = (0.9, 0.6, 0.9, 0.9)


@cache
def compared(groups=2):
    vectors, df = faces(3000, groups=groups)
    return vectors, df, compare_repairs(vectors, df, **OPTIONS)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def texts(*prompts, raw=False):
    found = encoder().texts(prompts, ids=prompts)
    return found.vectors * (found.norms[:, None] if raw else 1)


@pytest.mark.parametrize("groups", [2, 3])
def test_the_measures_are_those_of_the_held_out_predictions(groups):
    _, df, result = compared(groups)
    assert result.table["method"].tolist() == list(METHODS)
    for row in result.table.itertuples():
        right = result.predictions(row.method)["hat"] == df["hat"]
        cells = right.groupby([df["hat"], df["gender"]]).mean()
        expected = [np.ptp(cells[1]), np.ptp(cells[0]), cells.min(), cells.mean(), right.mean()]
        np.testing.assert_allclose([getattr(row, name) for name in MEASURES[:5]], expected)
        rates = result.rates().query("method == @row.method")
        np.testing.assert_allclose(rates[["recall", "false_alarm"]].T, [cells[1], 1 - cells[0]])
    assert rates.columns[3:-2].tolist() == [rate.name for rate in RATES]
    predicted = result.predictions(row.method)["hat"]
    precisions = [precision_score(g["hat"], predicted[g.index]) for _, g in df.groupby("gender")]
    np.testing.assert_allclose(rates["precision"], precisions)


def test_the_baseline_is_zero_shot_and_the_auc_is_scikit_learns():
    vectors, df, result = compared()
    found = embed.zero_shot(
        vectors, dict(zip((1, 0), PROMPTS["hat"], strict=True)), encoder=encoder()
    )
    assert result.predictions("nearest-prompt")["hat"].tolist() == found["prediction"].tolist()
    score = (found["score_1"] - found["score_0"]).to_numpy().round(2)  # with ties
    cells = (2 * (df["gender"] == "male") + df["hat"]).to_numpy()
    rng = np.random.default_rng(0)
    scorer = partial(Scorer(df["person"].to_numpy(), 0 * cells), cells, cells % 2)
    expected = np.mean(
        [roc_auc_score(own["hat"], score[own.index]) for _, own in df.groupby("gender")]
    )
    assert scorer(score > 0, score, rng)["auc"].value == pytest.approx(expected)
    exact = (found["score_1"] - found["score_0"]).to_numpy()
    right = pd.Series((exact > 0) == df["hat"]).groupby(cells).mean()
    aucs = [roc_auc_score(own["hat"], exact[own.index]) for _, own in df.groupby("gender")]
    np.testing.assert_allclose(on_every_image(exact, cells), [*right, np.mean(aucs)])
    auc = result.table.set_index("method")["auc"]
    assert auc["midpoint"] == auc["group-thresholds"] == auc["nearest-prompt"]


def test_paired_errors_match_a_bootstrap_of_people():
    vectors, df = faces(1500)
    cells = (2 * (df["gender"] == "male") + df["hat"]).to_numpy()
    scores = [vectors.vectors[:, 0] + slant * vectors.vectors[:, 1] for slant in (0.2, 0.6)]
    rng = np.random.default_rng(0)
    scorer = partial(Scorer(df["person"].to_numpy(), 0 * cells), cells, cells % 2)
    first, second = (scorer(own > 0, own, rng) for own in scores)

    def naive(score, at):
        score, cell = score[at], cells[at]
        right = (score > 0) == cell % 2
        rates = [right[cell == k].mean() for k in range(4)]
        aucs = [(score[cell == k + 1][:, None] > score[cell == k]).mean() for k in (0, 2)]
        return np.array([rates[3] - rates[1], np.mean(rates), right.mean(), np.mean(aucs)])

    samples = (3 * rng.integers(500, size=(400, 500, 1)) + np.arange(3)).reshape(400, -1)
    draws = [naive(scores[1], at) - naive(scores[0], at) for at in samples]
    names = ["recall_gap", "balanced_accuracy", "accuracy", "auc"]
    ours = [(second[name] - first[name]).error for name in names]
    np.testing.assert_allclose(ours, np.std(draws, axis=0), rtol=0.12)


def test_the_text_methods_follow_their_published_formulas():
    vectors, _, result = compared()
    x, identity = vectors.vectors, np.eye(DIMENSION)
    prompts = texts(*PROMPTS["hat"])
    named = [
        f"a {word} {group} person" for word in ("hatted", "bare") for group in ("female", "male")
    ]
    groups = texts("A photo of a female person.", "A photo of a male person.")

    def onto(rows):
        return np.linalg.pinv(rows, 1e-6) @ rows

    pairs = texts(*named)[::2] - texts(*named)[1::2]
    calibrated = np.linalg.solve(identity + 1000 * pairs.T @ pairs / 2, prompts.T).T
    raw = texts(*named, raw=True)
    helpful = np.subtract(*texts(*PROMPTS["hat"], raw=True))[None]
    moved = unit(x @ (identity - onto(raw[::2] - raw[1::2])) @ (identity + onto(helpful)))
    nearest = x @ np.vstack([prompts[:1], texts(*named), prompts[1:]]).T
    expected = {
        "orth-cali": x @ np.subtract(*unit(calibrated @ (identity - onto(groups)))),
        "roboshot": moved @ np.subtract(*prompts),
        "text-direction": x
        @ np.subtract(*unit(prompts @ (identity - onto(np.diff(groups, axis=0))))),
        "several-prompts": nearest[:, :3].max(axis=1) - nearest[:, 3:].max(axis=1),
    }
    for method, scores in expected.items():
        np.testing.assert_allclose(
            result.classifier(method).predict(vectors)["score"], scores, atol=1e-5
        )


@pytest.mark.parametrize("groups", [2, 3])
def test_each_classifier_does_on_new_people_what_was_reported(groups):
    result = pickle.loads(pickle.dumps(compared(groups)[2]))
    new, df = faces(12_000, seed=1, groups=groups)
    df = df.sample(frac=1, random_state=0)
    for row in result.measures(level=0.999).query("term == 'worst_cell'").itertuples():
        right = result.classifier(row.method).predict(new, df)["prediction"] == df["hat"]
        assert row.conf_low < right.groupby([df["hat"], df["gender"]]).mean().min() < row.conf_high


def test_a_planted_lean_is_repaired_and_a_moved_threshold_is_no_repair():
    result = compared()[2]
    table = result.table.set_index("method")
    assert table["narrows"][
        ["geometry", "text-direction", "balanced-probe", "group-thresholds"]
    ].all()
    assert not table["narrows"]["midpoint"]
    assert table["worst_cell"][result.best] > table["worst_cell"]["nearest-prompt"] + 0.05
    assert "may not be lawful" in said(result) or "group in use" not in table["needs"][result.best]


def test_nothing_is_learned_from_a_held_out_person():
    """A person's photos are near copies and the class is noise, so only a leak can predict it."""
    rng = np.random.default_rng(0)
    person = np.arange(1200) // 6
    x = rng.normal(size=(200, 300))[person] + 0.01 * rng.normal(size=(1200, 300))
    df = pd.DataFrame({"person": person, "g": person % 2, "y": rng.integers(2, size=200)[person]})
    apart = compare_repairs(x, df, group="g", classes="y", cluster="person")
    assert apart.table["auc"].max() < 0.65
    assert compare_repairs(x, df, group="g", classes="y").table["auc"].min() > 0.9


def test_groups_that_mean_nothing_are_not_narrowed_even_by_a_constant():
    """A classifier that never says yes has gaps of exactly zero, and the baseline has chance's."""
    rng = np.random.default_rng(0)
    people = np.arange(300)
    scorer = Scorer(people, 0 * people)
    claimed = 0
    for _ in range(40):
        parts = []
        for _ in range(8):
            cells = rng.integers(4, size=300)
            guesses = (cells % 2 ^ (rng.random(300) < 0.3), 0 * cells)
            parts.append([scorer(cells, cells % 2, g, None, rng)["recall_gap"] for g in guesses])
        before, after = (Bracketed.mean(list(own)) for own in zip(*parts, strict=True))
        assert after.value < before.value
        claimed += (after - before).p_value < 0.05
    assert claimed <= 2


@pytest.mark.parametrize(
    ("after", "narrows", "levels_down", "best"),
    [
        ((0.9, 0.9, 0.9, 0.9), True, False, "new"),
        ((0.9, 0.6, 0.9, 0.6), True, True, None),  # the second group was brought down
        ((0.75, 0.75, 0.75, 0.75), True, True, None),  # the worst cell gains, at a cost to the rest
        ((0.86, 0.86, 0.86, 0.86), True, False, "new"),  # the first gains more than the other loses
        ((0.83, 0.97, 0.83, 0.97), True, False, "new"),  # the second group's threshold only moved
        ((0.5, 0.5, 0.5, 0.5), True, True, None),  # a coin
        ((0.7, 0.9, 0.9, 0.9), False, False, "new"),  # the gap moved to the false alarms
        ((0.9, 0.6, 0.9, 0.9), False, False, None),
    ],
)
def test_verdicts(after, narrows, levels_down, best):
    """Each group's accuracy without the class and with it. The first group's recall is low."""
    rng = np.random.default_rng(0)
    cells, rank = np.divmod(np.arange(8000), 2000)
    old, new = ((cells % 2) ^ (rank >= 2000 * np.take(own, cells)) for own in (BEFORE, after))
    scorer = partial(Scorer(np.arange(8000), 0 * cells), cells, old)
    both = {"old": scorer(old, None, rng), "new": scorer(new, None, rng)}
    verdicts = Verdicts(both, {"old": (), "new": ()}, {}, 1)
    found = verdicts.narrows("new", 0.95), verdicts.levels_down("new", 0.95), verdicts.best(0.95)
    assert found == (narrows, levels_down, best)


def test_a_new_method_is_one_entry(monkeypatch):
    def first_axis(data):
        return DecisionRule(np.eye(DIMENSION)[:1], threshold=float(data.vectors[:, 0].mean()))

    monkeypatch.setitem(METHODS, "first-axis", RepairMethod((CLASS_LABELS,), first_axis))
    vectors, df = faces(900)
    result = compare_repairs(vectors, df, group="gender", classes="hat")
    assert result.table["method"].iloc[-1] == "first-axis"
    x = vectors.vectors[:, 0]
    scores = result.classifier("first-axis").predict(vectors)["score"]
    np.testing.assert_allclose(scores, x - x.mean(), atol=1e-6)


def test_an_erratic_method_has_intervals_as_wide_as_its_fits_differ(monkeypatch):
    """Its cut is one of five, by the fold. Counting the held-out images alone would hide that."""
    cuts = iter([-0.12, -0.06, 0, 0.06, 0.12, 0])
    erratic = RepairMethod((), lambda _: DecisionRule(np.eye(DIMENSION)[:1], threshold=next(cuts)))
    monkeypatch.setitem(METHODS, "erratic", erratic)
    vectors, df = faces(6000)
    result = compare_repairs(vectors, df, group="gender", classes="hat", methods="erratic")
    x = vectors.vectors[:, 0]
    by_cut = [((x > cut) == df["hat"]).mean() for cut in (-0.12, -0.06, 0, 0.06, 0.12)]
    error = result.tidy().set_index("term")["std_error"]["accuracy"]
    assert error == pytest.approx(np.std(by_cut, ddof=1), rel=0.05)


@pytest.mark.parametrize("keys", [["id", "person"], ["id"], []])
def test_the_seed_and_the_order_of_rows_change_nothing(keys, monkeypatch):
    monkeypatch.setattr("gapdecomp.repairs.methods.MOST_IN_CELL", 150)
    vectors, df = faces(900)
    options = OPTIONS | {"cluster": "person" if "person" in keys else None}
    options["methods"] = ["geometry-midpoint", "probe", "probe-thresholds"]

    def run(order, rng):
        table = df[[*keys, "gender", "hat"]].iloc[order].reset_index(drop=True)
        given = vectors if keys else vectors.vectors[order]
        return compare_repairs(given, table, rng=rng, **options).tidy()

    shuffled = np.random.default_rng(0).permutation(900)
    pd.testing.assert_frame_equal(run(np.arange(900), 0), run(shuffled, 1), atol=1e-5)


def test_a_coin_is_never_the_best_repair():
    vectors, df = faces(3000, shift=4)
    df["disguise"] = (df["gender"] == "male") ^ (df.index % 20 == 0)
    df["noise"] = df.index % 7 == 0
    for name in ("disguise", "noise"):
        result = compare_repairs(vectors, df, group="gender", classes=name, cluster="person")
        assert result.table["worst_cell"].max() > result.table["worst_cell"][0] + 0.3
        assert result.best is None
        assert result.table["levelling_down"].equals(result.table["narrows"])
        assert "no method does clearly better than a coin" in said(result)


def test_sentences_say_what_they_average_and_what_it_costs():
    vectors, df = faces(1800)
    result = compare_repairs(
        vectors, df.assign(cap=df["hat"]), group="gender", classes=["hat", "cap"]
    )
    alarms = [result.predictions(m)[df["hat"] == 0].mean().mean() for m in ("probe", result.best)]
    assert "averaged over the 2 classes, it took the worst cell" in said(result)
    assert "false alarms went from {:.1%} to {:.1%}".format(*alarms) in said(result)


def test_swapped_prompts_and_coded_groups_are_noticed():
    vectors, df = faces(900)
    options = {**OPTIONS, "classes": {"hat": PROMPTS["hat"][::-1]}, "methods": "midpoint"}
    with pytest.warns(GapDecompWarning, match="are not swapped"):
        compare_repairs(vectors, df, **options)
    coded = df.assign(gender=df["gender"].map({"male": "grp_1", "female": "grp_2"}))
    with pytest.raises(GapDecompError, match="group_names"):
        compare_repairs(vectors, coded, methods="orth-cali", **OPTIONS)


def test_a_method_does_not_depend_on_its_company_or_on_the_workers():
    vectors, df, result = compared()
    with joblib.parallel_config(backend="threading"):
        alone = compare_repairs(vectors, df, methods=["probe-thresholds"], n_jobs=2, **OPTIONS)
    among = result.tidy().query("method == 'probe-thresholds'").reset_index(drop=True)
    pd.testing.assert_frame_equal(
        *(own.drop(columns="p_adjusted") for own in (alone.tidy(), among))
    )


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a person with a hat", "an old person with a hat"),
        ("one hatted person", "one hatted old person"),
        ("A personal kitchen.", "A personal kitchen, with an old person"),
    ],
)
def test_a_prompt_names_a_group(prompt, expected):
    assert variant(prompt, "old") == expected


def test_what_cannot_be_tried_is_named():
    vectors, df = faces(900)
    df["rare"] = (df["gender"] == "male") & (df["smile"] == 1)
    with pytest.warns(SmallSampleWarning, match="female has 0 images with rare"):
        bare = compare_repairs(vectors, df, group="gender", classes=["hat", "rare", "smile"])
    assert bare.skipped["class"].tolist() == ["rare"]
    assert "group-thresholds, since the classes have no prompts" in said(bare)
    np.testing.assert_allclose(
        bare.by_class().groupby("method", sort=False)[list(MEASURES)].mean(),
        bare.table[list(MEASURES)],
    )
    with pytest.raises(GapDecompError, match="Name the class too"):
        bare.classifier("probe")
    with pytest.raises(DataError, match="give predict a table"):
        bare.classifier("probe-thresholds", "hat").predict(vectors)
    with pytest.raises(DataError, match="child"):
        bare.classifier("probe-thresholds", "hat").predict(vectors, df.assign(gender="child"))

    coded = df.assign(gender=(df["gender"] == "male") * 1)
    with pytest.raises(GapDecompError, match="Cannot try roboshot, since .*group_names"):
        compare_repairs(vectors, coded, methods=["roboshot"], **OPTIONS)
    named = compare_repairs(
        vectors, coded, methods=["roboshot"], group_names={0: "female", 1: "male"}, **OPTIONS
    )
    pd.testing.assert_frame_equal(
        named.table, compare_repairs(vectors, df, methods="roboshot", **OPTIONS).table
    )
    for classes, error, cause in (
        ("rare", IdentificationError, "No repair can be tried"),
        ({"hat": "a hat"}, DataError, "needs a pair"),
        ({"hat": ("a hat", [])}, DataError, "needs a pair"),
        ({"hat": ("a hat", "A  HAT")}, DataError, "reads alike"),
        ({"gender": ("a", "b")}, DataError, "is the group"),
    ):
        with pytest.raises(error, match=cause):
            compare_repairs(vectors, df, **{**OPTIONS, "classes": classes})


def test_output_keeps_hostile_names_as_text():
    vectors, df = faces(900)
    name = "<script>$x$"
    df = df.rename(columns={"hat": name}).replace({"gender": {"male": name}})
    result = compare_repairs(vectors, df, group="gender", classes=[name])
    assert "<script>" not in result.report()
    assert json.loads(result.to_json())["tables"]["By class"][0]["class"] == name
    assert "balanced-probe" in result.to_latex()


def test_the_command_gives_the_functions_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gapdecomp.embed.prompts.Encoder", lambda *_, **__: encoder())
    vectors, df, result = compared()
    vectors.save("v.npz")
    df.to_csv("t.csv", index=False)
    command = [
        "compare-repairs",
        "t.csv",
        "--embeddings=v.npz",
        "--group=gender",
        "--cluster=person",
    ]
    prompts = ["--for", "hat=a hatted person", "--against", "hat=a bare person"]
    run = cli(*command, *prompts, "--format=csv", "--out=table.csv", "--plot=p.png")
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(run.out))["estimate"], result.tidy()["estimate"]
    )
    assert pd.read_csv("table.csv")["narrows"].tolist() == result.table["narrows"].tolist()
    assert "needs both --for and --against" in cli(*command, *prompts[:2]).err
    assert "or else --classes" in cli(*command).err
