"""A journal's tables as a Word document, through python-docx."""

import io
import re
from itertools import chain
from typing import Any

from gapdecomp.errors import require
from gapdecomp.results.formats import JournalTable, printable

_INCHES = 6.5  # between margins of an inch


def document(*tables: JournalTable) -> bytes:
    docx = require("docx", "word")
    file = docx.Document()
    file.core_properties.author = file.core_properties.comments = ""
    file.sections[0].left_margin = file.sections[0].right_margin = docx.shared.Inches(1)
    style = file.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", docx.shared.Pt(9)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = 0, 1
    gap = docx.shared.Pt(4)
    for at, table in enumerate(tables):
        if table.caption:
            caption = file.add_paragraph()
            caption.add_run(_legal(table.caption)).bold = True
            caption.paragraph_format.page_break_before = at > 0
            caption.paragraph_format.space_after = gap
        _fill(docx, file.add_table(0, 0), table)
        for text in table.notes:
            file.add_paragraph(_legal(text)).paragraph_format.space_before = gap
    out = io.BytesIO()
    file.save(out)
    return out.getvalue()


def _fill(docx: Any, grid: Any, table: JournalTable) -> None:
    """Each column's share of the page follows its longest text."""
    whole = (line for line in chain(*table.sections) if len(line) > 1)
    widths = [4 + max(map(len, column)) for column in zip(*whole, strict=True)]
    for width in widths:
        grid.add_column(docx.shared.Inches(_INCHES * width / sum(widths)))
    for section in table.sections:
        for texts in section:
            cells = grid.add_row().cells
            if is_title := len(texts) == 1:
                cells = [cells[0].merge(cells[-1])]
            for i, (cell, text) in enumerate(zip(cells, texts, strict=True)):
                cell.paragraphs[0].add_run(_legal(text)).italic = is_title or None
                if i >= table.stubs:
                    cell.paragraphs[0].alignment = docx.enum.text.WD_ALIGN_PARAGRAPH.CENTER
        _rule(docx, grid.rows[-1], "bottom")
    _rule(docx, grid.rows[0], "top")


def _legal(text: str) -> str:
    """Text without the characters that XML cannot hold."""
    return re.sub(r"[\ud800-\udfff\ufffe\uffff]", " ", printable(text))


def _rule(docx: Any, row: Any, edge: str) -> None:
    """python-docx has no call for borders, so they are written as the file format has them."""
    side = f'<w:{edge} w:val="single" w:sz="6"/>'
    borders = f"<w:tcBorders {docx.oxml.ns.nsdecls('w')}>{side}</w:tcBorders>"
    for cell in row._tr.tc_lst:
        cell.get_or_add_tcPr().append(docx.oxml.parse_xml(borders))
