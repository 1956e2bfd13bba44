"""Centre: make each query score every group's mean image equally."""

from __future__ import annotations

from gapdecomp._typing import Array
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.bendvlm import equalise


class Centre(Method):
    name = "centre"
    needs = frozenset({"reference"})

    def query_vectors(self, task: Task, reference: Images) -> Array:
        return equalise(task.query_vectors, reference.means)
