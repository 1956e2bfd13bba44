"""The split of a recall gap into location, spread and shape."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import said
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import gapdecomp
from gapdecomp.errors import DataError, GapDecompError, IdentificationError
from gapdecomp.geometry.recall import ScoredClass


def scored(count=1000, seed=0, mean=0.0, deviation=1.0, skewed=False):
    """Group 0's scores of the class are standard normal; group 1's are as asked."""
    rng = np.random.default_rng(seed)
    g, y = rng.integers(2, size=(2, count))
    noise = 1 - rng.exponential(size=count) if skewed else rng.normal(size=count)
    score = np.where(g, mean + deviation * noise, rng.normal(size=count)) - 2 * (1 - y)
    return pd.DataFrame(
        {"id": range(count), "g": g, "y": y, "score": score, "person": np.arange(count) // 2}
    )


def split(df, **options):
    options = {"group": "g", "scores": {"y": "score"}, "bootstrap": 50, **options}
    return gapdecomp.decompose_recall(df, **options)


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (-0.5, 1), (0, 2), (0.4, 1.5)])
def test_normal_scores_give_the_closed_form(mean, deviation):
    recall = norm.sf(-0.7, [[0], [mean]], [1, deviation])
    location = (recall[1] - recall[0]).mean()
    spread = (recall[:, 1] - recall[:, 0]).mean()
    table = split(scored(60_000, 0, mean, deviation), threshold=-0.7).tidy()
    expected = [location + spread, location, spread, 0]
    assert (abs(table["estimate"] - expected) < 3.5 * table["std_error"]).all()
    assert table["std_error"].max() < 0.01


def test_a_skew_alone_is_shape():
    (row,) = split(scored(60_000, skewed=True), threshold=0).table.itertuples()
    assert row.shape == pytest.approx(1 - np.exp(-1) - 0.5, abs=0.015)
    assert max(abs(row.location), abs(row.spread)) < 0.015


@settings(max_examples=10)
@given(st.integers(0, 99), st.floats(0.1, 50), st.floats(-9, 9))
def test_parts_add_up_mirror_and_ignore_the_unit(seed, scale, shift):
    df = scored(600, seed, -0.3, 1.4)
    parts = split(df).tidy()["estimate"]
    found = df["score"].rank(ascending=False) <= df["y"].sum()
    recall = found[df["y"] == 1].groupby(df["g"]).mean()
    assert parts[0] == pytest.approx(recall[1] - recall[0]) == pytest.approx(parts[1:].sum())
    mirrored = split(df.assign(score=df["score"] * scale + shift), focal=0).tidy()["estimate"]
    np.testing.assert_allclose(mirrored, -parts, atol=1e-12)


def test_a_replicate_is_the_split_of_its_repeated_rows():
    df = scored(300, 0, -0.3, 1.4)
    counts = np.random.default_rng(0).poisson(size=(3, 300))
    one = ScoredClass(
        df["score"].to_numpy(), df["y"].to_numpy() == 1, df["g"].to_numpy() == 1, None
    )
    for own, draw in zip(counts, one(counts * 1.0), strict=True):
        repeated = df.loc[df.index.repeat(own)].reset_index(drop=True)
        table = split(repeated).table.drop(columns="class")
        np.testing.assert_allclose(draw, table.iloc[0], atol=1e-12)


@pytest.mark.parametrize("cluster", [None, "person"])
def test_at_a_given_threshold_the_total_is_the_recall_gap_of_an_audit(cluster):
    df = scored(400, mean=-0.5).assign(found=lambda df: df["score"] >= -1)
    ours = split(df, threshold=-1, cluster=cluster)
    theirs = gapdecomp.audit("found | g", df[df["y"] == 1], cluster=cluster)
    assert ours.tidy().iloc[0, 2:].tolist() == pytest.approx(theirs.tidy().iloc[0, 1:].tolist())
    recalls = ours.table.loc[0, ["recall_focal", "recall_reference"]]
    assert recalls.tolist() == pytest.approx(theirs.by_group()["mean"].tolist())


def test_across_classes():
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"id": range(3000), "g": rng.integers(2, size=3000)})
    scores = {}
    for k, lean in enumerate([-0.2, -0.1, 0.1, 0.2]):
        df[f"y{k}"] = rng.random(3000) < 0.4 + lean * (2 * df["g"] - 1)
        scores[f"y{k}"] = rng.normal(size=3000) + 1.5 * df[f"y{k}"] + 3 * lean * df["g"]
    by_id = pd.DataFrame(scores).rename_axis("id").sample(frac=1, random_state=0)
    result = split(df, scores=by_id, bootstrap=300)
    table, across = result.table, result.across().set_index(["summary", "term"])
    for term in ("total", "spread"):
        slope = np.polyfit(table["typicality"], table[term], 1)[0]
        assert across["estimate"]["slope", term] == pytest.approx(slope)
        assert across["estimate"]["mean_absolute", term] == pytest.approx(table[term].abs().mean())
    assert across["conf_low"]["mean_absolute", "location"] > 0.1
    assert across["conf_low"]["mean_absolute", "spread"] == 0  # which is the truth
    assert "Over 4 classes" in said(result)
    assert "<svg" in result.report() or "<img" in result.report()


@pytest.mark.parametrize("threshold", [None, -0.5])
def test_rows_that_repeat_under_one_id_find_no_gap_in_noise(threshold):
    found = 0
    for seed in range(60):
        table = split(pd.concat([scored(300, seed)] * 3), threshold=threshold, bootstrap=100).tidy()
        found += table["p_value"] < 0.05
    assert found.max() <= 8  # a test of size 5% rejects more often with probability 0.003


@pytest.mark.parametrize("keys", [{}, {"id": "absent"}, {"cluster": "person"}], ids=str)
def test_neither_the_seed_nor_the_order_matters(keys):
    df = scored(400, mean=-0.5)
    shuffled = df.sample(frac=1, random_state=0).reset_index(drop=True)
    pd.testing.assert_frame_equal(split(df, **keys).tidy(), split(shuffled, rng=5, **keys).tidy())


def test_a_small_group_with_no_misses_is_not_known_exactly():
    df = scored(4000, mean=5).query("g == 0 or id < 60")
    total = split(df).tidy().iloc[0]
    assert total["estimate"] - total["conf_low"] > 0.15


def test_bad_input_is_named():
    df = scored()
    with pytest.raises(IdentificationError, match="2 distinct scores"):
        split(df.assign(score=df["score"] > 0))
    with pytest.raises(IdentificationError, match="needs finer ones"):
        split(df.assign(score=(3 * df["score"]).round()))
    with pytest.raises(DataError, match="must map each class"):
        split(df, scores="score")
    with pytest.raises(DataError, match="threshold needs a value"):
        split(df, threshold={"z": 1})
    with pytest.raises(GapDecompError, match="cannot be 0"):
        split(df, bootstrap=0)
    with pytest.warns(gapdecomp.errors.DroppedRowsWarning, match="score of y: 10"):
        assert split(df.assign(score=df["score"].mask(df.index < 10))).nobs == 990
    with pytest.raises(IdentificationError, match="sets no threshold"):
        split(df[df["y"] == 1])
    with pytest.warns(gapdecomp.GapDecompWarning, match="Check the score's sign"):
        split(df.assign(score=-df["score"]))
    with pytest.warns(gapdecomp.GapDecompWarning, match="no gap to split"):
        assert "is 0.0% for g=1 and 0.0% for g=0: a gap of +0.0" in said(split(df, threshold=50))
    assert "look like probabilities" in said(split(df.assign(score=norm.cdf(df["score"]))))


def test_the_command(cli, tmp_path):
    df = scored()
    df.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--group=g", "--score=y=score", "--bootstrap=50", "--format=csv"]
    run = cli("decompose-recall", tmp_path / "t.csv", *flags)
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(run.out)), split(df).tidy(), check_dtype=False
    )
