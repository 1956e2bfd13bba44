"""The conditional decomposition's second stage: models of the conditioning variables Q.

A Theta is the mean, over one group's distribution of Q, of a group's effect times a group's
prevalence. With survey weights, the correction term uses each group's *fitted* weight given Q;
cdgd uses the row's own weight there, which counts it twice and is inconsistent.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.balancing import Population
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GROUPS, TREATED, UNTREATED, mean, shares_of
from gapdecomp.inference.linear import Design, solve
from gapdecomp.inference.logistic import Logit


class Theta(NamedTuple):
    """One group's effect times another's prevalence, averaged over a third's conditions."""

    effect: int
    prevalence: int
    conditions: int


_THETAS = (Theta(0, 0, 0), Theta(0, 1, 0), Theta(0, 1, 1), Theta(1, 1, 1))


def components(
    means: Mapping[Any, Array], by_class: Array, in_reference: Array
) -> dict[str, Array]:
    """``by_class`` is total less baseline, and ``in_reference`` is E_0[Y - Y⁰]."""
    reference, prevalence, conditions, focal = (means[theta] for theta in _THETAS)
    return {
        "prevalence": prevalence - reference,
        "effect": focal - conditions,
        "selection": by_class - (focal - reference),
        "distribution": conditions - prevalence,
        "jackson_reduction": prevalence - in_reference,
    }


def fitted_values(
    design: Design, weights: Array, rows: slice, outcomes: Sequence[Array]
) -> list[Array]:
    """Regress each outcome on a plain design within ``rows``, and predict for every row."""
    normal = design.gram(weights, rows)
    target = design.gram(weights, slice(None))
    sums = [(weights * outcome)[:, rows] @ design.matrix[rows] for outcome in outcomes]
    return [design.predict(solve(normal, right, target=target)) for right in sums]


def _mean(weights: Array, values: Array) -> Array:
    return mean(values, shares_of(weights))[:, None]


class ThetaFit(NamedTuple):
    """By replicate. The last two say how a Theta answers to a change in the effects."""

    value: Array
    influence: Array
    weights: Array  # of each row's effect
    influence_at_one: Array  # if the effect were 1 for everybody


def populations(sample: Sample, thetas: Mapping[Theta, ThetaFit], at: int) -> Iterator[Population]:
    for theta, fit in thetas.items():
        weights = fit.weights[at, sample.groups[theta.effect]]
        yield Population(theta, theta.effect, TREATED, weights, 1)
        yield Population(theta, theta.effect, UNTREATED, weights, -1)


@dataclass(frozen=True)
class SecondStage:
    sample: Sample
    supplied: Mapping[str, Array]

    @cached_property
    def design(self) -> Design:
        assert self.sample.conditions is not None
        return Design.plain(self.sample.conditions.values)

    def _logit(self, target: Array, counts: Array) -> Array:
        return np.array([Logit.fit(self.design, target, row).fitted[1] for row in counts])

    def focal_probability(self, counts: Array) -> Array:
        if "focal_probability" in self.supplied:
            return self.supplied["focal_probability"].copy()
        return self._logit(self.sample.group, counts)

    def _models(self, counts: Array, ratio: Array, effects: Array, g: int) -> tuple[Array, Array]:
        """Group g's effect and prevalence given Q, predicted for every row."""
        sample = self.sample
        side = "focal" if g == FOCAL else "reference"
        if f"treated_{side}" in self.supplied:
            effect = self.supplied[f"treated_{side}"] - self.supplied[f"untreated_{side}"]
            return effect, self.supplied[f"prevalence_{side}"]
        # As in cdgd, unequal weights make the prevalence model linear.
        targets = [ratio * effects, ratio * sample.arm]
        effect, prevalence = fitted_values(self.design, counts, sample.groups[g], targets)
        if sample.weights is None or np.ptp(sample.weights) == 0:
            prevalence = self._logit(sample.arm, counts * (sample.group == g))
        return effect, prevalence

    def thetas(
        self, counts: Array, scores: list[Array], membership: list[Array]
    ) -> Iterator[tuple[Theta, ThetaFit]]:
        sample = self.sample
        member = [sample.group == group for group in GROUPS]
        weights, shares = sample.weighted(np.ones(len(sample))), shares_of(counts)
        expected = [np.ones_like(counts)] * len(GROUPS)  # each group's mean weight given Q
        if sample.weights is not None:
            expected = [fitted_values(self.design, counts, r, [weights])[0] for r in sample.groups]
        own = np.choose(sample.group, expected)
        ratio = np.where(counts > 0, weights / np.where(own > 0, own, np.nan), 0)
        effects = scores[TREATED] - scores[UNTREATED]
        models = [self._models(counts, ratio, effects, group) for group in GROUPS]

        def transport(source: int, target: int) -> Array:
            odds = member[source] * membership[target] / membership[source]
            return odds / _mean(counts, odds)

        for theta in _THETAS:
            effect, _ = models[theta.effect]
            _, prevalence = models[theta.prevalence]
            over = theta.conditions
            average_weight = _mean(counts * member[over], weights)
            share = member[over] * weights / _mean(counts, member[over] * weights)
            scale = expected[over] / average_weight * ratio
            of_effect = scale * transport(theta.effect, over) * prevalence
            of_prevalence = transport(theta.prevalence, over) * (sample.arm - prevalence)
            of_prevalence *= scale
            correction = of_effect * (effects - effect) + of_prevalence * effect
            product = effect * prevalence
            value = _mean(counts, share * product + correction)
            errors = share * (product - value) + correction
            at_one = share * (prevalence - _mean(counts, share * prevalence)) + of_prevalence
            yield theta, ThetaFit(value[:, 0], errors * shares, of_effect * shares, at_one * shares)
