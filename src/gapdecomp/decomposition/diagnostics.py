"""Overlap, balance and cell sizes, and the warnings that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.distinct import Distinct
from gapdecomp.decomposition.estimands import ARMS, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.overlap import warn_of_overlap
from gapdecomp.decomposition.sample import Sample
from gapdecomp.diagnostics import Cell, Weighting, effective_count, thin_cells

BINS = np.linspace(0, 1, 41)


@dataclass(frozen=True)
class Diagnostics:
    table: pd.DataFrame
    balance: pd.DataFrame
    histograms: Array  # of the propensity, by group and treatment


@dataclass(frozen=True)
class Counts:
    """Rows by group and arm, and Kish's effective number of them."""

    rows: Array
    effective: Array
    weights: Array  # each cell's total
    means: Array  # each cell's mean outcome

    def merged(self, group: int, arms: slice) -> tuple[float, float]:
        """The mean outcome in some of a group's arms together, and its effective number of rows."""
        weights = self.weights[group, arms]
        size = weights.sum() ** 2 / (weights**2 / self.effective[group, arms]).sum()
        return float(np.average(self.means[group, arms], weights=weights)), float(size)


def auto_clip(sample: Sample, weights: Array | None = None) -> float:
    """0.01, or a tenth of the rarest cell's share of its group if that is less."""
    weights = sample.tally if weights is None else weights
    sizes = sample.cells.sums(weights)
    return float(min(0.01, (sizes / sizes.sum(axis=1, keepdims=True)).min() / 10))


def diagnose(distinct: Distinct, split: Split, clip: float, remarks: Remarks) -> Diagnostics:
    """``split`` is of the distinct rows."""
    sample = distinct.sample
    bound = clip or auto_clip(sample)
    chance = split.own_chances(sample, clip)
    propensity = split.propensities[TREATED]
    counts = split.kept * sample.tally
    weights = sample.weighted(counts)
    inverse = distinct.spread(sample.weighted(split.kept.astype(float)) / chance)
    whole = distinct.whole

    labels = sample.names.contrast.labels
    records = []
    balances = []
    histograms = []
    for group, label in enumerate(labels):
        cells = [sample.cells[group, arm] for arm in ARMS]
        ranked = [_Ranked.of(propensity[cell], counts[cell]) for cell in cells]
        histograms.append([np.diff(own.below([*BINS[:-1], np.inf])) for own in ranked])
        before, after = _imbalance(sample, group, np.array([weights, weights / chance]))
        columns = {"group": label, "covariate": sample.covariates.names}
        balances.append(pd.DataFrame({**columns, "before": before, "after": after}))
        rows = sample.groups[group]
        outside = (propensity[rows] < bound) | (propensity[rows] > 1 - bound)
        extreme = float(np.average(outside, weights=counts[rows]))
        records.append(
            {
                "n_treated": ranked[TREATED].size,
                "n_untreated": ranked[UNTREATED].size,
                "auc": _auc(ranked[UNTREATED], ranked[TREATED]),
                **losses(sample, split, group, chance),
                "share_clipped": extreme if clip else 0.0,
                "share_extreme": extreme,
                "ess_treated": effective_count(inverse[whole.cells[group, TREATED]]),
                "ess_untreated": effective_count(inverse[whole.cells[group, UNTREATED]]),
                "imbalance_before": np.abs(before).max(initial=0),
                "imbalance_after": np.abs(after).max(initial=0),
            }
        )
    table = pd.DataFrame(records, index=pd.Index(labels, name="group"))
    modelled = modelled_cells(whole, distinct.spread(split.kept), inverse)
    remarks.extend(thin_cells(modelled, sample.names.outcome))
    imbalance = np.array([balance["before"] for balance in balances])
    warn_of_overlap(sample, split, table, imbalance, bound, remarks)
    return Diagnostics(table, pd.concat(balances, ignore_index=True), np.array(histograms, float))


@dataclass(frozen=True)
class _Ranked:
    """A cell's propensities in order, and how many rows come before each and before the end."""

    values: Array
    before: Array

    @classmethod
    def of(cls, values: Array, counts: Array) -> _Ranked:
        order = np.argsort(values)
        return cls(values[order], np.r_[0, np.cumsum(counts[order])])

    @property
    def size(self) -> int:
        return int(self.before[-1])

    def below(self, limits: Any, side: Literal["left", "right"] = "left") -> Array:
        return np.asarray(self.before[np.searchsorted(self.values, limits, side)])


def _auc(untreated: _Ranked, treated: _Ranked) -> float:
    """A tie counts as half."""
    beaten = (untreated.below(treated.values) + untreated.below(treated.values, "right")) / 2
    return float(beaten @ np.diff(treated.before) / (untreated.size * treated.size))


def losses(sample: Sample, split: Split, group: int, chance: Array) -> dict[str, float]:
    counts = split.kept * sample.tally
    squares = 0.0
    for arm in sample.cells.arms:
        cell = sample.cells[group, arm]
        errors = sample.outcome[cell] - split.outcomes[arm].values[0, cell]
        squares += counts[cell] @ errors**2
    rows = sample.groups[group]
    size = counts[rows].sum()
    return {"log_loss": -counts[rows] @ np.log(chance[rows]) / size, "outcome_mse": squares / size}


def _imbalance(sample: Sample, group: int, weightings: Array) -> Array:
    """Treated minus untreated covariate means in SDs, under each row of ``weightings``."""
    means = {}
    for arm in ARMS:
        cell = sample.cells[group, arm]
        sums = weightings[:, cell] @ sample.covariates.values[cell]
        means[arm] = sums[:, 1:] / sums[:, :1]
    return np.asarray((means[TREATED] - means[UNTREATED]) / np.sqrt(sample.variances))


def modelled_cells(sample: Sample, kept: Array, inverse: Array) -> Iterator[Cell]:
    for group, label in enumerate(sample.names.contrast.labels):
        for arm in sample.modelled_arms:
            cell = sample.cells[group, arm]
            rows = cell.start + np.flatnonzero(kept[cell])
            yield Cell(
                label,
                sample.outcome[rows],
                sample.names.where(arm),
                _weighting(sample, inverse[rows]),
                None if sample.clusters is None else sample.clusters[rows],
            )


def _weighting(sample: Sample, inverse: Array) -> Weighting:
    """Weighting a cell to resemble its group costs precision just as survey weights do."""
    if sample.weights is None:
        return Weighting(inverse, "weighted to match its covariates", "use fewer covariates")
    if not sample.covariates.names:
        return Weighting(inverse)
    return Weighting(inverse, remedy="cap the largest weights, or use fewer covariates")


def count_rows(sample: Sample, kept: Array) -> Counts:
    """The sizes behind the rates."""
    weights = sample.weighted(kept.astype(float))
    rows = np.zeros(sample.cells.sizes.shape, int)
    effective = np.zeros(rows.shape)
    for cell in sample.cells:
        rows[cell] = np.count_nonzero(weights[sample.cells[cell]])
        effective[cell] = effective_count(weights[sample.cells[cell]])
    totals = sample.cells.sums(weights)
    sums = sample.cells.sums(weights * sample.outcome)
    return Counts(rows, effective, totals, sums / totals + sample.offset)
