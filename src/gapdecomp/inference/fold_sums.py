"""Sums over a design's rows for many models at once: one for each replicate and fold.

A fold's model is fitted to the rows of the other folds, so its sums are the total less the
fold's own. Results have one row per model, the folds of the first replicate coming first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array, Selection
from gapdecomp.inference.linear import Design

NO_FOLD = -1
_STRIP_CELLS = 2**17


class Run(NamedTuple):
    """Rows that share a block of the design, and a fold."""

    rows: Selection
    block: int
    fold: int

    def strips(self, height: int) -> Iterator[Selection]:
        rows = self.rows
        if isinstance(rows, slice):
            for start in range(rows.start, rows.stop, height):
                yield slice(start, min(start + height, rows.stop))
        else:
            for start in range(0, len(rows), height):
                yield rows[start : start + height]


@dataclass(frozen=True, eq=False)
class Folds:
    design: Design
    runs: Sequence[Run]
    count: int

    @classmethod
    def none(cls, design: Design) -> Folds:
        """One model for each replicate, fitted to every row."""
        runs = [Run(rows, block, NO_FOLD) for block, rows in enumerate(design.blocks)]
        return cls(design, runs, 1)

    @classmethod
    def of(cls, design: Design, folds: Array, parts: Sequence[tuple[int, slice]]) -> Folds:
        """``folds`` has each row's. Only the ``parts`` are used: rows, after their block."""
        count = int(folds.max()) + 1
        runs = []
        for block, part in parts:
            for fold in range(count):
                rows = part.start + np.flatnonzero(folds[part] == fold)
                if len(rows):
                    adjacent = rows[-1] - rows[0] + 1 == len(rows)
                    runs.append(
                        Run(slice(rows[0], rows[-1] + 1) if adjacent else rows, block, fold)
                    )
        return cls(design, runs, count)

    def strips(self, models: int) -> Iterator[Run]:
        """The runs, cut short enough that their rows, and the models' values, stay in cache."""
        height = max(512, _STRIP_CELLS // max(2 * models, self.design.matrix.shape[1]))
        for run in self.runs:
            for rows in run.strips(height):
                yield run._replace(rows=rows)

    def normal(self, weights: Array) -> Array:
        """Each model's penalised normal matrix."""
        return self.design.assemble(list(self.grams(weights)))

    def grams(self, weights: Array) -> Array:
        """The columns' weighted cross-products, by block and model."""
        width = self.design.matrix.shape[1]
        own = np.zeros((len(self.design.blocks), len(weights), self.count, width, width))
        for rows, block, fold in self.runs:
            own[block, :, fold] += self.design.gram(weights, rows)
        return self._outside(own)

    def sums(self, weights: Array, values: Array) -> Array:
        """Each model's weighted cross-products of the columns with ``values``, by parameter."""
        design = self.design
        own = np.zeros((len(design.blocks), len(weights), self.count, design.matrix.shape[1]))
        for rows, block, fold in self.strips(1):
            own[block, :, fold] += design.sums(weights, values, rows)
        return design.collect(list(self._outside(own)))

    def _outside(self, own: Array) -> Array:
        """From sums by block, replicate and fold, those of the other folds by block and model."""
        if self.count > 1:
            np.subtract(own.sum(axis=2, keepdims=True), own, out=own)
        return own.reshape(len(own), -1, *own.shape[3:])

    def training(self, weights: Array, model: int) -> Array:
        """One model's weight for each row."""
        replicate, held_out = divmod(model, self.count)
        out = np.zeros(weights.shape[1])
        for rows, _, fold in self.runs:
            if fold != held_out:
                out[rows] = weights[replicate, rows]
        return out

    def predict(self, coefficients: Array) -> Array:
        """By replicate, each row's prediction from the model that never saw it."""
        design = self.design
        by_fold = coefficients.reshape(-1, self.count, design.size)
        out = np.empty((len(by_fold), len(design.matrix)))
        for rows, block, fold in self.strips(1):
            own = by_fold[:, fold, design.index[block]]
            if isinstance(rows, slice):
                np.matmul(own, design.matrix[rows].T, out=out[:, rows])
            else:
                out[:, rows] = own @ design.matrix[rows].T
        return out
