"""The analysis repeated with the groups shuffled between people."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.geometry.across import Across
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.mediations import fit_paths
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inference.intervals import two_sided_p
from gapdecomp.inference.jobs import batches, gather
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PATHS = ("b", "direct", "indirect")
TERMS = ("a", *(f"{path}_{centroid}" for centroid in CENTROIDS for path in _PATHS))
_IS_B = np.array([False, *(path == "b" for _ in CENTROIDS for path in _PATHS)])


def run(across: Across, count: int, n_jobs: int | None, progress: bool) -> Placebo:
    observed = _tested(across)
    unmeasured = replace(across, jackknife=Jackknife(across.jackknife.study))  # light to send
    work = partial(_shuffles, unmeasured)
    parts = gather(work, batches(count), n_jobs, label="shuffles", progress=progress)
    shuffled = np.array([one for part in parts for one in part if np.isfinite(one).all()])
    if len(shuffled) < 2:
        raise IdentificationError(
            "Too few shuffles left two clusters in every cell. Raise min_cell."
        )
    values, p_values = shuffled.transpose(1, 0, 2)
    facts = {"Shuffles": f"{len(values):,} usable of {count:,}", "Inference": across.errors}
    return Placebo(
        nobs=len(across.table),
        _title="Placebo: groups shuffled between people, once for all attributes",
        _facts=across.facts | facts,
        diagnosed=across.warnings,
        _contrast=across.contrast,
        _observed=observed[0],
        _p_values=permutation_p(evidence(*observed), evidence(values, p_values)),
        _shuffled=shuffled,
    )


def _tested(across: Across) -> Array:
    """The estimates of ``TERMS``, above their p-values. The indirect effect has Sobel's test."""
    paths = fit_paths(across)
    found = dict(zip(paths.names, np.c_[paths.values, paths.errors, paths.dfs], strict=True))
    a, of_a, _ = found["a"]
    for centroid in CENTROIDS:
        b, of_b, _ = found[f"b_{centroid}"]
        found[f"indirect_{centroid}"] = np.array([a * b, np.hypot(a * of_b, b * of_a), np.inf])
    values, errors, df = np.array([found[term] for term in TERMS]).T
    return np.array([values, two_sided_p(values / errors, df)])


def _shuffles(real: Across, numbers: range) -> list[Array]:
    """Those that can be analysed. The cells change, and each attribute keeps its typicality."""
    usable = []
    for number in numbers:
        typicality = real.table["typicality"].to_numpy()
        study = real.jackknife.study.shuffled(fixed_stream(number), typicality)
        if study.attributes and (table := study.table()).notna().all(axis=None):
            with suppress(IdentificationError):
                usable.append(_tested(replace(real, table=table, jackknife=Jackknife(study))))
    return usable


def evidence(values: Array, p_values: Array) -> Array:
    """A score that orders effects as their t statistics do. b is not zero, so it stays itself."""
    signed = -np.sign(values) * np.log(np.maximum(p_values, np.finfo(float).tiny))
    return np.where(_IS_B, values, signed)


def permutation_p(observed: Array, shuffled: Array) -> Array:
    tail = np.minimum((shuffled >= observed).sum(axis=0), (shuffled <= observed).sum(axis=0))
    return np.asarray(np.minimum(1, 2 * (tail + 1) / (len(shuffled) + 1)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placebo(Result, Contrasted):
    """Each estimate beside its spread when the groups do not differ. See ``Dispersion.placebo``."""

    _contrast: Contrast | None
    _observed: Array
    _p_values: Array
    _shuffled: Array  # by shuffle, then estimates and their own tests' p-values, then term

    @property
    def draws(self) -> pd.DataFrame:
        """The estimates of each shuffle."""
        return pd.DataFrame(self._shuffled[:, 0].copy(), columns=list(TERMS))

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``term, estimate, placebo_mean, placebo_low, placebo_high, p_value``, and
        ``rejection_rate``: how often the usual test rejects at ``1 - level`` among the shuffles.

        Shuffling changes the cells' sizes, and so the estimates' spread. ``p_value`` therefore
        ranks an effect's t statistic among the shuffles', and not its estimate.
        """
        arguments.number(level, "level", 0, 1)
        values, p_values = self._shuffled.transpose(1, 0, 2)
        low, high = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return pd.DataFrame(
            {
                "term": TERMS,
                "estimate": self._observed,
                "placebo_mean": values.mean(axis=0),
                "placebo_low": low,
                "placebo_high": high,
                "p_value": self._p_values,
                "rejection_rate": (p_values < 1 - level).mean(axis=0),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effects of typicality beside the range of their shuffles."""
        names = {"placebo_low": "conf_low", "placebo_high": "conf_high"}
        table = self.tidy()[~_IS_B].rename(columns=names)
        ax = plots.axes(ax)
        plots.forest(ax, table, table["term"])
        return plots.label(
            ax, "Estimates (points) and 95% of their shuffles (lines)", "per unit of typicality"
        )

    def _brief(self, level: float) -> list[Block]:
        sentences = [
            "b_pooled and b_balanced are positive by geometry, with or without a difference "
            "between the groups; the other terms should reject at about the nominal rate.",
            "Typicality keeps its real values. Shuffled cells can be more even than the real ones, "
            "and their range then narrow: judge by p_value.",
        ]
        return [Table("", self.tidy(level=level)), Findings(sentences)]
