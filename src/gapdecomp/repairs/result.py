"""The result of ``compare_repairs``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError, listing
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs import wording
from gapdecomp.repairs.fitted import RepairedClassifier
from gapdecomp.repairs.measures import ACCURACY, WORST_CELL, Verdicts
from gapdecomp.repairs.methods import CLASS_LABELS
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Figure, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_adjusted"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepairComparison(Result):
    """Repairs of a classifier, scored on held-out images. See ``compare_repairs``."""

    verdicts: Verdicts  # for the package's own use
    _by_class: pd.DataFrame
    _rates: pd.DataFrame
    _skipped: pd.DataFrame
    _predictions: dict[str, pd.DataFrame]
    _classifiers: dict[tuple[str, str], RepairedClassifier]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, from the baseline on: its measures, flags and needs."""
        return self._table(0.95)

    @property
    def best(self) -> str | None:
        """The method with the highest worst cell, of those that clearly raise it; or None."""
        return self.verdicts.best(0.95)

    @property
    def skipped(self) -> pd.DataFrame:
        """The classes that could not be compared: ``class, reason``."""
        return self._skipped.copy()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each ``method`` minus the baseline, in each measure (``term``), with paired intervals.

        ``p_adjusted`` allows for the number of methods. An interval is for its row alone.
        """
        arguments.number(level, "level", 0, 1)
        records = []
        for method in self.verdicts.others:
            for measure in self.verdicts.reported:
                change = self.verdicts.change(method, measure)
                error = np.nan if np.isnan(change.value) else change.error
                test = (change.value / error if error else np.nan, change.p_value)
                ends = np.clip(change.interval(level), -1, 1)
                adjusted = self.verdicts.adjusted[measure][method]
                records.append((method, measure, change.value, error, *test, *ends, adjusted))
        return pd.DataFrame(records, columns=["method", "term", *_TIDY])

    def measures(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each method's own measures: ``method, term, estimate, conf_low, conf_high``."""
        arguments.number(level, "level", 0, 1)
        records = [
            (method, measure, own[measure].value, *np.clip(own[measure].interval(level), 0, 1))
            for method, own in self.verdicts.measures.items()
            for measure in self.verdicts.reported
        ]
        return pd.DataFrame(records, columns=["method", "term", "estimate", *_TIDY[4:6]])

    def by_class(self) -> pd.DataFrame:
        """The measures of every ``class`` and ``method``, of which the others are means."""
        return self._by_class.copy()

    def rates(self) -> pd.DataFrame:
        """By ``class, method, group``: a column for each rate, and ``n_with, n_without``."""
        return self._rates.copy()

    def predictions(self, method: str) -> pd.DataFrame:
        """A method's held-out predictions: a 0/1 column for each class, with the data's index."""
        arguments.choice(method, "method", list(self._predictions))
        return self._predictions[method].astype(int)

    def classifier(self, method: str | None = None, name: str | None = None) -> RepairedClassifier:
        """A method, by default the ``best``, fitted on all the images. ``name`` is the class."""
        methods, names = (list(dict.fromkeys(own)) for own in zip(*self._classifiers, strict=True))
        if (method := method or self.best) is None:
            raise GapDecompError(
                f"No method is clearly better than {self.verdicts.baseline}. To have one anyway, "
                f"name it (--save-method on the command line): {listing(methods, 20)}."
            )
        arguments.choice(method, "method", methods)
        if name is None and len(names) > 1:
            raise GapDecompError(f"Name the class too, one of {listing(names)}.")
        name = names[0] if name is None else arguments.choice(resolve(name, names), "name", names)
        return self._classifiers[method, name]

    def plot(self, ax: Axes | None = None, *, kind: str = "changes") -> Axes:
        """Draw the ``"changes"`` from the baseline, or the worst cell's ``"tradeoff"``."""
        arguments.choice(kind, "kind", ("changes", "tradeoff"))
        return (self._changes if kind == "changes" else self._tradeoff)(plots.axes(ax))

    def _changes(self, ax: Axes) -> Axes:
        gaps = {gap: wording.gap_label(gap) for gap in self.verdicts.gaps}
        labels = {WORST_CELL: "worst cell", **gaps, ACCURACY: "accuracy"}
        drawn = self.tidy().set_index("term").loc[list(labels)].rename(labels).reset_index()
        plots.zero_line(ax)
        plots.grouped_forest(ax, drawn, "method", self.verdicts.others, "term")
        x = f"change from {self.verdicts.baseline}, with 95% interval"
        return plots.label(ax, "Repairs, on held-out images", x)

    def _tradeoff(self, ax: Axes) -> Axes:
        table, gaps = self.table, self.verdicts.gaps
        x, y = table[gaps].mean(axis=1), table[WORST_CELL]
        labelled = np.array([CLASS_LABELS in needs for needs in self.verdicts.needs.values()])
        for name, chosen, colour, marker in (
            ("no class labels", ~labelled, plots.BLUE, "o"),
            ("class labels", labelled, plots.ORANGE, "D"),
        ):
            if chosen.any():
                ax.scatter(x[chosen], y[chosen], s=22, c=colour, marker=marker, label=name)
        ax.scatter(x[:1], y[:1], s=130, facecolors="none", edgecolors=plots.RED, label="baseline")
        ax.axhline(0.5, color=plots.GREY, linewidth=0.8, linestyle=":", label="a coin")
        plots.legend(ax)
        plots.name_points(ax, x, y, table["method"], far=True)
        mean = "mean of the " + " and the ".join(map(wording.gap_label, gaps))
        return plots.label(ax, "Repairs: the best lie at the top left", mean, "worst cell")

    def _table(self, level: float) -> pd.DataFrame:
        verdicts = self.verdicts
        return pd.DataFrame(
            {
                "method": method,
                **{measure: verdicts.value(method, measure) for measure in verdicts.reported},
                "narrows": verdicts.narrows(method, level),
                "levelling_down": verdicts.levels_down(method, level),
                "needs": ", ".join(needs),
            }
            for method, needs in verdicts.needs.items()
        )

    def _brief(self, level: float) -> list[Block]:
        table = self._table(level)
        return [
            Table(wording.HELD_OUT, table[["method", *self.verdicts.reported]]),
            Table("Verdicts", table.drop(columns=self.verdicts.reported)),
            Findings([*wording.findings(self.verdicts, level), wording.READING]),
        ]

    def _figures(self) -> list[Figure]:
        return [
            Figure("Each method's changes from the baseline", self.plot),
            Figure("The worst cell and the gaps", lambda ax: self.plot(ax, kind="tradeoff")),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = {
            "Changes from the baseline": self.tidy(level=level),
            "Measures": self.measures(level=level),
            "By class": self.by_class(),
            "Rates": self.rates(),
            "Skipped": self.skipped,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]

    def _page(self, level: float) -> list[Block]:
        return self._findings_first(list(wording.findings(self.verdicts, level)), level)
