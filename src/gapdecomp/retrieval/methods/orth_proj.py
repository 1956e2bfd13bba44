"""Orth-Proj: remove the group prompts' span from each query."""

from __future__ import annotations

from gapdecomp._typing import Array
from gapdecomp.inputs.vectors import project_out, unit_rows
from gapdecomp.retrieval.interface import Images, Method, Task


class OrthProj(Method):
    name = "orth-proj"
    needs = frozenset({"prompts"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return unit_rows(project_out(task.query_vectors, task.group_prompts))
