"""The result of ``audit``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.auditing.comparisons import Finding
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import with_adjusted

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Audit(Estimated):
    """A score's gap, tested for difference and for equivalence. ``audit`` returns it.

    The terms are ``difference``, ``cohens_d`` and, with covariates or absorbed effects,
    ``adjusted_difference``. With several scores, each term ends in ``[score]``.
    """

    _contrast: Contrast
    findings: tuple[Finding, ...]
    tests_by_score: pd.DataFrame
    _groups: pd.DataFrame
    _unlabelled: pd.DataFrame

    @property
    def tests(self) -> pd.DataFrame:
        """Statistics and p-values by test; for several scores, by score and test."""
        if self.tests_by_score["score"].nunique() > 1:
            return self.tests_by_score.set_index(["score", "test"])
        return self.tests_by_score.drop(columns=["score", "p_adjusted"]).set_index("test")

    def by_group(self) -> pd.DataFrame:
        """Columns ``score, group, n, mean, sd``, with the focal group first."""
        return self._groups.copy()

    def unlabelled(self) -> pd.DataFrame:
        """Scores and covariates of the rows with no group label, beside those of the rows used.

        Columns ``variable, n_unlabelled``, the means ``unlabelled`` and ``labelled``, and their
        ``difference_sd``. It is empty if every row has a label.
        """
        return self._unlabelled.copy()

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each gap's verdict, raw and adjusted, from tests at 1 - ``level``.

        Columns ``score, adjusted, verdict, margin_low, margin_high, smallest_margin,
        smallest_margin_sd, r_squared``. With several scores the verdicts use Holm-adjusted
        p-values; ``smallest_margin`` does not.
        """
        return verdicts(self.findings, self.tests_by_score, level)

    @property
    def verdict(self) -> Any:
        """The raw gap's verdict at 5%: different, equivalent, both or inconclusive.

        With several scores, a Series of them.
        """
        raw = self.verdicts().query("not adjusted").set_index("score")["verdict"]
        return raw.iloc[0] if len(raw) == 1 else raw

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs. The TOST passes if the 90% interval is inside the band."""
        labels = [found.label for found in self.findings]
        return draw_gaps(plots.axes(ax), self.findings, labels, self._contrast.gap)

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
            if row.adjusted and row.verdict == "equivalent" and row.r_squared < COARSE:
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


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """With ``p_adjusted``, in which the rows of one ``test`` are a family."""
    table = with_adjusted(tests, "test")
    adjusted = table.pop("p_adjusted")
    table.insert(list(table).index("p_value") + 1, "p_adjusted", adjusted)
    return table


def verdicts(findings: Sequence[Finding], tested: pd.DataFrame, level: float) -> pd.DataFrame:
    arguments.number(level, "level", 0, 1)
    p_values = tested.set_index(["score", "test"])["p_adjusted"]
    records = []
    for f in findings:
        different, equivalent = (bool(p_values[f.score, test] < 1 - level) for test in f.test_names)
        smallest = f.smallest_margin(level)
        verdict = _VERDICTS[different, equivalent]
        records.append(
            (f.score, f.adjusted, verdict, *f.bounds, smallest, smallest / f.sd, f.rsquared)
        )
    margins = ["margin_low", "margin_high", "smallest_margin", "smallest_margin_sd"]
    return pd.DataFrame(records, columns=["score", "adjusted", "verdict", *margins, "r_squared"])


def draw_gaps(ax: Axes, found: Sequence[Finding], labels: Sequence[str], gap: str) -> Axes:
    lines = np.arange(len(found))
    sds = np.array([f.sd for f in found])
    low, high = np.array([f.bounds for f in found]).T / sds
    ax.barh(lines, high - low, 1, low, color=plots.GREEN, alpha=0.15, label="equivalence margin")
    table = pd.concat(f.gap.tidy()[["estimate", "conf_low", "conf_high"]] / f.sd for f in found)
    plots.forest(ax, table, labels)
    low, high = np.hstack([f.gap.intervals(0.9) for f in found]) / sds
    ax.hlines(lines, low, high, colors=plots.BLUE, linewidth=5, label="90% interval (thin: 95%)")
    ax.use_sticky_edges = False
    plots.legend(ax)
    return plots.label(ax, "Gaps against the equivalence margin", f"{gap}, in pooled SDs")
