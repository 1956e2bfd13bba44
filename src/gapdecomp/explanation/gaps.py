"""The gaps that findings rest on, each tested with allowance for all the others of its family."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeVar

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups.terms import guarded_terms
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, RECALL, GroupMeans, Kind, Rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guarded
from gapdecomp.inputs.rows import Rows

WITHIN = "within"
COMPOSITION = "composition"
MINOR = 0.25  # a gap under this share of the largest is no equal part of the story


@dataclass(frozen=True, eq=False, kw_only=True)
class Tested:
    """An estimate for one model and one group, with Bonferroni's allowance for ``tests``."""

    model: str
    group: int
    estimate: Guarded
    tests: int = 1

    @property
    def value(self) -> float:
        return self.estimate.value

    @property
    def p_adjusted(self) -> float:
        return min(self.estimate.p_value * self.tests, 1.0)

    def interval(self, level: float) -> tuple[float, float]:
        return self.estimate.interval(1 - (1 - level) / self.tests)

    def shown(self, level: float) -> bool:
        low, high = self.interval(level)
        return low * high > 0


@dataclass(frozen=True, eq=False, kw_only=True)
class RateGap(Tested):
    """A group's rate minus the reference's."""

    kind: Kind
    own: float
    reference: float

    @property
    def harms_group(self) -> bool:
        """Whether the group is the worse served of the two, and not the reference."""
        return self.kind.sign * self.value < 0

    def interval(self, level: float) -> tuple[float, float]:
        low, high = super().interval(level)
        return max(low, -1), min(high, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cause(Tested):
    """A part of a group's gap: in accuracy or, for ``COMPOSITION``, in recall."""

    term: str
    slack: float = 0.0  # how much of it may belong to another part, as classes were pooled

    def interval(self, level: float) -> tuple[float, float]:
        low, high = super().interval(level)
        return low - self.slack, high + self.slack


@dataclass(frozen=True, eq=False, kw_only=True)
class GapChange(Tested):
    """A rate's gap in ``model``, minus that in ``first``, on the same images."""

    first: str
    kind: Kind
    before: float
    after: float
    in_group: Guarded
    in_reference: Guarded

    def levels_down(self, level: float) -> bool:
        """Whether the gap shrank while the better-served side is shown to have lost."""
        sign = self.kind.sign
        better = self.in_group if sign * self.before > 0 else self.in_reference
        lost = max(sign * end for end in better.interval(1 - (1 - level) / self.tests)) < 0
        return abs(self.after) < abs(self.before) and lost


Member = TypeVar("Member", bound=Tested)


def as_family(members: Sequence[Member]) -> list[Member]:
    return [replace(member, tests=len(members)) for member in members]


def is_tested(kind: Kind, truth: Truth) -> bool:
    """Precision, and false alarms among many classes, move with the mix of classes alone."""
    return kind.rate in (RECALL, ACCURACY) or (kind.rate == FALSE_ALARM and truth.binary)


def rate_gaps(by_model: dict[str, Rates], truth: Truth, others: list[int]) -> Iterator[RateGap]:
    for model, rates in by_model.items():
        for kind, means in rates.items():
            for group in others if is_tested(kind, truth) else ():
                if (gap := means.gap(group)) is not None:
                    own, reference = means.values[[group, means.reference]]
                    yield RateGap(
                        model=model,
                        group=group,
                        estimate=gap,
                        kind=kind,
                        own=own,
                        reference=reference,
                    )


def causes(model: str, group: int, fit: Fit) -> Iterator[Cause]:
    """The class mix, the errors within classes, selection, and any settings' composition."""
    terms = guarded_terms(fit)
    inside = [term for term in ("baseline", "effect") if term in terms]
    within = fit.estimates.select(inside).derive(_summed)
    found = {
        "prevalence": terms["prevalence"],
        WITHIN: replace(_guarded(within), rates=terms["total"].rates),
    }
    if terms["selection"].error > 0:
        found["selection"] = terms["selection"]
    if (split := fit.by_setting.value) is not None:
        found[COMPOSITION] = _guarded(split.terms.select([COMPOSITION]))
    for term, estimate in found.items():
        slack = fit.names.unmatched if term in ("prevalence", WITHIN) else 0.0
        yield Cause(model=model, group=group, estimate=estimate, term=term, slack=slack)


def _summed(given: Mapping[str, Array]) -> dict[str, Array]:
    return {WITHIN: np.sum(list(given.values()), axis=0)}


def _guarded(one: Estimates) -> Guarded:
    return Guarded(one.values[0], one.errors[0], one.dfs[0])


def gap_changes(
    rows: Rows, true: Array, predicted: dict[str, Array], gaps: Sequence[RateGap], reference: int
) -> Iterator[GapChange]:
    """For every pair of models. A tested rate's denominator is the same rows in both.

    A change is the share of rows gained less the share lost, and either may rest on few rows.
    """
    known = {(gap.model, gap.kind, gap.group): gap.value for gap in gaps}
    for first, model in combinations(predicted, 2):
        for kind in dict.fromkeys(gap.kind for gap in gaps):
            change = kind.counted(true, predicted[model]) - kind.counted(true, predicted[first])
            among = kind.among(true, predicted[first])
            means, gained, lost = (
                GroupMeans.of(rows, values * 1.0, among, reference)
                for values in (change, change > 0, change < 0)
            )
            theirs = [gained.rate(reference, 1), lost.rate(reference, -1)]
            against = [gained.rate(reference, -1), lost.rate(reference, 1)]
            for group in range(len(rows.levels)):
                own = [gained.rate(group, 1), lost.rate(group, -1)]
                if (model, kind, group) in known and (gap := means.gap(group, own + against)):
                    yield GapChange(
                        model=model,
                        group=group,
                        estimate=gap,
                        first=first,
                        kind=kind,
                        before=known[first, kind, group],
                        after=known[model, kind, group],
                        in_group=means.own(group, own),
                        in_reference=means.own(reference, theirs),
                    )


def largest_first(gaps: Sequence[RateGap], level: float) -> list[RateGap]:
    """The gaps that are shown, with those in accuracy after all the others."""
    shown = [gap for gap in gaps if gap.shown(level)]
    return sorted(shown, key=lambda gap: (gap.kind.rate == ACCURACY, -abs(gap.value)))


def opposite_of(first: RateGap, gaps: Sequence[RateGap]) -> RateGap | None:
    """The first of some gaps that favours the other group, and is not minor beside ``first``."""
    against = (gap for gap in gaps if gap.harms_group != first.harms_group)
    return next((gap for gap in against if abs(gap.value) >= MINOR * abs(first.value)), None)
