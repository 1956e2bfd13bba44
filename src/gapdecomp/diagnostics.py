"""What an analysis has to tell its user, as records; and the checks of thin data that all share.

A check is a function of something finished, such as prepared rows or a fit, that returns
diagnostics. Code reads their ``code`` and ``values``. Only ``str`` turns them into English.
"""

from __future__ import annotations

import string
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompWarning, SmallSampleWarning, UnusedOptionWarning, listing

COLUMN_READ = "column_read"  # the code of every note on how a column was read
FEW_CLUSTERS = 50
FEW_CLUSTERS_IN_CELL = 20
FEW_ROWS = 50
FEW_ERRORS = 10
_LISTED = 4

Wording: TypeAlias = str | Callable[..., str]


@dataclass(frozen=True, eq=False)
class Diagnostic:
    """``severity`` is the class of warning to issue, or None for a note in the summary.

    ``wording`` is a format string over ``values``, in which a list shows its first few members; or
    a module's function of them. Users' text belongs in ``values``, never in the format string.
    """

    code: str
    severity: type[GapDecompWarning] | None
    wording: Wording
    values: Mapping[str, Any]

    def __str__(self) -> str:
        if callable(self.wording):
            return self.wording(**self.values)
        return _Formatter().format(self.wording, **self.values)

    def as_warning(self) -> GapDecompWarning:
        assert self.severity is not None
        issued = self.severity(str(self))
        issued.code = self.code
        issued.values = self.values
        return issued


Diagnostics: TypeAlias = tuple[Diagnostic, ...]


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return listing(value, int(format_spec or 6))
        return format(value, format_spec)


def note(code: str, wording: Wording, /, **values: Any) -> Diagnostic:
    return Diagnostic(code, None, wording, values)


def warning(
    severity: type[GapDecompWarning], code: str, wording: Wording, /, **values: Any
) -> Diagnostic:
    return Diagnostic(code, severity, wording, values)


def distinct(*found: Iterable[Diagnostic]) -> Diagnostics:
    """Several checks' diagnostics as one tuple, without repeats."""
    return tuple({str(one): one for several in found for one in several}.values())


def notes_in(found: Iterable[Diagnostic]) -> list[str]:
    return [str(one) for one in distinct(found) if one.severity is None]


def warnings_in(found: Iterable[Diagnostic]) -> Diagnostics:
    return distinct(one for one in found if one.severity is not None)


def issue(found: Iterable[Diagnostic]) -> None:
    """Issue the warnings, attributed to the caller of the public function that calls this."""
    for one in warnings_in(found):
        warnings.warn(one.as_warning(), stacklevel=3)


def once_of_each(parts: Mapping[str, Iterable[Diagnostic]], see: str) -> Iterator[Diagnostic]:
    """The named parts' warnings: the first with each code, and which other parts have that code."""
    by_code: dict[str, dict[str, Diagnostic]] = {}
    for name, found in parts.items():
        for one in warnings_in(found):
            by_code.setdefault(one.code, {}).setdefault(name, one)
    for code, by_part in by_code.items():
        first, *others = by_part
        wording = "For {part}: {first}" + (" Likewise for {others}: see {see}." if others else "")
        values = {"part": first, "first": by_part[first], "others": others, "see": see}
        yield Diagnostic(code, by_part[first].severity, wording, values)


def unused_options(given: Mapping[str, bool], why: str) -> Iterator[Diagnostic]:
    """The options that were set although, for the reason ``why``, nothing reads them."""
    if unused := " and ".join(name for name, is_set in given.items() if is_set):
        wording = "Ignored {options}: {why}."
        yield warning(UnusedOptionWarning, "unused_options", wording, options=unused, why=why)


def effective_count(weights: Array) -> float:
    """Kish's: how many equal weights would give a mean as precise."""
    squares = weights @ weights
    return float(weights.sum() ** 2 / squares) if squares > 0 else 0.0


def few_clusters(name: str, clusters: Array, weights: Array | None) -> Iterator[Diagnostic]:
    sizes = np.bincount(clusters, weights)
    count = np.count_nonzero(sizes)
    effective = round(effective_count(sizes))
    if effective >= FEW_CLUSTERS:
        return
    yield warning(
        SmallSampleWarning,
        "few_clusters",
        "{name} has only {count} clusters. With fewer than {needed}, intervals tend to be too "
        "narrow."
        if count < FEW_CLUSTERS
        else "The {count:,} clusters of {name} are so unequal that they count as {effective} (the "
        "largest is {largest:.0%} of the data). With fewer than {needed}, intervals may be too "
        "narrow. Add clusters, or keep a sample of the largest ones' rows.",
        name=name,
        count=count,
        effective=effective,
        largest=sizes.max() / sizes.sum(),
        needed=FEW_CLUSTERS,
    )


@dataclass(frozen=True)
class Weighting:
    """Rows' weights, how a message speaks of them, and how to make them more even."""

    values: Array
    cause: str = "under their unequal weights"
    remedy: str = "cap the largest weights"


@dataclass(frozen=True)
class Cell:
    """Rows whose mean outcome an analysis rests on. ``where`` says which of the owner's rows."""

    owner: str
    outcome: Array
    where: str = ""
    weighting: Weighting | None = None
    clusters: Array | None = None


def thin_cells(cells: Iterable[Cell], outcome: str) -> Iterator[Diagnostic]:
    """Cells with effectively few rows or clusters or, for a 0/1 ``outcome``, few of one value."""
    cells = list(cells)
    binary = all(((cell.outcome == 0) | (cell.outcome == 1)).all() for cell in cells)
    thin = [found for cell in cells if (found := _shortage(cell, outcome if binary else None))]
    if thin:
        weighting = cells[0].weighting
        uneven = weighting and any(found.code == "uneven_weights" for found in thin)
        remedy = weighting.remedy if weighting and uneven else ""
        yield warning(
            SmallSampleWarning, "thin_cells", _thin, thin=thin, cells=len(cells), remedy=remedy
        )


def _shortage(cell: Cell, outcome: str | None) -> Diagnostic | None:
    weights = np.ones(len(cell.outcome)) if cell.weighting is None else cell.weighting.values
    counted = [(weights, cell.where, "rows", FEW_ROWS)]
    if outcome is not None and len(weights):
        rarer = int(cell.outcome.mean() < 0.5)
        where = " and ".join(filter(None, [cell.where, f"{outcome} = {rarer}"]))
        counted.append((weights[cell.outcome == rarer], where, "row(s)", FEW_ERRORS))
    for own, where, unit, needed in counted:
        if (effective := round(effective_count(own))) >= needed:
            continue
        which = f" with {where}" if where else ""
        values = {"owner": cell.owner, "which": which, "rows": len(own), "unit": unit}
        if not len(own):
            return note("no_rows", "{owner} has no rows{which}", **values)
        if cell.weighting is None or len(own) < needed:
            wording = "{owner} has only {rows:,} {unit}{which} (under {needed})"
            return note("few_rows", wording, needed=needed, **values)
        return note(
            "uneven_weights",
            "{owner} has {rows:,} {unit}{which}, but {cause} they count as {effective} (under "
            "{needed})",
            cause=cell.weighting.cause,
            effective=effective,
            needed=needed,
            **values,
        )
    if cell.clusters is None:
        return None
    effective = round(effective_count(np.bincount(cell.clusters, weights)))
    if effective >= FEW_CLUSTERS_IN_CELL:
        return None
    return note(
        "few_clusters",
        "{owner} has its rows{which} in effectively {effective} clusters (under {needed})",
        owner=cell.owner,
        which=f" with {cell.where}" if cell.where else "",
        effective=effective,
        needed=FEW_CLUSTERS_IN_CELL,
    )


def _thin(thin: list[Diagnostic], cells: int, remedy: str) -> str:
    shown = [str(found) for found in thin[:_LISTED]]
    if len(thin) > _LISTED:
        shown.append(f"and {len(thin) - _LISTED:,} more of the {cells:,} cells")
    advice = "Collect more such rows" + (f", or {remedy}" if remedy else "")
    return f"Thin cells: {'; '.join(shown)}. Intervals may be too narrow. {advice}."
