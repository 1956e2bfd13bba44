"""Errors that hold where near places are alike (Müller and Watson 2022, Econometrica 90:2901).

The worst case allowed for is a correlation of exp(-c · distance) that averages 0.03 over pairs of
places. A variance is the mean square of the influence values' projections on that correlation's
first q principal components, and q is chosen for the shortest interval. The critical value is the
largest that this correlation, or a weaker one, calls for. The components are scaled by it over the
t with q degrees of freedom, so that an ordinary t interval has the right width at 95%.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy import linalg, optimize, spatial, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_ERRORS
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inputs.places import Places
from gapdecomp.inputs.rows import Rows

_AVERAGE_CORRELATION = 0.03
_WEAKER = (1, 2, 5, 1e6)  # multiples of c
_COUNTS = (2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25)
_LEVEL = 0.05
_LARGEST = 50.0  # critical value
_NODES, _SPANS = np.polynomial.legendre.leggauss(48)


def located(rows: Rows, classes: Array) -> Rows:
    """With the components, scaled for the means of each group and of its class and the rest.

    A mean over one part of the map is worse off than one over all of it, since its rows are nearer
    to each other, and fewer components vary among them. Its places get its own critical value.
    """
    assert rows.places is not None and rows.clusters is not None
    kernels, components, overall = _components(rows.places)
    place = rows.clusters.levels.to_numpy(np.intp)[rows.clusters.codes]
    critical = np.full(len(components), overall)
    for sets in [rows.group, 2 * rows.group + classes][: 2 if classes.max() == 1 else 1]:
        for code in np.flatnonzero(np.bincount(sets) >= FEW_ERRORS):
            weights = np.bincount(place, rows.weights_or_ones * (sets == code), len(components))
            if np.count_nonzero(weights) > 1:
                own = _critical(_covariances(kernels, components, weights / weights.sum()))
                critical[weights > 0] = np.maximum(critical[weights > 0], own)
    count = components.shape[1]
    scale = critical / critical_value(count, _LEVEL / 2) / np.sqrt(count)
    return replace(rows, places=replace(rows.places, components=components * scale[:, None]))


@lru_cache(maxsize=1)
def _components(places: Places) -> tuple[Array, Array, float]:
    """The correlations allowed for, the components, and the critical value for a mean of all."""
    weights = places.weights
    distances = spatial.distance.pdist(places.points)
    distances /= distances.mean()
    pairs = np.outer(weights, weights)[np.triu_indices(len(weights), 1)]

    def excess(log_decay: float) -> float:
        average = np.average(np.exp(-np.exp(log_decay) * distances), weights=pairs)
        return float(average - _AVERAGE_CORRELATION)

    decay = np.exp(optimize.brentq(excess, 0, 60, xtol=1e-6))
    kernels = np.exp(-np.multiply.outer(_WEAKER, decay * spatial.distance.squareform(distances)))
    means = kernels[0] @ weights
    centred = kernels[0] - means - means[:, None] + means @ weights
    roots, most = np.sqrt(weights), min(_COUNTS[-1], int(np.count_nonzero(weights)) - 1)
    last = (len(weights) - most, len(weights) - 1)
    sizes, vectors = linalg.eigh(centred * np.outer(roots, roots), subset_by_index=last)
    components = (centred @ (roots[:, None] * vectors) / sizes)[:, ::-1]

    covariances = _covariances(kernels, components, weights)
    critical = {q: _critical(covariances[:, : q + 1, : q + 1]) for q in _COUNTS if q <= most}
    # The mean of the root of a chi-squared over its degrees of freedom, up to a constant.
    count = min(critical, key=lambda q: critical[q] * special.poch(q / 2, 0.5) / np.sqrt(q))
    return kernels, components[:, :count], critical[count]


def _covariances(kernels: Array, components: Array, weights: Array) -> Array:
    """Under each correlation: of a weighted mean, and of its influence values' projections."""
    centred = components - weights @ components
    sums = weights[:, None] * np.column_stack([np.ones(len(weights)), centred])
    return sums.T @ kernels @ sums


def _critical(covariances: Array) -> float:
    """The t that no correlation exceeds too often, by Bakirov and Székely's integral."""
    count = covariances.shape[1] - 1
    sizes, axes = np.linalg.eigh(covariances)
    roots = axes * np.sqrt(np.maximum(sizes, 0))[:, None]
    squared_sines = np.sin(np.pi / 4 * (_NODES + 1))[:, None, None] ** 2

    def excess(critical: float) -> float:
        signs = np.r_[1, np.full(count, -(critical**2) / count)]
        sizes = np.linalg.eigvalsh(roots.swapaxes(1, 2) * signs @ roots)
        ratios = np.abs(sizes[:, :-1] / sizes[:, -1:])
        rejected = _SPANS @ np.sqrt(squared_sines / (squared_sines + ratios)).prod(axis=2) / 2
        return float(rejected.max() - _LEVEL)

    least = float(critical_value(count, _LEVEL / 2))
    if excess(least) <= 0 or excess(_LARGEST) >= 0:
        return least if excess(least) <= 0 else _LARGEST
    return float(optimize.brentq(excess, least, _LARGEST, xtol=1e-4))
