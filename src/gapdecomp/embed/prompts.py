"""Embedding prompts with the model that made the image vectors."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.embed import manifest, store
from gapdecomp.embed.encoder import Encoder
from gapdecomp.errors import DataError, GapDecompWarning, ModelError, StoreError
from gapdecomp.inputs.vectors import Embeddings, check_same_model, unit_rows


def default_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("GAPDECOMP_CACHE") or Path(base) / "gapdecomp")


class Prompter:
    """Turns prompts into vectors comparable with ``embeddings``.

    The model is loaded only when a prompt is new. With a ``cache`` folder, prompts are kept
    between runs, in a store per model and precision. A model that is loaded by name embeds them
    in float32 on any device, so that an analysis does not depend on which machine filled the cache.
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
        self._encoder: Any = embeddings.model if encoder is None else encoder
        if self._encoder is None:
            raise ModelError(
                "These vectors do not record their model, so prompts cannot be compared with them. "
                "Name it with encoder= (--model on the command line)."
            )
        self._known: dict[str, tuple[Array, float]] = {}
        self._by_name = isinstance(self._encoder, str)
        if not self._by_name:
            self._check(self._encoder)
        self._store = None if cache is None else Path(cache) / "prompts" / self._cache_key()
        self._cached_by: dict[str, Any] | None = None
        self._spoilt = False
        if self._store is not None:
            self._recall(self._store)

    def _cache_key(self) -> str:
        """It comes from what the images record, so that a warm cache needs no model."""
        if self._by_name:
            model, info = self._encoder, {**self.images.info, "precision": "float32"}
        else:
            model, info = self._encoder.model, {**self.images.info, **self._encoder.info}
        facts = [model, *(info.get(key) for key in ("weights", "architecture", "precision"))]
        key = json.dumps([manifest.FORMAT_VERSION, *facts])
        return hashlib.sha256(key.encode()).hexdigest()[:24]

    def _recall(self, folder: Path) -> None:
        try:
            cached = store.read_store(folder)
            self._remember(cached)
        except (StoreError, ModelError):  # it is made anew when the first prompt is asked for
            self._spoilt = os.path.isdir(folder)
            return
        self._cached_by = cached.info
        if not self._by_name:
            self._forget_if_stale()

    def _forget_if_stale(self) -> None:
        """Images that record no fingerprint cannot show that a checkpoint has been replaced."""
        if self._cached_by is None or "weights" not in self._encoder.info:
            return
        made_by = {**self._text_encoder().info, "modality": "text"}
        if manifest.first_difference(self._cached_by, made_by):
            self._known.clear()
            self._spoilt = True
        self._cached_by = None

    def _check(self, source: Any) -> None:
        check_same_model(self.images, source)

    @property
    def encoder(self) -> Any:
        if isinstance(self._encoder, str):
            self._check(loaded := Encoder(self._encoder, self._device))
            self._encoder = loaded
            self._forget_if_stale()
        return self._encoder

    def _text_encoder(self) -> Any:
        encoder = self.encoder
        if self._by_name and encoder.info.get("precision") == "float16":
            return encoder.at_precision("float32")
        return encoder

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
        if any(text not in self._known for text in prompts):
            encode = self._text_encoder().texts  # loading the model may show the cache to be stale
            new = [text for text in dict.fromkeys(prompts) if text not in self._known]
            try:
                if self._store is not None and self._spoilt:
                    store.clear(self._store)
                    self._spoilt = False
                self._remember(encode(new, ids=new, out=self._store, progress=self._progress))
            except (StoreError, DataError) as error:  # a busy or read-only cache stops no analysis
                self._store = None
                self._remember(encode(new, ids=new, progress=self._progress))
                warnings.warn(f"Prompts were not cached. {error}", GapDecompWarning, stacklevel=2)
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
