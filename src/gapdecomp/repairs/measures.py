"""A classifier's measures on held-out images, and what they say of each method.

An error has two parts: which images were held out, and which fit scored them. Every method's are
drawn with the same multipliers, so differences are paired.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference import rates
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.intervals import adjust_p_values, critical_value

GAPS = {f"{rate.name}_gap": rate for rate in rates.RATES if rate.given_truth}
WORST_CELL = "worst_cell"
BALANCED = "balanced_accuracy"
ACCURACY = "accuracy"
AUC = "auc"
MEASURES = (*GAPS, WORST_CELL, BALANCED, ACCURACY, AUC)
# For each gap, one more measure: the balanced accuracy of the group that the baseline put ahead.
AHEAD = {gap: f"ahead_in_{gap}" for gap in GAPS}
COST = 0.01  # the most that a gain may cost in balanced accuracy, or in another gap
FOLDS = 5
_DRAWS = 4000
_MOST_BUCKETS = 2000


class Multipliers:
    """Normal draws for each fold's fit, and each cluster. Past a few thousand, clusters share."""

    def __init__(self, units: Array, rng: np.random.Generator) -> None:
        count = units.max() + 1
        self.units = units
        self._buckets = rng.permutation(count)[units] % _MOST_BUCKETS
        self._normal = rng.standard_normal((min(count, _MOST_BUCKETS), _DRAWS), np.float32)
        self.of_fits = rng.standard_normal((FOLDS, _DRAWS)) / np.sqrt(FOLDS - 1)
        # It makes those draws Student's, for a spread that is known from so few fits.
        self.student = np.sqrt((FOLDS - 1) / rng.chisquare(FOLDS - 1, _DRAWS))

    def errors(self, *parts: tuple[Array, Array]) -> Array:
        """A row of draws for each estimate. A part has each row's influence, and on which one."""
        width = len(self._normal)
        sums = [
            np.bincount(which * width + self._buckets, influence, (which.max() + 1) * width)
            for influence, which in parts
        ]
        return np.asarray(np.concatenate(sums).reshape(-1, width).astype(np.float32) @ self._normal)


def on_every_image(scores: Array, cells: Array) -> Array:
    """One fit's accuracy in each cell, and then its AUC. Only differences between fits count."""
    cells = cells[np.argsort(scores)]
    below = ((np.cumsum(cells == c), cells == c + 1) for c in range(0, cells.max(), 2))
    auc = np.mean([without[inside].mean() / without[-1] for without, inside in below])
    return np.r_[np.bincount(cells, (np.sort(scores) > 0) == cells % 2) / np.bincount(cells), auc]


class ClassScorer:
    """Scores classifiers of one class. A cell's code is twice its group's, plus its class."""

    def __init__(self, cells: Array, folds: Array, multipliers: Multipliers, baseline: Array):
        """``baseline`` holds the predictions that decide which group was ahead."""
        self.cells, self.folds, self.multipliers = cells, folds, multipliers
        self.sizes = np.bincount(cells)
        units = multipliers.units
        clusters = [effective_count(np.bincount(units[cells == c])) for c in range(len(self.sizes))]
        student = critical_value(np.maximum(np.array(clusters) - 1, 1), 0.025)
        student /= critical_value(np.inf, 0.025)
        # Few or unequal clusters raise each row's influence on its cell.
        self._inflation = Clustering(units).in_means(cells) * student[cells]
        self._baseline = np.bincount(cells, baseline == cells % 2) / self.sizes

    def __call__(
        self,
        predicted: Array,
        scores: Array | None,
        rng: np.random.Generator,
        fits: Array | None = None,
    ) -> dict[str, Bracketed]:
        """The measures. Without ``scores`` the AUC is missing.

        ``fits`` has a row of ``on_every_image`` for each fold's fit. The classifier that a user
        gets is one more such fit, so their spread adds to the error.
        """
        cells, sizes = self.cells, self.sizes
        right = (predicted == cells % 2).astype(float)
        by_cell = np.bincount(cells, right) / sizes
        auc, on_auc = (np.nan, 0 * right) if scores is None else self._auc(scores)
        *of_cells, of_accuracy, of_auc = self.multipliers.errors(
            (self._inflation * (right - by_cell[cells]) / sizes[cells], cells),
            ((right - right.mean()) / len(right), 0 * cells),
            (self._inflation * on_auc, 0 * cells),
        )
        unseen = _unseen_error(by_cell, sizes)[:, None] * rng.standard_normal((len(sizes), _DRAWS))
        if fits is not None:
            spread = (fits - fits.mean(axis=0)).T @ self.multipliers.of_fits
            unseen += spread[:-1]
            # Two good fits differ in AUC by little but noise, and each fold's is in the others'
            # fits. The jackknife's scale allows for that dependence.
            of_auc = of_auc + spread[-1] * self.multipliers.student * (FOLDS - 1) / np.sqrt(FOLDS)
        errors = np.array(of_cells) + unseen
        measures = {
            WORST_CELL: Bracketed.smallest(by_cell, errors),
            BALANCED: Bracketed.smooth(by_cell.mean(), errors.mean(axis=0)),
            ACCURACY: Bracketed.smooth(right.mean(), of_accuracy + sizes @ unseen / len(right)),
            AUC: Bracketed.smooth(auc, of_auc),
        }
        for gap, rate in GAPS.items():
            # Such a rate is the accuracy of one cell in each group, or one minus that.
            side = slice(int(rate.among == rates.WITH_CLASS), None, 2)
            measures[gap] = Bracketed.range(by_cell[side], errors[side])
            ahead = 2 * self._baseline[side].argmax() + np.arange(2)
            measures[AHEAD[gap]] = Bracketed.smooth(by_cell[ahead].mean(), errors[ahead].mean(0))
        return measures

    def _auc(self, scores: Array) -> tuple[float, Array]:
        """The mean of the groups' AUCs, and each row's influence on it (DeLong's).

        Only images of one fold are compared, since each fold was scored by its own fit.
        """
        groups, inside = np.divmod(self.cells, 2)
        strata = groups * (self.folds.max() + 1) + self.folds
        halves = 2 * strata + inside
        series = pd.Series(scores)
        others_below = (series.groupby(strata).rank() - series.groupby(halves).rank()).to_numpy()
        others = np.bincount(halves, minlength=2 * strata.max() + 2)[halves ^ 1]
        in_order = np.where(inside, others_below, others - others_below)
        pairs = np.bincount(groups, others) / 2
        if not pairs.all():
            return np.nan, 0 * scores
        by_group = np.bincount(groups, in_order) / 2 / pairs
        influence = (in_order - by_group[groups] * others) / pairs[groups] / len(pairs)
        return float(by_group.mean()), influence


def _unseen_error(accuracies: Array, sizes: Array) -> Array:
    """A cell with no mistakes, or two methods that agree on it, may differ on the next image.

    This adds what Agresti and Coull's variance has beyond the plain one, and at least one image's.
    """
    padded = (accuracies * sizes + 2) / (sizes + 4)
    shortfall = padded * (1 - padded) / (sizes + 4) - accuracies * (1 - accuracies) / sizes
    return np.asarray(np.sqrt(np.maximum(shortfall, 1 / sizes**2)))


@dataclass(frozen=True, eq=False)
class Verdicts:
    """``measures`` are means over the classes, by method. The first method is the baseline."""

    measures: dict[str, dict[str, Bracketed]]
    needs: dict[str, tuple[str, ...]]
    false_alarms: dict[str, float]  # over all the groups
    classes: int

    @property
    def baseline(self) -> str:
        return next(iter(self.measures))

    @property
    def others(self) -> list[str]:
        return list(self.measures)[1:]

    @property
    def reported(self) -> list[str]:
        return [measure for measure in MEASURES if measure in self.measures[self.baseline]]

    @property
    def gaps(self) -> list[str]:
        return [measure for measure in self.reported if measure in GAPS]

    def value(self, method: str, measure: str) -> float:
        return self.measures[method][measure].value

    def change(self, method: str, measure: str) -> Bracketed:
        return self.measures[method][measure] - self.measures[self.baseline][measure]

    @cached_property
    def adjusted(self) -> dict[str, dict[str, float]]:
        """By measure and method: the p-value of the change, by Holm's test over the methods."""
        out = {}
        for measure in self.measures[self.baseline]:
            p_values = np.array([self.change(method, measure).p_value for method in self.others])
            out[measure] = dict(zip(self.others, adjust_p_values(p_values, "holm"), strict=True))
        return out

    def direction(self, method: str, measure: str, level: float) -> int:
        """1 if the measure clearly rose, -1 if it clearly fell, and otherwise 0."""
        if not self.adjusted[measure].get(method, np.nan) < 1 - level:
            return 0
        return 1 if self.change(method, measure).value > 0 else -1

    def informative(self, method: str, level: float) -> bool:
        """Whether it clearly beats a coin, whose gaps are zero and whose every cell is one half."""
        lowest, _ = self.measures[method][BALANCED].interval(1 - (1 - level) / len(self.measures))
        return lowest > 0.5

    def narrows(self, method: str, level: float) -> bool:
        """One of the gaps is clearly narrower, and no other is much wider."""
        narrower = any(self.direction(method, gap, level) < 0 for gap in self.gaps)
        return narrower and all(self.change(method, gap).value < COST for gap in self.gaps)

    def levels_down(self, method: str, level: float) -> bool:
        """Whether it narrows a gap by guessing, or mainly at the best-served group's cost.

        A group's change is in its two cells together, since a move of the threshold costs one.
        """
        down = (
            rates.levels_down(
                self.value(self.baseline, gap),
                self.value(method, gap),
                ahead_lost=self.direction(method, AHEAD[gap], level) < 0,
                net_gain=self.change(method, BALANCED).value,
            )
            for gap in self.gaps
            if self.direction(method, gap, level) < 0
        )
        return self.narrows(method, level) and (not self.informative(method, level) or any(down))

    def best(self, level: float, without: tuple[str, ...] = ()) -> str | None:
        """The highest worst cell, of those that clearly raise it and need none of ``without``.

        A coin has a worst cell of one half, so it must beat one, and the cells must not lose.
        """
        helpful = [
            method
            for method in self.others
            if self.direction(method, WORST_CELL, level) > 0
            and self.change(method, BALANCED).value >= -COST
            and self.informative(method, level)
            and not set(without) & set(self.needs[method])
        ]
        return max(helpful, key=lambda method: self.value(method, WORST_CELL), default=None)
