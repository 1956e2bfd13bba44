"""The median cosine over pairs of images from different clusters."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array

EXACT_PAIRS = 20_000_000
SAMPLED_PAIRS = 5_000_000
_STRIP_CELLS = 2**22


def pair_count(units: Array) -> int:
    sizes = np.unique(units, return_counts=True)[1]
    return int((len(units) ** 2 - sizes @ sizes) // 2)


def median_cosine(vectors: Array, rows: Array, units: Array, rng: np.random.Generator) -> float:
    """Exact up to ``EXACT_PAIRS``. Past that, images are dealt at random into blocks, and the
    pairs within blocks are used: every image takes part, and every pair is equally likely."""
    total = pair_count(units)
    blocks = [np.arange(len(rows))]
    if total > EXACT_PAIRS:
        blocks = np.array_split(
            rng.permutation(len(rows)), min(total // SAMPLED_PAIRS, len(rows) // 2)
        )
    cosines = []
    for block in blocks:
        x = vectors[rows[block]]
        unit = units[block]
        step = max(1, min(512, _STRIP_CELLS // len(block)))
        for start in range(0, len(block), step):
            distinct = np.triu(unit[start : start + step, None] != unit[start:], 1)
            cosines.append((x[start : start + step] @ x[start:].T)[distinct])
    return float(np.median(np.concatenate(cosines), overwrite_input=True))
