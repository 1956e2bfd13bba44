"""One column of true classes, and each model's predicted ones, from its labels or its scores."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import as_number, spelt_out
from gapdecomp.inputs.frames import codes_of, column, fold
from gapdecomp.inputs.rows import Rows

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
        """A class's name in a sentence."""
        return coding.named_level(level, self.name)


@dataclass(frozen=True, eq=False)
class Labelling:
    """A class's code, or a quantity, for each row of the table. A negative code is no answer."""

    columns: tuple[str, ...]
    codes: Array
    diagnostics: Diagnostics = ()
    scores: Mapping[int, Array] = field(default_factory=dict)  # by the code of their class
    strangers: Mapping[int, Any] = field(default_factory=dict)  # by their codes
    threshold: float | None = None  # if the codes come from one

    def against_the_rest(self, code: int) -> Labelling:
        codes = np.where(self.codes < 0, self.codes, self.codes == code)
        return replace(self, codes=codes, scores={1: self.scores[code]} if self.scores else {})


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


def _known(truth: Truth) -> dict[Any, int]:
    known = {key_of(level): code for code, level in enumerate(spelt_out(truth.levels))}
    if len(known) < len(truth.levels):
        raise DataError(
            f"The truth {truth.name!r} writes one class in several ways "
            f"({listing(truth.levels)}). Use one spelling for each."
        )
    return known


def of_labels(values: pd.Series, truth: Truth, true_values: pd.Series) -> Labelling:
    """A model may know more classes than the images show, or merely spell them another way."""
    own, levels = _read(values, "prediction")
    known = _known(truth)
    # In a file with value labels, the predictions may hold the truth's bare codes.
    coded = codes_of(true_values)
    if all(fold(level) in coded for level in truth.levels):
        known |= {key_of(coded[fold(level)]): code for code, level in enumerate(truth.levels)}
    matched = [known.get(key_of(v), MISSING - 1 - k) for k, v in enumerate(spelt_out(levels))]
    strangers = {code: level for code, level in zip(matched, levels, strict=True) if code < 0}
    own = replace(own, codes=np.array([*matched, MISSING])[own.codes], strangers=strangers)
    if not strangers:
        return own
    count = int((own.codes < MISSING).sum())
    unused = [level for code, level in enumerate(truth.levels) if code not in matched]
    if unused and (len(truth.levels) == 2 or count > (own.codes >= 0).sum()):
        raise DataError(
            f"{values.name!r} predicts {listing(strangers.values())}, which {truth.name!r} never "
            f"has, and never predicts {listing(unused)}. Write the classes in the same way in both "
            "columns."
        )
    if len(truth.levels) == 1:  # to say anything else is to miss the one class
        return replace(own, codes=np.where(own.codes < MISSING, 1, own.codes))
    wording = (
        "{model!r} predicts {labels}, which {truth!r} never has. Those {rows:,} rows count as no "
        "answer, and so as wrong."
    ) + (" It never predicts {unused}: check that the two agree in coding." if unused else "")
    facts = {"model": values.name, "truth": truth.name, "unused": unused, "rows": count}
    found = (_warning if unused else note)(
        "unknown_labels", wording, labels=list(strangers.values()), **facts
    )
    return replace(own, diagnostics=(*own.diagnostics, found))


def is_pattern(name: str, frame: pd.DataFrame) -> bool:
    return "{}" in name and name not in frame.columns


def fitting(pattern: str, frame: pd.DataFrame) -> dict[str, str]:
    """The columns that fit a pattern such as ``p_{}``, each with the label in its name."""
    before, _, after = map(re.escape, pattern.partition("{}"))
    found = (re.fullmatch(f"{before}(.+){after}", str(name), re.I) for name in frame.columns)
    return {match[0]: match[1] for match in found if match}


def for_each(pattern: str, frame: pd.DataFrame, levels: Sequence[Any]) -> list[str]:
    """The column that a pattern names for each of the ``levels``."""
    names = {key_of(label): name for name, label in fitting(pattern, frame).items()}
    if lacking := [level for level in levels if key_of(level) not in names]:
        raise DataError(
            f"The pattern {pattern!r} needs a column for each class, and finds none for "
            f"{listing(lacking)}."
        )
    return [names[key_of(level)] for level in levels]


def of_class_scores(frame: pd.DataFrame, scored: list[str], truth: Truth) -> dict[str, Labelling]:
    """The models with a column of scores for each class, named by a pattern or as the class."""
    if not any(is_pattern(name, frame) for name in scored):
        if len(scored) > 1 and set(_known(truth)) <= set(map(key_of, scored)):
            return {"score": _highest(frame, {name: name for name in scored}, truth)}
        return {}
    models = {
        own: _highest(
            frame, dict(zip(for_each(own, frame, truth.levels), truth.levels, strict=True)), truth
        )
        for own in scored
    }
    used = {name for own in models.values() for name in own.columns}
    if others := sorted({name for own in scored for name in fitting(own, frame)} - used):
        wording = (
            "Left out {columns}: they fit the pattern, but name no class of {truth!r}. If they are "
            "scores of further classes, recall is too high: give the labels as prediction."
        )
        left = _warning("unused_scores", wording, columns=others, truth=truth.name)
        return {m: replace(own, diagnostics=(*own.diagnostics, left)) for m, own in models.items()}
    return models


def _highest(frame: pd.DataFrame, levels: dict[str, Any], truth: Truth) -> Labelling:
    """``levels`` has the class that each column scores. A tie, as of zeros, is no answer."""
    columns = [column(frame, name) for name in levels]
    scores = np.array([coding.numbers(values) for values in columns])
    known = _known(truth)
    codes = [known.get(key_of(v), MISSING - 1 - k) for k, v in enumerate(levels.values())]
    highest = scores == scores.max(axis=0)
    if len(scores) > 1 and not np.isclose(np.nanmedian(scores.sum(axis=0)), 1, atol=0.05):
        # A logit or a similarity speaks for its class only by its lead over the best other.
        second, best = np.partition(scores, -2, axis=0)[-2:]
        scores = scores - np.where(highest, second, best)
    return Labelling(
        tuple(levels),
        np.where(highest.sum(axis=0) == 1, np.take(codes, highest.argmax(axis=0)), MISSING),
        tuple(one for values in columns for one in coding.number_notes(values)),
        {code: own for code, own in zip(codes, scores, strict=True) if code >= 0},
        {code: level for code, level in zip(codes, levels.values(), strict=True) if code < 0},
    )


def with_scores(values: pd.Series, own: Labelling | None, threshold: float | None) -> Labelling:
    """A model's labels with its scores for the positive class. Without labels, they are cut."""
    name = str(values.name)
    if not pd.api.types.is_numeric_dtype(values) and values.astype(str).str.endswith("%").any():
        scores = coding.numbers(values.astype("string").str.rstrip("% "))
        threshold = threshold / 100 if threshold is not None and threshold > 1 else threshold
        values = pd.Series(scores / 100, name=name)
    scores, found = coding.numbers(values), coding.number_notes(values)
    if own is not None:
        columns = (*own.columns, name)
        return replace(
            own, columns=columns, diagnostics=found + own.diagnostics, scores={1: scores}
        )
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


def positive_code(truth: Truth, positive: Any, values: pd.Series, *, scored: bool) -> int | None:
    """The class that is held against the rest, if one is."""
    if positive is not None:
        return coding.find_level(positive, truth.levels, truth.name, values)
    numbers = [as_number(level) for level in spelt_out(truth.levels)]
    if sorted(numbers) in ([0, 1], [-1, 1]):
        return numbers.index(1)
    if len(numbers) == 1:
        return 0
    if scored:
        raise GapDecompError(
            f"Say which class of {truth.name!r} ({listing(truth.levels)}) the score is "
            "for, with positive. For a score of each class, give a pattern such as 'p_{}'."
        )
    return None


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
    ignored = np.isin(numbers, list(map(as_number, ignore)))
    codes = np.where(ignored, np.inf, numbers)
    return Labelling((str(values.name),), codes, coding.number_notes(values))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One target, for the models that share ``rows``. Methods give a value for each of those."""

    rows: Rows
    truth: Truth
    labels: Labelling
    models: dict[str, Labelling]
    label: str | None
    every: Rows  # of all the targets and models, whose units are what they have in common

    @cached_property
    def true(self) -> Array:
        return np.asarray(self.labels.codes[self.rows.positions])

    def predicted(self, model: str) -> Array:
        return np.asarray(self.models[model].codes[self.rows.positions])

    def scores(self, model: str, code: int = 1) -> Array | None:
        """A missing score is NaN."""
        scores = self.models[model].scores.get(code)
        return None if scores is None else scores[self.rows.positions]

    def answered(self, model: str) -> Array:
        predicted = self.predicted(model)
        return ~np.isnan(predicted) if self.truth.task == REGRESSION else predicted >= 0

    @cached_property
    def units(self) -> Array:
        """Each row's independent unit, numbered alike for all the targets and models."""
        return np.asarray(self.every.keys.units[self._places])

    @cached_property
    def images(self) -> pd.Index:
        """Each row's id or, without ids, its place."""
        keys = self.every.keys
        return pd.Index(self._places) if keys.column is None else keys.ids[self._places]

    @property
    def _places(self) -> Array:
        return np.searchsorted(self.every.positions, self.rows.positions)

    @property
    def group_labels(self) -> list[str]:
        """Each group's name in a sentence."""
        assert self.rows.groups is not None
        return [coding.named_level(level, self.rows.groups.name) for level in self.rows.levels]

    def on(self, rows: Rows) -> Evaluation:
        return replace(self, rows=rows)
