"""How far wrong guesses of the group, and rows with no group, could move a decomposition.

In each cell of class and outcome, a 2 by 2 matrix of error rates takes the true groups' totals to
the guessed groups'. Inverting it gives the estimates that those rates imply. Each rate may be
anything up to ``group_error``, and a cell's rows with no group may be in either, so the bounds are
the extremes over the corners of that box. Annotations enter as strata of the class's effect.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Self

import numpy as np
from scipy import optimize

from gapdecomp._typing import Array
from gapdecomp.decomposition import score
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import GAP, GROUPS, TREATED, UNTREATED, Key
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments

MOST_ERROR = 0.49  # at a half, a guess says nothing
_NONE = 1e-12
_CELLS = 4  # without the class and with it, by the outcome's lower and upper value or half
# In each cell: whether either group's guesses err, and which group has the rows with none.
_CORNERS = np.array(list(product((0, 1), repeat=3 * _CELLS))).T.reshape(3, _CELLS, 1, 1, -1)


@dataclass(frozen=True, eq=False)
class Unmixing:
    """The estimates, and the sums of 1 and of the outcome by guessed group, cell and stratum."""

    terms: list[str]
    given: Estimates
    ungrouped: Array  # the same sums, for the rows with no group

    @classmethod
    def of(cls, fit: Fit) -> Self:
        table = fit.table
        others = {"A class with many levels": fit.names.classes, "checked": table.keys.copies}
        held = {"conditional_on": fit.names.conditions, "trim": not table.kept.all()}
        arguments.refuse({**others, **held}, "group_error")
        if table.ungrouped is None:
            raise GapDecompError(
                "group_error needs a fresh result of decompose, on a table with just two groups: "
                "a guess could also belong to a third. Recode the group, or check a sample."
            )
        terms = {term: term for term in fit.terms}
        strata = np.zeros(len(table.arm), np.intp)
        if (drivers := fit.drivers.value) is not None and drivers.strata is not None:
            strata = drivers.strata
        elif fit.estimates.select(["selection"]).errors[0] > 0:
            terms = {"total": "total"}
        terms[Key("cell_mean", GAP, TREATED)] = "recall_gap"

        middle = 0.5 if fit.binary else np.median(table.outcome)
        shape = (len(GROUPS), _CELLS, strata.max() + 1)
        places = (table.rows.group, 2 * table.arm + (table.outcome > middle), strata)
        inside = np.arange(np.prod(shape))[:, None] == np.ravel_multi_index(places, shape)
        by_row = np.stack([inside, inside * table.outcome], axis=1).reshape(-1, len(strata))
        shares = score.shares_of(table.weights)
        names, df = list(map(str, range(len(by_row)))), fit.estimates.dfs.max()
        influence = score.influence(by_row, shares)
        sums = Estimates.of_rows(names, by_row @ shares, influence, table.keys, df)
        given = Estimates.stack({"fit": fit.estimates.select(terms), "sums": sums}).without_rows()

        arm, outcome, weight = np.nan_to_num(table.ungrouped)
        if fit.untreated_was_set:
            outcome = np.where(arm == UNTREATED, table.outcome[0], outcome)
        cell = (2 * arm + (outcome > middle)).astype(np.intp)
        totals = np.transpose([np.bincount(cell, weight * own, _CELLS) for own in (1, outcome)])
        spread = score.shares_of(sums.values[::2].reshape(shape).sum(axis=0) + _NONE)
        ungrouped = spread[..., None] * totals[:, None] / table.weights.sum()
        return cls(list(terms.values()), given, ungrouped)

    def moved(self, error: float, corners: Array, given: Mapping[str, Array]) -> dict[str, Array]:
        """The terms at some ``corners``; or at one, for several values of the estimates."""
        sums = np.reshape(list(given.values())[len(self.terms) :], (2, *self.ungrouped.shape, -1))
        both = sums.sum(axis=0)
        # No more of a group can have been guessed wrongly than were guessed to be in the other.
        most = _ratio(sums[::-1, :, :, :1], both[:, :, :1])
        rates = corners[:2] * np.where(most.real < error, most, error)
        focal = (sums[1] - rates[0] * both) / (1 - rates.sum(axis=0))
        added = np.array([1 - corners[2], corners[2]]) * self.ungrouped[..., None]
        after, before = _terms(np.array([both - focal, focal]) + added), _terms(sums)
        return {name: given[f"fit: {name}"] + after[name] - before[name] for name in self.terms}

    def bound(self, term: str, side: int, error: float, level: float | None = None) -> float:
        """The lower (-1) or upper (1) bound, or its one-sided limit."""
        corners = _CORNERS if self.ungrouped.any() else _CORNERS[..., :: 2**_CELLS]
        at = dict(zip(self.given.names, self.given.values[:, None], strict=True))
        values = side * self.moved(error, corners, at)[term]
        if level is None:
            return float(side * values.max())
        worst = self.given.derive(partial(self.moved, error, corners[..., [values.argmax()]]))
        return float(worst.select([term]).intervals(2 * level - 1)[side > 0][0])

    def robustness(self, term: str, level: float | None = None) -> float:
        """The error at which the bound nearer to zero reaches it, or a half if none does."""
        sign = -1 if self.given[f"fit: {term}"] < 0 else 1

        def room(error: float) -> float:
            return sign * self.bound(term, -sign, error, level)

        if room(0) <= 0:
            return 0.0
        return 0.5 if room(MOST_ERROR) > 0 else optimize.brentq(room, 0, MOST_ERROR, xtol=1e-5)


def _ratio(parts: Array, wholes: Array) -> Array:
    return parts / np.where(np.abs(wholes) > _NONE, wholes, 1)


def _terms(sums: Array) -> dict[str, Array]:
    """By standardising over the strata. One that lacks an arm has the arm's mean."""
    sizes, totals = np.moveaxis(sums[:, ::2] + sums[:, 1::2], 3, 0)  # by group, arm and stratum
    whole = sizes.sum(axis=(1, 2))[:, None]
    share, observed = (_ratio(own.sum(axis=2), whole) for own in (sizes, totals))
    in_cell = _ratio(observed, share)
    means = np.where(np.abs(sizes) > _NONE, _ratio(totals, sizes), in_cell[:, :, None])
    potential = _ratio((means * sizes.sum(axis=1, keepdims=True)).sum(axis=2), whole)
    # With one stratum, selection is zero by assumption, and not merely but for rounding.
    covariance = score.covariances(share, observed, potential) * (sizes.shape[2] > 1)
    terms = score.terms(observed, potential, score.components(share, potential, covariance))
    return terms | {"recall_gap": score.gap(in_cell)[TREATED]}
