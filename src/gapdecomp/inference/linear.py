"""Least squares for many sets of row weights at once.

Weights are a matrix with one row per replicate, and every function returns one row per
replicate. A replicate that cannot be fitted comes back as NaN.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array, Selection

COLLINEAR = 1e-11  # a column is redundant when the others leave less of its variance than this
_ROUNDING = 1e-13  # the share of a sum of squares that may be rounding error
_CLEAR = 1e-3  # a column of which this share is left is distinct, however it was rounded
MANY = 8  # replicates enough to repay building the products of all pairs of columns
_PAIR_CELLS = 2**23
_STRIP_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Design:
    """A model matrix whose blocks of rows may each have their own coefficients.

    Block ``b`` holds the rows ``blocks[b]`` and uses the parameters ``index[b]``. Group-specific
    slopes thus cost no more than common ones: the interaction columns are never built.
    """

    matrix: Array
    blocks: Sequence[slice]
    index: Sequence[Array]
    penalty: Array | None = None

    @classmethod
    def plain(cls, matrix: Array, penalty: Array | None = None) -> Design:
        return cls(matrix, [slice(0, len(matrix))], [np.arange(matrix.shape[1])], penalty)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_pairs"}

    @cached_property
    def size(self) -> int:
        return int(max(index.max() for index in self.index)) + 1

    @cached_property
    def _upper(self) -> tuple[Array, ...]:
        return np.triu_indices(self.matrix.shape[1])

    @cached_property
    def _pairs(self) -> Array:
        """Products of every pair of columns, which make a batch of Gram matrices one product."""
        first, second = self._upper
        return np.asarray(self.matrix.take(first, axis=1) * self.matrix.take(second, axis=1))

    @property
    def narrow(self) -> bool:
        """Whether the products of all pairs of columns are few enough to keep."""
        height, width = self.matrix.shape
        return bool(width <= 64 and height * width * width <= 2 * _PAIR_CELLS)

    def predict(self, coefficients: Array) -> Array:
        out = np.empty((len(coefficients), len(self.matrix)))
        for block, index in zip(self.blocks, self.index, strict=True):
            np.matmul(coefficients[:, index], self.matrix[block].T, out=out[:, block])
        return out

    def strips(self, models: int = 1) -> Iterator[tuple[slice, Array]]:
        """Rows with their parameters, so few that they and some models' values stay in cache."""
        height = max(256, _STRIP_CELLS // max(2 * models, self.matrix.shape[1]))
        for block, index in zip(self.blocks, self.index, strict=True):
            for start in range(block.start, block.stop, height):
                yield slice(start, min(start + height, block.stop)), index

    def gram(self, weights: Array, rows: Selection) -> Array:
        """Weighted cross-products of the columns over ``rows``.

        Weights may be negative only in a narrow design, with ``MANY`` rows of them.
        """
        height, width = self.matrix.shape
        out = np.zeros((len(weights), width, width))
        if self.narrow and len(weights) >= MANY:
            first, second = self._upper
            out[:, first, second] = out[:, second, first] = weights[:, rows] @ self._pairs[rows]
            return out
        positions = np.arange(height)[rows]
        step = max(2048, 2**17 // width)
        for total, weight in zip(out, weights, strict=True):
            used = positions[weight[positions] > 0]
            for start in range(0, len(used), step):
                strip = self.matrix[used[start : start + step]]
                strip *= np.sqrt(weight[used[start : start + step]])[:, None]
                total += strip.T @ strip
        return out

    def sums(self, weights: Array, values: Array, rows: Selection) -> Array:
        """Weighted cross-products of the columns with ``values`` over ``rows``."""
        return np.asarray((weights[:, rows] * values[rows]) @ self.matrix[rows])

    def normal(self, weights: Array, parts: Sequence[slice] | None = None) -> Array:
        """The penalised normal matrices, over one of the ``parts`` of each block or all of it."""
        return self.assemble([self.gram(weights, rows) for rows in parts or self.blocks])

    def right(self, weights: Array, values: Array, parts: Sequence[slice] | None = None) -> Array:
        """The right-hand sides of the normal equations, likewise."""
        out = np.zeros((len(weights), self.size))
        for rows, index in zip(parts or self.blocks, self.index, strict=True):
            out[:, index] += self.sums(weights, values, rows)
        return out

    def assemble(self, grams: Sequence[Array]) -> Array:
        """The penalised normal matrix of the parameters, from one Gram matrix per block."""
        out = np.zeros((len(grams[0]), self.size, self.size))
        for gram, index in zip(grams, self.index, strict=True):
            out[:, index[:, None], index] += gram
        if self.penalty is not None:
            out += self.penalty
        return out


def solve(normal: Array, right: Array, *, target: Array | None = None) -> Array:
    """Solve a batch of normal equations.

    A singular system gives NaN, unless every row behind the Gram matrices ``target`` still has
    a unique prediction (as when a category is absent from a replicate altogether).
    """
    out = np.full(right.shape, np.nan)
    todo = np.isfinite(right).all(axis=1) & np.isfinite(normal).all(axis=(1, 2))
    # One singular system fails the whole batch, which is then taken one at a time.
    if normal.shape[1] <= 64 and todo.all() and (factor := cholesky(normal)) is not None:
        regular = _regular(factor, normal)
        out[regular] = np.linalg.solve(normal[regular], right[regular][..., None])[..., 0]
        todo &= ~regular
    for i in np.flatnonzero(todo):
        factor = cholesky(normal[i])
        if factor is not None and _regular(factor, normal[i]):
            out[i] = linalg.cho_solve((factor, True), right[i], check_finite=False)
        elif target is not None:
            out[i] = _solve_singular(normal[i], right[i], target[i])
    return out


def cholesky(matrix: Array) -> Array | None:
    """The lower factor, if there is one. scipy's would wake threads that compete with numpy's."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def _regular(factor: Array, normal: Array) -> Array:
    pivots, squares = (np.diagonal(m, axis1=-2, axis2=-1) for m in (factor, normal))
    return np.asarray((pivots**2 > COLLINEAR / 10 * squares).all(axis=-1))


def _solve_singular(normal: Array, right: Array, target: Array) -> Array:
    keep = independent(normal)
    if not keep.any() or keep.sum() < independent(normal + target).sum():
        return np.full(len(right), np.nan)
    out = np.zeros(len(right))
    out[keep] = np.linalg.solve(normal[np.ix_(keep, keep)], right[keep])
    return out


def independent(gram: Array, squares: Array | None = None) -> Array:
    """Flag each column that is not a linear combination of the columns before it.

    If something has been projected out of the columns, ``squares`` are their sums of squares
    from before that.

    What is left of a column is that column less multiples of the others. Large multiples cancel
    but their rounding errors do not, so a small remainder must stand out against them too.
    """
    squares = np.diag(gram) if squares is None else squares
    factor = cholesky(gram)
    if factor is not None and (np.diag(factor) ** 2 > _CLEAR * squares).all():
        return np.ones(len(gram), bool)
    keep = np.zeros(len(gram), bool)
    factor = np.eye(len(gram))
    for j in range(len(gram)):
        rest = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        least = COLLINEAR * squares[j]
        if j and least < rest[0] <= _CLEAR * squares[j]:
            multiples = linalg.solve_triangular(factor[:j, :j].T, factor[j, :j], check_finite=False)
            least = _ROUNDING * (multiples**2 @ squares[:j])
        if rest[0] > least:
            keep[j] = True
            factor[j:, j] = rest / np.sqrt(rest[0])
    return keep
