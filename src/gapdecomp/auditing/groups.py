"""The result of ``audit`` for every group against one reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.auditing.plan import AuditPlan
from gapdecomp.auditing.result import MEANINGS, Audit, draw_gaps, verdicts, with_holm
from gapdecomp.errors import listing
from gapdecomp.inference.rates import GroupMeans
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import ByGroup, Parts, with_adjusted
from gapdecomp.results.trends import trends

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
        """Each group's terms, with intervals for one group at a time.

        ``p_adjusted`` is Holm's, over groups and scores.
        """
        table, first = self._parts.stack(lambda part: part.tidy(level=level)), self._parts.first
        per_score = len(first.params) // len({found.score for found in first.findings})
        return with_adjusted(table, np.arange(len(table)) % per_score)

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Audit.verdicts`` by ``group``, from p-values adjusted over groups and scores."""
        tests = self._tests
        return self._parts.stack(
            lambda part: verdicts(part.findings, tests[tests["group"] == part.focal], level)
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each gap in pooled SDs against the margin, with intervals for one at a time."""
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
        own = [
            Table("Tests", self._tests),
            Table("Verdicts and margins", self.verdicts(level=level)),
        ]
        return [*own, *super()._details(level)]


def audit_groups(plan: AuditPlan, rows: Rows, reference: Any) -> GroupAudits:
    others, zero = rows.against(reference)
    groups = [rows.levels[code] for code in others]
    parts = Parts.run(
        ("group",), groups, lambda group: plan.of_pair(rows.pair(rows.levels.index(group), zero))
    )
    facts = plan.adjustment(rows) | {"Inference": f"{plan.method(rows)}; p-values adjusted by Holm"}
    means = {
        (name,): GroupMeans.of(rows, rows[name], np.ones(len(rows), bool)).estimates(
            rates=is_binary(rows[name])
        )
        for name in plan.scores
        if rows.bins
    }
    found = trends(rows, ["score"], means)
    return GroupAudits.of(rows, reference, parts, plan.title(rows), facts, found)
