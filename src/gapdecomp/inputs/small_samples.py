"""The warnings that there is too little data for an interval to be trusted.

Every count is an effective one: unequal weights, or unequal clusters, are worth fewer equal ones.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import Remarks, SmallSampleWarning
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.keys import Labels

FEW_CLUSTERS = 50
FEW_CLUSTERS_IN_CELL = 20
FEW_ROWS = 50
FEW_ERRORS = 10
_LISTED = 4


def effective_count(weights: Array) -> float:
    """Kish's: how many equal weights would give a mean as precise."""
    squares = weights @ weights
    return float(weights.sum() ** 2 / squares) if squares > 0 else 0.0


@dataclass(frozen=True)
class Weighting:
    """Rows' weights, how a message speaks of them, and how to make them more even."""

    values: Array
    cause: str = "under their unequal weights"
    remedy: str = "cap the largest weights"


@dataclass(frozen=True)
class Cell:
    """Rows whose mean outcome an analysis rests on. ``where`` says which of the owner's rows."""

    owner: str
    outcome: Array
    where: str = ""
    weighting: Weighting | None = None
    clusters: Array | None = None

    def counted(self, chosen: Array) -> int:
        """The effective number of some of the rows."""
        if self.weighting is None:
            return int(chosen.sum())
        return round(effective_count(self.weighting.values[chosen]))


def warn_of_few_clusters(clusters: Labels | None, weights: Array | None, remarks: Remarks) -> None:
    if clusters is None:
        return
    sizes = np.bincount(clusters.codes, weights)
    count = np.count_nonzero(sizes)
    effective = round(effective_count(sizes))
    if count < FEW_CLUSTERS:
        remarks.warn(
            SmallSampleWarning(
                f"{clusters.name} has only {count} clusters. With fewer than {FEW_CLUSTERS}, "
                "intervals tend to be too narrow."
            )
        )
    elif effective < FEW_CLUSTERS:
        remarks.warn(
            SmallSampleWarning(
                f"The {count:,} clusters of {clusters.name} are so unequal that they count as "
                f"{effective} (the largest is {sizes.max() / sizes.sum():.0%} of the data). With "
                f"fewer than {FEW_CLUSTERS}, intervals may be too narrow. Add clusters, or keep "
                "a sample of the largest ones' rows."
            )
        )


def warn_of_thin_cells(cells: Iterable[Cell], outcome: str, remarks: Remarks) -> None:
    """Warn of cells with few rows or clusters or, for a binary ``outcome``, few of one value."""
    cells = list(cells)
    binary = all(is_binary(cell.outcome) for cell in cells)
    thin = []
    for cell in cells:
        found = _few_rows(cell) or (binary and _few_events(cell, outcome)) or _few_clusters(cell)
        if found:
            thin.append(f"{cell.owner} has {found}")
    if not thin:
        return
    remedy = "Collect more such rows"
    if (weighting := cells[0].weighting) and any(weighting.cause in text for text in thin):
        remedy += f", or {weighting.remedy}"
    if len(thin) > _LISTED:
        thin = [*thin[:_LISTED], f"and {len(thin) - _LISTED:,} more of the {len(cells):,} cells"]
    remarks.warn(
        SmallSampleWarning(f"Thin cells: {'; '.join(thin)}. Intervals may be too narrow. {remedy}.")
    )


def _few_rows(cell: Cell) -> str:
    return _shortage(cell, np.ones(len(cell.outcome), bool), "rows", cell.where, FEW_ROWS)


def _few_events(cell: Cell, outcome: str) -> str:
    rarer = int(cell.outcome.mean() < 0.5)
    where = " and ".join(filter(None, [cell.where, f"{outcome} = {rarer}"]))
    return _shortage(cell, cell.outcome == rarer, "row(s)", where, FEW_ERRORS)


def _shortage(cell: Cell, chosen: Array, unit: str, where: str, needed: int) -> str:
    effective = cell.counted(chosen)
    if effective >= needed:
        return ""
    which = f" with {where}" if where else ""
    if not chosen.any():
        return f"no rows{which}"
    rows = f"{chosen.sum():,} {unit}{which}"
    if cell.weighting is None or chosen.sum() < needed:
        return f"only {rows} (under {needed})"
    return f"{rows}, but {cell.weighting.cause} they count as {effective} (under {needed})"


def _few_clusters(cell: Cell) -> str:
    if cell.clusters is None:
        return ""
    weights = None if cell.weighting is None else cell.weighting.values
    effective = round(effective_count(np.bincount(cell.clusters, weights)))
    if effective >= FEW_CLUSTERS_IN_CELL:
        return ""
    rows = f"its rows with {cell.where}" if cell.where else "its rows"
    return f"{rows} in effectively {effective} clusters (under {FEW_CLUSTERS_IN_CELL})"
