"""Moderated mediation: every path may change with a moderator (Preacher, Rucker and Hayes 2007).

Each slope on x, on a mediator and on their product is linear in the moderator's columns. The
effects at one of its values are then those of ``linear.py``, from the slopes there.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.moments import as_matrix, by_name, linearise
from gapdecomp.inputs import coding
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.mediation.linear import PROPORTION, curved, products
from gapdecomp.mediation.system import Chain, System, require_rows

_MOST_LEVELS = 20
_PERCENTILES = (16, 50, 84)


class Moderator(NamedTuple):
    """Its centred columns ``at`` each value that is shown, and the pairs of values compared."""

    name: str
    at: dict[str, Array]
    pairs: list[tuple[str, str]]

    @classmethod
    def of(cls, values: pd.Series) -> tuple[Moderator, Array]:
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
class ModeratedModel:
    """Before x, the system has the moderator's columns and then their products with x.

    After the mediators come each one's products with the moderator's columns; and then, with an
    ``interaction``, each one's products with x times those columns, and with x.
    """

    chain: Chain
    system: System
    moderator: Moderator
    interaction: bool

    @classmethod
    def of(
        cls, chain: Chain, linear: System, moderator: Moderator, w: Array, interaction: bool
    ) -> ModeratedModel:
        covariates, x, mediators, y = np.split(linear.matrix, [linear.x, linear.x + 1, -1], axis=1)
        causes = [covariates, w, x * w, x, mediators]
        for factor in (w, np.hstack([x * w, x])) if interaction else (w,):
            causes += [own[:, None] * factor for own in mediators.T]
        added = 2 * w.shape[1]
        system = replace(
            linear, matrix=np.hstack([*causes, y]), x=linear.x + added, moderating=added
        )
        require_rows(system)
        if not system.absorption.independent(np.hstack(causes))[linear.x :].all():
            raise IdentificationError(
                f"The paths cannot be estimated at each value of {moderator.name!r}: {chain.x} or "
                "a mediator does not vary at one, or the covariates determine it. Merge levels, "
                "or drop those covariates" + (", or set interaction=False." if interaction else ".")
            )
        return cls(chain, system, moderator, interaction)

    def __str__(self) -> str:
        also = f", and {self.chain.x}-by-mediator interaction" if self.interaction else ""
        return f"least squares, with every path moderated by {self.moderator.name}{also}"

    @property
    def _first(self) -> int:
        return self.system.x - self.system.moderating

    @cached_property
    def _averaged(self) -> Array:
        """The columns whose means the effects depend on: from the moderator's to the mediators."""
        return self.system.matrix[:, self._first : self.system.x + 1 + self.system.mediators]

    @cached_property
    def _sides(self) -> Array:
        """The values of x, if it has two."""
        values = np.unique(self.system.matrix[:, self.system.x])
        return values if len(values) == 2 else values[:0]

    def _parameters(self, coefficients: list[Array], weights: Array) -> Array:
        means = weights @ self._averaged / weights.sum(axis=1, keepdims=True)
        return np.hstack([*(own[:, self._first :] for own in coefficients), means])

    def _at(self, value: Array, parameters: Array) -> dict[str, Array]:
        count, width = self.system.mediators, len(value)
        span = 2 * width + 1  # the moderator's columns, their products with x, and x
        sizes = [count * span, span, count, count * width, self.interaction * count * (width + 1)]
        of_mediators, of_y, slopes, moderated, interacting, means = np.split(
            parameters, np.cumsum(sizes), axis=1
        )
        by_mediator = (len(parameters), count, -1)
        of_mediators, basis = of_mediators.reshape(by_mediator), np.r_[value, 1]
        a = of_mediators[..., width:] @ basis
        b = slopes + moderated.reshape(by_mediator) @ value
        direct = of_y[:, width:] @ basis
        if self.interaction:
            start, end = self._sides if len(self._sides) else (means[:, [span - 1]],) * 2
            product = interacting.reshape(by_mediator) @ basis
            away = np.r_[value, 0 * basis] - means[:, :span]
            at_start = means[:, span:] + (of_mediators * away[:, None]).sum(axis=2) + a * start
            b, direct = b + product * end, direct + (product * at_start).sum(axis=1)
        paths = by_name([*self.chain.each("a"), *self.chain.each("b")], np.hstack([a, b]))
        effects = products(self.chain, paths | {"direct": direct})
        return {term: own for term, own in effects.items() if term != PROPORTION}

    def _effects(self, named: Mapping[str, Array]) -> dict[str, Array]:
        moderator = self.moderator
        at = {label: self._at(value, as_matrix(named)) for label, value in moderator.at.items()}
        out = {moderator.term(term, label): own[term] for label, own in at.items() for term in own}
        for one, other in moderator.pairs:
            out |= {moderator.term(t, one, other): at[one][t] - at[other][t] for t in at[one]}
        return out

    def __call__(self, counts: Array) -> Array:
        weights = counts * self.system.weights
        parameters = self._parameters(self.system.refit(weights), weights)
        return as_matrix(self._effects(by_name(_numbered(parameters), parameters)))

    def terms(self, cov_type: str, keys: RowKeys) -> Estimates:
        """By the delta method, on the equations' joint covariance."""
        system, leave_out = self.system, cov_type == "HC3"
        (values,) = self._parameters(system.coefficients, system.weights[None])
        influence = system.influence_with_means(self._first, self._averaged, leave_out=leave_out)
        parameters = Estimates.of_rows(_numbered(values), values, influence, keys, np.inf)
        terms = parameters.derive(self._effects, jackknife=keys.clusters is not None)
        jacobian = linearise(self._effects, parameters.names, values)[2]
        terms = replace(terms, df=system.df(jacobian, self._first, leave_out=leave_out))
        careful = leave_out or keys.clusters is not None
        return curved(terms, parameters, self._effects) if careful else terms


def _numbered(parameters: Array) -> list[str]:
    return list(map(str, range(parameters.shape[-1])))
