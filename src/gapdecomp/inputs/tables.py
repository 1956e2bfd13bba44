"""Reading a table file, whatever its format. Content decides the format, not the suffix."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import json
import lzma
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError
from gapdecomp.inputs import arrow, cells, delimited
from gapdecomp.inputs.arguments import listing

_COMPRESSED: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_TOO_BIG = "Keep fewer rows or columns, or load the data in Python and pass the frame."


def read_table(
    path: PathLike, *, sheet: str | None = None, decimal: str | None = None
) -> pd.DataFrame:
    """Read CSV or TSV as people save them, Parquet, Stata, Excel or JSON Lines.

    Parameters
    ----------
    path : path
        The file, which may be compressed with gzip, or ``"-"`` for standard input.
    sheet : str, optional
        The sheet of a workbook that has several.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers leave it in doubt.

    Returns
    -------
    DataFrame
        A column whose numbers are ambiguous stays text, and an analysis that uses it says why.
    """
    if decimal not in (None, ".", ","):
        raise GapDecompError(f"decimal must be '.' or ',', not {decimal!r}.")
    name = "standard input" if str(path) == "-" else str(path)
    content = read_bytes(path)
    try:
        frame = _parse(content, sheet, decimal)
    except GapDecompError as error:
        raise type(error)(f"{name}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise DataError(f"{name} is damaged or is not a table ({str(error)[:200]}).") from error
    if frame.empty:
        raise DataError(f"{name} has no rows of data.")
    return frame


def read_bytes(path: PathLike, limit: int | None = None) -> bytes:
    """A file's content, decompressed only once its size is known to be within the limit."""
    limit = limit or limits.TABLE_BYTES
    what = f"Bytes in {path}"
    try:
        if str(path) == "-":
            content = _bounded(sys.stdin.buffer, limit, what)
        else:
            limits.check(Path(path).stat().st_size, limit, what, _TOO_BIG)
            with open(path, "rb") as stream:
                content = _bounded(stream, limit, what)
        for magic, opener in _COMPRESSED.items():
            if content.startswith(magic):
                _bounded(
                    opener(io.BytesIO(content)), limit, f"{what} once decompressed", keep=False
                )
                return bytes(opener(io.BytesIO(content)).read())
    except GapDecompError:
        raise
    except Exception as error:  # OSError, or a decompressor's own kind
        raise DataError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error
    return content


def _bounded(stream: Any, limit: int, what: str, *, keep: bool = True) -> bytes:
    parts = []
    size = 0
    while part := stream.read(2**22):
        size += len(part)
        limits.check(size, limit, what, _TOO_BIG)
        if keep:
            parts.append(part)
    return b"".join(parts)


def decode(content: bytes) -> str:
    """Text from UTF-8, UTF-16, UTF-32 or Windows-1252, with Unix line ends."""
    head = content[:400]
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif head.count(0) > len(head) / 4:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = content.decode(encoding).lstrip("\ufeff").rstrip("\x1a\x00")
        except UnicodeError:
            continue
        if "\x00" not in text:
            return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    raise DataError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _parse(content: bytes, sheet: str | None, decimal: str | None) -> pd.DataFrame:
    if content.startswith(b"PK\x03\x04"):
        return _workbook(content, sheet, decimal)
    if sheet is not None:
        raise DataError("a sheet was named, but this is not an .xlsx workbook.")
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return _parquet(content)
    old_stata = (
        len(content) > 4 and content[0] in range(102, 116) and content[1:3] in (b"\1\1", b"\2\1")
    )
    if content.startswith(b"<stata_dta>") or old_stata:
        return pd.read_stata(io.BytesIO(content))
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise DataError(
            "it is an old .xls or a password-protected workbook. Save it as .xlsx or CSV."
        )
    text = decode(content)
    if "".join(text[:200].split()).startswith(('{"', '[{"')):
        return _json_records(text, decimal)
    return delimited.read(text, decimal)


def _parquet(content: bytes) -> pd.DataFrame:
    from pyarrow import parquet

    file = parquet.ParquetFile(arrow.copied(content))
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    limits.check(
        sum(g.total_byte_size for g in groups), limits.TABLE_BYTES, "Decompressed bytes", _TOO_BIG
    )
    cells.check_shape(file.metadata.num_rows, file.metadata.num_columns)
    frame = file.read().to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def _workbook(content: bytes, sheet: str | None, decimal: str | None) -> pd.DataFrame:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        limits.check(
            sum(m.file_size for m in archive.infolist()),
            limits.TABLE_BYTES,
            "Decompressed bytes",
            _TOO_BIG,
        )
        if "xl/workbook.xml" not in archive.namelist():
            raise DataError(
                "it is a zip archive, not an .xlsx workbook. Unpack it, or save it as CSV."
            )
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    found: dict[str, list[list[str]]] = {}
    for page in book.worksheets:
        if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
            page.reset_dimensions()
            rows = []
            width = 0
            for row in page.iter_rows(values_only=True):
                if any(value is not None for value in row):
                    rows.append([cells.spell(value) for value in row])
                    cells.check_shape(len(rows), width := max(width, len(row)))
            if len(rows) > 1 and (width > 1 or len(book.worksheets) == 1 or sheet):
                found[page.title] = [row + [""] * (width - len(row)) for row in rows]
    if len(found) != 1:
        raise DataError(
            f"its sheets are {listing(book.sheetnames)}, and {len(found)} of those asked for hold "
            "a table. Name one with --sheet (sheet= in Python)."
        )
    return delimited.from_rows(next(iter(found.values())), decimal)


def _json_records(text: str, decimal: str | None) -> pd.DataFrame:
    if text.lstrip().startswith("["):
        records = json.loads(text)
    else:
        records = []
        for number, line in enumerate(text.split("\n"), start=1):
            try:
                records += [json.loads(line)] if line.strip() else []
            except ValueError as error:
                raise DataError(f"line {number} is not one JSON object ({error}).") from None
    if not all(isinstance(record, dict) for record in records):
        raise DataError("each JSON record must be an object, with one key per column.")
    names = list(dict.fromkeys(key for record in records for key in record))
    cells.check_shape(len(records), len(names))
    return cells.typed(
        names, [[cells.spell(r.get(name)) for r in records] for name in names], decimal
    )
