"""Each model minus the first, with errors that allow for their shared rows; and what that shows.

Each estimate is nearly a weighted sum of the rows' outcomes, so its change is a count of rows
gained less a count of rows lost. A score interval for that (Tango 1998) takes the variance at each
limit, and not at the estimate. With z errors, on the side s, its half-width h then solves

    h² = z² variance + z⁴ (step² + s · third cumulant / h),

where ``step`` is what one more disagreement would add. So it holds even if there are none.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition import score
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS, FOCAL, GAP, GROUPS, REFERENCE, UNTREATED, Key
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import CANCELLED, Estimates
from gapdecomp.inference.intervals import Guard, Reach, adjust_p_values, critical_value
from gapdecomp.inference.rates import GroupMeans, Rate
from gapdecomp.results.groups import Parts

_ROUNDING = 1e-9
Steps = dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairedEstimates(Estimates):
    """Changes with score intervals. One whose step is zero is not of a 0/1 outcome."""

    steps: Array
    cumulants: Array

    @classmethod
    def of(cls, changes: Estimates, influence: Array, steps: Array) -> Self:
        """Each change has a line of ``influence`` values, and a pair from ``steps_of``.

        How many of a cluster's rows disagree together is judged by the outcome, until the
        disagreements themselves show it.
        """
        alone, clustered = steps.T
        values = influence * (alone > 0)[:, None]
        variances = (values**2).sum(axis=1)
        seen = np.sqrt((values**4).sum(axis=1) / np.where(variances > 0, variances, 1))
        disagreements = variances / np.where(alone > 0, alone**2, 1)
        longest = np.maximum(seen, alone + (clustered - alone) / (1 + disagreements))
        own = {field.name: getattr(changes, field.name) for field in fields(changes)}
        return cls(**own, steps=longest, cumulants=(values**3).sum(axis=1))

    def select(self, names: Sequence[str] | Mapping[str, str]) -> Self:
        at = [self.names.index(name) for name in names]
        return replace(super().select(names), steps=self.steps[at], cumulants=self.cumulants[at])

    @property
    def _rare(self) -> Array:
        return self.steps > 0

    def _reach(self, at: Array | slice = slice(None)) -> Reach:
        errors, steps, cumulants = self.errors[at], self.steps[at], self.cumulants[at]

        def largest_root(tails: float | Array, sides: float | Array) -> Array:
            """Of the cubic, by Viète's formula."""
            z = critical_value(self.dfs[at], tails)
            symmetric = z * np.hypot(errors, z * steps)
            skew = sides * z**4 * cumulants / np.where(symmetric > 0, symmetric**3, 1)
            angle = np.arccos(np.clip(skew * np.sqrt(27) / 2, -1, 1))
            return symmetric * np.cos(angle / 3) * 2 / np.sqrt(3)

        return largest_root


def steps_of(fit: Fit, weights: Mapping[str, Array]) -> Steps:
    """By name, how far a row moves an estimate with these ``weights``, where rows count most.

    The second step is the first times the design effect of any clusters.
    """
    table, steps = fit.table, {}
    means = GroupMeans.of(table.rows, table.outcome, table.kept)
    effect = max(means.sizes[group] / means.proportion(group).size for group in GROUPS)
    parts = table.rows.group if fit.names.classes else table.cells.codes
    for name, own in weights.items():
        totals = np.bincount(parts, np.abs(own))
        step = (np.bincount(parts, own**2) / np.where(totals > _ROUNDING, totals, np.inf)).max()
        steps[name] = step, step * effect
    return steps


def outcome_weights(fit: Fit) -> dict[str, Array]:
    """Each estimate's weight on the outcome of each of the fit's rows."""
    table, cells = fit.table, fit.table.cells
    group, arm = table.rows.group, table.arm
    sides = {side: 1.0 * (group == side) for side in GROUPS}
    sides[GAP] = 2.0 * group - 1

    def within(codes: Array, weights: Array) -> Array:
        return weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes]

    in_group, in_cell = within(group, table.weights), within(cells.codes, table.weights)
    propensities = cells.own(table.propensities[0])
    inverse = within(cells.codes, table.weights / np.maximum(propensities, table.clip or _ROUNDING))
    by_term = score.coefficients(cells.sums(in_group), fit.names.has_untreated)
    found = {term: a[group, arm] * inverse for term, a in by_term.items()}
    found["total"] = sides[GAP] * in_group
    found["selection"] += found["total"]
    for side, signs in sides.items():
        found[Key("outcome", side)] = signs * in_group
        for k in () if fit.names.classes else ARMS:
            for rate, _, slope in fit.rates_in(k):
                found[Key(rate.name, side)] = slope * signs * in_cell * (arm == k)
    varies = (arm != UNTREATED) | (not fit.untreated_was_set)
    return {name: own * varies for name, own in found.items()}


def key_of(measure: Rate, group: int) -> str:
    return "total" if (measure.name, group) == ("outcome", GAP) else Key(measure.name, group)


def measures_in(names: Collection[str], correct_value: int | None) -> list[Rate]:
    label = {1: "accuracy", 0: "error rate", None: "mean outcome"}[correct_value]
    outcome = Rate("outcome", label, (), rates.EVERY_IMAGE, -1 if correct_value == 0 else 1)
    return [measure for measure in (outcome, *rates.RATES) if key_of(measure, GAP) in names]


@dataclass(frozen=True, eq=False)
class Changes:
    """Some quantities in each model, and how they differ from the first model's."""

    own: Parts[Estimates]
    joint: Estimates  # of the changes; a name is the model's position and the quantity's name
    sums: Estimates  # the same for each model plus the first

    @classmethod
    def between(cls, own: Parts[Estimates], steps: Sequence[Steps]) -> Self:
        """``steps`` has, for each model, how far one row can move a quantity of a 0/1 outcome."""
        names, models = own.first.names, enumerate(own.fitted.values())
        stacked = Estimates.stack({str(at): part.select(names) for at, part in models})
        pairs = {f"{at}: {name}": name for at, name in product(range(1, len(steps)), names)}
        errors = stacked.errors.reshape(-1, len(names))
        noise = CANCELLED * (errors[0] + errors[1:]).ravel()

        def with_first(sign: int) -> Estimates:
            def define(given: Mapping[str, Array]) -> dict[str, Array]:
                return {key: given[key] + sign * given[f"0: {name}"] for key, name in pairs.items()}

            return stacked.derive(define).settled(noise, noise)

        ranges = {key: range_of_change(own.first, name) for key, name in pairs.items()}
        changes = with_first(-1).guarded(ranges)
        assert changes.influence is not None
        by_model = np.array([[step.get(name, (0, 0)) for name in names] for step in steps])
        longer = np.maximum(by_model[0], by_model[1:]).reshape(-1, 2)
        joint = PairedEstimates.of(changes, changes.influence.values, longer)
        return cls(own.map(Estimates.without_rows), joint, with_first(1))

    @property
    def later(self) -> list[str]:
        return list(self.own.fitted)[1:]

    def keys(self, names: Sequence[str]) -> dict[str, str]:
        """The keys of every later model's changes in these, each with its label ``model: name``."""
        models = enumerate(self.later, start=1)
        return {f"{at}: {name}": f"{model}: {name}" for at, model in models for name in names}

    def tidy(self, names: Sequence[str], level: float) -> pd.DataFrame:
        table = self.joint.select(self.keys(names)).tidy(level=level)
        table.insert(0, "model", [model for model in self.later for _ in names])
        return table.assign(term=list(names) * len(self.later))

    def verdicts(self, measure: Rate, labels: Sequence[str], alpha: float) -> Iterator[Any]:
        """For each later model, a row of ``FitComparison.verdicts`` and its sentence."""
        gap, keys = key_of(measure, GAP), self.keys([key_of(measure, GAP)])
        first, *later = (part.select([gap]) for part in self.own.fitted.values())
        ((before,), p_before), (after, p_after) = _tested(first), _tested(*later)
        (_, p_change), (_, p_sum) = (_tested(own.select(keys)) for own in (self.joint, self.sums))
        conditions = {
            "unclear": p_change >= alpha,
            "reversed": (before * after < 0) & (np.maximum(p_before, p_after) < alpha),
            "shifted": p_sum >= alpha,  # after² - before² is the change times the sum
            "narrowed": np.abs(after) < abs(before),
        }
        verdicts = np.select(list(conditions.values()), list(conditions), "widened").tolist()
        by_group = (self.joint.select(self.keys([key_of(measure, group)])) for group in GROUPS)
        moves, p_moves = np.transpose([_tested(own) for own in by_group], (1, 2, 0))
        ahead = FOCAL if measure.better * before > 0 else REFERENCE
        for at, (model, verdict) in enumerate(zip(self.later, verdicts, strict=True)):
            shown, gains = p_moves[at] < alpha, measure.better * moves[at]
            lost = shown & (gains < 0)
            down = verdict not in ("unclear", "widened") and rates.levels_down(
                before, after[at], ahead_lost=lost[ahead], net_gain=gains.sum()
            )
            sentence = (
                f"{model}: the gap in {measure.label} {_became(verdict, before, after[at])}. "
                + _in_each_group(measure, labels, moves[at], shown)
                + _LEVELLING_DOWN.format(labels[ahead]) * down
                + " Both groups are worse off." * int(lost.all())
            )
            yield (model, measure.name, before, after[at], p_change[at], verdict, down), sentence


def range_of_change(estimates: Estimates, name: str) -> Guard:
    """Nothing can change by more than its range."""
    guard = estimates.guards.get(name, Guard())
    return Guard((), guard.low - guard.high, guard.high - guard.low)


def _tested(*by_model: Estimates) -> tuple[Array, Array]:
    """Values, and Holm's p-values. What has no sampling error is zero, or certainly not."""
    values, p_values = np.hstack([(own.values, own.p_values) for own in by_model])
    return values, adjust_p_values(np.where(np.isnan(p_values), values == 0, p_values), "holm")


_LEVELLING_DOWN = (
    " This is levelling down: the group that was ahead ({}) lost more than the other gained."
)


def _became(verdict: str, before: float, after: float) -> str:
    span = f"from {before:+.3g} to {after:+.3g}"
    in_doubt = {
        "unclear": f"went {span}, a change that is within sampling error",
        "shifted": f"shifted {span}: the change is clear, but not whether the gap is smaller",
    }
    if before == after:
        return f"stayed at {before:+.3g}"
    return in_doubt.get(verdict, f"{verdict}, {span}")


def _in_each_group(measure: Rate, labels: Sequence[str], moves: Array, shown: Array) -> str:
    if not shown.any():
        return "Neither group shows a clear change."
    reference, focal = (
        f"{'rose' if move > 0 else 'fell'} by {abs(move):.3g} for {label}"
        if clear
        else f"shows no clear change for {label} ({move:+.3g})"
        for label, move, clear in zip(labels, moves, shown, strict=True)
    )
    return f"The {measure.label} {focal} and {reference}."
