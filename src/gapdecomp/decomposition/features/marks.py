"""Image features, and the regression that takes the class's own mark out of them.

The class changes an image, so its features differ between rows with and without the class even
where nothing was selected. What the class does to every group's images alike is therefore counted
as part of the class. The decomposition sees only what is left of the features once they are
regressed on the annotations, the group, the class, and the class times the annotations.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.settings import CodedSettings


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The settings of a sample's rows, in its order, and then those of any other groups' rows.

    The other groups serve only to estimate the mark, which all groups share.
    """

    coded: CodedSettings
    annotations: Matrix
    positions: Array  # in the user's table
    group: Array
    arm: Array
    weights: Array
    units: Array  # each row's cluster, or itself. The sample's own have the first numbers.
    fewest: int  # a kind is thin in a group that has fewer rows of it
    overwritten: Array | None = None  # the outcome as it was, if it is now fixed without the class

    def __len__(self) -> int:
        return len(self.arm)

    @property
    def values(self) -> Array:
        return self.coded.matrix.columns

    @cached_property
    def variances(self) -> Array:
        """Within classes, so that the mark is no part of them; and never zero."""
        x = self.values
        sizes = np.bincount(self.arm)
        members = sparse.csr_array((np.ones(len(x)), (self.arm, np.arange(len(x)))))
        sums = members @ self.coded.matrix.values
        squares = np.einsum("ij,ij->j", x, x)
        within = np.maximum(squares - (1 / sizes) @ sums[:, 1:] ** 2, 1e-8 * squares) / len(x)
        return np.where(within > (1e-12 * self.coded.matrix.shift) ** 2, within, 1)

    def by_unit(self, values: Array) -> Array:
        return np.bincount(self.units, values)

    def select(self, keep: Array, annotations: Collection[str]) -> ImageFeatures:
        """With only the columns flagged in ``keep``, and the annotations of these terms."""
        coded = self.coded
        own = CodedSettings(coded.matrix.select(keep), coded.widths[keep], coded.flags[keep], [])
        kept = np.array([term in annotations for term in self.annotations.terms], bool)
        return replace(self, coded=own, annotations=self.annotations.select(kept))


def inverse_gram(columns: Array, weights: Array, squares: Array | None = None) -> Array:
    """The pseudo-inverse of weighted cross-products, whatever the columns' units.

    If something has been projected out of the columns, ``squares`` are from before that.
    """
    gram = (columns.T * weights) @ columns
    squares = np.diag(gram) if squares is None else squares
    scale = 1 / np.sqrt(np.where(squares > 0, squares, np.inf))
    sizes, directions = np.linalg.eigh(gram * np.outer(scale, scale))
    used = sizes > 1e-10
    directions = directions[:, used] * scale[:, None]
    return np.asarray((directions / sizes[used]) @ directions.T)


class MarkRegression:
    """Weighted least squares on the group, and on the annotations within each class.

    The features themselves are never residualised. Their residuals enter only through sums, such
    as ``contrast @ residuals @ slopes``, and either side of that can be residualised instead.
    """

    def __init__(self, features: ImageFeatures, weights: Array, arms: Sequence[int]) -> None:
        self._weights = weights
        self._arms = []
        for arm in arms:
            rows = np.flatnonzero(features.arm == arm)
            design = features.annotations.values[rows]
            self._arms.append((rows, design, inverse_gram(design, weights[rows])))
        groups = 1.0 * (features.group[:, None] == np.unique(features.group)[1:])
        self._groups = self._within_arms(groups)
        self._inverse = inverse_gram(self._groups, weights, weights @ groups)

    def _within_arms(self, columns: Array) -> Array:
        out = columns.copy()
        for rows, design, inverse in self._arms:
            sums = design.T @ (columns[rows] * self._weights[rows, None])
            out[rows] -= design @ (inverse @ sums)
        return out

    def residuals(self, values: Array) -> Array:
        """Of one variable, or of each column."""
        left = self._within_arms(values.reshape(len(values), -1))
        left -= self._groups @ (self._inverse @ ((self._groups.T * self._weights) @ left))
        return left.reshape(values.shape)

    def contrasts(self, of_residuals: Array) -> Array:
        """The rows' weights that give, from the features, what these give from their residuals."""
        weights = self._weights.reshape(-1, *[1] * (of_residuals.ndim - 1))
        return np.asarray(
            weights * self.residuals(of_residuals / np.where(weights > 0, weights, 1))
        )
