"""The models of transformers, and how each family makes one vector of an image."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gapdecomp.embed import fingerprints
from gapdecomp.embed.backends import checked_tokenizer, described
from gapdecomp.embed.feeding import Preprocessor, Tensors, processor_steps
from gapdecomp.errors import ModelError, listing, require

# Each family is pooled as its authors pool it. Stores hold these names.
PROJECTION = "projection"
POOLER = "pooler"
CLASS_TOKEN = "class token"
PROJECTED_CLASS_TOKEN = "projected class token"
UNMASKED_CLASS_TOKEN = "class token, with no patch masked"
MEAN = "mean of patches"
NORMALISED_MEAN = "normalised mean of patches"

_FAMILIES = {
    PROJECTION: (
        *("clip", "siglip", "siglip2", "metaclip_2", "chinese_clip", "altclip", "align", "aimv2"),
        *("blip", "clipseg", "groupvit", "owlvit", "owlv2", "tipsv2", "vision-text-dual-encoder"),
    ),
    POOLER: (
        *("dinov2", "dinov2_with_registers", "dinov3_vit", "dinov3_convnext", "pixio", "sapiens2"),
        *("vit", "beit", "data2vec-vision", "hiera", "levit", "swin", "swinv2", "donut-swin"),
        *("dinat", "focalnet", "resnet", "regnet", "bit", "convnext", "convnextv2"),
        *("efficientnet", "mobilenet_v1", "mobilenet_v2", "mobilevit", "mobilevitv2"),
        *("clip_vision_model", "siglip_vision_model", "siglip2_vision_model", "mlcd"),
        *("chinese_clip_vision_model", "aimv2_vision_model", "tipsv2_vision_model"),
        *("mlcd_vision_model", "timm_wrapper"),
    ),
    CLASS_TOKEN: ("deit", "vit_msn", "pvt"),
    PROJECTED_CLASS_TOKEN: ("flava",),
    UNMASKED_CLASS_TOKEN: ("vit_mae",),  # as in the authors' linear probe
    MEAN: ("ijepa", "pvt_v2", "segformer"),
}
POOLING = {family: pooling for pooling, families in _FAMILIES.items() for family in families}
# What the library must be told, since by default it masks the one and does not pool the other.
LOADING: dict[str, dict[str, Any]] = {
    "vit_mae": {"mask_ratio": 0.0},
    "data2vec-vision": {"add_pooling_layer": True},
}
# A checkpoint may lack the pooler. Where that is a layer norm, its authors start from a plain one.
_WITHOUT_POOLER = {
    **dict.fromkeys(("vit", "deit"), CLASS_TOKEN),
    **dict.fromkeys(("beit", "data2vec-vision", "hiera"), NORMALISED_MEAN),
}
_SAFE = {"trust_remote_code": False}
_PREPROCESSING = ("size", "crop_size", "image_mean", "image_std", "resample")
_ROBERTAS = ("altclip_text_model", "roberta", "xlm-roberta")  # their positions start after padding


def is_image_only(info: dict[str, Any]) -> bool:
    """Whether a store's manifest shows, with no model loaded, that its model reads no text."""
    family = str(info.get("architecture")).rpartition("-")[0]
    return POOLING.get(family, PROJECTION) not in (PROJECTION, PROJECTED_CLASS_TOKEN)


@contextmanager
def _quiet(library: Any) -> Iterator[None]:
    """Silence transformers while it loads; what matters in its log is checked directly."""
    log = library.utils.logging
    level, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()
    log.disable_progress_bar()
    try:
        yield
    finally:
        log.set_verbosity(level)
        if bars:
            log.enable_progress_bar()


class HuggingFace:
    def __init__(self, name: str) -> None:
        library = require("transformers", "embed")
        source = name.removeprefix("hf:")
        self.name = f"hf:{os.path.abspath(source)}" if os.path.isdir(source) else name
        with _quiet(library):
            self._family = library.AutoConfig.from_pretrained(source, **_SAFE).model_type
            self.module, self._pooling = self._loaded(library, source)
            self.reads_text = hasattr(self.module, "get_text_features")
            if self.reads_text:
                self._tokenizer = checked_tokenizer(
                    name, lambda: library.AutoTokenizer.from_pretrained(source, **_SAFE)
                )
            processor = library.AutoImageProcessor.from_pretrained(source, **_SAFE)

            def whole(image: Any) -> Tensors:
                batch = processor(images=image, return_tensors="pt")
                return {key: value[0] for key, value in batch.items()}

            self.preprocessor = Preprocessor(
                "pixel_values", whole, lambda: processor_steps(processor)
            )
            self.info = self._fingerprinted(json.loads(processor.to_json_string()))

    def _loaded(self, library: Any, source: str) -> tuple[Any, str]:
        """The module, of which no weight in use is random, and its pooling."""
        if self._family not in POOLING:
            raise ModelError(
                f"{self.name} is of the family {self._family!r}, whose way of pooling an image "
                "into one vector is unknown here, and a guess could give wrong vectors that look "
                "right. Use a family that the manual lists, such as CLIP, SigLIP or DINOv2; or "
                "make the vectors yourself and open them with embed.load."
            )
        module, report = library.AutoModel.from_pretrained(
            source, output_loading_info=True, **LOADING.get(self._family, {}), **_SAFE
        )
        if not (missing := sorted(report["missing_keys"])):
            return module.float(), POOLING[self._family]
        unfilled = [key for key in missing if not key.startswith("pooler.")]
        if unfilled or self._family not in _WITHOUT_POOLER:
            raise ModelError(
                f"{self.name} lacks the weights {listing(unfilled or missing, 3)}, which would be "
                "random."
            )
        module.pooler = None
        return module.float(), _WITHOUT_POOLER[self._family]

    def _fingerprinted(self, steps: dict[str, Any]) -> dict[str, Any]:
        """Stores of format 1 hold the library's pooler, or else its first token, and name neither.

        So only another pooling is named, and a pooler that ``LOADING`` adds counts as architecture.
        """
        pooler = getattr(self.module, "pooler", None)
        asked = "add_pooling_layer" in LOADING.get(self._family, {})
        added = list(pooler.parameters()) if asked and pooler is not None else []
        built = fingerprints.transformers_settings(self.module.config)
        built |= fingerprints.processor_settings(steps) | {"pooling": self._pooling}
        if added:
            built["pooler"] = [parameter.tolist() for parameter in added]
        preprocessing = {key: steps[key] for key in _PREPROCESSING if steps.get(key) is not None}
        first_token = self._pooling == CLASS_TOKEN and pooler is None
        if added or not (first_token or self._pooling in (PROJECTION, POOLER)):
            preprocessing["pooling"] = self._pooling
        return described(
            self.name,
            self.module,
            fingerprints.of_weights(set(self.module.parameters()) - set(added)),
            fingerprints.of_architecture(self._family, built, self.module),
            preprocessing,
        )

    def encode_images(self, batch: Tensors) -> Any:
        import torch

        batch = self.preprocessor.finish(batch)
        if self._pooling in (PROJECTION, PROJECTED_CLASS_TOKEN):
            return self._projected(self.module.get_image_features(**batch))
        if self._pooling == UNMASKED_CLASS_TOKEN:  # patches are ordered by noise, masked or not
            pixels = batch["pixel_values"]
            order = torch.arange(self.module.embeddings.patch_embeddings.num_patches).float()
            batch = {**batch, "noise": order.to(pixels.device).expand(len(pixels), -1)}
        out = self.module(**batch)
        if self._pooling == POOLER:
            if out.pooler_output is None:
                raise ModelError(
                    f"{self.name} was saved without the head that pools an image into one vector. "
                    "Use a checkpoint that has it."
                )
            return out.pooler_output.flatten(1)
        states = out.last_hidden_state
        if self._pooling in (CLASS_TOKEN, UNMASKED_CLASS_TOKEN):
            return states[:, 0]
        if self._pooling == MEAN:  # of a grid after the channels, or of a sequence before them
            return states.mean(dim=(2, 3)) if states.ndim == 4 else states.mean(dim=1)
        patches = states if self._family == "hiera" else states[:, 1:]
        return torch.nn.functional.layer_norm(
            patches.mean(dim=1), states.shape[-1:], eps=self.module.config.layer_norm_eps
        )

    def _projected(self, features: Any) -> Any:
        vectors = getattr(features, "pooler_output", features)
        return vectors[:, 0] if self._pooling == PROJECTED_CLASS_TOKEN else vectors

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        config = self.module.config.text_config
        length = config.max_position_embeddings
        if config.model_type in _ROBERTAS:
            length -= config.pad_token_id + 1
        # SigLIP was trained on lower case, padded to full length and unmasked. CLIP is
        # causal, so padding after the end token needs no mask either.
        siglip = self._family.startswith("siglip")
        texts = [text.lower() for text in texts] if siglip else texts
        tokens = self._tokenizer(
            texts,
            padding="max_length",
            padding_side="right",
            truncation=True,
            max_length=length,
            return_attention_mask=not (siglip or self._family == "clip"),
            return_token_type_ids=False,
            return_tensors="pt",
        )
        whole = self._tokenizer(texts, padding=False, truncation=True, max_length=length + 1)
        return dict(tokens), sum(len(ids) > length for ids in whole["input_ids"])

    def encode_texts(self, batch: Tensors) -> Any:
        return self._projected(self.module.get_text_features(**batch))

    def text_stack(self) -> tuple[Any, Any, bool]:
        if self._family not in ("clip", "siglip", "siglip2"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        tower = self.module.text_model
        return tower.encoder, tower.embeddings.token_embedding, self._family != "clip"
