"""Remedies tried on held-out rows: a threshold for each group, and new classifiers of vectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note, warnings_in
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery.findings import hold_out
from gapdecomp.explanation.gaps import Gap, class_rates
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference.folds import units_in
from gapdecomp.inference.rates import ACCURACY, GroupMeans, Rate
from gapdecomp.repairs.methods import METHODS
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import FEWEST_IN_CELL, Incumbent, RepairTrial

_FEWEST = 10  # rows with the class, and without it, in each group and half
_COST = 0.01  # the most accuracy, over both groups, that thresholds may lose
_METHODS = [name for name, method in METHODS.items() if method.in_words]


@dataclass(frozen=True, eq=False)
class ThresholdTrial:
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


def try_thresholds(task: Evaluation, gap: Gap) -> ThresholdTrial | None:
    """Choose on half of the rows, and see what happens on the other half.

    Each group's threshold brings it as near as it can to the recall and the false-alarm rate that
    the model has now over both groups, so the trade between the two errors stays the user's.
    """
    if task.models[gap.model].scores is None:
        return None
    task = task.on(task.rows.pair(gap.group, gap.versus))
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
    return ThresholdTrial(gap, thresholds, int(held.sum()), on_held_out(before), on_held_out(after))


def _nearest(scores: Array, by_class: Array, target: Array) -> float:
    """The threshold that passes, as nearly as it can, the ``target`` share of each class."""
    values, codes = np.unique(scores, return_inverse=True)
    passed = [np.cumsum(np.bincount(codes, own)[::-1])[::-1] / own.sum() for own in by_class]
    at = ((np.transpose(passed) - target) ** 2).sum(axis=1).argmin()
    # Any cut above the next score down would do. The shortest is the one that a reader can type.
    below = values[at - 1] if at else values[0] - 1
    rounded = (float(f"{(below + values[at]) / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if below < cut <= values[at]), float(values[at]))


@dataclass(frozen=True, eq=False)
class TriedRepairs:
    gap: Gap
    name: str  # of the class
    comparison: RepairComparison


def repairs_for(
    task: Evaluation, gap: Gap, embeddings: Any, n_jobs: int | None
) -> tuple[TriedRepairs | None, Diagnostics]:
    """For the gap's class against the rest. A note says why, if there can be no trial."""
    try:
        trial, left_out = _trial(task, gap, embeddings)
        comparison = trial.run({}, n_jobs=n_jobs)
    except IdentificationError as error:
        wording = "No repair was tried on the vectors. {why}"
        return None, (note("no_repairs", wording, why=str(error)),)
    found = [
        note("in_repairs", "In the trial of repairs: {found}", found=one)
        for one in warnings_in(comparison.diagnosed)
    ]
    if left_out:
        wording = "Repairs were tried without {groups}, for too few images."
        found.insert(0, note("repairs_without", wording, groups=left_out))
    return TriedRepairs(gap, trial.classes[0], comparison), tuple(found)


def _trial(task: Evaluation, gap: Gap, embeddings: Any) -> tuple[RepairTrial, list[str]]:
    """The trial, and the groups that are too small to take part."""
    truth, rows = task.truth, task.rows
    if rows.weights is not None:
        raise IdentificationError("Repairs are scored without weights.")
    if (code := 1 if truth.binary else gap.measure.code) is None:
        raise IdentificationError("No one class holds the gap.")
    name = truth.label(truth.classes[code])
    cells = 2 * rows.group + (task.true == code)
    counts = units_in(cells, rows.keys.units, 2 * len(rows.levels)).reshape(-1, 2)
    enough = counts.min(axis=1) >= FEWEST_IN_CELL
    if not enough[[gap.group, gap.versus]].all():
        raise IdentificationError(
            f"Both groups need {FEWEST_IN_CELL} images, or clusters, with {name} and without."
        )
    left_out = [task.group_labels[group] for group in np.flatnonzero(~enough)]
    task = task.on(rows.take(enough[rows.group]).in_present_groups())
    rows = task.rows.with_values(name, (task.true == code) * 1.0)
    label = f"{gap.model} (yours)" if gap.model in _METHODS else gap.model
    incumbent = Incumbent(label, task.predicted(gap.model) == code, task.scores(gap.model))
    return RepairTrial(rows, embeddings, [name], _METHODS, incumbent), left_out
