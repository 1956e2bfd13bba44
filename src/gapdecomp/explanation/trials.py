"""Remedies that are tried on held-out rows: a threshold for each group, and new classifiers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note, warnings_in
from gapdecomp.embed.scores import without_vector
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery.findings import hold_out
from gapdecomp.explanation.gaps import Gap, class_rates
from gapdecomp.explanation.tasks import Evaluation
from gapdecomp.inference.folds import units_in
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, RECALL, GroupMeans, Rate
from gapdecomp.repairs.methods import BY_GROUP, METHODS
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import FEWEST_IN_CELL, Incumbent, RepairTrial

_FEWEST = 10  # rows with the class, and without it, in each group and half
_COST = 0.01  # the most accuracy, over both groups, that thresholds may lose
_USUAL = "balanced-probe"
_METHODS = [name for name, method in METHODS.items() if method.in_words]


def _took(groups: Sequence[Any], before: Mapping[Rate, Any], after: Mapping[Rate, Any]) -> str:
    change = "from {:.0%} to {:.0%} for {}".format
    each = (" and ".join(map(change, before[rate], after[rate], groups)) for rate in after)
    return "; ".join(f"{rate.label} {text}" for rate, text in zip(after, each, strict=True))


@dataclass(frozen=True, eq=False)
class TriedThresholds:
    """Rates on the held-out rows. The gap's own group has the code 1, and the other 0."""

    gap: Gap
    thresholds: tuple[float, ...]
    rows: int
    before: dict[Rate, GroupMeans]
    after: dict[Rate, GroupMeans]

    def advice(self, labels: list[str]) -> tuple[str, bool]:
        """They help if they halve the gaps in recall and false alarms together, at little cost."""
        old, new = ({k: v.values for k, v in own.items()} for own in (self.before, self.after))
        was, left = (sum(np.ptp(own[k]) for k in own if k.given_truth) for own in (old, new))
        cost = np.average(old[ACCURACY] - new[ACCURACY], weights=self.before[ACCURACY].counts)
        groups = labels[self.gap.versus], labels[self.gap.group]
        cuts = " and ".join(map("{} for {}".format, self.thresholds, groups))
        held = f"{self.rows:,} held-out images"
        if left < was / 2 and cost < _COST:
            text = f"Try a threshold for each group: {cuts}. On {held} that took"
            return f"{text} {_took(groups, old, new)}. {BY_GROUP}", True
        text = f"A threshold for each group ({cuts}) is no remedy: on {held} it"
        return f"{text} did not halve the gaps without costing accuracy.", False


def try_thresholds(task: Evaluation, gap: Gap) -> TriedThresholds | None:
    """Choose on half of the rows, and see what happens on the other half.

    Each group's threshold brings it as near as it can to the recall and the false-alarm rate that
    the model has now over both groups, so the trade between the two errors stays the user's.
    """
    scored = task.known(task.predicted(gap.model)) & ~np.isnan(task.scores(gap.model))
    if not (task.truth.binary and scored.any()):
        return None
    task = task.on(task.rows.take(scored).pair(gap.group, gap.versus))
    rows, true = task.rows, task.true
    before, scores = task.predicted(gap.model), task.scores(gap.model)
    held = hold_out(rows, scores, true, before)
    cells = 4 * held + 2 * rows.group + true
    if np.bincount(cells[rows.weights_or_ones > 0], minlength=8).min() < _FEWEST:
        return None
    by_class = rows.weights_or_ones * ~held * np.array([true == 0, true == 1])
    target = by_class @ before / by_class.sum(axis=1)
    halves = (~held & (rows.group == group) for group in (0, 1))
    cuts = tuple(_nearest(scores[own], by_class[:, own], target) for own in halves)

    def on_held_out(predicted: Array) -> dict[Rate, GroupMeans]:
        flags = {m.rate: m.flags(true, predicted) for m in class_rates(task.truth) if m.tested}
        return {rate: GroupMeans.of(rows, y, held & among) for rate, (y, among) in flags.items()}

    after = scores >= np.take(cuts, rows.group)
    return TriedThresholds(gap, cuts, int(held.sum()), on_held_out(before), on_held_out(after))


def _nearest(scores: Array, by_class: Array, target: Array) -> float:
    """The threshold that passes, as nearly as it can, the ``target`` share of each class."""
    values, codes = np.unique(scores, return_inverse=True)
    passed = [np.cumsum(np.bincount(codes, own)[::-1])[::-1] / own.sum() for own in by_class]
    at = ((np.transpose(passed) - target) ** 2).sum(axis=1).argmin()
    # Any cut above the next score down would do. The shortest is the one that a reader can type.
    below = values[at - 1] if at else values[0] - 1
    rounded = (float(f"{(below + values[at]) / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if below < cut <= values[at]), float(values[at]))


def repair_advice(tried: RepairComparison, level: float, binary: bool) -> tuple[str, bool]:
    """What to do, and whether a new classifier helps. The usual remedy's figures are given."""
    best, name = tried.verdicts.best(level), str(tried.rates()["class"].iloc[0])
    name += "" if binary else " against the rest, not of all the classes,"
    text = f"No new classifier of {name} clearly helped the worst-served images at little cost."
    if best is not None:
        text = (
            f"Try a new classifier of {name} on the vectors: {_outcome(tried, best)} To keep it, "
            f"use --save fix.npz, or repairs.classifier({best!r}).save('fix.npz')."
        )
    usual = "" if best == _USUAL else f" The usual remedy is {_outcome(tried, _USUAL)}"
    return text + usual, best is not None


def _outcome(tried: RepairComparison, method: str) -> str:
    """For the groups at each end of the changes, since a mean hides who pays."""
    pair, shown = [tried.verdicts.baseline, method], (RECALL, FALSE_ALARM)
    table = tried.rates().set_index(["method", "group"])[[rate.name for rate in shown]]
    moved = table.loc[method] - table.loc[pair[0]]
    groups = list(dict.fromkeys([*moved.idxmax(), *moved.idxmin()]))
    old, new = ({rate: table.loc[own].loc[groups, rate.name] for rate in shown} for own in pair)
    before, after = tried.table.set_index("method").loc[pair, ACCURACY.name]
    return (
        f"{METHODS[method].in_words} ({method}). On held-out images it took "
        f"{_took(groups, old, new)}; and accuracy from {before:.1%} to {after:.1%}."
    )


def try_repairs(
    task: Evaluation, gap: Gap, embeddings: Any, n_jobs: int | None
) -> tuple[RepairComparison, Diagnostics]:
    """For the gap's class against the rest. It raises IdentificationError if there can be none."""
    task = task.on(task.rows.take(~without_vector(task.rows, embeddings)))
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
    found = []
    if left_out := [task.group_labels[group] for group in np.flatnonzero(~enough)]:
        wording = "Repairs were tried without {groups}, for too few images."
        found.append(note("repairs_without", wording, groups=left_out))
    task = task.on(rows.take(enough[rows.group]).in_present_groups())
    rows = task.rows.with_values(name, (task.true == code) * 1.0)
    label = f"{gap.model} (yours)" if gap.model in _METHODS else gap.model
    said, scores = task.predicted(gap.model) == code, task.scores(gap.model, code)
    incumbent = Incumbent(label, said, None if np.isnan(scores).any() else scores)
    comparison = RepairTrial(rows, embeddings, [name], _METHODS, incumbent).run({}, n_jobs=n_jobs)
    for one in warnings_in(comparison.diagnosed):
        found.append(note("in_repairs", "In the trial of repairs: {found}", found=one))
    return comparison, tuple(found)
