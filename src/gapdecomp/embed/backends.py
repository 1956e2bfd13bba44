"""The models of open_clip, and what they share with those of transformers.

A back end has a torch ``module``, a ``preprocessor``, the ``info`` that a store records, and the
methods of ``OpenClip``.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import fingerprints
from gapdecomp.embed.feeding import Preprocessor, Tensors, transform_steps
from gapdecomp.errors import GapDecompWarning, ModelError, cause, listing, require, suggestion

DEFAULT_MODEL = "ViT-B-32:laion2b_s34b_b79k"
LOCAL = " (local)"
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
_CONFIGURATIONS = {"local-dir": "open_clip_config.json", "hf": "config.json"}


def portable(name: str) -> str:
    """A model's name as others may see it: of a path on this machine, only the last part."""
    path = re.sub(r"^[\w.-]{2,}:", "", name)
    is_path = PureWindowsPath(path).root or path.startswith((".", "~"))
    return PureWindowsPath(path).name + LOCAL if is_path else name


def described(
    name: str, module: Any, weights: str, architecture: str, preprocessing: Any
) -> dict[str, Any]:
    scale, bias = (getattr(module, key, None) for key in ("logit_scale", "logit_bias"))
    return {
        "model": name,
        "weights": weights,
        "architecture": architecture,
        "preprocessing": json.loads(json.dumps(preprocessing)),
        "logit_scale": None if scale is None else scale.exp().item(),
        "logit_bias": None if bias is None else bias.item(),
    }


def checked_tokenizer(name: str, load: Callable[[], Any]) -> Any:
    """Loaded with the model, so that its lack shows before any image is embedded."""
    try:
        tokenizer = load()
        # Given no files, transformers makes a tokenizer to which every word is unknown.
        inner = getattr(tokenizer, "tokenizer", tokenizer)
        if hasattr(inner, "get_vocab") and len(inner) - len(set(inner.all_special_tokens)) < 2:
            raise ValueError("it has no vocabulary")
    except Exception as error:  # the hub, the files and sentencepiece each fail differently
        raise ModelError(
            f"Cannot load the tokenizer of {name}: {cause(error)}. Its files must be in the "
            "model's folder, or be reachable on the Hugging Face hub."
        ) from error
    return tokenizer


def naming_advice(name: str) -> str:
    """For a model that did not load: how to write its name, if it is local and written wrongly."""
    prefix, _, path = ("", "", name) if os.path.exists(name) else name.partition(":")
    if not os.path.exists(path):
        local = prefix == "local-dir" or path.startswith((".", "/", "~"))
        return f" There is no {path}. Check the path, and write any ~ in full." if local else ""
    folder = path if os.path.isdir(path) else os.path.dirname(path) or "."
    right = [
        f"{kind}:{folder}"
        for kind, file in _CONFIGURATIONS.items()
        if os.path.isfile(os.path.join(folder, file))
    ]
    if right:
        return "" if name in right else f" Name the model in that folder as {right[0]}."
    return (
        f" A model's folder needs an {' or a '.join(_CONFIGURATIONS.values())}. Name a bare "
        "open_clip checkpoint as ARCHITECTURE:FILE, with the architecture that it was trained in."
    )


class OpenClip:
    reads_text = True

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
            "image", lambda image: {"image": transform(image)}, lambda: transform_steps(transform)
        )
        steps = library.get_model_preprocess_cfg(self.module)
        config = library.get_model_config(source)
        built = fingerprints.open_clip_settings(config, steps, self.module)
        self.info = described(
            self.name,
            self.module,
            fingerprints.of_weights(self.module.parameters()),
            fingerprints.of_architecture("open_clip", built, self.module),
            {key: steps.get(key) for key in ("size", *_PREPROCESSING)},
        )

    def encode_images(self, batch: Tensors) -> Any:
        return self.module.encode_image(self.preprocessor.finish(batch)["image"], normalize=False)

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        """The model's input, and how many of the texts were cut short."""
        tokens = self._tokenizer(texts)
        length = tokens.shape[1]
        longer = self._tokenizer(texts, context_length=length + 1)
        return {"text": tokens}, int((longer[:, :length] != tokens).any(dim=1).sum())

    def encode_texts(self, batch: Tensors) -> Any:
        return self.module.encode_text(batch["text"], normalize=False)

    def text_stack(self) -> tuple[Any, Any, bool]:
        """The text layers, the token embeddings, and whether the last position is pooled."""
        tower = getattr(self.module, "text", self.module)
        pooling = getattr(tower, "pool_type", getattr(tower, "text_pool_type", None))
        if not hasattr(tower, "token_embedding") or pooling not in ("argmax", "eos", "last"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        return tower.transformer, tower.token_embedding, pooling == "last"


def _resolve(library: Any, name: str) -> tuple[str, dict[str, Any]]:
    """The architecture in ``ARCHITECTURE:WEIGHTS``, and the options that those weights need."""
    architecture, _, weights = (DEFAULT_MODEL if name == "ViT-B-32" else name).partition(":")
    if architecture not in library.list_models():
        raise ModelError(
            f"open_clip has no architecture {architecture!r}. Write ARCHITECTURE:WEIGHTS, or "
            "hf:NAME for a Hugging Face model." + suggestion(architecture, library.list_models())
        )
    if published := weights and library.get_pretrained_cfg(architecture, weights):
        # open_clip only warns when weights trained with QuickGELU meet a model without it.
        quick = published.get("quick_gelu", False)
        return architecture, {"pretrained": weights, "force_quick_gelu": quick}
    tags = library.list_pretrained_tags_by_model(architecture)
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
        wording = (
            "Published weights differ in their preprocessing, so {model} gets OpenAI's. To choose, "
            "load a folder with an open_clip_config.json as local-dir:FOLDER."
        )
        issue([warning(GapDecompWarning, "preprocessing_assumed", wording, model=name)])
    return architecture, options
