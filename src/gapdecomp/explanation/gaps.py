"""What is tested: gaps between groups, their parts, and changes between models.

Each kind is a family of tests, whose intervals are simultaneous by Bonferroni's method.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.explanation.labels import Truth
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inference.rates import EVERY_IMAGE, Rate
from gapdecomp.inference.simultaneous import Calibration

PREVALENCE, WITHIN, SELECTION, COMPOSITION = "prevalence", "within", "selection", "composition"
NO_ANSWER = Rate("no_answer", "no-answer rate", (), EVERY_IMAGE, better=-1)
AUC = Rate("auc", "AUC", (), EVERY_IMAGE)
CALIBRATION = Rate("calibration", "calibration", (), EVERY_IMAGE, better=0)
ABSOLUTE_ERROR = Rate("absolute_error", "absolute error", (), EVERY_IMAGE, better=-1)
BIAS = Rate("bias", "bias", (), EVERY_IMAGE, better=0)
HEADLINES = (AUC, rates.ACCURACY, ABSOLUTE_ERROR)  # the first that there is sums a model up
_BATCH = 256  # estimates whose intervals are computed at once

Interval: TypeAlias = tuple[float, float]
Confusions: TypeAlias = dict[tuple[str, Any], dict[Any, rates.GroupMeans]]  # by model and class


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

    @property
    def sums_up(self) -> bool:
        return self.overall and self.rate in HEADLINES

    @property
    def bounded(self) -> bool:
        """Whether it lies between 0 and 1."""
        return self.rate not in (CALIBRATION, ABSOLUTE_ERROR, BIAS)

    def flags(self, true: Array, predicted: Array) -> tuple[Array, Array]:
        """1 for the rows of the numerator, and True for those of the denominator."""
        code = true if self.overall else self.code
        return self.rate.flags(rates.confusion(true == code, predicted == code))


def class_rates(truth: Truth) -> Iterator[ClassRate]:
    """Each of ``RATES`` for each class, and last accuracy, which can hide them all."""
    for place, rate in enumerate(rates.RATES):
        # Of two classes, the images without one are those with the other.
        mirrored = not truth.binary and truth.two_sided and rate.among != rates.WITH_CLASS
        tested = rate.given_truth and not mirrored
        repeats = tested and any(rate.among == other.among for other in rates.RATES[:place])
        yield from (ClassRate(rate, *own, tested, repeats) for own in truth.classes.items())
    yield ClassRate(rates.ACCURACY)


class Marginal(NamedTuple):
    """One term of some ``Estimates``. All the pairs of groups are too many for one matrix."""

    value: float
    error: float
    df: float
    guard: Guard
    curvature: float = 0.0

    @classmethod
    def each(cls, estimates: Estimates) -> list[Marginal]:
        guards = (estimates.guards.get(name, Guard()) for name in estimates.names)
        numbers = (own.tolist() for own in (estimates.values, estimates.errors, estimates.dfs))
        curvature = np.broadcast_to(estimates.curvature, len(estimates.names)).tolist()
        return list(map(cls, *numbers, guards, curvature))

    @property
    def expected_variance(self) -> float:
        """In a new sample of this size, where a rate that was seen to be zero need not be."""
        variance = self.error**2
        for coefficient, seen, size in self.guard.rare:
            likely = (seen * size + 1) / (size + 2)
            variance += coefficient**2 * (likely * (1 - likely) - seen * (1 - seen)) / size
        return variance

    def guarded(self, guard: Guard) -> Marginal:
        return self._replace(guard=guard)


def batches(terms: Sequence[Marginal]) -> Iterator[Estimates]:
    for start in range(0, len(terms), _BATCH):
        values, errors, dfs, guards, curvature = zip(*terms[start : start + _BATCH], strict=True)
        named = {str(at): guard for at, guard in enumerate(guards)}
        covariance = np.diag(np.square(errors))
        yield Estimates(
            tuple(named),
            np.array(values),
            covariance,
            np.array(dfs),
            guards=named,
            curvature=np.array(curvature),
        )


def intervals(terms: Sequence[Marginal], level: float) -> list[Interval]:
    ends = (np.transpose(batch.intervals(level)).tolist() for batch in batches(terms))
    return [(low, high) for own in ends for low, high in own]


@dataclass(frozen=True, eq=False)
class Difference:
    """A difference in one model's ``measure``, between two sides with these ``counts`` of rows."""

    model: str
    measure: ClassRate
    estimate: Marginal
    counts: tuple[int, int]

    @property
    def value(self) -> float:
        return self.estimate.value


@dataclass(frozen=True, eq=False)
class Gap(Difference):
    """A group's rate minus that of the group ``versus``. Groups are given by their codes."""

    group: int
    versus: int

    @property
    def pair(self) -> tuple[str, int, int]:
        return self.model, self.group, self.versus

    @property
    def sides(self) -> tuple[int, int]:
        """The group that is served worse, and the one that is served better."""
        harmed = (self.measure.rate.better or 1) * self.value < 0
        return (self.group, self.versus) if harmed else (self.versus, self.group)


@dataclass(frozen=True, eq=False)
class Cause(Gap):
    """A part of a gap in accuracy or, for ``COMPOSITION``, in recall."""

    term: str


@dataclass(frozen=True, eq=False)
class GapChange(Gap):
    """A gap in ``model`` minus the same gap in ``first``."""

    first: str
    before: float
    moves: tuple[Marginal, Marginal]  # the change in the group's own rate, and in that of versus

    def levels_down(self, level: float) -> bool:
        better = self.measure.rate.better
        ahead = self.moves[0 if better * self.before > 0 else 1]
        lost = max(better * end for end in intervals([ahead], level)[0]) < 0
        gain = better * sum(move.value for move in self.moves)
        return rates.levels_down(
            self.before, self.before + self.value, ahead_lost=lost, net_gain=gain
        )


@dataclass(frozen=True, eq=False)
class RateChange(Difference):
    """A group's rate in ``model`` minus that in the first model. Of None, it is everyone's."""

    group: int | None
    before: float


Member = TypeVar("Member", bound=Difference)


class Bonferroni(Generic[Member]):
    """A family of tests, which share out the misses that their intervals really make.

    Those are counted for independent rows. With clusters, the stated misses are shared out.
    """

    def __init__(self, members: Sequence[Member], clustered: bool = False) -> None:
        self.members = members
        self.count = sum(not member.measure.repeats for member in members)
        self._terms = [member.estimate for member in members]
        self._clustered = clustered

    @cached_property
    def _calibration(self) -> Calibration:
        tests = [m.estimate for m in self.members if not (m.measure.repeats or self._clustered)]
        return Calibration(np.array([own.error for own in tests]), [own.guard for own in tests])

    def each(self, level: float) -> float:
        """The confidence that each interval needs for all to hold together at ``level``."""
        return max(1 - self._calibration.stated((1 - level) / max(1, self.count)), level)

    def intervals(self, level: float) -> dict[Difference, Interval]:
        return dict(zip(self.members, intervals(self._terms, self.each(level)), strict=True))

    @cached_property
    def p_values(self) -> dict[Difference, tuple[float, float]]:
        """Each member's own, and that adjusted for the family."""
        own = np.concatenate([[], *(batch.p_values for batch in batches(self._terms))])
        adjusted = np.clip(self.count * self._calibration.real(own), own, 1)
        return dict(zip(self.members, zip(own, adjusted, strict=True), strict=True))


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
    model, group, versus = accuracy.pair
    for term, estimates in found.items():
        [estimate] = Marginal.each(estimates.select([term]))
        yield Cause(model, accuracy.measure, estimate, accuracy.counts, group, versus, term)
