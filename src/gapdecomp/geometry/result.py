"""The result of ``dispersion``, and the analyses that start from its table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import issue, warnings_in
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.geometry import mediations, placebo, regressions
from gapdecomp.geometry.across import BY_ATTRIBUTE, TWO_WAY, Across
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.regressions import Regression
from gapdecomp.geometry.study import Study, prototype_floors
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.regression import COV_TYPES
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation import linear
from gapdecomp.mediation.result import Mediation
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAPS = ["similarity_gap", "floor_gap_pooled", "floor_gap_balanced"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dispersion(Inferred, Contrasted):
    """Within-group similarity by attribute. See ``dispersion``.

    ``tidy()`` and ``params`` are those of ``regress()``; ``nobs`` counts images.
    """

    _study: Study
    _contrast: Contrast
    _table: pd.DataFrame
    _skipped: pd.DataFrame

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_jackknife", None)
        return state

    @cached_property
    def _jackknife(self) -> Jackknife:
        return Jackknife(self._study)

    def _across(self, cov_type: str | None, others: Sequence[str]) -> Across:
        errors = TWO_WAY if cov_type is None else cov_type
        arguments.choice(errors, "cov_type", (TWO_WAY, *others))
        cautions = warnings_in(self.diagnosed)
        return Across(self.table, self._jackknife, errors, self._contrast, self._facts, cautions)

    @property
    def table(self) -> pd.DataFrame:
        """One row per usable attribute: cell sizes, typicality, similarities and floors."""
        return self._table.copy()

    @property
    def skipped(self) -> pd.DataFrame:
        """The attributes left out, each with its reason."""
        return self._skipped.copy()

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``."""
        return self.regress().estimates

    @property
    def _labels(self) -> dict[str, str]:
        focal = self._contrast.labels[1]
        gap = self._contrast.gap
        labels = {"similarity_gap": f"similarity gap: {gap}", "typicality": "typicality"}
        if self._study.typicality is None:
            labels["typicality"] += f": P({focal} | attribute) \N{MINUS SIGN} P({focal})"
        return labels | {f"floor_gap_{c}": f"floor gap, {c}: {gap}" for c in CENTROIDS}

    def regress(
        self, formula: str = "similarity_gap ~ typicality", cov_type: str | None = None
    ) -> Regression:
        """Least squares on the columns of ``table``.

        The default errors, ``"two_way"``, allow for the clusters (or images) that attributes share.
        ``"HC3"`` and the paper's ``"nonrobust"`` take the attributes to be independent.
        """
        return regressions.regress(self._across(cov_type, COV_TYPES), formula, self._labels)

    def stacked(self, *, cov_type: str | None = None) -> Regression:
        """The floor regression under both centroids. An interaction is balanced minus pooled.

        ``cov_type="cluster"`` gives the paper's errors, which are by attribute alone.
        """
        return regressions.stacked(self._across(cov_type, [BY_ATTRIBUTE]))

    def tradeoff(self, *, cov_type: str | None = None) -> Regression:
        """Each group's change in floor under balancing, against typicality.

        ``cov_type="cluster"`` gives the paper's errors, which are by attribute alone.
        """
        across = self._across(cov_type, [BY_ATTRIBUTE])
        return regressions.tradeoff(across, self._labels["typicality"])

    def mediate(
        self,
        centroid: str = "pooled",
        bootstrap: int = 1000,
        resample: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> Mediation:
        """How much of typicality's effect on the floor gap runs through the similarity gap.

        ``centroid`` is ``"pooled"`` or ``"balanced"``. Intervals are percentiles of ``bootstrap``
        draws, or with 0 the delta method's. The draws come from the paths' two-way distribution,
        unless ``resample`` is ``"attributes"`` (the table's rows, as in the paper) or ``"images"``
        (which rebuilds the table). ``cov_type``, as in ``regress``, serves ``steps()`` and
        ``bootstrap=0``; any but ``"two_way"`` makes ``resample="attributes"`` the default. The
        equations are Baron and Kenny's, and two results' ``estimates`` can be subtracted.
        """
        arguments.choice(centroid, "centroid", CENTROIDS)
        across = self._across(cov_type, linear.COV_TYPES)
        resampling = Bootstrap.read(bootstrap, "percentile", 0, n_jobs, progress)
        result = mediations.mediate(across, centroid, _scheme(resample, across), resampling)
        issue(new for new in result.diagnosed if new not in across.warnings)
        return result

    def erased(
        self,
        bootstrap: int = 1000,
        resample: str | None = None,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> mediations.ErasedShares:
        """The share of the direct and of the indirect effect that balancing removes.

        Each is 1 - balanced / pooled, and may lie outside [0, 1]. The draws are those of
        ``mediate`` with the same arguments. Give at most one of ``resample`` and ``cov_type``.
        """
        across = self._across(cov_type, linear.COV_TYPES)
        if resample and cov_type:
            raise GapDecompError("erased() takes resample or cov_type: each chooses the draws.")
        resampling = Bootstrap.read(bootstrap, "percentile", 0, n_jobs, progress)
        result = mediations.erased(across, _scheme(resample, across), resampling)
        issue(new for new in result.diagnosed if new not in across.warnings)
        return result

    def placebo(
        self,
        shuffles: int = 200,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str | None = None,
        progress: bool = False,
    ) -> placebo.Placebo:
        """Repeat the regressions with the groups shuffled between clusters (or images).

        Typicality keeps its real values. ``cov_type`` is as in ``regress``.
        """
        count = arguments.count(shuffles, "shuffles", low=2, high=limits.DRAWS)
        across = self._across(cov_type, COV_TYPES)
        return placebo.run(across, count, n_jobs, progress)

    def prototypes(self, k: int | Sequence[int] = (1, 2, 4), *, rng: Seed = 0) -> pd.DataFrame:
        """Held-out floors with k prototypes per attribute, from spherical k-means.

        Columns ``attribute, k, floor_focal, floor_reference, floor_gap``.
        """
        sizes = [
            arguments.count(size, "k", low=1) for size in (k if isinstance(k, Sequence) else [k])
        ]
        return prototype_floors(self._study, sizes)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the similarity gap against typicality, with the attributes named."""
        return self.regress().plot(ax)

    def _brief(self, level: float) -> list[Block]:
        try:
            fit = self.regress()
        except IdentificationError as error:
            shown = self._table[["attribute", "typicality", *_GAPS]]
            return [Table(f"No regression. {error}", shown)]
        reference, focal = self._contrast.labels
        meaning = (
            f"A positive slope means that the more typical an attribute is of {focal}, the more "
            f"alike its {focal} images are, compared with its {reference} images. Adjusted R² is "
            f"{fit.rsquared_adj:.3f}."
        )
        errors = self._across(None, ()).errors
        return [
            Table(f"similarity_gap ~ typicality, {errors}", fit.tidy(level=level)),
            Findings([meaning]),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = [Table("By attribute", self.table)]
        if len(self._skipped):
            tables.append(Table("Skipped", self.skipped))
        return tables


def _scheme(resample: str | None, across: Across) -> str | None:
    """What to resample; None for draws from the two-way distribution."""
    if resample is None:
        return None if across.cov_type == TWO_WAY else "attributes"
    return arguments.choice(resample, "resample", list(mediations.SCHEMES))
