"""The analysis repeated with groups shuffled within each attribute."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.regressions import fit
from gapdecomp.geometry.study import Study
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("a", *(f"{term}_{c}" for c in CENTROIDS for term in ("b", "direct", "indirect")))


def estimates_and_p_values(table: pd.DataFrame, cov_type: str) -> Array:
    """Two rows, in the order of ``TERMS``. The indirect effect has Sobel's test."""
    if table.isna().any(axis=None):
        return np.full((2, len(TERMS)), np.nan)
    typicality = {"typicality": table["typicality"]}
    first = fit(table["similarity_gap"].to_numpy(), typicality, cov_type).estimates
    a = first.select({"typicality": "a"})
    parts = [a]
    for centroid in CENTROIDS:
        predictors = typicality | {"similarity_gap": table["similarity_gap"]}
        second = fit(table[f"floor_gap_{centroid}"].to_numpy(), predictors, cov_type).estimates
        b = second.select({"similarity_gap": f"b_{centroid}"})
        variance = a.values**2 * b.covariance + b.values**2 * a.covariance
        indirect = Estimates((f"indirect_{centroid}",), a.values * b.values, variance)
        parts += [b, second.select({"typicality": f"direct_{centroid}"}), indirect]
    values = np.concatenate([part.values for part in parts])
    errors = np.concatenate([part.errors for part in parts])
    df = np.concatenate([part.dfs for part in parts])
    return np.array([values, two_sided_p(values / errors, df)])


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
        values, _ = self._shuffled.transpose(1, 0, 2)
        return pd.DataFrame(values.copy(), columns=list(TERMS))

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
        ax = plots.axes(ax)
        plots.forest(ax, table, table["term"])
        return plots.label(
            ax, "Estimates (points) and 95% of their shuffles (lines)", "per unit of typicality"
        )

    def _brief(self, level: float) -> list[Block]:
        meaning = (
            "b is positive by geometry, with or without a difference between the groups; the "
            "other terms should reject at about the nominal rate."
        )
        return [Table("", self.tidy(level=level)), Findings([meaning])]
