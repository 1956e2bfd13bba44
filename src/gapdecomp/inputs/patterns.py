"""Covariates that are coded once, for many analyses of the same rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.repeats import equal_rows, some_repeat

_ROWS_PER_PATTERN = 8


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct rows of a matrix."""

    distinct: Matrix
    codes: Array  # the pattern of each of the table's rows, or -1 if it was not coded
    count: int  # of the rows that were

    @classmethod
    def of(cls, matrix: Matrix, rows: Array) -> Patterns | None:
        """From the matrix of some of the table's ``rows``; None if too many of them differ."""
        if not some_repeat([matrix.columns]):
            return None
        own, chosen = equal_rows([matrix.columns])
        if _ROWS_PER_PATTERN * len(chosen) > len(rows):
            return None
        codes = np.full(rows.max() + 1, -1)
        codes[rows] = own
        return cls(matrix.take(chosen), codes, len(rows))

    def matrix(self, rows: Array) -> Matrix | None:
        """None for any other set of rows, which could have other levels or knots."""
        if len(rows) != self.count or rows.max() >= len(self.codes):
            return None
        codes = self.codes[rows]
        if codes.min() < 0:
            return None
        return replace(self.distinct, codes=codes)
