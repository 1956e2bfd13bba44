"""The conditional decomposition's second stage: models of the conditioning variables Q.

Theta(a, b, c) is the mean, over group c's distribution of Q, of group a's effect times group b's
prevalence. With survey weights, the correction term uses each group's *fitted* weight given Q;
cdgd uses the row's own weight there, which counts it twice and is inconsistent.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import THETAS
from gapdecomp.decomposition.sample import Sample
from gapdecomp.inference.linear import Design, fitted_values
from gapdecomp.inference.logistic import Logit, probabilities

_SIDES = ("reference", "focal")


def _mean(weights: Array, values: Array) -> Array:
    return np.asarray(
        (weights * values).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    )


@dataclass(frozen=True)
class SecondStage:
    sample: Sample
    design: Design
    supplied: dict[str, Array]

    def _logit(self, target: Array, counts: Array) -> Array:
        fits = [Logit.fit(self.design, target, row).coefficients for row in counts]
        return probabilities(self.design, np.array(fits))

    def focal_probability(self, counts: Array) -> Array:
        if "focal_probability" in self.supplied:
            return self.supplied["focal_probability"].copy()
        return self._logit(self.sample.group, counts)

    def _models(
        self, counts: Array, ratio: Array, scores: list[Array], g: int
    ) -> tuple[Array, Array]:
        """Group g's effect and prevalence given Q, predicted for every row."""
        sample, side = self.sample, _SIDES[g]
        if f"treated_{side}" in self.supplied:
            effect = self.supplied[f"treated_{side}"] - self.supplied[f"untreated_{side}"]
            return effect, self.supplied[f"prevalence_{side}"]
        # As in cdgd, unequal weights make the prevalence model linear.
        targets = [ratio * (scores[1] - scores[0]), ratio * sample.treatment]
        effect, prevalence = fitted_values(self.design, counts, sample.groups[g], targets)
        if sample.weights is None or np.ptp(sample.weights) == 0:
            prevalence = self._logit(sample.treatment, counts * (sample.group == g))
        return effect, prevalence

    def thetas(self, counts: Array, scores: list[Array], focal: Array) -> list[tuple[Array, Array]]:
        """Each Theta's estimate by replicate, and its influence values."""
        sample = self.sample
        member = [sample.group == 0, sample.group == 1]
        weights = np.ones(len(sample)) if sample.weights is None else sample.weights
        expected = [np.ones_like(counts)] * 2
        if sample.weights is not None:
            expected = [
                fitted_values(self.design, counts, rows, [weights])[0] for rows in sample.groups
            ]
        own = np.where(member[1], expected[1], expected[0])
        ratio = np.where(counts > 0, weights / np.where(own > 0, own, np.nan), 0)
        effect, prevalence = zip(
            *(self._models(counts, ratio, scores, g) for g in (0, 1)), strict=True
        )
        chance = [1 - focal, focal]

        def transport(g: int, c: int) -> Array:
            odds = member[g] * chance[c] / chance[g]
            return np.asarray(odds / _mean(counts, odds))

        out = []
        for a, b, c in THETAS:
            average_weight = _mean(counts * member[c], weights)
            share = member[c] * weights / _mean(counts, member[c] * weights)
            correction = (expected[c] / average_weight * ratio) * (
                transport(a, c) * (scores[1] - scores[0] - effect[a]) * prevalence[b]
                + transport(b, c) * (sample.treatment - prevalence[b]) * effect[a]
            )
            product = effect[a] * prevalence[b]
            theta = _mean(counts, share * product + correction)
            influence = (
                (share * (product - theta) + correction)
                * counts
                / counts.sum(axis=1, keepdims=True)
            )
            out.append((theta[:, 0], influence))
        return out
