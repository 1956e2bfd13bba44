"""The result of ``Decomposition.sensitivity``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.sensitivity.analysis import Yardstick
from gapdecomp.decomposition.sensitivity.bounds import (
    AVERAGE_EFFECTS,
    LOWER,
    SIDES,
    UPPER,
    Bound,
    Scenario,
)
from gapdecomp.diagnostics import Diagnostics, notes_in
from gapdecomp.errors import GapDecompError
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BENCHMARKS = ["covariate", "term", "group", "cf_y", "cf_d", "rho", "change", "lower", "upper"]
_POINTS = 201
_MARGIN = 4  # points of that grid too near its corners for a label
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
    _scenario: Scenario
    _bounds: dict[str, Bound]
    _yardsticks: tuple[Yardstick, ...]

    @classmethod
    def of(
        cls,
        fit: Fit,
        title: str,
        scenario: Scenario,
        bounds: dict[str, Bound],
        yardsticks: tuple[Yardstick, ...],
        diagnosed: Diagnostics,
    ) -> Sensitivity:
        """For a fit, and its decomposition's ``title``."""
        how = fit.facts["Inference"]
        if (draws := fit.estimates.draws) is not None:
            how = (
                f"standard errors from {len(draws):,} bootstrap draws for the estimates, and "
                "influence functions for the bias"
            )
            how += f"; clustered by {fit.names.cluster}" if fit.names.cluster else ""
        strength = f"cf_y = {scenario.cf_y:g}, cf_d = {scenario.cf_d:g}, rho = {scenario.rho:g}"
        return cls(
            nobs=fit.nobs,
            _title=f"Sensitivity of the {title[:1].lower()}{title[1:]}",
            _facts=fit.facts | {"Inference": f"{how}; one-sided at each end", "Scenario": strength},
            diagnosed=diagnosed,
            _names=fit.names,
            _scenario=scenario,
            _bounds=bounds,
            _yardsticks=yardsticks,
        )

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each component. The total is not affected, and has none.

        ``lower`` and ``upper`` are the bounds on each ``term``'s ``estimate``, and ``conf_low`` and
        ``conf_high`` their one-sided limits. ``robustness_value`` is the ``cf_y = cf_d`` at which a
        bound reaches zero, and ``robustness_value_conf`` that at which a limit does; 1 means that
        none does.
        """
        return self._table(self._components, level).drop(columns="group")

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """The bounds on each group's average effect of the class."""
        if not self._has_groups:
            raise GapDecompError(
                f"by_group() bounds the average effect of one class, and {self._names.treatment} "
                "has several. Decompose one class against the rest."
            )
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
            ends = [self._bounds[own.term].end(side, strength) for side in (LOWER, UPPER)]
            labels = self._labels(own.term).values()
            rows.append([own.covariate, *labels, own.cf_y, own.cf_d, own.rho, own.change, *ends])
        return pd.DataFrame(rows, columns=_BENCHMARKS)

    @property
    def statement(self) -> str:
        """A sentence to quote: selection's bounds, 95% limits and robustness values."""
        return self._statement(0.95)

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw the contours of a ``term``'s bound nearer to zero, and any benchmarks."""
        arguments.choice(term, "term", self._components)
        if isinstance(ax, str):
            raise GapDecompError(f"The first argument is an Axes. Did you mean term={ax!r}?")
        return _contours(
            plots.axes(ax), term, self._bounds[term], self._scenario, self._measured(term)
        )

    @property
    def _contrast(self) -> Contrast:
        return self._names.contrast

    @property
    def _components(self) -> list[str]:
        return [term for term in self._bounds if term not in AVERAGE_EFFECTS]

    @property
    def _has_groups(self) -> bool:
        return AVERAGE_EFFECTS.keys() <= self._bounds.keys()

    def _measured(self, term: str) -> list[Yardstick]:
        return [own for own in self._yardsticks if own.term == term]

    def _labels(self, term: str) -> dict[str, Any]:
        if term in AVERAGE_EFFECTS:
            group = self._names.contrast.labels[AVERAGE_EFFECTS[term]]
            return {"term": "average_effect", "group": group}
        return {"term": term, "group": "difference"}

    def _table(self, terms: list[str], level: float) -> pd.DataFrame:
        arguments.number(level, "level", 0.5, 1)
        strength = self._scenario.strength
        rows = []
        for term in terms:
            bound = self._bounds[term]
            rows.append(
                {
                    **self._labels(term),
                    "estimate": bound.estimate,
                    "lower": bound.end(LOWER, strength),
                    "upper": bound.end(UPPER, strength),
                    "conf_low": bound.end(LOWER, strength, level),
                    "conf_high": bound.end(UPPER, strength, level),
                    "robustness_value": bound.robustness(self._scenario.rho),
                    "robustness_value_conf": bound.robustness(self._scenario.rho, level),
                }
            )
        return pd.DataFrame(rows)

    def _statement(self, level: float) -> str:
        return _statement(self._bounds["selection"], self._scenario, self._names, level)

    def _brief(self, level: float) -> list[Block]:
        blocks: list[Block] = [Table("", self.tidy(level=level))]
        sentences = [self._statement(level)]
        if self._yardsticks:
            blocks.append(Table("Benchmarks", self.benchmarks))
        for own in self._measured("selection"):
            sentences.append(_compared(own, self._bounds["selection"], self._scenario.rho))
        general = [_OF_BENCHMARKS, *_LIMITS] if self._yardsticks else _LIMITS
        said = notes_in(self.diagnosed)
        return [*blocks, Findings(sentences + [text for text in general if text not in said])]

    def _details(self, level: float) -> list[Table]:
        tables = [Table("By group", self.by_group(level=level))] if self._has_groups else []
        return tables + ([Table("Benchmarks", self.benchmarks)] if self._yardsticks else [])


def _statement(bound: Bound, scenario: Scenario, names: Names, level: float) -> str:
    """Selection's bounds and robustness values, in one sentence."""
    lower, upper = (bound.end(side, scenario.strength) for side in SIDES)
    low, high = (bound.end(side, scenario.strength, level) for side in SIDES)
    aligned = "" if abs(scenario.rho) == 1 else f", with |rho| = {abs(scenario.rho):g}"
    return (
        f"An unmeasured setting that accounted for up to {_percent(scenario.cf_y)} of the residual "
        f"variance of {names.outcome} and {_percent(scenario.cf_d)} of the mean square of the "
        f"inverse weights for {names.treatment} in each group{aligned} could move selection from "
        f"{bound.estimate:.3g} to between {lower:.3g} and {upper:.3g} (one-sided "
        f"{100 * level:g}% limits {low:.3g} and {high:.3g}){_robustness(bound, scenario, level)}."
    )


def _robustness(bound: Bound, scenario: Scenario, level: float) -> str:
    point = bound.robustness(scenario.rho)
    limit = bound.robustness(scenario.rho, level)
    if point == 0:
        return ""
    if point == 1:
        text = "; no such setting could bring selection to zero"
    else:
        text = f"; it would need {_percent(point)} of both to bring selection to zero"
    if limit == 0:
        return f"{text}, though the limits include zero with no such setting at all"
    if limit < 1:
        return f"{text}, and at {_percent(limit)} of both the limits would include zero"
    return text


def _percent(share: float) -> str:
    return f"{np.format_float_positional(100 * share, 3, fractional=False, trim='-')}%"


def _compared(yardstick: Yardstick, bound: Bound, rho: float) -> str:
    """What a setting as strong as a measured one could do to selection."""
    strength = Scenario(yardstick.cf_y, yardstick.cf_d, rho).strength
    lower, upper = (bound.end(side, strength) for side in SIDES)
    reach = f"between {lower:.3g} and {upper:.3g}" if np.isfinite(lower) else "at all"
    return (
        f"Leaving out {yardstick.covariate} changes selection by {yardstick.change:+.3g}. Another "
        f"setting as strong (cf_y = {yardstick.cf_y:.2g}, cf_d = {yardstick.cf_d:.2g}) could put "
        f"it anywhere {reach}."
    )


def _contours(
    ax: Axes, term: str, bound: Bound, scenario: Scenario, yardsticks: Sequence[Yardstick]
) -> Axes:
    """The bound that moves towards zero, over every cf_d and cf_y near those that are marked."""
    robustness = bound.robustness(scenario.rho)
    crosses = 0 < robustness < 1
    marks: list[Scenario | Yardstick] = [scenario, *yardsticks]
    shown = [_LEAST_SPAN, robustness if crosses else 0]
    width = min(1, 1.4 * max(*shown, *(mark.cf_d for mark in marks)))
    height = min(1, 1.4 * max(*shown, *(mark.cf_y for mark in marks)))
    steps = np.linspace(0, 1, _POINTS) ** 2  # the contours crowd along the axes
    cf_d, cf_y = np.meshgrid(min(width, 0.999) * steps, height * steps)
    values = bound.ends(bound.towards_zero, abs(scenario.rho) * np.sqrt(cf_y * cf_d / (1 - cf_d)))
    _lines(ax, cf_d, cf_y, values, zero=crosses)

    style: dict[str, Any] = {"zorder": 3, "clip_on": False}
    if crosses:
        ax.plot([], [], color=plots.RED, linewidth=2, label="bound is zero")
        text = f"robustness value ({robustness:.2g})"
        ax.plot(robustness, robustness, "o", color=plots.RED, label=text, **style)
    text = f"scenario ({bound.end(bound.towards_zero, scenario.strength):.3g})"
    ax.plot(scenario.cf_d, scenario.cf_y, "D", color=plots.BLUE, label=text, **style)
    ax.set(xlim=(-0.02 * width, width), ylim=(-0.05 * height, height))
    if yardsticks:
        x = [own.cf_d for own in yardsticks]
        y = [own.cf_y for own in yardsticks]
        ax.plot(x, y, "^", color=plots.ORANGE, label="measured covariate", **style)
        plots.name_points(ax, x, y, [own.covariate for own in yardsticks])
    ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=4, fontsize=8)
    side = "Lower" if bound.towards_zero == LOWER else "Upper"
    return plots.label(
        ax,
        f"{side} bound of {term} (estimate {bound.estimate:.3g}), at |rho| = {abs(scenario.rho):g}",
        "cf_d: share of the inverse weights' mean square",
        "cf_y: share of the residual variance",
    )


def _lines(ax: Axes, cf_d: Array, cf_y: Array, values: Array, *, zero: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    if np.ptp(values) == 0:
        text = "The bound is the same at every strength."
        ax.text(0.5, 0.9, text, transform=ax.transAxes, ha="center", color=plots.GREY)
        return
    # The bound runs off to infinity as cf_d nears 1, so that edge must not choose the levels.
    moderate = values[cf_d <= 0.9]
    levels = np.asarray(MaxNLocator(8).tick_values(moderate.min(), moderate.max()))
    levels = levels[np.abs(levels) > 1e-9 * np.ptp(levels)]
    lines = ax.contour(cf_d, cf_y, values, levels, colors="0.6", linewidths=0.8, linestyles="-")
    # They lie furthest apart along the diagonal.
    along = np.diagonal(values)
    crossed = levels[(levels > along.min()) & (levels < along.max())]
    at = [np.abs(along - level).argmin() for level in crossed]
    places = [(cf_d[i, i], cf_y[i, i]) for i in at if _MARGIN < i < _POINTS - _MARGIN]
    if places:
        ax.clabel(lines, fmt="%.3g", fontsize=8, colors=plots.GREY, manual=places)
    if zero:
        ax.contour(cf_d, cf_y, values, [0], colors=plots.RED, linewidths=2)
