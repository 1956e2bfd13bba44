"""Baron and Kenny's equations, as a function of row weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.absorption import Absorption, FactorAbsorption, Factors, absorb
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.moments import as_matrix, by_name

PROPORTION = "proportion_mediated"


@dataclass(frozen=True)
class Effects:
    """Every term, as a function of the named paths."""

    mediators: tuple[str, ...]

    def name(self, path: str, mediator: str) -> str:
        return f"{path}[{mediator}]" if len(self.mediators) > 1 else path

    def each(self, path: str) -> list[str]:
        return [self.name(path, mediator) for mediator in self.mediators]

    @property
    def paths(self) -> list[str]:
        """The names of what ``System.paths`` gives."""
        return [*self.each("a"), "direct", *self.each("b")]

    def __call__(self, paths: Mapping[str, Array]) -> dict[str, Array]:
        out = {name: paths[name] for name in (*self.each("a"), *self.each("b"))}
        through = {
            self.name("indirect", m): paths[self.name("a", m)] * paths[self.name("b", m)]
            for m in self.mediators
        }
        if len(through) > 1:
            out |= through
        out["direct"] = paths["direct"]
        out["indirect"] = np.sum(list(through.values()), axis=0)
        out["total"] = out["direct"] + out["indirect"]
        with np.errstate(all="ignore"):
            out[PROPORTION] = out["indirect"] / out["total"]
        return out


class Equation(NamedTuple):
    """A column of the system's matrix, explained by the first ``width`` columns."""

    column: int
    width: int


class FittedEquation(NamedTuple):
    """An equation on rows that are scaled by the roots of their weights."""

    basis: Array  # orthonormal columns that span the regressors, beside any factors
    pulls: Array  # how each path moves with each row's response
    residuals: Array


@dataclass(frozen=True, eq=False)
class System:
    """The matrix's columns are a constant, the covariates, x, the mediators and y.

    Any ``factors`` are further covariates, which take the place of the constant.
    """

    matrix: Array
    mediators: int
    weights: Array | None = None
    clusters: Array | None = None
    cluster_jackknife: bool = False
    factors: Factors | None = None

    @property
    def y(self) -> int:
        return int(self.matrix.shape[1]) - 1

    @property
    def x(self) -> int:
        return self.y - self.mediators - 1

    @property
    def size(self) -> int:
        """The number of coefficients in y's equation."""
        return self.y + (0 if self.factors is None else self.factors.width)

    @property
    def covariates(self) -> int:
        """How many of those belong to covariates."""
        return self.size - self.mediators - 2

    @property
    def root(self) -> Array:
        return np.ones(len(self.matrix)) if self.weights is None else np.sqrt(self.weights)

    def absorption(self) -> Absorption:
        return absorb(self.factors, self.weights)

    @property
    def equations(self) -> list[Equation]:
        """Each mediator's, and then y's."""
        mediators = [Equation(column, self.x + 1) for column in range(self.x + 1, self.y)]
        return [*mediators, Equation(self.y, self.y)]

    @property
    def clustering(self) -> Clustering:
        return Clustering(self.clusters, self.cluster_jackknife)

    @cached_property
    def _design(self) -> Design:
        return Design.plain(self.matrix)

    def paths(self, counts: Array) -> Array:
        weights = counts if self.weights is None else counts * self.weights
        gram = self._design.gram(weights, slice(None))
        if self.factors is not None:
            for own, products in zip(weights, gram, strict=True):
                products[:] = FactorAbsorption(self.factors, own).gram_within(self.matrix, products)
        parts = []
        for column, width in self.equations:
            normal = gram[:, :width, :width]
            right = gram[:, :width, column]
            fit = solve(normal, right)
            for i in np.flatnonzero(np.isnan(fit[:, 0])):  # only a covariate may drop out
                if independent(normal[i])[self.x :].all():
                    fit[i] = solve(normal[[i]], right[[i]], target=normal[[i]])[0]
            parts.append(fit[:, self.x :])
        return np.hstack(parts)

    def fits(self, absorption: Absorption) -> list[FittedEquation]:
        """Each equation's regressors are the first of the next's, so one QR serves them all."""
        weighted = absorption.within(self.matrix) * self.root[:, None]
        q, r = np.linalg.qr(weighted[:, : self.y])
        fits = []
        for column, width in self.equations:
            basis = q[:, :width]
            y = weighted[:, column]
            paths = slice(self.x, width)
            pulls = np.linalg.inv(r[paths, paths]) @ q[:, paths].T
            fits.append(FittedEquation(basis, pulls, y - basis @ (basis.T @ y)))
        return fits

    def influence(self, *, jackknife: bool = False) -> Array:
        """Each row's influence on the paths; with ``jackknife``, the change if it is left out."""
        absorption = self.absorption()
        parts = []
        for basis, pulls, residuals in self.fits(absorption):
            if jackknife:
                leverage = absorption.leverage() + (basis * basis).sum(axis=1)
                residuals /= np.maximum(1 - leverage, 1e-8)
            parts.append(pulls * absorption.without_clusters(self.clustering, basis, residuals))
        return np.vstack(parts)

    def classical_covariance(self) -> Array:
        """The paths' covariance across the equations, if their errors have constant variance."""
        from linearmodels.system import SUR

        matrix = self.absorption().within(self.matrix)
        scale = np.sqrt((matrix**2).mean(axis=0))
        z = matrix / scale
        weights = {} if self.weights is None else {"weights": self.weights}
        model = {}
        is_path: list[bool] = []
        units: list[float] = []
        for column, width in self.equations:
            model[f"e{column:05d}"] = {"dependent": z[:, column], "exog": z[:, :width], **weights}
            is_path += [position >= self.x for position in range(width)]
            units += list(scale[column] / scale[self.x : width])
        covariance = SUR(model).fit(method="ols", cov_type="unadjusted").cov.to_numpy()
        return np.asarray(covariance[np.ix_(is_path, is_path)] * np.outer(units, units))


@dataclass(frozen=True)
class Refitted:
    """The terms under each row of counts."""

    system: System
    effects: Effects

    def terms(self, counts: Array) -> dict[str, Array]:
        return self.effects(by_name(self.effects.paths, self.system.paths(counts)))

    def __call__(self, counts: Array) -> Array:
        return as_matrix(self.terms(counts))
