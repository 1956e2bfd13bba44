"""The plots of an explanation, drawn so that they can be read at a phone's width."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import COMPOSITION, WITHIN, Tested, largest_first
from gapdecomp.explanation.phrases import Phrases
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, RECALL, Kind
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CLASSES = 8
_GROUPS = 8
_CAUSES = {"prevalence": "class mix", WITHIN: "within classes", "selection": "selection"}
_NAMES = {RECALL: "recall", FALSE_ALARM: "false alarms", ACCURACY: "accuracy"}


def _leading(evidence: Evidence, model: str) -> tuple[list[Kind], list[int]]:
    """The rates and the groups to draw: of many, those with the largest gaps."""
    own = [gap for gap in evidence.gaps if gap.model == model]
    ranked = largest_first(own, 0.95) + sorted(own, key=lambda gap: gap.estimate.p_value)
    kinds = list(dict.fromkeys(gap.kind for gap in ranked if gap.kind.rate != ACCURACY))[:_CLASSES]
    groups = list(dict.fromkeys(gap.group for gap in ranked))[: _GROUPS - 1]
    ordered = [kind for kind in evidence.rates[model] if kind in kinds or kind.rate == ACCURACY]
    return ordered, sorted(groups)


def _finish(ax: Axes, evidence: Evidence, model: str, title: str, axis: str) -> Axes:
    plots.axes(ax).tick_params(labelsize=9)
    lead = f"{model}: " if len(evidence.rates) > 1 else ""
    drawn = 1 + len(_leading(evidence, model)[1])
    if drawn < len(evidence.groups):
        title += f", for {drawn} of the {len(evidence.groups)} groups"
    figure: Any = ax.figure
    shared = len(figure.axes) > 1
    plots.label(ax, lead + title if shared else "", axis)
    ax.xaxis.label.set(size=9)
    if shared:
        return ax
    # Beside or over the axes alone, these would leave a narrow figure no room.
    beside: Any = ax.get_legend()
    texts = [text.get_text() for text in beside.get_texts()]
    beside.remove()
    handles = ax.get_legend_handles_labels()[0]
    figure.legend(handles, texts, loc="outside lower center", frameon=False, fontsize=9, ncols=2)
    figure.suptitle(plots.breakable(lead + title), x=0.01, ha="left", size=11, wrap=True)
    lines = sum(map(plots.count_lines, texts)) / 2 + len(lead + title) // 50
    plots.grow(ax, plots.LINE * lines)
    return ax


def rates(ax: Axes, evidence: Evidence, model: str) -> Axes:
    kinds, groups = _leading(evidence, model)
    truth = evidence.truth
    records = []
    for kind in kinds:
        means = evidence.rates[model][kind]
        low, high = means.rate_intervals(0.95)
        name = _NAMES[kind.rate]
        if kind.rate == RECALL and not truth.binary:
            name = f"recall: {kind.level}"
        for g in (evidence.reference, *groups):
            records.append((name, evidence.labels[g], means.values[g], low[g], high[g]))
    table = pd.DataFrame(records, columns=["rate", "group", "estimate", "conf_low", "conf_high"])
    plots.grouped_forest(ax, table, "rate", list(dict.fromkeys(table["rate"])), "group")
    ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.10g}%")
    ax.set_xlim(max(-0.02, ax.get_xlim()[0]), min(1.02, ax.get_xlim()[1]))
    title = f"Rates for {truth.label(truth.positive)}" if truth.binary else "Rates by class"
    if not truth.binary and len(kinds) - 1 < len(truth.levels):
        title += f" ({len(kinds) - 1} of {len(truth.levels):,}, by their gaps)"
    return _finish(ax, evidence, model, title, "with 95% intervals")


def components(ax: Axes, evidence: Evidence, model: str) -> Axes:
    """The gap in accuracy and its parts, with the intervals of the findings."""
    _, groups = _leading(evidence, model)
    totals = [g for g in evidence.gaps if g.kind.rate == ACCURACY]
    lines: list[tuple[str, Tested]] = [("whole gap", gap) for gap in totals]
    lines += [(_CAUSES[c.term], c) for c in evidence.causes if c.term != COMPOSITION]
    say = Phrases(evidence, 0.95)
    records = [
        (name, say.pair(own)[0], *(100 * v for v in (own.value, *own.interval(0.95))))
        for name, own in lines
        if own.model == model and own.group in groups
    ]
    table = pd.DataFrame(records, columns=["part", "group", "estimate", "conf_low", "conf_high"])
    plots.grouped_forest(ax, table, "part", list(dict.fromkeys(table["part"])), "group", skip=1)
    plots.zero_line(ax)
    reference = evidence.labels[evidence.reference]
    axis = f"points above {reference}, with 95% intervals"
    return _finish(ax, evidence, model, "The gap in accuracy, and its parts", axis)
