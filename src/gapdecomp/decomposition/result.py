"""The result of ``decompose``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition import figures, wording
from gapdecomp.decomposition.drivers import shortened
from gapdecomp.decomposition.estimands import FOCAL, PER_GROUP, REFERENCE
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.sample import Names
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Inferred
from gapdecomp.results.blocks import Block, Figure, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "waterfall", "overlap")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Decomposition(Inferred):
    """A gap split into baseline, prevalence, effect and selection. See ``decompose``.

    The views return data frames; those with errors have the columns of ``tidy()``.
    """

    _fit: Fit

    @classmethod
    def _from_format_1(cls, fields: dict[str, Any]) -> dict[str, Any]:
        """That format has each part of the fit as a field, and nothing for each row."""
        fit = Fit(
            names=fields.pop("_names"),
            terms=fields.pop("_estimates").names,
            estimates=fields.pop("_all"),
            nobs=fields["nobs"],
            models=fields["_facts"]["Models"],
            inference=fields["_facts"]["Inference"],
            diagnostics=fields.pop("_diagnostics"),
            drivers=fields.pop("_drivers"),
            treated=fields.pop("_treated"),
            treated_outcome=fields.pop("_treated_outcome"),
        )
        return {**fields, "_fit": fit}

    @property
    def fit(self) -> Fit:
        """What other analyses build on. Only its ``predictions()`` is public."""
        return self._fit

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``. Those of two results can be subtracted and stacked."""
        return self._fit.estimates.select(self._fit.terms)

    @property
    def _names(self) -> Names:
        return self._fit.names

    @property
    def focal(self) -> Any:
        """The focal group's level. Every gap is focal minus reference."""
        return self._names.contrast.focal

    @property
    def reference(self) -> Any:
        """The reference group's level."""
        return self._names.contrast.reference

    def _view(self, terms: dict[str, str], level: float, **labels: list[Any]) -> pd.DataFrame:
        table = self._fit.estimates.select(terms).tidy(level=level)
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
        terms = {f"{name}:{side}": name for name in PER_GROUP for side in (FOCAL, REFERENCE, "gap")}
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
        subtypes = [""] * len(terms)
        groups = ["difference"] * len(terms)
        for name in ("share", "recall"):
            for k, kind in enumerate(self._names.kinds):
                for g in (FOCAL, REFERENCE):
                    key = f"{name}:{k}:{g}"
                    if np.isfinite(self._fit.estimates[key]):
                        terms[key] = name
                        subtypes.append(kind)
                        groups.append(self._names.contrast.labels[g])
        return self._view(terms, level, subtype=subtypes, group=groups)

    def drivers(self) -> pd.DataFrame:
        """Each covariate's part in each group's Cov(D, effect), largest difference first.

        ``estimate`` is focal minus reference, and sums to the unconditional selection component.
        The parts come from a linear model and have no errors; ``(remainder)`` is what it misses.
        """
        if self._fit.drivers is None:
            raise GapDecompError(
                "drivers() attributes selection to covariates, and there are none."
            )
        return self._fit.drivers.copy()

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Per group: cell sizes, the models' fit, clipping, effective sample sizes and balance."""
        return self._fit.diagnostics.table.copy()

    def balance(self) -> pd.DataFrame:
        """Treated minus untreated covariate means in SDs, before and after inverse weighting."""
        return self._fit.diagnostics.balance.copy()

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the ``"components"``, the ``"waterfall"`` of interventions, or the ``"overlap"``."""
        arguments.choice(kind, "kind", PLOTS)
        if kind == "waterfall":
            return figures.waterfall(plots.axes(ax), self.interventions(), self._names)
        if kind == "overlap":
            return figures.overlap(plots.axes(ax), self._fit.diagnostics.histograms, self._names)
        return figures.components(plots.axes(ax), self.tidy(), self._names)

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        return [
            Table("", table),
            Findings(wording.explain(table, self._names, self._fit.estimates)),
        ]

    def _figures(self) -> list[Figure]:
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in PLOTS]

    def _details(self, level: float) -> list[Table]:
        tables = [
            Table("Interventions", self.interventions(level=level)),
            Table("By group", self.by_group(level=level)),
            Table("Among the treated", self.among_treated(level=level)),
        ]
        if self._names.kinds:
            tables.append(Table("By subtype", self.by_subtype(level=level)))
        if self._fit.drivers is not None:
            tables.append(Table("Drivers of selection", shortened(self._fit.drivers)))
        diagnostics = self.diagnostics.astype(object).T.rename_axis("(measure)").reset_index()
        return [*tables, Table("Diagnostics", diagnostics)]
