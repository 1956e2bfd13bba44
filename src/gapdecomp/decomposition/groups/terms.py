"""Each term across the groups, with the rates that it rests on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import FOCAL, REFERENCE, TREATED, UNTREATED
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guarded, Proportion
from gapdecomp.inference.simultaneous import Family, joint_test

_ALL = slice(None)
_WITHOUT = slice(UNTREATED, TREATED)
_WITH = slice(TREATED, None)


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """One term in every group."""

    estimates: Estimates
    guarded: Sequence[Guarded]
    family: Family
    p_adjusted: list[float]
    test: dict[str, Any]

    @classmethod
    def of(cls, name: str, estimates: Estimates, guarded: Sequence[Guarded]) -> GroupTerm:
        """What few events add to an error is taken to be that group's own.

        Every group's prevalence is a multiple of the reference's effects. Wald's statistic cannot
        exceed theirs, however many groups it is tested on, so that term is tested by its largest t.
        """
        covariance = estimates.covariance.copy()
        np.fill_diagonal(covariance, [own.error_at_zero**2 for own in guarded])
        widened = replace(estimates, covariance=covariance)
        family = Family.of(widened)
        p_adjusted = [float(family.adjusted(np.array(own.p_value))) for own in guarded]
        test: dict[str, Any] = {"test": "Wald", **joint_test(widened)}
        if name == "prevalence" and test["df"] > 1:
            tested = widened.errors > 0
            largest = np.abs(widened.values[tested] / widened.errors[tested]).max()
            test |= {"test": "largest t", "statistic": largest, "p_value": np.nanmin(p_adjusted)}
        return cls(estimates, guarded, family, p_adjusted, test)

    def intervals(self, level: float) -> list[tuple[float, float]]:
        """Those that hold together."""
        each = self.family.level_of_each(level)
        return [own.interval(each) for own in self.guarded]


def guarded_terms(fit: Fit) -> dict[str, Guarded]:
    estimates = fit.estimates.select(fit.terms)
    rates = _rates(fit) if fit.binary else {}
    columns = zip(fit.terms, estimates.values, estimates.errors, estimates.dfs, strict=True)
    return {
        term: Guarded(value, error, df, rates.get(term, ())) for term, value, error, df in columns
    }


def _rates(fit: Fit) -> dict[str, list[Proportion]]:
    """Prevalence and selection have none: each takes a group's rates with weights that cancel."""
    table = fit.table
    weights = table.cells.sums(table.weights)

    def merged(group: int, arms: slice) -> tuple[float, float]:
        """The mean outcome in some of a group's arms together, and its effective number of rows."""
        own = table.cells.arms[arms]
        rows = table.cells.between(group, own.start, own.stop)
        mean = np.average(table.outcome[rows], weights=table.weights[rows])
        return float(mean), effective_count(table.weights[rows])

    def gap(arms: slice, coefficient: float = 1.0) -> list[Proportion]:
        sides = {FOCAL: coefficient, REFERENCE: -coefficient}
        means = {group: merged(group, arms) for group in sides}
        return [
            Proportion(sides[g], float(np.clip(mean, 0, 1)), n) for g, (mean, n) in means.items()
        ]

    if not fit.names.has_untreated:
        return {"total": gap(_ALL), "effect": gap(_ALL)}
    share = weights[FOCAL, _WITH].sum() / weights[FOCAL].sum()
    if fit.untreated_was_set or not fit.estimates.select(["baseline"]).errors.any():
        return {"total": gap(_ALL), "effect": gap(_WITH, share)}
    return {
        "total": gap(_ALL),
        "baseline": gap(_WITHOUT),
        "effect": gap(_WITH, share) + gap(_WITHOUT, -share),
    }
