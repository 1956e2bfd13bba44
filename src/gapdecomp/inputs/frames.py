"""Data frames at the entrance: conversion, column look-up and missing values."""

from __future__ import annotations

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.arguments import listing, suggestion

# The table reader files an ambiguous column's message here. It is raised only if that column is
# used, so a stray value in an unrelated column does not block an analysis.
PROBLEMS = "gapdecomp.problems"
# The names of a frame's columns that were computed from the images.
READ_OFF_IMAGE = "gapdecomp.read_off_image"


def is_frame(value: Any) -> bool:
    return hasattr(value, "columns") or hasattr(value, "collect_schema")


def as_frame(data: Any, name: str = "data") -> pd.DataFrame:
    """A pandas view of a pandas, polars or pyarrow table, with text column labels."""
    if not isinstance(data, pd.DataFrame):
        import narwhals

        try:
            table = narwhals.from_native(data)
        except TypeError:
            raise DataError(
                f"{name} must be a pandas, polars or pyarrow table, not {type(data).__name__}."
            ) from None
        data = (table.collect() if hasattr(table, "collect") else table).to_pandas()
    if len(data) == 0:
        raise DataError(f"{name} has no rows.")
    if not all(isinstance(label, str) for label in data.columns):
        data = data.set_axis([str(label) for label in data.columns], axis=1)
    return data


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """A column by name; a named index serves as one."""
    name = str(name)
    if name not in frame.columns:
        if name in frame.index.names:
            return pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)
        hint = suggestion(name, frame.columns) or f" The columns are {listing(frame.columns, 12)}."
        raise DataError(f"There is no column {name[:200]!r}.{hint}")
    if problem := frame.attrs.get(PROBLEMS, {}).get(name):
        raise DataError(problem)
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"{values.shape[1]} columns are named {name!r}. Rename all but one.")
    return values


def check_aligned(value: Any, frame: pd.DataFrame, name: str) -> None:
    """Refuse something that cannot be matched to ``frame`` row by row."""
    if len(value) != len(frame):
        raise DataError(
            f"The length of {name} is {len(value):,} rows, but the data has {len(frame):,}."
            + _join_hint(value)
        )
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(frame.index):
        raise DataError(
            f"The index of {name} differs from the data's, so their rows may not correspond. "
            "Reindex it to match, or pass .to_numpy() to match by position." + _join_hint(value)
        )


def _join_hint(value: Any) -> str:
    key = value.index.name if isinstance(value, pd.DataFrame) else None
    return (
        f" To match by {key!r}, use data.join(..., on={key!r}) and name the columns." if key else ""
    )


def per_row(frame: pd.DataFrame, value: Any, name: str) -> pd.Series:
    """An argument that is either a column's name or one value per row."""
    if isinstance(value, str):
        return column(frame, value)
    if np.ndim(value) != 1:
        raise DataError(f"{name} must be a column name or one value per row.")
    check_aligned(value, frame, name)
    if isinstance(value, pd.Series):
        return value.rename(str(value.name or name))
    return pd.Series(np.asarray(value), index=frame.index, name=name)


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
