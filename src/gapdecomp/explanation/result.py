"""The result of ``explain``, with its table and its figures of the leading rates."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes, PathLike
from gapdecomp.decomposition.groups import GroupDecompositions
from gapdecomp.decomposition.wording import assumed
from gapdecomp.errors import GapDecompError, IdentificationError, quoted
from gapdecomp.explanation import wording
from gapdecomp.explanation.advice import Gate, advice, gate
from gapdecomp.explanation.discovery.result import Discovery, settings_table
from gapdecomp.explanation.evidence import UNSETTLED, Confusions, Evidence, rounded_up
from gapdecomp.explanation.gaps import PARTS, SELECTION, Bonferroni, ClassRate, Gap, intervals
from gapdecomp.explanation.labels import MULTILABEL, REGRESSION
from gapdecomp.inference.rates import ACCURACY
from gapdecomp.inputs import arguments, frames
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.results import plots
from gapdecomp.results.base import Result, Summary
from gapdecomp.results.blocks import Block, Cautions, Figure, Findings, Heading, Table
from gapdecomp.results.groups import Trended

_PAGE_ROWS = 2000
_MOST = 8  # rates, and groups, that are shown
_ACROSS = 4  # rates that fit side by side in a table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation(Result, Trended):
    """Who a classifier serves worse, why, and what to try. See ``explain``."""

    _evidence: Evidence
    _gate: Gate | None = None  # only while a report is written

    @property
    def status(self) -> str:
        """One of "gap", if one is shown; "equivalent", if all are small; or "unsettled" so far."""
        return self._evidence.status

    @property
    def findings(self) -> list[str]:
        """What was found, in plain sentences, the weightiest first."""
        return self._answer(0.95)

    @property
    def advice(self) -> list[str]:
        """What to try, with the result of any trial on held-out rows."""
        return advice(self._evidence)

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
        return self._evidence.repairs

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's rates, such as ``recall`` and ``auc``, each with its own interval."""
        evidence, records = self._evidence, []
        for model, own in evidence.rates.items():
            for measure, means in own.items():
                numbers = means.counts, means.values, *evidence.limits(model, measure, level)
                for group, *row in zip(evidence.groups, *numbers, strict=True):
                    records.append((model, group, measure.level, measure.rate.name, *row))
        names = ["model", "group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]
        return pd.DataFrame(records, columns=names)

    def gaps(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """For every pair, ``group``'s rate minus that of ``versus``; the weightiest gap first.

        ``p_value`` is for one gap alone, as in ``decompose``, ``audit`` and ``screen``.
        ``p_adjusted`` is Bonferroni's over the table, as are the intervals if ``simultaneous``.
        Each gap has a ``ratio`` with its limits, a ``status`` and, if unsettled, ``images_needed``.
        """
        say = self._evidence.at(level)
        each = say.tests.each(level) if simultaneous else level
        ratios = {
            (model, measure): np.array(means.ratios(*say.limits(model, measure, each)))
            for model, own in say.rates.items()
            for measure, means in own.items()
            if measure.tested
        }
        table = self._tested(say.tests, each)
        table[["ratio", "ratio_low", "ratio_high"]] = [
            ratios[gap.model, gap.measure][:, gap.group, gap.versus] for gap in say.tests
        ]
        table.loc[table["rate"].isin(["auc", "bias"]), "ratio":"ratio_high"] = np.nan
        table["status"] = list(map(say.outcome, say.tests))
        table["images_needed"] = [
            rounded_up(say.to_settle(gap)) if say.outcome(gap) == UNSETTLED else np.nan
            for gap in say.tests
        ]
        places = {gap: at for at, gap in enumerate(say.tests)}
        return table.iloc[[places[gap] for gap in say.gaps]].reset_index(drop=True)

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
        say = self._evidence.at(level)
        if arguments.choice(of, "of", ("gaps", "rates")) == "rates":
            table = self._tested(say.moves, say.moves.each(level)).drop(columns="versus")
            table.insert(0, "first", self._model(None))
            table.insert(5, "before", [move.before for move in say.moves])
            return table
        table = self._tested(say.changes, each := say.changes.each(level))
        table.insert(0, "first", [change.first for change in say.changes])
        return table.assign(
            change_group=[change.moves[0].value for change in say.changes],
            change_reference=[change.moves[1].value for change in say.changes],
            levelling_down=[say.shown(own) and own.levels_down(each) for own in say.changes],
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
        return gate(self._evidence.at(level), max_gap, max_drop)

    def to_json(self, *, level: float = 0.95, gate: Gate | None = None) -> str:
        """The ``status``, every table and sentence, and any ``gate``."""
        say = self._evidence.at(level)
        judged = {} if gate is None else {"gate": {"passed": gate.passed, **asdict(gate)}}
        return self._json(level, status=say.status, margin=say.margin, **judged)

    def report(
        self, path: PathLike | None = None, *, level: float = 0.95, gate: Gate | None = None
    ) -> str:
        """One self-contained HTML page, also written to ``path``. It opens with any ``gate``."""
        return Result.report(replace(self, _gate=gate), path, level=level)

    def settings(self, *, level: float = 0.95) -> pd.DataFrame:
        """For each gap that was searched, which gap it is and then its ``Discovery.table``."""
        found = self._evidence.discoveries
        tested = {setting: gap for gap in found for setting in found[gap].search.carried}
        return self._about(tested.values()).join(settings_table(tested, level))

    def decomposition(self, model: str | None = None) -> GroupDecompositions:
        """One model's gaps in accuracy, as from ``decompose_groups``; by default the first's."""
        name, parts = self._model(model), self._evidence.decompositions
        if name not in parts.fitted:
            why = parts.skipped.get(name, "Only accuracy over two or more classes is decomposed.")
            raise IdentificationError(str(why))
        return parts.fitted[name]

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``model``, then the ``tidy()`` of its ``decomposition()``.

        Where accuracy is not decomposed, it has the ``gaps()``, each with its rate as its ``term``.
        """
        if self._evidence.decompositions.fitted:
            return self._evidence.decompositions.stack(lambda own: own.tidy(level=level))
        table = self.gaps(level=level).rename(columns={"rate": "term"})
        statistics = table["estimate"] / table["std_error"].where(table["std_error"] > 0)
        table.insert(table.columns.get_loc("std_error") + 1, "statistic", statistics)
        return table

    def plot(
        self, ax: Axes | None = None, *, kind: str = "rates", model: str | None = None
    ) -> Axes:
        """Draw one model's ``"rates"``, or the ``"components"`` of its gap in accuracy."""
        if arguments.choice(kind, "kind", ("rates", "components")) == "components":
            self.decomposition(model)
        return _draw(plots.axes(ax), self._evidence, self._model(model), kind)

    def _complete(self) -> Confusions:
        if self._evidence.confusions is None:
            raise GapDecompError("Release 0.2.0 kept too little for this. Run explain again.")
        return self._evidence.confusions

    def _model(self, model: str | None) -> str:
        models = list(self._evidence.rates)
        name = models[0] if model is None else frames.resolve(str(model), models)
        return arguments.choice(name, "model", models)

    def _about(self, members: Iterable[Any]) -> pd.DataFrame:
        level = dict(enumerate(self._evidence.groups)).get
        records = []
        for one in members:
            groups = level(one.group), level(one.versus) if isinstance(one, Gap) else None
            records.append((one.model, *groups, one.measure.level, one.rate.name))
        return pd.DataFrame(records, columns=["model", "group", "versus", "class", "rate"])

    def _tested(self, family: Bonferroni[Any], each: float) -> pd.DataFrame:
        pairs = zip(family.terms, intervals(family.terms, each), *family.p_values, strict=True)
        records = [(own.value, own.error, *ends, *p_values) for own, ends, *p_values in pairs]
        names = ["estimate", "std_error", "conf_low", "conf_high", "p_value", "p_adjusted"]
        return self._about(family).join(pd.DataFrame(records, columns=names, dtype=float))

    def _answer(self, level: float) -> list[str]:
        opening = [] if self._gate is None else [str(self._gate)]
        return [*opening, *wording.findings(self._evidence.at(level))]

    def _brief(self, level: float) -> list[Block]:
        say = self._evidence.at(level)
        assumes = [assumed(say.fit_of(own)) for own in say.parts if own.rate == SELECTION]
        table, steps = _rate_table(say), Findings(advice(say))
        return [table, Findings(assumes[:1]), Heading("What to try"), steps]

    def _figures(self) -> list[Figure]:
        """The first is of the model with the weightiest gap."""
        drawn = list(dict.fromkeys(("rates", gap.model) for gap in self._evidence.gaps))
        drawn += [("components", model) for model in self._evidence.decompositions.fitted]
        return [
            Figure(f"The {kind}: {model}", partial(self.plot, kind=kind, model=model), narrow=True)
            for kind, model in drawn
        ]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        parts = self._evidence.decompositions
        return {
            "Rates": self.rates(level=level),
            "Gaps": self.gaps(level=level),
            "Mistakes": self.confusions(level=level) if self._evidence.confusions else (),
            "Changes from the first model": self.changes(of="rates", level=level),
            "Differences between models": self.changes(level=level),
            "Decomposition of the gap in accuracy": parts.fitted and self.tidy(level=level),
            "Groups not decomposed": parts.fitted and parts.stack(lambda own: own.skipped),
            "Settings": self.settings(level=level),
            "Repairs": () if self.repairs is None else self.repairs.table,
            "Findings": pd.DataFrame({"finding": self._answer(level)}),
            "What to try": pd.DataFrame({"advice": advice(self._evidence.at(level))}),
        }

    def _beyond(self, summary: Summary, level: float) -> list[Table]:
        """Without the sentences, and with as many rows as a browser shows with ease."""
        first = f": the first {_PAGE_ROWS:,} rows"
        return [
            Table(own.heading + first * (len(own.frame) > _PAGE_ROWS), own.frame.head(_PAGE_ROWS))
            for own in self._tables(level)
            if own.heading not in ("Findings", "What to try")
        ]

    def _page(self, level: float) -> list[Block]:
        say = self._evidence
        photos: list[Block] = []
        for (gap, name), shelves in say.galleries.items():
            which = "Images" if name is None else f"Images of the setting {quoted(name)},"
            photos += [Heading(f"{say.model(gap.model)}{which} behind {say.which(gap)}"), *shelves]
        private = "This file holds small copies of your photos. Share it only where you may."
        title, answer, *rest, notes, facts, more, tables = super()._page(level)
        caution = Cautions([private] * bool(photos))
        return [title, answer, caution, *rest, *photos, notes, facts, more, tables]


def _leading(say: Evidence) -> tuple[dict[ClassRate, str], list[int], str]:
    """The rates with their names, the groups, and a title: of many, those with the largest gaps."""
    every, truth = list(next(iter(say.rates.values()))), say.truth
    ranked = list(dict.fromkeys(gap.measure for gap in say.gaps))
    chosen = sorted(ranked, key=lambda own: not own.overall)[:_MOST]
    order = [own.rate for own in every]
    names = {
        own: "mean " * (own.overall and truth.task == MULTILABEL)
        + own.rate.label
        + f": {own.level}" * (not (truth.binary or own.overall))
        for own in sorted(chosen, key=lambda own: (order.index(own.rate), every.index(own)))
    }
    sides = (side for gap in say.gaps for side in gap.sides)
    groups = dict.fromkeys([say.reference, *sides, *range(len(say.groups))])
    reference, *others = list(groups)[:_MOST]
    title = "Errors" if truth.task == REGRESSION else "Rates"
    title += f" for {truth.label(truth.positive)}" * truth.binary
    title += " with the largest gaps" * (len(ranked) > _MOST)
    title += f", for {_MOST} of the {len(groups)} groups" * (len(groups) > _MOST)
    return names, [reference, *sorted(others)], title


def _rate_table(say: Evidence) -> Table:
    names, groups, title = _leading(say)

    def cell(model: str, measure: ClassRate, group: int) -> str:
        means = say.rates[model][measure]
        value, among = means.values[group], f" of {means.counts[group]:,}" * measure.is_share
        return "" if np.isnan(value) else say.figure(measure, value) + among

    tables = {}
    for model in say.rates:
        cells = [[cell(model, measure, group) for measure in names] for group in groups]
        table = pd.DataFrame(cells, [say.labels[group] for group in groups], list(names.values()))
        tables[model] = table if len(names) <= _ACROSS else table.T
    table = pd.concat(tables, names=["model", "group" if len(names) <= _ACROSS else "rate"])
    table = table if len(tables) > 1 else table.droplevel("model")
    return Table(title, table.reset_index(allow_duplicates=True))


def _draw(ax: Axes, say: Evidence, model: str, kind: str) -> Axes:
    """The rates; or the gap in accuracy and its parts, with the intervals of the findings."""
    names, groups, title = _leading(say)
    records = []
    if kind == "rates":
        for measure, name in names.items():
            numbers = say.rates[model][measure].values, *say.limits(model, measure, say.level)
            records += [(name, say.labels[g], *(own[g] for own in numbers)) for g in groups]
    else:
        for gap in (own for own in (*say.tests, *say.parts) if own.rate in (ACCURACY, *PARTS)):
            if gap.group in groups and (gap.model, gap.versus) == (model, say.reference):
                ends = say.intervals[gap]
                records.append((gap.rate.label, say.labels[gap.group], gap.value, *ends))
        title = f"The gap in accuracy from {say.labels[say.reference]}, and its parts"
        plots.zero_line(ax)
    table = pd.DataFrame(records, columns=["line", "group", "estimate", "conf_low", "conf_high"])
    lines = list(dict.fromkeys(table["line"]))
    plots.grouped_forest(ax, table, "line", lines, "group", skip=int(kind != "rates"))
    if say.truth.task != REGRESSION:
        ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:z.10g}%")
    return _finish(ax, say.model(model) + title, f"with {100 * say.level:g}% intervals")


def _finish(ax: Axes, title: str, axis: str) -> Axes:
    plots.axes(ax).tick_params(labelsize=9)
    figure: Any = ax.figure
    shared = len(figure.axes) > 1
    plots.label(ax, title if shared else "", axis)
    ax.xaxis.label.set(size=9)
    if shared:
        return ax
    # Beside or over the axes alone, these would leave a narrow figure no room.
    beside: Any = ax.get_legend()
    texts = [text.get_text() for text in beside.get_texts()]
    beside.remove()
    handles = ax.get_legend_handles_labels()[0]
    figure.legend(handles, texts, loc="outside lower center", frameon=False, fontsize=9, ncols=2)
    figure.suptitle(plots.breakable(title), x=0.01, ha="left", size=11, wrap=True)
    plots.grow(ax, plots.LINE * (sum(map(plots.count_lines, texts)) / 2 + len(title) // 50))
    return ax
