"""The figures and the folded parts of a report. Figures can be read at a phone's width."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp.errors import quoted
from gapdecomp.explanation.discovery import wording
from gapdecomp.explanation.evidence import Evidence, Reading
from gapdecomp.explanation.findings import told_in_full
from gapdecomp.explanation.gaps import PREVALENCE, SELECTION, WITHIN, ClassRate
from gapdecomp.explanation.labels import MULTILABEL, REGRESSION
from gapdecomp.inference.rates import ACCURACY
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Findings, Heading, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATES = 8
_GROUPS = 8
_PARTS = {PREVALENCE: "class mix", WITHIN: "within classes", SELECTION: "selection"}


def draw_rates(ax: Axes, say: Reading, model: str) -> Axes:
    evidence, truth = say.evidence, say.evidence.truth
    measures, groups = _leading(say, model)
    records = []
    for measure in measures:
        values = evidence.rates[model][measure].values
        low, high = evidence.limits(model, measure, say.level)
        name = measure.rate.label + f": {measure.level}" * (not (truth.binary or measure.overall))
        name = f"mean {name}" if measure.overall and truth.task == MULTILABEL else name
        records += [(name, evidence.labels[g], values[g], low[g], high[g]) for g in groups]
    _forest(ax, records, skip=0)
    title = f"Errors in {truth.name}"
    if truth.task != REGRESSION:
        ax.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.10g}%")
        ax.set_xlim(max(-0.02, ax.get_xlim()[0]), min(1.02, ax.get_xlim()[1]))
        title = f"Rates for {truth.label(truth.positive)}" if truth.binary else "Rates by class"
    if len(measures) == _RATES:
        title += " (those with the largest gaps)"
    return _finish(ax, say, say.model(model) + title, "", len(groups))


def draw_components(ax: Axes, say: Reading, model: str) -> Axes:
    """The gap in accuracy and its parts, with the intervals of the findings."""
    evidence = say.evidence
    _, groups = _leading(say, model)
    lines = [("whole gap", gap) for gap in evidence.gaps.members if gap.measure.rate == ACCURACY]
    lines += [(_PARTS[own.term], own) for own in evidence.causes.members if own.term in _PARTS]
    records = [
        (name, evidence.labels[gap.group], *(100 * v for v in (gap.value, *say.intervals[gap])))
        for name, gap in lines
        if gap.model == model and gap.group in groups and gap.versus == evidence.reference
    ]
    _forest(ax, records, skip=1)
    plots.zero_line(ax)
    title = say.model(model) + "The gap in accuracy, and its parts"
    axis = f"points above {evidence.labels[evidence.reference]}, "
    return _finish(ax, say, title, axis, len(groups))


def _leading(say: Reading, model: str) -> tuple[list[ClassRate], list[int]]:
    """The rates and the groups to draw: of many, those with the weightiest gaps."""
    evidence = say.evidence
    ranked = [gap for gap in say.ranked if gap.model == model]
    wholes = [gap.measure for gap in ranked if gap.measure.overall]
    chosen = list(dict.fromkeys([*wholes, *(gap.measure for gap in ranked)]))[:_RATES]
    groups = dict.fromkeys([evidence.reference, *(side for gap in ranked for side in gap.sides)])
    reference, *others = list(groups)[:_GROUPS]
    rates = [own.rate for own in evidence.rates[model]]
    measures = [own for own in evidence.rates[model] if own in chosen]
    return sorted(measures, key=lambda own: rates.index(own.rate)), [reference, *sorted(others)]


def _forest(ax: Axes, records: list[Any], skip: int) -> None:
    table = pd.DataFrame(records, columns=["line", "group", "estimate", "conf_low", "conf_high"])
    plots.grouped_forest(ax, table, "line", list(dict.fromkeys(table["line"])), "group", skip)


def _finish(ax: Axes, say: Reading, title: str, axis: str, drawn: int) -> Axes:
    plots.axes(ax).tick_params(labelsize=9)
    if drawn < len(say.evidence.groups):
        title += f", for {drawn} of the {len(say.evidence.groups)} groups"
    figure: Any = ax.figure
    shared = len(figure.axes) > 1
    plots.label(ax, title if shared else "", f"{axis}with {100 * say.level:g}% intervals")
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


def figures(say: Reading, models: list[str]) -> Iterator[Figure]:
    compared = {gap.model for gap in say.gaps}
    for model in (own for own in models if own in compared):
        drawn = {"Rates by group": draw_rates}
        if model in say.evidence.decompositions.fitted:
            drawn["The gap in accuracy, and its parts"] = draw_components
        for text, draw in drawn.items():
            yield Figure(f"{text}: {model}", partial(draw, say=say, model=model), narrow=True)


def privacy(evidence: Evidence) -> Iterator[str]:
    if count := len({tile.name for tile in evidence.tiles if tile.jpeg}):
        yield (
            f"This file holds small copies of {count} of your photos, with their names and groups. "
            "Share it only where you may share them."
        )


def settings(say: Reading) -> Iterator[Block]:
    """Each confirmed setting with its images; or, with none, the images behind the largest gap."""
    galleries = say.evidence.galleries
    caveats = [wording.NOT_A_CAUSE + " Check that any name fits its images." * bool(galleries)]
    for gap, found in say.evidence.discoveries.items():
        search, lead = found.search, say.model(gap.model)
        for setting in search.confirmed:
            text = (
                f"The findings above give the part of {quoted(setting.name)} in {say.which(gap)}."
            )
            if setting not in told_in_full(gap, search):
                text = wording.confirmed(search, setting, say.level, gap.value, say.which(gap))
            yield Heading(f"Setting: {quoted(setting.name)}")
            yield Findings([lead + text + wording.synonyms(setting), *caveats])
            yield from galleries.get((gap, setting.name), [])
            caveats = []  # under the first setting only
        errors = found.origin.marks_errors
        hard = (
            s for s in search.equally_common if (s.effect > 0) == errors and not s.loosely_named
        )
        if apart := list(wording.equally_common(search, hard, errors)):
            yield Heading(f"{lead}Settings that are hard for both groups")
            yield Findings(apart)
    for (gap, name), shelves in galleries.items():
        if name is None:
            yield Heading("The images")
            yield Findings([f"{say.model(gap.model)}Behind {say.which(gap)}, drawn at random."])
            yield from shelves


def sensitivity(say: Reading) -> Iterator[Block]:
    """How much could have been missed, for the models whose selection was estimated."""
    models = dict.fromkeys(
        cause.model for cause in say.evidence.causes.members if cause.term == SELECTION
    )
    for model in models:
        table = say.evidence.decompositions.fitted[model].sensitivity().tidy(level=say.level)
        yield Table(f"Sensitivity to an unmeasured setting: {model}", table)
    if models:
        text = (
            "lower and upper allow for a setting that explains 3% of what is left of both the "
            "errors and the class. robustness_value is the share at which it could bring a term "
            "to zero."
        )
        yield Findings([text])


def diagnostics(evidence: Evidence) -> Iterator[Table]:
    """For each model, the diagnostics of both groups in every pair."""
    for model, result in evidence.decompositions.fitted.items():
        tables = {str(group): result[group].diagnostics for group in result}
        yield Table(model, pd.concat(tables, names=["comparison", "of"]).reset_index())
        if len(result.skipped):
            yield Table(f"{model}: groups that were not decomposed", result.skipped)
