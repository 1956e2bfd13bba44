"""The groups: one column or a crossing of several, and which is the reference."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct
from gapdecomp.errors import DataError, listing
from gapdecomp.inputs.coding import (
    all_numbers,
    as_number,
    find_level,
    named_level,
    ordered_levels,
    spelling_notes,
)
from gapdecomp.inputs.formula import crossed_names
from gapdecomp.inputs.frames import column, fold

_JOIN = " * "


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


def choose_sides(
    grouping: Crossing, levels: list[Any], sizes: Array, focal: Any, reference: Any
) -> tuple[list[int], int]:
    """The codes of the groups to compare, by default all the others, and of the reference.

    This is the one rule. A reference that is not named is the first of two groups, and the largest
    of more. A named focal group is never the reference.
    """
    name = str(grouping.values.name)
    check_two_levels(levels, name)
    one, zero = (
        None if side is None else find_level(grouping.level(side), levels, name, grouping.values)
        for side in (focal, reference)
    )
    if zero is None:
        candidates = [code for code in range(len(levels)) if code != one]
        zero = candidates[0] if len(levels) == 2 else max(candidates, key=lambda code: sizes[code])
    if one == zero:
        raise DataError(
            f"focal and reference are both {levels[zero]!r}; name two different levels."
        )
    return [code for code in range(len(levels)) if code != zero] if one is None else [one], zero


def check_two_levels(levels: list[Any], name: str) -> None:
    if len(levels) < 2:
        raise DataError(
            f"The group {name!r} needs two levels, but has {listing(levels) or 'none'}."
        )


def two_groups(grouping: Crossing, focal: Any, reference: Any) -> tuple[Contrast, Array, Array]:
    """The contrast, each row's code (1 if focal, -1 if missing), and the eligible rows.

    Rows of any other level are not eligible. Rows with no level are, so that the missing-value
    mask counts them.
    """
    name = str(grouping.values.name)
    codes, levels = ordered_levels(grouping.values)
    if len(levels) > 2 and (focal is None or reference is None):
        raise DataError(
            f"The group {name!r} has {len(levels):,} levels ({listing(levels)}). "
            "Name the two to compare with focal and reference. To compare every group with one, "
            "use decompose_groups (decompose --all-groups), or give audit only the reference."
            + " To cut a quantity, set bins."
            * all_numbers(levels)
        )
    [one], zero = choose_sides(grouping, levels, np.bincount(codes + 1)[1:], focal, reference)
    eligible = (codes == one) | (codes == zero) | (codes < 0)
    contrast = Contrast(name, levels[one], levels[zero], focal is None and reference is None)
    return contrast, np.where(codes < 0, -1, codes == one), eligible


@dataclass(frozen=True, eq=False)
class Crossing:
    """Each row's group, and the columns that it is made of, each with its levels."""

    names: tuple[str, ...]
    values: pd.Series
    factors: tuple[tuple[pd.Series, list[Any]], ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, text: str) -> Crossing:
        """A row that lacks any of the columns has no group."""
        names = crossed_names(str(text), [*frame.columns, *frame.index.names])
        if len(names) == 1:
            return cls((text,), column(frame, text))
        if len(set(names)) < len(names):
            raise DataError(f"The group {text!r} crosses a column with itself.")
        columns = [column(frame, name) for name in names]
        codes, levels = zip(*(ordered_levels(values) for values in columns), strict=True)
        present = np.min(codes, axis=0) >= 0
        grouped = pd.DataFrame(np.transpose(codes)[present]).groupby(list(range(len(names))))
        labels = [
            _label(names, [own[k] for own, k in zip(levels, combination, strict=True)])
            for combination in grouped.size().index
        ]
        if len(set(map(fold, labels))) < len(labels):
            raise DataError(f"Two groups of {text} get one name, as levels hold a *. Rename those.")
        crossed = np.full(len(frame), -1)
        crossed[present] = grouped.ngroup()
        values = pd.Categorical.from_codes(crossed, pd.Index(labels, dtype=object))
        factors = tuple(zip(columns, levels, strict=True))
        return cls(names, pd.Series(values, frame.index, name=text), factors)

    @property
    def notes(self) -> Diagnostics:
        columns = [values for values, _ in self.factors] or [self.values]
        return distinct(*map(spelling_notes, columns))

    def without_rows(self) -> Crossing:
        """Just what is needed to find a level."""
        factors = tuple((values.iloc[:0].copy(), levels) for values, levels in self.factors)
        return Crossing(self.names, self.values.iloc[:0].copy(), factors)

    def level(self, wanted: Any) -> Any:
        """The name of a group that is given as a tuple, or as text such as ``"female, Black"``."""
        if wanted is None or not self.factors:
            return wanted
        parts = wanted
        if not isinstance(wanted, tuple | list):
            if fold(wanted) in map(fold, self.values.cat.categories):
                return wanted
            parts = re.split(r"\*" if "*" in str(wanted) else ",", str(wanted))
        if len(parts) != len(self.names):
            raise DataError(
                f"A group of {self.values.name} needs one level of each column, in that order, "
                f"and {wanted!r} has {len(parts)}. The groups are "
                f"{listing(self.values.cat.categories)}."
            )
        found = [
            levels[find_level(part, levels, name, values)]
            for part, name, (values, levels) in zip(parts, self.names, self.factors, strict=True)
        ]
        return _label(self.names, found)


def _label(names: tuple[str, ...], levels: list[Any]) -> str:
    return _JOIN.join(map(named_level, levels, names))
