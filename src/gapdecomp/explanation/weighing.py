"""From the evaluations to the evidence: rates, their differences, and the parts of accuracy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.groups.fitting import decompose_each
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.sample import Question
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation import gaps as testing
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import Bonferroni, ClassRate
from gapdecomp.explanation.labels import CLASSES, REGRESSION, Evaluation, Truth
from gapdecomp.explanation.measures import Measurements, confusions
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.rates import ACCURACY
from gapdecomp.inputs.coding import as_number
from gapdecomp.results.groups import Parts

_CORRECT = "correct"  # what the decomposition calls its outcome


def weigh(
    truth: Truth, tasks: Sequence[Evaluation], reference: Any, margin: float, plan: Bootstrap
) -> Evidence:
    """What the labels alone can tell. The rates stand even where accuracy cannot be decomposed."""
    first = tasks[0]
    groups, labels = first.rows.levels, first.group_labels
    _, versus = first.every.against(reference)
    pairs = len(groups) * (len(groups) - 1) / 2
    count = pairs * sum(len(task.models) * len(task.truth.classes) for task in tasks)
    limits.check(
        count, limits.COMPARISONS, "Pairs of groups times classes and models", "Merge some."
    )
    found = Measurements.of(tasks, versus)
    if not found.gaps:
        raise IdentificationError(
            "No two groups can be compared: both need at least two rows, or clusters, with a "
            "positive weight."
        )
    decompositions: Parts[GroupDecompositions] = Parts(("model",), {})
    accuracy = {gap.pair: gap for gap in found.gaps if gap.measure.rate == ACCURACY}
    if truth.task == CLASSES and accuracy:
        each = [_decomposed(task, groups[versus], plan) for task in tasks]
        decompositions = Parts(
            ("model",),
            {model: result for own in each for model, result in own.fitted.items()},
            {model: why for own in each for model, why in own.skipped.items()},
        )
    causes = [
        cause
        for model, result in decompositions.fitted.items()
        for group in result
        if (gap := accuracy.get((model, groups.index(group), versus)))
        for cause in testing.causes(gap, result[group].fit)
    ]
    clustered = any(task.rows.clusters is not None for task in tasks)
    scale = 1.0
    if truth.task == REGRESSION:
        errors = next(iter(found.rates.values()))[ClassRate(testing.ABSOLUTE_ERROR)]
        scale = float(np.nansum(errors.values * errors.counts) / errors.counts.sum()) or 1.0
    return Evidence(
        truth=truth,
        groups=groups,
        labels=labels,
        reference=versus,
        rates=found.rates,
        gaps=Bonferroni(found.gaps, clustered),
        changes=Bonferroni(found.changes, clustered),
        moves=Bonferroni(found.moves, clustered),
        causes=Bonferroni(causes, clustered),
        decompositions=decompositions,
        confusions=confusions(tasks),
        stacked=len({tuple(task.models) for task in tasks}) > 1,
        margin=margin,
        scale=scale,
    )


def _decomposed(task: Evaluation, reference: Any, plan: Bootstrap) -> Parts[GroupDecompositions]:
    truth = task.truth
    name = truth.name
    if truth.binary and as_number(truth.positive) != 1:
        name = truth.label(truth.positive)
    name = "class" if name == _CORRECT else name
    rows = task.rows.with_values(name, task.true * 1.0)
    right = {model: (task.predicted(model) == task.true) * 1.0 for model in task.models}
    classes = () if truth.binary else tuple(truth.levels)
    return decompose_each(
        {model: rows.with_values(_CORRECT, own) for model, own in right.items()},
        Question(_CORRECT, name, correct_value=1, classes=classes),
        reference,
        Options(),
        plan,
    )
