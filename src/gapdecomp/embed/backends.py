"""What the runner needs of a model, and the models of open_clip."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from gapdecomp.embed.architecture import fingerprint, open_clip_settings
from gapdecomp.embed.pixels import Arrays, Preprocessor, transform_halves
from gapdecomp.errors import GapDecompWarning, ModelError, cause, listing, require, suggestion

DEFAULT_MODEL = "ViT-B-32:laion2b_s34b_b79k"
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
Tensors = dict[str, Any]


class Backend:
    """A loaded model. ``module`` is its torch module."""

    name: str
    module: Any
    architecture: str
    preprocessor: Preprocessor
    preprocessing: dict[str, Any]
    reads_text = True

    def prepare(self, image: Any) -> Arrays:
        """One image's share of a batch for ``encode_images``. Worker threads call this."""
        return self.preprocessor.prepare(image)

    def encode_images(self, batch: Tensors) -> Any:
        raise NotImplementedError

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        """The model's input, and how many of the texts were cut short."""
        raise NotImplementedError

    def encode_texts(self, batch: Tensors) -> Any:
        raise NotImplementedError

    def text_stack(self) -> tuple[Any, Any, bool]:
        """The text layers, the token embeddings, and whether the last position is pooled."""
        raise NotImplementedError

    def fingerprinted(self) -> list[Any]:
        """The parameters behind ``weights``. Stores hold it, so the choice must never change."""
        return list(self.module.parameters())

    def describe(self) -> dict[str, Any]:
        """What a store records. ``weights`` and ``architecture`` are the same wherever it loads."""
        samples = sorted(
            p.detach().flatten()[:: max(1, p.numel() // 256)].float().numpy().tobytes()
            for p in self.fingerprinted()
        )
        scale, bias = (getattr(self.module, key, None) for key in ("logit_scale", "logit_bias"))
        return {
            "model": self.name,
            "weights": hashlib.sha256(b"".join(samples)).hexdigest()[:32],
            "architecture": self.architecture,
            "preprocessing": json.loads(json.dumps(self.preprocessing)),
            "logit_scale": None if scale is None else scale.exp().item(),
            "logit_bias": None if bias is None else bias.item(),
        }


def checked_tokenizer(name: str, load: Callable[[], Any]) -> Any:
    """Loaded with the model, so that its lack shows before any image is embedded."""
    remedy = "Its files must be in the model's folder, or be reachable on the Hugging Face hub."
    try:
        tokenizer = load()
    except Exception as error:  # the hub, the files and sentencepiece each fail differently
        raise ModelError(
            f"Cannot load the tokenizer of {name}: {cause(error)}. {remedy}"
        ) from error
    # Given no files, transformers makes a tokenizer to which every word is unknown.
    inner = getattr(tokenizer, "tokenizer", tokenizer)
    if hasattr(inner, "get_vocab") and len(inner) - len(set(inner.all_special_tokens)) < 2:
        raise ModelError(f"The tokenizer of {name} is missing: it has no vocabulary. {remedy}")
    return tokenizer


class OpenClip(Backend):
    def __init__(self, name: str) -> None:
        library = require("open_clip", "embed")
        self.name = source = name
        options: dict[str, Any] = {}
        if not name.startswith(("hf-hub:", "local-dir:")):
            source, options = _resolve(library, name)
            self.name = f"{source}:{options['pretrained']}"
        elif name.startswith("local-dir:"):
            self.name = "local-dir:" + os.path.abspath(name.removeprefix("local-dir:"))
        # Unlike create_model, this refuses to go on with random weights.
        self.module, transform = library.create_model_from_pretrained(source, **options)
        self._tokenizer = checked_tokenizer(self.name, lambda: library.get_tokenizer(source))
        self.preprocessor = Preprocessor(
            "image", partial(_transformed, transform), transform_halves(transform)
        )
        settings = library.get_model_preprocess_cfg(self.module)
        self.preprocessing = {key: settings.get(key) for key in ("size", *_PREPROCESSING)}
        built = open_clip_settings(library.get_model_config(source), settings, self.module)
        self.architecture = fingerprint("open_clip", built, self.module)

    def encode_images(self, batch: Tensors) -> Any:
        return self.module.encode_image(self.preprocessor.finish(batch)["image"], normalize=False)

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        tokens = self._tokenizer(texts)
        length = tokens.shape[1]
        longer = self._tokenizer(texts, context_length=length + 1)
        cut = (longer[:, :length] != tokens).any(dim=1)
        return {"text": tokens}, int(cut.sum())

    def encode_texts(self, batch: Tensors) -> Any:
        return self.module.encode_text(batch["text"], normalize=False)

    def text_stack(self) -> tuple[Any, Any, bool]:
        tower = getattr(self.module, "text", self.module)
        pooling = getattr(tower, "pool_type", getattr(tower, "text_pool_type", None))
        if not hasattr(tower, "token_embedding") or pooling not in ("argmax", "eos", "last"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        return tower.transformer, tower.token_embedding, pooling == "last"


def _transformed(transform: Any, image: Any) -> Tensors:
    return {"image": transform(image)}


def _resolve(library: Any, name: str) -> tuple[str, dict[str, Any]]:
    """The architecture in ``ARCHITECTURE:WEIGHTS``, and the options that those weights need."""
    architecture, _, weights = (DEFAULT_MODEL if name == "ViT-B-32" else name).partition(":")
    if architecture not in library.list_models():
        raise ModelError(
            f"open_clip has no architecture {architecture!r}. Write ARCHITECTURE:WEIGHTS, or "
            "hf:NAME for a Hugging Face model." + suggestion(architecture, library.list_models())
        )
    tags = library.list_pretrained_tags_by_model(architecture)
    if published := weights and library.get_pretrained_cfg(architecture, weights):
        # open_clip only warns when weights trained with QuickGELU meet a model without it.
        return architecture, {
            "pretrained": weights,
            "force_quick_gelu": published.get("quick_gelu", False),
        }
    if not os.path.isfile(weights):
        raise ModelError(
            f"{name!r} names no weights. Write {architecture}:WEIGHTS, with a checkpoint file or "
            f"one of {listing(tags, 30)}."
        )
    # A bare checkpoint would get OpenAI's preprocessing, whatever its architecture expects.
    configs = [library.get_pretrained_cfg(architecture, tag) for tag in tags]
    recipes = {tuple(config.get(key) for key in _PREPROCESSING) for config in configs}
    options = {"pretrained": os.path.abspath(weights)}
    if len(recipes) == 1:
        options |= {f"image_{k}": v for k, v in zip(_PREPROCESSING, recipes.pop(), strict=True)}
    elif recipes:
        warnings.warn(
            f"Published {architecture} weights differ in their preprocessing; using OpenAI's for "
            f"{weights}. To choose, load a folder with an open_clip_config.json as "
            "local-dir:FOLDER.",
            GapDecompWarning,
            stacklevel=2,
        )
    return architecture, options
