"""Typicality's effect on the floor gap through the similarity gap, under both centroids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError, Remarks
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.regressions import require_attributes
from gapdecomp.geometry.study import Study
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.moments import as_matrix, by_name
from gapdecomp.inputs.rows import prepare
from gapdecomp.mediation.fit import Chain, PathFit
from gapdecomp.mediation.system import PROPORTION, Effects, Refitted, System

SCHEMES = {
    "attributes": (
        "Resampling attributes asks what other attributes would show. It is approximate, because "
        "attributes share images."
    ),
    "images": (
        "Resampling images asks what other images of these attributes would show. It is "
        "approximate, because a resample has fewer distinct images."
    ),
}
CHAINS = {c: Chain("typicality", ("similarity_gap",), f"floor_gap_{c}") for c in CENTROIDS}
Drawn = dict[tuple[str, str], Array]  # by centroid and term, each with a value per replicate


def path_fit(table: pd.DataFrame, centroid: str, cov_type: str) -> PathFit:
    require_attributes(len(table), 3)
    chain = CHAINS[centroid]
    rows = prepare(table, chain.variables, Remarks(), id="attribute")
    return PathFit.of(rows, chain, cov_type, Remarks())


def both_mediations(table: pd.DataFrame, counts: Array | None = None) -> Drawn:
    counts = np.ones((1, len(table))) if counts is None else counts
    out = {}
    for centroid, chain in CHAINS.items():
        values = table[[chain.x, *chain.mediators, chain.y]].to_numpy()
        system = System(np.c_[np.ones(len(table)), values - values.mean(axis=0)], 1)
        for term, drawn in Refitted(system, Effects(chain.mediators)).terms(counts).items():
            out[centroid, term] = drawn
    return out


def erased_shares(terms: Mapping[tuple[str, str], Array]) -> dict[str, Array]:
    return {
        f"{effect}_share": 1 - terms["balanced", effect] / terms["pooled", effect]
        for effect in ("direct", "indirect")
    }


def draw(
    study: Study, table: pd.DataFrame, resample: str, bootstrap: Bootstrap, remarks: Remarks
) -> Drawn:
    """Both centroids' mediations, on the same replicates."""
    statistic: _OverAttributes | _OverImages
    if resample == "attributes":
        statistic = _OverAttributes(table)
        resampler = Resampler(len(table))
    elif study.images.held_out:
        statistic = _OverImages(study)
        resampler = Resampler(len(study.group), study.images.clusters, study.group)
    else:
        raise GapDecompError(
            "resample='images' needs floors='held_out': an image's copies would pull an "
            "in-sample centroid toward it."
        )
    remarks.note(SCHEMES[resample])
    names = list(both_mediations(table))
    draws = bootstrap.run(
        statistic,
        resampler,
        remarks,
        required=[term != PROPORTION for _, term in names],
        cause="too few distinct attributes, or a cell with fewer than two clusters",
    )
    return by_name(names, draws)


@dataclass(frozen=True)
class _OverAttributes:
    table: pd.DataFrame

    def __call__(self, counts: Array) -> Array:
        return as_matrix(both_mediations(self.table, counts))


@dataclass(frozen=True)
class _OverImages:
    study: Study

    def __call__(self, counts: Array) -> Array:
        return np.vstack([as_matrix(both_mediations(self.study.table(row))) for row in counts])
