"""The outcome's slopes on the image features within one class: a ridge regression, barely shrunk.

Each group has its own slopes, which are a shared part plus a departure. The penalty is the least
that keeps the fit stable, since whatever it shrinks away is selection that is not found. The price
is noise, and ``left_out`` and ``through_slopes`` measure that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import GROUPS
from gapdecomp.decomposition.features.marks import ImageFeatures, inverse_gram

_PER_COLUMN = 0.1
_FLOOR = 1e-9
_CONSTANT = 1e-10
_THIN_DEPARTURE = 2.0  # in rows: how far a group that hardly has a kind leans on the other group
_THIN_SHARED = 0.02
_NEGLIGIBLE = 1e-4  # a correlation between the two groups' slopes
_STRIP_CELLS = 2**20
_LARGE_CLUSTER = 128
_FLIPS = 32
_WIDE_FLIPS = 6  # enough where every flip is already an average over many columns
_WIDE = 256


class Slopes:
    """Arrays with a value for each row run over the reference's ``cells``, then the focal's.

    ``fixed`` are columns, such as annotations, that the slopes are net of. ``hint`` is a direction
    that is spared the penalty: the slopes in a larger class, which show where the classifier
    decides far better than a rare class can.
    """

    def __init__(
        self,
        features: ImageFeatures,
        cells: list[slice],
        outcome: Array,
        counts: Array,
        fixed: Array,
        hint: Array | None = None,
    ) -> None:
        self.features = features
        self.cells = cells
        self.width = features.values.shape[1] + 1
        self.rows = np.r_[cells[0], cells[1]]
        self.side = np.repeat(GROUPS, [cell.stop - cell.start for cell in cells])
        weights = (counts * features.weights)[self.rows]
        self.sizes = np.bincount(self.side, counts[self.rows] * (weights > 0))
        self.weights = weights * self.sizes.sum() / weights.sum()
        self._fixed = np.column_stack([fixed[self.rows], self.side])
        self._net = inverse_gram(self._fixed, self.weights) @ self._sums(
            self._fixed * self.weights[:, None]
        )
        self.grams = [self._gram(group) for group in GROUPS]
        self._normal = self._penalties(hint)
        for group, gram in zip(GROUPS, self.grams, strict=True):
            self._normal[self._block(group), self._block(group)] += gram
        self._inverse = _inverted(self._normal)
        self._outcome = outcome[self.rows]
        sums = [self.sums(self.weights * self._outcome * (self.side == g)) for g in GROUPS]
        self._fit = (self._inverse @ np.concatenate(sums)).reshape(len(GROUPS), -1)

    @property
    def coefficients(self) -> Array:
        """By group and feature."""
        return self._fit[:, 1:]

    def _block(self, group: int) -> slice:
        return slice(group * self.width, (group + 1) * self.width)

    def _design(self, at: Array) -> Array:
        """Some rows of the model matrix: a one, and the features net of the fixed columns."""
        design = self.features.coded.matrix.values[self.rows[at]]
        design -= self._fixed[at] @ np.pad(self._net, ((0, 0), (1, 0)))
        return np.asarray(design)

    def _gram(self, group: int) -> Array:
        own = np.flatnonzero((self.side == group) & (self.weights > 0))
        gram = np.zeros((self.width, self.width))
        step = max(256, _STRIP_CELLS // self.width)
        for start in range(0, len(own), step):
            strip = own[start : start + step]
            design = self._design(strip)
            design *= np.sqrt(self.weights[strip, None])
            gram += design.T @ design
        return gram

    def _sums(self, columns: Array) -> Array:
        """The cross-products of some columns with the features as they are."""
        x = self.features.values
        return np.asarray(
            sum(columns[self.side == g].T @ x[cell] for g, cell in enumerate(self.cells))
        )

    def sums(self, values: Array) -> Array:
        """The model matrix's columns, summed under these values."""
        return np.r_[values.sum(), self._sums(values) - (values @ self._fixed) @ self._net]

    def along(self, direction: Array, group: int) -> Array:
        """One group's rows of the model matrix, times a vector or each column of a matrix."""
        fixed = self._fixed[self.side == group] @ (self._net @ direction[1:])
        return np.asarray(self.features.coded.matrix.values[self.cells[group]] @ direction - fixed)

    @cached_property
    def varying(self) -> Array:
        """By group, which features vary here. A kind does not, outside its class."""
        variances = np.array([np.diag(gram)[1:] / gram[0, 0] for gram in self.grams])
        return np.asarray(variances > _CONSTANT * self.features.variances)

    def penalty(self, rows: float) -> Array:
        """For each feature. It vanishes where there are many more ``rows`` than columns."""
        widths = self.features.coded.widths
        crowding = np.minimum(1, 4 * widths / rows) ** 2
        strength = _PER_COLUMN * widths * crowding + _FLOOR * self.sizes.sum()
        return np.asarray(strength * self.features.variances)

    @cached_property
    def thin(self) -> Array:
        """Flag the columns of each setting in which a group has few rows of some kind."""
        coded = self.features.coded
        at = np.flatnonzero(coded.flags)
        having = np.array(
            [
                (self.weights[self.side == g] > 0)
                @ (self.features.values[cell][:, at] + coded.matrix.shift[at] > 0.5).astype(float)
                for g, cell in enumerate(self.cells)
            ]
        )
        lacking = np.bincount(self.side, self.weights > 0)[:, None] - having
        varies = having.any(axis=0) & lacking.any(axis=0)
        few = np.minimum(having, lacking).min(axis=0) < self.features.fewest
        terms = np.array(coded.matrix.terms)
        return np.isin(terms, terms[at[varies & few]])

    def _penalties(self, hint: Array | None) -> Array:
        """On both groups' coefficients, from those on their mean and on their difference."""
        penalty = self.penalty(len(GROUPS) * self.sizes.min())
        if hint is not None:
            hint = hint * self.varying.all(axis=0)
        shared = _spared(penalty + _THIN_SHARED * self.thin, hint)
        departure = _spared(penalty + _THIN_DEPARTURE * self.thin, hint)
        return np.kron([[1, 1], [1, 1]], shared / 4) + np.kron([[1, -1], [-1, 1]], departure)

    def dependence(self, contrasts: Array, mix: Array) -> Array:
        """Each row's weight in ``mix @ coefficients @ contrasts``, as a sum over outcomes."""
        pulls = sum(mix[g] * self._inverse[:, self._block(g)][:, 1:] for g in GROUPS) @ contrasts
        found = np.concatenate([self.along(pulls[self._block(g)], g) for g in GROUPS])
        return np.asarray((found.T * self.weights).T)

    def left_out(self, columns: Array) -> tuple[Array, Array]:
        """What a fit without each row's own cluster says of that row.

        That is its residual, and by group how much lower the ``columns``' part of its prediction
        is. In wide data a row's own fit is far too good, and says nothing of either.
        """
        fitted = np.concatenate([self.along(self._fit[group], group) for group in GROUPS])
        residuals = self._outcome - fitted
        lower = np.empty((len(GROUPS), len(residuals)))
        others = ~np.r_[False, columns]
        for at in self._clusters():
            design = self._design(at.ravel()).reshape(*at.shape, -1)
            large = at.shape[1] > max(_LARGE_CLUSTER, len(self._normal))
            method = self._refitted if large else self._updated
            whole, of_others = method(at, design, residuals[at], others)
            residuals[at] += np.where(self.side[at] == 1, whole[1], whole[0])
            lower[:, at] = whole - of_others
        return residuals, lower

    def _clusters(self) -> Iterator[Array]:
        """The rows of a few clusters of one size at a time, a cluster to a line."""
        units = self.features.units[self.rows]
        order = np.argsort(units, kind="stable")
        sizes = np.bincount(units)[units[order]]
        for size in np.unique(sizes):
            lines = order[sizes == size].reshape(-1, size)
            step = max(1, 2**19 // (size * max(size, self.width)))
            yield from (lines[at : at + step] for at in range(0, len(lines), step))

    @cached_property
    def _coupled(self) -> list[tuple[int, int]]:
        """Whose rows move whose slopes. In a large sample, each group's move only its own."""
        scales = np.split(np.sqrt(np.diag(self._inverse)), len(GROUPS))
        across = self._inverse[self._block(0), self._block(1)] / np.outer(*scales)
        apart = np.abs(across).max() < _NEGLIGIBLE
        return [(own, other) for own in GROUPS for other in GROUPS if own == other or not apart]

    def _updated(
        self, at: Array, design: Array, residuals: Array, part: Array
    ) -> tuple[Array, Array]:
        """What small clusters add to their own rows' predictions, by Woodbury's identity.

        It is given under each group's slopes: in all, and for a ``part`` of the columns.
        """
        side = self.side[at]
        pulls = np.zeros((len(GROUPS), *design.shape))
        for own, other in self._coupled:
            block = self._inverse[self._block(own), self._block(other)]
            if (side == own).all():
                np.matmul(design.reshape(at.size, -1), block, out=pulls[other].reshape(at.size, -1))
            elif (side == own).any():
                pulls[other, side == own] = design[side == own] @ block
        pulls = pulls.swapaxes(2, 3)
        weights = self.weights[at][:, None]
        hats = design @ pulls * weights
        hat = np.where(side[..., None] == 1, hats[1], hats[0])
        unseen = np.linalg.solve(np.eye(at.shape[1]) - hat, residuals[..., None])
        of_part = design[..., part] @ pulls[:, :, part] * weights
        return (hats @ unseen)[..., 0], (of_part @ unseen)[..., 0]

    def _refitted(
        self, at: Array, design: Array, residuals: Array, part: Array
    ) -> tuple[Array, Array]:
        """The same for large clusters, from the normal equations without each."""
        added = np.empty((len(GROUPS), len(at), self.width, 1))
        for cluster, (rows, own) in enumerate(zip(at, design, strict=True)):
            normal = self._normal.copy()
            sums = []
            for group in GROUPS:
                weighted = own.T * (self.weights[rows] * (self.side[rows] == group))
                normal[self._block(group), self._block(group)] -= weighted @ own
                sums.append(weighted @ residuals[cluster])
            added[:, cluster, :, 0] = np.split(np.linalg.solve(normal, np.concatenate(sums)), 2)
        return (design @ added)[..., 0], (design[..., part] @ added[:, :, part])[..., 0]

    def through_slopes(
        self,
        dependence: Array,
        residuals: Array,
        mix: Array,
        key: Array,
        imbalance: Callable[[Array], Array],
    ) -> Array:
        """Each row's influence on slopes times an imbalance, by way of the slopes.

        Both factors are noisy, and the product of their noises is already in the influence by way
        of the imbalance. With wide features that is much of the variance, so it is taken out here.
        It is measured on imbalances of pure noise: those that ``imbalance`` gives when each
        cluster's sign is flipped at random. Signs follow the order of the clusters' ``key``, so
        the order of the table does not matter.
        """
        features = self.features
        ranks = np.argsort(np.argsort(features.by_unit(key), kind="stable"))
        flips = _WIDE_FLIPS if self.width > _WIDE else _FLIPS
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(ranks), flips))
        noise = self.dependence(imbalance(signs[ranks[features.units]]), mix)

        def variance(weights: Array) -> float:
            sums = np.bincount(features.units[self.rows], weights * residuals)
            return float(sums @ sums)

        whole = variance(dependence)
        real = max(0.0, whole - float(np.mean([variance(column) for column in noise.T])))
        return np.asarray(dependence * residuals * (np.sqrt(real / whole) if real else 0))


def _inverted(normal: Array) -> Array:
    """By its Cholesky factor, which takes a third of the time of a general inverse."""
    lower, _ = lapack.dpotri(np.linalg.cholesky(normal), lower=True)
    return np.asarray(lower + np.tril(lower, -1).T)


def _spared(penalty: Array, hint: Array | None) -> Array:
    """The penalty as a matrix, with none on the intercept and next to none along ``hint``."""
    matrix = np.diag(penalty)
    if hint is not None and hint.any():
        pull = penalty * hint
        matrix -= (1 - 1 / len(hint)) * np.outer(pull, pull) / (pull @ hint)
    return np.pad(matrix, (1, 0))
