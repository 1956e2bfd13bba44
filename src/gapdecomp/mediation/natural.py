"""Natural effects, as functions of the models' parameters (Imai, Keele and Tingley 2010).

Here x is 0 at the first of the two values compared, and 1 at the second. Parameters have one row
per replicate, and are complex when derivatives are taken.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.moments import as_matrix
from gapdecomp.mediation.system import Chain

WIDEST = 40.0  # the largest spread of the log-odds that the quadrature can take
_REACH = 6.5  # a normal variable lies further out than this with probability 8e-11
_STEP = 0.7
_LARGEST_EXPONENT = 300
_CACHED_CELLS = 2**15


class Parameters(NamedTuple):
    """``outcome`` has the covariates' coefficients and then x's, as each of ``mediators`` has."""

    mediators: list[Array]
    outcome: Array
    slopes: Array
    products: Array
    covariance: Array

    def spread(self, x: float) -> Array:
        """The standard deviation that the mediators' residuals give to y's linear predictor."""
        slopes = self.slopes + x * self.products
        return np.asarray(np.sqrt(np.einsum("ri,rij,rj->r", slopes, self.covariance, slopes)))


def normal_nodes(spread: float) -> Array:
    """Points for the trapezoidal rule, which gives ``logistic_normal`` to about 1e-9.

    The points needed grow in proportion to the spread; Gauss and Hermite's grow with its square.
    """
    step = _STEP / max(1.0, spread)
    count = int(np.ceil(_REACH / step))
    return step * np.arange(-count, count + 1)


def logistic_normal(centre: Array, spread: Array, nodes: Array) -> Array:
    """The mean of expit(centre + spread * Z) for a standard normal Z."""
    density = np.exp(-(nodes**2) / 2)
    odds_against = _exp(-centre)
    total = np.zeros_like(odds_against)
    for node, weight in zip(nodes, density / density.sum(), strict=True):
        total += weight / (1 + odds_against * _exp(-spread * node))
    return total


def _exp(values: Array) -> Array:
    excess = values.real - np.clip(values.real, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return np.asarray(np.exp(values - excess))


def _expit(values: Array) -> Array:
    return np.asarray(1 / (1 + _exp(-values)))


@dataclass(frozen=True, eq=False)
class NaturalEffects:
    """The effects for each distinct row of covariates (a profile), and their averages.

    A binary mediator is coded 0 and 1, and its two values are ``units`` apart. ``nodes`` is given
    if they are ``integrated``.
    """

    chain: Chain
    binary: tuple[bool, ...]
    units: Array
    interaction: bool
    logit: bool
    profiles: Array
    nodes: Array | None = None

    @property
    def integrated(self) -> bool:
        """Whether the effects depend on the mediators' spread, and not only on their means."""
        return self.logit and not any(self.binary)

    def unpack(self, vectors: Array) -> Parameters:
        """From each mediator's coefficients, then y's, then any covariance of the residuals."""
        count = len(self.binary)
        widths = [self.profiles.shape[1] + 1] * (count + 1)
        widths += [count, count if self.interaction else 0]
        *mediators, outcome, slopes, products, covariance = np.split(vectors, np.cumsum(widths), 1)
        if not self.interaction:
            products = np.zeros_like(slopes)
        side = count if covariance.size else 0
        covariance = covariance.reshape(len(vectors), side, side)
        return Parameters(mediators, outcome, slopes, products, covariance)

    def averages(self, vectors: Array, shares: Array) -> dict[str, Array]:
        """The effects, where each replicate gives the profiles its row of ``shares``."""
        shares = np.broadcast_to(shares, (len(vectors), len(self.profiles)))
        step = max(1, _CACHED_CELLS // len(self.profiles))
        parts = []
        for start in range(0, len(vectors), step):
            effects = self.by_profile(vectors[start : start + step])
            parts.append(np.einsum("rep,rp->re", as_matrix(effects), shares[start : start + step]))
        return dict(zip(effects, np.vstack(parts).T, strict=True))

    def by_profile(self, vectors: Array) -> dict[str, Array]:
        """Each effect, with one row per replicate and one column per profile."""
        parameters = self.unpack(vectors)
        before = self._mediators(parameters, 0)
        after = self._mediators(parameters, 1)
        changes = after - before
        out = dict(zip(self.chain.each("a"), changes * self.units[:, None, None], strict=True))
        if len(self.binary) > 1 and not self.logit:
            midway = parameters.slopes + parameters.products / 2
            out |= dict(
                zip(self.chain.each("indirect"), changes * midway.T[..., None], strict=True)
            )
        neither = self._outcome(parameters, 0, before)
        only_x = self._outcome(parameters, 1, before)
        only_mediators = self._outcome(parameters, 0, after)
        both = self._outcome(parameters, 1, after)
        out["direct_pure"] = only_x - neither
        out["direct_total"] = both - only_mediators
        out["indirect_pure"] = only_mediators - neither
        out["indirect_total"] = both - only_x
        out["direct"] = (out["direct_pure"] + out["direct_total"]) / 2
        out["indirect"] = (out["indirect_pure"] + out["indirect_total"]) / 2
        out["total"] = both - neither
        return out

    def _linear(self, coefficients: Array, x: int) -> Array:
        return np.asarray(coefficients[:, :-1] @ self.profiles.T + x * coefficients[:, -1:])

    def _mediators(self, parameters: Parameters, x: int) -> Array:
        """The mediators' means, by mediator, replicate and profile."""
        means = []
        for coefficients, binary in zip(parameters.mediators, self.binary, strict=True):
            linear = self._linear(coefficients, x)
            means.append(_expit(linear) if binary else linear)
        return np.array(means)

    def _outcome(self, parameters: Parameters, x: int, mediators: Array) -> Array:
        """The mean of y at this x, when the mediators have these means."""
        rest = self._linear(parameters.outcome, x)
        slopes = parameters.slopes + x * parameters.products
        if self.logit and any(self.binary):
            (chance,) = mediators
            return np.asarray(chance * _expit(rest + slopes) + (1 - chance) * _expit(rest))
        centre = rest + np.einsum("rk,krp->rp", slopes, mediators)
        if self.nodes is None:
            return np.asarray(centre)
        return logistic_normal(centre, parameters.spread(x)[:, None], self.nodes)
