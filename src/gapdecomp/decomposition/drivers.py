"""Attributing selection to the covariates."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Fit
from gapdecomp.decomposition.sample import Sample

REMAINDER = "(remainder)"


def attribute(sample: Sample, fit: Fit, covariances: Array) -> pd.DataFrame:
    """Each covariate's part of each group's Cov(D, effect): its slope times Cov(D, X)."""
    weights = sample.weighted(fit.kept.astype(float))
    untreated, treated = fit.outcomes
    parts = {}
    for g, side in enumerate(("reference", "focal")):
        rows = sample.groups[g]
        x, d = sample.covariates.values[rows], sample.treatment[rows]
        shares = weights[rows] / weights[rows].sum()
        if untreated.slopes is None or treated.slopes is None:
            slopes = _project(
                (treated.values - untreated.values)[0, rows], x, shares, sample.variances
            )
        else:
            slopes = treated.slopes[g] - untreated.slopes[g]
        parts[side] = slopes * ((shares * (d - shares @ d)) @ x)[1:]
    codes, terms = pd.factorize(np.array(sample.covariates.terms, dtype=object))
    reference, focal = (np.bincount(codes, part) for part in parts.values())
    order = np.argsort(-np.abs(focal - reference), kind="stable")
    focal = np.r_[focal[order], covariances[1] - focal.sum()]
    reference = np.r_[reference[order], covariances[0] - reference.sum()]
    return pd.DataFrame(
        {
            "term": [*terms[order], REMAINDER],
            "focal": focal,
            "reference": reference,
            "estimate": focal - reference,
        }
    )


def _project(effects: Array, x: Array, shares: Array, variances: Array) -> Array:
    """The slopes of the linear function nearest to a non-linear model's effects."""
    centred = x[:, 1:] - shares @ x[:, 1:]
    normal = centred.T @ (centred * shares[:, None]) + np.diag(1e-9 * variances)
    return np.asarray(linalg.cho_solve(linalg.cho_factor(normal), (shares * effects) @ centred))
