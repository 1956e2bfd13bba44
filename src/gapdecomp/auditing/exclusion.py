"""How the rows with no group label differ from the rest."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inputs.coding import as_number
from gapdecomp.inputs.frames import factorize, is_missing

_LEVELS = 10
_COLUMNS = ["variable", "n_unlabelled", "unlabelled", "labelled", "difference_sd"]


def compare_unlabelled(
    variables: Mapping[str, pd.Series], unlabelled: Array, used: Array
) -> pd.DataFrame:
    """Each variable's mean (or its commonest levels' shares) in both sets of rows."""
    if not unlabelled.any():
        return pd.DataFrame([], columns=_COLUMNS)
    records = []
    for name, series in variables.items():
        codes, levels = factorize(series.mask(is_missing(series)))
        numbers = np.array([*map(as_number, levels), np.nan])[codes]
        columns = {name: numbers}
        if isinstance(series.dtype, pd.CategoricalDtype) or np.isnan(numbers[used]).any():
            common = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_LEVELS]
            columns = {
                f"{name}[{levels[k]}]": np.where(codes < 0, np.nan, codes == k) for k in common
            }
        for label, values in columns.items():
            out, kept = values[unlabelled & np.isfinite(values)], values[used]
            if len(out) and (spread := np.r_[out, kept].std()) > 0:
                records.append(
                    (label, len(out), out.mean(), kept.mean(), (out.mean() - kept.mean()) / spread)
                )
    return pd.DataFrame(records, columns=_COLUMNS)
