"""From the estimator's moments to estimates with errors: analytic, or from either bootstrap."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition import jackknife
from gapdecomp.decomposition.estimands import is_share
from gapdecomp.decomposition.estimator import Estimator, Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.inference.bootstrap import Bootstrap, Multiplier, Pooled, Resampler
from gapdecomp.inference.estimates import CANCELLED, Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.moments import linearise

_ROUNDING = 1e-13


@dataclass(frozen=True)
class Linearised:
    """The estimands by split, and their influence values before the sandwich's factor."""

    names: tuple[str, ...]
    by_split: Array
    influence: Influence
    uncancelled: Array  # each estimand's error, if its moments' errors all added up
    outside: Array  # the influence of other groups' units, which share the class's mark

    @classmethod
    def of(cls, estimator: Estimator, split: Split) -> Linearised:
        names, values, jacobian = linearise(estimator.estimands.define, split.moments, split.means)
        sums = estimator.distinct.by_unit(split.influence)
        outside = np.zeros((len(names), 0))
        if (found := split.corrections) is not None:
            units = sums.shape[1]
            sums = sums + found.of_moments(split.moments, slice(units))
            outside = jacobian @ found.of_moments(split.moments, slice(units, None))
        errors = np.sqrt(np.einsum("ij,ij->i", sums, sums))
        keys = estimator.sample.keys
        influence = Influence(jacobian, sums, keys)
        if estimator.sample.clustering.jackknife:
            influence = Influence.of(jackknife.changes(estimator, split, values), keys)
        return cls(names, values[None], influence, np.abs(jacobian) @ errors, outside)

    def averaged_with(self, other: Linearised) -> Linearised:
        by_split = np.vstack([self.by_split, other.by_split])
        share = len(other.by_split) / len(by_split)
        values = (1 - share) * self.influence.values + share * other.influence.values
        return Linearised(
            self.names,
            by_split,
            Influence.of(values, self.influence.keys),
            (1 - share) * self.uncancelled + share * other.uncancelled,
            (1 - share) * self.outside + share * other.outside,
        )


def analytic(estimator: Estimator, linear: Linearised, kept: Array) -> Estimates:
    """The mean over the splits. The spread between them adds to the covariance."""
    sample = estimator.distinct.whole
    values = linear.by_split.mean(axis=0)
    between = np.nan_to_num(linear.by_split - values)
    factor, df = sample.clustering.correction(sample.weighted(kept.astype(float)))
    influence = linear.influence.scaled(factor)
    unshared = between.T @ between / len(between) + linear.outside @ linear.outside.T
    estimates = Estimates.from_influence(linear.names, values, influence, df, unshared)
    size = np.abs(sample.outcome).max()
    noise = _ROUNDING * np.array([1 if is_share(name) else size for name in linear.names])
    return estimates.settled(noise + CANCELLED * linear.uncancelled, noise)


def resampler(sample: Sample) -> Resampler:
    return Resampler(len(sample), sample.clusters, sample.group.astype(np.intp))


def bootstrapped(
    estimator: Estimator,
    linear: Linearised,
    estimates: Estimates,
    bootstrap: Bootstrap,
    refit: bool,
    remarks: Remarks,
) -> Estimates:
    sample = estimator.distinct.whole
    codes = estimator.distinct.codes
    draws, failed = bootstrap.run(
        estimator if refit else Multiplier(estimates.values, linear.influence),
        Pooled(resampler(sample), codes) if refit and codes is not None else resampler(sample),
        cause="a group had no treated or no untreated rows, or a model could not be fitted",
    )
    remarks.extend(failed)
    if linear.outside.size:  # rows that are not resampled vary as their influence says
        spread = np.linalg.qr(linear.outside.T, mode="r")
        draws += stream(bootstrap.seed, 0, 0).normal(size=(len(draws), len(spread))) @ spread
    exact = estimates.errors == 0
    draws[:, exact] = estimates.values[exact]
    result = estimates.with_draws(draws, bootstrap.interval, widen=sample.clustering.jackknife)
    return replace(result, covariance=np.where(exact | exact[:, None], 0, result.covariance))
