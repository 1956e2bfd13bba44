"""Rows that have next to no counterpart in an arm, and how far they could move the estimates.

There the models only guess the potential outcome. It is bounded instead (Manski 1990): by the
outcome's range or, if the arm has a few such rows, by Wilson's interval for their mean.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.overlap import imbalances
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import TREATED, UNTREATED, Key, shares_of
from gapdecomp.diagnostics import FEW_ERRORS, Diagnostic, effective_count, note
from gapdecomp.inference.estimates import carried
from gapdecomp.inference.intervals import wilson

# A setting lacks support if its few rows of one arm would carry this many times the variance that
# all the arm's rows would, evenly spread.
_LOCAL_BURDEN = 2.0
_UNBALANCED = 2.5  # standard errors; a covariate that is better balanced is not scanned
_SCANNED_IN_CELL = 8  # covariates, the least balanced first
_SCANNED = 32  # pairs of a cell and a covariate
_LISTED = 3


class Unsupported(NamedTuple):
    """Some of a group's rows, of which under ``FEW_ERRORS`` are in the arm."""

    group: int
    arm: int
    rows: Array
    setting: str


def unsupported(sample: Sample, split: Split) -> Iterator[Unsupported]:
    """The worst first. No row is in two for the same arm."""
    sizes = sample.table_cells.sizes
    error = np.sqrt(1 / sizes - 1 / sizes.sum(axis=1, keepdims=True))
    surprise = np.abs(imbalances(sample, split.counts, 1)) / error[..., None]
    surprise[:, UNTREATED] *= UNTREATED in sample.modelled_arms
    ranks = np.argsort(np.argsort(-surprise, kind="stable"))
    surprise *= (ranks < _SCANNED_IN_CELL) & (surprise > _UNBALANCED)
    scanned: dict[tuple[int, int], list[int]] = {}
    for at in np.argsort(-surprise, axis=None, kind="stable")[:_SCANNED]:
        if surprise.flat[at]:
            group, arm, column = map(int, np.unravel_index(at, surprise.shape))
            scanned.setdefault((group, arm), []).append(column)
    for (group, arm), columns in scanned.items():
        rows = sample.groups[group]
        left = sample.weighted(split.counts)[rows] > 0
        tails = _lacking(sample, split, group, arm, columns)
        for setting, tail in sorted(tails, key=lambda pair: -pair[1].burden):
            if (new := tail.rows & left).any():
                left &= ~new
                yield Unsupported(group, arm, rows.start + np.flatnonzero(new), setting)


def slack(
    sample: Sample, split: Split, lacks: Sequence[Unsupported], jacobian: Array
) -> tuple[Array, Array]:
    """How far below and above each estimand its truth may lie. ``jacobian`` is by the means."""
    weights = sample.weighted(split.counts)
    line = {key: number for number, key in enumerate(split.means)}
    least, span = sample.outcome.min(), np.ptp(sample.outcome) or 1.0
    pulls = np.zeros((len(line), len(lacks)))
    room = np.zeros((2, len(lacks)))
    for at, (group, arm, rows, _) in enumerate(lacks):
        pulls[line[Key("potential", group, arm)], at] = _share(sample, split, group, rows)
        for theta, own in split.effect_weights.items():
            pulls[line[theta], at] = own[rows].sum() * (1 if arm == TREATED else -1)
        ends = np.array([0.0, 1.0])
        if len(seen := rows[sample.arm[rows] == arm]):
            mean = shares_of(weights[seen]) @ (sample.outcome[seen] - least) / span
            counts = sample.counts[seen].astype(np.intp)
            size = np.array(effective_count(np.repeat(weights[seen] / counts, counts)))
            ends = np.array(wilson(np.clip(mean, 0, 1), size, np.inf, 0.025))
        guess = shares_of(weights[rows]) @ split.outcomes[arm][rows]
        room[:, at] = np.maximum((least + span * ends - guess) * [-1, 1], 0)
    return carried(jacobian @ pulls, *room)


def _share(sample: Sample, split: Split, group: int, rows: Array) -> float:
    weights = sample.weighted(split.counts)
    return float(weights[rows].sum() / weights[sample.groups[group]].sum())


def described(sample: Sample, split: Split, lacks: Sequence[Unsupported]) -> Iterator[Diagnostic]:
    found = []
    for group, arm, rows, setting in lacks:
        count = int(split.counts[rows] @ (sample.arm[rows] == arm))
        wording = "{group} has " + ("only {rows} row(s)" if count else "no row")
        wording += " with {where} among the {percent:.2g}% of its rows {setting}"
        about = {"group": sample.names.contrast.labels[group], "where": sample.names.where(arm)}
        percent = 100 * _share(sample, split, group, rows)
        found.append(
            note("lacking", wording, **about, rows=count, percent=percent, setting=setting)
        )
    if found:
        yield note("unsupported_rows", _widened, settings=found)


def _widened(settings: list[Diagnostic]) -> str:
    more = f"; and {len(settings) - _LISTED:,} more" if len(settings) > _LISTED else ""
    return (
        f"{'; '.join(map(str, settings[:_LISTED]))}{more}. The intervals are widened to allow for "
        "whatever outcome such rows might have, and only images of that kind would narrow them."
    )


class _Tail(NamedTuple):
    """The rows of a group whose value lies below ``edge``."""

    edge: float
    rows: Array
    burden: float


def _lacking(
    sample: Sample, split: Split, group: int, arm: int, scanned: list[int]
) -> Iterator[tuple[str, _Tail]]:
    """The tails of single covariates that lack the arm; if none does, that of its probability."""
    rows = sample.groups[group]
    weights = sample.weighted(split.counts)[rows]
    own = np.flatnonzero((sample.arm[rows] == arm) & (weights > 0))
    worst_tail = partial(_worst_tail, own, sample.counts[rows][own].astype(np.intp), weights)
    matrix = sample.covariates
    named = False
    for j in scanned:
        values = matrix.columns[rows, j].copy()
        for sign in (1, -1):
            if tail := worst_tail(sign * values):
                named = True
                yield _where(matrix.names[j], values, matrix.shift[j], sign, tail.edge), tail
    if named:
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
        burdens[0] = max(burdens[0], _LOCAL_BURDEN)
    at = burdens.argmax()
    if burdens[at] < _LOCAL_BURDEN:
        return None
    return _Tail(edges[at], values < edges[at], burdens[at])


def _where(name: str, values: Array, shift: float, sign: int, edge: float) -> str:
    levels = np.unique(values[sign * values < edge])
    if len(levels) > 1:
        return f"where {name} {'<' if sign > 0 else '>'} {sign * edge + shift:.4g}"
    return f"where {f'({name})' if ' > ' in name else name} = {levels[0] + shift:.4g}"
