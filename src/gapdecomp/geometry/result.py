"""The result of ``dispersion``, and the analyses that start from its table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.errors import GapDecompError, IdentificationError, Remarks
from gapdecomp.geometry import placebo, regressions
from gapdecomp.geometry.prototypes import prototype_floors
from gapdecomp.geometry.regressions import Regression
from gapdecomp.geometry.study import (
    CENTROIDS,
    VARIABLES,
    OverAttributes,
    OverImages,
    Study,
    both_mediations,
)
from gapdecomp.inference.bootstrap import Resampler, check_options, replicate
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import batches, gather
from gapdecomp.inference.seeds import root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.mediation.api import mediate
from gapdecomp.mediation.result import Mediation
from gapdecomp.results.base import Estimated, Inferred, inference_fact

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GEOMETRY = (
    "Part of the mediation is geometry: b > 0, and balancing erasing the direct effect but not the "
    "indirect one, are expected of any data. The empirical finding is the slope a."
)
_SCHEMES = {
    "attributes": (
        "Resampling attributes asks what other attributes would show. It is approximate, because "
        "attributes share images."
    ),
    "images": (
        "Resampling images asks what other images of these attributes would show. It is "
        "approximate, because a resample has fewer distinct images."
    ),
}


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
    def _main(self) -> Estimates:
        return self.regress()._main

    @property
    def _labels(self) -> dict[str, str]:
        focal = self._contrast.labels[1]
        gap, computed = self._contrast.gap, self._study.typicality is None
        return {
            "typicality": f"typicality: P({focal} | attribute) \N{MINUS SIGN} P({focal})"
            if computed
            else "typicality",
            "similarity_gap": f"similarity gap: {gap}",
            **{f"floor_gap_{c}": f"floor gap, {c}: {gap}" for c in CENTROIDS},
        }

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

    def _draws(
        self,
        draws: int,
        resample: str,
        rng: Seed,
        n_jobs: int | None,
        progress: bool,
        remarks: Remarks,
    ) -> Array:
        """Both centroids' mediations, on the same replicates."""
        study = self._study
        statistic: Any
        if resample == "attributes":
            statistic, resampler = (
                OverAttributes(self._table[VARIABLES].to_numpy()),
                Resampler(len(self._table)),
            )
        elif not study.images.held_out:
            raise GapDecompError(
                "resample='images' needs floors='held_out': an image's copies would pull an "
                "in-sample centroid toward it."
            )
        else:
            statistic, resampler = (
                OverImages(study),
                Resampler(len(study.group), study.images.clusters, study.group),
            )
        remarks.note(_SCHEMES[resample])
        cause = "too few distinct attributes, or a cell with fewer than two clusters"
        return replicate(
            statistic,
            resampler,
            draws,
            root_seed(rng),
            remarks,
            required=5,
            cause=cause,
            n_jobs=n_jobs,
            progress=progress,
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
        at = 6 * CENTROIDS.index(arguments.choice(centroid, "centroid", CENTROIDS))
        arguments.choice(resample, "resample", list(_SCHEMES))
        regressions.require_attributes(len(self._table), 3)
        formula, remarks = f"floor_gap_{centroid} ~ typicality", Remarks([_GEOMETRY])
        base = mediate(
            formula, self._table, mediator="similarity_gap", bootstrap=0, cov_type=cov_type
        )
        estimates = base._main
        if draws := check_options(bootstrap, n_jobs=n_jobs):
            values = self._draws(draws, resample, rng, n_jobs, progress, remarks)
            estimates = estimates.with_draws(
                values[:, at : at + len(estimates.names)], "percentile"
            ).as_ratio("proportion_mediated", values[:, at + 4], remarks)
        how = inference_fact(
            estimates, f"delta method ({cov_type})", f"bootstrap of {resample}", None
        )
        remarks.emit()
        return replace(
            base, _estimates=estimates, _remarks=remarks, _facts=self._facts | {"Inference": how}
        )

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
        arguments.choice(resample, "resample", list(_SCHEMES))
        self.mediate(bootstrap=0)  # refuses a table that cannot support the mediation
        if not check_options(bootstrap, n_jobs=n_jobs):
            raise GapDecompError("erased() has no analytic errors; set bootstrap, say to 1000.")
        remarks = Remarks([_GEOMETRY])
        draws = self._draws(bootstrap, resample, rng, n_jobs, progress, remarks)
        point = both_mediations(self._table[VARIABLES].to_numpy(), np.ones((1, len(self._table))))
        values, shares = (1 - terms[:, 8:10] / terms[:, 2:4] for terms in (point, draws))
        estimates = Estimates(
            ("direct_share", "indirect_share"), values[0], np.empty(0)
        ).with_draws(shares, "percentile")
        for name, pooled in zip(("direct", "indirect"), draws[:, 2:4].T, strict=True):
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
        observed = placebo.estimates_and_p_values(self._table, cov_type)[0]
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

    def _summary_tables(self, level: float) -> dict[str, pd.DataFrame]:
        try:
            return {"similarity_gap ~ typicality, HC3 errors": self.tidy(level=level)}
        except IdentificationError as error:
            return {f"No regression. {error}": self._table[["attribute", *VARIABLES]]}

    def _sentences(self, level: float) -> list[str]:
        try:
            fit = self.regress()
        except IdentificationError:
            return []
        reference, focal = self._contrast.labels
        return [
            f"A positive slope means that the more typical an attribute is of {focal}, the more "
            f"alike its {focal} images are, compared with its {reference} images. Adjusted R² is "
            f"{fit.rsquared_adj:.3f}.",
            _GEOMETRY,
        ]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {
            "By attribute": self.table,
            **({"Skipped": self.skipped} if len(self._skipped) else {}),
        }
