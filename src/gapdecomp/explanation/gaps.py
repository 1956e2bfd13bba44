"""The gaps that findings rest on: in rates, in the parts of accuracy, and between models.

Each of those three is a family of tests, whose intervals are simultaneous by Bonferroni's method.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.explanation.labels import Evaluation, Truth
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inference.rates import GroupMeans, Rate
from gapdecomp.inference.simultaneous import Calibration, collect

PREVALENCE, WITHIN, SELECTION, COMPOSITION = "prevalence", "within", "selection", "composition"
_BATCH = 256  # estimates whose intervals are computed at once


class ClassRate(NamedTuple):
    """A rate of one class, given by its code and level; or of no one class, as accuracy is."""

    rate: Rate
    code: int | None = None
    level: Any = ""
    tested: bool = True  # not if it moves with the mix of classes alone
    repeats: bool = False  # the complement of an earlier rate is the same test, and says the same

    @property
    def overall(self) -> bool:
        return self.code is None

    def flags(self, true: Array, predicted: Array) -> tuple[Array, Array]:
        """1 for the rows of the numerator, and True for those of the denominator."""
        code = true if self.overall else self.code
        return self.rate.flags(rates.confusion(true == code, predicted == code))


def class_rates(truth: Truth) -> Iterator[ClassRate]:
    """Each of ``RATES`` for each class, and last accuracy, which can hide them all."""
    for place, rate in enumerate(rates.RATES):
        # Among many classes, the images without one are a mix of the others.
        tested = rate.among == rates.WITH_CLASS or (rate.given_truth and truth.binary)
        repeats = tested and any(rate.among == other.among for other in rates.RATES[:place])
        yield from (ClassRate(rate, *own, tested, repeats) for own in truth.classes.items())
    yield ClassRate(rates.ACCURACY)


Rates: TypeAlias = dict[str, dict[ClassRate, GroupMeans]]  # by model
Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Gap:
    """In one model, a group's rate minus that of the group ``versus``. Groups are given by code."""

    model: str
    group: int
    versus: int
    measure: ClassRate
    estimate: Estimates  # of one term

    @property
    def value(self) -> float:
        return float(self.estimate.values[0])

    @property
    def pair(self) -> tuple[str, int, int]:
        return self.model, self.group, self.versus

    @property
    def sides(self) -> tuple[int, int]:
        """The group that is served worse, and the one that is served better."""
        harmed = self.measure.rate.better * self.value < 0
        return (self.group, self.versus) if harmed else (self.versus, self.group)


@dataclass(frozen=True, eq=False)
class Cause(Gap):
    """A part of a gap in accuracy or, for ``COMPOSITION``, in recall."""

    term: str
    slack: float  # how much of it may belong to another part, as classes were pooled


@dataclass(frozen=True, eq=False)
class GapChange(Gap):
    """A gap in ``model`` minus the same gap in ``first``, on the same images."""

    first: str
    before: float
    moves: Estimates  # the change in the group's own rate, and in that of ``versus``

    def levels_down(self, level: float) -> bool:
        better = self.measure.rate.better
        ahead = 0 if better * self.before > 0 else 1
        lost = (better * np.array(self.moves.intervals(level))[:, ahead]).max() < 0
        gain = better * self.moves.values.sum()
        return rates.levels_down(
            self.before, self.before + self.value, ahead_lost=lost, net_gain=gain
        )


AnyGap = TypeVar("AnyGap", bound=Gap)


class Bonferroni:
    """A family of tests, which share out the misses that their intervals really make."""

    def __init__(self, family: Sequence[Gap]) -> None:
        tests = [gap.estimate for gap in family if not gap.measure.repeats]
        guards = [own.guards.get(own.names[0], Guard()) for own in tests]
        self.count = len(tests)
        self._calibration = Calibration(np.array([own.errors[0] for own in tests]), guards)

    def each(self, level: float) -> float:
        """The confidence that each interval needs for all to hold together at ``level``."""
        return max(1 - self._calibration.stated((1 - level) / max(1, self.count)), level)

    def adjusted(self, p_values: Array) -> Array:
        return np.asarray(np.clip(self.count * self._calibration.real(p_values), p_values, 1))


def intervals(gaps: Sequence[Gap], level: float) -> dict[Gap, Interval]:
    ends = (np.transpose(batch.intervals(level)).tolist() for batch in _batches(gaps))
    return dict(zip(gaps, ((low, high) for own in ends for low, high in own), strict=True))


def p_values(gaps: Sequence[Gap]) -> Array:
    return np.concatenate([[], *(batch.p_values for batch in _batches(gaps))])


def _batches(gaps: Sequence[Gap]) -> Iterator[Estimates]:
    """Thousands of classes give too many gaps to take one by one, or in one covariance matrix."""
    for start in range(0, len(gaps), _BATCH):
        yield collect({str(i): gap.estimate for i, gap in enumerate(gaps[start : start + _BATCH])})


def measure_rates(task: Evaluation) -> Rates:
    return {
        model: {
            measure: GroupMeans.of(task.rows, *measure.flags(task.true, predicted))
            for measure in class_rates(task.truth)
        }
        for model, predicted in zip(task.models, map(task.predicted, task.models), strict=True)
    }


def rate_gaps(by_model: Rates, groups: Sequence[int], versus: int) -> Iterator[Gap]:
    """Those that have an error, for which both groups need two rows or clusters."""
    for model, own in by_model.items():
        for measure, means in own.items():
            if measure.tested:
                found = means.gaps(groups, versus)
                for at in np.flatnonzero(~np.isnan(found.errors)).tolist():
                    yield Gap(model, groups[at], versus, measure, found.select([found.names[at]]))


def causes(accuracy: Gap, fit: Fit) -> Iterator[Cause]:
    """The class mix, the errors within classes, selection, and any settings' composition."""
    terms = fit.estimates.select(fit.terms)
    inside = terms.select([term for term in ("baseline", "effect") if term in terms.names])
    within = inside.derive(lambda given: {WITHIN: np.sum(list(given.values()), axis=0)})
    found = {
        PREVALENCE: terms,
        WITHIN: within.guarded({WITHIN: Guard(terms.guards.get("total", Guard()).rates)}),
    }
    if terms.select([SELECTION]).errors[0] > 0:
        found[SELECTION] = terms
    if (split := fit.by_setting.value) is not None:
        found[COMPOSITION] = split.terms
    for term, estimates in found.items():
        slack = fit.names.unmatched if term in (PREVALENCE, WITHIN) else 0.0
        yield Cause(
            *accuracy.pair, accuracy.measure, estimates.select([term]).without_rows(), term, slack
        )


def gap_changes(task: Evaluation, gaps: Sequence[Gap]) -> Iterator[GapChange]:
    """For every pair of models. A tested rate's denominator is the same rows in both."""
    alike: dict[tuple[str, ClassRate, int], list[Gap]] = {}
    for gap in gaps:
        alike.setdefault((gap.model, gap.measure, gap.versus), []).append(gap)
    for first, model in combinations(task.models, 2):
        for (own, measure, versus), before in alike.items():
            if own == first:
                yield from _changes(task, before, model, measure, versus)


def _changes(
    task: Evaluation, before: list[Gap], model: str, measure: ClassRate, versus: int
) -> Iterator[GapChange]:
    """A change is the share of rows gained less the share lost, and either may rest on few rows."""
    old, among = measure.flags(task.true, task.predicted(before[0].model))
    change = measure.flags(task.true, task.predicted(model))[0] - old
    means, gained, lost = (
        GroupMeans.of(task.rows, values * 1.0, among) for values in (change, change > 0, change < 0)
    )

    def within(group: int, sign: int = 1) -> tuple[Proportion, ...]:
        return gained.proportion(group, sign), lost.proportion(group, -sign)

    found = means.gaps([gap.group for gap in before], versus, rates=False)
    for gap, name in zip(before, found.names, strict=True):
        at = [gap.group, versus]
        estimate = found.select([name]).guarded(
            {name: Guard(within(gap.group) + within(versus, -1), -2, 2)}
        )
        moves = Estimates(
            (name, str(versus)),
            means.values[at],
            np.diag(means.variances[at]),
            means.dfs[at],
            guards={str(group): Guard(within(group), -1, 1) for group in at},
        )
        yield GapChange(model, gap.group, versus, measure, estimate, gap.model, gap.value, moves)
