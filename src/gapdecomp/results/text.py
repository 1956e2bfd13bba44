"""Blocks as plain text."""

import textwrap
from collections.abc import Iterable

from tabulate import tabulate

from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Heading, Table
from gapdecomp.results.formats import Grid, printable

_WIDTH = 96


def render(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Facts(title, entries):
            pad = max(map(len, entries), default=0) + 2
            lines = [_wrap(value, f"{key}:".ljust(pad), pad) for key, value in entries.items()]
            return "\n".join(filter(None, [printable(title), *lines]))
        case Heading(text):
            return printable(text)
        case Table(heading, frame):
            header, rows, sides = Grid.of(frame)
            table = tabulate(rows, header, colalign=sides if rows else None, disable_numparse=True)
            return "\n".join(filter(None, [printable(heading), table]))
        case Findings(sentences):
            return "\n".join(_wrap(text, "- ", 2) for text in sentences)
        case Cautions(sentences):
            return "\n".join(_wrap(text, "Warning: ", 2) for text in sentences)
    return ""


def _wrap(text: str, lead: str, indent: int) -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
