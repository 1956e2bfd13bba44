"""Coded covariates as one numeric matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct

MANY_LEVELS = 16  # past this, a factor is cheaper as its codes than as columns


@dataclass(frozen=True)
class Block:
    """Columns of ``source``, of which ``rows`` are wanted. ``terms`` are their variables."""

    source: Array
    rows: Array
    names: list[str]
    terms: list[str]
    embedded: bool = False  # whether it is known to hold an encoder's vectors
    diagnostics: Diagnostics = ()  # on how its columns were read

    def take(self, wanted: slice) -> Array:
        """The columns, at some of ``rows``."""
        rows = self.rows[wanted]
        # take() is the faster, but would first copy the whole of an array in any other layout.
        contiguous = self.source.flags.c_contiguous
        return self.source.take(rows, axis=0) if contiguous else self.source[rows]


class Indicators(Block):
    """One term's 0/1 columns. ``source`` says which of them is 1, counting from 1; or 0 if none."""

    def take(self, wanted: slice) -> Array:
        codes = super().take(wanted)
        return np.asarray(codes[:, None] == np.arange(1, len(self.names) + 1, dtype=codes.dtype))


@dataclass(frozen=True)
class Matrix:
    """Coded covariates behind a column of ones."""

    values: Array
    names: list[str]
    terms: list[str]  # the variable that each column came from
    shift: Array  # each is shifted to near its mean, which keeps cross-products accurate
    diagnostics: Diagnostics = ()

    @classmethod
    def gather(cls, blocks: Sequence[Block], height: int) -> Self:
        """Copy the blocks side by side, a cache-sized strip at a time, with no other big array."""
        names = [name for block in blocks for name in block.names]
        terms = [term for block in blocks for term in block.terms]
        out = np.empty((height, len(names) + 1))
        sample = slice(None, None, max(1, height // 256))
        centres = [np.median(block.take(sample).astype(float), axis=0) for block in blocks]
        lefts = np.cumsum([1, *map(len, centres)])[:-1]
        step = max(256, 2**14 // (len(names) + 1))
        for start in range(0, height, step):
            strip = out[start : start + step]
            strip[:, 0] = 1
            for block, centre, left in zip(blocks, centres, lefts, strict=True):
                part = block.take(slice(start, start + step))
                np.subtract(part, centre, strip[:, left : left + len(centre)])
        shift = np.concatenate([np.zeros(0), *centres])
        return cls(out, names, terms, shift, distinct(*(b.diagnostics for b in blocks)))

    @property
    def columns(self) -> Array:
        """The shifted covariates, without the column of ones."""
        return self.values[:, 1:]

    def select(self, keep: Array) -> Self:
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        names, terms = ([own[i] for i in kept] for own in (self.names, self.terms))
        values = self.values.take(np.r_[0, kept + 1], axis=1)
        return replace(self, values=values, names=names, terms=terms, shift=self.shift[kept])

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values[rows])

    def beside(self, columns: Array, names: list[str], terms: list[str], shift: Array) -> Self:
        """The matrix with more columns, which are already shifted."""
        values = np.column_stack([self.values, columns])
        return type(self)(values, self.names + names, self.terms + terms, np.r_[self.shift, shift])

    def products(self, lines: Array) -> Array:
        return np.asarray(lines @ self.values)


def check_size(rows: int, columns: int) -> None:
    remedy = "Use fewer covariates or levels."
    limits.check(columns, limits.DESIGN_COLUMNS, "Columns in the design matrix", remedy)
    limits.check(rows * columns, limits.DESIGN_CELLS, "Cells in the design matrix", remedy)
