"""The result of ``table``: several results' estimates, lined up by their keys and terms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from gapdecomp import errors
from gapdecomp._files import atomic
from gapdecomp._typing import Axes, PathLike
from gapdecomp.comparing.result import FitComparison, change_of
from gapdecomp.diagnostics import COLUMN_READ, Diagnostic, distinct, note, notes_in, warning
from gapdecomp.errors import GapDecompError, UnusedOptionWarning, listing, quoted, suggestion
from gapdecomp.results import html, latex, plots, word
from gapdecomp.results.base import Contrasted, Result, Summary
from gapdecomp.results.blocks import Findings, Heading, Table
from gapdecomp.results.formats import JournalTable, to_csv
from gapdecomp.results.groups import Against, Parts

MOST_DIGITS = 15
_LABEL = "result"
_NUMBERS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_STARS = {0.05: "*", 0.01: "**", 0.001: "***"}
_FIXED = "(fixed)"
_DESCRIBED = ("Compared", "Rows", "Weights", "Models", "Inference")
Results = Mapping[str, Result]
Stub = tuple[str, ...]  # a line's keys and term


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultTable(Result):
    """Several results side by side, with errors beneath the estimates. See ``table``.

    ``nobs`` is the largest of the results'. ``level`` changes nothing in what shows only errors.
    """

    _parts: Parts[Result]
    _footer: dict[str, list[str]]  # what describes each column, such as its number of rows
    _labels: dict[str, str]
    _stars: bool
    _digits: int

    @classmethod
    def of(
        cls, parts: Parts[Result], stars: bool, labels: dict[str, str], digits: int | None
    ) -> Self:
        table = _stacked(parts, 0.95)
        footer = _footer(parts.fitted, table)
        stubs = table[[*_keys(table), "term"]].to_numpy().ravel()
        shown = {*_keys(table), *stubs, *footer}.union(*footer.values())
        if digits is None:  # two figures of the smallest error
            smallest = min(table["std_error"][table["std_error"] > 0], default=1)
            digits = int(np.clip(1 - np.floor(np.log10(smallest)), 3, MOST_DIGITS))
        notes, checks = _notes(parts.fitted, table, stars), _checks(parts.fitted, labels, shown)
        return cls(
            nobs=max(result.nobs for result in parts.fitted.values()),
            _title="Estimates side by side",
            _facts={
                f"{name} of {label}": value
                for name, row in footer.items()
                for label, value in zip(parts.fitted, row, strict=True)
                if value
            },
            diagnosed=distinct(notes, parts.warnings("their own warnings"), checks),
            _parts=parts,
            _footer=footer,
            _labels=labels,
            _stars=stars,
            _digits=digits,
        )

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Every ``result``'s keys and estimates, in full precision and not relabelled."""
        return _stacked(self._parts, level)

    def summary(self, *, level: float = 0.95) -> Summary:
        """The table, its notes, and the results' warnings."""
        (header,), body, footer = self._journal(level, "+").sections  # so that decimals line up
        table = Table("", pd.DataFrame([*body, *footer], columns=header))
        notes = Findings(notes_in(self.diagnosed))
        return Summary(self._title, {}, [Heading(self._title), self._cautions, table, notes])

    def to_html(self) -> str:
        """The table as a fragment of HTML. ``report()`` is a whole page, with the figure."""
        return html.render(self.summary().blocks)

    def to_latex(self, *, level: float = 0.95) -> str:
        """A booktabs table, with its notes and warnings printed below it."""
        return latex.journal(self._journal(level))

    def to_word(self) -> bytes:
        """The content of a ``.docx`` file. It needs the ``word`` extra."""
        return word.document(self._journal())

    def save(self, path: PathLike, *, level: float = 0.95) -> None:
        """Write the table to a ``.txt``, ``.html``, ``.tex``, ``.docx`` or ``.json`` file.

        A ``.csv`` or ``.tsv`` gets ``tidy()``, which has no place for the warnings.
        """
        contents = {
            ".txt": lambda: f"{self}\n".encode(),
            ".html": lambda: html.page(self._title, self.summary().blocks).encode(),
            ".tex": lambda: self.to_latex().encode(),
            ".docx": self.to_word,
            ".json": lambda: self.to_json(level=level).encode(),
            ".csv": lambda: to_csv(self.tidy(level=level)).encode(),
            ".tsv": lambda: to_csv(self.tidy(level=level), "\t").encode(),
        }
        if (suffix := Path(path).suffix.lower()) not in contents:
            raise GapDecompError(f"{path} must end in one of {', '.join(contents)}.")
        with atomic(path) as stream:
            stream.write(contents[suffix]())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw every result's estimates with their 95% intervals, a colour to each result."""
        table = self.tidy()
        stubs, lines = _lines(table)
        names = [", ".join(filter(None, map(self._label, stub))) for stub in stubs]
        # The figure has no footer, so its legend says whatever sets a column's meaning apart.
        described = [self._footer[name] for name in ("Gap", "Change") if name in self._footer]
        differing = [row for row in described if len(set(row)) > 1]
        legend = {
            label: " ".join([label, *(f"({row[i]})" for row in differing if row[i])])
            for i, label in enumerate(self._parts.fitted)
        }
        ax = plots.axes(ax)
        plots.zero_line(ax)
        plots.dodged(ax, table.assign(result=table[_LABEL].map(legend)), _LABEL, lines, names)
        alike = [row[0] for row in described if row not in differing]
        return plots.label(ax, self._title, "; ".join(["estimate with 95% interval", *alike]))

    def _label(self, text: str) -> str:
        return self._labels.get(text, text)

    def _journal(self, level: float = 0.95, sign: str = "") -> JournalTable:
        table = self.tidy(level=level)
        stubs, lines = _lines(table)
        labels = list(self._parts.fitted)
        p_values = table.get("p_adjusted", table["p_value"]).fillna(table["p_value"])
        cells = np.full((len(stubs), 2, len(labels)), "", dtype=object)
        for row, line, p_value in zip(table.itertuples(), lines, p_values, strict=True):
            own = cells[line, :, labels.index(row.result)]
            stars = "*" * sum(self._stars and p_value < below for below in _STARS)
            if np.isfinite(row.estimate):
                own[0] = f"{row.estimate:{sign}z.{self._digits}f}{stars}"
            if np.isfinite(row.std_error):
                own[1] = f"({row.std_error:.{self._digits}f})" if row.std_error else _FIXED

        blank = [""] * (len(stubs[0]) - 1)
        body = []
        for stub, above, (estimates, beneath) in zip(stubs, [(), *stubs], cells, strict=False):
            *keys, term = map(self._label, stub)
            body.append([*(blank if stub[:-1] == above[:-1] else keys), term, *estimates])
            body.append([*blank, "", *beneath])
        header = [*map(self._label, _varying_keys(table)), "", *labels]
        footer = [[*blank, *map(self._label, [name, *row])] for name, row in self._footer.items()]
        notes = [*notes_in(self.diagnosed), *(f"Warning: {one}" for one in self.warnings)]
        return JournalTable([[header], body, footer], len(blank) + 1, notes)


def _stacked(parts: Parts[Result], level: float) -> pd.DataFrame:
    """Every result's ``tidy()``, after its label and the keys that any of them has, as text."""
    tables = parts.map(lambda result: result.tidy(level=level))
    for label, own in tables.fitted.items():
        if absent := [name for name in ("term", *_NUMBERS) if name not in own]:
            raise GapDecompError(
                f"The tidy() of {quoted(label)} has no {listing(absent)}. "
                "Only estimates with errors go side by side; save this one with write_table."
            )
    keys = dict.fromkeys(key for own in tables.fitted.values() for key in _keys(own))
    names = [*keys, "term"]
    table = tables.stack(lambda own: own.astype(dict.fromkeys(_keys(own), object)))
    table[names] = table[names].map(lambda key: "" if pd.isna(key) else str(key))
    if (repeated := table.duplicated([_LABEL, *names])).any():
        label = table[_LABEL][repeated.idxmax()]
        raise GapDecompError(f"The rows of {quoted(label)} are not told apart by {listing(names)}.")
    return table[[_LABEL, *names, *_NUMBERS, *table.columns.intersection(["p_adjusted"])]]


def _keys(table: pd.DataFrame) -> list[str]:
    return [key for key in table.columns[: list(table.columns).index("term")] if key != _LABEL]


def _varying_keys(table: pd.DataFrame) -> list[str]:
    """Those that vary within some result. Any other only describes a column."""
    return [key for key in _keys(table) if table.groupby(_LABEL)[key].nunique().max() > 1]


def _lines(table: pd.DataFrame) -> tuple[list[Stub], list[int]]:
    """The table's lines, and the line that each row is on.

    A term that is new goes just before the known one that it precedes in its own result.
    """
    rows = list(table[[*_varying_keys(table), "term"]].itertuples(index=False, name=None))
    sections: dict[Stub, list[Stub]] = {}
    for _, part in table.groupby(_LABEL, sort=False):
        own = [rows[i] for i in part.index]
        for i, row in enumerate(own):
            section = sections.setdefault(row[:-1], [])
            if row not in section:
                known = (section.index(later) for later in own[i + 1 :] if later in section)
                section.insert(next(known, len(section)), row)
    stubs = [stub for section in sections.values() for stub in section]
    line = {stub: i for i, stub in enumerate(stubs)}
    return stubs, [line[row] for row in rows]


def _sides(result: Result) -> tuple[str, ...]:
    if isinstance(result, Against):
        return ("each group" if result.focal is None else str(result.focal), str(result.reference))
    contrast = result.contrast if isinstance(result, Contrasted) else None
    return contrast.labels[::-1] if contrast else ()


def _footer(results: Results, table: pd.DataFrame) -> dict[str, list[str]]:
    given = results.values()
    rows = {
        "n": [f"{result.nobs:,}" for result in given],
        "Gap": [" - ".join(_sides(result)) for result in given],
        "Change": [change_of(r.models) if isinstance(r, FitComparison) else "" for r in given],
    }
    said = [*_varying_keys(table), *(["model"] if any(rows["Change"]) else [])]
    for key in _keys(table):
        if key not in said:
            rows[key] = list(table.groupby(_LABEL, sort=False)[key].first())
    return {name: row for name, row in rows.items() if any(row)}


def _notes(results: Results, table: pd.DataFrame, stars: bool) -> Iterator[Diagnostic]:
    fixed = f" {_FIXED}: no sampling error, by construction or by assumption."
    yield note("errors", "Standard errors in parentheses." + fixed * any(table["std_error"] == 0))
    if stars:
        legend = ", ".join(f"{mark} p < {below:g}" for below, mark in _STARS.items())
        adjusted = " adjusted, where the result adjusts them," if "p_adjusted" in table else ""
        yield note("stars", f"{legend}; p-values are{adjusted} two-sided, against zero.")
    owners: dict[str, list[str]] = {}
    for label, result in results.items():
        summary = result.summary()
        facts = [f"{name}: {summary.facts[name]}" for name in _DESCRIBED if name in summary.facts]
        codings = [str(one).rstrip(".") for one in result.diagnosed if one.code == COLUMN_READ]
        owners.setdefault(". ".join([summary.title, *facts, *codings]), []).append(label)
    for text, labels in owners.items():
        yield note("described", "{labels}: {text}.", labels=", ".join(labels), text=text)


def _checks(results: Results, labels: Mapping[str, str], shown: set[str]) -> Iterator[Diagnostic]:
    sides = {label: own for label, result in results.items() if (own := _sides(result))}
    if opposite := [(a, b) for a, b in combinations(sides, 2) if sides[a] == sides[b][::-1]]:
        wording = (
            "The gaps of {results} run in opposite directions, so their signs cannot be compared."
        )
        yield warning(errors.GapDecompWarning, "opposite_gaps", wording, results=list(opposite[0]))
    if unused := [name for name in labels if name not in shown]:
        wording = "Ignored the labels for {unused}: the table has no such term or key.{hint}"
        hint = suggestion(unused[0], sorted(shown))
        yield warning(UnusedOptionWarning, "unused_labels", wording, unused=unused, hint=hint)
