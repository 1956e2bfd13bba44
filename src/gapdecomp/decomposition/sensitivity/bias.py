"""The scale of the omitted-variable bias, as a smooth function of named means.

Each term is what the data identify, plus a sum of a(g, k) times group g's mean potential outcome
in arm k. Arrays run over group, arm and replicate, and may be complex.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED

AVERAGE_EFFECTS = {f"effect:{group}": group for group in (FOCAL, REFERENCE)}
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
        return np.stack([means[f"residual:{group}"] for group in GROUPS])

    def weight_squares(self, term: str, means: Means) -> Array:
        """Nu squared, by group: the mean square of a term's inverse weights."""
        coefficients = self._coefficients(term, means)
        coefficients[:, list(self.fixed)] = 0
        return np.asarray((coefficients**2 * self._cells(means, "inverse")).sum(axis=1))

    def _cells(self, means: Means, name: str) -> Array:
        return np.array([[means[f"{name}:{group}:{arm}"] for arm in self.arms] for group in GROUPS])

    def _coefficients(self, term: str, means: Means) -> Array:
        shares = self._cells(means, "share")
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
        shares = self._cells(means, "share")
        observed = self._cells(means, "observed")
        potential = observed + (1 - shares) * (sign * a.real > 0)
        for arm in self.fixed:
            potential[:, arm] = observed[:, arm] / shares[:, arm]
        value = (a * potential).sum(axis=(0, 1))
        if term == "selection":
            value += (observed[FOCAL] - observed[REFERENCE]).sum(axis=0)
        return np.asarray(value)
