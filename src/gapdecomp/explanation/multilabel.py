"""Images that may have several labels: as a column for each, or as a list in one cell."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp.errors import GapDecompError
from gapdecomp.explanation.labels import UNLABELLED, for_each, is_pattern, key_of
from gapdecomp.inputs.frames import column, factorize

_WRAPPING = "[](){}'\" "
_LISTED = re.compile(r"\[.*\]")


def with_lists_as_text(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A cell that holds a list, as in Parquet or JSON, becomes what a CSV file would hold."""
    texts = {}
    for name in names:
        if name in frame.columns and column(frame, name).dtype.kind == "O":
            first = frame[name].dropna().head(1).tolist()
            if first and pd.api.types.is_list_like(first[0]):
                texts[name] = frame[name].map(_as_text, na_action="ignore")
    return frame.assign(**texts) if texts else frame


def _as_text(labels: Any) -> str:
    return f"[{'|'.join(map(str, labels))}]"


def _parts(cell: Any, separator: str) -> list[str]:
    return list(filter(None, (part.strip(_WRAPPING) for part in str(cell).split(separator))))


def _separator(cells: list[Any]) -> str:
    return next((mark for mark in "|;," if any(mark in str(cell) for cell in cells)), "|")


def holds_several(values: pd.Series) -> bool:
    """Whether the cells are lists of several lengths, or one joins labels that others have too.

    One of those must also stand alone: "black, male" and "tench, Tinca tinca" are single classes.
    """
    cells = [] if pd.api.types.is_numeric_dtype(values) else factorize(values)[1]
    separator = _separator(cells)
    split = [set(map(key_of, _parts(cell, separator))) for cell in cells]
    if all(_LISTED.fullmatch(str(cell)) for cell in cells) and len(set(map(len, split))) > 1:
        return True
    uses = Counter(key for own in split for key in own)
    alone = {key for own in split if len(own) == 1 for key in own}
    needed = all if separator == "," else any
    return any(len(own) > 1 and own & alone and needed(uses[k] > 1 for k in own) for own in split)


def labels_in(values: pd.Series, ignore: Sequence[Any] = ()) -> list[str]:
    cells = factorize(values)[1]
    separator = _separator(cells)
    spelt = {key_of(v): v for v in sorted({v for own in cells for v in _parts(own, separator)})}
    unwanted = {UNLABELLED, *map(key_of, ignore)}
    limits.check(len(spelt), limits.LABELS, f"Labels in {values.name!r}")
    return [label for key, label in spelt.items() if key not in unwanted]


def indicators(values: pd.Series, labels: Sequence[str]) -> dict[str, pd.Series]:
    """For each label, 1 where a cell lists it. An empty cell lists none."""
    codes, cells = factorize(values)
    separator = _separator(cells)
    listed = [*(set(map(key_of, _parts(cell, separator))) for cell in cells), set()]
    found = {}
    for label, key in zip(labels, map(key_of, labels), strict=True):
        flags = np.array(
            [UNLABELLED if UNLABELLED in own else key in own for own in listed], np.int8
        )
        found[label] = pd.Series(flags[codes], name=values.name)
    return found


def outputs(
    frame: pd.DataFrame, given: list[str], labels: Sequence[str], role: str
) -> dict[str, list[pd.Series]]:
    """Each model's predictions or scores, as a column for each label."""
    if all(is_pattern(name, frame) for name in given):
        return {own: [column(frame, n) for n in for_each(own, frame, labels)] for own in given}
    columns = [column(frame, name) for name in given]
    if role == "prediction" and all(_lists_labels(own, labels) for own in columns):
        return {str(own.name): list(indicators(own, labels).values()) for own in columns}
    if len(labels) == 1:
        return {str(own.name): [own] for own in columns}
    if len(given) != len(labels):
        raise GapDecompError(
            f"The truth has {len(labels)} labels, so {role} needs a column for each. Give a "
            "pattern such as 'p_{}', or hold one label against the rest with positive."
        )
    # Columns that are named after the labels need not be in their order.
    named = [
        min((own for own in columns if label in str(own.name)), key=_length, default=None)
        for label in labels
    ]
    matched = [own for own in named if own is not None]
    return {role: matched if len({own.name for own in matched}) == len(labels) else columns}


def _length(values: pd.Series) -> int:
    return len(str(values.name))


def _lists_labels(values: pd.Series, labels: Sequence[str]) -> bool:
    if pd.api.types.is_numeric_dtype(values):
        return False
    return not set(map(key_of, labels_in(values))).isdisjoint(map(key_of, labels))
