"""The contours of a bound."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.sensitivity.benchmarks import Yardstick
from gapdecomp.decomposition.sensitivity.bounds import LOWER, Bound, Scenario
from gapdecomp.results import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS = 201
_MARGIN = 4  # points of that grid too near its corners for a label
_LEAST_SPAN = 0.05


def contours(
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
