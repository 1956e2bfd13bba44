"""The steps and products that the search may add, and a quick ranking of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array

_ROWS_PER_BIN = 24
_FEWEST_BINS = 32
_MOST_BINS = 2048
_TAIL = 1 / 32  # no step leaves less than this share of the rows on one side


def centred(values: Array, counts: Array) -> Array:
    return np.asarray(values - counts @ values / counts.sum())


@dataclass(frozen=True, eq=False)
class Column:
    """A covariate, or a term made of covariates. Its own values are ``values + shift``."""

    name: str
    values: Array
    shift: float = 0.0

    def times(self, other: Column, counts: Array) -> Column:
        product = centred(self.values, counts) * centred(other.values, counts)
        if other is self:
            return Column(f"{self.as_factor} squared", product)
        return Column(f"{self.as_factor}:{other.as_factor}", product)

    def above(self, cut: float) -> Column:
        return Column(f"{self.name} > {cut + self.shift:.4g}", (self.values > cut) * 1.0)

    @property
    def as_factor(self) -> str:
        return f"({self.name})" if " " in self.name else self.name


@dataclass(frozen=True, eq=False)
class Residuals:
    """What one model leaves unexplained in its rows, and the variance that it expects there.

    Both are summed over the ``counts`` of rows that each row stands for.
    """

    rows: slice
    counts: Array
    values: Array
    variances: Array
    of_class: bool


@dataclass(frozen=True, eq=False)
class Steps:
    """The cuts of one covariate, and how many of them each row lies above."""

    column: Column
    cuts: Array
    bins: Array

    @classmethod
    def of(cls, column: Column, counts: Array) -> Steps:
        size = counts.sum()
        count = int(np.clip(size // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        order = np.argsort(column.values)
        ranked = column.values[order]
        ranks = np.linspace(_TAIL, 1 - _TAIL, count - 1) * size
        cuts = np.unique(ranked[np.searchsorted(np.cumsum(counts[order]), ranks, "right")])
        cuts = cuts[cuts < ranked[-1]]
        if ((ranked == ranked[0]) | (ranked == ranked[-1])).all():
            cuts = cuts[:0]  # a binary covariate is its own step
        bins = np.empty(len(ranked), np.intp)
        ends = np.r_[0, np.searchsorted(ranked, cuts, "right"), len(ranked)]
        bins[order] = np.repeat(np.arange(len(cuts) + 1), np.diff(ends))
        return cls(column, cuts, bins)

    def scores(self, models: Sequence[Residuals]) -> Array:
        """Each cut's summed score statistics, allowing only for the covariate's own slope."""
        total = np.zeros(len(self.cuts))
        for model in models:
            x = self.column.values[model.rows]
            x = x - model.variances @ x / model.variances.sum()
            above = self._above(model, model.variances)
            spread = above * (1 - above / model.variances.sum())
            slope_spread = model.variances @ x**2
            if slope_spread > 0:
                spread -= self._above(model, model.variances * x) ** 2 / slope_spread
            total += _ratio(self._above(model, model.values) ** 2, spread, model)
        return total

    def _above(self, model: Residuals, values: Array) -> Array:
        sums = np.bincount(self.bins[model.rows], values, len(self.cuts) + 1)
        return np.asarray(sums.sum() - np.cumsum(sums)[:-1])


def product_scores(columns: Array, models: Sequence[Residuals]) -> Array:
    """The summed score statistics of every pair's product, with no allowance for other terms."""
    total = np.zeros((columns.shape[1], columns.shape[1]))
    for model in models:
        x = centred(columns[model.rows], model.counts)
        squares = x * x
        spread = (squares.T * model.variances) @ squares
        spread -= ((x.T * model.variances) @ x) ** 2 / model.variances.sum()
        total += _ratio(((x.T * model.values) @ x) ** 2, spread, model)
    return total


def _ratio(squares: Array, spread: Array, model: Residuals) -> Array:
    """A candidate that hardly varies in a model's rows says nothing of that model."""
    varies = spread > 1e-9 * model.variances.sum()
    return np.where(varies, squares / np.where(varies, spread, 1), 0)
