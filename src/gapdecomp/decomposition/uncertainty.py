"""Errors for the decomposition: analytic, or from either bootstrap."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Estimator, Fit
from gapdecomp.errors import Remarks
from gapdecomp.inference import influence
from gapdecomp.inference.bootstrap import Resampler, replicate
from gapdecomp.inference.estimates import Estimates

_ROUNDING = 1e-13


def analytic(estimator: Estimator, fit: Fit) -> tuple[Estimates, Array]:
    """Estimates with their joint covariance, and their Jacobian in the means."""
    estimands, sample = estimator.estimands, estimator.sample
    values, jacobian = influence.linearise(estimands, fit.means)
    jacobian = np.nan_to_num(jacobian)  # the recall of a subtype that a group lacks
    spread, df = influence.covariance(fit.influence, sample.clusters, fit.kept)
    between = np.nan_to_num(estimands.each_repeat(fit.means[None])[0] - values)
    covariance = jacobian @ spread @ jacobian.T + between.T @ between / estimands.repeats

    # What is constant but for rounding must not be given a p-value.
    unitless = [name.startswith(("prevalence:", "share:")) for name in estimands.names]
    noise = _ROUNDING * np.where(unitless, 1, np.abs(sample.outcome).max())
    cancelled = 1e-7 * np.abs(jacobian) @ np.sqrt(np.diag(spread))
    exact = np.sqrt(np.abs(np.diag(covariance))) <= noise + cancelled
    covariance[exact], covariance[:, exact], jacobian[exact] = 0, 0, 0
    values[exact & (np.abs(values) <= noise)] = 0
    return Estimates(estimands.names, values, covariance, df), jacobian


@dataclass(frozen=True)
class _Multiplier:
    """Perturbs the estimates by their influence values, with centred counts as multipliers."""

    values: Array
    jacobian: Array
    influence: Array

    def __call__(self, counts: Array) -> Array:
        return np.asarray(self.values + ((counts - 1) @ self.influence.T) @ self.jacobian.T)


def bootstrapped(
    estimator: Estimator,
    fit: Fit,
    remarks: Remarks,
    *,
    draws: int,
    interval: str,
    refit: bool,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    progress: bool,
) -> Estimates:
    sample = estimator.sample
    estimates, jacobian = analytic(estimator, fit)
    values = replicate(
        estimator if refit else _Multiplier(estimates.values, jacobian, fit.influence),
        Resampler(len(sample), sample.clusters, sample.group.astype(np.intp)),
        draws,
        seed,
        remarks,
        required=estimates.names.index("treated:selection") + 1,
        cause="a group had no treated or no untreated rows, or a model could not be fitted",
        n_jobs=n_jobs,
        progress=progress,
    )
    exact = np.diag(estimates.covariance) == 0
    values[:, exact] = estimates.values[exact]
    speed = (
        influence.acceleration(fit.influence, jacobian, sample.clusters)
        if interval == "bca"
        else None
    )
    result = estimates.with_draws(values, interval, speed)
    return replace(result, covariance=np.where(exact | exact[:, None], 0, result.covariance))
