"""Fisher's test of a recall gap. In small cells, a t test's smallest p-values are too small."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import GROUPS, TREATED

_GAPS = np.linspace(0, 1, 10_001)[1:]


@dataclass(frozen=True, eq=False)
class Recalls:
    """Each group's recall, and the number of independent images that it is worth."""

    rates: Array
    sizes: Array

    @classmethod
    def of(cls, fit: Fit, *, clustered: bool) -> Recalls:
        estimates = fit.with_rates()
        rates = estimates.select([f"recall:{group}" for group in GROUPS]).values
        sizes = fit.table.cells.sums(fit.table.weights > 0)[:, TREATED].astype(float)
        independent = (rates * (1 - rates) / sizes).sum()
        if clustered and independent > 0:
            sizes /= max(1, estimates.select(["recall:gap"]).covariance[0, 0] / independent)
        return cls(rates, sizes)

    @property
    def p_value(self) -> float:
        from scipy.stats import fisher_exact

        table = np.round([self.sizes * self.rates, self.sizes * (1 - self.rates)]).astype(int)
        return float(fisher_exact(table).pvalue)

    def detectable(self, power: float, alpha: float) -> float:
        """The smallest gap about the pooled recall that the test finds, by Fleiss's formula.

        The observed error would not do: near perfect recall, any real gap comes with a larger one.
        """
        pooled = np.average(self.rates, weights=self.sizes)
        high = np.clip(pooled + _GAPS / 2, _GAPS, 1)
        inverse = (1 / self.sizes).sum()
        found = np.ones(len(_GAPS), bool)
        for rates in (np.c_[high, high - _GAPS], np.c_[high - _GAPS, high]):
            common = rates @ self.sizes / self.sizes.sum()
            needed = inverse / 2 - special.ndtri(alpha / 2) * np.sqrt(
                common * (1 - common) * inverse
            )
            needed += special.ndtri(power) * np.sqrt((rates * (1 - rates)) @ (1 / self.sizes))
            found &= needed <= _GAPS
        return float(_GAPS[found][0]) if found.any() else np.inf
