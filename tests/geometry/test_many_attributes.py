"""Dispersion over many attributes: its memory, and columns of every type."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import gapdecomp
from gapdecomp.errors import DataError, DroppedRowsWarning


def made_up(rows, attributes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame((rng.random((rows, attributes)) < 0.2).astype(np.int8)).add_prefix("a")
    options = {"attributes": list(table), "group": "g"}
    return rng.random((rows, 4), np.float32), table.assign(g=np.arange(rows) % 2), options


def test_an_attribute_takes_a_few_bytes_a_row():
    vectors, table, options = made_up(4000, 600)
    gapdecomp.dispersion(vectors, table, attributes=["a0"], group="g")  # imports are not counted
    tracemalloc.start()
    gapdecomp.dispersion(vectors, table, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * table.size  # what the columns alone would take as floats


def test_the_type_of_a_column_changes_nothing():
    vectors, table, options = made_up(300, 5)
    mixed = table.assign(
        a0=table["a0"] == 1,
        a1=2 * table["a1"] - 1,
        a2=table["a2"].astype("Int64").mask(table.index < 7),
        a3=table["a3"].map({0: "no", 1: "yes"}),
    )
    with pytest.warns(DroppedRowsWarning, match="7 of 300"):
        ours = gapdecomp.dispersion(vectors, mixed, **options)
    floats = gapdecomp.dispersion(vectors[7:], table[7:].astype(float), **options)
    pd.testing.assert_frame_equal(ours.table, floats.table)
    with pytest.raises(DataError, match="'a4' must be binary"):
        gapdecomp.dispersion(vectors, table.assign(a4=np.arange(300)), **options)
