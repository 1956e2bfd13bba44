"""Overlap, balance and cell sizes, and the warnings that follow from them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Fit
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import OverlapWarning, Remarks, SmallSampleWarning
from gapdecomp.inputs.coding import is_binary

FEW_TREATED = 50
FEW_ERRORS = 10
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


def diagnose(sample: Sample, fit: Fit, clip: float, remarks: Remarks) -> Diagnostics:
    bound = clip or auto_clip(sample)
    weights = sample.weighted(fit.kept.astype(float))
    clipped = np.clip(fit.propensity, max(clip, 1e-15), 1 - max(clip, 1e-15))
    chance = np.where(sample.treatment == 1, clipped, 1 - clipped)
    inverse, scale = weights / chance, np.sqrt(sample.variances)
    records, balance, histograms = [], [], np.zeros((2, 2, len(BINS) - 1))
    for g, label in enumerate(sample.names.contrast.labels):
        rows, cells = sample.groups[g], [sample.cell(g, d) for d in (0, 1)]
        kept = fit.kept[rows]
        ranked = [np.sort(fit.propensity[cell][fit.kept[cell]]) for cell in cells]
        histograms[g] = [np.diff(np.searchsorted(p, [*BINS[:-1], np.inf])) for p in ranked]
        wins = sum(np.searchsorted(ranked[0], ranked[1], side).sum() for side in ("left", "right"))  # type: ignore[call-overload]
        propensity = fit.propensity[rows][kept]
        extreme = float(((propensity < bound) | (propensity > 1 - bound)).mean())
        errors = [
            (sample.outcome[c] - fit.outcomes[d].values[0, c])[fit.kept[c]]
            for d, c in enumerate(cells)
        ]
        sums = [np.array([weights[c], inverse[c]]) @ sample.covariates.values[c] for c in cells]
        before, after = (sums[1][:, 1:] / sums[1][:, :1] - sums[0][:, 1:] / sums[0][:, :1]) / scale
        names = {"group": label, "covariate": sample.covariates.names}
        balance.append(pd.DataFrame({**names, "before": before, "after": after}))
        effective = [inverse[c].sum() ** 2 / (inverse[c] @ inverse[c]) for c in cells]
        records.append(
            {
                "n_treated": len(ranked[1]),
                "n_untreated": len(ranked[0]),
                "auc": wins / (2 * len(ranked[0]) * len(ranked[1])),
                "log_loss": -np.log(chance[rows][kept]).mean(),
                "outcome_mse": sum(e @ e for e in errors) / kept.sum(),
                "share_clipped": extreme if clip else 0.0,
                "share_extreme": extreme,
                "ess_treated": effective[1],
                "ess_untreated": effective[0],
                "imbalance_before": np.abs(before).max(initial=0),
                "imbalance_after": np.abs(after).max(initial=0),
            }
        )
    table = pd.DataFrame(records, index=pd.Index(sample.names.contrast.labels, name="group"))
    _warn_of_thin_cells(sample, fit, remarks)
    _warn_of_overlap(table, sample.names.treatment, bound, remarks)
    return Diagnostics(table, pd.concat(balance, ignore_index=True), histograms)


def _warn_of_thin_cells(sample: Sample, fit: Fit, remarks: Remarks) -> None:
    names, binary, thin = sample.names, is_binary(sample.outcome), []
    for g, label in enumerate(names.contrast.labels):
        for d in (1,) if sample.untreated_value is not None else (1, 0):
            y = sample.outcome[sample.cell(g, d)][fit.kept[sample.cell(g, d)]]
            where = f"with {names.treatment} = {d}"
            rarer = int(y.mean() < 0.5)
            if len(y) < FEW_TREATED:
                thin.append(f"{label} has only {len(y)} rows {where} (under {FEW_TREATED})")
            elif binary and (count := int((y == rarer).sum())) < FEW_ERRORS:
                thin.append(
                    f"{label} has only {count} row(s) {where} and {names.outcome} = {rarer} "
                    f"(under {FEW_ERRORS})"
                )
    if thin:
        remarks.warn(
            SmallSampleWarning(f"Thin cells: {'; '.join(thin)}. Intervals may be too narrow.")
        )


def _warn_of_overlap(table: pd.DataFrame, treatment: str, bound: float, remarks: Remarks) -> None:
    revealed, scarce = [], []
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
            if fewest < FEW_TREATED:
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
