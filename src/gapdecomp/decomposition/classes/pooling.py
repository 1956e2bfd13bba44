"""From a class's levels to arms: those that a group hardly has share one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import GROUPS, UNTREATED
from gapdecomp.decomposition.question import Question
from gapdecomp.errors import IdentificationError, OverlapWarning, listing
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.settings import POOLED

FEWEST_UNITS = 5  # the rows or clusters of each group that any arm needs, the pooled one included
_MATERIAL = 0.01  # of a group's rows


class Pooling(NamedTuple):
    """Each arm's level, the levels in the pooled arm, and what the groups do not share of it."""

    classes: tuple[Any, ...] = ()
    pooled: tuple[Any, ...] = ()
    unmatched: float = 0.0


def pool_thin_classes(rows: Rows, question: Question, remarks: Remarks) -> tuple[Rows, Pooling]:
    """The rows with their arms in place of their classes, and how those were pooled."""
    name = question.treatment
    levels = question.classes
    codes = rows[name].astype(np.intp)
    present = np.bincount(codes, minlength=len(levels)) > 0
    fewest = min(FEWEST_UNITS, question.min_cell)
    sizes, units = _smaller_group(rows, codes, len(levels))
    movable = present.copy()
    if question.untreated is not None:
        movable[UNTREATED] = False
        present[UNTREATED] = True  # so that its absence is reported
    thin = movable & ((sizes < question.min_cell) | (units < fewest))

    pooled = thin.copy()
    others = [k for k in np.argsort(np.bincount(codes), kind="stable") if movable[k] and ~thin[k]]
    if thin.any() and others and _smaller_group(rows, thin[codes] * 1, 2)[1][1] < fewest:
        pooled[others[0]] = True
    if pooled.sum() == 1:
        pooled[:] = False
    alone = np.flatnonzero(present & ~pooled)
    arms = [levels[k] for k in alone] + [POOLED] * bool(pooled.any())
    _check(rows, question, len(arms), bool(pooled.any()))

    recoded = np.full(len(levels), len(alone), dtype=float)
    recoded[alone] = np.arange(len(alone))
    members = tuple(levels[k] for k in np.flatnonzero(pooled))
    unmatched = _tell(rows, question, codes, thin, pooled, remarks) if members else 0.0
    if (beside := rows.others) is not None:
        beside = beside.take(present[beside[name].astype(np.intp)])
        beside = beside.with_values(name, recoded[beside[name].astype(np.intp)])
        rows = replace(rows, others=beside or None)
    return rows.with_values(name, recoded[codes]), Pooling(tuple(arms), members, unmatched)


def check_width(arms: int, columns: int) -> None:
    what = "Classes times covariate columns"
    limits.check(arms * columns, limits.CLASS_COLUMNS, what, "Use fewer of either.")


def _smaller_group(rows: Rows, codes: Array, count: int) -> tuple[Array, Array]:
    """Each class's rows, and its independent units, in the group that has fewer."""
    used = slice(None) if rows.weights is None else rows.weights > 0
    cells = (codes * len(GROUPS) + rows.group)[used]
    total = count * len(GROUPS)
    distinct = np.unique(rows.keys.units[used] * total + cells) % total
    sizes, units = (np.bincount(v, minlength=total).reshape(count, -1) for v in (cells, distinct))
    return sizes.min(axis=1), units.min(axis=1)


def _thin_means(rows: Rows, question: Question) -> str:
    text = f"under {question.min_cell} rows"
    if rows.clusters is not None:
        text += f" or {min(FEWEST_UNITS, question.min_cell)} clusters"
    return f"{text} in a group"


def _check(rows: Rows, question: Question, arms: int, any_pooled: bool) -> None:
    name = question.treatment
    if arms < 2:
        why = "has only one level"
        if any_pooled:
            why = f"has one class left once those with {_thin_means(rows, question)} are pooled"
        raise IdentificationError(
            f"In {' and '.join(rows.contrast.labels)}, {name} {why}, so there is nothing to "
            "decompose. The groups must share at least two classes: merge levels, or add rows."
        )
    remedy = "Merge levels or, in decompose, raise min_cell to pool more of them."
    limits.check(arms, limits.CLASSES, f"Classes of {name!r}, after pooling", remedy)
    limits.check(arms * len(rows), limits.CLASS_CELLS, "Rows times classes", remedy)


def _tell(
    rows: Rows, question: Question, codes: Array, thin: Array, pooled: Array, remarks: Remarks
) -> float:
    """Name the pooled classes. Where the groups mix them differently, that passes for effect.

    Returns the share of a group's rows that this may concern, if it is material.
    """
    levels = question.classes
    weights = rows.weights_or_ones
    totals = np.array(
        [np.bincount(codes, weights * (rows.group == g), len(levels)) for g in GROUPS]
    )
    with np.errstate(invalid="ignore"):  # a group with no weight is refused later
        shares = totals[:, pooled].sum(axis=1) / totals.sum(axis=1)
        mix = totals[:, pooled] / totals[:, pooled].sum(axis=1, keepdims=True)
    unmatched = shares.max() * np.abs(mix[1] - mix[0]).sum() / 2
    largest = sorted(np.flatnonzero(thin), key=lambda k: -totals[:, k].sum())
    text = (
        f"{thin.sum():,} level(s) of {question.treatment} with {_thin_means(rows, question)} "
        f"({listing(levels[k] for k in largest)}) form the class {POOLED}"
    )
    if joined := [levels[k] for k in np.flatnonzero(pooled & ~thin)]:
        text += f", together with {listing(joined)}, as they are too few alone"
    reference, focal = rows.contrast.labels
    text += f". It holds {shares[1]:.1%} of {focal} and {shares[0]:.1%} of {reference}."
    if unmatched < _MATERIAL:
        remarks.note(text)
        return 0.0
    remarks.warn(
        OverlapWarning(
            f"{text} The groups mix those levels differently, which counts as 'effect' and not as "
            f"'prevalence'. That can move up to {unmatched:.2g} times the widest difference "
            f"between their mean {question.outcome} from one to the other. Merge like levels "
            "yourself, or leave them out."
        )
    )
    return float(unmatched)
