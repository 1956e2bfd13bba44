"""What every result has, and its summary."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from gapdecomp._files import write_text
from gapdecomp._typing import Axes, PathLike
from gapdecomp.diagnostics import Diagnostic, notes_in, warnings_in
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import blocks, html, latex, plots, text
from gapdecomp.results.blocks import Block, Cautions, Facts, Figure, Findings, Heading, Table
from gapdecomp.results.formats import to_records


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """Print it, or let a notebook display it."""

    title: str
    facts: Mapping[str, str]
    blocks: Sequence[Block]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {block.heading: block.frame for block in self.blocks if isinstance(block, Table)}

    @property
    def sentences(self) -> list[str]:
        return [s for block in self.blocks if isinstance(block, Findings) for s in block.sentences]

    @property
    def warnings(self) -> list[str]:
        return [s for block in self.blocks if isinstance(block, Cautions) for s in block.sentences]

    def __str__(self) -> str:
        return text.render(self.blocks)

    __repr__ = __str__

    def __contains__(self, words: str) -> bool:
        return words in " ".join(str(self).split())

    def _repr_html_(self) -> str:
        return html.render(self.blocks)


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

    def _answer(self, level: float) -> Sequence[str]:
        """What was found, in the sentences that open the summary and the report."""
        return []

    def _brief(self, level: float) -> list[Block]:
        """The summary's tables, and how to read them."""
        return [Table("", self.tidy(level=level))]

    def _figures(self) -> list[Figure]:
        return [Figure(self._title, self.plot)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        """Further tables, for the report and for JSON. Any that is empty is left out."""
        return {}

    def _tables(self, level: float) -> list[Table]:
        return [Table(name, own) for name, own in self._details(level).items() if len(own)]

    @property
    def _cautions(self) -> Cautions:
        return Cautions([str(caution) for caution in self.warnings])

    def summary(self, *, level: float = 0.95) -> Summary:
        """The answer, any warnings, the tables, and then the rows used and the method.

        Print it, or let a notebook display it. Its parts are ``title``, ``facts``, ``tables``,
        ``sentences`` and ``warnings``.
        """
        arguments.number(level, "level", 0, 1)
        facts = {**self._facts, "Confidence": f"{100 * level:g}%"}
        opening: list[Block] = [Heading(self._title), Findings(self._answer(level)), self._cautions]
        closing: list[Block] = [Findings(notes_in(self.diagnosed)), Facts("", facts)]
        return Summary(self._title, facts, [*opening, *self._brief(level), *closing])

    def to_latex(self, *, level: float = 0.95) -> str:
        """``tidy()`` as a booktabs table with escaped labels. Warnings are its notes."""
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
            "tables": {table.heading: to_records(table.frame) for table in self._tables(level)},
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
        """The summary, with the first figure below its answer, and all else folded away."""
        summary = self.summary(level=level)
        _, answer, cautions, *rest = summary.blocks
        figures = self._figures()
        more = blocks.Folded("More figures", figures[1:])
        full = blocks.Folded("Diagnostics and full tables", self._beyond(summary, level))
        return [Heading(self._title, 1), answer, cautions, *figures[:1], *rest, more, full]

    def _beyond(self, summary: Summary, level: float) -> list[Table]:
        return [table for table in self._tables(level) if table.heading not in summary.tables]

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
