"""Whether there are enough images, or clusters, to learn from."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_ROWS
from gapdecomp.errors import IdentificationError, SmallSampleWarning, listing
from gapdecomp.inputs.coding import named_level
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Rows
from gapdecomp.repairs.folds import units_in

FEWEST_IN_CELL = 10


def group_name(rows: Rows) -> str:
    assert rows.groups is not None
    return rows.groups.name


def check_group_sizes(rows: Rows, remarks: Remarks) -> None:
    counts = units_in(rows.group, units_of(rows), len(rows.levels))
    unit = "images" if rows.clusters is None else "clusters"
    level = named_level(rows.levels[counts.argmin()], group_name(rows))
    smallest = f"{level} has only {counts.min()} {unit}"
    if counts.min() < FEWEST_IN_CELL:
        raise IdentificationError(
            f"{smallest}, and a repair needs {FEWEST_IN_CELL} in each group. Merge or drop levels."
        )
    if counts.min() < FEW_ROWS:
        remarks.warn(SmallSampleWarning(f"{smallest}, so the repair knows its mean only roughly."))


def usable_classes(
    rows: Rows, names: list[str], remarks: Remarks
) -> tuple[list[str], dict[str, str]]:
    """The classes with enough in every cell to learn from, and why the others have not."""
    unit = "images" if rows.clusters is None else "clusters"
    reasons, thin = {}, []
    for name in names:
        cells = 2 * rows.group + rows[name].astype(int)
        counts = units_in(cells, units_of(rows), 2 * len(rows.levels))
        group, inside = divmod(int(counts.argmin()), 2)
        level = named_level(rows.levels[group], group_name(rows))
        cell = f"{level} has {counts.min()} {unit} {'with' if inside else 'without'} {name}"
        if counts.min() < FEWEST_IN_CELL:
            reasons[name] = f"{cell}, and each group needs {FEWEST_IN_CELL}"
        elif counts.min() < FEW_ROWS:
            thin.append(cell)
    if len(reasons) == len(names):
        raise IdentificationError(
            f"No repair can be tried: {reasons[names[0]]}. Add images, or merge groups."
        )
    if reasons:
        text = (
            f"Left out {listing(reasons)}: {next(iter(reasons.values()))}. skipped has each reason."
        )
        remarks.warn(SmallSampleWarning(text))
    if thin:
        more = (
            f", and {len(thin) - 1} more class(es) have a cell under {FEW_ROWS}" if thin[1:] else ""
        )
        text = f"{thin[0]}{more}. Chance alone then widens the gaps and lowers the worst cell."
        remarks.warn(SmallSampleWarning(text))
    if rows.keys.ids_repeat_unclustered:
        remarks.note(f"Values of {rows.keys.column} repeat, so each counts as one cluster.")
    return [name for name in names if name not in reasons], reasons


def units_of(rows: Rows) -> Array:
    """Each row's cluster or else its image, so that none is both learned from and held out."""
    keys = rows.keys
    units = pd.factorize(id_keys(keys.ids))[0] if keys.ids_repeat_unclustered else keys.units
    return np.asarray(np.unique(units, return_inverse=True)[1])
