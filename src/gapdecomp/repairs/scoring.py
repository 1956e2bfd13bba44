"""A classifier's measures on held-out images, with draws of their errors.

Every method's draws share their multipliers, so differences between methods are paired.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.intervals import critical_value

ACCURACY = "accuracy"
BALANCED = "balanced_accuracy"
WORST_CELL = "worst_cell"
AUC = "auc"
RECALL_GAP = "recall_gap"
FALSE_ALARM_GAP = "false_alarm_gap"
GAPS = (RECALL_GAP, FALSE_ALARM_GAP)
MEASURES = (*GAPS, WORST_CELL, BALANCED, ACCURACY, AUC)
DRAWS = 4000
_MOST_BUCKETS = 2000


@dataclass(frozen=True, eq=False)
class Multipliers:
    """Normal draws for each cluster. Past a few thousand, clusters share theirs at random."""

    units: Array
    buckets: Array
    normal: Array

    @classmethod
    def of(cls, units: Array, rng: np.random.Generator) -> Multipliers:
        count = units.max() + 1
        buckets = rng.permutation(count)[units] % _MOST_BUCKETS
        normal = rng.standard_normal((min(count, _MOST_BUCKETS), DRAWS), np.float32)
        return cls(units, buckets, normal)

    def sums(self, influence: Array, sets: Array, count: int) -> Array:
        """By set of rows and by bucket."""
        width = len(self.normal)
        return np.bincount(sets * width + self.buckets, influence, count * width).reshape(count, -1)


@dataclass(frozen=True, eq=False)
class ClassScorer:
    """Scores classifiers of one class. A cell's code is twice its group's, plus its class."""

    cells: Array
    folds: Array
    multipliers: Multipliers
    inflation: Array  # of each row's influence on its cell, for few or unequal clusters

    @classmethod
    def of(cls, cells: Array, folds: Array, multipliers: Multipliers) -> ClassScorer:
        units = multipliers.units
        sizes = [effective_count(np.bincount(units[cells == c])) for c in range(cells.max() + 1)]
        student = critical_value(np.maximum(np.array(sizes) - 1, 1), 0.025)
        student /= critical_value(np.inf, 0.025)
        jackknife = Clustering(units, jackknife=True).in_means(cells)
        return cls(cells, folds, multipliers, jackknife * student[cells])

    @property
    def sizes(self) -> Array:
        return np.bincount(self.cells)

    def __call__(
        self, predicted: Array, scores: Array | None, rng: np.random.Generator
    ) -> tuple[Array, dict[str, Bracketed]]:
        """Each cell's accuracy, and the measures. Without ``scores`` the AUC is missing."""
        cells, sizes = self.cells, self.sizes
        right = (predicted == cells % 2).astype(float)
        rates = np.bincount(cells, right) / sizes
        auc, auc_influence = (np.nan, 0 * right) if scores is None else self._auc(scores)
        by_cell = self.inflation * (right - rates[cells]) / sizes[cells]
        overall = ((right - right.mean()) / len(right), self.inflation * auc_influence)
        sums = [self.multipliers.sums(by_cell, cells, len(sizes))]
        sums += [self.multipliers.sums(own, 0 * cells, 1) for own in overall]
        draws = np.vstack(sums).astype(np.float32) @ self.multipliers.normal
        unseen = _unseen_error(rates, sizes)[:, None] * rng.standard_normal((len(sizes), DRAWS))
        errors = draws[:-2] + unseen
        return rates, {
            RECALL_GAP: Bracketed.range(rates[1::2], errors[1::2]),
            FALSE_ALARM_GAP: Bracketed.range(rates[::2], errors[::2]),
            WORST_CELL: Bracketed.smallest(rates, errors),
            BALANCED: Bracketed.smooth(rates.mean(), errors.mean(axis=0)),
            ACCURACY: Bracketed.smooth(right.mean(), draws[-2] + sizes @ unseen / len(right)),
            AUC: Bracketed.smooth(auc, draws[-1]),
        }

    def _auc(self, scores: Array) -> tuple[float, Array]:
        """The mean of the groups' AUCs, and each row's influence on it (DeLong's).

        Only images of one fold are compared, since each fold was scored by its own fit.
        """
        groups, inside = np.divmod(self.cells, 2)
        strata = groups * (self.folds.max() + 1) + self.folds
        halves = 2 * strata + inside
        series = pd.Series(scores)
        others_below = (series.groupby(strata).rank() - series.groupby(halves).rank()).to_numpy()
        others = np.bincount(halves, minlength=2 * strata.max() + 2)[halves ^ 1]
        in_order = np.where(inside, others_below, others - others_below)
        pairs = np.bincount(groups, others) / 2
        if not pairs.all():
            return np.nan, 0 * scores
        by_group = np.bincount(groups, in_order) / 2 / pairs
        influence = (in_order - by_group[groups] * others) / pairs[groups] / len(pairs)
        return float(by_group.mean()), influence


def _unseen_error(rates: Array, sizes: Array) -> Array:
    """A cell with no mistakes, or two methods that agree on it, may differ on the next image.

    This adds what Agresti and Coull's variance has beyond the plain one, and at least one image's.
    """
    padded = (rates * sizes + 2) / (sizes + 4)
    shortfall = padded * (1 - padded) / (sizes + 4) - rates * (1 - rates) / sizes
    return np.asarray(np.sqrt(np.maximum(shortfall, 1 / sizes**2)))
