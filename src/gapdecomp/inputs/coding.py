"""Reading one column: as numbers, as 0/1, as weights, or as categories with ordered levels.

Analyses read columns only through this module, so none can read one differently. Where a column
could have been read another way, the ``*_notes`` functions say which way it was.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, note
from gapdecomp.errors import DataError, listing, suggestion
from gapdecomp.inputs.frames import codes_of, describe, factorize, fold, labels_of

WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
YES_NO = (*WORDS, "y", "n", "t", "f")
_INITIALS = ({"y": "yes", "n": "no"}, {"t": "true", "f": "false"})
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


class _Numbers(NamedTuple):
    values: Array
    unread: list[Any]  # the levels that are not numbers
    notes: Diagnostics = ()


def _read(values: pd.Series) -> _Numbers:
    """Each row's number. Value labels stand for their codes."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values):
        out = values.to_numpy(dtype=float, na_value=np.nan)
        labels = {code: text for code, text in labels_of(values).items() if code in out}
        how = (
            "is read as numbers, its labelled values included ({labels}). If a label means that "
            "there is no value, make it missing"
        )
        return _Numbers(out, [], _read_as(values, how, labels=describe(labels)) if labels else ())
    codes, levels = factorize(values)
    read = [as_number(level) for level in spelt_out(levels)]
    unread = [v for v, number in zip(levels, read, strict=True) if np.isnan(number) and fold(v)]
    coded = {label: code for label, code in codes_of(values).items() if not isinstance(code, str)}
    labelled = all(fold(level) in coded for level in levels)
    how = ""
    # With 1 = yes and 2 = no, the codes would run against the words, and turn a sign.
    if labelled and unread and not coded.get("yes", np.inf) < coded.get("no", -np.inf):
        read = [coded[fold(level)] for level in levels]
        unread = []
        how = "is read by its codes: {labels}"
    elif labelled and read != [coded[fold(level)] for level in levels]:
        how = "is read by its labels, not its codes: {labels}"
    elif isinstance(values.dtype, pd.CategoricalDtype) and not is_binary(np.array(read)):
        how = "is categorical, but is read as numbers"
    out = np.array([*read, np.nan], dtype=float)[codes]
    if unread or not how:
        return _Numbers(out, unread)
    labels = dict(sorted(zip(read, map(str, levels), strict=True)))
    return _Numbers(out, unread, _read_as(values, how, labels=describe(labels)))


def _read_as(column: pd.Series, how: str, **values: Any) -> Diagnostics:
    return (note(COLUMN_READ, f"Column {{column!r}} {how}.", column=column.name, **values),)


def has_numbers(values: pd.Series) -> bool:
    return not _read(values).unread


def numbers(values: pd.Series) -> Array:
    """Finite floats, with NaN where a value is missing."""
    out, unread, _ = _read(values)
    if unread:
        raise DataError(
            f"Column {values.name!r} must hold numbers (or yes/no, true/false), but has "
            f"{listing(unread)}. Correct those values or leave them empty."
        )
    if np.isinf(out).any():
        raise DataError(
            f"Column {values.name!r} has an infinite value (row {values.index[np.isinf(out)][0]}). "
            "Correct it or make it missing."
        )
    return np.asarray(out)


def measure(values: pd.Series) -> Array:
    """A numeric variable. One that holds only -1 and 1 is binary, and becomes 0/1."""
    out = numbers(values)
    return (out + 1) / 2 if _is_signs(out) else out


def _is_signs(values: Array) -> bool:
    return bool((values == -1).any() and ((np.abs(values) == 1) | np.isnan(values)).all())


def is_binary(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def binary(values: pd.Series, remedy: str = "Recode it to two such values.") -> Array:
    """0/1 floats from 0/1, -1/1, booleans or yes/no text, with NaN where missing."""
    out, unread, _ = _read(values)
    if not unread and is_binary(out):
        return out
    present = out[~np.isnan(out)]
    if unread or not (is_binary(present) or (np.abs(present) == 1).all()):
        raise DataError(
            f"Column {values.name!r} must be binary (0/1, -1/1, true/false or yes/no), but has "
            f"the values {listing(merged_levels(values)[1])}. {remedy}"
        )
    return np.asarray(np.maximum(out, 0))


def membership(values: pd.Series, untreated: Any) -> Array:
    """1 in a class and 0 outside it. ``untreated`` is the level for outside, if it is not 0."""
    if untreated is None:
        remedy = (
            "If it has two, name the one for no class with --untreated (untreated= in Python). "
            + _each_a_class(values)
        )
        return binary(values, remedy)
    codes, levels = ordered_levels(values)
    zero = find_level(untreated, levels, str(values.name), values)
    if len(levels) > 2:
        raise DataError(
            f"The class {values.name!r} has {len(levels):,} levels ({listing(levels)}), and can "
            f"have only two here. Merge the others into one. {_each_a_class(values)}"
        )
    return np.where(codes < 0, np.nan, codes != zero)


def _each_a_class(values: pd.Series) -> str:
    return f"If each value is a class of its own, write C({values.name}) in decompose's formula."


def has_many_classes(values: pd.Series) -> bool:
    """Whether a column plainly holds three or more classes.

    Numbers may be a quantity, and a third answer beside yes and no may be a slip.
    """
    if pd.api.types.is_numeric_dtype(values) or values.dtype.kind in "mM":
        return False
    codes, levels = merged_levels(values)
    if len(levels) < 3:
        return False
    read = [level for level in levels if not np.isnan(as_number(level))]
    if isinstance(values.dtype, pd.CategoricalDtype):
        return sum(fold(level) in WORDS for level in read) < 2
    if len(read) < 2:
        refuse_quantities(values.name, levels, np.bincount(codes[codes >= 0]))
    return len(read) < 2


def classes(values: pd.Series, untreated: Any) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and levels, in order but for the ``untreated`` one, which is first."""
    codes, levels = ordered_levels(values)
    if untreated is None:
        return codes, levels
    zero = find_level(untreated, levels, str(values.name), values)
    order = [zero, *(k for k in range(len(levels)) if k != zero)]
    return np.r_[np.argsort(order), -1][codes], [levels[k] for k in order]


def number_or_pair(values: pd.Series) -> Array:
    """Numbers, or 0/1 for a column of two words."""
    if not has_numbers(values):
        _, levels = ordered_levels(values)
        if len(levels) == 2 and np.isnan([as_number(level) for level in levels]).all():
            return membership(values, levels[0])
    return measure(values)


def predictor(values: pd.Series) -> Array:
    """As ``number_or_pair``; but the steps between three categories are not one unit each."""
    ordered = isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered
    if is_categorical(values):
        _, levels = ordered_levels(values)
        words = np.isnan([as_number(level) for level in levels])
        if len(levels) > 2 and (words.any() or not ordered):
            raise DataError(
                f"The predictor {values.name!r} has {len(levels):,} categories "
                f"({listing(levels)}). Name the two to compare with focal and reference, or give "
                "a column of numbers."
            )
        if len(levels) == 2 and words.all():
            return membership(values, levels[0])
    return number_or_pair(values)


def is_categorical(values: pd.Series) -> bool:
    """Whether a column holds categories. Quantities that cannot be read as numbers are refused."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(values):
        return False
    if values.dtype.kind in "mM":
        raise DataError(
            f"Column {values.name!r} holds dates or times. Convert it to a number; if it holds "
            f"categories, write C({values.name})."
        )
    codes, levels = merged_levels(values)
    if all_numbers(levels):
        return False
    refuse_quantities(values.name, levels, np.bincount(codes[codes >= 0]))
    return True


def covariate(values: pd.Series) -> Array | pd.Categorical:
    return categories(values) if is_categorical(values) else numbers(values)


def categories(values: pd.Series) -> pd.Categorical:
    """Levels from the commonest down, so that what they are called changes no estimate."""
    codes, levels = merged_levels(values)
    if len(levels) > max(20, len(values) / 2) or len(levels) > max(100, len(values) / 10):
        raise DataError(
            f"Column {values.name!r} has {len(levels):,} different values in {len(values):,} rows: "
            "it looks like an id, not a categorical covariate. Leave it out, or pass it as "
            "cluster. For its fixed effects in an audit, pass it as absorb."
        )
    order = np.argsort(-np.bincount(codes), kind="stable")
    return pd.Categorical.from_codes(np.argsort(order)[codes], [str(levels[i]) for i in order])


def sampling_weights(values: pd.Series) -> Array:
    """Non-negative weights, scaled to a mean of one."""
    weights = numbers(values)
    for bad, what in ((np.isnan(weights), "missing"), (weights < 0, "negative")):
        if bad.any():
            raise DataError(
                f"The weights {values.name!r} are {what} in {bad.sum():,} rows (first: row "
                f"{values.index[bad][0]}). Give every row a weight of zero or more."
            )
    if not weights.any():
        raise DataError(f"The weights {values.name!r} are all zero.")
    weights = weights / weights.max()
    return np.asarray(weights / weights.mean())


def spelling_notes(values: pd.Series) -> Diagnostics:
    """Of a column that was read as categories."""
    merges = [f"{listing(others, 3)} as {level!r}" for level, others in _merge(values)[2].items()]
    if len(merges) > 4:
        merges[4:] = [f"and likewise for {len(merges) - 4} more"]
    how = "spells a level in several ways, which were merged: {merges}"
    return _read_as(values, how, merges="; ".join(merges)) if merges else ()


def number_notes(values: pd.Series) -> Diagnostics:
    """Of a column that was read by ``numbers`` or ``binary``."""
    return _read(values).notes


def measure_notes(values: pd.Series) -> Diagnostics:
    """Of a column that was read by ``measure``, ``number_or_pair`` or ``predictor``."""
    read = _read(values)
    if read.unread:
        return membership_notes(values, ordered_levels(values)[1][0])
    signs = _read_as(values, "is coded -1/1 and was read as 0/1") if _is_signs(read.values) else ()
    return read.notes + signs


def membership_notes(values: pd.Series, untreated: Any) -> Diagnostics:
    if untreated is None:
        return number_notes(values)
    _, (zero, *ones) = classes(values, untreated)
    how = "is coded 1 for {one} and 0 for {zero}"
    return spelling_notes(values) + (_read_as(values, how, one=ones[0], zero=zero) if ones else ())


def covariate_notes(
    values: pd.Series, coded: Array | pd.Categorical, *, in_formula: bool = True
) -> Diagnostics:
    """Of a column that ``covariate`` read as numbers or categories, and could be the other."""
    if not isinstance(coded, pd.Categorical):
        plain = pd.api.types.is_numeric_dtype(values) and not labels_of(values)
        if plain or len(set(coded)) <= 2:
            return number_notes(values)
        other = "; C({column}) gives categories" if in_formula else ""
        return number_notes(values) + _read_as(values, "is fitted as a number" + other)
    numeric = has_numbers(values)
    numbered = np.mean([bool(re.search(r"\d", level)) for level in coded.categories]) > 0.5
    if len(coded.categories) <= 2 or not (numeric or numbered):
        return spelling_notes(values)
    other = "; I({column}) gives its numbers" if in_formula and numeric else ""
    how = "is fitted as {count} categories" + other
    return spelling_notes(values) + _read_as(values, how, count=len(coded.categories))


def as_number(value: Any) -> float:
    """A number, a boolean or yes/no text as a float; NaN for anything else."""
    if isinstance(value, str):
        word = value.strip().casefold()
        if word in WORDS:
            return WORDS[word]
        if "_" in word:  # Python would read 1_2 as twelve
            return np.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def spelt_out(levels: list[Any]) -> list[Any]:
    """Y and N, or T and F, as words, in a column that holds nothing else: F may mean female."""
    for initials in _INITIALS:
        if all(fold(level) in ("", *initials, *initials.values()) for level in levels):
            return [initials.get(fold(level), level) for level in levels]
    return levels


def merged_levels(values: pd.Series) -> tuple[Array, list[Any]]:
    """Codes in order of first appearance (-1 for missing), and each level's commonest spelling."""
    return _merge(values)[:2]


def _merge(values: pd.Series) -> tuple[Array, list[Any], dict[Any, list[Any]]]:
    """Also the other spellings of each level that has any."""
    codes, raw = factorize(values)
    spellings: dict[str, list[int]] = {}
    for i, level in enumerate(spelt_out(raw)):
        if key := fold(_tidy(level)):
            spellings.setdefault(key, []).append(i)
    if len(spellings) == len(raw):
        return codes, raw, {}
    counts = np.bincount(codes[codes >= 0])
    recoded = np.full(len(raw) + 1, -1)
    levels = []
    respelt = {}
    for code, members in enumerate(spellings.values()):
        members.sort(key=lambda i: (-counts[i], str(raw[i])))
        recoded[members] = code
        levels.append(raw[members[0]])
        if len(members) > 1:
            respelt[levels[-1]] = [raw[i] for i in members[1:]]
    return recoded[codes], levels, respelt


def ordered_levels(values: pd.Series) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and the levels present, in categorical or else sorted order."""
    codes, raw, respelt = _merge(values)
    found = [_tidy(level) for level in raw]
    if isinstance(values.dtype, pd.CategoricalDtype):
        rank = [_tidy(level) for level in values.cat.categories.tolist()]
        levels = sorted(found, key=rank.index)
    elif all_numbers(found):
        levels = sorted(found, key=as_number)
    else:  # which spelling is the commonest must not decide the direction of a gap
        levels = sorted(found, key=fold if respelt else str)
    position = {level: i for i, level in enumerate(levels)}
    codes = np.array([*map(position.get, found), -1])[codes]
    labels = labels_of(values) if pd.api.types.is_numeric_dtype(values) else {}
    return codes, [labels.get(level, level) for level in levels]


def named_level(level: Any, column: Any) -> str:
    """A level for a sentence or a label. A number or a yes would not say what it is of."""
    return str(level) if np.isnan(as_number(level)) else f"{column}={level}"


def all_numbers(levels: list[Any]) -> bool:
    return not np.isnan([as_number(level) for level in levels]).any()


def _tidy(level: Any) -> Any:
    if isinstance(level, str):
        word = level.strip().casefold()
        return word if word in WORDS else unicodedata.normalize("NFC", level)
    return int(level) if isinstance(level, float) and level.is_integer() else level


def find_level(wanted: Any, levels: list[Any], name: str, values: pd.Series | None = None) -> int:
    """The position of a level, given as text, in any case, or by its number in ``values``' file."""
    labels = {} if values is None else labels_of(values)
    is_word = isinstance(wanted, bool) or fold(wanted) in WORDS
    label = None if is_word else labels.get(str(wanted), labels.get(as_number(wanted)))
    for same in (
        lambda level: str(level) == str(_tidy(wanted)),
        lambda level: fold(level) == fold(wanted),
        lambda level: label is not None and fold(level) == fold(label),
        lambda level: as_number(level) == as_number(wanted),
    ):
        for i, level in enumerate(levels):
            if same(level):
                return i
    raise DataError(
        f"Column {name!r} has no level {wanted!r}; its levels are {listing(levels)}."
        + suggestion(str(wanted), map(str, levels))
    )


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
