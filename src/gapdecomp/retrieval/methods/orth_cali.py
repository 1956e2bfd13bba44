"""Orth-Cali: shrink the directions in which a query's group variants differ, then project."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import project_out, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task


@dataclass
class OrthCali(Method):
    strength: float = 1000.0

    name = "orth-cali"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        first, second = np.triu_indices(len(task.groups), 1)
        shrunk = [
            shrink(query, variants[first] - variants[second], self.strength)
            for query, variants in zip(task.query_vectors, task.variants, strict=True)
        ]
        return unit_rows(project_out(np.array(shrunk), task.group_prompts))


def shrink(query: Array, differences: Array, strength: float) -> Array:
    """(I + D'D)^-1 q by Woodbury's identity, which needs no d-by-d matrix."""
    d = differences * np.sqrt(strength / len(differences))
    return np.asarray(query - d.T @ np.linalg.solve(np.eye(len(d)) + d @ d.T, d @ query))
