"""The columns of true and predicted labels: classes, scores, quantities, and lists in a cell."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like, is_numeric_dtype

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import as_number, spelt_out
from gapdecomp.inputs.frames import codes_of, column, factorize, fold

CLASSES, MULTILABEL, REGRESSION = TASKS = ("classes", "multilabel", "regression")
MISSING = -1  # below it are the predicted labels that no row truly has
IGNORED = -2  # of a true label
UNLABELLED = -100  # PyTorch's mark for a label to ignore
THRESHOLD = 0.5
_OR_REGRESSION = "If it is a quantity, set task='regression' (--task)."
_warning = partial(warning, GapDecompWarning)


@dataclass(frozen=True, eq=False)
class Truth:
    """The classes. With a ``positive`` one, the codes are 1 for it and 0 for any other."""

    name: str
    levels: list[Any]
    positive: Any = None
    task: str = CLASSES

    @property
    def binary(self) -> bool:
        return self.positive is not None

    @property
    def two_sided(self) -> bool:
        return self.binary or len(self.levels) == 2 or self.task == MULTILABEL

    @property
    def classes(self) -> dict[int, Any]:
        """The levels that have rates of their own, by code."""
        return {1: self.positive} if self.binary else dict(enumerate(self.levels))

    def level(self, code: int) -> Any:
        if code in self.classes:
            return self.classes[code]
        others = [level for level in self.levels if level != self.positive]
        return others[0] if len(others) == 1 else f"not {self.positive}"

    def label(self, level: Any) -> str:
        return coding.named_level(level, self.name)


@dataclass(frozen=True, eq=False)
class Labelling:
    """A class's code, or a quantity, for each row of the table. A negative code is no answer."""

    columns: tuple[str, ...]
    codes: Array
    diagnostics: Diagnostics = ()
    scores: Mapping[int, Array] = field(default_factory=dict)  # by the code of their class
    unknown: Mapping[int, Any] = field(default_factory=dict)  # labels that no row has, by code
    threshold: float | None = None  # if the codes come from one

    def against_the_rest(self, code: int) -> Self:
        codes = np.where(self.codes < 0, self.codes, self.codes == code)
        return replace(self, codes=codes, scores={1: self.scores[code]} if self.scores else {})

    def noting(self, *found: Diagnostic) -> Self:
        return replace(self, diagnostics=(*self.diagnostics, *found))


def key_of(level: Any) -> Any:
    """One label, however it is written: 1, 1.0, "1", true and yes are alike."""
    number = as_number(level)
    return fold(level) if np.isnan(number) else number


def read_truth(values: pd.Series, ignore: Sequence[Any]) -> tuple[Truth, Labelling]:
    true, found = _read(values, "truth")
    names = codes_of(values)
    unwanted = {UNLABELLED, *map(key_of, ignore)}
    levels = [v for v in found if not {key_of(v), names.get(fold(v))} & unwanted]
    if not levels:
        raise DataError(f"The truth {values.name!r} has no label in any row.")
    if len(levels) == 1 and key_of(levels[0]) in (0, 1):  # a file of one side only
        levels = sorted([levels[0], 1 - int(key_of(levels[0]))], key=key_of)
    if len(_known(levels)) < len(levels):
        raise DataError(
            f"The truth {values.name!r} writes one class in several ways ({listing(levels)}). Use "
            "one spelling for each."
        )
    places = {level: code for code, level in enumerate(levels)}
    codes = np.array([*(places.get(level, IGNORED) for level in found), MISSING])[true.codes]
    return Truth(str(values.name), levels), replace(true, codes=codes)


def _read(values: pd.Series, role: str) -> tuple[Labelling, list[Any]]:
    codes, levels = coding.ordered_levels(values)
    fractions = [level for level in levels if as_number(level) % 1 > 0]
    if fractions and len(levels) > 2:
        remedy = "Give it as score. " * (role == "prediction")
        raise DataError(
            f"The {role} {values.name!r} holds fractions ({listing(fractions, 3)}), "
            f"not labels. {remedy}{_OR_REGRESSION}"
        )
    limits.check(len(levels), limits.LABELS, f"Labels in {values.name!r}", _OR_REGRESSION)
    # a and A may be two classes, whose confusions would then vanish.
    wording = "{merged} If they are different classes, rename them."
    found = [_warning("merged_labels", wording, merged=n) for n in coding.spelling_notes(values)]
    return Labelling((str(values.name),), codes, tuple(found)), levels


def _known(levels: list[Any]) -> dict[Any, int]:
    return {key_of(level): code for code, level in enumerate(spelt_out(levels))}


def _matched(labels: Iterable[Any], known: dict[Any, int]) -> list[int]:
    return [known.get(key_of(label), MISSING - 1 - at) for at, label in enumerate(labels)]


def read_predictions(values: pd.Series, truth: Truth, true_values: pd.Series) -> Labelling:
    """A model may know more classes than the images show, or merely spell them another way."""
    own, levels = _read(values, "prediction")
    known = _known(truth.levels)
    # In a file with value labels, the predictions may hold the truth's bare codes.
    coded = codes_of(true_values)
    if all(fold(level) in coded for level in truth.levels):
        known |= {key_of(coded[fold(level)]): code for code, level in enumerate(truth.levels)}
    matched = _matched(spelt_out(levels), known)
    unknown = {code: level for code, level in zip(matched, levels, strict=True) if code < 0}
    own = replace(own, codes=np.array([*matched, MISSING])[own.codes], unknown=unknown)
    if not unknown:
        return own
    count = int((own.codes < MISSING).sum())
    unused = [level for code, level in enumerate(truth.levels) if code not in matched]
    if unused and (len(truth.levels) == 2 or count > (own.codes >= 0).sum()):
        raise DataError(
            f"{values.name!r} predicts {listing(unknown.values())}, which {truth.name!r} never "
            f"has, and never predicts {listing(unused)}. Write the classes in the same way in both."
        )
    if len(truth.levels) == 1:  # to say anything else is to miss the one class
        return replace(own, codes=np.where(own.codes < MISSING, 1, own.codes))
    wording = (
        "{model!r} predicts {labels}, which {truth!r} never has. Those {rows:,} rows count as no "
        "answer, and so as wrong."
    ) + (" It never predicts {unused}: check that the two agree in coding." if unused else "")
    facts = {"model": values.name, "truth": truth.name, "unused": unused, "rows": count}
    kind = _warning if unused else note
    return own.noting(kind("unknown_labels", wording, labels=list(unknown.values()), **facts))


def is_pattern(name: str, frame: pd.DataFrame) -> bool:
    return "{}" in name and name not in frame.columns


def fitting(pattern: str, frame: pd.DataFrame) -> dict[str, str]:
    """The columns that fit a pattern such as ``p_{}``, each with the label in its name."""
    before, _, after = map(re.escape, pattern.partition("{}"))
    found = (re.fullmatch(f"{before}(.+){after}", str(name), re.I) for name in frame.columns)
    return {match[0]: match[1] for match in found if match}


def _for_each(pattern: str, frame: pd.DataFrame, levels: Sequence[Any]) -> list[pd.Series]:
    names = {key_of(label): name for name, label in fitting(pattern, frame).items()}
    if lacking := [level for level in levels if key_of(level) not in names]:
        raise DataError(
            f"The pattern {pattern!r} needs a column for each class, and finds none for "
            f"{listing(lacking)}."
        )
    return [column(frame, names[key_of(level)]) for level in levels]


def read_class_scores(frame: pd.DataFrame, scored: list[str], truth: Truth) -> dict[str, Labelling]:
    """The models with a column of scores for each class, named by a pattern or as the class."""
    if not any(is_pattern(name, frame) for name in scored):
        if len(scored) > 1 and set(_known(truth.levels)) <= set(map(key_of, scored)):
            return {"score": _highest([column(frame, name) for name in scored], scored, truth)}
        return {}
    levels = truth.levels
    models = {own: _highest(_for_each(own, frame, levels), levels, truth) for own in scored}
    used = {name for own in models.values() for name in own.columns}
    if others := sorted({name for own in scored for name in fitting(own, frame)} - used):
        wording = (
            "Left out {columns}: they fit the pattern, but name no class of {truth!r}. If they are "
            "scores of further classes, recall is too high: give the labels as prediction."
        )
        left = _warning("unused_scores", wording, columns=others, truth=truth.name)
        return {model: own.noting(left) for model, own in models.items()}
    return models


def _highest(columns: list[pd.Series], levels: list[Any], truth: Truth) -> Labelling:
    """``levels`` has the class that each column scores. A tie, as of zeros, is no answer."""
    scores = np.array([coding.numbers(values) for values in columns])
    codes = _matched(levels, _known(truth.levels))
    highest = scores == scores.max(axis=0)
    if len(scores) > 1 and not np.isclose(np.nanmedian(scores.sum(axis=0)), 1, atol=0.05):
        # A logit or a similarity speaks for its class only by its lead over the best other.
        second, best = np.partition(scores, -2, axis=0)[-2:]
        scores = scores - np.where(highest, second, best)
    return Labelling(
        tuple(str(values.name) for values in columns),
        np.where(highest.sum(axis=0) == 1, np.take(codes, highest.argmax(axis=0)), MISSING),
        tuple(one for values in columns for one in coding.number_notes(values)),
        {code: own for code, own in zip(codes, scores, strict=True) if code >= 0},
        {code: level for code, level in zip(codes, levels, strict=True) if code < 0},
    )


def with_scores(values: pd.Series, own: Labelling | None, threshold: float | None) -> Labelling:
    """A model's labels with its scores for the positive class. Without labels, they are cut."""
    name = str(values.name)
    if not is_numeric_dtype(values) and values.astype(str).str.endswith("%").any():
        threshold = threshold / 100 if threshold is not None and threshold > 1 else threshold
        percent = coding.numbers(values.astype("string").str.rstrip("% "))
        values = pd.Series(percent / 100, name=name)
    scores, found = coding.numbers(values), coding.number_notes(values)
    if own is not None:
        return replace(own, columns=(*own.columns, name), scores={1: scores}).noting(*found)
    if threshold is None and ((scores < 0) | (scores > 1)).any():
        raise DataError(
            f"{name!r} runs from {np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}, so it is not "
            "a probability. Set threshold: 0 for a logit, or 50 for a percentage."
        )
    threshold = cut = THRESHOLD if threshold is None else threshold
    # A score of 0.7 in single precision lies just below 0.7, and still does in a wider column.
    if values.dtype == np.float16:
        cut = min(cut, float(np.float16(cut)))
    elif np.array_equal(scores.astype(np.float32), scores, equal_nan=True):
        cut = min(cut, float(np.float32(cut)))
    codes = np.where(np.isnan(scores), MISSING, scores >= cut)
    return Labelling((name,), codes, found, {1: scores}, threshold=threshold)


def positive_code(truth: Truth, positive: Any, values: pd.Series) -> int | None:
    if positive is not None:
        return coding.find_level(positive, truth.levels, truth.name, values)
    numbers = [as_number(level) for level in spelt_out(truth.levels)]
    if sorted(numbers) in ([0, 1], [-1, 1]):
        return numbers.index(1)
    return 0 if len(numbers) == 1 else None


def refuse_quantity(truth: Truth, true: Labelling, predicted: Labelling) -> None:
    """Whole numbers that are seldom hit, and missed narrowly, are more like ages than classes."""
    numbers = np.array(list(map(as_number, truth.levels)))
    answered = (true.codes >= 0) & (predicted.codes >= 0)
    wrong = answered & (true.codes != predicted.codes)
    if len(numbers) <= 12 or np.isnan(numbers).any() or wrong.sum() <= answered.sum() / 2:
        return
    actual, said = numbers[true.codes[wrong]], numbers[predicted.codes[wrong]]
    if np.abs(said - actual).mean() < np.abs(actual - actual.mean()).mean() / 1.5:
        raise DataError(
            f"{truth.name!r} has {len(numbers)} numbers, and most predictions miss narrowly. "
            f"{_OR_REGRESSION} If each is a class, set task='classes'."
        )


def read_quantity(values: pd.Series, ignore: Sequence[Any] = ()) -> Labelling:
    """An ignored value becomes infinite, which no number in a table is."""
    numbers = coding.numbers(values)
    codes = np.where(np.isin(numbers, list(map(as_number, ignore))), np.inf, numbers)
    return Labelling((str(values.name),), codes, coding.number_notes(values))


class Listed:
    """A column whose cells may each list several labels: as a list, or in text as "dent|rust"."""

    def __init__(self, values: pd.Series) -> None:
        self.name = values.name
        self._codes, cells = factorize(values)
        self._cells = list(map(str, cells))
        self._mark = next((mark for mark in "|;," if any(mark in c for c in self._cells)), "|")
        parts = ([part.strip("[](){}'\" ") for part in c.split(self._mark)] for c in self._cells)
        self._keyed = [{key_of(part): part for part in own if part} for own in parts]
        spelt = sorted({part for own in self._keyed for part in own.values()})
        self.labels = {key_of(part): part for part in spelt}

    @property
    def holds_several(self) -> bool:
        """Whether the cells are lists of several lengths, or one joins labels that others have too.

        One of those must also stand alone: "black, male" and "tench, Tinca tinca" are one class.
        """
        lengths = set(map(len, self._keyed))
        if len(lengths) > 1 and all(re.fullmatch(r"\[.*\]", cell) for cell in self._cells):
            return True
        uses = Counter(key for own in self._keyed for key in own)
        alone = {key for own in self._keyed if len(own) == 1 for key in own}
        needed = all if self._mark == "," else any
        joined = (own for own in self._keyed if len(own) > 1 and own.keys() & alone)
        return any(needed(uses[key] > 1 for key in own) for own in joined)

    def indicator(self, label: str) -> pd.Series:
        """1 where a cell lists the label. An empty cell lists none."""
        key = key_of(label)
        flags = [UNLABELLED if UNLABELLED in own else key in own for own in self._keyed]
        return pd.Series(np.array([*flags, 0], np.int8)[self._codes], name=self.name)


def with_lists_as_text(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A cell that holds a list, as in Parquet or JSON, becomes what a CSV file would hold."""
    for name in names:
        if name in frame.columns and holds_lists(column(frame, name)):
            texts = frame[name].map(lambda own: f"[{'|'.join(map(str, own))}]", na_action="ignore")
            frame = frame.assign(**{name: texts})
    return frame


def holds_lists(values: pd.Series) -> bool:
    return values.dtype.kind == "O" and any(map(is_list_like, values.dropna().head(1)))


def by_label(
    frame: pd.DataFrame, given: list[str], labels: Sequence[str], role: str
) -> dict[str, list[pd.Series]]:
    if all(is_pattern(name, frame) for name in given):
        return {own: _for_each(own, frame, labels) for own in given}
    columns = {name: column(frame, name) for name in given}
    if role == "prediction" and not any(map(is_numeric_dtype, columns.values())):
        lists = {name: Listed(values) for name, values in columns.items()}
        if all(own.labels.keys() & set(map(key_of, labels)) for own in lists.values()):
            return {name: list(map(own.indicator, labels)) for name, own in lists.items()}
    if len(labels) == 1:
        return {name: [values] for name, values in columns.items()}
    if len(given) != len(labels):
        raise GapDecompError(
            f"The truth has {len(labels)} labels, so {role} needs a column for each. Give a "
            "pattern such as 'p_{}', or hold one label against the rest with positive."
        )
    # Columns that are named after the labels need not be in their order.
    named = [min((n for n in given if label in n), key=len, default="") for label in labels]
    return {role: [columns[name] for name in (named if set(named) == set(given) else given)]}
