"""Guessed groups: the corrections against true labels and a hand formula, the bounds, bad input."""

import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

import gapdecomp
from gapdecomp.errors import DataError, DroppedRowsWarning, GapDecompError, UnusedOptionWarning

FORMULA, TRUE = "correct ~ cooking | guess", "correct ~ cooking | gender"
COVARIATES = ["outdoors", "kitchen"]


def guessed(df, share=0.1, hits=0.06, misses=0.25):
    """Only men's images are mistaken, which biases every gap."""
    rng = np.random.default_rng(1)
    wrong = rng.random(len(df)) < np.where(df["correct"], hits, misses) * (df["gender"] == "male")
    gender = df["gender"].astype(object)
    return df.assign(
        guess=gender.mask(wrong, "female"), checked=gender.where(rng.random(len(df)) < share)
    )


@pytest.fixture(scope="module")
def df():
    return guessed(gapdecomp.datasets.simulate_cooking(6000), 0.3, 0.1, 0.6)


def within(ours, theirs, errors=3):
    reach = errors * (ours["conf_high"] - ours["conf_low"]) / 3.92
    return bool(((ours["estimate"] - theirs["estimate"]).abs() <= reach + 1e-12).all())


def test_every_view_is_of_the_true_groups(df):
    options = {"covariates": "kitchen", "settings": "outdoors"}
    ours = gapdecomp.decompose(FORMULA, df, checked="checked", **options)
    true, naive = (gapdecomp.decompose(own, df, **options) for own in (TRUE, FORMULA))
    assert ours.nobs == len(df) == ours.rates()["n"].sum()
    assert ours.params.iloc[1:].sum() == pytest.approx(ours.params["total"])
    for view in ("tidy", "rates", "by_group", "by_error", "by_setting", "among_treated"):
        assert within(getattr(ours, view)(), getattr(true, view)()), view
        assert not within(getattr(naive, view)(), getattr(true, view)()), view
    assert ours.sensitivity().tidy()["estimate"].tolist() == ours.params.iloc[1:].tolist()
    assert "checked rows" in ours.report()


def test_with_every_row_checked_it_is_the_true_analysis(df):
    ours = gapdecomp.decompose(FORMULA, df, covariates=COVARIATES, checked="gender").tidy()
    true = gapdecomp.decompose(TRUE, df, covariates=COVARIATES).tidy()
    assert ours["estimate"].to_numpy() == pytest.approx(true["estimate"], abs=1e-6)
    assert ours["std_error"].to_numpy() == pytest.approx(true["std_error"], rel=0.01)


def test_a_plain_gap_is_the_poststratified_one(df):
    """Each cell of guess and outcome has the checked rows' share of men."""
    male = (df["checked"] == "male").where(df["checked"].notna()).astype(float)
    share = male.groupby([df["guess"], df["correct"]]).transform("mean")
    by_hand = np.average(df["correct"], weights=share) - np.average(
        df["correct"], weights=1 - share
    )
    ours = gapdecomp.audit("correct | guess", df, checked="checked")
    assert ours.params["difference"] == pytest.approx(by_hand, abs=5e-4)
    assert "mann_whitney" not in ours.tests.index


def test_a_plain_gap_is_no_wider_than_ppi_pythons():
    """The samples are those of ``benchmarks/labels.py ppi``, which recorded the widths."""
    cooking = runpy.run_path(ROOT / "benchmarks" / "labels.py")["cooking"]
    theirs = pd.read_csv(ROOT / "tests" / "reference" / "ppi_widths.csv")
    fits = (
        gapdecomp.decompose(FORMULA, cooking(seed), checked="checked") for seed in theirs["seed"]
    )
    assert np.mean([np.ptp(fit.conf_int().loc["total"]) for fit in fits]) <= theirs["ppi"].mean()


def test_audit_screen_and_explain_are_corrected(df):
    noise = np.random.default_rng(0).normal(size=len(df))
    said = np.where(df["correct"], df["cooking"], 1 - df["cooking"])
    df = df.assign(score=said + 0.2 * noise, quality=df["correct"] + 0.2 * noise)
    calls = [
        lambda g, **own: gapdecomp.audit(f"quality | {g}", df, covariates="kitchen", **own).tidy(),
        lambda g, **own: gapdecomp.screen(
            df, classes="cooking", outcomes="correct", group=g, **own
        ).tidy(),
        lambda g, **own: gapdecomp.explain(
            df, truth="cooking", score="score", threshold=0.5, group=g, **own
        ).rates(),
    ]
    for call in calls:
        true = call("gender")
        assert within(call("guess", checked="checked"), true)
        assert not within(call("guess"), true)
    with pytest.warns(UnusedOptionWarning, match="nothing is searched"):
        why = gapdecomp.explain(
            df,
            truth="cooking",
            score="score",
            threshold=0.5,
            group="guess",
            checked="checked",
            captions="kind",
        )
    assert why.report() and not why.discoveries


def test_a_pair_draws_on_rows_guessed_to_be_in_a_third_group(df):
    rng = np.random.default_rng(2)
    third = rng.random(len(df)) < 0.2
    hidden = ~third & (df["correct"] == 0) & (df["gender"] == "male") & (rng.random(len(df)) < 0.5)
    gender = df["gender"].astype(object).mask(third, "other")
    df = df.assign(gender=gender, guess=gender.mask(hidden, "other"))
    df["checked"] = gender.where(df["checked"].notna())
    pair = {"focal": "male", "reference": "female"}
    ours = gapdecomp.decompose(FORMULA, df, checked="checked", **pair)
    assert within(ours.tidy(), gapdecomp.decompose(TRUE, df, **pair).tidy())
    every = gapdecomp.decompose_groups(FORMULA, df, checked="checked", reference="female")
    assert every["male"].params.to_numpy() == pytest.approx(ours.params)
    assert every.cov_params().iloc[0, 1] != 0


def test_unequal_checking_and_rows_with_no_guess(df):
    df = df.assign(
        guess=df["guess"].mask(
            (df["correct"] == 0) & (df["gender"] == "male") & (df["kitchen"] == 0)
        )
    )
    chosen = gapdecomp.sample_to_check(df, 900, by=["guess", "cooking", "correct"])
    assert len(chosen) == 900
    assert (1 / chosen["check_probability"]).sum() == pytest.approx(len(df))
    df = df.assign(checked=chosen["gender"], chance=chosen["check_probability"])
    true = gapdecomp.decompose(TRUE, df).tidy()
    for chance in ("chance", None):
        ours = gapdecomp.decompose(FORMULA, df, checked="checked", check_probability=chance)
        assert ours.nobs == len(df) and within(ours.tidy(), true)


def test_row_order_does_not_matter_and_fits_can_be_subtracted(df):
    first = gapdecomp.decompose(FORMULA, df, covariates=COVARIATES, checked="checked")
    shuffled = gapdecomp.decompose(
        FORMULA, df.sample(frac=1, random_state=0), covariates=COVARIATES, checked="checked"
    )
    pd.testing.assert_frame_equal(first.tidy(), shuffled.tidy(), rtol=1e-3)
    changed = df.assign(correct=df["correct"].mask(df.index < 100, 1))
    second = gapdecomp.decompose(FORMULA, changed, covariates=COVARIATES, checked="checked")
    assert 0 < (second.estimates - first.estimates).errors[0] < first.estimates.errors[0] / 3
    with pytest.raises(GapDecompError, match="Subtract"):
        gapdecomp.compare({"a": first, "b": second})
    with pytest.raises(GapDecompError):
        first.estimates - gapdecomp.decompose(FORMULA, df).estimates


def test_few_checked_rows_with_no_wrong_guess_still_cost_precision():
    df = guessed(gapdecomp.datasets.simulate_cooking(2000), 0.03, 0, 0)
    errors = [
        gapdecomp.decompose(FORMULA, df, checked=own).estimates.errors[0]
        for own in ("checked", None)
    ]
    assert errors[0] > 1.3 * errors[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: {"checked": df["checked"].replace("male", "mail")}, "is no group"),
        (lambda df: {"checked": df["checked"].where(df.index < 40)}, "Too few rows"),
        (lambda df: {"checked": df["checked"].where(df["guess"] == "male")}, "0 guessed to be"),
        (lambda df: {"check_probability": np.full(len(df), 30.0)}, r"in \(0, 1\]"),
        (lambda df: {"check_probability": np.zeros(len(df))}, r"in \(0, 1\]"),
        (lambda df: {"check_probability": np.full(len(df), np.nan)}, "every checked row"),
        (lambda df: {"check_probability": np.full(len(df), 0.01)}, "stand for"),
        (
            lambda df: {
                "checked": df["guess"]
                .map({"male": "female", "female": "male"})[::9]
                .reindex(df.index)
            },
            "also where the guess was right",
        ),
        (
            lambda df: {
                "checked": df["gender"].where((df["correct"] == 0) | (df.index % 20 == 0)),
                "check_probability": np.full(len(df), 0.15),
            },
            "with one guess, class and outcome stand for",
        ),
        (lambda df: {"checked": None, "check_probability": "kitchen"}, "needs checked"),
        (lambda df: {"bootstrap": 100}, "bootstrap cannot"),
        (lambda df: {"conditional_on": "kitchen"}, "conditional_on cannot"),
    ],
)
def test_bad_input(df, change, message):
    with pytest.raises(GapDecompError, match=message):
        gapdecomp.decompose(FORMULA, df, **{"checked": "checked", **change(df)})


def test_another_reading_of_the_group_is_no_setting(df):
    said = df["cooking"].where(df["correct"] == 1, 1 - df["cooking"])
    table = df[["cooking", "gender", "checked"]].assign(said=said)
    assert not gapdecomp.explain(
        table, truth="cooking", prediction="said", group="gender"
    ).discoveries


def test_what_is_not_corrected_is_refused(df):
    ours = gapdecomp.decompose(FORMULA, df, covariates=COVARIATES, checked="checked")
    for view in (
        ours.drivers,
        ours.fit.predictions,
        lambda: ours.sensitivity(benchmark="kitchen"),
        lambda: ours.sensitivity(group_error=0.1),
    ):
        with pytest.raises(GapDecompError, match="checked"):
            view()
    with pytest.raises(DataError, match="only 6,000"):
        gapdecomp.sample_to_check(df, 7000)


def test_bounds_reach_the_truth_when_the_errors_do_most_harm():
    """A fifth of men's misses are given to women, and a fifth of women's hits to men."""
    counts = {("male", 1): 400, ("male", 0): 200, ("female", 1): 500, ("female", 0): 100}
    records = [
        (gender, cooking, correct, k < count / 5 and (gender == "male") != correct)
        for (gender, correct), count in counts.items()
        for cooking in (0, 1)
        for k in range(count)
    ]
    df = pd.DataFrame(records, columns=["gender", "cooking", "correct", "wrong"])
    df["guess"] = np.where((df["gender"] == "male") ^ df["wrong"], "male", "female")
    result = gapdecomp.decompose(FORMULA, df)
    bounds = result.sensitivity(group_error=0.2).tidy().set_index("term")
    assert bounds.loc[["total", "recall_gap"], "lower"].to_numpy() == pytest.approx(-1 / 6)
    assert (bounds["conf_low"] <= bounds["lower"]).all()
    total = gapdecomp.decompose(TRUE, df).sensitivity
    undone = total(group_error=0).tidy()["robustness_value"][0]
    assert total(group_error=undone).tidy()["upper"][0] == pytest.approx(0, abs=1e-4)


def test_rows_with_no_group_give_manskis_bounds(df):
    blank = df.index % 10 == 0
    df = df.assign(guess=df["gender"].mask(blank), weight=3 + df["kitchen"])
    with pytest.warns(DroppedRowsWarning):
        result = gapdecomp.decompose(FORMULA, df, weights="weight")
    bounds = result.sensitivity(group_error=0)
    for end, male in (("lower", 0), ("upper", 1)):
        filled = df["guess"].mask(blank, np.where(df["correct"] == male, "male", "female"))
        extreme = gapdecomp.decompose(FORMULA, df.assign(guess=filled), weights="weight")
        assert bounds.tidy()[end][0] == pytest.approx(extreme.params["total"])
    assert "600 rows with no group" in bounds.report()


def test_bounds_with_covariates_hold_the_true_components():
    df = guessed(gapdecomp.datasets.simulate_cooking(40_000))
    table = (
        gapdecomp.decompose(FORMULA, df, covariates=COVARIATES).sensitivity(group_error=0.25).tidy()
    )
    truth = table["term"].map(df.attrs["truth"]).dropna()
    assert truth.between(table["conf_low"][:5], table["conf_high"][:5]).all()
