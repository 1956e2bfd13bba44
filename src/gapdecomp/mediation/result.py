"""The result of ``mediate``, and its figures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.mediation.linear import PROPORTION, LinearModel, StepSlopes
from gapdecomp.mediation.moderated import Moderator
from gapdecomp.mediation.natural import Change
from gapdecomp.mediation.system import Chain, System
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
_ELBOWS = ("angle,angleA=90,angleB=0,rad=6", "angle,angleA=0,angleB=90,rad=6")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mediation(Estimated):
    """An effect split into its direct and indirect parts. ``mediate`` returns it.

    The terms are ``a`` (x on the mediator), ``b`` (the mediator on y, at x's second value or its
    mean), ``direct``, ``indirect``, ``total`` and ``proportion_mediated``. Several mediators each
    have an ``a[m]``, ``b[m]`` and ``indirect[m]``.

    With ``interaction=True`` or a logit there is no ``b``. ``direct_pure`` and ``indirect_pure``
    hold the other path at x's first value, and ``direct_total`` and ``indirect_total`` at its
    second. ``direct`` and ``indirect`` are their averages.
    """

    _chain: Chain
    _cov_type: str
    _system: System | None = None  # linear equations, from which to fit the steps
    _steps: StepSlopes | None = None  # if those under the result's own errors came with its fit
    _change: Change | None = None  # what natural effects compare
    _logit: bool = False

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Baron and Kenny's regressions, each fitted alone: y on x; each mediator on x; y on both.

        The columns are those of ``tidy()``, with ``step`` and ``outcome``. ``cov_type`` may be
        ``"nonrobust"`` or ``"HC0"`` to ``"HC3"``; with clusters, errors are always clustered.

        They have no interaction. But with ``interaction=True`` or a logit, they are the slopes of
        the result's own models, under its errors. Where ``model`` is ``"logit"`` they are log-odds.
        """
        if self._steps is not None and cov_type in (None, self._cov_type):
            return self._steps.tidy(level)
        if self._system is None:
            raise GapDecompError("With an interaction or a logit, give cov_type to mediate itself.")
        return LinearModel(self._chain, self._system).steps(cov_type or self._cov_type).tidy(level)

    def sobel_tests(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Sobel's normal test of each indirect effect, with Aroian's and Goodman's variants.

        They are built from ``steps``, and so assume no interaction. Goodman's variance can be
        negative; its row is then left out.
        """
        if self._change is not None:
            raise GapDecompError(
                "Sobel's test is of a times b, which is not the indirect effect with an "
                "interaction or a logit. Read 'indirect' in tidy(); bootstrap=0 gives it a normal "
                "test."
            )
        steps = self.steps(cov_type=cov_type).set_index("term")
        each = self._chain.each
        tables = []
        for term, first, second in zip(each("indirect"), each("a"), each("b"), strict=True):
            a, b = steps.loc[first], steps.loc[second]
            first_order = (a.estimate * b.std_error) ** 2 + (b.estimate * a.std_error) ** 2
            for test, sign in (("sobel", 0), ("aroian", 1), ("goodman", -1)):
                variance = first_order + sign * (a.std_error * b.std_error) ** 2
                if variance >= 0:
                    product = np.array([a.estimate * b.estimate])
                    table = Estimates((term,), product, np.array([[variance]])).tidy(level=level)
                    table.insert(1, "test", test)
                    tables.append(table)
        return pd.concat(tables, ignore_index=True)

    @property
    def sobel(self) -> Any:
        """Sobel's test: a Series, or with several mediators a frame with a row for each."""
        table = self.sobel_tests().query("test == 'sobel'").drop(columns="test").set_index("term")
        return table.iloc[0] if len(table) == 1 else table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the path diagram, or the natural effects, with 95% intervals."""
        ax = plots.axes(ax)
        table = self.tidy().set_index("term")
        if self._change is not None:
            return _natural_effects(ax, table, self._chain, self._change, self._measured)
        gap = None if self._contrast is None else self._contrast.gap
        return _path_diagram(ax, table, self._chain, gap)

    @property
    def _measured(self) -> str:
        return f"the probability that {self._chain.y} is 1" if self._logit else self._chain.y

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        terms = table.set_index("term")
        x, through, y = self._chain.x, ", ".join(self._chain.mediators), self._chain.y
        sentences = [
            *self._sizes(x, through, terms["estimate"].map("{:+.3g}".format)),
            f"These are causal only if nothing unmeasured affects two of {x}, {through} and {y}.",
        ]
        if PROPORTION not in terms.index:
            sentences.append("The total effect is zero, so there is no proportion mediated.")
        elif terms["conf_low"]["total"] <= 0 <= terms["conf_high"]["total"]:
            sentences.append(
                "The total's interval includes zero, so proportion_mediated is unstable: do not "
                "interpret it."
            )
        elif np.isnan(terms["std_error"][PROPORTION]):
            sentences.append(
                f"{PROPORTION} has no standard error: the total changes sign in a draw."
            )
        return [Table("", table), Findings(sentences)]

    def _sizes(self, x: str, through: str, size: pd.Series) -> list[str]:
        y = self._measured
        parts = f"{size['indirect']} through {through} and {size['direct']} directly."
        if self._change is None and self._contrast is not None:
            gap = f"The gap in {y} ({self._contrast.gap})"
            return [f"{gap}, net of any covariates, is {size['total']}: {parts}"]
        if self._change is None:
            return [f"One unit of {x} goes with a change of {size['total']} in {y}: {parts}"]
        start, end = self._change.labels
        return [
            f"As {x} goes {self._change}, {y} changes by {size['total']}: {parts} Each part is the "
            "average of its pure and its total version.",
            f"Moving only {through} changes it by {size['indirect_pure']} if {x} stays at {start} "
            f"(indirect_pure), and by {size['indirect_total']} if at {end} (indirect_total).",
            f"Moving only {x} changes it by {size['direct_pure']} with {through} as at {start} "
            f"(direct_pure), and by {size['direct_total']} as at {end} (direct_total).",
        ]

    def _details(self, level: float) -> list[Table]:
        if self._change is not None:
            return [Table("The models' slopes", self.steps(level=level))]
        return [
            Table("Baron and Kenny's steps", self.steps(level=level)),
            Table("Sobel tests", self.sobel_tests(level=level)),
        ]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModeratedMediation(Mediation):
    """The terms of ``Mediation`` at each value of a moderator, and their differences."""

    _moderator: Moderator

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Refused: Baron and Kenny's regressions have no moderator."""
        raise GapDecompError("Baron and Kenny's steps and Sobel's test have no moderator.")

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the effects at each value of the moderator, and their differences."""
        ax, by = plots.axes(ax), self._moderator
        values = [*((label,) for label in by.at), *by.pairs]
        effects = ["indirect", "direct", "total"]
        terms = [by.term(effect, *own) for own in values for effect in effects]
        table = self.tidy().set_index("term").loc[terms].assign(effect=effects * len(values))
        names = [f"{by.name} = " + " \N{MINUS SIGN} ".join(own) for own in values]
        plots.zero_line(ax)
        plots.dodged(ax, table, "effect", np.arange(len(terms)) // len(effects), names)
        per = f"one unit of {self._chain.x}" if self._contrast is None else self._contrast.gap
        return plots.label(ax, self._title, f"change in {self._chain.y} ({per}), with 95% interval")

    def _brief(self, level: float) -> list[Block]:
        table, by, chain = self.tidy(level=level), self._moderator, self._chain
        terms, through = table.set_index("term"), ", ".join(chain.mediators)
        sentences = []
        for pair in by.pairs:
            one, other = (terms["estimate"][by.term("indirect", label)] for label in pair)
            change = terms.loc[by.term("indirect", *pair)]
            sentences.append(
                f"The effect through {through} is {one:+.3g} where {by.name} is {pair[0]}, and "
                f"{other:+.3g} where it is {pair[1]}: a difference of {change.estimate:+.3g} "
                f"({change.conf_low:+.3g} to {change.conf_high:+.3g}), which is the test of "
                "moderated mediation."
            )
        sentences.append(
            f"These are causal only if nothing unmeasured affects two of {chain.x}, {through} and "
            f"{chain.y}, and {chain.x} does not affect {by.name}."
        )
        return [Table("", table), Findings(sentences)]

    def _details(self, level: float) -> list[Table]:
        return []


def _path_diagram(ax: Axes, table: pd.DataFrame, chain: Chain, gap: str | None) -> Axes:
    """``table`` has the estimates and their intervals by term, and ``gap`` is their direction."""

    def text(term: str, name: str) -> str:
        row = table.loc[term]
        return f"{name} = {row.estimate:.3g}\n[{row.conf_low:.3g}, {row.conf_high:.3g}]"

    mediators = chain.mediators
    plots.heighten(ax, 0.8 * len(mediators))
    cause = _node(ax, chain.x, (0.12, 0.1))
    outcome = _node(ax, chain.y, (0.88, 0.1))
    _arrow(ax, cause, outcome, text("direct", "direct"), (0.5, 0.1))
    several = len(mediators) > 1  # straight arrows would then cross the labels
    for i, mediator in enumerate(mediators):
        height = 0.1 + 0.8 * (i + 1) / len(mediators)
        middle = _node(ax, mediator, (0.5, height))
        across, up = (0.25, height) if several else (0.31, 0.5)
        into, out = _ELBOWS if several else ("arc3", "arc3")
        _arrow(ax, cause, middle, text(chain.each("a")[i], "a"), (across, up), into)
        _arrow(ax, middle, outcome, text(chain.each("b")[i], "b"), (1 - across, up), out)
    ax.set_axis_off()
    heading = ";  ".join(text(term, term).replace("\n", " ") for term in ("indirect", "total"))
    direction = f"; gaps are {gap}" if gap else ""
    return plots.label(ax, f"{heading} (95% intervals{direction})")


def _natural_effects(
    ax: Axes, table: pd.DataFrame, chain: Chain, change: Change, measured: str
) -> Axes:
    """Each average effect, above its pure and total versions in grey."""
    x, mediators = chain.x, chain.mediators
    start, end = (f"{x} = {label}" for label in change.labels)
    held = mediators[0] if len(mediators) == 1 else "mediators"
    lines = [
        ("total", "Total effect", plots.GREEN),
        ("direct", "Direct, average", plots.BLUE),
        ("direct_pure", f"with {held} as at {start}", plots.GREY),
        ("direct_total", f"with {held} as at {end}", plots.GREY),
        ("indirect", "Indirect, average", plots.ORANGE),
        ("indirect_pure", f"at {start}", plots.GREY),
        ("indirect_total", f"at {end}", plots.GREY),
    ]
    for mediator in mediators:
        if (term := f"indirect[{mediator}]") in table.index:
            lines.append((term, f"average through {mediator}", plots.ORANGE))
    terms, labels, colours = map(list, zip(*lines, strict=True))
    plots.forest(ax, table.loc[terms], labels, colours)
    for term, label in zip(terms, ax.get_yticklabels(), strict=True):
        if term in ("total", "direct", "indirect"):
            label.set_fontweight("bold")
    through = ", ".join(mediators) if len(mediators) <= 3 else f"{len(mediators)} mediators"
    title = f"Effects of {x}, {change}, through {through}"
    return plots.label(ax, title, f"change in {measured}, with 95% interval")


def _node(ax: Axes, name: str, at: tuple[float, float]) -> Any:
    box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": plots.BLUE}
    return ax.text(*at, plots.wrapped(name, 20), ha="center", va="center", bbox=box, zorder=3)


def _arrow(
    ax: Axes, start: Any, end: Any, label: str, at: tuple[float, float], route: str = "arc3"
) -> None:
    style = {
        "arrowstyle": "-|>",
        "connectionstyle": route,
        "color": plots.GREY,
        "patchA": start.get_bbox_patch(),
        "patchB": end.get_bbox_patch(),
    }
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=2)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(*at, label, ha="center", va="center", fontsize=8, bbox=box, zorder=5)
