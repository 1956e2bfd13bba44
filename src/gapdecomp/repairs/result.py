"""The result of ``compare_repairs``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError, listing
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

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> tried = gapdecomp.compare_repairs(
    ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
    ... )
    >>> tried.table["method"].tolist()
    ['probe', 'prototypes']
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
        """Each method minus the baseline, in each measure, with paired intervals.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``method``, the usual columns with a measure as the ``term``, and ``p_adjusted``, which
            allows for the number of methods. An interval is for its row alone.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.tidy().columns[:3].tolist()
        ['method', 'term', 'estimate']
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
        """Each method's own measures, the baseline's included.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``method, term, estimate, conf_low, conf_high``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.measures()["term"].tolist()[:3]
        ['recall_gap', 'false_alarm_gap', 'worst_cell']
        """
        arguments.number(level, "level", 0, 1)
        records = [
            (method, measure, own.value, *np.clip(own.interval(level), 0, 1))
            for method, measures in self.verdicts.measures.items()
            for measure, own in measures.items()
        ]
        return pd.DataFrame(records, columns=["method", "term", "estimate", *_TIDY[4:6]])

    def by_class(self) -> pd.DataFrame:
        """The measures of every class and method, of which the others are means.

        Returns
        -------
        DataFrame
            ``class, method``, and a column for each measure.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.by_class()[["class", "method"]].values.tolist()
        [['cooking', 'probe'], ['cooking', 'prototypes']]
        """
        return self._by_class.copy()

    def rates(self) -> pd.DataFrame:
        """Each group's ``recall`` and ``false_alarm``, by class and method.

        Returns
        -------
        DataFrame
            The rates on held-out images, with the counts behind them.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.rates().columns.tolist()
        ['class', 'method', 'group', 'recall', 'false_alarm', 'n_with', 'n_without']
        """
        return self._rates.copy()

    def predictions(self, method: str) -> pd.DataFrame:
        """A method's held-out predictions.

        Parameters
        ----------
        method : str
            One of those in ``table``.

        Returns
        -------
        DataFrame
            A 0/1 column for each class, with the index of the data.

        Raises
        ------
        GapDecompError
            If the method was not tried.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.predictions("prototypes").shape
        (1000, 1)
        """
        arguments.choice(method, "method", list(self._predictions))
        return self._predictions[method].astype(int)

    def classifier(self, method: str, name: str | None = None) -> RepairedClassifier:
        """A method fitted on all the images, for use on new ones.

        Parameters
        ----------
        method : str
            One of those in ``table``.
        name : str, optional
            The class, if there are several.

        Returns
        -------
        RepairedClassifier

        Raises
        ------
        GapDecompError
            If the method or the class was not tried, or the class must be named.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.classifier("prototypes").name
        'cooking'
        """
        methods, names = (list(dict.fromkeys(own)) for own in zip(*self._classifiers, strict=True))
        arguments.choice(method, "method", methods)
        if name is None and len(names) > 1:
            raise GapDecompError(f"Name the class too, one of {listing(names)}.")
        name = names[0] if name is None else arguments.choice(resolve(name, names), "name", names)
        return self._classifiers[method, name]

    def plot(self, ax: Axes | None = None, *, kind: str = "changes") -> Axes:
        """Draw the methods beside each other.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        kind : {"changes", "tradeoff"}
            Each method's changes from the baseline, or its worst cell against its gaps.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``kind`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> ax = tried.plot(kind="tradeoff")
        """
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
