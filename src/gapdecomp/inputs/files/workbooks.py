"""An Excel workbook's table."""

from __future__ import annotations

import io
import re
import zipfile
from typing import Any

import pandas as pd
import pyarrow as pa

from gapdecomp import limits
from gapdecomp.errors import DataError, listing
from gapdecomp.inputs.files import cells, layout
from gapdecomp.inputs.files.content import TOO_BIG

Sheet = dict[int, list[Any]]  # the rows that are not blank, by their number from 0


def read(content: pa.Buffer, hints: cells.Hints) -> pd.DataFrame:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    size = sum(member.file_size for member in archive.infolist())
    limits.check(size, limits.TABLE_BYTES, "Decompressed bytes", TOO_BIG)
    if "xl/workbook.xml" not in archive.namelist():
        raise DataError("it is a zip or an Office file, but no .xlsx workbook. Save it as CSV.")
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    found = []
    for page in book.worksheets:
        if page.title == hints.sheet or (hints.sheet is None and page.sheet_state == "visible"):
            rows, width = _rows(page)
            if len(rows) > 1 and (width > 1 or len(book.worksheets) == 1 or hints.sheet):
                found.append((page, rows))
    if not found and hints.sheet in (None, *book.sheetnames) and len(book.worksheets) == 1:
        raise DataError("it has no rows of data.")
    if len(found) != 1:
        raise DataError(
            f"its sheets are {listing(book.sheetnames)}, and {len(found)} of those asked for hold "
            "a table. Name one with --sheet (sheet= in Python)."
        )
    ((page, rows),) = found
    # Read-only openpyxl does not report merged cells, and otherwise it would make one of each.
    merged = re.findall(rb'mergeCell ref="(\w+:\w+)"', archive.read(page._worksheet_path))
    ranges = [openpyxl.utils.range_boundaries(name.decode()) for name in merged]
    limits.check(sum(r[3] - r[1] for r in ranges), limits.TABLE_CELLS, "Merged cells")
    for left, top, _, bottom in ranges:
        _fill(rows, left - 1, top - 1, range(left - 1, left), range(top, bottom))
    spelt = ((number, list(map(cells.spell, row))) for number, row in rows.items())
    names, first_rows = layout.read_top(spelt, hints.header)
    start = min(first_rows)
    data = {number: row for number, row in rows.items() if number >= start}
    for left, top, right, bottom in ranges:
        if sum(value is not None for value in data.get(top - 1, ())) > 1:  # not a footnote
            _fill(data, left - 1, top - 1, range(left, right), range(top - 1, bottom))
    return cells.typed_values(names, list(zip(*data.values(), strict=True)), hints)


def _rows(page: Any) -> tuple[Sheet, int]:
    page.reset_dimensions()
    rows = {}
    width = 0
    for number, row in enumerate(page.iter_rows(values_only=True)):
        if any(cells.spell(value).strip() for value in row):
            rows[number] = row
            width = max(width, len(row))
            cells.check_shape(len(rows), width)
    return {number: [*row, *[None] * (width - len(row))] for number, row in rows.items()}, width


def _fill(rows: Sheet, left: int, top: int, columns: range, numbers: range) -> None:
    """Copy a merged cell's value to some of the cells that it covers."""
    if top not in rows or left >= len(rows[top]):
        return
    for row in filter(None, map(rows.get, numbers)):
        for j in columns[: len(row) - columns.start]:
            row[j] = rows[top][left]
