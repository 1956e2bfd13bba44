"""Ways to score unit vectors for a class. A score above zero predicts it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.retrieval.methods.roboshot import steered_scores

Scorer = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Hyperplane:
    direction: Array
    cut: float = 0.0

    def __call__(self, x: Array) -> Array:
        return np.asarray(x @ self.direction.astype(x.dtype), float) - self.cut


@dataclass(frozen=True, eq=False)
class NearestPrototype:
    """The cosine with the nearest prototype of the class, less that with the nearest other."""

    inside: Array
    outside: Array

    def __call__(self, x: Array) -> Array:
        inside, outside = (x @ own.T.astype(x.dtype) for own in (self.inside, self.outside))
        return np.asarray(inside.max(axis=1) - outside.max(axis=1), float)


@dataclass(frozen=True, eq=False)
class Steered:
    """A direction, scored on vectors that RoboShot has moved."""

    direction: Array
    harmful: Array
    helpful: Array

    def __call__(self, x: Array) -> Array:
        return np.asarray(steered_scores(self.direction, self.harmful, self.helpful, x), float)
