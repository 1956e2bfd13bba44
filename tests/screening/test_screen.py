"""Screening: its stated power, its adjustments and its refusals."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import shared, table
from scipy import stats
from statsmodels.stats.multitest import multipletests

import gapdecomp
from gapdecomp import decompose, screen


@pytest.mark.parametrize("term", ["recall_gap", "effect", "total"])
@pytest.mark.slow
def test_the_stated_power_is_the_rejection_rate(term):
    """Plant the gap that screen calls detectable, in 600 outcomes, and count the rejections."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"g": rng.integers(2, size=3000), "d": rng.random(3000) < 0.3})
    df["y"] = rng.random(3000) < 0.7
    gap, planned = (
        screen(df, classes="d", group="g", **options).table[f"detectable_{term}"][0]
        for options in ({"outcomes": "y"}, {"accuracy": 0.7})
    )
    assert planned == pytest.approx(gap, rel=0.03)
    shift = gap / df.d[df.g == 1].mean() if term == "effect" else gap
    chance = 0.7 + shift * (df.g - 0.5) * (1 if term == "total" else df.d)
    rejected = []
    for _ in range(600):
        result = decompose("y ~ d | g", df.assign(y=rng.random(3000) < chance))
        view = result.among_treated() if term == "recall_gap" else result.tidy()
        rejected.append(
            view.set_index("term")["p_value"][term.replace("recall_gap", "total")] < 0.05
        )
    assert np.mean(rejected) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize(("adjust", "method"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_results_are_decomposes_and_are_adjusted(df, adjust, method):
    df["rare"] = df.index < 30
    result = screen(
        df,
        classes=["d", "q", "rare"],
        group="place",
        outcomes="y",
        covariates=["x", "q"],
        adjust=adjust,
        reference="farm",
    )
    effects = result.tidy().query("term == 'effect' and status == 'decomposed'")
    direct = decompose("y ~ q | place", df, covariates="x", focal="park", reference="farm")
    assert effects["estimate"].iloc[-1] == direct.params["effect"]
    np.testing.assert_allclose(
        effects["p_adjusted"], multipletests(effects["p_value"], method=method)[1]
    )
    thin = result.table.iloc[-1]
    assert thin["status"] == "too thin"
    assert thin["images_needed"] == np.ceil(len(df) * 50 / thin.iloc[2:6].min())
    assert result.tidy().query("status == 'too thin'")["estimate"].isna().all()


def test_cooking_in_the_coco_sample_is_too_thin():
    coco = gapdecomp.datasets.read_coco(shared("data/coco")).dropna(subset="gender")
    coco["cooking"] = gapdecomp.label(coco, "cooking", captions="captions")["cooking"]
    result = screen(
        coco.assign(y=np.arange(len(coco)) % 2), classes="cooking", group="gender", outcomes="y"
    )
    assert result.table["status"].tolist() == ["too thin"]
    assert "needs" in result.summary()


def test_the_command(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv")
    flags = [
        "--classes",
        "d,q",
        "--group",
        "g",
        "--outcomes",
        "hit",
        "--covariates",
        "x,q",
        "--format",
        "csv",
        "--jobs",
        "2",
    ]
    run = cli("screen", tmp_path / "t.csv", *flags, "--report", tmp_path / "r.html")
    expected = screen(df, classes=["d", "q"], group="g", outcomes="hit", covariates=["x", "q"])
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(run.out)), expected.tidy(), check_dtype=False
    )


def test_clustered_copies_of_the_rows_are_no_more_evidence():
    df = table(400).assign(hit=lambda df: 1 * (df.y > 1))
    gap = screen(df, classes="d", group="g", outcomes="hit").tidy().set_index("term")
    copies = df.loc[df.index.repeat(4)].reset_index()
    again = screen(copies, classes="d", group="g", outcomes="hit", cluster="index").tidy()
    assert 0.5 < again.p_value.iloc[-1] / gap.p_value["recall_gap"] < 2


def test_the_images_needed_count_every_group():
    df = pd.DataFrame({"g": np.repeat(["a", "b", "c"], 1000)})
    df["d"] = df.index % 1000 < np.repeat([100, 25, 100], 1000)
    result = screen(df, classes="d", group="g")
    assert result.table.images_needed[0] == 6000
    assert "6,000 images in all" in result.summary()


def test_no_gap_above_one_is_called_detectable():
    df = pd.DataFrame({"g": np.repeat([0, 1], 200), "d": np.tile(np.arange(200) < 1, 2)})
    result = screen(df, classes="d", group="g")
    assert result.table.detectable_recall_gap.isna().all()
    assert result.table.detectable_total.notna().all()
    assert "a blank means that none could be" in result.summary()


def test_the_decompositions_remarks_and_options_carry_over():
    df = table(1500).assign(e=lambda df: df.d, tell=lambda df: 4 * df.d + df.z)
    options = {"classes": ["d", "e"], "group": "g", "outcomes": "hit"}
    with pytest.warns(
        gapdecomp.errors.OverlapWarning, match="For d: Poor overlap.*Likewise for 'e'"
    ):
        screen(df, covariates="tell", **options)
    assert "selection is zero by assumption" in screen(df, **options).summary()
    three = screen(df, covariates="x", untreated_outcome=1, **options).tidy()
    expected = gapdecomp.decompose("hit ~ d | g", df, covariates="x", untreated_outcome=1).params
    np.testing.assert_allclose(three.estimate[:4], expected)
    assert "baseline" not in set(three.term)


@pytest.mark.parametrize("misses", [(0, 2), (8, 10), (30, 45)])
def test_the_detectable_recall_gap_has_its_power_under_fishers_test(misses):
    sizes = np.array([74, 97])
    df = pd.DataFrame({"g": np.repeat([0, 1, 0, 1], [*sizes, 99, 99])})
    df["d"] = df.index < sizes.sum()
    df["hit"] = df.groupby(["g", "d"]).cumcount() >= np.take(misses, df.g)
    gap = screen(df, classes="d", group="g", outcomes="hit").table.detectable_recall_gap[0]
    rng = np.random.default_rng(0)

    def power(gap):
        high = min(1, df.hit[df.d].mean() + gap / 2)
        powers = []
        for rates in ([high, high - gap], [high - gap, high]):
            hits = rng.binomial(sizes, rates, size=(400, 2))
            powers.append(np.mean([stats.fisher_exact([h, sizes - h]).pvalue < 0.05 for h in hits]))
        return min(powers)

    # Near perfect recall the formula errs on the large side, by less than half.
    assert power(gap / 1.5) < 0.8
    assert power(gap) >= 0.75


def test_the_recall_gap_of_an_outcome_that_marks_errors(df):
    options = {"classes": "d", "group": "g"}
    right = screen(df, outcomes="hit", **options).tidy().iloc[-1]
    wrong = screen(df.assign(error=1 - df.hit), outcomes="error", correct_value=0, **options)
    pd.testing.assert_series_equal(wrong.tidy().iloc[-1], right)
    assert "reads an outcome of 0 as a right answer" in wrong.summary()


def test_a_covariate_that_copies_one_class_names_it():
    df = gapdecomp.datasets.simulate_cooking(2000).eval("twin = kitchen")
    with pytest.raises(gapdecomp.GapDecompError, match="For kitchen: .*'twin' is a copy"):
        gapdecomp.screen(
            df,
            classes=["cooking", "kitchen"],
            group="gender",
            outcomes="correct",
            covariates="twin",
        )


def test_the_summary_opens_with_the_classes_whose_gap_is_clear():
    df = pd.DataFrame({"g": np.repeat(["a", "b"], 400), "d": [0, 1] * 400, "rare": [1] + [0] * 799})
    df["hit"] = (df["g"] == "a") | (df.index % 4 < 2)
    said = screen(df, classes=["d", "rare"], group="g", outcomes="hit").summary().sentences
    assert said[0] == "Classes with enough images to be decomposed: 1 of 2."
    assert said[1] == "The recall gap, b minus a, is clear for d (-0.5)."
