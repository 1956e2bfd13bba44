"""Checks on scalar arguments."""

from __future__ import annotations

import difflib
import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp.errors import GapDecompError, Remarks, UnusedOptionWarning


def count(value: Any, name: str, *, low: int = 0, high: int | None = None) -> int:
    """A whole number of at least ``low``; ``high`` is a stated limit."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < low:
        raise GapDecompError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    if high is not None:
        limits.check(min(int(value), 10**18), high, name)
    return int(value)


def number(
    value: Any, name: str, low: float = -math.inf, high: float = math.inf, *, closed: bool = False
) -> float:
    """A finite number between ``low`` and ``high``; ``closed`` allows the bounds themselves."""
    if not isinstance(value, bool) and isinstance(value, Real):
        x = float(value)
        if math.isfinite(x) and (low <= x <= high if closed else low < x < high):
            return x
    span = f"[{low:g}, {high:g}]" if closed else f"({low:g}, {high:g})"
    raise GapDecompError(f"{name} must be a finite number in {span}, not {value!r}.")


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise GapDecompError(
            f"{name} must be one of {listing(options, most=20)}, not {value!r}."
            + suggestion(str(value), options)
        )
    return value


def quoted(value: Any, most: int = 80) -> str:
    """A value for a message. A long one keeps its start and its end."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = most
    return short.repr(value.item() if isinstance(value, np.generic) else value)


def listing(values: Iterable[Any], most: int = 6) -> str:
    """The first few values, quoted, for a message."""
    items = list(values)
    shown = [quoted(value) for value in items[:most]]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def suggestion(name: str, options: Iterable[str]) -> str:
    """A sentence offering the option nearest to a misspelt name, or nothing."""
    folded = {option.casefold(): option for option in options}
    near = difflib.get_close_matches(name.casefold()[:200], folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def names(value: str | Iterable[str]) -> list[str]:
    """One name or several, as a list without repeats."""
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable):
        raise GapDecompError(f"Expected a name or a list of names, not {value!r}.")
    return list(dict.fromkeys(map(str, value)))


def warn_unused(given: Mapping[str, bool], why: str, remarks: Remarks) -> None:
    """Warn of the options that were set although, for the reason ``why``, nothing reads them."""
    if unused := [name for name, is_set in given.items() if is_set]:
        remarks.warn(UnusedOptionWarning(f"Ignored {' and '.join(unused)}: {why}."))
