"""Least squares with factors of many levels, whose indicator columns are never built.

The other columns' coefficients, and the residuals, are those of a fit to what the factors leave
of each variable (Frisch, Waugh and Lovell). The factors add only to the leverages and the rank.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator, lsmr

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.linear import COLLINEAR, independent

_CHUNK_CELLS = 2**21
_NESTED = 1e-9  # a level with less than this share of its weight outside a cluster lies within it
_STEPS = 100_000
_OUT_OF_STEPS = 7  # lsmr's code


@dataclass(frozen=True, eq=False)
class Factors:
    """Each row's level of each factor, the largest first. Levels are numbered on across them."""

    levels: Array  # by row and factor
    counts: tuple[int, ...]

    @classmethod
    def of(cls, codes: Sequence[Array]) -> Self:
        codes = sorted(codes, key=np.max, reverse=True)
        counts = tuple(int(own.max()) + 1 for own in codes)
        return cls(np.column_stack(codes) + np.cumsum([0, *counts[:-1]]), counts)

    def indicators(self, weights: Array) -> Any:
        """A sparse matrix by level and row, which takes weighted sums within the levels."""
        height, count = self.levels.shape
        entries = (weights.repeat(count), self.levels.ravel(), count * np.arange(height + 1))
        return sparse.csc_array(entries, shape=(sum(self.counts), height))

    def crossed(self, weights: Array) -> Array:
        """The weight that each level shares with each level of the factors after the first."""
        height = sum(self.counts)
        width = height - self.counts[0]
        table = np.zeros(height * width)
        for column in self.levels.T[1:] - self.counts[0]:
            for row in self.levels.T:
                table += np.bincount(row * width + column, weights, len(table))
        return table.reshape(height, width)


class Absorption:
    """What factors take out of a regression. With none, that is nothing."""

    factors: Factors | None = None
    rank = 0

    def within(self, values: Array) -> Array:
        """The residuals of a column, or of each of several, from its fit on the factors."""
        return values

    def independent(self, matrix: Array) -> Array:
        left = self.within(matrix)
        return independent(left.T @ left, np.einsum("ij,ij->j", matrix, matrix))

    def gram_within(self, matrix: Array, gram: Array) -> Array:
        return gram

    def leverage(self) -> Array | float:
        return 0.0

    def without_clusters(self, clustering: Clustering, basis: Array, residuals: Array) -> Array:
        """As ``Clustering.in_regression``, where ``basis`` spans what the factors leave."""
        return clustering.in_regression(basis, residuals)


NOTHING = Absorption()


def absorb(
    factors: Factors | None, weights: Array | None = None, *, exact: bool = True
) -> Absorption:
    """Unless it must be ``exact``, later factors' leverages are given up where they cost much."""
    if factors is None:
        return NOTHING
    weights = np.ones(len(factors.levels)) if weights is None else weights
    cheap = len(weights) * sum(factors.counts[1:]) <= _CHUNK_CELLS
    return _Direct(factors, weights) if exact or cheap else _Iterated(factors, weights)


class _Direct(Absorption):
    """The first factor is taken out by its levels' means.

    What it leaves of the others is spanned by orthonormal columns. Each of those is a sum of one
    effect per level, so ``_directions`` has a row per level, and not per row of the data.
    """

    def __init__(self, factors: Factors, weights: Array) -> None:
        self.factors = factors
        self._levels = factors.levels
        self._weights = weights
        self._indicators = factors.indicators(weights)
        sizes = np.bincount(self._levels[:, 0], weights, sum(factors.counts))
        self._per_weight = 1 / np.where(sizes > 0, sizes, np.inf)  # zero past the first factor
        first, others = np.split(factors.crossed(weights), factors.counts[:1])
        means = first * self._per_weight[: len(first), None]
        effects = _orthonormal(others - first.T @ means, np.diag(others))
        self._directions = np.vstack([-means @ effects, effects])
        self.rank = np.count_nonzero(sizes) + effects.shape[1]

    def _effects(self, sums: Array) -> Array:
        """Each level's coefficient, for columns with these sums within the levels."""
        others = self._directions @ (self._directions.T @ sums)
        return self._per_weight[:, None] * sums + others

    def within(self, values: Array) -> Array:
        columns = values.reshape(len(values), -1)
        effects = self._effects(self._indicators @ columns)
        return values - effects[self._levels].sum(axis=1).reshape(values.shape)

    def gram_within(self, matrix: Array, gram: Array) -> Array:
        sums = self._indicators @ matrix
        left = gram - sums.T @ self._effects(sums)
        varies = np.diag(left) > COLLINEAR * np.diag(gram)  # the rest is rounding error
        return left * np.outer(varies, varies)

    def _basis(self, rows: Array) -> Array:
        effects = self._directions[self._levels[rows]].sum(axis=1)
        return effects * np.sqrt(self._weights[rows, None])

    @cached_property
    def _chunks(self) -> int:
        """In how many parts to take the rows, if ``_basis`` is to stay small."""
        return int(self._levels.size * self._directions.shape[1] // _CHUNK_CELLS + 1)

    def leverage(self) -> Array:
        parts = np.array_split(np.arange(len(self._levels)), self._chunks)
        others = np.concatenate([(self._basis(rows) ** 2).sum(axis=1) for rows in parts])
        return self._weights * self._per_weight[self._levels[:, 0]] + others

    def without_clusters(self, clustering: Clustering, basis: Array, residuals: Array) -> Array:
        """The answer is (I - P - BB')⁻¹e in each cluster, where P is the first factor's part.

        With S = (I - P)^(-1/2) that is S(I - SBB'S)⁻¹Se, a regression without that factor.
        """
        if clustering.codes is None:
            return residuals
        out = np.empty(len(residuals))
        chunk = clustering.codes % self._chunks
        for rows in (np.flatnonzero(chunk == k) for k in np.unique(chunk)):
            clusters = clustering.codes[rows]
            stretch = self._stretch(rows, clusters)
            columns = stretch @ np.hstack([self._basis(rows), basis[rows]])
            own = replace(clustering, codes=clusters)
            out[rows] = stretch @ own.in_regression(columns, stretch @ residuals[rows])
        return out

    def _stretch(self, rows: Array, clusters: Array) -> Any:
        """S, as an operator. P takes the mean of each level in a cluster, times its share there."""
        levels = self._levels[rows, 0]
        weights = self._weights[rows]
        cells = np.unique(clusters * len(self._per_weight) + levels, return_inverse=True)[1]
        sizes = np.bincount(cells, weights)[cells]
        left = 1 - sizes * self._per_weight[levels]
        growth = np.where(left > _NESTED, np.maximum(left, _NESTED) ** -0.5 - 1, 0)
        root = aslinearoperator(Factors.of([cells]).indicators(np.sqrt(growth * weights / sizes)))
        return aslinearoperator(sparse.eye_array(len(rows))) + root.T @ root


class _Iterated(_Direct):
    """For factors too large to cross. Every level counts in the rank, and only the first factor's
    effects are fitted again when rows are left out."""

    def __init__(self, factors: Factors, weights: Array) -> None:
        super().__init__(Factors.of([factors.levels[:, 0]]), weights)
        self.factors = factors
        self.rank = 1 + sum(factors.counts) - len(factors.counts)
        self._root = np.sqrt(weights)
        indicators = factors.indicators(self._root)
        sizes = indicators @ self._root
        self._design = indicators.T @ sparse.diags_array(np.where(sizes > 0, sizes, 1) ** -0.5)

    def within(self, values: Array) -> Array:
        return np.apply_along_axis(self._left_of, 0, values) if values.size else values

    def _left_of(self, values: Array) -> Array:
        scaled = values * self._root
        effects, stop, *_ = lsmr(self._design, scaled, atol=1e-13, btol=1e-13, maxiter=_STEPS)
        if stop == _OUT_OF_STEPS:
            raise IdentificationError("The fixed effects are too weakly connected to be fitted.")
        return values - self._design @ effects / self._root


def _orthonormal(gram: Array, squares: Array) -> Array:
    """Combinations of some columns that are orthonormal and span them all, from their ``gram``.

    ``squares`` are the sizes against which a column counts as spanned by the others.
    """
    scale = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    if not (np.diag(gram) * scale**2 > COLLINEAR).any():
        return np.zeros((len(gram), 0))
    factor, order, rank, _ = linalg.lapack.dpstrf(gram * np.outer(scale, scale), tol=COLLINEAR)
    out = np.zeros((len(gram), rank))
    out[order[:rank] - 1] = linalg.lapack.dtrtri(np.triu(factor[:rank, :rank]))[0]
    return out * scale[:, None]
