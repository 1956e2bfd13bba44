"""Covariates of many levels are coded without their columns, and expand to the same ones."""

import numpy as np
import pytest
from sites import dense, sites

from gapdecomp.errors import DataError
from gapdecomp.inputs.covariates import locate


def coded(spec, df, also=None):
    first, second = locate({"covariates": spec, "also": also}, df, "id", ())
    return first.matrix(np.arange(len(df))[::-2], also=second)


@pytest.mark.parametrize(
    "text",
    [
        "C(number) + z",
        "0 + site + place",
        "site * place",
        "area:place",
        "z:site + g",
        "g * site",
        "site + poly(z, 2) + bs(m, df=4) + center(k) + I(z**2) + log(w)",
        "site + scale(z):area",
        "C(number) + flag + lone",
    ],
)
def test_a_formula_has_the_same_columns_either_way(text):
    df = sites().assign(flag=lambda df: df.z > 0, lone="only")
    ours = coded(text, df)
    with dense():
        theirs = coded(text, df)
    assert ours.names == theirs.names
    assert ours.terms == theirs.terms
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-12)


@pytest.mark.parametrize("levels", [2, 126, 127, 128, 300])
def test_a_column_has_an_indicator_for_each_level_but_the_first(levels):
    df = sites(6000)
    df["site"] = [f"s{i // 2 % levels:03d}" for i in df.index]
    matrix = coded("site", df)
    expected = np.eye(levels)[df.index[::-2] // 2 % levels, 1:]
    np.testing.assert_array_equal(matrix.columns + matrix.shift, expected)


def test_a_factor_in_two_arguments_enters_once():
    df = sites()
    assert coded("site", df, also="site + I(z)").names == [*coded("site", df).names, "I(z)"]


@pytest.mark.parametrize("text", ["site + log(z)", "site:log(g)"])
def test_an_undefined_value_is_refused(text):
    with pytest.raises(DataError, match="infinite or undefined"):
        coded(text, sites())
