"""Effects that are products of linear slopes: natural ones, and Baron and Kenny's.

Every slope may be linear in a moderator's columns (Preacher, Rucker and Hayes 2007). The effects at
one of its values then come from the slopes there. No moderator is one with no columns.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import as_matrix, by_name
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs import coding
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.mediation.system import Chain, System

PROPORTION = "proportion_mediated"
COV_TYPES = ("nonrobust", "HC0", "HC3")
_MOST_LEVELS = 20
_PERCENTILES = (16, 50, 84)


def products(chain: Chain, a: Array, b: Array, direct: Array) -> dict[str, Array]:
    """The effects, from slopes with a row for each replicate and a column for each mediator."""
    out = by_name(chain.each("a"), a) | by_name(chain.each("b"), b)
    if len(chain.mediators) > 1:
        out |= by_name(chain.each("indirect"), a * b)
    indirect = (a * b).sum(axis=1)
    return out | {"direct": direct, "indirect": indirect, "total": direct + indirect}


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
    drawn = terms.with_draws(as_matrix({n: draws[n] for n in terms.names}), interval, widen=widen)
    return drawn.as_ratio(PROPORTION, draws["total"]) if PROPORTION in draws else drawn


def numbered(values: Array, influence: Array, keys: RowKeys) -> Estimates:
    """A model's parameters, which need no names."""
    return Estimates.of_rows(list(map(str, range(len(values)))), values, influence, keys, np.inf)


class Moderator(NamedTuple):
    """Its centred columns ``at`` each value that is shown, and the pairs of values compared."""

    name: str
    at: dict[str, Array]
    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, values: pd.Series) -> tuple[Self, Array]:
        """With each row's columns. The reference is the first of two levels, or the largest."""
        name = str(values.name)
        codes, levels = coding.ordered_levels(values)
        if len(levels) < 2:
            raise IdentificationError(f"The moderator {name!r} is constant.")
        if len(levels) > 2 and not coding.is_categorical(values):
            numbers = coding.numbers(values)
            points = np.unique(np.percentile(numbers, _PERCENTILES, method="inverted_cdf"))
            points = points if len(points) > 1 else np.array([numbers.min(), numbers.max()])
            points = points.round(max(0, 2 - int(np.log10(np.ptp(points)) // 1)))
            at = {f"{point:.15g}": np.array([point - numbers.mean()]) for point in points}
            low, *_, high = at
            return cls(name, at, [(high, low)]), (numbers - numbers.mean())[:, None]
        if len(levels) > _MOST_LEVELS:
            raise DataError(
                f"The moderator {name!r} has {len(levels):,} levels, and may have {_MOST_LEVELS}."
            )
        counts = np.bincount(codes)
        coded = (np.eye(len(levels)) - counts / len(codes))[:, 1:]
        labels = list(map(str, levels))
        reference = labels[0 if len(labels) == 2 else counts.argmax()]
        pairs = [(label, reference) for label in labels if label != reference]
        return cls(name, dict(zip(labels, coded, strict=True)), pairs), coded[codes]

    def term(self, term: str, *values: str) -> str:
        """A term's name at one value, or that of its difference between two."""
        return f"{term} | {self.name}={' - '.join(values)}"


@dataclass(frozen=True, eq=False)
class LinearModel:
    """With w for the moderator's columns, the system has w and xw before x. After the mediators
    come each one's products with w; and then, for those ``interacting``, with xw and with x.

    If x has two values, ``start`` is the first, and the products are zero at the second. The direct
    effect is then the pure one, and the indirect effect the total one. For any other x they are
    slopes at the means, where the versions agree.
    """

    chain: Chain
    system: System
    moderator: Moderator | None = None
    interacting: tuple[int, ...] = ()
    start: float | None = None

    @classmethod
    def of(cls, chain: Chain, system: System, by: pd.Series | None, interaction: bool) -> Self:
        covariates, x, mediators, y = np.split(system.matrix, [system.x, system.x + 1, -1], axis=1)
        moderator, w = (None, x[:, :0]) if by is None else Moderator.of(by)
        if moderator:
            moderated = [own[:, None] * w for own in mediators.T]
            matrix = np.hstack([covariates, w, x * w, x, mediators, *moderated, y])
            problem = (
                f"The paths cannot be estimated at each value of {moderator.name!r}: {chain.x} or "
                "a mediator does not vary at one, or the covariates determine it. Merge levels, "
                "or drop those covariates."
            )
            first, added = system.x, 2 * w.shape[1]
            system = replace(system, matrix=matrix, x=first + added, moderating=added)
            system.check(first, [problem] * (system.y - first))
        if not interaction:
            return cls(chain, system, moderator)
        chosen, start = tuple(range(system.mediators)), None
        if len(np.unique(x)) == 2:
            start = float(x.min())
            # Neither effect needs the slope at the start of a mediator that is constant there.
            chosen = tuple(k for k in chosen if np.ptp(mediators[x[:, 0] == start, k]))
            x = x - x.max()
        system = system.with_interaction(chain, np.hstack([x * w, x]), chosen)
        return cls(chain, system, moderator, chosen, start)

    @property
    def facts(self) -> dict[str, str]:
        x, models = self.chain.x, "least squares"
        if self.moderator:
            models += f", with every path moderated by {self.moderator.name}"
        if not self.interacting:
            return {"Models": models}
        at_means = f"slopes at the means of {x} and the mediators"
        effects = at_means if self.start is None else "pure direct, and total indirect"
        return {"Effects": effects, "Models": f"{models}, with {x}-by-mediator interaction"}

    @property
    def _first(self) -> int:
        return self.system.x - self.system.moderating

    @property
    def _averaged(self) -> Array:
        """An interaction makes the effects depend on the means of w, xw, x and the mediators."""
        system = self.system
        end = system.x + 1 + system.mediators if self.interacting else self._first
        return system.matrix[:, self._first : end]

    def _parameters(self, weights: Array) -> Array:
        paths = [own[:, self._first :] for own in self.system.coefficients(weights)]
        return np.hstack([*paths, weights @ self._averaged / weights.sum(axis=1, keepdims=True)])

    def _at(self, w: Array, parameters: Array) -> dict[str, Array]:
        draws, count, chosen = len(parameters), self.system.mediators, list(self.interacting)
        span, basis = 2 * len(w) + 1, np.r_[w, 1]
        sizes = [count * span, span, count, count * len(w), len(chosen) * len(basis)]
        parts = np.split(parameters, np.cumsum(sizes), axis=1)
        of_mediators, of_y, slopes, moderated, interactions, means = parts
        of_mediators = of_mediators.reshape(draws, count, span)
        a = of_mediators[..., len(w) :] @ basis
        b = slopes + moderated.reshape(draws, count, len(w)) @ w
        direct = of_y[:, len(w) :] @ basis
        if chosen:
            interaction = interactions.reshape(draws, len(chosen), len(basis)) @ basis
            start = means[:, [span - 1]] if self.start is None else self.start
            away = np.r_[w, 0 * basis] - means[:, :span]
            at_start = means[:, span:] + (of_mediators * away[:, None]).sum(axis=2) + a * start
            direct = direct + (interaction * at_start[:, chosen]).sum(axis=1)
            if self.start is None:
                b = b + interaction * start
        return products(self.chain, a, b, direct)

    def _effects(self, parameters: Array) -> dict[str, Array]:
        by = self.moderator
        if by is None:
            return with_proportion(self._at(np.empty(0), parameters))
        at = {label: self._at(w, parameters) for label, w in by.at.items()}
        out = {by.term(term, label): own[term] for label, own in at.items() for term in own}
        for one, other in by.pairs:
            out |= {by.term(term, one, other): at[one][term] - at[other][term] for term in at[one]}
        return out

    def __call__(self, counts: Array) -> Array:
        """Every term, with the equations fitted again under each row of ``counts``."""
        return as_matrix(self._effects(self._parameters(counts * self.system.weights)))

    def terms(self, keys: RowKeys) -> Estimates:
        """By the delta method, on the equations' joint covariance."""
        system, first = self.system, self._first
        deviations = self._averaged - system.weights @ self._averaged / system.weights.sum()
        influence = np.vstack([system.influence(first), deviations.T * system.in_mean()])
        parameters = numbered(self._parameters(system.weights[None])[0], influence, keys)
        if system.cov_type == "nonrobust":
            pulls = np.vstack([fit.pulls(first) for fit in system.fits])
            errors = np.array([fit.residuals for fit in system.fits for _ in fit.triangle[first:]])
            classical = (pulls @ pulls.T) * (errors @ errors.T) / len(system.matrix)
            parameters = replace(parameters, covariance=classical)

        def define(named: Mapping[str, Array]) -> dict[str, Array]:
            return self._effects(as_matrix(named))

        terms = parameters.derive(define, jackknife=system.clusters is not None)
        return system.corrected(terms, parameters, define, first)


def step_labels(chain: Chain) -> pd.DataFrame:
    labels = [("total", 1, chain.y)]
    labels += [(a, 2, m) for a, m in zip(chain.each("a"), chain.mediators, strict=True)]
    labels += [(term, 3, chain.y) for term in ("direct", *chain.each("b"))]
    return pd.DataFrame(labels, columns=["term", "step", "outcome"])


def fit_steps(system: System, cov_type: str) -> list[Estimates]:
    """The slopes of Baron and Kenny's regressions, in the order of ``step_labels``."""
    weights, clusters, absorption = system.weights, system.clusters, system.absorption
    slopes = []
    for column, width in [(system.y, system.x + 1), *system.equations]:
        names = ["x", *(f"mediator {k}" for k in range(1, width - system.x))]
        y, x, labels = system.matrix[:, column], system.matrix[:, :width], [""] * system.x + names
        fit = least_squares(
            y, x, labels, cov_type, weights=weights, clusters=clusters, absorption=absorption
        )
        slopes.append(fit.estimates.select(names))
    return slopes
