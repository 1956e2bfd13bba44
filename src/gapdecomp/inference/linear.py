"""Least squares for many sets of row weights at once, and what a fit owes to each row.

Weights are a matrix with one row per replicate, and every function returns one row per
replicate. A replicate that cannot be fitted comes back as NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from gapdecomp._typing import Array, Selection
from gapdecomp.inference.influence import without_share

COLLINEAR = 1e-11  # a column is redundant when the others leave less of its variance than this
_ROUNDING = 1e-13  # the share of a sum of squares that may be rounding error
_CLEAR = 1e-3  # a column of which this share is left is distinct, however it was rounded
_MANY = 8  # replicates enough to repay building the products of all pairs of columns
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
    def plain(cls, matrix: Array, penalty: Array | None = None) -> Self:
        return cls(matrix, [slice(0, len(matrix))], [np.arange(matrix.shape[1])], penalty)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_pairs"}

    @cached_property
    def size(self) -> int:
        return int(max(index.max() for index in self.index)) + 1

    @cached_property
    def _pairs(self) -> Array:
        """Products of every pair of columns, which make a batch of Gram matrices one product."""
        first, second = np.triu_indices(self.matrix.shape[1])
        return self.matrix.take(first, axis=1) * self.matrix.take(second, axis=1)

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
        """Weighted cross-products of the columns over ``rows``. No weight may be negative."""
        height, width = self.matrix.shape
        out = np.zeros((len(weights), width, width))
        if len(weights) >= _MANY and width <= 64 and height * width**2 <= 2 * _PAIR_CELLS:
            first, second = np.triu_indices(width)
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

    def normal(self, weights: Array, parts: Sequence[slice] | None = None) -> Array:
        """The penalised normal matrices, over one of the ``parts`` of each block or all of it."""
        out = np.zeros((len(weights), self.size, self.size))
        for rows, index in zip(parts or self.blocks, self.index, strict=True):
            out[:, index[:, None], index] += self.gram(weights, rows)
        if self.penalty is not None:
            out += self.penalty
        return out

    def right(self, weights: Array, values: Array, parts: Sequence[slice] | None = None) -> Array:
        out = np.zeros((len(weights), self.size))
        for rows, index in zip(parts or self.blocks, self.index, strict=True):
            out[:, index] += (weights[:, rows] * values[rows]) @ self.matrix[rows]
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
            keep = independent(normal[i])
            if keep.any() and keep.sum() >= independent(normal[i] + target[i]).sum():
                out[i] = 0
                out[i, keep] = np.linalg.solve(normal[i][np.ix_(keep, keep)], right[i, keep])
    return out


def cholesky(matrix: Array) -> Array | None:
    """The lower factor, if there is one. scipy's would wake threads that compete with numpy's."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return None


def inverted(hessian: Array) -> Array:
    """The inverse, damped just enough if the Hessian is singular."""
    squares = np.where(np.diag(hessian) > 0, np.diag(hessian), 1)
    for damping in (1e-14, 1e-10, 1e-6, 1.0):
        if (factor := cholesky(hessian + np.diag(damping * squares))) is not None:
            scale = np.diag(factor)
            root = np.linalg.inv(factor / scale[:, None]) / scale
            return root.T @ root
    return np.full_like(hessian, np.nan)


def _regular(factor: Array, normal: Array) -> Array:
    pivots, squares = (np.diagonal(m, axis1=-2, axis2=-1) for m in (factor, normal))
    return (pivots**2 > COLLINEAR / 10 * squares).all(axis=-1)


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


def own_parts(
    design: Design, inverse: Array, residuals: Array, variances: Array, members: Any = None
) -> Array:
    """How much of each row's linear predictor is owed to the row itself, or to its cluster.

    Leaving that unit out moves the coefficients by about H⁻¹g, where H is the Hessian of the
    penalised loss and g the unit's part of its gradient. The length of the step is the best for the
    quadratic loss without the unit. For one row, or copies of one, that is exact in least squares,
    and one Newton step in a logit (Pregibon 1981). It costs about one fit, and needs no folds.

    ``inverse`` is H⁻¹. The ``residuals`` and ``variances`` are those of one copy of each row, times
    its weight in the fit. ``members`` is a sparse matrix of each cluster's copies of each row; a
    row that several clusters have gets the mean of their parts.
    """
    if members is None:
        spread = np.zeros(len(residuals))
        for rows, index in design.strips():
            x = design.matrix[rows]
            if residuals[rows].any():
                spread[rows] = np.einsum("ij,ij->i", x @ inverse[np.ix_(index, index)], x)
        return spread * residuals * without_share(spread * variances)

    totals = np.zeros(len(residuals))
    strip = members.indptr[:-1] * design.size // (4 * _STRIP_CELLS)
    for start, stop in pairwise([*np.unique(strip, return_index=True)[1], len(strip)]):
        some = members[start:stop].tocoo()
        parts = _of_clusters(design, inverse, residuals, variances, some)
        np.add.at(totals, some.col, some.data * parts)
    return totals / members.sum(axis=0)


def _of_clusters(
    design: Design, inverse: Array, residuals: Array, variances: Array, members: Any
) -> Array:
    """The part of each pair of a cluster and a row."""
    cluster, rows, copies = members.row, members.col, members.data
    count, blocks = members.shape[0], len(design.blocks)
    block = np.searchsorted([own.stop for own in design.blocks], rows, "right")
    slot = cluster * blocks + block
    x, pulls = design.matrix[rows], copies * residuals[rows]
    adding = sparse.csc_array((pulls, slot, np.arange(len(x) + 1)), (count * blocks, len(x)))
    gradients = (adding @ x).reshape(count, -1)
    steps = gradients @ inverse[np.concatenate(design.index)]
    moved = np.einsum("ij,ij->i", x, steps[:, design.index].reshape(count * blocks, -1)[slot])
    whole = np.bincount(cluster, pulls * moved, count)
    own = np.bincount(cluster, copies * variances[rows] * moved**2, count)
    return moved * without_share(own / np.where(whole > 0, whole, 1))[cluster]
