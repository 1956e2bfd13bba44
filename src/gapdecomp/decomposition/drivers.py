"""Attributing selection to the covariates."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, REFERENCE, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample

REMAINDER = "(remainder)"
_SHOWN = 15


def attribute(sample: Sample, split: Split, covariances: Sequence[float]) -> pd.DataFrame:
    """Each covariate's part of each group's Cov(D, effect): its slope times Cov(D, X)."""
    codes, terms = pd.factorize(np.array(sample.covariates.terms, dtype=object))
    reference = np.bincount(codes, _parts(sample, split, REFERENCE))
    focal = np.bincount(codes, _parts(sample, split, FOCAL))
    order = np.argsort(-np.abs(focal - reference), kind="stable")
    focal = np.r_[focal[order], covariances[FOCAL] - focal.sum()]
    reference = np.r_[reference[order], covariances[REFERENCE] - reference.sum()]
    return pd.DataFrame(
        {
            "term": [*terms[order], REMAINDER],
            "focal": focal,
            "reference": reference,
            "estimate": focal - reference,
        }
    )


def shortened(drivers: pd.DataFrame) -> pd.DataFrame:
    """The largest drivers, one row for all the others, and the remainder."""
    if len(drivers) <= _SHOWN + 2:
        return drivers
    rest = drivers.iloc[_SHOWN:-1]
    others = {"term": f"({len(rest):,} others)", **rest[["focal", "reference", "estimate"]].sum()}
    return pd.concat([drivers.head(_SHOWN), pd.DataFrame([others]), drivers.tail(1)])


def _parts(sample: Sample, split: Split, group: int) -> Array:
    rows = sample.groups[group]
    x = sample.covariates.values[rows]
    d = sample.treatment[rows]
    weights = sample.weighted(split.kept.astype(float))[rows]
    shares = weights / weights.sum()
    treated = split.outcomes[TREATED]
    untreated = split.outcomes[UNTREATED]
    if untreated.slopes is None or treated.slopes is None:
        effects = (treated.values - untreated.values)[0, rows]
        slopes = _project(effects, x, shares, sample.variances)
    else:
        slopes = treated.slopes[group] - untreated.slopes[group]
    return np.asarray(slopes * ((shares * (d - shares @ d)) @ x)[1:])


def _project(effects: Array, x: Array, shares: Array, variances: Array) -> Array:
    """The slopes of the linear function nearest to a non-linear model's effects."""
    centred = x[:, 1:] - shares @ x[:, 1:]
    normal = centred.T @ (centred * shares[:, None]) + np.diag(1e-9 * variances)
    return np.asarray(linalg.cho_solve(linalg.cho_factor(normal), (shares * effects) @ centred))
