"""A paired change rests on the rows where two models disagree, as McNemar's test does.

Each estimate is nearly a weighted sum of the rows' outcomes. So its change is the share of rows
that push it up, less the share that push it down, and either rate may have few events.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS, FOCAL, GAP, GROUPS, REFERENCE, UNTREATED, Key, gap
from gapdecomp.inference.rare_events import Proportion
from gapdecomp.inference.rates import GroupMeans
from gapdecomp.inputs.ids import union

_ROUNDING = 1e-9


def rates_within(first: Fit, other: Fit) -> dict[str, tuple[Proportion, ...]]:
    """By name, the rates behind a change. Rows that only one fit has give their own rate."""
    if not first.binary:
        return {}
    keys, slots = union([first.table.keys, other.table.keys])
    seen = np.full((2, len(keys)), np.nan)
    for own, at, fit in zip(seen, slots, (first, other), strict=True):
        own[at] = np.where(fit.table.weights > 0, fit.table.outcome, np.nan)
    found: dict[str, tuple[Proportion, ...]] = {}
    for fit, at, sign in zip((first, other), slots, (-1, 1), strict=True):
        change, outcome = seen[1, at] - seen[0, at], fit.table.outcome
        alone = np.isnan(change)
        for name, pulls, parts in _pulls(fit):
            raised = np.where(pulls > 0, outcome, 1 - outcome)
            rates = _rates(fit, pulls * alone, parts, {sign: raised})
            if sign > 0:
                pushes = {1: pulls * change > 0, -1: pulls * change < 0}
                rates += _rates(fit, pulls * ~alone, parts, pushes)
            found[name] = (*found.get(name, ()), *rates)
    return found


def _rates(fit: Fit, pulls: Array, parts: Array, flags: dict[int, Array]) -> list[Proportion]:
    """In each part of the rows, the weighted share with each flag. A flag's key is its sign."""
    totals = np.bincount(parts, np.abs(pulls))
    if totals.max() < _ROUNDING:
        return []
    assert fit.table.keys.groups is not None
    groups = replace(fit.table.keys.groups, codes=parts, levels=pd.RangeIndex(len(totals)))
    rows = replace(fit.table.rows, groups=groups, weights=np.abs(pulls))
    # A rate with no events cannot show how alike a cluster's rows are, and the outcome can.
    outcome = GroupMeans.of(rows, fit.table.outcome, pulls != 0)
    found = []
    for sign, flagged in flags.items():
        means = GroupMeans.of(rows, 1.0 * flagged, pulls != 0)
        for part in np.flatnonzero(totals >= _ROUNDING).tolist():
            own = means.proportion(part, sign * totals[part])
            size = (own if own.events else outcome.proportion(part)).size
            found.append(Proportion(own.coefficient, own.value, size))
    return found


def _pulls(fit: Fit) -> Iterator[tuple[str, Array, Array]]:
    """Each estimate's weight on each row's outcome, and the parts in which those are alike."""
    table, cells = fit.table, fit.table.cells
    group, arm = np.divmod(cells.codes.astype(np.intp), len(cells.arms))
    parts = group if fit.names.classes else group * len(ARMS) + arm
    varies = (arm != UNTREATED) | (not fit.untreated_was_set)
    sides = {side: 1.0 * (group == side) for side in GROUPS}
    sides[GAP] = sides[FOCAL] - sides[REFERENCE]

    def within(codes: Array, weights: Array) -> Array:
        return np.asarray(weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes])

    in_group = within(group, table.weights)
    in_cell = within(cells.codes, table.weights)
    for side, signs in sides.items():
        yield "total" if side == GAP else Key("outcome", side), signs * in_group * varies, group
        for k in () if fit.names.classes else ARMS:
            for rate, _, slope in fit.rates_in(k):
                yield Key(rate.name, side), slope * signs * in_cell * (arm == k), group

    shares = cells.sums(in_group)
    propensities = np.array(table.propensities[0])[arm, np.arange(len(arm))]
    inverse = within(cells.codes, table.weights / np.maximum(propensities, table.clip or _ROUNDING))
    baseline = sides[GAP] * inverse * (arm == UNTREATED) * fit.names.has_untreated
    terms = {
        "baseline": baseline,
        "prevalence": sides[REFERENCE] * inverse * gap(shares)[arm],
        "effect": sides[GAP] * inverse * shares[FOCAL, arm] - baseline,
        "selection": sides[GAP] * (in_group - inverse * shares[group, arm]),
    }
    yield from ((name, pulls * varies, parts) for name, pulls in terms.items())
