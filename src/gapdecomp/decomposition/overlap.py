"""The warnings that rows with and without the class are too unlike each other to compare."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import TREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.diagnostics import FEW_ERRORS, FEW_ROWS
from gapdecomp.errors import OverlapWarning

REVEALING_AUC = 0.9
MANY_EXTREME = 1 / 3
# A setting lacks overlap if its few rows of one arm would carry this many times the variance that
# all the arm's rows would, evenly spread.
LOCAL_BURDEN = 2.0
_SCANNED = 8  # covariates in each group, the least balanced first
UNBALANCED = 2.5  # standard errors; a covariate that is better balanced is not scanned


def warn_of_overlap(
    sample: Sample,
    split: Split,
    table: pd.DataFrame,
    imbalance: Array,
    bound: float,
    remarks: Remarks,
) -> None:
    """``table`` has a row of diagnostics for each group, and ``imbalance`` one of covariates."""
    parts = _overall(table, sample.names.treatment, bound) or _local(sample, split, imbalance)
    parts += trimmed(sample, split)
    if parts:
        remarks.warn(OverlapWarning(f"Poor overlap: {'. Also, '.join(parts)}."))


def trimmed(sample: Sample, split: Split) -> list[str]:
    lost = [1 - np.average(split.kept[rows], weights=sample.tally[rows]) for rows in sample.groups]
    if max(lost) < MANY_EXTREME:
        return []
    shares = (
        f"{share:.0%} of {label}"
        for share, label in zip(lost, sample.names.contrast.labels, strict=True)
    )
    return [
        f"trimming left out {' and '.join(shares)}, so every term, total included, compares only "
        "what is left of the groups. Trim less, or use fewer covariates"
    ]


def _overall(table: pd.DataFrame, treatment: str, bound: float) -> list[str]:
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
            "'selection' and 'effect' may be artefacts. Keep as covariates only what the class "
            "cannot change. What is read off the image, and kinds of the class, are settings"
        )
    if scarce:
        parts.append(f"{'; '.join(scarce)}. Collect more such images, or use fewer covariates")
    return parts


@dataclass(frozen=True)
class _Tail:
    """The rows of a group whose value lies below ``edge``, and how many are in the arm."""

    edge: float
    share: float
    rows: int
    burden: float


def _local(sample: Sample, split: Split, imbalance: Array) -> list[str]:
    """For each cell, the worst setting in which the group has almost none of its rows."""
    found = []
    sizes = sample.cells.sums(sample.tally)
    for group in range(len(sample.groups)):
        scanned = np.argsort(-np.abs(imbalance[group]), kind="stable")[:_SCANNED]
        error = np.sqrt((1 / sizes[group]).sum())
        scanned = scanned[np.abs(imbalance[group, scanned]) > UNBALANCED * error]
        for arm in sample.modelled_arms:
            found += worst_setting(sample, split, group, arm, scanned)
    return guessed(sample, found)


def worst_setting(sample: Sample, split: Split, group: int, arm: int, scanned: Array) -> list[str]:
    """The setting in which a group most lacks rows of an arm, in words, if there is one."""
    lacking = list(_lacking(sample, split, group, arm, scanned))
    if not lacking:
        return []
    names = sample.names
    setting, tail = max(lacking, key=lambda pair: pair[1].burden)
    state = f"{'with' if arm == TREATED else 'without'} {names.treatment}"
    if names.classes:
        state = f"with {names.where(arm)}"
    count = f"only {tail.rows} row(s)" if tail.rows else "no row"
    return [
        f"{names.contrast.labels[group]} has {count} {state} among the {100 * tail.share:.2g}% of "
        f"its rows {setting}"
    ]


def guessed(sample: Sample, found: list[str]) -> list[str]:
    """What follows from settings that lack an arm."""
    if not found:
        return []
    sizes = sample.cells.sums(sample.tally)
    trim = min(0.05, (sizes / sizes.sum(axis=1, keepdims=True)).min() / 2)
    return [
        f"{'; '.join(found)}. The models guess the outcome there, so 'selection' and 'effect' may "
        "be biased. Collect such rows, or leave that part out of the data (in decompose, "
        f"try trim={trim:.1g})"
    ]


def _lacking(
    sample: Sample, split: Split, group: int, arm: int, scanned: Array
) -> Iterator[tuple[str, _Tail]]:
    """The tails of single covariates that lack the arm; if none does, that of its probability."""
    rows = sample.groups[group]
    weights = sample.weighted(split.kept * sample.tally)[rows]
    own = np.flatnonzero((sample.treatment[rows] == arm) & (weights > 0))
    worst_tail = partial(_worst_tail, own, sample.tally[rows][own].astype(np.intp), weights)
    matrix = sample.covariates
    named = False
    for j in scanned:
        values = matrix.columns[rows, j].copy()
        for sign in (1, -1):
            if tail := worst_tail(sign * values):
                named = True
                yield _where(matrix.names[j], values, matrix.shift[j], sign, tail.edge), tail
    if named or not len(scanned):
        return
    if tail := worst_tail(split.propensities[arm][rows]):
        leading = " and ".join(matrix.names[j] for j in scanned[:2])
        yield f"where the covariates (chiefly {leading}) make that least likely", tail


def _worst_tail(own: Array, repeats: Array, weights: Array, values: Array) -> _Tail | None:
    """Of the low tails with under ``FEW_ERRORS`` rows of an arm, the one that lacks them most.

    ``own`` places the arm among the ``values``, and each of those stands for ``repeats`` rows.
    """
    size = repeats.sum()
    if size <= FEW_ERRORS:
        return None
    inside = values[own]
    # Ten runs each have a row at or under this, so few others need sorting.
    bound = np.minimum.reduceat(inside, len(own) * np.arange(FEW_ERRORS) // FEW_ERRORS).max()
    under = inside < bound
    lowest = np.r_[np.repeat(inside[under], repeats[under]), np.full(FEW_ERRORS, bound)]
    edges = np.sort(lowest)[:FEW_ERRORS]
    low = values < edges[-1]
    shares = (values[low] < edges[:, None]) @ weights[low] / weights.sum()
    counts = np.searchsorted(edges, edges)
    burdens = shares**2 * size / (counts + 1)
    # A level with no such row at all, where several were due, is a pure guess at any burden.
    if shares[0] * size >= FEW_ERRORS and np.ptp(values[values < edges[0]]) == 0:
        burdens[0] = max(burdens[0], LOCAL_BURDEN)
    at = burdens.argmax()
    if burdens[at] < LOCAL_BURDEN:
        return None
    return _Tail(edges[at], shares[at], counts[at], burdens[at])


def _where(name: str, values: Array, shift: float, sign: int, edge: float) -> str:
    levels = np.unique(values[sign * values < edge])
    if len(levels) > 1:
        return f"where {name} {'<' if sign > 0 else '>'} {sign * edge + shift:.4g}"
    return f"where {f'({name})' if ' > ' in name else name} = {levels[0] + shift:.4g}"
