"""A threshold for each group, tried on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.explanation.discovery.findings import hold_out
from gapdecomp.explanation.gaps import Gap, class_rates
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference.rates import ACCURACY, GroupMeans, Rate

_FEWEST = 10  # rows with the class, and without it, in each group and half
_COST = 0.01  # the most accuracy, over both groups, that thresholds may lose


@dataclass(frozen=True, eq=False)
class TriedThresholds:
    """Rates on the held-out rows. The gap's own group has the code 1, and the other 0."""

    gap: Gap
    thresholds: tuple[float, ...]
    rows: int
    before: dict[Rate, GroupMeans]
    after: dict[Rate, GroupMeans]

    @property
    def helps(self) -> bool:
        """Whether the gaps in recall and false alarms together halved, at little cost."""
        before, after = (
            sum(np.ptp(means.values) for rate, means in own.items() if rate.given_truth)
            for own in (self.before, self.after)
        )
        accuracy = self.before[ACCURACY]
        cost = np.average(accuracy.values - self.after[ACCURACY].values, weights=accuracy.counts)
        return bool(after < before / 2 and cost < _COST)


def try_thresholds(task: Evaluation, gap: Gap) -> TriedThresholds | None:
    """Choose on half of the rows, and see what happens on the other half.

    Each group's threshold brings it as near as it can to the recall and the false-alarm rate that
    the model has now over both groups, so the trade between the two errors stays the user's.
    """
    given = task.scores(gap.model)
    if given is None or not task.truth.binary:
        return None
    scored = task.rows.take(task.answered(gap.model) & ~np.isnan(given))
    task = task.on(scored.pair(gap.group, gap.versus))
    rows, true, before = task.rows, task.true, task.predicted(gap.model)
    scores = np.asarray(task.scores(gap.model))
    held = hold_out(rows, scores, true, before)
    cells = 4 * held + 2 * rows.group + true
    if np.bincount(cells[rows.weights_or_ones > 0], minlength=8).min() < _FEWEST:
        return None
    by_class = rows.weights_or_ones * ~held * np.array([true == 0, true == 1])
    target = by_class @ before / by_class.sum(axis=1)
    thresholds = tuple(
        _nearest(scores[own], by_class[:, own], target)
        for own in (~held & (rows.group == group) for group in (0, 1))
    )

    def on_held_out(predicted: Array) -> dict[Rate, GroupMeans]:
        measures = (own for own in class_rates(task.truth) if own.tested and not own.repeats)
        flags = {own.rate: own.flags(true, predicted) for own in measures}
        return {rate: GroupMeans.of(rows, y, held & among) for rate, (y, among) in flags.items()}

    after = scores >= np.take(thresholds, rows.group)
    return TriedThresholds(
        gap, thresholds, int(held.sum()), on_held_out(before), on_held_out(after)
    )


def _nearest(scores: Array, by_class: Array, target: Array) -> float:
    """The threshold that passes, as nearly as it can, the ``target`` share of each class."""
    values, codes = np.unique(scores, return_inverse=True)
    passed = [np.cumsum(np.bincount(codes, own)[::-1])[::-1] / own.sum() for own in by_class]
    at = ((np.transpose(passed) - target) ** 2).sum(axis=1).argmin()
    # Any cut above the next score down would do. The shortest is the one that a reader can type.
    below = values[at - 1] if at else values[0] - 1
    rounded = (float(f"{(below + values[at]) / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if below < cut <= values[at]), float(values[at]))
