"""Swapping the mean, the standard deviation and the shape of two groups' scores.

Everything is a function of row counts, with a line of counts for each bootstrap replicate.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from gapdecomp._typing import Array

PARTS = ("location", "spread", "shape")
TERMS = ("total", *PARTS)
EXTRAS = ("typicality", "threshold")


@dataclass(frozen=True, eq=False)
class ScoredClass:
    """One class's rows, from the highest score down. Without a ``threshold``, one is chosen."""

    order: Array
    scores: Array
    inside: Array
    focal: Array
    threshold: float | None

    @classmethod
    def of(cls, scores: Array, inside: Array, focal: Array, threshold: float | None) -> ScoredClass:
        order = np.argsort(-scores, kind="stable")
        return cls(order, scores[order], inside[order], focal[order], threshold)

    def __call__(self, counts: Array) -> Array:
        """A column for each of ``TERMS``, and then of ``EXTRAS``."""
        counts = counts[:, self.order]
        cut = self._cut(counts)
        sides = (self.inside & ~self.focal, self.inside & self.focal)
        cells = [_Scores(self.scores[own], counts[:, own]) for own in sides]
        recall = {}
        for swap in product((0, 1), repeat=3):
            location, spread, shape = (cells[side] for side in swap)
            standard = (cut - location.mean) / spread.deviation
            own = cut if len(set(swap)) == 1 else shape.mean + shape.deviation * standard
            recall[swap] = shape.share_from(own)
        share = cells[1].size / (cells[0].size + cells[1].size)
        typicality = share - counts @ self.focal / counts.sum(axis=1)
        total = recall[1, 1, 1] - recall[0, 0, 0]
        return np.column_stack([total, *_shapley(recall), typicality, cut])

    def _cut(self, counts: Array) -> Array:
        """The score that as many rows reach as have the class."""
        if self.threshold is not None:
            return np.full(len(counts), self.threshold)
        short = counts.cumsum(axis=1) < (counts @ self.inside)[:, None]
        return np.asarray(self.scores[short.sum(axis=1)])


class _Scores:
    """One cell's falling scores, under each line of counts."""

    def __init__(self, scores: Array, counts: Array) -> None:
        self._scores = scores
        self._reached = np.c_[np.zeros(len(counts)), counts.cumsum(axis=1)]
        self.size = self._reached[:, -1]
        centred = scores - scores.mean()
        shift = counts @ centred / self.size
        self.mean = scores.mean() + shift
        self.deviation = np.sqrt(counts @ centred**2 / self.size - shift**2)

    def share_from(self, cuts: Array) -> Array:
        reaching = np.searchsorted(-self._scores, -cuts, side="right")
        shares = self._reached[np.arange(len(cuts)), reaching] / self.size
        return np.where(np.isfinite(cuts), shares, np.nan)


def _shapley(recall: dict[tuple[int, ...], Array]) -> Array:
    """What each swap adds to the recall, averaged over the orders of the three."""
    orders = list(permutations(range(3)))
    parts = np.zeros((3, len(recall[0, 0, 0])))
    for order in orders:
        swap = [0, 0, 0]
        for part in order:
            before = recall[tuple(swap)]
            swap[part] = 1
            parts[part] += recall[tuple(swap)] - before
    return parts / len(orders)


def every_class(classes: list[ScoredClass], counts: Array) -> Array:
    return np.hstack([own(counts) for own in classes])
