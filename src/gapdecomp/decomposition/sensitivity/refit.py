"""The same decomposition without some covariates: the same rows, folds and kinds of model."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Chances, Estimator
from gapdecomp.decomposition.nuisance import Fitted, Model
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.sample import Sample
from gapdecomp.inference.moments import by_name


@dataclass(frozen=True, eq=False)
class ShortFit:
    """Every estimand, and the predictions by split and arm."""

    values: dict[str, float]
    propensities: list[list[Array]]
    outcomes: list[list[Array]]


@dataclass(frozen=True, eq=False)
class Refitter:
    sample: Sample
    options: Options
    seed: np.random.SeedSequence  # with the cells and clusters, it alone decides the folds

    @classmethod
    def of(cls, sample: Sample, options: Options, seed: np.random.SeedSequence) -> Refitter:
        """It shares no learner or list with the caller, who may change them."""
        own = replace(
            options,
            outcome_model=_copied(options.outcome_model),
            propensity_model=_copied(options.propensity_model),
            trim=options.trims[0],
        )
        return cls(sample, own, seed)

    def sources(self, variables: Collection[str]) -> list[set[str]]:
        """For each column that the user gave, its term and the ``variables`` in that term."""
        longest_first = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![\w.])(?:{longest_first})(?![\w.(=])")
        sample = self.sample
        terms = sample.covariates.terms[: sample.given_columns]
        if sample.features is not None:
            terms = terms + sample.features.coded.matrix.terms
        return [
            {term} if term in variables or not variables else {term, *pattern.findall(term)}
            for term in terms
        ]

    def without(self, dropped: Array, kept: Array, remarks: Remarks) -> ShortFit:
        """Refit on the ``kept`` rows. ``dropped`` flags columns in the order of ``sources``."""
        sample = self._narrowed(dropped)
        options = self.options
        if not sample.covariates.names:
            options = replace(options, outcome_model=None, propensity_model=None)
        estimator, _ = options.build(sample, pd.DataFrame(), self.seed, remarks)
        if estimator.trim:
            estimator = _OnRows.of(estimator, kept)
        by_split = []
        propensities = []
        outcomes = []
        with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator refuses
            for split in estimator.splits():
                by_split.append(
                    estimator.estimands.define(by_name(split.moments, split.means[None]))
                )
                chances, predicted = split.spread(estimator.distinct).predictions
                propensities.append(chances)
                outcomes.append([values + sample.offset for values in predicted])
        values = {name: float(np.mean([own[name] for own in by_split])) for name in by_split[0]}
        return ShortFit(values, propensities, outcomes)

    def _narrowed(self, dropped: Array) -> Sample:
        """The searched terms go too, as they may be built on what is dropped. It searches anew."""
        sample = self.sample
        of_annotations, of_features = np.split(~dropped, [sample.given_columns])
        keep = np.r_[of_annotations, np.zeros(len(sample.added), bool)]
        at = np.flatnonzero(np.r_[True, keep])
        covariates = sample.covariates.select(keep)
        features = None
        if sample.features is not None and of_features.any():
            features = sample.features.select(of_features, set(covariates.terms))
        return replace(
            sample,
            covariates=covariates,
            features=features,
            grams=sample.grams[..., at[:, None], at],
            added=(),
        )


def _copied(learner: Any) -> Any:
    if learner is None:
        return None
    from sklearn.base import clone

    return clone(learner)


@dataclass(frozen=True)
class _OnRows(Estimator):
    """An estimator that keeps the rows that another fit kept, whatever its own propensities."""

    counts: Array | None = None

    @classmethod
    def of(cls, estimator: Estimator, kept: Array) -> _OnRows:
        counts = estimator.distinct.totals(kept)[None]
        parts = {field.name: getattr(estimator, field.name) for field in fields(Estimator)}
        parts["models"] = [_FittedOn(model, counts) for model in estimator.models]
        return cls(**parts, counts=counts)

    def _trim(self, counts: Array | None, chances: Chances, limit: float, full: bool) -> Array:
        return np.asarray(self.counts)


@dataclass(frozen=True)
class _FittedOn:
    """Rows trimmed on a dropped covariate have other propensities than the whole sample has."""

    model: Model
    counts: Array

    def propensities(self, counts: Array | None) -> list[Array]:
        return self.model.propensities(self.counts)

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        return self.model.outcome(self.counts, arm)
