"""Labelled images that a model has no row for. It never saw them, or it failed on them.

Counted as errors they would shrink every gap, so they are left out. But if they fall on one group
or one model, leaving them out may hide a gap or a drop, and so nothing can be declared clear.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.explanation.labels import REGRESSION
from gapdecomp.explanation.tasks import Evaluation, stacked_models
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import is_missing
from gapdecomp.inputs.joining import MISSING_FROM
from gapdecomp.inputs.rows import Rows

_CHANCE = 0.05
Shares = dict[str, float]  # of the labels that are untested, by whose they are


def find_untested(targets: Sequence[Evaluation], stacked: list[str]) -> tuple[Array, Shares]:
    """Flag the rows that any model lacks, and give the shares of the images that differ most."""
    rows = targets[0].rows
    if MISSING_FROM not in rows.frame and not stacked:
        return np.zeros(len(rows), bool), {}
    absent = {model: _absent(targets, model) for model in targets[0].models}
    untested = np.any(list(absent.values()), axis=0)
    labelled = np.any([target.known(target.true) for target in targets], axis=0)
    if stacked and rows.keys.column:  # an image has a row for each model that has it
        labelled &= ~rows.keys.ids.duplicated()
        absent = {model: own | untested for model, own in _absent_from_stack(rows, stacked[0])}
    if not any((own & labelled).any() for own in absent.values()):
        return untested, {}
    found = [{model: float(own[labelled].mean()) for model, own in absent.items()}]
    for own in (untested, *absent.values()) if len(absent) > 1 else [untested]:
        found += _of_groups(targets, own, labelled)
    return untested, max(found, key=lambda shares: np.ptp(list(shares.values())))


def _absent(targets: Sequence[Evaluation], model: str) -> Array:
    """Flag the rows that are missing from the table which holds the model's answers."""
    if MISSING_FROM not in (rows := targets[0].rows).frame:
        return np.zeros(len(rows), bool)
    tables = rows.column(MISSING_FROM)
    names = {name for target in targets for name in target.models[model].columns}
    answered = np.any([~is_missing(rows.column(name)) for name in names], axis=0)
    return np.asarray(tables.notna() & ~tables.isin(tables[answered]))


def _absent_from_stack(rows: Rows, name: str) -> Iterator[tuple[str, Array]]:
    """Flag the images that each model lacks. One whose images are mostly its own is a period."""
    models, levels = stacked_models(rows.column(name))
    images = pd.factorize(rows.keys.ids)[0]
    for code, level in enumerate(levels):
        own, others = images[models == code], images[models != code]
        shared = np.isin(own, others).mean() > 0.5
        yield coding.named_level(level, name), shared & ~np.isin(images, own)


def _of_groups(targets: Sequence[Evaluation], untested: Array, labelled: Array) -> Iterator[Shares]:
    """The groups' shares, overall and in each class, wherever they differ beyond chance."""
    subsets = {"": labelled} | {name: labelled & own for name, own in _classes(targets)}
    group, labels = targets[0].rows.group, targets[0].group_labels
    for name, among in subsets.items():
        groups = pd.Series(untested[among]).groupby(group[among])
        shares, pooled = groups.mean(), untested[among].mean()
        # Pearson's test, since a random subset leaves a small class's shares unequal too.
        critical = special.chdtri(len(shares) - 1, _CHANCE / len(subsets))
        if groups.size() @ (shares - pooled) ** 2 > critical * pooled * (1 - pooled):
            yield {labels[k] + name: shares[k] for k in shares.index}


def _classes(targets: Sequence[Evaluation]) -> Iterator[tuple[str, Array]]:
    for target in targets if targets[0].truth.task != REGRESSION else ():
        truth = target.truth
        for code in np.unique(target.true[target.known(target.true)]).tolist():
            without = truth.binary and not code
            label = truth.label(truth.positive if without else truth.level(code))
            yield f" with{'out' * without} {label}", target.true == code
