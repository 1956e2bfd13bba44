"""Applying a construct to a table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, PathLike, Seed
from gapdecomp.constructs import matching
from gapdecomp.constructs.definition import Construct
from gapdecomp.constructs.matching import Hits, Texts
from gapdecomp.diagnostics import Diagnostic, issue, unused_options, warning
from gapdecomp.errors import DataError, UnmatchedKeywordWarning, listing
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.rows import prepare


def label(
    data: Any,
    construct: Construct | PathLike,
    *,
    captions: Any = None,
    objects: Any = None,
    embeddings: Any = None,
    id: str = "id",
    encoder: Any = None,
    sample: int | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Mark which images have a construct and each of its features, and by which rule.

    Parameters
    ----------
    construct : Construct, the path of a TOML file, or a shipped construct's name
    captions : column name, optional
        A caption, or a list of them, per row. Turns on the keyword rules.
    objects : column name, or names of binary columns, optional
        A list of object names per row. Turns on the object rules.
    embeddings : Embeddings, optional
        Turns on the prompt rules, whose labels are model-labelled.
    id : str
        The column on which ``embeddings`` are joined, and that names the rows of a sample.
    encoder : Encoder or model name, optional
        Embeds the prompts. By default, the model that made the embeddings.
    sample : int, optional
        In place of the labels, return up to this many random matches of each keyword, object and
        prompt, drawn with ``rng``, so that bad matches can be seen.

    Returns
    -------
    DataFrame of 0/1, with the data's index
        First the construct, which any rule implies, and ``<construct>_keyword`` for its own words;
        then each feature and its ``_keyword``, ``_object`` and ``_prompt`` columns. A value is
        missing where a row has no caption and no other rule applies.
    DataFrame, if sample is given
        ``feature``, ``rule``, the ``term`` that fired and the number of rows that it ``matches``;
        then a row's ``id`` (its index, if there is no such column), the ``words`` that a keyword
        matched, and the ``caption``. A term with no match has one row, without an id.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(1000)
    >>> labels = gapdecomp.label(df, "cooking", captions="caption")
    >>> labels[["kitchen", "grilling"]].sum().to_dict()
    {'kitchen': 258, 'grilling': 91}
    """
    frame = as_frame(data)
    construct = construct if isinstance(construct, Construct) else Construct.load(construct)
    if sample is not None:
        arguments.count(sample, "sample", low=1)
    hits, texts = matching.written_hits(frame, construct, captions, objects)
    if embeddings is not None:
        hits += matching.prompt_hits(frame, construct, embeddings, id, encoder)
    unused = unused_options({"rng": sample is None and rng != 0}, "no sample is drawn")
    issue([*unused, *_unmatched(hits, construct.name)])
    owners = [construct.name, *(feature.name for feature in construct.features)]
    hits.sort(key=lambda found: owners.index(found.owner))
    if sample is None:
        return label_columns(hits, construct.name, texts).set_axis(frame.index)
    ids = prepare(frame, [], id=id).keys.ids if id == "id" else column(frame, id)
    return _sample(hits, list(ids), texts, sample, rng)


def _unmatched(hits: Sequence[Hits], name: str) -> Iterator[Diagnostic]:
    """The keywords that match no caption. It is an error if nothing at all matches."""
    if not hits:
        raise DataError(
            f"No rule of {name!r} can be applied: give captions, objects or embeddings."
        )
    unmatched = [found for found in hits if not len(found.rows)]
    if len(unmatched) == len(hits):
        raise DataError(
            f"No image has the construct {name!r}: nothing matches "
            f"{listing([found.term for found in hits], 12)}. Check the spelling and the columns."
        )
    if words := [found.term for found in unmatched if found.rule == "keyword"]:
        wording = "In the construct {name!r}, no caption matches {words:12}."
        yield warning(UnmatchedKeywordWarning, "unmatched_words", wording, name=name, words=words)


def label_columns(hits: Sequence[Hits], name: str, captions: Texts) -> pd.DataFrame:
    size = len(captions)
    by_keyword = np.array([0.0 if texts else np.nan for texts in captions])
    rules: dict[str, dict[str, Array]] = {name: {}}
    for found in hits:
        own = rules.setdefault(found.owner, {})
        if found.rule not in own:
            own[found.rule] = by_keyword.copy() if found.rule == "keyword" else np.zeros(size)
        own[found.rule][found.rows] = 1
    every = [fired for own in rules.values() for fired in own.values()]
    columns = {}
    for owner, own in rules.items():
        columns[owner] = np.fmax.reduce(every if owner == name else list(own.values()))
        columns |= {f"{owner}_{rule}": fired for rule, fired in own.items()}
    return pd.DataFrame({k: v if np.isnan(v).any() else v.astype(int) for k, v in columns.items()})


def _sample(
    hits: Sequence[Hits], ids: list[Any], captions: Texts, size: int, rng: Seed
) -> pd.DataFrame:
    """Each term's first matches in one shuffle of the rows, so editing a term moves no other's."""
    rank = stream(root_seed(rng)).permutation(len(ids))
    records = []
    for found in hits:
        term = (found.owner, found.rule, found.term, len(found.rows))
        for row in found.rows[np.argsort(rank[found.rows])[:size]]:
            first = next(iter(captions[row] or ()), None)
            caption, words = found.quotes.get(row, (first, None))
            records.append((*term, ids[row], words, caption))
        if not len(found.rows):
            records.append((*term, None, None, None))
    names = ["feature", "rule", "term", "matches", "id", "words", "caption"]
    return pd.DataFrame(records, columns=names, dtype=object).astype({"matches": int})
