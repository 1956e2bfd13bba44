"""One least-squares fit by statsmodels, as ``Estimates``; and how much a coefficient rests on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_CLUSTERS, FEW_ROWS, Diagnostics, effective_count, warning
from gapdecomp.errors import IdentificationError, SmallSampleWarning, counted
from gapdecomp.inference.absorption import NOTHING, Absorption
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, by_cluster
from gapdecomp.inputs import arguments

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")
_DECIDES = 0.95  # a cluster with this share of the variation leaves nothing to judge it by


@dataclass(frozen=True)
class LeastSquares:
    """Coefficients with t inference. The arrays are of rows times the roots of their weights."""

    estimates: Estimates
    influence: Array
    spread: Array  # without clusters, the covariance is spread @ spread.T
    pulls: Array  # how each coefficient moves with each row's response
    residuals: Array


def least_squares(
    y: Array,
    x: Array,
    names: Sequence[str],
    cov_type: str,
    *,
    weights: Array | None = None,
    clusters: Array | None = None,
    absorption: Absorption = NOTHING,
) -> LeastSquares:
    """With ``clusters`` the errors are the cluster jackknife's, whatever ``cov_type``.

    With an ``absorption`` under the same weights, the estimates are as if ``x`` held its factors.
    """
    from statsmodels.regression.linear_model import WLS

    arguments.choice(cov_type, "cov_type", COV_TYPES)
    x = absorption.within(x)
    scale = np.sqrt((x * x).mean(axis=0))  # so that units cannot pass for collinearity
    model = WLS(absorption.within(y), x / scale, weights=1.0 if weights is None else weights)
    model.df_resid -= absorption.rank
    fit = model.fit()
    pulls = model.pinv_wexog / scale[:, None]
    influence = spread = pulls * fit.wresid
    df = fit.df_resid
    if clusters is not None:
        clustering = Clustering(clusters)
        basis = linalg.orth(model.wexog)
        influence = pulls * absorption.without_clusters(clustering, basis, fit.wresid)
        sums = by_cluster(influence, clusters)
        covariance, df = sums @ sums.T, clustering.df(weights)
    else:
        if cov_type == "nonrobust":
            spread = pulls * np.sqrt(fit.scale)
        elif cov_type == "HC1":
            spread = influence * np.sqrt(len(y) / df)
        elif cov_type != "HC0":
            leverage = absorption.leverage() + np.einsum("ij,ji->i", model.wexog, model.pinv_wexog)
            spread = influence * _leverage_factors(leverage, pulls[-1], names[-1], cov_type)
        covariance = spread @ spread.T
    estimates = Estimates(tuple(names), fit.params / scale, covariance, float(df))
    return LeastSquares(estimates, influence, spread, pulls, fit.wresid)


def _leverage_factors(leverage: Array, pulls: Array, name: str, cov_type: str) -> Array:
    """What HC2 or HC3 multiplies each residual by."""
    # A row alone in its category is fitted exactly. It says nothing of the other coefficients,
    # and statsmodels would divide zero by zero for it.
    alone = 1 - leverage < 1e-10
    if alone.any() and np.abs(pulls[alone]).max() > 1e-8 * np.abs(pulls).max():
        raise IdentificationError(
            f"One row alone determines the coefficient of {name}, so it has no {cov_type} error."
        )
    power = 1.0 if cov_type == "HC3" else 0.5
    return np.where(alone, 0, np.maximum(1 - leverage, 1e-10) ** -power)


def check_support(name: str, before: Array, after: Array, clusters: Array | None) -> Diagnostics:
    """``before`` is a regressor less its mean, and ``after`` is what the covariates leave of it.

    With a person's fixed effect, for example, only the people in whom it varies count.
    """
    every, left = by_cluster(np.array([before, after]) ** 2, clusters)
    count = int(effective_count(left) + 1e-6)
    unit, needed = ("row", FEW_ROWS) if clusters is None else ("cluster", FEW_CLUSTERS)
    if count >= min(needed, effective_count(every) // 2):
        return ()
    cause = "With the covariates and fixed effects held fixed, {name} varies in"
    remedy = "Leave out those that all but determine it."
    if clusters is not None and left.max() > _DECIDES * left.sum():
        raise IdentificationError(
            f"{cause.format(name=name)} one cluster only, so it has no error. {remedy}"
        )
    wording = cause + " effectively only {units}. Its adjusted effect describes those alone. "
    values = {"name": name, "count": count, "units": counted(count, unit)}
    return (warning(SmallSampleWarning, "little_variation", wording + remedy, **values),)
