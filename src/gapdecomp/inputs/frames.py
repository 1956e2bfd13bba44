"""Data frames at the entrance: conversion, column look-up, missing values and value labels."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, listing, quoted, suggestion

# The table reader files an ambiguous column's message here. It is raised only if that column is
# used, so a stray value in an unrelated column does not block an analysis.
PROBLEMS = "gapdecomp.problems"
# The names of a frame's columns that were computed from the images.
READ_OFF_IMAGE = "gapdecomp.read_off_image"
# Each column's labels, as JSON text: pandas copies ``attrs`` deeply at every step.
_LABELS = "gapdecomp.value_labels"
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u2060\ufeff]")


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "collect_schema")


def as_frame(data: Any, name: str = "data") -> pd.DataFrame:
    """A pandas view of a pandas, polars or pyarrow table, with text labels and no copies."""
    data = to_pandas(data, name)
    if len(data) == 0:
        raise DataError(f"{name} has no rows.")
    if not all(isinstance(label, str) for label in data.columns):
        data = data.set_axis([str(label) for label in data.columns], axis=1)
    if data.columns.is_unique:
        return data
    labels, copies = list(data.columns), data.columns.duplicated()
    for j in np.flatnonzero(copies):
        copies[j] = data.iloc[:, j].equals(data.iloc[:, labels.index(labels[j])])
    return data.loc[:, ~copies]


def to_pandas(data: Any, name: str) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(getattr(data, "features", None), Mapping) and hasattr(data, "to_pandas"):
        return _from_dataset(data)
    import narwhals

    try:
        table = narwhals.from_native(data)
    except TypeError:
        several = isinstance(data, list | tuple | Mapping)
        remedy = " Of several, such as a DatasetDict's, give one or use gapdecomp.join." * several
        raise DataError(f"{name} must be one table, not {type(data).__name__}.{remedy}") from None
    return from_arrow((table.collect() if hasattr(table, "collect") else table).to_arrow())


def _from_dataset(data: Any) -> pd.DataFrame:
    """A Hugging Face ``Dataset``, with its classes' names and without its images."""
    data = data.flatten() if hasattr(data, "flatten") else data  # a streamed one cannot
    kinds = {name: getattr(kind, "feature", kind) for name, kind in data.features.items()}
    kinds = {name: kind for name, kind in kinds.items() if not hasattr(kind, "decode")}
    frame: pd.DataFrame = data.select_columns(list(kinds)).to_pandas()
    classes = {k: dict(enumerate(own.names)) for k, own in kinds.items() if hasattr(own, "names")}
    for name, names in list(classes.items()):  # a code below 0 is its mark for no label
        if hasattr(data.features[name], "feature"):
            frame[name] = [c if c is None else [names[k] for k in c if k >= 0] for c in frame[name]]
            del classes[name]
        else:
            frame[name] = frame[name].where(frame[name] >= 0)
    return with_labels(frame, classes)


def from_arrow(table: Any) -> pd.DataFrame:
    """Categories that nobody put in order follow the rows', so they are sorted as text would be."""
    import pyarrow as pa

    declared = {b"pandas", b"r"} & set(table.schema.metadata or {})
    loose = []
    for i, field in enumerate(table.schema):
        if not pa.types.is_dictionary(field.type):
            continue
        is_enum = any(key.startswith(b"_PL_ENUM") for key in field.metadata or {})
        if not (declared or is_enum or field.type.ordered):
            loose.append(field.name)
        if pa.types.is_unsigned_integer(field.type.index_type):  # which old pyarrow cannot convert
            signed = pa.dictionary(pa.int64(), field.type.value_type, field.type.ordered)
            table = table.set_column(i, field.name, table.column(i).cast(signed))
    frame = table.to_pandas()
    for label in loose:
        levels = frame[label].cat.categories
        numbers = pd.to_numeric(levels, errors="coerce")
        order = np.argsort(levels if numbers.hasnans else numbers)
        frame[label] = frame[label].cat.reorder_categories(levels[order])
    return frame


def with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """The named levels of the index as the first columns, and rows numbered from 0."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(named) if named else frame).reset_index(drop=True)


def merged_attrs(parts: Collection[pd.DataFrame]) -> dict[str, Any]:
    """What several frames record about their columns."""
    merged: dict[str, Any] = {PROBLEMS: {}, _LABELS: {}, READ_OFF_IMAGE: []}
    for part in parts:
        merged[READ_OFF_IMAGE] += part.attrs.get(READ_OFF_IMAGE, [])
        for key in (PROBLEMS, _LABELS):
            merged[key] = part.attrs.get(key, {}) | merged[key]
    return merged


def fold(value: Any) -> str:
    """Text without what a stray spelling changes: case, spaces, width, accents' form, a period."""
    text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(value)))
    text = " ".join(text.split()).casefold()
    return text.rstrip(" .,;\N{IDEOGRAPHIC FULL STOP}") or text


def resolve(name: str, columns: Collection[Any]) -> str:
    """The table's spelling of a name that was typed in another case, if just one column fits."""
    if name in columns:
        return name
    folded = fold(name)
    alike = {label for label in columns if label is not None and fold(label) == folded}
    return str(alike.pop()) if len(alike) == 1 else name


def has_column(frame: pd.DataFrame, name: str) -> bool:
    return resolve(name, frame.columns) in frame.columns


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column by name; a named index serves as one."""
    name = str(name)
    if name not in frame.columns:
        name = resolve(name, [*frame.columns, *frame.index.names])
    if name not in frame.columns:
        if name in frame.index.names:
            return pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)
        raise DataError(f"There is no column {quoted(name)}.{column_hint(name, frame)}")
    if problem := frame.attrs.get(PROBLEMS, {}).get(name):
        raise DataError(problem)
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        count = values.shape[1]
        raise DataError(f"{count} columns are named {name!r}, and they differ. Rename all but one.")
    return values


def column_hint(name: str, frame: pd.DataFrame) -> str:
    if frame.shape[1] == 1 and fold(name) in fold(frame.columns[0]):
        return (
            f" The one column is {quoted(frame.columns[0])}. If the file has several, give the "
            "character between them with --sep (sep= in Python)."
        )
    if fold(name) in map(fold, frame.head(1).to_numpy().ravel()):
        return " The first row holds that name. Give its line with --header (header= in Python)."
    return suggestion(name, frame.columns) or f" The columns are {listing(frame.columns, 12)}."


def as_array(values: Any) -> Array:
    """A NumPy array, from a tensor too: wherever it is, and whether or not it has gradients."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:  # NumPy has no bfloat16
            values = values.float()
    return np.asarray(values)


def check_aligned(value: Any, frame: pd.DataFrame, name: str) -> None:
    """Refuse something that cannot be matched to ``frame`` row by row."""
    key = value.index.name if isinstance(value, pd.DataFrame) else None
    hint = f" To match by {key!r}, use gapdecomp.join and name the columns." * bool(key)
    if len(value) != len(frame):
        raise DataError(
            f"The length of {name} is {len(value):,} rows, but the data has {len(frame):,}.{hint}"
        )
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(frame.index):
        raise DataError(
            f"The index of {name} differs from the data's, so their rows may not correspond. "
            f"Reindex it to match, or pass .to_numpy() to match by position.{hint}"
        )


def per_row(frame: pd.DataFrame, value: Any, name: str) -> pd.Series:
    """An argument that is either a column's name or one value per row."""
    if isinstance(value, str):
        return column(frame, value)
    if not isinstance(value, pd.Series | pd.Categorical):
        value = as_array(value)
    if np.ndim(value) != 1:
        raise DataError(f"{name} must be a column name or one value per row.")
    check_aligned(value, frame, name)
    if isinstance(value, pd.Series):
        return value.rename(str(value.name or name))
    return pd.Series(value, index=frame.index, name=name)


def is_missing(values: pd.Series) -> Array:
    """Missing values, blank text included."""
    if pd.api.types.is_float_dtype(values):
        return np.isnan(values.to_numpy(dtype=float, na_value=np.nan))
    if pd.api.types.is_numeric_dtype(values):
        return np.asarray(values.isna())
    codes, levels = factorize(values)
    return np.array([isinstance(v, str) and not v.strip() for v in levels] + [True])[codes]


def factorize(values: pd.Series) -> tuple[Array, list[Any]]:
    """Codes in order of first appearance (-1 for missing), and the values they stand for."""
    try:
        codes, levels = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {values.name!r} holds lists or other containers; it needs one value per row."
        ) from None
    found = levels.tolist()
    if any(isinstance(v, str) and not v.isascii() for v in found):  # é has two encodings
        spelt = [unicodedata.normalize("NFC", v) if isinstance(v, str) else v for v in found]
        position = {level: i for i, level in enumerate(dict.fromkeys(spelt))}
        return np.array([*map(position.get, spelt), -1])[codes], list(position)
    return codes, found


def with_labels(frame: pd.DataFrame, by_column: Mapping[str, Mapping[Any, str]]) -> pd.DataFrame:
    """A column whose every value has a label becomes a categorical. Any other keeps its numbers."""
    recorded = {}
    for name, known in by_column.items():
        present = sorted(frame[name].dropna().unique().tolist())
        labels = {code: known[code] for code in present if known.get(code, "").strip()}
        uses = Counter(map(fold, labels.values()))  # two codes with one label stay two levels
        labels |= {k: f"{v} ({_plain(k)})" for k, v in labels.items() if uses[fold(v)] > 1}
        if not labels:
            continue
        if frame[name].dtype.kind not in "mM":
            recorded[name] = json.dumps(list(labels.items()))
        if len(labels) == len(present):
            coded = pd.Categorical(frame[name], present, ordered=True)
            frame[name] = coded.rename_categories(list(labels.values()))
    if recorded:
        frame = frame.copy(deep=False)  # pandas 2 has cached these columns, without the attrs
        frame.attrs[_LABELS] = recorded
    return frame


def _plain(code: Any) -> str:
    return np.format_float_positional(code, trim="-") if isinstance(code, float) else str(code)


def labels_of(values: pd.Series) -> dict[Any, str]:
    """The label of each code that had one in the file."""
    return dict(json.loads(values.attrs.get(_LABELS, {}).get(values.name, "[]")))


def codes_of(values: pd.Series) -> dict[str, Any]:
    """The code of each label, which is folded."""
    return {fold(label): code for code, label in labels_of(values).items()}


def describe(labels: Mapping[float, str], most: int = 6) -> str:
    pairs = [f"{_plain(code)} = {label}" for code, label in labels.items()]
    return ", ".join(pairs if len(pairs) <= most else [*pairs[: most - 2], "...", *pairs[-2:]])
