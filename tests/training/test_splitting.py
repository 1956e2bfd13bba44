"""Splitting a table into parts."""

import numpy as np
import pytest
from helpers import table
from hypothesis import given
from hypothesis import strategies as st

from gapdecomp import GapDecompError, split
from gapdecomp.training.splitting import apportion


@given(st.integers(0, 1000), st.floats(0.1, 0.9))
def test_split_is_stratified_and_keeps_clusters_whole(seed, share):
    df, sizes = table(), {"pool": share, "test": 1 - share}
    parts = split(df, sizes=sizes, stratify=["g", "d"], rng=seed)
    counts = (parts == "pool").groupby([df.g, df.d]).agg(["sum", "size"])
    assert (abs(counts["sum"] - share * counts["size"]) < 1.5).all()
    assert (
        split(df, sizes=sizes, stratify="d", cluster="person", rng=seed)
        .groupby(df.person)
        .nunique()
        == 1
    ).all()


@pytest.mark.parametrize(("ids", "cluster"), [(True, None), (True, "person"), (False, None)])
def test_the_seed_chooses_the_split_and_the_order_of_rows_does_not(ids, cluster):
    df = table().assign(id=lambda own: np.arange(len(own)), tie=["a", "b", "c"] * 200)
    df = df if ids else df.drop(columns="id").assign(objects=[["cup"]] * len(df))
    options = {"sizes": [0.55, 0.45], "stratify": "tie", "cluster": cluster}
    shuffled = df.sample(frac=1, random_state=0)
    again = split(shuffled.reset_index(drop=True), **options).set_axis(shuffled.index)
    assert split(df, **options).equals(again.sort_index())
    assert (split(df, **options) != split(df, rng=1, **options)).mean() > 0.3


def test_rows_with_one_id_stay_together(df):
    twice = df.assign(photo=np.arange(len(df)) // 2)
    assert (split(twice, sizes=[0.5, 0.5], id="photo").groupby(twice["photo"]).nunique() == 1).all()


def test_split_by_counts(df):
    assert split(df, sizes=[100, 50]).value_counts().to_dict() == {
        "unused": 450,
        "train": 100,
        "test": 50,
    }
    with pytest.raises(GapDecompError, match="add up to"):
        split(df, sizes={"a": 0.8, "b": 0.3})


@pytest.mark.parametrize("noise", [-1e-12, 0, 1e-12])
def test_rounding_in_the_shares_breaks_no_tie(noise):
    assert apportion(13, [0.5 + noise, 0.5]).tolist() == [7, 6]
