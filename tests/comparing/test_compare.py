"""Paired differences between decompositions, against naive oracles and planted changes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import assert_same, said, shared, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import gapdecomp
from gapdecomp import GapDecompError, compare
from gapdecomp.inference import rates

DF = table(1200).assign(id=lambda df: [f"{i}.jpg" for i in df.index])
DF["new"] = (DF["y"] + 0.5 * DF["z"] + 0.4 * DF["g"] > 0.4).astype(int)
DF["third"] = (DF["y"] + 0.5 * DF["z"] + 0.2 * DF["g"] > 0.4).astype(int)


def fit(outcome="hit", data=DF, **options):
    return gapdecomp.decompose(f"{outcome} ~ d | g", data, **options)


def pair(second, first=None):
    return compare({"a": first or fit(), "b": second})


def cautions(result):
    return " ".join(map(str, result.warnings))


def assert_same_estimates(change, direct):
    """A score limit lies within z² rows of a group of the t interval's, which ``direct`` has."""
    ours, theirs = change.tidy(), direct.tidy()
    numbers = ["estimate", "std_error"]
    np.testing.assert_allclose(ours[numbers], theirs[numbers], rtol=0, atol=1e-9)
    limits = ["conf_low", "conf_high"]
    np.testing.assert_allclose(ours[limits], theirs[limits], rtol=0, atol=3.84 / (change.nobs / 2))


def score_limits(*cells):
    """Tango's, for a mean of paired differences less any other's, by constrained likelihood."""
    values = np.array([-1, 0, 1])
    signed = zip((1, -1), cells, strict=False)
    counts = [(sign * np.c_[own] == values).sum(axis=0) + 1e-7 for sign, own in signed]

    def constrained(tilt):
        mean = variance = 0
        for own in counts:
            slopes = tilt * values + abs(tilt)
            scale = optimize.brentq(
                lambda c, own=own, slopes=slopes: (own / (c + slopes)).sum() - 1,
                1e-9,
                2 * own.sum(),
                xtol=1e-18,
            )
            chances = own / (scale + slopes)
            mean += chances @ values
            variance += (chances @ values**2 - (chances @ values) ** 2) / own.sum()
        return mean, variance

    def beyond(tilt):
        mean, variance = constrained(tilt)
        return (mean - constrained(0)[0]) ** 2 - stats.chi2.ppf(0.95, 1) * variance

    ends = (side * 2 * sum(map(len, cells)) for side in (1, -1))
    return [constrained(optimize.brentq(beyond, 0, end))[0] for end in ends]


def paired_mean(differences):
    return [differences.mean(), differences.std(ddof=0) / np.sqrt(len(differences))]


def assert_matches_paired_means(result, difference, group, has_class, labels):
    """Every row of ``by_group()`` is a mean of differences, or a gap between two such means."""
    found = result.by_group().set_index(["term", "group"])
    scopes = {
        "outcome": difference,
        "recall": difference[has_class],
        "false_alarm": -difference[~has_class],
    }
    for term, values in scopes.items():
        one, zero = (paired_mean(values[group == level]) for level in labels)
        expected = [one, zero, [one[0] - zero[0], np.hypot(one[1], zero[1])]]
        own = found.loc[[term]]
        np.testing.assert_allclose(own[["estimate", "std_error"]], expected, atol=1e-12)
        one, zero = (values[group == level] for level in labels)
        limits = np.array([score_limits(one), score_limits(zero), score_limits(one, zero)])
        misses = np.abs(own[["conf_low", "conf_high"]].to_numpy() - limits)
        assert (misses < 0.03 * np.diff(limits)).all()


def test_the_groups_changes_are_paired_means():
    result = pair(fit("new", covariates="x"), fit(covariates="x"))
    assert_matches_paired_means(result, DF["new"] - DF["hit"], DF["g"], DF["d"] == 1, (1, 0))
    assert list(result.tidy()) == ["model", *fit().tidy()]
    assert "1,200, all shared; matched by id" in said(result)


def test_two_captioners_on_coco():
    folder = shared("data/predictions/coco_captioners")
    df = pd.read_csv(folder / "labels.csv.gz")
    df = df.merge(pd.read_csv(folder / "predicted_captions.csv.gz"))
    results = {}
    for model in ("baseline_ft", "equalizer"):
        df[model] = (df[model].str.contains("kitchen") == df["list_kitchen"]).astype(int)
        shuffled = df.sample(frac=1, random_state=len(model))
        results[model] = gapdecomp.decompose(
            f"{model} ~ list_kitchen | gender", shuffled, id="image_id"
        )
    result = compare(results)
    df["change"] = df["equalizer"] - df["baseline_ft"]
    kitchen = df["list_kitchen"] == 1
    assert_matches_paired_means(result, df["change"], df["gender"], kitchen, ("woman", "man"))
    # Without covariates the components are linear in the outcome.
    assert_same_estimates(result, gapdecomp.decompose("change ~ list_kitchen | gender", df))
    recall = result.by_group().query("term == 'recall'")["before"]
    assert list(recall.round(3))[:2] == [0.585, 0.660]
    assert result.nobs == 10_840


def test_clusters_and_weights_give_the_jackknife_of_the_differences():
    def change(own):
        model = sm.WLS(own["new"] - own["hit"], sm.add_constant(own["g"]), weights=own["w"])
        return model.fit().params["g"]

    df = DF.assign(person=DF["person"] % 30)
    options = {"cluster": "person", "weights": "w"}
    total = pair(fit("new", df, **options), fit("hit", df, **options)).tidy().iloc[0]
    without = [change(df[df["person"] != person]) - change(df) for person in range(30)]
    assert total["estimate"] == pytest.approx(change(df))
    assert total["std_error"] == pytest.approx(np.linalg.norm(without))


@settings(max_examples=8)
@given(st.integers(500, 1200), st.integers(0, 400), st.integers(0, 99))
def test_rows_that_one_fit_lacks_count_for_the_other_alone(stop, start, seed):
    first = DF[:stop]
    second = DF[start:].sample(frac=1, random_state=seed)
    result = pair(fit("new", second), fit("hit", first))

    def pull(rows, outcome):
        by_group = rows.groupby("g")[outcome]
        centred = rows[outcome] - by_group.transform("mean")
        return (2 * rows["g"] - 1) * centred / by_group.transform("size")

    error = np.linalg.norm(pull(second, "new").sub(pull(first, "hit"), fill_value=0))
    assert result.tidy()["std_error"][0] == pytest.approx(error)
    assert f"shares {stop - start:,} with" in said(result) or (start, stop) == (0, 1200)
    assert result.nobs == 1200


def test_changes_add_up_and_follow_the_order_of_the_models():
    a, b, c = (fit(name, covariates="x", repeats=2) for name in ("hit", "new", "third"))
    result = compare({"a": a, "b": b, "c": c})
    assert_same_estimates(pair(b, a), b.estimates - a.estimates)
    np.testing.assert_allclose(pair(a, b).params, -pair(b, a).params)
    covariance = result.cov_params()
    both = ["b: effect", "c: effect"]
    variance = np.array([-1, 1]) @ covariance.loc[both, both] @ np.array([-1, 1])
    assert variance == pytest.approx(pair(c, b).cov_params().loc[both[0], both[0]])
    assert list(result.conf_int().index) == list(result.params.index)

    totals = result.tidy().query("term == 'total'")["p_value"]
    adjusted = result.verdicts().query("term == 'outcome'")["p_adjusted"]
    np.testing.assert_allclose(adjusted, multipletests(totals, method="holm")[1])
    assert "allow for making 2 comparisons" in said(result)


def test_a_model_does_not_differ_from_itself():
    result = pair(fit(covariates="x", data=DF.copy()), fit(covariates="x"))
    assert (result.tidy()[["estimate", "std_error"]] == 0).all(axis=None)
    assert not (result.tidy()["p_value"] < 0.999).any()
    assert set(result.verdicts()["verdict"]) == {"unclear"}


def planted(before, after, *, errors=False):
    """Two models with exactly these accuracies, as (group 1, group 0)."""
    index = np.arange(4000)
    df = pd.DataFrame({"id": index, "g": index % 2, "d": index // 2 % 2})
    rank = index // 4 / 1000
    results = {}
    for label, (one, zero) in {"a": before, "b": after}.items():
        right = rank < np.where(df["g"], one, zero)
        data = df.assign(y=(right != errors).astype(int))
        results[label] = fit("y", data, correct_value=int(not errors))
    return compare(results)


@pytest.mark.parametrize("errors", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "verdict", "down", "words"),
    [
        ((0.6, 0.9), (0.8, 0.9), "narrowed", False, "no clear change for g=0"),
        ((0.6, 0.9), (0.6, 0.7), "narrowed", True, "This is levelling down: the group that was"),
        ((0.9, 0.6), (0.75, 0.7), "narrowed", True, "lost more than the other gained"),
        ((0.9, 0.6), (0.85, 0.8), "narrowed", False, "fell by 0.05 for g=1"),
        ((0.6, 0.9), (0.5, 0.6), "narrowed", True, "Both groups are worse off"),
        ((0.8, 0.9), (0.6, 0.9), "widened", False, "widened, from"),
        ((0.801, 0.8), (0.6, 0.8), "widened", False, "widened, from"),
        ((0.7, 0.8), (0.9, 0.8), "reversed", False, "reversed, from"),
        ((0.7, 0.8), (0.7, 0.6), "reversed", True, "was ahead (g=0)"),
        ((0.79, 0.8), (0.809, 0.8), "shifted", False, "but not whether the gap is smaller"),
        ((0.7, 0.8), (0.6, 0.701), "unclear", False, "within sampling error"),
    ],
)
def test_verdicts_on_planted_changes(before, after, verdict, down, words, errors):
    result = planted(before, after, errors=errors)
    assert result.verdicts()["levelling_down"][0] == down
    assert result.verdicts()["verdict"][0] == verdict
    assert words in said(result)
    assert ("levelling down" in said(result)) == result.verdicts()["levelling_down"].any()
    if verdict == "narrowed":  # recall and false alarms move with accuracy
        assert list(result.verdicts()["levelling_down"]) == [down] * 3


THREE = DF.assign(g=np.where(DF.index % 3, DF["g"], 2))
FLIPPED = DF.assign(d=DF["d"].where(DF.index != 7, 1 - DF["d"]))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda: fit(focal=0), "'a' and 'b': their directions differ"),
        (lambda: fit(data=THREE, focal=2, reference=0), "their groups differ"),
        (lambda: gapdecomp.decompose("hit ~ d | q", DF), "their groups differ"),
        (lambda: gapdecomp.decompose("hit ~ q | g", DF), "classes differ"),
        (lambda: fit(data=FLIPPED), "class d differs in 1 shared row.*7.jpg"),
        (lambda: fit(data=DF.assign(d=1 - DF["d"])), "class d differs in 1,200"),
        (lambda: fit(untreated_outcome=1), "terms differ"),
        (lambda: fit(correct_value=0), "codings differ"),
        (lambda: fit("y"), "not 0/1"),
        (lambda: fit(cluster="person"), "'a', 'b'. Only some"),
        (lambda: fit(data=DF.assign(id="x/" + DF["id"])), "share no row.*'x/"),
        (lambda: fit(data=DF.assign(id=DF["id"].to_numpy()[::-1])), "g differs between them"),
        (
            lambda: fit(data=DF.assign(id=DF["person"])),
            "Only some of these estimates are clustered",
        ),
        (lambda: fit(data=DF.drop(columns="id")), "cannot be matched"),
        (lambda: gapdecomp.audit("y | g", DF), "'b' is of type Audit"),
        (lambda: fit().tidy(), "not the result of an analysis"),
    ],
)
def test_fits_that_cannot_be_subtracted_are_refused(second, message):
    with pytest.raises(GapDecompError, match=message):
        pair(second())


def test_other_refusals():
    one = fit()
    for results, message in [
        ([one, one], "dict of labelled results"),
        ({"a": one}, "at least 2"),
        ({1: one, "1": one}, "differ as text"),
        ({"a": fit(conditional_on="q"), "b": fit(conditional_on="place")}, "conditions differ"),
    ]:
        with pytest.raises(GapDecompError, match=message):
            compare(results)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda: fit("new", weights="w"), "different weights (none against w)"),
        (lambda: fit("new", covariates="x"), "different covariates (only one has 'x')"),
        (lambda: fit("new", DF.assign(new=DF["new"].where(DF.index > 2))), "b: Dropped 3"),
    ],
)
def test_what_clouds_a_comparison_is_warned_of(second, message):
    assert pair(fit("new")).warnings == ()
    result = second()
    with pytest.warns(gapdecomp.GapDecompWarning) as issued:
        change = pair(result)
    assert message in cautions(change)
    assert len(issued) == len(change.warnings)
    assert message in said(change)


@pytest.mark.parametrize("outcome", ["wrong", "said"])
def test_an_outcome_that_marks_errors_or_is_the_prediction_is_refused(outcome):
    df = DF.assign(right=DF.index % 10 > 0, wrong=DF.index % 10 == 0)
    df["said"] = df["d"].where(df["right"], 1 - df["d"])
    for first in (fit(outcome, df), fit("right", df)):
        with pytest.raises(GapDecompError, match="far below chance.*correct_value=0"):
            pair(fit(outcome, df), first)
    for value, alarms in {0: 0.1, 1: 0.9}.items():
        stated = fit(outcome, df, correct_value=value)
        found = pair(stated, stated).by_group().query("term == 'false_alarm'")["after"][:2]
        np.testing.assert_allclose(found, alarms, atol=0.04)


def test_a_low_recall_is_not_taken_for_an_outcome_that_marks_errors():
    timid = fit("y", DF.assign(y=(DF["d"] == 0) ^ (DF.index % 10 == 0)))
    assert pair(timid).by_group().query("term == 'recall'")["after"].max() < 0.2


def test_a_mirrored_rate_is_listed_but_not_told_again(monkeypatch):
    added = rates.Rate("specificity", "specificity", (rates.TRUE_NEGATIVE,), rates.WITHOUT_CLASS)
    monkeypatch.setattr(rates, "RATES", (*rates.RATES, added))
    result = pair(fit("new"))
    assert "specificity" in set(result.verdicts()["term"])
    prose = " ".join(result.summary().sentences)
    assert "false-alarm" in prose and "specificity" not in prose


@pytest.mark.parametrize(("gained", "lost"), [(0, 0), (1, 0), (5, 0), (8, 2), (1, 3), (15, 40)])
def test_few_disagreements_have_tangos_interval_and_mcnemars_test(gained, lost):
    """They are all among one group's 500 images of the class."""
    df = pd.DataFrame({"id": range(2000), "g": np.repeat([1, 0], 1000)})
    df = df.assign(d=df["id"] % 2, a=df["id"] % 10 != 0)
    df["a"] &= ~df["id"].isin(range(1, 2 * gained, 2))
    df["b"] = (df["id"] % 10 != 0) & ~df["id"].isin(range(501, 501 + 2 * lost, 2))
    result = pair(fit("b", df), fit("a", df))
    assert_matches_paired_means(result, 1 * df["b"] - df["a"], df["g"], df["d"] == 1, (1, 0))
    if gained != lost:
        test = mcnemar([[0, gained], [lost, 0]], exact=False, correction=False)
        found = result.by_group().query("term == 'recall'")["p_value"].iloc[0]
        assert stats.norm.isf(found / 2) == pytest.approx(test.statistic**0.5, rel=0.03)

    # Beside a smaller group the gap allows for that group's longer step, and so errs wide.
    df = df[:1400]
    table = pair(fit("b", df), fit("a", df)).by_group().query("term == 'recall'")
    change = (1 * df["b"] - df["a"])[df["d"] == 1]
    low, high = score_limits(change[:500], change[500:])
    assert table["conf_low"].iloc[2] < low and table["conf_high"].iloc[2] > high


@pytest.mark.parametrize("copies", [1, 3])
def test_changes_cover_where_two_models_seldom_disagree(copies):
    """The second model mends about two rows in each group, all with the class."""
    index = np.arange(400)
    df = pd.DataFrame({"id": index, "g": index % 2, "d": index // 2 % 2})
    gain = np.array([0.01, 0.03])
    truth = [0.01, 0, 0, 0.01, 0, 0.015, 0.005, 0.01, 0.03, 0.01, 0.02, 0, 0, 0]
    covered = []
    for seed in range(30):
        u = np.random.default_rng(seed).random(len(df))
        data = df.assign(a=u < 0.7, b=u < 0.7 + df["d"] * gain[df["g"]]).loc[index.repeat(copies)]
        result = pair(fit("b", data), fit("a", data))
        table = pd.concat([result.tidy(), result.by_group()])
        covered.append((table["conf_low"] <= truth) & (truth <= table["conf_high"]))
    assert np.sum(covered, axis=0).min() >= 26  # Wald's would miss a recall's in 37% of runs


def test_a_change_stays_within_what_is_possible():
    index = np.arange(80)
    df = pd.DataFrame({"id": index, "g": index % 2, "d": index // 2 % 2})
    df = df.assign(a=(df["d"] == 0) | (index < 4), b=index > 3)
    table = pair(fit("b", df), fit("a", df)).by_group().query("group != 'difference'")
    assert table["estimate"].max() == pytest.approx(0.9)
    assert table["conf_high"].max() == 1


def test_a_bootstrap_changes_only_the_models_own_errors():
    drawn = fit("new", bootstrap=50)
    assert_same(pair(drawn), pair(fit("new")))
    own = pair(drawn).by_model().query("model == 'b'")
    np.testing.assert_array_equal(own["conf_low"], drawn.tidy()["conf_low"])


def test_rates_and_settings_are_there_if_the_fits_have_them():
    def terms(first, second, **options):
        return set(pair(fit(second, **options), fit(first, **options)).by_group()["term"])

    assert terms("y", "z") == {"outcome"}
    assert terms("hit", "new", untreated_outcome=1) == {"outcome", "recall"}
    a, b = (fit(name, settings="place") for name in ("hit", "new"))
    of_change = fit("change", DF.assign(change=DF["new"] - DF["hit"]), settings="place")
    found = pair(b, a).by_setting().drop(columns="model")
    expected = of_change.by_setting().query("group == 'difference'").drop(columns="group")
    numbers = ["term", "estimate", "std_error"]
    pd.testing.assert_frame_equal(found[numbers], expected[numbers])
    with pytest.raises(GapDecompError, match="same settings"):
        pair(b).by_setting()


def test_every_output_keeps_labels_as_text():
    label = r"<i>$\new_1$ & 5%"
    result = compare({"a": fit(settings="place"), label: fit("new", settings="place")})
    result = pickle.loads(pickle.dumps(result))
    page = result.report()
    assert "<i>" not in page and page.count("<img") == 3
    assert r"\$\textbackslash{}new\_1\$ \& 5\% & total" in result.to_latex()
    content = json.loads(result.to_json())
    assert content["terms"][0]["model"] == content["tables"]["Verdicts"][0]["model"] == label
    marks = result.plot(kind="groups").collections[-1].get_offsets()[:, 0]
    np.testing.assert_allclose(marks, result.by_group()["estimate"])


def test_a_class_with_many_levels():
    def of(outcome, data=DF, **options):
        return gapdecomp.decompose(f"{outcome} ~ place | g", data, **options)

    reordered = DF.assign(place=pd.Categorical(DF["place"], ["park", "farm", "home"]))
    result = pair(of("new", reordered), of("hit"))
    assert_same_estimates(result, of("change", DF.assign(change=DF["new"] - DF["hit"])))
    assert set(result.by_group()["term"]) == {"outcome"}
    adjusted = pair(of("new", covariates="x"), of("hit", covariates="x"))
    assert "covariates" not in cautions(adjusted) and "gapdecomp's own" in said(adjusted)
    for first, second in [
        (of("hit", untreated="farm"), of("new", untreated="home")),
        (of("hit"), of("new", DF.replace("farm", "field"))),
    ]:
        with pytest.raises(GapDecompError, match="classes differ"):
            pair(second, first)


def test_several_groups_are_compared_one_at_a_time():
    a, b = (gapdecomp.decompose_groups(f"{y} ~ d | place", DF) for y in ("hit", "new"))
    with pytest.raises(GapDecompError, match=r"result\[group\]"):
        pair(b, a)
    group = next(iter(a))
    data = DF.assign(change=DF["new"] - DF["hit"])
    direct = gapdecomp.decompose("change ~ d | place", data, focal=group, reference=a.reference)
    assert_same_estimates(pair(b[group], a[group]), direct)


def test_each_models_own_intervals_allow_for_few_errors():
    rare = fit("y", DF.assign(y=DF.index % 300 > 0))
    own = pair(rare).by_model().query("model == 'b'")
    np.testing.assert_allclose(own[["conf_low", "conf_high"]], rare.conf_int())
