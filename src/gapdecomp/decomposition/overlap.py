"""Overlap and balance: their tables, and the warnings that the arms are too unlike to compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Split, auto_clip
from gapdecomp.decomposition.merging import twins
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import GROUPS, TREATED, UNTREATED, shares_of
from gapdecomp.diagnostics import FEW_ERRORS, FEW_ROWS, Diagnostic, note, warning
from gapdecomp.errors import OverlapWarning
from gapdecomp.inference.auc import placements

BINS = np.linspace(0, 1, 41)
_REVEALING_AUC = 0.9
_MANY_EXTREME = 1 / 3
_LISTED = 4
_EXTREME = ", and a propensity within {bound:.2g} of 0 or 1 in {extreme:.0%} of rows"


@dataclass(frozen=True)
class Overlap:
    table: pd.DataFrame
    balance: pd.DataFrame
    histograms: Array  # of the propensity, by group and arm


def describe_overlap(sample: Sample, split: Split, clip: float) -> Overlap:
    """With settings, the predictions are those that they imply."""
    cells, names = sample.cells, sample.names
    split = split.with_features
    counts = split.counts
    own = split.own_propensities(sample, clip)
    inverse = sample.weighted(1 / own)
    errors = sample.outcome - np.concatenate([split.outcomes[k][cells[g, k]] for g, k in cells])
    sizes = np.rint(cells.sums(counts)).astype(int)
    effective = cells.sums(counts * inverse) ** 2 / cells.sums(counts * inverse**2)
    auc, extreme = _separation(sample, split, clip or auto_clip(sample))
    imbalance = np.array([imbalances(sample, counts, by) for by in (1, 1 / own)])

    def by_group(values: Array) -> Array:
        return np.asarray(cells.sums(counts * values).sum(axis=1) / sizes.sum(axis=1))

    losses = {"log_loss": by_group(-np.log(own)), "outcome_mse": by_group(errors**2)}
    labels = {"group": names.contrast.labels, "class": names.classes}
    if names.classes:
        columns = {
            "n": sizes.sum(axis=1),
            "n_smallest_class": sizes.min(axis=1),
            "auc_largest": auc.max(axis=1),
            **losses,
            "share_clipped": by_group(own <= clip),
            "share_extreme": extreme.max(axis=1),
            "ess_smallest_class": effective.min(axis=1),
        }
    else:
        columns = {
            "n_treated": sizes[:, TREATED],
            "n_untreated": sizes[:, UNTREATED],
            "auc": auc[:, TREATED],
            **losses,
            "share_clipped": extreme[:, TREATED] * bool(clip),
            "share_extreme": extreme[:, TREATED],
            "ess_treated": effective[:, TREATED],
            "ess_untreated": effective[:, UNTREATED],
        }
        imbalance = imbalance[:, :, [TREATED]] - imbalance[:, :, [UNTREATED]]
        del labels["class"]
    before, after = np.abs(imbalance).max(axis=(2, 3), initial=0)
    if split.corrections is not None and not imbalance.size:
        before = after = np.full(len(GROUPS), np.nan)
    columns |= {"imbalance_before": before, "imbalance_after": after}
    index = pd.MultiIndex.from_product(
        [*labels.values(), sample.covariates.names], names=[*labels, "covariate"]
    )
    balance = pd.DataFrame({"before": imbalance[0].ravel(), "after": imbalance[1].ravel()}, index)
    last = np.clip(split.propensities[-1], 0, 1)
    histograms = [np.histogram(last[cells[c]], BINS, weights=counts[cells[c]])[0] for c in cells]
    return Overlap(
        pd.DataFrame(columns, pd.Index(names.contrast.labels, name="group")),
        balance.reset_index(),
        np.reshape(histograms, (*sizes.shape, -1)),
    )


def _separation(sample: Sample, split: Split, bound: float) -> tuple[Array, Array]:
    """By cell: the AUC against the group's other rows, and its share of extreme propensities.

    Where the class is present or absent, the treated cell stands for both. Twins count as ties.
    """
    auc, extreme = np.zeros((2, *sample.cells.sizes.shape))
    codes = twins(sample)
    tied = split.by_annotations and codes.max() + 1 < len(sample)
    for group, rows in enumerate(sample.groups):
        counts = split.counts[rows]
        for arm in sample.cells.arms if sample.names.classes else [TREATED]:
            propensity = split.propensities[arm][rows]
            auc_of = partial(_auc, sample.arm[rows] == arm, counts)
            auc[group, arm] = auc_of(propensity)
            if tied:
                auc[group, arm] -= auc_of(2 * codes[rows] + propensity) - auc_of(codes[rows])
            highest = 1 if sample.names.classes else 1 - bound
            outside = (propensity < bound) | (propensity > highest)
            extreme[group, arm] = np.average(outside, weights=counts)
    return auc, extreme


def _auc(inside: Array, counts: Array, scores: Array) -> float:
    """Of one group's rows, so counted."""
    placed = placements(np.zeros(len(scores)), inside, scores, counts)
    return float(shares_of(counts[inside]) @ placed[inside])


def imbalances(sample: Sample, counts: Array, inverse: Array | float) -> Array:
    """A cell's covariate means under ``inverse`` weights less its group's, in SDs."""
    x, cells = sample.covariates.columns, sample.cells
    weights = sample.weighted(counts)
    in_cell = weights * inverse
    whole = [shares_of(weights[rows]) @ x[rows] for rows in sample.groups]
    gaps = np.array([shares_of(in_cell[cells[g, k]]) @ x[cells[g, k]] - whole[g] for g, k in cells])
    return np.asarray(gaps.reshape(*cells.sizes.shape, x.shape[1]) / np.sqrt(sample.variances))


def poor_overlap(sample: Sample, split: Split, clip: float) -> Iterator[Diagnostic]:
    """Only the annotations' models are judged: the settings' are fitted in sample."""
    yield from _separated(sample, split, clip)
    lost = 1 - sample.cells.sums(split.counts).sum(axis=1) / sample.table_cells.sizes.sum(axis=1)
    if lost.max() >= _MANY_EXTREME:
        yield warning(
            OverlapWarning,
            "much_trimmed",
            "Poor overlap: trimming left out {lost[0]:.0%} of {groups[0]} and {lost[1]:.0%} of "
            "{groups[1]}, so every term, total included, compares only what is left of the groups. "
            "Trim less, or use fewer covariates.",
            lost=tuple(lost),
            groups=sample.names.contrast.labels,
        )


def _separated(sample: Sample, split: Split, clip: float) -> Iterator[Diagnostic]:
    """The covariates reveal the class. In a thin cell the same signs mean little."""
    names = sample.names
    bound = clip or auto_clip(sample)
    auc, extreme = _separation(sample, split, bound)
    sizes = sample.cells.sums(split.counts).astype(int)
    revealed: list[Diagnostic] = []
    for group, arm in sorted(sample.cells, key=lambda cell: -auc[cell]):
        clear = auc[group, arm] >= _REVEALING_AUC
        if not clear and extreme[group, arm] < _MANY_EXTREME:
            continue
        fewest = min(sizes[group, arm], sizes[group].sum() - sizes[group, arm])
        if fewest < (FEW_ERRORS if clear else FEW_ROWS):
            continue
        evidence = note(
            "separated_cell",
            "{where} in {group}: AUC {auc:.2f}" + _EXTREME * bool(extreme[group, arm] >= 0.01),
            where=names.where(arm),
            group=names.contrast.labels[group],
            auc=auc[group, arm],
            bound=bound,
            extreme=extreme[group, arm],
        )
        revealed.append(evidence)
    if revealed:
        yield warning(
            OverlapWarning, "class_revealed", _revealed, name=names.treatment, cells=revealed
        )


def _revealed(name: str, cells: list[Diagnostic]) -> str:
    return (
        f"Poor overlap: these covariates reveal the class {name} ({_some(cells)}), so the "
        "components may be artefacts. Keep as covariates only what the class cannot change. What "
        "is read off the image, and kinds of the class, are settings."
    )


def _some(cells: list[Diagnostic]) -> str:
    more = f"; and {len(cells) - _LISTED:,} more" if len(cells) > _LISTED else ""
    return "; ".join(map(str, cells[:_LISTED])) + more
