"""Zero-shot predictions, prompt contrasts and concept scores, and the table that joins them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from gapdecomp._typing import Array
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed.prompts import Prompter
from gapdecomp.errors import DataError, DroppedRowsWarning, ModelError, listing
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import find_level, ordered_levels, spelt_out
from gapdecomp.inputs.frames import READ_OFF_IMAGE, codes_of, column, fold
from gapdecomp.inputs.ids import find, unmatched
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import (
    BY_POSITION,
    PATH_IDS,
    Embeddings,
    project_out,
    unit_rows,
    vector_rows,
)

VECTOR = "vector"  # what a row is said to be missing
_STRIP = 8192
_ALIKE = 1 - 1e-5  # the cosine of one text with itself in another batch, even in half precision


def cosines(embeddings: Embeddings, directions: Array) -> Array:
    """Every image's cosine with each unit direction."""
    strips = (slice(start, start + _STRIP) for start in range(0, len(embeddings), _STRIP))
    return np.concatenate(
        [unit_rows(embeddings.vectors[s], embeddings.ids[s]) @ directions.T for s in strips]
    )


def _logits(prompter: Prompter, scores: Array) -> Array:
    info = prompter.encoder.info
    if info.get("logit_scale") is None:
        raise ModelError(
            f"{prompter.encoder.model} has no logit scale, so it gives no probabilities."
        )
    return np.asarray(info["logit_scale"] * scores + (info.get("logit_bias") or 0))


def _by_id(embeddings: Embeddings, columns: Any) -> pd.DataFrame:
    index = None if embeddings.info.get(BY_POSITION) else pd.Index(embeddings.ids, name="id")
    table = pd.DataFrame(columns, index=index)
    table.attrs[READ_OFF_IMAGE] = [str(name) for name in columns]
    if PATH_IDS in embeddings.info:
        table.attrs[PATH_IDS] = True
    return table


def zero_shot(
    embeddings: Embeddings,
    prompts: Mapping[Any, Any],
    *,
    combine: str = "mean",
    encoder: Any = None,
) -> pd.DataFrame:
    """Classify each image by its nearest label.

    Parameters
    ----------
    prompts : mapping of label to a text or a list of texts
    combine : {"mean", "max"}
        A label's prompts are averaged and renormalised, or each is a prototype of its own and the
        nearest gives the label's score. ``"max"`` favours a label that has more prompts.
    encoder : Encoder or model name, optional
        By default, the model that made the embeddings.

    Returns
    -------
    DataFrame indexed by id
        ``prediction``, then per label ``score_<label>`` (the cosine), ``logit_<label>`` (on the
        model's own scale and bias) and ``probability_<label>`` (the softmax over these labels).
        ``prediction`` has a nullable type: after a join, a photo with no vector compares as
        missing, not as wrong.

    Examples
    --------
    >>> import gapdecomp
    >>> vectors = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224").images("photos")
    >>> prompts = {"cooking": "a person cooking", "other": ["a person", "a landscape"]}
    >>> gapdecomp.embed.zero_shot(vectors, prompts).columns[:3].tolist()
    ['prediction', 'score_cooking', 'score_other']
    """
    arguments.choice(combine, "combine", ("mean", "max"))
    prompter = Prompter(embeddings, encoder)
    labels, directions = prompter.prototypes(prompts)
    if len(set(map(str, labels))) < max(2, len(labels)):
        raise DataError(
            "Zero-shot classification needs at least two labels, each with its own name."
        )
    owners = np.arange(len(labels))
    if combine == "max" and isinstance(prompts, Mapping):
        ensembles = [arguments.names(texts) for texts in prompts.values()]
        owners = np.repeat(owners, [len(texts) for texts in ensembles])
        directions = prompter([text for texts in ensembles for text in texts])
    check_distinct([labels[owner] for owner in owners], directions)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    scores = np.maximum.reduceat(cosines(embeddings, directions), starts, axis=1)
    logits = _logits(prompter, scores)
    columns = {"prediction": pd.Series(labels).convert_dtypes().array[scores.argmax(axis=1)]}
    kinds = {"score": scores, "logit": logits, "probability": softmax(logits, axis=1)}
    for kind, values in kinds.items():
        columns |= {f"{kind}_{label}": values[:, j] for j, label in enumerate(labels)}
    return _by_id(embeddings, columns)


def check_distinct(labels: list[Any], directions: Array) -> None:
    """Refuse two labels that share a unit direction. A label may own several."""
    for j, direction in enumerate(directions):
        for twin in np.flatnonzero(directions[:j] @ direction > _ALIKE):
            if labels[twin] != labels[j]:
                raise DataError(
                    f"The labels {labels[twin]!r} and {labels[j]!r} have the same prompts, or ones "
                    "that the model reads alike (it may ignore case, spacing, punctuation and the "
                    "end of a long text), so they cannot be told apart. Give each its own."
                )


def contrast(
    embeddings: Embeddings,
    pairs: Mapping[str, Any],
    *,
    scale: str = "logit",
    others: Any = (),
    encoder: Any = None,
) -> pd.DataFrame:
    """A frame by id, with a column for each pair of prompts: the difference of their scores.

    Parameters
    ----------
    pairs : mapping of name to a (positive, negative) pair of texts
    scale : {"logit", "cosine", "probability"}
        Probabilities are a softmax over the prompts of all the pairs and any ``others``, so they
        depend on that whole set.
    others : list of texts
    encoder : Encoder or model name, optional

    Examples
    --------
    >>> import gapdecomp
    >>> vectors = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224").images("photos")
    >>> pairs = {"cooking": ("a person cooking", "a person")}
    >>> gapdecomp.embed.contrast(vectors, pairs).shape
    (4, 1)
    """
    arguments.choice(scale, "scale", ("logit", "cosine", "probability"))
    paired = isinstance(pairs, Mapping) and all(len(pair) == 2 for pair in pairs.values())
    if not paired or any(isinstance(pair, str) for pair in pairs.values()):
        raise DataError("pairs must map each name to a (positive, negative) pair of prompts.")
    prompter = Prompter(embeddings, encoder)
    texts, directions = prompter.prototypes(
        [*(t for p in pairs.values() for t in p), *arguments.names(others)]
    )
    for pair in pairs.values():
        check_distinct(list(pair), directions[[texts.index(text) for text in pair]])
    values = cosines(embeddings, directions)
    if scale != "cosine":
        values = _logits(prompter, values)
    if scale == "probability":
        values = softmax(values, axis=1)
    columns = dict(zip(texts, values.T, strict=True))
    return _by_id(embeddings, {name: columns[a] - columns[b] for name, (a, b) in pairs.items()})


def concept_scores(
    embeddings: Embeddings, prompts: Any, *, remove: Any = None, encoder: Any = None
) -> pd.DataFrame:
    """Each image's cosine with a few context prompts, to serve as ``settings``.

    Parameters
    ----------
    prompts : list of texts, or mapping of name to a text or a list of texts
    remove : prompts in the same forms, or vectors, optional
        The class's prompts. Their span is projected out of every concept, which lessens, but does
        not end, what the scores reveal of the class.
    encoder : Encoder or model name, optional

    Returns
    -------
    DataFrame indexed by id, with a column per concept
        ``decompose`` joins it on ``data["id"]``, and reads its columns as settings.

    Examples
    --------
    >>> import gapdecomp
    >>> vectors = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224").images("photos")
    >>> places = {"outdoors": "a photo taken outdoors", "night": "a photo taken at night"}
    >>> gapdecomp.embed.concept_scores(vectors, places, remove="cooking").shape
    (4, 2)
    """
    prompter = Prompter(embeddings, encoder)
    names, directions = prompter.prototypes(prompts)
    if remove is not None:
        if isinstance(remove, np.ndarray):
            removed = np.atleast_2d(remove)
        else:
            _, removed = prompter.prototypes(remove)
        if removed.shape[1] != directions.shape[1]:
            raise DataError(
                f"remove has {removed.shape[1]} dimensions, and the prompts {directions.shape[1]}."
            )
        directions = project_out(directions, removed)
        if (gone := np.linalg.norm(directions, axis=1) < 1e-4).any():
            raise DataError(
                f"Nothing is left of the concept {names[int(gone.argmax())]!r} once the class is "
                "removed."
            )
    scores = cosines(embeddings, unit_rows(directions))
    return _by_id(embeddings, dict(zip(names, scores.T, strict=True)))


def without_vector(rows: Rows, embeddings: Any) -> Array:
    """Flag the rows whose id has no vector, such as a skipped image's. It refuses if all are so."""
    if not isinstance(embeddings, Embeddings) or embeddings.info.get(BY_POSITION):
        return np.zeros(len(rows), bool)
    ids, known = rows.column(rows.id), pd.Index(embeddings.ids, dtype=object)
    lacking = find(ids, known, paths=PATH_IDS in embeddings.info) < 0
    if lacking.all():
        embeddings.positions(ids)
    return np.asarray(lacking)


def with_vectors(rows: Rows, embeddings: Any) -> Rows:
    """The rows that have a vector. The others are dropped as any missing value is."""
    return rows.require([], [(VECTOR, without_vector(rows, embeddings))])


def outcome_table(
    embeddings: Embeddings,
    data: pd.DataFrame | None,
    *,
    prompts: dict[str, list[str]],
    concepts: dict[str, list[str]],
    truth: str | None,
    id: str,
    encoder: Any,
    combine: str = "mean",
) -> pd.DataFrame:
    """The user's rows that have a vector, with predictions, ``correct`` and concept scores."""
    if data is None:
        if truth is not None:
            raise DataError("--truth names a column, so give the TABLE that has it.")
        data = pd.DataFrame({id: embeddings.ids})
    if not embeddings.info.get(BY_POSITION):
        ids, known = column(data, id), pd.Index(embeddings.ids, dtype=object)
        at = find(ids, known, paths=PATH_IDS in embeddings.info)
        if 0 < (lost := int((at < 0).sum())) < len(data):
            wording = "Left out {lost:,} of {count:,} rows that have no vector: {which}."
            values = {"lost": lost, "count": len(data), "which": unmatched(ids, at, known)}
            issue([warning(DroppedRowsWarning, "rows_without_vector", wording, **values)])
            data = data[at >= 0]
    at = vector_rows(embeddings, data, np.arange(len(data)), id)
    expected = None if truth is None else _true_labels(column(data, truth), list(prompts))

    encoder = Prompter(embeddings, encoder).encoder
    scores = [zero_shot(embeddings, prompts, combine=combine, encoder=encoder)]
    if concepts:
        scores.append(concept_scores(embeddings, concepts, remove=prompts, encoder=encoder))
    added = pd.concat(scores, axis=1).iloc[at].reset_index(drop=True)
    if expected is not None:
        correct = (added["prediction"].astype(object) == expected).astype("Int8")
        added.insert(0, "correct", correct.mask(expected.isna()), allow_duplicates=True)
    table = pd.concat([data.reset_index(drop=True), added], axis=1)
    if len(twice := table.columns[table.columns.duplicated()]):
        raise DataError(f"The column(s) {listing(twice)} would appear twice. Rename them.")
    return table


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
