"""The bound on omitted-variable bias: its scale, and a term's bounds at any strength.

Each term is what the data identify, plus a sum of a(g, k) times group g's mean potential outcome
in arm k. Arrays run over group, arm and replicate, and may be complex.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from gapdecomp._typing import Array
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, Key, by_cell
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value

LOWER, UPPER = SIDES = (-1, 1)
AVERAGE_EFFECTS: dict[str, int] = {Key("average_effect", g): g for g in (FOCAL, REFERENCE)}
Means = Mapping[str, Array]


@dataclass(frozen=True)
class Bias:
    terms: tuple[str, ...]  # components, and any of AVERAGE_EFFECTS
    arms: range
    fixed: tuple[int, ...]  # the arms whose outcome is known for every row
    binary: bool

    def define(self, means: Means) -> dict[str, Array]:
        """Each term's scale B, and for a 0/1 outcome the least and the most that it can be."""
        out = {}
        for term in self.terms:
            products = self.residual_variances(means) * self.weight_squares(term, means)
            out[f"{term}:scale"] = np.sqrt(np.where(products.real > 0, products, 0)).sum(axis=0)
            if self.binary:
                out[f"{term}:least"] = self._extreme(term, means, -1)
                out[f"{term}:most"] = self._extreme(term, means, 1)
        return out

    def residual_variances(self, means: Means) -> Array:
        """Sigma squared, by group."""
        return np.stack([means[Key("residual", group)] for group in GROUPS])

    def weight_squares(self, term: str, means: Means) -> Array:
        """Nu squared, by group: the mean square of a term's inverse weights."""
        coefficients = self._coefficients(term, means)
        coefficients[:, list(self.fixed)] = 0
        return np.asarray((coefficients**2 * by_cell(means, "inverse", self.arms)).sum(axis=1))

    def _coefficients(self, term: str, means: Means) -> Array:
        shares = by_cell(means, "share", self.arms)
        a = np.zeros_like(shares)
        if term == "baseline":
            a[FOCAL, UNTREATED] = 1
            a[REFERENCE, UNTREATED] = -1
        elif term == "prevalence":
            a[REFERENCE] = shares[FOCAL] - shares[REFERENCE]
        elif term == "effect":
            a[FOCAL] = shares[FOCAL]
            a[REFERENCE] = -shares[FOCAL]
            if "baseline" in self.terms:
                a -= self._coefficients("baseline", means)
        elif term == "selection":
            a[FOCAL] = -shares[FOCAL]
            a[REFERENCE] = shares[REFERENCE]
        else:
            a[AVERAGE_EFFECTS[term], TREATED] = 1
            a[AVERAGE_EFFECTS[term], UNTREATED] = -1
        return a

    def _extreme(self, term: str, means: Means, sign: int) -> Array:
        """Manski's limit: each outcome that was not seen is 0 or 1, whichever moves the term."""
        a = self._coefficients(term, means)
        shares = by_cell(means, "share", self.arms)
        observed = by_cell(means, "observed", self.arms)
        potential = observed + (1 - shares) * (sign * a.real > 0)
        for arm in self.fixed:
            potential[:, arm] = observed[:, arm] / shares[:, arm]
        value = (a * potential).sum(axis=(0, 1))
        if term == "selection":
            value += (observed[FOCAL] - observed[REFERENCE]).sum(axis=0)
        return np.asarray(value)


@dataclass(frozen=True)
class Scenario:
    """How strong the unmeasured setting is taken to be."""

    cf_y: float
    cf_d: float
    rho: float

    @property
    def strength(self) -> float:
        """What multiplies a term's scale to give its largest bias."""
        if self.cf_d == 1:  # a benchmark's; that its cf_y is estimated at zero sets no limit either
            return np.inf if self.rho else 0.0
        return float(np.sqrt(self.rho**2 * self.cf_y * self.cf_d / (1 - self.cf_d)))


@dataclass(frozen=True)
class Bound:
    """An estimate, the scale B of its bias, and by side the most extreme value that it can have."""

    estimate: float
    error: float
    scale: float
    scale_error: float
    correlation: float  # of the estimate with the scale
    df: float
    extremes: dict[int, float]
    extreme_errors: dict[int, float]

    @classmethod
    def of(cls, term: str, fitted: Estimates, derived: Estimates) -> Bound:
        """``derived`` holds what ``Bias.define`` gives. After a bootstrap, its error is used."""
        own = fitted.select([term])
        scale = derived.select([f"{term}:scale"])
        assert own.influence is not None
        assert scale.influence is not None
        by_unit = own.influence.values[0]
        spread = np.sqrt(by_unit @ by_unit + own.unshared_covariance[0, 0]) * scale.errors[0]
        extremes = {side: side * np.inf for side in SIDES}
        extreme_errors = dict.fromkeys(SIDES, 0.0)
        for side, name in ((LOWER, f"{term}:least"), (UPPER, f"{term}:most")):
            if name in derived.names:
                extremes[side] = derived[name]
                extreme_errors[side] = float(derived.select([name]).errors[0])
        return cls(
            estimate=fitted[term],
            error=float(own.errors[0]),
            scale=float(scale.values[0]),
            scale_error=float(scale.errors[0]),
            correlation=float(by_unit @ scale.influence.values[0] / spread) if spread else 0.0,
            df=float(own.dfs[0]),
            extremes=extremes,
            extreme_errors=extreme_errors,
        )

    @property
    def towards_zero(self) -> int:
        return UPPER if self.estimate < 0 else LOWER

    def end(self, side: int, strength: float, level: float | None = None) -> float:
        """One side's bound; with ``level``, its one-sided confidence limit."""
        critical = self._critical(level)
        reach = min(self._reach(side, strength, critical), self._room(side, critical))
        return self.estimate + side * reach

    def ends(self, side: int, strengths: Array) -> Array:
        """One side's bound at many finite strengths."""
        return self.estimate + side * np.minimum(strengths * self.scale, self._room(side, 0))

    def is_cut(self, strength: float) -> bool:
        """Whether the formula gives a bound that no 0/1 outcome allows."""
        return any(self._reach(side, strength, 0) > self._room(side, 0) for side in SIDES)

    def robustness(self, rho: float, level: float | None = None) -> float:
        """The cf_y = cf_d at which ``end`` reaches zero; 1 if it never does."""
        side = self.towards_zero
        critical = self._critical(level)
        distance = abs(self.estimate)
        if critical * self.error >= distance:
            return 0.0
        if rho == 0 or self.scale == 0 or self._room(side, critical) < distance:
            return 1.0
        # The shortfall is concave in the strength, and negative once the bound itself is past zero.
        strength = optimize.brentq(
            lambda s: 1 - self._reach(side, s, critical) / distance, 0, 2 * distance / self.scale
        )
        ratio = strength / abs(rho)
        return float(2 * ratio / (ratio + np.hypot(ratio, 2)))

    def _critical(self, level: float | None) -> float:
        return 0.0 if level is None else float(critical_value(self.df, 1 - level))

    def _reach(self, side: int, strength: float, critical: float) -> float:
        """How far from the estimate the formula puts one end."""
        if self.scale == 0:
            return critical * self.error
        if np.isinf(strength):
            return np.inf
        added = strength * self.scale_error
        variance = self.error**2 + added**2 + 2 * side * self.correlation * self.error * added
        return strength * self.scale + critical * float(np.sqrt(max(variance, 0)))

    def _room(self, side: int, critical: float) -> float:
        """How far an end can lie at all. It never cuts into the estimate's own interval."""
        room = side * (self.extremes[side] - self.estimate) + critical * self.extreme_errors[side]
        return max(room, critical * self.error)
