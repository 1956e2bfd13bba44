"""Fingerprints of a model's weights, and of what it computes with them.

Stores hold both, so neither may ever change. The second covers the settings that leave no trace in
the weights. Only those that differ from their default count, so a library's new options do not
move it; nor do names, paths or class names.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from typing import Any

Settings = dict[str, Any]

_OPEN_CLIP_TOWER = {
    "final_ln_after_pool": False,
    "act_kwargs": {"approximate": "none"},
    "norm_kwargs": {"eps": 1e-5},
    "scaled_cosine_attn": False,
}
_OPEN_CLIP = {
    "vision_cfg": _OPEN_CLIP_TOWER
    | {
        "head_width": 64,
        "pool_type": "tok",
        "attentional_pool": False,
        "attn_pooler_heads": 8,
        "timm_model_name": None,
        "timm_pool": "avg",
        "timm_model_kwargs": {},
    },
    "text_cfg": _OPEN_CLIP_TOWER
    | {
        "heads": 8,
        "pool_type": "argmax",
        "no_causal_mask": False,
        "correct_cls_mask": False,
        "use_pad_mask": False,
        "attention_mode": "causal",
        "pos_embed": "rope",
        "rope_temperature": 10000.0,
        "norm_type": None,
        "norm_eps": 1e-6,
        "norm_placement": "pre",
        "hf_pooler_type": "mean_pooler",
        "tokenizer_mode": None,
        "tokenizer_kwargs": {},
    },
}
_OPEN_CLIP["multimodal_cfg"] = _OPEN_CLIP["text_cfg"]

_TRANSFORMERS = (
    *("hidden_act", "pooler_act", "pooling_type", "use_mean_pooling"),
    *("num_attention_heads", "num_heads", "num_key_value_heads_per_layer", "num_groups"),
    *("layer_norm_eps", "batch_norm_eps", "rms_norm_eps", "layer_type", "normalize_modulator"),
    *("use_post_layernorm", "scale_sqrt_depth", "rope_theta", "is_native"),
    *("window_size", "pretrained_window_sizes", "dilations", "masked_unit_size"),
    *("masked_unit_attention", "num_query_pool", "query_stride", "patch_stride", "patch_padding"),
    *("stride", "strides", "output_stride", "padding", "tf_padding", "depthwise_padding"),
    *("global_padding", "downsample_in_first_stage", "downsample_in_bottleneck"),
    *("architecture", "model_args"),  # of a timm model
)
# An image processor's steps, beyond the sizes and means that a store records by name.
_PROCESSOR = {
    **dict.fromkeys(("do_resize", "do_rescale", "do_normalize"), True),
    **dict.fromkeys(("do_center_crop", "crop_pct", "do_pad", "pad_size", "do_thumbnail")),
    **dict.fromkeys(("do_align_long_axis", "do_flip_channel_order", "rescale_offset")),
    **dict.fromkeys(("include_top", "patch_size", "max_num_patches", "data_config")),
    "rescale_factor": 1 / 255,
}
_SAME_ACTIVATION = {
    "gelu_python": "gelu",
    "gelu_new": "gelu_pytorch_tanh",
    "gelu_fast": "gelu_pytorch_tanh",
    "gelu_accurate": "gelu_pytorch_tanh",
    "gelu_python_tanh": "gelu_pytorch_tanh",
    "swish": "silu",
}


def of_weights(parameters: Iterable[Any]) -> str:
    samples = sorted(
        parameter.detach().flatten()[:: max(1, parameter.numel() // 256)].float().numpy().tobytes()
        for parameter in parameters
    )
    return hashlib.sha256(b"".join(samples)).hexdigest()[:32]


def of_architecture(family: str, settings: Settings, module: Any) -> str:
    """Batch normalisation's statistics count too: they are learned, but are not parameters."""
    statistics = sorted(
        buffer.detach().float().cpu().numpy().tobytes()
        for name, buffer in module.named_buffers()
        if name.endswith(("running_mean", "running_var"))
    )
    # Through JSON and back, so that 100 and 100.0 are one value, as are a tuple and a list.
    plain = json.loads(json.dumps(settings), parse_int=float)
    digest = hashlib.sha256(json.dumps(plain, sort_keys=True).encode() + b"".join(statistics))
    return f"{family}-{digest.hexdigest()[:16]}"


def open_clip_settings(config: Settings, preprocessing: Settings, module: Any) -> Settings:
    settings: Settings = {}
    for tower, defaults in _OPEN_CLIP.items():
        for key, default in defaults.items():
            value = (config.get(tower) or {}).get(key)
            if isinstance(value, dict) and isinstance(default, dict):
                value = {k: v for k, v in value.items() if default.get(k) != v} or None
            if value is not None and value != default:
                settings[f"{tower}.{key}"] = value
    # A tag can ask for QuickGELU as well as a configuration, so ask the model itself.
    if any(type(layer).__name__.startswith("QuickGELU") for layer in module.modules()):
        settings["quick_gelu"] = True
    if preprocessing.get("resize_mode") == "longest" and preprocessing.get("fill_color"):
        settings["fill_color"] = preprocessing["fill_color"]
    if (borrowed := getattr(getattr(module, "text", None), "config", None)) is not None:
        settings |= transformers_settings(borrowed, "text_cfg.")
    return settings


def transformers_settings(config: Any, prefix: str = "") -> Settings:
    towers = [
        key for key in ("vision_config", "image_config", "text_config") if key in vars(config)
    ]
    if towers:
        parts = (transformers_settings(getattr(config, key), f"{key}.") for key in towers)
        return {key: value for part in parts for key, value in part.items()}
    defaults = _stated(type(config)())
    return {
        prefix + key: value
        for key, value in _stated(config).items()
        if key in defaults and value != defaults[key]
    }


def processor_settings(settings: Settings) -> Settings:
    """A step that is off may be written as false, as null, or not at all."""
    stated = {key: settings.get(key) or None for key in _PROCESSOR}
    return {f"processor.{key}": value for key, value in stated.items() if value != _PROCESSOR[key]}


def _stated(config: Any) -> Settings:
    every = json.loads(config.to_json_string(use_diff=False))
    stated = {key: every[key] for key in _TRANSFORMERS if key in every}
    if isinstance(activation := stated.get("hidden_act"), str):
        stated["hidden_act"] = _SAME_ACTIVATION.get(activation, activation)
    if config.model_type == "clip_text_model":  # an id of 2 is an old way to say "the highest"
        end = config.eos_token_id
        stated["pooled_token"] = "highest" if end in (2, config.vocab_size - 1) else end
    return stated
