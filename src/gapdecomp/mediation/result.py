"""The result of ``mediate``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.regression import least_squares
from gapdecomp.mediation.figures import path_diagram
from gapdecomp.mediation.system import Effects, Equation, System
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mediation(Estimated):
    """An effect split into its direct and indirect parts. ``mediate`` returns it.

    The terms are ``a`` (x on the mediator), ``b`` (the mediator on y), ``direct``, ``indirect``,
    ``total`` and ``proportion_mediated``. Several mediators each have an ``a[m]``, ``b[m]`` and
    ``indirect[m]``. With an interaction or a logit there is no ``b``, and the direct and indirect
    effects also come as ``_pure`` and ``_total``.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
    >>> result.params.round(2)["proportion_mediated"].item()
    0.22
    """

    _system: System
    _x: str
    _y: str
    _mediators: tuple[str, ...]
    _cov_type: str

    def _name(self, path: str, mediator: str) -> str:
        return Effects(self._mediators).name(path, mediator)

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Baron and Kenny's regressions, each fitted alone: y on x; each mediator on x; y on both.

        With an interaction or a logit, they are the slopes of the mediators' models and of y's.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster"}, optional
            As in statsmodels; by default, the result's own. With clusters the errors are clustered
            as in ``tidy()``, or with ``"cluster"`` as statsmodels does it.
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, with ``step`` and ``outcome`` after ``term``.

        Raises
        ------
        GapDecompError
            If ``cov_type`` is unknown, or ``level`` is not between 0 and 1.
        IdentificationError
            If one row alone determines a slope whose HC2 or HC3 error is wanted.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
        >>> result.steps().set_index("term")["estimate"].round(2).to_dict()
        {'total': 0.31, 'a': 1.65, 'direct': 0.24, 'b': 0.04}
        """
        system = self._system
        *of_mediators, of_y = system.equations
        plan = [(1, self._y, Equation(system.y, system.x + 1), ["total"])]
        for mediator, equation in zip(self._mediators, of_mediators, strict=True):
            plan.append((2, mediator, equation, [self._name("a", mediator)]))
        plan.append((3, self._y, of_y, ["direct", *Effects(self._mediators).each("b")]))
        absorption = system.absorption()
        tables = []
        for step, outcome, equation, terms in plan:
            fit = least_squares(
                system.matrix[:, equation.column],
                system.matrix[:, : equation.width],
                [""] * system.x + terms,
                cov_type or self._cov_type,
                weights=system.weights,
                clusters=system.clusters,
                jackknife=system.cluster_jackknife,
                absorption=absorption,
            )
            table = fit.estimates.select(terms).tidy(level=level)
            table.insert(1, "step", step)
            table.insert(2, "outcome", outcome)
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def sobel_tests(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Sobel's normal test of each indirect effect, with Aroian's and Goodman's variants.

        Goodman's variance can be negative; its row is then left out.

        Parameters
        ----------
        cov_type : str, optional
            The errors of the two slopes, as in ``steps``.
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, with ``test`` after ``term``.

        Raises
        ------
        GapDecompError
            If ``cov_type`` or ``level`` is invalid, or the fit has an interaction or a logit.
        IdentificationError
            If one row alone determines a slope whose HC2 or HC3 error is wanted.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
        >>> result.sobel_tests().set_index("test")["statistic"].round(2).to_dict()
        {'sobel': 10.1, 'aroian': 10.09, 'goodman': 10.11}
        """
        steps = self.steps(cov_type=cov_type).set_index("term")
        tables = []
        for mediator in self._mediators:
            a = steps.loc[self._name("a", mediator)]
            b = steps.loc[self._name("b", mediator)]
            first_order = (a.estimate * b.std_error) ** 2 + (b.estimate * a.std_error) ** 2
            for test, sign in (("sobel", 0), ("aroian", 1), ("goodman", -1)):
                variance = first_order + sign * (a.std_error * b.std_error) ** 2
                if variance >= 0:
                    term = (self._name("indirect", mediator),)
                    product = np.array([a.estimate * b.estimate])
                    table = Estimates(term, product, np.array([[variance]])).tidy(level=level)
                    table.insert(1, "test", test)
                    tables.append(table)
        return pd.concat(tables, ignore_index=True)

    @property
    def sobel(self) -> Any:
        """Sobel's test: a Series, or with several mediators a frame with a row for each."""
        table = self.sobel_tests().query("test == 'sobel'").drop(columns="test").set_index("term")
        return table.iloc[0] if len(table) == 1 else table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the path diagram, with 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.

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
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
        >>> ax = result.plot()
        """
        table = self.tidy().set_index("term")
        gap = None if self._contrast is None else self._contrast.gap
        return path_diagram(plots.axes(ax), table, self._x, self._mediators, self._y, gap)

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        return [Table("", table), Findings(self._sentences(table.set_index("term")))]

    def _sentences(self, table: pd.DataFrame) -> list[str]:
        through = ", ".join(self._mediators)
        total, indirect, direct = table.loc[["total", "indirect", "direct"], "estimate"]
        return [
            f"One unit of {self._x} goes with a change of {total:+.3g} in {self._y}: "
            f"{indirect:+.3g} through {through} and {direct:+.3g} directly.",
            *self._caveats(table),
        ]

    def _caveats(self, table: pd.DataFrame) -> list[str]:
        through = ", ".join(self._mediators)
        sentences = [
            f"These are causal only if nothing unmeasured affects two of {self._x}, {through} and "
            f"{self._y}.",
        ]
        if "proportion_mediated" not in table.index:
            sentences.append("The total effect is zero, so there is no proportion mediated.")
        elif table.loc["total", "conf_low"] <= 0 <= table.loc["total", "conf_high"]:
            sentences.append(
                "The total's interval includes zero, so proportion_mediated is unstable: do not "
                "interpret it."
            )
        return sentences

    def _details(self, level: float) -> list[Table]:
        return [
            Table("Baron and Kenny's steps", self.steps(level=level)),
            Table("Sobel tests", self.sobel_tests(level=level)),
        ]
