"""The models of open_clip and of transformers, and how each family makes one vector of an image.

A back end has a torch ``module``, a ``preprocessor``, the ``info`` that a store records, and the
methods of ``OpenClip``. Its text tower is ``causal`` if padding cannot reach the pooled token.
"""

import copy
import json
import os
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import responses
from pathlib import Path
from typing import Any

from gapdecomp import errors
from gapdecomp.diagnostics import issue, warning
from gapdecomp.embed import devices, fingerprints
from gapdecomp.embed.feeding import Preprocessor, Tensors, processor_steps, transform_steps
from gapdecomp.errors import ModelError, cause, listing, require

DEFAULT_MODEL = "ViT-B-32:laion2b_s34b_b79k"
_TRANSFORM_STEPS = ("mean", "std", "interpolation", "resize_mode")
# The file that marks each library's models, and their prefixes in a folder and on the hub.
_PREFIXES = {"open_clip_config.json": ("local-dir", "hf-hub"), "config.json": ("hf", "hf")}

# Each family is pooled as its authors pool it. Stores hold these names.
PROJECTION = "projection"
POOLER = "pooler"
CLASS_TOKEN = "class token"
PROJECTED_CLASS_TOKEN = "projected class token"
UNMASKED_CLASS_TOKEN = "class token, with no patch masked"
MEAN = "mean of patches"
NORMALISED_MEAN = "normalised mean of patches"

_FAMILIES = tomllib.loads(Path(__file__).with_name("families.toml").read_text())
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
_PROCESSOR_STEPS = ("size", "crop_size", "image_mean", "image_std", "resample")
_ROBERTAS = ("altclip_text_model", "roberta", "xlm-roberta")  # their positions start after padding


def is_image_only(info: dict[str, Any]) -> bool:
    """Whether a store's manifest shows, with no model loaded, that its model reads no text."""
    family = str(info.get("architecture")).rpartition("-")[0]
    return POOLING.get(family, PROJECTION) not in (PROJECTION, PROJECTED_CLASS_TOKEN)


def _why(error: BaseException) -> str:
    """The libraries bury a server's refusal under errors of their own, which blame the network."""
    link: Any = error
    while link is not None:
        if status := getattr(getattr(link, "response", None), "status_code", None):
            return f"the server answered HTTP {status} ({responses.get(status, 'unknown')})"
        link = link.__cause__ or link.__context__
    return cause(error)


def _naming_advice(name: str) -> str:
    """For a model that did not load: how to write its name, if that is written wrongly."""
    prefix, _, place = ("", "", name) if os.path.exists(name) else name.partition(":")
    right = []
    if os.path.exists(place):
        place = place if os.path.isdir(place) else os.path.dirname(place) or "."
        right = [own[0] for file, own in _PREFIXES.items() if os.path.isfile(f"{place}/{file}")]
        if not right:
            return (
                f" A model's folder needs an {' or a '.join(_PREFIXES)}. Name a bare open_clip "
                "checkpoint as ARCHITECTURE:FILE, with the architecture that it was trained in."
            )
    elif prefix == "local-dir" or place.startswith((".", "/", "~")):
        return f" There is no {place}. Check the path, and write any ~ in full."
    elif prefix in ("hf", "hf-hub"):
        for file, own in _PREFIXES.items():
            with suppress(Exception):  # then the hub's first answer stands
                if require("huggingface_hub", "embed").file_exists(place, file):
                    right.append(own[1])
    names = [f"{own}:{place}" for own in right]
    return f" Name that model as {names[0]}." if names and name not in names else ""


def _described(model: Any, family: str, built: Any, steps: Any, weights: Any) -> dict[str, Any]:
    scale, bias = (getattr(model.module, key, None) for key in ("logit_scale", "logit_bias"))
    return {
        "model": model.name,
        "weights": fingerprints.of_weights(weights),
        "architecture": fingerprints.of_architecture(family, built, model.module),
        "preprocessing": json.loads(json.dumps(steps)),
        "logit_scale": None if scale is None else scale.exp().item(),
        "logit_bias": None if bias is None else bias.item(),
    }


def _checked_tokenizer(name: str, load: Callable[[], Any]) -> Any:
    """Loaded with the model, so that its lack shows before any image is embedded."""
    try:
        tokenizer = load()
        # Given no files, transformers makes a tokenizer to which every word is unknown.
        inner = getattr(tokenizer, "tokenizer", tokenizer)
        if hasattr(inner, "get_vocab") and len(inner) - len(set(inner.all_special_tokens)) < 2:
            raise ValueError("it has no vocabulary")
    except Exception as error:  # the hub, the files and sentencepiece each fail differently
        raise ModelError(
            f"Cannot load the tokenizer of {name}: {_why(error)}. Its files must be in the "
            "model's folder, or be reachable on the Hugging Face hub."
        ) from error
    return tokenizer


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
        try:  # unlike create_model, this refuses to go on with random weights
            self.module, transform = library.create_model_from_pretrained(source, **options)
        except RuntimeError as error:
            if name.startswith("hf-hub:") and not error.__cause__:  # it only logs why it has none
                library.pretrained.download_pretrained_from_hf(name.removeprefix("hf-hub:"))
            raise
        self._tokenizer = _checked_tokenizer(self.name, lambda: library.get_tokenizer(source))
        self.preprocessor = Preprocessor(
            "image", lambda image: {"image": transform(image)}, lambda: transform_steps(transform)
        )
        self._tower = tower = getattr(self.module, "text", self.module)
        self._pooling = getattr(tower, "pool_type", getattr(tower, "text_pool_type", None))
        masked = getattr(tower, "attn_mask", None) is not None
        appended = getattr(tower, "cls_emb", None) is not None  # CoCa's token follows the padding
        self.causal = masked and not appended and self._pooling in ("argmax", "eos")
        steps = library.get_model_preprocess_cfg(self.module)
        config = library.get_model_config(source)
        built = fingerprints.open_clip_settings(config, steps, self.module)
        named = {key: steps.get(key) for key in ("size", *_TRANSFORM_STEPS)}
        self.info = _described(self, "open_clip", built, named, self.module.parameters())

    def encode_images(self, batch: Tensors) -> Any:
        return self.module.encode_image(batch["image"], normalize=False)

    def tokenize(self, texts: list[str]) -> tuple[Tensors, int]:
        """The model's input, and how many of the texts were cut short."""
        tokens = self._tokenizer(texts)
        length = tokens.shape[1]
        longer = self._tokenizer(texts, context_length=length + 1)
        return {"text": tokens}, int((longer[:, :length] != tokens).any(dim=1).sum())

    def encode_texts(self, batch: Tensors) -> Any:
        tokens = batch["text"]
        if not self.causal:
            return self.module.encode_text(tokens, normalize=False)
        # open_clip expects every position. A shallow copy has fewer, and disturbs no other thread.
        tower, length = copy.copy(self._tower), tokens.shape[1]
        vars(tower)["positional_embedding"] = tower.positional_embedding[:length]
        vars(tower)["attn_mask"] = tower.attn_mask[:length, :length]
        return tower.encode_text(tokens) if self._tower is self.module else tower(tokens)

    def text_stack(self) -> tuple[Any, Any, bool]:
        """The text layers, the token embeddings, and whether the last position is pooled."""
        tower, pooling = self._tower, self._pooling
        if not hasattr(tower, "token_embedding") or pooling not in ("argmax", "eos", "last"):
            raise ModelError(f"Tokens cannot be prepended in the text encoder of {self.name}.")
        return tower.transformer, tower.token_embedding, pooling == "last"


def _resolve(library: Any, name: str) -> tuple[str, dict[str, Any]]:
    """The architecture in ``ARCHITECTURE:WEIGHTS``, and the options that those weights need."""
    architecture, _, weights = (DEFAULT_MODEL if name == "ViT-B-32" else name).partition(":")
    if architecture not in (known := library.list_models()):
        raise ModelError(
            f"open_clip has no architecture {architecture!r}. Write ARCHITECTURE:WEIGHTS, or "
            "hf:NAME for a Hugging Face model." + errors.suggestion(architecture, known)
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
    recipes = {tuple(config.get(key) for key in _TRANSFORM_STEPS) for config in configs}
    options = {"pretrained": os.path.abspath(weights)}
    if len(recipes) == 1:
        options |= {f"image_{k}": v for k, v in zip(_TRANSFORM_STEPS, recipes.pop(), strict=True)}
    elif recipes:
        wording = (
            "Published weights differ in their preprocessing, so {model} gets OpenAI's. To choose, "
            "load a folder with an open_clip_config.json as local-dir:FOLDER."
        )
        issue([warning(errors.GapDecompWarning, "preprocessing_assumed", wording, model=name)])
    return architecture, options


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
            self.causal = self._family == "clip"
            if self.reads_text:
                loader = library.AutoTokenizer.from_pretrained
                self._tokenizer = _checked_tokenizer(name, lambda: loader(source, **_SAFE))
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
                f"{self.name} is of the family {self._family!r}, whose way of pooling an image is "
                "unknown here. Use one that the manual lists, such as CLIP, SigLIP or DINOv2; or "
                "make the vectors yourself and open them with embed.load."
            )
        options = {"output_loading_info": True, **LOADING.get(self._family, {}), **_SAFE}
        try:
            module, report = library.AutoModel.from_pretrained(source, **options)
        except OSError as error:
            if not (error.__cause__ or os.path.exists(source)):  # it takes refused for absent
                require("huggingface_hub", "embed").file_exists(source, "model.safetensors")
            raise
        if not (missing := sorted(report["missing_keys"])):
            return module.float(), POOLING[self._family]
        unfilled = [key for key in missing if not key.startswith("pooler.")]
        if unfilled or self._family not in _WITHOUT_POOLER:
            lacking = listing(unfilled or missing, 3)
            raise ModelError(f"{self.name} lacks the weights {lacking}, which would be random.")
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
        preprocessing = {key: steps[key] for key in _PROCESSOR_STEPS if steps.get(key) is not None}
        first_token = self._pooling == CLASS_TOKEN and pooler is None
        if added or not (first_token or self._pooling in (PROJECTION, POOLER)):
            preprocessing["pooling"] = self._pooling
        weights = set(self.module.parameters()) - set(added)
        return _described(self, self._family, built, preprocessing, weights)

    def encode_images(self, batch: Tensors) -> Any:
        torch = require("torch", "embed")
        if self._pooling in (PROJECTION, PROJECTED_CLASS_TOKEN):
            return self._projected(self.module.get_image_features(**batch))
        if self._pooling == UNMASKED_CLASS_TOKEN:  # patches are ordered by noise, masked or not
            pixels = batch["pixel_values"]
            order = torch.arange(self.module.embeddings.patch_embeddings.num_patches).float()
            batch = {**batch, "noise": order.to(pixels.device).expand(len(pixels), -1)}
        out = self.module(**batch)
        if self._pooling == POOLER:
            if out.pooler_output is None:
                raise ModelError(f"{self.name} was saved without the head that pools an image.")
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


def load(name: str) -> OpenClip | HuggingFace:
    try:
        return HuggingFace(name) if name.startswith("hf:") else OpenClip(name)
    except errors.MissingExtraError:
        raise
    except ModelError as error:
        raise ModelError(f"{error}{_naming_advice(name)}") from error
    except Exception as error:  # the hub, the file and the model's code each fail differently
        if devices.out_of_memory(error):
            advice = " This machine ran out of memory: close programs, or choose a smaller model."
        else:
            advice = _naming_advice(name) or " Check the name, its files and your access."
        raise ModelError(f"Cannot load the model {name!r}: {_why(error)}.{advice}") from error
