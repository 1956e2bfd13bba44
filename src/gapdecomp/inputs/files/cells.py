"""From columns of text cells to numbers, missing values, codes and text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapdecomp import limits
from gapdecomp.inputs.files import arrow, numerals, strays
from gapdecomp.inputs.frames import PROBLEMS, RESPELT, fold

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_BLANK = " \t\r\n\v\f\x85\u2002\u2003\u2007\u2008\u200a\u200b\u3000\ufeff" + numerals.SPACES
_GUARDED = r"^'('*[=+\-@])"  # the apostrophe that keeps a spreadsheet from running a cell


@dataclass(frozen=True)
class Hints:
    """What the user said about a file. See ``read_table``."""

    sheet: str | None
    decimal: str | None
    encoding: str | None
    sep: str | None
    header: Sequence[int] | None
    ids: Sequence[str]

    def is_id(self, name: str) -> bool:
        return fold(name) in map(fold, self.ids)


def check_shape(rows: int, columns: int) -> None:
    limits.check(columns, limits.TABLE_COLUMNS, "Columns in the table")
    limits.check(rows * columns, limits.TABLE_CELLS, "Cells in the table")


def spell(value: Any) -> str:
    """A spreadsheet's or JSON's value as the text that a CSV file would hold."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def from_values(values: Sequence[Any]) -> Any:
    return pa.chunked_array([pa.array(map(spell, values), pa.string())])


def typed_values(header: Sequence[str], columns: Sequence[Any], hints: Hints) -> pd.DataFrame:
    """A frame from a spreadsheet's or JSON's values, whose own fractions leave no doubt."""
    pointed = [
        j for j, c in enumerate(columns) if any(isinstance(v, float) and v % 1 > 0 for v in c)
    ]
    return typed(header, [from_values(c) for c in columns], hints, pointed=set(pointed))


def storage(name: str, sample: Sequence[str], hints: Hints) -> Any:
    """The quickest type to parse a column as, by its first cells. Text loses nothing."""
    present = [cell for cell in sample if cell not in MISSING]
    if numerals.are_floats(present) and not hints.is_id(name):
        return pa.float64()
    if set(present) == {"0", "1"}:
        return pa.bool_()
    return pa.dictionary(pa.int32(), pa.string()) if len(set(sample)) < 30 else pa.large_string()


def compact(column: Any) -> Any:
    """A parsed column as floats, as text, or as one dictionary of text."""
    if column.type == pa.bool_():
        spellings = ["0", "1", ""] if column.null_count else ["0", "1"]
        codes = column.combine_chunks().cast(pa.int8()).fill_null(2)
        return pa.DictionaryArray.from_arrays(codes, spellings)
    return column.combine_chunks() if pa.types.is_dictionary(column.type) else column


def distinct(column: Any) -> Any:
    """Each of a column's values at least once: those of a dictionary, or else its cells."""
    if pa.types.is_dictionary(column.type):
        return pa.chunked_array([column.dictionary])
    return column


def holds(column: Any, *wanted: bytes) -> bool:
    """Whether any of some bytes may occur in a column's text: far quicker than by cell."""
    chunks = [] if column.type == pa.float64() else distinct(column).chunks
    return any(arrow.holds(chunk.buffers()[2] or b"", *wanted) for chunk in chunks)


def typed(
    header: Sequence[str],
    columns: list[Any],
    hints: Hints,
    *,
    point_by_default: bool = True,
    pointed: Collection[int] = (),
) -> pd.DataFrame:
    """A frame from columns of the types that ``compact`` gives. ``pointed`` ones use a point."""
    names = [re.sub(_GUARDED, r"\1", name.strip()) for name in header]
    if (keep := data_rows(names, columns)) is not None:
        columns = [_cells(column).filter(keep) for column in columns]
    out = {j: column for j, column in enumerate(columns) if column.type == pa.float64()}
    text = {j: _trimmed(distinct(column)) for j, column in enumerate(columns) if j not in out}
    text = {j: _missing_as_null(v) for j, v in text.items() if names[j] or numerals.some(v, ".")}
    marks = {j: {"."} for j in out}
    twins = {}
    for j, values in text.items():
        marks[j], twins[j] = _marks(values, hints.is_id(names[j]), "." if j in pointed else ".,")
    certain = {hints.decimal} if hints.decimal else {min(m) for m in marks.values() if len(m) == 1}
    names = [name or f"column_{j + 1}" for j, name in enumerate(names)]
    notes: dict[str, dict[str, str]] = {PROBLEMS: {}, RESPELT: {}}
    for j, values in text.items():
        mark = numerals.choose_mark(values, marks[j], certain, point_by_default)
        if marks[j] and not mark:
            notes[PROBLEMS][names[j]] = numerals.in_doubt(names[j], values)
        if mark == "." and (twin := twins[j]):
            notes[RESPELT][names[j]] = twin
        out[j] = numerals.parse(values, mark) if mark else _text(values)
    for j in out:
        out[j] = _by_row(out[j], columns[j])
        columns[j] = None  # its memory serves the next
    frame = pd.DataFrame(dict(sorted(out.items())), copy=False)
    frame.columns = [names[j] for j in frame.columns]
    frame.attrs = {key: found for key, found in notes.items() if found}
    strays.refuse(frame)
    return frame


def _marks(values: Any, is_id: bool, allowed: str) -> tuple[set[str], str | None]:
    """The decimal marks under which a column is a quantity, and any number spelt two ways."""
    if is_id and not numerals.every(values, r"^-?\d+(\.0+)?$"):
        return set(), None
    marks = numerals.possible_marks(values, allowed)
    twin = numerals.twin(values) if "." in marks else None
    return (set() if twin and numerals.every(values, numerals.NUMBERED) else marks), twin


def _by_row(values: Any, column: Any) -> Any:
    """What was made of ``distinct(column)``, for each row, as a column that a user can change."""
    numeric = values.type in (pa.int64(), pa.float64())
    values = values if numeric else values.cast(pa.large_string())
    if pa.types.is_dictionary(column.type):
        values = values.take(column.indices)
    if not numeric:
        return values.to_pandas()
    if values.num_chunks > 1 or values.null_count or not len(values):
        return np.require(values.to_numpy(), requirements="W")
    # Arrow's own view of one chunk would be read-only.
    chunk = values.chunk(0)
    return np.frombuffer(chunk.buffers()[1], chunk.to_numpy().dtype, len(chunk), 8 * chunk.offset)


def _trimmed(values: Any) -> Any:
    # The first bytes of the blanks. Most columns have none, and so need no copy.
    starts = {blank.encode()[:1] for blank in _BLANK}
    return pc.utf8_trim(values, _BLANK) if holds(values, *starts) else values


def _cells(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return _trimmed(distinct(column)).take(column.indices)
    return column if column.type == pa.float64() else _trimmed(column)


def data_rows(names: list[str], columns: list[Any]) -> Any:
    """Flag the rows that are neither blank nor the header again, or give None if that is all."""
    blank = repeated = pa.scalar(True)
    for name, values in zip(names, map(_cells, columns), strict=True):
        parsed = values.type == pa.float64()
        blank = pc.and_(blank, pc.is_null(values) if parsed else pc.equal(values, ""))
        repeated = pc.and_(repeated, False if parsed else pc.equal(values, name))
        keep = pc.invert(pc.or_(blank, repeated))
        if every := pc.all(keep).as_py():
            break
    return None if every else keep


def _missing_as_null(values: Any) -> Any:
    absent = pc.is_in(values, pa.array(MISSING))
    return pc.if_else(absent, None, values) if pc.any(absent).as_py() else values


def _text(values: Any) -> Any:
    if holds(values, b"\r"):
        values = pc.replace_substring_regex(values, r"\r\r\n|\r\n?", "\n")
    if holds(values, b"'"):
        values = pc.replace_substring_regex(values, _GUARDED, r"\1")
    return values
