"""The median cosine over pairs of images from different clusters."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.folds import fixed_stream

EXACT_PAIRS = 20_000_000
SAMPLED_PAIRS = 5_000_000
_STRIP_CELLS = 2**22
_MIDDLE = (0.45, 0.55)


def pair_count(units: Array) -> int:
    sizes = np.unique(units, return_counts=True)[1]
    return int((len(units) ** 2 - sizes @ sizes) // 2)


def in_order(vectors: Array, rows: Array, units: Array) -> Array:
    """The places among ``rows``, in an order that the table's own does not affect."""
    return np.asarray(np.lexsort((vectors[rows, -1], vectors[rows, 0], units)))


def median_cosine(vectors: Array, rows: Array, units: Array) -> float:
    """Exact up to ``EXACT_PAIRS``, and from a sample of the pairs past that."""
    cosines = _cosines(vectors, rows, units, _blocks(vectors, rows, units))
    return float(np.median(cosines, overwrite_input=True))


def median_pulls(vectors: Array, rows: Array, units: Array) -> Array:
    """Each image's pull on the median: the sum of its pairs' influence values.

    They are those of the mean of the middle tenth of the cosines, which needs no density.
    """
    blocks = _blocks(vectors, rows, units)
    low, high = np.quantile(_cosines(vectors, rows, units, blocks), _MIDDLE, overwrite_input=True)
    sums = np.zeros(len(rows))
    counts = np.zeros(len(rows))
    for first, second, cosines, distinct in _strips(vectors, rows, units, blocks):
        clipped = (np.clip(cosines, low, high) - low) * distinct
        for images, axis in ((first, 1), (second, 0)):
            sums[images] += clipped.sum(axis=axis, dtype=float)
            counts[images] += distinct.sum(axis=axis)
    centred = sums - counts * sums.sum() / counts.sum()
    sampled = counts.sum() / (2 * pair_count(units))
    return np.asarray(centred / (np.ptp(_MIDDLE) * sampled))


def _blocks(vectors: Array, rows: Array, units: Array) -> list[Array]:
    """One block of all the images. Past ``EXACT_PAIRS`` they are dealt at random into several,
    whose inner pairs are used: every image takes part, and every pair is equally likely."""
    total = pair_count(units)
    if total <= EXACT_PAIRS:
        return [np.arange(len(units))]
    count = min(total // SAMPLED_PAIRS, len(units) // 2)
    return np.array_split(fixed_stream().permutation(in_order(vectors, rows, units)), count)


def _strips(
    vectors: Array, rows: Array, units: Array, blocks: list[Array]
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Two lists of images, the cosines between them, and a mask that picks each pair once."""
    for block in blocks:
        x = vectors[rows[block]]
        unit = units[block]
        step = max(1, min(512, _STRIP_CELLS // len(block)))
        for start in range(0, len(block), step):
            strip = slice(start, start + step)
            distinct = np.triu(unit[strip, None] != unit[start:], 1)
            yield block[strip], block[start:], x[strip] @ x[start:].T, distinct


def _cosines(vectors: Array, rows: Array, units: Array, blocks: list[Array]) -> Array:
    strips = _strips(vectors, rows, units, blocks)
    return np.concatenate([cosines[distinct] for _, _, cosines, distinct in strips])
