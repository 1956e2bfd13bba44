"""A journal's table as a Word document, through python-docx."""

from __future__ import annotations

import io
import re
from typing import Any

from gapdecomp.errors import require
from gapdecomp.results.formats import printable
from gapdecomp.results.journal import JournalTable

_NOTE_POINTS = 9


def journal(table: JournalTable) -> bytes:
    docx = require("docx", "word")
    document = docx.Document()
    document.core_properties.title = table.title
    document.core_properties.author = ""
    document.core_properties.comments = ""

    lines = [table.header, *table.body, *table.footer]
    rows = list(document.add_table(len(lines), len(table.header)).rows)
    for row, texts in zip(rows, lines, strict=True):
        for i, (cell, text) in enumerate(zip(row.cells, texts, strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph.add_run(_legal(text))
            paragraph.paragraph_format.space_after = 0
            if i >= table.stubs:
                paragraph.alignment = docx.enum.text.WD_ALIGN_PARAGRAPH.CENTER
    _rule(docx, rows[0], "top", "bottom")
    _rule(docx, rows[len(table.body)], "bottom")
    _rule(docx, rows[-1], "bottom")

    for text in table.small_print:
        paragraph = document.add_paragraph()
        paragraph.add_run(_legal(text)).font.size = docx.shared.Pt(_NOTE_POINTS)
        paragraph.paragraph_format.space_after = 0
    out = io.BytesIO()
    document.save(out)
    return out.getvalue()


def _legal(text: str) -> str:
    """Text without the characters that XML cannot hold."""
    return re.sub(r"[\ud800-\udfff\ufffe\uffff]", " ", printable(text))


def _rule(docx: Any, row: Any, *edges: str) -> None:
    """python-docx has no call for borders, so they are written as the file format has them."""
    sides = "".join(f'<w:{edge} w:val="single" w:sz="6"/>' for edge in edges)
    borders = f"<w:tcBorders {docx.oxml.ns.nsdecls('w')}>{sides}</w:tcBorders>"
    for cell in row.cells:
        cell._tc.get_or_add_tcPr().append(docx.oxml.parse_xml(borders))
