"""One interface over open_clip and transformers."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gapdecomp.errors import GapDecompWarning, ModelError, require
from gapdecomp.inputs.arguments import listing, suggestion

DEFAULT_MODEL = "ViT-B-32:laion2b_s34b_b79k"
_PREPROCESSING = ("mean", "std", "interpolation", "resize_mode")
Tensors = dict[str, Any]


class Backend:
    """A loaded model. ``module`` is its torch module."""

    name: str
    module: Any
    preprocessing: dict[str, Any]
    reads_text = True

    def prepare(self, image: Any) -> Tensors:
        raise NotImplementedError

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

    def describe(self) -> dict[str, Any]:
        """What a store records. ``weights`` is a fingerprint, the same wherever they are loaded."""
        samples = sorted(
            p.detach().flatten()[:: max(1, p.numel() // 256)].float().numpy().tobytes()
            for p in self.module.parameters()
        )
        kinds = sorted({type(layer).__name__ for layer in self.module.modules()})
        scale, bias = (getattr(self.module, key, None) for key in ("logit_scale", "logit_bias"))
        return {
            "model": self.name,
            "weights": hashlib.sha256(b"".join(samples)).hexdigest()[:32],
            "architecture": hashlib.sha256(" ".join(kinds).encode()).hexdigest()[:16],
            "preprocessing": json.loads(json.dumps(self.preprocessing)),
            "logit_scale": None if scale is None else scale.exp().item(),
            "logit_bias": None if bias is None else bias.item(),
        }


class OpenClip(Backend):
    def __init__(self, name: str) -> None:
        library = require("open_clip", "embed")
        self.name = self._architecture = name
        options: dict[str, Any] = {}
        if not name.startswith(("hf-hub:", "local-dir:")):
            self._architecture, options = _resolve(library, name)
            self.name = f"{self._architecture}:{options['pretrained']}"
        elif name.startswith("local-dir:"):
            self.name = "local-dir:" + os.path.abspath(name.removeprefix("local-dir:"))
        # Unlike create_model, this refuses to go on with random weights.
        self.module, self._transform = library.create_model_from_pretrained(
            self._architecture, **options
        )
        settings = library.get_model_preprocess_cfg(self.module)
        self.preprocessing = {key: settings.get(key) for key in ("size", *_PREPROCESSING)}
        self._library = library
        self._tokenizer: Any = None

    def prepare(self, image: Any) -> Tensors:
        return {"image": self._transform(image)}

    def encode_images(self, batch: Tensors) -> Any:
        return self.module.encode_image(batch["image"], normalize=False)

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        if self._tokenizer is None:
            self._tokenizer = self._library.get_tokenizer(self._architecture)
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


def _resolve(library: Any, name: str) -> tuple[str, dict[str, Any]]:
    """The architecture in ``ARCHITECTURE:WEIGHTS``, and the options that those weights need."""
    architecture, _, weights = (DEFAULT_MODEL if name == "ViT-B-32" else name).partition(":")
    if architecture not in library.list_models():
        raise ModelError(
            f"open_clip has no architecture {architecture!r}. Write ARCHITECTURE:WEIGHTS, or "
            "hf:NAME "
            "for a Hugging Face model." + suggestion(architecture, library.list_models())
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


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """Silence transformers while it loads; what matters in its log is checked directly."""
    log = library.utils.logging
    level = log.get_verbosity()
    bars = log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


class HuggingFace(Backend):
    def __init__(self, name: str) -> None:
        library = require("transformers", "embed")
        source = name.removeprefix("hf:")
        self.name = f"hf:{os.path.abspath(source)}" if os.path.isdir(source) else name
        safe = {"trust_remote_code": False}
        with _quiet(library):
            module, report = library.AutoModel.from_pretrained(
                source, output_loading_info=True, **safe
            )
            self._processor = library.AutoImageProcessor.from_pretrained(source, **safe)
            self.reads_text = hasattr(module, "get_text_features")
            if self.reads_text:
                self._tokenizer = library.AutoTokenizer.from_pretrained(source, **safe)
        self.module = module.float()
        missing = sorted(report["missing_keys"])
        if unfilled := [key for key in missing if not key.startswith("pooler.")]:
            raise ModelError(
                f"{name} lacks the weights {listing(unfilled, 3)}, which would be random."
            )
        self._pooled = not missing  # a classifier's checkpoint has no pooler: use the class token
        if missing:
            self.module.pooler = None
        settings = json.loads(self._processor.to_json_string())
        keys = ("size", "crop_size", "image_mean", "image_std", "resample")
        self.preprocessing = {key: settings[key] for key in keys if settings.get(key) is not None}

    def prepare(self, image: Any) -> Tensors:
        return {k: v[0] for k, v in self._processor(images=image, return_tensors="pt").items()}

    def encode_images(self, batch: Tensors) -> Any:
        if self.reads_text:
            out = self.module.get_image_features(**batch)
            return getattr(out, "pooler_output", out)
        out = self.module(**batch)
        pooled = getattr(out, "pooler_output", None) if self._pooled else None
        return out.last_hidden_state[:, 0] if pooled is None else pooled.flatten(1)

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        config = self.module.config
        length = config.text_config.max_position_embeddings
        # SigLIP was trained on lower case, padded to full length and unmasked. CLIP is
        # causal, so padding after the end token needs no mask either.
        siglip = config.model_type.startswith("siglip")
        texts = [text.lower() for text in texts] if siglip else texts
        tokens = self._tokenizer(
            texts,
            padding="max_length",
            padding_side="right",
            truncation=True,
            max_length=length,
            return_attention_mask=not (siglip or config.model_type == "clip"),
            return_token_type_ids=False,
            return_tensors="pt",
        )
        whole = self._tokenizer(texts, padding=False, truncation=True, max_length=length + 1)
        return dict(tokens), sum(len(ids) > length for ids in whole["input_ids"])

    def encode_texts(self, batch: Tensors) -> Any:
        out = self.module.get_text_features(**batch)
        return getattr(out, "pooler_output", out)

    def text_stack(self) -> tuple[Any, Any, bool]:
        kind = self.module.config.model_type
        if kind != "clip" and not kind.startswith("siglip"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        tower = self.module.text_model
        return tower.encoder, tower.embeddings.token_embedding, kind != "clip"
