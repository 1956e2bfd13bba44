"""The result of ``mediate``, and its figures."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation.linear import PROPORTION, Moderator, fit_steps, step_labels
from gapdecomp.mediation.system import Chain, System
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated
from gapdecomp.results.blocks import Block, Facts, Findings, Table

_ELBOWS = ("angle,angleA=90,angleB=0,rad=6", "angle,angleA=0,angleB=90,rad=6")


def with_intervals(estimates: Estimates, level: float, form: str = "+.3g") -> dict[str, str]:
    """Each term's estimate and interval, for a sentence."""
    each = zip(estimates.names, estimates.values, *estimates.intervals(level), strict=True)
    return {
        name: f"{value:{form}} ({100 * level:g}% interval {low:{form}} to {high:{form}})"
        for name, value, low, high in each
    }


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
    _system: System | None = None  # Baron and Kenny's equations, from which to fit the steps
    _steps: tuple[pd.DataFrame, Sequence[Estimates]] | None = None  # any that came with the fit
    _compared: Sequence[str] | None = None  # the values of x, if effects have two versions
    _logit: bool = False
    _moderator: Moderator | None = None
    _words: Chain | None = None  # for a dispersion's columns, which are not the user's own

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Baron and Kenny's regressions, each fitted alone: y on x; each mediator on x; y on both.

        The columns are those of ``tidy()``, with ``step`` and ``outcome``. ``cov_type`` may be
        ``"nonrobust"`` or ``"HC0"`` to ``"HC3"``; with clusters, errors are always clustered.

        They have no interaction. But with ``interaction=True`` or a logit, they are the slopes of
        the result's own models, under its errors. Where ``model`` is ``"logit"`` they are log-odds.
        """
        if self._steps is not None and cov_type in (None, self._cov_type):
            labels, fits = self._steps
        elif self._system is not None:
            labels = step_labels(self._chain)
            fits = fit_steps(self._system, cov_type or self._cov_type)
        elif self._moderator:
            raise GapDecompError("Baron and Kenny's steps and Sobel's test have no moderator.")
        else:
            raise GapDecompError("With an interaction or a logit, give cov_type to mediate itself.")
        slopes = pd.concat([fit.tidy(level=level) for fit in fits], ignore_index=True)
        return labels.join(slopes.drop(columns="term"))

    def sobel_tests(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Sobel's normal test of each indirect effect, with Aroian's and Goodman's variants.

        They are built from ``steps``, and so assume no interaction. Goodman's variance can be
        negative; its row is then left out.
        """
        if self._compared:
            raise GapDecompError(
                "Sobel's test is of a times b, which is not the indirect effect with an "
                "interaction or a logit. Read 'indirect' in tidy(), with bootstrap=0."
            )
        steps, each = self.steps(cov_type=cov_type).set_index("term"), self._chain.each
        a, of_a = steps.loc[each("a"), ["estimate", "std_error"]].to_numpy().T
        b, of_b = steps.loc[each("b"), ["estimate", "std_error"]].to_numpy().T
        variances = (a * of_b) ** 2 + (b * of_a) ** 2 + np.outer([0, 1, -1], (of_a * of_b) ** 2)
        terms, variances = tuple(np.repeat(each("indirect"), 3).tolist()), variances.T.ravel()
        table = Estimates(terms, np.repeat(a * b, 3), np.diag(variances)).tidy(level=level)
        table.insert(1, "test", ["sobel", "aroian", "goodman"] * len(a))
        return table[variances >= 0].reset_index(drop=True)

    @property
    def sobel(self) -> Any:
        """Sobel's test: a Series, or with several mediators a frame with a row for each."""
        table = self.sobel_tests().query("test == 'sobel'").drop(columns="test").set_index("term")
        return table.iloc[0] if len(table) == 1 else table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the path diagram; or the effects in each version, or at each moderator's value."""
        ax, table = plots.axes(ax), self.tidy().set_index("term")
        if by := self._moderator:
            values = [*((label,) for label in by.at), *by.pairs]
            effects = ["indirect", "direct", "total"]
            table = table.loc[[by.term(effect, *own) for own in values for effect in effects]]
            names = [f"{by.name} = " + " \N{MINUS SIGN} ".join(own) for own in values]
            plots.zero_line(ax)
            lines = np.arange(len(table)) // len(effects)
            plots.dodged(ax, table.assign(effect=effects * len(values)), "effect", lines, names)
        elif self._compared:
            colours = {"total": plots.GREEN, "direct": plots.BLUE, "indirect": plots.ORANGE}
            terms = [t for effect in colours for t in sorted(table.index) if t.startswith(effect)]
            labels = [self._versions.get(term, term) for term in terms]
            plots.forest(ax, table.loc[terms], labels, [colours.get(t, plots.GREY) for t in terms])
        else:
            return _path_diagram(ax, table, self._chain, self._contrast)
        return plots.label(ax, self._title, f"{self._effect}, with 95% interval")

    @property
    def _named(self) -> tuple[str, str, str]:
        """x, the mediators and y, as a sentence has them."""
        x, mediators, y = self._words or self._chain
        return x, " and ".join(mediators), f"the probability that {y} is 1" if self._logit else y

    @property
    def _effect(self) -> str:
        x, _, y = self._named
        if self._compared:
            return f"change in {y} as {x} goes from {self._compared[0]} to {self._compared[1]}"
        if self._contrast and not self._words:
            return f"gap in {y} ({self._contrast.gap})"
        return f"change per unit of {x} in {y}"

    @property
    def _versions(self) -> dict[str, str]:
        x, mediators, _ = self._chain
        held = mediators[0] if len(mediators) == 1 else "the mediators"
        out = {}
        for version, value in zip(("pure", "total"), self._compared or (), strict=False):
            out[f"direct_{version}"] = f"direct, with {held} as at {x} = {value}"
            out[f"indirect_{version}"] = f"indirect, at {x} = {value}"
        return out

    def _answer(self, level: float) -> list[str]:
        size, (_, through, _) = with_intervals(self._estimates, level), self._named
        if by := self._moderator:
            return [
                f"Of the {self._effect}, {self._estimates[by.term('indirect', one)]:+.3g} runs "
                f"through {through} where {by.name} is {one}, and "
                f"{self._estimates[by.term('indirect', other)]:+.3g} where it is {other}. The "
                f"difference, which tests moderation, is {size[by.term('indirect', one, other)]}."
                for one, other in by.pairs
            ]
        return [
            f"The {self._effect} is {size['total']}, net of any covariates.",
            f"Of that, {size['indirect']} runs through {through}: the indirect effect. The rest, "
            f"{size['direct']}, is the direct effect.",
        ]

    def _brief(self, level: float) -> list[Block]:
        table, (x, through, y) = self.tidy(level=level), self._named
        average = ", as the average of its two versions" * bool(self._compared)
        meanings = {
            "a": f"the effect of {x} on {through}",
            "b": f"the effect of {through} on {y}",
            **self._versions,
            "direct": f"the part that does not run through {through}{average}",
            "indirect": f"the part that does{average}",
            PROPORTION: "indirect / total",
        }
        shown = {re.split(r"\W", term)[0] for term in table["term"]}
        glossary = Facts("", {term: text for term, text in meanings.items() if term in shown})
        causal = f"These are causal only if nothing unmeasured affects two of: {x}; {through}; {y}."
        by = self._moderator
        also = [f"Nor may {x} affect {by.name}."] if by else _doubt(table.set_index("term"))
        return [Table("", table), glossary, Findings([causal, *also])]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        if self._moderator:
            return {}
        if self._compared:
            return {"The models' slopes": self.steps(level=level)}
        steps, tests = self.steps(level=level), self.sobel_tests(level=level)
        return {"Baron and Kenny's steps": steps, "Sobel tests": tests}


def _doubt(terms: pd.DataFrame) -> list[str]:
    """Why the proportion mediated cannot be read as a share, if it cannot."""
    if PROPORTION not in terms.index:
        return ["The total effect is zero, so there is no proportion mediated."]
    if terms["conf_low"]["total"] <= 0 <= terms["conf_high"]["total"]:
        return [f"{PROPORTION} is unstable, as the total may be zero: do not interpret it."]
    if not 0 <= terms["estimate"][PROPORTION] <= 1:
        return [f"{PROPORTION} is no share here: the two effects have opposite signs."]
    withheld = f"{PROPORTION} has no standard error: the total changes sign in a draw."
    return [withheld] if np.isnan(terms["std_error"][PROPORTION]) else []


def _path_diagram(ax: Axes, table: pd.DataFrame, chain: Chain, groups: Contrast | None) -> Axes:
    """``table`` has the estimates and their intervals by term, and ``groups`` their direction."""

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
    direction = f"; gaps are {groups.gap}" if groups else ""
    return plots.label(ax, f"{heading} (95% intervals{direction})")


def _node(ax: Axes, name: str, at: tuple[float, float]) -> Any:
    box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": plots.BLUE}
    return ax.text(*at, plots.wrapped(name, 20), ha="center", va="center", bbox=box, zorder=3)


def _arrow(
    ax: Axes, start: Any, end: Any, label: str, at: tuple[float, float], route: str = "arc3"
) -> None:
    ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
    style = {"arrowstyle": "-|>", "connectionstyle": route, "color": plots.GREY, **ends}
    ax.annotate("", end.get_position(), start.get_position(), arrowprops=style, zorder=2)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    ax.text(*at, label, ha="center", va="center", fontsize=8, bbox=box, zorder=5)
