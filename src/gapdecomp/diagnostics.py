"""What an analysis has to tell its user, as records.

A check is a function of something finished, such as prepared rows or a fit, that returns
diagnostics. Code reads their ``code`` and ``values``. Only ``str`` turns them into English.
"""

import string
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompWarning, UnusedOptionWarning, listing

COLUMN_READ = "column_read"  # the code of every note on how a column was read
FEW_CLUSTERS = 50
FEW_ROWS = 50
FEW_ERRORS = 10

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
