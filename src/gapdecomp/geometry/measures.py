"""Similarities and floors for every attribute, from sums over images and not over pairs.

A cell is one group's images with an attribute. Its floor is a low quantile of their cosines to a
centroid: how well one prompt would serve the least typical of them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.folds import fixed_stream

REFERENCE, FOCAL = GROUPS = (0, 1)
CENTROIDS = ("pooled", "balanced")
_ATTRIBUTES_AT_ONCE = 48
_STRIP = 8192
EXACT_PAIRS = 20_000_000
SAMPLED_PAIRS = 5_000_000
_STRIP_CELLS = 2**22
_MIDDLE = (0.45, 0.55)


@dataclass(frozen=True, eq=False)
class MeasuredImages:
    """Unit vectors, and the settings by which their cells are measured."""

    vectors: Array
    clusters: Array | None
    statistic: str
    quantile: float
    held_out: bool
    units: Array  # each image's cluster, or itself, numbered apart from the table's order

    def ordered(self, rows: Array) -> Array:
        """The places among ``rows``, in an order that the table's own does not affect."""
        return np.asarray(np.lexsort((*self.vectors[rows[:, None], [-1, 0]].T, self.units[rows])))

    def _own(self, weights: Array) -> Array:
        """Each image's dot product with its own cluster's sum, for each row of ``weights``."""
        if self.clusters is None:
            return weights
        order = np.argsort(self.clusters, kind="stable")
        sizes, out = np.bincount(self.clusters)[self.clusters[order]], np.empty_like(weights)
        for size in np.unique(sizes):
            members = order[sizes == size].reshape(-1, size)
            for rows in np.array_split(members, math.ceil(members.size / max(size, _STRIP))):
                x, own = self.vectors[rows], weights[:, rows].swapaxes(0, 1)
                flipped = x.swapaxes(1, 2)
                own = own @ x @ flipped if size > len(weights) else own @ (x @ flipped)
                out[:, rows] = own.swapaxes(0, 1)
        return out

    def cells(self, labels: Array, counts: Array | None = None) -> Iterator["CellSums"]:
        """Each attribute's sums, computed for a block of attributes at a time.

        ``labels`` has a row per attribute: each image's group, or -1 if it lacks the attribute.
        ``counts`` says how often each image was resampled; its copies count as one cluster.
        """
        x = self.vectors
        counts = np.ones(len(x)) if counts is None else counts
        groups = np.array(GROUPS, dtype=np.int8)[:, None]
        for start in range(0, len(labels), _ATTRIBUTES_AT_ONCE):
            block = labels[start : start + _ATTRIBUTES_AT_ONCE]
            weights = ((block[:, None] == groups) * counts.astype(x.dtype)).reshape(-1, len(x))
            sums = np.zeros((len(weights), x.shape[1]))
            for first in range(0, len(x), _STRIP):  # strips add up in double precision
                sums += weights[:, first : first + _STRIP] @ x[first : first + _STRIP]
            dots = sums.astype(x.dtype) @ x.T
            own = self._own(weights)
            for j, labelled in enumerate(block):
                rows = np.flatnonzero((labelled >= 0) & (counts > 0))
                cells = slice(len(GROUPS) * j, len(GROUPS) * (j + 1))
                by_image = (a[cells].take(rows, axis=1).astype(float) for a in (weights, dots, own))
                clusters = None if self.clusters is None else self.clusters[rows]
                yield CellSums(self, rows, clusters, sums[cells] @ sums[cells].T, *by_image)


@dataclass(frozen=True, eq=False)
class CellSums:
    """One attribute's images. ``weights``, ``dots`` and ``own`` have a row per group.

    With S_g a cell's sum and T_g the part of it from an image's own cluster, ``gram`` is S.S,
    ``dots`` is x.S and ``own`` is x.T, from which every other product follows.
    """

    images: MeasuredImages
    rows: Array
    clusters: Array | None
    gram: Array
    weights: Array
    dots: Array
    own: Array

    def in_cluster(self, values: Array) -> Array:
        """For each image, the sum of ``values`` over its cluster."""
        clusters = self.clusters
        return values if clusters is None else np.bincount(clusters, values)[clusters]

    @cached_property
    def mates(self) -> Array:
        """For each cell and image, the cell's images in that image's cluster."""
        return np.array([self.in_cluster(weights) for weights in self.weights])

    @cached_property
    def pairs(self) -> Array:
        """Each cell's ordered pairs of images from different clusters."""
        return np.asarray(self.weights.sum(axis=1) ** 2 - (self.weights * self.mates).sum(axis=1))

    @property
    def mean_cosines(self) -> Array:
        return np.asarray((np.diag(self.gram) - (self.weights * self.own).sum(axis=1)) / self.pairs)

    def measures(self) -> Array:
        """By similarity or floor, and group; NaN if a cell has fewer than two clusters."""
        if not self.pairs.all():
            return np.full((1 + len(CENTROIDS), len(GROUPS)), np.nan)
        images = self.images
        cells = [np.repeat(np.arange(len(self.rows)), w.astype(np.intp)) for w in self.weights]
        similarities = list(self.mean_cosines)
        if images.statistic == "median":
            similarities = [Pairs(images, self.rows[cell]).median() for cell in cells]
        floors = [
            [floor(cosines[cell], images.quantile, images.held_out) for cell in cells]
            for cosines in self.centroid_cosines(images.held_out)
        ]
        return np.array([similarities, *floors])

    def centroids(self, held_out: bool) -> Iterator[tuple[Array | float, Array]]:
        """Each centroid is (S_reference + ratio S_focal) / length: its ratio and its length.

        If ``held_out`` they have a value per image, and the sums lack that image's cluster.
        """
        sizes = self.weights.sum(axis=1, keepdims=True) - (self.mates if held_out else 0)

        def product(g: int, h: int) -> Array:
            shared = self.weights[g] * (self.dots[h] - self.own[h]) + self.weights[h] * self.dots[g]
            return np.asarray(self.gram[g, h] - (self.in_cluster(shared) if held_out else 0))

        reference, across, focal = product(0, 0), product(0, 1), product(1, 1)
        for ratio in (1.0, sizes[REFERENCE] / sizes[FOCAL]):
            yield ratio, np.sqrt(reference + ratio * (2 * across + ratio * focal))

    def centroid_cosines(self, held_out: bool) -> list[Array]:
        """Each image's cosine to each centroid; if ``held_out``, one built without its cluster."""
        reference, focal = self.dots - self.own if held_out else self.dots
        return [(reference + ratio * focal) / length for ratio, length in self.centroids(held_out)]


class Pairs:
    """The pairs of a cell's images from different clusters, for a median of their cosines.

    Past ``EXACT_PAIRS`` the images are dealt at random into blocks, whose inner pairs are used:
    every image takes part, and every pair is equally likely.
    """

    def __init__(self, images: MeasuredImages, rows: Array) -> None:
        self._vectors, self._rows, self._units = images.vectors, rows, images.units[rows]
        sizes = np.unique(self._units, return_counts=True)[1]
        self._count = int((len(rows) ** 2 - sizes @ sizes) // 2)
        self._blocks = [np.arange(len(rows))]
        if self._count > EXACT_PAIRS:
            dealt = fixed_stream().permutation(images.ordered(rows))
            self._blocks = np.array_split(dealt, min(self._count // SAMPLED_PAIRS, len(rows) // 2))

    def _strips(self) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Two lists of images, the cosines between them, and a mask that picks each pair once."""
        for block in self._blocks:
            x, units = self._vectors[self._rows[block]], self._units[block]
            step = max(1, min(512, _STRIP_CELLS // len(block)))
            for start in range(0, len(block), step):
                strip = slice(start, start + step)
                distinct = np.triu(units[strip, None] != units[start:], 1)
                yield block[strip], block[start:], x[strip] @ x[start:].T, distinct

    def _cosines(self) -> Array:
        return np.concatenate([cosines[distinct] for _, _, cosines, distinct in self._strips()])

    def median(self) -> float:
        return float(np.median(self._cosines(), overwrite_input=True))

    def pulls(self) -> Array:
        """Each image's pull on the median: the sum of its pairs' influence values.

        They are those of the mean of the middle tenth of the cosines, which needs no density.
        """
        low, high = np.quantile(self._cosines(), _MIDDLE, overwrite_input=True)
        sums, counts = np.zeros((2, len(self._rows)))
        for first, second, cosines, distinct in self._strips():
            clipped = (np.clip(cosines, low, high) - low) * distinct
            for images, axis in ((first, 1), (second, 0)):
                sums[images] += clipped.sum(axis=axis, dtype=float)
                counts[images] += distinct.sum(axis=axis)
        sampled = counts.sum() / (2 * self._count)
        return np.asarray((sums - counts * sums.sum() / counts.sum()) / np.ptp(_MIDDLE) / sampled)


def floor(cosines: Array, quantile: float, unbiased: bool) -> float:
    """numpy's ``normal_unbiased`` or ``linear`` quantile, whose overhead would double the time of
    resampling images."""
    size = len(cosines)
    position = (size + 0.25) * quantile - 0.625 if unbiased else (size - 1) * quantile
    needed = min(size, int(position) + 2)
    lowest = np.sort(np.partition(cosines, needed - 1)[:needed])
    return float(np.interp(position, np.arange(needed), lowest))
