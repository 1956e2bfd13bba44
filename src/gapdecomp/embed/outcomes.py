"""The table that ``gapdecomp zero-shot`` writes."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.embed.prompts import Prompter
from gapdecomp.embed.scores import concept_scores, zero_shot
from gapdecomp.errors import DataError, DroppedRowsWarning
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.frames import column
from gapdecomp.inputs.groups import find_level, ordered_levels
from gapdecomp.inputs.vectors import Embeddings, id_text


def outcome_table(
    embeddings: Embeddings,
    data: pd.DataFrame | None,
    *,
    prompts: dict[str, list[str]],
    concepts: dict[str, list[str]],
    truth: str | None,
    id: str,
    model: str | None,
) -> pd.DataFrame:
    """The user's rows that have a vector, with predictions, ``correct`` and concept scores."""
    if data is None:
        if truth is not None:
            raise DataError("--truth names a column, so give the TABLE that has it.")
        data = pd.DataFrame({id: embeddings.ids})
    ids = id_text(column(data, id))
    found = pd.Index(ids).isin(embeddings.ids)
    if not found.any():
        embeddings.positions(ids)  # raises, showing both kinds of id
    data = data[found].reset_index(drop=True)
    expected = None if truth is None else _true_labels(column(data, truth), list(prompts))

    encoder = Prompter(embeddings, model).encoder
    parts = [zero_shot(embeddings, prompts, encoder=encoder)]
    if concepts:
        parts.append(concept_scores(embeddings, concepts, remove=prompts, encoder=encoder))
    added = pd.concat(parts, axis=1).iloc[embeddings.positions(ids[found])].reset_index(drop=True)
    if expected is not None:
        correct = (added["prediction"] == expected).astype("Int8").mask(expected.isna())
        added.insert(0, "correct", correct, allow_duplicates=True)
    table = pd.concat([data, added], axis=1)
    if table.columns.has_duplicates:
        raise DataError(
            f"The column(s) {listing(table.columns[table.columns.duplicated()])} would appear "
            "twice. Rename them."
        )
    if not found.all():
        message = (
            f"Left out {(~found).sum():,} of {len(ids):,} rows that have no vector "
            f"({listing(ids[~found], 3)})."
        )
        warnings.warn(message, DroppedRowsWarning, stacklevel=2)
    return table


def _true_labels(values: pd.Series, labels: list[str]) -> pd.Series:
    """Each row's true label, spelt as among the prompts."""
    codes, levels = ordered_levels(values)
    spelt: list[Any] = []
    for level in levels:
        try:
            spelt.append(labels[find_level(level, labels, "prompts")])
        except DataError:
            raise DataError(
                f"Column {values.name!r} has the value {level!r}, which no prompt predicts; the "
                f"prompts' labels are {listing(labels)}. Name each prompt after a value of that "
                "column."
            ) from None
    return pd.Series(np.array([*spelt, None], dtype=object)[codes])
