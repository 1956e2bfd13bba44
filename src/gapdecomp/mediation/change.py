"""The two values of x that natural effects compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, warning
from gapdecomp.errors import DataError, GapDecompError, OverlapWarning, quoted
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows

_FURTHEST = 10  # how many times x's range a value may lie outside it


@dataclass(frozen=True)
class Change:
    """x going from ``start`` to ``end``, and what a reader calls those two values."""

    start: float
    end: float
    labels: tuple[str, str]
    how: str = ""

    @classmethod
    def of(cls, rows: Rows, x: str, x_values: Any) -> Change:
        """The two values that x has; else ``x_values``; else one unit around its mean."""
        values = rows[x]
        low = values.min()
        high = values.max()
        if len(np.unique(values)) == 2:
            if x_values is not None:
                raise GapDecompError(
                    f"x_values is for an x with more than two values, and {x!r} has two here. "
                    "Choose their order with focal and reference."
                )
            shown = rows.column(x).iloc[[values.argmin(), values.argmax()]]
            return cls(low, high, (_label(shown.iloc[0]), _label(shown.iloc[1])))

        how = ""
        if x_values is None:
            mean = np.average(values, weights=rows.weights)
            start, end = mean - 0.5, mean + 0.5
            labels = (_label(round(start, 3)), _label(round(end, 3)))
            how = " (one unit around its mean; set x_values to choose)"
        else:
            start, end = _pair(x_values)
            labels = (_label(start), _label(end))
        outside = max(low - min(start, end), max(start, end) - high)
        extent = f"{x} runs only from {low:g} to {high:g}"
        if outside > 0 and x_values is None:
            raise DataError(
                f"{extent}, so one unit around its mean lies outside the data. Name the two "
                "values to compare with x_values."
            )
        if outside > _FURTHEST * (high - low):
            raise DataError(f"{extent}, so x_values are far outside the data. Check the units.")
        return cls(start, end, labels, how)

    def extrapolation(self, rows: Rows, x: str) -> Iterator[Diagnostic]:
        low, high = rows[x].min(), rows[x].max()
        if min(self.start, self.end) < low or max(self.start, self.end) > high:
            wording = (
                "{x} runs only from {low:g} to {high:g}, so comparing {start:g} with {end:g} "
                "extrapolates."
            )
            values = {"x": x, "low": low, "high": high, "start": self.start, "end": self.end}
            yield warning(OverlapWarning, "extrapolation", wording, **values)

    def coded(self, values: Array) -> Array:
        """0 at the start and 1 at the end."""
        return np.asarray((values - self.start) / (self.end - self.start))

    def __str__(self) -> str:
        return f"from {self.labels[0]} to {self.labels[1]}"


def _label(value: Any) -> str:
    return (
        f"{value:.10g}" if isinstance(value, Real) and not isinstance(value, bool) else str(value)
    )


def _pair(x_values: Any) -> tuple[float, float]:
    if isinstance(x_values, np.ndarray | pd.Series):
        x_values = x_values.tolist()
    if not (isinstance(x_values, tuple | list) and len(x_values) == 2):
        raise GapDecompError(f"x_values must be two numbers, from and to, not {quoted(x_values)}.")
    start, end = (arguments.number(value, "Each of x_values") for value in x_values)
    if start == end:
        raise GapDecompError(f"x_values are both {start:g}; name two different values.")
    return start, end
