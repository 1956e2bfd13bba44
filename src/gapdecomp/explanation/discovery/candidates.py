"""The settings that a search may choose from: words scored on vectors, caption words, columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, DroppedCovariatesWarning, listing
from gapdecomp.explanation.discovery.rules import CaptionRule, ColumnRule, Rule, WordRule
from gapdecomp.explanation.discovery.vocabulary import contrasted, word_scores, word_vectors
from gapdecomp.explanation.discovery.words import LeftOut, caption_words, read_captions
from gapdecomp.inputs import coding
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.terms import Terms

VOCABULARY = "vocabulary"
CAPTIONS = "captions"
COLUMNS = "columns"
FEWEST = 10  # rows on each side of a setting, in the half that is searched
_FEWEST_TO_RANK = 100
_NEAR_THE_TOP = 0.03  # a word that fits an image is within this share of its highest words


@dataclass(frozen=True, eq=False)
class Candidate:
    """Either the ``members`` of a setting, or ``scores`` whose highest the search makes one.

    A column of numbers gives two candidates: one with the ``sign`` -1 scores its low values.
    """

    name: str
    source: str
    members: Array | None = None
    scores: Array | None = None
    sign: int = 0
    needs: tuple[str, ...] = ()  # the variables without which a row's value is unknown
    rule: Rule | None = None  # gives the values of new rows

    def values(self, slots: Array) -> Array:
        """The scores of some rows; for members 1, and 0 for the rest."""
        if self.scores is not None:
            return np.asarray(self.scores[slots])
        assert self.members is not None
        return np.isin(slots, self.members, kind="table") * 1.0

    def label(self, cut: float) -> str:
        """The name of the setting that holds the rows with at least this value."""
        if not self.sign:
            return self.name
        return f"{self.name} {'>=' if self.sign > 0 else '<='} {self.sign * cut + 0.0:.6g}"


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """Candidates for some rows of a table. It serves any search among those rows.

    Its arrays are indexed by slot: a row's place among the rows that it was built for.
    """

    candidates: tuple[Candidate, ...]
    slot_of: Array  # for each row of the table; -1 if it has none
    missing: dict[str, Array]

    @classmethod
    def build(
        cls,
        rows: Rows,
        remarks: Remarks,
        *,
        embeddings: Any = None,
        vocabulary: Any = None,
        captions: Any = None,
        exclude: Iterable[Any] = (),
        encoder: Any = None,
        progress: bool = False,
    ) -> CandidatePool:
        """From ``rows.settings``, captions and vectors. ``exclude`` holds the class's names."""
        assert rows.groups is not None
        left_out = LeftOut.of([rows.groups.name, *rows.levels], exclude)
        missing: dict[str, Array] = {}
        found = list(_of_columns(rows, missing, remarks))
        skipped: list[str] = []
        if captions is not None:
            texts = read_captions(rows.frame, captions, rows.positions)
            missing[CAPTIONS] = np.array([not text for text in texts])
            rules = CaptionRule.by_word(texts, captions)
            for word, members in caption_words(texts).items():
                if len(members) >= FEWEST and word in left_out:
                    skipped.append(word)
                elif len(members) >= FEWEST:
                    found.append(
                        Candidate(word, CAPTIONS, members, needs=(CAPTIONS,), rule=rules[word])
                    )
        if embeddings is not None:
            names, vectors = word_vectors(embeddings, vocabulary, encoder, progress, remarks)
            wanted = np.array([name not in left_out for name in names])
            skipped += [name for name, keep in zip(names, wanted, strict=True) if not keep]
            vectors = contrasted(vectors)
            scores = word_scores(rows, embeddings, vectors[wanted])
            for index, row in zip(np.flatnonzero(wanted), scores, strict=True):
                rule = WordRule.of(vectors[index], embeddings)
                found.append(Candidate(names[index], VOCABULARY, scores=row, rule=rule))
        if skipped:
            remarks.note(
                "Left out, as words for the group or the class or as excluded: "
                f"{listing(dict.fromkeys(skipped), 12)}."
            )
        slot_of = np.full(len(rows.frame), -1)
        slot_of[rows.positions] = np.arange(len(rows))
        return cls(tuple(_named_apart(found)), slot_of, missing)

    def slots(self, rows: Rows) -> Array:
        slots = self.slot_of[rows.positions]
        if (slots < 0).any():
            raise DataError("These candidates were built for other rows.")
        return np.asarray(slots)

    def among(self, rows: Rows, remarks: Remarks) -> tuple[CandidatePool, Rows]:
        """The candidates that most of ``rows`` have, and the rows that have all of those."""
        slots = self.slots(rows)
        missing = {name: absent[slots] for name, absent in self.missing.items()}
        scarce = [name for name, absent in missing.items() if absent.mean() > 0.5]
        if not any(set(c.needs).isdisjoint(scarce) for c in self.candidates):
            scarce = []
        if scarce:
            remarks.warn(
                DroppedCovariatesWarning(
                    f"Did not search {listing(scarce)}: missing in most of the rows."
                )
            )
        kept = tuple(c for c in self.candidates if set(c.needs).isdisjoint(scarce))
        masks = [(name, absent) for name, absent in missing.items() if name not in scarce]
        rows = rows.require([], masks, empty_allowed=True)
        remarks.extend(rows.found)
        return replace(self, candidates=kept), rows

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
        nouns = {
            VOCABULARY: "word(s) scored on the vectors",
            CAPTIONS: "caption word(s)",
            COLUMNS: "from your columns",
        }
        return "; ".join(f"{count:,} {nouns[source]}" for source, count in counts.items())


def _named_apart(found: list[Candidate]) -> Iterator[Candidate]:
    """A name that several sources have says which it is from."""
    uses = Counter(name for name, _ in {(c.name, c.source) for c in found})
    for c in found:
        yield replace(c, name=f"{c.name} ({c.source})") if uses[c.name] > 1 else c


def _of_columns(rows: Rows, missing: dict[str, Array], remarks: Remarks) -> Iterator[Candidate]:
    """The candidates of ``rows.settings``. It records in ``missing`` the rows that lack each."""
    for part in rows.settings.parts:
        own = replace(rows.settings, parts=(part,)).missing()
        lacking = {name: absent[rows.positions] for name, absent in own}
        missing |= {name: absent | missing.get(name, False) for name, absent in lacking.items()}
        known = np.flatnonzero(~np.any([np.zeros(len(rows), bool), *lacking.values()], axis=0))
        if not len(known):
            continue
        for name, values in _coded(part, rows.positions[known], remarks):
            if coding.is_binary(values):
                rule = ColumnRule.of(part, rows.frame, name, 0)
                yield Candidate(name, COLUMNS, known[values == 1], needs=tuple(lacking), rule=rule)
                continue
            for sign in (1, -1):
                scores = np.full(len(rows), np.nan)
                scores[known] = sign * values
                rule = ColumnRule.of(part, rows.frame, name, sign)
                yield Candidate(
                    name, COLUMNS, scores=scores, sign=sign, needs=tuple(lacking), rule=rule
                )


def _coded(part: Any, positions: Array, remarks: Remarks) -> Iterator[tuple[str, Array]]:
    """Named columns of numbers. Every category gets one, or the rarer if there are two."""
    if isinstance(part, Block):
        yield from zip(part.names, part.source[part.rows[positions]].T, strict=True)
    elif isinstance(part, Terms):
        for block in part.blocks(positions):
            remarks.extend(block.diagnostics)
            yield from zip(block.names, block.take(slice(None)).T * 1.0, strict=True)
    elif isinstance(coded := coding.covariate(part.iloc[positions]), pd.Categorical):
        first = int(len(coded.categories) == 2)
        for code in range(first, len(coded.categories)):
            yield f"{part.name}[{coded.categories[code]}]", coded.codes == code
    else:
        signs = (np.abs(coded) == 1).all()  # -1/1 is binary
        yield str(part.name), coded == 1 if signs else coded
