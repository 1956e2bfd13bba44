"""A study's results: one page, with its tables and figures, in the same bytes on every run."""

import io
import re
import textwrap
import zipfile
from itertools import takewhile
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import gapdecomp
from gapdecomp.results import latex, word
from gapdecomp.results.blocks import Findings
from gapdecomp.results.formats import JournalTable

WIDTH = 6.5  # of the printed text, in inches
MINUS = "\N{MINUS SIGN}"
STARS = "*~p~<~0.05, **~p~<~0.01, ***~p~<~0.001; two-sided.".replace("~", "\N{NO-BREAK SPACE}")
matplotlib.rcParams.update({"font.size": 8, "pdf.fonttype": 42, "svg.hashsalt": "gapdecomp"})


class Page:
    """Collects a study's text, tables and figures. ``save`` writes them to ``folder``.

    That is ``README.md``; ``tables.tex`` and ``tables.docx``, which hold every table; a CSV file
    for each table; and a PDF for each figure, with an SVG if the page shows it.
    """

    def __init__(self, folder, title):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.markdown = [f"# {title}"]
        self.floats = [rf"\clearpage\section*{{{latex.escape(title)}}}"]
        self.tables, self.figures = [], []

    def text(self, *paragraphs):
        """Markdown for the page. Prose is wrapped; headings and lists stay as they are."""
        for text in map(str.strip, paragraphs):
            prose = not text.startswith(("#", "- ", "```"))
            wrap = {"break_on_hyphens": False, "break_long_words": False}
            self.markdown.append(textwrap.fill(text, 120, **wrap) if prose else text)

    def table(self, name, frame, printed, caption, source, notes=(), *, stubs=1, shown=True):
        """``frame`` has the numbers, for ``name.csv``. ``printed`` has the text to print.

        ``printed`` is a frame whose first ``stubs`` columns name its rows, or a list of such
        frames, between which go rules. A line break in a cell or a heading starts another line,
        and a row with only its first cell is the title of a panel.
        ``source`` names the data and the model. A ``caption`` starts with its number, if any.
        """
        frame = frame.replace("\n", "; ", regex=True)
        rounded = frame.select_dtypes("float").map(lambda value: float(f"{value:.4g}"))
        frame = frame.assign(**rounded, source=frame.get("source", source.replace("\n", "; ")))
        notes = _notes(notes, source)
        about = pd.DataFrame({"caption": [caption], "notes": [notes]})  # in the first row alone
        gapdecomp.write_table(frame.reset_index(drop=True).join(about), self.folder / f"{name}.csv")

        parts = printed if isinstance(printed, list) else [printed]
        header = list(map(str, parts[0].columns))
        sections = [[header], *(part.fillna("").map(str).to_numpy().tolist() for part in parts)]
        lines = [_lines(sections[0]), *(_titled(_lines(own)) for own in sections[1:])]
        table = JournalTable(lines, stubs, [notes], caption)
        self.tables.append(table)
        self.floats.append(_float("table", caption, latex.journal(table._replace(notes=())), notes))
        if shown:
            rows = [row for section in sections for row in section]
            rows.insert(1, ["---"] * stubs + ["---:"] * (len(header) - stubs))
            grid = "\n".join(map(_markdown_row, rows))
            self.text(f"**{caption}**")
            self.markdown.append(grid)
            self.text(_markdown(notes))

    def figure(self, name, figure, caption, source, notes=(), *, shown=True):
        notes = _notes(notes, source)
        figure.savefig(self.folder / f"{name}.pdf", metadata={"CreationDate": None})
        picture = rf"\includegraphics{{{self.folder.name}/{name}.pdf}}"
        self.figures.append(_float("figure", caption, picture, notes))
        if shown:
            figure.savefig(self.folder / f"{name}.svg", metadata={"Date": None})
            self.markdown.append(f"![{caption}]({name}.svg)")
            self.text(f"**{caption}.** {_markdown(notes)}")

    def save(self):
        self.text(
            f"`paper/{self.folder.name}.py` writes this page. The study's tables are beside it, in "
            "[LaTeX](tables.tex), [Word](tables.docx) and CSV."
        )
        (self.folder / "README.md").write_bytes(("\n\n".join(self.markdown) + "\n").encode())
        tex = latex.document([*self.floats, *self.figures])
        (self.folder / "tables.tex").write_bytes(tex.encode())
        (self.folder / "tables.docx").write_bytes(_undated(word.document(*self.tables)))


def _notes(notes, source):
    """As one paragraph, with a printer's quotation marks."""
    text = " ".join([*notes, f"Data and model: {source}."]).replace("\n", "; ")
    return re.sub(r'"(.*?)"', r"“\1”", text)


def _lines(rows):
    """Rows whose cells may have line breaks, as lines."""
    lines = []
    for row in rows:
        cells = [cell.split("\n") for cell in row]
        lines += [
            [cell[at] if at < len(cell) else "" for cell in cells]
            for at in range(max(map(len, cells)))
        ]
    return lines


def _titled(lines):
    """A section's first lines are its title, for as long as they have only a first cell."""
    titles = list(takewhile(lambda line: not any(line[1:]), lines))
    return [line[:1] for line in titles] + lines[len(titles) :]


def _markdown_row(row):
    first, *others = map(_markdown, row)
    return f"| {' | '.join([first if any(others) else f'**{first}**', *others])} |"


def _markdown(text):
    return re.sub(r"[*|]", r"\\\g<0>", text.replace("\n", "<br>"))


def _float(kind, caption, body, notes):
    """Captions carry their own numbers. What is wider than the text is shrunk to fit."""
    heading = rf"\caption*{{{latex.escape(caption)}}}"
    fit = r"\ifdim\width>\linewidth\linewidth\else\width\fi"
    content = rf"\centerline{{\resizebox{{{fit}}}{{!}}{{%" + f"\n{body.strip()}}}}}"
    parts = [heading, content] if kind == "table" else [content, heading]
    below = r"\medskip" + latex.render([Findings([notes])])
    return "\n".join([rf"\begin{{{kind}}}[!htbp]\small", *parts, below + rf"\end{{{kind}}}", ""])


def _undated(document):
    """A Word file is a zip archive, whose entries hold the time at which they were written."""
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(document)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(zipfile.ZipInfo(name), old.read(name), zipfile.ZIP_DEFLATED)
    return out.getvalue()


def canvas(rows=1, columns=1, height=3.4, **options):
    """A figure as wide as the printed text, and its axes."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def number(value, digits=3):
    return "" if pd.isna(value) else f"{value:z,.{digits}f}".replace("-", MINUS)


def interval(row, digits=3, scale=1):
    """``0.037 [0.015, 0.060]``, from a row of any ``tidy()``."""
    ends = (number(scale * row[key], digits) for key in ("estimate", "conf_low", "conf_high"))
    return "{} [{}, {}]".format(*ends)


def bracketed(row, digits=3, scale=1):
    """An estimate above its interval."""
    return interval(row, digits, scale).replace(" ", "\n", 1)


def with_error(row, digits=3, scale=1):
    """An estimate with its ``STARS``, above its standard error."""
    stars = "*" * sum(row["p_value"] < level for level in (0.05, 0.01, 0.001))
    estimate, error = (number(scale * row[key], digits) for key in ("estimate", "std_error"))
    return f"{estimate}{stars}\n({error})"


def grid(frame, rows, columns, cell):
    """A table with the text ``cell(row)`` in each place, in the frame's own order."""
    keys = [rows] if isinstance(rows, str) else rows
    cells = frame.assign(cell=frame.apply(cell, axis=1))
    wide = cells.pivot(index=keys, columns=columns, values="cell")[frame[columns].unique()]
    return frame[keys].drop_duplicates().merge(wide.reset_index(), how="left").fillna("")


def stack(tables, key):
    """Several tables as one, with a first column that says which is which."""
    return pd.concat(tables, names=[key]).reset_index(level=0).reset_index(drop=True)
