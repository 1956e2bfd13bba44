"""A vocabulary: its texts, their vectors, and each image's score for each of them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import zscore

from gapdecomp import limits
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.embed.encoder import NoTextModel
from gapdecomp.embed.loading import load
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import DataError, GapDecompError, ModelError, quoted
from gapdecomp.inputs import vectors
from gapdecomp.inputs.files.content import decode, read_bytes
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import Embeddings, unit_rows

DEFAULT = Path(__file__).with_name("vocabulary.txt")
TEMPLATE = "a photo of {}"
FITS = 6.75  # the least fit of a name; benchmarks/discovery.py measures what it lets through
_SUITS = 1.5  # below this standing in a setting's images, a word does not fit at all
_NEIGHBOURS = 3
_FEWEST_TO_JUDGE = 100  # words, to tell how high a score is
_FEWEST_TO_CONTRAST = 20  # what fewer words have in common is the words themselves
_FOR_SPREAD = 500  # images
_RIDGE = 3
_STRIP = 8192


class Lexicon(NamedTuple):
    """``words`` score the images. ``rivals`` are those and any others to judge them against."""

    names: list[str]
    words: Array
    rivals: Array

    @classmethod
    def of(cls, names: list[str], every: Array) -> Lexicon:
        return cls(names, contrasted(every[: len(names)]), contrasted(every).astype(np.float32))

    def fit(self, words: list[int], inside: Array, images: Array, errors: Array) -> Array:
        """How well words name the images ``inside`` a setting; infinite if too few can tell.

        Every word is some direction, and so has images that score highly, even if none shows the
        thing. A true name also stands out from other words in how it follows the ``errors`` of all
        the ``images``. And its nearest words suit the setting too, as a tray's do not suit a face.
        """
        if len(self.rivals) < _FEWEST_TO_JUDGE:
            return np.full(len(words), np.inf)
        spreads = (self.rivals @ images[:: 1 + len(images) // _FOR_SPREAD].T).std(axis=1)
        follows = zscore(self.rivals @ ((errors - errors.mean()) @ images) / spreads)
        suits = zscore(self.rivals @ inside.T).mean(axis=1)
        likeness = self.rivals[words] @ self.rivals.T / np.linalg.norm(self.rivals, axis=1)
        nearest = np.argsort(-likeness)[:, 1 : _NEIGHBOURS + 1]
        fits = follows[words] + suits[words] / 2 + suits[nearest].mean(axis=1)
        return np.where(suits[words] < _SUITS, 0, fits)


def read_words(path: PathLike) -> list[str]:
    """A text file's lines, less blank ones and those that start with ``#``."""
    lines = map(str.strip, decode(read_bytes(path)).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_lexicon(
    embeddings: Any, vocabulary: Any, encoder: Any, progress: bool
) -> tuple[Lexicon, Diagnostics]:
    """The vocabulary as the images' model embeds it, with the default words for rivals."""
    if vocabulary is None:
        vocabulary = DEFAULT
    if isinstance(vocabulary, str | os.PathLike):
        vocabulary = _open(Path(vocabulary))
    if isinstance(vocabulary, Embeddings):
        found = _check_ready_made(embeddings, vocabulary)
        words = unit_rows(vocabulary.vectors, vocabulary.ids)
        return Lexicon.of(vocabulary.ids.tolist(), words), found
    prompts = _prompts(vocabulary)
    if not isinstance(embeddings, Embeddings):
        raise NoTextModel(
            "A bare array does not record its model, so words cannot be compared with it. Give "
            "embeddings as Embeddings, or the vocabulary as Embeddings of texts."
        )
    prompter = Prompter(embeddings, encoder, cache=default_cache(), progress=progress)
    others = {word: TEMPLATE.format(word) for word in read_words(DEFAULT) if word not in prompts}
    _, every = prompter.prototypes({**prompts, **others})
    return Lexicon.of(list(map(str, prompts)), every), ()


def _open(path: Path) -> list[str] | Embeddings:
    if not os.path.exists(path):
        raise DataError(
            f"There is no vocabulary file {quoted(str(path))}. Give a file with one word or phrase "
            "a line or, in Python, a list of them."
        )
    return load(path) if path.is_dir() or path.suffix in (".npz", ".npy") else read_words(path)


def _prompts(vocabulary: Any) -> Mapping[str, Any]:
    if not isinstance(vocabulary, Iterable):
        raise DataError(
            f"vocabulary must be texts, or Embeddings of texts, not {type(vocabulary).__name__}."
        )
    words = list(vocabulary)
    if not words:
        raise DataError("The vocabulary is empty.")
    for word in words:
        if not isinstance(word, str) or not word.strip():
            raise DataError(
                f"The vocabulary holds {quoted(word)}, which is not a word. Give texts, or "
                "Embeddings of texts whose ids are their names."
            )
    if isinstance(vocabulary, Mapping):
        return vocabulary
    return {word: TEMPLATE.format(word) for word in words}


def _check_ready_made(embeddings: Any, vocabulary: Embeddings) -> Diagnostics:
    if not len(vocabulary):
        raise DataError("The vocabulary is empty.")
    if vocabulary.info.get("modality") == "image":
        raise DataError("The vocabulary holds vectors of images. Give it vectors of texts.")
    if vocabulary.info.get(vectors.BY_POSITION) or all(map(str.isdecimal, vocabulary.ids)):
        raise DataError(
            "The vocabulary's ids are numbers, so its settings would have no names. Embed the "
            "words with their names as ids: encoder.texts(words, ids=words)."
        )
    if isinstance(embeddings, Embeddings):
        vectors.check_same_model(embeddings, vocabulary)
        if embeddings.model is not None and vocabulary.model is not None:
            return ()
    wording = (
        "The images' vectors and the vocabulary's do not both record their model. The names of "
        "settings mean something only if one model made both."
    )
    return (note("unrecorded_model", wording),)


def contrasted(words: Array) -> Array:
    """Word vectors with what many of them share removed or damped, so that each is more its own.

    Subtracting their mean subtracts each image's mean score. They are then partly whitened.
    """
    centred = words - words.mean(axis=0)
    if len(words) < _FEWEST_TO_CONTRAST or not centred.any():
        return words
    spread = centred.T @ centred
    variances, axes = np.linalg.eigh(spread)
    ridge = _RIDGE * np.trace(spread) / min(words.shape)
    return np.asarray((centred @ axes) / np.sqrt(variances + ridge) @ axes.T)


class RowVectors(NamedTuple):
    """All the images' vectors, and each row's place among them and its label."""

    vectors: Array
    at: Array
    labels: Array

    @classmethod
    def of(cls, rows: Rows, embeddings: Any) -> RowVectors:
        if isinstance(embeddings, Embeddings):
            at = vectors.vector_rows(embeddings, rows.frame, rows.positions, rows.id)
            return cls(embeddings.vectors, at, embeddings.ids[at])
        images, _ = vectors.match_vectors(embeddings, rows.frame, rows.id, "embeddings")
        return cls(images, rows.positions, rows.positions)

    def unit(self, rows: Array | slice) -> Array:
        return unit_rows(self.vectors[self.at[rows]], self.labels[rows], np.float32)

    def scores(self, words: Array) -> Array:
        """A row of scores for each word: its product with each image's unit vector."""
        if self.vectors.shape[1] != words.shape[1]:
            raise ModelError(
                f"The images have {self.vectors.shape[1]} dimensions and the vocabulary "
                f"{words.shape[1]}, so they come from different models."
            )
        words, count = words.astype(np.float32), len(self.at)
        limits.check(
            len(words) * count, limits.DESIGN_CELLS, "Words times rows", "Use fewer words."
        )
        scores = np.empty((len(words), count), np.float32)
        for start in range(0, count, _STRIP):
            strip = slice(start, start + _STRIP)
            scores[:, strip] = words @ self.unit(strip).T
        return scores


@dataclass(frozen=True, eq=False)
class WordRule:
    """A word's vector, as contrasted with its vocabulary, or a cluster's; and the model's name."""

    vector: Array
    model: str | None
    info: dict[str, Any]

    @classmethod
    def of(cls, vector: Array, embeddings: Any) -> WordRule:
        if not isinstance(embeddings, Embeddings):
            return cls(vector, None, {})
        return cls(vector, embeddings.model, vectors.fingerprint(embeddings))

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        if embeddings is None:
            raise GapDecompError("It is scored on vectors, so give those images' embeddings.")
        if isinstance(embeddings, Embeddings):
            vectors.check_same_model(self, embeddings)
            vectors.check_same_repair(self, embeddings)
        return np.asarray(RowVectors.of(rows, embeddings).scores(self.vector[None])[0])
