"""The true classes, and each model's predicted ones, from its labels or its scores."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, unused_options, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.coding import as_number, spelt_out
from gapdecomp.inputs.frames import codes_of, column, fold, resolve
from gapdecomp.inputs.rows import Rows

MISSING = -1
OTHER = -2  # a predicted label that no row truly has
THRESHOLD = 0.5
_warning = partial(warning, GapDecompWarning)


@dataclass(frozen=True, eq=False)
class Truth:
    """The classes. With a ``positive`` one, the codes are 1 for it and 0 for any other."""

    name: str
    levels: list[Any]
    positive: Any = None

    @property
    def binary(self) -> bool:
        return self.positive is not None

    @property
    def two_sided(self) -> bool:
        return self.binary or len(self.levels) == 2

    @property
    def classes(self) -> dict[int, Any]:
        """The levels that have rates of their own, by code."""
        return {1: self.positive} if self.binary else dict(enumerate(self.levels))

    def label(self, level: Any) -> str:
        """A class's name in a sentence."""
        return coding.named_level(level, self.name)


@dataclass(frozen=True, eq=False)
class Labelling:
    """A class's code for each row of the table, and perhaps a score for the positive class."""

    columns: tuple[str, ...]
    codes: Array
    diagnostics: Diagnostics
    scores: Array | None = None

    def against_the_rest(self, code: int) -> Labelling:
        return replace(self, codes=np.where(self.codes == MISSING, MISSING, self.codes == code))


def read_labels(
    frame: pd.DataFrame, name: str, prediction: Any, score: Any, threshold: float, positive: Any
) -> tuple[Truth, Labelling, dict[str, Labelling]]:
    """The classes, the true labels, and each model's under its column's name."""
    arguments.number(threshold, "threshold")
    labelled, scored = (_columns(given, frame) for given in (prediction, score))
    if not labelled and not scored:
        raise GapDecompError("Give prediction (a column of labels) or score (a column of scores).")
    if labelled and scored and len(labelled) != len(scored):
        raise GapDecompError("With both prediction and score, give one score for each prediction.")
    values = column(frame, *_columns([name], frame))
    true, levels = _read(values, "truth")
    if len(levels) < 2:
        raise DataError(
            f"The truth {name!r} has {listing(levels) or 'nothing'} in every row, so "
            "there are no classes to tell apart. To compare a rate between groups, use audit."
        )
    truth = Truth(str(values.name), levels)
    chosen = None if positive is None else coding.find_level(positive, levels, truth.name, values)
    models = {own: _of_labels(column(frame, own), truth, values) for own in labelled}
    if not models and (models := _of_class_scores(frame, scored, truth)):
        scored = []
    unused = unused_options(
        {"threshold": bool(models) and threshold != THRESHOLD}, "no score is cut"
    )
    true = replace(true, diagnostics=(*true.diagnostics, *unused))

    numbers = [as_number(level) for level in spelt_out(levels)]
    others = any((own.codes == OTHER).any() for own in models.values())
    if chosen is None and sorted(numbers) in ([0, 1], [-1, 1]) and not others:
        chosen = numbers.index(1)
    if chosen is not None:
        truth, true = replace(truth, positive=levels[chosen]), true.against_the_rest(chosen)
        models = {model: own.against_the_rest(chosen) for model, own in models.items()}
    if scored and not truth.binary:
        raise GapDecompError(
            f"Say which class of {truth.name!r} ({listing(levels)}) the score is "
            "for, with positive. For a score of each class, give a pattern such as 'p_{}'."
        )
    for model, source in zip(labelled or scored, scored, strict=False):
        models[model] = _with_scores(column(frame, source), models.get(model), threshold)
    limits.check(len(models), limits.MODELS, "Models", "Explain fewer at once.")
    return truth, true, models


def _columns(given: Any, frame: pd.DataFrame) -> list[str]:
    if given is None:
        return []
    names = given if isinstance(given, list | tuple | pd.Index) else [given]
    if wrong := [type(name).__name__ for name in names if not isinstance(name, str)]:
        raise GapDecompError(
            f"truth, prediction and score take the names of columns, not {wrong[0]}. "
            "Add the values to the table first."
        )
    return list(dict.fromkeys(resolve(name, frame.columns) for name in names))


def _read(values: pd.Series, role: str) -> tuple[Labelling, list[Any]]:
    codes, levels = coding.ordered_levels(values)
    fractions = [level for level in levels if as_number(level) % 1 > 0]
    if fractions and len(levels) > 2:
        remedy = "Give it as score." if role == "prediction" else "It must hold classes."
        raise DataError(
            f"The {role} {values.name!r} holds fractions ({listing(fractions, 3)}), "
            f"not labels. {remedy}"
        )
    limits.check(len(levels), limits.LABELS, f"Labels in {values.name!r}")
    # a and A may be two classes, whose confusions would then vanish.
    wording = "{merged} If they are different classes, rename them."
    found = [_warning("merged_labels", wording, merged=n) for n in coding.spelling_notes(values)]
    return Labelling((str(values.name),), codes, tuple(found)), levels


def _key(level: Any) -> Any:
    """One label, however it is written: 1, 1.0, "1", true and yes are alike."""
    number = as_number(level)
    return fold(level) if np.isnan(number) else number


def _known(truth: Truth) -> dict[Any, int]:
    known = {_key(level): code for code, level in enumerate(spelt_out(truth.levels))}
    if len(known) < len(truth.levels):
        raise DataError(
            f"The truth {truth.name!r} writes one class in several ways "
            f"({listing(truth.levels)}). Use one spelling for each."
        )
    return known


def _of_labels(values: pd.Series, truth: Truth, true_values: pd.Series) -> Labelling:
    """A model may know more classes than the images show, or merely spell them another way."""
    own, levels = _read(values, "prediction")
    known = _known(truth)
    # In a file with value labels, the predictions may hold the truth's bare codes.
    coded = codes_of(true_values)
    if all(fold(level) in coded for level in truth.levels):
        known |= {_key(coded[fold(level)]): code for code, level in enumerate(truth.levels)}
    matched = [known.get(_key(level), OTHER) for level in spelt_out(levels)]
    own = replace(own, codes=np.array([*matched, MISSING])[own.codes])
    strangers = [level for level, code in zip(levels, matched, strict=True) if code == OTHER]
    if not strangers:
        return own
    count = int((own.codes == OTHER).sum())
    unused = [level for code, level in enumerate(truth.levels) if code not in matched]
    if unused and (len(truth.levels) == 2 or count > (own.codes >= 0).sum()):
        raise DataError(
            f"{values.name!r} predicts {listing(strangers)}, which {truth.name!r} never has, and "
            f"never predicts {listing(unused)}. Write the classes in the same way in both columns."
        )
    wording = (
        "{model!r} predicts {labels}, which {truth!r} never has. Those {rows:,} rows count as not "
        "recognised."
    ) + (" It never predicts {unused}: check that the two agree in coding." if unused else "")
    facts = {"model": values.name, "labels": strangers, "truth": truth.name, "unused": unused}
    found = _warning("unknown_labels", wording, rows=count, **facts)
    return replace(own, diagnostics=(*own.diagnostics, found))


def _of_class_scores(frame: pd.DataFrame, scored: list[str], truth: Truth) -> dict[str, Labelling]:
    """The models with a column of scores for each class, named by a pattern or as the class."""
    if not any("{}" in name and name not in frame.columns for name in scored):
        if len(scored) > 1 and set(_known(truth)) <= set(map(_key, scored)):
            return {"score": _highest(frame, {name: name for name in scored}, truth)}
        return {}
    known = _known(truth)
    models = {}
    fitting: list[str] = []
    for pattern in scored:
        before, _, after = map(re.escape, pattern.partition("{}"))
        found = (re.fullmatch(f"{before}(.+){after}", str(name), re.I) for name in frame.columns)
        levels = {match[0]: match[1] for match in found if match}
        keys = set(map(_key, levels.values()))
        if lacking := [level for level in truth.levels if _key(level) not in keys]:
            raise DataError(
                f"The pattern {pattern!r} needs a column of scores for each class, and finds none "
                f"for {listing(lacking)}."
            )
        fitting += levels
        models[pattern] = _highest(
            frame, {c: k for c, k in levels.items() if _key(k) in known}, truth
        )
    used = {name for own in models.values() for name in own.columns}
    if others := [name for name in dict.fromkeys(fitting) if name not in used]:
        wording = (
            "Left out {columns}: they fit the pattern, but name no class of {truth!r}. If they are "
            "scores of further classes, recall is too high: give the labels as prediction."
        )
        left = _warning("unused_scores", wording, columns=others, truth=truth.name)
        return {m: replace(own, diagnostics=(*own.diagnostics, left)) for m, own in models.items()}
    return models


def _highest(frame: pd.DataFrame, levels: dict[str, str], truth: Truth) -> Labelling:
    """``levels`` has the class that each column scores."""
    columns = [column(frame, name) for name in levels]
    scores = np.array([coding.numbers(values) for values in columns])
    known = _known(truth)
    classes = np.array([known.get(_key(level), OTHER) for level in levels.values()])
    best = classes[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)]
    found = tuple(one for values in columns for one in coding.number_notes(values))
    return Labelling(tuple(levels), np.where(np.isnan(scores).any(axis=0), MISSING, best), found)


def _with_scores(values: pd.Series, own: Labelling | None, threshold: float) -> Labelling:
    """A model's labels with its scores. If it has no labels, the scores are cut."""
    name, scores = str(values.name), coding.numbers(values)
    if own is None:
        found = _check_cut(name, scores[~np.isnan(scores)], threshold)
        own = Labelling((), scores >= threshold, tuple(found))
    codes = np.where(np.isnan(scores), MISSING, own.codes)
    notes = coding.number_notes(values)
    return Labelling((*own.columns, name), codes, notes + own.diagnostics, scores)


def _check_cut(name: str, scores: Array, threshold: float) -> Iterator[Diagnostic]:
    if not len(scores):
        return
    low, high = scores.min(), scores.max()
    if not low < threshold <= high:
        raise DataError(
            f"{name!r} runs from {low:.3g} to {high:.3g}, so a threshold of {threshold:g} gives "
            "every row one label. Set threshold."
        )
    if threshold == THRESHOLD and (low < 0 or high > 1):
        wording = (
            "{name!r} runs from {low:.3g} to {high:.3g}, so it is not a probability, but it was "
            "cut at {cut}. Set threshold: 0 for a logit, or 50 for a percentage."
        )
        yield _warning("not_a_probability", wording, name=name, low=low, high=high, cut=threshold)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Every model is judged on the same ``rows``. Methods give a value for each of those."""

    rows: Rows
    truth: Truth
    labels: Labelling
    models: dict[str, Labelling]

    @cached_property
    def true(self) -> Array:
        return np.asarray(self.labels.codes[self.rows.positions])

    def predicted(self, model: str) -> Array:
        return np.asarray(self.models[model].codes[self.rows.positions])

    def scores(self, model: str) -> Array | None:
        scores = self.models[model].scores
        return None if scores is None else scores[self.rows.positions]

    @property
    def group_labels(self) -> list[str]:
        """Each group's name in a sentence."""
        assert self.rows.groups is not None
        return [coding.named_level(level, self.rows.groups.name) for level in self.rows.levels]

    def on(self, rows: Rows) -> Evaluation:
        return replace(self, rows=rows)


def check(task: Evaluation) -> Iterator[Diagnostic]:
    """What reading the labels found, and any model that is worse than chance."""
    for own in (task.labels, *task.models.values()):
        if (own.codes[task.rows.positions] == MISSING).any():
            raise DataError("Some labels or scores are the word nan. Leave those cells empty.")
        yield from own.diagnostics
    yield from task.rows.diagnostics
    shares = np.bincount(task.true, minlength=len(task.truth.levels)) / len(task.rows)
    for model in task.models:
        predicted = task.predicted(model)
        chance = shares[predicted[predicted >= 0]].sum() / len(predicted)
        accuracy = (predicted == task.true).mean()
        if accuracy < chance - 3 * np.sqrt(chance * (1 - chance) / len(predicted)):
            wording = (
                "{model!r} is right in {accuracy:.0%} of rows, which is less than chance. Check "
                "whether it "
            )
            wording += (
                "is for the other class."
                if task.truth.binary
                else "codes the classes in another way."
            )
            yield _warning("below_chance", wording, model=model, accuracy=accuracy)
