"""A grouping by one column, or by every combination of several: ``gender * race``."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.formula import crossed_names
from gapdecomp.inputs.frames import column, fold
from gapdecomp.inputs.levels import as_number, find_level, ordered_levels

_JOIN = " * "


@dataclass(frozen=True, eq=False)
class Crossing:
    """Each row's group, and the columns that it is made of, each with its levels."""

    names: tuple[str, ...]
    values: pd.Series
    factors: tuple[tuple[pd.Series, list[Any]], ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, text: str, remarks: Remarks) -> Crossing:
        """A row that lacks any of the columns has no group."""
        names = crossed_names(str(text), [*frame.columns, *frame.index.names])
        if len(names) == 1:
            return cls((text,), column(frame, text))
        if len(set(names)) < len(names):
            raise DataError(f"The group {text!r} crosses a column with itself.")
        columns = [column(frame, name) for name in names]
        codes, levels = zip(*(ordered_levels(values, remarks) for values in columns), strict=True)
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
    """A number or a yes would not say which column it is from."""
    return _JOIN.join(
        str(level) if np.isnan(as_number(level)) else f"{name}={level}"
        for name, level in zip(names, levels, strict=True)
    )
