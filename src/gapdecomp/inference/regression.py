"""One least-squares fit by statsmodels, as ``Estimates``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3")


def least_squares(
    y: Array,
    x: Array,
    names: Sequence[str],
    cov_type: str,
    *,
    weights: Array | None = None,
    clusters: Array | None = None,
) -> tuple[Estimates, Any]:
    """Coefficients with t inference, and statsmodels' result. Clusters override ``cov_type``."""
    from statsmodels.regression.linear_model import WLS

    arguments.choice(cov_type, "cov_type", COV_TYPES)
    scale = np.sqrt((x * x).mean(axis=0))  # so that units cannot pass for collinearity
    model = WLS(y, x / scale, weights=1.0 if weights is None else weights)
    fit = model.fit()
    df, covariance = fit.df_resid, fit.cov_params()
    if clusters is not None:
        codes = np.unique(clusters, return_inverse=True)[1]
        df, covariance = (
            codes.max(),
            model.fit(cov_type="cluster", cov_kwds={"groups": codes}).cov_params(),
        )
    elif cov_type in ("HC2", "HC3"):
        free = 1 - np.einsum("ij,ji->i", model.wexog, model.pinv_wexog)
        # A row alone in its category is fitted exactly. It says nothing of the other coefficients,
        # and statsmodels would divide zero by zero for it.
        alone = free < 1e-10
        if (
            alone.any()
            and np.abs(model.pinv_wexog[-1, alone]).max()
            > 1e-8 * np.abs(model.pinv_wexog[-1]).max()
        ):
            raise IdentificationError(
                f"One row alone determines the coefficient of {names[-1]}, so it has no "
                f"{cov_type} error."
            )
        scores = model.pinv_wexog * np.where(
            alone, 0, fit.wresid / np.maximum(free, 1e-10) ** (int(cov_type[2]) / 2 - 0.5)
        )
        covariance = scores @ scores.T
    elif cov_type != "nonrobust":
        covariance = getattr(fit, f"cov_{cov_type}")
    return Estimates(
        tuple(names), fit.params / scale, covariance / np.outer(scale, scale), float(df)
    ), fit
