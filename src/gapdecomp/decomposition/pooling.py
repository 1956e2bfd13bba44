"""From a class's levels to arms: those that a group hardly has share one."""

from dataclasses import replace
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, UNTREATED, shares_of
from gapdecomp.decomposition.settings import POOLED
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.folds import units_in
from gapdecomp.inference.intervals import wilson
from gapdecomp.inputs.rows import Rows

_FEWEST_UNITS = 5  # the rows or clusters of each group that any arm needs, the pooled one included


def pool_thin_classes(
    rows: Rows, name: str, levels: Any, has_untreated: bool, min_cell: int
) -> tuple[Rows, tuple[Any, ...], tuple[Any, ...], Diagnostics]:
    """The rows with arms in place of any ``levels``, each arm's level, and those in the pool."""
    if not levels:
        return rows, (), (), ()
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

    recoded = np.full(len(levels), len(alone), dtype=float)
    recoded[alone] = np.arange(len(alone))
    if (beside := rows.others) is not None:
        beside = beside.take(present[beside[name].astype(np.intp)])
        beside = beside.with_values(name, recoded[beside[name].astype(np.intp)])
        rows = replace(rows, others=beside or None)
    weights = rows.weights_or_ones
    totals = [np.bincount(codes, weights * (rows.group == g), len(thin)) for g in GROUPS]
    with np.errstate(invalid="ignore"):  # a group with no weight is refused later
        shares = tuple(shares_of(np.array(totals))[:, pooled].sum(axis=1))
    largest = [k for k in np.argsort(-np.sum(totals, axis=0), kind="stable") if pooled[k]]
    wording = (
        "Levels of {name} with {rule} are too thin to stand alone. So {levels} form the class "
        "(pooled), which holds {shares[1]:.1%} of {groups[1]} and {shares[0]:.1%} of {groups[0]}. "
        "The intervals of prevalence and effect are widened by what its mix could hide."
    )
    values = {"levels": [levels[k] for k in largest], "groups": rows.contrast.labels}
    said = note("pooled_classes", wording, name=name, rule=rule, shares=shares, **values)
    return rows.with_values(name, recoded[codes]), arms, members, (said,) * bool(members)


def hidden_prevalence(
    levels: Array, group: Array, weights: Array, outcome: Array, pooled: Array
) -> tuple[float, float]:
    """How far below and above its estimate prevalence could lie, were the pooled levels apart.

    A different mix within the pool passes for effect. Its size depends on the reference group's
    mean outcome in each level, which lies in Wilson's interval or, with no row, anywhere in range.
    """
    least, span = outcome.min(), np.ptp(outcome) or 1.0
    codes = np.unique(levels[pooled], return_inverse=True)[1]

    def by_level(values: Array, own: int = REFERENCE) -> Array:
        return np.bincount(codes, (values * (group == own))[pooled])

    focal, reference = by_level(weights, FOCAL), by_level(weights)
    surplus = (focal - focal.sum() * shares_of(reference)) / weights[group == FOCAL].sum()
    seen = reference > 0
    sums = by_level(weights * (outcome - least) / span)
    means = np.full(len(seen), sums.sum() / reference.sum())
    means[seen] = np.clip(sums[seen] / reference[seen], 0, 1)
    ends = np.outer([0.0, 1.0], np.ones(len(seen)))
    sizes = reference[seen] ** 2 / by_level(weights**2)[seen]
    ends[:, seen] = wilson(means[seen], sizes, np.inf, 0.025)
    moves = np.abs(np.sort(surplus * (ends - means), axis=0))
    reach = np.linalg.norm(moves[:, seen], axis=1) + moves[:, ~seen].sum(axis=1)
    below, above = span * np.maximum(reach + surplus @ means * np.array([-1, 1]), 0)
    return below, above


def _smaller_group(rows: Rows, codes: Array, count: int) -> tuple[Array, Array]:
    """Each class's rows, and its independent units, in the group that has fewer."""
    used = rows.weights_or_ones > 0
    cells = codes * len(GROUPS) + rows.group
    sizes = rows.count(cells, count * len(GROUPS))
    units = np.minimum(units_in(cells[used], rows.keys.joined.units[used], len(sizes)), sizes)
    return sizes.reshape(count, -1).min(axis=1), units.reshape(count, -1).min(axis=1)
