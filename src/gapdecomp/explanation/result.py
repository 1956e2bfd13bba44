"""The result of ``explain``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.diagnostics import notes_in
from gapdecomp.errors import GapDecompError, IdentificationError, listing
from gapdecomp.explanation import figures, page
from gapdecomp.explanation.advice import advice
from gapdecomp.explanation.discovery.result import Discovery, settings_table
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.findings import findings
from gapdecomp.explanation.gaps import GapChange, RateGap, is_tested, largest_first
from gapdecomp.explanation.rates import ACCURACY, rate_table
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Folded, Heading, Table
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ABOUT = ["model", "group", "class", "rate"]
_TESTED = ["estimate", "std_error", "conf_low", "conf_high", "p_adjusted"]
_TIDY = ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_BRIEF_ROWS = 24


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Result):
    """Who a classifier serves worse, why, and what to try. See ``explain``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(2000)
    >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
    >>> why.focal, why.reference
    ('female', 'male')
    """

    _evidence: Evidence
    _discoveries: tuple[Discovery, ...]

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences, the largest gap first."""
        return findings(self._evidence, 0.95)

    @property
    def advice(self) -> list[str]:
        """What to try, with the result of any trial on held-out rows."""
        return advice(self._evidence, 0.95)

    @property
    def focal(self) -> Any:
        """The group that is compared with the reference; None if there are several."""
        groups = self._evidence.groups
        return groups[1 - self._evidence.reference] if len(groups) == 2 else None

    @property
    def reference(self) -> Any:
        """The group that each of the others is compared with."""
        return self._evidence.groups[self._evidence.reference]

    @property
    def discoveries(self) -> tuple[Discovery, ...]:
        """The search behind each of the largest gaps, in the order of ``settings()``."""
        return self._discoveries

    @property
    def repairs(self) -> RepairComparison | None:
        """With vectors: new classifiers for the class with the largest gap, beside the model."""
        tried = self._evidence.repairs
        return None if tried is None else tried.comparison

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's ``recall``, ``false_alarm``, ``precision`` and ``accuracy``.

        A class's false alarms are the other classes' rows that get its label.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``model, group, class, rate, n, estimate, conf_low, conf_high``, with Wilson's
            intervals. A rate with no rows is missing.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> why.rates().query("rate == 'recall'")[["group", "estimate"]].round(2).values.tolist()
        [['female', 0.77], ['male', 0.44]]
        """
        return rate_table(self._evidence.rates, self._evidence.groups, level)

    def gaps(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's rate minus the reference's. The intervals hold for all the rows together.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``model, group, class, rate, estimate, std_error, conf_low, conf_high,
            p_adjusted``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> why.gaps().set_index("rate")["estimate"].round(2).to_dict()
        {'recall': 0.34, 'false_alarm': 0.01, 'accuracy': 0.04}
        """
        return self._tested(self._evidence.gaps, level)

    def changes(self, *, level: float = 0.95) -> pd.DataFrame:
        """For every pair of models, each gap in ``model`` minus that in ``first``.

        The errors are paired, and the intervals hold for all the rows together.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``first``, the columns of ``gaps()``, the changes in the two rates themselves
            (``change_group, change_reference``), and ``levelling_down``. Empty for one model.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> df["lenient"] = (df["score"] > 0.3).astype(int)
        >>> models = ["prediction", "lenient"]
        >>> why = gapdecomp.explain(df, truth="cooking", prediction=models, group="gender")
        >>> why.changes().set_index("rate")["estimate"].round(2).to_dict()
        {'recall': -0.04, 'false_alarm': -0.02, 'accuracy': 0.04}
        """
        changes = self._evidence.changes
        table = self._tested(changes, level)
        table.insert(0, "first", [change.first for change in changes])
        return table.assign(
            change_group=[change.in_group.value for change in changes],
            change_reference=[change.in_reference.value for change in changes],
            levelling_down=[c.shown(level) and c.levels_down(level) for c in changes],
        )

    def settings(self, *, level: float = 0.95) -> pd.DataFrame:
        """The settings that were tested for each of the largest gaps.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model, group, class, rate``, then the columns of ``Discovery.table``. Empty without
            captions or vectors.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1, and some setting was tested.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(
        ...     df, truth="cooking", score="score", group="gender", captions="caption"
        ... )
        >>> why.settings().query("confirmed")["setting"].tolist()
        ['grill']
        """
        tables = []
        for searched in self._evidence.searches:
            table = settings_table(searched.search.carried, level)
            about = pd.DataFrame([self._about(searched.gap)] * len(table), columns=_ABOUT)
            tables.append(about.join(table))
        empty = pd.DataFrame(columns=_ABOUT).join(settings_table([], level))
        return pd.concat([table for table in tables if len(table)] or [empty], ignore_index=True)

    def decomposition(self, model: str | None = None) -> GroupDecompositions:
        """One model's gaps in accuracy, as from ``decompose_groups``.

        Parameters
        ----------
        model : str, optional
            A model's column; by default the first.

        Returns
        -------
        GroupDecompositions

        Raises
        ------
        IdentificationError
            If the data were too thin, or the classes too many, to decompose them.
        GapDecompError
            If there is no such model.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> why.decomposition()[why.focal].params.index.tolist()
        ['total', 'baseline', 'prevalence', 'effect', 'selection']
        """
        name = self._model(model)
        if name in self._evidence.not_decomposed:
            raise IdentificationError(self._evidence.not_decomposed[name])
        return self._evidence.decompositions[name]

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The components of every model's gaps in accuracy.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``model``, then the ``tidy()`` of its ``decomposition()``. Empty if there is none.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1, and some gap was decomposed.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> why.tidy().columns[:4].tolist()
        ['model', 'group', 'term', 'estimate']
        """
        tables = {m: own.tidy(level=level) for m, own in self._evidence.decompositions.items()}
        if not tables:
            return pd.DataFrame(columns=["model", "group", *_TIDY, "p_adjusted"])
        return pd.concat(tables, names=["model"]).reset_index("model").reset_index(drop=True)

    def plot(
        self, ax: Axes | None = None, *, kind: str = "rates", model: str | None = None
    ) -> Axes:
        """Draw one model's rates, or the components of its gap in accuracy.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        kind : {"rates", "components"}
        model : str, optional
            A model's column; by default the first.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        IdentificationError
            For the components, if the gap could not be decomposed.
        GapDecompError
            If ``kind`` or ``model`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> ax = why.plot(kind="components")
        """
        arguments.choice(kind, "kind", ("rates", "components"))
        if kind == "components":
            self.decomposition(model)
        draw = figures.rates if kind == "rates" else figures.components
        return draw(plots.axes(ax), self._evidence, self._model(model))

    def summary(self, *, level: float = 0.95) -> Summary:
        """The findings, the rates, what to try, and any warnings.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_predictions(2000)
        >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
        >>> str(why.summary()).splitlines()[0]
        'Errors in predicting cooking, by gender'
        """
        evidence = self._evidence
        arguments.number(level, "level", 0, 1)
        more = "tidy() splits the gap in accuracy into components, such as selection."
        blocks: list[Block] = [
            Heading(self._title, 2),
            Findings(findings(evidence, level)),
            self._brief_rates(level),
            Heading("What to try", 3),
            Findings(advice(evidence, level)),
            Facts("", self._facts),
            Findings(
                [more, *notes_in(self.diagnosed)]
                if evidence.decompositions
                else notes_in(self.diagnosed)
            ),
            self._cautions,
        ]
        return Summary.in_order(self._title, self._facts, blocks)

    def _model(self, model: str | None) -> str:
        models = list(self._evidence.rates)
        if model is not None and not isinstance(model, str):
            raise GapDecompError(f"model must be the name of one of {listing(models)}.")
        return (
            models[0]
            if model is None
            else arguments.choice(resolve(model, models), "model", models)
        )

    def _about(self, gap: RateGap | GapChange) -> tuple[Any, ...]:
        return gap.model, self._evidence.groups[gap.group], gap.kind.level, gap.kind.rate

    def _tested(self, gaps: Sequence[RateGap | GapChange], level: float) -> pd.DataFrame:
        arguments.number(level, "level", 0, 1)
        records = [
            (*self._about(g), g.value, g.estimate.error, *g.interval(level), g.p_adjusted)
            for g in gaps
        ]
        return pd.DataFrame(records, columns=[*_ABOUT, *_TESTED])

    def _brief_rates(self, level: float) -> Table:
        """The tested rates or, if they are many, those of the largest gaps."""
        evidence = self._evidence
        tested = {
            model: {kind: means for kind, means in rates.items() if is_tested(kind, evidence.truth)}
            for model, rates in evidence.rates.items()
        }
        table = rate_table(tested, evidence.groups, level)
        heading = "Rates"
        if len(table) > _BRIEF_ROWS:
            gaps = largest_first(evidence.gaps, level) or [
                gap for gap in evidence.gaps if gap.kind.rate == ACCURACY
            ]
            keys = [self._about(gap) for gap in gaps[: _BRIEF_ROWS // 2]]
            keys += [(model, self.reference, *rest) for model, _, *rest in keys]
            table = table[
                np.array([row in keys for row in table[_ABOUT].itertuples(index=False, name=None)])
            ]
            heading = "Some of the rates; rates() has them all"
        return Table(heading, table if len(tested) > 1 else table.drop(columns="model"))

    def _details(self, level: float) -> list[Table]:
        tables = {
            "Rates": self.rates(level=level),
            "Gaps": self.gaps(level=level),
            "Differences between models": self.changes(level=level),
            "Settings": self.settings(level=level),
            "Repairs": pd.DataFrame() if self.repairs is None else self.repairs.table,
            "Findings": pd.DataFrame({"finding": findings(self._evidence, level)}),
            "What to try": pd.DataFrame({"advice": advice(self._evidence, level)}),
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]

    def _page(self, level: float) -> list[Block]:
        evidence = self._evidence
        shown, further = page.drawn(evidence)
        tables = [table for table in self._details(level) if table.frame.shape[1] > 1]
        if evidence.decompositions:
            tables.append(Table("Decomposition of the gap in accuracy", self.tidy(level=level)))
        if len(evidence.rates) == 1:
            tables = [
                Table(t.heading, t.frame.drop(columns="model", errors="ignore")) for t in tables
            ]
        method: list[Block] = [Facts("", self._facts), Findings(notes_in(self.diagnosed))]
        to_try = advice(evidence, level)
        return [
            Heading(self._title, 1),
            Findings([*findings(evidence, level), *page.first_step(to_try)]),
            Cautions([*page.privacy(evidence), *self._cautions.sentences]),
            *shown,
            Folded("The other models' figures", further),
            *page.settings(evidence, level),
            Heading("What to try"),
            Findings(to_try),
            Folded("Data, method and assumptions", method),
            Folded("Sensitivity", list(page.sensitivity(evidence, level))),
            Folded("Diagnostics", list(page.diagnostics(evidence))),
            Folded("Full tables", tables),
        ]
