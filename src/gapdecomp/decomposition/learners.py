"""Cross-fitting with the user's scikit-learn estimators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.nuisance import Fitted, Model, two_ways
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
        sample = self.sample
        everyone = np.ones(len(sample), bool)
        classes = len(sample.names.classes)
        found = self._predict(self.propensity_model, sample.treatment, everyone, counts, classes)
        return list(found) if classes else two_ways(found[0])

    def outcome(self, counts: Array | None, arm: int) -> Fitted:
        if self.outcome_model is None:
            return self.default.outcome(counts, arm)
        rows = self.sample.treatment == arm
        return Fitted(self._predict(self.outcome_model, self.sample.outcome, rows, counts)[0])

    def _predict(
        self, model: Any, target: Array, rows: Array, counts: Array | None, classes: int = 0
    ) -> Array:
        """The target's expected value or, given a count of ``classes``, each one's probability."""
        weights = self.sample.counted(counts)
        out = np.full((max(classes, 1), *weights.shape), np.nan)
        for replicate, weight in enumerate(weights):
            for fold in range(self.folds.max() + 1):
                held = self.folds == fold
                train = rows & ~held & (weight > 0)
                try:
                    out[:, replicate, held] = self._fit(model, target, train, weight, held, classes)
                except ValueError as error:
                    if counts is None:
                        raise GapDecompError(
                            f"{type(model).__name__} failed on a fold of {train.sum():,} rows: "
                            f"{error}"
                        ) from error
        return out

    def _fit(
        self, model: Any, target: Array, train: Array, weight: Array, held: Array, classes: int
    ) -> Array:
        y = target[train]
        if np.ptp(y) == 0 and not classes:  # classifiers refuse a single class
            return np.full(held.sum(), y[0])
        fitted = fit_clone(model, self.features[train], y, weight[train], self.seed)
        if classes:
            chances = np.zeros((classes, held.sum()))  # a replicate may lack a class
            chances[np.unique(y).astype(int)] = fitted.predict_proba(self.features[held]).T
            return chances
        if is_classifier(model):
            return np.asarray(fitted.predict_proba(self.features[held])[:, 1])
        return np.ravel(fitted.predict(self.features[held]))
