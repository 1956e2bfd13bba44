"""The models of transformers."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from gapdecomp.embed import families
from gapdecomp.embed.architecture import fingerprint, processor_settings, transformers_settings
from gapdecomp.embed.backends import Backend, Tensors, checked_tokenizer
from gapdecomp.embed.pixels import Preprocessor, processor_halves
from gapdecomp.errors import ModelError, listing, require

_SAFE = {"trust_remote_code": False}
_PREPROCESSING = ("size", "crop_size", "image_mean", "image_std", "resample")
_ROBERTAS = ("altclip_text_model", "roberta", "xlm-roberta")  # their positions start after padding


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


def _processed(processor: Any, image: Any) -> Tensors:
    return {key: value[0] for key, value in processor(images=image, return_tensors="pt").items()}


class HuggingFace(Backend):
    def __init__(self, name: str) -> None:
        library = require("transformers", "embed")
        source = name.removeprefix("hf:")
        self.name = f"hf:{os.path.abspath(source)}" if os.path.isdir(source) else name
        with _quiet(library):
            family = library.AutoConfig.from_pretrained(source, **_SAFE).model_type
            families.check_known(family, name)  # before the weights are downloaded
            self._load(library, source, family)
            self.reads_text = hasattr(self.module, "get_text_features")
            if self.reads_text:
                self._tokenizer = checked_tokenizer(
                    name, lambda: library.AutoTokenizer.from_pretrained(source, **_SAFE)
                )
            processor = library.AutoImageProcessor.from_pretrained(source, **_SAFE)
            self.preprocessor = Preprocessor(
                "pixel_values", partial(_processed, processor), processor_halves(processor)
            )
            built = transformers_settings(self.module.config) | {"pooling": self._pooling}
        if added := families.added_weights(self.module):
            built["pooler"] = [parameter.tolist() for parameter in added]
        settings = json.loads(processor.to_json_string())
        self.architecture = fingerprint(family, built | processor_settings(settings), self.module)
        self.preprocessing = {k: settings[k] for k in _PREPROCESSING if settings.get(k) is not None}
        if not families.is_implied(self._pooling, self.module):
            self.preprocessing["pooling"] = self._pooling

    def _load(self, library: Any, source: str, family: str) -> None:
        """Set the module, of which no weight in use is random, and its pooling."""
        module, report = library.AutoModel.from_pretrained(
            source, output_loading_info=True, **families.LOADING.get(family, {}), **_SAFE
        )
        missing = sorted(report["missing_keys"])
        unfilled = [key for key in missing if not key.startswith("pooler.")]
        pooling = families.pooling_of(family, has_pooler=not missing)
        if unfilled or pooling is None:
            raise ModelError(
                f"{self.name} lacks the weights {listing(unfilled or missing, 3)}, which would be "
                "random."
            )
        if missing:
            module.pooler = None
        self.module = module.float()
        self._pooling = pooling

    def fingerprinted(self) -> list[Any]:
        added = set(families.added_weights(self.module))  # these count as architecture
        return [parameter for parameter in self.module.parameters() if parameter not in added]

    def encode_images(self, batch: Tensors) -> Any:
        return families.image_vectors(self.module, self._pooling, self.preprocessor.finish(batch))

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        config = self.module.config
        length = config.text_config.max_position_embeddings
        if config.text_config.model_type in _ROBERTAS:
            length -= config.text_config.pad_token_id + 1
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
        return families.projected(self.module.get_text_features(**batch), self._pooling)

    def text_stack(self) -> tuple[Any, Any, bool]:
        kind = self.module.config.model_type
        if kind != "clip" and not kind.startswith("siglip"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        tower = self.module.text_model
        return tower.encoder, tower.embeddings.token_embedding, kind != "clip"
