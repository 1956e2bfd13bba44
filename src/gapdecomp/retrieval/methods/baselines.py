"""The two rows that every leaderboard has."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.retrieval.interface import Images, Method, Task


class Base(Method):
    """The model as it is."""

    name = "base"


class Random(Method):
    """Ignores the query. It has almost no skew, which is why skew alone proves nothing."""

    name = "random"

    def fit(self, task: Task) -> None:
        self._rng = np.random.default_rng(task.seed)

    def scores(self, task: Task, reference: Images, target: Images) -> Array:
        return self._rng.random((len(task.queries), len(target.vectors)))
