"""Blocks as LaTeX: tables for booktabs, with the facts and warnings as comments."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Table
from gapdecomp.results.formats import Grid, printable
from gapdecomp.results.journal import JournalTable

_ESCAPES = {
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


def render(blocks: Iterable[Block]) -> str:
    return "".join(f"{line}\n" for block in blocks for line in _lines(block))


def journal(table: JournalTable) -> str:
    """The table, with its notes and warnings printed below. It needs only booktabs."""

    def row(cells: Sequence[str], write: Callable[[str], str] = _escape) -> str:
        stubs = map(_escape, cells[: table.stubs])
        return " & ".join([*stubs, *map(write, cells[table.stubs :])]) + r" \\"

    numbers = r"c@{\hspace{2em}}" * (len(table.header) - table.stubs)  # room for the stars
    lines = [
        r"\begin{tabular}{" + "l" * table.stubs + numbers + "}",
        r"\toprule",
        row(table.header),
        r"\midrule",
        *(row(cells, _starred) for cells in table.body),
        r"\midrule",
        *map(row, table.footer),
        r"\bottomrule",
        r"\end{tabular}",
        *_lines(Findings(table.small_print)),
    ]
    return "".join(f"{line}\n" for line in lines)


def _starred(text: str) -> str:
    """A number as mathematics. Its stars take no width, so that it stays above its error."""
    number = re.fullmatch(r"(\(?-?[\d.]+\)?)(\**)", text)
    if number is None:
        return _escape(text)
    return f"${number[1]}$" + (rf"\rlap{{$^{{{number[2]}}}$}}" if number[2] else "")


def _lines(block: Block) -> list[str]:
    match block:
        case Facts(title, entries):
            facts = [f"{key}: {value}" for key, value in entries.items()]
            return [f"% {_escape('. '.join([title, *facts]))}"]
        case Cautions(sentences):
            return [f"% Warning: {_escape(text)}" for text in sentences]
        case Table(_, frame):
            return _tabular(frame)
        case Findings(sentences):
            return [rf"\par{{\footnotesize {_escape(text)}}}" for text in sentences]
    return []


def _escape(text: str) -> str:
    return "".join(_ESCAPES.get(character, character) for character in printable(text))


def _cell(text: str, alignment: str) -> str:
    if alignment == "right" and re.match(r"[-<]?\d", text):
        return "$" + re.sub(r"e([-+]\d+)", lambda m: rf"\times 10^{{{int(m[1])}}}", text) + "$"
    return _escape(text)


def _tabular(frame: pd.DataFrame) -> list[str]:
    grid = Grid.of(frame)
    return [
        r"\begin{tabular}{" + "".join(side[0] for side in grid.alignment) + "}",
        r"\toprule",
        " & ".join(map(_escape, grid.header)) + r" \\",
        r"\midrule",
        *(" & ".join(map(_cell, row, grid.alignment)) + r" \\" for row in grid.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
