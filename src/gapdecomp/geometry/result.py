"""The result of ``dispersion``, and the analyses that start from its table."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Axes, Seed
from gapdecomp.diagnostics import issue, warnings_in
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.geometry import mediations, regressions
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.regressions import BY_ATTRIBUTE, TWO_WAY, Across, Regression
from gapdecomp.geometry.study import Study
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.regression import COV_TYPES
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation import linear
from gapdecomp.mediation.result import Mediation, with_intervals
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dispersion(Inferred, Contrasted):
    """Within-group similarity by attribute. See ``dispersion``.

    ``tidy()`` and ``params`` are those of ``regress()``; ``nobs`` counts images.
    """

    _study: Study
    _contrast: Contrast
    _table: pd.DataFrame
    _skipped: pd.DataFrame

    def _across(self, cov_type: str | None, others: Sequence[str]) -> Across:
        errors = arguments.choice(cov_type or TWO_WAY, "cov_type", (TWO_WAY, *others))
        cautions = warnings_in(self.diagnosed)
        return Across(self.table, self._study, errors, self._contrast, self._facts, cautions)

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

    def regress(
        self, formula: str = "similarity_gap ~ typicality", cov_type: str | None = None
    ) -> Regression:
        """Least squares on the columns of ``table``.

        The default errors, ``"two_way"``, allow for the clusters (or images) that attributes share.
        ``"HC3"`` and the paper's ``"nonrobust"`` take the attributes to be independent.
        """
        return regressions.regress(self._across(cov_type, COV_TYPES), formula)

    def stacked(self, *, cov_type: str | None = None) -> Regression:
        """The floor regression under both centroids. An interaction is balanced minus pooled.

        ``cov_type="cluster"`` gives the paper's errors, which are by attribute alone.
        """
        return regressions.stacked(self._across(cov_type, [BY_ATTRIBUTE]))

    def tradeoff(self, *, cov_type: str | None = None) -> Regression:
        """Each group's change in floor under balancing, against typicality.

        ``cov_type="cluster"`` gives the paper's errors, which are by attribute alone.
        """
        return regressions.tradeoff(self._across(cov_type, [BY_ATTRIBUTE]))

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
        result = mediations.mediate(across, centroid, resample, resampling)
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
        result = mediations.erased(across, resample, resampling)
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
    ) -> mediations.Placebo:
        """Repeat the regressions with the groups shuffled between clusters (or images).

        Typicality keeps its real values. ``cov_type`` is as in ``regress``.
        """
        count = arguments.count(shuffles, "shuffles", low=2, high=limits.DRAWS)
        return mediations.placebo(self._across(cov_type, COV_TYPES), count, n_jobs, progress)

    def prototypes(self, k: int | Sequence[int] = (1, 2, 4), *, rng: Seed = 0) -> pd.DataFrame:
        """Held-out floors with k prototypes per attribute, from spherical k-means.

        Columns ``attribute, k, floor_focal, floor_reference, floor_gap``.
        """
        sizes = k if isinstance(k, Sequence) else [k]
        return self._study.prototypes([arguments.count(size, "k", low=1) for size in sizes])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the similarity gap against typicality, with the attributes named."""
        return self.regress().plot(ax)

    def _answer(self, level: float) -> list[str]:
        try:
            fit = self.regress()
        except IdentificationError as error:
            return [f"Nothing can be said of a trend across attributes. {error}"]
        reference, focal = self._contrast.labels
        low, high = fit.conf_int(level=level).loc["typicality"]
        gap = f"gap in how alike {focal} and {reference} images are"
        found = f"These data do not show that the {gap} follows typicality, nor rule it out."
        if low * high > 0:
            follows, more = ("follows", "more") if low > 0 else ("runs against", "less")
            of = f" of {focal}" if self._study.typicality is None else ""
            found = (
                f"The {gap} {follows} typicality: the more typical an attribute is{of}, the {more} "
                f"alike its {focal} images are, compared with its {reference} images."
            )
        slope, r2 = with_intervals(fit.estimates, level)["typicality"], fit.rsquared_adj
        return [found, f"Over {fit.nobs} attributes the slope is {slope}; adjusted R² is {r2:.2f}."]

    def _brief(self, level: float) -> list[Block]:
        heading = f"similarity_gap ~ typicality, {self._across(None, ()).errors}"
        with suppress(IdentificationError):
            return [Table(heading, self.tidy(level=level))]
        return [Table("", self._table[["attribute", "typicality", "similarity_gap"]])]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {"By attribute": self.table, "Skipped": self.skipped}
