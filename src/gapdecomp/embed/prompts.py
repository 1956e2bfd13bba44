"""Embedding prompts with the model that made the image vectors."""

from __future__ import annotations

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.store import read_store
from gapdecomp.errors import DataError, GapDecompWarning, ModelError, StoreError
from gapdecomp.inputs.vectors import Embeddings, check_same_model, unit_rows


def default_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GAPDECOMP_CACHE") or Path(base) / "gapdecomp")


class Prompter:
    """Turns prompts into vectors comparable with ``embeddings``.

    The model is loaded only when a prompt is new. With a ``cache`` folder, prompts are kept
    between runs, in a store per model.
    """

    def __init__(
        self,
        embeddings: Embeddings,
        encoder: Any = None,
        *,
        cache: PathLike | None = None,
        device: str = "auto",
        progress: bool = False,
    ) -> None:
        if not isinstance(embeddings, Embeddings):
            raise DataError(
                "Expected Embeddings (from embed.load or an Encoder), not "
                f"{type(embeddings).__name__}."
            )
        self.images = embeddings
        self._device = device
        self._progress = progress
        self._encoder = embeddings.model if encoder is None else encoder
        if self._encoder is None:
            raise ModelError(
                "These vectors do not record their model, so prompts cannot be compared with them. "
                "Name it with encoder= (--model on the command line)."
            )
        self._known: dict[str, tuple[Array, float]] = {}
        self._store = None
        if not isinstance(self._encoder, str):
            self._check(self._encoder)
        if cache is not None:
            key = (
                f"{getattr(self._encoder, 'model', self._encoder)} {embeddings.info.get('weights')}"
            )
            self._store = Path(cache) / "prompts" / hashlib.sha256(key.encode()).hexdigest()[:24]
            with suppress(StoreError):
                self._remember(read_store(self._store))

    def _check(self, source: Any) -> None:
        check_same_model(self.images, source)

    @property
    def encoder(self) -> Any:
        if isinstance(self._encoder, str):
            self._check(loaded := Encoder(self._encoder, self._device))
            self._encoder = loaded
        return self._encoder

    def _remember(self, texts: Embeddings) -> None:
        self._check(texts)
        if texts.vectors.shape[1] != self.images.vectors.shape[1]:
            raise ModelError(
                f"The images have {self.images.vectors.shape[1]} dimensions and the prompts "
                f"{texts.vectors.shape[1]}, so they come from different models."
            )
        norms = np.ones(len(texts)) if texts.norms is None else texts.norms
        self._known.update(
            zip(texts.ids, zip(unit_rows(texts.vectors), norms, strict=True), strict=True)
        )

    def __call__(self, prompts: Sequence[str], *, raw: bool = False) -> Array:
        """One unit vector per prompt; ``raw`` restores the model's own lengths."""
        if new := [text for text in dict.fromkeys(prompts) if text not in self._known]:
            encode = self.encoder.texts
            try:
                self._remember(encode(new, ids=new, out=self._store, progress=self._progress))
            except StoreError as error:  # a busy or read-only cache must not stop an analysis
                warnings.warn(f"Prompts were not cached. {error}", GapDecompWarning, stacklevel=2)
                self._store = None
                self._remember(encode(new, ids=new, progress=self._progress))
        known = [self._known[text] for text in prompts]
        return np.array([vector * norm if raw else vector for vector, norm in known])

    def prototypes(self, prompts: Any) -> tuple[list[Any], Array]:
        """Labels, and the normalised mean of each one's prompts. A bare prompt is its own label."""
        if not isinstance(prompts, Mapping):
            prompts = {text: text for text in ([prompts] if isinstance(prompts, str) else prompts)}
        ensembles = [
            [texts] if isinstance(texts, str) else list(texts) for texts in prompts.values()
        ]
        if not ensembles or not all(ensembles):
            raise DataError("Give at least one prompt for every label.")
        self([text for texts in ensembles for text in texts])
        return list(prompts), unit_rows(np.array([self(texts).mean(axis=0) for texts in ensembles]))
