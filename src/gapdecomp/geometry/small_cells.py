"""The warning that the slope leans on a few small cells."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import SmallSampleWarning

SMALL_CELL = 30
_ALONE = 0.25  # standard errors by which a cell must move the slope to be named
_TOGETHER = 0.5  # standard errors by which the named cells must move it
_SHARE_OF_SLOPE = 0.1
_FEWEST_ATTRIBUTES = 4


class _Slope(NamedTuple):
    value: float
    error: float


def influential_cells(table: pd.DataFrame, groups: tuple[str, str]) -> Diagnostics:
    """A cell is small if it has under ``SMALL_CELL`` images and under half the usual number."""
    sizes = table[["n_reference", "n_focal"]].min(axis=1).to_numpy()
    small = sizes < min(SMALL_CELL, np.median(sizes) / 2)
    whole = _slope(table, np.zeros_like(small))
    named = _influential(table, small, _ALONE * whole.error)
    if not named.any():
        return ()
    min_cell = sizes[named].max() + 1
    without = _slope(table, named).value
    raised = _slope(table, sizes < min_cell).value
    # Cells picked for their pull always have some, so all that are as small must pull too.
    shift = np.abs(np.array([without, raised]) - whole.value).min()
    if not shift > max(_TOGETHER * whole.error, _SHARE_OF_SLOPE * abs(whole.value)):
        return ()
    wording = (
        "The slope of similarity_gap on typicality leans on small cells: {cells}. It is "
        "{slope:.3g} with them and {without:.3g} without. Report both: min_cell={min_cell} leaves "
        "them out"
    )
    others = np.count_nonzero((sizes < min_cell) & ~named)
    wording += ", with {others} other attribute(s), and gives {raised:.3g}." if others else "."
    cells = ", ".join(_describe(row, groups) for _, row in table[named].iterrows())
    values = {"cells": cells, "min_cell": min_cell, "others": others}
    slopes = {"slope": whole.value, "without": without, "raised": raised}
    return (warning(SmallSampleWarning, "influential_cells", wording, **values, **slopes),)


def _influential(table: pd.DataFrame, small: Array, bound: float) -> Array:
    """Small cells that move the slope, taken out one by one, since one can hide another."""
    named = np.zeros_like(small)
    rows = np.arange(len(table))
    while len(candidates := rows[small & ~named]):
        slopes = np.array([_slope(table, named | (rows == row)).value for row in candidates])
        shifts = np.nan_to_num(np.abs(slopes - _slope(table, named).value))
        if not shifts.max() > bound:
            break
        named[candidates[shifts.argmax()]] = True
    return named


def _slope(table: pd.DataFrame, left_out: Array) -> _Slope:
    """The least-squares slope and its classical error; NaN if the attributes do not give one."""
    x = table["typicality"].to_numpy()[~left_out]
    y = table["similarity_gap"].to_numpy()[~left_out]
    if len(x) < _FEWEST_ATTRIBUTES or np.ptp(x) == 0:
        return _Slope(np.nan, np.nan)
    x = x - x.mean()
    value = x @ y / (x @ x)
    residuals = y - y.mean() - value * x
    return _Slope(value, np.sqrt(residuals @ residuals / (len(x) - 2) / (x @ x)))


def _describe(row: pd.Series, groups: tuple[str, str]) -> str:
    size, group = min(zip(row[["n_reference", "n_focal"]], groups, strict=True))
    return f"{row['attribute']} ({size} images of {group})"
