"""The regressions behind a mediation, linear or logistic, as functions of row weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import Absorption, Factors, absorb
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Definition, by_name, effective_df, linearise
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, probabilities

_CERTAIN = 1e-7  # a row predicted this closely says nothing more about a logit's slopes
_LEAST_VARIANCE = 1e-12
_FITTED_EXACTLY = 1e-8


class Chain(NamedTuple):
    """The variables: x, the mediators that it works through, and y."""

    x: str
    mediators: tuple[str, ...]
    y: str

    def each(self, term: str) -> list[str]:
        """A term's name for each mediator."""
        return [f"{term}[{m}]" for m in self.mediators] if len(self.mediators) > 1 else [term]


class FittedEquation(NamedTuple):
    """The least-squares problem that a fit solves, on rows times the roots of their weights."""

    basis: Array  # orthonormal columns that span the regressors, beside any factors
    triangle: Array  # the regressors are basis @ triangle
    residuals: Array
    determined: Array  # flags the coefficients that have a regressor here

    def pulls(self, first: int) -> Array:
        """How each coefficient, from this one on, moves with each row's response."""
        wanted, at = self.determined[first:], self.determined[:first].sum()
        pulls = np.zeros((len(wanted), len(self.basis)))
        pulls[wanted] = np.linalg.inv(self.triangle[at:, at:]) @ self.basis[:, at:].T
        return pulls


@dataclass(frozen=True, eq=False)
class System:
    """The matrix's columns are a constant, the covariates, x, the mediators, any products with
    them, and y. Any ``factors`` are further covariates, which take the place of the constant.

    The coefficients from x on are the paths. A covariate may drop out of a replicate, or separate a
    logit: the rows concerned then have no weight, or a probability of 0 or 1 whatever x is. A
    product may drop out of a linear equation. The other paths must always be determined.
    """

    matrix: Array
    x: int
    mediators: int
    weights: Array
    cov_type: str = "HC0"
    clusters: Array | None = None
    factors: Factors | None = None
    logits: tuple[int, ...] = ()  # the columns that are fitted by logistic regression
    moderating: int = 0  # columns just before x; then they and every product are paths too

    @property
    def y(self) -> int:
        return int(self.matrix.shape[1]) - 1

    @property
    def equations(self) -> list[tuple[int, int]]:
        """Each mediator's and then y's: its column, and how many of the first ones explain it."""
        first = self.x + 1
        return [*((first + k, first) for k in range(self.mediators)), (self.y, self.y)]

    @property
    def small_sample(self) -> bool:
        """Whether errors are a jackknife's, and intervals allow for few rows and events."""
        return self.cov_type == "HC3" or self.clusters is not None

    def check(self, first: int, problems: Sequence[str]) -> None:
        """Refuse too few rows. From the ``first`` on, a redundant column has its own problem."""
        if (count := len(self.matrix)) <= (size := self.y + self.absorption.rank) + 1:
            raise IdentificationError(f"{count} rows are too few for {size} coefficients.")
        distinct = self.absorption.independent(self.matrix)[first : first + len(problems)]
        if not distinct.all():
            raise IdentificationError(problems[int(np.argmin(distinct))])

    def with_interaction(self, chain: Chain, factors: Array, chosen: Sequence[int]) -> Self:
        """With the ``chosen`` mediators times ``factors``, multiples of x, in y's equation."""
        products = [self.matrix[:, [self.x + 1 + k]] * factors for k in chosen]
        matrix = np.hstack([self.matrix[:, :-1], *products, self.matrix[:, -1:]])
        cell = chain.x + " and the moderator" * bool(self.moderating)
        problems = [
            f"The interaction of {chain.x!r} and {name!r} cannot be estimated: {name} does not "
            f"vary at some value of {cell}, or a covariate already holds their product. If you "
            "know that there is none, set interaction=False."
            for name in (chain.mediators[k] for k in chosen for _ in factors.T)
        ]
        system = replace(self, matrix=matrix)
        system.check(self.y, problems)
        return system

    @cached_property
    def absorption(self) -> Absorption:
        return absorb(self.factors, self.weights)

    @cached_property
    def _design(self) -> Design:
        return Design.plain(self.matrix)

    @cached_property
    def _logits(self) -> dict[int, Logit]:
        matrix = self.matrix
        return {
            column: Logit.fit(Design.plain(matrix[:, :n].copy()), matrix[:, column], self.weights)
            for column, n in self.equations
            if column in self.logits
        }

    def coefficients(self, weights: Array) -> list[Array]:
        """By equation, with a row for each row of ``weights``; NaN if a path is not determined."""
        linear = len(self.logits) < len(self.equations)
        grams = self._grams(weights) if linear else np.empty(0)
        return [
            self._logistic(weights, self._logits[column])
            if column in self.logits
            else self._least_squares(grams[:, :width, :width], grams[:, :width, column])
            for column, width in self.equations
        ]

    def _grams(self, weights: Array) -> Array:
        grams = self._design.gram(weights, slice(None))
        if self.factors is not None:
            for own, gram in zip(weights, grams, strict=True):
                gram[:] = absorb(self.factors, own).gram_within(self.matrix, gram)
        return grams

    def _least_squares(self, normal: Array, right: Array) -> Array:
        fit = solve(normal, right)
        last = None if self.moderating else self.x + 1 + self.mediators
        for i in np.flatnonzero(np.isnan(fit[:, 0])):
            if independent(normal[i])[self.x - self.moderating : last].all():
                fit[i] = solve(normal[[i]], right[[i]], target=normal[[i]])[0]
        return fit

    def _logistic(self, weights: Array, logit: Logit) -> Array:
        sample = np.array_equal(weights, self.weights[None])
        fit = logit.coefficients[None] if sample else logit.refit(weights)
        paths = _determined(logit, weights, fit)[:, self.x :]
        return np.where(paths.all(axis=1, keepdims=True), fit, np.nan)

    @cached_property
    def fits(self) -> list[FittedEquation]:
        """Each equation's regressors are the first of the next's, so linear ones share a QR."""
        weighted = self.absorption.within(self.matrix) * np.sqrt(self.weights)[:, None]
        q, r = np.linalg.qr(weighted[:, : self.y])
        fits = []
        for column, width in self.equations:
            if column in self.logits:
                fits.append(_linearised(self._logits[column], self.weights))
                continue
            basis, response = q[:, :width], weighted[:, column]
            residuals = response - basis @ (basis.T @ response)
            fits.append(FittedEquation(basis, r[:width, :width], residuals, np.ones(width, bool)))
        return fits

    def influence(self, first: int) -> Array:
        """Each row's influence on every equation's coefficients, from the ``first`` on."""
        parts = []
        for fit in self.fits:
            errors = self._left_out(fit) if self.cov_type == "HC3" else fit.residuals
            errors = self.absorption.without_clusters(Clustering(self.clusters), fit.basis, errors)
            parts.append(fit.pulls(first) * errors)
        return np.vstack(parts)

    def _left_out(self, fit: FittedEquation) -> Array:
        """Each row's residual from a fit without it. One with no such fit has the usual size."""
        free = 1 - self.absorption.leverage() - np.einsum("ij,ij->i", fit.basis, fit.basis)
        usual = np.full(len(free), np.sqrt(np.mean(fit.residuals**2)))
        return np.asarray(np.divide(fit.residuals, free, out=usual, where=free > _FITTED_EXACTLY))

    def in_mean(self, sets: Array | None = None) -> Array:
        """Each row's influence on the mean of all rows or of its own set, per unit of deviation."""
        sets = np.zeros(len(self.matrix), int) if sets is None else sets
        units = np.arange(len(sets)) if self.cov_type == "HC3" else self.clusters
        shares = self.weights / np.bincount(sets, self.weights)[sets]
        return np.asarray(shares * Clustering(units).in_means(sets, self.weights))

    def corrected(
        self, terms: Estimates, parameters: Estimates, define: Definition[str], first: int
    ) -> Estimates:
        """``terms``, which ``define`` makes of the ``parameters``, with a small sample's intervals.

        The parameters start with each equation's coefficients from the ``first`` on. An indirect
        effect is a product, so a sample that understates it understates its error too: its interval
        must reach as far as ``define`` does, when the parameters move to their own limits.
        """
        if not self.small_sample:
            return terms
        keys, fitted = parameters.names, parameters.values
        names, values, jacobian = linearise(define, keys, fitted)
        curvature = np.zeros(len(names))
        for i, name in enumerate(names):
            if name.startswith("indirect") and (step := parameters.covariance @ jacobian[i]).any():
                step /= np.sqrt(jacobian[i] @ step)
                ends = define(by_name(keys, np.array([fitted - step, fitted + step])))[name]
                curvature[i] = ends.mean() - values[i]
        return replace(terms, df=self._df(jacobian, first), curvature=curvature)

    def _df(self, jacobian: Array, first: int) -> float | Array:
        whole: float = len(self.matrix) - self.y - self.absorption.rank
        if self.clusters is not None:
            whole = Clustering(self.clusters).df(self.weights)
        shares = np.zeros((len(jacobian), len(self.matrix)))
        for fit in self.fits:
            own, jacobian = np.split(jacobian, [len(fit.determined) - first], axis=1)
            on_term = np.nan_to_num(own, posinf=0, neginf=0) @ fit.pulls(first)
            shares += on_term**2 * (fit.residuals @ fit.residuals)
        return effective_df(shares * self.weights, self.clusters, whole)


def _determined(logit: Logit, weights: Array, coefficients: Array) -> Array:
    uncertain = np.abs(logit.outcome - probabilities(logit.design, coefficients)) > _CERTAIN
    grams = logit.design.gram(weights * uncertain, slice(None))
    return np.array([independent(gram) for gram in grams])


def _linearised(logit: Logit, weights: Array) -> FittedEquation:
    (determined,) = _determined(logit, weights[None], logit.coefficients[None])
    errors = logit.outcome - probabilities(logit.design, logit.coefficients[None])[0]
    variances = np.maximum(np.abs(errors) * (1 - np.abs(errors)), _LEAST_VARIANCE)
    root = np.sqrt(weights * variances)
    q, r = np.linalg.qr(logit.design.matrix[:, determined] * root[:, None])
    return FittedEquation(q, r, root * errors / variances, determined)
