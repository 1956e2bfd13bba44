"""One least-squares fit by statsmodels, as ``Estimates``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import NOTHING, Absorption
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering
from gapdecomp.inputs import arguments

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")
STATSMODELS_CLUSTER = "cluster"


@dataclass(frozen=True)
class LeastSquares:
    """Coefficients with t inference, their influence matrix, and statsmodels' result."""

    estimates: Estimates
    influence: Array
    model: Any


def least_squares(
    y: Array,
    x: Array,
    names: Sequence[str],
    cov_type: str,
    *,
    weights: Array | None = None,
    clusters: Array | None = None,
    jackknife: bool = True,
    absorption: Absorption = NOTHING,
) -> LeastSquares:
    """With ``clusters`` the errors have the package's cluster correction, whatever ``cov_type``.

    Only ``STATSMODELS_CLUSTER`` asks for statsmodels' own, which has K - 1 degrees of freedom.
    With an ``absorption`` under the same weights, the estimates are as if ``x`` held its factors.
    """
    from statsmodels.regression.linear_model import WLS

    allowed = COV_TYPES if clusters is None else (*COV_TYPES, STATSMODELS_CLUSTER)
    arguments.choice(cov_type, "cov_type", allowed)
    y = absorption.within(y)
    x = absorption.within(x)
    scale = np.sqrt((x * x).mean(axis=0))  # so that units cannot pass for collinearity
    model = WLS(y, x / scale, weights=1.0 if weights is None else weights)
    if absorption.rank:
        model.df_resid -= absorption.rank
    fit = model.fit()
    values = model.pinv_wexog * fit.wresid
    df = fit.df_resid
    if cov_type == STATSMODELS_CLUSTER:
        codes = np.unique(np.asarray(clusters), return_inverse=True)[1]
        covariance = model.fit(cov_type="cluster", cov_kwds={"groups": codes}).cov_params()
        if absorption.rank:  # statsmodels' correction counts only the columns that it sees
            covariance *= (df + absorption.rank) / df
        df = codes.max()
    elif clusters is not None:
        clustering = Clustering(clusters, jackknife)
        basis = linalg.orth(model.wexog)
        values = model.pinv_wexog * absorption.without_clusters(clustering, basis, fit.wresid)
        covariance, df = clustering.covariance(values, weights)
    elif cov_type in ("HC2", "HC3"):
        inflated = values * _leverage_factors(model, absorption, names[-1], cov_type)
        covariance = inflated @ inflated.T
    elif cov_type == "nonrobust":
        covariance = fit.cov_params()
    else:
        covariance = getattr(fit, f"cov_{cov_type}")
    estimates = Estimates(
        tuple(names), fit.params / scale, covariance / np.outer(scale, scale), float(df)
    )
    values /= scale[:, None]
    return LeastSquares(estimates, values, fit)


def _leverage_factors(model: Any, absorption: Absorption, last: str, cov_type: str) -> Array:
    """What HC2 or HC3 multiplies each residual by."""
    free = 1 - absorption.leverage() - np.einsum("ij,ji->i", model.wexog, model.pinv_wexog)
    # A row alone in its category is fitted exactly. It says nothing of the other coefficients,
    # and statsmodels would divide zero by zero for it.
    alone = free < 1e-10
    pull = np.abs(model.pinv_wexog[-1])
    if alone.any() and pull[alone].max() > 1e-8 * pull.max():
        raise IdentificationError(
            f"One row alone determines the coefficient of {last}, so it has no {cov_type} error."
        )
    power = 1.0 if cov_type == "HC3" else 0.5
    return np.where(alone, 0, np.maximum(free, 1e-10) ** -power)
