"""Calibration: infer each image's group, and level the groups' thresholds for the top k."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.inputs import arguments
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.bendvlm import Orthogonalised


def infer_groups(reference: Images, vectors: Array) -> Array:
    """Linear discriminant analysis, with a tenth of the mean variance added to the diagonal."""
    means = reference.means
    sizes = np.array([len(part) for part in reference.by_group])
    centred = (
        part - mean.astype(part.dtype) for part, mean in zip(reference.by_group, means, strict=True)
    )
    covariance = sum((part.T @ part).astype(float) for part in centred) / sizes.sum()
    covariance = covariance + 0.1 * np.diag(covariance).mean() * np.eye(len(covariance))
    directions = linalg.cho_solve(linalg.cho_factor(covariance), means.T)
    offsets = np.log(sizes / sizes.sum()) - np.einsum("gd,dg->g", means, directions) / 2
    return np.asarray((vectors @ directions + offsets).argmax(axis=1))


@dataclass
class Calibrated(Method):
    """At ``strength`` 1 every inferred group gets its share of the top k: it is a quota.

    It can follow any other method; by default ``after`` is BendVLM's first step.
    """

    strength: float = 1.0
    after: Method = field(default_factory=Orthogonalised)

    name = "calibrated"

    def __post_init__(self) -> None:
        arguments.number(self.strength, "strength", 0, closed=True)
        self.needs = self.after.needs | {"reference"}

    def fit(self, task: Task) -> None:
        self.after.fit(task)

    def at_strengths(
        self, task: Task, reference: Images, target: Images, strengths: Sequence[float]
    ) -> list[Array]:
        scores = self.after.scores(task, reference, target)
        inferred = infer_groups(reference, target.vectors)
        thresholds = np.empty(scores.shape)
        level = max(0.0, 1 - task.k / len(inferred))
        for g in np.unique(inferred):
            thresholds[:, inferred == g] = np.quantile(
                scores[:, inferred == g], level, axis=1, keepdims=True
            )
        return [scores - strength * thresholds for strength in strengths]

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        return self.at_strengths(task, reference, target, [self.strength])[0]
