"""The words of captions, and the words that only name the group or the class."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, GapDecompError, quoted
from gapdecomp.inputs.frames import check_aligned, column, fold
from gapdecomp.inputs.rows import Rows

_WORD = re.compile(r"[^\W\d_]+")
# All the lists are model-written. The first of a pair shows what a group is; the second is then
# left out. Colours are in neither, since they describe more things than people.
_PEOPLE = (
    (
        "gender sex female male woman women man men feminine masculine",
        "girl boy lady ladies guy gentleman gentlemen mother father mom mum dad wife wives husband "
        "daughter son sister brother grandmother grandfather grandma grandpa bride groom "
        "girlfriend boyfriend businesswoman businessman businessmen he she him her his hers",
    ),
    (
        "age young younger old older adult child children elderly",
        "aged baby babies infant toddler kid boy girl teen teenage teenager youth senior",
    ),
    (
        "race ethnicity skin skintone asian african caucasian hispanic latino",
        "ethnic skinned latina indian arab chinese japanese korean european",
    ),
)
_FILLERS = frozenset(
    re.findall(
        r"\w+",
        "a an the and or but of in on at to for from by with as into onto is are was were be been "
        "being has have had do does it its this that these those there their they them he she him "
        "her his who which while some another other very s t photo picture image",
    )
)


def tokens(text: Any) -> list[str]:
    return _WORD.findall(fold(text))


def _stems(text: Any) -> frozenset[str]:
    """A text's words without their English endings, so that cook, cooks and cooking are one."""
    words = [word for word in tokens(text) if word not in _FILLERS]
    return frozenset(re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word) for word in words)


@dataclass(frozen=True)
class LeftOut:
    """Says which candidates merely name the group, the class, or what the user excludes."""

    phrases: tuple[frozenset[str], ...]
    people: frozenset[str]

    @classmethod
    def of(cls, group: Iterable[Any], others: Iterable[Any]) -> LeftOut:
        """``group`` is the group's name and levels; ``others`` are further names to leave out."""
        group = list(group)
        spoken = {word for name in group for word in tokens(name)}
        people: set[str] = set()
        for signs, further in _PEOPLE:
            if spoken.intersection(signs.split()):
                people.update(signs.split(), further.split())
        plurals = {f"{word}s" for word in people}
        phrases = tuple(filter(None, map(_stems, [*group, *others])))
        return cls(phrases, frozenset(people | plurals))

    def __contains__(self, name: str) -> bool:
        if self.people.intersection(tokens(name)):
            return True
        stems = _stems(name)
        return bool(stems) and any(stems <= phrase for phrase in self.phrases)


def read_captions(rows: Rows, captions: Any) -> list[str]:
    """Each row's text. A row's several captions are joined; one with none is empty."""
    if isinstance(captions, str):
        captions = column(rows.frame, captions)
    if isinstance(captions, Mapping) or not hasattr(captions, "__len__"):
        raise DataError(
            f"captions must be a column's name or one text per row, not {type(captions).__name__}."
        )
    check_aligned(captions, rows.frame, "captions")
    cells = list(captions)
    texts = [_text(cells[position]) for position in rows.positions]
    if not any(map(_WORD.search, texts)):
        raise DataError(
            f"The captions hold no words (the first is {quoted(cells[rows.positions[0]])}). Give "
            "columns of numbers as candidates."
        )
    return texts


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | np.ndarray):
        return " ".join(map(_text, cell)).strip()
    return "" if pd.isna(cell) else str(cell).strip()


def caption_words(texts: list[str]) -> Iterator[tuple[str, frozenset[str], Array]]:
    """Each word's commonest spelling, all its spellings, and its texts. A plural is a spelling."""
    found: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        for word in set(tokens(text)) - _FILLERS:
            found.setdefault(word, []).append(row)
    forms: dict[str, list[str]] = {}
    for word in sorted(found):
        forms.setdefault(_singular(word, found), []).append(word)
    for words in forms.values():
        members = np.unique(np.concatenate([found[word] for word in words]))
        yield max(words, key=lambda word: len(found[word])), frozenset(words), members


def _singular(word: str, known: Mapping[str, Any]) -> str:
    for ending in (r"(?<=\w\w[^s])s$", r"(?:(?<=[sxz])|(?<=[cs]h))es$"):
        if (shorter := re.sub(ending, "", word)) != word and shorter in known:
            return shorter
    return word


@dataclass(frozen=True)
class CaptionRule:
    """The spellings that counted as one word, and the column of captions if it was named."""

    spellings: frozenset[str]
    column: str | None

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        source = self.column if captions is None else captions
        if source is None:
            raise GapDecompError("It is a word of the captions, so give those images' captions.")
        texts = read_captions(rows, source)
        found = [not self.spellings.isdisjoint(tokens(text)) for text in texts]
        return np.where([bool(text) for text in texts], found, np.nan)
