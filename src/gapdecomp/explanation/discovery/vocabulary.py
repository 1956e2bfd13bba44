"""Settings that are directions among the vectors: a vocabulary's words, or else clusters."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import zscore

from gapdecomp import limits
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.embed.encoder import NoTextModel
from gapdecomp.embed.loading import load
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import DataError, GapDecompError, ModelError, quoted
from gapdecomp.inference.folds import fixed_stream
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
_CLUSTERINGS = (4, 16, 64)  # from broad kinds of image to narrow ones
_IN_CLUSTER = 10  # images, on average
_RIDGE = 3
_STRIP = 8192
_FORMS = "Give a list of words, a file with one a line, or encoder.texts(words, ids=words)."


def _some(rows: Array, most: int) -> Array:
    return rows[:: 1 + len(rows) // most]


class ImageVectors:
    """Some rows' vectors, left where they are stored. Its methods take places among those rows."""

    def __init__(self, rows: Rows, embeddings: Any) -> None:
        if isinstance(embeddings, Embeddings):
            self._at = vectors.vector_rows(embeddings, rows.frame, rows.positions, rows.id)
            self._stored, self._labels = embeddings.vectors, embeddings.ids[self._at]
            self.model = embeddings.model, vectors.fingerprint(embeddings)
        else:
            self._stored, _ = vectors.match_vectors(embeddings, rows.frame, rows.id, "embeddings")
            self._at = self._labels = rows.positions
            self.model = None, {}

    @cached_property
    def marks(self) -> Array:
        """A projection of each vector, whose rounding does not depend on the rows' order."""
        direction = fixed_stream().standard_normal(int(self._stored.shape[1]))
        return np.asarray(np.einsum("ij,j->i", self._stored, direction)[self._at])

    def unit(self, rows: Array | slice) -> Array:
        return unit_rows(self._stored[self._at[rows]], self._labels[rows], np.float32)

    def scores(self, words: Array) -> Array:
        """A row of scores for each word: its product with each image's unit vector."""
        if self._stored.shape[1] != words.shape[1]:
            raise ModelError(
                f"The images have {self._stored.shape[1]} dimensions and the vocabulary "
                f"{words.shape[1]}, so they come from different models."
            )
        words, count = words.astype(np.float32), len(self._at)
        limits.check(len(words) * count, limits.DESIGN_CELLS, "Words x rows", "Use fewer words.")
        scores = np.empty((len(words), count), np.float32)
        for strip in (slice(start, start + _STRIP) for start in range(0, count, _STRIP)):
            scores[:, strip] = words @ self.unit(strip).T
        return scores

    def clusters(self, rows: Array) -> Array:
        """In place of words: the directions from these images' mean to their k-means centres."""
        from sklearn.cluster import KMeans

        x = self.unit(_some(rows[np.unique(self.marks[rows], return_index=True)[1]], 5000))
        counts = [count for count in _CLUSTERINGS if count * _IN_CLUSTER <= len(x)]
        fits = [KMeans(count, random_state=0).fit(x - x.mean(axis=0)) for count in counts]
        return contrasted(np.vstack([fit.cluster_centers_ for fit in fits])) if fits else x[:0]


@dataclass(frozen=True, eq=False)
class WordRule:
    """A word's vector, as contrasted with its vocabulary, or a cluster's; and the model's name."""

    vector: Array
    model: str | None
    info: dict[str, Any]

    def scores(self, rows: Rows, embeddings: Any, captions: Any) -> Array:
        if embeddings is None:
            raise GapDecompError("It is scored on vectors, so give those images' embeddings.")
        if isinstance(embeddings, Embeddings):
            vectors.check_same_model(self, embeddings)
            vectors.check_same_repair(self, embeddings)
        return np.asarray(ImageVectors(rows, embeddings).scores(self.vector[None])[0])


class Lexicon:
    """``words`` score the images. ``every`` has those, and then others to judge them against."""

    def __init__(self, names: list[str], every: Array) -> None:
        self.names, self.words = names, contrasted(every[: len(names)])
        self._rivals = contrasted(every).astype(np.float32)

    def fitting(
        self, words: list[int], images: ImageVectors, inside: Array, rows: Array, errors: Array
    ) -> list[int]:
        """Those ``words`` that name the images ``inside`` a setting; all, if too few can tell.

        Every word is some direction, and so has images that score highly, even if none shows the
        thing. A true name also stands out from other words in how it follows the ``errors`` of all
        the ``rows``. And its nearest words suit the setting too, as a tray's do not suit a face.
        """
        if len(rivals := self._rivals) < _FEWEST_TO_JUDGE:
            return words
        some = _some(np.argsort(images.marks[rows]), 20_000)
        x, errors = images.unit(rows[some]), errors[some]
        spreads = (rivals @ _some(x, 500).T).std(axis=1)
        follows = zscore(rivals @ ((errors - errors.mean()) @ x) / spreads)
        suits = zscore(rivals @ images.unit(_some(inside, 200)).T).mean(axis=1)
        likeness = rivals[words] @ rivals.T / np.linalg.norm(rivals, axis=1)
        nearest = np.argsort(-likeness)[:, 1 : _NEIGHBOURS + 1]
        fits = follows[words] + suits[words] / 2 + suits[nearest].mean(axis=1)
        return list(np.compress((fits >= FITS) & (suits[words] >= _SUITS), words))


def read_words(path: PathLike) -> list[str]:
    lines = map(str.strip, decode(read_bytes(path)).splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def read_lexicon(
    embeddings: Any, vocabulary: Any, encoder: Any, progress: bool
) -> tuple[Lexicon, Diagnostics]:
    """The vocabulary as the images' model embeds it, with the default words for rivals."""
    vocabulary = DEFAULT if vocabulary is None else vocabulary
    if isinstance(vocabulary, str | os.PathLike):
        if not (path := Path(vocabulary)).exists():
            raise DataError(f"There is no vocabulary file {quoted(str(path))}. {_FORMS}")
        saved = path.is_dir() or path.suffix in (".npz", ".npy")
        vocabulary = load(path) if saved else read_words(path)
    names = vocabulary.ids if isinstance(vocabulary, Embeddings) else vocabulary
    names = list(names) if isinstance(names, Iterable) else [names]
    if wrong := [name for name in names if not (isinstance(name, str) and name.strip())]:
        raise DataError(f"The vocabulary holds {quoted(wrong[0])}, which is not a word. {_FORMS}")
    if not names:
        raise DataError("The vocabulary is empty.")
    if isinstance(vocabulary, Embeddings):
        found = _check_ready_made(embeddings, vocabulary)
        return Lexicon(list(map(str, names)), unit_rows(vocabulary.vectors, names)), found
    if not isinstance(embeddings, Embeddings):
        raise NoTextModel(
            "A bare array does not record its model, so words cannot be compared with it. Give "
            "embeddings as Embeddings, or the vocabulary as Embeddings of texts."
        )
    prompts = {word: TEMPLATE.format(word) for word in (*names, *read_words(DEFAULT))}
    prompts |= vocabulary if isinstance(vocabulary, Mapping) else {}
    prompter = Prompter(embeddings, encoder, cache=default_cache(), progress=progress)
    return Lexicon(list(dict.fromkeys(map(str, names))), prompter.prototypes(prompts)[1]), ()


def _check_ready_made(embeddings: Any, vocabulary: Embeddings) -> Diagnostics:
    if vocabulary.info.get("modality") == "image":
        raise DataError(f"The vocabulary holds vectors of images. {_FORMS}")
    if vocabulary.info.get(vectors.BY_POSITION) or all(map(str.isdecimal, vocabulary.ids)):
        raise DataError(f"The vocabulary's ids are numbers, which name no setting. {_FORMS}")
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
