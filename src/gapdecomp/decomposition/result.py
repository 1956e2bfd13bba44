"""The result of ``decompose``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition import figures, wording
from gapdecomp.decomposition.diagnostics import Diagnostics
from gapdecomp.decomposition.estimands import PER_GROUP
from gapdecomp.decomposition.sample import Names
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "waterfall", "overlap")
_SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Estimated):
    """A gap split into baseline, prevalence, effect and selection. See ``decompose``.

    The views return data frames; those with errors have the columns of ``tidy()``.
    """

    _names: Names
    _all: Estimates
    _diagnostics: Diagnostics
    _drivers: pd.DataFrame | None
    _treated: pd.DataFrame
    _treated_outcome: Array

    @property
    def focal(self) -> Any:
        """The focal group's level. Every gap is focal minus reference."""
        return self._names.contrast.focal

    @property
    def reference(self) -> Any:
        """The reference group's level."""
        return self._names.contrast.reference

    def _view(self, terms: dict[str, str], level: float, **labels: list[Any]) -> pd.DataFrame:
        table = self._all.select(terms).tidy(level)
        for position, (name, values) in enumerate(labels.items(), start=1):
            table.insert(position, name, values)
        return table

    def interventions(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap left after each step in turn; the classifier itself is held fixed.

        ``random_assignment`` assigns the class at random within each group, ``equal_prevalence``
        then gives the reference group the focal group's prevalence, and under ``no_class`` nobody
        has it. In a conditional decomposition the first two act within levels of the conditions.
        """
        last = "effect + distribution" if self._names.conditions else "effect"
        steps = {
            "total": "observed",
            "randomised": "random_assignment",
            "equalised": "equal_prevalence",
            "baseline": "no_class",
        }
        return self._view(steps, level, removes=["", "selection", "prevalence", last])

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's mean outcome, untreated mean, prevalence, average effect and Cov(D, effect).

        The last row is the Jackson reduction: how much of the gap goes if the reference group
        draws its treatments at random from the focal group's.
        """
        reference, focal = self._names.contrast.labels
        terms = {f"{name}:{side}": name for name in PER_GROUP for side in (1, 0, "gap")}
        groups = [focal, reference, "difference"] * len(PER_GROUP) + ["difference"]
        return self._view({**terms, "jackson_reduction": "jackson_reduction"}, level, group=groups)

    def among_treated(self, *, level: float = 0.95) -> pd.DataFrame:
        """The gap among rows that have the class (the recall gap): effect plus selection."""
        return self._view(
            {f"treated:{name}": name for name in ("total", "effect", "selection")}, level
        )

    def by_subtype(self, *, level: float = 0.95) -> pd.DataFrame:
        """The recall gap as composition plus within, then each subtype's share and recall.

        This is Kitagawa's symmetric decomposition, and is descriptive. A subtype that one group
        lacks has no recall row for that group, and counts wholly as composition.
        """
        if not self._names.kinds:
            raise GapDecompError(
                "by_subtype() needs the kinds of the class: pass subtypes= to decompose."
            )
        terms = {
            "treated:total": "total",
            "kinds:composition": "composition",
            "kinds:within": "within",
        }
        subtypes, groups = [""] * 3, ["difference"] * 3
        for name in ("share", "recall"):
            for k, kind in enumerate(self._names.kinds):
                for g in (1, 0):
                    if np.isfinite(self._all.select([key := f"{name}:{k}:{g}"]).values[0]):
                        terms[key] = name
                        subtypes.append(kind)
                        groups.append(self._names.contrast.labels[g])
        return self._view(terms, level, subtype=subtypes, group=groups)

    def drivers(self) -> pd.DataFrame:
        """Each covariate's part in each group's Cov(D, effect), largest difference first.

        ``estimate`` is focal minus reference, and sums to the unconditional selection component.
        The parts come from a linear model and have no errors; ``(remainder)`` is what it misses.
        """
        if self._drivers is None:
            raise GapDecompError(
                "drivers() attributes selection to covariates, and there are none."
            )
        return self._drivers.copy()

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Per group: cell sizes, the models' fit, clipping, effective sample sizes and balance."""
        return self._diagnostics.table.copy()

    def balance(self) -> pd.DataFrame:
        """Treated minus untreated covariate means in SDs, before and after inverse weighting."""
        return self._diagnostics.balance.copy()

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the ``"components"``, the ``"waterfall"`` of interventions, or the ``"overlap"``."""
        arguments.choice(kind, "kind", PLOTS)
        if kind == "waterfall":
            return figures.waterfall(plots.axes(ax), self.interventions(), self._names)
        if kind == "overlap":
            return figures.overlap(plots.axes(ax), self._diagnostics.histograms, self._names)
        return figures.components(plots.axes(ax), self.tidy(), self._names)

    def _sentences(self, level: float) -> list[str]:
        reference, focal = self._all.select(["prevalence:0", "prevalence:1"]).values
        return wording.explain(self.tidy(level=level), self._names, (reference, focal))

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        tables = {
            "Interventions": self.interventions(level=level),
            "By group": self.by_group(level=level),
            "Among the treated": self.among_treated(level=level),
        }
        if self._names.kinds:
            tables["By subtype"] = self.by_subtype(level=level)
        if (drivers := self._drivers) is not None:
            if len(drivers) > _SHOWN + 2:
                rest = drivers.iloc[_SHOWN:-1]
                others = pd.DataFrame(
                    [{"term": f"({len(rest):,} others)", **rest.iloc[:, 1:].sum()}]
                )
                drivers = pd.concat([drivers.head(_SHOWN), others, drivers.tail(1)])
            tables["Drivers of selection"] = drivers
        diagnostics = self.diagnostics.astype(object).T
        tables["Diagnostics"] = diagnostics.rename_axis("(measure)").reset_index()
        return tables

    def _figures(self) -> dict[str, Callable[[Any], Any]]:
        return {kind: partial(self.plot, kind=kind) for kind in PLOTS}
