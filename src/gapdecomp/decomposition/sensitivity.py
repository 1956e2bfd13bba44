"""The results of ``Decomposition.sensitivity``: to an unmeasured setting, and to wrong groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.decomposition import bounds
from gapdecomp.decomposition.bounds import AVERAGE_EFFECTS, SIDES, Bias, Bound, Scenario, Yardstick
from gapdecomp.decomposition.estimator import share_under
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.guesses import MOST_ERROR, Unmixing
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.score import UNTREATED
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, note, notes_in
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.jobs import check_jobs
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

_BOUNDS = ["estimate", "lower", "upper", "conf_low", "conf_high"]
_ROBUSTNESS = ["robustness_value", "robustness_value_conf"]
_BENCHMARKS = ["covariate", "term", "group", "cf_y", "cf_d", "rho", "change", "lower", "upper"]
_NO_SETTING = Scenario(0, 0, 1)
_POINTS = 201
_LEAST_SPAN = 0.05
_LIMITS = (
    "The bounds are what a setting of that strength could do, not evidence that there is none "
    "stronger: the data cannot say how strong it is. They say nothing of covariates that the class "
    "itself changes, of wrong labels or of wrong models. The total is not affected, and the "
    "components cannot all be at their lower, or their upper, bounds at once.",
    "conf_low and conf_high are each one-sided, so with no unmeasured setting they are narrower "
    "than the decomposition's own interval.",
)
_OF_BENCHMARKS = (
    "A benchmark's strength is itself an estimate, and is only what the covariate adds to the "
    "others. Its bounds use the scenario's rho, not its own."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sensitivity(Result, Contrasted):
    """How far an unmeasured setting could move a component. See ``Decomposition.sensitivity``."""

    _names: Names
    _scenario: Scenario = _NO_SETTING
    _bounds: dict[str, Bound] = field(default_factory=dict)
    _yardsticks: tuple[Yardstick, ...] = ()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``lower`` and ``upper`` bound each ``term``, within one-sided confidence limits.

        ``robustness_value`` is the ``cf_y = cf_d`` at which a bound reaches zero, and
        ``robustness_value_conf`` that at which a limit does; 1 means that none does.
        """
        return self._table(self._terms, level).drop(columns="group")

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """The bounds on each group's average effect of the class."""
        if not AVERAGE_EFFECTS.keys() <= self._bounds.keys():
            raise GapDecompError("by_group() needs a single class, and no group_error.")
        return self._table(list(AVERAGE_EFFECTS), level)

    @property
    def benchmarks(self) -> pd.DataFrame:
        """The strength of each covariate in ``benchmark=``, for each term and average effect.

        ``cf_y``, ``cf_d`` and ``rho`` are as in DoubleML's ``sensitivity_benchmark``; a component
        has the larger of its groups' shares. ``change`` is the term without the covariate minus
        the term with it. ``lower`` and ``upper`` are the bounds at those shares and the scenario's
        ``rho``.
        """
        rows = []
        for own in self._yardsticks:
            strength = Scenario(own.cf_y, own.cf_d, self._scenario.rho).strength
            ends = [self._bounds[own.term].end(side, strength) for side in SIDES]
            labels = own.covariate, *self._labels(own.term)
            rows.append([*labels, own.cf_y, own.cf_d, own.rho, own.change, *ends])
        return pd.DataFrame(rows, columns=_BENCHMARKS)

    @property
    def statement(self) -> str:
        """What to quote: the verdict, the bounds, their 95% limits, and the robustness values."""
        return self._answer(0.95)[0]

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw the contours of a ``term``'s bound nearer to zero, and any benchmarks."""
        arguments.choice(term, "term", self._terms)
        if isinstance(ax, str):
            raise GapDecompError(f"The first argument is an Axes. Did you mean term={ax!r}?")
        measured = [own for own in self._yardsticks if own.term == term]
        return _contours(plots.axes(ax), term, self._bounds[term], self._scenario, measured)

    @property
    def _contrast(self) -> Contrast:
        return self._names.contrast

    @property
    def _terms(self) -> list[str]:
        return [term for term in self._bounds if term not in AVERAGE_EFFECTS]

    def _labels(self, term: str) -> tuple[str, str]:
        if term in AVERAGE_EFFECTS:
            return "average_effect", self._contrast.labels[AVERAGE_EFFECTS[term]]
        return term, "difference"

    def _table(self, terms: list[str], level: float) -> pd.DataFrame:
        levels = (None, arguments.number(level, "level", 0.5, 1))
        rows = [[*self._labels(term), *self._row(term, levels)] for term in terms]
        return pd.DataFrame(rows, columns=["term", "group", *_BOUNDS, *_ROBUSTNESS])

    def _row(self, term: str, levels: Sequence[float | None]) -> list[float]:
        bound, scenario = self._bounds[term], self._scenario
        ends = [bound.end(side, scenario.strength, at) for at, side in product(levels, SIDES)]
        return [bound.estimate, *ends, *(bound.robustness(scenario.rho, at) for at in levels)]

    def _answer(self, level: float) -> list[str]:
        scenario, names = self._scenario, self._names
        row = self._table(["selection"], level).iloc[0]
        aligned = "" if abs(scenario.rho) == 1 else f", with |rho| = {abs(scenario.rho):g}"
        verdict = "An unmeasured setting of the stated strength could explain selection away."
        if row.conf_low * row.conf_high > 0:
            verdict = "Selection survives an unmeasured setting of the stated strength."
        elif row.robustness_value_conf == 0:
            verdict = "Selection is not shown, with or without an unmeasured setting."
        found = [
            f"{verdict} A setting that accounted for up to {_percent(scenario.cf_y)} of the "
            f"residual variance of {names.outcome} and {_percent(scenario.cf_d)} of the mean "
            f"square of the inverse weights for {names.treatment} in each group{aligned} could "
            f"move selection {_moved(row, level, '{} of both', 1)}."
        ]
        for _, own in self.benchmarks.query("term == 'selection'").iterrows():
            ends = f"between {own.lower:.3g} and {own.upper:.3g}"
            found.append(
                f"Leaving out {own.covariate} changes selection by {own.change:+.3g}. Another "
                f"setting as strong (cf_y = {own.cf_y:.2g}, cf_d = {own.cf_d:.2g}) could put it "
                f"anywhere {ends if own.upper < np.inf else 'at all'}."
            )
        return found

    def _brief(self, level: float) -> list[Block]:
        said, measured = notes_in(self.diagnosed), bool(self._yardsticks)
        general = [text for text in [_OF_BENCHMARKS] * measured + [*_LIMITS] if text not in said]
        tables = [Table("Benchmarks", self.benchmarks)] if measured else []
        return [Table("", self.tidy(level=level)), *tables, Findings(general)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        has_groups = AVERAGE_EFFECTS.keys() <= self._bounds.keys()
        tables = {"By group": self.by_group(level=level)} if has_groups else {}
        return tables | {"Benchmarks": self.benchmarks}


def to_confounding(
    fit: Fit, title: str, known: Diagnostics, strength: Any, benchmark: Any, n_jobs: int | None
) -> Sensitivity:
    check_jobs(n_jobs)
    cf_y, cf_d, rho = strength
    rho = arguments.number(rho, "rho", -1, 1, closed=True)
    scenario = Scenario(share_under(cf_y, "cf_y", 1), share_under(cf_d, "cf_d", 1), rho)
    arguments.refuse({"sensitivity()": fit.names.conditions}, "conditional_on")
    terms = (*fit.terms[1:], *(() if fit.names.classes else AVERAGE_EFFECTS))
    # An arm that is constant in the rows at hand need not be so for the rows that are not in it.
    bias = Bias(terms, fit.table.cells.arms, (UNTREATED,) * fit.untreated_was_set, fit.binary)
    means, found = bounds.bias_means(fit.table, fit.names, bias.fixed)
    derived = means.derive(bias.define, jackknife=fit.table.keys.clusters is not None)
    by_term = {term: Bound.of(term, fit.estimates, derived) for term in terms}
    yardsticks, misfits = bounds.benchmarks(fit, bias, means, benchmark, n_jobs)
    how = fit.facts["Inference"]
    if (draws := fit.estimates.draws) is not None:
        how = f"errors from {len(draws):,} bootstrap draws, and analytic ones for the bias"
        how += f"; {units}" if (units := fit.table.rows.clustered_by) else ""
    stated = f"cf_y = {scenario.cf_y:g}, cf_d = {scenario.cf_d:g}, rho = {rho:g}"
    return Sensitivity(
        nobs=fit.nobs,
        _title=titled("Sensitivity", title),
        _facts=fit.facts | {"Inference": f"{how}; one-sided at each end", "Scenario": stated},
        diagnosed=distinct(known, found, misfits, _notes(fit, by_term, scenario, yardsticks)),
        _names=fit.names,
        _scenario=scenario,
        _bounds=by_term,
        _yardsticks=yardsticks,
    )


def titled(what: str, title: str) -> str:
    return f"{what} of the {title[:1].lower()}{title[1:]}"


def _notes(
    fit: Fit, by_term: dict[str, Bound], scenario: Scenario, yardsticks: Sequence[Yardstick]
) -> Iterator[Diagnostic]:
    if by_term["selection"].estimate == by_term["selection"].error == 0:
        wording = "selection is zero by assumption here. Its bounds show how much could be hidden."
        yield note("selection_assumed", wording)
    if fit.table.constant and not fit.untreated_was_set:
        wording = (
            "{outcome} never varies without the class, but the bounds allow that it might in other "
            "rows. If it is fixed by definition, set untreated_outcome in decompose."
        )
        yield note("constant_arm", wording, outcome=fit.names.outcome)
    if any(bound.is_cut(scenario.strength) for bound in by_term.values()):
        yield note("bounds_cut", "Some bounds stop at what a 0/1 outcome allows.")
    if not fit.table.kept.all():
        yield note("trimmed", "Every bound describes the rows left after trimming.")
    if strong := list(dict.fromkeys(own.covariate for own in yardsticks if own.cf_d == 1)):
        wording = "cf_d is 1 for {strong}: the formula sets no limit on another such setting."
        yield note("benchmark_unbounded", wording, strong=strong)


def _moved(row: Any, level: float, strength: str, never: float) -> str:
    point, limit = (strength.format(_percent(row[name])) for name in _ROBUSTNESS)
    text = (
        f"from {row.estimate:.3g} to between {row.lower:.3g} and {row.upper:.3g} (one-sided "
        f"{100 * level:g}% limits {row.conf_low:.3g} and {row.conf_high:.3g})"
    )
    if row.robustness_value == 0:
        return text
    need = "none could" if row.robustness_value == never else f"it would need {point} to"
    text += f"; {need} bring that to zero"
    if row.robustness_value_conf == 0:
        return f"{text}, though the limits include zero with none at all"
    reached = f", and at {limit} the limits would include zero"
    return text + reached if row.robustness_value_conf < never else text


def _percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 3, fractional=False, trim='-')}%"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GuessBounds(Sensitivity):
    """How far wrong or missing groups could move each term, the total and the ``recall_gap``.

    A robustness value is the ``group_error`` that would undo the finding; 0.5 if none would.
    """

    _unmixing: Unmixing
    _error: float

    def plot(self, ax: Axes | None = None) -> Axes:  # type: ignore[override]
        """Draw the bounds, within their 95% limits."""
        return draw_bounds(plots.axes(ax), self.tidy(), "term", self._contrast.gap)

    @property
    def _terms(self) -> list[str]:
        return self._unmixing.terms

    def _row(self, term: str, levels: Sequence[float | None]) -> list[float]:
        own = self._unmixing
        ends = [own.bound(term, side, self._error, at) for at, side in product(levels, SIDES)]
        return [own.given[f"fit: {term}"], *ends, *(own.robustness(term, at) for at in levels)]

    def _answer(self, level: float) -> list[str]:
        treatment = self._names.treatment
        named = {"total": "the gap", "recall_gap": f"the gap among rows with {treatment}"}
        return [
            f"Wrong or missing groups could move {named[row.term]} "
            f"{_moved(row, level, 'a group_error of {}', 0.5)}."
            for _, row in self._table(list(named), level).iterrows()
        ]

    def _brief(self, level: float) -> list[Block]:
        limits = (
            "The bounds take the errors to fall where they do most harm, and to be unrelated to "
            "the covariates within a cell of class and outcome. With annotations, those of the "
            "components are approximate, and with image features there are none. A checked sample "
            "(checked=) gives far narrower intervals for them all."
        )
        return [Table("", self.tidy(level=level)), Findings([limits])]


def to_wrong_groups(fit: Fit, title: str, known: Diagnostics, error: float) -> GuessBounds:
    error = arguments.number(error, "group_error", 0, MOST_ERROR, closed=True)
    scenario = f"up to {_percent(error)} of either true group guessed wrongly, for any outcome"
    if count := 0 if fit.table.ungrouped is None else fit.table.ungrouped.shape[1]:
        scenario += f", and the {count:,} rows with no group in either"
    return GuessBounds(
        nobs=fit.nobs,
        _title=titled("Sensitivity to wrong groups", title),
        _facts=fit.facts | {"Scenario": scenario},
        diagnosed=known,
        _names=fit.names,
        _unmixing=Unmixing.of(fit),
        _error=error,
    )


def draw_bounds(ax: Axes, table: pd.DataFrame, line: str, axis: str) -> Axes:
    plots.forest(ax, table, table[line])
    ax.hlines(range(len(table)), table["lower"], table["upper"], plots.BLUE, linewidth=6, alpha=0.4)
    return plots.label(ax, "Bounds (thick), and the 95% limits of each (thin)", axis)


def _contours(
    ax: Axes, term: str, bound: Bound, scenario: Scenario, yardsticks: Sequence[Yardstick]
) -> Axes:
    """The bound that moves towards zero, over every cf_d and cf_y near those that are marked."""
    from matplotlib.ticker import MaxNLocator

    side, robustness = bound.towards_zero, bound.robustness(scenario.rho)
    crosses = 0 < robustness < 1
    marks = np.array([(scenario.cf_d, scenario.cf_y), *((y.cf_d, y.cf_y) for y in yardsticks)])
    furthest = marks.max(axis=0, initial=max(_LEAST_SPAN, robustness * crosses))
    width, height = np.minimum(1.4 * furthest, 1)
    steps = np.linspace(0, 1, _POINTS) ** 2  # the contours crowd along the axes
    cf_d, cf_y = np.meshgrid(min(width, 0.999) * steps, height * steps)
    values = bound.end(side, abs(scenario.rho) * np.sqrt(cf_y * cf_d / (1 - cf_d)))
    if np.ptp(values) == 0:
        text = "The bound is the same at every strength."
        ax.text(0.5, 0.9, text, transform=ax.transAxes, ha="center", color=plots.GREY)
    else:
        # Lines lie furthest apart along the diagonal, so they are chosen and labelled there.
        along = np.diag(values)[np.diag(cf_d) <= 0.9]
        levels = np.asarray(MaxNLocator(8).tick_values(along.min(), along.max()))
        levels = levels[1:-1][np.abs(levels[1:-1]) > 1e-9 * np.ptp(levels)]
        lines = ax.contour(cf_d, cf_y, values, levels, colors="0.6", linewidths=0.8, linestyles="-")
        at = np.abs(along - levels[:, None]).argmin(axis=1)
        ax.clabel(lines, fmt="%.3g", fontsize=8, manual=np.c_[cf_d[at, at], cf_y[at, at]])
    style: dict[str, Any] = {"zorder": 3, "clip_on": False}
    if crosses:
        ax.contour(cf_d, cf_y, values, [0], colors=plots.RED, linewidths=2)
        text = f"bound is zero; robustness value {robustness:.2g}"
        ax.plot(robustness, robustness, "o-", color=plots.RED, label=text, **style)
    text = f"scenario ({bound.end(side, scenario.strength):.3g})"
    ax.plot(*marks[0], "D", color=plots.BLUE, label=text, **style)
    ax.set(xlim=(-0.02 * width, width), ylim=(-0.05 * height, height))
    if yardsticks:
        x, y = marks[1:].T
        ax.plot(x, y, "^", color=plots.ORANGE, label="measured covariate", **style)
        plots.name_points(ax, x, y, [own.covariate for own in yardsticks])
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, fontsize=8)
    end = "Lower" if side < 0 else "Upper"
    title = f"{end} bound of {term} (estimate {bound.estimate:.3g}); |rho| = {abs(scenario.rho):g}"
    across = "cf_d: share of the inverse weights' mean square"
    return plots.label(ax, title, across, "cf_y: share of the residual variance")
