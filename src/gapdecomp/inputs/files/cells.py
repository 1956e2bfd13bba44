"""From columns of text cells to numbers, missing values, codes and text."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapdecomp import limits
from gapdecomp.errors import DataError
from gapdecomp.inputs.files import arrow
from gapdecomp.inputs.frames import PROBLEMS, RESPELT, fold

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_SPACES = "\u00a0\u202f\u2009"
_BLANK = " \t\r\n\v\f\x85\u2002\u2003\u2007\u2008\u200a\u200b\u3000\ufeff" + _SPACES
_GROUPING = "'\u2019 " + _SPACES
_MINUS = "\u2212"
_GUARDED = r"^'('*[=+\-@])"  # the apostrophe that keeps a spreadsheet from running a cell
_NUMBERED = r"^\d+\.(0|[1-9]\d*)$"  # as in 1.9, 1.10: a household and its member
_FLOAT = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_PROBE = 500


def _pattern(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_GROUPING}]\d{{3}})+)"
    digits = rf"({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+{_MINUS}]?{digits}$|^[-+]?(?i:inf|infinity)$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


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


def is_number(cell: str) -> bool:
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def storage(name: str, sample: Sequence[str], hints: Hints) -> Any:
    """The quickest type to parse a column as, by its first cells. Text loses nothing."""
    present = [cell for cell in sample if cell not in MISSING]
    if (
        all(_FLOAT.fullmatch(cell) for cell in present)
        and any(not re.match(f"{_NUMBER[',']}|{_NUMBERED}", cell) for cell in present)
        and not hints.is_id(name)
        and not _twin(pa.array(present))
    ):
        return pa.float64()
    return pa.dictionary(pa.int32(), pa.string()) if len(set(sample)) < 30 else pa.string()


def distinct(column: Any) -> Any:
    """Each of a column's values at least once: those of a dictionary, or else its cells."""
    if pa.types.is_dictionary(column.type):
        return pa.chunked_array([column.combine_chunks().dictionary])
    return column


def holds(column: Any, byte: bytes) -> bool:
    """Whether a byte may occur in a column's text. It is far quicker than a search by cell."""
    chunks = [] if column.type == pa.float64() else distinct(column).chunks
    return any(arrow.holds(chunk.buffers()[2] or b"", byte) for chunk in chunks)


def typed(
    header: Sequence[str],
    columns: list[Any],
    hints: Hints,
    *,
    point_by_default: bool = True,
    pointed: Collection[int] = (),
) -> pd.DataFrame:
    """A frame from columns of the types that ``storage`` gives. ``pointed`` ones have no commas."""
    names = [re.sub(_GUARDED, r"\1", name.strip()) for name in header]
    if (keep := _data_rows(names, columns)) is not None:
        columns = [_cells(column).filter(keep) for column in columns]
    out = {j: column for j, column in enumerate(columns) if column.type == pa.float64()}
    text = {j: _trimmed(distinct(column)) for j, column in enumerate(columns) if j not in out}
    text = {j: _missing_as_null(v) for j, v in text.items() if names[j] or some(v, ".")}
    marks = {j: {"."} for j in out}
    for j, values in text.items():
        is_id = hints.is_id(names[j]) and not _every(values, r"^-?\d+(\.0+)?$")
        marks[j] = set() if is_id else _possible_marks(values, "." if j in pointed else ".,")
    certain = {hints.decimal} if hints.decimal else {min(m) for m in marks.values() if len(m) == 1}
    names = [name or f"column_{j + 1}" for j, name in enumerate(names)]
    notes: dict[str, dict[str, str]] = {PROBLEMS: {}, RESPELT: {}}
    for j, values in text.items():
        mark = _choose_mark(values, marks[j], certain, point_by_default)
        if marks[j] and not mark:
            notes[PROBLEMS][names[j]] = _in_doubt(names[j], values)
        twin = _twin(values) if mark == "." else None
        if twin and _every(values, _NUMBERED):
            mark = None
        elif twin:
            notes[RESPELT][names[j]] = twin
        out[j] = _numbers(values, mark) if mark else _text(values)
        if pa.types.is_dictionary(columns[j].type):
            out[j] = out[j].take(columns[j].combine_chunks().indices)
    frame = pd.DataFrame({j: out.pop(j).to_pandas() for j in sorted(out)}, copy=False)
    frame.columns = [names[j] for j in frame.columns]
    frame.attrs = {key: found for key, found in notes.items() if found}
    return frame


def _trimmed(values: Any) -> Any:
    return pc.utf8_trim(values, _BLANK)


def _cells(column: Any) -> Any:
    return column if column.type == pa.float64() else _trimmed(column.cast(pa.string()))


def _data_rows(names: list[str], columns: list[Any]) -> Any:
    """Flag the rows that are neither blank nor the header again, or give None if that is all."""
    first = _cells(columns[0])
    blank = repeated = pa.scalar(True)
    for name, values in zip(names, chain([first], map(_cells, columns[1:])), strict=True):
        parsed = values.type == pa.float64()
        blank = pc.and_(blank, pc.is_null(values) if parsed else pc.equal(values, ""))
        repeated = pc.and_(repeated, False if parsed else pc.equal(values, name))
        keep = pc.invert(pc.or_(blank, repeated))
        if every := pc.all(keep).as_py():
            break
    first = first if every else first.filter(keep)
    last = str(first[-1]) if len(first) > 1 else ""
    totals = re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last)
    if totals and pc.sum(pc.equal(first, last)).as_py() == 1:
        raise DataError(
            f"its last row is headed {last!r} and looks like totals, not data. Remove it."
        )
    return None if every else keep


def _missing_as_null(values: Any) -> Any:
    absent = pc.is_in(values, pa.array(MISSING))
    return pc.if_else(absent, None, values) if pc.any(absent).as_py() else values


def _every(values: Any, pattern: str) -> bool:
    """The first cells usually settle it, and a pattern is slow on a million."""
    parts = (values[:_PROBE], values[_PROBE:])
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def some(values: Any, pattern: str) -> bool:
    parts = (values[:_PROBE], values[_PROBE:])
    return any(pc.any(pc.match_substring_regex(p, pattern)).as_py() for p in parts)


def _possible_marks(values: Any, marks: str) -> set[str]:
    """The decimal marks under which every cell is a number."""
    if not _every(values[:_PROBE], "|".join(_NUMBER.values())):
        return set()
    digits = pc.ascii_is_decimal(values)
    others = values.filter(pc.invert(digits))
    possible = {mark for mark in marks if _every(others, _NUMBER[mark])}
    # Leading zeros, and more digits than a float holds, make a code and not a quantity.
    length = pc.binary_length(values)
    padded = pc.and_(pc.starts_with(values, "0"), pc.greater(length, 1))
    code = pc.and_(digits, pc.or_(padded, pc.greater(length, 15)))
    return set() if pc.any(code).as_py() else possible


def _choose_mark(values: Any, possible: set[str], evidence: set[Any], point: bool) -> str | None:
    if len(possible) < 2:
        return next(iter(possible), None)
    others = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    if not some(others, "[.,]"):
        return "."
    if len(evidence) == 1:
        return str(min(evidence))
    return "." if point and not some(others, ",") else None


def _in_doubt(name: str, values: Any) -> str:
    example = values.filter(pc.match_substring_regex(values, "[.,]"))[0].as_py()
    return (
        f"Column {name!r} has numbers such as {example!r}, in which the mark could set off "
        "decimals or thousands. Say which is the decimal mark with --decimal (decimal= in Python)."
    )


def _twin(values: Any) -> str | None:
    """A fraction such as 1.1, if the column also spells it with zeros at its end."""
    padded = values.filter(pc.ends_with(values, "0"))
    padded = padded.filter(pc.invert(pc.ascii_is_decimal(padded)))
    padded = padded.filter(pc.match_substring_regex(padded, r"\.\d*[1-9]0+$"))
    twins = values.filter(pc.is_in(values, pc.unique(pc.utf8_rtrim(padded, "0"))))
    return str(twins[0].as_py()) if len(twins) else None


def _numbers(values: Any, mark: str) -> Any:
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # most columns have nothing to remove
            return _cast(values)
    values = pc.replace_substring(values, _MINUS, "-")
    values = pc.replace_substring_regex(values, rf"^\+|[^-+0-9A-Za-z{mark}]", "")
    return _cast(pc.replace_substring(values, mark, "."))


def _cast(values: Any) -> Any:
    signed = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    whole = values.null_count == 0 and _every(signed, r"^[-+]?\d{1,18}$")
    return pc.cast(values, pa.int64() if whole else pa.float64())


def _text(values: Any) -> Any:
    if holds(values, b"\r"):
        values = pc.replace_substring_regex(values, r"\r\r\n|\r\n?", "\n")
    if holds(values, b"'"):
        values = pc.replace_substring_regex(values, _GUARDED, r"\1")
    return values
