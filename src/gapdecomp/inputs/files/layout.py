"""Which of a table's first rows are titles, which is the header, and where the data start."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice

from gapdecomp.errors import DataError, DroppedRowsWarning
from gapdecomp.inputs.coding import YES_NO
from gapdecomp.inputs.files.cells import MISSING
from gapdecomp.inputs.files.numerals import is_number

PREVIEW = 200
Row = Sequence[str]
_FLAG = "--header {0} (header={0} in Python)"


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def read_top(
    rows: Iterable[tuple[int, Row]], header: Sequence[int] | None
) -> tuple[list[str], dict[int, Row]]:
    """The column names, and the first rows of data by line. ``rows`` has no blank one."""
    top = dict(islice(rows, PREVIEW + max(header or [0])))
    first, last = _locate(top, header)
    data = {line: row for line, row in top.items() if line > last}
    if not data:
        raise DataError("it has a header but no rows of data.")
    return _column_names(top, first), data


def _locate(rows: dict[int, Row], header: Sequence[int] | None) -> tuple[int, int]:
    """The lines of the column names and of the last header row."""
    if not rows:
        raise DataError("it is empty.")
    lines = list(rows)
    if header:
        if max(header) > lines[-1]:
            raise DataError(f"header is {max(header)}, which is past the rows at its top.")
        names = min(line for line in lines if line >= header[0])
        return names, max(names, *header)
    first = _names(list(rows.values()))
    below = lines[first + 1 :]
    for line in below[:2]:
        if all(cell.startswith('{"ImportId"') for cell in rows[line]):  # Qualtrics' last header
            return lines[first], line
    if extra := below[: _extra_headers([rows[line] for line in below])]:
        message = (
            f"Skipped {len(extra)} extra header row(s), from line {extra[0] + 1}, with words where "
            f"the rest have numbers. If they are data, give {_FLAG.format(lines[first])}."
        )
        warnings.warn(message, DroppedRowsWarning, stacklevel=2)
    return lines[first], max([lines[first], *extra])


def _column_names(rows: dict[int, Row], line: int) -> list[str]:
    """The names on a line. In a header of two rows, the upper completes blank and repeated ones."""
    names = [name.strip() for name in rows[line]]
    upper = rows.get(line - 1, ())
    uses = Counter(names)
    unclear = [not name or uses[name] > 1 for name in names]
    if (
        len(upper) != len(names)
        or sum(u and bool(a.strip()) for u, a in zip(unclear, upper, strict=True)) < 2
    ):
        return names
    spans = accumulate(upper, _or_left)
    return [
        f"{span} {name}".strip() if lacking and (name or own.strip()) else name
        for name, own, span, lacking in zip(names, upper, spans, unclear, strict=True)
    ]


def _or_left(left: str, cell: str) -> str:
    return cell.strip() or left


def _names(rows: list[Row]) -> int:
    """The position of the header: the first row about as full as the data below it."""
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    fullest = max(filled(row) for row in rows if len(row) == width)
    needed = fullest - 1 if fullest > 3 else fullest
    first, *others = (
        i
        for i, row in enumerate(rows)
        if filled(row) >= (needed if row[0].strip() else min(needed, width - 1))
        and len(row) >= width - 1
        and not (row[0].startswith("# ") and len(row) != width)
    )
    if others and filled(rows[first]) < filled(rows[others[0]]) and _words(rows[others[0]]):
        return others[0]  # below a title of several cells
    if first and not _words(rows[first]) and _partly_named(rows[first - 1], width):
        return first - 1
    if all(is_number(cell) for cell in rows[first] if cell.strip()):
        raise DataError(
            "its first row holds numbers, not column names. Add a header row, or if they are "
            f"names, give {_FLAG.format(0)}."
        )
    return first


def _words(row: Row) -> bool:
    return not any(map(is_number, row))


def _partly_named(row: Row, width: int) -> bool:
    """Whether a row could name every column but an index's, or else most columns."""
    count = filled(row)
    if len(row) != width or count < 2:
        return False
    return filled(row[-count:]) == count or (count > width / 2 and _words(row))


def _extra_headers(rows: list[Row]) -> int:
    """How many of the first rows hold no number, above columns that hold nothing else."""
    count = next((i for i, row in enumerate(rows[:4]) if not _words(row)), 0)
    above = []
    for cells in zip(*rows, strict=False):
        present = [cell for cell in cells[count:] if cell.strip() not in MISSING]
        if count and len(present) > 2 and all(map(is_number, present)):
            above.append([cell.strip() for cell in cells[:count]])
    worded = [any(c not in MISSING and c.casefold() not in YES_NO for c in top) for top in above]
    return count if sum(worded) > 1 else 0
