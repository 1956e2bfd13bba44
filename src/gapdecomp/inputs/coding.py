"""Coding one column as numbers, as 0/1, as categories or as weights."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.disguises import refuse_quantities
from gapdecomp.inputs.frames import READING, factorize, fold
from gapdecomp.inputs.levels import (
    WORDS,
    all_numbers,
    as_number,
    find_level,
    merged_levels,
    ordered_levels,
    spelt_out,
)
from gapdecomp.inputs.value_labels import codes_of, describe, labels_of

YES_NO = (*WORDS, "y", "n", "t", "f")


def _read(values: pd.Series, remarks: Remarks) -> tuple[Array, list[Any]]:
    """Each row's number, and the values that are not numbers. Labels stand for their codes."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values):
        out = values.to_numpy(dtype=float, na_value=np.nan)
        if labels := {code: text for code, text in labels_of(values).items() if code in out}:
            remarks.note(
                f"{READING}{values.name!r} is read as numbers, its labelled values included "
                f"({describe(labels)}). If a label means that there is no value, make it missing."
            )
        return out, []
    codes, levels = factorize(values)
    read = [as_number(level) for level in spelt_out(levels)]
    unread = [v for v, number in zip(levels, read, strict=True) if np.isnan(number) and fold(v)]
    coded = {label: code for label, code in codes_of(values).items() if not isinstance(code, str)}
    labelled = all(fold(level) in coded for level in levels)
    # With 1 = yes and 2 = no, the codes would run against the words, and turn a sign.
    if labelled and unread and not coded.get("yes", np.inf) < coded.get("no", -np.inf):
        read = [coded[fold(level)] for level in levels]
        unread = []
        labels = dict(sorted(zip(read, levels, strict=True)))
        remarks.note(f"{READING}{values.name!r} is read by its codes: {describe(labels)}.")
    elif labelled and read != [coded[fold(level)] for level in levels]:
        labels = dict(sorted(zip(read, levels, strict=True)))
        remarks.note(
            f"{READING}{values.name!r} is read by its labels, not its codes: {describe(labels)}."
        )
    elif isinstance(values.dtype, pd.CategoricalDtype) and not is_binary(np.array(read)):
        remarks.note(f"{READING}{values.name!r} is categorical, but is read as numbers.")
    return np.array([*read, np.nan], dtype=float)[codes], unread


def has_numbers(values: pd.Series) -> bool:
    return not _read(values, Remarks())[1]


def numbers(values: pd.Series, remarks: Remarks | None = None) -> Array:
    """Finite floats, with NaN where a value is missing."""
    out, unread = _read(values, remarks or Remarks())
    if unread:
        raise DataError(
            f"Column {values.name!r} must hold numbers (or yes/no, true/false), but has "
            f"{listing(unread)}. Correct those values or leave them empty."
        )
    if np.isinf(out).any():
        raise DataError(
            f"Column {values.name!r} has an infinite value (row {values.index[np.isinf(out)][0]}). "
            "Correct it or make it missing."
        )
    return np.asarray(out)


def measure(values: pd.Series, remarks: Remarks) -> Array:
    """A numeric variable. One that holds only -1 and 1 is binary, and becomes 0/1."""
    out = numbers(values, remarks)
    if (out == -1).any() and ((np.abs(out) == 1) | np.isnan(out)).all():
        remarks.note(f"{READING}{values.name!r} is coded -1/1 and was read as 0/1.")
        return (out + 1) / 2
    return out


def is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def binary(
    values: pd.Series, remarks: Remarks | None = None, remedy: str = "Recode it to two such values."
) -> Array:
    """0/1 floats from 0/1, -1/1, booleans or yes/no text, with NaN where missing."""
    out, unread = _read(values, remarks or Remarks())
    if not unread and is_binary(out):
        return out
    present = out[~np.isnan(out)]
    if unread or not (is_binary(present) or (np.abs(present) == 1).all()):
        raise DataError(
            f"Column {values.name!r} must be binary (0/1, -1/1, true/false or yes/no), but has "
            f"the values {listing(merged_levels(values, Remarks())[1])}. {remedy}"
        )
    return np.asarray(np.maximum(out, 0))


def membership(values: pd.Series, untreated: Any, remarks: Remarks | None = None) -> Array:
    """1 in a class and 0 outside it. ``untreated`` is the level for outside, if it is not 0."""
    remarks = remarks or Remarks()
    if untreated is None:
        remedy = (
            "If it has two, name the one for no class with --untreated (untreated= in Python). "
            + _each_a_class(values)
        )
        return binary(values, remarks, remedy)
    codes, levels = ordered_levels(values, remarks)
    zero = find_level(untreated, levels, str(values.name), values)
    if len(levels) > 2:
        raise DataError(
            f"The class {values.name!r} has {len(levels):,} levels ({listing(levels)}), and can "
            f"have only two here. Merge the others into one. {_each_a_class(values)}"
        )
    if len(levels) == 2:
        remarks.note(
            f"{READING}{values.name!r} is coded 1 for {levels[1 - zero]} and 0 for {levels[zero]}."
        )
    return np.where(codes < 0, np.nan, codes != zero)


def _each_a_class(values: pd.Series) -> str:
    return f"If each value is a class of its own, write C({values.name}) in decompose's formula."


def has_many_classes(values: pd.Series) -> bool:
    """Whether a column plainly holds three or more classes.

    Numbers may be a quantity, and a third answer beside yes and no may be a slip.
    """
    if pd.api.types.is_numeric_dtype(values) or values.dtype.kind in "mM":
        return False
    codes, levels = merged_levels(values, Remarks())
    if len(levels) < 3:
        return False
    read = [level for level in levels if not np.isnan(as_number(level))]
    if isinstance(values.dtype, pd.CategoricalDtype):
        return sum(fold(level) in WORDS for level in read) < 2
    if len(read) < 2:
        refuse_quantities(values.name, levels, np.bincount(codes[codes >= 0]))
    return len(read) < 2


def classes(values: pd.Series, untreated: Any, remarks: Remarks) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and levels, in order but for the ``untreated`` one, which is first."""
    codes, levels = ordered_levels(values, remarks)
    if untreated is None:
        return codes, levels
    zero = find_level(untreated, levels, str(values.name), values)
    order = [zero, *(k for k in range(len(levels)) if k != zero)]
    return np.r_[np.argsort(order), -1][codes], [levels[k] for k in order]


def number_or_pair(values: pd.Series, remarks: Remarks) -> Array:
    """Numbers, or 0/1 for a column of two words."""
    if not has_numbers(values):
        _, levels = ordered_levels(values, remarks)
        if len(levels) == 2 and np.isnan([as_number(level) for level in levels]).all():
            return membership(values, levels[0], remarks)
    return measure(values, remarks)


def predictor(values: pd.Series, remarks: Remarks) -> Array:
    """As ``number_or_pair``; but the steps between three categories are not one unit each."""
    ordered = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered
    if is_categorical(values):
        _, levels = ordered_levels(values, remarks)
        words = np.isnan([as_number(level) for level in levels])
        if len(levels) > 2 and (words.any() or not ordered):
            raise DataError(
                f"The predictor {values.name!r} has {len(levels):,} categories "
                f"({listing(levels)}). Name the two to compare with focal and reference, or give "
                "a column of numbers."
            )
        if len(levels) == 2 and words.all():
            return membership(values, levels[0], remarks)
    return number_or_pair(values, remarks)


def is_categorical(values: pd.Series) -> bool:
    """Whether a column holds categories. Quantities that cannot be read as numbers are refused."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(values):
        return False
    if values.dtype.kind in "mM":
        raise DataError(
            f"Column {values.name!r} holds dates or times. Convert it to a number; if it holds "
            f"categories, write C({values.name})."
        )
    codes, levels = merged_levels(values, Remarks())
    if all_numbers(levels):
        return False
    refuse_quantities(values.name, levels, np.bincount(codes[codes >= 0]))
    return True


def covariate(
    values: pd.Series, remarks: Remarks, *, in_formula: bool = True
) -> Array | pd.Categorical:
    """Numbers or categories, with a note wherever the column could be taken for the other."""
    name = values.name
    if not is_categorical(values):
        out = numbers(values, remarks)
        if (labels_of(values) or not pd.api.types.is_numeric_dtype(values)) and len(set(out)) > 2:
            other = f"; C({name}) gives categories" if in_formula else ""
            remarks.note(f"{READING}{name!r} is fitted as a number{other}.")
        return out
    coded = categories(values, remarks)
    numeric = has_numbers(values)
    numbered = np.mean([bool(re.search(r"\d", level)) for level in coded.categories]) > 0.5
    if len(coded.categories) > 2 and (numeric or numbered):
        other = f"; I({name}) gives its numbers" if in_formula and numeric else ""
        remarks.note(f"{READING}{name!r} is fitted as {len(coded.categories)} categories{other}.")
    return coded


def categories(values: pd.Series, remarks: Remarks) -> pd.Categorical:
    """Levels from the commonest down, so that what they are called changes no estimate."""
    codes, levels = merged_levels(values, remarks)
    if len(levels) > max(20, len(values) / 2) or len(levels) > max(100, len(values) / 10):
        raise DataError(
            f"Column {values.name!r} has {len(levels):,} different values in {len(values):,} rows: "
            "it looks like an id, not a categorical covariate. Leave it out, or pass it as "
            "cluster. For its fixed effects in an audit, pass it as absorb."
        )
    order = np.argsort(-np.bincount(codes), kind="stable")
    return pd.Categorical.from_codes(np.argsort(order)[codes], [str(levels[i]) for i in order])


def sampling_weights(values: pd.Series) -> Array:
    """Non-negative weights, scaled to a mean of one."""
    weights = numbers(values)
    for bad, what in ((np.isnan(weights), "missing"), (weights < 0, "negative")):
        if bad.any():
            raise DataError(
                f"The weights {values.name!r} are {what} in {bad.sum():,} rows (first: row "
                f"{values.index[bad][0]}). Give every row a weight of zero or more."
            )
    if not weights.any():
        raise DataError(f"The weights {values.name!r} are all zero.")
    weights = weights / weights.max()
    return np.asarray(weights / weights.mean())
