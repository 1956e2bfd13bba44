"""Every test and estimate of one score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.auditing import comparisons
from gapdecomp.auditing.comparisons import Controls, Gap
from gapdecomp.auditing.result import Finding
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.rare_events import Guarded, Proportion
from gapdecomp.inputs.coding import is_binary


@dataclass(frozen=True)
class Margin:
    low: float
    high: float
    in_sds: bool

    def bounds(self, sd: float) -> tuple[float, float]:
        """The margin in the units of a score."""
        unit = sd if self.in_sds else 1
        return self.low * unit, self.high * unit


@dataclass(frozen=True)
class Term:
    gap: Gap
    influence: Array


@dataclass(frozen=True)
class AuditedScore:
    findings: list[Finding]
    tests: dict[str, dict[str, float]]
    terms: dict[str, Term]


@dataclass(frozen=True)
class Auditor:
    """What is the same for every score."""

    group: Array
    clustering: Clustering
    controls: Controls | None
    margin: Margin
    equal_var: bool

    def __call__(self, name: str, y: Array, remarks: Remarks) -> AuditedScore:
        sd = comparisons.pooled_sd(y, self.group)
        bounds = self.margin.bounds(sd)
        raw = comparisons.mean_difference(
            y, self.group, equal_var=self.equal_var, clustering=self.clustering
        )
        raw = self._safe(raw, y)
        rsquared = float(np.corrcoef(y, self.group)[0, 1] ** 2)
        findings = [Finding(name, False, raw, sd, bounds, rsquared)]
        tests = {
            "welch": raw.test(),
            "mann_whitney": comparisons.mann_whitney(y, self.group, self.clustering),
            "tost": raw.equivalence(*bounds),
        }
        values = comparisons.difference_influence(y, self.group)
        difference = Term(raw, values * self.clustering.in_means(self.group))
        terms = {"difference": difference, "cohens_d": self._cohens_d(y, sd, difference)}
        if self.controls is not None:
            fit = comparisons.adjusted_difference(
                y, self.group, self.controls, self.clustering, remarks
            )
            adjusted = self._safe(fit.gap, y)
            findings.append(Finding(name, True, adjusted, sd, bounds, fit.rsquared))
            tests["adjusted_t"] = adjusted.test()
            tests["adjusted_tost"] = adjusted.equivalence(*bounds)
            terms["adjusted_difference"] = Term(adjusted, fit.influence)
        return AuditedScore(findings, tests, terms)

    def _safe(self, gap: Gap, y: Array) -> Gap:
        """A group whose 0/1 score hardly varies would otherwise seem to be known exactly."""
        if not is_binary(y):
            return gap
        sides = {2 * g - 1: y[self.group == g] for g in (0, 1)}
        rates = [Proportion(sign, own.mean(), len(own)) for sign, own in sides.items()]
        return Gap(gap.value, Guarded(gap.value, gap.error, gap.df, rates).safe_error, gap.df)

    def _cohens_d(self, y: Array, sd: float, difference: Term) -> Term:
        values = comparisons.cohens_d_influence(y, self.group)
        values *= self.clustering.in_means(self.group)
        covariance, _ = self.clustering.covariance(np.array([difference.influence, values]))
        of_difference, own = np.sqrt(np.diag(covariance))
        inflation = difference.gap.error / of_difference  # the test's small-sample correction
        return Term(Gap(difference.gap.value / sd, inflation * own, difference.gap.df), values)
