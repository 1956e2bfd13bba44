"""The result of ``mediate``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.regression import least_squares
from gapdecomp.mediation.system import System
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Mediation(Estimated):
    """An effect split into its direct and indirect parts. See ``mediate``."""

    _system: System
    _x: str
    _y: str
    _mediators: tuple[str, ...]
    _cov_type: str

    def _suffix(self, mediator: str) -> str:
        return f"[{mediator}]" if len(self._mediators) > 1 else ""

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Baron and Kenny's regressions, each fitted alone: y on x; each mediator on x; y on both.

        ``cov_type`` is one of statsmodels' (``"nonrobust"``, ``"HC3"``, ...); it defaults to the
        result's own. With clusters the errors are clustered.
        """
        system, suffixes = self._system, [self._suffix(m) for m in self._mediators]
        *first, last = system.equations
        plan = [(1, self._y, (last[0], system.x + 1), ["total"])]
        plan += [
            (2, m, e, [f"a{s}"]) for m, e, s in zip(self._mediators, first, suffixes, strict=True)
        ]
        plan.append((3, self._y, last, ["direct", *(f"b{s}" for s in suffixes)]))
        tables = []
        for step, outcome, (column, width), terms in plan:
            fit, _ = least_squares(
                system.matrix[:, column],
                system.matrix[:, :width],
                [""] * system.x + terms,
                cov_type or self._cov_type,
                weights=system.weights,
                clusters=system.clusters,
            )
            table = fit.select(terms).tidy(level)
            table.insert(1, "step", step)
            table.insert(2, "outcome", outcome)
            tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def sobel_tests(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Sobel's normal test of each indirect effect, with Aroian's and Goodman's variants.

        Goodman's variance can be negative; its row is then left out.
        """
        steps, tables = self.steps(cov_type=cov_type).set_index("term"), []
        for mediator in self._mediators:
            (a, error_a), (b, error_b) = (
                steps.loc[path + self._suffix(mediator), ["estimate", "std_error"]] for path in "ab"
            )
            for test, sign in (("sobel", 0), ("aroian", 1), ("goodman", -1)):
                variance = (a * error_b) ** 2 + (b * error_a) ** 2 + sign * (error_a * error_b) ** 2
                if variance >= 0:
                    term = ("indirect" + self._suffix(mediator),)
                    tables.append(
                        Estimates(term, np.array([a * b]), np.array([[variance]])).tidy(level)
                    )
                    tables[-1].insert(1, "test", test)
        return pd.concat(tables, ignore_index=True)

    @property
    def sobel(self) -> Any:
        """Sobel's test: a Series, or with several mediators a frame with a row for each."""
        table = self.sobel_tests().query("test == 'sobel'").drop(columns="test").set_index("term")
        return table.iloc[0] if len(table) == 1 else table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the path diagram, with 95% intervals."""
        ax, table = plots.axes(ax), self.tidy().set_index("term")

        def text(term: str, name: str) -> str:
            row = table.loc[term]
            return f"{name} = {row.estimate:.3g}\n[{row.conf_low:.3g}, {row.conf_high:.3g}]"

        def node(name: str, at: tuple[float, float]) -> Any:
            box = {"boxstyle": "round,pad=0.5", "facecolor": "white", "edgecolor": plots.BLUE}
            return ax.text(*at, plots.plain(name), ha="center", va="center", bbox=box, zorder=3)

        def arrow(start: Any, end: Any, label: str, along: float = 0.5) -> None:
            style = {
                "arrowstyle": "-|>",
                "color": plots.GREY,
                "patchA": start.get_bbox_patch(),
                "patchB": end.get_bbox_patch(),
            }
            a, b = np.array(start.get_position()), np.array(end.get_position())
            ax.annotate("", tuple(b), tuple(a), arrowprops=style, zorder=4)
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            x, y = a + along * (b - a)
            ax.text(x, y, label, ha="center", va="center", fontsize=8, bbox=box, zorder=5)

        x, y = node(self._x, (0.13, 0.1)), node(self._y, (0.87, 0.1))
        arrow(x, y, text("direct", "direct"))
        for i, mediator in enumerate(self._mediators, start=1):
            middle = node(mediator, (0.5, 0.1 + 0.8 * i / len(self._mediators)))
            arrow(x, middle, text("a" + self._suffix(mediator), "a"), 0.55)
            arrow(middle, y, text("b" + self._suffix(mediator), "b"), 0.45)
        ax.set_axis_off()
        heading = ";  ".join(text(term, term).replace("\n", " ") for term in ("indirect", "total"))
        return plots.label(ax, f"{heading} (95% intervals)")

    def _sentences(self, level: float) -> list[str]:
        table, through = self.tidy(level=level).set_index("term"), ", ".join(self._mediators)
        total, indirect, direct = table.loc[["total", "indirect", "direct"], "estimate"]
        sentences = [
            f"One unit of {self._x} goes with a change of {total:+.3g} in {self._y}: "
            f"{indirect:+.3g} through {through} and {direct:+.3g} directly.",
            f"These are causal only if nothing unmeasured affects two of {self._x}, {through} and "
            f"{self._y}.",
        ]
        if "proportion_mediated" not in table.index:
            sentences.append("The total effect is zero, so there is no proportion mediated.")
        elif table.loc["total", "conf_low"] <= 0 <= table.loc["total", "conf_high"]:
            sentences.append(
                "The total's interval includes zero, so proportion_mediated is unstable: do not "
                "interpret it."
            )
        return sentences

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {
            "Baron and Kenny's steps": self.steps(level=level),
            "Sobel tests": self.sobel_tests(level=level),
        }
