"""The result of ``decompose`` for a class with many levels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from gapdecomp.decomposition.classes import figures, views, wording
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.errors import GapDecompError
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "classes", "rates", "waterfall")
_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassDecomposition(Decomposition):
    """A gap split into prevalence, effect and selection over many classes. See ``decompose``.

    References
    ----------
    This package's extension of Yu and Elwert (2025), doi:10.1214/24-AOAS1990. Without covariates it
    is Kitagawa's decomposition.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(2000)
    >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
    >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
    >>> result.params.index.tolist()
    ['total', 'prevalence', 'effect', 'selection']
    """

    @property
    def pooled(self) -> tuple[Any, ...]:
        """The thin levels that share the class ``(pooled)``."""
        return self._names.pooled

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each class's recall, or mean outcome, in each group.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``group, class, rate, n, estimate, conf_low, conf_high``. The ``untreated``
            level has its false-alarm rate, unless its outcome was fixed.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> result.rates()["n"].tolist()[:2]
        [546, 416]
        """
        return views.rates(self._fit, level)

    def by_class(self, *, level: float = 0.95) -> pd.DataFrame:
        """What each class adds to each component. The ``effect`` rows include any baseline.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``class``, then the columns of ``tidy()``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> result.by_class()["term"].tolist()[:3]
        ['prevalence', 'effect', 'selection']
        """
        return views.by_class(self._fit, level)

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean outcome and selection, then each class's share and potential outcome.

        The potential outcome is the group's mean if every one of its rows had that class.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``class``, ``group`` and the columns of ``tidy()``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> result.by_group()["term"].unique().tolist()
        ['outcome', 'covariance', 'share', 'potential_outcome']
        """
        return views.by_group(self._fit, level)

    def balance(self) -> pd.DataFrame:
        """A class's covariate means less its group's in SDs, before and after inverse weighting.

        Returns
        -------
        DataFrame
            A row for each group, class and covariate column.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df, covariates="outdoors")
        >>> result.balance().columns.tolist()
        ['group', 'class', 'covariate', 'before', 'after']
        """
        return super().balance()

    def by_error(self, *, level: float = 0.95) -> NoReturn:
        """Only for a binary class.

        Parameters
        ----------
        level : float

        Raises
        ------
        GapDecompError
            Always.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> try:
        ...     result.by_error()
        ... except gapdecomp.GapDecompError as error:
        ...     print(str(error).split(",")[0])
        by_error() is for a class that is present or absent
        """
        self._refuse("by_error()")

    def by_setting(self, *, level: float = 0.95) -> NoReturn:
        """Only for a binary class.

        Parameters
        ----------
        level : float

        Raises
        ------
        GapDecompError
            Always.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> try:
        ...     result.by_setting()
        ... except gapdecomp.GapDecompError as error:
        ...     print(str(error).split(",")[0])
        by_setting() is for a class that is present or absent
        """
        self._refuse("by_setting()")

    def among_treated(self, *, level: float = 0.95) -> NoReturn:
        """Only for a binary class.

        Parameters
        ----------
        level : float

        Raises
        ------
        GapDecompError
            Always.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> try:
        ...     result.among_treated()
        ... except gapdecomp.GapDecompError as error:
        ...     print(str(error).split(",")[0])
        among_treated() is for a class that is present or absent
        """
        self._refuse("among_treated()")

    def drivers(self, *, level: float = 0.95) -> NoReturn:
        """Only for a binary class.

        Parameters
        ----------
        level : float

        Raises
        ------
        GapDecompError
            Always.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> try:
        ...     result.drivers()
        ... except gapdecomp.GapDecompError as error:
        ...     print(str(error).split(",")[0])
        drivers() is for a class that is present or absent
        """
        self._refuse("drivers()")

    def _refuse(self, view: str) -> NoReturn:
        raise GapDecompError(
            f"{view} is for a class that is present or absent, and each level of "
            f"{self._names.treatment} is a class here. See by_class() and rates(), or decompose by "
            "a 0/1 column for one level."
        )

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw one kind of figure, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        kind : {"components", "classes", "rates", "waterfall"}
            ``"classes"`` and ``"rates"`` draw the parts and the rates of the 12 classes with the
            largest parts.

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
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> df["scene"] = df["cooking"] + 2 * df["kitchen"]
        >>> result = gapdecomp.decompose("correct ~ C(scene) | gender", df)
        >>> ax = result.plot(kind="classes")
        """
        arguments.choice(kind, "With many classes, kind", PLOTS)
        shown = [self._names.classes[k] for k in views.largest_classes(self._fit, _SHOWN)]
        if len(shown) == len(self._names.classes):
            shown = list(self._names.classes)
        if kind == "classes":
            baseline = "baseline" in self._fit.terms
            return figures.parts(plots.axes(ax), self.by_class(), shown, self._names, baseline)
        if kind == "rates":
            return figures.rates(plots.axes(ax), self.rates(), shown, self._names)
        return super().plot(ax, kind=kind)

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        rates = self.rates(level=level)
        heading = "Rates"
        if len(classes := self._names.classes) > _SHOWN:
            shown = [classes[k] for k in views.largest_classes(self._fit, _SHOWN // 2)]
            rates = rates[rates["class"].isin(shown)]
            heading = f"Rates of the {len(shown)} classes that add most to the components"
        findings = wording.components(table, self.by_class(level=level), self._fit)
        return [
            Table(heading, rates),
            Table("", table),
            Findings(wording.rates(self._fit) + findings),
        ]

    def _figures(self) -> list[Figure]:
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in PLOTS]

    def _details(self, level: float) -> list[Table]:
        tables = [
            Table("Rates", self.rates(level=level)),
            Table("By class", self.by_class(level=level)),
            Table("Interventions", self.interventions(level=level)),
            Table("By group", self.by_group(level=level)),
        ]
        if self.pooled:
            tables.append(Table("Pooled classes", pd.DataFrame({"class": list(self.pooled)})))
        return [*tables, self._diagnostics_table]
