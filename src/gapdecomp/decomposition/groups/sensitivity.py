"""Every group's sensitivity to an unmeasured setting, in one result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.decomposition.sensitivity.result import Sensitivity
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import ByGroup, by_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupSensitivities(ByGroup[Sensitivity]):
    """``result[group]`` is that group's ``Sensitivity``. Limits are for one group at a time."""

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``group``, and the columns of ``Sensitivity.tidy``."""
        return by_group({g: own.tidy(level=level) for g, own in self._parts.fitted.items()})

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw each group's bounds on one term, within their 95% limits."""
        table = self.tidy()
        arguments.choice(term, "term", list(dict.fromkeys(table["term"])))
        table = table[table["term"] == term]
        ax = plots.axes(ax)
        plots.forest(ax, table, table["group"])
        ax.hlines(
            range(len(table)),
            table["lower"],
            table["upper"],
            colors=plots.BLUE,
            linewidth=6,
            alpha=0.4,
        )
        title = f"Bounds on {term} (thick), and their 95% limits for one group at a time (thin)"
        return plots.label(ax, title, f"group \N{MINUS SIGN} {self.reference}")

    def _brief(self, level: float) -> list[Block]:
        fitted = self._parts.fitted
        statements = [f"{g}: {own.summary(level=level).sentences[0]}" for g, own in fitted.items()]
        tables = [Table("", self.tidy(level=level)), *self._details(level)]
        return [*tables, Findings([*statements, *self._left_out])]

    def _details(self, level: float) -> list[Table]:
        measured = {
            g: own.benchmarks.rename(columns={"group": "of"})
            for g, own in self._parts.fitted.items()
        }
        table = by_group(measured)
        return [Table("Benchmarks", table)] if len(table) else []
