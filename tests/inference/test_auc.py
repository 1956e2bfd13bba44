"""The AUC by group, against scikit-learn and against DeLong's and Obuchowski's formulas."""

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import gapdecomp
from gapdecomp.inference.rates import auc_by_group
from gapdecomp.inputs.rows import Group, prepare


def scored(seed, size=300):
    rng = np.random.default_rng(seed)
    person, y = rng.integers(size // 3, size=size), rng.random(size) < 0.3
    score = np.round(y + rng.normal(size=size // 3)[person] + rng.normal(size=size), 1)
    return pd.DataFrame(
        {"g": person % 2, "y": y, "s": score, "person": person, "w": rng.random(size)}
    )


def measured(df, **options):
    rows = prepare(df, [], group=Group("g", every=True), **options)
    return auc_by_group(rows, df["y"].to_numpy(bool), df["s"].to_numpy())[0]


def delongs_variance(y, scores):
    wins = (np.sign(np.subtract.outer(scores[y], scores[~y])) + 1) / 2
    return sum(stats.sem(wins.mean(axis=axis)) ** 2 for axis in (0, 1))


@settings(max_examples=5)
@given(st.integers(0, 999))
def test_with_ties_and_weights_it_is_scikit_learns_and_delongs(seed):
    df = scored(seed)
    plain, weighted = measured(df), measured(df, weights="w")
    for g, own in df.groupby("g"):
        y, s, w = (own[name].to_numpy() for name in "ysw")
        assert plain.values[g] == pytest.approx(roc_auc_score(y, s))
        assert weighted.values[g] == pytest.approx(roc_auc_score(y, s, sample_weight=w))
        assert plain.variances[g] == pytest.approx(delongs_variance(y, s))


def test_with_clusters_its_error_is_near_that_of_leaving_each_out():
    df = scored(0)
    own = df[df["g"] == 0]
    rest = (own[own["person"] != person] for person in own["person"].unique())
    without = np.array([roc_auc_score(part["y"], part["s"]) for part in rest])
    jackknife = np.sqrt(len(without) * without.var())
    assert np.sqrt(measured(df, cluster="person").variances[0]) == pytest.approx(
        jackknife, rel=0.02
    )


def test_a_perfect_ranking_of_few_images_is_not_certain():
    df = scored(0, 60)
    table = gapdecomp.explain(
        df.assign(s=df["y"] / 2 + 0.2), truth="y", score="s", group="g"
    ).rates()
    auc = table.query("rate == 'auc'")
    assert (auc["estimate"] == 1).all() and (auc["conf_low"] < 0.9).all()
    expected = (0.2 - df["y"] / 2).groupby(df["g"]).mean()
    np.testing.assert_allclose(table.query("rate == 'calibration'")["estimate"], expected)


def test_on_chest_x_rays_it_agrees_with_both():
    df = pd.read_csv(shared("data/predictions/nih_chexnet.csv.gz"))
    findings = ["pneumothorax", "hernia"]
    table = gapdecomp.explain(df, truth=findings, score="score_{}", group="sex").rates()
    table = table.query("rate == 'auc'").set_index(["class", "group"])
    for finding in findings:
        for sex, own in df.groupby("sex"):
            y, s = own[finding].to_numpy(bool), own[f"score_{finding}"].to_numpy()
            auc, reach = roc_auc_score(y, s), stats.norm.isf(0.025) * delongs_variance(y, s) ** 0.5
            found = table.loc[finding, sex]
            assert found["estimate"] == pytest.approx(auc)
            assert found["conf_high"] == pytest.approx(min(auc + reach, 1))
            if finding == "hernia":  # with 11 and 31 cases, the interval leans away from 1
                assert found["conf_low"] < auc - reach
            else:
                assert found["conf_low"] == pytest.approx(auc - reach)
