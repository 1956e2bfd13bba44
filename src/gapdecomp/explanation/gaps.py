"""What is tested: gaps between groups, their parts, and changes between models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.explanation.labels import Truth
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard
from gapdecomp.inference.rates import EVERY_IMAGE, Rate
from gapdecomp.inference.simultaneous import Calibration

NO_ANSWER = Rate("no_answer", "no-answer rate", (), EVERY_IMAGE, better=-1)
AUC = Rate("auc", "AUC", (), EVERY_IMAGE)
CALIBRATION = Rate("calibration", "calibration", (), EVERY_IMAGE, better=0)
ABSOLUTE_ERROR = Rate("absolute_error", "absolute error", (), EVERY_IMAGE, better=-1)
BIAS = Rate("bias", "bias", (), EVERY_IMAGE, better=0)
HEADLINES = (AUC, rates.ACCURACY, ABSOLUTE_ERROR)  # the first that there is sums a model up
# The parts of a gap in accuracy; and the part of a gap in recall that is due to given settings.
MIX = Rate("prevalence", "the mix of classes", (), EVERY_IMAGE)
WITHIN = Rate("within", "errors within classes", (), EVERY_IMAGE)
SELECTION = Rate("selection", "which images have each class (selection)", (), EVERY_IMAGE)
COMPOSITION = Rate("composition", "the mix of the settings that you gave", (), EVERY_IMAGE)
PARTS = (MIX, WITHIN, SELECTION)
_BATCH = 256  # estimates whose intervals are computed at once


class ClassRate(NamedTuple):
    """A rate of one class, given by its code and level; or of no one class, as accuracy is."""

    rate: Rate
    code: int | None = None
    level: Any = ""
    tested: bool = True  # not if it moves with the mix of classes alone, or repeats another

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

    @property
    def is_share(self) -> bool:
        return self.bounded and self.rate != AUC

    def flags(self, true: Array, predicted: Array) -> tuple[Array, Array]:
        """1 for the rows of the numerator, and True for those of the denominator."""
        code = true if self.overall else self.code
        return self.rate.flags(rates.confusion(true == code, predicted == code))


def class_rates(truth: Truth) -> Iterator[ClassRate]:
    """Each of ``RATES`` for each class, and last accuracy, which can hide them all."""
    for place, rate in enumerate(rates.RATES):
        # Of two classes, the images without one are those with the other.
        mirrored = not truth.binary and truth.two_sided and rate.among != rates.WITH_CLASS
        complement = any(rate.among == other.among for other in rates.RATES[:place])
        tested = rate.given_truth and not (mirrored or complement)
        yield from (ClassRate(rate, *own, tested) for own in truth.classes.items())
    yield ClassRate(rates.ACCURACY)


class Marginal(NamedTuple):
    """One term of some ``Estimates``. All the pairs of groups are too many for one matrix."""

    value: float
    error: float
    df: float
    guard: Guard
    curvature: float = 0.0

    @classmethod
    def each(cls, estimates: Estimates) -> list[Self]:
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


def _batches(terms: Sequence[Marginal]) -> Iterator[Estimates]:
    for start in range(0, len(terms), _BATCH):
        *numbers, guards, curvature = zip(*terms[start : start + _BATCH], strict=True)
        values, errors, dfs, bent = map(np.array, [*numbers, curvature])
        named = {str(at): guard for at, guard in enumerate(guards)}
        yield Estimates(tuple(named), values, np.diag(errors**2), dfs, guards=named, curvature=bent)


def intervals(terms: Sequence[Marginal], level: float) -> list[tuple[float, float]]:
    ends = (np.transpose(batch.intervals(level)).tolist() for batch in _batches(terms))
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

    @property
    def rate(self) -> Rate:
        return self.measure.rate

    @property
    def gain(self) -> float:
        return self.rate.better * self.value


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
        harmed = (self.rate.better or 1) * self.value < 0
        return (self.group, self.versus) if harmed else (self.versus, self.group)


@dataclass(frozen=True, eq=False)
class GapChange(Gap):
    """A gap in ``model`` minus the same gap in ``first``."""

    first: str
    before: float
    moves: tuple[Marginal, Marginal]  # the change in the group's own rate, and in that of versus

    def levels_down(self, level: float) -> bool:
        better, before = self.rate.better, self.before
        [ends] = intervals([self.moves[0 if better * before > 0 else 1]], level)
        lost = max(better * end for end in ends) < 0
        gain = better * sum(move.value for move in self.moves)
        return rates.levels_down(before, before + self.value, ahead_lost=lost, net_gain=gain)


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
        self.count = len(members)
        self.terms = [member.estimate for member in members]
        self._clustered = clustered

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members)

    @cached_property
    def _calibration(self) -> Calibration:
        tests = [] if self._clustered else self.terms
        return Calibration(np.array([own.error for own in tests]), [own.guard for own in tests])

    def each(self, level: float) -> float:
        """The confidence that each interval needs for all to hold together at ``level``."""
        return max(1 - self._calibration.stated((1 - level) / max(1, self.count)), level)

    @cached_property
    def p_values(self) -> tuple[Array, Array]:
        own = np.concatenate([[], *(batch.p_values for batch in _batches(self.terms))])
        return own, np.clip(self.count * self._calibration.real(own), own, 1)
