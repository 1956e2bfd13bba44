"""The table that ``gapdecomp zero-shot`` writes."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.embed.prompts import Prompter
from gapdecomp.embed.scores import concept_scores, zero_shot
from gapdecomp.errors import DataError, DroppedRowsWarning, listing
from gapdecomp.inputs.coding import find_level, ordered_levels, spelt_out
from gapdecomp.inputs.frames import codes_of, column, fold
from gapdecomp.inputs.ids import find, unmatched
from gapdecomp.inputs.vectors import BY_POSITION, PATH_IDS, Embeddings, vector_rows


def outcome_table(
    embeddings: Embeddings,
    data: pd.DataFrame | None,
    *,
    prompts: dict[str, list[str]],
    concepts: dict[str, list[str]],
    truth: str | None,
    id: str,
    model: str | None,
    combine: str = "mean",
) -> pd.DataFrame:
    """The user's rows that have a vector, with predictions, ``correct`` and concept scores."""
    if data is None:
        if truth is not None:
            raise DataError("--truth names a column, so give the TABLE that has it.")
        data = pd.DataFrame({id: embeddings.ids})
    at, left_out = _vector_rows(embeddings, data, id)
    data = data[at >= 0].reset_index(drop=True)
    expected = None if truth is None else _true_labels(column(data, truth), list(prompts))

    encoder = Prompter(embeddings, model).encoder
    parts = [zero_shot(embeddings, prompts, combine=combine, encoder=encoder)]
    if concepts:
        parts.append(concept_scores(embeddings, concepts, remove=prompts, encoder=encoder))
    added = pd.concat(parts, axis=1).iloc[at[at >= 0]].reset_index(drop=True)
    if expected is not None:
        correct = (
            (added["prediction"].astype(object) == expected).astype("Int8").mask(expected.isna())
        )
        added.insert(0, "correct", correct, allow_duplicates=True)
    table = pd.concat([data, added], axis=1)
    if table.columns.has_duplicates:
        raise DataError(
            f"The column(s) {listing(table.columns[table.columns.duplicated()])} would appear "
            "twice. Rename them."
        )
    if left_out:
        warnings.warn(left_out, DroppedRowsWarning, stacklevel=2)
    return table


def _vector_rows(embeddings: Embeddings, data: pd.DataFrame, id: str) -> tuple[Array, str]:
    """Each row's vector, or -1, and what to say of the rows that have none."""
    if embeddings.info.get(BY_POSITION):
        return vector_rows(embeddings, data, np.arange(len(data)), id), ""
    ids = column(data, id)
    known = pd.Index(embeddings.ids, dtype=object)
    at = find(ids, known, paths=PATH_IDS in embeddings.info)
    if (at < 0).all():
        embeddings.positions(ids)  # raises, showing both kinds of id
    if (at >= 0).all():
        return at, ""
    count = f"{(at < 0).sum():,} of {len(at):,}"
    return at, f"Left out {count} rows that have no vector: {unmatched(ids, at, known)}."


def _true_labels(values: pd.Series, labels: list[str]) -> pd.Series:
    """Each row's true label, spelt as among the prompts."""
    codes, levels = ordered_levels(values)
    numbers = codes_of(values)
    by_code = [numbers.get(fold(level), level) for level in levels]
    readings = [
        [_label(name, labels) for name in names] for names in (levels, spelt_out(levels), by_code)
    ]
    spelt = min(readings, key=lambda found: found.count(None))  # one reading for every level
    if None in spelt:
        raise DataError(
            f"Column {values.name!r} has the value {levels[spelt.index(None)]!r}, which no prompt "
            f"predicts; the prompts' labels are {listing(labels)}. Name each prompt after a value "
            "of that column."
        )
    return pd.Series(np.array([*spelt, None], dtype=object)[codes])


def _label(name: Any, labels: list[str]) -> str | None:
    with suppress(DataError):
        return labels[find_level(name, labels, "prompts")]
    return None
