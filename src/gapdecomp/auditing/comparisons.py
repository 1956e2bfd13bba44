"""One score's gap between two groups: its estimates, and its tests."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import Absorption
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence, effective_df, satterthwaite
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inference.rates import GroupMeans, rate_gap
from gapdecomp.inference.regression import check_support, least_squares
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows


@dataclass(frozen=True)
class Finding:
    """One gap of one score, raw or adjusted, and the ``bounds`` that it is held against."""

    score: str
    adjusted: bool
    gap: Estimates
    sd: float
    bounds: tuple[float, float]
    rsquared: float

    @property
    def label(self) -> str:
        return f"{self.score}, adjusted" if self.adjusted else self.score

    @property
    def test_names(self) -> tuple[str, str]:
        return ("adjusted_t", "adjusted_tost") if self.adjusted else ("welch", "tost")

    def tests(self) -> list[dict[str, Any]]:
        """Of a difference; and of equivalence, which needs both one-sided tests to reject."""
        low, high = self.bounds
        (p_lower, _), (p_upper, _) = sides = self._inside(low, 1), self._inside(high, -1)
        found = ((self.gap.p_values[0], self.gap.statistics[0]), max(sides))
        different, equivalent = (
            {"test": name, "statistic": statistic, "p_value": p_value, "df": self.gap.dfs[0]}
            for name, (p_value, statistic) in zip(self.test_names, found, strict=True)
        )
        return [different, equivalent | {"p_lower": p_lower, "p_upper": p_upper}]

    def _inside(self, bound: float, side: int) -> tuple[float, float]:
        """The p-value and statistic for the gap lying on this side of a bound, by its interval."""
        beyond = replace(self.gap, values=self.gap.values - bound)
        tail = beyond.p_values[0] / 2
        return tail if side * beyond.values[0] > 0 else 1 - tail, beyond.statistics[0]


class AuditedScore:
    """A score in a pair of groups. ``gap`` is the focal mean minus the reference's."""

    def __init__(self, rows: Rows, y: Array, equal_var: bool) -> None:
        self._rows, self._y, self._every = rows, y, np.ones(len(y), bool)
        means = GroupMeans.of(rows, y, self._every)
        sizes = self.sizes = means.counts
        self.means = means.values
        self._squares = (y - self.means[rows.group]) ** 2
        variances = GroupMeans.of(rows, self._squares, self._every).values * sizes / (sizes - 1)
        self.sds = np.sqrt(variances)
        self.sd = float(np.sqrt(np.average(variances, weights=sizes - 1)))

        self._growth = 1.0  # of a variance from influence values, in a small sample
        if is_binary(y) or rows.copies:
            self.gap = rate_gap(rows, y, self._every, "difference", rates=is_binary(y))
            return
        df = self._df(1 / sizes[rows.group], Clustering.of(rows).df())
        if rows.clusters is None:
            parts = (self.sd**2 if equal_var else variances) / sizes
            df = len(y) - 2 if equal_var else float(satterthwaite(parts, sizes - 1))
            self._growth = parts.sum() / self._influence(y).covariance().item()
        difference = np.diff(self.means)
        self.gap = Estimates.from_influence(["difference"], difference, self._influence(y), df)

    def _influence(self, values: Array) -> Influence:
        """On the focal mean of ``values`` minus the reference's."""
        influence = rate_gap(self._rows, values, self._every, "", rates=False).influence
        assert influence is not None
        return influence.scaled(self._growth)

    def _df(self, pulls: Array, whole: float) -> float:
        df = effective_df(pulls[None] ** 2, self._rows.cluster_codes, whole)
        return float(np.minimum(df, self._rows.keys.most_df).item())

    def _guarded(self, estimate: Estimates, unit: float = 1.0) -> Estimates:
        """A group whose 0/1 score hardly varies would otherwise seem to be known exactly."""
        rates = [rate for guard in self.gap.guards.values() for rate in guard.rates]
        guard = Guard(tuple(Proportion(sign / unit, value, size) for sign, value, size in rates))
        return estimate.guarded({estimate.names[0]: guard}) if rates else estimate

    def explained(self, residuals: Array | None = None) -> float:
        """R², of the groups alone or of a fit with these ``residuals``."""
        sizes, means, copies = self.sizes, self.means, self._rows.copies
        left = (sizes - 1) @ self.sds**2
        whole = left + sizes @ (means - np.average(means, weights=sizes)) ** 2
        if residuals is not None:
            left = np.sum(residuals**2 * (copies.corrections if copies else 1))
        return float(max(1 - left / whole, 0))

    def cohens_d(self) -> Estimates:
        group, sd, d = self._rows.group, self.sd, self.gap.values / self.sd
        # The pooled variance adds the groups' mean squares, so their signs undo the difference's.
        signed = (2 * group - 1) * self.sizes[group] * self._squares / (self._rows.size - 2)
        influence = self._influence(self._y / sd - d * signed / (2 * sd**2))
        return self._guarded(Estimates.from_influence(["cohens_d"], d, influence, self.gap.df), sd)

    def mann_whitney(self) -> dict[str, Any]:
        """The focal group's U. With clusters, the p-value comes from U's clustered variance."""
        rows, y, focal = self._rows, self._y, self._rows.group == 1
        u, p_value = stats.mannwhitneyu(y[focal], y[~focal])
        effect = 2 * u / self.sizes.prod() - 1
        if rows.clusters is not None:
            beaten = stats.rankdata(y)
            for own in (focal, ~focal):
                beaten[own] = (beaten[own] - stats.rankdata(y[own])) / (~own).sum()
            variance = np.maximum(self._influence(beaten).covariance(), 1e-300)
            df = self._df(1 / self.sizes[rows.group], Clustering.of(rows).df())
            (p_value,) = Estimates(("",), np.array([effect / 2]), variance, df).p_values
        return {"test": "mann_whitney", "statistic": u, "p_value": p_value, "rank_biserial": effect}

    def adjusted(
        self, covariates: Array, absorption: Absorption, cov_type: str
    ) -> tuple[Estimates, float, Diagnostics]:
        """The group's least-squares coefficient, R², and any warning that it rests on little."""
        rows, y, clusters = self._rows, self._y, self._rows.cluster_codes
        x = np.c_[covariates, rows.group]
        if len(y) <= x.shape[1] + absorption.rank or not absorption.independent(x)[-1]:
            raise IdentificationError(
                "The covariates or absorbed effects determine the group, or leave no degrees of "
                "freedom, so there is no adjusted difference. Remove some of them."
            )
        names = [""] * covariates.shape[1] + ["the group"]
        fit = least_squares(
            y, x, names, cov_type, weights=rows.weights, clusters=clusters, absorption=absorption
        )
        left = fit.pulls[-1] / np.linalg.norm(fit.pulls[-1])  # of the group, by the covariates
        centred = np.sqrt(rows.counts) * (rows.group - np.average(rows.group, weights=rows.counts))
        support = check_support("the group", centred, left, clusters)
        if np.sum((left * fit.residuals) ** 2) <= 1e-20 * y.var():
            raise IdentificationError(
                "The covariates and the group determine the score exactly, wherever the groups "
                "can be compared. Remove some of them."
            )
        own = fit.estimates.select(["the group"])
        influence = Influence.of_rows(fit.influence[[-1]], rows.keys)
        if clusters is None:
            influence = influence.scaled(own.covariance.item() / influence.covariance().item())
        # Without clusters, a rate's guard already allows for few rows.
        df = own.dfs[0] if self.gap.guards and clusters is None else self._df(left, own.dfs[0])
        gap = Estimates.from_influence(["adjusted_difference"], own.values, influence, df)
        return self._guarded(gap), self.explained(fit.residuals), support
