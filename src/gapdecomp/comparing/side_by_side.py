"""The result of ``table``."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._files import atomic, write_text
from gapdecomp._typing import PathLike
from gapdecomp.comparing import columns
from gapdecomp.comparing.columns import LABEL, Lines
from gapdecomp.diagnostics import notes_in
from gapdecomp.errors import GapDecompError
from gapdecomp.results import formats, html, latex, plots, word
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Facts, Findings, Table
from gapdecomp.results.journal import JournalTable
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".txt", ".html", ".tex", ".docx", ".json", ".csv", ".tsv")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultTable(Result):
    """Several results side by side, with errors beneath the estimates. See ``table``.

    ``nobs`` is the largest of the results'.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(2000)
    >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
    >>> paper = gapdecomp.table({"Raw": result})
    >>> paper.nobs
    2000
    """

    _results: dict[str, Result]
    _footer: dict[str, list[str]]  # what describes each column, such as its number of rows
    _labels: dict[str, str]
    _stars: bool
    _digits: int

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Every result's estimates, in full precision and not relabelled.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``result``, any keys, then the usual columns.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> paper.tidy().columns[:3].tolist()
        ['result', 'term', 'estimate']
        """
        return columns.stacked(self._results, level)

    def summary(self, *, level: float = 0.95) -> Summary:
        """The table, its notes, and the results' warnings.

        Parameters
        ----------
        level : float
            It changes nothing, as the table shows errors and not intervals.

        Returns
        -------
        Summary

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> "selection" in str(paper.summary())
        True
        """
        table = self._journal(level, signed=True)
        frame = pd.DataFrame([*table.body, *table.footer], columns=table.header)
        blocks: list[Block] = [Table("", frame), Findings(table.notes)]
        return Summary.of(Facts(self._title, {}), blocks, self._cautions)

    def to_html(self) -> str:
        """The table as a fragment of HTML. ``report()`` is a whole page, with the figure.

        Returns
        -------
        str

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> "<table" in paper.to_html()
        True
        """
        return html.render(self.summary().blocks)

    def to_latex(self, *, level: float = 0.95) -> str:
        """A booktabs table, with its notes and warnings printed below it.

        Parameters
        ----------
        level : float
            It changes nothing, as the table shows errors and not intervals.

        Returns
        -------
        str

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> "toprule" in paper.to_latex()
        True
        """
        return latex.journal(self._journal(level))

    def to_word(self) -> bytes:
        """The table as a Word document.

        Returns
        -------
        bytes
            The content of a ``.docx`` file.

        Raises
        ------
        MissingExtraError
            If the ``word`` extra is not installed.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> paper.to_word()[:2]
        b'PK'
        """
        return word.journal(self._journal(0.95))

    def save(self, path: PathLike, *, level: float = 0.95) -> None:
        """Write the table to a file, whole or not at all.

        Parameters
        ----------
        path : str or Path
            It ends in ``.txt``, ``.html``, ``.tex``, ``.docx`` or ``.json``; or in ``.csv`` or
            ``.tsv`` for ``tidy()``, which has no place for the warnings.
        level : float
            The confidence level, for ``.json``, ``.csv`` and ``.tsv``.

        Raises
        ------
        DataError
            If the file cannot be written.
        MissingExtraError
            For ``.docx``, if the ``word`` extra is not installed.
        GapDecompError
            If the path has another ending.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> paper.save("table.tex")
        """
        suffix = Path(path).suffix.lower()
        if suffix not in SUFFIXES:
            raise GapDecompError(f"{path} must end in one of {', '.join(SUFFIXES)}.")
        if suffix == ".txt":
            write_text(path, f"{self}\n")
        elif suffix == ".html":
            write_text(path, html.page(self._title, self.summary().blocks))
        elif suffix == ".tex":
            write_text(path, self.to_latex())
        elif suffix == ".json":
            write_text(path, self.to_json(level=level))
        elif suffix == ".docx":
            with atomic(path) as stream:
                stream.write(self.to_word())
        else:
            separator = "\t" if suffix == ".tsv" else ","
            write_text(path, formats.to_csv(self.tidy(level=level), separator))

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw every result's estimates with their 95% intervals, a colour to each result.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(2000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> paper = gapdecomp.table({"Raw": result})
        >>> ax = paper.plot()
        """
        table = self.tidy()
        lines = Lines.of(table)
        names = [", ".join(filter(None, map(self._label, stub))) for stub in lines.stubs]
        # The figure has no footer, so its legend says whatever sets a column's meaning apart.
        described = [row for name, row in self._footer.items() if name in ("Gap", "Change")]
        differing = [row for row in described if len(set(row)) > 1]
        legend = {
            label: " ".join([label, *(f"({row[i]})" for row in differing if row[i])])
            for i, label in enumerate(self._results)
        }
        ax = plots.axes(ax)
        table[LABEL] = table[LABEL].map(legend)
        plots.zero_line(ax)
        plots.dodged(ax, table, LABEL, lines.of_rows, names)
        alike = [row[0] for row in described if row not in differing]
        return plots.label(ax, self._title, "; ".join(["estimate with 95% interval", *alike]))

    def _label(self, text: str) -> str:
        return self._labels.get(text, text)

    def _journal(self, level: float, *, signed: bool = False) -> JournalTable:
        """With ``signed`` estimates, decimal points line up in a column that is set flush left."""
        table = self.tidy(level=level)
        lines = Lines.of(table)
        position = {label: i for i, label in enumerate(self._results)}
        p_values = columns.p_values(table) if self._stars else np.full(len(table), np.nan)
        cells = np.full((len(lines.stubs), 2, len(position)), "", dtype=object)
        for row, line, p_value in zip(table.itertuples(), lines.of_rows, p_values, strict=True):
            cells[line, :, position[row.result]] = (
                columns.estimate_text(row.estimate, p_value, self._digits, signed),
                columns.error_text(row.std_error, self._digits),
            )

        blank = [""] * len(lines.keys)
        body = []
        previous = None
        for stub, (estimates, errors) in zip(lines.stubs, cells, strict=True):
            *keys, term = map(self._label, stub)
            body.append([*(blank if keys == previous else keys), term, *estimates])
            body.append([*blank, "", *errors])
            previous = keys
        return JournalTable(
            title=self._title,
            header=[*map(self._label, lines.keys), "", *self._results],
            body=body,
            footer=[
                [*blank, self._label(name), *map(self._label, values)]
                for name, values in self._footer.items()
            ],
            stubs=len(blank) + 1,
            notes=notes_in(self.diagnosed),
            warnings=self._cautions.sentences,
        )
