"""The result of ``audit`` for every group against one reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.auditing.result import MEANINGS, Audit, draw_gaps, verdicts
from gapdecomp.errors import listing
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import ByGroup, by_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupAudits(ByGroup[Audit]):
    """Each group's scores against the reference's. ``audit`` returns it for several groups.

    ``result[group]`` is that group's ``Audit``, which makes no allowance for the other groups.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.audit("lwage | white * college", card)
    >>> [result[group].verdict for group in result]
    ['different', 'inconclusive', 'different']
    """

    _tests: pd.DataFrame

    @property
    def tests(self) -> pd.DataFrame:
        """By group, score and test. ``p_adjusted`` is Holm's, over groups and scores."""
        return self._tests.set_index(["group", "score", "test"])

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's terms, with intervals for one group at a time.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``group, term, estimate, std_error, statistic, p_value, conf_low, conf_high``,
            and ``p_adjusted``, which is Holm's over groups and scores.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.audit("lwage | white * college", card)
        >>> result.tidy().query("term == 'difference'")["estimate"].round(2).tolist()
        [-0.3, 0.04, 0.15]
        """
        table = by_group({g: part.tidy(level=level) for g, part in self._parts.fitted.items()})
        kinds = table["term"].str.partition("[")[0]
        table["p_adjusted"] = table.groupby(kinds)["p_value"].transform(adjust_p_values, "holm")
        return table

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's verdicts, from p-values adjusted over groups and scores.

        Parameters
        ----------
        level : float
            Each test is made at 1 - ``level``.

        Returns
        -------
        DataFrame
            ``group``, and then the columns of ``Audit.verdicts``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.audit("lwage | white * college", card)
        >>> result.verdicts()["verdict"].tolist()
        ['different', 'inconclusive', 'different']
        """
        tables = {
            group: verdicts(part.findings, self._tests[self._tests["group"] == group], level)
            for group, part in self._parts.fitted.items()
        }
        return by_group(tables)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs against the margin, with intervals for one at a time.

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
        >>> result = gapdecomp.audit("lwage | white * college", card)
        >>> ax = result.plot()
        """
        pairs = [(g, found) for g, part in self._parts.fitted.items() for found in part.findings]
        scores = {found.label for _, found in pairs}
        labels = [f"{g}: {found.label}" if len(scores) > 1 else str(g) for g, found in pairs]
        ax = plots.axes(ax)
        gap = f"group \N{MINUS SIGN} {self.reference}"
        if len(scores) == 1:
            gap = f"{scores.pop()}: {gap}"
        return draw_gaps(ax, [found for _, found in pairs], labels, gap)

    def _brief(self, level: float) -> list[Block]:
        found = self.verdicts(level=level)
        sentences = [
            f"{score}{', adjusted' if adjusted else ''}, for {listing(own['group'])}: "
            f"{MEANINGS[verdict]}."
            for (score, adjusted, verdict), own in found.groupby(["score", "adjusted", "verdict"])
        ]
        sentences.append(
            "The verdicts allow for the number of groups. The intervals and smallest_margin do "
            "not, so a group can fail a margin that is wider than its smallest."
        )
        return [
            Table("Estimates", self.tidy(level=level).drop(columns=["statistic", "p_value"])),
            Table("Verdicts", found[["group", "score", "adjusted", "verdict", "smallest_margin"]]),
            Findings([*sentences, *self._left_out]),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = {
            "Tests": self._tests,
            "Verdicts and margins": self.verdicts(level=level),
            "Groups left out": self.skipped,
            "Each group's warnings": self._warnings_table,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]
