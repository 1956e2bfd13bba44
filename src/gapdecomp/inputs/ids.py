"""Ids and clusters: they keep their spelling, and are matched across tables and systems."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inputs.arguments import listing, quoted
from gapdecomp.inputs.frames import READING, RESPELT, factorize, fold

_AS_TEXT = "Read the column as text, with read_table(..., ids={!r})."


def id_text(ids: Any) -> Array:
    """Ids as text, so that 7, 7.0 and "7" are one id."""
    _check_spelling(ids)
    values = np.asarray(ids, dtype=object if isinstance(ids, pd.Series | pd.Index) else None)
    if values.ndim != 1:
        raise DataError("ids must be a flat sequence.")
    return np.array([v if type(v) is str else _spell(v) for v in values.tolist()], dtype=object)


def _spell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def id_keys(ids: Any) -> Array:
    """Ids without what differs between systems: backslashes, how an accent is stored, a ".0"."""
    return np.array(list(map(_key, id_text(ids))), dtype=object)


def _key(text: str) -> str:
    if text.endswith(".0") and text[:-2].isdigit():
        return text[:-2]
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def _check_spelling(values: Any) -> None:
    if not (isinstance(values, pd.Series) and pd.api.types.is_float_dtype(values)):
        return
    if twin := values.attrs.get(RESPELT, {}).get(values.name):
        raise DataError(
            f"Column {values.name!r} was read as numbers, so {twin} and {twin}0 in the file became "
            f"one value, and it cannot identify rows. {_AS_TEXT.format(values.name)}"
        )


def units(values: pd.Series, remarks: Remarks) -> tuple[Array, list[Any]]:
    """Codes for clusters or fixed effects. Unlike a category's, their spellings are not merged."""
    _check_spelling(values)
    codes, levels = factorize(values)
    words = [level for level in levels if isinstance(level, str)]
    if len({word.strip().casefold() for word in words}) < len(words):
        folded = pd.Index(list(map(fold, words)))
        alike = np.array(words)[folded == folded[folded.duplicated()][0]]
        remarks.note(
            f"{READING}{values.name!r} has values that differ only in case or spaces "
            f"({listing(alike, 3)}). As ids, they count as different."
        )
    return codes, levels


def find(ids: Any, known: pd.Index, *, paths: bool = False) -> Array:
    """Where each id is among ``known``, which are text and do not repeat; -1 if it is not.

    If ``known`` are whole ``paths``, and none is asked for whole, a file's name finds its path.
    """
    wanted = id_text(ids)
    values = np.asarray(ids)
    if values.dtype.kind == "f" and (values[np.isfinite(values)] % 1).any():
        return _find_fractions(values, known, getattr(ids, "name", "id"))
    found = known.get_indexer(pd.Index(wanted, dtype=object))
    if (found < 0).any():
        found[found < 0] = _among_unique(id_keys(wanted[found < 0]), id_keys(known))
    if paths and len(found) and (found < 0).all():
        return _find_endings(id_keys(wanted), known)
    return np.asarray(found)


def _find_endings(wanted: Array, known: pd.Index) -> Array:
    """The one path that ends in each of ``wanted``: a file's name, with or without its folders."""
    matches: dict[str, list[int]] = {key: [] for key in wanted}
    for row, path in enumerate(id_keys(known)):
        while "/" in path:
            path = path.partition("/")[2]
            if path in matches:
                matches[path].append(row)
    if shared := [key for key, rows in matches.items() if len(rows) > 1]:
        raise DataError(
            f"{len(shared):,} id(s) name more than one file ({listing(shared, 3)}): "
            f"{quoted(shared[0])} could be {listing(known[matches[shared[0]]], 3)}. Write them "
            "with enough of their folders to tell the files apart."
        )
    owners: dict[int, str] = {}
    for key, rows in matches.items():
        if rows and owners.setdefault(rows[0], key) != key:
            raise DataError(
                f"The ids {quoted(key)} and {quoted(owners[rows[0]])} would both be the file "
                f"{quoted(known[rows[0]])}. Write each file's id in one way."
            )
    return np.array([matches[key][0] if matches[key] else -1 for key in wanted])


def _among_unique(wanted: Array, known: Array) -> Array:
    index = pd.Index(known, dtype=known.dtype)
    usable = np.flatnonzero(~index.duplicated(keep=False) & index.notna())
    return np.r_[usable, -1][index[usable].get_indexer(pd.Index(wanted, dtype=known.dtype))]


def _find_fractions(values: Array, known: pd.Index, name: str) -> Array:
    """A fraction has lost its spelling, so it matches by value, if only one id has that value."""
    numbers = np.array([float(k) if re.fullmatch(r"-?\d*\.?\d+", k) else np.nan for k in known])
    shared = np.isin(numbers, values) & pd.Index(numbers).duplicated(keep=False)
    if shared.any():
        twins = known[numbers == numbers[shared][0]]
        raise DataError(
            f"The ids in {name!r} are numbers, which cannot tell {listing(twins)} apart. "
            + _AS_TEXT.format(name)
        )
    return _among_unique(values, numbers)


def unmatched(ids: Any, found: Array, known: pd.Index) -> str:
    """The ids that were not found, beside the nearest miss or else some of the known ones."""
    lost = id_text(ids)[found < 0]
    blank = np.asarray(pd.isna(np.asarray(ids, dtype=object)))[found < 0] | (lost == "")
    if blank.all():
        first = np.argmax(found < 0) + 1
        return f"the id is blank or missing in {blank.sum():,} row(s), first in row {first:,}"
    lost = lost[~blank]
    stems = {_stem(key): key for key in known}
    for key in lost[:1000]:
        if near := stems.get(_stem(key)):
            return f"{listing(lost, 3)}. A near miss: {quoted(key)} against {quoted(near)}"
    return f"{listing(lost, 3)}. The ids there look like {listing(known[:2])}"


def _stem(text: str) -> str:
    """An id without its folder, suffix, case and leading zeros."""
    name = fold(_key(text)).rpartition("/")[2]
    return re.sub(r"\.[a-z]\w{1,3}$", "", name).lstrip("0")
