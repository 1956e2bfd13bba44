"""An audit's terms as a function of row counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array


@dataclass(frozen=True)
class ResampledTerms:
    """Raw terms are recomputed; an adjusted difference moves by its influence values."""

    scores: Array  # one centred column per score
    group: Array
    adjusted: Array | None  # the estimates
    influence: Array | None

    def __call__(self, counts: Array) -> Array:
        sizes, means, squares = [], [], []
        for g in (0, 1):
            weights, y = counts[:, self.group == g], self.scores[self.group == g]
            sizes.append(weights.sum(axis=1, keepdims=True))
            means.append(weights @ y / sizes[-1])
            squares.append(weights @ y**2 - sizes[-1] * means[-1] ** 2)
        difference = means[1] - means[0]
        terms = [difference, difference / np.sqrt(sum(squares) / (sum(sizes) - 2))]
        if self.adjusted is not None and self.influence is not None:
            terms.append(self.adjusted + (counts - 1) @ self.influence.T)
        return np.stack(terms, axis=2).reshape(len(counts), -1)
