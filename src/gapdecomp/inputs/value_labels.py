"""Stata's and SPSS's value labels: words for a column's numbers."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.inputs.frames import fold

# Each column's labels, as JSON text: pandas copies ``attrs`` deeply at every step.
_LABELS = "gapdecomp.value_labels"


def with_labels(frame: pd.DataFrame, by_column: Mapping[str, Mapping[Any, str]]) -> pd.DataFrame:
    """A column whose every value has a label becomes a categorical. Any other keeps its numbers."""
    recorded = {}
    for name, known in by_column.items():
        present = sorted(frame[name].dropna().unique().tolist())
        labels = _distinct({code: known[code] for code in present if known.get(code, "").strip()})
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


def _distinct(labels: dict[Any, str]) -> dict[Any, str]:
    """Two codes with one label stay two levels."""
    uses = Counter(map(fold, labels.values()))
    return {
        code: label if uses[fold(label)] == 1 else f"{label} ({_plain(code)})"
        for code, label in labels.items()
    }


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
