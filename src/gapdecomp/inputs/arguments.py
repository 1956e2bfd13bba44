"""Checks on scalar arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

from gapdecomp import limits
from gapdecomp.errors import GapDecompError, listing, suggestion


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


def names(value: str | Iterable[str]) -> list[str]:
    """One name or several, as a list without repeats."""
    if isinstance(value, str):
        return [value]
    if not isinstance(value, Iterable):
        raise GapDecompError(f"Expected a name or a list of names, not {value!r}.")
    return list(dict.fromkeys(map(str, value)))


def refuse(given: Mapping[str, Any], because: str) -> None:
    """Refuse the options that are set."""
    if clashing := [name for name, is_set in given.items() if is_set]:
        raise GapDecompError(f"{' and '.join(clashing)} cannot be combined with {because}.")
