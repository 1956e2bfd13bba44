"""The estimands of Yu and Elwert (2025), and their efficient influence function.

G is the group, D the class (each value of it is an *arm*), Y the outcome and X the covariates. The
nuisance models give each arm's propensity π_k = P(D = k | G, X) and outcome μ_k = E[Y | D = k, G,
X]. The one-step, or AIPW, estimator averages the doubly robust pseudo-outcomes

    φ_k = μ_k + 1{D = k} / π_k · (Y - μ_k)

to estimate E_g[Yᵏ], and that mean's efficient influence function is 1{G = g} / P(G = g) · (φ_k -
E_g[Yᵏ]). Every component is a smooth function of such means, so its influence function follows by
the chain rule, and a bootstrap draw by applying it to a replicate's means.

The last axis of an array runs over rows or, for means, over replicates. Means may be complex, as
that is how they are differentiated.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gapdecomp._typing import Array

REFERENCE, FOCAL = GROUPS = (0, 1)
GAP = 2  # in place of a group: focal minus reference
UNTREATED, TREATED = ARMS = (0, 1)


def inverse_weights(in_arm: Array, propensity: Array, shares: Array) -> Array:
    """1{D = k} / π_k, stabilised so that its mean is 1."""
    inverse = in_arm / propensity
    inverse /= mean(inverse, shares)[..., None]
    return np.asarray(inverse)


def pseudo_outcomes(outcome: Array, predicted: Array, inverse: Array) -> Array:
    """φ_k, from Y, μ_k and the ``inverse_weights``."""
    return np.asarray(predicted + inverse * (outcome - predicted))


def shares_of(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def mean(values: Array, shares: Array) -> Array:
    return np.asarray(np.einsum("...j,...j->...", values, shares))


def influence(values: Array, shares: Array) -> Array:
    """Each row's influence on a mean, scaled so that the mean's error is their sum."""
    return np.asarray(shares * (values - mean(values, shares)[..., None]))


def variables(
    group: int, outcome: Array, arm: Array, pseudo: Sequence[Array]
) -> Iterator[tuple[Key, Array]]:
    """What is averaged over a group's rows: P_g(D = k), E_g[1{D = k} Y] and E_g[Yᵏ]."""
    for k, values in enumerate(pseudo):
        in_arm = (arm == k).astype(float)
        yield Key("share", group, k), in_arm
        yield Key("observed", group, k), in_arm * outcome
        yield Key("potential", group, k), values


def covariances(share: Array, observed: Array, potential: Array) -> Array:
    """Cov_g(1{D = k}, Yᵏ), by group and arm. Two arms' add up to Cov_g(D, τ)."""
    return np.asarray(observed - share * potential)


def components(share: Array, potential: Array, covariance: Array) -> dict[str, Array]:
    """Each arm's part of each component, from means by group and arm.

    Two arms' parts add up to Yu and Elwert's terms, where τ = Y¹ - Y⁰ and group 1 is focal:

        prevalence        = E_0[τ] (E_1[D] - E_0[D])
        baseline + effect = E_1[Y⁰] - E_0[Y⁰] + E_1[D] (E_1[τ] - E_0[τ])
        selection         = Cov_1(D, τ) - Cov_0(D, τ)
    """
    usual = (share[REFERENCE] * potential[REFERENCE]).sum(axis=0)
    return {
        "prevalence": gap(share) * (potential[REFERENCE] - usual),
        "effect": share[FOCAL] * gap(potential),
        "selection": gap(covariance),
    }


def two_arm_terms(share: Array, observed: Array, potential: Array) -> dict[str, Array]:
    """The total and Yu and Elwert's four terms, from means by group and arm."""
    parts = components(share, potential, covariances(share, observed, potential))
    terms = {"total": gap(observed).sum(axis=0), "baseline": gap(potential)[UNTREATED]}
    terms |= {term: own.sum(axis=0) for term, own in parts.items()}
    terms["effect"] = terms["effect"] - terms["baseline"]
    return terms


def gap(by_group: Array) -> Array:
    return np.asarray(by_group[FOCAL] - by_group[REFERENCE])


def by_cell(means: Mapping[Any, Array], quantity: str, arms: range) -> Array:
    """One of the ``variables``' means, by group and arm."""
    return np.array([[means[Key(quantity, group, arm)] for arm in arms] for group in GROUPS])


class Key(str):
    """The name of an estimate: a quantity, of a group or the ``GAP``, and perhaps in one arm."""

    quantity: str
    group: int | None
    arm: int | None

    def __new__(cls, quantity: str, group: int | None = None, arm: int | None = None) -> Key:
        parts = (quantity, "gap" if group == GAP else group, arm)
        key = super().__new__(cls, ":".join(str(part) for part in parts if part is not None))
        key.quantity, key.group, key.arm = quantity, group, arm
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.quantity, self.group, self.arm)
