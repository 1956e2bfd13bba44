"""Cross-fitting with the user's scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.nuisance import Fitted, Model, or_ones, two_ways
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.learners import fit_clone, is_classifier


def features(sample: Sample) -> Array:
    """What a learner sees: G - 1/2, the standardised covariates, and their products."""
    x = sample.covariates.columns
    x = (x - x.mean(axis=0)) / np.sqrt(sample.variances)
    group = sample.group[:, None] - 0.5
    return np.hstack([group, x, group * x])


@dataclass(frozen=True)
class Learners:
    """The user's estimators; ``default`` stands in for whichever was not given."""

    sample: Sample
    features: Array
    folds: Array
    outcome_model: Any
    propensity_model: Any
    default: Model
    seed: int

    def __post_init__(self) -> None:
        model = self.outcome_model
        if model is not None and is_classifier(model) and not self.sample.binary:
            raise GapDecompError(
                f"outcome_model is a classifier, but {self.sample.names.outcome!r} is not binary. "
                "Use a regressor."
            )

    def propensities(self, counts: Array | None) -> list[Array]:
        if self.propensity_model is None:
            return self.default.propensities(counts)
        everyone = np.ones(len(self.sample), bool)
        return two_ways(
            self._predict(self.propensity_model, self.sample.treatment, everyone, counts)
        )

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        if self.outcome_model is None:
            return self.default.outcome(counts, arm)
        rows = self.sample.treatment == arm
        return Fitted(self._predict(self.outcome_model, self.sample.outcome, rows, counts))

    def _predict(self, model: Any, target: Array, rows: Array, counts: Array | None) -> Array:
        weights = or_ones(self.sample, counts)
        out = np.full(weights.shape, np.nan)
        for weight, predictions in zip(weights, out, strict=True):
            for fold in range(self.folds.max() + 1):
                held = self.folds == fold
                train = rows & ~held & (weight > 0)
                try:
                    predictions[held] = self._fit(model, target, train, weight, held)
                except ValueError as error:
                    if counts is None:
                        raise GapDecompError(
                            f"{type(model).__name__} failed on a fold of {train.sum():,} rows: "
                            f"{error}"
                        ) from error
        return out

    def _fit(self, model: Any, target: Array, train: Array, weight: Array, held: Array) -> Array:
        y = target[train]
        if np.ptp(y) == 0:  # classifiers refuse a single class
            return np.full(held.sum(), y[0])
        fitted = fit_clone(model, self.features[train], y, weight[train], self.seed)
        if is_classifier(model):
            return np.asarray(fitted.predict_proba(self.features[held])[:, 1])
        return np.ravel(fitted.predict(self.features[held]))
