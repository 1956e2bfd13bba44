"""A trial of new classifiers on the vectors, beside the model that has the largest gap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.explanation.gaps import RateGap
from gapdecomp.explanation.rates import ACCURACY
from gapdecomp.explanation.task import Evaluation
from gapdecomp.repairs.folds import units_in
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.sizes import FEWEST_IN_CELL, units_of, usable_classes
from gapdecomp.repairs.trial import Incumbent, RepairTrial

_METHODS = ["probe", "prototypes", "balanced-probe"]  # those that need no prompts, and no group


@dataclass(frozen=True, eq=False)
class TriedRepairs:
    gap: RateGap
    name: str  # of the class
    comparison: RepairComparison


def try_repairs(
    task: Evaluation,
    gap: RateGap,
    embeddings: Any,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: Remarks,
) -> TriedRepairs | None:
    """For the gap's class against the rest. A note says why, if there can be no trial."""
    try:
        return _trial(task, gap, embeddings, seed, n_jobs, remarks)
    except IdentificationError as error:
        remarks.note(f"No repair was tried on the vectors. {error}")
        return None


def _trial(
    task: Evaluation,
    gap: RateGap,
    embeddings: Any,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: Remarks,
) -> TriedRepairs:
    truth = task.truth
    if task.rows.weights is not None:
        raise IdentificationError("Repairs are scored without weights.")
    if gap.kind.rate == ACCURACY and not truth.binary:
        raise IdentificationError("No one class holds the gap.")
    code, level = (1, truth.positive) if truth.binary else (gap.kind.code, gap.kind.level)
    name = truth.label(level)
    rows = task.rows
    cells = 2 * rows.group + (task.true == code)
    counts = units_in(cells, units_of(rows), 2 * len(rows.levels)).reshape(-1, 2)
    enough = counts.min(axis=1) >= FEWEST_IN_CELL
    if not enough[[gap.group, task.reference]].all():
        raise IdentificationError(
            f"Both groups need {FEWEST_IN_CELL} images, or clusters, with {name} and without."
        )
    if left_out := [task.group_labels[group] for group in np.flatnonzero(~enough)]:
        remarks.note(f"Repairs were tried without {listing(left_out)}, for too few images.")

    task = task.among(enough[rows.group])
    rows = task.rows.in_present_groups().with_values(name, (task.true == code) * 1.0)
    label = f"{gap.model} (yours)" if gap.model in _METHODS else gap.model
    incumbent = Incumbent(label, task.predicted[gap.model] == code, task.scores.get(gap.model))
    own = Remarks()
    trial = RepairTrial(
        rows, embeddings, *usable_classes(rows, [name], own), _METHODS, seed, incumbent=incumbent
    )
    comparison = trial.run(own, n_jobs)
    for caution in own.cautions:
        remarks.note(f"In the trial of repairs: {caution}")
    return TriedRepairs(gap, name, comparison)
