"""The analysis repeated with groups shuffled within each attribute."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.regressions import fit
from gapdecomp.geometry.study import CENTROIDS, Study
from gapdecomp.inference.estimates import Estimates
from gapdecomp.results import plots
from gapdecomp.results.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("a", *(f"{term}_{c}" for c in CENTROIDS for term in ("b", "direct", "indirect")))


def estimates_and_p_values(table: pd.DataFrame, cov_type: str) -> Array:
    """Two rows, in the order of ``TERMS``. The indirect effect has Sobel's test."""
    if table.isna().any(axis=None):
        return np.full((2, len(TERMS)), np.nan)
    typicality = {"typicality": table["typicality"]}
    first = fit(table["similarity_gap"].to_numpy(), typicality, cov_type)[0]
    a, variance_a = first.values[1], first.covariance[1, 1]
    rows = [(a, variance_a, first.df)]
    for centroid in CENTROIDS:
        second = fit(
            table[f"floor_gap_{centroid}"].to_numpy(),
            typicality | {"similarity_gap": table["similarity_gap"]},
            cov_type,
        )[0]
        (_, direct, b), (_, variance, variance_b) = second.values, np.diag(second.covariance)
        rows += [
            (b, variance_b, second.df),
            (direct, variance, second.df),
            (a * b, a**2 * variance_b + b**2 * variance_a, np.inf),
        ]
    values, variances, df = np.array(rows).T
    return np.array([values, Estimates(TERMS, values, np.diag(variances), df).tidy()["p_value"]])


@dataclass(frozen=True)
class Shuffles:
    study: Study
    seed: np.random.SeedSequence
    cov_type: str

    def __call__(self, numbers: range) -> Array:
        return np.array(
            [
                estimates_and_p_values(self.study.shuffled(self.seed, i), self.cov_type)
                for i in numbers
            ]
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placebo(Result):
    """Each estimate beside its distribution when the groups do not differ."""

    _observed: Array
    _shuffled: Array  # by shuffle, then estimates and p-values, then term

    def __post_init__(self) -> None:
        if len(self._shuffled) < 2:
            raise IdentificationError(
                "Too few shuffles left two clusters in every cell. Raise min_cell."
            )

    @property
    def draws(self) -> pd.DataFrame:
        """The estimates of each shuffle."""
        return pd.DataFrame(self._shuffled[:, 0].copy(), columns=list(TERMS))

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each estimate, its shuffles' mean and central range, and the permutation p-value.

        ``rejection_rate`` is how often the usual test rejects at ``1 - level`` among the shuffles.
        """
        values, p_values = self._shuffled.transpose(1, 0, 2)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        tail = np.minimum(
            (values >= self._observed).sum(axis=0), (values <= self._observed).sum(axis=0)
        )
        return pd.DataFrame(
            {
                "term": TERMS,
                "estimate": self._observed,
                "placebo_mean": values.mean(axis=0),
                "placebo_low": low,
                "placebo_high": high,
                "p_value": np.minimum(1, 2 * (tail + 1) / (len(values) + 1)),
                "rejection_rate": (p_values < 1 - level).mean(axis=0),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effects of typicality beside the range of their shuffles."""
        table = self.tidy().query("not term.str.startswith('b_')")
        table = table.rename(columns={"placebo_low": "conf_low", "placebo_high": "conf_high"})
        plots.forest(ax := plots.axes(ax), table, table["term"])
        return plots.label(
            ax, "Estimates (points) and 95% of their shuffles (lines)", "per unit of typicality"
        )

    def _sentences(self, level: float) -> list[str]:
        return [
            "b is positive by geometry, with or without a difference between the groups; the "
            "other terms should reject at about the nominal rate."
        ]
