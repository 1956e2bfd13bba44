"""A design's classifiers measured on the test set, with errors that carry their training too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.comparing.disagreements import pulls
from gapdecomp.decomposition.fit import Assumption, Fit, fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import FOCAL, REFERENCE
from gapdecomp.diagnostics import Diagnostics, effective_count
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster, satterthwaite
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inference.rates import ACCURACY, GroupMeans, confusion
from gapdecomp.inputs.rows import Rows
from gapdecomp.training.comparison_result import compared_rates, terms_of

_OUTCOME = "correct (for one design's classifiers)"


class Measured(NamedTuple):
    """One design's classifiers, or their differences from another design's."""

    correct: Array  # by draw and image
    moves: Array  # by refit and image, how resampling the training set changed that
    components: Estimates  # of the mean over the draws
    pulls: Array  # by term and image: every term is nearly linear in who is correct


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The test set's rows, in which ``name`` is the class."""

    rows: Rows
    name: str
    seed: np.random.SeedSequence

    def measure(self, task: tuple[Array, Array]) -> tuple[Measured, Assumption | None, Diagnostics]:
        """From a design's predictions and its refits', each by classifier and image."""
        correct, refitted = ((own == self.rows[self.name]).astype(np.int8) for own in task)
        rows = self.rows.with_values(_OUTCOME, correct.mean(axis=0))
        fit = fit_rows(rows, Question(_OUTCOME, self.name), self.seed, constant_allowed=True)
        on = dict(pulls(fit))
        components = fit.estimates.select(fit.terms)
        if not fit.binary:  # a mean of classifiers is no 0/1 outcome, but may have as few errors
            guards = {term: Guard(tuple(_rates_within(fit, on[term]))) for term in fit.terms}
            components = components.guarded(guards)
        order = np.argsort(fit.table.positions)
        weights = np.array([*self._on_rates, *(on[term][order] for term in fit.terms)])
        moves = refitted - np.resize(correct, refitted.shape)
        return (
            Measured(correct, moves, components.compacted(), weights),
            fit.assumption,
            fit.diagnostics,
        )

    def level(self, own: Measured) -> Estimates:
        return self._estimates(own, self._reused(own), paired=False)

    def difference(self, own: Measured, baseline: Measured, kept: float) -> Estimates:
        """``kept`` is the share of the refits' variance that the two designs' means have."""
        change = Measured(
            own.correct - baseline.correct,
            own.moves - baseline.moves,
            own.components - baseline.components,
            own.pulls,
        )
        # However alike two designs' luck, it cancels no further than their errors differ.
        least = (np.sqrt(self._reused(own)) - np.sqrt(self._reused(baseline))) ** 2
        return self._estimates(change, np.maximum(kept * self._reused(change), least), paired=True)

    def _reused(self, own: Measured) -> Array:
        """The refits' variance, less that of images' own luck, which the test sample's has too."""
        by_term = [by_cluster(own.moves * pull, self.rows.cluster_codes) for pull in own.pulls]
        shared = [m.sum(axis=1).var(ddof=1) - m.var(axis=0, ddof=1).sum() for m in by_term]
        return np.maximum(shared, 0)

    def _estimates(self, own: Measured, reused: Array, *, paired: bool) -> Estimates:
        """Every term, with the draws' and the refits' variance added to the test sample's."""
        parts = [*self._rates(own.correct.mean(axis=0), paired), own.components]
        within = np.concatenate([part.errors for part in parts]) ** 2
        between = ((own.correct - own.correct[0]) @ own.pulls.T).var(axis=0, ddof=1)
        variances = np.array([within, between / len(own.correct), reused])
        dfs = np.concatenate([part.dfs for part in parts]), len(own.correct) - 1, len(own.moves) - 1
        return Estimates(
            tuple(name for part in parts for name in part.names),
            np.concatenate([part.values for part in parts]),
            np.diag(variances.sum(axis=0)),
            satterthwaite(variances, np.array(np.broadcast_arrays(*dfs))),
            guards={name: guard for part in parts for name, guard in part.guards.items()},
        )

    @cached_property
    def _flags(self) -> list[tuple[Array, Array, Array]]:
        """By rate: who counts if wrong, how that changes if right, and who is among its rows."""
        truth = self.rows[self.name]
        found = []
        for rate in compared_rates():
            wrong, among = rate.flags(confusion(truth, 1 - truth))
            found.append((wrong, rate.flags(confusion(truth, truth))[0] - wrong, among))
        return found

    @property
    def _on_rates(self) -> Iterator[Array]:
        """The pulls on the terms of ``_rates``."""
        yield np.full(len(self.rows), 1 / len(self.rows))
        for _, slope, among in self._flags:
            cells = (among & (self.rows.group == group) for group in (FOCAL, REFERENCE))
            focal, reference = (slope * cell / cell.sum() for cell in cells)
            yield from (focal, reference, focal - reference)

    def _rates(self, correct: Array, paired: bool) -> Iterator[Estimates]:
        """The accuracy, and each rate in both groups with its gap; or the changes in those."""
        rows = self.rows
        assert rows.groups is not None
        together = replace(rows, groups=replace(rows.groups, codes=np.zeros_like(rows.group)))
        overall = GroupMeans.of(together, correct, np.ones(len(rows), bool))
        yield _one_rate(overall, 0, ACCURACY.name, paired)
        for rate, (wrong, slope, among) in zip(compared_rates(), self._flags, strict=True):
            means = GroupMeans.of(rows, slope * correct + (0 if paired else wrong), among)
            focal, reference, gap = terms_of(rate)
            yield _one_rate(means, FOCAL, focal, paired)
            yield _one_rate(means, REFERENCE, reference, paired)
            yield means.gaps([FOCAL], REFERENCE, rates=not paired).select({str(FOCAL): gap})


def _rates_within(fit: Fit, pull: Array) -> Iterator[Proportion]:
    cells = fit.table.cells
    for cell in (cells[own] for own in cells):
        size = effective_count(np.abs(pull[cell]))
        if size:
            yield Proportion(pull[cell].sum(), fit.table.outcome[cell].mean(), size)


def _one_rate(means: GroupMeans, group: int, name: str, paired: bool) -> Estimates:
    guard = Guard((), -1, 1) if paired else Guard((means.proportion(group),), 0, 1)
    value, variance = means.values[[group]], np.diag(means.variances[[group]])
    return Estimates((name,), value, variance, means.dfs[group], guards={name: guard})
