"""Reading a table file, whatever its format. Content decides the format, not the suffix."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gapdecomp import limits
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause, listing
from gapdecomp.inputs import arguments, frames
from gapdecomp.inputs.files import delimited
from gapdecomp.inputs.files.content import TOO_BIG, as_utf8, copied, read_bytes
from gapdecomp.inputs.files.delimited import Hints, check_shape

# Each format by a pattern for its first bytes.
_ARROW = {rb"PAR1[\x00-\x08\x15]": "ParquetFileFormat", rb"ARROW1\x00": "IpcFileFormat"}
_LABELLED = {
    rb"<stata_dta>|[f-s][\x01\x02]\x01": "read_dta",
    rb"\$FL[23]": "read_sav",
    rb"\x00{12}\xc2\xea\x81\x60": "read_sas7bdat",
    rb"HEADER RECORD\*{7}LIB": "read_xport",
}
_UNREAD = {
    rb"\xd0\xcf\x11\xe0|PK.{28}mimetype": "an .xls, .ods or locked workbook. Save it as .xlsx",
    rb"[XAB]\n\x00\x00|RD[XAB]\d\n": "R data (.rds or .RData). In R, save it with write.csv()",
    rb"\x80[\x02-\x05]|\x89HDF|SQLite f": "a pickle, HDF5 or SQLite. Save it with to_parquet()",
    rb"\x93NUMPY": "a NumPy array, which has no column names. Give vectors to --embeddings",
    rb"\x28\xb5\x2f\xfd|7z\xbc|.{257}ustar": "a Zstandard, 7z or tar archive. Unpack the table",
    rb"(?i)\W{0,9}<(!doctype|html|table|\?xml)|%PDF-": "HTML, XML or PDF. Save it as CSV",
}


def read_table(
    path: PathLike,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    header: int | Sequence[int] | None = None,
    missing: str | Sequence[str] | None = None,
    ids: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Read delimited text as people save it, Excel, JSON, Parquet, Feather, Stata, SPSS or SAS.

    The file may be compressed, or be ``"-"`` for standard input. An ambiguous column stays text,
    and an analysis that uses it names the option that settles it.

    ``sheet`` is a workbook's. ``decimal`` is ``"."`` or ``","``, ``encoding`` is any of Python's
    codecs, and ``sep`` is the character between cells. ``header`` is the line of the column names,
    counting from 0; further lines in a list are skipped. ``missing`` replaces ``NA``, ``null`` and
    the like as the marks of a missing value. Columns in ``ids`` keep their spelling, as ``1.10``.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.simulate_predictions(100).to_csv("scores.csv", sep=";", index=False)
    >>> gapdecomp.read_table("scores.csv").shape
    (100, 6)
    """
    decimal = arguments.choice(decimal, "decimal", (".", ",")) if decimal else ""
    sep = "\t" if sep in ("\\t", "tab") else sep
    if sep is not None and not re.fullmatch(r"[\t\x1f !#-~]", str(sep)):
        raise GapDecompError(f"sep must be one ASCII character other than a quote, not {sep!r}.")
    lines = [] if header is None else header if isinstance(header, Sequence) else [header]
    lines = [arguments.count(line, "header", high=10**6) for line in lines]
    marks = None if missing is None else arguments.names(missing)
    hints = Hints(decimal, sep, lines, marks, arguments.names(ids))
    name = "standard input" if str(path) == "-" else str(path)
    content = read_bytes(path)
    try:
        frame = _parse(content, sheet, encoding, hints)
    except (GapDecompError, MemoryError) as error:
        raise type(error)(f"{name}: {error}") from None
    except Exception as error:  # each format's library has its own errors for a damaged file
        why = f"{type(error).__name__}: {cause(error)}"
        raise DataError(f"{name} is damaged or is not a table ({why}).") from error
    return frames.as_frame(frame, name)


def _parse(data: pa.Buffer, sheet: str | None, encoding: str | None, hints: Hints) -> pd.DataFrame:
    def among(formats: dict[bytes, str]) -> str | None:
        return next((v for magic, v in formats.items() if re.match(magic, data, re.S)), None)

    if unread := among(_UNREAD):
        raise DataError(f"it is not in a format that is read, but {unread}.")
    if re.match(b"PK\x03\x04", data):
        return _from_values(_sheet(data, sheet), hints)
    arguments.refuse({"sheet": sheet}, "a file that is not an .xlsx workbook")
    if kind := among(_ARROW | _LABELLED):
        given = {"sep": hints.sep, "header": hints.header}
        arguments.refuse({"encoding": encoding, **given}, "a file that is not text")
        return _columnar(data, kind) if among(_ARROW) else _labelled(data, kind)
    data = as_utf8(data, encoding)
    if re.match(rb'((//|#|```).*\n)?\s*(\{\s*"|\[\s*[{[])', data):  # under a comment, it fails
        return _from_values(_json(str(data, "utf-8")), hints._replace(header=[0]))
    return delimited.read(data, hints)


def _from_values(rows: Sequence[Iterable[Any]], hints: Hints) -> pd.DataFrame:
    """A sheet or JSON is read as the CSV file that it would be saved as."""
    csv.writer(text := io.StringIO()).writerows(rows)
    if any(isinstance(value, float) and value % 1 for row in rows for value in row):
        hints = hints._replace(decimal=hints.decimal or ".")  # its own fractions leave no doubt
    return delimited.read(copied(text.getvalue().encode()), hints._replace(sep=","))


def _columnar(content: pa.Buffer, kind: str) -> pd.DataFrame:
    from pyarrow import dataset

    file = getattr(dataset, kind)().make_fragment(content)
    check_shape(file.count_rows(), len(file.physical_schema))
    batches, size = [], 0
    rows = 2**17 if "Parquet" in kind else 2**31 - 1  # Feather's slices would share their buffers
    for batch in file.to_batches(batch_size=rows):
        size += batch.get_total_buffer_size()
        limits.check(size, limits.TABLE_BYTES, "Decompressed bytes", TOO_BIG)
        batches.append(batch)
    table = pa.Table.from_batches(batches, file.physical_schema)
    return frames.with_named_index(frames.from_arrow(table))


def _labelled(content: pa.Buffer, kind: str) -> pd.DataFrame:
    """Stata's, SPSS's and SAS's files. Values declared missing are missing."""
    import pyreadstat

    read = getattr(pyreadstat, kind)
    _, about = read(io.BytesIO(content), metadataonly=True)
    check_shape(about.number_rows or 0, about.number_columns)
    most = 0 if about.number_rows else limits.TABLE_CELLS // about.number_columns + 1
    frame, about = read(io.BytesIO(content), row_limit=most, dates_as_pandas_datetime=True)
    check_shape(*frame.shape)  # a file need not state its rows
    kinds = about.readstat_variable_types
    single = {name: np.float32 for name in frame.select_dtypes(float) if kinds[name] == "float"}
    return frames.with_labels(frame.infer_objects().astype(single), about.variable_value_labels)


def _sheet(content: pa.Buffer, sheet: str | None) -> list[list[Any]]:
    import openpyxl

    archive = zipfile.ZipFile(io.BytesIO(content))
    size = sum(member.file_size for member in archive.infolist())
    limits.check(size, limits.TABLE_BYTES, "Decompressed bytes", TOO_BIG)
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    pages = [p for p in book if p.title == sheet or (not sheet and p.sheet_state == "visible")]
    found = {page: _rows(page) for page in pages}
    if len(found) > 1:  # a sheet of notes has one column
        found = {page: rows for page, rows in found.items() if len(rows) > 1 and len(rows[0]) > 1}
    if len(found) != 1:
        names = listing(book.sheetnames)
        raise DataError(f"its sheets are {names}. Name the table's with --sheet (sheet=).")
    [(page, rows)] = found.items()
    # Read-only openpyxl does not report merged cells, and otherwise it would make one of each.
    for merged in re.findall(rb'mergeCell ref="(\w+:\w+)"', archive.read(page._worksheet_path)):
        left, top, right, bottom = openpyxl.utils.range_boundaries(merged.decode())
        for row in rows[top - 1 : bottom]:
            cells = row[left - 1 : right]
            if any(isinstance(value, int | float) for value in row) or left == right:  # no title
                row[left - 1 : right] = rows[top - 1][left - 1 : left] * len(cells)
    return rows


def _rows(page: Any) -> list[list[Any]]:
    page.reset_dimensions()
    rows, width = [], 0
    for row in page.iter_rows(values_only=True):
        rows.append(row)
        check_shape(len(rows), width := max(width, len(row)))
    return [[*row, *[None] * (width - len(row))] for row in rows]


def _json(text: str) -> list[Iterable[Any]]:
    """JSON Lines, or any layout of pandas' ``to_json`` that has column names."""
    records = json.loads("[" + re.sub(r"\}(\s*[\r\n]\s*\{)", r"},\1", text.rstrip()) + "]")
    table = records[0]
    if len(records) > 1 or (isinstance(table, dict) and any(map(np.isscalar, table.values()))):
        table = records
    if isinstance(table, list):
        check_shape(len(table), len(set().union(*map(dict.keys, table))))
    elif "data" in table and set(table) <= {"schema", "columns", "index", "data"}:
        table = pd.DataFrame(table["data"], columns=table.get("columns"), dtype=object)
    frame = pd.DataFrame(table, dtype=object)
    # Nested objects are by column or by row: rows are numbered, or else outnumber the columns.
    rows, columns = ((all(str(key).isdigit() for key in keys), len(keys)) for keys in frame.axes)
    frame = frame.T if columns > rows else frame
    frame = frame.reset_index(drop=max(rows, columns)[0])
    return [frame.columns, *frame.where(frame.notna(), None).to_numpy()]
