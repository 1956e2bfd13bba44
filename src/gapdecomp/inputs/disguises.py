"""Quantities written as text, which must not become categories unnoticed."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.levels import WORDS, as_number

_DIGITS = re.compile(r"[-+$€£]?\s?[\d.,' ]*\d\s?[%€]?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    rf"\d{{4}}([-/.:])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?"
    rf"|\d\d?[- .]*{_MONTH}[- ,]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}}"
)
_TIME = r"\d\d?:\d\d(:[\d.]+)? ?([ap]m|z|utc|[-+][\d:]+)?"
_DATE = re.compile(rf"(?i)({_DAY})([ t,]+{_TIME})?|{_TIME}")
_MEASURED = re.compile(r"[-+$€£]?\d(?:[\d.,]*\d)?( [^\W\d_][\w /.²³]{0,20}| ?[°%a-zA-Zµ]{1,12})")
_UNITS = re.compile(
    r"[kcmµ]?[gml]|lbs?|oz|in|ft|y|yrs?|years?( old)?|days?|h|min|ms|px|°[CF]?|kg/m."
)
_ORDINALS = ("st", "nd", "rd", "th")
_WRAPPED = re.compile(r"([\w.]*\(|\[)\[?[-+]?[\d.]+(e[-+]?\d+)?\]?(, \w+=.*)?[)\]]")


def refuse_quantities(name: Any, levels: list[Any], counts: Array) -> None:
    """Refuse text that is mostly dates, numbers with one unit, or numbers and a few words."""
    texts = [str(level).strip() for level in levels]
    otherwise = f"if it holds categories, write C({name})."

    def mostly(flags: list[bool]) -> bool:
        return bool(counts[np.array(flags, bool)].sum() > counts.sum() / 2)

    if mostly([bool(_DATE.fullmatch(text)) for text in texts]):
        raise DataError(
            f"Column {name!r} holds dates or times ({listing(texts, 2)}). Convert it to a number, "
            f"such as days since the first; {otherwise}"
        )
    units = [match[1] if (match := _MEASURED.fullmatch(text)) else None for text in texts]
    for unit, values in Counter(filter(None, units)).most_common(1):
        # A few values with another suffix, such as 1A and 2A, are as likely to be categories.
        known = values > 1 and _UNITS.fullmatch(unit.strip())
        many = values > 10 and unit not in _ORDINALS
        if (known or many) and mostly([u == unit for u in units]):
            raise DataError(
                f"Column {name!r} holds numbers with the unit {unit.strip()!r} "
                f"({listing(texts, 2)}). Remove the unit; {otherwise}"
            )
    readable = [not np.isnan(as_number(text)) for text in texts]
    numeric = [
        bool(_DIGITS.fullmatch(text) or _WRAPPED.fullmatch(text))
        or (ok and text.casefold() not in WORDS)
        for text, ok in zip(texts, readable, strict=True)
    ]
    if mostly(numeric):
        odd = [level for level, ok in zip(levels, readable, strict=True) if not ok]
        raise DataError(
            f"Column {name!r} looks numeric but has {listing(odd)}. Correct those values or leave "
            f"them empty; {otherwise}"
        )
