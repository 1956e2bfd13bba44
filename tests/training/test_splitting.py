"""Splitting a table into parts."""

import pytest
from helpers import table
from hypothesis import given
from hypothesis import strategies as st

from gapdecomp import GapDecompError, split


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


def test_split_by_counts(df):
    assert split(df, sizes=[100, 50]).value_counts().to_dict() == {
        "unused": 450,
        "train": 100,
        "test": 50,
    }
    with pytest.raises(GapDecompError, match="add up to"):
        split(df, sizes={"a": 0.8, "b": 0.3})
