"""The means behind the bound, from one set of predictions, with their influence values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import GROUPS
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.sensitivity.basis import Basis
from gapdecomp.errors import ModelWarning
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.ids import RowKeys

# The mean of 1 / propensity is at least 1 / the arm's share. An estimate under this part of that
# is not noise, but the work of a few propensities that are far off.
_IMPLAUSIBLE = 0.5


@dataclass(frozen=True, eq=False)
class Predicted:
    """A fit's rows with their predictions, by split and arm. Scores are averaged over splits."""

    basis: Basis
    names: Names
    fixed: tuple[int, ...]
    kept: Array
    propensities: Sequence[Sequence[Array]]
    outcomes: Sequence[Sequence[Array]]

    def means(self, remarks: Remarks) -> dict[str, Array]:
        return {
            name: np.array([self._shares[group] @ values])
            for group in GROUPS
            for name, values in self._variables(group, remarks)
        }

    def estimates(self, keys: RowKeys, remarks: Remarks) -> Estimates:
        """The means, with errors under the fit's weights and clusters."""
        cells = self.basis.cells
        clustering = self.basis.clustering
        means = self.means(remarks)
        by_row = np.zeros((len(means), len(self.kept)))
        lines = dict(zip(means, by_row, strict=True))
        for group, rows in enumerate(cells.groups):
            for name, values in self._variables(group, remarks):
                lines[name][rows] = self._shares[group] * (values - means[name])
        by_row *= clustering.in_means(np.repeat(GROUPS, cells.sizes.sum(axis=1)), self._weights)
        values = np.concatenate(list(means.values()))
        correction = clustering.correction(self._weights)
        return Estimates.of_rows(list(means), values, by_row, keys, correction)

    @cached_property
    def _weights(self) -> Array:
        return np.asarray(self.kept * (1.0 if self.basis.weights is None else self.basis.weights))

    @cached_property
    def _shares(self) -> list[Array]:
        return [self._weights[rows] / self._weights[rows].sum() for rows in self.basis.cells.groups]

    def _variables(self, group: int, remarks: Remarks) -> Iterator[tuple[str, Array]]:
        """Each mean of a group, and the values that it averages."""
        cells = self.basis.cells
        rows = cells.groups[group]
        arms = np.repeat(cells.arms, cells.sizes[group])
        outcome = self.basis.outcome[rows] + self.basis.offset
        squares = np.zeros(len(arms))
        for arm in cells.arms:
            inside = arms == arm
            for predicted in self.outcomes:
                squares[inside] += (outcome[inside] - predicted[arm][cells[group, arm]]) ** 2
            yield f"share:{group}:{arm}", inside.astype(float)
            yield f"observed:{group}:{arm}", inside * outcome
            yield f"inverse:{group}:{arm}", self._inverse(group, arm, inside, remarks)
        yield f"residual:{group}", squares / len(self.outcomes)

    def _inverse(self, group: int, arm: int, inside: Array, remarks: Remarks) -> Array:
        """Scores for the mean of 1 / propensity, on which a model's error has no first effect."""
        if arm in self.fixed:
            return np.zeros(len(inside))
        rows = self.basis.cells.groups[group]
        shares = self._shares[group]
        bound = max(self.basis.clip, 1e-15)
        squares = np.zeros(len(inside))
        scores = np.zeros(len(inside))
        for chances in self.propensities:
            inverse = 1 / np.clip(chances[arm][rows], bound, 1 - bound)
            squares += inside * inverse**2 / len(self.propensities)
            scores += 2 * inverse / len(self.propensities)
        scores -= squares
        least = 1 / (shares @ inside)
        if shares @ scores >= _IMPLAUSIBLE * least:
            return scores
        remarks.warn(
            ModelWarning(
                f"In {self.names.contrast.labels[group]}, the mean square of the inverse weights "
                f"for {self.names.treatment} (nu squared) is estimated at {shares @ scores:.3g} in "
                f"one arm, where it must be at least {least:.3g}: some propensities are far off. "
                "The weights' own mean square, or that minimum if it is larger, is used instead, "
                "so the bounds are rough. Set clip or trim, or use fewer covariates."
            )
        )
        return squares if shares @ squares > least else np.asarray(2 * least - inside * least**2)
