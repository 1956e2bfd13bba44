"""Several results' estimates, lined up by their keys and terms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError, listing, quoted
from gapdecomp.results.base import Result

LABEL = "result"
NUMBERS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
STARS = {0.001: "***", 0.01: "**", 0.05: "*"}
FIXED = "(fixed)"
_LATE_KEYS = ("class", "group")  # a screen has these after its term
_FEWEST_DIGITS = 3
MOST_DIGITS = 15


def stacked(results: Mapping[str, Result], level: float) -> pd.DataFrame:
    """Every result's ``tidy()``, after its label and the keys that any of them has."""
    parts = {label: _estimates(label, result, level) for label, result in results.items()}
    keys = list(dict.fromkeys(key for part in parts.values() for key in keys_of(part)))
    table = pd.concat(
        [part.assign(**{LABEL: label}) for label, part in parts.items()], ignore_index=True
    )
    table[keys] = table[keys].fillna("")
    adjusted = ["p_adjusted"] if "p_adjusted" in table else []
    return table[[LABEL, *keys, "term", *NUMBERS, *adjusted]]


def keys_of(table: pd.DataFrame) -> list[str]:
    return [key for key in table.columns[: list(table.columns).index("term")] if key != LABEL]


def _estimates(label: str, result: Result, level: float) -> pd.DataFrame:
    table = result.tidy(level=level)
    if absent := [name for name in ("term", *NUMBERS) if name not in table]:
        raise GapDecompError(
            f"The tidy() of {quoted(label)} has no {listing(absent)}. "
            "Only estimates with errors go side by side; save this one with write_table."
        )
    names = [*dict.fromkeys([*keys_of(table), *(k for k in _LATE_KEYS if k in table)]), "term"]
    table = table[[*names, *table.columns.drop(names)]]
    table = table.assign(**{name: list(map(_text, table[name])) for name in names})
    if table.duplicated(names).any():
        raise GapDecompError(f"The rows of {quoted(label)} are not told apart by {listing(names)}.")
    return table


def _text(key: Any) -> str:
    return "" if pd.isna(key) else str(key)


@dataclass(frozen=True, eq=False)
class Lines:
    """The line of the table that each row of ``stacked`` is on."""

    keys: list[str]  # those that vary within some result; any other only describes a column
    stubs: list[tuple[str, ...]]  # each line's keys and term
    of_rows: list[int]

    @classmethod
    def of(cls, table: pd.DataFrame) -> Lines:
        keys = [key for key in keys_of(table) if table.groupby(LABEL)[key].nunique().max() > 1]
        rows = list(table[[*keys, "term"]].itertuples(index=False, name=None))
        sections: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for _, own in table.groupby(LABEL, sort=False):
            _merge_in([rows[i] for i in own.index], sections)
        stubs = [stub for section in sections.values() for stub in section]
        line = {stub: i for i, stub in enumerate(stubs)}
        return cls(keys, stubs, [line[row] for row in rows])


def _merge_in(
    rows: list[tuple[str, ...]], sections: dict[tuple[str, ...], list[tuple[str, ...]]]
) -> None:
    """Add a result's rows. A term that is new goes just before the known one that it precedes."""
    for i, row in enumerate(rows):
        section = sections.setdefault(row[:-1], [])
        if row not in section:
            known = (section.index(later) for later in rows[i + 1 :] if later in section)
            section.insert(next(known, len(section)), row)


def digits_for(table: pd.DataFrame) -> int:
    """Enough decimals to give the smallest error two figures, and at least three."""
    errors = table["std_error"].to_numpy(dtype=float)
    smallest = errors[np.isfinite(errors) & (errors > 0)].min(initial=1)
    return int(np.clip(1 - math.floor(math.log10(smallest)), _FEWEST_DIGITS, MOST_DIGITS))


def p_values(table: pd.DataFrame) -> pd.Series:
    """The p-values behind the stars: adjusted for many tests, where a result has that."""
    if "p_adjusted" not in table:
        return table["p_value"]
    return table["p_adjusted"].fillna(table["p_value"])


def estimate_text(value: float, p_value: float, digits: int, signed: bool) -> str:
    if not math.isfinite(value):
        return ""
    stars = next((mark for below, mark in STARS.items() if p_value < below), "")
    return f"{value:{'+' if signed else ''}z.{digits}f}{stars}"


def error_text(error: float, digits: int) -> str:
    if not math.isfinite(error):
        return ""
    return FIXED if error == 0 else f"({error:.{digits}f})"
