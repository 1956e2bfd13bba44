"""The four designs."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gapdecomp import GapDecompError, training_sets
from gapdecomp.datasets import simulate_cooking

F = "cooking | gender"
POOL = simulate_cooking(40_000)


@settings(max_examples=10)
@given(
    st.integers(0, 1000),
    st.integers(200, 900),
    st.sampled_from(["uniform", "pooled", {"outdoors": 0.25}]),
)
def test_each_design_reaches_its_balance(seed, size, target):
    pool = POOL
    sets = training_sets(F, pool, features="outdoors", size=size, feature_target=target, rng=seed)
    share = (
        0.5
        if target == "uniform"
        else pool.query("cooking == 1").outdoors.mean()
        if target == "pooled"
        else 0.25
    )
    for design, rows in sets.items():
        assert len(rows) == rows["id"].nunique() == size
        assert abs(rows.cooking.sum() - size * pool.cooking.mean()) < 1.5
        assert abs((rows.gender == "male").sum() - size * (pool.gender == "male").mean()) < 1
        for gender, own in rows.groupby("gender", observed=True):
            prevalence = (
                pool if design in ("class", "both") else pool[pool.gender == gender]
            ).cooking.mean()
            assert abs(own.cooking.sum() - len(own) * prevalence) < 1
            if design in ("feature", "both"):
                for cooking, wanted in (
                    (1, share),
                    (0, pool.query("cooking == 0").outdoors.mean()),
                ):
                    cell = own[own.cooking == cooking]
                    assert abs(cell.outdoors.sum() - len(cell) * wanted) < 1


def test_kinds_several_features_and_weights():
    pool = POOL
    sets = training_sets(F, pool, features="kind", size=600, feature_target={"grill": 0.4})
    weighted = (
        pool.assign(w=sets.weights["both"])
        .query("cooking == 1")
        .pivot_table("w", "gender", "kind", "sum", observed=True)
    )
    np.testing.assert_allclose(weighted["grill"] / weighted.sum(axis=1), 0.4)
    np.testing.assert_allclose(sets.weights.mean(), 1)
    np.testing.assert_allclose(sets.weights["random"], 1)
    cooks = training_sets(F, pool, features=["outdoors", "kitchen"], size=600)["both"].query(
        "cooking == 1"
    )
    assert abs(cooks.outdoors.sum() - cooks.kitchen.sum()) <= 2


def test_continuous_features_are_entropy_balanced():
    pool, rng = POOL, np.random.default_rng(0)
    pool = pool.assign(
        light=rng.normal(pool.gender == "male"), size=rng.exponential(1 + pool.cooking)
    )
    sets = training_sets(F, pool, features=["outdoors", "light", "size"], size=800)
    means = sets["both"].groupby(["cooking", "gender"], observed=True)["light"].mean()
    assert abs(means[1, "male"] - means[1, "female"]) < 0.03
    balance = sets.tidy().set_index(["design", "term", "among"])["difference_sd"]
    assert balance["both", "light", "cooking=1"] == pytest.approx(
        (means[1, "male"] - means[1, "female"]) / pool.query("cooking == 1").light.std(ddof=0)
    )
    assert balance["both"].abs().max() < 0.05 < 0.5 < balance["random", "light", "cooking=1"]


@pytest.mark.parametrize("features", ["outdoors", "light"])
def test_the_order_of_the_pool_changes_no_draw(features):
    pool = POOL.head(4000).assign(light=np.random.default_rng(0).normal(size=4000))
    first, second = (
        training_sets(F, own, features=features, size=100) for own in (pool, pool[::-1])
    )
    assert all(set(first[design]["id"]) == set(second[design]["id"]) for design in first)
    assert not first.diagnosed


def test_a_short_pool_names_the_cell_and_the_largest_size():
    pool = POOL.head(4000)
    with pytest.raises(
        GapDecompError, match="female images with cooking=1 and outdoors=1"
    ) as caught:
        training_sets(F, pool, features="outdoors", size=1000)
    largest = int(re.search(r"is (\d+)\.$", str(caught.value))[1])
    assert len(training_sets(F, pool, features="outdoors", size=largest)["both"]) == largest
    with pytest.raises(GapDecompError, match="too small"):
        training_sets(F, pool, features="outdoors", size=largest + 1)
    with pytest.raises(GapDecompError, match="no female images with cooking=1 and outdoors=1"):
        training_sets(
            F,
            pool.query("not (gender == 'female' and kind == 'grill')"),
            features="outdoors",
            size=100,
        )


def test_a_combination_that_one_group_lacks_is_left_out_for_both():
    pool = POOL.head(4000).query("not (gender == 'female' and kind == 'grill')")
    sets = training_sets(F, pool, features="outdoors", size=100, feature_target="pooled")
    assert "strata_left_out" in {found.code for found in sets.diagnosed}
    grilling = pool["kind"] == "grill"
    assert (sets.weights.loc[grilling, ["feature", "both"]] == 0).all(axis=None)
    assert not (sets["both"]["kind"] == "grill").any()


@pytest.mark.parametrize(
    ("query", "options", "message"),
    [
        ("gender == 'male' or cooking == 0", {}, "no female images with cooking=1, so"),
        ("id == id", {"features": "gender"}, "at least one column other than"),
        ("id == id", {"feature_target": {"oven": 0.5}}, "names 'oven'"),
        ("id == id", {"features": "kind", "feature_target": {"grill": 2}}, "share of 'grill'"),
        ("id == id", {"id": "kitchen"}, "repeated values of 'kitchen'"),
    ],
)
def test_refusals(query, options, message):
    with pytest.raises(GapDecompError, match=message):
        training_sets(
            F, POOL.head(2000).query(query), size=50, **{"features": "outdoors"} | options
        )
