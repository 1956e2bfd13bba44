"""What keeps intervals right where a cell has few rows, clusters or errors.

``weights`` are those of the table's rows, and ``inverse`` is those over the rows' own propensities.
"""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Estimator
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE, TREATED, Key, shares_of
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rare_events import Proportion

_HEAVY = 1 / 30  # of a cell
_FEW_CLUSTERS = 30
_MOST_CELLS = 2**20  # of the units that are left out, times the rows that are then refitted


def refitted(
    estimator: Estimator, values: Array, influence: Influence, inverse: Array
) -> Influence:
    """The influence of each unit that is much of some cell, found by refitting without it.

    Such a unit moves the models too, which its influence function takes to be fixed.
    """
    sample = estimator.sample
    units, cells = sample.keys.units, sample.table_cells
    shares = np.zeros(units.max() + 1)
    for cell in (cells[own] for own in cells):
        own = np.bincount(units[cell], shares_of(1.0 * (inverse[cell] > 0)), len(shares))
        shares = np.maximum(shares, own)
    most = _MOST_CELLS // len(sample)
    # Units that tie are taken or left together, so that their order does not matter.
    least = max(_HEAVY, np.sort(shares)[-most - 1]) if most < len(shares) else _HEAVY
    if not len(heavy := np.flatnonzero(shares > least)):
        return influence
    rows = sample.spread(np.arange(len(sample)))
    counts = [sample.counts - np.bincount(rows[units == unit], None, len(sample)) for unit in heavy]
    with np.errstate(all="ignore"):
        changes = (values - estimator(np.array(counts))).T
    by_unit = influence.values
    by_unit[:, heavy] = np.where(np.isfinite(changes), changes, by_unit[:, heavy])
    return Influence.of(by_unit, influence.keys)


def degrees_of_freedom(sample: Sample, influence: Influence, inverse: Array) -> Array:
    """Welch and Satterthwaite's, from each cell's part in each variance and its effective rows."""
    total = squares = np.zeros(len(influence.loadings))
    for cell in (sample.table_cells[own] for own in sample.table_cells):
        basis = influence.basis[:, cell]
        part = ((influence.loadings @ (basis @ basis.T)) * influence.loadings).sum(axis=1)
        total = total + part
        squares = squares + part**2 / max(effective_count(inverse[cell]) - 1, 1)
    return np.where(squares > 0, np.maximum(total**2 / np.maximum(squares, 1e-300), 1), np.inf)


def skew(curvature: Array, df: float) -> Array:
    """How much further an interval from few clusters must reach, below and above.

    Selection is a covariance, so a sample that understates it understates its error too.
    ``curvature`` is the jackknife's second-order term, which at t errors is t² times as large.
    """
    reach = critical_value(df, 0.025) ** 2 * curvature * (df < _FEW_CLUSTERS)
    return np.asarray(np.maximum(np.outer([-1, 1], reach * (np.abs(reach) > 1e-12)), 0))


def rates_within(
    sample: Sample, inverse: Array, weights: Array
) -> dict[str, tuple[Proportion, ...]]:
    """The rates that terms rest on, since one with no errors has a standard error of zero.

    Those of a gap come in pairs, the focal group's first. Selection has none, since it takes a
    group's rates with weights that cancel.
    """
    cells = sample.table_cells
    outcome = sample.spread(sample.outcome)
    sums = cells.sums(weights)
    shares = sums[:, TREATED:].sum(axis=1) / sums.sum(axis=1)

    def rate(group: int, arms: range, coefficient: float) -> Proportion:
        rows = cells.between(group, arms.start, arms.stop)
        own = (inverse if len(arms) == 1 else weights)[rows]
        mean = np.clip(np.average(outcome[rows], weights=own), 0, 1)
        return Proportion(coefficient, float(mean), effective_count(own))

    def gap(arms: range, coefficient: float = 1.0) -> tuple[Proportion, ...]:
        return rate(FOCAL, arms, coefficient), rate(REFERENCE, arms, -coefficient)

    found: dict[str, tuple[Proportion, ...]] = dict.fromkeys(("total", "effect"), gap(cells.arms))
    if sample.names.has_untreated:
        without, having = cells.arms[:TREATED], cells.arms[TREATED:]
        more = shares[FOCAL] - shares[REFERENCE]
        found["effect"] = gap(having, shares[FOCAL])
        found["prevalence"] = (rate(REFERENCE, having, more),)
        found[Key("potential", GAP, TREATED)] = gap(having)
        if sample.untreated_value is None:
            found["baseline"] = gap(without)
            found["effect"] += gap(without, -shares[FOCAL])
            found["prevalence"] += (rate(REFERENCE, without, -more),)
    return found
