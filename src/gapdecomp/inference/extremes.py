"""Intervals for the largest of several estimates, and so for an absolute value or a range.

Where estimates are nearly tied, the largest is biased upward and no bootstrap finds by how much:
the absolute value of a gap of zero is always positive. So each draw bounds the error from both
sides. From below, the estimate that came first is taken to be the largest. From above, so may be
any that is not clearly behind it (the moment selection of Andrews and Soares, 2010).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array

_CLEARLY = 2.0  # standard errors


@dataclass(frozen=True, eq=False)
class Bracketed:
    """An estimate, with draws of the least and of the most by which it may exceed the truth."""

    value: float
    least: Array
    most: Array

    @classmethod
    def smooth(cls, value: float, errors: Array) -> Bracketed:
        return cls(float(value), errors, errors)

    @classmethod
    def largest(cls, values: Array, errors: Array) -> Bracketed:
        """``errors`` has a row of draws for each of ``values``."""
        top = int(values.argmax())
        behind = values[top] - values - _CLEARLY * (errors - errors[top]).std(axis=1)
        most = (errors - np.maximum(behind, 0)[:, None]).max(axis=0)
        return cls(float(values[top]), errors[top], most)

    @classmethod
    def smallest(cls, values: Array, errors: Array) -> Bracketed:
        return -cls.largest(-values, -errors)

    @classmethod
    def range(cls, values: Array, errors: Array) -> Bracketed:
        return cls.largest(values, errors) - cls.smallest(values, errors)

    @classmethod
    def absolute(cls, value: float, errors: Array) -> Bracketed:
        return cls.range(np.array([value, 0]), np.array([errors, 0 * errors]))

    @classmethod
    def mean(cls, parts: list[Bracketed]) -> Bracketed:
        return cls(
            float(np.mean([part.value for part in parts])),
            np.mean([part.least for part in parts], axis=0),
            np.mean([part.most for part in parts], axis=0),
        )

    def __neg__(self) -> Bracketed:
        return Bracketed(-self.value, -self.most, -self.least)

    def __sub__(self, other: Bracketed) -> Bracketed:
        return Bracketed(self.value - other.value, self.least - other.most, self.most - other.least)

    @property
    def error(self) -> float:
        return float(((self.least + self.most) / 2).std())

    def interval(self, level: float) -> tuple[float, float]:
        """It always holds the estimate, however biased that may be."""
        if np.isnan(self.value):
            return np.nan, np.nan
        tail = (1 - level) / 2
        over = max(float(np.quantile(self.most, 1 - tail)), 0)
        under = min(float(np.quantile(self.least, tail)), 0)
        return self.value - over, self.value - under

    @property
    def p_value(self) -> float:
        """The level at which the interval just reaches zero."""
        if not self.error > 0:
            return np.nan
        reached = self.most >= self.value if self.value > 0 else self.least <= self.value
        return min(1.0, 2 * (int(reached.sum()) + 1) / (len(reached) + 1))
