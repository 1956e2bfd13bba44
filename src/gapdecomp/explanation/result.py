"""The result of ``explain``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._files import write_text
from gapdecomp._typing import PathLike
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.diagnostics import notes_in
from gapdecomp.errors import GapDecompError, IdentificationError, listing
from gapdecomp.explanation import page
from gapdecomp.explanation.advice import advice
from gapdecomp.explanation.discovery.result import Discovery, settings_table
from gapdecomp.explanation.evidence import UNSETTLED, Evidence, Reading, rounded_up
from gapdecomp.explanation.findings import assumptions, findings
from gapdecomp.explanation.gaps import (
    AUC,
    BIAS,
    SELECTION,
    Bonferroni,
    Confusions,
    Difference,
    Gap,
    intervals,
)
from gapdecomp.explanation.gate import Gate, gate
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.results import html, plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Folded, Heading, Table
from gapdecomp.results.summary import Summary
from gapdecomp.results.trends import Trended

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TIDY = ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_BRIEF_ROWS = 24
_PAGE_ROWS = 2000
_UNFOLDED_MODELS = 2


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Result, Trended):
    """Who a classifier serves worse, why, and what to try. See ``explain``."""

    _evidence: Evidence

    @property
    def status(self) -> str:
        """One of "gap", if one is shown; "equivalent", if all are small; or "unsettled" so far."""
        return Reading(self._evidence).status

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences, the weightiest first."""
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
        """The group that gaps are measured from, and accuracy is decomposed against."""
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
        """Each group's rates, such as ``recall`` and ``auc``, each with its own interval.

        The columns are ``model, group, class, rate, n, estimate, conf_low, conf_high``.
        """
        every = [(model, measure) for model, own in self._evidence.rates.items() for measure in own]
        return self._evidence.rate_table(every, level)

    def gaps(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """For every pair, ``group``'s rate minus that of ``versus``; the weightiest gap first.

        ``p_value`` is for one gap alone, as in ``decompose``, ``audit`` and ``screen``.
        ``p_adjusted`` is Bonferroni's over the table, as are the intervals if ``simultaneous``.
        Each gap has a ``ratio`` with its limits, a ``status`` and, if unsettled, ``images_needed``.
        """
        evidence, say = self._evidence, Reading(self._evidence, level)
        each = evidence.gaps.each(level) if simultaneous else level
        ratios = {
            (model, measure): means.ratios(*evidence.limits(model, measure, each))
            for model, own in evidence.rates.items()
            for measure, means in own.items()
            if measure.tested and measure.rate not in (AUC, BIAS)
        }
        none = np.full((3, len(evidence.groups), len(evidence.groups)), np.nan)
        table = self._about(say.ranked).join(_tested(say.ranked, evidence.gaps, each))
        table[["ratio", "ratio_low", "ratio_high"]] = [
            [own[gap.group, gap.versus] for own in ratios.get((gap.model, gap.measure), none)]
            for gap in say.ranked
        ]
        return table.assign(
            status=list(map(say.outcome, say.ranked)),
            images_needed=[
                rounded_up(say.to_settle(gap)) if say.outcome(gap) == UNSETTLED else np.nan
                for gap in say.ranked
            ],
        )

    def confusions(self, *, level: float = 0.95) -> pd.DataFrame:
        """The share (``rate``) of each group's ``n`` images of a class that get each wrong label.

        ``mistaken_for`` is missing where there was no answer. The commonest mistakes come first.
        """
        records = []
        for (model, true), mistakes in self._complete().items():
            for said, means in mistakes.items():
                numbers = means.counts, means.values, *means.intervals(level)
                for group, n, rate, *ends in zip(self._evidence.groups, *numbers, strict=True):
                    records += [(model, group, true, said, rate, *ends, n)] * bool(n)
        names = ["model", "group", "class", "mistaken_for", "rate", "conf_low", "conf_high", "n"]
        table = pd.DataFrame(records, columns=names)
        return table.sort_values("conf_low", ascending=False, kind="stable", ignore_index=True)

    def changes(self, *, of: str = "gaps", level: float = 0.95) -> pd.DataFrame:
        """``model`` minus ``first``, paired by image, with simultaneous intervals.

        Of ``"gaps"``: each gap to the reference, for every pair of models, with the changes in its
        two rates (``change_group``, ``change_reference``) and ``levelling_down``. Of ``"rates"``:
        each group's own rates against the first model's; a missing ``group`` is everyone.
        """
        evidence, say = self._evidence, Reading(self._evidence, level)
        if arguments.choice(of, "of", ("gaps", "rates")) == "rates":
            moves, first, groups = evidence.moves.members, self._model(None), evidence.groups
            about = pd.DataFrame(
                [
                    (
                        first,
                        m.model,
                        None if m.group is None else groups[m.group],
                        m.measure.level,
                        m.measure.rate.name,
                        m.before,
                    )
                    for m in moves
                ],
                columns=["first", "model", "group", "class", "rate", "before"],
            )
            return about.join(_tested(moves, evidence.moves, evidence.moves.each(level)))
        changes, each = evidence.changes.members, evidence.changes.each(level)
        table = self._about(changes).join(_tested(changes, evidence.changes, each))
        table.insert(0, "first", [change.first for change in changes])
        return table.assign(
            change_group=[change.moves[0].value for change in changes],
            change_reference=[change.moves[1].value for change in changes],
            levelling_down=[say.shown(own) and own.levels_down(each) for own in changes],
        )

    def gate(
        self, max_gap: float | None = None, max_drop: float | None = None, *, level: float = 0.95
    ) -> Gate:
        """Whether every gap, and every drop from the first model, is shown to be within its limit.

        The limits are proportions; with neither, ``max_gap`` is the margin. With ``max_drop``, the
        first model is the one to be replaced, and its own gaps are not judged. The answer has
        ``passed``, ``status``, ``reason`` and ``images_needed``.
        """
        self._complete()
        return gate(Reading(self._evidence, level), max_gap, max_drop)

    def to_json(self, *, level: float = 0.95, gate: Gate | None = None) -> str:
        """The ``status``, every table and sentence, and any ``gate``."""
        status = Reading(self._evidence, level).status
        judged = {} if gate is None else {"gate": {"passed": gate.passed, **asdict(gate)}}
        return self._json(level, status=status, margin=self._evidence.margin, **judged)

    def report(
        self, path: PathLike | None = None, *, level: float = 0.95, gate: Gate | None = None
    ) -> str:
        """One self-contained HTML page, also written to ``path``. It opens with any ``gate``."""
        text = html.page(self._title, self._page(level, gate))
        if path is not None:
            write_text(path, text)
        return text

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
        if name not in parts.fitted:
            raise IdentificationError("Only accuracy over two or more classes is decomposed.")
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
        selects = any(own.term == SELECTION for own in self._evidence.causes.members)
        blocks: list[Block] = [
            Heading(self._title, 2),
            Findings(list(findings(say))),
            self._for_display(self._brief_rates(say)),
            Heading("What to try", 3),
            Findings(list(map(str, advice(say)))),
            Facts("", self._facts),
            Findings(self._notes if selects else notes_in(self.diagnosed)),
            self._cautions,
        ]
        return Summary.in_order(self._title, self._facts, blocks)

    @property
    def _notes(self) -> list[str]:
        return list(dict.fromkeys([*assumptions(self._evidence), *notes_in(self.diagnosed)]))

    def _complete(self) -> Confusions:
        if self._evidence.confusions is None:
            raise GapDecompError("Release 0.2.0 kept too little for this. Run explain again.")
        return self._evidence.confusions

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

    def _brief_rates(self, say: Reading) -> Table:
        """The tested rates or, if they are many, those of the largest gaps."""
        evidence = self._evidence
        tested = [(model, m) for model, own in evidence.rates.items() for m in own if m.tested]
        if len(tested) * len(evidence.groups) <= _BRIEF_ROWS:
            return Table("Rates", evidence.rate_table(tested, say.level))
        wanted = {(g.model, g.measure, k) for g in say.gaps[: _BRIEF_ROWS // 2] for k in g.sides}
        kept = [(*own, group) in wanted for own in tested for group in range(len(evidence.groups))]
        table = evidence.rate_table(tested, say.level)[kept]
        return Table("Some of the rates; rates() has them all", table)

    def _for_display(self, table: Table) -> Table:
        """Without the column of models, if there is only one."""
        if len(self._evidence.rates) > 1:
            return table
        return Table(table.heading, table.frame.drop(columns="model", errors="ignore"))

    def _tables(self, level: float) -> list[Table]:
        tables: dict[str, Any] = {
            "Rates": self.rates(level=level),
            "Gaps": self.gaps(level=level),
            "Mistakes": self.confusions(level=level) if self._evidence.confusions else (),
            "Changes from the first model": self.changes(of="rates", level=level),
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

    def _page(self, level: float, gate: Gate | None = None) -> list[Block]:
        evidence, say = self._evidence, Reading(self._evidence, level)
        models, steps, tables = list(evidence.rates), advice(say), self._tables(level)
        opening = [] if gate is None else [str(gate)]
        if evidence.decompositions.fitted:
            tables.append(Table("Decomposition of the gap in accuracy", self.tidy(level=level)))
        return [
            Heading(self._title, 1),
            Findings([*opening, *findings(say), f"Next step. {steps[0].action}"]),
            Cautions([*page.privacy(evidence), *self._cautions.sentences]),
            *page.figures(say, models[:_UNFOLDED_MODELS]),
            Folded("The other models' figures", list(page.figures(say, models[_UNFOLDED_MODELS:]))),
            *page.settings(say),
            Heading("What to try"),
            Findings(list(map(str, steps))),
            Folded("Data, method and assumptions", [Facts("", self._facts), Findings(self._notes)]),
            Folded("Sensitivity", list(page.sensitivity(say))),
            Folded("Diagnostics", list(page.diagnostics(evidence))),
            Folded("Full tables", [self._for_display(_first_rows(t)) for t in tables]),
        ]


def _tested(members: Sequence[Difference], family: Bonferroni[Any], each: float) -> pd.DataFrame:
    """With intervals at the level ``each``."""
    ends = intervals([own.estimate for own in members], each)
    records = [
        (own.value, own.estimate.error, *interval, *family.p_values[own])
        for own, interval in zip(members, ends, strict=True)
    ]
    names = ["estimate", "std_error", "conf_low", "conf_high", "p_value", "p_adjusted"]
    return pd.DataFrame(records, columns=names, dtype=float)


def _first_rows(table: Table) -> Table:
    """As many as a browser shows with ease."""
    if len(table.frame) <= _PAGE_ROWS:
        return table
    heading = f"{table.heading}: the first {_PAGE_ROWS:,} rows of {len(table.frame):,}"
    return Table(heading, table.frame.head(_PAGE_ROWS))
