"""What the measures say of each method, beside the baseline."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.repairs.scoring import BALANCED, GAPS, MEASURES, WORST_CELL

COST = 0.01  # the most that a gain may cost in balanced accuracy, or in the other gap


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

    def value(self, method: str, measure: str) -> float:
        return self.measures[method][measure].value

    def change(self, method: str, measure: str) -> Bracketed:
        return self.measures[method][measure] - self.measures[self.baseline][measure]

    @cached_property
    def adjusted(self) -> dict[tuple[str, str], float]:
        """Holm's p-values over the methods, for each measure."""
        out = {}
        for measure in MEASURES:
            own = np.array([self.change(method, measure).p_value for method in self.others])
            for method, p_value in zip(self.others, adjust_p_values(own, "holm"), strict=True):
                out[method, measure] = float(p_value)
        return out

    def direction(self, method: str, measure: str, level: float) -> int:
        """1 if the measure clearly rose, -1 if it clearly fell, and otherwise 0."""
        if not self.adjusted.get((method, measure), np.nan) < 1 - level:
            return 0
        return 1 if self.change(method, measure).value > 0 else -1

    def informative(self, method: str, level: float) -> bool:
        """Whether it clearly beats a coin, whose gaps are zero and whose every cell is one half."""
        lowest, _ = self.measures[method][BALANCED].interval(1 - (1 - level) / len(self.measures))
        return lowest > 0.5

    def narrows(self, method: str, level: float) -> bool:
        """One of the gaps is clearly narrower, and the other is not much wider."""
        narrower = any(self.direction(method, gap, level) < 0 for gap in GAPS)
        return narrower and all(self.change(method, gap).value < COST for gap in GAPS)

    def levels_down(self, method: str, level: float) -> bool:
        """It narrows, but the worst cell has not gained, the cells have lost, or it guesses."""
        no_gain = self.change(method, WORST_CELL).value <= 0
        lost = self.change(method, BALANCED).value < -COST
        return self.narrows(method, level) and (
            no_gain or lost or not self.informative(method, level)
        )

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
