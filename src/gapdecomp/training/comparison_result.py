"""The result of ``compare_training``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _long(estimates: dict[tuple[str, str], Estimates], level: float) -> pd.DataFrame:
    table = pd.concat(
        {key: value.tidy(level) for key, value in estimates.items()}, names=["model", "design"]
    )
    table = table.reset_index(["model", "design"]).reset_index(drop=True)
    return table[["term", *table.columns.drop("term")]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result):
    """Accuracy, recall, false alarms and gaps by training design. See ``compare_training``."""

    _contrast: Contrast
    _baseline: str
    _levels: dict[tuple[str, str], Estimates]
    _differences: dict[tuple[str, str], Estimates]
    _ids: Array
    _member: Array
    _predictions: Array

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By model and design: the rates, their gaps, and the decomposition of the accuracy gap."""
        return _long(self._levels, level)

    def differences(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each design's paired difference from ``random``, in the same terms."""
        return (
            _long(self._differences, level) if self._differences else self.tidy(level=level).head(0)
        )

    @property
    def predictions(self) -> pd.DataFrame:
        """Each classifier's ``prediction`` for each test image, and whether it is ``correct``."""
        models, designs = (list(dict.fromkeys(names)) for names in zip(*self._levels, strict=True))
        index = pd.MultiIndex.from_product(
            [models, designs, range(self._predictions.shape[2]), self._ids],
            names=["model", "design", "repeat", "id"],
        )
        columns = {
            "prediction": self._predictions.ravel(),
            "correct": (self._predictions == self._member).ravel(),
        }
        return pd.DataFrame(columns, index, dtype=np.int8).reset_index()

    def overview(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per model and design.

        ``narrowed`` flags a smaller recall gap whose paired interval excludes zero, and
        ``levelled_down`` one that narrowed while the better-served group's recall fell.
        """
        records = []
        for (model, design), estimates in self._levels.items():
            own = estimates.tidy(level).set_index("term")
            before = self._levels[model, self._baseline].select(["recall_gap"]).values[0]
            narrowed = levelled = False
            if design != self._baseline:
                change = self._differences[model, design].tidy(level).set_index("term")
                narrowed = change["p_value"]["recall_gap"] < 1 - level and abs(
                    own["estimate"]["recall_gap"]
                ) < abs(before)
                levelled = (
                    narrowed
                    and change["conf_high"]["recall_focal" if before > 0 else "recall_reference"]
                    < 0
                )
            gap = own.loc["recall_gap", ["conf_low", "conf_high"]]
            records.append(
                {
                    "model": model,
                    "design": design,
                    **own["estimate"].iloc[:4],
                    **gap,
                    "narrowed": bool(narrowed),
                    "levelled_down": bool(levelled),
                }
            )
        return pd.DataFrame(records)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's recall gap with its 95% interval, and both groups' recall."""
        ax, table = plots.axes(ax), self.overview().rename(columns={"recall_gap": "estimate"})
        several, (reference, focal) = table["model"].nunique() > 1, self._contrast.labels
        names = [
            f"{row.design}, {row.model}" if several else row.design for row in table.itertuples()
        ]
        plots.forest(ax, table, names, np.where(table["levelled_down"], plots.RED, plots.BLUE))
        for line, row in enumerate(table.itertuples()):
            text = (
                f"{focal} {row.recall_focal:.2f}, {reference} {row.recall_reference:.2f}"
                + "; levelled down" * row.levelled_down
            )
            ax.annotate(
                plots.plain(text),
                (row.estimate, line),
                (0, 7),
                textcoords="offset points",
                ha="center",
                fontsize=8,
            )
        ax.margins(x=0.2)
        return plots.label(
            ax,
            "Recall by training set, with 95% intervals for the gap",
            f"recall gap: {self._contrast.gap}",
        )

    def _summary_tables(self, level: float) -> dict[str, pd.DataFrame]:
        tables = {
            "": self.overview(level=level).drop(columns=["narrowed", "levelled_down"]),
            f"Paired differences from {self._baseline}": self.differences(level=level)
            .query("term in ('accuracy', 'recall_gap', 'false_alarm_gap')")
            .drop(columns=["std_error", "statistic"]),
        }
        return {
            k: t.drop(columns="model") if t["model"].nunique() == 1 else t
            for k, t in tables.items()
            if len(t)
        }

    def _sentences(self, level: float) -> list[str]:
        sentences = []
        for model, table in self.overview(level=level).groupby("model", sort=False):
            better = self._contrast.labels[
                int(table.set_index("design")["recall_gap"][self._baseline] > 0)
            ]
            for row in table[table["narrowed"]].itertuples():
                cost = (
                    f", but {better}'s recall fell: the gap closed at least partly by levelling "
                    "down" * row.levelled_down
                )
                sentences.append(f"With {model}, {row.design} narrows the recall gap{cost}.")
            if len(table) > 1 and not table["narrowed"].any():
                sentences.append(
                    f"With {model}, no design narrows the recall gap by more than chance."
                )
        return sentences

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {
            "All measures": self.tidy(level=level),
            "All paired differences": self.differences(level=level),
        }
