"""PRISM-mini: Orth-Proj applied to the images as well."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import span
from gapdecomp.retrieval.interface import Images, Task
from gapdecomp.retrieval.methods.orth_proj import OrthProj


class PRISMMini(OrthProj):
    name = "prism-mini"

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        removed = ((target.vectors @ span(task.group_prompts).T) ** 2).sum(axis=1)
        return np.asarray(
            super().scores(task, reference, target) / np.sqrt(np.maximum(1 - removed, 1e-12))
        )
