"""The regressions behind a mediation, linear or logistic, as functions of row weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import Absorption, Factors, absorb
from gapdecomp.inference.influence import Clustering, effective_df
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, probabilities
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inference.refits import Refits
from gapdecomp.inputs.rows import Rows, Variable

_CERTAIN = 1e-7  # a row predicted this closely says nothing more about a logit's slopes
_LEAST_VARIANCE = 1e-12
_FITTED_EXACTLY = 1e-8
_UNCLUSTERED = Clustering()


@dataclass(frozen=True)
class Chain:
    """The variables: x, the mediators that it works through, and y."""

    x: str
    mediators: tuple[str, ...]
    y: str

    @property
    def title(self) -> str:
        return f"Mediation of {self.y} ~ {self.x} through {', '.join(self.mediators)}"

    @property
    def variables(self) -> list[Variable]:
        """What ``prepare`` must be asked for, x first."""
        roles = {**dict.fromkeys(self.mediators, "mediator"), self.y: "outcome"}
        others = [Variable(name, "number or pair", role) for name, role in roles.items()]
        return [Variable(self.x, "predictor", "predictor"), *others]

    def each(self, term: str) -> list[str]:
        """A term's name for each mediator."""
        return [f"{term}[{m}]" for m in self.mediators] if len(self.mediators) > 1 else [term]


class Equation(NamedTuple):
    """A column of the system's matrix, explained by the first ``width`` columns."""

    column: int
    width: int


class FittedEquation(NamedTuple):
    """The least-squares problem that a fit solves, on rows times the roots of their weights."""

    basis: Array  # orthonormal columns that span the regressors, beside any factors
    triangle: Array  # the regressors are basis @ triangle
    residuals: Array
    leverage: Array

    def pulls(self, first: int) -> Array:
        """How each coefficient, from this one on, moves with each row's response."""
        return np.asarray(np.linalg.inv(self.triangle[first:, first:]) @ self.basis[:, first:].T)

    @property
    def left_out(self) -> Array:
        """Each row's residual from a fit without it. One with no such fit has the usual size."""
        free = 1 - self.leverage
        usual = np.sqrt(np.mean(self.residuals**2))
        return np.where(
            free > _FITTED_EXACTLY, self.residuals / np.maximum(free, _FITTED_EXACTLY), usual
        )


@dataclass(frozen=True, eq=False)
class System:
    """The matrix's columns are a constant, the covariates, x, the mediators, any products of x with
    them, and y. Any ``factors`` are further covariates, which take the place of the constant.

    The coefficients from x on are the paths. A covariate may drop out of a replicate, or separate a
    logit: the rows concerned then have no weight, or a probability of 0 or 1 whatever x is. A
    product may drop out of a linear equation. The other paths must always be determined.
    """

    matrix: Array
    x: int
    mediators: int
    weights: Array
    clustering: Clustering = _UNCLUSTERED
    factors: Factors | None = None
    logits: tuple[int, ...] = ()  # the columns that are fitted by logistic regression
    moderating: int = 0  # columns just before x; then they and every product are paths too

    @property
    def y(self) -> int:
        return int(self.matrix.shape[1]) - 1

    @property
    def size(self) -> int:
        """The number of coefficients in y's equation."""
        return self.y + self.absorption.rank

    @property
    def covariates(self) -> int:
        """How many of those belong to covariates."""
        return self.x - self.moderating + self.absorption.rank - 1

    @property
    def equations(self) -> list[Equation]:
        """Each mediator's, and then y's."""
        first = self.x + 1
        mediators = [Equation(first + k, first) for k in range(self.mediators)]
        return [*mediators, Equation(self.y, self.y)]

    def with_products(self, factor: Array, chosen: list[int], chain: Chain) -> System:
        """With the ``chosen`` mediators times ``factor``, which is x shifted, in y's equation."""
        products = factor[:, None] * self.matrix[:, self.x + 1 :][:, chosen]
        causes = np.column_stack([self.matrix[:, : self.y], products])
        system = replace(self, matrix=np.column_stack([causes, self.matrix[:, self.y]]))
        require_rows(system)
        if not (distinct := self.absorption.independent(causes)[self.y :]).all():
            name = chain.mediators[chosen[int(np.argmin(distinct))]]
            raise IdentificationError(
                f"The interaction of {chain.x!r} and {name!r} cannot be estimated: {name} does not "
                f"vary at some value of {chain.x}, or a covariate already holds their product. If "
                "you know that there is none, set interaction=False."
            )
        return system

    @cached_property
    def absorption(self) -> Absorption:
        return absorb(self.factors, self.weights)

    @cached_property
    def _design(self) -> Design:
        return Design.plain(self.matrix)

    @cached_property
    def _logits(self) -> dict[int, Logit]:
        return {
            column: Logit.fit(
                Design.plain(self.matrix[:, :width].copy()), self.matrix[:, column], self.weights
            )
            for column, width in self.equations
            if column in self.logits
        }

    @cached_property
    def coefficients(self) -> list[Array]:
        """The sample's, by equation, each as one replicate."""
        gram = self._gram(self.weights[None])
        return [
            self._logits[equation.column].coefficients[None]
            if equation.column in self.logits
            else self._least_squares(gram, equation)
            for equation in self.equations
        ]

    @cached_property
    def determined(self) -> list[Array]:
        """By equation, a flag for each coefficient that the sample pins down."""
        return [
            _determined(self._logits[column], self.weights[None], own)[0]
            if column in self.logits
            else np.ones(width, bool)
            for (column, width), own in zip(self.equations, self.coefficients, strict=True)
        ]

    def refit(self, weights: Array) -> list[Array]:
        """The coefficients under each row of ``weights``, or NaN where a path is not determined."""
        gram = self._gram(weights)
        return [
            self._logistic(weights, self._logits[equation.column])
            if equation.column in self.logits
            else self._least_squares(gram, equation)
            for equation in self.equations
        ]

    def _gram(self, weights: Array) -> Array:
        if len(self.logits) == len(self.equations):
            return np.empty(0)
        gram = self._design.gram(weights, slice(None))
        if self.factors is not None:
            for own, products in zip(weights, gram, strict=True):
                products[:] = absorb(self.factors, own).gram_within(self.matrix, products)
        return gram

    def _least_squares(self, gram: Array, equation: Equation) -> Array:
        column, width = equation
        normal, right = gram[:, :width, :width], gram[:, :width, column]
        fit = solve(normal, right)
        last = width if self.moderating else self.x + 1 + self.mediators
        for i in np.flatnonzero(np.isnan(fit[:, 0])):
            if independent(normal[i])[self.x - self.moderating : last].all():
                fit[i] = solve(normal[[i]], right[[i]], target=normal[[i]])[0]
        return fit

    def _logistic(self, weights: Array, logit: Logit) -> Array:
        fit = Refits(logit, np.ones(len(self.matrix)))(weights)
        fit[~_determined(logit, weights, fit)[:, self.x :].all(axis=1)] = np.nan
        return fit

    @cached_property
    def fits(self) -> list[FittedEquation]:
        """Each equation's regressors are the first of the next's, so linear ones share a QR."""
        weighted = self.absorption.within(self.matrix) * np.sqrt(self.weights)[:, None]
        q, r = np.linalg.qr(weighted[:, : self.y])
        of_factors = self.absorption.leverage()
        fits = []
        for (column, width), kept in zip(self.equations, self.determined, strict=True):
            if column in self.logits:
                fits.append(_linearised(self._logits[column], self.weights, kept))
                continue
            basis, response = q[:, :width], weighted[:, column]
            residuals = response - basis @ (basis.T @ response)
            leverage = of_factors + np.einsum("ij,ij->i", basis, basis)
            fits.append(FittedEquation(basis, r[:width, :width], residuals, leverage))
        return fits

    def influence(self, first: int, *, leave_out: bool) -> Array:
        """Each row's influence on every equation's coefficients, from the ``first`` on.

        With ``leave_out`` it is the change if the row is left out, as in HC3.
        """
        parts = []
        for fit, pulls in zip(self.fits, self._pulls(first), strict=True):
            residuals = fit.left_out if leave_out else fit.residuals
            parts.append(
                pulls * self.absorption.without_clusters(self.clustering, fit.basis, residuals)
            )
        return np.vstack(parts)

    def influence_with_means(self, first: int, columns: Array, *, leave_out: bool) -> Array:
        """As ``influence``, and then on the means of some ``columns``."""
        deviations = (columns - self.weights @ columns / self.weights.sum()).T
        shares = self.in_mean(np.zeros(len(columns), int), leave_out=leave_out)
        return np.vstack([self.influence(first, leave_out=leave_out), deviations * shares])

    def _pulls(self, first: int) -> Iterator[Array]:
        for fit, kept in zip(self.fits, self.determined, strict=True):
            pulls = np.zeros((len(kept) - first, len(self.matrix)))
            pulls[kept[first:]] = fit.pulls(kept[:first].sum())
            yield pulls

    def classical_covariance(self) -> Array:
        """The paths' covariance across linear equations whose errors have constant variance."""
        pulls = list(self._pulls(self.x))
        residuals = np.repeat([fit.residuals for fit in self.fits], list(map(len, pulls)), axis=0)
        every = np.vstack(pulls)
        return np.asarray((every @ every.T) * (residuals @ residuals.T) / len(self.matrix))

    def in_mean(self, sets: Array, *, leave_out: bool) -> Array:
        """Each row's influence on the mean of its own set of rows, per unit of its deviation."""
        shares = self.weights / np.bincount(sets, self.weights)[sets]
        clustering = Clustering(np.arange(len(sets))) if leave_out else self.clustering
        return np.asarray(shares * clustering.in_means(sets, self.weights))

    def df(self, jacobian: Array, first: int, *, leave_out: bool) -> float | Array:
        """The degrees of freedom of functions of the coefficients, as ``influence`` lists them."""
        if not leave_out and self.clustering.codes is None:
            return np.inf
        whole = len(self.matrix) - self.size if leave_out else self.clustering.df(self.weights)
        shares = np.zeros((len(jacobian), len(self.matrix)))
        for fit, pulls in zip(self.fits, self._pulls(first), strict=True):
            own, jacobian = np.split(jacobian, [len(pulls)], axis=1)
            on_term = np.nan_to_num(own, posinf=0, neginf=0) @ pulls
            shares += on_term**2 * (fit.residuals @ fit.residuals)
        return effective_df(shares * self.weights, self.clustering.codes, whole)


def require_rows(system: System) -> None:
    if (count := len(system.matrix)) <= system.size + 1:
        raise IdentificationError(f"{count} rows are too few for {system.size} coefficients.")


def _determined(logit: Logit, weights: Array, coefficients: Array) -> Array:
    uncertain = np.abs(logit.outcome - probabilities(logit.design, coefficients)) > _CERTAIN
    grams = logit.design.gram(weights * uncertain, slice(None))
    return np.array([independent(gram) for gram in grams])


def _linearised(logit: Logit, weights: Array, kept: Array) -> FittedEquation:
    errors = logit.outcome - probabilities(logit.design, logit.coefficients[None])[0]
    variances = np.maximum(np.abs(errors) * (1 - np.abs(errors)), _LEAST_VARIANCE)
    root = np.sqrt(weights * variances)
    q, r = np.linalg.qr(logit.design.matrix[:, kept] * root[:, None])
    return FittedEquation(q, r, root * errors / variances, (q * q).sum(axis=1))


def linear_system(rows: Rows, chain: Chain, *, absorbing: bool) -> tuple[System, Diagnostics]:
    """The centred variables, once each is known to vary apart from the others.

    With ``absorbing``, covariates of many levels are kept out of the matrix.
    """
    centred = {}
    for variable in chain.variables:
        values = rows[variable.name]
        described = f"{variable.role} {variable.name!r}"
        if np.ptp(values) == 0:
            raise IdentificationError(
                f"The {described} is constant, so it has no effect to estimate."
            )
        centred[described] = values - values.mean()
    covariates, absorption, found = usable_design(rows, centred, absorbing=absorbing)
    matrix = np.column_stack([covariates, *centred.values()])
    x, count = covariates.shape[1], len(chain.mediators)
    system = System(matrix, x, count, rows.weights_or_ones, Clustering.of(rows), absorption.factors)
    require_rows(system)
    distinct = absorption.independent(matrix)[x:]
    if not distinct.all():
        raise IdentificationError(
            f"The {list(centred)[int(np.argmin(distinct))]} is an exact linear function of the "
            "other variables, so the paths cannot be estimated. Remove the redundant variable."
        )
    return system, found
