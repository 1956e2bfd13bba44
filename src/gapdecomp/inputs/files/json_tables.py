"""A table as JSON Lines, or in any layout of pandas' ``to_json`` that has column names."""

from __future__ import annotations

import json
from typing import Any

import pandas as pd

from gapdecomp.errors import DataError
from gapdecomp.inputs.files import cells


def read(text: str, hints: cells.Hints) -> pd.DataFrame:
    try:
        records = _records(json.loads(text))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise DataError(f"it is not valid JSON: {error}.") from None
        records = [_line(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not all(isinstance(record, dict) for record in records):
        raise DataError("each JSON record must be an object, with one key per column.")
    names = list(dict.fromkeys(key for record in records for key in record))
    cells.check_shape(len(records), len(names))
    columns = [[record.get(name) for record in records] for name in names]
    return cells.typed_values(list(map(str, names)), columns, hints) if names else pd.DataFrame()


def _line(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        raise DataError(f"line {number} is not one JSON object ({error}).") from None


def _records(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    kinds = {type(value) for value in document.values()}
    if set(document) == {"schema", "data"}:
        return list(document["data"])
    if set(document) - {"index"} == {"columns", "data"}:
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    if kinds == {list}:
        return [dict(zip(document, r, strict=True)) for r in zip(*document.values(), strict=True)]
    if kinds != {dict}:
        return [document]
    # By column or by row: rows are numbered, or else they outnumber the columns.
    inner = list(dict.fromkeys(key for part in document.values() for key in part))
    if (_numbered(document), len(document)) <= (_numbered(inner), len(inner)):
        cells.check_shape(len(inner), len(document))
        document = {key: {name: part.get(key) for name, part in document.items()} for key in inner}
    if _numbered(document):
        return list(document.values())
    return [{"index": key, **row} for key, row in document.items()]


def _numbered(keys: Any) -> bool:
    return all(key.isdigit() for key in keys)
