"""From a class's levels to arms: those that a group hardly has share one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, UNTREATED, gap, shares_of
from gapdecomp.decomposition.settings import POOLED
from gapdecomp.diagnostics import Diagnostic, Diagnostics
from gapdecomp.errors import IdentificationError, OverlapWarning
from gapdecomp.inference.folds import units_in
from gapdecomp.inputs.rows import Rows

_FEWEST_UNITS = 5  # the rows or clusters of each group that any arm needs, the pooled one included
_MATERIAL = 0.01  # of a group's rows


class Pooling(NamedTuple):
    """Each arm's level, the levels in the pooled arm, and what the groups do not share of it."""

    classes: tuple[Any, ...] = ()
    pooled: tuple[Any, ...] = ()
    unmatched: float = 0.0


def pool_thin_classes(
    rows: Rows, name: str, levels: Any, has_untreated: bool, min_cell: int
) -> tuple[Rows, Pooling, Diagnostics]:
    """The rows with their arms in place of ``name``'s ``levels``, and how those were pooled."""
    codes = rows[name].astype(np.intp)
    present = np.bincount(codes, minlength=len(levels)) > 0
    movable = present.copy()
    if has_untreated:
        movable[UNTREATED] = False
        present[UNTREATED] = True  # so that its absence is reported
    fewest = min(_FEWEST_UNITS, min_cell)
    sizes, units = _smaller_group(rows, codes, len(levels))
    thin = movable & ((sizes < min_cell) | (units < fewest))
    rule = f"under {min_cell} rows{f' or {fewest} clusters' if rows.clusters else ''} in a group"

    pooled = thin.copy()
    others = [k for k in np.argsort(np.bincount(codes), kind="stable") if movable[k] and ~thin[k]]
    if thin.any() and others and _smaller_group(rows, thin[codes] * 1, 2)[1][1] < fewest:
        pooled[others[0]] = True
    pooled &= pooled.sum() > 1
    alone = np.flatnonzero(present & ~pooled)
    members = tuple(levels[k] for k in np.flatnonzero(pooled))
    arms = tuple(levels[k] for k in alone) + (POOLED,) * bool(members)
    if len(arms) < 2:
        why = f"one class left once those with {rule} are pooled" if members else "only one level"
        raise IdentificationError(
            f"In {' and '.join(rows.contrast.labels)}, {name} has {why}, so there is nothing to "
            "decompose. The groups must share at least two classes: merge levels, or add rows."
        )
    remedy = "Merge levels or, in decompose, raise min_cell to pool more of them."
    limits.check(len(arms), limits.CLASSES, f"Classes of {name!r}, after pooling", remedy)
    limits.check(len(arms) * len(rows), limits.CLASS_CELLS, "Rows times classes", remedy)

    found = (_what_was_pooled(rows, name, levels, thin, pooled, rule),) if members else ()
    unmatched = found[0].values["unmatched"] if found and found[0].severity else 0.0
    recoded = np.full(len(levels), len(alone), dtype=float)
    recoded[alone] = np.arange(len(alone))
    if (beside := rows.others) is not None:
        beside = beside.take(present[beside[name].astype(np.intp)])
        beside = beside.with_values(name, recoded[beside[name].astype(np.intp)])
        rows = replace(rows, others=beside or None)
    return rows.with_values(name, recoded[codes]), Pooling(arms, members, unmatched), found


def _smaller_group(rows: Rows, codes: Array, count: int) -> tuple[Array, Array]:
    """Each class's rows, and its independent units, in the group that has fewer."""
    used = rows.weights_or_ones > 0
    cells = (codes * len(GROUPS) + rows.group)[used]
    sizes = np.bincount(cells, minlength=count * len(GROUPS))
    units = units_in(cells, rows.keys.units[used], len(sizes))
    return sizes.reshape(count, -1).min(axis=1), units.reshape(count, -1).min(axis=1)


def _what_was_pooled(
    rows: Rows, name: str, levels: Any, thin: Array, pooled: Array, rule: str
) -> Diagnostic:
    """Where the groups mix the pooled classes differently, that passes for effect."""
    codes = rows[name].astype(np.intp)
    weights = rows.weights_or_ones
    totals = np.array([np.bincount(codes, weights * (rows.group == g), len(thin)) for g in GROUPS])
    with np.errstate(invalid="ignore"):  # a group with no weight is refused later
        shares = shares_of(totals)[:, pooled].sum(axis=1)
        unmatched = float(shares.max() * np.abs(gap(shares_of(totals[:, pooled]))).sum() / 2)
    largest = sorted(np.flatnonzero(thin), key=lambda k: -totals[:, k].sum())
    joined = [levels[k] for k in np.flatnonzero(pooled & ~thin)]
    wording = "{count:,} level(s) of {name} with {rule} ({thin}) form the class " + POOLED
    if joined:
        wording += ", together with {joined}, as they are too few alone"
    wording += ". It holds {in_focal:.1%} of {groups[1]} and {in_reference:.1%} of {groups[0]}."
    if material := not unmatched < _MATERIAL:
        wording += (
            " The groups mix those levels differently, which counts as 'effect' and not as "
            "'prevalence'. That can move up to {unmatched:.2g} times the widest difference between "
            "their mean outcomes from one to the other. Merge like levels yourself, or leave them "
            "out."
        )
    values = {
        "name": name,
        "count": len(largest),
        "rule": rule,
        "thin": [levels[k] for k in largest],
        "joined": joined,
        "groups": rows.contrast.labels,
        "in_focal": shares[FOCAL],
        "in_reference": shares[REFERENCE],
        "unmatched": unmatched,
    }
    return Diagnostic("pooled_classes", OverlapWarning if material else None, wording, values)
