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
from gapdecomp.explanation import gaps as testing
from gapdecomp.explanation import page
from gapdecomp.explanation.advice import advice
from gapdecomp.explanation.discovery.result import Discovery, settings_table
from gapdecomp.explanation.evidence import Evidence, Reading
from gapdecomp.explanation.findings import assumptions, findings
from gapdecomp.explanation.gaps import Bonferroni, Gap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Folded, Heading, Table
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_BRIEF_ROWS = 24
_UNFOLDED_MODELS = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Result):
    """Who a classifier serves worse, why, and what to try. See ``explain``."""

    _evidence: Evidence

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences, the largest gap first."""
        return list(findings(Reading(self._evidence)))

    @property
    def advice(self) -> list[str]:
        """What to try, with the result of any trial on held-out rows."""
        return list(map(str, advice(Reading(self._evidence))))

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
        return tuple(self._evidence.discoveries.values())

    @property
    def repairs(self) -> RepairComparison | None:
        """With vectors: new classifiers for the class with the largest gap, beside the model."""
        tried = self._evidence.repairs
        return None if tried is None else tried.comparison

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's rates, such as ``recall`` and ``accuracy``, with Wilson's intervals.

        The columns are ``model, group, class, rate, n, estimate, conf_low, conf_high``.
        """
        every = [(model, measure) for model, own in self._evidence.rates.items() for measure in own]
        return self._evidence.rate_table(every, level)

    def gaps(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """Each ``group``'s rate minus that of the group ``versus``, which is the reference.

        ``p_value`` is for one gap alone, as in ``decompose``, ``audit`` and ``screen``.
        ``p_adjusted`` is Bonferroni's over the table, as are the intervals if ``simultaneous``.
        """
        return self._tested(self._evidence.gaps, self._evidence.of_gaps, level, simultaneous)

    def changes(self, *, level: float = 0.95) -> pd.DataFrame:
        """For every pair of models, each gap in ``model`` minus that in ``first``, paired by image.

        It has the columns of ``gaps()``, the changes in the two rates themselves (``change_group``
        and ``change_reference``), and ``levelling_down``.
        """
        changes, family = self._evidence.changes, self._evidence.of_changes
        table = self._tested(changes, family, level, True)
        table.insert(0, "first", [change.first for change in changes])
        table[["change_group", "change_reference"]] = np.reshape(
            [c.moves.values for c in changes], (-1, 2)
        )
        each = family.each(level)
        shown = zip(changes, table["conf_low"] * table["conf_high"] > 0, strict=True)
        return table.assign(
            levelling_down=[is_shown and c.levels_down(each) for c, is_shown in shown]
        )

    def settings(self, *, level: float = 0.95) -> pd.DataFrame:
        """For each gap that was searched, which gap it is and then its ``Discovery.table``."""
        found = self._evidence.discoveries
        tested = [(gap, setting) for gap in found for setting in found[gap].search.carried]
        table = settings_table([setting for _, setting in tested], level)
        return self._about([gap for gap, _ in tested]).join(table)

    def decomposition(self, model: str | None = None) -> GroupDecompositions:
        """One model's gaps in accuracy, as from ``decompose_groups``; by default the first's."""
        name, parts = self._model(model), self._evidence.decompositions
        if name in parts.skipped:
            raise IdentificationError(str(parts.skipped[name]))
        return parts.fitted[name]

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``model``, then the ``tidy()`` of its ``decomposition()``. Empty if there is none."""
        if not self._evidence.decompositions.fitted:
            return pd.DataFrame(columns=["model", "group", *_TIDY, "p_adjusted"])
        return self._evidence.decompositions.stack(lambda own: own.tidy(level=level))

    def plot(
        self, ax: Axes | None = None, *, kind: str = "rates", model: str | None = None
    ) -> Axes:
        """Draw one model's ``"rates"``, or the ``"components"`` of its gap in accuracy."""
        draw = {"rates": page.draw_rates, "components": page.draw_components}
        if arguments.choice(kind, "kind", tuple(draw)) == "components":
            self.decomposition(model)
        return draw[kind](plots.axes(ax), Reading(self._evidence), self._model(model))

    def summary(self, *, level: float = 0.95) -> Summary:
        """The findings, the rates, what to try, and any warnings."""
        say = Reading(self._evidence, level)
        more = ["tidy() splits the gap in accuracy into components, such as selection."]
        blocks: list[Block] = [
            Heading(self._title, 2),
            Findings(list(findings(say))),
            self._for_display(self._brief_rates(say)),
            Heading("What to try", 3),
            Findings(list(map(str, advice(say)))),
            Facts("", self._facts),
            Findings(more + self._notes if self._evidence.causes else self._notes),
            self._cautions,
        ]
        return Summary.in_order(self._title, self._facts, blocks)

    @property
    def _notes(self) -> list[str]:
        return list(dict.fromkeys([*assumptions(self._evidence), *notes_in(self.diagnosed)]))

    def _model(self, model: str | None) -> str:
        models = list(self._evidence.rates)
        if model is None:
            return models[0]
        if not isinstance(model, str):
            raise GapDecompError(f"model must be the name of one of {listing(models)}.")
        return arguments.choice(resolve(model, models), "model", models)

    def _about(self, gaps: Sequence[Gap]) -> pd.DataFrame:
        groups = self._evidence.groups
        records = [
            (
                gap.model,
                groups[gap.group],
                groups[gap.versus],
                gap.measure.level,
                gap.measure.rate.name,
            )
            for gap in gaps
        ]
        return pd.DataFrame(records, columns=["model", "group", "versus", "class", "rate"])

    def _tested(
        self, gaps: Sequence[Gap], family: Bonferroni, level: float, simultaneous: bool
    ) -> pd.DataFrame:
        arguments.number(level, "level", 0, 1)
        each = family.each(level) if simultaneous else level
        low, high = np.reshape(list(testing.intervals(gaps, each).values()), (-1, 2)).T
        p_values = testing.p_values(gaps)
        return self._about(gaps).assign(
            estimate=[gap.value for gap in gaps],
            std_error=[gap.estimate.errors[0] for gap in gaps],
            conf_low=low,
            conf_high=high,
            p_value=p_values,
            p_adjusted=family.adjusted(p_values),
        )

    def _brief_rates(self, say: Reading) -> Table:
        """The tested rates or, if they are many, those of the largest gaps."""
        evidence = self._evidence
        tested = [(model, m) for model, own in evidence.rates.items() for m in own if m.tested]
        if len(tested) * len(evidence.groups) <= _BRIEF_ROWS:
            return Table("Rates", evidence.rate_table(tested, say.level))
        gaps = say.largest_first(evidence.gaps) or [g for g in evidence.gaps if g.measure.overall]
        wanted = {(g.model, g.measure, side) for g in gaps[: _BRIEF_ROWS // 2] for side in g.sides}
        kept = [(*own, group) in wanted for own in tested for group in range(len(evidence.groups))]
        table = evidence.rate_table(tested, say.level)[kept]
        return Table("Some of the rates; rates() has them all", table)

    def _for_display(self, table: Table) -> Table:
        """Without the column of models, if there is only one."""
        if len(self._evidence.rates) > 1:
            return table
        return Table(table.heading, table.frame.drop(columns="model", errors="ignore"))

    def _tables(self, level: float) -> list[Table]:
        tables = {
            "Rates": self.rates(level=level),
            "Gaps": self.gaps(level=level),
            "Differences between models": self.changes(level=level),
            "Settings": self.settings(level=level),
            "Repairs": pd.DataFrame() if self.repairs is None else self.repairs.table,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]

    def _details(self, level: float) -> list[Table]:
        say = Reading(self._evidence, level)
        return [
            *self._tables(level),
            Table("Findings", pd.DataFrame({"finding": list(findings(say))})),
            Table("What to try", pd.DataFrame({"advice": list(map(str, advice(say)))})),
            Table("Assumptions", pd.DataFrame({"assumption": assumptions(self._evidence)})),
        ]

    def _page(self, level: float) -> list[Block]:
        evidence, say = self._evidence, Reading(self._evidence, level)
        models, steps, tables = list(evidence.rates), advice(say), self._tables(level)
        if evidence.decompositions.fitted:
            tables.append(Table("Decomposition of the gap in accuracy", self.tidy(level=level)))
        return [
            Heading(self._title, 1),
            Findings([*findings(say), f"Next step. {steps[0].action}"]),
            Cautions([*page.privacy(evidence), *self._cautions.sentences]),
            *page.figures(say, models[:_UNFOLDED_MODELS]),
            Folded("The other models' figures", list(page.figures(say, models[_UNFOLDED_MODELS:]))),
            *page.settings(say),
            Heading("What to try"),
            Findings(list(map(str, steps))),
            Folded("Data, method and assumptions", [Facts("", self._facts), Findings(self._notes)]),
            Folded("Sensitivity", list(page.sensitivity(say))),
            Folded("Diagnostics", list(page.diagnostics(evidence))),
            Folded("Full tables", list(map(self._for_display, tables))),
        ]
