"""Reading one column: as numbers, as 0/1, as weights, or as categories with ordered levels.

Analyses read columns only through this module, so none can read one differently. Where a column
could have been read another way, the ``*_notes`` functions say which way it was.
"""

import re
import unicodedata
from collections import Counter
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, note
from gapdecomp.errors import DataError, listing, suggestion
from gapdecomp.inputs.frames import codes_of, describe, factorize, fold, labels_of

Coded: TypeAlias = Array | pd.Categorical
WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
YES_NO = (*WORDS, "y", "n", "t", "f")
_INITIALS = ({"y": "yes", "n": "no"}, {"t": "true", "f": "false"})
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
_RANKS = ("st", "nd", "rd", "th")
_NUMERIC = re.compile(  # also as money, and as Python prints a tensor or a list
    r"[-+$€£]?\s?[\d.,' ]*\d([eE][-+]?\d+)?\s?[%€]?"
    r"|([\w.]*\(|\[)\[?[-+]?[\d.]+(e[-+]?\d+)?\]?(, \w+=.*)?[)\]]"
)


def _read(values: pd.Series) -> tuple[Array, list[Any], Diagnostics]:
    """Each row's number, the levels that are none, and notes. Labels stand for their codes."""
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values):
        out = values.to_numpy(dtype=float, na_value=np.nan)
        labels = {code: text for code, text in labels_of(values).items() if code in out}
        how = "is read as numbers, with {labels}. If a label means no value, make it missing"
        return out, [], _read_as(values, how, labels=describe(labels)) if labels else ()
    codes, levels = factorize(values)
    read = [as_number(level) for level in spelt_out(levels)]
    unread = [v for v, number in zip(levels, read, strict=True) if np.isnan(number) and fold(v)]
    coded = {label: code for label, code in codes_of(values).items() if not isinstance(code, str)}
    labelled = all(fold(level) in coded for level in levels)
    how = ""
    # With 1 = yes and 2 = no, the codes would run against the words, and turn a sign.
    if labelled and unread and not coded.get("yes", np.inf) < coded.get("no", -np.inf):
        read, unread = [coded[fold(level)] for level in levels], []
        how = "is read by its codes: {labels}"
    elif labelled and read != [coded[fold(level)] for level in levels]:
        how = "is read by its labels, not its codes: {labels}"
    elif isinstance(values.dtype, pd.CategoricalDtype) and not is_binary(np.array(read)):
        how = "is categorical, but is read as numbers"
    out = np.array([*read, np.nan], dtype=float)[codes]
    if unread or not how:
        return out, unread, ()
    labels = dict(sorted(zip(read, map(str, levels), strict=True)))
    return out, unread, _read_as(values, how, labels=describe(labels))


def _read_as(column: pd.Series, how: str, **values: Any) -> Diagnostics:
    return (note(COLUMN_READ, f"Column {{column!r}} {how}.", column=column.name, **values),)


def has_numbers(values: pd.Series) -> bool:
    return not _read(values)[1]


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
    each = f"If each value is a class of its own, write C({values.name}) in decompose's formula."
    if untreated is None:
        remedy = "If it has two, name the one for no class with --untreated (untreated= in Python)."
        return binary(values, f"{remedy} {each}")
    codes, levels = classes(values, untreated)
    if len(levels) > 2:
        raise DataError(
            f"The class {values.name!r} has {len(levels):,} levels ({listing(levels)}), and can "
            f"have only two here. Merge the others into one. {each}"
        )
    return np.where(codes < 0, np.nan, codes)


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
        _refuse_quantities(values.name, codes, levels)
    return len(read) < 2


def classes(values: pd.Series, untreated: Any) -> tuple[Array, list[Any]]:
    """Codes (-1 for missing) and levels, in order but for the ``untreated`` one, which is first."""
    codes, levels = ordered_levels(values)
    if untreated is None:
        return codes, levels
    zero = find_level(untreated, levels, str(values.name), values)
    order = [zero, *(k for k in range(len(levels)) if k != zero)]
    return np.r_[np.argsort(order), -1][codes], [levels[k] for k in order]


def first_of_two_words(values: pd.Series, *, as_predictor: bool) -> Any:
    """The level that stands for 0, or None. Three categories are no predictor: steps may differ."""
    categorical = is_categorical(values) if as_predictor else False
    levels = ordered_levels(values)[1] if categorical or not has_numbers(values) else []
    ranks = all_numbers(levels) and getattr(values.dtype, "ordered", False)
    if categorical and len(levels) > 2 and not ranks:
        raise DataError(
            f"The predictor {values.name!r} has {len(levels):,} categories ({listing(levels)}). "
            "Name the two to compare with focal and reference, or give a column of numbers."
        )
    words = [level for level in levels if np.isnan(as_number(level))]
    return levels[0] if len(words) == len(levels) == 2 else None


def is_categorical(values: pd.Series) -> bool:
    """Whether a column holds categories. Quantities that cannot be read as numbers are refused."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.is_numeric_dtype(values):
        return False
    codes, levels = merged_levels(values)
    if values.dtype.kind not in "mM" and all_numbers(levels):
        return False
    _refuse_quantities(values.name, codes, levels)
    return True


def covariate(values: pd.Series) -> Coded:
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
    merges[4:] = [f"and likewise for {len(merges) - 4} more"] * (len(merges) > 4)
    how = "spells a level in several ways, which were merged: {merges}"
    return _read_as(values, how, merges="; ".join(merges)) if merges else ()


def number_notes(values: pd.Series) -> Diagnostics:
    """Of a column that was read by ``numbers`` or ``binary``."""
    return _read(values)[2]


def measure_notes(values: pd.Series) -> Diagnostics:
    out, _, notes = _read(values)
    return notes + _read_as(values, "is coded -1/1 and was read as 0/1") * _is_signs(out)


def membership_notes(values: pd.Series, untreated: Any) -> Diagnostics:
    if untreated is None:
        return number_notes(values)
    _, (zero, *ones) = classes(values, untreated)
    how = "is coded 1 for {one} and 0 for {zero}"
    return spelling_notes(values) + (_read_as(values, how, one=ones[0], zero=zero) if ones else ())


def covariate_notes(values: pd.Series, coded: Coded, *, in_formula: bool = True) -> Diagnostics:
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
    try:
        return np.nan if "_" in str(value) else float(value)  # Python would read 1_2 as twelve
    except (TypeError, ValueError, OverflowError):
        return WORDS.get(fold(value), np.nan)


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
    respelt = {}
    for code, members in enumerate(spellings.values()):
        members.sort(key=lambda i: (-counts[i], str(raw[i])))
        recoded[members] = code
        if len(members) > 1:
            respelt[raw[members[0]]] = [raw[i] for i in members[1:]]
    return recoded[codes], [raw[members[0]] for members in spellings.values()], respelt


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
        word = fold(level)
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


def _refuse_quantities(name: Any, codes: Array, levels: list[Any]) -> None:
    """Refuse text that is mostly dates, numbers with one unit, or numbers and a few words."""
    texts = [str(level).strip() for level in levels]
    shown = listing(texts, 2)
    unread = listing(text for text in texts if np.isnan(as_number(text)))
    units = [match[1] if (match := _MEASURED.fullmatch(text)) else "" for text in texts]
    unit, count = max(Counter(filter(None, units)).items(), key=itemgetter(1), default=("", 0))
    # A few values with another suffix, such as 1A and 2A, are as likely to be categories.
    is_unit = (count > 1 and _UNITS.fullmatch(unit.strip())) or (count > 10 and unit not in _RANKS)
    dates = [isinstance(v, pd.Timedelta) or _DATE.fullmatch(str(v).strip()) for v in levels]
    measured = [is_unit and own == unit for own in units]
    numeric = [_NUMERIC.fullmatch(text) for text in texts]
    faults = {
        f"holds dates or times ({shown}). Convert it to a number, such as days": dates,
        f"holds numbers with the unit {unit.strip()!r} ({shown}). Remove the unit": measured,
        f"looks numeric but has {unread}. Correct those values or leave them empty": numeric,
    }
    counts = np.bincount(codes[codes >= 0])
    for fault, flags in faults.items():
        if counts[np.array(flags, bool)].sum() > counts.sum() / 2:
            raise DataError(f"Column {name!r} {fault}; if it holds categories, write C({name}).")
