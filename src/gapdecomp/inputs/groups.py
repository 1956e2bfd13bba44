"""Choosing the focal and the reference group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.levels import as_number, find_level, ordered_levels


@dataclass(frozen=True)
class Contrast:
    """The direction of a gap: ``focal - reference``."""

    column: str
    focal: Any
    reference: Any
    inferred: bool

    @property
    def labels(self) -> tuple[str, str]:
        """Readable names of the reference and the focal group, in that order."""
        plain = np.isnan([as_number(self.reference), as_number(self.focal)]).all()
        prefix = "" if plain else f"{self.column}="
        return f"{prefix}{self.reference}", f"{prefix}{self.focal}"

    @property
    def gap(self) -> str:
        """The subtraction, typeset for an axis."""
        return f"{self.labels[1]} \N{MINUS SIGN} {self.labels[0]}"

    def __str__(self) -> str:
        how = " (inferred from the order of the levels; set focal or reference to choose)"
        return f"{self.labels[1]} - {self.labels[0]}{how if self.inferred else ''}"


def find_sides(
    focal: Any, reference: Any, levels: list[Any], values: pd.Series
) -> tuple[int | None, int]:
    """The positions of the focal level, if named, and the reference: by default the first other."""
    name = str(values.name)
    one = None if focal is None else find_level(focal, levels, name, values)
    zero = int(one == 0) if reference is None else find_level(reference, levels, name, values)
    if one == zero:
        raise DataError(
            f"focal and reference are both {levels[zero]!r}; name two different levels."
        )
    return one, zero


def check_two_levels(levels: list[Any], name: str) -> None:
    if len(levels) < 2:
        raise DataError(
            f"The group {name!r} needs two levels, but has {listing(levels) or 'none'}."
        )


def two_groups(
    values: pd.Series, focal: Any, reference: Any, remarks: Remarks
) -> tuple[Contrast, Array, Array]:
    """The contrast, each row's code (1 if focal, -1 if missing), and the eligible rows.

    Rows of any other level are not eligible. Rows with no level are, so that the missing-value
    mask counts them.
    """
    name = str(values.name)
    codes, levels = ordered_levels(values, remarks)
    check_two_levels(levels, name)
    if len(levels) > 2 and (focal is None or reference is None):
        raise DataError(
            f"The group {name!r} has {len(levels):,} levels ({listing(levels)}). "
            "Name the two to compare with focal and reference. To compare every group with one, "
            "use decompose_groups (decompose --all-groups), or give audit only the reference."
        )
    one, zero = find_sides(focal, reference, levels, values)
    if one is None:
        one = 1 - zero
    eligible = (codes == one) | (codes == zero) | (codes < 0)
    if not eligible.all():
        remarks.note(f"Set aside {(~eligible).sum():,} rows in other levels of {name}.")
    contrast = Contrast(name, levels[one], levels[zero], focal is None and reference is None)
    return contrast, np.where(codes < 0, -1, codes == one), eligible
