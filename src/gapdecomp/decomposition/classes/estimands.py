"""The quantities of a class with many levels, as smooth functions of the named means."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, GROUPS, REFERENCE, UNTREATED, Mean, Moments
from gapdecomp.inference.estimates import Estimates


@dataclass(frozen=True)
class ClassEstimands:
    arms: int
    has_untreated: bool  # the first arm stands for no class, and its gap is the baseline
    fixed_baseline: bool
    no_selection: bool
    correct_value: int | None
    offset: float

    def define(self, means: Moments) -> dict[str, Array]:
        """Every quantity. Those about one arm have its number after ``class`` or a colon."""
        outcome = np.stack([means[Mean("outcome", group)] for group in GROUPS])
        share = self._cells(means, "share")
        potential = self._cells(means, "potential")
        observed = self._cells(means, "observed")
        covariance = (observed - share * potential) * (not self.no_selection)
        usual = (share[REFERENCE] * potential[REFERENCE]).sum(axis=0)
        gap = potential[FOCAL] - potential[REFERENCE]
        if self.fixed_baseline:
            gap[UNTREATED] = 0
        parts = {
            "prevalence": (share[FOCAL] - share[REFERENCE]) * (potential[REFERENCE] - usual),
            "effect": share[FOCAL] * gap,
            "selection": covariance[FOCAL] - covariance[REFERENCE],
        }

        out = {"total": outcome[FOCAL] - outcome[REFERENCE]}
        out |= {term: values.sum(axis=0) for term, values in parts.items()}
        out["randomised"] = out["total"] - out["selection"]
        out["equalised"] = out["effect"]
        if self.has_untreated:
            out["baseline"] = gap[UNTREATED]
            out["effect"] = out["effect"] - gap[UNTREATED]
        for group in GROUPS:
            out[f"outcome:{group}"] = outcome[group] + self.offset
            out[f"covariance:{group}"] = covariance[group].sum(axis=0)
        out["outcome:gap"] = out["total"]
        out["covariance:gap"] = out["selection"]

        rate = self._rates(observed / share)
        for arm in range(self.arms):
            out |= {f"class {arm}:{term}": values[arm] for term, values in parts.items()}
            for group in GROUPS:
                out[f"share:{arm}:{group}"] = share[group, arm]
                out[f"rate:{arm}:{group}"] = rate[group, arm]
                out[f"outcome_as:{arm}:{group}"] = potential[group, arm] + self.offset
        return out

    def _cells(self, means: Moments, name: str) -> Array:
        """By group, arm and replicate."""
        return np.array([[means[Mean(name, g, k)] for k in range(self.arms)] for g in GROUPS])

    def _rates(self, observed: Array) -> Array:
        """Each class's recall, or false alarms without a class; or else the mean outcome."""
        if self.correct_value is None:
            return observed + self.offset
        rates = observed if self.correct_value else 1 - observed
        if self.has_untreated:
            rates[:, UNTREATED] = 1 - rates[:, UNTREATED]
        return rates


def overall_and_by_class(estimates: Estimates) -> tuple[Estimates, Estimates]:
    """Only the first keep their influence values, which for all would be rows times classes."""
    own = [name for name in estimates.names if name.startswith("class ") or name.count(":") == 2]
    overall = sorted(set(estimates.names) - set(own), key=estimates.names.index)
    return estimates.select(overall).compacted(), estimates.select(own).without_rows()
