"""Serving an attribute with several prototypes in place of one centroid."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.measures import floor
from gapdecomp.geometry.study import Study
from gapdecomp.inference.jobs import stream

_FOLDS = 5
_STEPS = 50


def spherical_k_means(x: Array, k: int, rng: np.random.Generator) -> Array:
    from sklearn.cluster import kmeans_plusplus

    centres = kmeans_plusplus(x, k, random_state=int(rng.integers(2**31)))[0]
    previous = None
    for _ in range(_STEPS):
        nearest = (x @ centres.T).argmax(axis=1)
        if previous is not None and (nearest == previous).all():
            break
        sums = (nearest == np.arange(k)[:, None]).astype(x.dtype) @ x
        previous = nearest
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        np.divide(sums, lengths, out=centres, where=lengths > 0)
    return np.asarray(centres)


def prototype_floors(study: Study, sizes: list[int], seed: np.random.SeedSequence) -> pd.DataFrame:
    """Floors when an image is scored by the nearest prototype fitted without its fold."""
    images = study.images
    records = []
    for number, (name, labels) in enumerate(zip(study.attributes, study.labels, strict=True)):
        rows = np.flatnonzero(labels >= 0)
        rng = stream(seed, number)
        units = np.unique(
            rows if images.clusters is None else images.clusters[rows], return_inverse=True
        )[1]
        x = images.vectors[rows]
        folds = rng.permutation(units.max() + 1)[units] % _FOLDS
        for k in sizes:
            cosines = np.empty(len(rows))
            for fold in np.unique(folds):
                held = folds == fold
                if (~held).sum() < k:
                    raise IdentificationError(
                        f"{name} has too few images for {k} prototypes. Raise min_cell."
                    )
                cosines[held] = (
                    x[held] @ spherical_k_means(x[~held], k, stream(seed, number, k, fold)).T
                ).max(axis=1)
            zero, one = (floor(cosines[labels[rows] == g], images.quantile, True) for g in (0, 1))
            records.append((name, k, one, zero, one - zero))
    return pd.DataFrame(
        records, columns=["attribute", "k", "floor_focal", "floor_reference", "floor_gap"]
    )
