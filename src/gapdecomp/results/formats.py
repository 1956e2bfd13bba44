"""A table's cells: rounded for reading, or in full as CSV or JSON records."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

_SPREADSHEET_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def printable(text: str) -> str:
    """Text without the control characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _cell(value: Any, column: str) -> str:
    if not isinstance(value, float | np.floating):
        return "" if value is None or value is pd.NA else printable(str(value))
    value = float(value)
    if math.isnan(value):
        return ""
    if column.startswith("p_") and value < 1e-4:
        return "<0.0001"
    if value == 0:
        return "0"
    return f"{value:.4f}" if 5e-4 <= abs(value) < 1e7 or column.startswith("p_") else f"{value:.2e}"


class Grid(NamedTuple):
    """A table's cells as text, and whether each column goes ``"left"`` or ``"right"``."""

    header: list[str]
    rows: list[list[str]]
    alignment: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        header = [printable(str(name)) for name in frame.columns]
        rows = [list(map(_cell, row, header)) for row in frame.itertuples(index=False, name=None)]
        numeric = map(pd.api.types.is_numeric_dtype, frame.dtypes)
        return cls(header, rows, ["right" if number else "left" for number in numeric])


class JournalTable(NamedTuple):
    """Cells of plain text. The first ``stubs`` columns name the lines; the others hold numbers."""

    sections: list[list[list[str]]]  # the header comes first; a line of one cell titles a panel
    stubs: int
    notes: Sequence[str]
    caption: str = ""


def _inert(value: Any) -> Any:
    risky = isinstance(value, str) and _SPREADSHEET_FORMULA.match(value)
    return f"'{value}" if risky and not _SIGNED_NUMBER.fullmatch(value) else value


def to_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """Full precision. Text that a spreadsheet would run gets a leading apostrophe."""
    safe = frame.rename(columns=_inert)
    for i, kind in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(kind):
            safe.isetitem(i, safe.iloc[:, i].astype(object).map(_inert))
    return str(safe.to_csv(index=False, sep=separator, lineterminator="\n"))


def to_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows for strict JSON, which has null in place of NaN."""

    def plain(value: Any) -> Any:
        blank = value is pd.NA or (isinstance(value, float) and not math.isfinite(value))
        return None if blank else value

    return [{key: plain(value) for key, value in row.items()} for row in frame.to_dict("records")]
