"""The settings that a search may choose from: words or clusters of vectors, captions, columns."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from gapdecomp import errors
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note, warning
from gapdecomp.embed.encoder import NoTextModel
from gapdecomp.embed.scores import VECTOR, without_vector
from gapdecomp.errors import DroppedCovariatesWarning, GapDecompError, GapDecompWarning, listing
from gapdecomp.explanation.discovery.vocabulary import ImageVectors, Lexicon, WordRule, read_lexicon
from gapdecomp.explanation.discovery.words import CaptionRule, LeftOut, caption_words, read_captions
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inputs import coding
from gapdecomp.inputs.frames import column, fold, has_column, is_missing
from gapdecomp.inputs.rows import Rows

VOCABULARY, CLUSTERS, CAPTIONS, COLUMNS = "vocabulary", "clusters", "captions", "columns"
FEWEST = 10  # rows on each side of a setting, in the half that is searched
_NOUNS = {
    VOCABULARY: "vocabulary word",
    CLUSTERS: "unnamed cluster",
    CAPTIONS: "caption word",
    COLUMNS: "column value",
}


@dataclass(frozen=True)
class Sources:
    embeddings: Any = None
    vocabulary: Any = None
    captions: Any = None
    encoder: Any = None
    progress: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.embeddings, str | os.PathLike):
            raise GapDecompError("embeddings are vectors. Open a store with gapdecomp.embed.load.")

    @property
    def given(self) -> tuple[bool, bool]:
        return self.embeddings is not None, self.captions is not None

    def __bool__(self) -> bool:
        return any(self.given)

    def lexicon(self) -> tuple[Lexicon | None, Diagnostics]:
        """None if no words can be embedded, unless the user asked for some."""
        try:
            return read_lexicon(self.embeddings, self.vocabulary, self.encoder, self.progress)
        except (errors.ModelError, errors.MissingExtraError) as error:
            wordless = isinstance(error, NoTextModel)
            asked = self.vocabulary is not None or (self.encoder is not None and not wordless)
            if asked and isinstance(error, errors.ModelError):
                raise
            wording = "Settings are shown by their images, as no words could be embedded. {why}"
            found = warning(GapDecompWarning, "no_words", wording, why=str(error))
            return None, () if wordless else (found,)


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


# A candidate's rule scores rows that were not searched, with NaN where that is unknown.
Rule: TypeAlias = WordRule | CaptionRule | ColumnRule
Words: TypeAlias = Collection[Any]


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
class CandidatePool:
    """Candidates for the rows at some ``positions`` of a table, for any search among those rows.

    Its arrays are indexed by slot: a row's place among the positions.
    """

    candidates: list[Candidate]
    positions: Array
    marks: Array  # a number that two rows share only if no candidate tells them apart
    missing: list[tuple[str, Array]]
    left_out: list[str]
    images: ImageVectors | None
    lexicon: Lexicon | None
    diagnostics: Diagnostics

    @classmethod
    def build(
        cls, rows: Rows, sources: Sources, exclude: Words = (), restating: Words = ()
    ) -> Self:
        """From ``rows.settings``, captions and vectors.

        ``exclude`` holds the class's names, and ``restating`` the captions' words for a prediction.
        """
        assert rows.groups is not None
        missing = [(name, absent[rows.positions]) for name, absent in rows.settings.missing()]
        read = [_of_columns(rows, part) for part in rows.settings.parts]
        if sources.captions is not None:
            texts = read_captions(rows, sources.captions)
            missing.append((CAPTIONS, np.array([not text for text in texts])))
            read.append(_of_captions(texts, sources.captions, restating))
        candidates, marks = _marked([one for own, _ in read for one in own], len(rows))
        found = tuple(one for _, notes in read for one in notes)
        images = lexicon = None
        if sources.embeddings is not None:
            lacking = without_vector(rows, sources.embeddings)
            missing.append((VECTOR, lacking))
            # A row that lacks a vector borrows one, and is never searched with it.
            stand_ins = np.where(lacking, lacking.argmin(), np.arange(len(rows)))
            lexicon, notes = sources.lexicon()
            images = ImageVectors(rows.take(stand_ins), sources.embeddings)
            marks, found = marks + images.marks * ~lacking, found + notes
            candidates += _along(images, lexicon.words, lexicon.names) if lexicon else ()
        left_out = LeftOut([rows.groups.name, *rows.levels], exclude)
        skipped = [c for c in candidates if c.source != COLUMNS and c.name in left_out]
        kept = [c for c in candidates if c not in skipped]
        uses = Counter(name for name, _ in {(c.name, c.source) for c in kept})
        named = [replace(c, name=f"{c.name} ({c.source})") if uses[c.name] > 1 else c for c in kept]
        names = list(dict.fromkeys(c.name for c in skipped))
        return cls(named, rows.positions, marks, missing, names, images, lexicon, found)

    def slots(self, rows: Rows) -> Array:
        return np.searchsorted(self.positions, rows.positions)

    def among(self, rows: Rows) -> tuple[Self, Rows]:
        """The candidates that most of ``rows`` have, and the rows that have all of those."""
        missing = [(name, absent[self.slots(rows)]) for name, absent in self.missing]
        scarce = list(dict.fromkeys(name for name, absent in missing if absent.mean() > 0.5))
        kept = [c for c in self.candidates if set(c.needs).isdisjoint(scarce)]
        wordless = None if self.lexicon else self.images
        pool = replace(self, diagnostics=())
        if scarce and (kept or (wordless and VECTOR not in scarce)):
            wording = "Did not search {names}: missing in most of the rows."
            found = warning(DroppedCovariatesWarning, "mostly_missing", wording, names=scarce)
            pool = replace(self, candidates=kept, diagnostics=(found,))
            missing = [(name, absent) for name, absent in missing if name not in scarce]
        rows = rows.require([], missing, empty_allowed=True)
        if wordless and VECTOR in dict(missing):
            clusters = _along(wordless, wordless.clusters(self.slots(rows)), None)
            pool = replace(pool, candidates=pool.candidates + clusters)
        return pool, rows

    def describe(self) -> str:
        counts = Counter(c.source for c in self.candidates if c.sign >= 0)
        parts = [errors.counted(count, _NOUNS[source]) for source, count in counts.items()]
        if self.left_out:
            words = listing(self.left_out, 12)
            parts.append(f"left out, as words for the group or the class or as excluded: {words}")
        return "; ".join(parts)


def _along(images: ImageVectors, directions: Array, names: list[str] | None) -> list[Candidate]:
    """Words or, without names, clusters."""
    found = []
    for j, scores in enumerate(images.scores(directions)):
        name, source, word = (names[j], VOCABULARY, j) if names else (f"({j})", CLUSTERS, None)
        rule = WordRule(directions[j], *images.model)
        found.append(Candidate(name, source, rule, (VECTOR,), scores=scores, word=word))
    return found


def _marked(candidates: list[Candidate], count: int) -> tuple[list[Candidate], Array]:
    """Flag a column given again (as it is, in other units, or negated), and mark by the others."""
    keys, steps = fixed_stream().integers(2**36, size=count), fixed_stream()
    flagged, seen, marks, total = [], set(), np.zeros(count), keys.sum()
    for own in candidates:
        if own.scores is None:
            at, values = own.members, 1.0
            signature = min(inside := keys[at].sum(), total - inside)
        else:
            at, values = np.arange(count), np.nan_to_num(own.scores / np.nanmax(abs(own.scores)))
            signature = keys @ np.unique(own.scores, return_inverse=True)[1]
        flagged.append(replace(own, repeats=signature in seen))
        if signature not in seen:
            marks[at] += steps.uniform(1, 2) * values
        seen.add(signature)
    return flagged, marks


def _of_captions(
    texts: list[str], captions: Any, restating: Words
) -> tuple[list[Candidate], Diagnostics]:
    name = captions if isinstance(captions, str) else None
    candidates, restated = [], []
    for word, spellings, members in caption_words(texts):
        if not spellings.isdisjoint(restating):
            restated.append(word)
        elif len(members) >= FEWEST:
            rule = CaptionRule(spellings, name)
            candidates.append(Candidate(word, CAPTIONS, rule, (CAPTIONS,), members))
    wording = "Left out {words} of the captions: such a word restates the prediction."
    return candidates, (note("restated", wording, words=restated),) if restated else ()


def _of_columns(rows: Rows, part: Any) -> tuple[list[Candidate], Diagnostics]:
    alone = replace(rows.settings, parts=(part,))
    lacking = list(alone.missing())
    needs = tuple(name for name, _ in lacking)
    absent = np.any([np.zeros(len(rows.frame), bool), *(own for _, own in lacking)], axis=0)
    known = np.flatnonzero(~absent[rows.positions])
    if not len(known):
        return [], ()
    at, has_rule = rows.positions[known], isinstance(part, pd.Series)
    if has_rule and has_column(rows.frame, str(part.name)):
        original = column(rows.frame, str(part.name))
        there = ~is_missing(original)
        has_rule = original[there].tolist() == part[there].tolist()
    if isinstance(part, pd.Series):
        columns, found = _coded(part.iloc[at])
    else:
        blocks = alone.blocks(at)
        each = (zip(own.names, own.take(slice(None)).T, strict=True) for own in blocks)
        columns = ((name, None, values * 1.0) for own in each for name, values in own)
        found = tuple(one for own in blocks for one in own.diagnostics)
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


def _coded(own: pd.Series) -> tuple[Iterable[tuple[str, Any, Array]], Diagnostics]:
    """Names, levels and numbers. Every category gets a column, or the rarer if there are two."""
    name, coded = str(own.name), coding.covariate(own)
    notes = coding.covariate_notes(own, coded)
    if isinstance(coded, pd.Categorical):
        levels = coded.categories[1:] if len(coded.categories) == 2 else coded.categories
        return ((name, level, coded == level) for level in levels), notes
    signs = (np.abs(coded) == 1).all()  # -1/1 is binary
    return [(name, None, coded == 1 if signs else coded)], notes
