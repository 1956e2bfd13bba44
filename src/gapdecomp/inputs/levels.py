"""A column of categories: its levels, with spellings of one level merged, and their order."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing, suggestion
from gapdecomp.inputs.frames import READING, factorize, fold
from gapdecomp.inputs.value_labels import labels_of

WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_INITIALS = ({"y": "yes", "n": "no"}, {"t": "true", "f": "false"})


def as_number(value: Any) -> float:
    """A number, a boolean or yes/no text as a float; NaN for anything else."""
    if isinstance(value, str):
        word = value.strip().casefold()
        if word in WORDS:
            return WORDS[word]
        if "_" in word:  # Python would read 1_2 as twelve
            return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def spelt_out(levels: list[Any]) -> list[Any]:
    """Y and N, or T and F, as words, in a column that holds nothing else: F may mean female."""
    for initials in _INITIALS:
        if all(fold(level) in ("", *initials, *initials.values()) for level in levels):
            return [initials.get(fold(level), level) for level in levels]
    return levels


def merged_levels(values: pd.Series, remarks: Remarks) -> tuple[Array, list[Any]]:
    """Codes in order of first appearance (-1 for missing), and each level's commonest spelling."""
    codes, levels, _ = _merge(values, remarks)
    return codes, levels


def _merge(values: pd.Series, remarks: Remarks) -> tuple[Array, list[Any], bool]:
    codes, raw = factorize(values)
    spellings: dict[str, list[int]] = {}
    for i, level in enumerate(spelt_out(raw)):
        if key := fold(_tidy(level)):
            spellings.setdefault(key, []).append(i)
    if len(spellings) == len(raw):
        return codes, raw, False
    counts = np.bincount(codes[codes >= 0])
    recoded = np.full(len(raw) + 1, -1)
    levels = []
    merges = []
    for code, members in enumerate(spellings.values()):
        members.sort(key=lambda i: (-counts[i], str(raw[i])))
        recoded[members] = code
        levels.append(raw[members[0]])
        if len(members) > 1:
            merges.append(f"{listing([raw[i] for i in members[1:]], 3)} as {levels[-1]!r}")
    if merges:
        more = f"; and likewise for {len(merges) - 4} more" if len(merges) > 4 else ""
        remarks.note(
            f"{READING}{values.name!r} spells a level in several ways, which were merged: "
            f"{'; '.join(merges[:4])}{more}."
        )
    return recoded[codes], levels, bool(merges)


def ordered_levels(values: pd.Series, remarks: Remarks) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and the levels present, in categorical or else sorted order."""
    codes, raw, respelt = _merge(values, remarks)
    found = [_tidy(level) for level in raw]
    if isinstance(values.dtype, pd.CategoricalDtype):
        rank = [_tidy(level) for level in values.cat.categories.tolist()]
        levels = sorted(found, key=rank.index)
    elif all_numbers(found):
        levels = sorted(found, key=as_number)
    else:  # which spelling is the commonest must not decide the direction of a gap
        levels = sorted(found, key=fold if respelt else str)
    position = {level: i for i, level in enumerate(levels)}
    codes = np.array([*map(position.get, found), -1])[codes]
    labels = labels_of(values) if pd.api.types.is_numeric_dtype(values) else {}
    return codes, [labels.get(level, level) for level in levels]


def named_level(level: Any, column: Any) -> str:
    """A level for a sentence or a label. A number or a yes would not say what it is of."""
    return str(level) if np.isnan(as_number(level)) else f"{column}={level}"


def all_numbers(levels: list[Any]) -> bool:
    return not np.isnan([as_number(level) for level in levels]).any()


def _tidy(level: Any) -> Any:
    if isinstance(level, str):
        word = level.strip().casefold()
        return word if word in WORDS else unicodedata.normalize("NFC", level)
    return int(level) if isinstance(level, float) and level.is_integer() else level


def find_level(wanted: Any, levels: list[Any], name: str, values: pd.Series | None = None) -> int:
    """The position of a level, given as text, in any case, or by its number in ``values``' file."""
    labels = {} if values is None else labels_of(values)
    is_word = isinstance(wanted, bool) or fold(wanted) in WORDS
    label = None if is_word else labels.get(str(wanted), labels.get(as_number(wanted)))
    for same in (
        lambda level: str(level) == str(_tidy(wanted)),
        lambda level: fold(level) == fold(wanted),
        lambda level: label is not None and fold(level) == fold(label),
        lambda level: as_number(level) == as_number(wanted),
    ):
        for i, level in enumerate(levels):
            if same(level):
                return i
    raise DataError(
        f"Column {name!r} has no level {wanted!r}; its levels are {listing(levels)}."
        + suggestion(str(wanted), map(str, levels))
    )
