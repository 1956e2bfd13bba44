"""A trial of new classifiers on the vectors, beside the model that has the largest gap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warnings_in
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.gaps import RateGap
from gapdecomp.explanation.rates import ACCURACY
from gapdecomp.explanation.task import Evaluation
from gapdecomp.inference.folds import units_in
from gapdecomp.repairs.methods import METHODS
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import FEWEST_IN_CELL, Incumbent, RepairTrial, units_of

_METHODS = [name for name, method in METHODS.items() if method.in_words]


@dataclass(frozen=True, eq=False)
class TriedRepairs:
    gap: RateGap
    name: str  # of the class
    comparison: RepairComparison


def repairs_for(
    task: Evaluation,
    gap: RateGap,
    embeddings: Any,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
) -> tuple[TriedRepairs | None, Diagnostics]:
    """For the gap's class against the rest. A note says why, if there can be no trial."""
    try:
        trial, left_out = _trial(task, gap, embeddings, seed)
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


def try_repairs(
    task: Evaluation,
    gap: RateGap,
    embeddings: Any,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: list[Diagnostic],
) -> TriedRepairs | None:
    """``repairs_for``, for a caller that collects its diagnostics in a list."""
    tried, found = repairs_for(task, gap, embeddings, seed, n_jobs)
    remarks.extend(found)
    return tried


def _trial(
    task: Evaluation, gap: RateGap, embeddings: Any, seed: np.random.SeedSequence
) -> tuple[RepairTrial, list[str]]:
    """The trial, and the groups that are too small to take part."""
    truth, rows = task.truth, task.rows
    if rows.weights is not None:
        raise IdentificationError("Repairs are scored without weights.")
    if gap.kind.rate == ACCURACY and not truth.binary:
        raise IdentificationError("No one class holds the gap.")
    code, level = (1, truth.positive) if truth.binary else (gap.kind.code, gap.kind.level)
    name = truth.label(level)
    cells = 2 * rows.group + (task.true == code)
    counts = units_in(cells, units_of(rows), 2 * len(rows.levels)).reshape(-1, 2)
    enough = counts.min(axis=1) >= FEWEST_IN_CELL
    if not enough[[gap.group, task.reference]].all():
        raise IdentificationError(
            f"Both groups need {FEWEST_IN_CELL} images, or clusters, with {name} and without."
        )
    left_out = [task.group_labels[group] for group in np.flatnonzero(~enough)]
    task = task.among(enough[rows.group])
    rows = task.rows.in_present_groups().with_values(name, (task.true == code) * 1.0)
    label = f"{gap.model} (yours)" if gap.model in _METHODS else gap.model
    incumbent = Incumbent(label, task.predicted[gap.model] == code, task.scores.get(gap.model))
    return RepairTrial(rows, embeddings, [name], _METHODS, seed, incumbent), left_out
