"""What defines a setting, kept so that it can be applied to rows that were not searched.

A rule gives each row a score, or NaN if that is unknown. A setting is the rows at or above its cut.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.explanation.discovery.vocabulary import word_scores
from gapdecomp.explanation.discovery.words import caption_words, read_captions, tokens
from gapdecomp.inputs import coding
from gapdecomp.inputs.coding import as_number, merged_levels
from gapdecomp.inputs.frames import column, fold, has_column
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import Embeddings, check_same_model, check_same_repair, fingerprint


@dataclass(frozen=True)
class Origin:
    """What a discovery was asked: its class, if any, and which of the sources it was given."""

    class_name: str | None
    untreated: Any
    among: str  # the rows searched, in words
    marks_errors: bool
    had_embeddings: bool
    had_captions: bool
    positive: Any = None  # the class, if it is one level of its column


@dataclass(frozen=True, eq=False)
class WordRule:
    """A word's vector, as contrasted with its vocabulary, and the model that it belongs to."""

    vector: Array
    model: str | None
    info: dict[str, Any]

    @classmethod
    def of(cls, vector: Array, embeddings: Any) -> WordRule:
        if not isinstance(embeddings, Embeddings):
            return cls(vector, None, {})
        return cls(vector, embeddings.model, fingerprint(embeddings))

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        if embeddings is None:
            raise GapDecompError("It is scored on vectors, so give those images' embeddings.")
        if isinstance(embeddings, Embeddings):
            check_same_model(self, embeddings)
            check_same_repair(self, embeddings)
        return np.asarray(word_scores(rows, embeddings, self.vector[None])[0])


@dataclass(frozen=True)
class CaptionRule:
    """The spellings that counted as one word, and the column of captions if it was named."""

    spellings: frozenset[str]
    column: str | None

    @classmethod
    def by_word(cls, texts: list[str], captions: Any) -> dict[str, CaptionRule]:
        words = sorted({word for text in texts for word in tokens(text)})
        name = captions if isinstance(captions, str) else None
        merged = [frozenset(words[i] for i in own) for own in caption_words(words).values()]
        return {word: cls(spellings, name) for spellings in merged for word in spellings}

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        source = self.column if captions is None else captions
        if source is None:
            raise GapDecompError("It is a word of the captions, so give those images' captions.")
        texts = read_captions(rows.frame, source, rows.positions)
        found = [not self.spellings.isdisjoint(tokens(text)) for text in texts]
        return np.where([bool(text) for text in texts], found, np.nan)


@dataclass(frozen=True)
class ColumnRule:
    """A column's ``level``; without one, its numbers times ``sign``, or its ones if that is 0."""

    column: str
    level: str | None
    sign: int

    @classmethod
    def of(cls, part: Any, frame: pd.DataFrame, name: str, sign: int) -> ColumnRule | None:
        """The rule of the candidate ``name``. Terms, arrays and altered columns have none."""
        if not isinstance(part, pd.Series):
            return None
        own = str(part.name)
        if has_column(frame, own) and not column(frame, own).array.equals(part.array):
            return None
        return cls(own, None if name == own else name[len(own) + 1 : -1], sign)

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        values = rows.column(self.column)
        if self.level is not None:
            codes, levels = merged_levels(values)
            number = as_number(self.level)
            same = [fold(v) == fold(self.level) or as_number(v) == number for v in levels]
            return np.asarray(np.array([*same, np.nan])[codes])
        numbers = coding.numbers(values)
        if self.sign:
            return self.sign * numbers
        return np.where(np.isnan(numbers), np.nan, numbers == 1)


Rule: TypeAlias = WordRule | CaptionRule | ColumnRule
