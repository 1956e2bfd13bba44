"""The groups: a column, a crossing or a cut quantity; their reference; and a checked sample."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct
from gapdecomp.errors import DataError, listing
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column, fold, per_row, resolve
from gapdecomp.inputs.terms import crossed_names

FEWEST = 30
FEWEST_OF_A_GUESS = 5
_ONLY_WRONG = 0.9


@dataclass(frozen=True)
class Contrast:
    """The direction of a gap: ``focal - reference``."""

    column: str
    focal: Any
    reference: Any
    inferred: bool

    @property
    def labels(self) -> tuple[str, str]:
        """Readable names of the reference and the focal group, in that order."""
        plain = np.isnan([coding.as_number(self.reference), coding.as_number(self.focal)]).all()
        prefix = "" if plain else f"{self.column}="
        return f"{prefix}{self.reference}", f"{prefix}{self.focal}"

    @property
    def gap(self) -> str:
        """The subtraction, typeset for an axis."""
        return f"{self.labels[1]} \N{MINUS SIGN} {self.labels[0]}"

    def __str__(self) -> str:
        how = " (inferred from the order of the levels; set focal or reference to choose)"
        return f"{self.labels[1]} - {self.labels[0]}{how if self.inferred else ''}"


@dataclass(frozen=True, eq=False)
class Crossing:
    """Each row's group, and the columns that it is made of, each with its levels."""

    names: tuple[str, ...]
    values: pd.Series
    factors: tuple[tuple[pd.Series, list[Any]], ...] = ()

    @classmethod
    def of(cls, frame: pd.DataFrame, text: str) -> Self:
        """A row that lacks any of the columns has no group."""
        names = crossed_names(str(text), [*frame.columns, *frame.index.names])
        if len(names) == 1:
            return cls((text,), column(frame, text))
        if len(set(names)) < len(names):
            raise DataError(f"The group {text!r} crosses a column with itself.")
        columns = [column(frame, name) for name in names]
        codes, levels = zip(*(coding.ordered_levels(values) for values in columns), strict=True)
        present = np.min(codes, axis=0) >= 0
        grouped = pd.DataFrame(np.transpose(codes)[present]).groupby(list(range(len(names))))
        labels = [
            _label(names, [own[k] for own, k in zip(levels, combination, strict=True)])
            for combination in grouped.size().index
        ]
        if len(set(map(fold, labels))) < len(labels):
            raise DataError(f"Two groups of {text} get one name, as levels hold a *. Rename those.")
        crossed = np.full(len(frame), -1)
        crossed[present] = grouped.ngroup()
        values = pd.Categorical.from_codes(crossed, pd.Index(labels, dtype=object))
        factors = tuple(zip(columns, levels, strict=True))
        return cls(names, pd.Series(values, frame.index, name=text), factors)

    @property
    def notes(self) -> Diagnostics:
        columns = [values for values, _ in self.factors] or [self.values]
        return distinct(*map(coding.spelling_notes, columns))

    def without_rows(self) -> Self:
        """Just what is needed to find a level."""
        factors = tuple((values.iloc[:0].copy(), levels) for values, levels in self.factors)
        return replace(self, values=self.values.iloc[:0].copy(), factors=factors)

    def find(self, wanted: Any, levels: list[Any]) -> int:
        return coding.find_level(self.level(wanted), levels, str(self.values.name), self.values)

    def level(self, wanted: Any) -> Any:
        """The name of a group that is given as a tuple, or as text such as ``"female, Black"``."""
        if wanted is None or not self.factors:
            return wanted
        parts = wanted
        if not isinstance(wanted, tuple | list):
            if fold(wanted) in map(fold, self.values.cat.categories):
                return wanted
            parts = re.split(r"\*" if "*" in str(wanted) else ",", str(wanted))
        if len(parts) != len(self.names):
            raise DataError(
                f"A group of {self.values.name} needs one level of each column, in that order, "
                f"and {wanted!r} has {len(parts)}. The groups are "
                f"{listing(self.values.cat.categories)}."
            )
        found = [
            levels[coding.find_level(part, levels, name, values)]
            for part, name, (values, levels) in zip(parts, self.names, self.factors, strict=True)
        ]
        return _label(self.names, found)


def _label(names: tuple[str, ...], levels: list[Any]) -> str:
    return " * ".join(map(coding.named_level, levels, names))


def choose_sides(
    grouping: Crossing, levels: list[Any], sizes: Array, focal: Any, reference: Any
) -> tuple[list[int], int]:
    """The codes of the groups to compare, by default all the others, and of the reference.

    This is the one rule. A reference that is not named is the first of two groups, and the largest
    of more. A named focal group is never the reference.
    """
    name = str(grouping.values.name)
    if len(levels) < 2:
        text = f"The group {name!r} needs two levels, but has {listing(levels) or 'none'}."
        lost = listing(k for k in coding.ordered_levels(grouping.values)[1] if k not in levels)
        raise DataError(text + f" Each row of {lost} is incomplete or unmatched." * bool(lost))
    one, zero = (None if own is None else grouping.find(own, levels) for own in (focal, reference))
    if zero is None:
        candidates = [code for code in range(len(levels)) if code != one]
        zero = candidates[0] if len(levels) == 2 else max(candidates, key=lambda code: sizes[code])
    if one == zero:
        raise DataError(f"focal and reference are both {levels[zero]!r}; name two levels.")
    return [code for code in range(len(levels)) if code != zero] if one is None else [one], zero


def two_groups(grouping: Crossing, focal: Any, reference: Any) -> tuple[Contrast, Array, Array]:
    """The contrast, each row's code (1 if focal, -1 if missing), and the eligible rows."""
    name = str(grouping.values.name)
    codes, levels = coding.ordered_levels(grouping.values)
    if len(levels) > 2 and (focal is None or reference is None):
        hint = " To cut a quantity, set bins." * coding.all_numbers(levels)
        raise DataError(
            f"The group {name!r} has {len(levels):,} levels ({listing(levels)}). Name the two to "
            "compare with focal and reference. To compare every group with one, use "
            f"decompose_groups (decompose --all-groups), or give audit only the reference.{hint}"
        )
    [one], zero = choose_sides(grouping, levels, np.bincount(codes + 1)[1:], focal, reference)
    # Rows with no level are eligible, so that the missing-value mask counts them.
    eligible = (codes == one) | (codes == zero) | (codes < 0)
    contrast = Contrast(name, levels[one], levels[zero], focal is None and reference is None)
    return contrast, np.where(codes < 0, -1, codes == one), eligible


def are_many(bins: Any) -> bool:
    """Whether ``bins`` asks for more than two groups."""
    return bool(int(bins) > 2 if isinstance(bins, Integral) else np.size(bins) > 1)


def binned(frame: pd.DataFrame, name: str, bins: Any) -> tuple[pd.DataFrame, dict[Any, float], str]:
    """The table with the column cut, each bin's mean, and the summary's words on the cuts."""
    values = coding.numbers(column(frame, name))
    known = np.sort(values[~np.isnan(values)])
    if isinstance(bins, Integral):
        count = arguments.count(bins, "bins", low=2, high=limits.GROUPS)
        quantiles = np.quantile(known, np.arange(1, count) / count) if len(known) else ()
        by_rank = {np.searchsorted(known, cut, "right"): cut for cut in quantiles}
        cuts = [_short(cut, known) for rank, cut in by_rank.items() if rank < len(known)]
    else:
        cuts = [arguments.number(cut, "A cut in bins") for cut in np.ravel(bins).tolist()]
    sizes = np.diff(np.r_[0, np.searchsorted(known, cuts, "right"), len(known)])
    texts = [np.format_float_positional(cut, trim="-") for cut in cuts]
    if not cuts or (sizes <= 0).any():
        span = f", which runs from {known[0]:g} to {known[-1]:g}," if len(known) else ""
        raise DataError(
            f"Cutting {name!r}{span} at {', '.join(texts) or 'its quantiles'} leaves a bin empty. "
            "Give bins as a count, or as the inner cuts in rising order."
        )
    spans = [f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"over {texts[-1]}"]
    labels = [f"{name} {span}" for span in spans]
    # A value that equals a cut is in the bin below it.
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
    means = [float(own.mean()) for own in np.split(known, np.cumsum(sizes)[:-1])]
    cut = frame.copy(deep=False)
    cut[resolve(name, frame.columns)] = pd.Categorical.from_codes(codes, pd.Index(labels))
    return cut, dict(zip(labels, means, strict=True)), f"{name} cut at {', '.join(texts)}"


def _short(cut: float, known: Array) -> float:
    """With as few digits as part the values in the same way."""
    below = np.searchsorted(known, cut, "right")
    for digits in range(2, 17):
        if np.searchsorted(known, short := float(f"{cut:.{digits}g}"), "right") == below:
            return short
    return float(cut)


class Checks(NamedTuple):
    """Each row's guessed and checked group, or -1; and its chance of being checked, or NaN."""

    guess: Array
    truth: Array
    probability: Array

    @classmethod
    def read(cls, frame: pd.DataFrame, group: Crossing, checked: Any, probability: Any) -> Self:
        guess, levels = coding.ordered_levels(group.values)
        labels = per_row(frame, checked, "checked")
        codes, found = coding.ordered_levels(labels)
        try:
            known = [group.find(own, levels) for own in found]
        except DataError as error:
            raise DataError(
                f"A checked label in {labels.name!r} is no group. {error} Give the true group "
                "where a row was checked, and leave the others empty."
            ) from None
        truth = np.array([*known, -1])[codes]
        if probability is None:
            return cls(guess, truth, np.full(len(frame), np.nan))
        values = per_row(frame, probability, "check_probability")
        chances = coding.numbers(values)
        bad = np.where(np.isnan(chances), truth >= 0, (chances <= 0) | (chances > 1))
        if bad.any():
            raise DataError(
                "check_probability must lie in (0, 1], and be given for every checked row, but "
                f"{values.name!r} is {chances[bad][0]:g} in row {values.index[bad][0]}. Rows that "
                "could not have been checked cannot be corrected: leave them out."
            )
        return cls(guess, truth, chances)

    def take(self, chosen: Array) -> Self:
        return type(self)(*(own[chosen] for own in self))

    def usable(self) -> tuple[Self, Array]:
        """Rows with no guess stay if enough were checked. If not, those stand for themselves."""
        blank, checked = self.guess < 0, self.truth >= 0
        if (blank & checked).sum() >= FEWEST_OF_A_GUESS:
            return self, np.ones(len(blank), bool)
        return self._replace(probability=np.where(blank, 1, self.probability)), ~blank | checked

    def describe(self, levels: list[Any]) -> str:
        """The summary's words on them. Too few are refused."""
        checked, guessed = self.truth >= 0, self.guess >= 0
        each = np.bincount(self.guess[checked & guessed], minlength=len(levels))
        due = np.bincount(self.guess[guessed], minlength=len(levels))
        short = np.flatnonzero(each < np.minimum(due, FEWEST_OF_A_GUESS))
        if checked.sum() < min(FEWEST, len(checked)) or len(short):
            few = "".join(f", and {each[k]} guessed to be {levels[k]}" for k in short[:3])
            raise DataError(
                f"Too few rows are checked: {checked.sum():,} in all{few}. The correction needs "
                f"{FEWEST}, and {FEWEST_OF_A_GUESS} of each guessed group. Check more "
                "(sample_to_check), or leave checked out and use sensitivity(group_error=)."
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
