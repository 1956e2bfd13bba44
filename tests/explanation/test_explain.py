"""From a file of predictions to rates, findings and advice."""

import json
import pickle
import re
import subprocess
import sys
from itertools import permutations

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import said, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from many import kitagawa
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint

import gapdecomp
from gapdecomp import GapDecompError, explain
from gapdecomp.inference import rates

DF = gapdecomp.datasets.simulate_predictions(4000)
DF["person"] = np.arange(len(DF)) // 4
DF["w"] = 0.5 + DF["person"] % 3
ASK = {"truth": "cooking", "group": "gender", "reference": "female"}
CLEAN = explain(DF, prediction="prediction", **ASK)
NUMBERS = ["n", "estimate", "conf_low", "conf_high"]
SPECIFICITY = rates.Rate("specificity", "specificity", (rates.TRUE_NEGATIVE,), rates.WITHOUT_CLASS)


def animals(n, seed=0, groups=3, shares=None, recall=None):
    """Three classes; ``shares`` and ``recall`` are by group and class."""
    rng = np.random.default_rng(seed)
    g = rng.integers(groups, size=n)
    shares = np.full((groups, 3), 1 / 3) if shares is None else np.array(shares)
    true = (rng.random((n, 1)) > shares[g].cumsum(axis=1)[:, :2]).sum(axis=1)
    chance = 0.7 if recall is None else np.array(recall)[g, true]
    guess = np.where(rng.random(n) < chance, true, (true + rng.integers(1, 3, n)) % 3)
    names = np.array(["cat", "dog", "fox"])
    table = {"true": names[true], "guess": names[guess], "g": np.array([*"abcdefgh"])[g]}
    return pd.DataFrame({**table, "w": rng.uniform(0.5, 2, n)})


def of_animals(df, **options):
    return explain(df, truth="true", prediction="guess", group="g", reference="a", **options)


def of_labels_only(result):
    return result.rates().query("rate not in ('auc', 'calibration')").reset_index(drop=True)


@settings(max_examples=4)
@given(st.integers(0, 999), st.sampled_from([None, "w"]), st.sampled_from([None, "dog"]))
def test_the_rates_are_scikit_learns(seed, weights, positive):
    df = animals(300, seed)
    table = of_animals(df, weights=weights, positive=positive).rates()
    assert len(table) == 3 * (5 if positive else 11)
    assert not table.query("rate == 'no_answer'")["estimate"].any()
    table = table.query("rate != 'no_answer'")
    peers = {
        "accuracy": metrics.accuracy_score,
        "recall": metrics.recall_score,
        "precision": metrics.precision_score,
        "false_alarm": lambda t, p, **w: 1 - metrics.recall_score(~t, ~p, **w),
    }
    for group, level, rate, found in table[["group", "class", "rate", "estimate"]].to_numpy():
        own = df[df["g"] == group]
        true, guess = own["true"], own["guess"]
        if level or positive:
            true, guess = true == (level or positive), guess == (level or positive)
        expected = peers[rate](true, guess, sample_weight=own[weights] if weights else None)
        assert found == pytest.approx(expected, abs=1e-12)


def test_the_intervals_are_wilsons():
    table = CLEAN.rates(level=0.9)
    low, high = proportion_confint(table["estimate"] * table["n"], table["n"], 0.1, "wilson")
    np.testing.assert_allclose(table[["conf_low", "conf_high"]], np.c_[low, high])


def test_every_pair_has_newcombes_interval():
    result = of_animals(animals(900))
    counts = result.rates().set_index(["group", "class", "rate"])
    table = result.gaps(level=1 - 0.05 / 21, simultaneous=False)
    assert (len(table), set(table["group"] + table["versus"])) == (21, {"ba", "ca", "cb"})
    for _, gap in table.query("rate == 'recall'").iterrows():
        sides = [counts.loc[gap[side], gap["class"], "recall"] for side in ("group", "versus")]
        cells = [count for side in sides for count in (side["estimate"] * side["n"], side["n"])]
        # Ours has t in place of z, and never less than Wald's reach, so it is a little wider.
        low, high = confint_proportions_2indep(*cells, method="newcomb", alpha=0.05 / 21)
        assert 0 < low - gap["conf_low"] < 0.025 and 0 < gap["conf_high"] - high < 0.025


def test_with_many_errors_the_adjustment_is_statsmodels_bonferroni():
    table = of_animals(animals(6000, recall=[[0.7] * 3, [0.7] * 3, [0.65] * 3])).gaps()
    expected = multipletests(table["p_value"], method="bonferroni")[1]
    np.testing.assert_allclose(table["p_adjusted"], expected)
    assert ((expected > 0.001) & (expected < 1)).any()


def test_with_few_errors_the_adjustment_is_the_expected_number_of_smaller_p_values():
    """By enumerating two binomials, each pair's p-value being found with Wilson's intervals."""
    size, errors = 100, [6] * 5 + [17]
    right = np.arange(size) >= np.array(errors)[:, None]
    df = pd.DataFrame({"g": np.repeat(range(6), size), "y": 1, "p": right.ravel() * 1})
    gap = explain(df, truth="y", prediction="p", group="g").gaps().iloc[0]

    counts = np.arange(size + 1)
    seen, t = counts / size, stats.t.isf(gap["p_value"] / 2, 2 * size - 2)
    low, high = proportion_confint(counts, size, 2 * stats.norm.sf(t), "wilson")
    wald = t * np.sqrt(seen * (1 - seen) / size)
    down, up = np.maximum(seen - low, wald), np.maximum(high - seen, wald)
    chances = [stats.binom.pmf(counts, size, (k + 1) / (size + 2)) for k in errors]
    expected = sum(
        first
        @ (np.subtract.outer(seen, seen) - (first - second) @ seen > np.hypot.outer(down, up))
        @ second
        for first, second in permutations(chances, 2)
    )
    assert gap["p_adjusted"] == pytest.approx(expected, rel=0.15)
    assert expected < 0.8 * 15 * gap["p_value"]  # so plain Bonferroni would fail this test


@pytest.mark.parametrize("place", [3, 0])
def test_a_new_rate_is_listed_and_a_complement_is_not_tested_twice(monkeypatch, place):
    df = DF.assign(loose=DF["prediction"].mask((DF["gender"] == "male") & (DF["score"] > 0.2), 1))
    before = explain(df, prediction="loose", **ASK)
    monkeypatch.setattr(rates, "RATES", (*rates.RATES[:place], SPECIFICITY, *rates.RATES[place:]))
    result = explain(df, prediction="loose", **ASK)
    table = result.rates().set_index(["rate", "group"])["estimate"]
    np.testing.assert_allclose(table["specificity"], 1 - table["false_alarm"])
    np.testing.assert_allclose(result.gaps()["p_value"], before.gaps()["p_value"])
    assert len(result.findings) == len(before.findings)
    assert ("specificity" in said(result)) == (place == 0)


def test_it_agrees_with_the_decomposition_that_it_composes():
    options = {"weights": "w", "cluster": "person"}
    df = DF.assign(correct=DF["cooking"] == DF["prediction"], hat=DF["caption"].str.contains("hat"))
    result = explain(df, score="score", covariates="hat", **ASK, **options)
    alone = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="hat", **options)
    shared_columns = ["term", "estimate", "std_error"]
    pd.testing.assert_frame_equal(result.tidy()[shared_columns], alone.tidy()[shared_columns])
    table = result.gaps(simultaneous=False).set_index("rate")
    recall = alone.fit.rate_gap(rates.RECALL).tidy().iloc[0]
    numbers = ["estimate", "std_error", "conf_low", "conf_high", "p_value"]
    assert table.loc["recall", numbers].tolist() == pytest.approx(
        recall[numbers].tolist(), rel=1e-9, abs=0
    )
    total = alone.tidy().set_index("term").loc["total", numbers[:2]]
    assert table.loc["accuracy", numbers[:2]].tolist() == pytest.approx(total.tolist())
    assert "nothing unmeasured" in said(result) and "nothing unmeasured" not in said(CLEAN)


def test_the_first_finding_names_the_worse_served_group_with_both_recalls():
    recall = DF[DF["cooking"] == 1].groupby("gender", observed=True)["prediction"].mean()
    for reference in ("female", "male"):
        first = explain(DF, prediction="prediction", **{**ASK, "reference": reference}).findings[0]
        assert first.startswith("The model misses cooking=1 more often for male: recall of ")
        assert f"{recall['male']:.1%} for male against {recall['female']:.1%} for female" in first
    assert re.search(
        r"male loses [^)]*\) by errors within classes and gains [^)]*\) by the mix", said(CLEAN)
    )
    table = CLEAN.summary().tables["Rates for cooking=1"].set_index("group")
    counts = DF.groupby("gender", observed=True)["cooking"].sum()
    assert table["recall"]["male"] == f"{recall['male']:.1%} of {counts['male']:,}"


@pytest.mark.parametrize("seed", range(2))
def test_of_two_mirrored_settings_false_alarms_name_the_one_with_more(seed):
    df = gapdecomp.datasets.simulate_predictions(4000, rng=seed)
    df = df.assign(cooking=1 - df["cooking"], score=1 - df["score"])
    found = explain(df, score="score", captions="caption", **ASK).settings().query("confirmed")
    assert found[["rate", "setting"]].values.tolist() == [["false_alarm", "grill"]]


def test_the_planted_setting_is_named_with_its_true_contribution():
    result = explain(DF, score="score", captions="caption", **ASK)
    best = result.settings().iloc[0]
    assert best["setting"] == "grill"  # and not 'stove', which among images of cooking mirrors it
    assert (best["rate"], best["confirmed"]) == ("recall", True)
    assert best["conf_low"] < 0.5 * (0.15 - 0.8) < best["conf_high"]
    assert f"The setting '{best['setting']}' accounts for" in result.findings[1]
    assert result.advice[0].startswith("Add training images from 'grill'")
    assert not any("retrain with that balanced" in text for text in result.advice)
    assert "did not halve the gaps" in said(result)
    members = DF.set_index("id").loc[result.discoveries[0].members(best["setting"])]
    assert members["caption"].str.contains(best["setting"]).all()


@pytest.mark.parametrize("names", [(0, 1), ("resting", "cooking")])
def test_a_confirmed_setting_says_which_images_to_add(names):
    def relabel(df):
        columns = {name: np.take(names, df[name]) for name in ("cooking", "prediction")}
        # Every place has images with and without the class.
        return df.assign(**columns, caption=df["caption"].str.replace("in a park", "at a grill"))

    result = explain(relabel(DF), prediction="prediction", captions="caption", **ASK)
    pool = relabel(gapdecomp.datasets.simulate_predictions(2000, rng=1))
    extra = gapdecomp.supplement(result, pool=pool, budget=40)
    assert extra["cooking"].value_counts().to_dict() == dict.fromkeys(names, 20)
    assert extra.loc[extra["cooking"] == names[1], "caption"].str.contains("grill").all()


@pytest.mark.parametrize("without", [[], ["id"]])
def test_the_seed_the_order_of_the_rows_and_the_workers_change_nothing(without):
    df, ask = DF.drop(columns=without), {"score": "score", "captions": "caption", **ASK}
    first = explain(df, **ask)
    shuffled = df.sample(frac=1, random_state=0).reset_index(drop=True)
    with joblib.parallel_config("threading"):
        again = explain(shuffled, rng=1, n_jobs=2, **ask)
    pd.testing.assert_frame_equal(again.settings(), first.settings())
    assert (again.findings, again.advice) == (first.findings, first.advice)
    assert "A threshold for each group (0." in said(first)


def test_given_settings_split_the_recall_gap():
    df = DF.assign(grill=DF["caption"].str.contains("grill"))
    result = explain(df, prediction="prediction", settings="grill", **ASK)
    composition = result.decomposition()["male"].by_setting().set_index("term")["estimate"]
    assert f"male loses {-100 * composition['composition']:.1f} points" in said(result)


def test_a_different_mix_of_classes_alone_is_told_apart_from_errors():
    shares = [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7]]
    result = of_animals(animals(6000, groups=2, shares=shares, recall=[[0.9, 0.7, 0.5]] * 2))
    mix = result.tidy().set_index("term").loc["prevalence"]
    assert mix["conf_low"] < -0.6 * 0.4 < mix["conf_high"]
    assert "by the mix of classes" in said(result) and "by errors" not in said(result)
    assert set(result.gaps().query("status == 'gap'")["rate"]) == {"accuracy"}
    alarms = result.rates().query("rate == 'false_alarm' and `class` == 'dog'")["estimate"]
    assert np.ptp(alarms) > 0.1  # by the mix alone
    assert not any("retrain" in text for text in result.advice)
    assert "no fault of the model" in result.advice[0]


def test_a_gap_that_closes_mostly_by_the_worse_groups_gain_is_no_levelling_down():
    male, cooking = DF["gender"] == "male", DF["cooking"] == 1
    mended = DF["prediction"].mask(male & cooking & (DF.index % 2 == 0), 1)
    df = DF.assign(new=mended.mask(~male & (DF.index % 12 == 0), 0))
    change = explain(df, prediction=["prediction", "new"], **ASK).changes().iloc[0]
    assert change["change_reference"] < -0.05 < 0.2 < change["change_group"]
    assert change["p_adjusted"] < 0.05 and not change["levelling_down"]


@pytest.mark.parametrize("known", [rates.RATES, (SPECIFICITY, *rates.RATES)])
def test_a_shift_in_scores_is_mended_by_thresholds_on_held_out_rows(monkeypatch, known):
    monkeypatch.setattr(rates, "RATES", known)
    rng = np.random.default_rng(0)
    true, male = rng.integers(2, size=(2, 8000))
    score = special.expit(2 * true - 1 - male + rng.normal(size=8000))
    df = pd.DataFrame({"cooking": true, "gender": np.where(male, "male", "female"), "p": score})
    result = explain(df, score="p", **ASK)
    readier = "less readily for male than for female|more readily for female than for male"
    assert re.match(f"The model says cooking=1 ({readier})", result.findings[0])
    cuts = re.match(r"Try a threshold.*?: (\S+) for female and (\S+) for male", result.advice[0])
    for_female, for_male = special.logit(list(map(float, cuts.groups())))
    assert for_male - for_female == pytest.approx(-1, abs=0.15)


def test_models_are_compared_in_pairs_with_paired_errors():
    rng = np.random.default_rng(0)
    spoilt = (DF["gender"] == "female") & (rng.random(len(DF)) < 0.4)
    df = DF.assign(worse=DF["prediction"].mask(spoilt, 0), same=DF["prediction"])
    result = explain(df, prediction=["prediction", "worse", "same"], **ASK)
    changes = result.changes().query("rate == 'recall'")
    assert list(changes["first"] + ">" + changes["model"]) == [
        "prediction>worse",
        "prediction>same",
        "worse>same",
    ]
    peer = smf.ols("I(worse - prediction) ~ gender", df[df["cooking"] == 1]).fit(cov_type="HC0")
    np.testing.assert_allclose(
        changes[["estimate", "std_error"]].iloc[0], [peer.params.iloc[1], peer.bse.iloc[1]]
    )
    assert list(changes["levelling_down"]) == [True, False, False]
    assert "That is levelling down" in said(result)
    assert list(result.tidy()["model"].unique()) == ["prediction", "worse", "same"]


@pytest.mark.parametrize(
    ("true", "guess", "options"),
    [
        (["no", "yes"], [0, 1], {}),
        ([False, True], ["0", "1.0"], {}),
        (["N", "Y"], ["false", "TRUE"], {}),
        ([-1, 1], [-1.0, 1.0], {}),
        (["resting", "cooking"], [" Resting", "COOKING"], {"positive": "Cooking"}),
        ([1, 0], [1, 0], {"positive": 0}),
        ([1, 2], [1, 2], {"positive": 2}),
    ],
)
def test_however_the_labels_are_written_the_numbers_are_the_same(true, guess, options):
    df = DF.assign(
        cooking=np.take(true, DF["cooking"]), prediction=np.take(guess, DF["prediction"])
    )
    result = explain(df, prediction="prediction", **ASK, **options)
    pd.testing.assert_frame_equal(result.rates()[NUMBERS], CLEAN.rates()[NUMBERS])
    np.testing.assert_allclose(result.tidy()["estimate"], CLEAN.tidy()["estimate"])


def test_a_score_for_each_class_predicts_the_highest():
    df = animals(600)
    df.loc[:9, "guess"] = "wolf"
    scores = pd.get_dummies(df["guess"]) * 0.6 + 0.1
    expected = of_animals(df).rates()[NUMBERS]
    ask = {"truth": "true", "group": "g", "reference": "a"}
    found = explain(df.join(scores), score=list(scores), **ask)
    pd.testing.assert_frame_equal(of_labels_only(found)[NUMBERS], expected)
    assert "Those 10 rows count as no answer" in said(of_animals(df))


def test_a_pattern_takes_only_the_columns_of_classes():
    df = animals(600)
    scores = pd.get_dummies(df["guess"]) * 0.6 + 0.1
    df = df.join([scores.add_prefix("p_"), (2 * scores).add_prefix("p_old_")]).assign(p_entropy=2)
    found = explain(df, truth="true", score=["p_{}", "p_old_{}"], group="g", reference="a")
    first = of_labels_only(found).query("model == 'p_{}'")
    pd.testing.assert_frame_equal(first[NUMBERS], of_animals(df).rates()[NUMBERS])
    assert "Left out 'p_entropy': they fit the pattern" in said(found)


def test_the_thresholds_as_printed_give_the_rates_that_were_promised():
    rng = np.random.default_rng(0)
    true, male = rng.integers(2, size=(2, 8000))
    score = special.expit(24 * (2 * true - 1 + 1.5 * male + rng.normal(size=8000)))
    df = pd.DataFrame({"cooking": true, "gender": np.where(male, "male", "female"), "p": score})
    advice = explain(df, score="p", **ASK).advice[0]
    cut, promised = re.search(r"(\S+) for male.*? to (\d+)% for male", advice).groups()
    assert 0.9999995 < float(cut) < 1
    recall = (score[(male == 1) & (true == 1)] >= float(cut)).mean()
    assert 100 * recall == pytest.approx(int(promised), abs=2.5)  # which is for half of the rows


def test_the_plot_says_if_it_leaves_groups_out():
    df = animals(3000).assign(g=np.arange(3000) % 12)
    ax = explain(df, truth="true", prediction="guess", group="g").plot()
    assert "for 8 of the 12 groups" in ax.figure.get_suptitle()


def test_mostly_missing_captions_are_searched_where_there_are_some():
    df = DF.assign(caption=DF["caption"].where(DF.index % 5 < 2))
    result = explain(df, score="score", captions="caption", **ASK)
    assert result.settings()["confirmed"][0]
    assert "rows with a missing value (captions" in said(result)


def test_classes_that_differ_only_in_case_are_warned_of():
    df = animals(600).replace("fox", "CAT")
    assert "If they are different classes" in " ".join(map(str, of_animals(df).warnings))


def test_crossed_groups_and_missing_labels():
    df = DF.assign(half=DF.index % 2, cooking=DF["cooking"].where(DF.index >= 50))
    result = explain(df, truth="cooking", prediction="prediction", group=["gender", "half"])
    assert result.rates().query("rate == 'accuracy'")["n"].sum() == result.nobs == 3950
    assert result.rates()["group"].iloc[0] == "female * half=0"
    assert "Dropped 50 of 4,000 rows" in said(result)


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        ({}, {}, "Give prediction"),
        ({}, {"prediction": "score"}, "holds fractions.*Give it as score"),
        ({}, {"prediction": "cooking"}, "is the truth"),
        ({}, {"prediction": DF["prediction"]}, "names of columns"),
        ({}, {"score": "score", "threshold": 2}, "gives every row one label"),
        ({}, {"score": "p_{}"}, "finds none for 0, 1"),
        ({}, {"prediction": "prediction", "positive": 2}, "no level 2"),
        ({}, {"prediction": "prediction", "covariates": "prediction"}, "model's output"),
        ({}, {"prediction": "prediction", "embeddings": "store"}, "Open a store"),
        ({"cooking": -100}, {"score": "score"}, "no label in any row"),
        ({"score": special.logit(DF["score"])}, {"score": "score"}, "not a probability.*threshold"),
        ({"score": np.nan}, {"score": "score"}, "no answer in any row"),
        ({}, {"score": "score", "margin": 2}, "margin, a proportion"),
        ({}, {"score": "score", "task": "labels"}, "task must be one of"),
        ({"cooking": DF["cooking"] + 1}, {"prediction": "prediction"}, "in the same way"),
        ({"cooking": DF["cooking"] * 2 - 1}, {"prediction": "prediction"}, "in the same way"),
        ({"cooking": DF["cooking"] + 1}, {"score": "score"}, "Say which class"),
        ({"cooking": ["1", "yes", "0", "no"] * 1000}, {"prediction": "prediction"}, "spelling"),
        ({"gender": "female"}, {"score": "score"}, "needs two levels"),
    ],
)
def test_mistakes_are_refused_by_name(changed, options, message):
    with pytest.raises(GapDecompError, match=message):
        explain(DF.assign(**changed), **ASK, **options)


def test_a_model_below_chance_is_warned_of():
    assert "less than chance" in said(
        explain(DF.assign(score=1 - DF["score"]), score="score", **ASK)
    )
    assert CLEAN.warnings == ()


def test_the_rates_stand_where_nothing_can_be_decomposed():
    for df in (DF.head(24), DF.assign(prediction=DF["cooking"])):
        result = explain(df, prediction="prediction", captions="caption", **ASK)
        assert set(result.tidy()["term"]) == {"recall", "false_alarm", "accuracy"}
        assert "was not decomposed" in said(result)
        assert "No settings were searched" in said(result)
        assert len(result.rates()) == 10
        assert result.findings[0][:30] in result.report()


@pytest.mark.parametrize("small", [5, 30])
def test_two_models_that_agree_on_a_small_group_are_not_said_to_differ_there(small):
    found = 0
    for seed in range(20):
        u = np.random.default_rng(seed).random(3000 + 2 * small)
        y = np.arange(len(u)) % 2
        df = pd.DataFrame({"y": y, "g": np.arange(len(u)) >= 3000})
        df = df.assign(p=np.where(u < 0.85, y, 1 - y), q=np.where(u < 0.9, y, 1 - y))
        changes = explain(df, truth="y", prediction=["p", "q"], group="g").changes()
        found += (changes["p_adjusted"] < 0.05).any()
    assert found <= 3  # one is due at most


def test_a_class_that_one_group_lacks_is_not_blamed_on_errors():
    cells = [
        ("a", "cat", 0.9),
        ("a", "dog", 0.9),
        ("a", "owl", 0.4),
        ("b", "cat", 0.9),
        ("b", "dog", 0.9),
    ]
    other = {"cat": "dog", "dog": "cat", "owl": "cat"}
    df = pd.concat(
        pd.DataFrame(
            {"g": g, "true": k, "guess": np.where(np.arange(1000) < 1000 * p, k, other[k])}
        )
        for g, k, p in cells
    )
    result = of_animals(df)
    assert "until 'b' has two or more images for each: 'recall of owl'" in said(result)
    assert "by errors within classes" not in said(result)
    assert not any("retrain" in text for text in result.advice)


def test_a_reference_without_the_class_is_named_and_one_without_weight_is_not_chosen():
    df = DF.assign(
        gender=DF["gender"].astype(str).mask(DF["cooking"].eq(0) & (DF.index > 500), "z")
    )
    ask = {"truth": "cooking", "score": "score", "group": "gender"}
    result = explain(df, **ask)
    assert result.reference == "z" and "until 'z' has two or more images" in said(result)
    assert result.gaps().iloc[0][["group", "versus", "rate"]].tolist() == [
        "male",
        "female",
        "recall",
    ]
    assert explain(df, weights=df["gender"] != "z", **ask).reference == "female"
    assert explain(DF[(DF["gender"] == "male") | (DF.index < 900)], **ask).reference == "female"


def test_a_setting_of_false_alarms_that_the_class_never_has_can_be_supplied():
    ask = {**ASK, "positive": 0, "captions": "caption"}
    result = explain(DF.assign(score=1 - DF["score"]), score="score", **ask)
    pool = gapdecomp.datasets.simulate_predictions(2000, rng=1)
    extra = gapdecomp.supplement(result, pool=pool, budget=40)
    assert extra.loc[extra["cooking"] == 1, "caption"].str.contains("grill").sum() == 20
    assert len(extra) == 40


def test_without_the_embed_extra_the_rates_and_the_images_are_still_given(monkeypatch, tmp_path):
    for module in ("torch", "open_clip", "transformers"):
        monkeypatch.setitem(sys.modules, module, None)
    vectors = gapdecomp.embed.Embeddings(DF["id"], np.ones((len(DF), 4)), "ViT-B-32:openai")
    images = dict.fromkeys(DF["id"], tmp_path / "absent.png")
    for source in ({"embeddings": vectors}, {"images": images}):
        result = explain(DF, prediction="prediction", **source, **ASK)
        assert result.findings == CLEAN.findings
        assert "needs the 'embed' extra" in said(result)


def test_the_result_pickles_and_gives_json():
    result = pickle.loads(pickle.dumps(explain(DF, score="score", captions="caption", **ASK)))
    tables = json.loads(result.to_json())["tables"]
    assert [row["finding"] for row in tables["Findings"]] == result.findings
    assert tables["Settings"][0]["confirmed"] is True


def test_the_command_runs_on_a_bare_csv_without_torch(tmp_path):
    DF[["cooking", "prediction", "gender"]].to_csv(tmp_path / "p.csv", index=False)
    code = (
        "import sys, atexit; from gapdecomp.cli import main; "
        "atexit.register(lambda: 'torch' in sys.modules and sys.stderr.write('torch')); main()"
    )
    flags = "--truth cooking --prediction prediction --group gender --out r.csv --report r.html"
    run = subprocess.run(
        [sys.executable, "-c", code, "explain", "p.csv", *flags.split(), "--reference", "female"],
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert CLEAN.findings[0] in " ".join(run.stdout.split())
    np.testing.assert_allclose(pd.read_csv(tmp_path / "r.csv")[NUMBERS], CLEAN.rates()[NUMBERS])
    assert CLEAN.findings[0] in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_on_waterbirds_the_first_finding_is_the_pair_of_gaps_that_accuracy_hides():
    df = gapdecomp.read_table(shared("data/predictions/waterbirds/predictions.csv"))
    first = explain(df, truth="y", prediction="pred_resnet_avg", group="place").findings[0]
    assert first.startswith("The model says y=1 less readily for place=0 than for place=1")
    assert "63.9% for place=0 against 95.8% for place=1" in first
    assert "1.6% for place=0 against 29.0% for place=1" in first


def test_on_utkface_the_mix_of_ages_is_separated_from_errors_within_them():
    df = gapdecomp.read_table(shared("data/utkface/labels.csv"))
    vectors = gapdecomp.embed.load(shared("data/utkface/siglip.npz")).align(df["id"])
    bands = ["0-9", "10-19", "20-34", "35-59", "60+"]
    df["band"] = pd.cut(df["age"], [-1, 9, 19, 34, 59, 200], labels=bands).astype(str)
    df["probe"] = cross_val_predict(LogisticRegression(), vectors, df["band"], cv=2)
    result = explain(df, truth="band", prediction="probe", group="race")
    df["correct"] = df["band"] == df["probe"]
    table = result.tidy().set_index(["group", "term"])
    for term, value in kitagawa(df, "correct", "band", "race", "Asian", "White").items():
        assert table.loc[("Asian", term), "estimate"] == pytest.approx(value)
    assert table.loc[("Asian", "prevalence"), "conf_low"] > 0
