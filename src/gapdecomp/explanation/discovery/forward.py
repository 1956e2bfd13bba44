"""The search of one half of the rows: each step adds the setting that best predicts the outcome.

Every step allows for the group and for the settings before it. A setting that is equally common in
both groups is taken too, since a neighbour that is not would otherwise be credited with its effect.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from gapdecomp._typing import Array
from gapdecomp.explanation.discovery.candidates import FEWEST, Candidate, CandidatePool

SHARES = np.array([0.01, 0.015, 0.02, 0.03, 0.045, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5])
COINCIDES = 0.75  # a correlation with the group
# Correlations at which two candidates are one. Words blur into each other; columns need not.
_SAME_WORD = 0.7
_SAME = 0.9
_STEPS_PER_SETTING = 3
_CHANCE = 0.05  # shared among the candidates, it sets the statistic at which the search stops
_NEW = 0.02  # the least share of its variance that a setting must add to the model
_TIED = 1e-9  # statistics within this share of each other differ only by rounding


@dataclass(frozen=True, eq=False)
class Choice:
    """The rows in which ``candidate`` has at least the value ``cut``."""

    candidate: Candidate
    cut: float
    synonyms: tuple[Choice, ...] = ()
    renames_group: bool = False

    @property
    def name(self) -> str:
        sign = self.candidate.sign
        end = f" {'>=' if sign > 0 else '<='} {sign * self.cut + 0.0:.6g}" if sign else ""
        return self.candidate.name + end

    def holds(self, slots: Array) -> Array:
        return self.candidate.values(slots) >= self.cut

    def nearness(self, slots: Array) -> Array | None:
        """A soft ``holds``. A cut misses some images that show the thing, and they lie near it."""
        if not self.candidate.on_vectors:
            return None
        scores = self.candidate.values(slots).astype(float)
        return np.asarray(np.tanh((scores - self.cut) / scores.std()))

    def members(self, slots: Array) -> Array:
        """The places among ``slots`` of the rows inside, the highest score first."""
        inside = np.flatnonzero(self.holds(slots))
        return inside[np.argsort(-self.candidate.values(slots[inside]), kind="stable")]


class Slices:
    """Every cut of every candidate, in the rows that are searched.

    A candidate's cuts are nested, so each is a start of one ranked list of rows.
    """

    def __init__(self, pool: CandidatePool, slots: Array) -> None:
        self.slots = slots
        place = np.full(len(pool.positions), -1, np.int32)
        place[slots] = np.arange(len(slots))
        self.candidates: list[Candidate] = []
        self._ranked: list[tuple[Array, Array]] = []
        cuts = [np.zeros(0)]
        for candidate in pool.candidates:
            if candidate.members is None:
                order, ends, values = _ranking(candidate.values(slots))
            else:
                order = place[candidate.members]
                order = order[order >= 0]
                ends = np.array([len(order)])
                values = np.ones(1)
            usable = (ends >= FEWEST) & (ends <= len(slots) - FEWEST)
            if usable.any():
                ends = ends[usable]
                self.candidates.append(candidate)
                self._ranked.append((order[: ends[-1]].astype(np.int32), np.r_[0, ends[:-1]]))
                cuts.append(values[usable])
        self.cuts = np.concatenate(cuts)
        self.owner = np.repeat(np.arange(len(self.candidates)), [len(own) for own in cuts[1:]])

    def sums(self, values: Array) -> Array:
        return np.concatenate(
            [np.add.reduceat(values.take(order), starts).cumsum() for order, starts in self._ranked]
        )

    def smoothed(self, values: Array) -> Array:
        """Each slice's value, averaged with the next cuts': a fluke seldom holds for several."""
        joined = self.owner[1:] == self.owner[:-1]
        before = np.r_[values[0], np.where(joined, values[:-1], values[1:])]
        after = np.r_[np.where(joined, values[1:], values[:-1]), values[-1]]
        return np.asarray((before + 2 * values + after) / 4)

    def choice(self, index: int) -> Choice:
        return Choice(self.candidates[self.owner[index]], float(self.cuts[index]))


def _ranking(scores: Array) -> tuple[Array, Array, Array]:
    """Rows from the highest score down, how many each cut takes, and the cuts. Ties stay whole."""
    order = np.argsort(-scores)
    falling = scores[order]
    cuts = np.unique(falling[np.ceil(SHARES * len(scores)).astype(int) - 1])[::-1]
    if cuts[-1] == falling[-1] < falling[0]:  # the lowest value would take every row
        cuts = np.unique(np.maximum(cuts, falling[falling > falling[-1]][-1]))[::-1]
    return order, np.searchsorted(-falling, -cuts, "right"), cuts


def _first_largest(values: Array) -> int:
    return int(np.isclose(values, values.max(), rtol=_TIED, atol=0).argmax())


def _harder_side(index: int, statistics: Array) -> int:
    """This slice or, if the outcome is higher in it, any that says the same from the other side."""
    mirrors = np.isclose(statistics, -statistics[index], rtol=_TIED, atol=0)
    return int(mirrors.argmax()) if statistics[index] > 0 and mirrors.any() else index


class Forward:
    """A weighted regression of the outcome on the group, to which slices are added in turn.

    A higher outcome is a better one.
    """

    def __init__(self, slices: Slices, outcome: Array, group: Array, weights: Array) -> None:
        self._slices = slices
        self._outcome = outcome
        self._group = group
        self._weights = weights / weights.sum()
        self._shares = slices.sums(self._weights)
        self._variances = np.maximum(self._shares * (1 - self._shares), 1e-12)
        # Orthonormal columns of the model, and what they leave of the outcome and of each slice.
        self._basis = [np.ones(len(outcome))]
        self._residuals = outcome - self._weights @ outcome
        self._products = slices.sums(self._weights * self._residuals)
        self._left = self._variances.copy()
        self._open = np.ones(len(self._shares), bool)
        self._with_group = np.abs(self._add(group * 1.0)) / np.sqrt(self._variances)

    def coinciding(self) -> list[Choice]:
        return self._strongest(self._with_group, self._with_group >= COINCIDES)

    def run(self, top: int) -> list[Choice]:
        """Settings in the order found, until the best that is left could well be chance.

        If even the first could, it is the one whose weaker factor is strongest. With no more than
        ``top`` distinct candidates, every one is taken.
        """
        slices = self._slices
        count = max(1, sum(not candidate.repeats for candidate in slices.candidates))
        chance = 0.0 if count <= top else -special.ndtri(_CHANCE / count)
        chosen: list[Choice] = []
        while len(chosen) < _STEPS_PER_SETTING * top:
            statistics = self._statistics()
            effects = np.abs(statistics)
            steady = np.where(effects > 0, slices.smoothed(effects), 0)
            if steady.max() > chance:
                own = slices.owner == slices.owner[_first_largest(steady)]
                chosen.append(self._take(_harder_side(_first_largest(effects * own), statistics)))
                continue
            if not chosen and steady.max() > 0:
                differences = self._with_group * np.sqrt(len(self._outcome))
                weaker = np.where(effects > 0, np.minimum(steady, differences), -1)
                chosen.append(self._take(_harder_side(_first_largest(weaker), statistics)))
            break
        return chosen

    def contributions(self, chosen: Sequence[Choice]) -> Array:
        """What these rows suggest that each of the chosen settings contributes."""
        members = np.column_stack([choice.holds(self._slices.slots) for choice in chosen])
        root = np.sqrt(self._weights)[:, None]
        by_group = np.column_stack([np.ones(len(members)), self._group]) * root
        differences = np.linalg.lstsq(by_group, members * root, rcond=None)[0][-1]
        design = np.hstack([members * root, by_group])
        slopes = np.linalg.lstsq(design, self._outcome * root[:, 0], rcond=None)[0]
        return np.asarray(differences * slopes[: len(chosen)])

    def _statistics(self) -> Array:
        """Each slice's score statistic; 0 for one that cannot be added."""
        unexplained = self._weights @ self._residuals**2
        if unexplained <= 1e-20 * np.ptp(self._outcome) ** 2 or not np.ptp(self._outcome):
            return np.zeros(len(self._open))
        usable = self._open & (self._left > _NEW * self._variances)
        spread = np.where(usable, self._left, np.inf) * unexplained * (self._weights**2).sum()
        return np.asarray(self._products / np.sqrt(spread))

    def _add(self, column: Array) -> Array:
        """Add a column to the model, and return each slice's product with what is new in it."""
        for earlier in self._basis:
            column = column - earlier * (self._weights @ (earlier * column))
        column = column / np.sqrt(self._weights @ column**2)
        along = self._slices.sums(self._weights * column)
        slope = self._weights @ (column * self._residuals)
        self._basis.append(column)
        self._residuals = self._residuals - slope * column
        self._products -= slope * along
        self._left -= along**2
        return along

    def _take(self, index: int) -> Choice:
        slices = self._slices
        choice = slices.choice(index)
        members = choice.holds(slices.slots) * 1.0
        covariances = slices.sums(self._weights * members) - self._shares * self._shares[index]
        alike = covariances / np.sqrt(self._variances * self._variances[index])
        words = np.array([c.on_vectors for c in slices.candidates])[slices.owner]
        same = self._open & (alike >= np.where(words | words[index], _SAME_WORD, _SAME))
        synonyms = self._strongest(alike, same & (slices.owner != slices.owner[index]))
        self._open &= ~np.isin(slices.owner, slices.owner[same])
        self._add(members)
        renames = bool(self._with_group[index] >= COINCIDES)
        return Choice(choice.candidate, choice.cut, tuple(synonyms), renames)

    def _strongest(self, strength: Array, flagged: Array) -> list[Choice]:
        choices: dict[str, Choice] = {}
        at = np.flatnonzero(flagged)
        for index in at[np.argsort(-strength[at].round(9), kind="stable")]:
            choice = self._slices.choice(index)
            choices.setdefault(choice.candidate.name, choice)
        return list(choices.values())
