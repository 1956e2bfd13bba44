"""The result of ``audit`` for every group against one reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.auditing.plan import AuditPlan
from gapdecomp.auditing.result import MEANINGS, Audit, draw_gaps, verdicts, with_holm
from gapdecomp.diagnostics import distinct
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inputs.rows import Rows
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import ByGroup, Parts, by_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupAudits(ByGroup[Audit]):
    """Each group's scores against the reference's. ``audit`` returns it for several groups.

    ``result[group]`` is that group's ``Audit``, which makes no allowance for the other groups.
    """

    _tests: pd.DataFrame

    @property
    def tests(self) -> pd.DataFrame:
        """By group, score and test. ``p_adjusted`` is Holm's, over groups and scores."""
        return self._tests.set_index(["group", "score", "test"])

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's terms, with intervals for one group at a time.

        ``p_adjusted`` is Holm's, over groups and scores.
        """
        table = by_group({g: part.tidy(level=level) for g, part in self._parts.fitted.items()})
        kinds = table["term"].str.partition("[")[0]
        table["p_adjusted"] = table.groupby(kinds)["p_value"].transform(adjust_p_values, "holm")
        return table

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Audit.verdicts`` by ``group``, from p-values adjusted over groups and scores."""
        tables = {
            group: verdicts(part.findings, self._tests[self._tests["group"] == group], level)
            for group, part in self._parts.fitted.items()
        }
        return by_group(tables)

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
        tables = {
            "Tests": self._tests,
            "Verdicts and margins": self.verdicts(level=level),
            "Groups left out": self.skipped,
            "Each group's warnings": self._warnings_table,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]


def audit_groups(plan: AuditPlan, rows: Rows, reference: Any) -> GroupAudits:
    others, zero = rows.against(reference)
    fitted = {}
    tests = {}
    reasons = {}
    for code in others:
        level = rows.levels[code]
        try:
            fitted[level], tests[level] = plan.of_pair(rows.pair(code, zero))
        except IdentificationError as error:
            reasons[level] = str(error)
    parts = Parts.of(rows, zero, fitted, reasons)
    remarks = Remarks(rows.diagnostics)
    parts.pass_on(remarks)
    return GroupAudits(
        nobs=parts.nobs,
        _title=plan.title(rows),
        _facts={
            **parts.facts(rows, named=reference is not None),
            **plan.adjustment(rows),
            "Inference": f"{plan.method(rows)}; p-values adjusted by Holm",
        },
        diagnosed=distinct(remarks),
        _parts=parts,
        _tests=with_holm(by_group(tests)),
    )
