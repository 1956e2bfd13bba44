"""The analysis repeated with groups shuffled: between people, or within each attribute."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.paths import fit_paths
from gapdecomp.geometry.regressions import Across, describe_errors, fit
from gapdecomp.geometry.study import Study
from gapdecomp.geometry.two_way import TWO_WAY
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inference.jobs import batches, gather, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

TERMS = ("a", *(f"{term}_{c}" for c in CENTROIDS for term in ("b", "direct", "indirect")))
SHUFFLES = {
    "people": "between people, once for all attributes",
    "within": "within each attribute",
}


def estimates_and_p_values(table: pd.DataFrame, jackknife: Jackknife, cov_type: str) -> Array:
    """Two rows, in the order of ``TERMS``. The indirect effect has Sobel's test."""
    # These fits also refuse a table that is too small or collinear.
    fitted = _separate_fits(table, "HC3" if cov_type == TWO_WAY else cov_type)
    if cov_type == TWO_WAY:
        joint = fit_paths(table, jackknife)
        fitted = {name: joint.select([name]) for name in fitted}
    a = fitted["a"]
    for centroid in CENTROIDS:
        b = fitted[f"b_{centroid}"]
        variance = a.values**2 * b.covariance + b.values**2 * a.covariance
        fitted[f"indirect_{centroid}"] = Estimates(("indirect",), a.values * b.values, variance)
    parts = [fitted[term] for term in TERMS]
    values = np.concatenate([part.values for part in parts])
    errors = np.concatenate([part.errors for part in parts])
    df = np.concatenate([part.dfs for part in parts])
    return np.array([values, two_sided_p(values / errors, df)])


def _separate_fits(table: pd.DataFrame, cov_type: str) -> dict[str, Estimates]:
    typicality = {"typicality": table["typicality"]}
    first = fit(table["similarity_gap"].to_numpy(), typicality, cov_type).estimates
    out = {"a": first.select(["typicality"])}
    for centroid in CENTROIDS:
        predictors = typicality | {"similarity_gap": table["similarity_gap"]}
        second = fit(table[f"floor_gap_{centroid}"].to_numpy(), predictors, cov_type).estimates
        out[f"b_{centroid}"] = second.select(["similarity_gap"])
        out[f"direct_{centroid}"] = second.select(["typicality"])
    return out


@dataclass(frozen=True, eq=False)
class Shuffles:
    """The cells change, and each attribute keeps its real ``typicality``."""

    study: Study
    typicality: Array
    shuffle: str
    seed: np.random.SeedSequence
    cov_type: str

    def __call__(self, numbers: range) -> Array:
        return np.array([self._one(number) for number in numbers])

    def _one(self, number: int) -> Array:
        rng = stream(self.seed, number)
        if self.shuffle == "people":
            study = self.study.shuffled_people(rng, self.typicality)
        else:
            study = self.study.shuffled_within(rng, self.typicality)
        unusable = np.full((2, len(TERMS)), np.nan)
        if not study.attributes:
            return unusable
        table = study.table()
        if table.isna().any(axis=None):
            return unusable
        try:
            return estimates_and_p_values(table, Jackknife(study), self.cov_type)
        except IdentificationError:
            return unusable


def run(across: Across, work: Shuffles, count: int, n_jobs: int | None, progress: bool) -> Placebo:
    observed, p_values = estimates_and_p_values(across.table, across.jackknife, work.cov_type)
    values = np.concatenate(
        gather(work, batches(count), n_jobs, label="shuffles", progress=progress)
    )
    good = np.isfinite(values).all(axis=(1, 2))
    errors = describe_errors(work.cov_type, across.jackknife)
    return Placebo(
        nobs=len(across.table),
        _title=f"Placebo: groups shuffled {SHUFFLES[work.shuffle]}",
        _facts=across.facts
        | {"Shuffles": f"{good.sum():,} usable of {count:,}", "Inference": errors},
        diagnosed=across.remarks,
        _contrast=across.contrast,
        _observed=observed,
        _shuffled=values[good],
        _observed_p=p_values if work.shuffle == "people" else None,
    )


def _evidence(values: Array, p_values: Array) -> Array:
    """A score that orders effects as their t statistics do. b is not zero, so it stays itself."""
    signed = -np.sign(values) * np.log(np.maximum(p_values, np.finfo(float).tiny))
    return np.where([term.startswith("b_") for term in TERMS], values, signed)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placebo(Result, Contrasted):
    """Each estimate beside its spread when the groups do not differ. See ``Dispersion.placebo``."""

    _contrast: Contrast | None = None
    _observed: Array
    _shuffled: Array  # by shuffle, then estimates and p-values, then term
    _observed_p: Array | None = None  # given if shuffles are ranked by their tests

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

        Shuffling people changes the cells' sizes, and so the estimates' spread; ``p_value`` then
        ranks an effect's t statistic among the shuffles', and not its estimate.

        Parameters
        ----------
        level : float
            The share of the shuffles that the range holds.

        Returns
        -------
        DataFrame
            Columns ``term, estimate, placebo_mean, placebo_low, placebo_high, p_value``, and
            ``rejection_rate``: how often the usual test rejects at ``1 - level`` among the
            shuffles.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> result.placebo(shuffles=5).tidy()["term"].head(4).tolist()
        ['a', 'b_pooled', 'direct_pooled', 'indirect_pooled']
        """
        arguments.number(level, "level", 0, 1)
        values, p_values = self._shuffled.transpose(1, 0, 2)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        scores = values
        observed = self._observed
        if self._observed_p is not None:
            scores = _evidence(values, p_values)
            observed = _evidence(self._observed, self._observed_p)
        tail = np.minimum((scores >= observed).sum(axis=0), (scores <= observed).sum(axis=0))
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
        """Draw the effects of typicality beside the range of their shuffles.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure that is sized to fit the labels.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
        >>> df = df.assign(stove=df["kind"] == "stove", grill=df["kind"] == "grill")
        >>> names = ["cooking", "outdoors", "kitchen", "stove", "grill"]
        >>> result = gapdecomp.dispersion(vectors, df, group="gender", attributes=names)
        >>> ax = result.placebo(shuffles=5).plot()
        """
        table = self.tidy().query("not term.str.startswith('b_')")
        table = table.rename(columns={"placebo_low": "conf_low", "placebo_high": "conf_high"})
        ax = plots.axes(ax)
        plots.forest(ax, table, table["term"])
        return plots.label(
            ax, "Estimates (points) and 95% of their shuffles (lines)", "per unit of typicality"
        )

    def _brief(self, level: float) -> list[Block]:
        meaning = (
            "b_pooled and b_balanced are positive by geometry, with or without a difference "
            "between the groups; the other terms should reject at about the nominal rate."
        )
        if self._observed_p is None:
            caveat = (
                "Shuffling within attributes breaks up the people whom they share, so it cannot "
                "show a test that ignores them to be wrong."
            )
        else:
            caveat = (
                "Typicality keeps its real values. Shuffled cells are more even than the real "
                "ones, so their range can be narrow: judge by p_value, which compares t statistics."
            )
        return [Table("", self.tidy(level=level)), Findings([meaning, caveat])]
