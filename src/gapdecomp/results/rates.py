"""Intervals for rates, which lie between 0 and 1 and are not tested against zero."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inference.intervals import wilson


def within(table: pd.DataFrame, rows: Array, low: float, high: float) -> pd.DataFrame:
    """Cut some rows' intervals to the values that are possible. That costs no coverage."""
    table = table.copy()
    for limit in ("conf_low", "conf_high"):
        values = table[limit].to_numpy()
        table[limit] = np.where(rows, values.clip(low, high), values)
    return table


def as_rates(
    table: pd.DataFrame, rows: Array, sizes: Array | None, df: float, level: float
) -> pd.DataFrame:
    """Give some rows Wilson's interval, and no test. ``sizes`` are their effective counts.

    Under weights or clusters, the count is that which the rate's error implies (Korn and Graubard
    1998). Where the counts are not known, the intervals are only cut to [0, 1].
    """
    table = within(table, rows, 0, 1)
    table.loc[rows, ["statistic", "p_value"]] = np.nan
    if sizes is None:
        return table
    rate = table.loc[rows, "estimate"].clip(0, 1).to_numpy()
    variance = table.loc[rows, "std_error"].to_numpy() ** 2
    with np.errstate(all="ignore"):
        implied = np.where(
            (variance > 0) & (rate > 0) & (rate < 1), rate * (1 - rate) / variance, np.inf
        )
    low, high = wilson(rate, np.minimum(implied, sizes), df, (1 - level) / 2)
    table.loc[rows, "conf_low"] = low
    table.loc[rows, "conf_high"] = high
    return table
