"""Everything that an explanation found; and how that reads at one confidence level."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.gaps import (
    AUC,
    NO_ANSWER,
    Bonferroni,
    Cause,
    ClassRate,
    Confusions,
    Difference,
    Gap,
    GapChange,
    Interval,
    Member,
    RateChange,
    intervals,
)
from gapdecomp.explanation.labels import MULTILABEL, Truth
from gapdecomp.explanation.thresholds import TriedThresholds
from gapdecomp.explanation.trials import TriedRepairs
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rates import ACCURACY, WITH_CLASS, GroupMeans, Rate
from gapdecomp.inputs import arguments
from gapdecomp.results.blocks import Thumbnails, Tile
from gapdecomp.results.groups import Parts

MARGIN = 0.02
GAP, UNSETTLED, EQUIVALENT = "gap", "unsettled", "equivalent"
MINOR = 0.25  # a gap under this share of the largest is no equal part of the story
_POWER = 0.8  # the chance that the images asked for do settle it


@dataclass(frozen=True, eq=False)
class Evidence:
    """It holds none of the table's columns. Groups are given by their codes."""

    truth: Truth
    groups: list[Any]
    labels: list[str]
    reference: int
    rates: dict[str, dict[ClassRate, GroupMeans]]  # by model
    gaps: Bonferroni[Gap]
    changes: Bonferroni[GapChange]
    moves: Bonferroni[RateChange]
    causes: Bonferroni[Cause]
    decompositions: Parts[GroupDecompositions]  # by model
    confusions: Confusions | None  # None from release 0.2.0, which also compared fewer pairs
    stacked: bool = False  # whether each model has rows of its own
    in_order: bool = True  # whether the first model is first for a reason
    margin: float = MARGIN
    scale: float = 1.0  # what margins and limits are shares of: in a regression, the mean error
    threshold: float | None = None  # if the scores were cut at one that nobody chose
    trials: Sequence[TriedThresholds] = ()
    repairs: TriedRepairs | None = None
    searched: bool = False  # whether there was anything to search for settings
    discoveries: dict[Gap, Discovery] = field(default_factory=dict)
    # By gap, and by the name of a setting or else None.
    galleries: dict[tuple[Gap, str | None], list[Thumbnails]] = field(default_factory=dict)

    @property
    def tiles(self) -> list[Tile]:
        return [tile for own in self.galleries.values() for shelf in own for tile in shelf.tiles]

    def causes_of(self, gap: Gap) -> dict[str, Cause]:
        return {cause.term: cause for cause in self.causes.members if cause.pair == gap.pair}

    def fit_of(self, gap: Gap) -> Fit:
        return self.decompositions.fitted[gap.model][self.groups[gap.group]].fit

    def limits(self, model: str, measure: ClassRate, level: float) -> tuple[Array, Array]:
        """Each group's interval: Wilson's for a share of its rows."""
        means = self.rates[model][measure]
        if measure.bounded and measure.rate != AUC:
            return means.intervals(level)
        return means.estimates(rates=measure.bounded).intervals(level)

    def rate_table(self, measures: Iterable[tuple[str, ClassRate]], level: float) -> pd.DataFrame:
        """Every group's rate, for some models' measures."""
        records = []
        for model, measure in measures:
            means = self.rates[model][measure]
            numbers = means.counts, means.values, *self.limits(model, measure, level)
            for group, *own in zip(self.groups, *numbers, strict=True):
                records.append((model, group, measure.level, measure.rate.name, *own))
        names = ["model", "group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]
        return pd.DataFrame(records, columns=names)


@dataclass(frozen=True, eq=False)
class Reading:
    """What is shown at the confidence ``level``, what matters most, and the words for it."""

    evidence: Evidence
    level: float = 0.95

    def __post_init__(self) -> None:
        arguments.number(self.level, "level", 0, 1)

    @cached_property
    def intervals(self) -> dict[Difference, Interval]:
        """Simultaneous within each family."""
        own = self.evidence
        families: list[Bonferroni[Any]] = [own.gaps, own.causes, own.changes, own.moves]
        return {k: v for family in families for k, v in family.intervals(self.level).items()}

    def shown(self, one: Difference) -> bool:
        """Whether it differs from zero."""
        low, high = self.intervals[one]
        return low * high > 0

    def room(self, one: Difference) -> float:
        """The largest size that its interval allows."""
        return max(map(abs, self.intervals[one]))

    def unit(self, measure: ClassRate) -> float:
        return 1.0 if measure.bounded else self.evidence.scale

    def margin(self, one: Difference) -> float:
        return self.evidence.margin * self.unit(one.measure)

    def outcome(self, one: Difference) -> str:
        """A difference within the margin counts as none, however sure it is."""
        if self.room(one) <= self.margin(one):
            return EQUIVALENT
        return GAP if self.shown(one) and abs(one.value) > self.margin(one) else UNSETTLED

    def having(self, outcome: str, among: Iterable[Member]) -> list[Member]:
        return [one for one in among if self.outcome(one) == outcome]

    @cached_property
    def status(self) -> str:
        outcomes = set(map(self.outcome, self.gaps))
        if GAP in outcomes:
            return GAP
        complete = self.evidence.confusions is not None and not self.lacking
        return EQUIVALENT if complete and UNSETTLED not in outcomes else UNSETTLED

    @cached_property
    def lacking(self) -> list[tuple[str, ClassRate, int]]:
        """The model, the measure and the group, wherever it has too few rows to be compared."""
        return [
            (model, measure, group)
            for model, own in self.evidence.rates.items()
            for measure, means in own.items()
            if measure.tested
            for group in np.flatnonzero(means.units < 2).tolist()
        ]

    @cached_property
    def weights(self) -> dict[Gap, float]:
        """How much each gap matters: its size, less what luck would give the largest of its kind.

        So a large gap in a few images outweighs a small sure one, and the luckiest of a thousand
        classes does not. Of two classes, accuracy only sums up their rates and their mix. A
        gap in getting no answer counts double, since the other rates repeat it.
        """
        kinds: dict[Rate, list[Gap]] = {}
        for gap in self.evidence.gaps.members:
            kinds.setdefault(gap.measure.rate, []).append(gap)
        found = {}
        heaviest: dict[Any, float] = {}
        for rate, gaps in sorted(kinds.items(), key=lambda kind: kind[0] == ACCURACY):
            ends = intervals([gap.estimate for gap in gaps], len(gaps) / (len(gaps) + 1))
            for gap, (low, high) in zip(gaps, ends, strict=True):
                found[gap] = max(low, -high, 0) / self.unit(gap.measure) * (1 + (rate == NO_ANSWER))
                if rate == ACCURACY and self.evidence.truth.two_sided:
                    found[gap] = min(found[gap], heaviest.get(gap.pair, 1))
                heaviest[gap.pair] = max(found[gap], heaviest.get(gap.pair, 0))
        return found

    @cached_property
    def ranked(self) -> list[Gap]:
        """Every gap, the weightiest first. Of those with no weight, the least settled are."""
        weights = self.weights
        return sorted(
            weights,
            key=lambda g: (-weights[g], not weights[g] and -self.room(g) / self.margin(g)),
        )

    @cached_property
    def gaps(self) -> list[Gap]:
        """Those that each say something of their own."""
        return [gap for gap in self.ranked if not gap.measure.repeats]

    @cached_property
    def stories(self) -> list[list[Gap]]:
        """By model and pair of groups: the gaps shown, and the weightiest if it may matter."""
        first = self.gaps[0]
        by_pair = {first.pair: [first]} if self.weights[first] > self.evidence.margin else {}
        for gap in self.having(GAP, self.gaps[len(by_pair) :]):
            by_pair.setdefault(gap.pair, []).append(gap)
        return list(by_pair.values())

    @cached_property
    def leading(self) -> list[Gap]:
        """The few gaps to look behind, all on the same rows; or the one nearest to being shown."""
        told = {gap for story in self.stories for gap in story}
        gaps = [gap for gap in self.gaps if gap.measure.rate.counted]
        nearest = sorted(
            gaps, key=lambda gap: (gap.measure.overall, -abs(gap.value) / self.room(gap))
        )
        gaps = [gap for gap in gaps if gap in told] or nearest[:1]
        if self.evidence.stacked:
            gaps = [gap for gap in gaps if gap.model == gaps[0].model]
        if self.evidence.truth.task == MULTILABEL:
            gaps = [gap for gap in gaps if gap.measure.level == gaps[0].measure.level]
        widest = {(gap.model, gap.measure, gap.sides[0]): gap for gap in reversed(gaps)}
        gaps = [gap for gap in gaps if widest[gap.model, gap.measure, gap.sides[0]] is gap]
        large = (gap for gap in gaps[1:] if abs(gap.value) >= MINOR * abs(gaps[0].value))
        return [*gaps[:1], *(gap for gap in large if not gap.measure.overall)][:3]

    def needed(
        self, one: Difference, family: Bonferroni[Any], distance: float, tests: int = 1
    ) -> float:
        """The rows that each side needs for its interval to reach less far than ``distance``.

        All of ``tests`` such intervals do with the chance ``_POWER``. A larger side stays as it is.
        """
        tail = (1 - family.each(self.level)) / 2
        if not distance:
            return np.inf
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
        if abs(gap.value) > self.margin(gap):
            return self.needed(gap, self.evidence.gaps, abs(gap.value))
        return self.needed(gap, self.evidence.gaps, self.margin(gap), 2)

    def rate(self, measure: ClassRate) -> str:
        if not measure.overall:
            link = "of" if measure.rate.among == WITH_CLASS else "for"
            return f"{noun(measure.rate)} {link} {self.evidence.truth.label(measure.level)}"
        if self.evidence.truth.task == MULTILABEL and measure.rate != NO_ANSWER:
            return f"the mean {measure.rate.label} over the labels"
        return noun(measure.rate)

    def groups(self, gap: Gap) -> tuple[str, str]:
        return self.evidence.labels[gap.group], self.evidence.labels[gap.versus]

    def model(self, model: str) -> str:
        """What a sentence starts with, if there are several models."""
        return f"{model}: " if len(self.evidence.rates) > 1 else ""

    def which(self, gap: Gap) -> str:
        """A gap, with its groups if there are more than two."""
        between = " between {} and {}".format(*self.groups(gap))
        return f"the gap in {self.rate(gap.measure)}{between * (len(self.evidence.groups) > 2)}"

    def figure(self, measure: ClassRate, value: float) -> str:
        """A group's own value."""
        return f"{value:.1%}" if in_points(measure) else self.number(measure, value)

    def number(self, measure: ClassRate, value: float) -> str:
        """A difference, without its unit. A quantity has three digits of the mean error."""
        if in_points(measure):
            return f"{100 * value:z.1f}".replace("-", "\N{MINUS SIGN}")
        digits = 3 if measure.bounded else max(0, 2 - int(np.floor(np.log10(self.evidence.scale))))
        return f"{value:z,.{digits}f}".replace("-", "\N{MINUS SIGN}")

    def size(self, measure: ClassRate, value: float) -> str:
        return self.number(measure, abs(value)) + " points" * in_points(measure)

    def span(self, measure: ClassRate, low: float, high: float) -> str:
        ends = " to ".join(self.number(measure, end) for end in (low, high))
        return f"{100 * self.level:g}% interval {ends}"

    def amount(self, one: Difference) -> str:
        """Its size, with the interval of that size: a negative limit is the other way round."""
        low, high = sorted(end * (np.sign(one.value) or 1) for end in self.intervals[one])
        return f"{self.size(one.measure, one.value)} ({self.span(one.measure, low, high)})"


def in_points(measure: ClassRate) -> bool:
    return measure.bounded and measure.rate != AUC


def noun(rate: Rate) -> str:
    return rate.label if rate.counted and not rate.label.endswith(" rate") else f"the {rate.label}"


def rounded_up(count: float) -> float:
    """To two digits, since it is only a plan."""
    step = 10 ** max(0, np.floor(np.log10(count)) - 1)
    return float(np.ceil(count / step) * step) if np.isfinite(count) else count
