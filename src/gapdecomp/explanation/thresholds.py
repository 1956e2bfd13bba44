"""A trial of the simplest remedy: a threshold for each group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.explanation.discovery.findings import hold_out
from gapdecomp.explanation.gaps import RateGap
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, RECALL, GroupMeans, Kind
from gapdecomp.explanation.task import Evaluation

_FEWEST = 10  # rows with the class, and without it, in each group and half
_COST = 0.01  # the most accuracy, over both groups, that a remedy may lose
_KINDS = (Kind(RECALL, code=1), Kind(FALSE_ALARM, code=1), Kind(ACCURACY))


@dataclass(frozen=True, eq=False)
class ThresholdTrial:
    """Rates on the held-out rows. Pairs have the reference first, and then the gap's group."""

    gap: RateGap
    thresholds: tuple[float, ...]
    rows: int
    before: dict[str, GroupMeans]
    after: dict[str, GroupMeans]

    @property
    def helps(self) -> bool:
        """Whether the gaps in recall and false alarms together halved, at little cost."""
        before, after = (
            sum(np.ptp(rates[rate].values) for rate in (RECALL, FALSE_ALARM))
            for rates in (self.before, self.after)
        )
        accuracy = self.before[ACCURACY]
        cost = np.average(accuracy.values - self.after[ACCURACY].values, weights=accuracy.counts)
        return bool(after < before / 2 and cost < _COST)


def try_thresholds(
    task: Evaluation, gap: RateGap, seed: np.random.SeedSequence
) -> ThresholdTrial | None:
    """Choose on half of the rows, and see what happens on the other half.

    Each group's threshold brings it as near as it can to the recall and the false-alarm rate that
    the model has now over both groups, so the trade between the two errors stays the user's.
    """
    chosen = task.in_pair(gap.group)
    rows = task.rows.pair(gap.group, task.reference)
    true = task.true[chosen]
    before = task.predicted[gap.model][chosen]
    scores = task.scores[gap.model][chosen]
    weights = rows.weights_or_ones
    held = hold_out(rows, seed)
    cells = np.bincount((4 * held + 2 * rows.group + true)[weights > 0], minlength=8)
    if cells.min() < _FEWEST:
        return None

    by_class = weights * ~held * np.array([true == 0, true == 1])
    target = by_class @ before / by_class.sum(axis=1)
    thresholds = tuple(
        _nearest(scores[own], by_class[:, own], target)
        for own in (~held & (rows.group == group) for group in (0, 1))
    )
    after = (scores >= np.take(thresholds, rows.group)).astype(int)

    def rates(predicted: Array) -> dict[str, GroupMeans]:
        return {
            kind.rate: GroupMeans.of(
                rows, kind.counted(true, predicted), held & kind.among(true, predicted), 0
            )
            for kind in _KINDS
        }

    return ThresholdTrial(gap, thresholds, int(held.sum()), rates(before), rates(after))


def _nearest(scores: Array, by_class: Array, target: Array) -> float:
    """The threshold that passes, as nearly as it can, the ``target`` share of each class."""
    values, codes = np.unique(scores, return_inverse=True)
    passed = [np.cumsum(np.bincount(codes, own)[::-1])[::-1] / own.sum() for own in by_class]
    at = ((np.transpose(passed) - target) ** 2).sum(axis=1).argmin()
    # Any cut above the next score down would do. The shortest is the one that a reader can type.
    below = values[at - 1] if at else values[0] - 1
    rounded = (float(f"{(below + values[at]) / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if below < cut <= values[at]), float(values[at]))
