"""Overlap and balance for many classes, each held against its whole group."""

from __future__ import annotations

from itertools import chain, islice

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition import overlap
from gapdecomp.decomposition.diagnostics import Diagnostics, auto_clip, losses, modelled_cells
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.diagnostics import FEW_ERRORS, effective_count, thin_cells
from gapdecomp.errors import OverlapWarning

_LISTED = 4
_SCANNED = 32  # pairs of a cell and a covariate, the least balanced first


def diagnose_classes(sample: Sample, split: Split, clip: float, remarks: Remarks) -> Diagnostics:
    bound = clip or auto_clip(sample)
    chance = split.own_chances(sample, clip)
    weights = sample.weighted(split.kept.astype(float))
    inverse = weights / chance
    before = _imbalance(sample, weights, weights)
    after = _imbalance(sample, inverse, weights)
    auc, extreme = _separation(sample, split, bound)

    labels = sample.names.contrast.labels
    records = []
    for group, rows in enumerate(sample.groups):
        cells = [sample.cells[group, arm] for arm in sample.cells.arms]
        records.append(
            {
                "n": int(split.kept[rows].sum()),
                "n_smallest_class": min(int(split.kept[cell].sum()) for cell in cells),
                "auc_largest": auc[group].max(),
                **losses(sample, split, group, chance),
                "share_clipped": float((chance[rows][split.kept[rows]] <= clip).mean()),
                "share_extreme": extreme[group].max(),
                "ess_smallest_class": min(effective_count(inverse[cell]) for cell in cells),
                "imbalance_before": np.abs(before[group]).max(initial=0),
                "imbalance_after": np.abs(after[group]).max(initial=0),
            }
        )
    keys = [
        (g, k, x) for g in labels for k in sample.names.classes for x in sample.covariates.names
    ]
    balance = pd.DataFrame(keys, columns=["group", "class", "covariate"])

    remarks.extend(thin_cells(modelled_cells(sample, split.kept, inverse), sample.names.outcome))
    parts = _revealed(sample, auc, extreme, bound) or _local(sample, split, before)
    if parts := parts + overlap.trimmed(sample, split):
        remarks.warn(OverlapWarning(f"Poor overlap: {'. Also, '.join(parts)}."))
    return Diagnostics(
        pd.DataFrame(records, index=pd.Index(labels, name="group")),
        balance.assign(before=before.ravel(), after=after.ravel()),
        np.zeros(0),
    )


def _imbalance(sample: Sample, in_class: Array, in_group: Array) -> Array:
    """A class's covariate means less its group's, in SDs: by group, class and covariate."""

    def means(weights: Array, rows: slice) -> Array:
        return np.asarray(weights[rows] @ sample.covariates.columns[rows] / weights[rows].sum())

    whole = [means(in_group, rows) for rows in sample.groups]
    gaps = np.array([means(in_class, sample.cells[g, k]) - whole[g] for g, k in sample.cells])
    shape = (*sample.cells.sizes.shape, len(sample.covariates.names))
    return np.asarray(gaps.reshape(shape) / np.sqrt(sample.variances))


def _separation(sample: Sample, split: Split, bound: float) -> tuple[Array, Array]:
    """By cell: the AUC against the other classes, and the share of rows with almost no chance."""
    auc = np.empty(sample.cells.sizes.shape)
    extreme = np.empty(auc.shape)
    for group, arm in sample.cells:
        rows = sample.groups[group]
        cell = sample.cells[group, arm]
        chances = split.propensities[arm]
        ranked = np.sort(chances[rows][split.kept[rows]])
        own = chances[cell][split.kept[cell]]
        below = (np.searchsorted(ranked, own, "left") + np.searchsorted(ranked, own, "right")) / 2
        auc[group, arm] = (below.mean() - len(own) / 2) / (len(ranked) - len(own))
        extreme[group, arm] = np.searchsorted(ranked, bound) / len(ranked)
    return auc, extreme


def _revealed(sample: Sample, auc: Array, extreme: Array, bound: float) -> list[str]:
    poor = (auc >= overlap.REVEALING_AUC) | (extreme >= overlap.MANY_EXTREME)
    cells = [c for c in sample.cells if poor[c] and sample.cells.sizes[c] >= FEW_ERRORS]
    if not cells:
        return []
    names = sample.names
    cells.sort(key=lambda cell: -auc[cell])
    evidence = [
        f"{names.classes[k]} in {names.contrast.labels[g]}: AUC {auc[g, k]:.2f}, and a chance "
        f"under {bound:.2g} in {extreme[g, k]:.0%} of rows"
        for g, k in cells[:_LISTED]
    ]
    if len(cells) > _LISTED:
        evidence.append(f"and {len(cells) - _LISTED:,} more of the {auc.size:,} cells")
    return [
        f"these covariates reveal the class {names.treatment} ({'; '.join(evidence)}), so "
        "'selection' and 'effect' may be artefacts. Keep as covariates only what the class cannot "
        "change, or merge classes"
    ]


def _local(sample: Sample, split: Split, imbalance: Array) -> list[str]:
    """The settings in which a group has almost no rows of a class."""
    sizes = sample.cells.sizes
    error = np.sqrt(1 / sizes - 1 / sizes.sum(axis=1, keepdims=True))
    surprise = np.abs(imbalance) / error[..., None]
    scanned: dict[tuple[int, int], list[int]] = {}
    for at in np.argsort(-surprise, axis=None, kind="stable")[:_SCANNED]:
        group, arm, column = map(int, np.unravel_index(at, surprise.shape))
        if surprise[group, arm, column] > overlap.UNBALANCED and arm in sample.modelled_arms:
            scanned.setdefault((group, arm), []).append(column)
    found = chain.from_iterable(
        overlap.worst_setting(sample, split, *cell, np.array(columns))
        for cell, columns in scanned.items()
    )
    return overlap.guessed(sample, list(islice(found, _LISTED)))
