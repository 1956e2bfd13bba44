"""One description of a result, rendered as text or as HTML."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import pandas as pd

from gapdecomp.results import formats

_WIDTH = 96


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """Print it, or let a notebook display it."""

    title: str
    facts: Mapping[str, str]
    tables: Mapping[str, pd.DataFrame]
    sentences: Sequence[str]
    warnings: Sequence[str]

    def __str__(self) -> str:
        pad = max(map(len, self.facts), default=0) + 2
        facts = [_wrap(value, f"{key}:".ljust(pad), pad) for key, value in self.facts.items()]
        blocks = ["\n".join([formats.printable(self.title), *facts])]
        for heading, table in self.tables.items():
            blocks.append(f"{formats.printable(heading)}\n{formats.to_text(table)}".lstrip("\n"))
        blocks.append("\n".join(_wrap(text, "- ", 2) for text in self.sentences))
        blocks.append("\n".join(_wrap(text, "Warning: ", 2) for text in self.warnings))
        return "\n\n".join(block for block in blocks if block)

    __repr__ = __str__

    def __contains__(self, text: str) -> bool:
        return text in " ".join(str(self).split())

    def _repr_html_(self) -> str:
        facts = "<br>\n".join(f"<b>{escape(k)}:</b> {escape(v)}" for k, v in self.facts.items())
        parts = [f"<h2>{escape(self.title)}</h2>", f"<p>{facts}</p>"]
        parts += [
            f'<p class="warning"><b>Warning:</b> {escape(text)}</p>' for text in self.warnings
        ]
        for heading, table in self.tables.items():
            parts += [f"<h3>{escape(heading)}</h3>" if heading else "", formats.to_html(table)]
        parts += ["<ul>", *(f"<li>{escape(text)}</li>" for text in self.sentences), "</ul>"]
        return "\n".join(parts)


def _wrap(text: str, lead: str, indent: int) -> str:
    return textwrap.fill(
        formats.printable(text),
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
