"""Reading a checked sample: the true groups of some rows, where all the others are guessed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import per_row
from gapdecomp.inputs.groups import Crossing

FEWEST = 30
FEWEST_OF_A_GUESS = 5
_ONLY_WRONG = 0.9


class Checks(NamedTuple):
    """Each row's guessed and checked group, or -1; and its chance of being checked, or NaN."""

    guess: Array
    truth: Array
    probability: Array

    @classmethod
    def read(cls, frame: pd.DataFrame, group: Crossing, checked: Any, probability: Any) -> Checks:
        guess, levels = coding.ordered_levels(group.values)
        labels = per_row(frame, checked, "checked")
        codes, found = coding.ordered_levels(labels)
        try:
            known = [
                coding.find_level(group.level(own), levels, str(group.values.name), group.values)
                for own in found
            ]
        except DataError as error:
            raise DataError(
                f"A checked label in {labels.name!r} is no group. {error} Give the true group "
                "where a row was checked, and leave the others empty."
            ) from None
        truth = np.array([*known, -1])[codes]
        chances = np.full(len(frame), np.nan)
        if probability is not None:
            chances = _probabilities(per_row(frame, probability, "check_probability"), truth >= 0)
        return cls(guess, truth, chances)

    def take(self, chosen: Array) -> Checks:
        return Checks(*(own[chosen] for own in self))

    def usable(self) -> tuple[Checks, Array]:
        """Rows with no guess stay if enough were checked. If not, those stand for themselves."""
        blank, checked = self.guess < 0, self.truth >= 0
        if (blank & checked).sum() >= FEWEST_OF_A_GUESS:
            return self, np.ones(len(blank), bool)
        return self._replace(probability=np.where(blank, 1, self.probability)), ~blank | checked

    def describe(self, levels: list[Any]) -> str:
        """The summary's words on them. Too few are refused."""
        checked, guessed = self.truth >= 0, self.guess >= 0
        each, due = (
            np.bincount(self.guess[own], None, len(levels)) for own in (checked & guessed, guessed)
        )
        short = np.flatnonzero(each < np.minimum(due, FEWEST_OF_A_GUESS))
        if checked.sum() < min(FEWEST, len(checked)) or len(short):
            few = "".join(f", and {each[k]} guessed to be {levels[k]}" for k in short[:3])
            raise DataError(
                f"Too few rows are checked: {checked.sum():,} in all{few}. "
                f"The correction needs {FEWEST}, and {FEWEST_OF_A_GUESS} of each guessed group. "
                "Check more (sample_to_check), or leave checked out and use "
                "sensitivity(group_error=)."
            )
        implied = (1 / self.probability[checked]).sum()
        if implied > 2 * len(checked) or implied < len(checked) / 2:
            raise DataError(
                f"By check_probability, the {checked.sum():,} checked rows stand for "
                f"{implied:,.0f} rows, but there are {len(checked):,}. Give each one's chance of "
                "being drawn from this table."
            )
        wrong = (checked & guessed & (self.guess != self.truth)).sum()
        if wrong > _ONLY_WRONG * (checked & guessed).sum():
            raise DataError(
                f"{wrong:,} of the {checked.sum():,} checked labels differ from the guess. Give "
                "the true group of every row that was checked, also where the guess was right."
            )
        return f"groups corrected from {checked.sum():,} checked rows ({wrong:,} guessed wrongly)"


def _probabilities(values: pd.Series, checked: Array) -> Array:
    chances = coding.numbers(values)
    bad = np.where(np.isnan(chances), checked, (chances <= 0) | (chances > 1))
    if bad.any():
        raise DataError(
            f"check_probability must lie in (0, 1], and be given for every checked row, but "
            f"{values.name!r} is {chances[bad][0]:g} in row {values.index[bad][0]}. Rows that "
            "could not have been checked cannot be corrected: leave them out."
        )
    return chances
