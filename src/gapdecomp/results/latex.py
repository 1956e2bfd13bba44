"""Blocks as LaTeX. It needs only booktabs, and compiles whatever the labels hold."""

import html
import re
import unicodedata
from collections.abc import Iterable

from gapdecomp.results.blocks import Block, Cautions, Facts, Findings, Table
from gapdecomp.results.formats import Grid, JournalTable, printable

_SYMBOLS = (  # TeX and HTML have the same names for these
    "ge le ne approx sim in sum prime leftarrow rightarrow uparrow downarrow alpha beta gamma "
    "delta epsilon eta theta kappa lambda mu nu pi rho sigma tau phi chi psi omega Delta Sigma"
)
_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*`"},  # a line's \\ would read [ or *
    **{html.unescape(f"&{name};"): f"$\\{name}$" for name in _SYMBOLS.split()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "--": "-{}-",
    "\N{NO-BREAK SPACE}": "~",
    "\N{MINUS SIGN}": "$-$",
    "\N{INFINITY}": r"$\infty$",
}
_TOKEN = re.compile(r"--|[\u0370-\u03ff]+|.")  # a Greek word is not a row of symbols
_IN_EVERY_FONT = re.compile(r"(?![ÐÞðþ])[ -~À-ÿ°±²\u2013\u2014\u2018\u2019“”…]")
_OTHER_CHARACTERS = r"""% pdfLaTeX prints the code of a character that the document cannot set.
\providecommand{\unicodechar}[2]{\ifdefined\Umathcode#1\else\ifcsname u8:\detokenize{#1}\endcsname
{\ifnum\pdfstrcmp{\encodingdefault}{OT1}=0 \fontencoding{T1}\selectfont\fi#1}\else{[U+#2]}\fi\fi}%
"""
_NUMBER = re.compile(r"(\(?[-<\u2212]?\d+\.?\d*\)?)(?:e([-+]\d+))?(\**)")


def render(blocks: Iterable[Block]) -> str:
    """Facts are comments. Findings and warnings are notes, and the warnings come last."""
    ordered = sorted(blocks, key=lambda block: isinstance(block, Cautions))
    return document(line for block in ordered for line in _lines(block))


def journal(table: JournalTable) -> str:
    numbers = len(table.sections[0][0]) - table.stubs
    columns = ["l"] * table.stubs + [r"c@{\hspace{2em}}"] * numbers  # room for the stars
    return document([*_tabular(columns, table.sections), *_lines(Findings(table.notes))])


def document(lines: Iterable[str]) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return _OTHER_CHARACTERS + text if r"\unicodechar" in text else text


def escape(text: str) -> str:
    tokens = _TOKEN.findall(unicodedata.normalize("NFC", printable(text)))
    return "".join(_ESCAPES.get(token) or "".join(map(_character, token)) for token in tokens)


def _character(one: str) -> str:
    return one if _IN_EVERY_FONT.match(one) else rf"\unicodechar{{{one}}}{{{ord(one):04X}}}"


def _lines(block: Block) -> list[str]:
    match block:
        case Facts(title, entries):
            facts = [f"{key}: {value}" for key, value in entries.items()]
            return [f"% {escape('. '.join([title, *facts]))}"]
        case Table(_, frame):
            grid = Grid.of(frame)
            return _tabular([side[0] for side in grid.alignment], [[grid.header], grid.rows])
        case Cautions(sentences):
            return _lines(Findings([f"Warning: {text}" for text in sentences]))
        case Findings(sentences):
            return [rf"\par{{\footnotesize {escape(text)}\par}}" for text in sentences]
    return []


def _tabular(columns: list[str], sections: list[list[list[str]]]) -> list[str]:
    lines = [rf"\begin{{tabular}}{{{''.join(columns)}}}"]
    for at, section in enumerate(sections):
        lines.append(r"\midrule" if at else r"\toprule")
        lines += [_line(cells, columns) + r" \\" for cells in section]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _line(cells: list[str], columns: list[str]) -> str:
    if len(cells) < len(columns):
        return rf"\multicolumn{{{len(columns)}}}{{l}}{{\itshape {escape(cells[0])}}}"
    return " & ".join(map(_cell, cells, columns))


def _cell(text: str, column: str) -> str:
    """A number is mathematics. Its stars take no width, so that it stays above its error."""
    if column == "l" or not (number := _NUMBER.fullmatch(text)):
        return escape(text)
    digits, power, stars = number.groups()
    digits = digits.replace("\N{MINUS SIGN}", "-")
    scale = rf"\times 10^{{{int(power)}}}" if power else ""
    return f"${digits}{scale}$" + (rf"\rlap{{$^{{{stars}}}$}}" if stars else "")
