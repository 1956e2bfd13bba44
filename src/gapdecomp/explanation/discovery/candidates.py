"""The settings that a search may choose from: words scored on vectors, caption words, columns.

A candidate's rule scores rows that were not searched, with NaN where that is unknown.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import DroppedCovariatesWarning, GapDecompError, listing
from gapdecomp.explanation.discovery import vocabulary
from gapdecomp.explanation.discovery.words import CaptionRule, LeftOut, caption_words, read_captions
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import column, fold, has_column
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.terms import Terms

VOCABULARY = "vocabulary"
CAPTIONS = "captions"
COLUMNS = "columns"
FEWEST = 10  # rows on each side of a setting, in the half that is searched
_FEWEST_TO_RANK = 100
_NEAR_THE_TOP = 0.03  # a word that fits an image is within this share of its highest words
_NOUNS = {
    VOCABULARY: "word(s) scored on the vectors",
    CAPTIONS: "caption word(s)",
    COLUMNS: "from your columns",
}


@dataclass(frozen=True)
class Sources:
    """The arguments of ``discover`` from which words come."""

    embeddings: Any = None
    vocabulary: Any = None
    captions: Any = None
    encoder: Any = None
    progress: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.embeddings, str | os.PathLike):
            raise GapDecompError(
                "embeddings must be vectors. Open a store with gapdecomp.embed.load."
            )

    def __bool__(self) -> bool:
        return self.embeddings is not None or self.captions is not None


@dataclass(frozen=True)
class ColumnRule:
    """A column's ``level``; without one, its numbers times ``sign``, or its ones if that is 0."""

    column: str
    level: str | None
    sign: int

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        values = rows.column(self.column)
        if self.level is not None:
            codes, levels = coding.merged_levels(values)
            number = coding.as_number(self.level)
            same = [fold(v) == fold(self.level) or coding.as_number(v) == number for v in levels]
            return np.asarray(np.array([*same, np.nan])[codes])
        numbers = coding.numbers(values)
        if self.sign:
            return self.sign * numbers
        return np.where(np.isnan(numbers), np.nan, numbers == 1)


Rule: TypeAlias = vocabulary.WordRule | CaptionRule | ColumnRule


@dataclass(frozen=True, eq=False)
class Candidate:
    """Either the ``members`` of a setting, or ``scores`` whose highest the search makes one.

    A column of numbers gives two candidates: one with the ``sign`` -1 scores its low values.
    """

    name: str
    source: str
    rule: Rule | None  # terms, arrays and altered columns have none
    needs: tuple[str, ...] = ()  # the variables without which a row's value is unknown
    members: Array | None = None
    scores: Array | None = None
    sign: int = 0

    def values(self, slots: Array) -> Array:
        """The scores of some rows; for members 1, and 0 for the rest."""
        if self.scores is not None:
            return np.asarray(self.scores[slots])
        assert self.members is not None
        return np.isin(slots, self.members, kind="table") * 1.0


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """Candidates for the rows at some ``positions`` of a table, for any search among those rows.

    Its arrays are indexed by slot: a row's place among the positions.
    """

    candidates: list[Candidate]
    positions: Array
    marks: Array  # a number that two rows share only if no candidate tells them apart
    missing: list[tuple[str, Array]]
    left_out: list[str]
    diagnostics: Diagnostics

    @classmethod
    def build(cls, rows: Rows, sources: Sources, exclude: Iterable[Any] = ()) -> CandidatePool:
        """From ``rows.settings``, captions and vectors. ``exclude`` holds the class's names."""
        assert rows.groups is not None
        missing = [(name, absent[rows.positions]) for name, absent in rows.settings.missing()]
        found: Diagnostics = ()
        candidates = []
        for part in rows.settings.parts:
            own, notes = _of_columns(rows, part)
            candidates += own
            found += notes
        if sources.captions is not None:
            texts = read_captions(rows, sources.captions)
            missing.append((CAPTIONS, np.array([not text for text in texts])))
            candidates += _of_captions(texts, sources.captions)
        marks = _marks(candidates, len(rows))
        if sources.embeddings is not None:
            own, projections, notes = _of_vectors(rows, sources)
            marks += projections
            candidates += own
            found += notes
        left_out = LeftOut.of([rows.groups.name, *rows.levels], exclude)
        skipped = [c for c in candidates if c.source != COLUMNS and c.name in left_out]
        kept = [c for c in candidates if c not in skipped]
        uses = Counter(name for name, _ in {(c.name, c.source) for c in kept})
        named = [replace(c, name=f"{c.name} ({c.source})") if uses[c.name] > 1 else c for c in kept]
        names = list(dict.fromkeys(c.name for c in skipped))
        return cls(named, rows.positions, marks, missing, names, found)

    def slots(self, rows: Rows) -> Array:
        return np.searchsorted(self.positions, rows.positions)

    def among(self, rows: Rows) -> tuple[CandidatePool, Rows]:
        """The candidates that most of ``rows`` have, and the rows that have all of those."""
        missing = [(name, absent[self.slots(rows)]) for name, absent in self.missing]
        scarce = list(dict.fromkeys(name for name, absent in missing if absent.mean() > 0.5))
        kept = [c for c in self.candidates if set(c.needs).isdisjoint(scarce)]
        pool = replace(self, diagnostics=())
        if scarce and kept:
            wording = "Did not search {names}: missing in most of the rows."
            found = warning(DroppedCovariatesWarning, "mostly_missing", wording, names=scarce)
            pool = replace(self, candidates=kept, diagnostics=(found,))
            missing = [(name, absent) for name, absent in missing if name not in scarce]
        return pool, rows.require([], missing, empty_allowed=True)

    def fits_loosely(self, word: Candidate, slots: Array) -> bool:
        """Whether many other words fit most of these images better than a scored ``word``.

        Every word is some direction among the vectors, even where no image shows the thing.
        """
        rivals = [c for c in self.candidates if c.source == VOCABULARY]
        if word.source != VOCABULARY or len(rivals) < _FEWEST_TO_RANK:
            return False
        some = slots[:: 1 + len(slots) // 500]
        better = np.array([rival.values(some) for rival in rivals]) > word.values(some)
        return bool(np.median(better.mean(axis=0)) > _NEAR_THE_TOP)

    def describe(self) -> str:
        """The summary's line on what was searched."""
        counts = Counter(c.source for c in self.candidates if c.sign >= 0)
        parts = [f"{count:,} {_NOUNS[source]}" for source, count in counts.items()]
        if self.left_out:
            words = listing(self.left_out, 12)
            parts.append(f"left out, as words for the group or the class or as excluded: {words}")
        return "; ".join(parts)


def _marks(candidates: list[Candidate], count: int) -> Array:
    marks = np.zeros(count)
    for own, step in zip(candidates, fixed_stream().uniform(1, 2, len(candidates)), strict=True):
        if own.scores is None:
            marks[own.members] += step
        else:
            marks += step * np.nan_to_num(own.scores / np.nanmax(np.abs(own.scores)))
    return marks


def _of_captions(texts: list[str], captions: Any) -> Iterator[Candidate]:
    name = captions if isinstance(captions, str) else None
    for word, spellings, members in caption_words(texts):
        if len(members) >= FEWEST:
            yield Candidate(word, CAPTIONS, CaptionRule(spellings, name), (CAPTIONS,), members)


def _of_vectors(rows: Rows, sources: Sources) -> tuple[list[Candidate], Array, Diagnostics]:
    """With a projection of each vector: the scores' rounding may depend on the rows' order."""
    images = sources.embeddings
    names, words, found = vocabulary.word_vectors(
        images, sources.vocabulary, sources.encoder, sources.progress
    )
    words = vocabulary.contrasted(words)
    vectors, at, labels = vocabulary.located(rows, images)
    scored = zip(names, words, vocabulary.word_scores(vectors, at, labels, words), strict=True)
    candidates = [
        Candidate(name, VOCABULARY, vocabulary.WordRule.of(word, images), scores=scores)
        for name, word, scores in scored
    ]
    direction = fixed_stream().normal(size=vectors.shape[1])
    return candidates, np.einsum("ij,j->i", vectors, direction)[at], found


def _of_columns(rows: Rows, part: Any) -> tuple[list[Candidate], Diagnostics]:
    """The candidates of one part of ``rows.settings``."""
    lacking = list(replace(rows.settings, parts=(part,)).missing())
    needs = tuple(name for name, _ in lacking)
    absent = np.any([np.zeros(len(rows.frame), bool), *(own for _, own in lacking)], axis=0)
    known = np.flatnonzero(~absent[rows.positions])
    if not len(known):
        return [], ()
    has_rule = isinstance(part, pd.Series)
    if has_rule and has_column(rows.frame, str(part.name)):
        has_rule = column(rows.frame, str(part.name)).array.equals(part.array)
    columns, found = _coded(part, rows.positions[known])
    candidates = []
    for name, level, values in columns:
        label = name if level is None else f"{name}[{level}]"
        for sign in (0,) if coding.is_binary(values) else (1, -1):
            rule = ColumnRule(name, level, sign) if has_rule else None
            if sign:
                scores = np.full(len(rows), np.nan)
                scores[known] = sign * values
                candidates.append(Candidate(label, COLUMNS, rule, needs, scores=scores, sign=sign))
            else:
                candidates.append(Candidate(label, COLUMNS, rule, needs, known[values == 1]))
    return candidates, found


def _coded(part: Any, positions: Array) -> tuple[Iterable[tuple[str, Any, Array]], Diagnostics]:
    """Names, levels and numbers. Every category gets a column, or the rarer if there are two."""
    if isinstance(part, Block):
        columns = zip(part.names, part.source[part.rows[positions]].T, strict=True)
        return ((name, None, values) for name, values in columns), ()
    if isinstance(part, Terms):
        blocks = list(part.blocks(positions))
        return (
            (name, None, values * 1.0)
            for block in blocks
            for name, values in zip(block.names, block.take(slice(None)).T, strict=True)
        ), tuple(found for block in blocks for found in block.diagnostics)
    own, name = part.iloc[positions], str(part.name)
    coded = coding.covariate(own)
    notes = coding.covariate_notes(own, coded)
    if isinstance(coded, pd.Categorical):
        levels = coded.categories[1:] if len(coded.categories) == 2 else coded.categories
        return ((name, level, coded == level) for level in levels), notes
    signs = (np.abs(coded) == 1).all()  # -1/1 is binary
    return [(name, None, coded == 1 if signs else coded)], notes
