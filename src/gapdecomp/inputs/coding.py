"""Coding one column as numbers, as 0/1, as categories or as weights."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.frames import factorize, is_missing

_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_DIGITS = re.compile(r"[-+$€£]?\s?[\d.,' ]*\d\s?[%€]?")


def as_number(value: Any) -> float:
    """A number, a boolean or yes/no text as a float; NaN for anything else."""
    if isinstance(value, str):
        word = value.strip().casefold()
        if word in _WORDS:
            return _WORDS[word]
        if "_" in word:  # Python would read 1_2 as twelve
            return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def numbers(values: pd.Series) -> Array:
    """Finite floats, with NaN where a value is missing."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values):
        out = values.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, levels = factorize(values)
        out = np.array([*map(as_number, levels), np.nan])[codes]
        unread = np.isnan(out) & ~is_missing(values)
        if unread.any():
            raise DataError(
                f"Column {values.name!r} must hold numbers (or yes/no, true/false), but has "
                f"{listing(values[unread].unique())}. Correct those values or leave them empty."
            )
    if np.isinf(out).any():
        raise DataError(
            f"Column {values.name!r} has an infinite value (row {values.index[np.isinf(out)][0]}). "
            "Correct it or make it missing."
        )
    return np.asarray(out)


def measure(values: pd.Series, remarks: Remarks) -> Array:
    """A numeric variable. One that holds only -1 and 1 is binary, and becomes 0/1."""
    out = numbers(values)
    if (out == -1).any() and ((np.abs(out) == 1) | np.isnan(out)).all():
        remarks.note(f"{values.name} is coded -1/1 and was read as 0/1.")
        return (out + 1) / 2
    return out


def is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def binary(values: pd.Series) -> Array:
    """0/1 floats from 0/1, -1/1, booleans or yes/no text, with NaN where missing."""
    if (
        isinstance(values.dtype, np.dtype)
        and values.dtype.kind in "biuf"
        and is_binary(values.to_numpy())
    ):
        return np.asarray(values.to_numpy(dtype=float))
    codes, levels = factorize(values)
    present = [v for v in levels if not (isinstance(v, str) and not v.strip())]
    seen = {as_number(v) for v in present}
    if not (seen <= {0, 1} or seen <= {-1, 1}):
        raise DataError(
            f"Column {values.name!r} must be binary (0/1, -1/1, true/false or yes/no), but has "
            f"the values {listing(present)}. Recode it to two values."
        )
    return np.maximum(np.array([*map(as_number, levels), np.nan]), 0)[codes]


def check_spelling(name: Any, levels: Sequence[Any]) -> None:
    """Refuse labels that differ only in case or spaces: they may or may not be one level."""
    seen: dict[str, Any] = {}
    for level in levels:
        first = seen.setdefault(" ".join(str(level).split()).casefold(), level)
        if first is not level:
            raise DataError(
                f"Column {name!r} has both {first!r} and {level!r}, which differ only in case, "
                "spaces or type. Spell each level one way."
            )


def is_categorical(values: pd.Series) -> bool:
    """Whether a covariate holds categories. Numbers with a stray word among them are refused."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(values):
        return False
    if values.dtype.kind in "mM":
        raise DataError(
            f"Column {values.name!r} holds dates. Convert it to a number or a category."
        )
    codes, levels = factorize(values)
    readable = ~np.isnan([as_number(v) for v in levels])
    if readable.all():
        return False
    numeric = np.array([bool(_DIGITS.fullmatch(str(v).strip())) for v in levels])
    numeric |= readable & np.array([str(v).strip().casefold() not in _WORDS for v in levels])
    if numeric[codes].mean() > 0.5:
        odd = [v for v, ok in zip(levels, readable, strict=True) if not ok]
        raise DataError(
            f"Column {values.name!r} looks numeric but has {listing(odd)}. Correct those values "
            f"or leave them empty; if it holds categories, write C({values.name})."
        )
    return True


def categories(values: pd.Series) -> pd.Categorical:
    """Levels from the commonest down, so that what they are called changes no estimate."""
    codes, levels = factorize(values)
    if len(levels) > max(20, len(values) / 2) or len(levels) > max(100, len(values) / 10):
        raise DataError(
            f"Column {values.name!r} has {len(levels):,} different values in {len(values):,} rows: "
            "it looks like an id, not a categorical covariate. Leave it out, or pass it as cluster."
        )
    check_spelling(values.name, levels)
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
