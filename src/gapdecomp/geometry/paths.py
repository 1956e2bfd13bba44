"""The mediation's paths with two-way errors, and draws from their joint distribution."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.geometry import two_way
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.two_way import TWO_WAY
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.moments import by_name
from gapdecomp.mediation.fit import PathFit
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import PROPORTION, Effects

EFFECTS = Effects(("similarity_gap",))
Drawn = dict[tuple[str, str], Array]  # by centroid and term, each with a value per replicate


def fit_paths(table: pd.DataFrame, jackknife: Jackknife) -> Estimates:
    """``a``, and ``b_*``, ``direct_*`` and ``total_*`` for each centroid."""
    first = two_way.equation(table, {"similarity_gap": 1}, ["typicality"], jackknife)
    terms = {"a": first["typicality"]}
    for centroid in CENTROIDS:
        floor = {f"floor_gap_{centroid}": 1}
        both = two_way.equation(table, floor, ["typicality", "similarity_gap"], jackknife)
        alone = two_way.equation(table, floor, ["typicality"], jackknife)
        terms[f"b_{centroid}"] = both["similarity_gap"]
        terms[f"direct_{centroid}"] = both["typicality"]
        terms[f"total_{centroid}"] = alone["typicality"]
    return two_way.estimates(terms, jackknife)


def under(paths: Estimates, centroid: str) -> Estimates:
    """One centroid's ``a``, ``b``, ``direct`` and ``total``."""
    own = {f"{name}_{centroid}": name for name in ("b", "direct", "total")}
    return paths.select({"a": "a", **own})


def analytic(paths: Estimates, centroid: str) -> Estimates:
    """Every term of a mediation. Products and ratios have the delta method's errors."""
    own = under(paths, centroid)
    terms = own.derive(_effects)
    return replace(terms, df=float(own.dfs.min()))


def simulate(paths: Estimates, count: int, seed: np.random.SeedSequence) -> Drawn:
    """Both centroids' terms under draws of the paths.

    Correlated normal draws give the ranks, and each path takes evenly spaced quantiles of its own
    t distribution. So its percentile interval is its regression's, whatever the seed.
    """
    scale = np.where(paths.errors > 0, paths.errors, 1)
    roots, axes = np.linalg.eigh(paths.covariance / np.outer(scale, scale))
    root = (axes * np.sqrt(np.maximum(roots, 0))) @ axes.T
    normal = stream(seed).standard_normal((count, len(scale))) @ root
    ranks = normal.argsort(axis=0).argsort(axis=0)
    values = paths.values + paths.errors * special.stdtrit(paths.dfs, (ranks + 0.5) / count)
    drawn = replace(paths, draws=values)
    out = {}
    for centroid in CENTROIDS:
        own = under(drawn, centroid)
        assert own.draws is not None
        for term, draws in _effects(by_name(own.names, own.draws)).items():
            out[centroid, term] = draws
    return out


def _effects(paths: Mapping[str, Array]) -> dict[str, Array]:
    """The total is its own regression's, so that it has the same error as in ``steps()``."""
    terms = EFFECTS(paths) | {"total": paths["total"]}
    with np.errstate(all="ignore"):
        return terms | {PROPORTION: terms["indirect"] / paths["total"]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TwoWayMediation(Mediation):
    """A mediation across attributes, whose steps and Sobel tests have two-way errors."""

    _steps: Estimates

    @classmethod
    def of(
        cls,
        fit: PathFit,
        estimates: Estimates,
        steps: Estimates,
        facts: dict[str, str],
        remarks: Remarks,
    ) -> TwoWayMediation:
        chain = fit.chain
        return cls(
            nobs=len(fit.rows),
            _title=f"Mediation of {chain.y} ~ {chain.x} through similarity_gap",
            _facts=facts,
            diagnosed=remarks,
            _estimates=estimates,
            _contrast=chain.contrast(fit.rows),
            _system=fit.system,
            _x=chain.x,
            _y=chain.y,
            _mediators=chain.mediators,
            _cov_type=fit.cov_type,
            _steps=steps,
        )

    def steps(self, *, cov_type: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Baron and Kenny's regressions. ``cov_type`` may also be one of statsmodels'."""
        if cov_type not in (None, TWO_WAY):
            return super().steps(cov_type=cov_type, level=level)
        table = super().steps(level=level)
        ours = self._steps.select(list(table["term"])).tidy(level=level)
        return table.assign(**ours)
