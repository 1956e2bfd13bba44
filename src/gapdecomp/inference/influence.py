"""Influence values: how they pass through smooth functions, and the errors that they give.

An influence matrix has one row per statistic and one column per independent unit: a cluster, or
without clusters a row of the data. It is scaled so that a statistic's error is the sum of its row.

The one cluster correction is the jackknife: how far an estimate moves when a whole cluster is left
out. The sandwich, which only sums the rows' influence values, is too small by the share of the fit
that a large cluster decides.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
from scipy import linalg, sparse

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.errors import DataError
from gapdecomp.inputs.ids import Copies, RowKeys, union
from gapdecomp.inputs.rows import Rows

Name = TypeVar("Name", bound=Hashable)
# From named inputs to named outputs. Each is an array with one value per replicate.
Definition = Callable[[Mapping[Name, Array]], Mapping[str, Array]]
_STEP = 1e-100
_CHUNK_CELLS = 2**22
_ENOUGH_UNITS = 50  # past this, degrees of freedom hardly move an interval
_ALONE = 1e-9  # a cluster that leaves less than this of a quantity decides it alone


def by_name(names: Sequence[Name], matrix: Array) -> dict[Name, Array]:
    """The columns of a matrix with one row per replicate."""
    return dict(zip(names, matrix.T, strict=True))


def as_matrix(named: Mapping[Any, Array]) -> Array:
    """One row per replicate and one column per name."""
    return np.stack(list(named.values()), axis=1)


def linearise(
    define: Definition[Name], names: Sequence[Name], at: Array
) -> tuple[tuple[str, ...], Array, Array]:
    """The names, values and Jacobian of a definition's outputs, where its inputs are ``at``.

    A complex step gives derivatives to rounding error, so an estimand is written only once.
    """
    with np.errstate(all="ignore"):
        values = define(by_name(names, at[None]))
        stepped = define(by_name(names, at + 1j * _STEP * np.eye(len(at))))
    return tuple(values), as_matrix(values)[0], as_matrix(stepped).imag.T / _STEP


@dataclass(frozen=True, eq=False)
class Influence:
    """The influence matrix ``loadings @ basis``, with the keys of the rows behind its units.

    Many estimates are functions of a few means, so the factors are smaller than their product.
    """

    loadings: Array
    basis: Array
    keys: RowKeys

    @classmethod
    def of(cls, by_unit: Array, keys: RowKeys) -> Self:
        return cls(np.eye(len(by_unit)), by_unit, keys)

    @classmethod
    def of_rows(cls, by_row: Array, keys: RowKeys) -> Self:
        return cls.of(by_cluster(by_row, keys.cluster_codes), keys)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """All the statistics over all the units. One has no influence on a part that lacks it."""
        keys, slots = union([part.keys for part in parts])
        blocks = []
        for part, at in zip(parts, slots, strict=True):
            block = np.zeros((len(part.basis), len(keys.first_rows)))
            block[:, keys.units[at[part.keys.first_rows]]] = part.basis
            blocks.append(block)
        return cls(linalg.block_diag(*(part.loadings for part in parts)), np.vstack(blocks), keys)

    @property
    def values(self) -> Array:
        return self.loadings @ self.basis

    def transform(self, jacobian: Array) -> Self:
        return replace(self, loadings=jacobian @ self.loadings)

    def scaled(self, factor: float) -> Self:
        """The influence whose covariance is ``factor`` times this one's."""
        return replace(self, loadings=np.sqrt(factor) * self.loadings)

    def corrected(self) -> tuple[Array, Self]:
        """Of copies: how far the checked sample moves each statistic, and the influence then."""
        copies, keys = self.keys.copies, self.keys.joined
        assert copies is not None
        shift, growth = np.hstack([correction(copies, values) for values in self._strips()])
        by_unit = by_cluster(self.basis * copies.corrections, keys.cluster_codes)
        return shift, type(self)(growth[:, None] * self.loadings, by_unit, keys)

    def covariance(self) -> Array:
        basis = self.keys.independent(self.basis)
        return self.loadings @ (basis @ basis.T) @ self.loadings.T

    def acceleration(self) -> Array:
        parts = []
        for values in self._strips():
            length = np.linalg.norm(values, axis=1, keepdims=True)
            values /= np.where(length > 0, length, np.inf)
            parts.append(np.einsum("ij,ij,ij->i", values, values, values) / 6)
        return np.concatenate(parts)

    def _strips(self) -> Iterator[Array]:
        step = max(1, _CHUNK_CELLS // self.basis.shape[1])
        for start in range(0, len(self.loadings), step):
            yield self.loadings[start : start + step] @ self.basis


def by_cluster(values: Array, clusters: Array | None) -> Array:
    if clusters is None:
        return values
    return np.array([np.bincount(clusters, row) for row in values])


def correction(copies: Copies, values: Any) -> tuple[Array, Array]:
    """The step from the copies' shares to their corrected weights, and what widens its error.

    Few checked rows may show none of the wrong guesses that matter to a statistic. So its variance
    has a floor: what the shares lead one to expect, times 0.8 where many are due, rising to 1.1
    where under ten are. The influence ``values`` may be sparse.
    """
    _, first, image = np.unique(copies.images, return_index=True, return_inverse=True)
    adding = sparse.csr_array((np.ones(len(image)), (np.arange(len(image)), image)))
    seen = (((values * copies.corrections) @ adding) ** 2).sum(axis=1)
    squared_means = (values @ adding) ** 2
    doubt = (values**2 * (1 / copies.shares)) @ adding - squared_means  # as to each image's group
    odds = 1 / copies.probabilities[first]
    expected = squared_means.sum(axis=1) + doubt @ odds
    wrong = np.maximum((copies.shares * (1 - copies.shares)) @ adding / 2, _ALONE)
    of_one = doubt**2 @ ((odds - 1) ** 3 / wrong) / np.where(expected > 0, expected, np.inf)
    floor = np.minimum(0.8 * expected + 3 * of_one, 1.1 * expected)
    growth = np.sqrt(np.maximum(floor / np.where(seen > 0, seen, np.inf), 1))
    return values @ (copies.corrections - 1), growth


def satterthwaite(variances: Array, dfs: float | Array) -> Array:
    """The degrees of freedom of a sum of independent variances, which lie along the first axis."""
    total = variances.sum(axis=0)
    shares = variances / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore"):
        return 1 / (shares**2 / dfs).sum(axis=0)


def effective_df(variances: Array, clusters: Array | None, whole: float) -> float | Array:
    """A term that rests on few rows or clusters has their effective count, less one.

    ``variances`` has, by term, what each row would add to its variance under equal noise. The other
    terms have the ``whole`` sample's degrees of freedom.
    """
    counts = np.round(satterthwaite(by_cluster(variances, clusters).T, 1))
    few = counts < min(whole, _ENOUGH_UNITS)
    return np.where(few, np.maximum(counts - 1, 1), whole) if few.any() else float(whole)


def without_share(shares: Array) -> Array:
    """What multiplies the influence on a mean of clusters that hold these shares of its weight."""
    left = 1 - shares
    return np.where(left > _ALONE, 1 / np.maximum(left, _ALONE), 0)


@dataclass(frozen=True, eq=False)
class Clustering:
    """Each row's cluster, if there are any, and the jackknife's corrections for them."""

    codes: Array | None = None

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(rows.cluster_codes)

    def df(self, weights: Array | None = None) -> float:
        if self.codes is None:
            return np.inf
        sizes = np.bincount(self.codes, weights)
        count = np.count_nonzero(sizes)
        if count < 3:
            raise DataError(f"Clustered errors need at least 3 clusters, not {count}.")
        return max(1.0, round(effective_count(sizes)) - 2.0)

    def in_means(self, sets: Array, weights: Array | None = None) -> Array:
        """What multiplies each row's influence on the weighted mean of its own set of rows."""
        if self.codes is None:
            return np.ones(len(sets))
        sets = sets.astype(np.intp)
        pairs = self.codes * (sets.max() + 1) + sets
        totals = np.bincount(sets, weights)[sets]
        return without_share(np.bincount(pairs, weights)[pairs] / np.where(totals > 0, totals, 1))

    def in_regression(self, basis: Array, residuals: Array) -> Array:
        """Each row's residual from a fit without its cluster. ``basis`` has orthonormal columns."""
        if self.codes is None:
            return residuals
        order = np.argsort(self.codes, kind="stable")
        sizes = np.bincount(self.codes)[self.codes[order]]
        out = residuals.copy()
        for size in np.unique(sizes):
            rows = order[sizes == size].reshape(-1, size)
            directions, lengths, _ = np.linalg.svd(basis[rows], full_matrices=False)
            left = 1 - lengths**2
            growth = np.where(left > _ALONE, lengths**2 / np.maximum(left, _ALONE), 0)
            along = np.einsum("cij,ci->cj", directions, residuals[rows])
            out[rows] += np.einsum("cij,cj->ci", directions, growth * along)
        return out
