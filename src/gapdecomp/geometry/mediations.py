"""Typicality's effect on the floor gap through the similarity gap, under both centroids."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct, note
from gapdecomp.errors import GapDecompError
from gapdecomp.geometry.across import TWO_WAY, Across, AcrossEstimates
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.study import Study
from gapdecomp.inference.bootstrap import Bootstrap, Resampler, inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.moments import as_matrix, by_name
from gapdecomp.inputs.rows import prepare
from gapdecomp.mediation import linear
from gapdecomp.mediation.linear import LinearModel, StepSlopes
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import Chain, System, linear_system
from gapdecomp.results.base import Estimated

SCHEMES = {
    "attributes": "approximate bootstrap of attributes, as if they shared no images",
    "images": "approximate bootstrap of images or clusters, with the attributes held fixed",
}
_CHAINS = {c: Chain("typicality", ("similarity_gap",), f"floor_gap_{c}") for c in CENTROIDS}
_SLOPES = ("total", "a", "direct", "b")  # in the order of a mediation's steps
Drawn = dict[tuple[str, str], Array]  # by centroid and term, each with a value per replicate


def fit_paths(across: Across) -> AcrossEstimates:
    """``a``, and ``b_*``, ``direct_*`` and ``total_*`` for each centroid."""
    across.require(3)
    terms = {"a": across.equation({"similarity_gap": 1}, ["typicality"]).terms["typicality"]}
    for centroid in CENTROIDS:
        floor = {f"floor_gap_{centroid}": 1}
        both = across.equation(floor, ["typicality", "similarity_gap"]).terms
        terms[f"b_{centroid}"] = both["similarity_gap"]
        terms[f"direct_{centroid}"] = both["typicality"]
        terms[f"total_{centroid}"] = across.equation(floor, ["typicality"]).terms["typicality"]
    return across.estimates(terms)


def _under(centroid: str) -> dict[str, str]:
    """From the names in ``fit_paths`` to those in one centroid's mediation."""
    return {name if name == "a" else f"{name}_{centroid}": name for name in _SLOPES}


def _effects(paths: Mapping[str, Array]) -> dict[str, Array]:
    """The total is its own regression's, so that it has the same error as in ``steps()``."""
    return linear.with_proportion(
        linear.products(_CHAINS["pooled"], paths) | {"total": paths["total"]}
    )


def mediate(across: Across, centroid: str, resample: str | None, bootstrap: Bootstrap) -> Mediation:
    """Without ``resample``, draws come from the paths' two-way distribution."""
    across.require(3)
    chain = _CHAINS[centroid]
    rows = prepare(across.table, chain.variables, id="attribute")
    system, _ = linear_system(rows, chain, absorbing=False)
    model = LinearModel(chain, system)
    steps = None
    slopes = fit_paths(across).select(_under(centroid))
    if across.cov_type == TWO_WAY:
        steps = StepSlopes(model.step_labels, slopes)
        estimates = replace(slopes.derive(_effects), df=float(slopes.dfs.min()))
    else:
        # Attributes share images, so they are not rows by which results could be combined.
        estimates = model.terms(across.cov_type, rows.keys).without_rows()
    estimates = linear.without_empty_proportion(estimates, system)
    geometry = (
        "Part of the mediation is geometry: b > 0, and balancing erasing the direct effect but not "
        "the indirect one, are expected of any data. The empirical finding is the slope a."
    )
    found = (*across.warnings, note("geometry", geometry))
    if bootstrap.draws:
        drawn, of_draws = _draw(across, resample, bootstrap)
        own = {term: drawn[centroid, term] for term in estimates.names}
        resampled = linear.with_draws(estimates, own, "percentile")
        estimates = resampled if resample else _with_errors_of(estimates, resampled)
        found += of_draws
    analytic = f"delta method on {across.errors}"
    facts = {"Inference": inference_fact(estimates, analytic, _scheme(across, resample), None)}
    if steps is not None and resample and bootstrap.draws:
        facts["Steps"] = across.errors
    return Mediation(
        nobs=len(rows),
        _title=chain.title,
        _facts=across.facts | facts,
        diagnosed=distinct(found),
        _estimates=slopes.behind(estimates, _effects),
        _contrast=across.contrast,
        _chain=chain,
        _cov_type=across.cov_type,
        _system=system,
        _steps=steps,
    )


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
    paths = fit_paths(across)
    if not bootstrap.draws:
        raise GapDecompError("erased() has no analytic errors; set bootstrap, say to 1000.")
    drawn, found = _draw(across, resample, bootstrap)
    shares = _erased(_from_paths(paths.names, paths.values[None]))
    estimates = Estimates(tuple(shares), as_matrix(shares)[0], np.empty(0))
    estimates = estimates.with_draws(as_matrix(_erased(drawn)), "percentile")
    for effect in ("direct", "indirect"):
        estimates = estimates.as_ratio(f"{effect}_share", drawn["pooled", effect])
    uncertain = np.compress(np.isnan(estimates.errors), estimates.names).tolist()
    geometry = "A direct_share near 1 and an indirect_share near 0 are geometry, and no finding."
    if uncertain:
        geometry += (
            " No error is given for {names}, whose pooled effect changes sign between draws."
        )
    how = inference_fact(estimates, "", _scheme(across, resample), None)
    return ErasedShares(
        nobs=len(across.table),
        _title="Shares of the effects erased by a balanced centroid",
        _facts=across.facts | {"Inference": how},
        diagnosed=distinct(across.warnings, [note("geometry", geometry, names=uncertain)], found),
        _estimates=estimates,
        _contrast=across.contrast,
    )


def _erased(terms: Drawn) -> dict[str, Array]:
    return {
        f"{effect}_share": 1 - terms["balanced", effect] / terms["pooled", effect]
        for effect in ("direct", "indirect")
    }


def _scheme(across: Across, resample: str | None) -> str:
    return SCHEMES[resample] if resample else f"simulation from {across.errors}"


def _draw(across: Across, resample: str | None, bootstrap: Bootstrap) -> tuple[Drawn, Diagnostics]:
    """Both centroids' mediations, on the same replicates."""
    if resample is None:
        return _simulated(fit_paths(across), bootstrap), ()
    study = across.jackknife.study
    if resample == "attributes":
        statistic = partial(_over_attributes, across.table)
        resampler = Resampler(len(across.table))
    elif study.images.held_out:
        statistic = partial(_over_images, study)
        resampler = Resampler(len(study.group), study.images.units, study.group)
    else:
        raise GapDecompError(
            "resample='images' needs floors='held_out': an image's copies would pull an "
            "in-sample centroid toward it."
        )
    names = list(_refitted(across.table, np.ones((1, len(across.table)))))
    draws, failed = bootstrap.run(
        statistic,
        resampler,
        required=[term != linear.PROPORTION for _, term in names],
        cause="too few distinct attributes, or a cell with fewer than two clusters",
    )
    return by_name(names, draws), failed


def _simulated(paths: Estimates, bootstrap: Bootstrap) -> Drawn:
    """Correlated normal draws give the ranks, and each path takes evenly spaced quantiles of its
    own t distribution. So its percentile interval is its regression's, whatever the seed."""
    scale = np.where(paths.errors > 0, paths.errors, 1)
    roots, axes = np.linalg.eigh(paths.covariance / np.outer(scale, scale))
    root = (axes * np.sqrt(np.maximum(roots, 0))) @ axes.T
    normal = stream(bootstrap.seed).standard_normal((bootstrap.draws, len(scale))) @ root
    levels = (normal.argsort(axis=0).argsort(axis=0) + 0.5) / bootstrap.draws
    return _from_paths(
        paths.names, paths.values + paths.errors * special.stdtrit(paths.dfs, levels)
    )


def _from_paths(names: tuple[str, ...], values: Array) -> Drawn:
    named = by_name(names, values)
    return {
        (centroid, term): own
        for centroid in CENTROIDS
        for term, own in _effects(
            {new: named[old] for old, new in _under(centroid).items()}
        ).items()
    }


def _refitted(table: pd.DataFrame, counts: Array) -> Drawn:
    ones = np.ones(len(table))
    out = {}
    for centroid, chain in _CHAINS.items():
        values = table[[chain.x, *chain.mediators, chain.y]].to_numpy()
        system = System(np.c_[ones, values - values.mean(axis=0)], 1, 1, ones)
        for term, drawn in LinearModel(chain, system).draws(counts).items():
            out[centroid, term] = drawn
    return out


def _over_attributes(table: pd.DataFrame, counts: Array) -> Array:
    return as_matrix(_refitted(table, counts))


def _over_images(study: Study, counts: Array) -> Array:
    once = np.ones((1, len(study.attributes)))
    return np.vstack([_over_attributes(study.table(row), once) for row in counts])
