"""Zero-shot predictions, prompt contrasts and concept scores, and the table that joins them."""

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
from gapdecomp.inputs.ids import PATH_IDS, unmatched
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import BY_POSITION, Embeddings, project_out, unit_rows, vector_rows

VECTOR = "vector"  # what a row is said to be missing
_STRIP = 8192
_ALIKE = 1 - 1e-5  # the cosine of one text with itself in another batch, even in half precision


def cosines(embeddings: Embeddings, directions: Array) -> Array:
    """Every image's cosine with each unit direction."""
    strips = (slice(start, start + _STRIP) for start in range(0, len(embeddings), _STRIP))
    units = (unit_rows(embeddings.vectors[s], embeddings.ids[s]) for s in strips)
    return np.concatenate([own @ directions.T for own in units])


def _logits(prompter: Prompter, scores: Array) -> Array:
    info = prompter.encoder.info
    if info.get("logit_scale") is None:
        raise ModelError(f"{prompter.encoder.model} has no logit scale, and so no probabilities.")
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
    """Classify each image by its nearest label. ``prompts`` maps each label to a text or several.

    A label's prompts are averaged, or with ``combine="max"`` the nearest gives its score, which
    favours a label with more prompts. ``encoder`` is by default the embeddings' own model.

    The frame is indexed by id. It has ``prediction``, then for each label ``score_<label>`` (the
    cosine), ``logit_<label>`` (on the model's scale) and ``probability_<label>`` (their softmax).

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
        raise DataError("zero_shot needs at least two labels, each with its own name.")
    owners = np.arange(len(labels))
    if combine == "max" and isinstance(prompts, Mapping):
        ensembles = [arguments.names(texts) for texts in prompts.values()]
        owners = np.repeat(owners, [len(texts) for texts in ensembles])
        directions = prompter([text for texts in ensembles for text in texts])
    check_distinct([labels[owner] for owner in owners], directions)
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    scores = np.maximum.reduceat(cosines(embeddings, directions), starts, axis=1)
    logits = _logits(prompter, scores)
    # Its type is nullable, so that after a join a photo with no vector is missing, not wrong.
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

    ``pairs`` maps a name to a positive and a negative text, which ``encoder`` embeds. ``scale`` is
    ``"logit"``, ``"cosine"`` or ``"probability"``. The last is a softmax over all the pairs' texts
    and any ``others``, and so depends on that whole set.
    """
    arguments.choice(scale, "scale", ("logit", "cosine", "probability"))
    paired = isinstance(pairs, Mapping) and all(len(pair) == 2 for pair in pairs.values())
    if not paired or any(isinstance(pair, str) for pair in pairs.values()):
        raise DataError("pairs must map each name to a (positive, negative) pair of prompts.")
    prompter = Prompter(embeddings, encoder)
    paired_texts = [text for pair in pairs.values() for text in pair]
    texts, directions = prompter.prototypes([*paired_texts, *arguments.names(others)])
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
    """A frame by id of each image's cosine with a few context prompts, to serve as ``settings``.

    ``prompts`` is a list of texts, or maps a name to a text or several; ``encoder`` embeds them.
    ``remove`` holds the class's prompts or vectors. Their span is projected out of every concept,
    which lessens, but does not end, what the scores reveal of the class.
    """
    prompter = Prompter(embeddings, encoder)
    names, directions = prompter.prototypes(prompts)
    if remove is not None:
        is_array = isinstance(remove, np.ndarray)
        removed = np.atleast_2d(remove) if is_array else prompter.prototypes(remove)[1]
        if removed.shape[1] != (width := directions.shape[1]):
            raise DataError(f"remove has {removed.shape[1]} dimensions, and the prompts {width}.")
        directions = project_out(directions, removed)
        if (gone := np.linalg.norm(directions, axis=1) < 1e-4).any():
            concept = names[int(gone.argmax())]
            raise DataError(f"Nothing is left of {concept!r} once the class is removed.")
    scores = cosines(embeddings, unit_rows(directions))
    return _by_id(embeddings, dict(zip(names, scores.T, strict=True)))


def without_vector(rows: Rows, embeddings: Any) -> Array:
    """Flag the rows whose id has no vector, such as a skipped image's. It refuses if all are so."""
    if not isinstance(embeddings, Embeddings) or embeddings.info.get(BY_POSITION):
        return np.zeros(len(rows), bool)
    lacking = embeddings.rows_of(ids := rows.column(rows.id)) < 0
    if lacking.all():
        embeddings.positions(ids)
    return lacking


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
        at = embeddings.rows_of(ids)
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
    spellings = (levels, spelt_out(levels), by_code)
    readings = [[_label(name, labels) for name in names] for names in spellings]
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
