"""The result of ``decompose_recall``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PARTS = ("location", "spread", "shape")
TERMS = ("total", *PARTS)
_TYPICALITY = len(TERMS)
_FEWEST_FOR_SLOPE = 3
_ACROSS = ["summary", "term", "estimate", "conf_low", "conf_high"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecallDecomposition(Result, Contrasted):
    """Recall gaps, split into location, spread and shape. See ``decompose_recall``."""

    _contrast: Contrast
    _table: pd.DataFrame
    _draws: Array  # by draw and class; TERMS and then typicality
    _gaps: dict[str, Estimates]  # the totals, which are gaps in recall
    _skipped: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row for each class: its parts, typicality, both recalls and threshold."""
        return self._table.copy()

    @property
    def _values(self) -> Array:
        return self._table[[*TERMS, "typicality"]].to_numpy()

    @property
    def skipped(self) -> pd.DataFrame:
        """The classes that could not be split: ``class, reason``."""
        return self._skipped.copy()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The ``total``, ``location``, ``spread`` and ``shape`` of each ``class``."""
        tables = {}
        for j, (name, values) in enumerate(zip(self._table["class"], self._values, strict=True)):
            table = _with_draws(values, self._draws[:, j]).tidy(level=level)
            if name in self._gaps:
                table = pd.concat([self._gaps[name].tidy(level=level), table[1:]])
            tables[name] = table
        return pd.concat(tables, names=["class"]).reset_index("class").reset_index(drop=True)

    def across(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each term's ``mean_absolute`` value over the classes, and its ``slope`` on typicality.

        Columns ``summary, term, estimate, conf_low, conf_high``. Slopes add up to the total's, and
        need three classes. Mean absolute values do not add up, and chance raises them, which their
        intervals allow for. Both are about these classes: the draws are of images or clusters.
        """
        arguments.number(level, "level", 0, 1)
        errors = self._draws - self._draws.mean(axis=0)
        records = []
        for k, term in enumerate(TERMS):
            pairs = zip(self._values[:, k], errors[:, :, k].T, strict=True)
            size = Bracketed.mean([Bracketed.absolute(*pair) for pair in pairs])
            records.append(
                ("mean_absolute", term, size.value, *np.maximum(size.interval(level), 0))
            )
        table = pd.DataFrame(records, columns=_ACROSS)
        if len(self._table) < _FEWEST_FOR_SLOPE or not np.ptp(self._values[:, _TYPICALITY]):
            return table
        slopes = _with_draws(_slopes(self._values), _slopes(self._draws)).tidy(level=level)
        return pd.concat([table, slopes.assign(summary="slope")[_ACROSS]], ignore_index=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each class's parts with their 95% intervals."""
        ax = plots.axes(ax)
        plots.zero_line(ax)
        order = self.table.sort_values("total", ascending=False)["class"].tolist()
        plots.grouped_forest(ax, self.tidy(), "class", order, "term")
        return plots.label(ax, self._title, f"{self._contrast.gap}, with 95% interval")

    def _brief(self, level: float) -> list[Block]:
        meaning = (
            "Location is the part of a recall gap that comes from one group's scores being lower "
            "on average, spread from their being more dispersed, and shape from the rest. More "
            "spread lowers a recall that is above one half, and raises one that is below."
        )
        if len(self._table) == 1:
            one, zero, cut = self._table.loc[0, ["recall_focal", "recall_reference", "threshold"]]
            gap = self._contrast.gap
            recalls = (
                f"At a threshold of {cut:.4g}, the gap {gap} is {one:.1%} \N{MINUS SIGN} "
                f"{zero:.1%} = {100 * (one - zero):+.1f} points."
            )
            return [Table("", self.tidy(level=level)), Findings([recalls, meaning])]
        across = self.across(level=level)
        sizes = across[across["summary"] == "mean_absolute"].set_index("term")["estimate"] * 100
        parts = ", ".join(f"{part} {sizes[part]:.1f}" for part in PARTS)
        found = (
            f"Over {len(self._table)} classes the gap averages {sizes['total']:.1f} points, "
            f"whichever group it favours. Its parts average: {parts}. Parts can offset each other, "
            "so these need not add up."
        )
        return [
            Table("Across the classes", across),
            Table("By class", self.table.drop(columns=["typicality", "threshold"])),
            Findings([found, meaning]),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = {
            "Across the classes": self.across(level=level),
            "Each class's parts": self.tidy(level=level),
            "Recalls and thresholds": self.table.drop(columns=list(TERMS)),
            "Skipped": self.skipped,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]


def _with_draws(values: Array, draws: Array) -> Estimates:
    count = len(TERMS)
    estimates = Estimates(TERMS, values[:count], np.zeros((count, count)))
    return estimates.with_draws(draws[:, :count], "percentile")


def _slopes(values: Array) -> Array:
    """Of each column on typicality, over the classes, which are the last axis but one."""
    x = values[..., [_TYPICALITY]]
    x = x - x.mean(axis=-2, keepdims=True)
    return np.asarray((x * values).sum(axis=-2) / (x * x).sum(axis=-2))
