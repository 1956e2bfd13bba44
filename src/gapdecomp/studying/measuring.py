"""Training on every draw, and estimates whose errors carry each image's two parts.

An image is tested by every classifier that trained on nothing from its cluster, and it trains some
of the others. Splits reuse the same images, so they are not independent. Each image has one
influence value instead: its influence as a test image, plus its influence on every classifier that
it trained. The squares of those carry the sample, the training images, and the luck of the splits.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.decomposition import score
from gapdecomp.decomposition.score import FOCAL, REFERENCE, Key, by_cell, gap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import linearise
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inference.rates import ACCURACY, WITH_CLASS, GroupMeans, Linearised
from gapdecomp.inputs.rows import Rows
from gapdecomp.studying.planning import MEMBER, Plan
from gapdecomp.training.balancing import DESIGNS
from gapdecomp.training.comparison_result import compared_rates, terms_of
from gapdecomp.training.probe import Probe

BASELINE = "random"
BOTH_RECALLS = "both_recalls"  # their sum
_TOLERANCE = 1e-5  # of a probe's fit, whose residuals must be exact enough to leave an image out


class Trial(NamedTuple):
    """One construct's terms under one model: by design, and their changes from the baseline."""

    levels: dict[str, Estimates]
    changes: dict[str, Estimates]
    kinds: list[str]
    shares: Array  # of each group's images, by group and kind
    recalls: Array  # of the baseline, by group and kind


@dataclass(frozen=True, eq=False)
class Tester:
    """A stratum is one group's images of one kind, or without the class. ``x`` has the vectors."""

    plan: Plan
    x: Array

    def trial(self) -> Trial:
        outcomes = {design: self.outcomes(design) for design in self.plan.parts}
        levels = {design: self.estimates(*own) for design, own in outcomes.items()}
        changes = {name: own - levels[BASELINE] for name, own in levels.items() if name != BASELINE}
        counts, right = (
            np.bincount(self._strata.group, own).reshape(2, -1)
            for own in (None, outcomes[BASELINE][0])
        )
        return Trial(
            {name: own.without_rows() for name, own in levels.items()},
            {name: own.without_rows() for name, own in changes.items()},
            self.plan.kinds,
            shares=counts[:, 1:] / counts.sum(axis=1, keepdims=True),
            recalls=(right / counts)[:, 1:],
        )

    @cached_property
    def _arms(self) -> range:
        return range(len(self.plan.kinds) + 1)

    @cached_property
    def _strata(self) -> Rows:
        """The rows, with strata for their groups."""
        rows = self.plan.rows
        codes = rows.group * len(self._arms) + self.plan.kind
        assert rows.groups is not None
        strata = replace(rows.groups, codes=codes, levels=pd.RangeIndex(2 * len(self._arms)))
        return replace(rows, groups=strata)

    def outcomes(self, design: str) -> tuple[Array, Array]:
        """The share of its tests that each image passed; and its influence in training.

        That is by stratum and image: how far training on the image moved the stratum's accuracy.
        """
        rows, strata = self.plan.rows, self._strata.group
        member, units, sizes = rows[MEMBER], rows.keys.units, np.bincount(strata)
        draws = list(self.plan.draws(design))
        tested = np.array([~np.isin(units, units[drawn]) for drawn in draws])
        correct, moved = np.zeros(len(rows)), np.zeros((len(sizes), len(rows)))
        for drawn, weights in zip(draws, tested / tested.sum(axis=0), strict=True):
            train = self.x[drawn]
            probe = Probe.fit(train, member[drawn], _TOLERANCE)
            scores = probe.scores(self.x)
            correct += weights * ((scores > 0) == member)
            # A stratum's accuracy moves with the scores of its images that are near the cut.
            slopes = (2 * member - 1) * weights * _near_zero(scores, strata) / sizes[strata]
            places = (strata, np.arange(len(rows)))
            sums = sparse.csr_array((slopes.astype(self.x.dtype), places)) @ self.x
            moved[:, drawn] += probe.moves(train, member[drawn], sums, np.bincount(strata, slopes))
        uses = np.bincount(np.concatenate(draws), minlength=len(rows))
        return np.clip(correct, 0, 1), self._influence(design, moved, uses)

    def _influence(self, design: str, moved: Array, uses: Array) -> Array:
        """A design takes a set number from each part, so an image counts only against the others.

        But it also helps to set those numbers, which follow the table's counts.
        """
        rows = self.plan.rows
        member = rows[MEMBER].astype(np.intp)
        influence = moved.copy()
        for part in self.plan.parts[design]:
            shares = uses[part.rows] / max(uses[part.rows].sum(), 1)
            influence[:, part.rows] -= np.outer(moved[:, part.rows].sum(axis=1), shares)
        equal_prevalence, _ = DESIGNS[design]
        for codes in (rows.group, member) if equal_prevalence else (2 * rows.group + member,):
            for inside in (codes == code for code in np.unique(codes)):
                on_log_share = inside / inside.sum() - 1 / len(rows)
                influence += np.outer(moved[:, inside].sum(axis=1), on_log_share)
        return influence

    def estimates(self, correct: Array, training: Array) -> Estimates:
        """Every term, as a function of the strata's accuracies and their shares of each group."""
        rows, strata = self.plan.rows, self._strata.group
        everyone = np.ones(len(rows), bool)
        accuracy = Linearised.of(self._strata, correct, everyone)
        means = {}
        for stratum in range(len(training)):
            group, arm = divmod(stratum, len(self._arms))
            inside = strata == stratum
            share = Linearised.of(rows, 1.0 * inside, rows.group == group)
            on_share = np.bincount(share.at, share.influence, len(rows))
            on_accuracy = accuracy.influence * inside + training[stratum]
            means[Key("accuracy", group, arm)] = accuracy.means[stratum], on_accuracy
            means[Key("share", group, arm)] = share.means[group], on_share
        values, by_row = map(np.array, zip(*means.values(), strict=True))
        (df,) = GroupMeans.of(rows, correct, rows[MEMBER] == 1).gaps([FOCAL], REFERENCE).dfs
        inputs = Estimates.of_rows(list(means), values, by_row, rows.keys, float(df))
        names, _, jacobian = linearise(self._terms, inputs.names, values)
        guards = {}
        for name, slopes in zip(names, jacobian[:, ::2], strict=True):
            rates = map(Proportion, slopes, accuracy.means, np.bincount(strata))
            low = 0 if name == ACCURACY.name or name.endswith(("_focal", "_reference")) else -np.inf
            guards[name] = Guard(tuple(rates), low, np.inf if low else 1)
        return inputs.derive(self._terms).compacted().guarded(guards)

    def _terms(self, means: Mapping[str, Array]) -> dict[str, Array]:
        share, accuracy = (by_cell(means, name, self._arms) for name in ("share", "accuracy"))
        sizes = np.bincount(self.plan.rows.group)[:, None]
        prevalence = share[:, 1:].sum(axis=1)
        mix = share[:, 1:] / prevalence[:, None]
        without, recall = accuracy[:, 0], (mix * accuracy[:, 1:]).sum(axis=1)
        overall = (share * accuracy).sum(axis=1)
        terms = {ACCURACY.name: np.average(overall, axis=0, weights=sizes[:, 0])}
        for rate in compared_rates():
            right = recall if rate.among == WITH_CLASS else without
            own = right if rate.better > 0 else 1 - right
            terms |= zip(terms_of(rate), (own[FOCAL], own[REFERENCE], gap(own)), strict=True)
        terms[BOTH_RECALLS] = recall.sum(axis=0)
        # Kitagawa's split of the recall gap, as in ``by_setting``.
        terms["composition"] = (gap(mix) * accuracy[:, 1:].mean(axis=0)).sum(axis=0)
        terms["within"] = gap(recall) - terms["composition"]
        # With the kind as the one setting, the other images would have the class in the pooled mix.
        weights = sizes * prevalence * (1 - prevalence)
        pooled = (mix * weights[:, None]).sum(axis=0) / weights.sum(axis=0)
        treated = prevalence * recall + (1 - prevalence) * (pooled * accuracy[:, 1:]).sum(axis=1)
        potential = np.stack([without, treated], axis=1)
        arms = np.stack([1 - prevalence, prevalence], axis=1)
        observed = arms * np.stack([without, recall], axis=1)
        return terms | score.two_arm_terms(arms, observed, potential)


def _near_zero(scores: Array, strata: Array) -> Array:
    """Each score's normal kernel at zero, with Scott's bandwidth for its stratum."""
    sizes = np.bincount(strata)
    deviations = scores - (np.bincount(strata, scores) / sizes)[strata]
    spread = np.sqrt(np.bincount(strata, deviations**2) / sizes)
    width = np.maximum(spread * sizes**-0.2, 1e-3)[strata]
    kernel = np.exp(-0.5 * (scores / width) ** 2) / (width * np.sqrt(2 * np.pi))
    return np.where(kernel > 1e-12, kernel, 0)  # subnormal numbers would be slow to multiply
