"""Intervals for an estimate that rests on rates with few events.

A rate of 22 in 22 has a standard error of zero, and among many groups some always come near that.
Zou and Donner's recovery of variances (MOVER) repairs it: on each side, a rate's share of the
squared half-width is raised to what Wilson's interval gives. For a difference, that is Newcombe's.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.inference.intervals import critical_value, wilson

MANY_EVENTS = 100  # of the rarer value, past which a rate's own standard error serves
_FURTHEST = 12.0  # standard errors; smaller p-values are not told apart
_HALVINGS = 40


class Proportion(NamedTuple):
    """A rate from ``size`` rows, and what it is multiplied by in the estimate."""

    coefficient: float
    value: float
    size: float

    @property
    def events(self) -> float:
        """How many rows have the rarer value."""
        return min(self.value, 1 - self.value) * self.size


class Guard(NamedTuple):
    """The rates within an estimate, and the values that it can take.

    Where some rows say nothing of it, the truth may lie as far as ``below`` or ``above`` from what
    is estimated, whatever the sampling error.
    """

    rates: tuple[Proportion, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    below: float = 0.0
    above: float = 0.0

    @property
    def rare(self) -> list[Proportion]:
        return [rate for rate in self.rates if rate.events < MANY_EVENTS]


def rare_rates(guards: Sequence[Guard]) -> Array:
    """The coefficients, values and sizes of the rare rates, each with a column for each guard."""
    rare = [guard.rare for guard in guards]
    padded = np.tile([0.0, 0.0, 1.0], (max(map(len, rare), default=0), len(rare), 1))
    for at, own in enumerate(rare):
        if own:
            padded[: len(own), at] = own
    return padded.transpose(2, 0, 1)


def reach(
    errors: Array, rare: Array, dfs: float | Array, tails: float | Array, sides: float | Array
) -> Array:
    """How far each interval extends, on the side of -1 or 1. ``rare`` is from ``rare_rates``."""
    coefficients, rates, sizes = rare
    critical = critical_value(dfs, tails)
    low, high = wilson(rates, sizes, dfs, tails)
    distance = np.where(sides * coefficients > 0, high, low) - rates
    shortfall = distance**2 - critical**2 * rates * (1 - rates) / sizes
    added = (coefficients**2 * np.maximum(shortfall, 0)).sum(axis=0)
    return np.asarray(np.sqrt((critical * errors) ** 2 + added))


class RareEvents:
    """Intervals and p-values for several estimates at once, each with its guard."""

    def __init__(self, errors: Array, dfs: Array, guards: Sequence[Guard]) -> None:
        self._errors = errors
        self._dfs = dfs
        self._rare = rare_rates(guards)

    def reach(self, tails: float | Array, sides: float | Array) -> Array:
        return reach(self._errors, self._rare, self._dfs, tails, sides)

    def p_values(self, values: Array) -> Array:
        """The level at which each interval just reaches zero, by bisection."""
        short, beyond = np.zeros(len(values)), np.full(len(values), _FURTHEST)
        for _ in range(_HALVINGS):
            z = (short + beyond) / 2
            reaches = self.reach(special.ndtr(-z), -np.sign(values)) >= np.abs(values)
            short, beyond = np.where(reaches, short, z), np.where(reaches, z, beyond)
        return np.asarray(2 * special.ndtr(-short))
