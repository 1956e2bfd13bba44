"""Choosing the focal and the reference group."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing, suggestion
from gapdecomp.inputs.coding import as_number, check_spelling, measure
from gapdecomp.inputs.frames import factorize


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


def ordered_levels(values: pd.Series) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and the levels present, in categorical or else sorted order."""
    codes, raw = factorize(values)
    tidy = [_tidy(level) for level in raw]
    levels = list(dict.fromkeys(level for level in tidy if level is not None))
    check_spelling(values.name, levels)
    if isinstance(values.dtype, pd.CategoricalDtype):
        rank = [_tidy(level) for level in values.cat.categories.tolist()]
        levels.sort(key=rank.index)
    elif not np.isnan([as_number(level) for level in levels]).any():
        levels.sort(key=as_number)
    else:
        levels.sort(key=str)
    position = {level: i for i, level in enumerate(levels)}
    return np.array([*(position.get(level, -1) for level in tidy), -1])[codes], levels


def _tidy(level: Any) -> Any:
    if isinstance(level, str):
        level = unicodedata.normalize("NFC", level)
        word = level.strip().casefold()
        if word in ("yes", "no", "true", "false"):
            return word
        return level if word else None
    return int(level) if isinstance(level, float) and level.is_integer() else level


def find_level(wanted: Any, levels: list[Any], name: str) -> int:
    """The position of a level, which may be spelt as text (as on the command line)."""
    for i, level in enumerate(levels):
        if str(level) == str(_tidy(wanted)) or as_number(level) == as_number(wanted):
            return i
    raise DataError(
        f"Column {name!r} has no level {wanted!r}; its levels are {listing(levels)}."
        + suggestion(str(wanted), map(str, levels))
    )


def find_sides(focal: Any, reference: Any, levels: list[Any], name: str) -> tuple[int | None, int]:
    """The positions of the focal level, if named, and the reference: by default the first other."""
    one = None if focal is None else find_level(focal, levels, name)
    zero = int(one == 0) if reference is None else find_level(reference, levels, name)
    if one == zero:
        raise DataError(
            f"focal and reference are both {levels[zero]!r}; name two different levels."
        )
    return one, zero


def two_groups(
    values: pd.Series, focal: Any, reference: Any, remarks: Remarks
) -> tuple[Contrast, Array, Array]:
    """The contrast, each row's code (1 if focal, -1 if missing), and the eligible rows.

    Rows of any other level are not eligible. Rows with no level are, so that the missing-value
    mask counts them.
    """
    name = str(values.name)
    codes, levels = ordered_levels(values)
    if len(levels) < 2:
        raise DataError(
            f"The group {name!r} needs two levels, but has {listing(levels) or 'none'}."
        )
    if len(levels) > 2 and (focal is None or reference is None):
        raise DataError(
            f"The group {name!r} has {len(levels):,} levels ({listing(levels)}). "
            "Name the two to compare with focal and reference."
        )
    one, zero = find_sides(focal, reference, levels, name)
    if one is None:
        one = 1 - zero
    eligible = (codes == one) | (codes == zero) | (codes < 0)
    if not eligible.all():
        remarks.note(f"Set aside {(~eligible).sum():,} rows in other levels of {name}.")
    contrast = Contrast(name, levels[one], levels[zero], focal is None and reference is None)
    return contrast, np.where(codes < 0, -1, codes == one), eligible


def number_or_pair(values: pd.Series, remarks: Remarks) -> Array:
    """Numbers, or 0/1 for a column of two words."""
    if not pd.api.types.is_numeric_dtype(values):
        codes, levels = ordered_levels(values)
        if len(levels) == 2 and np.isnan([as_number(level) for level in levels]).all():
            remarks.note(f"{values.name} is coded 1 for {levels[1]} and 0 for {levels[0]}.")
            return np.where(codes < 0, np.nan, codes)
    return measure(values, remarks)
