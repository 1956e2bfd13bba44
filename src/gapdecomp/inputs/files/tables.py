"""Reading a table file, whatever its format. Content decides the format, not the suffix."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
import pyarrow as pa

from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause
from gapdecomp.inputs import arguments
from gapdecomp.inputs.files import columnar, delimited, json_tables, packages, workbooks
from gapdecomp.inputs.files.cells import Hints
from gapdecomp.inputs.files.content import COMPRESSED, ZIP, as_utf8, decode, read_bytes
from gapdecomp.inputs.frames import without_copies

# By a pattern for their first bytes: the formats that store their columns' types,
_TYPED: dict[bytes, Callable[[pa.Buffer], pd.DataFrame]] = {
    rb"PAR1[\x00-\x08\x15]": columnar.read_parquet,
    rb"ARROW1\x00": columnar.read_feather,
    rb"<stata_dta>|[f-s][\x01\x02]\x01": packages.read_stata,
    rb"\$FL[23]": partial(packages.read_other, "sav"),
    rb"\x00{12}\xc2\xea\x81\x60": partial(packages.read_other, "sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": partial(packages.read_other, "xport"),
}
# and those that are not read, with how to convert each.
_UNREAD = {
    rb"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as .xlsx or CSV",
    rb"PK.{28}mimetype": "an OpenDocument file. Save it as .xlsx or CSV",
    rb"[XAB]\n\x00\x00|RD[XAB]\d\n": "R data (.rds or .RData). In R, save it with write.csv()",
    rb"\x80[\x02-\x05]": "a pickle, which could run code. In pandas, save it with to_parquet()",
    rb"\x89HDF": "HDF5. In pandas, open it with read_hdf() and save it with to_parquet()",
    rb"SQLite format 3\x00": "an SQLite database. Export one table as CSV",
    rb"\x93NUMPY": "a NumPy array, which has no column names. Give vectors to --embeddings",
    rb"MATLAB \d\.\d MAT": "a MATLAB file. Save the table with writetable()",
    rb"FEA1\x00|Obj\x01|ORC[\x00-\x1f]": "Feather 1, Avro or ORC. Save it as Parquet",
    rb"\xff{4}": "an Arrow stream. Save it as Parquet or Feather",
    rb"(?=.{40}ASCII SPSS PORT)": "an SPSS portable file. Save it as .sav",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it with unzstd",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\x00 ]": "a 7z, RAR or tar archive. Unpack the table",
    b"|".join(COMPRESSED): "compressed twice. Unpack it once",
    rb"%PDF-|\x89PNG|\xff\xd8\xff": "a PDF or an image. Export the data behind it as CSV",
    rb"(?i:(\xef\xbb\xbf)?\s{0,99}<(!doctype|html|table|\?xml))": "HTML or XML. Save it as CSV",
}


def read_table(
    path: PathLike,
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    header: int | Sequence[int] | None = None,
    ids: str | Sequence[str] = (),
) -> pd.DataFrame:
    """Read delimited text as people save it, Excel, JSON, Parquet, Feather, Stata, SPSS or SAS.

    Parameters
    ----------
    path : path
        The file, which may be compressed or zipped, or ``"-"`` for standard input.
    sheet : str, optional
        The sheet of a workbook that has several.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers leave it in doubt.
    encoding : str, optional
        Any of Python's codecs. By default UTF-8, UTF-16, UTF-32 or Windows-1252 is detected.
    sep : str, optional
        The character between cells. By default a comma, semicolon, tab, bar or space is detected.
    header : int or list of int, optional
        The line of the column names, counting from 0. Further lines in a list are skipped.
    ids : column name or names
        Columns that identify things, and so keep their spelling: ``1.10`` is not ``1.1``.

    Returns
    -------
    DataFrame
        A column whose numbers are ambiguous stays text, and an analysis that uses it says why.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.simulate_predictions(100).to_csv("scores.csv", sep=";", index=False)
    >>> gapdecomp.read_table("scores.csv").shape
    (100, 6)
    """
    if decimal not in (None, ".", ","):
        raise GapDecompError(f"decimal must be '.' or ',', not {decimal!r}.")
    sep = "\t" if sep in ("\\t", "tab") else sep
    if sep is not None and not re.fullmatch(r"[\t\x1f !#-~]", str(sep)):
        raise GapDecompError(f"sep must be one ASCII character other than a quote, not {sep!r}.")
    lines = header if isinstance(header, Sequence) else [header]
    numbers = None if header is None else [arguments.count(n, "header", high=10**6) for n in lines]
    hints = Hints(sheet, decimal, encoding, sep, numbers, arguments.names(ids))
    name = "standard input" if str(path) == "-" else str(path)
    content = read_bytes(path)
    try:
        frame = _parse(content, hints)
    except GapDecompError as error:
        raise type(error)(f"{name}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # each format's library has its own errors for a damaged file
        raise DataError(f"{name} is damaged or is not a table ({cause(error)}).") from error
    if frame.empty:
        raise DataError(f"{name} has no rows of data.")
    return without_copies(frame)


def _parse(content: pa.Buffer, hints: Hints) -> pd.DataFrame:
    for magic, what in _UNREAD.items():
        if re.match(magic, content, re.DOTALL):
            raise DataError(f"it is not in a format that is read, but {what}.")
    if re.match(ZIP, content):
        _refuse(hints, "a workbook", "encoding", "sep")
        return workbooks.read(content, hints)
    _refuse(hints, "not an .xlsx workbook", "sheet")
    for magic, read in _TYPED.items():
        if re.match(magic, content):
            _refuse(hints, "not text", "encoding", "sep", "header")
            return read(content)
    text = as_utf8(content, hints.encoding)
    if re.match(rb'((//|#|```).*\n)?\s*(\{\s*"|\[\s*[{[])', text):  # under a comment, it is refused
        _refuse(hints, "JSON", "sep", "header")
        return json_tables.read(decode(text), hints)
    return delimited.read(text, hints)


def _refuse(hints: Hints, kind: str, *options: str) -> None:
    for option in options:
        if getattr(hints, option) is not None:
            raise DataError(f"{option} was given, but this is {kind}.")
