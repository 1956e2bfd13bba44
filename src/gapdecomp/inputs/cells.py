"""From columns of text cells to numbers, missing values and text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gapdecomp import limits
from gapdecomp.errors import DataError
from gapdecomp.inputs.frames import PROBLEMS

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_SPACES = "\u00a0\u202f\u2009"
_GROUPING = "'\u2019 " + _SPACES
_MINUS = "\u2212"


def _pattern(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_GROUPING}]\d{{3}})+)"
    digits = rf"({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+{_MINUS}]?{digits}$|^[-+]?(?i:inf|infinity)$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def check_shape(rows: int, columns: int) -> None:
    limits.check(columns, limits.TABLE_COLUMNS, "Columns in the table")
    limits.check(rows * columns, limits.TABLE_CELLS, "Cells in the table")


def spell(value: Any) -> str:
    """A spreadsheet's or JSON's value as the text that a CSV file would hold."""
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = str(value)
    if isinstance(value, float) and "." in text and "e" not in text:
        return f"{text}e0"  # the exponent keeps 1.234 from looking like a grouped number
    return text


def _is_number(cell: str) -> bool:
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def all_numbers(row: Sequence[str]) -> bool:
    return all(_is_number(cell) for cell in row if cell.strip())


def all_words(row: Sequence[str]) -> bool:
    return not any(_is_number(cell) for cell in row)


def typed(
    header: Sequence[str], columns: Sequence[Any], decimal: str | None, *, commas: bool = True
) -> pd.DataFrame:
    """A frame from text columns. ``commas`` says that a decimal point is the default."""
    names = [_unguard(name.strip()) for name in header]
    text = [
        pc.utf8_trim(pc.utf8_trim_whitespace(_array(c)), _SPACES + "\u200b\ufeff") for c in columns
    ]
    keep = _data_rows(names, text)
    found = [
        (name or f"column_{i + 1}", _missing_as_null(values.filter(keep)))
        for i, (name, values) in enumerate(zip(names, text, strict=True))
        if name or pc.any(pc.not_equal(values, "")).as_py()
    ]
    marks = [_possible_marks(values) for _, values in found]
    certain = {next(iter(mark)) for mark in marks if len(mark) == 1}
    out = []
    problems = {}
    for (name, values), possible in zip(found, marks, strict=True):
        mark = _choose_mark(values, possible, {decimal} if decimal else certain, commas)
        if mark:
            out.append(_numbers(values, mark))
            continue
        out.append(_text(values))
        if possible:
            example = values.filter(pc.match_substring_regex(values, "[.,]"))[0].as_py()
            problems[name] = (
                f"Column {name!r} has numbers such as {example!r}, in which the mark could set off "
                "decimals or thousands. Say which is the decimal mark with --decimal (decimal= "
                "in Python)."
            )
    frame = pd.DataFrame(dict(enumerate(out))).set_axis([name for name, _ in found], axis=1)
    if problems:
        frame.attrs[PROBLEMS] = problems
    return frame


def _array(column: Any) -> Any:
    return (
        column
        if isinstance(column, pa.ChunkedArray)
        else pa.chunked_array([pa.array(column, pa.string())])
    )


def _data_rows(names: list[str], text: list[Any]) -> Any:
    """Flag the rows that are neither blank nor the header again; refuse a totals row."""
    blank = pc.equal(text[0], "")
    repeated = pc.equal(text[0], names[0])
    for name, values in zip(names[1:], text[1:], strict=True):
        blank = pc.and_(blank, pc.equal(values, ""))
        repeated = pc.and_(repeated, pc.equal(values, name))
    keep = pc.invert(pc.or_(blank, repeated))
    first = text[0].filter(keep)
    last = first[-1].as_py() if len(first) > 1 else ""
    if (
        re.fullmatch(r"(?i)(grand )?(totals?|sum):?", last)
        and pc.sum(pc.equal(first, last)).as_py() == 1
    ):
        raise DataError(
            f"its last row is headed {last!r} and looks like totals, not data. Remove it."
        )
    return keep


def _missing_as_null(values: Any) -> Any:
    return pc.if_else(pc.is_in(values, pa.array(MISSING)), pa.scalar(None, pa.string()), values)


def _every(values: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())


def _some(values: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _possible_marks(values: Any) -> set[str]:
    """The decimal marks under which every cell is a number."""
    marks = {mark for mark, pattern in _NUMBER.items() if _every(values, pattern)}
    # Leading zeros, and more digits than a float holds, make a code and not a quantity.
    return set() if marks and _some(values, r"^(0\d+|\d{16,})$") else marks


def _choose_mark(values: Any, possible: set[str], evidence: set[Any], commas: bool) -> str | None:
    if len(possible) < 2:
        return next(iter(possible), None)
    if not _some(values, "[.,]"):
        return "."
    if len(evidence) == 1:
        return str(next(iter(evidence)))
    return "." if commas and not _some(values, ",") else None


def _numbers(values: Any, mark: str) -> pd.Series:
    if _some(values, r"[^-0-9.eE]" if mark == "." else r"[^-0-9eE]"):
        values = pc.replace_substring(values, _MINUS, "-")
        values = pc.replace_substring_regex(values, rf"^\+|[^-+0-9A-Za-z{mark}]", "")
        values = pc.replace_substring(values, mark, ".")
    whole = values.null_count == 0 and _every(values, r"^-?\d{1,18}$")
    return pc.cast(values, pa.int64() if whole else pa.float64()).to_pandas()


def _unguard(text: str) -> str:
    """Undo the apostrophe that keeps a spreadsheet from running a cell."""
    return re.sub(r"^'('*[=+\-@])", r"\1", text)


def _text(values: Any) -> pd.Series:
    return pc.replace_substring_regex(values, r"^'('*[=+\-@])", r"\1").to_pandas()
