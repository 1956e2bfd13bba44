"""An audit's terms as a function of row counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.auditing.scores import Term


@dataclass(frozen=True)
class ResampledScores:
    """Raw terms are recomputed; an adjusted difference moves by its influence values."""

    scores: Array  # one centred column per score
    group: Array
    adjusted: list[Term]  # one per score, or none

    def __call__(self, counts: Array) -> Array:
        means = []
        squares = 0.0
        for side in (0, 1):
            weights = counts[:, self.group == side]
            y = self.scores[self.group == side]
            size = weights.sum(axis=1, keepdims=True)
            means.append(weights @ y / size)
            squares += weights @ y**2 - size * means[side] ** 2
        reference, focal = means
        sd = np.sqrt(squares / (counts.sum(axis=1, keepdims=True) - 2))
        terms = [focal - reference, (focal - reference) / sd]
        if self.adjusted:
            moved = [term.gap.value + (counts - 1) @ term.influence for term in self.adjusted]
            terms.append(np.column_stack(moved))
        return np.stack(terms, axis=2).reshape(len(counts), -1)
