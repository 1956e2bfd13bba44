"""New classifiers of the vectors, tried on held-out rows beside the user's model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp.diagnostics import Diagnostics, note, warnings_in
from gapdecomp.embed.scores import without_vector
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference.folds import units_in
from gapdecomp.inference.rates import RATES
from gapdecomp.repairs.methods import METHODS
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import FEWEST_IN_CELL, Incumbent, RepairTrial
from gapdecomp.repairs.wording import outcome

_USUAL = "balanced-probe"
_METHODS = [name for name, method in METHODS.items() if method.in_words]


@dataclass(frozen=True, eq=False)
class TriedRepairs:
    gap: Gap
    name: str  # of the class
    comparison: RepairComparison

    def advice(self, level: float, binary: bool) -> tuple[str, str]:
        """What to do, and what the trial found. The balanced probe's figures are always given."""
        verdicts = self.comparison.verdicts
        best = verdicts.best(level)
        action = (
            f"New classifiers of {self.name} were fitted on the vectors, and none clearly served "
            "the worst cell better than your model at little cost."
        )
        figures = []
        if best is not None:
            action = (
                f"Try a new classifier of {self.name} on the vectors: {METHODS[best].in_words} "
                f"({best}). To keep it, use --save fix.npz, or "
                f"repairs.classifier({best!r}).save('fix.npz')."
            )
            figures += [outcome(verdicts, best, level), *self._by_group(best)]
        if best != _USUAL:
            lead = f"The usual remedy is {METHODS[_USUAL].in_words} ({_USUAL})."
            figures += [lead, outcome(verdicts, _USUAL, level)]
        figures.append("A cell is one group's images with the class, or without it.")
        if not binary:
            figures.append(
                f"These figures are for {self.name} against the rest, not for all the classes."
            )
        return action, " ".join(figures)

    def _by_group(self, method: str) -> Iterator[str]:
        """The groups whose recall and whose false alarms move most: a mean hides who pays."""
        rates = self.comparison.rates().set_index(["method", "group"])
        rates = rates.reindex(columns=[rate.name for rate in RATES])
        before, after = rates.loc[self.comparison.verdicts.baseline], rates.loc[method]
        moved = (after - before).abs()[[rate.name for rate in RATES if rate.given_truth]]
        for group in dict.fromkeys(moved.idxmax()):
            changes = (
                f"{rate.label} from {old:.1%} to {new:.1%}"
                for rate, old, new in zip(RATES, before.loc[group], after.loc[group], strict=True)
                if np.isfinite(old + new)
            )
            yield f"For {group}, it took {', '.join(changes)}."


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
    left_out = [task.group_labels[group] for group in np.flatnonzero(~enough)]
    task = task.on(rows.take(enough[rows.group]).in_present_groups())
    rows = task.rows.with_values(name, (task.true == code) * 1.0)
    label = f"{gap.model} (yours)" if gap.model in _METHODS else gap.model
    scores = task.scores(gap.model, code)
    scores = None if scores is None or np.isnan(scores).any() else scores
    incumbent = Incumbent(label, task.predicted(gap.model) == code, scores)
    return RepairTrial(rows, embeddings, [name], _METHODS, incumbent), left_out
