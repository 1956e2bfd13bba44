"""Embedding prompts with the model that made the image vectors."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import manifest, store
from gapdecomp.embed.backends import is_image_only
from gapdecomp.embed.encoder import Encoder, NoTextModel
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
            kind = type(embeddings).__name__
            raise DataError(f"Expected Embeddings (from embed.load or an Encoder), not {kind}.")
        self.images, self._device, self._progress = embeddings, device, progress
        self._encoder: Any = embeddings.model if encoder is None else encoder
        if self._encoder is None:
            raise NoTextModel(
                "These vectors do not record their model, so prompts cannot be compared with them. "
                "Name it with encoder= (--model on the command line)."
            )
        if encoder is None and is_image_only(embeddings.info):
            raise NoTextModel.image_only(self._encoder)
        self._known: dict[str, tuple[Array, float]] = {}
        self._store = None if cache is None else Path(cache) / "prompts" / self._cache_key()
        self._cached_by: dict[str, Any] | None = None  # empty if the cache is damaged
        if self._store is not None and store.was_begun(self._store):
            self._cached_by = {}
            with suppress(StoreError, ModelError):
                self._remember(cached := store.read(self._store))
                self._cached_by = cached.info
        if not isinstance(self._encoder, str):
            self._adopt(self._encoder)

    def _cache_key(self) -> str:
        """For a named model it comes from the images, so that a warm cache needs no model."""
        model = getattr(self._encoder, "model", self._encoder)
        info = self.images.info | getattr(self._encoder, "info", {"precision": "float32"})
        facts = [model, *(info.get(key) for key in ("weights", "architecture", "precision"))]
        key = json.dumps([manifest.FORMAT_VERSION, *facts])
        return hashlib.sha256(key.encode()).hexdigest()[:24]

    @property
    def encoder(self) -> Any:
        if isinstance(name := self._encoder, str):
            try:
                self._adopt(Encoder(name, self._device, precision="float32"))
            except ModelError as error:  # an analysis that can do without words reports this
                if os.path.isabs(path := name.partition(":")[2]):
                    error.args = (str(error).replace(path, f".../{os.path.basename(path)}"),)
                raise
        return self._encoder

    def _adopt(self, encoder: Any) -> None:
        """Also empty a cache that is damaged, or that a since replaced checkpoint filled."""
        check_same_model(self.images, encoder)
        self._encoder = encoder
        if self._store is None or self._cached_by is None or "weights" not in encoder.info:
            return
        if manifest.first_difference(self._cached_by, {**encoder.info, "modality": "text"}):
            self._known.clear()
            shutil.rmtree(self._store, ignore_errors=True)

    def _remember(self, texts: Embeddings) -> None:
        check_same_model(self.images, texts)
        if texts.vectors.shape[1] != self.images.vectors.shape[1]:
            raise ModelError(
                f"The images have {self.images.vectors.shape[1]} dimensions and the prompts "
                f"{texts.vectors.shape[1]}, so they come from different models."
            )
        norms = np.ones(len(texts)) if texts.norms is None else texts.norms
        for text, vector, norm in zip(texts.ids, unit_rows(texts.vectors), norms, strict=True):
            self._known[text] = vector, norm

    def __call__(self, prompts: Sequence[str], *, raw: bool = False) -> Array:
        """One unit vector per prompt; ``raw`` restores the model's own lengths."""
        if any(text not in self._known for text in prompts):
            encode = self.encoder.texts  # loading the model may show the cache to be stale
            new = [text for text in dict.fromkeys(prompts) if text not in self._known]
            try:
                self._remember(encode(new, ids=new, out=self._store, progress=self._progress))
            except (StoreError, DataError) as error:  # a busy or read-only cache stops no analysis
                self._store = None
                self._remember(encode(new, ids=new, progress=self._progress))
                wording = "Prompts were not cached. {why}"
                issue([warning(GapDecompWarning, "prompts_not_cached", wording, why=str(error))])
        known = [self._known[text] for text in prompts]
        return np.array([vector * norm if raw else vector for vector, norm in known])

    def prototypes(self, prompts: Any) -> tuple[list[Any], Array]:
        """Labels, and the normalised mean of each one's prompts. A bare prompt is its own label."""
        if not isinstance(prompts, Mapping):
            prompts = {text: text for text in ([prompts] if isinstance(prompts, str) else prompts)}
        ensembles = [[own] if isinstance(own, str) else list(own) for own in prompts.values()]
        if not ensembles or not all(ensembles):
            raise DataError("Give at least one prompt for every label.")
        self([text for texts in ensembles for text in texts])
        return list(prompts), unit_rows(np.array([self(texts).mean(axis=0) for texts in ensembles]))
