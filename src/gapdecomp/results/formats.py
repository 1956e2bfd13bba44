"""A data frame as text, HTML, LaTeX, CSV or JSON records. Labels stay text in each."""

from __future__ import annotations

import html
import math
import re
from typing import Any

import numpy as np
import pandas as pd

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's closing \\, a bare [ or * would be read as its argument
    "]": "{]}",
    "*": "{*}",
}
_SPREADSHEET_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


def printable(text: str) -> str:
    """Text without the control characters that a terminal would act on."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _cell(value: Any, column: str) -> str:
    if value is None or value is pd.NA:
        return ""
    if not isinstance(value, float | np.floating):
        return printable(str(value))
    value = float(value)
    if math.isnan(value):
        return ""
    if column.startswith("p_") and value < 1e-4:
        return "<0.0001"
    if value == 0:
        return "0"
    return f"{value:.4f}" if 5e-4 <= abs(value) < 1e7 or column.startswith("p_") else f"{value:.2e}"


def _grid(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    header = [printable(str(name)) for name in frame.columns]
    rows = [list(map(_cell, row, header)) for row in frame.itertuples(index=False, name=None)]
    return header, rows, [pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]


def to_text(frame: pd.DataFrame) -> str:
    header, rows, numeric = _grid(frame)
    widths = [max(map(len, cells)) for cells in zip(header, *rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in [header, ["-" * width for width in widths], *rows]
    ]
    return "\n".join(lines)


def to_html(frame: pd.DataFrame) -> str:
    header, rows, numeric = _grid(frame)

    def line(cells: list[str], tag: str) -> str:
        parts = (
            f'<{tag} style="text-align:{"right" if right else "left"}">{html.escape(cell)}</{tag}>'
            for cell, right in zip(cells, numeric, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "\n".join(line(row, "td") for row in rows)
    return f"<table>\n<thead>{line(header, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def latex_escape(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text))


def to_latex(frame: pd.DataFrame, note: str = "") -> str:
    """A booktabs tabular, with ``note`` as a comment above it."""
    header, rows, numeric = _grid(frame)

    def line(cells: list[str], math_mode: list[bool]) -> str:
        parts = (
            "$" + re.sub(r"e([-+]\d+)", lambda m: rf"\times 10^{{{int(m[1])}}}", cell) + "$"
            if wrap and re.match(r"[-<]?\d", cell)
            else latex_escape(cell)
            for cell, wrap in zip(cells, math_mode, strict=True)
        )
        return " & ".join(parts) + r" \\"

    lines = [
        *([f"% {latex_escape(note)}"] if note else []),
        r"\begin{tabular}{" + "".join("r" if right else "l" for right in numeric) + "}",
        r"\toprule",
        line(header, [False] * len(header)),
        r"\midrule",
        *(line(row, numeric) for row in rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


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
