"""The settings that a search may choose from: words or clusters of vectors, captions, columns.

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
from gapdecomp.diagnostics import Diagnostics, note, warning
from gapdecomp.embed.encoder import NoTextModel
from gapdecomp.embed.scores import VECTOR, without_vector
from gapdecomp.errors import (
    DroppedCovariatesWarning,
    GapDecompError,
    GapDecompWarning,
    MissingExtraError,
    ModelError,
    listing,
)
from gapdecomp.explanation.discovery.vocabulary import (
    FITS,
    Lexicon,
    RowVectors,
    WordRule,
    contrasted,
    read_lexicon,
)
from gapdecomp.explanation.discovery.words import CaptionRule, LeftOut, caption_words, read_captions
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import column, fold, has_column, is_missing
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.terms import Terms

VOCABULARY = "vocabulary"
CLUSTERS = "clusters"
CAPTIONS = "captions"
COLUMNS = "columns"
FEWEST = 10  # rows on each side of a setting, in the half that is searched
_CLUSTERINGS = (4, 16, 64)  # from broad kinds of image to narrow ones
_MOST_TO_CLUSTER = 5000
_MOST_INSIDE = 200  # images by which a name is judged
_MOST_WITH_ERRORS = 20_000
_NOUNS = {
    VOCABULARY: "word(s) scored on the vectors",
    CLUSTERS: "cluster(s) of similar images, as there are no words for these vectors",
    CAPTIONS: "caption word(s)",
    COLUMNS: "level(s) or range(s) of your columns",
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


Rule: TypeAlias = WordRule | CaptionRule | ColumnRule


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
    word: int | None = None  # its place in the lexicon
    repeats: bool = False  # it divides the rows just as an earlier candidate does

    @property
    def on_vectors(self) -> bool:
        return self.source in (VOCABULARY, CLUSTERS)

    def values(self, slots: Array) -> Array:
        """The scores of some rows; for members 1, and 0 for the rest."""
        if self.scores is not None:
            return np.asarray(self.scores[slots])
        assert self.members is not None
        return np.isin(slots, self.members, kind="table") * 1.0


@dataclass(frozen=True, eq=False)
class VectorSource:
    """The rows' vectors, and their words if there are any. Its arrays are indexed by slot."""

    images: RowVectors
    rule: WordRule  # of these vectors' model, in any direction
    marks: Array  # a projection of each vector, whose rounding does not depend on the rows' order
    lexicon: Lexicon | None
    diagnostics: Diagnostics

    @classmethod
    def of(cls, rows: Rows, sources: Sources, lacking: Array) -> VectorSource:
        """A row that is ``lacking`` a vector borrows one, and is never searched with it."""
        embeddings, lexicon = sources.embeddings, None
        found: Diagnostics = ()
        try:
            lexicon, found = read_lexicon(
                embeddings, sources.vocabulary, sources.encoder, sources.progress
            )
        except (ModelError, MissingExtraError) as error:
            wordless = isinstance(error, NoTextModel)
            asked = sources.vocabulary is not None or (sources.encoder is not None and not wordless)
            if asked and isinstance(error, ModelError):
                raise
            if not wordless:
                wording = "Settings are shown by their images, as no words could be embedded. {why}"
                found = (warning(GapDecompWarning, "no_words", wording, why=str(error)),)
        stand_ins = np.where(lacking, lacking.argmin(), np.arange(len(rows)))
        images = RowVectors.of(rows.take(stand_ins), embeddings)
        direction = fixed_stream().standard_normal(int(images.vectors.shape[1]))
        marks = np.einsum("ij,j->i", images.vectors, direction)[images.at] * ~lacking
        return cls(images, WordRule.of(direction, embeddings), marks, lexicon, found)

    def words(self) -> list[Candidate]:
        if self.lexicon is None:
            return []
        scored = zip(self.lexicon.names, self._along(self.lexicon.words, VOCABULARY), strict=True)
        return [replace(own, name=name, word=j) for j, (name, own) in enumerate(scored)]

    def clusters(self, slots: Array) -> list[Candidate]:
        """In place of words: the directions from these images' mean to their k-means centres."""
        from sklearn.cluster import KMeans

        distinct = slots[np.unique(self.marks[slots], return_index=True)[1]]
        x = self.images.unit(distinct[:: 1 + len(distinct) // _MOST_TO_CLUSTER])
        counts = [count for count in _CLUSTERINGS if count * FEWEST <= len(x)]
        if not counts:
            return []
        fits = (KMeans(count, random_state=0).fit(x - x.mean(axis=0)) for count in counts)
        return self._along(contrasted(np.vstack([fit.cluster_centers_ for fit in fits])), CLUSTERS)

    def _along(self, directions: Array, source: str) -> list[Candidate]:
        return [
            Candidate(
                f"({j})", source, replace(self.rule, vector=directions[j]), (VECTOR,), None, own
            )
            for j, own in enumerate(self.images.scores(directions))
        ]

    def misfits(
        self, candidates: list[Candidate], members: Array, slots: Array, errors: Array
    ) -> list[Candidate]:
        """Those that do not name the ``members`` of a setting that raises the slots' ``errors``."""
        scored = [own for own in candidates if own.on_vectors]
        if self.lexicon is None or not scored:
            return scored
        some = np.argsort(self.marks[slots])[:: 1 + len(slots) // _MOST_WITH_ERRORS]
        inside = self.images.unit(members[:: 1 + len(members) // _MOST_INSIDE])
        words = [own.word for own in scored if own.word is not None]
        fits = self.lexicon.fit(words, inside, self.images.unit(slots[some]), errors[some])
        return [own for own, fit in zip(scored, fits, strict=True) if not fit >= FITS]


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
    vectors: VectorSource | None
    diagnostics: Diagnostics

    @classmethod
    def build(
        cls,
        rows: Rows,
        sources: Sources,
        exclude: Iterable[Any] = (),
        restating: frozenset[str] = frozenset(),
    ) -> CandidatePool:
        """From ``rows.settings``, captions and vectors.

        ``exclude`` holds the class's names, and ``restating`` the captions' words for a prediction.
        """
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
            own, notes = _of_captions(texts, sources.captions, restating)
            candidates += own
            found += notes
        candidates = list(_with_repeats(candidates, len(rows)))
        marks = _marks([own for own in candidates if not own.repeats], len(rows))
        vectors = None
        if sources.embeddings is not None:
            lacking = without_vector(rows, sources.embeddings)
            missing.append((VECTOR, lacking))
            vectors = VectorSource.of(rows, sources, lacking)
            marks += vectors.marks
            candidates += vectors.words()
            found += vectors.diagnostics
        left_out = LeftOut.of([rows.groups.name, *rows.levels], exclude)
        skipped = [c for c in candidates if c.source != COLUMNS and c.name in left_out]
        kept = [c for c in candidates if c not in skipped]
        uses = Counter(name for name, _ in {(c.name, c.source) for c in kept})
        named = [replace(c, name=f"{c.name} ({c.source})") if uses[c.name] > 1 else c for c in kept]
        names = list(dict.fromkeys(c.name for c in skipped))
        return cls(named, rows.positions, marks, missing, names, vectors, found)

    def slots(self, rows: Rows) -> Array:
        return np.searchsorted(self.positions, rows.positions)

    def among(self, rows: Rows) -> tuple[CandidatePool, Rows]:
        """The candidates that most of ``rows`` have, and the rows that have all of those."""
        missing = [(name, absent[self.slots(rows)]) for name, absent in self.missing]
        scarce = list(dict.fromkeys(name for name, absent in missing if absent.mean() > 0.5))
        kept = [c for c in self.candidates if set(c.needs).isdisjoint(scarce)]
        clustered = self.vectors if self.vectors and self.vectors.lexicon is None else None
        pool = replace(self, diagnostics=())
        if scarce and (kept or (clustered and VECTOR not in scarce)):
            wording = "Did not search {names}: missing in most of the rows."
            found = warning(DroppedCovariatesWarning, "mostly_missing", wording, names=scarce)
            pool = replace(self, candidates=kept, diagnostics=(found,))
            missing = [(name, absent) for name, absent in missing if name not in scarce]
        rows = rows.require([], missing, empty_allowed=True)
        if clustered and VECTOR in dict(missing):
            pool = replace(pool, candidates=pool.candidates + clustered.clusters(self.slots(rows)))
        return pool, rows

    def describe(self) -> str:
        """The summary's line on what was searched."""
        counts = Counter(c.source for c in self.candidates if c.sign >= 0)
        parts = [f"{count:,} {_NOUNS[source]}" for source, count in counts.items()]
        if self.left_out:
            words = listing(self.left_out, 12)
            parts.append(f"left out, as words for the group or the class or as excluded: {words}")
        return "; ".join(parts)


def _with_repeats(candidates: list[Candidate], count: int) -> Iterator[Candidate]:
    """Flag a column that was given again: as it is, in other units, or as its complement."""
    keys = fixed_stream().integers(2**36, size=count)
    total, seen = keys.sum(), set()
    for own in candidates:
        if own.scores is None:
            signature = min(inside := keys[own.members].sum(), total - inside)
        else:
            signature = keys @ np.unique(own.scores, return_inverse=True)[1]
        yield replace(own, repeats=signature in seen)
        seen.add(signature)


def _marks(candidates: list[Candidate], count: int) -> Array:
    marks = np.zeros(count)
    for own, step in zip(candidates, fixed_stream().uniform(1, 2, len(candidates)), strict=True):
        if own.scores is None:
            marks[own.members] += step
        else:
            marks += step * np.nan_to_num(own.scores / np.nanmax(np.abs(own.scores)))
    return marks


def _of_captions(
    texts: list[str], captions: Any, restating: frozenset[str]
) -> tuple[list[Candidate], Diagnostics]:
    name = captions if isinstance(captions, str) else None
    candidates, restated = [], []
    for word, spellings, members in caption_words(texts):
        if spellings & restating:
            restated.append(word)
        elif len(members) >= FEWEST:
            rule = CaptionRule(spellings, name)
            candidates.append(Candidate(word, CAPTIONS, rule, (CAPTIONS,), members))
    wording = (
        "Left out {words} of the captions, which follow the prediction whatever the truth. Such a "
        "word restates the prediction, and does not explain it."
    )
    return candidates, (note("restated", wording, words=restated),) if restated else ()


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
        original = column(rows.frame, str(part.name))
        there = ~is_missing(original)
        has_rule = original[there].tolist() == part[there].tolist()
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
