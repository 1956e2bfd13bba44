"""The result of ``dispersion``, and the analyses that start from its table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Seed
from gapdecomp.errors import GapDecompError, IdentificationError, Remarks
from gapdecomp.geometry import mediations, placebo, regressions
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.prototypes import prototype_floors
from gapdecomp.geometry.regressions import Regression
from gapdecomp.geometry.study import Study
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import batches, gather
from gapdecomp.inference.moments import as_matrix
from gapdecomp.inference.seeds import root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation.fit import COV_TYPES, with_draws
from gapdecomp.mediation.result import Mediation
from gapdecomp.results.base import Estimated, Inferred, inference_fact
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GEOMETRY = (
    "Part of the mediation is geometry: b > 0, and balancing erasing the direct effect but not the "
    "indirect one, are expected of any data. The empirical finding is the slope a."
)
_GAPS = ["similarity_gap", "floor_gap_pooled", "floor_gap_balanced"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dispersion(Inferred):
    """Within-group similarity by attribute. See ``dispersion``.

    ``tidy()`` and ``params`` are those of ``regress()``; ``nobs`` counts images.
    """

    _study: Study
    _contrast: Contrast
    _table: pd.DataFrame
    _skipped: pd.DataFrame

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
        self, formula: str = "similarity_gap ~ typicality", cov_type: str = "HC3"
    ) -> Regression:
        """Least squares on ``table``. ``cov_type="nonrobust"`` gives classical errors."""
        return regressions.regress(self.table, formula, cov_type, self._facts, self._labels)

    def stacked(self) -> Regression:
        """The floor regression under both centroids, with interactions, clustered by attribute."""
        return regressions.stacked(self._table, self._facts)

    def tradeoff(self) -> Regression:
        """Each group's change in floor under balancing, against typicality; see its ``table``."""
        return regressions.tradeoff(
            self._table, self._facts, self._contrast.labels, self._labels["typicality"]
        )

    def mediate(
        self,
        centroid: str = "pooled",
        bootstrap: int = 1000,
        resample: str = "attributes",
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str = "HC3",
        progress: bool = False,
    ) -> Mediation:
        """How much of typicality's effect on the floor gap runs through the similarity gap.

        ``resample`` is ``"attributes"``, or ``"images"`` to redraw images (or clusters) and rebuild
        the table. Intervals are percentile; ``cov_type`` serves ``steps()`` and ``bootstrap=0``.
        """
        arguments.choice(centroid, "centroid", CENTROIDS)
        arguments.choice(resample, "resample", list(mediations.SCHEMES))
        arguments.choice(cov_type, "cov_type", COV_TYPES)
        resampling = Bootstrap.read(bootstrap, "percentile", rng, n_jobs, progress)
        remarks = Remarks([_GEOMETRY])
        fit = mediations.path_fit(self._table, centroid, cov_type)
        # Attributes share images, so they are not rows by which results could be combined.
        estimates = fit.analytic().without_rows()
        if resampling.draws:
            drawn = mediations.draw(self._study, self._table, resample, resampling, remarks)
            own = {term: drawn[centroid, term] for term in estimates.names}
            estimates = with_draws(estimates, own, "percentile", remarks)
        how = inference_fact(
            estimates, f"delta method ({cov_type})", f"bootstrap of {resample}", None
        )
        remarks.emit()
        return fit.result(estimates, self._facts | {"Inference": how}, remarks)

    def erased(
        self,
        bootstrap: int = 1000,
        resample: str = "attributes",
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        progress: bool = False,
    ) -> Estimated:
        """The share of the direct and of the indirect effect that balancing removes.

        Each is 1 - balanced / pooled, and may lie outside [0, 1].
        """
        arguments.choice(resample, "resample", list(mediations.SCHEMES))
        mediations.path_fit(self._table, "pooled", "HC3")  # refuses a table that is too small
        resampling = Bootstrap.read(bootstrap, "percentile", rng, n_jobs, progress)
        if not resampling.draws:
            raise GapDecompError("erased() has no analytic errors; set bootstrap, say to 1000.")
        remarks = Remarks([_GEOMETRY])
        drawn = mediations.draw(self._study, self._table, resample, resampling, remarks)
        shares = mediations.erased_shares(mediations.both_mediations(self._table))
        estimates = Estimates(tuple(shares), as_matrix(shares)[0], np.empty(0))
        estimates = estimates.with_draws(as_matrix(mediations.erased_shares(drawn)), "percentile")
        for name in ("direct", "indirect"):
            pooled = drawn["pooled", name]
            estimates = estimates.as_ratio(f"{name}_share", pooled, remarks)
            if np.prod(np.quantile(pooled, [0.025, 0.975])) <= 0:
                remarks.note(
                    f"The pooled {name} effect's 95% interval includes zero, so {name}_share is "
                    "unstable."
                )
        remarks.emit()
        return Estimated(
            nobs=len(self._table),
            _title="Shares of the effects erased by a balanced centroid",
            _facts=self._facts
            | {"Inference": inference_fact(estimates, "", f"bootstrap of {resample}", None)},
            _remarks=remarks,
            _estimates=estimates,
        )

    def placebo(
        self,
        shuffles: int = 200,
        rng: Seed = 0,
        n_jobs: int | None = None,
        *,
        cov_type: str = "HC3",
        progress: bool = False,
    ) -> placebo.Placebo:
        """Repeat the regressions with groups shuffled within each attribute."""
        count = arguments.count(shuffles, "shuffles", low=2, high=limits.DRAWS)
        observed, _ = placebo.estimates_and_p_values(self._table, cov_type)
        work = placebo.Shuffles(self._study, root_seed(rng), cov_type)
        values = np.concatenate(
            gather(work, batches(count), n_jobs, label="shuffles", progress=progress)
        )
        good = np.isfinite(values).all(axis=(1, 2))
        return placebo.Placebo(
            nobs=len(self._table),
            _title="Placebo: groups shuffled within each attribute",
            _facts=self._facts
            | {"Shuffles": f"{good.sum():,} usable of {count:,}; {cov_type} tests"},
            _remarks=Remarks(),
            _observed=observed,
            _shuffled=values[good],
        )

    def prototypes(self, k: int | Sequence[int] = (1, 2, 4), *, rng: Seed = 0) -> pd.DataFrame:
        """Held-out floors with k prototypes per attribute, from spherical k-means."""
        sizes = [
            arguments.count(size, "k", low=1) for size in (k if isinstance(k, Sequence) else [k])
        ]
        return prototype_floors(self._study, sizes, root_seed(rng))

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
        return [
            Table("similarity_gap ~ typicality, HC3 errors", fit.tidy(level=level)),
            Findings([meaning, _GEOMETRY]),
        ]

    def _details(self, level: float) -> list[Table]:
        tables = [Table("By attribute", self.table)]
        if len(self._skipped):
            tables.append(Table("Skipped", self.skipped))
        return tables
