"""A table saved as text. Its first rows settle the layout, and pyarrow parses the rest."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice, takewhile, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, DroppedRowsWarning, quoted
from gapdecomp.inputs.coding import YES_NO
from gapdecomp.inputs.frames import PROBLEMS, fold

MISSING = ("", ".", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
_SPACES = "'\u2019 \u00a0\u202f\u2009"  # which also set off thousands
_NUMBER = {
    point: rf"^[-+−]?((\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)([{point}]\d*)?"  # noqa: RUF001
    rf"|[{point}]\d+)([eE][-+]?\d+)?$|^[-+]?(?i:inf|infinity)$"
    for point, other in (".,", ",.")
}
_is_number = re.compile("|".join(_NUMBER.values())).match
# Numbers that show the decimal mark: they are neither thousands, nor ids such as 1.10.
_SHOWN = {".": r"-?(\d+\.(0\d|\d{4,})|0\.\d{3})(e.+)?", ",": r"-?([\d.]+,(\d\d?|\d{4,})|0,\d+)"}
_GUARDED = r"^'('*[=+\-@])"  # the apostrophe that keeps a spreadsheet from running a cell
_SUMMARY = r"(?i)^(.* )?(sub-?)?(totals?|sum|means?|average|avg|median):?$"
_BESIDE_NA = r"[A-Z]{2,5}|(?i:europe|asia\W?(pacific)?|africa|oceania|latam|.* america)"
_LINE_END = re.compile(rb"\r\n?|\n")
_CODED = pa.dictionary(pa.int32(), pa.string())  # in which each value is read only once
_PREVIEW = 200
_Lines = dict[int, list[str]]  # the rows that are not blank, by the line on which each starts


class Hints(NamedTuple):
    """What the user said about a file. See ``read_table``."""

    decimal: str  # or else the marks that the file shows
    sep: str | None
    header: Sequence[int]
    missing: Sequence[str] | None
    ids: Sequence[str]


def check_shape(rows: int, columns: int) -> None:
    limits.check(columns, limits.TABLE_COLUMNS, "Columns in the table")
    limits.check(rows * columns, limits.TABLE_CELLS, "Cells in the table")


def read(text: pa.Buffer, hints: Hints) -> pd.DataFrame:
    head = bytes(text[: 2**23])
    sep = hints.sep or max("\t;,| ", key=lambda sep: _evenness(head[: 2**18], sep))
    check_shape(1, max((len(row) for _, row in islice(_rows(head, sep), 9)), default=0))
    top = dict(islice(_rows(head, sep), _PREVIEW + max(hints.header, default=0)))
    names, data = _layout(top, hints.header)
    from_r = sep in " \t" or head.startswith(b'"')
    if from_r and all(len(row) == len(names) + 1 for row in data.values()):
        names.insert(0, "")  # R writes a name before each row, and no cell above them
    if len(text) > limits.TABLE_CELLS:  # a cell takes a byte at least
        end = ord("\n" if b"\n" in head else "\r")
        ends = (np.count_nonzero(np.frombuffer(strip, np.uint8) == end) for strip in _strips(text))
        check_shape(int(sum(ends)), len(names))
    body = text[next(islice(_LINE_END.finditer(head), min(data) - 1, None)).end() :]
    samples = list(islice(zip_longest(*data.values(), [""] * len(names), fillvalue=""), len(names)))
    types = [_storage(name, sample, hints) for name, sample in zip(names, samples, strict=True)]
    columns = _tidy(body, sep, names, types) or _untidy(bytes(body), sep, names, min(data))

    shown = "".join(mark for mark in _SHOWN if any(_shows(sample, mark) for sample in samples))
    hints = hints._replace(sep=sep, decimal=hints.decimal or (shown[:1] if sep == "," else shown))
    bare_na = head.startswith(b'"') and re.match(rb'.*"', body) and b"NA" in head
    if hints.missing is None and bare_na and not re.search(b'"NA"', body):
        hints = hints._replace(missing=MISSING)  # R quotes every name, so a bare NA is none
    labels = [re.sub(_GUARDED, r"\1", name) or f"column_{j + 1}" for j, name in enumerate(names)]
    typed = {
        j: _typed(labels[j], column, hints)
        for j, column in enumerate(columns)
        if names[j] or column.type == pa.float64() or _some(column, r"\S")
    }
    frame = pd.DataFrame({j: values for j, (values, _) in typed.items()}, copy=False)
    frame.columns = [labels[j] for j in typed]
    _refuse_summaries(frame)
    doubts = {labels[j]: f"In {labels[j]!r}, {doubt}" for j, (_, doubt) in typed.items() if doubt}
    frame.attrs = {PROBLEMS: doubts} if doubts else {}
    return frame


def _rows(text: bytes, sep: str, start: int = 0, **how: Any) -> Iterator[tuple[int, list[str]]]:
    lines = io.TextIOWrapper(io.BytesIO(text), "utf-8", errors="ignore")
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=sep != " ", **how)
    line = start
    try:
        for row in reader:
            if any(row := [cell.strip() for cell in row]):
                yield line, row
            line = start + reader.line_num
    except csv.Error:
        raise DataError(f"a quotation mark on line {line + 1} is never closed.") from None


def _evenness(head: bytes, sep: str) -> tuple[float, int]:
    """The share of the first rows that a separator gives one width, and that width."""
    with suppress(DataError, IndexError):
        rows = [row for _, row in islice(_rows(head, sep), _PREVIEW)]
        width, agreeing = Counter(map(len, rows)).most_common()[0]
        if sep != " " and width > 1:
            return agreeing / len(rows), width
        if sep == " " and agreeing >= len(rows) - 1 and any(map(_is_number, rows[-1][:-1])):
            return agreeing / len(rows), 0  # prose has spaces too, but not so evenly
    return 0, 0


def _layout(top: _Lines, header: Sequence[int]) -> tuple[list[str], _Lines]:
    """The column names, and the first rows of data."""
    if not top or max(header, default=0) > max(top):
        raise DataError("header is past the rows at its top." if top else "it is empty.")
    line = min(n for n in top if n >= header[0]) if header else _header_line(top)
    data = {n: row for n, row in top.items() if n > max([line, *header])}
    if not data:
        raise DataError("it has a header but no rows of data.")
    if not header and (extra := _extra_headers(data)):
        message = (
            f"Skipped {len(extra)} extra header row(s), from line {extra[0] + 1}, with words where "
            f"the rest have numbers. If they are data, give --header {line} (header= in Python)."
        )
        warnings.warn(message, DroppedRowsWarning, stacklevel=2)
        data = {n: row for n, row in data.items() if n not in extra}
    names, upper = top[line], top.get(line - 1, [])
    if len(upper) == len(names) and sum(map(bool, upper)) > 1:  # it completes a header of two rows
        above = (own if name else "" for name, own in zip(names, upper, strict=True))
        spans: Iterator[str] = accumulate(above, lambda left, cell: cell or left)
        uses, has_stub = Counter(names), upper[0] and not names[0]
        names = [
            f"{span} {name}".strip() if name and (has_stub or uses[name] > 1) else name or own
            for name, own, span in zip(names, upper, spans, strict=True)
        ]
    return names, data


def _header_line(top: _Lines) -> int:
    """The first row to name each column in use, bar an index's. A title leaves the last blank."""
    filled = Counter(j for row in list(top.values())[-30:] for j, cell in enumerate(row) if cell)
    used = sorted(j for j, count in filled.items() if count > max(filled.values()) / 2)
    fewest = min(len(used), 1 + any(map(_is_number, top[max(top)])))
    above = None
    for line, row in top.items():
        named = [j for j in used if j < len(row) and row[j]]
        if len(named) >= fewest and named == used[len(used) - len(named) :]:
            break
        above = line if len(named) > len(used) / 2 or named[-1:] == used[-1:] else None
    if above is not None and any(map(_is_number, row)):
        return above  # it leaves some columns without a name
    if all(map(_is_number, filter(None, row))):
        raise DataError("it starts with numbers. If they are names, give --header 0 (header=0).")
    return line


def _extra_headers(data: _Lines) -> list[int]:
    """The first lines, such as units, if they have words in several columns of numbers."""
    lines = list(takewhile(lambda line: not any(map(_is_number, data[line])), list(data)[:3]))
    worded = 0
    for column in zip(*data.values(), strict=False) if lines else ():
        below = [cell for cell in column[len(lines) :] if cell not in MISSING]
        words = {cell.casefold() for cell in column[: len(lines)] if cell not in MISSING}
        worded += bool(words - set(YES_NO)) and len(below) > 2 and all(map(_is_number, below))
    return lines if worded > 1 else []


def _shows(sample: Sequence[str], mark: str) -> bool:
    cells = set(sample) - set(MISSING)
    shown = any(map(re.compile(_SHOWN[mark]).fullmatch, cells))
    return shown and all(map(re.compile(_NUMBER[mark]).match, cells))


def _storage(name: str, sample: Sequence[str], hints: Hints) -> Any:
    """The quickest type to parse a column as. Text loses nothing."""
    if hints.missing is None and fold(name) not in map(fold, hints.ids) and _shows(sample, "."):
        return pa.float64()
    return _CODED if len(set(sample)) < _PREVIEW / 2 else pa.large_string()


def _tidy(body: pa.Buffer, sep: str, names: list[str], types: list[Any]) -> list[Any] | None:
    """The columns, unless a cell is not of its type, or a row or a quotation mark is astray."""
    typed = {str(j): kind for j, kind in enumerate(types)}
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(column_names=list(typed), use_threads=False),
            arrow_csv.ParseOptions(delimiter=sep, newlines_in_values=_holds(body, b'"')),
            arrow_csv.ConvertOptions(column_types=typed, null_values=MISSING, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [own.combine_chunks() if own.type == _CODED else own for own in table]
    texts = [own for own in columns if own.type != pa.float64()]
    # pyarrow takes a quote after a space for text, and lets one left open swallow whole rows.
    astray = rf'^ +"|(?s)\n(.*\x{ord(sep):02x}){{{min(len(types) - 1, 9)}}}'
    no_data = pa.array(["", " ", *names])
    flags = (o.is_null() if o.type == pa.float64() else pc.is_in(o, no_data) for o in columns)
    stray_rows = all(pc.any(own).as_py() for own in accumulate(flags, pc.and_))
    return None if stray_rows or any(_some(own, astray, b'"\n') for own in texts) else columns


def _untidy(body: bytes, sep: str, names: list[str], start: int) -> list[Any]:
    """A file edited by hand: blank rows and repeated headers go, and other faults are named."""
    rows, width = dict(_rows(body, sep, start)), len(names)
    if any("\n" in cell for row in rows.values() for cell in row):
        rows = dict(_rows(body, sep, start, strict=True))
    for line, row in rows.items():
        for cell in (cell for cell in row if cell.count("\n") > (sep != "\t")):
            first, *between, last = (part.count(sep) for part in cell.split("\n"))
            if {*between, first + last} == {width - 1} and (sep == "\t" or width > 2):
                raise DataError(f"a quote on line {line + 1} makes one cell of the rows below it.")
        if row != names and sorted(row) == sorted(names) and not any(map(_is_number, row)):
            raise DataError(f"line {line + 1} repeats the column names in another order.")
        if len(row) < width or any(row[width:]):
            raise DataError(
                f"line {line + 1} has {len(row)} cell(s) where the header has {width}: "
                f"{quoted(sep.join(row))}. Remove notes, and quote cells that hold {sep!r}; if "
                "that is not the separator, give --sep (sep= in Python)."
            )
    kept = [row for row in rows.values() if row != names]
    return [pa.chunked_array([[row[j] for row in kept]], pa.string()) for j in range(width)]


def _strips(content: pa.Buffer) -> Iterator[bytes]:
    return (bytes(content[i : i + 2**18]) for i in range(0, len(content), 2**18))


def _holds(content: pa.Buffer, wanted: bytes) -> bool:
    return any(byte in strip for strip in _strips(content) for byte in wanted)


def _some(column: Any, pattern: str, needs: bytes = b"") -> bool:
    """Whether a cell has the pattern. Bytes are far quicker to search for one that it ``needs``."""
    values = pa.chunked_array([column.dictionary]) if column.type == _CODED else column
    if needs and not any(_holds(chunk.buffers()[2] or b"", needs) for chunk in values.chunks):
        return False
    return bool(pc.any(pc.match_substring_regex(values, pattern)).as_py())


def _every(values: Any, pattern: str) -> bool:
    parts = filter(len, (values[:_PREVIEW], values[_PREVIEW:]))  # the first usually settles it
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def _without(values: Any, missing: Sequence[str]) -> Any:
    absent = pc.is_in(values, pa.array(missing))
    return pc.if_else(absent, None, values) if pc.any(absent).as_py() else values


def _typed(name: str, column: Any, hints: Hints) -> tuple[Any, str]:
    """A column as numbers or words, and any doubt, which is raised only if the column is used."""
    if column.type == pa.float64():
        return np.require(column, requirements="W"), ""
    coded = column.type == _CODED
    text = pc.utf8_trim_whitespace(pa.chunked_array([column.dictionary]) if coded else column)
    values = _without(text, [*MISSING, *(hints.missing or ())])
    marks, doubt = _decimal_marks(values, fold(name) in map(fold, hints.ids)), ""
    if "," in marks and _some(values, "[.,]", b".,"):
        mark = hints.decimal or ("." if hints.sep == "," and not _some(values, ",") else marks)
        if len(mark) == 2:
            example = values.filter(pc.match_substring_regex(values, "[.,]"))[0]
            doubt = f"the decimal mark of '{example}' is in doubt. Give --decimal (decimal=)."
        marks = mark if mark in marks and not doubt else ""  # beside decimal points, 1,2 is a list
    if marks:
        values = _numbers(values, marks[0])
    else:
        if hints.missing is None and values.null_count and _na_may_be_a_name(column):
            doubt = "'NA' could be a name. If so give --missing '' (missing=''), else --missing NA."
        if doubt or hints.missing is not None:
            values = _without(text, ["", *(hints.missing or ())])
        if _some(values, r"^'|\r", b"'\r"):
            values = pc.replace_substring_regex(values, r"\r\r\n|\r\n?", "\n")
            values = pc.replace_substring_regex(values, _GUARDED, r"\1")
        values = values.cast(pa.large_string())
    values = values.take(column.indices) if coded else values
    return np.require(values, requirements="W") if marks else values.to_pandas(), doubt


def _decimal_marks(values: Any, is_id: bool) -> str:
    """Those under which a column is a quantity, and not words or codes such as 007 and 1.10."""
    if not _every(values[:_PREVIEW], "|".join(_NUMBER.values())):
        return ""
    digits = pc.ascii_is_decimal(values)
    whole, others = values.filter(digits), values.filter(pc.invert(digits))
    odd = pc.or_(pc.starts_with(whole, "0"), pc.greater(pc.binary_length(whole), 15))
    if not _every(whole.filter(odd), "^0$") or (is_id and not _every(others, r"^-?\d+\.?0*$")):
        return ""
    if _every(others, r"^\d+\.(0|[1-9]\d*)$"):  # 1.1 and 1.10 may be two members of a household
        padded = others.filter(pc.match_substring_regex(others, r"\.[1-9]\d*0$"))
        if pc.any(pc.is_in(others, pc.unique(pc.utf8_rtrim(padded, "0")))).as_py():
            return ""
    return "".join(mark for mark, pattern in _NUMBER.items() if _every(others, pattern))


def _numbers(values: Any, mark: str) -> Any:
    if mark == "," or _some(values, r"^\+|[^-.\w]", b"+,' \xc2\xe2"):
        values = pc.replace_substring(values, "\N{MINUS SIGN}", "-")
        values = pc.replace_substring_regex(values, rf"[^-\w{mark}]", "")
        values = pc.replace_substring(values, mark, ".")
    signed = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    whole = not values.null_count and _every(signed, r"^-\d{1,18}$")
    return values.cast(pa.int64() if whole else pa.float64())


def _na_may_be_a_name(column: Any) -> bool:
    """As it may beside continents or codes such as EU, or if it is as common as a group."""
    shares = column.to_pandas().str.strip().value_counts(normalize=True)
    words = (word for word in shares.index if word not in MISSING and word.lower() not in YES_NO)
    return "NA" in shares and any(shares["NA"] > 0.2 or re.fullmatch(_BESIDE_NA, w) for w in words)


def _refuse_summaries(frame: pd.DataFrame) -> None:
    """A row of totals or means is suspected by its label or its place, and known by arithmetic."""
    numeric = [values.to_numpy() for _, values in frame.items() if values.dtype.kind in "if"]
    words = (values[:20_000] for _, values in frame.items() if values.dtype.kind not in "if")
    labelled = sorted({row for own in words for row in own.index[own.str.match(_SUMMARY) == 1]})
    labelled = labelled[:3] if len(labelled) <= max(1, len(frame) / 4) else []
    ends = [0, *range(len(frame) - 3, len(frame))] if len(frame) >= 20 else []
    for row in labelled + ends:
        cells = [(own[row], own[:row] if row else own[1:]) for own in numeric]
        cells = [(value, rest) for value, rest in cells if np.isfinite(value)]
        last = labelled == [row] == [len(frame) - 1] and re.match(_SUMMARY, str(frame.iat[-1, 0]))
        new = row in labelled and row > 4 and any(value not in rest for value, rest in cells)
        by_label = last or (new and all(_sums_up(*cell) for cell in cells))
        if by_label or any(_stands_out(*cell) and _sums_up(*cell) for cell in cells):
            raise DataError(f"data row {row + 1:,} holds totals or means. Remove every such row.")


def _stands_out(value: float, rest: Array) -> bool:
    """As a sum does, or a fraction among whole numbers."""
    rest = np.abs(rest[-_PREVIEW:])
    large = abs(value) >= 20 and not (3 * rest > abs(value)).any()
    return bool(large or (value % 1 and not (rest[rest < np.inf] % 1).any()))


def _sums_up(value: float, rest: Array) -> bool:
    """Whether it is their sum or, to two decimals, their mean."""
    rest = rest[np.isfinite(rest)]
    is_mean = abs(rest.sum() - value * len(rest)) < 0.0051 * len(rest)
    return bool(is_mean or abs(rest.sum() - value) <= 1e-4 * abs(value))
