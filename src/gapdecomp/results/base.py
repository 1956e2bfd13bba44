"""The base classes of every result."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp._files import write_text
from gapdecomp._typing import PathLike
from gapdecomp.diagnostics import Diagnostic, notes_in, warnings_in
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import html, latex, plots
from gapdecomp.results.blocks import (
    Block,
    Cautions,
    Facts,
    Figure,
    Findings,
    Folded,
    Heading,
    Table,
)
from gapdecomp.results.formats import to_records
from gapdecomp.results.summary import Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMAT_VERSION = 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """A finished analysis of ``nobs`` rows: frozen, and printable in several formats."""

    nobs: int
    _title: str
    _facts: dict[str, str]
    diagnosed: Sequence[Diagnostic] = ()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The main table, with intervals at the confidence ``level``."""
        raise NotImplementedError

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the main figure."""
        raise NotImplementedError

    @property
    def warnings(self) -> tuple[GapDecompWarning, ...]:
        """The warnings that the analysis issued."""
        return tuple(one.as_warning() for one in warnings_in(self.diagnosed))

    def _brief(self, level: float) -> list[Block]:
        """The tables and findings of the summary."""
        return [Table("", self.tidy(level=level))]

    def _figures(self) -> list[Figure]:
        return [Figure(self._title, self.plot)]

    def _details(self, level: float) -> list[Table]:
        """Further tables, for the report and for JSON."""
        return []

    @property
    def _cautions(self) -> Cautions:
        return Cautions([str(caution) for caution in self.warnings])

    def summary(self, *, level: float = 0.95) -> Summary:
        """The table, what it means, the rows used, and any warnings.

        Print it, or let a notebook display it. Its parts are ``title``, ``facts``, ``tables``,
        ``sentences`` and ``warnings``.
        """
        arguments.number(level, "level", 0, 1)
        facts = Facts(self._title, {**self._facts, "Confidence": f"{100 * level:g}%"})
        return self._summary(facts, level)

    def _summary(self, facts: Facts, level: float) -> Summary:
        blocks = [*self._brief(level), Findings(notes_in(self.diagnosed))]
        return Summary.of(facts, blocks, self._cautions)

    def to_latex(self, *, level: float = 0.95) -> str:
        """``tidy()`` as a booktabs table with escaped labels. Warnings go in comments."""
        arguments.number(level, "level", 0, 1)
        facts = Facts(self._title, self._facts)
        return latex.render([facts, self._cautions, Table("", self.tidy(level=level))])

    def to_json(self, *, level: float = 0.95) -> str:
        """``tidy()`` under ``"terms"``, with the other tables and the summary's words."""
        return self._json(level)

    def _json(self, level: float, **first: Any) -> str:
        notes = notes_in(self.diagnosed)
        said = self.summary(level=level).sentences
        content = {
            "title": self._title,
            **first,
            "nobs": self.nobs,
            "level": level,
            "facts": self._facts,
            "terms": to_records(self.tidy(level=level)),
            "tables": {table.heading: to_records(table.frame) for table in self._details(level)},
            "sentences": [one for one in said if one not in notes],
            "notes": notes,
            "warnings": self._cautions.sentences,
        }
        return json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False, default=str)

    def report(self, path: PathLike | None = None, *, level: float = 0.95) -> str:
        """One self-contained HTML page with every table and figure, also written to ``path``."""
        arguments.number(level, "level", 0, 1)
        text = html.page(self._title, self._page(level))
        if path is not None:
            write_text(path, text)
        return text

    def _page(self, level: float) -> list[Block]:
        """The report's blocks, from the top."""
        summary = self.summary(level=level)
        return html.in_order([*summary.blocks, *self._figures(), *self._beyond(summary, level)])

    def _beyond(self, summary: Summary, level: float) -> list[Table]:
        return [table for table in self._details(level) if table.heading not in summary.tables]

    def _findings_first(self, findings: Sequence[str], level: float) -> list[Block]:
        """A page that opens with what was found, and folds away all but the first figure."""
        summary = self.summary(level=level)
        first, *figures = self._figures()
        tables = [Table(heading, frame) for heading, frame in summary.tables.items()]
        rest = [sentence for sentence in summary.sentences if sentence not in findings]
        return [
            Heading(self._title, 1),
            Findings(findings),
            self._cautions,
            first,
            Facts("", summary.facts),
            *tables,
            Folded("How to read it, and what it assumes", [Findings(rest)]),
            Folded("More figures", figures),
            Folded("Diagnostics and full tables", self._beyond(summary, level)),
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = dict(state)
        if fields.pop("format_version", None) != FORMAT_VERSION:
            raise DataError("Another version pickled this result. Open it with gapdecomp.load.")
        vars(self).update(fields)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inferred(Result):
    """A result whose main table is a set of estimates with a joint covariance."""

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``. Those of two results can be subtracted and stacked."""
        raise NotImplementedError

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The main table, with intervals at the confidence ``level``."""
        return self.estimates.tidy(level=level)

    @property
    def params(self) -> pd.Series:
        """The estimates, by term."""
        return pd.Series(self.estimates.values.copy(), self._terms, name="estimate")

    @property
    def draws(self) -> pd.DataFrame | None:
        """One row per successful bootstrap replicate, or None without a bootstrap."""
        draws = self.estimates.draws
        return None if draws is None else pd.DataFrame(draws.copy(), columns=self._terms)

    @property
    def _terms(self) -> pd.Index:
        return pd.Index(self.estimates.names, name="term")

    def cov_params(self) -> pd.DataFrame:
        """The joint covariance of the estimates."""
        return pd.DataFrame(self.estimates.covariance.copy(), self._terms, self._terms)

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``conf_low`` and ``conf_high``, by term."""
        return self.tidy(level=level).set_index("term")[["conf_low", "conf_high"]]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the estimates with their 95% intervals."""
        ax = plots.axes(ax)
        table = self.tidy()
        plots.forest(ax, table, table["term"])
        return plots.label(ax, self._title, "estimate with 95% interval")


class Contrasted:
    """A result whose gaps are ``focal`` minus ``reference``.

    Both are None for a mediation whose x is a quantity.
    """

    if TYPE_CHECKING:  # each result has this as a field or as a property

        @property
        def _contrast(self) -> Contrast | None: ...

    @property
    def contrast(self) -> Contrast | None:
        """The direction of the gap, as a record."""
        return self._contrast

    @property
    def focal(self) -> Any:
        """The focal group's level. Every gap is focal minus reference."""
        return None if self._contrast is None else self._contrast.focal

    @property
    def reference(self) -> Any:
        """The reference group's level."""
        return None if self._contrast is None else self._contrast.reference


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimated(Inferred, Contrasted):
    """A result whose estimates are known when it is made."""

    _estimates: Estimates
    _contrast: Contrast | None = None

    @property
    def estimates(self) -> Estimates:
        """The terms of ``tidy()``. Those of two results can be subtracted and stacked."""
        return self._estimates
