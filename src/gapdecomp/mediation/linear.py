"""Effects that are products of linear slopes: natural ones, and Baron and Kenny's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import Definition, as_matrix, by_name, linearise
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.mediation.system import Chain, Equation, System

PROPORTION = "proportion_mediated"
COV_TYPES = ("nonrobust", "HC0", "HC3")


def products(chain: Chain, paths: Mapping[str, Array]) -> dict[str, Array]:
    """Every term, from the slopes ``a``, ``b`` and ``direct``."""
    a, b = chain.each("a"), chain.each("b")
    through = [paths[first] * paths[second] for first, second in zip(a, b, strict=True)]
    out = {name: paths[name] for name in (*a, *b)}
    if len(through) > 1:
        out |= dict(zip(chain.each("indirect"), through, strict=True))
    out["direct"] = paths["direct"]
    out["indirect"] = np.sum(through, axis=0)
    out["total"] = out["direct"] + out["indirect"]
    return with_proportion(out)


def with_proportion(effects: Mapping[str, Array]) -> dict[str, Array]:
    with np.errstate(all="ignore"):
        return {**effects, PROPORTION: effects["indirect"] / effects["total"]}


def without_empty_proportion(terms: Estimates, system: System) -> Estimates:
    """A total of zero has no proportion."""
    x, y = system.matrix[:, [system.x, system.y]].std(axis=0)
    if PROPORTION not in terms.names or abs(terms["total"]) > 1e-12 * y / x:
        return terms
    return terms.select([name for name in terms.names if name != PROPORTION])


def with_draws(
    terms: Estimates, draws: Mapping[str, Array], interval: str, *, widen: bool = False
) -> Estimates:
    """A mediation's terms, with errors from each one's ``draws``."""
    matrix = np.column_stack([draws[name] for name in terms.names])
    drawn = terms.with_draws(matrix, interval, widen=widen)
    return drawn.as_ratio(PROPORTION, draws["total"]) if PROPORTION in draws else drawn


def curved(terms: Estimates, parameters: Estimates, define: Definition[str]) -> Estimates:
    """An indirect effect is a product, so a sample that understates it understates its error too.

    Its interval must reach as far as ``define`` does, when the parameters move to their own limits.
    """
    keys, fitted = parameters.names, parameters.values
    curvature = np.zeros(len(terms.names))
    for name, value, gradient in zip(*linearise(define, keys, fitted), strict=True):
        if name.startswith("indirect") and (step := parameters.covariance @ gradient).any():
            step /= np.sqrt(gradient @ step)
            ends = define(by_name(keys, np.array([fitted - step, fitted + step])))[name]
            curvature[terms.names.index(name)] = ends.mean() - value
    return replace(terms, curvature=curvature)


class StepSlopes(NamedTuple):
    """Slopes of the separate regressions, and the columns that say what each is."""

    labels: pd.DataFrame
    slopes: Estimates

    def tidy(self, level: float) -> pd.DataFrame:
        return self.labels.join(self.slopes.tidy(level=level).drop(columns="term"))


@dataclass(frozen=True, eq=False)
class LinearModel:
    """y's slope on each mediator that is ``interacting`` changes with x.

    If x has two values, ``start`` is the first, and a mediator's own coefficient is its slope at
    the second. The direct effect is then the pure one, and the indirect effect the total one.
    For any other x they are slopes at the means, where the versions agree.
    """

    chain: Chain
    system: System
    interacting: tuple[int, ...] = ()
    start: float | None = None

    @classmethod
    def with_interaction(cls, chain: Chain, system: System) -> LinearModel:
        x, *mediators = system.matrix[:, system.x : system.y].T
        chosen = list(range(len(mediators)))
        start = None
        if len(np.unique(x)) == 2:
            start = float(x.min())
            # Neither effect needs the slope at the start of a mediator that is constant there.
            chosen = [k for k in chosen if np.ptp(mediators[k][x == start])]
            x = x - x.max()
        return cls(chain, system.with_products(x, chosen, chain), tuple(chosen), start)

    def __str__(self) -> str:
        if not self.interacting:
            return "least squares"
        return f"least squares, with {self.chain.x}-by-mediator interaction"

    @property
    def _averaged(self) -> Array:
        """The columns whose means the effects depend on."""
        x = self.system.x
        columns = [x, *(x + 1 + k for k in self.interacting)] if self.interacting else []
        return self.system.matrix[:, columns]

    @property
    def _names(self) -> list[str]:
        paths = [*self.chain.each("a"), "direct", *self.chain.each("b")]
        means = ["mean of x", *(f"mean {k}" for k in self.interacting)] if self.interacting else []
        return [*paths, *(f"product {k}" for k in self.interacting), *means]

    def _parameters(self, coefficients: list[Array], weights: Array) -> Array:
        means = weights @ self._averaged / weights.sum(axis=1, keepdims=True)
        return np.hstack([*(own[:, self.system.x :] for own in coefficients), means])

    def _effects(self, named: Mapping[str, Array]) -> dict[str, Array]:
        paths = dict(named)
        for k in self.interacting:
            a, b = self.chain.each("a")[k], self.chain.each("b")[k]
            product, mediator, x = named[f"product {k}"], named[f"mean {k}"], named["mean of x"]
            if self.start is None:
                paths[b] = named[b] + product * x
            else:
                mediator = mediator + named[a] * (self.start - x)
            paths["direct"] = paths["direct"] + product * mediator
        return products(self.chain, paths)

    def draws(self, counts: Array) -> dict[str, Array]:
        weights = counts * self.system.weights
        parameters = self._parameters(self.system.refit(weights), weights)
        return self._effects(by_name(self._names, parameters))

    def __call__(self, counts: Array) -> Array:
        return as_matrix(self.draws(counts))

    def terms(self, cov_type: str, keys: RowKeys) -> Estimates:
        """By the delta method, on the equations' joint covariance."""
        system = self.system
        leave_out = cov_type == "HC3"
        (values,) = self._parameters(system.coefficients, system.weights[None])
        influence = system.influence_with_means(system.x, self._averaged, leave_out=leave_out)
        parameters = Estimates.of_rows(self._names, values, influence, keys, np.inf)
        if cov_type == "nonrobust":
            parameters = replace(parameters, covariance=system.classical_covariance())
        terms = parameters.derive(self._effects, jackknife=keys.clusters is not None)
        jacobian = linearise(self._effects, self._names, values)[2]
        terms = replace(terms, df=system.df(jacobian, system.x, leave_out=leave_out))
        careful = leave_out or keys.clusters is not None
        return curved(terms, parameters, self._effects) if careful else terms

    @property
    def step_labels(self) -> pd.DataFrame:
        chain = self.chain
        labels = [("total", 1, chain.y)]
        labels += [(a, 2, m) for a, m in zip(chain.each("a"), chain.mediators, strict=True)]
        labels += [(term, 3, chain.y) for term in ("direct", *chain.each("b"))]
        return pd.DataFrame(labels, columns=["term", "step", "outcome"])

    def steps(self, cov_type: str) -> StepSlopes:
        """Each regression fitted alone: y on x; each mediator on x; y on both."""
        system = self.system
        labels = self.step_labels
        equations = [Equation(system.y, system.x + 1), *system.equations]
        terms = labels.groupby(["step", "outcome"], sort=False)["term"].agg(list)
        fits = [
            least_squares(
                system.matrix[:, column],
                system.matrix[:, :width],
                [""] * system.x + names,
                cov_type,
                weights=system.weights,
                clusters=system.clustering.codes,
                absorption=system.absorption,
            ).estimates.select(names)
            for (column, width), names in zip(equations, terms, strict=True)
        ]
        slopes = Estimates(
            tuple(labels["term"]),
            np.concatenate([fit.values for fit in fits]),
            linalg.block_diag(*(fit.covariance for fit in fits)),
            np.concatenate([fit.dfs for fit in fits]),
        )
        return StepSlopes(labels, slopes)
