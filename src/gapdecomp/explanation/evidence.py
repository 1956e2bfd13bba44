"""Everything that an explanation found: what is shown, what matters most, and its name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups import GroupDecompositions
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.gaps import Bonferroni, ClassRate, Difference, Gap, Member
from gapdecomp.explanation.labels import MULTILABEL, Truth
from gapdecomp.explanation.trials import TriedThresholds
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rates import ACCURACY, WITH_CLASS, GroupMeans, Rate
from gapdecomp.inputs import arguments
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.results.blocks import Thumbnails
from gapdecomp.results.groups import Parts

MARGIN = 0.02
GAP, UNSETTLED, EQUIVALENT = "gap", "unsettled", "equivalent"
MINOR = 0.25  # a gap under this share of the largest is no equal part of the story
_POWER = 0.8  # the chance that the images asked for do settle it

Confusions: TypeAlias = dict[tuple[str, Any], dict[Any, GroupMeans]]  # by model and class


@dataclass(frozen=True, eq=False)
class Evidence:
    """As it reads at the confidence ``level``. It holds none of the table's columns."""

    truth: Truth
    groups: list[Any]
    labels: list[str]  # of the groups, in a sentence
    reference: int
    rates: dict[str, dict[ClassRate, GroupMeans]]  # by model
    tests: Bonferroni[Gap]
    changes: Bonferroni[kinds.GapChange]
    moves: Bonferroni[kinds.RateChange]
    parts: Bonferroni[Gap]
    decompositions: Parts[GroupDecompositions]  # by model
    confusions: Confusions | None  # None from release 0.2.0, which also compared fewer pairs
    stacked: bool = False  # whether each model has rows of its own
    in_order: bool = True  # whether the first model is first for a reason
    untested: dict[str, float] = field(default_factory=dict)  # the shares that differ most
    margin: float = MARGIN
    threshold: float | None = None  # if the scores were cut at one that nobody chose
    trials: Sequence[TriedThresholds] = ()
    repairs: RepairComparison | None = None
    searched: bool = False  # whether there were vectors or captions to search for settings
    discoveries: dict[Gap, Discovery] = field(default_factory=dict)
    # By gap, and by the name of a setting or else None.
    galleries: dict[tuple[Gap, str | None], list[Thumbnails]] = field(default_factory=dict)
    level: float = 0.95

    def at(self, level: float) -> Self:
        arguments.number(level, "level", 0, 1)
        return self if level == self.level else replace(self, level=level)

    def limits(self, model: str, measure: ClassRate, level: float) -> tuple[Array, Array]:
        """Each group's interval: Wilson's for a share of its rows."""
        means = self.rates[model][measure]
        own = means if measure.is_share else means.estimates(rates=measure.bounded)
        return own.intervals(level)

    def shown_parts(self, gap: Gap) -> dict[Rate, Gap]:
        return {own.rate: own for own in self.parts if own.pair == gap.pair and self.shown(own)}

    def fit_of(self, gap: Gap) -> Fit:
        return self.decompositions.fitted[gap.model][self.groups[gap.group]].fit

    @cached_property
    def intervals(self) -> dict[Difference, tuple[float, float]]:
        found: dict[Difference, tuple[float, float]] = {}
        for own in (self.tests, self.parts, self.changes, self.moves):
            found |= zip(own, kinds.intervals(own.terms, own.each(self.level)), strict=True)
        return found

    def shown(self, one: Difference) -> bool:
        """Whether it differs from zero."""
        low, high = self.intervals[one]
        return low * high > 0

    def room(self, one: Difference) -> float:
        """The largest size that its interval allows."""
        return max(map(abs, self.intervals[one]))

    def unit(self, measure: ClassRate) -> float:
        """What margins and limits are shares of: for a quantity, the first model's mean error."""
        if measure.bounded:
            return 1.0
        errors = next(iter(self.rates.values()))[ClassRate(kinds.ABSOLUTE_ERROR)]
        return float(np.nansum(errors.values * errors.counts) / errors.counts.sum()) or 1.0

    def margin_of(self, one: Difference) -> float:
        return self.margin * self.unit(one.measure)

    def outcome(self, one: Difference) -> str:
        """A difference within the margin counts as none, however sure it is."""
        if self.room(one) <= self.margin_of(one):
            return EQUIVALENT
        return GAP if self.shown(one) and abs(one.value) > self.margin_of(one) else UNSETTLED

    def having(self, outcome: str, among: Iterable[Member]) -> list[Member]:
        return [one for one in among if self.outcome(one) == outcome]

    @cached_property
    def status(self) -> str:
        outcomes = set(map(self.outcome, self.gaps))
        if GAP in outcomes:
            return GAP
        doubts = self.confusions is None or self.lacking or self.unevenly_tested(self.margin)
        return UNSETTLED if doubts or UNSETTLED in outcomes else EQUIVALENT

    def unevenly_tested(self, limit: float) -> bool:
        """Whether the untested labels could hide a gap or a drop past ``limit``."""
        return bool(self.untested and np.ptp(list(self.untested.values())) > limit)

    @cached_property
    def lacking(self) -> list[tuple[ClassRate, int]]:
        """The measure and the group, wherever it has too few rows to be compared."""
        every = (one for own in self.rates.values() for one in own.items() if one[0].tested)
        return [(m, k) for m, means in every for k, units in enumerate(means.units) if units < 2]

    @cached_property
    def weights(self) -> dict[Gap, float]:
        """How much each gap matters: its size, less what luck would give the largest of its kind.

        So a large gap in a few images outweighs a small sure one, and the luckiest of a thousand
        classes does not. Of two classes, accuracy only sums up their rates and their mix. A
        gap in getting no answer counts double, since the other rates repeat it.
        """
        found = {}
        heaviest: dict[Any, float] = {}
        rates = dict.fromkeys(gap.rate for gap in self.tests)
        for rate in sorted(rates, key=lambda rate: rate == ACCURACY):
            gaps = [gap for gap in self.tests if gap.rate == rate]
            ends = kinds.intervals([gap.estimate for gap in gaps], len(gaps) / (len(gaps) + 1))
            for gap, (low, high) in zip(gaps, ends, strict=True):
                weight = max(low, -high, 0) / self.unit(gap.measure)
                if rate == ACCURACY and self.truth.two_sided:
                    weight = min(weight, heaviest.get(gap.pair, 1))
                found[gap] = weight * (2 if rate == kinds.NO_ANSWER else 1)
                heaviest[gap.pair] = max(found[gap], heaviest.get(gap.pair, 0))
        return found

    @cached_property
    def gaps(self) -> list[Gap]:
        """Every gap, the weightiest first. Of those with no weight, the least settled are."""
        weights = self.weights
        return sorted(weights, key=lambda g: (-weights[g], not weights[g] and -self.doubt(g)))

    def doubt(self, gap: Gap) -> float:
        return self.room(gap) / self.margin_of(gap)

    @cached_property
    def stories(self) -> list[list[Gap]]:
        """By model and pair of groups: the gaps shown, and the weightiest if it may matter."""
        first = self.gaps[0]
        by_pair = {first.pair: [first]} if self.weights[first] > self.margin else {}
        for gap in self.having(GAP, self.gaps[len(by_pair) :]):
            by_pair.setdefault(gap.pair, []).append(gap)
        return list(by_pair.values())

    @cached_property
    def leading(self) -> list[Gap]:
        """The few gaps to look behind, all on the same rows; or the one nearest to being shown."""
        told = {gap for story in self.stories for gap in story}
        gaps = [gap for gap in self.gaps if gap.rate.counted]
        nearest = sorted(gaps, key=lambda g: (g.measure.overall, -abs(g.value) / self.room(g)))
        gaps = [gap for gap in gaps if gap in told] or nearest[:1]
        if self.stacked:
            gaps = [gap for gap in gaps if gap.model == gaps[0].model]
        if self.truth.task == MULTILABEL:
            gaps = [gap for gap in gaps if gap.measure.level == gaps[0].measure.level]
        widest = {(gap.model, gap.measure, gap.sides[0]): gap for gap in reversed(gaps)}
        gaps = [gap for gap in gaps if widest[gap.model, gap.measure, gap.sides[0]] is gap]
        large = (gap for gap in gaps[1:] if abs(gap.value) >= MINOR * abs(gaps[0].value))
        return [*gaps[:1], *(gap for gap in large if not gap.measure.overall)][:3]

    def needed(self, one: Difference, distance: float, tests: int = 1) -> float:
        """The rows that each side needs for its interval to reach less far than ``distance``.

        All of ``tests`` such intervals do with the chance ``_POWER``. A larger side stays as it is.
        """
        if not distance:
            return np.inf
        tail = (1 - (self.tests if isinstance(one, Gap) else self.moves).each(self.level)) / 2
        low, high = self.intervals[one]
        fewer, more = sorted(one.counts)
        # The allowance for few events shrinks with the count itself, and the error with its root.
        plain = float(critical_value(one.estimate.df, tail)) * one.estimate.error
        for_events = fewer * max((high - low) / 2 - plain, 0) / distance
        z = -special.ndtri(tail) - special.ndtri((1 - _POWER) / tests)
        both = 2 * (z / distance) ** 2 * one.estimate.expected_variance / (1 / fewer + 1 / more)
        for_error = both if both > more else both / (2 - both / more)
        return float(max(for_error + for_events, fewer + 1))

    def to_settle(self, gap: Gap) -> float:
        """The rows that would show the gap if it is as it looks, or else that there is none."""
        size, margin = abs(gap.value), self.margin_of(gap)
        return self.needed(gap, size) if size > margin else self.needed(gap, margin, 2)

    def name(self, measure: ClassRate) -> str:
        """A rate's, in a sentence."""
        if not measure.overall:
            link = "of" if measure.rate.among == WITH_CLASS else "for"
            return f"{noun(measure.rate)} {link} {self.truth.label(measure.level)}"
        if self.truth.task == MULTILABEL and measure.rate != kinds.NO_ANSWER:
            return f"the mean {measure.rate.label} over the labels"
        return noun(measure.rate)

    def model(self, model: str) -> str:
        """What a sentence starts with, if there are several models."""
        return f"{model}: " if len(self.rates) > 1 else ""

    def which(self, gap: Gap) -> str:
        between = f" between {self.labels[gap.group]} and {self.labels[gap.versus]}"
        return f"the gap in {self.name(gap.measure)}{between * (len(self.groups) > 2)}"

    def figure(self, measure: ClassRate, value: float) -> str:
        """A group's own value."""
        return f"{value:.1%}" if measure.is_share else self.number(measure, value)

    def number(self, measure: ClassRate, value: float) -> str:
        """A difference, without its unit. A quantity has three digits of the mean error."""
        digits = 3 if measure.bounded else max(0, 2 - int(np.floor(np.log10(self.unit(measure)))))
        text = f"{100 * value:z.1f}" if measure.is_share else f"{value:z,.{digits}f}"
        return text.replace("-", "\N{MINUS SIGN}")

    def size(self, measure: ClassRate, value: float) -> str:
        return self.number(measure, abs(value)) + " points" * measure.is_share

    def amount(self, one: Difference) -> str:
        """Its size, with the interval of that size: a negative limit is the other way round."""
        ends = sorted(end * (np.sign(one.value) or 1) for end in self.intervals[one])
        span = " to ".join(self.number(one.measure, end) for end in ends)
        return f"{self.size(one.measure, one.value)} ({100 * self.level:g}% interval {span})"


def noun(rate: Rate) -> str:
    return rate.label if rate.counted and not rate.label.endswith(" rate") else f"the {rate.label}"


def rounded_up(count: float) -> float:
    """To two digits, since it is only a plan."""
    step = 10 ** max(0, np.floor(np.log10(count)) - 1)
    return float(np.ceil(count / step) * step) if np.isfinite(count) else count
