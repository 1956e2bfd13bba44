"""A table saved as text. Its first rows settle the layout, and pyarrow parses the rest."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gapdecomp import limits
from gapdecomp.errors import DataError, quoted
from gapdecomp.inputs.files import arrow, cells, layout, numerals
from gapdecomp.inputs.files.layout import Row, filled

_HEAD = 2**23
_LINE_END = re.compile(rb"\r\n?|\n")


def read(text: pa.Buffer, hints: cells.Hints) -> pd.DataFrame:
    head = bytes(text[:_HEAD])
    if stated := re.match(rb'"?sep=(.)"?(?=[\r\n])', head):  # Excel's hint
        head = b" " * stated.end() + head[stated.end() :]
    sep = hints.sep or (stated[1].decode() if stated else separator(head))
    names, data = layout.read_top(_rows(head, sep), hints.header)
    if _has_row_names(names, list(data.values())) and (sep in " \t" or head.startswith(b'"')):
        names.insert(0, "")
    # A cell takes a byte at least, so only a large file's lines need counting.
    lines = sum(1 for _ in _LINE_END.finditer(text)) if len(text) > limits.TABLE_CELLS else 0
    cells.check_shape(lines, len(names))
    start = min(data)
    body = text[next(islice(_LINE_END.finditer(head), start - 1, None)).end() :]
    samples = zip(names, *data.values(), strict=False)
    types = [cells.storage(name, sample, hints) for name, *sample in samples]
    columns = _parse(body, sep, types) if len(types) == len(names) else None
    # Parsed as numbers, a blank row cannot be told from a row of missing values.
    if columns is None or cells.data_rows(names, columns) is not None:
        columns = _parse(body, sep, [pa.string()] * len(names))
    if columns is None:
        columns = _untidy(bytes(body), sep, len(names), start)
    return cells.typed(names, columns, hints, point_by_default=sep == ",")


def _rows(text: bytes, sep: str, start: int = 0, strict: bool = False) -> Iterator[tuple[int, Row]]:
    """The rows that are not blank, each with the line on which it starts, counting from 0."""
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", errors="ignore")
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ", strict=strict)
    line = start
    try:
        for row in reader:
            if filled(row):
                yield line, row
            line = start + reader.line_num
    except csv.Error:
        raise DataError(f"a quotation mark on line {line + 1} is never closed.") from None


def separator(head: bytes) -> str:
    """The separator that gives the most rows one and the same width, header included."""

    def score(sep: str) -> tuple[int, int]:
        try:
            rows = [row for _, row in islice(_rows(head, sep), layout.PREVIEW)]
        except DataError:
            return 0, 0
        width, agreeing = Counter(map(len, rows)).most_common(1)[0] if rows else (1, 0)
        if sep == " ":  # prose has spaces too, so they must part every row, and some numbers
            even = agreeing == len(rows) or _has_row_names(rows[0], rows[1:])
            parted = even and width > 2 and any(map(numerals.is_number, rows[-1][:-1]))
            return (len(rows), 0) if parted else (0, 0)
        return (agreeing, width) if width > 1 else (0, 0)

    return max("\t;,| ", key=score)


def _has_row_names(names: Row, rows: list[Row]) -> bool:
    """R writes a name before each row, and no cell above them."""
    longer = all(len(row) == len(names) + 1 for row in rows) and any(r[-1].strip() for r in rows)
    return longer and len({row[0] for row in rows}) == len(rows)


def _parse(body: pa.Buffer, sep: str, types: list[Any]) -> list[Any] | None:
    """The columns; or None if a cell is not of its type, a row is uneven, or a quote is astray."""
    labels = [str(i) for i in range(len(types))]
    quotes = arrow.holds(body, b'"')
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=labels, block_size=2**21),
            arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=quotes),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(labels, types, strict=True)),
                null_values=cells.MISSING,
                true_values=["1"],
                false_values=["0"],
                check_utf8=False,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    columns = list(map(cells.compact, columns))
    # pyarrow takes a quote after a space for text, and lets one left open swallow whole rows.
    for column in columns if quotes else ():
        if cells.holds(column, b'"', b"\n", b"\r"):
            values = cells.distinct(column)
            long = values.filter(pc.greater_equal(pc.count_substring(values, sep), len(types) - 1))
            if numerals.some(values, '^ +"') or numerals.some(long, r"[\r\n]"):
                return None
    return columns


def _untidy(body: bytes, sep: str, width: int, start: int) -> list[Any]:
    """A file that was edited by hand: surplus empty cells go, and any other fault is named."""
    body = body.replace(b"\r\r\n", b"\n")
    rows = list(_rows(body, sep, start))
    if any("\n" in cell for _, row in rows for cell in row):
        rows = list(_rows(body, sep, start, strict=True))
    for line, row in rows:
        if any(_holds_rows(cell, sep, width) for cell in row if "\n" in cell):
            raise DataError(
                f"a quotation mark on line {line + 1} makes one cell of the rows below it, up to "
                "the next one. Remove both, or quote those cells properly."
            )
        if len(row) < width or filled(row[width:]):
            raise DataError(
                f"line {line + 1} has {len(row)} cell(s) where the header has {width}: "
                f"{quoted(sep.join(row))}. Remove notes, and quote cells that hold {sep!r}; if "
                "that is not the separator, give --sep (sep= in Python)."
            )
    return [cells.from_values([row[j] for _, row in rows]) for j in range(width)]


def _holds_rows(cell: str, sep: str, width: int) -> bool:
    """Whether a cell's lines have exactly the separators of rows. Prose has commas, but no tabs."""
    first, *between, last = (line.count(sep) for line in cell.split("\n"))
    enough = sep == "\t" or (len(between) > 0 and width > 2)
    return enough and width > 1 and set(between) | {first + last} == {width - 1}
