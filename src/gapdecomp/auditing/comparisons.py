"""One score's gap between two groups: its estimates, and its tests."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import Absorption
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence, effective_df, satterthwaite
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inference.rare_events import Guard, Proportion
from gapdecomp.inference.rates import GroupMeans, rate_gap
from gapdecomp.inference.regression import check_support, least_squares
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows

Test = dict[str, float]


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
        """What ``Audit.tests`` calls its ``difference`` and its ``equivalence``."""
        return ("adjusted_t", "adjusted_tost") if self.adjusted else ("welch", "tost")

    def difference(self) -> Test:
        gap = self.gap
        return {"statistic": gap.statistics[0], "p_value": gap.p_values[0], "df": gap.dfs[0]}

    def equivalence(self) -> Test:
        """Two one-sided tests. Equivalence needs both to reject, so the larger p-value counts."""
        lower, p_lower = self._inside(self.bounds[0], 1)
        upper, p_upper = self._inside(self.bounds[1], -1)
        return {
            "statistic": lower if p_lower >= p_upper else upper,
            "p_value": max(p_lower, p_upper),
            "df": self.gap.dfs[0],
            "p_lower": p_lower,
            "p_upper": p_upper,
        }

    def _inside(self, bound: float, side: int) -> tuple[float, float]:
        """The test that the gap lies on this side of a bound, from the gap's own interval."""
        beyond = replace(self.gap, values=self.gap.values - bound)
        tail = beyond.p_values[0] / 2
        return beyond.statistics[0], tail if side * beyond.values[0] > 0 else 1 - tail

    def smallest_margin(self, level: float) -> float:
        """The TOST passes at alpha if the margin holds the 1 - 2 alpha interval."""
        return float(np.abs(self.gap.intervals(max(2 * level - 1, 1e-12))).max())


def by_group(rows: Rows, y: Array) -> tuple[Array, Array, Array]:
    """Each group's size, mean and standard deviation."""
    every = np.ones(len(y), bool)
    means = GroupMeans.of(rows, y, every)
    squares = GroupMeans.of(rows, (y - means.values[rows.group]) ** 2, every).values
    return means.counts, means.values, np.sqrt(squares * means.counts / (means.counts - 1))


def pooled_sd(rows: Rows, y: Array) -> float:
    sizes, _, sds = by_group(rows, y)
    return float(np.sqrt(np.average(sds**2, weights=sizes - 1)))


def explained(rows: Rows, y: Array, residuals: Array | None = None) -> float:
    """R², of the groups alone or of a fit with these ``residuals``, weighted as the rows are."""
    sizes, means, sds = by_group(rows, y)
    left = (sizes - 1) @ sds**2
    whole = left + sizes @ (means - np.average(means, weights=sizes)) ** 2
    if residuals is not None:
        left = np.sum(residuals**2 * (rows.copies.corrections if rows.copies else 1))
    return float(max(1 - left / whole, 0))


def difference(rows: Rows, y: Array, *, equal_var: bool) -> Estimates:
    """The focal mean minus the reference's."""
    name = "difference"
    if is_binary(y) or rows.copies:
        return rate_gap(rows, y, np.ones(len(y), bool), name, rates=is_binary(y))
    one, zero = y[rows.group == 1], y[rows.group == 0]
    value = one.mean() - zero.mean()
    influence = _on_difference(rows, y)
    if rows.clusters is not None:
        return _estimate(name, value, influence, _clustered_df(rows))
    sizes = np.array([len(one), len(zero)])
    variances = np.array([one.var(ddof=1), zero.var(ddof=1)]) / sizes
    variance, df = variances.sum(), float(satterthwaite(variances, sizes - 1))
    if equal_var:
        variance, df = pooled_sd(rows, y) ** 2 * (1 / sizes).sum(), len(y) - 2
    return _estimate(name, value, influence.scaled(variance / influence.covariance().item()), df)


def cohens_d(rows: Rows, y: Array, gap: Estimates) -> Estimates:
    """The ``difference`` in pooled SDs, with the same small-sample correction."""
    sd = pooled_sd(rows, y)
    d = gap.values[0] / sd
    sizes = _sizes(rows)
    # The pooled variance adds the groups' mean squares, so their signs undo the difference's.
    signed_squares = (2 * rows.group - 1) * sizes * _deviations(rows, y) ** 2 / (rows.size - 2)
    influence = _on_difference(rows, y / sd - d * signed_squares / (2 * sd**2))
    if rows.clusters is None:
        influence = influence.scaled(
            gap.covariance.item() / _on_difference(rows, y).covariance().item()
        )
    estimate = _estimate("cohens_d", d, influence, gap.dfs[0])
    estimate = replace(
        estimate, values=np.array([d])
    )  # of guessed groups, it was corrected already
    return _guarded_like(estimate, gap, 1 / sd)


def mann_whitney(rows: Rows, y: Array) -> Test:
    """The focal group's U. With clusters, the p-value comes from U's clustered variance."""
    focal = rows.group == 1
    u, p_value = stats.mannwhitneyu(y[focal], y[~focal])
    share = u / (focal.sum() * (~focal).sum())
    if rows.clusters is not None:
        beaten = stats.rankdata(y)
        for own in (focal, ~focal):
            beaten[own] = (beaten[own] - stats.rankdata(y[own])) / (~own).sum()
        error = max(np.sqrt(_on_difference(rows, beaten).covariance().item()), 1e-150)
        p_value = float(two_sided_p((share - 0.5) / error, _clustered_df(rows)))
    return {"statistic": u, "p_value": p_value, "rank_biserial": 2 * share - 1}


@dataclass(frozen=True, eq=False)
class Controls:
    """What an adjusted difference holds fixed, and its errors without clusters."""

    covariates: Array
    absorption: Absorption
    cov_type: str

    @property
    def size(self) -> int:
        """The number of coefficients, with the constant."""
        return int(self.covariates.shape[1] + self.absorption.rank)

    def adjust(self, rows: Rows, y: Array, raw: Estimates) -> tuple[Estimates, float, Diagnostics]:
        """The group's least-squares coefficient, R², and any warning that it rests on little."""
        x = np.c_[self.covariates, rows.group]
        if len(y) - self.size < 2 or not self.absorption.independent(x)[-1]:
            raise IdentificationError(
                "The covariates or absorbed effects determine the group, or leave no degrees of "
                "freedom, so there is no adjusted difference. Remove some of them."
            )
        names = [""] * (x.shape[1] - 1) + ["the group"]
        clusters = rows.cluster_codes
        fit = least_squares(
            y,
            x,
            names,
            self.cov_type,
            weights=rows.weights,
            clusters=clusters,
            absorption=self.absorption,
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
        df = own.dfs[0] if raw.guards and clusters is None else _df(rows, left, own.dfs[0])
        gap = _estimate("adjusted_difference", own.values[0], influence, df)
        return _guarded_like(gap, raw), explained(rows, y, fit.residuals), support


def _df(rows: Rows, pulls: Array, whole: float) -> float:
    df = effective_df(pulls[None] ** 2, rows.cluster_codes, whole)
    return float(np.minimum(df, rows.keys.most_df).item())


def _clustered_df(rows: Rows) -> float:
    return _df(rows, 1 / _sizes(rows), Clustering.of(rows).df())


def _sizes(rows: Rows) -> Array:
    """Of each row's own group."""
    return np.bincount(rows.group, rows.counts)[rows.group]


def _deviations(rows: Rows, values: Array) -> Array:
    """From the mean of each row's own group."""
    sums = np.bincount(rows.group, rows.counts * values)
    return np.asarray(values - sums[rows.group] / _sizes(rows))


def _on_difference(rows: Rows, values: Array) -> Influence:
    """The influence on the focal mean of ``values`` minus the reference's."""
    by_row = (2 * rows.group - 1) * _deviations(rows, values) * rows.counts / _sizes(rows)
    by_row *= Clustering.of(rows).in_means(rows.group, rows.counts)
    return Influence.of_rows(by_row[None], rows.keys)


def _estimate(name: str, value: float, influence: Influence, df: float) -> Estimates:
    return Estimates.from_influence([name], np.array([value]), influence, float(df))


def _guarded_like(estimate: Estimates, raw: Estimates, units: float = 1.0) -> Estimates:
    """A group whose 0/1 score hardly varies would otherwise seem to be known exactly."""
    if not raw.guards:
        return estimate
    rates = raw.guards["difference"].rates
    scaled = tuple(Proportion(units * sign, value, size) for sign, value, size in rates)
    return estimate.guarded({estimate.names[0]: Guard(scaled)})
