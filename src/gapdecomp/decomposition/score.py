"""The estimands of Yu and Elwert (2025), and their efficient influence function.

D is the class (each value of it is an *arm*), Y the outcome, and π_k and μ_k the models of an
arm's propensity and outcome. The one-step, or AIPW, estimator of a group's E_g[Yᵏ] averages the
pseudo-outcomes φ_k = μ_k + 1{D = k} / π_k · (Y - μ_k). See "Estimation" in docs/methods.md.

The last axis of an array runs over rows or, for means, over replicates. Means may be complex, as
that is how they are differentiated.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gapdecomp._typing import Array

REFERENCE, FOCAL = GROUPS = (0, 1)
GAP = 2  # in place of a group: focal minus reference
UNTREATED, TREATED = ARMS = (0, 1)


class Key(str):
    """The name of an estimate: a quantity, of a group or the ``GAP``, and perhaps in one arm."""

    quantity: str
    group: int | None
    arm: int | None

    def __new__(cls, quantity: str, group: int | None = None, arm: int | None = None) -> Self:
        parts = (quantity, "gap" if group == GAP else group, arm)
        key = super().__new__(cls, ":".join(str(part) for part in parts if part is not None))
        key.quantity, key.group, key.arm = quantity, group, arm
        return key

    def __reduce__(self) -> tuple[Any, ...]:
        return Key, (self.quantity, self.group, self.arm)


def inverse_weights(in_arm: Array, propensity: Array, shares: Array) -> Array:
    """1{D = k} / π_k, stabilised so that its mean is 1."""
    inverse = in_arm / propensity
    inverse /= mean(inverse, shares)[..., None]
    return inverse


def pseudo_outcomes(outcome: Array, predicted: Array, inverse: Array) -> Array:
    """φ_k, from Y, μ_k and the ``inverse_weights``."""
    return predicted + inverse * (outcome - predicted)


def shares_of(weights: Array) -> Array:
    return weights / weights.sum(axis=-1, keepdims=True)


def mean(values: Array, shares: Array) -> Array:
    return np.einsum("...j,...j->...", values, shares)


def influence(values: Array, shares: Array) -> Array:
    """Each row's influence on a mean, scaled so that the mean's error is their sum."""
    return shares * (values - mean(values, shares)[..., None])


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
    return observed - share * potential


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


def terms(
    observed: Array, potential: Array, parts: Mapping[str, Array], has_untreated: bool = True
) -> dict[str, Array]:
    """The total, and the sums of the ``components``. The arm with no class gives the baseline."""
    found = {"total": gap(observed).sum(axis=0)} | {t: own.sum(axis=0) for t, own in parts.items()}
    if has_untreated:
        found["baseline"] = gap(potential)[UNTREATED]
        found["effect"] = found["effect"] - found["baseline"]
    return found


def coefficients(share: Array, has_baseline: bool) -> dict[str, Array]:
    """By group and arm, what multiplies E_g[Yᵏ] in each term. The data identify the rest of it."""
    none, first = np.zeros((2, *share.shape[1:]))
    first[UNTREATED] = has_baseline
    return {
        "baseline": np.array([-first, first]),
        "prevalence": np.array([gap(share), none]),
        "effect": np.array([first - share[FOCAL], share[FOCAL] - first]),
        "selection": np.array([share[REFERENCE], -share[FOCAL]]),
    }


def gap(by_group: Array) -> Array:
    return by_group[FOCAL] - by_group[REFERENCE]


def by_cell(means: Mapping[Any, Array], quantity: str, arms: range) -> Array:
    return np.array([[means[Key(quantity, group, arm)] for arm in arms] for group in GROUPS])
