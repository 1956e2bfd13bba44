"""Each model minus the first, with errors that allow for their shared rows; and what that shows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.comparing.disagreements import PairedEstimates, Steps
from gapdecomp.decomposition.score import FOCAL, GAP, GROUPS, REFERENCE, Key
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import CANCELLED, Estimates
from gapdecomp.inference.rare_events import Guard
from gapdecomp.results.groups import Parts, with_adjusted


class GroupMeasure(NamedTuple):
    """The mean outcome or a rate: something that each group has a value of."""

    name: str
    label: str
    better: int  # -1 if less of it is better

    def key(self, group: int) -> str:
        return "total" if (self.name, group) == ("outcome", GAP) else Key(self.name, group)


def measures_in(names: Sequence[str], correct_value: int | None) -> list[GroupMeasure]:
    """The mean outcome, and the rates that are among these names of estimates."""
    label = {1: "accuracy", 0: "error rate", None: "mean outcome"}[correct_value]
    found = [GroupMeasure("outcome", label, -1 if correct_value == 0 else 1)]
    found += [
        GroupMeasure(rate.name, rate.label, rate.better) for rate in rates.RATES if rate.given_truth
    ]
    return [measure for measure in found if measure.key(GAP) in names]


@dataclass(frozen=True, eq=False)
class Changes:
    """Some quantities in each model, and how they differ from the first model's."""

    own: Parts[Estimates]
    joint: Estimates  # of the changes; a name is the model's position and the quantity's name
    sums: Estimates  # the same for each model plus the first

    @classmethod
    def between(cls, own: Parts[Estimates], steps: Sequence[Steps]) -> Changes:
        """``steps`` has, for each model, how far one row can move a quantity of a 0/1 outcome."""
        names = own.first.names
        stacked = Estimates.stack(
            {str(at): part.select(names) for at, part in enumerate(own.fitted.values())}
        )
        earlier = dict(
            zip(stacked.names[len(names) :], cycle(stacked.names[: len(names)]), strict=False)
        )
        errors = stacked.errors.reshape(-1, len(names))
        noise = CANCELLED * (errors[0] + errors[1:]).ravel()

        def with_first(sign: int) -> Estimates:
            def define(given: Mapping[str, Array]) -> dict[str, Array]:
                return {name: given[name] + sign * given[first] for name, first in earlier.items()}

            return stacked.derive(define).settled(noise, noise)

        # Nothing can change by more than its range.
        widths = {name: guard.high - guard.low for name, guard in own.first.guards.items()}
        later = range(1, len(steps))
        guards = {
            f"{at}: {n}": Guard((), -w, w) for at in later for n, w in widths.items() if n in names
        }
        by_model = np.array([[step.get(name, (0, 0)) for name in names] for step in steps])
        longer = np.maximum(by_model[0], by_model[1:]).reshape(-1, 2)
        joint = PairedEstimates.of(with_first(-1).guarded(guards), *longer.T)
        return cls(own.map(Estimates.without_rows), joint, with_first(1))

    @property
    def later(self) -> Parts[ModelChange]:
        names = self.own.first.names
        found = {}
        for at, (model, after) in list(enumerate(self.own.fitted.items()))[1:]:
            own = {f"{at}: {name}": name for name in names}
            found[model] = ModelChange(
                self.own.first, after, self.joint.select(own), self.sums.select(own)
            )
        return Parts(self.own.columns, found)

    def select(self, names: Sequence[str]) -> Estimates:
        """Every later model's changes in these, named ``model: name``."""
        models = list(enumerate(self.own.fitted))[1:]
        return self.joint.select(
            {f"{at}: {n}": f"{model}: {n}" for at, model in models for n in names}
        )

    def tidy(self, names: Sequence[str], level: float) -> pd.DataFrame:
        return self.later.stack(lambda one: one.difference.select(names).tidy(level=level))


class ModelChange(NamedTuple):
    """One model's quantities beside the first model's."""

    before: Estimates
    after: Estimates
    difference: Estimates
    sum: Estimates

    def tests(self, measure: GroupMeasure) -> pd.DataFrame:
        """What has no sampling error is taken at its value: zero, or certainly not."""
        gap = [measure.key(GAP)]
        tested: dict[object, Estimates] = {k: own.select(gap) for k, own in self._asdict().items()}
        tested |= {group: self.difference.select([measure.key(group)]) for group in GROUPS}
        records = [(name, own.values[0], own.p_values[0]) for name, own in tested.items()]
        table = pd.DataFrame(records, columns=["test", "value", "p_value"])
        return table.fillna({"p_value": 1.0 * (table["value"] == 0)})


class Verdict(NamedTuple):
    """What became of one measure's gap in one model. The pairs are by group."""

    model: str
    measure: GroupMeasure
    before: float
    after: float
    p_adjusted: float
    verdict: str
    changes: list[float]
    gains: list[float]  # 1 if the group is shown to do better, -1 if worse, and otherwise 0

    @property
    def ahead(self) -> int:
        """The group that did better in the first model."""
        return FOCAL if self.measure.better * self.before > 0 else REFERENCE

    @property
    def levelling_down(self) -> bool:
        lost, net = self.gains[self.ahead] < 0, self.measure.better * sum(self.changes)
        down = rates.levels_down(self.before, self.after, ahead_lost=lost, net_gain=net)
        return down and self.verdict not in ("unclear", "widened")

    def describe(self, labels: Sequence[str]) -> str:
        """In words, given the groups' ``labels``."""
        span = f"from {self.before:+.3g} to {self.after:+.3g}"
        moved = {
            "unclear": f"went {span}, a change that is within sampling error",
            "shifted": f"shifted {span}: the change is clear, but not whether the gap is smaller",
        }.get(self.verdict, f"{self.verdict}, {span}")
        if self.before == self.after:
            moved = f"stayed at {self.before:+.3g}"
        clauses = [
            f"{'rose' if change > 0 else 'fell'} by {abs(change):.3g} for {label}"
            if gain
            else f"shows no clear change for {label} ({change:+.3g})"
            for label, change, gain in zip(labels, self.changes, self.gains, strict=True)
        ]
        text = f"{self.model}: the gap in {self.measure.label} {moved}."
        if not any(self.gains):
            return f"{text} Neither group shows a clear change."
        text += f" The {self.measure.label} {clauses[FOCAL]} and {clauses[REFERENCE]}."
        if self.levelling_down:
            text += (
                f" This is levelling down: the group that was ahead ({labels[self.ahead]}) lost "
                "more than the other gained."
            )
        return text + (" Both groups are worse off." if max(self.gains) < 0 else "")


def judge(changes: Changes, measure: GroupMeasure, alpha: float) -> Iterator[Verdict]:
    """For each later model. A test is adjusted, by Holm's method, for the other models'."""
    tests = with_adjusted(changes.later.stack(lambda one: one.tests(measure)), "test")
    for model, own in tests.set_index("test").groupby("model", sort=False):
        value, shown = own["value"].to_dict(), (own["p_adjusted"] < alpha).to_dict()
        before, after = value["before"], value["after"]
        if not shown["difference"]:
            verdict = "unclear"
        elif before * after < 0 and own["p_value"]["before"] < alpha and shown["after"]:
            verdict = "reversed"
        elif shown["sum"]:  # after² - before² is the difference times the sum
            verdict = "narrowed" if abs(after) < abs(before) else "widened"
        else:
            verdict = "shifted"
        moves = [value[group] for group in GROUPS]
        gains = [measure.better * np.sign(value[group]) * shown[group] for group in GROUPS]
        p_adjusted = own["p_adjusted"]["difference"]
        yield Verdict(str(model), measure, before, after, p_adjusted, verdict, moves, gains)
