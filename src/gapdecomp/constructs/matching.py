"""Which rows each keyword, object and prompt of a construct matches."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.constructs.definition import Construct, Feature
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import check_aligned, column, fold, has_column
from gapdecomp.inputs.vectors import vector_rows

Texts = Sequence[Sequence[str] | None]  # for each row; None where it has none recorded


class Hits(NamedTuple):
    """The rows that one keyword, object or prompt matches. ``owner`` names its feature."""

    owner: str
    rule: str
    term: str
    rows: Array
    quotes: Mapping[int, tuple[str, str]] = {}  # by row, a keyword's first caption and its words


def written_hits(
    frame: pd.DataFrame, construct: Construct, captions: Any, objects: Any
) -> tuple[list[Hits], Texts]:
    """The hits of whichever of ``captions`` and ``objects`` is given; and each row's captions."""
    hits: list[Hits] = []
    texts: Texts = [None] * len(frame)
    if captions is not None:
        texts = row_texts(frame, captions, "captions")
        hits += keyword_hits(texts, construct)
    if objects is not None:
        hits += object_hits(frame, objects, construct)
    return hits, texts


def keyword_pattern(phrase: str) -> re.Pattern[str]:
    """Whole words in any case, each with its regular English inflections."""
    words = re.findall(r"[^\s-]+", phrase.casefold())
    choices = ("|".join(map(re.escape, sorted(_forms(word)))) for word in words)
    return re.compile(r"(?<!\w)" + r"[\s-]+".join(f"(?:{own})" for own in choices) + r"(?!\w)")


def _forms(word: str) -> set[str]:
    if len(word) <= 2:
        return {word}
    stem = word[:-1] if word.endswith("e") and not word.endswith("ee") else word
    if re.fullmatch(r"[^aeiou]*[aeiou][^aeiouwxy]", word):  # mop gives mopping, not moping
        stem = word + word[-1]
    plural = word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")
    forms = {word, plural, stem + "ing", word + "d" if word.endswith("e") else stem + "ed"}
    if re.search(r"[^aeiou]y$", word):
        forms |= {word[:-1] + "ies", word[:-1] + "ied"}
    return forms


def row_texts(frame: pd.DataFrame, source: Any, name: str) -> Texts:
    source = column(frame, source) if isinstance(source, str) else source
    if isinstance(source, Mapping) or not hasattr(source, "__len__"):
        raise DataError(
            f"{name} must be a column's name or one value per row, not {type(source).__name__}. "
            f"For a dict by id, pass data['id'].map({name})."
        )
    check_aligned(source, frame, name)
    cells = ([cell] if isinstance(cell, str) else cell for cell in source)
    return [list(map(str, cell)) if hasattr(cell, "__len__") else None for cell in cells]


def keyword_hits(captions: Texts, construct: Construct) -> Iterator[Hits]:
    folded = [" ".join(texts or ()).casefold() for texts in captions]
    owners: list[Construct | Feature] = [construct, *construct.features]
    for owner in owners:
        cancelling = [keyword_pattern(phrase) for phrase in owner.unless]
        for keyword in owner.keywords:
            stem = keyword.casefold().replace("-", " ").split()[0][:-1]
            pattern = keyword_pattern(keyword)
            quotes = {
                row: quote
                for row, text in enumerate(folded)
                if stem in text and (quote := _quote(captions[row] or (), pattern, cancelling))
            }
            yield Hits(owner.name, "keyword", keyword, np.array(list(quotes), int), quotes)


def _quote(
    captions: Sequence[str], keyword: re.Pattern[str], cancelling: Sequence[re.Pattern[str]]
) -> tuple[str, str] | None:
    """The first caption, and its words, with a match that no cancelling phrase overlaps."""
    for caption in captions:
        text = caption.casefold()
        for match in keyword.finditer(text):
            others = (other for phrase in cancelling for other in phrase.finditer(text))
            if not any(o.start() < match.end() and match.start() < o.end() for o in others):
                return caption, match[0]
    return None


def object_hits(frame: pd.DataFrame, objects: Any, construct: Construct) -> Iterator[Hits]:
    found = _object_sets(frame, objects)
    for feature in construct.features:
        for name in feature.objects:
            wanted = _object_name(name)
            rows = np.flatnonzero([wanted in row for row in found])
            yield Hits(feature.name, "object", name, rows)


def _object_sets(frame: pd.DataFrame, objects: Any) -> list[set[str]]:
    if isinstance(objects, str) and pd.api.types.is_numeric_dtype(column(frame, objects)):
        objects = [objects] if column(frame, objects).notna().any() else objects
    listed = isinstance(objects, Collection) and not isinstance(objects, str | pd.Series | Mapping)
    if listed and all(isinstance(o, str) and has_column(frame, o) for o in objects):
        present = np.array([coding.binary(column(frame, name)) == 1 for name in objects]).T
        names = np.array([_object_name(name) for name in objects])
        return [set(names[row]) for row in present]
    cells = row_texts(frame, objects, "objects")
    parts = ([part for text in cell or () for part in re.split("[;,]", text)] for cell in cells)
    return [{_object_name(part.strip(" []'\"")) for part in own} for own in parts]


def _object_name(text: str) -> str:
    """A column's name has tennis_racket where a list has tennis racket."""
    return fold(re.sub("[_-]", " ", text))


def prompt_hits(
    frame: pd.DataFrame, construct: Construct, embeddings: Any, id: str, encoder: Any
) -> Iterator[Hits]:
    from gapdecomp.embed.prompts import Prompter, default_cache
    from gapdecomp.embed.scores import cosines

    prompter = Prompter(embeddings, encoder, cache=default_cache())
    images = vector_rows(embeddings, frame, np.arange(len(frame)), id)
    if not (prompted := [feature for feature in construct.features if feature.prompts]):
        return
    background = construct.background if any(f.threshold is None for f in prompted) else ()
    texts = list(dict.fromkeys([*(text for f in prompted for text in f.prompts), *background]))
    scores = dict(zip(texts, cosines(embeddings, prompter(texts))[images].T, strict=True))
    for feature in prompted:
        if (bar := feature.threshold) is None:
            rivals = [text for other in prompted if other is not feature for text in other.prompts]
            bar = np.max([scores[text] for text in [*background, *rivals]], axis=0)
        for prompt in feature.prompts:
            yield Hits(feature.name, "prompt", prompt, np.flatnonzero(scores[prompt] > bar))
