"""Screening: its stated power, its adjustments and its refusals."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from statsmodels.stats.multitest import multipletests

import gapdecomp
from gapdecomp import decompose, screen


@pytest.mark.parametrize("term", ["recall_gap", "effect", "total"])
@pytest.mark.parametrize("pilot", [False, True])
@pytest.mark.slow
def test_the_stated_power_is_the_rejection_rate(term, pilot):
    """Plant the gap that screen calls detectable, in 600 outcomes, and count the rejections."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"g": rng.integers(2, size=3000), "d": rng.random(3000) < 0.3})
    df["y"] = rng.random(3000) < 0.7
    options = {"outcomes": "y"} if pilot else {"accuracy": 0.7}
    gap = screen(df, classes="d", group="g", **options).table[f"detectable_{term}"][0]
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
    )
    effects = result.tidy().query("term == 'effect' and status == 'decomposed'")
    direct = decompose("y ~ q | place", df, covariates="x", focal="park", reference="farm")
    assert effects["estimate"].iloc[-1] == direct.params["effect"]
    np.testing.assert_allclose(
        effects["p_adjusted"], multipletests(effects["p_value"], method=method)[1]
    )
    thin = result.table.iloc[-1]
    assert thin["status"] == "too thin"
    assert thin["images_needed"] == np.ceil(thin.iloc[2:6].sum() * 50 / thin.iloc[2:6].min())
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
