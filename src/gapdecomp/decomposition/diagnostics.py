"""Overlap, balance and cell sizes, and the warnings that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import ARMS, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import OverlapWarning, Remarks
from gapdecomp.inputs.small_samples import FEW_ERRORS, FEW_ROWS, Cell, warn_of_thin_cells

REVEALING_AUC = 0.9
MANY_EXTREME = 1 / 3
BINS = np.linspace(0, 1, 41)


@dataclass(frozen=True)
class Diagnostics:
    table: pd.DataFrame
    balance: pd.DataFrame
    histograms: Array  # of the propensity, by group and treatment


def auto_clip(sample: Sample) -> float:
    """0.01, or a tenth of the rarest cell's share of its group if that is less."""
    shares = np.array([sample.treatment[rows].mean() for rows in sample.groups])
    return float(min(0.01, np.minimum(shares, 1 - shares).min() / 10))


def diagnose(sample: Sample, split: Split, clip: float, remarks: Remarks) -> Diagnostics:
    bound = clip or auto_clip(sample)
    chance = np.empty(len(sample))  # of the arm that each row is in
    for group, arm in sample.cells:
        cell = sample.cells[group, arm]
        chance[cell] = split.propensities[arm][cell]
    chance = np.clip(chance, max(clip, 1e-15), 1 - max(clip, 1e-15))
    weights = sample.weighted(split.kept.astype(float))

    labels = sample.names.contrast.labels
    records = []
    balances = []
    histograms = []
    for group, label in enumerate(labels):
        ranked = [_ranked(split, sample.cells[group, arm]) for arm in ARMS]
        histograms.append([np.diff(np.searchsorted(p, [*BINS[:-1], np.inf])) for p in ranked])
        before, after = _imbalance(sample, group, np.array([weights, weights / chance]))
        columns = {"group": label, "covariate": sample.covariates.names}
        balances.append(pd.DataFrame({**columns, "before": before, "after": after}))
        propensity = np.concatenate(ranked)
        extreme = float(((propensity < bound) | (propensity > 1 - bound)).mean())
        records.append(
            {
                "n_treated": len(ranked[TREATED]),
                "n_untreated": len(ranked[UNTREATED]),
                "auc": _auc(ranked[UNTREATED], ranked[TREATED]),
                **_losses(sample, split, group, chance),
                "share_clipped": extreme if clip else 0.0,
                "share_extreme": extreme,
                "ess_treated": _effective(weights, chance, sample.cells[group, TREATED]),
                "ess_untreated": _effective(weights, chance, sample.cells[group, UNTREATED]),
                "imbalance_before": np.abs(before).max(initial=0),
                "imbalance_after": np.abs(after).max(initial=0),
            }
        )
    table = pd.DataFrame(records, index=pd.Index(labels, name="group"))
    warn_of_thin_cells(_modelled_cells(sample, split.kept), sample.names.outcome, remarks)
    _warn_of_overlap(table, sample.names.treatment, bound, remarks)
    return Diagnostics(table, pd.concat(balances, ignore_index=True), np.array(histograms, float))


def _ranked(split: Split, cell: slice) -> Array:
    return np.sort(split.propensities[TREATED][cell][split.kept[cell]])


def _auc(untreated: Array, treated: Array) -> float:
    """From sorted propensities. A tie counts as half."""
    below = np.searchsorted(untreated, treated, "left").sum()
    not_above = np.searchsorted(untreated, treated, "right").sum()
    return float((below + not_above) / (2 * len(untreated) * len(treated)))


def _losses(sample: Sample, split: Split, group: int, chance: Array) -> dict[str, float]:
    rows = sample.groups[group]
    squares = 0.0
    for arm in sample.cells.arms:
        cell = sample.cells[group, arm]
        errors = (sample.outcome[cell] - split.outcomes[arm].values[0, cell])[split.kept[cell]]
        squares += errors @ errors
    kept = split.kept[rows]
    return {"log_loss": -np.log(chance[rows][kept]).mean(), "outcome_mse": squares / kept.sum()}


def _imbalance(sample: Sample, group: int, weightings: Array) -> Array:
    """Treated minus untreated covariate means in SDs, under each row of ``weightings``."""
    means = {}
    for arm in ARMS:
        cell = sample.cells[group, arm]
        sums = weightings[:, cell] @ sample.covariates.values[cell]
        means[arm] = sums[:, 1:] / sums[:, :1]
    return np.asarray((means[TREATED] - means[UNTREATED]) / np.sqrt(sample.variances))


def _effective(weights: Array, chance: Array, cell: slice) -> float:
    inverse = weights[cell] / chance[cell]
    return float(inverse.sum() ** 2 / (inverse @ inverse))


def _modelled_cells(sample: Sample, kept: Array) -> Iterator[Cell]:
    for group, label in enumerate(sample.names.contrast.labels):
        for arm in sample.modelled_arms:
            cell = sample.cells[group, arm]
            yield Cell(label, sample.outcome[cell][kept[cell]], f"{sample.names.treatment} = {arm}")


def _warn_of_overlap(table: pd.DataFrame, treatment: str, bound: float, remarks: Remarks) -> None:
    revealed = []
    scarce = []
    for label, row in table.iterrows():
        fewest = int(min(row["n_treated"], row["n_untreated"]))
        evidence = (
            f"{label}: AUC {row['auc']:.2f}, {row['share_extreme']:.0%} of rows within "
            f"{bound:.2g} of 0 or 1"
        )
        if row["auc"] >= REVEALING_AUC and fewest >= FEW_ERRORS:
            revealed.append(evidence)
        elif row["share_extreme"] >= MANY_EXTREME or row["auc"] >= REVEALING_AUC:
            state = "treated" if row["n_treated"] < row["n_untreated"] else "untreated"
            if fewest < FEW_ROWS:
                scarce.append(f"too few {state} rows in this group ({fewest} in {evidence})")
            else:
                revealed.append(evidence)
    parts = []
    if revealed:
        parts.append(
            f"these covariates reveal the class {treatment} ({'; '.join(revealed)}), so "
            "'selection' and 'effect' may be artefacts. Use covariates that describe the setting "
            "only, such as embed.concept_scores with the class removed, and pass kinds of the "
            "class as subtypes="
        )
    if scarce:
        parts.append(
            f"{'; '.join(scarce)}. Collect more such images, or use fewer covariates (a few "
            "embed.concept_scores, with kinds of the class as subtypes=)"
        )
    if parts:
        remarks.warn(OverlapWarning(f"Poor overlap: {'. Also, '.join(parts)}."))
