"""The tests of one score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import Absorption
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.regression import least_squares
from gapdecomp.inference.support import check_support


@dataclass(frozen=True)
class Gap:
    """A difference with its standard error and degrees of freedom."""

    value: float
    error: float
    df: float

    def test(self) -> dict[str, float]:
        t = self.value / self.error
        return {"statistic": t, "p_value": 2 * special.stdtr(self.df, -abs(t)), "df": self.df}

    def equivalence(self, low: float, high: float) -> dict[str, float]:
        """Two one-sided tests. Equivalence needs both to reject, so the larger p-value counts."""
        lower = (self.value - low) / self.error
        upper = (self.value - high) / self.error
        p_lower = special.stdtr(self.df, -lower)
        p_upper = special.stdtr(self.df, upper)
        return {
            "statistic": lower if p_lower >= p_upper else upper,
            "p_value": max(p_lower, p_upper),
            "df": self.df,
            "p_lower": p_lower,
            "p_upper": p_upper,
        }

    def reach(self, alpha: float) -> float:
        """Half the width of the 1 - 2 alpha interval, which the TOST needs in the margin."""
        return float(-special.stdtrit(self.df, alpha) * self.error)


def pooled_sd(y: Array, group: Array) -> float:
    return float(
        np.sqrt(sum(y[group == g].var() * (group == g).sum() for g in (0, 1)) / (len(y) - 2))
    )


def mean_difference(y: Array, group: Array, *, equal_var: bool, clustering: Clustering) -> Gap:
    from statsmodels.stats.weightstats import CompareMeans

    one = y[group == 1]
    zero = y[group == 0]
    value = float(one.mean() - zero.mean())
    if clustering.codes is not None:
        values = difference_influence(y, group) * clustering.in_means(group)
        covariance, df = clustering.covariance(values[None])
        return Gap(value, float(np.sqrt(covariance[0, 0])), df)
    means = CompareMeans.from_data(one, zero)
    if equal_var:
        return Gap(value, means.std_meandiff_pooledvar, len(y) - 2)
    return Gap(value, means.std_meandiff_separatevar, means.dof_satt())


def difference_influence(y: Array, group: Array) -> Array:
    side = group.astype(np.intp)
    sizes = np.bincount(side)
    return np.asarray((2 * side - 1) * (y - (np.bincount(side, y) / sizes)[side]) / sizes[side])


def cohens_d_influence(y: Array, group: Array) -> Array:
    side = group.astype(np.intp)
    sd = pooled_sd(y, group)
    sizes = np.bincount(side)
    means = np.bincount(side, y) / sizes
    squares = (y - means[side]) ** 2
    of_variance = (squares - (np.bincount(side, squares) / sizes)[side]) / (len(y) - 2)
    return np.asarray(
        difference_influence(y, group) / sd - (means[1] - means[0]) * of_variance / (2 * sd**3)
    )


def mann_whitney(y: Array, group: Array, clustering: Clustering) -> dict[str, float]:
    """The focal group's U. With clusters, the p-value comes from U's clustered variance."""
    one = y[group == 1]
    zero = y[group == 0]
    u, p_value = stats.mannwhitneyu(one, zero)
    share = u / (len(one) * len(zero))
    if clustering.codes is not None:
        ranks = stats.rankdata(y)
        values = np.empty(len(y))
        for g, own, other in ((1, one, zero), (0, zero, one)):
            beaten = (ranks[group == g] - stats.rankdata(own)) / len(other)
            values[group == g] = (2 * g - 1) * (beaten - beaten.mean()) / len(own)
        covariance, df = clustering.covariance(values[None] * clustering.in_means(group))
        error = max(float(np.sqrt(covariance[0, 0])), 1e-150)
        p_value = Gap(share - 0.5, error, df).test()["p_value"]
    return {"statistic": u, "p_value": p_value, "rank_biserial": 2 * share - 1}


@dataclass(frozen=True)
class Controls:
    """What an adjusted difference holds fixed.

    ``absorption`` takes out the covariates that have many levels; if there are none, the others
    come behind a constant. ``absorbed`` holds the fixed effects of ``absorb=``.
    """

    covariates: Array
    absorption: Absorption
    absorbed: pd.DataFrame | None


@dataclass(frozen=True)
class Adjusted:
    gap: Gap
    rsquared: float
    influence: Array


def adjusted_difference(
    y: Array, group: Array, controls: Controls, clustering: Clustering, remarks: Remarks
) -> Adjusted:
    """The group's coefficient, with HC3 or clustered errors; with absorbed effects, HC1 for HC3."""
    absorbed = controls.absorbed
    x = np.c_[controls.covariates, group]
    free = len(y) - controls.absorption.rank
    residual_y = y
    if absorbed is not None:
        x, residual_y, free = _absorb(y, x, absorbed)
    distinct = controls.absorption.independent(x)
    if not distinct[-1] or free - distinct.sum() < 1:
        raise IdentificationError(
            "The covariates or absorbed effects determine the group, or leave no degrees of "
            "freedom, so there is no adjusted difference. Remove some of them."
        )
    x = x[:, distinct]
    names = [""] * (x.shape[1] - 1) + ["the group"]
    fit = least_squares(
        residual_y,
        x,
        names,
        "HC3" if absorbed is None else "HC0",
        clusters=clustering.codes,
        jackknife=clustering.jackknife,
        absorption=controls.absorption,
    )
    pulls = fit.model.model.pinv_wexog[-1]  # in proportion to what the others leave of the group
    own = pulls / np.linalg.norm(pulls)
    remarks.extend(check_support("the group", group - group.mean(), own, clustering.codes))
    if np.sum((own * fit.model.resid) ** 2) <= 1e-20 * y.var():
        raise IdentificationError(
            "The covariates and the group determine the score exactly, wherever the groups can "
            "be compared. Remove some of them."
        )
    variance = fit.estimates.covariance[-1, -1]
    df = float(fit.estimates.df)
    if absorbed is not None and clustering.codes is None:
        df = free - x.shape[1]
        variance *= len(y) / df
    gap = Gap(fit.estimates["the group"], np.sqrt(variance), df)
    return Adjusted(gap, 1 - fit.model.ssr / (len(y) * y.var()), fit.influence[-1].copy())


def _absorb(y: Array, x: Array, factors: Any) -> tuple[Array, Array, int]:
    """Both sides with the fixed effects projected out, and the degrees of freedom left."""
    from linearmodels.iv.absorbing import AbsorbingLS

    def within(values: Array) -> Array:
        model = AbsorbingLS(values / values.std(), None, absorb=factors)
        model.fit(
            use_cache=False,
            method="hdfe",
            absorb_options={"options": {"tol": 1e-12}} if factors.shape[1] > 1 else None,
        )
        left = model.absorbed_dependent.to_numpy()[:, 0]
        return np.asarray(left * values.std() * (left.std() > 1e-7))

    levels = sum(len(factors[name].cat.categories) - 1 for name in factors) + 1
    return np.column_stack([within(c) for c in x.T[1:]]), within(y), len(y) - levels
