"""Everything that an explanation found; and how that reads at one confidence level."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups.fitting import decompose_each
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.sample import Question
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation import gaps as testing
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.gaps import Bonferroni, Cause, ClassRate, Gap, GapChange, Interval, Rates
from gapdecomp.explanation.labels import Evaluation, Truth
from gapdecomp.explanation.trials import ThresholdTrial, TriedRepairs
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.rates import WITH_CLASS, Rate
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import as_number
from gapdecomp.results.blocks import Thumbnails, Tile
from gapdecomp.results.groups import Parts

MINOR = 0.25  # a gap under this share of the largest is no equal part of the story
_CORRECT = "correct"  # what the decomposition calls its outcome


@dataclass(frozen=True, eq=False)
class Evidence:
    """It holds none of the table's columns. Groups are given by their codes."""

    truth: Truth
    groups: list[Any]
    labels: list[str]
    reference: int
    rates: Rates
    gaps: list[Gap]
    changes: list[GapChange]
    decompositions: Parts[GroupDecompositions]  # by model
    causes: list[Cause]
    trials: Sequence[ThresholdTrial] = ()
    repairs: TriedRepairs | None = None
    searched: bool = False  # whether there was anything to search for settings
    discoveries: dict[Gap, Discovery] = field(default_factory=dict)
    # By gap, and by the name of a setting or else None.
    galleries: dict[tuple[Gap, str | None], list[Thumbnails]] = field(default_factory=dict)

    @property
    def tiles(self) -> list[Tile]:
        return [tile for own in self.galleries.values() for shelf in own for tile in shelf.tiles]

    @cached_property
    def of_gaps(self) -> Bonferroni:
        return Bonferroni(self.gaps)

    @cached_property
    def of_causes(self) -> Bonferroni:
        return Bonferroni(self.causes)

    @cached_property
    def of_changes(self) -> Bonferroni:
        return Bonferroni(self.changes)

    def causes_of(self, gap: Gap) -> dict[str, Cause]:
        return {cause.term: cause for cause in self.causes if cause.pair == gap.pair}

    def fit_of(self, gap: Gap) -> Fit:
        return self.decompositions.fitted[gap.model][self.groups[gap.group]].fit

    def rate_table(self, measures: Iterable[tuple[str, ClassRate]], level: float) -> pd.DataFrame:
        """Every group's rate, for some models' measures."""
        records = []
        for model, measure in measures:
            means = self.rates[model][measure]
            columns = zip(
                self.groups, means.counts, means.values, *means.intervals(level), strict=True
            )
            records += [(model, g, measure.level, measure.rate.name, *rest) for g, *rest in columns]
        names = ["model", "group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]
        return pd.DataFrame(records, columns=names)


def weigh(
    task: Evaluation, reference: Any, seed: np.random.SeedSequence, n_jobs: int | None
) -> Evidence:
    """What the labels alone can tell. The rates stand even where accuracy cannot be decomposed."""
    rows, truth = task.rows, task.truth
    others, versus = rows.against(reference)
    rates = testing.measure_rates(task)
    gaps = list(testing.rate_gaps(rates, others, versus))
    if not gaps:
        raise IdentificationError(
            f"No group can be compared with {task.group_labels[versus]}: both need at least two "
            "rows, or clusters, with a positive weight."
        )
    name = truth.name
    if truth.binary and as_number(truth.positive) != 1:
        name = truth.label(truth.positive)
    name = "class" if name == _CORRECT else name
    rows = rows.with_values(name, task.true * 1.0)
    decompositions = decompose_each(
        {
            m: rows.with_values(_CORRECT, (task.predicted(m) == task.true) * 1.0)
            for m in task.models
        },
        Question(
            _CORRECT, name, correct_value=1, classes=() if truth.binary else tuple(truth.levels)
        ),
        rows.levels[versus],
        Options(),
        Bootstrap(0, "normal", seed, n_jobs, False),
    )
    accuracy = {(gap.model, rows.levels[gap.group]): gap for gap in gaps if gap.measure.overall}
    causes = [
        cause
        for model, result in decompositions.fitted.items()
        for group in result
        if (model, group) in accuracy
        for cause in testing.causes(accuracy[model, group], result[group].fit)
    ]
    changes = list(testing.gap_changes(task, gaps))
    return Evidence(
        truth, rows.levels, task.group_labels, versus, rates, gaps, changes, decompositions, causes
    )


@dataclass(frozen=True, eq=False)
class Reading:
    """Which gaps are shown at the confidence ``level``, and the words in which to speak of them."""

    evidence: Evidence
    level: float = 0.95

    def __post_init__(self) -> None:
        arguments.number(self.level, "level", 0, 1)

    @cached_property
    def intervals(self) -> dict[Gap, Interval]:
        """Simultaneous within each family."""
        evidence = self.evidence
        found = testing.intervals(evidence.gaps, evidence.of_gaps.each(self.level))
        found |= testing.intervals(evidence.causes, evidence.of_causes.each(self.level))
        found |= testing.intervals(evidence.changes, evidence.of_changes.each(self.level))
        return found | {c: (found[c][0] - c.slack, found[c][1] + c.slack) for c in evidence.causes}

    def shown(self, gap: Gap) -> bool:
        low, high = self.intervals[gap]
        return low * high > 0

    def largest_first(self, gaps: Iterable[testing.AnyGap]) -> list[testing.AnyGap]:
        """Those that are shown, with the gaps in accuracy after all the others."""
        return sorted(filter(self.shown, gaps), key=lambda g: (g.measure.overall, -abs(g.value)))

    @cached_property
    def gaps(self) -> list[Gap]:
        """The gaps in rates that each say something of their own."""
        return [gap for gap in self.evidence.gaps if not gap.measure.repeats]

    @cached_property
    def stories(self) -> list[list[Gap]]:
        """The gaps that are shown, for each model and pair of groups that has any."""
        by_pair: dict[Any, list[Gap]] = {}
        for gap in self.largest_first(self.gaps):
            by_pair.setdefault(gap.pair, []).append(gap)
        return list(by_pair.values())

    @cached_property
    def leading(self) -> list[Gap]:
        """The few largest gaps that are shown or, if none is, the one that comes nearest to it.

        A gap in accuracy counts only where its model and groups show no other.
        """
        firsts = {story[0] for story in self.stories}
        shown = [g for g in self.largest_first(self.gaps) if g in firsts or not g.measure.overall]
        if shown:
            return [gap for gap in shown if abs(gap.value) >= MINOR * abs(shown[0].value)][:3]
        specific = [gap for gap in self.gaps if not gap.measure.overall] or self.gaps
        return [specific[np.argmin(testing.p_values(specific))]]

    def rate(self, measure: ClassRate) -> str:
        if measure.overall:
            return noun(measure.rate)
        link = "of" if measure.rate.among == WITH_CLASS else "for"
        return f"{noun(measure.rate)} {link} {self.evidence.truth.label(measure.level)}"

    def groups(self, gap: Gap) -> tuple[str, str]:
        return self.evidence.labels[gap.group], self.evidence.labels[gap.versus]

    def model(self, model: str) -> str:
        """What a sentence starts with, if there are several models."""
        return f"{model}: " if len(self.evidence.rates) > 1 else ""

    def which(self, gap: Gap) -> str:
        """A gap, with its groups if there are more than two."""
        between = " between {} and {}".format(*self.groups(gap))
        return f"the gap in {self.rate(gap.measure)}{between * (len(self.evidence.groups) > 2)}"

    def span(self, low: float, high: float) -> str:
        return f"{100 * self.level:g}% interval {points(low)} to {points(high)}"

    def amount(self, gap: Gap) -> str:
        return f"{points(gap.value)} points ({self.span(*self.intervals[gap])})"


def noun(rate: Rate) -> str:
    return f"the {rate.label}" if rate.label.endswith(" rate") else rate.label


def points(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-", "\N{MINUS SIGN}")


def size(value: float) -> str:
    return f"{100 * abs(value):.1f}"
