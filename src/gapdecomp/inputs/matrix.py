"""Coded covariates as one numeric matrix."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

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


@dataclass(frozen=True)
class Indicators(Block):
    """One term's 0/1 columns. ``source`` says which of them is 1, counting from 1; or 0 if none."""

    def take(self, wanted: slice) -> Array:
        codes = super().take(wanted)
        return np.asarray(codes[:, None] == np.arange(1, len(self.names) + 1, dtype=codes.dtype))


@dataclass(frozen=True)
class Matrix:
    """Coded covariates behind a column of ones.

    Each is shifted to near its mean (``shift``), which keeps cross-products accurate.
    ``terms`` gives the variable that each column came from. With ``codes``, which say which row of
    ``stored`` each row is, the whole is built only if ``values`` are asked for.
    """

    stored: Array
    names: list[str]
    terms: list[str]
    shift: Array
    codes: Array | None = None
    diagnostics: Diagnostics = ()

    @classmethod
    def gather(cls, blocks: Sequence[Block], height: int) -> Matrix:
        """Copy the blocks side by side, a cache-sized strip at a time, with no other big array."""
        names = [name for block in blocks for name in block.names]
        terms = [term for block in blocks for term in block.terms]
        out = np.empty((height, len(names) + 1))
        sample = slice(None, None, max(1, height // 256))
        centres = [np.median(block.take(sample).astype(float), axis=0) for block in blocks]
        step = max(256, 2**14 // (len(names) + 1))
        for start in range(0, height, step):
            strip = out[start : start + step]
            strip[:, 0] = 1
            left = 1
            for block, centre in zip(blocks, centres, strict=True):
                right = left + len(centre)
                part = block.take(slice(start, start + step))
                np.subtract(part, centre, strip[:, left:right])
                left = right
        shift = np.concatenate([np.zeros(0), *centres])
        return cls(out, names, terms, shift, None, distinct(*(b.diagnostics for b in blocks)))

    @cached_property
    def values(self) -> Array:
        return self.stored if self.codes is None else self.stored.take(self.codes, axis=0)

    @property
    def size(self) -> int:
        """The number of ``values``."""
        return self.stored.size if self.codes is None else len(self.codes) * self.stored.shape[1]

    @property
    def columns(self) -> Array:
        """The shifted covariates, without the column of ones."""
        return self.values[:, 1:]

    def select(self, keep: Array) -> Matrix:
        """The matrix with only the covariates flagged in ``keep``."""
        if keep.all():
            return self
        kept = np.flatnonzero(keep)
        return Matrix(
            self.stored.take(np.r_[0, kept + 1], axis=1),
            [self.names[i] for i in kept],
            [self.terms[i] for i in kept],
            self.shift[kept],
            self.codes,
            self.diagnostics,
        )

    def take(self, rows: Array) -> Matrix:
        """Some rows, built in full."""
        at = rows if self.codes is None else self.codes[rows]
        return replace(self, stored=self.stored[at], codes=None)

    def gram(self, rows: slice, counts: Array | None = None) -> Array:
        """The columns' cross-products over some rows, counted once each or as given."""
        if self.codes is None:
            part = self.stored[rows]
        else:
            part = self.stored
            counts = np.bincount(self.codes[rows], counts, len(part))
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray((part.T if counts is None else part.T * counts) @ part)

    def products(self, lines: Array) -> Array:
        """Each line's cross-products with the columns."""
        if self.codes is not None:
            lines = np.array([np.bincount(self.codes, line, len(self.stored)) for line in lines])
        return np.asarray(lines @ self.stored)


def check_size(rows: int, columns: int) -> None:
    remedy = "Use fewer covariates or levels."
    limits.check(columns, limits.DESIGN_COLUMNS, "Columns in the design matrix", remedy)
    limits.check(rows * columns, limits.DESIGN_CELLS, "Cells in the design matrix", remedy)
