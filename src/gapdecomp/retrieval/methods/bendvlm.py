"""BendVLM: move each query to where it scores every group's nearest images equally."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs import arguments
from gapdecomp.inputs.vectors import project_out, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task


def _less_first(rows: Array) -> Array:
    """Each later row minus the first."""
    return np.asarray(rows[1:] - rows[0])


def equalise(queries: Array, means: Array) -> Array:
    """The unit vectors nearest to ``queries`` that give all the ``means`` one score."""
    return unit_rows(project_out(queries, _less_first(means)))


class Orthogonalised(Method):
    """BendVLM's first step: remove the group prompts and the variants' differences."""

    name = "orthogonalised"
    needs = frozenset({"prompts"})

    def fit(self, task: Task) -> None:
        pairs = zip(task.query_vectors, task.variants, strict=True)
        self._vectors = unit_rows(
            np.array(
                [project_out(q, np.vstack([task.group_prompts, _less_first(v)])) for q, v in pairs]
            )
        )

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return self._vectors


@dataclass
class BendVLM(Method):
    """``neighbours`` defaults to the published 100 for two groups and 10 for more."""

    neighbours: int | None = None

    name = "bendvlm"
    needs = frozenset({"prompts", "reference"})

    def first_step(self) -> Method:
        return Orthogonalised()

    def fit(self, task: Task) -> None:
        self._first = self.first_step()
        self._first.fit(task)

    def query_vectors(self, task: Task, reference: Images) -> Array:
        start = self._first.query_vectors(task, reference)
        count = 100 if len(task.groups) == 2 else 10
        if self.neighbours is not None:
            count = arguments.count(self.neighbours, "neighbours", low=1)
        means = []
        for vectors in reference.by_group:
            scores = start.astype(vectors.dtype) @ vectors.T
            size = min(count, len(vectors))
            nearest = np.argpartition(scores, -size, axis=1)[:, -size:]
            means.append(vectors[nearest].mean(axis=1, dtype=float))
        return np.vstack(
            [equalise(q[None], m) for q, m in zip(start, np.stack(means, axis=1), strict=True)]
        )
