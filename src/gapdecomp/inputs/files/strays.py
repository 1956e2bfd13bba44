"""Rows that are not data, and would pass for it: totals, and a second file's header."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError

_FEWEST_ROWS = 20  # in fewer, a value may be the sum of the others by chance


def refuse(frame: pd.DataFrame) -> None:
    if frame.empty:
        return
    first = frame.iloc[:, 0]
    last = str(first.iloc[-1])
    headed = len(first) > 1 and re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last)
    if headed and (first == last).sum() == 1:
        raise DataError(
            f"its last row is headed {last!r} and looks like totals, not data. Remove it."
        )
    numeric = [values for _, values in frame.items() if values.dtype.kind in "if"]
    for values in numeric if len(frame) >= _FEWEST_ROWS else ():
        if (row := _total(values.to_numpy())) is not None:
            raise DataError(
                f"in data row {row + 1:,}, {values.name!r} is the sum of the other rows, so that "
                "row looks like totals, not data. Remove it."
            )
    if not numeric:  # a second header makes every column text
        _refuse_second_header(frame)


def _total(values: Array) -> int | None:
    """The first row or one of the last three, if it is far above the rest and is their sum."""
    for row in (0, *range(len(values) - 3, len(values))):
        rest = values[:row] if row else values[1:]
        size = abs(float(values[row]))
        if not 20 <= size < np.inf or any((np.abs(p) > size / 3).any() for p in (rest[:500], rest)):
            continue
        with np.errstate(all="ignore"):
            if abs(np.nansum(rest, dtype=float) - values[row]) <= 1e-4 * size:
                return row
    return None


def _refuse_second_header(frame: pd.DataFrame) -> None:
    """One that is in the same order as the first has been skipped by now."""
    for row in np.flatnonzero(frame.iloc[:, 0].isin(frame.columns))[:100]:
        if set(frame.iloc[row]) == set(frame.columns):
            raise DataError(
                f"data row {row + 1:,} repeats the column names in another order, as if two files "
                "were joined. Put their columns in one order."
            )
