"""The methods that train nothing, and learn from each split's labelled reference half."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import project_out, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.projections import equalise


class Centre(Method):
    """Makes each query score every group's mean image equally."""

    name = "centre"
    needs = frozenset({"reference"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return equalise(task.query_vectors, reference.means)


class Orthogonalised(Method):
    """BendVLM's first step: remove the group prompts and the variants' differences."""

    name = "orthogonalised"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        removed = [np.vstack([task.group_prompts, own[1:] - own[0]]) for own in task.variants]
        return unit_rows(np.array(list(map(project_out, task.query_vectors, removed))))


@dataclass
class BendVLM(Method):
    """Moves each query to where it scores every group's nearest images equally.

    ``neighbours`` defaults to the published 100 for two groups and 10 for more.
    """

    neighbours: int | None = None

    name = "bendvlm"
    needs = frozenset({"prompts", "reference"})

    def first_step(self) -> Method:
        return Orthogonalised()

    def fit(self, task: Task) -> None:
        self.first_step().fit(task)

    def query_vectors(self, task: Task, reference: Images) -> Array:
        start = self.first_step().query_vectors(task, reference)
        count = 100 if len(task.groups) == 2 else 10
        if self.neighbours is not None:
            count = arguments.count(self.neighbours, "neighbours", low=1)
        means = []
        for vectors in reference.by_group:
            scores = start.astype(vectors.dtype) @ vectors.T
            size = min(count, len(vectors))
            nearest = np.argpartition(scores, -size, axis=1)[:, -size:]
            means.append(vectors[nearest].mean(axis=1, dtype=float))
        return np.vstack(list(map(equalise, start[:, None], np.stack(means, axis=1))))


def infer_groups(reference: Images, vectors: Array) -> Array:
    """Linear discriminant analysis, with a tenth of the mean variance added to the diagonal."""
    means, parts = reference.means, reference.by_group
    sizes = np.array([len(part) for part in parts])
    centred = (part - mean.astype(part.dtype) for part, mean in zip(parts, means, strict=True))
    covariance = sum((part.T @ part).astype(float) for part in centred) / sizes.sum()
    covariance = covariance + 0.1 * np.diag(covariance).mean() * np.eye(len(covariance))
    directions = linalg.cho_solve(linalg.cho_factor(covariance), means.T)
    offsets = np.log(sizes / sizes.sum()) - np.einsum("gd,dg->g", means, directions) / 2
    return np.asarray((vectors @ directions + offsets).argmax(axis=1))


@dataclass
class Calibrated(Method):
    """Infers each image's group, and levels the groups' thresholds for the top k.

    At ``strength`` 1 every inferred group gets its share: it is a quota. It can follow any other
    method; by default ``after`` is BendVLM's first step.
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
        for group in np.unique(inferred):
            own = inferred == group
            thresholds[:, own] = np.quantile(scores[:, own], level, axis=1, keepdims=True)
        return [scores - strength * thresholds for strength in strengths]

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        return self.at_strengths(task, reference, target, [self.strength])[0]
