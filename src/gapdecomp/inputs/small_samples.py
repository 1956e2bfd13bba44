"""The warnings that there is too little data for an interval to be trusted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import Remarks, SmallSampleWarning
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.keys import Labels

FEW_CLUSTERS = 50
FEW_ROWS = 50
FEW_ERRORS = 10


@dataclass(frozen=True)
class Cell:
    """Rows whose mean outcome an analysis rests on. ``where`` says which of the owner's rows."""

    owner: str
    outcome: Array
    where: str = ""


def warn_of_few_clusters(clusters: Labels | None, weights: Array | None, remarks: Remarks) -> None:
    if clusters is None:
        return
    count = np.count_nonzero(np.bincount(clusters.codes, weights))
    if count < FEW_CLUSTERS:
        remarks.warn(
            SmallSampleWarning(
                f"{clusters.name} has only {count} clusters. With fewer than {FEW_CLUSTERS}, "
                "intervals tend to be too narrow."
            )
        )


def warn_of_thin_cells(cells: Iterable[Cell], outcome: str, remarks: Remarks) -> None:
    """Warn of cells with few rows or, for a binary ``outcome``, few of its rarer value."""
    cells = list(cells)
    binary = all(is_binary(cell.outcome) for cell in cells)
    thin = []
    for cell in cells:
        size = len(cell.outcome)
        rarer = int(cell.outcome.mean() < 0.5)
        events = int((cell.outcome == rarer).sum())
        if size < FEW_ROWS:
            where = f" with {cell.where}" if cell.where else ""
            thin.append(f"{cell.owner} has only {size} rows{where} (under {FEW_ROWS})")
        elif binary and events < FEW_ERRORS:
            where = " and ".join(filter(None, [cell.where, f"{outcome} = {rarer}"]))
            thin.append(f"{cell.owner} has only {events} row(s) with {where} (under {FEW_ERRORS})")
    if thin:
        remarks.warn(
            SmallSampleWarning(f"Thin cells: {'; '.join(thin)}. Intervals may be too narrow.")
        )
