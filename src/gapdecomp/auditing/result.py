"""The result of ``audit``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.auditing.comparisons import Gap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COARSE = 0.02
_VERDICTS = {  # by whether the gap is shown to differ from zero, and to lie within the margin
    (False, False): "inconclusive",
    (True, False): "different",
    (False, True): "equivalent",
    (True, True): "both",
}
MEANINGS = {
    "different": "different: there is a gap, and it may exceed the margin",
    "equivalent": "equivalent: any gap lies within the margin",
    "both": "both different and equivalent: the gap is real but small",
    "inconclusive": "inconclusive: the data show neither a gap nor the absence of one",
}


@dataclass(frozen=True)
class Finding:
    """One gap of one score, raw or adjusted, and what it is held against."""

    score: str
    adjusted: bool
    gap: Gap
    sd: float
    bounds: tuple[float, float]
    rsquared: float

    @property
    def label(self) -> str:
        return f"{self.score}, adjusted" if self.adjusted else self.score


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Estimated):
    """A score's gap, tested for difference and for equivalence. ``audit`` returns it.

    The terms are ``difference``, ``cohens_d`` and, with covariates or absorbed effects,
    ``adjusted_difference``. With several scores, each term ends in ``[score]``.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.audit("lwage | white", card, covariates="educ")
    >>> result.tests.index.tolist()
    ['welch', 'mann_whitney', 'tost', 'adjusted_t', 'adjusted_tost']
    """

    _contrast: Contrast
    _findings: tuple[Finding, ...]
    _tests: pd.DataFrame
    _groups: pd.DataFrame
    _unlabelled: pd.DataFrame

    @property
    def tests(self) -> pd.DataFrame:
        """Statistics and p-values by test; for several scores, by score and test."""
        if self._tests["score"].nunique() > 1:
            return self._tests.set_index(["score", "test"])
        return self._tests.drop(columns=["score", "p_adjusted"]).set_index("test")

    @property
    def findings(self) -> tuple[Finding, ...]:
        """What the audit of several groups builds on; not public."""
        return self._findings

    def by_group(self) -> pd.DataFrame:
        """Each group's size, and the mean and SD of its scores.

        Returns
        -------
        DataFrame
            Columns ``score, group, n, mean, sd``, with the focal group first.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.audit("lwage | white", card, covariates="educ")
        >>> result.by_group()["mean"].round(2).tolist()
        [6.34, 6.02]
        """
        return self._groups.copy()

    def unlabelled(self) -> pd.DataFrame:
        """Scores and covariates of the rows with no group label, beside those of the rows used.

        Returns
        -------
        DataFrame
            Columns ``variable, n_unlabelled``, the means ``unlabelled`` and ``labelled``, and their
            ``difference_sd``. It is empty if every row has a label.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> card["white"] = card["white"].where(card["age"] < 34)
        >>> table = gapdecomp.audit("lwage | white", card).unlabelled()
        >>> table["difference_sd"].round(2).tolist()
        [0.4]
        """
        return self._unlabelled.copy()

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """Per score, raw and adjusted: the verdict, the margin, the smallest that passes, and R².

        With several scores the verdicts use Holm-adjusted p-values; ``smallest_margin`` does not.

        Parameters
        ----------
        level : float
            Each test is made at 1 - ``level``.

        Returns
        -------
        DataFrame
            Columns ``score, adjusted, verdict, margin_low, margin_high, smallest_margin,
            smallest_margin_sd, r_squared``. A verdict is different, equivalent, both or
            inconclusive.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> card = gapdecomp.datasets.load_card()
        >>> result = gapdecomp.audit("lwage | white", card, covariates="educ")
        >>> result.verdicts()["smallest_margin_sd"].round(2).tolist()
        [0.81, 0.65]
        """
        return verdicts(self._findings, self._tests, level)

    @property
    def verdict(self) -> Any:
        """The raw gap's verdict at 5%: different, equivalent, both or inconclusive.

        With several scores, a Series of them.
        """
        raw = self.verdicts().query("not adjusted").set_index("score")["verdict"]
        return raw.iloc[0] if len(raw) == 1 else raw

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs. The TOST passes if the 90% interval is inside the band.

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
        >>> result = gapdecomp.audit("lwage | white", card, covariates="educ")
        >>> ax = result.plot()
        """
        labels = [found.label for found in self._findings]
        return draw_gaps(plots.axes(ax), self._findings, labels, self._contrast.gap)

    def _brief(self, level: float) -> list[Block]:
        return [
            Table("Groups", self.by_group()),
            Table("Estimates", self.tidy(level=level)),
            Table("Tests", self.tests.reset_index().drop(columns=["p_lower", "p_upper"])),
            Findings(self._sentences(level)),
        ]

    def _sentences(self, level: float) -> list[str]:
        sentences = []
        for row in self.verdicts(level=level).itertuples():
            fit = f", adjusted (R² {row.r_squared:.3f})" if row.adjusted else ""
            sentences.append(
                f"{row.score}{fit}: {MEANINGS[str(row.verdict)]}. The margin is "
                f"[{row.margin_low:.3g}, {row.margin_high:.3g}]; the smallest that passes is "
                f"±{row.smallest_margin:.3g} ({row.smallest_margin_sd:.2f} SD)."
            )
            if row.adjusted and row.r_squared < COARSE:
                sentences.append(
                    f"Caution: almost nothing predicts {row.score}, so it may be too coarse to "
                    "show a bias."
                )
        return sentences

    def _details(self, level: float) -> list[Table]:
        tables = [
            Table("Groups", self.by_group()),
            Table("Tests", self.tests.reset_index()),
            Table("Verdicts", self.verdicts(level=level)),
        ]
        if len(self._unlabelled):
            tables.append(Table("Rows with no group label", self.unlabelled()))
        return tables


def verdicts(findings: Sequence[Finding], tested: pd.DataFrame, level: float) -> pd.DataFrame:
    arguments.number(level, "level", 0, 1)
    p_values = tested.set_index(["score", "test"])["p_adjusted"]
    records = []
    for f in findings:
        tests = ("adjusted_t", "adjusted_tost") if f.adjusted else ("welch", "tost")
        different, equivalent = (bool(p_values[f.score, test] < 1 - level) for test in tests)
        smallest = abs(f.gap.value) + f.gap.reach(1 - level)
        verdict = _VERDICTS[different, equivalent]
        records.append(
            (f.score, f.adjusted, verdict, *f.bounds, smallest, smallest / f.sd, f.rsquared)
        )
    columns = [
        "score",
        "adjusted",
        "verdict",
        "margin_low",
        "margin_high",
        "smallest_margin",
        "smallest_margin_sd",
        "r_squared",
    ]
    return pd.DataFrame(records, columns=columns)


def draw_gaps(ax: Axes, found: Sequence[Finding], labels: Sequence[str], gap: str) -> Axes:
    values = np.array([f.gap.value / f.sd for f in found])
    lines = np.arange(len(found))
    low, high = np.array([np.divide(f.bounds, f.sd) for f in found]).T
    wide, narrow = (np.array([f.gap.reach(alpha) / f.sd for f in found]) for alpha in (0.025, 0.05))
    ax.barh(lines, high - low, 1, low, color=plots.GREEN, alpha=0.15, label="equivalence margin")
    table = pd.DataFrame(
        {"estimate": values, "conf_low": values - wide, "conf_high": values + wide}
    )
    plots.forest(ax, table, labels)
    ax.hlines(
        lines,
        values - narrow,
        values + narrow,
        colors=plots.BLUE,
        linewidth=5,
        label="90% interval (thin: 95%)",
    )
    ax.use_sticky_edges = False
    plots.legend(ax)
    return plots.label(
        ax,
        "Gaps against the equivalence margin",
        f"{gap}, in pooled SDs",
    )
