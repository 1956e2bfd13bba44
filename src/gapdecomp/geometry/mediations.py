"""Typicality's effect on the floor gap through the similarity gap, under both centroids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.geometry import paths
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.paths import Drawn, TwoWayMediation
from gapdecomp.geometry.regressions import Across, describe_errors, require_attributes
from gapdecomp.geometry.study import Study
from gapdecomp.geometry.two_way import TWO_WAY
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import as_matrix, by_name
from gapdecomp.inputs.rows import prepare
from gapdecomp.mediation.fit import Chain, PathFit, with_draws
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import PROPORTION, Effects, Refitted, System
from gapdecomp.results.base import Estimated, inference_fact

GEOMETRY = (
    "Part of the mediation is geometry: b > 0, and balancing erasing the direct effect but not the "
    "indirect one, are expected of any data. The empirical finding is the slope a."
)
SCHEMES = {
    "attributes": (
        "Resampling attributes asks what other attributes would show. It is approximate, because "
        "attributes share images: its tests can reject too often."
    ),
    "images": (
        "Resampling images asks what other images of these attributes would show. It is "
        "approximate, because a resample has fewer distinct images."
    ),
}
CHAINS = {c: Chain("typicality", ("similarity_gap",), f"floor_gap_{c}") for c in CENTROIDS}


def mediate(
    across: Across, centroid: str, cov_type: str, resample: str | None, bootstrap: Bootstrap
) -> Mediation:
    """Without ``resample``, draws come from the paths' two-way distribution."""
    remarks = across.remarks
    remarks.note(GEOMETRY)
    fit = path_fit(across.table, centroid, "HC3" if cov_type == TWO_WAY else cov_type)
    fit = replace(fit, rows=replace(fit.rows, direction=across.contrast))
    # Attributes share images, so they are not rows by which results could be combined.
    estimates = fit.analytic().without_rows()
    if cov_type == TWO_WAY:
        fitted = paths.fit_paths(across.table, across.jackknife)
        estimates = paths.analytic(fitted, centroid).select(estimates.names)
    if bootstrap.draws:
        drawn = _draw(across, resample, bootstrap)
        own = {term: drawn[centroid, term] for term in estimates.names}
        resampled = with_draws(estimates, own, "percentile", remarks)
        estimates = resampled if resample else _with_errors_of(estimates, resampled)
    errors = describe_errors(cov_type, across.jackknife)
    how = inference_fact(estimates, f"delta method on {errors}", _scheme(across, resample), None)
    facts = across.facts | {"Inference": how}
    if cov_type != TWO_WAY:
        return fit.result(estimates, facts, remarks)
    if resample and bootstrap.draws:
        facts["Steps"] = errors
    return TwoWayMediation.of(fit, estimates, paths.under(fitted, centroid), facts, remarks)


def _with_errors_of(analytic: Estimates, simulated: Estimates) -> Estimates:
    """Draws from a known covariance do not improve on it. A withheld error stays withheld."""
    covariance = np.where(np.isnan(simulated.covariance), np.nan, analytic.covariance)
    return replace(simulated, covariance=covariance)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ErasedShares(Estimated):
    """How much of each effect a balanced centroid removes. See ``Dispersion.erased``.

    The terms are ``direct_share`` and ``indirect_share``, and ``nobs`` counts attributes.
    """


def erased(across: Across, resample: str | None, bootstrap: Bootstrap) -> ErasedShares:
    path_fit(across.table, "pooled", "HC3")  # refuses a table that is too small
    if not bootstrap.draws:
        raise GapDecompError("erased() has no analytic errors; set bootstrap, say to 1000.")
    remarks = across.remarks
    remarks.note(
        "A direct_share near 1 and an indirect_share near 0 are geometry, and no finding. The "
        "share of an effect that is near zero means little."
    )
    drawn = _draw(across, resample, bootstrap)
    shares = erased_shares(both_mediations(across.table))
    estimates = Estimates(tuple(shares), as_matrix(shares)[0], np.empty(0))
    estimates = estimates.with_draws(as_matrix(erased_shares(drawn)), "percentile")
    for name in ("direct", "indirect"):
        pooled = drawn["pooled", name]
        estimates, unstable = estimates.as_ratio(f"{name}_share", pooled)
        remarks.extend(unstable)
        if np.prod(np.quantile(pooled, [0.025, 0.975])) <= 0:
            remarks.note(
                f"{name}_share is unstable: the 95% interval of its denominator, the effect under "
                "the pooled centroid, includes zero."
            )
    how = inference_fact(estimates, "", _scheme(across, resample), None)
    return ErasedShares(
        nobs=len(across.table),
        _title="Shares of the effects erased by a balanced centroid",
        _facts=across.facts | {"Inference": how},
        diagnosed=remarks,
        _estimates=estimates,
        _contrast=across.contrast,
    )


def _scheme(across: Across, resample: str | None) -> str:
    if resample:
        return f"bootstrap of {resample}"
    return f"simulation from {describe_errors(TWO_WAY, across.jackknife)}"


def _draw(across: Across, resample: str | None, bootstrap: Bootstrap) -> Drawn:
    """Both centroids' mediations, on the same replicates."""
    if resample:
        return _resample(across.jackknife.study, across.table, resample, bootstrap, across.remarks)
    fitted = paths.fit_paths(across.table, across.jackknife)
    return paths.simulate(fitted, bootstrap.draws, bootstrap.seed)


def path_fit(table: pd.DataFrame, centroid: str, cov_type: str) -> PathFit:
    require_attributes(len(table), 3)
    chain = CHAINS[centroid]
    rows = prepare(table, chain.variables, id="attribute")
    return PathFit.of(rows, chain, cov_type, Remarks())


def both_mediations(table: pd.DataFrame, counts: Array | None = None) -> Drawn:
    counts = np.ones((1, len(table))) if counts is None else counts
    out = {}
    for centroid, chain in CHAINS.items():
        values = table[[chain.x, *chain.mediators, chain.y]].to_numpy()
        system = System(np.c_[np.ones(len(table)), values - values.mean(axis=0)], 1)
        for term, drawn in Refitted(system, Effects(chain.mediators)).terms(counts).items():
            out[centroid, term] = drawn
    return out


def erased_shares(terms: Mapping[tuple[str, str], Array]) -> dict[str, Array]:
    return {
        f"{effect}_share": 1 - terms["balanced", effect] / terms["pooled", effect]
        for effect in ("direct", "indirect")
    }


def _resample(
    study: Study, table: pd.DataFrame, resample: str, bootstrap: Bootstrap, remarks: Remarks
) -> Drawn:
    statistic: _OverAttributes | _OverImages
    if resample == "attributes":
        statistic = _OverAttributes(table)
        resampler = Resampler(len(table))
    elif study.images.held_out:
        statistic = _OverImages(study)
        resampler = Resampler(len(study.group), study.images.clusters, study.group)
    else:
        raise GapDecompError(
            "resample='images' needs floors='held_out': an image's copies would pull an "
            "in-sample centroid toward it."
        )
    remarks.note(SCHEMES[resample])
    names = list(both_mediations(table))
    draws, failed = bootstrap.run(
        statistic,
        resampler,
        required=[term != PROPORTION for _, term in names],
        cause="too few distinct attributes, or a cell with fewer than two clusters",
    )
    remarks.extend(failed)
    return by_name(names, draws)


@dataclass(frozen=True)
class _OverAttributes:
    table: pd.DataFrame

    def __call__(self, counts: Array) -> Array:
        return as_matrix(both_mediations(self.table, counts))


@dataclass(frozen=True)
class _OverImages:
    study: Study

    def __call__(self, counts: Array) -> Array:
        return np.vstack([as_matrix(both_mediations(self.study.table(row))) for row in counts])
