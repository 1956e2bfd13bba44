"""The true classes, and each model's predicted ones, from its labels or its scores."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.coding import as_number, find_level, named_level, ordered_levels, spelt_out
from gapdecomp.inputs.frames import codes_of, column, fold, resolve

MISSING = -1
OTHER = -2  # a predicted label that no row truly has
THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Truth:
    """Each row's class. With a ``positive`` one, the codes are 1 for it and 0 for any other."""

    name: str
    levels: list[Any]
    codes: Array
    positive: Any = None

    @property
    def binary(self) -> bool:
        return self.positive is not None

    @property
    def two_sided(self) -> bool:
        return self.binary or len(self.levels) == 2

    def label(self, level: Any) -> str:
        """A class's name in a sentence."""
        return named_level(level, self.name)


@dataclass(frozen=True, eq=False)
class ModelOutput:
    """One model's codes for each row of the table, and its score for the positive class."""

    columns: tuple[str, ...]
    codes: Array
    scores: Array | None = None


def read_labels(
    frame: pd.DataFrame,
    truth: str,
    prediction: Any,
    score: Any,
    threshold: float,
    positive: Any,
    remarks: Remarks,
) -> tuple[Truth, dict[str, ModelOutput]]:
    """The truth, and each model's predictions under its column's name."""
    arguments.number(threshold, "threshold")
    labelled, scored = (_columns(given, frame) for given in (prediction, score))
    if not labelled and not scored:
        raise GapDecompError("Give prediction (a column of labels) or score (a column of scores).")
    if labelled and scored and len(labelled) != len(scored):
        raise GapDecompError("With both prediction and score, give one score for each prediction.")
    values = column(frame, _one_column(truth))
    codes, levels = _levels(values, remarks, "truth")
    if len(levels) < 2:
        raise DataError(
            f"The truth {truth!r} has {listing(levels) or 'nothing'} in every row, so "
            "there are no classes to tell apart. To compare a rate between groups, use audit."
        )
    true = Truth(str(values.name), levels, codes)
    chosen = _positive(true, values, positive)
    by_class = {} if labelled else _class_scores(frame, scored, true, remarks)
    if by_class:
        models = {name: _highest(frame, own, true) for name, own in by_class.items()}
    else:
        models = {name: _of_labels(frame, name, true, values, remarks) for name in labelled}
    if labelled or by_class:
        remarks.extend(unused_options({"threshold": threshold != THRESHOLD}, "no score is cut"))
    if positive is None and any((own.codes == OTHER).any() for own in models.values()):
        chosen = None
    if chosen is not None:
        true = Truth(true.name, levels, _is(codes, chosen), levels[chosen])
        models = {
            name: ModelOutput(own.columns, _is(own.codes, chosen)) for name, own in models.items()
        }
    if scored and not by_class:
        models = _with_scores(frame, scored, models, true, threshold, remarks)
    limits.check(len(models), limits.MODELS, "Models", "Explain fewer at once.")
    return true, models


def _one_column(name: Any) -> str:
    if not isinstance(name, str):
        raise GapDecompError(
            f"truth, prediction and score take the names of columns, not {type(name).__name__}. "
            "Add the values to the table first."
        )
    return name


def _columns(given: Any, frame: pd.DataFrame) -> list[str]:
    if given is None:
        return []
    names = given if isinstance(given, list | tuple | pd.Index) else [given]
    return list(dict.fromkeys(resolve(_one_column(name), frame.columns) for name in names))


def _levels(values: pd.Series, remarks: Remarks, role: str) -> tuple[Array, list[Any]]:
    codes, levels = ordered_levels(values)
    # a and A may be two classes, whose confusions would then vanish.
    for text in coding.spelling_notes(values):
        remarks.warn(GapDecompWarning(f"{text} If they are different classes, rename them."))
    if fractions := [level for level in levels if as_number(level) % 1 > 0]:
        remedy = "Give it as score." if role == "prediction" else "It must hold classes."
        if len(levels) > 2:
            raise DataError(
                f"The {role} {values.name!r} holds fractions ({listing(fractions, 3)}), "
                f"not labels. {remedy}"
            )
    limits.check(len(levels), limits.LABELS, f"Labels in {values.name!r}")
    return codes, levels


def _positive(true: Truth, values: pd.Series, positive: Any) -> int | None:
    """The class whose absence is no class of its own, if there is one."""
    if positive is not None:
        return find_level(positive, true.levels, true.name, values)
    numbers = [as_number(level) for level in spelt_out(true.levels)]
    return numbers.index(1) if sorted(numbers) in ([0, 1], [-1, 1]) else None


def _is(codes: Array, chosen: int) -> Array:
    return np.where(codes == MISSING, MISSING, codes == chosen)


def _key(level: Any) -> Any:
    """One label, however it is written: 1, 1.0, "1", true and yes are alike."""
    number = as_number(level)
    return fold(level) if np.isnan(number) else number


def _known(true: Truth) -> dict[Any, int]:
    known = {_key(level): code for code, level in enumerate(spelt_out(true.levels))}
    if len(known) < len(true.levels):
        raise DataError(
            f"The truth {true.name!r} writes one class in several ways "
            f"({listing(true.levels)}). Use one spelling for each."
        )
    return known


def _of_labels(
    frame: pd.DataFrame, name: str, true: Truth, truths: pd.Series, remarks: Remarks
) -> ModelOutput:
    codes, levels = _levels(column(frame, name), remarks, "prediction")
    known = _known(true)
    # In a file with value labels, the predictions may hold the truth's bare codes.
    coded = codes_of(truths)
    if all(fold(level) in coded for level in true.levels):
        known |= {_key(coded[fold(level)]): code for code, level in enumerate(true.levels)}
    matched = [known.get(_key(level), OTHER) for level in spelt_out(levels)]
    predicted = np.array([*matched, MISSING])[codes]
    if strangers := [level for level, code in zip(levels, matched, strict=True) if code == OTHER]:
        _check_strangers(name, strangers, predicted, true, remarks)
    return ModelOutput((name,), predicted)


def _check_strangers(
    name: str, strangers: list[Any], predicted: Array, true: Truth, remarks: Remarks
) -> None:
    """A model may know more classes than the images show, or merely spell them another way."""
    count = int((predicted == OTHER).sum())
    unused = [level for code, level in enumerate(true.levels) if code not in predicted]
    found = f"{name!r} predicts {listing(strangers)}, which {true.name!r} never has"
    if unused and (len(true.levels) == 2 or count > (predicted >= 0).sum()):
        raise DataError(
            f"{found}, and never predicts {listing(unused)}. Write the classes in the "
            "same way in both columns."
        )
    text = f"{found}. Those {count:,} rows count as not recognised."
    if unused:
        text += f" It never predicts {listing(unused)}: check that the two agree in coding."
    remarks.warn(GapDecompWarning(text))


def _class_scores(
    frame: pd.DataFrame, scored: list[str], true: Truth, remarks: Remarks
) -> dict[str, dict[str, str]]:
    """For each model, the column of each class's score: from patterns, or the classes' names."""
    if not any("{}" in name and name not in frame.columns for name in scored):
        named = len(scored) > 1 and set(_known(true)) <= set(map(_key, scored))
        return {"score": {name: name for name in scored}} if named else {}
    known = _known(true)
    matches = {pattern: _matching(frame, pattern) for pattern in scored}
    models = {
        pattern: {level: name for level, name in found.items() if _key(level) in known}
        for pattern, found in matches.items()
    }
    for pattern, own in models.items():
        if lacking := [k for k in true.levels if _key(k) not in set(map(_key, own))]:
            raise DataError(
                f"The pattern {pattern!r} needs a column of scores for each class, and finds none "
                f"for {listing(lacking)}."
            )
    used = {name for own in models.values() for name in own.values()}
    if others := [name for own in matches.values() for name in own.values() if name not in used]:
        remarks.warn(
            GapDecompWarning(
                f"Left out {listing(dict.fromkeys(others))}: they fit the pattern, but "
                f"name no class of {true.name!r}. If they are scores of further classes, recall "
                "is too high: give the predicted labels as prediction."
            )
        )
    return models


def _matching(frame: pd.DataFrame, pattern: str) -> dict[str, str]:
    """The columns that fit a pattern, by the text that stands for its braces."""
    before, _, after = map(re.escape, pattern.partition("{}"))
    found = (re.fullmatch(f"{before}(.+){after}", str(name), re.I) for name in frame.columns)
    return {match[1]: match[0] for match in found if match}


def _highest(frame: pd.DataFrame, columns: dict[str, str], true: Truth) -> ModelOutput:
    scores = np.array([coding.numbers(column(frame, name)) for name in columns.values()])
    known = _known(true)
    classes = np.array([known.get(_key(level), OTHER) for level in columns])
    best = classes[np.nan_to_num(scores, nan=-np.inf).argmax(axis=0)]
    return ModelOutput(
        tuple(columns.values()), np.where(np.isnan(scores).any(axis=0), MISSING, best)
    )


def _with_scores(
    frame: pd.DataFrame,
    scored: list[str],
    models: dict[str, ModelOutput],
    true: Truth,
    threshold: float,
    remarks: Remarks,
) -> dict[str, ModelOutput]:
    if not true.binary:
        raise GapDecompError(
            f"Say which class of {true.name!r} ({listing(true.levels)}) the score is "
            "for, with positive. For a score of each class, give a pattern such as 'p_{}'."
        )
    out = {}
    for name, source in zip(models or scored, scored, strict=True):
        scores = coding.numbers(column(frame, source))
        remarks.extend(coding.number_notes(column(frame, source)))
        codes = np.where(np.isnan(scores), MISSING, scores >= threshold)
        if models:
            codes = np.where(np.isnan(scores), MISSING, models[name].codes)
        else:
            _check_cut(source, scores[~np.isnan(scores)], threshold, remarks)
        out[name] = ModelOutput(tuple(dict.fromkeys([name, source])), codes, scores)
    return out


def _check_cut(name: str, scores: Array, threshold: float, remarks: Remarks) -> None:
    if not len(scores):
        return
    span = f"{name!r} runs from {scores.min():.3g} to {scores.max():.3g}"
    if not scores.min() < threshold <= scores.max():
        raise DataError(
            f"{span}, so a threshold of {threshold:g} gives every row one label. Set threshold."
        )
    if threshold == THRESHOLD and (scores.min() < 0 or scores.max() > 1):
        remarks.warn(
            GapDecompWarning(
                f"{span}, so it is not a probability, but it was cut at {THRESHOLD}. Set "
                "threshold: 0 for a logit, or 50 for a percentage."
            )
        )
