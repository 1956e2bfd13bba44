"""The result of ``compare_repairs``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs import figures, wording
from gapdecomp.repairs.classifier import RepairedClassifier
from gapdecomp.repairs.scoring import MEASURES
from gapdecomp.repairs.verdicts import Verdicts
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Figure, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_adjusted"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepairComparison(Result):
    """Repairs of a classifier, scored on held-out images. See ``compare_repairs``.

    Attributes
    ----------
    verdicts : Verdicts
        For the package's own use.
    """

    verdicts: Verdicts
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

        An interval is for its row alone. ``p_adjusted`` allows for the number of methods.
        """
        arguments.number(level, "level", 0, 1)
        records = []
        for method in self.verdicts.others:
            for measure in MEASURES:
                change = self.verdicts.change(method, measure)
                error = np.nan if np.isnan(change.value) else change.error
                test = (change.value / error if error else np.nan, change.p_value)
                ends = np.clip(change.interval(level), -1, 1)
                adjusted = self.verdicts.adjusted[method, measure]
                records.append((method, measure, change.value, error, *test, *ends, adjusted))
        return pd.DataFrame(records, columns=["method", "term", *_TIDY])

    def measures(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each method's own measures: ``method, term, estimate, conf_low, conf_high``."""
        arguments.number(level, "level", 0, 1)
        records = [
            (method, measure, own.value, *np.clip(own.interval(level), 0, 1))
            for method, measures in self.verdicts.measures.items()
            for measure, own in measures.items()
        ]
        return pd.DataFrame(records, columns=["method", "term", "estimate", *_TIDY[4:6]])

    def by_class(self) -> pd.DataFrame:
        """The measures of every ``class`` and ``method``, of which the others are means."""
        return self._by_class.copy()

    def rates(self) -> pd.DataFrame:
        """Each group's ``recall`` and ``false_alarm``, by class and method, with the counts."""
        return self._rates.copy()

    def predictions(self, method: str) -> pd.DataFrame:
        """A method's held-out 0/1 prediction of each class, with the index of the data."""
        arguments.choice(method, "method", list(self._predictions))
        return self._predictions[method].astype(int)

    def classifier(self, method: str, name: str | None = None) -> RepairedClassifier:
        """A method fitted on all the images, for the class ``name`` if there are several."""
        methods, names = (list(dict.fromkeys(own)) for own in zip(*self._classifiers, strict=True))
        arguments.choice(method, "method", methods)
        if name is None and len(names) > 1:
            raise GapDecompError(f"Name the class too, one of {arguments.listing(names)}.")
        name = names[0] if name is None else arguments.choice(resolve(name, names), "name", names)
        return self._classifiers[method, name]

    def plot(self, ax: Axes | None = None, *, kind: str = "changes") -> Axes:
        """Draw each method's ``"changes"`` from the baseline, or the ``"tradeoff"`` with gaps."""
        arguments.choice(kind, "kind", ("changes", "tradeoff"))
        if kind == "tradeoff":
            return figures.tradeoff(plots.axes(ax), self.table)
        return figures.changes(plots.axes(ax), self.tidy(), self.verdicts.baseline)

    def _table(self, level: float) -> pd.DataFrame:
        verdicts = self.verdicts
        records = [
            (
                method,
                *(verdicts.value(method, measure) for measure in MEASURES),
                verdicts.narrows(method, level),
                verdicts.levels_down(method, level),
                ", ".join(needs),
            )
            for method, needs in verdicts.needs.items()
        ]
        columns = ["method", *MEASURES, "narrows", "levelling_down", "needs"]
        return pd.DataFrame(records, columns=columns)

    def _brief(self, level: float) -> list[Block]:
        arguments.number(level, "level", 0, 1)
        table = self._table(level)
        return [
            Table("On held-out images", table[["method", *MEASURES]]),
            Table("Verdicts", table.drop(columns=list(MEASURES))),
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
