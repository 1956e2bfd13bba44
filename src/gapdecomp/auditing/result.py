"""The results of ``audit``: for one pair of groups, and for every group against a reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.auditing.comparisons import Finding
from gapdecomp.errors import listing
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Facts, Findings, Table
from gapdecomp.results.groups import ByGroup, with_adjusted

_COARSE = 0.02
_VERDICTS = {  # in the order of: shown to differ from zero + 2 * shown to lie within the margin
    "inconclusive": "the data show neither a gap nor that any gap lies within the margin",
    "different": "there is a gap, and it may exceed the margin",
    "equivalent": "any gap lies within the margin",
    "both": "the gap is real but small, since it lies within the margin",
}
_MEANINGS = {
    "margin": "the largest gap that counts as none: 0.25 SD, unless you set it",
    "cohens_d": "the difference between the means, in pooled standard deviations",
    "adjusted_difference": "the difference with the covariates and fixed effects held fixed",
    "welch": "tests that there is no gap",
    "mann_whitney": "tests by ranks that neither group tends to score higher",
    "tost": "two one-sided tests: a small p-value shows that the gap lies within the margin",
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
        """Whether each gap is different, equivalent, both or inconclusive, at 1 - ``level``.

        Columns ``score, adjusted, verdict, margin_low, margin_high, smallest_margin,
        smallest_margin_sd, r_squared``. With several scores the verdicts use Holm-adjusted
        p-values; ``smallest_margin`` does not.
        """
        return _verdicts(self.findings, self.tests_by_score, level)

    @property
    def verdict(self) -> Any:
        """The raw gap's verdict at 5%, or with several scores a Series. See ``verdicts``."""
        raw = self.verdicts().query("not adjusted").set_index("score")["verdict"]
        return raw.iloc[0] if len(raw) == 1 else raw

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs. The TOST passes if the 90% interval is inside the band."""
        return _draw(plots.axes(ax), [(f.label, f) for f in self.findings], self._contrast.gap)

    def _answer(self, level: float) -> list[str]:
        table, sentences = self.tidy(level=level), []
        gaps = table[~table["term"].str.startswith("cohens_d")].reset_index()
        for row in self.verdicts(level=level).join(gaps).itertuples():
            which = "adjusted gap" if row.adjusted else "gap"
            sentences.append(
                f"The {which} in {row.score} ({self._contrast.gap}) is {row.estimate:+.3g} "
                f"({100 * level:g}% interval {row.conf_low:+.3g} to {row.conf_high:+.3g}). Against "
                f"a margin of {row.margin_low:+.3g} to {row.margin_high:+.3g}, "
                f"{_VERDICTS[str(row.verdict)]} (verdict: {row.verdict}). The smallest margin that "
                f"passes is ±{row.smallest_margin:.3g}, or {row.smallest_margin_sd:.2f} SD."
            )
            if row.adjusted and row.verdict == "equivalent" and row.r_squared < _COARSE:
                sentences.append(
                    f"Almost nothing predicts {row.score} (R² {row.r_squared:.3f}), so it may be "
                    "too coarse to show a bias."
                )
        return sentences

    def _brief(self, level: float) -> list[Block]:
        terms, tests = self.tidy(level=level), self.tests.reset_index()
        return [
            Table("Groups", self.by_group()),
            Table("Estimates", terms),
            Table("Tests", tests.drop(columns=["p_lower", "p_upper"])),
            _glossary(*terms["term"], *tests["test"]),
        ]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        tables = {"Groups": self.by_group(), "Tests": self.tests.reset_index()}
        tables["Verdicts"] = self.verdicts(level=level)
        return tables | {"Rows with no group label": self.unlabelled()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupAudits(ByGroup[Audit]):
    """Each group's scores against the reference's. ``audit`` returns it for several groups.

    ``result[group]`` is that group's ``Audit``, which makes no allowance for the other groups.
    """

    @property
    def _tests(self) -> pd.DataFrame:
        return with_holm(self._parts.stack(lambda part: part.tests_by_score))

    @property
    def tests(self) -> pd.DataFrame:
        """By group, score and test. ``p_adjusted`` is Holm's, over groups and scores."""
        return self._tests.set_index(["group", "score", "test"])

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's terms. Only ``p_adjusted`` allows for the other groups and scores."""
        table, first = self._parts.stack(lambda part: part.tidy(level=level)), self._parts.first
        per_score = len(first.params) // len({found.score for found in first.findings})
        return with_adjusted(table, np.arange(len(table)) % per_score)

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Audit.verdicts`` by ``group``, from p-values adjusted over groups and scores."""
        tests = dict(list(self._tests.groupby("group", sort=False)))
        return self._parts.stack(lambda part: _verdicts(part.findings, tests[part.focal], level))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs against the margin, with intervals for one at a time."""
        pairs = [(g, found) for g, part in self._parts.fitted.items() for found in part.findings]
        scores = {found.label for _, found in pairs}
        lines = [(f"{g}: {f.label}" if len(scores) > 1 else str(g), f) for g, f in pairs]
        gap = f"group \N{MINUS SIGN} {self.reference}"
        gap = f"{scores.pop()}: {gap}" if len(scores) == 1 else gap
        return _draw(plots.axes(ax), lines, gap)

    def _answer(self, level: float) -> list[str]:
        found = self.verdicts(level=level).groupby(["score", "adjusted", "verdict"])
        return [
            f"In {score}{', adjusted,' if adjusted else ''} for {listing(own['group'])} against "
            f"{self.reference}, {_VERDICTS[verdict]} (verdict: {verdict})."
            for (score, adjusted, verdict), own in found
        ]

    def _brief(self, level: float) -> list[Block]:
        terms, found = self.tidy(level=level), self.verdicts(level=level)
        allowance = (
            "The verdicts allow for the number of groups. The intervals, and the smallest margin "
            "that passes, do not: so a group can fail a margin that is wider than its smallest."
        )
        return [
            Table("Estimates", terms.drop(columns=["statistic", "p_value"])),
            Table("Verdicts", found[["group", "score", "adjusted", "verdict", "smallest_margin"]]),
            _glossary(*terms["term"]),
            Findings([allowance, *self._left_out]),
        ]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        tables = {"Tests": self._tests, "Verdicts and margins": self.verdicts(level=level)}
        return tables | super()._details(level)


def _glossary(*terms: str) -> Facts:
    shown = {"margin", *(term.partition("[")[0] for term in terms)}
    return Facts("", {term: meaning for term, meaning in _MEANINGS.items() if term in shown})


def with_holm(tests: pd.DataFrame) -> pd.DataFrame:
    """With ``p_adjusted``, in which the rows of one ``test`` are a family."""
    table = with_adjusted(tests, "test")
    table.insert(list(table).index("p_value") + 1, "p_adjusted", table.pop("p_adjusted"))
    return table


def _verdicts(findings: Sequence[Finding], tested: pd.DataFrame, level: float) -> pd.DataFrame:
    arguments.number(level, "level", 0, 1)
    p_values = tested.set_index(["score", "test"])["p_adjusted"]
    records = []
    for f in findings:
        different, equivalent = (p_values[f.score, test] < 1 - level for test in f.test_names)
        verdict = list(_VERDICTS)[different + 2 * equivalent]
        # The TOST passes at alpha if the margin holds the 1 - 2 alpha interval.
        least = np.abs(f.gap.intervals(max(2 * level - 1, 1e-12))).max()
        records.append((f.score, f.adjusted, verdict, *f.bounds, least, least / f.sd, f.rsquared))
    margins = ["margin_low", "margin_high", "smallest_margin", "smallest_margin_sd"]
    return pd.DataFrame(records, columns=["score", "adjusted", "verdict", *margins, "r_squared"])


def _draw(ax: Axes, labelled: list[tuple[str, Finding]], gap: str) -> Axes:
    labels, found = zip(*labelled, strict=True)
    lines, sds = np.arange(len(found)), np.array([f.sd for f in found])
    low, high = np.array([f.bounds for f in found]).T / sds
    ax.barh(lines, high - low, 1, low, color=plots.GREEN, alpha=0.15, label="equivalence margin")
    table = pd.concat(f.gap.tidy()[["estimate", "conf_low", "conf_high"]] / f.sd for f in found)
    plots.forest(ax, table, labels)
    low, high = np.hstack([f.gap.intervals(0.9) for f in found]) / sds
    ax.hlines(lines, low, high, colors=plots.BLUE, linewidth=5, label="90% interval (thin: 95%)")
    ax.use_sticky_edges = False
    plots.legend(ax)
    return plots.label(ax, "Gaps against the equivalence margin", f"{gap}, in pooled SDs")
