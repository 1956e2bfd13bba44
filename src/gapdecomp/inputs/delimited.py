"""Finding the delimiter, the header and the data in a table saved as text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import Any

import pandas as pd

from gapdecomp.errors import DataError
from gapdecomp.inputs import arrow, cells

_DELIMITERS = "\t;,|"
_PREVIEW = 200


def _records(text: str, delimiter: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_delimiter(head: str) -> str:
    """The delimiter that gives the most rows one and the same width, header included."""

    def score(delimiter: str) -> tuple[int, int]:
        try:
            rows = [row for row in islice(_records(head, delimiter), _PREVIEW) if _filled(row)]
        except csv.Error:
            return 0, 0
        width, agreeing = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
        return (agreeing, width) if width > 1 else (0, 0)

    return max(_DELIMITERS, key=score)


def _header(rows: list[list[str]]) -> int:
    """The position of the header: the first row about as full as the data below it."""
    filled = [_filled(row) for row in rows]
    if not any(filled):
        raise DataError("it is empty.")
    used = [row for row in rows if _filled(row)]
    width = Counter(map(len, used[::-1])).most_common(1)[0][0]
    fullest = max(_filled(row) for row in used if len(row) == width)
    needed = max(min(2, fullest), fullest - 1 if fullest > 3 else fullest)
    candidates = [
        i
        for i, row in enumerate(rows)
        if _filled(row) >= min(needed, width - 1 if not row[:1] or not row[0].strip() else needed)
        and _filled(row)
        and len(row) >= width - 1
        and not (row[0].startswith("# ") and len(row) != width)
    ]
    first = candidates[0]
    if (
        len(candidates) > 1
        and filled[first] < filled[candidates[1]]
        and cells.all_words(rows[candidates[1]])
    ):
        first = candidates[1]  # a title of several cells, above a fuller row of names
    if cells.all_numbers(rows[first]):
        raise DataError("its first row holds numbers, not column names. Add a header row.")
    return first


def read(text: str, decimal: str | None) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    if stated := re.match(r'"?sep=(.)"?\n', text):  # Excel's hint
        delimiter = stated[1]
        text = text[stated.end() :]
    else:
        delimiter = find_delimiter(text[: 2**21])
    reader = _records(text[: 2**23], delimiter)
    preview = [(row, reader.line_num) for row in islice(reader, _PREVIEW)]
    header, line = preview[_header([row for row, _ in preview])]
    cells.check_shape(text.count("\n"), len(header))
    body = "".join(text.split("\n", line)[line:])
    if '"' not in body and body.strip():  # the common case, which pyarrow reads many times faster
        labels = [str(i) for i in range(len(header))]
        try:
            table = arrow_csv.read_csv(
                arrow.copied(body.encode()),
                arrow_csv.ReadOptions(column_names=labels, block_size=2**24),
                arrow_csv.ParseOptions(delimiter=delimiter),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
            )
        except pa.ArrowInvalid:
            pass  # uneven rows: the reader below says which
        else:
            return cells.typed(header, table.columns, decimal, commas=delimiter == ",")
    return _assemble(header, _rows(body, delimiter, len(header), line), decimal, delimiter == ",")


def _rows(body: str, delimiter: str, width: int, offset: int) -> list[list[str]]:
    reader = _records(body + "\n\x00", delimiter)
    rows = []
    start = offset + 1
    try:
        for row in reader:
            if row and row[-1].endswith("\x00"):  # the sentinel, swallowed if a quote was left open
                if row != ["\x00"]:
                    raise DataError(f"a quotation mark on line {start} is never closed.")
            elif _filled(row):
                if len(row) < width or _filled(row[width:]):
                    raise DataError(
                        f"line {start} has {len(row)} cell(s) where the header has {width}: "
                        f"{delimiter.join(row)[:80]!r}. Remove notes, and quote cells that hold "
                        f"{delimiter!r}."
                    )
                rows.append(row[:width])
            start = offset + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"line {start} cannot be read ({error}); is a quotation mark left open?"
        ) from None
    return rows


def from_rows(rows: list[list[str]], decimal: str | None) -> pd.DataFrame:
    """A table from a spreadsheet's rows, which are all of one width."""
    first = _header(rows[:_PREVIEW])
    return _assemble(rows[first], rows[first + 1 :], decimal, True)


def _assemble(
    header: list[str], rows: list[list[str]], decimal: str | None, commas: bool
) -> pd.DataFrame:
    if not rows:
        raise DataError("it has a header but no rows of data.")
    return cells.typed(header, list(zip(*rows, strict=True)), decimal, commas=commas)
