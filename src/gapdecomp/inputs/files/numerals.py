"""Numbers as people write them: decimal marks, grouped digits, and codes that only look numeric."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

SPACES = "\u00a0\u202f\u2009"
_GROUPING = "'\u2019 " + SPACES
_MINUS = "\u2212"
NUMBERED = r"^\d+\.(0|[1-9]\d*)$"  # as in 1.9, 1.10: a household and its member
_FLOAT = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_PROBE = 500


def _pattern(point: str, grouping: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}{_GROUPING}]\d{{3}})+)"
    digits = rf"({whole}([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    return rf"^[-+{_MINUS}]?{digits}$|^[-+]?(?i:inf|infinity)$"


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_number(cell: str) -> bool:
    return any(re.match(pattern, cell.strip()) for pattern in _NUMBER.values())


def are_floats(sample: Sequence[str]) -> bool:
    """Whether some cells are plainly quantities with a decimal point, and could be no codes."""
    return (
        all(_FLOAT.fullmatch(cell) for cell in sample)
        and any(not re.match(f"{_NUMBER[',']}|{NUMBERED}", cell) for cell in sample)
        and not twin(pa.array(sample))
    )


def every(values: Any, pattern: str) -> bool:
    """The first cells usually settle it, and a pattern is slow on a million."""
    parts = (values[:_PROBE], values[_PROBE:])
    return all(pc.all(pc.match_substring_regex(p, pattern), min_count=0).as_py() for p in parts)


def some(values: Any, pattern: str) -> bool:
    parts = (values[:_PROBE], values[_PROBE:])
    return any(pc.any(pc.match_substring_regex(p, pattern)).as_py() for p in parts)


def possible_marks(values: Any, marks: str) -> set[str]:
    """The decimal marks under which every cell is a number."""
    if not every(values[:_PROBE], "|".join(_NUMBER.values())):
        return set()
    digits = pc.ascii_is_decimal(values)
    others = values.filter(pc.invert(digits))
    possible = {mark for mark in marks if every(others, _NUMBER[mark])}
    # Leading zeros, and more digits than a float holds, make a code and not a quantity.
    length = pc.binary_length(values)
    padded = pc.and_(pc.starts_with(values, "0"), pc.greater(length, 1))
    code = pc.and_(digits, pc.or_(padded, pc.greater(length, 15)))
    return set() if pc.any(code).as_py() else possible


def choose_mark(values: Any, possible: set[str], evidence: set[Any], point: bool) -> str | None:
    if len(possible) < 2:
        return next(iter(possible), None)
    others = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    if not some(others, "[.,]"):
        return "."
    if len(evidence) == 1:
        return str(min(evidence))
    return "." if point and not some(others, ",") else None


def in_doubt(name: str, values: Any) -> str:
    example = values.filter(pc.match_substring_regex(values, "[.,]"))[0].as_py()
    return (
        f"Column {name!r} has numbers such as {example!r}, in which the mark could set off "
        "decimals or thousands. Say which is the decimal mark with --decimal (decimal= in Python)."
    )


def twin(values: Any) -> str | None:
    """A fraction such as 1.1, if the column also spells it with zeros at its end."""
    padded = values.filter(pc.ends_with(values, "0"))
    padded = padded.filter(pc.invert(pc.ascii_is_decimal(padded)))
    padded = padded.filter(pc.match_substring_regex(padded, r"\.\d*[1-9]0+$"))
    twins = values.filter(pc.is_in(values, pc.unique(pc.utf8_rtrim(padded, "0"))))
    return str(twins[0].as_py()) if len(twins) else None


def parse(values: Any, mark: str) -> Any:
    if mark == ".":
        with suppress(pa.ArrowInvalid):  # most columns have nothing to remove
            return _cast(values)
    values = pc.replace_substring(values, _MINUS, "-")
    values = pc.replace_substring_regex(values, rf"^\+|[^-+0-9A-Za-z{mark}]", "")
    return _cast(pc.replace_substring(values, mark, "."))


def _cast(values: Any) -> Any:
    signed = values.filter(pc.invert(pc.ascii_is_decimal(values)))
    whole = values.null_count == 0 and every(signed, r"^[-+]?\d{1,18}$")
    return pc.cast(values, pa.int64() if whole else pa.float64())
