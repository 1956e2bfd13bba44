"""A class with many levels: against the binary path, Kitagawa, a naive oracle and the truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, said, shared, table
from hypothesis import given, settings
from hypothesis import strategies as st
from many import World, kitagawa
from matplotlib.figure import Figure
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import gapdecomp
from gapdecomp import GapDecompError, decompose
from gapdecomp.errors import IdentificationError, LimitError

F = "y ~ k | g"
WORLD = World(4)
DF = WORLD.draw(4000)
PAIR = table(1200)
LEARNERS = {"outcome_model": LinearRegression(), "propensity_model": LogisticRegression()}


def kinds(result):
    return {type(warning) for warning in result.warnings}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"covariates": "x + z + place"},
        {"covariates": "x + z", "weights": "w", "cluster": "person", "repeats": 2},
        {"covariates": "x", "cluster": "person", "trim": 0.2},
        {"covariates": "x", "bootstrap": 30, "interval": "bca"},
        {"covariates": "x", "bootstrap": 30, "refit": False},
        {"covariates": "x", "untreated_outcome": 1},
        {"covariates": "x + z", **LEARNERS},
    ],
)
def test_two_arms_through_the_general_path_equal_the_binary_one(options):
    binary = decompose("hit ~ d | g", PAIR, **options)
    general = decompose("hit ~ C(d) | g", PAIR, untreated=0, **options)
    assert isinstance(general, gapdecomp.ClassDecomposition)
    assert_same(binary, general, 1e-12)
    pd.testing.assert_frame_equal(binary.by_class(), general.by_class(), atol=1e-12)
    pd.testing.assert_frame_equal(binary.interventions(), general.interventions(), atol=1e-12)
    rates = [
        r.rates().sort_values(["class", "group"], ignore_index=True) for r in (binary, general)
    ]
    pd.testing.assert_frame_equal(*rates, atol=1e-6)


def test_without_an_untreated_level_effect_holds_the_baseline():
    binary = decompose("y ~ d | g", PAIR, covariates="x").params
    general = decompose("y ~ C(d) | g", PAIR, covariates="x").params
    assert list(general.index) == ["total", "prevalence", "effect", "selection"]
    assert general["effect"] == pytest.approx(binary["baseline"] + binary["effect"], abs=1e-6)


@settings(max_examples=15)
@given(st.integers(3, 8), st.integers(0, 999), st.sampled_from([None, "w"]))
def test_without_covariates_many_arms_are_kitagawas(classes, seed, weights):
    df = World(classes, seed=seed).draw(400 * classes, seed)
    result = decompose(F, df, weights=weights, min_cell=2)
    for term, value in kitagawa(df, "y", "k", "g", "g01", "g00", weights).items():
        assert result.params[term] == pytest.approx(value, abs=1e-12)
    assert result.params["selection"] == 0
    assert "zero by assumption" in said(result)


def test_the_estimates_and_errors_are_the_one_step_estimators():
    result = decompose(F, DF, covariates="place + z", weights="w")
    fitted = result.fit.predictions()
    levels = sorted(DF["k"].unique())
    potential = {}
    for g, own in DF.groupby("g"):
        for k in levels:
            p, m = (
                fitted.loc[own["id"], f"{n}[{k}]"].to_numpy() for n in ("propensity", "outcome")
            )
            inverse = (own["k"] == k) / np.clip(p, 0.01, 0.99)
            score = m + inverse * (own["y"] - m) / np.average(inverse, weights=own["w"])
            potential[g, k] = score, np.average(score, weights=own["w"])
    focal = DF[DF["g"] == "g01"]
    reference = DF[DF["g"] == "g00"]
    share = {k: np.average(focal["k"] == k, weights=focal["w"]) for k in levels}
    gap = {k: potential["g01", k][1] - potential["g00", k][1] for k in levels}
    sides = [
        (focal, sum(share[k] * potential["g01", k][0] for k in levels) + focal["k"].map(gap)),
        (reference, sum(share[k] * potential["g00", k][0] for k in levels)),
    ]
    variance = sum(
        ((own["w"] / own["w"].sum() * (v - np.average(v, weights=own["w"]))) ** 2).sum()
        for own, v in sides
    )
    effect = result.tidy().set_index("term").loc["effect"]
    assert effect["estimate"] == pytest.approx(sum(share[k] * gap[k] for k in levels), abs=1e-12)
    assert effect["std_error"] == pytest.approx(np.sqrt(variance), rel=1e-9)


@pytest.mark.parametrize(
    ("world", "options"),
    [
        (WORLD, {}),
        (World(10, seed=1), {"weights": "w"}),
        (World(4, selection=0), {}),
        (World(4, alike=True), {}),
        (WORLD, {"untreated": "c00"}),
        (WORLD, {"propensity_model": DecisionTreeClassifier(max_depth=3, min_samples_leaf=200)}),
    ],
)
def test_the_true_components_are_recovered(world, options):
    found = decompose(F, world.draw(40_000), covariates="place", **options).tidy().set_index("term")
    truth = world.truth(untreated="untreated" in options)
    assert list(found.index) == list(truth.index)
    assert (abs(found["estimate"] - truth) < 3.5 * found["std_error"]).all()


def test_the_search_finds_a_step_that_linear_models_miss():
    rng = np.random.default_rng(0)
    n = 20_000
    g, x = rng.integers(2, size=n), rng.normal(size=n)
    step = (x > 0.8) * 1
    scores = np.c_[0 * x, 0 * x, 2.0 * step * g, -1.0 * step]
    k = (rng.random((n, 1)) > softmax(scores, axis=1).cumsum(axis=1)).sum(axis=1)
    df = pd.DataFrame({"g": g, "x": x, "k": k, "y": 2 * step + rng.normal(size=n)})
    # The class has no effect, so no class's potential outcome differs and effect is zero.
    searched, plain = (
        decompose("y ~ C(k) | g", df, covariates="x", search=search) for search in (True, False)
    )
    assert searched.added_terms[0].startswith(("x > 0.79", "x > 0.8"))
    assert searched.by_class()["statistic"][lambda s: s.index % 3 == 1].abs().max() < 3.5
    assert plain.by_class()["statistic"][lambda s: s.index % 3 == 1].abs().max() > 3.5
    assert decompose(F, DF, covariates="z").added_terms == ()


def test_sampling_on_a_class_makes_the_models_weighted():
    df = WORLD.draw(60_000)
    df = df[(df["k"] != "c01") | (df["id"] % 5 == 0)]
    result = decompose(F, df, covariates="place", weights=np.where(df["k"] == "c01", 5, 1))
    assert "fitted under the weights" in said(result)
    assert (abs(result.params - WORLD.truth()) < 3.5 * result.estimates.errors).all()


@pytest.mark.parametrize("options", [{"refit": True}, {**LEARNERS}])
def test_both_bootstraps_agree_with_the_analytic_errors(options):
    models = {name: value for name, value in options.items() if name != "refit"}
    df = DF.head(2000)
    analytic = decompose(F, df, covariates="place", **models)
    drawn = decompose(F, df, covariates="place", bootstrap=200, **options)
    np.testing.assert_allclose(drawn.params, analytic.params)
    np.testing.assert_allclose(drawn.estimates.errors, analytic.estimates.errors, rtol=0.2)
    assert ("refitting" in said(drawn)) == options.get("refit", False)


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    once = decompose(F, DF)
    thrice = decompose(F, pd.concat([DF] * 3, ignore_index=True), cluster="id")
    np.testing.assert_allclose(thrice.estimates.errors, once.estimates.errors, rtol=0.01)


@settings(max_examples=8)
@given(st.permutations(["a", "b", "c", "d"]))
def test_the_parts_add_up_whatever_the_classes_are_called(names):
    renamed = DF.assign(k=DF["k"].map(dict(zip(sorted(set(DF["k"])), names, strict=True))))
    result = decompose(F, renamed, covariates="place")
    sums = result.by_class().groupby("term")["estimate"].sum()
    np.testing.assert_allclose(sums, result.params[sums.index], atol=1e-12)
    assert sums.sum() == pytest.approx(result.params["total"])
    # Only the folds differ.
    np.testing.assert_allclose(
        result.params, decompose(F, DF, covariates="place").params, atol=0.004
    )


def test_rates_are_each_classs_own():
    rates = decompose(F, DF, untreated="c02").rates().set_index(["class", "group"])
    means = DF.groupby(["k", "g"])["y"].agg(["mean", "size"]).loc[rates.index]
    alarms = rates["rate"] == "false_alarm"
    assert list(rates.index[alarms]) == [("c02", "g01"), ("c02", "g00")]
    np.testing.assert_allclose(
        rates["estimate"], np.where(alarms, 1 - means["mean"], means["mean"])
    )
    assert list(rates["n"]) == list(means["size"])
    missed = decompose(F, DF.assign(y=1 - DF["y"]), untreated="c02", correct_value=0).rates()
    np.testing.assert_allclose(missed["estimate"], rates["estimate"])


def test_an_outcome_far_from_zero_keeps_its_levels():
    far = decompose(F, DF.assign(y=DF["y"] + 1e9), covariates="z")
    near = decompose(F, DF.assign(y=DF["y"] + 2), covariates="z")
    assert_same(far, near, 1e-7)
    np.testing.assert_allclose(
        far.rates()["estimate"] - 1e9, near.rates()["estimate"] - 2, atol=1e-6
    )


def relabelled(**rows):
    """Each new class takes this many rows of the reference and of the focal group."""
    df = DF.copy()
    places = [iter(df.index[df["g"] == g]) for g in ("g00", "g01")]
    for name, counts in rows.items():
        for own, count in zip(places, counts, strict=True):
            df.loc[[next(own) for _ in range(count)], "k"] = name
    return df


def test_thin_classes_are_pooled_and_named():
    df = relabelled(wok=(4, 12), spit=(9, 3))
    result = decompose(F, df, covariates="place")
    assert result.pooled == ("spit", "wok")
    assert "'wok', 'spit' form the class (pooled)" in said(result)
    by_hand = decompose(F, df.replace({"k": {"wok": "z", "spit": "z"}}), covariates="place")
    columns = ["estimate", "std_error"]
    pd.testing.assert_frame_equal(result.tidy()[columns], by_hand.tidy()[columns])
    assert decompose(F, df, min_cell=3).pooled == ()


@pytest.mark.parametrize("accuracy", [0, 1])
def test_the_intervals_hold_whatever_a_group_would_score_in_a_class_that_it_lacks(accuracy):
    """The reference group has no wok, so its accuracy there may be anything."""
    shares = pd.DataFrame(
        {"pan": [0.5, 0.4], "pot": [0.499, 0.4], "spit": 0.001, "wok": [0, 0.199]}
    )
    counts = (20_000 * shares).round().astype(int).stack()
    df = counts.index.repeat(counts).to_frame(index=False, name=["g", "k"])
    df["y"] = 1 * (df.index % 5 > 0)
    result = decompose(F, df)
    prevalence = 0.199 * (accuracy - 0.8)
    limits = result.conf_int()
    assert limits.conf_low["prevalence"] < prevalence < limits.conf_high["prevalence"]
    assert limits.conf_low["effect"] < -prevalence < limits.conf_high["effect"]
    assert np.ptp(limits.loc["total"]) < 0.02
    assert not result.warnings


def test_a_few_stray_rows_hardly_widen_the_intervals():
    df = relabelled(wok=(6, 6), spit=(6, 6))
    by_hand = decompose(F, df.replace({"k": {"wok": "z", "spit": "z"}}))
    pd.testing.assert_frame_equal(decompose(F, df).conf_int(), by_hand.conf_int())


def test_a_class_in_few_clusters_or_with_no_weight_is_thin():
    df = relabelled(wok=(30, 30), spit=(30, 30))
    rare = df["k"].isin(["wok", "spit"])
    people = df["person"].where(~rare, df.groupby(["k", "g"]).ngroup() * -3 - df["id"] % 3)
    assert decompose(F, df, cluster=people).pooled == ("spit", "wok")
    assert decompose(F, df, weights=np.where(rare & (df["id"] % 5 > 0), 0, 1)).pooled


def test_covariates_that_reveal_a_class_are_warned_of():
    leaky = DF.assign(score=(DF["k"] == "c02") * 4 + DF["z"])
    assert "reveal the class k (k = c02 in" in said(decompose(F, leaky, covariates="score"))
    assert kinds(decompose(F, DF, covariates="place + z")) == set()


def test_a_setting_that_lacks_a_class_is_named():
    df = DF[~((DF["g"] == "g01") & (DF["k"] == "c01") & (DF["z"] > 0.8))]
    assert "g01 has no row with k = c01" in said(decompose(F, df, covariates="z", search=False))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (F, {"conditional_on": "z"}, "conditional_on cannot be combined with the many classes"),
        (F, {"nuisance": DF}, "nuisance cannot be combined with the many classes"),
        (
            F,
            {"method": "parametric"},
            "method='parametric' cannot be combined with the many classes",
        ),
        (F, {"untreated_outcome": 1}, "untreated_outcome needs untreated"),
        (F, {"untreated": "none"}, "no level 'none'"),
        (F, {"min_cell": 1}, "min_cell must be"),
        (F, {"covariates": "k"}, "'k' is the treatment"),
        ("y ~ number | g", {}, r"write C\(number\)"),
        ("y ~ number | g", {"untreated": 0}, r"write C\(number\)"),
        ("y ~ digits | g", {}, r"write C\(digits\)"),
        ("y ~ answer | g", {}, r"write C\(answer\)"),
        ("y ~ C(id) | g", {}, "one class left"),
        ("y ~ C(one) | g", {}, "only one level"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(formula, options, message):
    number = DF["k"].str[1:].astype(int)
    answer = np.array(["yes", "no", "yse", "no"])[number]
    df = DF.assign(number=number, digits=number.astype(str), answer=answer, one="a")
    with pytest.raises(GapDecompError, match=message):
        decompose(formula, df, **options)


def test_numbers_and_categories_can_be_classes():
    number = DF["k"].str[1:].astype(int)
    assert_same(decompose("y ~ C(k) | g", DF.assign(k=number)), decompose(F, DF))
    assert_same(decompose(F, DF.assign(k=pd.Categorical(number))), decompose(F, DF))


def test_a_third_category_in_other_groups_leaves_a_class_binary():
    df = PAIR.assign(g=np.where(PAIR.index < 50, 2, PAIR["g"]))
    odd = df.assign(d=pd.Categorical(np.where(df["g"] == 2, 2, df["d"])))
    pair = {"focal": 1, "reference": 0}
    assert_same(decompose("y ~ d | g", odd, **pair), decompose("y ~ d | g", df, **pair))


def test_an_untreated_level_that_a_group_lacks_is_refused():
    with pytest.raises(IdentificationError, match=r"g00 has no rows with k = wok"):
        decompose(F, relabelled(wok=(0, 50)), untreated="wok")


def test_a_fixed_untreated_outcome_may_be_missing():
    blank = DF.assign(y=DF["y"].where(DF["k"] != "c02"))
    result = decompose(F, blank, untreated="c02", untreated_outcome=1, covariates="place")
    filled = decompose(F, blank.fillna({"y": 1}), untreated="c02", covariates="place")
    np.testing.assert_allclose(result.params, filled.params.drop("baseline"))
    assert "c02" not in set(result.rates()["class"])


@pytest.mark.parametrize(
    ("rows", "classes", "columns", "message"),
    [
        (12_040, 301, 0, "Classes of 'k', after pooling: 301"),
        (200_200, 100, 0, "Rows times classes"),
        (4000, 100, 201, "Classes times covariate columns"),
    ],
)
def test_limits(rows, classes, columns, message):
    df = pd.DataFrame({"y": np.arange(rows) % 7, "k": np.arange(rows) // 2 % classes})
    with pytest.raises(LimitError, match=message):
        vectors = np.ones((rows, columns)) if columns else None
        decompose("y ~ C(k) | g", df.assign(g=df.index % 2), covariates=vectors)


def test_every_view_works_or_is_refused_by_name():
    hostile = DF.assign(k=DF["k"].replace({"c00": "<b>$x_", "c01": "=1+1"}))
    result = pickle.loads(pickle.dumps(decompose(F, hostile, covariates="place")))
    for view in ("by_error", "by_setting", "among_treated", "drivers"):
        with pytest.raises(GapDecompError, match=rf"{view}\(\) is for a class that is present"):
            getattr(result, view)()
    with pytest.raises(GapDecompError, match="With many classes, kind"):
        result.plot(Figure().subplots(), kind="overlap")
    page = result.report()
    assert "<b>$x_" not in page
    assert page.count("<img") == 4
    assert "gapdecomp's own" in said(result)
    balance = result.balance()
    assert balance["after"].abs().max() < balance["before"].abs().max() / 3
    shares = result.by_group().query("term == 'share'").set_index(["group", "class"])["estimate"]
    expected = hostile.groupby("g")["k"].value_counts(normalize=True)
    np.testing.assert_allclose(shares, expected[shares.index])


def test_min_cell_does_nothing_for_a_binary_class():
    assert gapdecomp.errors.UnusedOptionWarning in kinds(decompose("y ~ d | g", DF, min_cell=30))


def test_dollar_streets_scores_by_income_with_the_topic_as_the_class():
    df = pd.read_csv(shared("data/predictions/dollar_street/clip_scores.csv.gz"))
    df["income band"] = pd.qcut(df["income"], 4, labels=["poorest", "2", "3", "richest"])
    df["household"] = df["country.id"] + df["income"].astype(str)
    sides = {"focal": "poorest", "reference": "richest"}
    result = decompose("CLIP score ~ topics | income band", df, cluster="household", **sides)
    pair = df[df["income band"].isin(sides.values())]
    pair = pair.assign(topics=pair["topics"].mask(pair["topics"].isin(result.pooled), "other"))
    expected = kitagawa(pair, "CLIP score", "topics", "income band", *sides.values())
    for term, value in expected.items():
        assert result.params[term] == pytest.approx(value, abs=1e-5)
    by_hand = decompose("CLIP score ~ topics | income band", pair, cluster="household", **sides)
    assert np.ptp(result.conf_int().loc["effect"]) > np.ptp(by_hand.conf_int().loc["effect"])
