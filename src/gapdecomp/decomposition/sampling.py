"""Whether the weights show that rows were sampled on the class or on the outcome."""

from __future__ import annotations

import numpy as np
from scipy import special

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import ModelWarning
from gapdecomp.inference.influence import by_cluster

_LEVEL = 0.001
_MATERIAL = 0.01  # the share of the weights' squares that the class or the outcome must explain


def sampled_on(sample: Sample) -> list[str]:
    """Which of the two the weights depend on, given the group and the covariates."""
    if sample.weights is None or np.ptp(sample.weights) == 0:
        return []
    grams = sample.grams
    by_class = [
        _dependence(sample, f.rows, grams[group, f.low : f.high].sum(axis=0), sample.upper(f))
        for group in range(len(sample.groups))
        for f in sample.cells.forks(group)
    ]
    by_outcome = [
        _dependence(sample, sample.cells[cell], grams[cell], sample.outcome[sample.cells[cell]])
        for cell in sample.cells
    ]
    tests = {sample.names.treatment: by_class, sample.names.outcome: by_outcome}
    return [name for name, found in tests.items() if any(found)]


def warn_of_sampling(
    sample: Sample, depends_on: list[str], remarks: Remarks, *, weighted: bool
) -> None:
    """Models fitted without the weights describe the sample, and not the population."""
    if not depends_on:
        return
    cause = (
        f"The weights {sample.names.weights} depend on {' and '.join(depends_on)}, even given the "
        "covariates, as when rows are sampled on them"
    )
    if weighted:
        remarks.note(f"{cause}. The models were therefore fitted under the weights too.")
    else:
        remarks.warn(
            ModelWarning(
                f"{cause}. These models ignore the weights, so 'selection' and 'effect' are "
                "biased. Use the default models, with search=True, which are then weighted."
            )
        )


def _dependence(sample: Sample, rows: slice, gram: Array, target: Array) -> bool:
    """Whether, in these rows, the covariates leave the weights clearly tied to ``target``."""
    assert sample.weights is not None
    x = sample.covariates.values[rows]
    if np.ptp(target) == 0 or len(x) <= 2 * x.shape[1]:
        return False
    both = np.column_stack([sample.weights[rows], target])
    normal = gram + len(x) * 1e-9 * np.diag(np.r_[0, sample.variances])
    weights, values = (both - x @ np.linalg.solve(normal, x.T @ both)).T
    clusters = None if sample.clusters is None else sample.clusters[rows]
    scores = by_cluster((weights * values)[None], clusters)[0]
    variance = max(scores @ scores, (weights @ weights) * (values @ values) / len(x))
    level = _LEVEL / (len(sample.cells.arms) - 1)
    clear = scores.sum() ** 2 > special.chdtri(1, level) * variance
    return bool(
        clear and scores.sum() ** 2 > _MATERIAL * (values @ values) * (both[:, 0] @ both[:, 0])
    )
