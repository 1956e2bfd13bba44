"""A classifier's measures on held-out images, and what they say of each method.

An error has two parts: which images were held out, and which fit scored them. Every method's are
drawn with the same multipliers, so differences are paired. Cells are coded as in ``methods``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference import rates
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inference.influence import Clustering, by_cluster
from gapdecomp.inference.intervals import adjust_p_values, critical_value
from gapdecomp.inference.rates import placements
from gapdecomp.inference.simultaneous import Bracketed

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


def on_every_image(scores: Array, cells: Array) -> Array:
    """One fit's accuracy in each cell, and then its AUC. Only differences between fits count."""
    placed = placements(cells // 2, cells % 2, scores, np.ones(len(cells)))
    return np.r_[_by_cell(cells, (scores > 0) == cells % 2), _by_cell(cells, placed).mean()]


def _by_cell(cells: Array, values: Array) -> Array:
    return np.asarray(np.bincount(cells, values) / np.bincount(cells))


class Scorer:
    """It has normal draws for each fold's fit and cluster. Past a few thousand, clusters share."""

    def __init__(self, units: Array, folds: Array) -> None:
        self._units, self._folds = units, folds
        count, rng = units.max() + 1, fixed_stream(4)
        self._buckets = rng.permutation(count)[units] % _MOST_BUCKETS
        self._normal = rng.standard_normal((min(count, _MOST_BUCKETS), _DRAWS), np.float32)
        self._of_fits = rng.standard_normal((FOLDS, _DRAWS)) / np.sqrt(FOLDS - 1)
        # Two good fits differ in AUC by little but noise, and each fold's is in the others' fits.
        # So those draws are Student's, with the jackknife's scale.
        self._student = (FOLDS - 1) * np.sqrt((1 - 1 / FOLDS) / rng.chisquare(FOLDS - 1, _DRAWS))

    def __call__(
        self,
        cells: Array,
        baseline: Array,
        predicted: Array,
        scores: Array | None,
        rng: np.random.Generator,
        fits: Array | None = None,
    ) -> dict[str, Bracketed]:
        """The measures. The ``baseline``'s predictions decide which group was ahead.

        ``fits`` has a row of ``on_every_image`` for each fold's fit. The classifier that a user
        gets is one more such fit, so their spread adds to the error.
        """
        sizes, right = np.bincount(cells), (predicted == cells % 2).astype(float)
        by_cell, before = _by_cell(cells, right), _by_cell(cells, baseline == cells % 2)
        auc, on_auc = (np.nan, 0 * right) if scores is None else self._auc(cells, scores)
        # Few or unequal clusters raise each row's influence on its cell.
        units = [effective_count(np.bincount(self._units[cells == c])) for c in range(len(sizes))]
        student = critical_value(np.maximum(np.array(units) - 1, 1), 0.025) / special.ndtri(0.975)
        inflation = Clustering(self._units).in_means(cells) * student[cells]
        on_cell = inflation * (right - by_cell[cells]) / sizes[cells]
        overall = np.array([(right - right.mean()) / len(right), inflation * on_auc])
        in_cells = sparse.csr_array((on_cell, (cells, self._buckets))).toarray()
        sums = np.vstack([in_cells, by_cluster(overall, self._buckets)]).astype(np.float32)
        *of_cells, of_accuracy, of_auc = sums @ self._normal
        unseen = _unseen_error(by_cell, sizes)[:, None] * rng.standard_normal((len(sizes), _DRAWS))
        if fits is not None:
            spread = (fits - fits.mean(axis=0)).T @ self._of_fits
            unseen, of_auc = unseen + spread[:-1], of_auc + spread[-1] * self._student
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
            ahead = 2 * before[side].argmax() + np.arange(2)
            measures[AHEAD[gap]] = Bracketed.smooth(by_cell[ahead].mean(), errors[ahead].mean(0))
        return measures

    def _auc(self, cells: Array, scores: Array) -> tuple[float, Array]:
        """The mean of the groups' AUCs, and each row's influence on it (DeLong's).

        Only images of one fold are compared, since each fold was scored by its own fit.
        """
        groups, halves = cells // 2, cells + (cells.max() + 1) * self._folds
        others = np.bincount(halves, minlength=halves.max() + 2)[halves ^ 1]
        placed = np.nan_to_num(placements(halves // 2, cells % 2, scores, np.ones(len(cells))))
        pairs = np.bincount(groups, others) / 2
        if not pairs.all():
            return np.nan, 0 * scores
        by_group = np.bincount(groups, placed * others) / 2 / pairs
        return by_group.mean(), (placed - by_group[groups]) * others / pairs[groups] / len(pairs)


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
        clear = self.adjusted[measure].get(method, np.nan) < 1 - level
        return int(np.sign(self.change(method, measure).value)) if clear else 0

    def informative(self, method: str, level: float) -> bool:
        """Whether it clearly beats a coin, whose gaps are zero and whose every cell is one half."""
        lowest, _ = self.measures[method][BALANCED].interval(1 - (1 - level) / len(self.measures))
        return lowest > 0.5

    def narrows(self, method: str, level: float) -> bool:
        narrower = any(self.direction(method, gap, level) < 0 for gap in self.gaps)
        return narrower and all(self.change(method, gap).value < COST for gap in self.gaps)

    def levels_down(self, method: str, level: float) -> bool:
        """Whether it narrows a gap by guessing, or mainly at the best-served group's cost.

        A group's change is in its two cells together, since a move of the threshold costs one.
        """
        if not self.narrows(method, level):
            return False
        gain = self.change(method, BALANCED).value
        for gap in (gap for gap in self.gaps if self.direction(method, gap, level) < 0):
            sizes = self.value(self.baseline, gap), self.value(method, gap)
            lost = self.direction(method, AHEAD[gap], level) < 0
            if rates.levels_down(*sizes, ahead_lost=lost, net_gain=gain):
                return True
        return not self.informative(method, level)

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
