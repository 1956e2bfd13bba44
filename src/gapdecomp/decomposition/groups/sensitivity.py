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
    """``result[group]`` is that group's ``Sensitivity``. Limits are for one group at a time.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose_groups(
    ...     "correct ~ cooking | gender * kitchen", df, covariates="outdoors"
    ... )
    >>> result.sensitivity()["male", 1].focal
    'male * kitchen=1'
    """

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's bounds on each component.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``group``, and the columns of ``Sensitivity.tidy``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0.5 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups(
        ...     "correct ~ cooking | gender * kitchen", df, covariates="outdoors"
        ... )
        >>> result.sensitivity().tidy().columns[:5].tolist()
        ['group', 'term', 'estimate', 'lower', 'upper']
        """
        return by_group({g: own.tidy(level=level) for g, own in self._parts.fitted.items()})

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw each group's bounds on one term, within their 95% limits.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        term : str
            A component.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If there is no such component.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups(
        ...     "correct ~ cooking | gender * kitchen", df, covariates="outdoors"
        ... )
        >>> ax = result.sensitivity().plot(term="effect")
        """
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
