"""The words of captions; and those that only name the group, the class or the prediction."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.constructs.matching import row_texts
from gapdecomp.errors import DataError, GapDecompError
from gapdecomp.inputs.frames import fold
from gapdecomp.inputs.rows import Rows

# Thai and Lao, Myanmar, Khmer, kana, and Han: the scripts that put no space between words.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)")
_LONGEST_PIECE = 6
_FEWEST_IN_CELL = 10
_LISTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_FILLERS = frozenset(_LISTS["fillers"].split())


def tokens(text: Any) -> list[str]:
    """A text's words. In a script without spaces, every short run of characters counts as one."""
    parts = _UNSPACED.split("".join(map(_letter_or_space, fold(text))))
    pieces = [
        run[start : start + length]
        for run in parts[1::2]
        for length in range(1, _LONGEST_PIECE + 1)
        for start in range(len(run) - length + 1)
    ]
    return " ".join(parts[::2]).split() + pieces


@cache
def _letter_or_space(character: str) -> str:
    """Vowel signs and accents are marks, and are part of a word. Joiners are not, and part none."""
    if character in "\u200c\u200d\ufe0f":
        return ""
    return character if unicodedata.category(character)[0] in "LM" else " "


def _stems(text: Any) -> frozenset[str]:
    """A text's words without their English endings, so that cook, cooks and cooking are one."""
    words = [word for word in tokens(text) if word not in _FILLERS]
    return frozenset(re.sub(r"(?<=\w{3})(ing|ed|es|e|(?<!s)s)$", "", word) for word in words)


class LeftOut:
    """The candidates that merely name the ``group``, its levels, or any of the ``others``."""

    def __init__(self, group: list[Any], others: Iterable[Any]) -> None:
        spoken = {word for name in group for word in tokens(name)}
        kinds = (own for own in _LISTS["people"] if spoken.intersection(own["signs"].split()))
        words = (word for own in kinds for text in own.values() for word in text.split())
        self._people = {word + end for word in words for end in ("", "s")}
        self._phrases = list(map(_stems, [*group, *others]))

    def __contains__(self, name: str) -> bool:
        stems = _stems(name)
        within = bool(stems) and any(stems <= phrase for phrase in self._phrases)
        return within or not self._people.isdisjoint(tokens(name))


def read_captions(rows: Rows, captions: Any) -> list[str]:
    """Each row's text. A row's several captions are joined; one with none is empty."""
    cells = row_texts(rows.frame, captions, "captions")
    texts = [" ".join(cells[position] or ()).strip() for position in rows.positions]
    if not any(map(tokens, texts)):
        raise DataError("The captions hold no words. Give columns of numbers as candidates.")
    return texts


def caption_words(texts: list[str]) -> Iterator[tuple[str, frozenset[str], Array]]:
    """Each word's commonest spelling, all its spellings, and its texts. A plural is a spelling."""
    found: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        for word in set(tokens(text)) - _FILLERS:
            found.setdefault(word, []).append(row)
    # A piece that is only ever seen within a longer one is no word.
    pieces = filter(_UNSPACED.match, found)
    within = {
        part for own in pieces for part in (own[1:], own[:-1]) if found.get(part) == found[own]
    }
    forms: dict[str, list[str]] = {}
    for word in sorted(found.keys() - within):
        forms.setdefault(_singular(word, found), []).append(word)
    for words in forms.values():
        members = np.unique(np.concatenate([found[word] for word in words]))
        yield max(words, key=lambda word: len(found[word])), frozenset(words), members


def _singular(word: str, known: Mapping[str, Any]) -> str:
    for ending in (r"(?<=\w\w[^s])s$", r"(?:(?<=[sxz])|(?<=[cs]h))es$"):
        if (shorter := re.sub(ending, "", word)) != word and shorter in known:
            return shorter
    return word


def restating_words(
    rows: Rows, captions: Any, true: Array, predictions: Iterable[Array]
) -> frozenset[str]:
    """The spellings of the words that follow a model's prediction, whatever the truth.

    Such a word is rare unless one class is predicted, and is then as common whether or not that is
    right. A setting that causes errors is commoner where it is wrong, and the class's own word
    where it is right.
    """
    if captions is None:
        return frozenset()
    texts = read_captions(rows, captions)
    known = np.array([bool(text) for text in texts])
    words = list(caption_words([text for text in texts if text]))
    found: set[str] = set()
    for predicted in predictions:
        codes = np.unique([true[known], predicted[known]], return_inverse=True)[1].reshape(2, -1)
        everywhere = cache(partial(_cells, codes))
        for _, spellings, members in words:
            if len(members) >= _FEWEST_IN_CELL:
                label = int(np.bincount(codes[1, members]).argmax())
                if _restates(_cells(codes[:, members], label), everywhere(label)):
                    found |= spellings
    return frozenset(found)


def _cells(codes: Array, label: int) -> Array:
    """Counts by whether the label is predicted (the row), and whether it is true (the column)."""
    true, predicted = codes == label
    return np.bincount(2 * predicted + true, minlength=4).reshape(2, 2)


def _restates(counts: Array, sizes: Array) -> bool:
    otherwise, (wrongly, rightly) = counts / np.where(sizes >= _FEWEST_IN_CELL, sizes, np.nan)
    least = np.fmin(wrongly, rightly)
    if not (np.fmax(*otherwise) < least / 4 and least * sizes[0].sum() >= 2 * _FEWEST_IN_CELL):
        return False
    if np.isnan(wrongly - rightly):  # only a word that is always there can then be told
        return bool(least > 0.9)
    without, with_class = counts.sum(axis=0) / sizes.sum(axis=0)
    return bool(counts[1].min() >= 5 and abs(wrongly - rightly) < with_class - without)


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
