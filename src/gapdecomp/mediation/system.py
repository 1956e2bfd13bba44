"""Baron and Kenny's equations, as a function of row weights."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.linear import Design, independent, solve


def term_names(mediators: tuple[str, ...]) -> tuple[str, ...]:
    overall = ("direct", "indirect", "total", "proportion_mediated")
    if len(mediators) == 1:
        return ("a", "b", *overall)
    return (*(f"{path}[{m}]" for path in ("a", "b", "indirect") for m in mediators), *overall)


def effects(paths: Array) -> Array:
    """Every term, from rows of (each a, the direct effect, each b)."""
    k = paths.shape[1] // 2
    a, direct, b = paths[:, :k], paths[:, [k]], paths[:, k + 1 :]
    indirect = (a * b).sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        share = indirect / (direct + indirect)
    return np.hstack(
        [a, b, *([a * b] if k > 1 else []), direct, indirect, direct + indirect, share]
    )


@dataclass(frozen=True, eq=False)
class System:
    """The matrix's columns are a constant, the covariates, x, the mediators and y."""

    matrix: Array
    mediators: int
    weights: Array | None = None
    clusters: Array | None = None

    @property
    def x(self) -> int:
        return int(self.matrix.shape[1]) - self.mediators - 2

    @property
    def equations(self) -> list[tuple[int, int]]:
        """For each mediator and then for y: its column, and how many leading columns explain it."""
        last = self.matrix.shape[1] - 1
        return [*((column, self.x + 1) for column in range(self.x + 1, last)), (last, last)]

    @cached_property
    def _design(self) -> Design:
        return Design.plain(self.matrix)

    def paths(self, counts: Array) -> Array:
        weights = counts if self.weights is None else counts * self.weights
        gram, parts = self._design.gram(weights, slice(None)), []
        for column, width in self.equations:
            normal, right = gram[:, :width, :width], gram[:, :width, column]
            fit = solve(normal, right)
            for i in np.flatnonzero(np.isnan(fit[:, 0])):  # only a covariate may drop out
                if independent(normal[i])[self.x :].all():
                    fit[i] = solve(normal[[i]], right[[i]], target=normal[[i]])[0]
            parts.append(fit[:, self.x :])
        return np.hstack(parts)

    def __call__(self, counts: Array) -> Array:
        return effects(self.paths(counts))

    def influence(self, *, jackknife: bool = False) -> Array:
        """Each row's influence on the paths; with ``jackknife``, the change if it is left out."""
        root = np.ones(len(self.matrix)) if self.weights is None else np.sqrt(self.weights)
        parts = []
        for column, width in self.equations:
            q, r = np.linalg.qr(self.matrix[:, :width] * root[:, None])
            y = self.matrix[:, column] * root
            residuals = y - q @ (q.T @ y)
            if jackknife:
                residuals /= np.maximum(1 - (q * q).sum(axis=1), 1e-8)
            parts.append(np.linalg.solve(r, q.T)[self.x :] * residuals)
        return np.vstack(parts)

    def joint_covariance(self, cov_type: str) -> tuple[Array, float]:
        """The paths' covariance across the equations, and its degrees of freedom."""
        if cov_type == "HC3" and self.clusters is None:  # which SUR lacks
            values = self.influence(jackknife=True)
            return values @ values.T, float(len(self.matrix) - self.equations[-1][1])
        from linearmodels.system import SUR

        scale = np.sqrt((self.matrix**2).mean(axis=0))
        z, model, units, offset = self.matrix / scale, {}, [], 0
        at: list[int] = []
        for column, width in self.equations:
            weights = {} if self.weights is None else {"weights": self.weights}
            model[f"e{column:05d}"] = {"dependent": z[:, column], "exog": z[:, :width], **weights}
            at += range(offset + self.x, offset + width)
            units += list(scale[column] / scale[self.x : width])
            offset += width
        options: dict[str, object] = {
            "cov_type": "unadjusted" if cov_type == "nonrobust" else "robust"
        }
        df, factor = np.inf, 1.0
        if self.clusters is not None:
            options, df = (
                {"cov_type": "clustered", "clusters": self.clusters},
                self.clusters.max() - 1.0,
            )
            factor = (df + 2) / df
        covariance = SUR(model).fit(method="ols", **options).cov.to_numpy()
        return factor * covariance[np.ix_(at, at)] * np.outer(units, units), df
