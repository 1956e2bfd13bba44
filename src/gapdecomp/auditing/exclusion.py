"""How the rows with no group label differ from the rest."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import as_number, merged_levels
from gapdecomp.inputs.frames import column
from gapdecomp.inputs.rows import Rows

_LEVELS = 10
_CLEARLY = 3  # standard errors
_COLUMNS = ["variable", "n_unlabelled", "unlabelled", "labelled", "difference_sd"]


def compare_unlabelled(rows: Rows, scores: Sequence[str]) -> pd.DataFrame:
    """Each variable's mean (or its commonest levels' shares) in both sets of rows."""
    if not len(rows.unlabelled):
        return pd.DataFrame([], columns=_COLUMNS)
    both = np.r_[rows.unlabelled, np.unique(rows.positions)]
    used = np.arange(len(both)) >= len(rows.unlabelled)
    columns = {name: coding.measure(column(rows.frame, name).iloc[both]) for name in scores}
    for name, series in rows.covariates.variables.items():
        columns |= _as_numbers(name, series.iloc[both], used)
    records = []
    for label, values in columns.items():
        out = values[~used & np.isfinite(values)]
        kept = values[used]
        spread = np.r_[out, kept].std()
        if len(out) and spread > 0:
            difference = (out.mean() - kept.mean()) / spread
            records.append((label, len(out), out.mean(), kept.mean(), difference))
    return pd.DataFrame(records, columns=_COLUMNS)


def _as_numbers(name: str, series: pd.Series, used: Array) -> dict[str, Array]:
    declared = isinstance(series.dtype, pd.CategoricalDtype)
    codes, levels = merged_levels(series)
    numbers = np.array([*map(as_number, levels), np.nan])[codes]
    if not declared and not np.isnan(numbers[used]).any():
        return {name: numbers}
    common = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_LEVELS]
    return {f"{name}[{levels[k]}]": np.where(codes < 0, np.nan, codes == k) for k in common}


def exclusion_notes(rows: Rows, compared: pd.DataFrame) -> Diagnostics:
    """Whether the rows, which were counted when they were dropped, are clearly unlike the rest."""
    errors = np.sqrt(1 / compared["n_unlabelled"].to_numpy(float) + 1 / len(rows))
    clear = compared[compared["difference_sd"].abs() > _CLEARLY * errors]
    if not len(clear):
        return ()
    most = clear.iloc[clear["difference_sd"].abs().argmax()]
    wording = (
        "{count:,} rows ({share:.1%}) have no {group}, and leaving them out is a selection of its "
        "own. They differ most in {variable} ({sds:+.2f} SD); see unlabelled()."
    )
    count = len(rows.unlabelled)
    values = {"count": count, "share": count / len(rows.frame), "group": rows.contrast.column}
    values |= {"variable": most["variable"], "sds": most["difference_sd"]}
    return (note("unlabelled_rows", wording, **values),)
