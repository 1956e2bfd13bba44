"""Fingerprints of a model's weights, and of what it computes with them.

Stores hold both, so neither may ever change. The second covers the settings that leave no trace in
the weights, as listed in ``fingerprints.json``. Only those that differ from their default count, so
a library's new options do not move it; nor do names, paths or class names.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Settings = dict[str, Any]

_COUNTED = json.loads(Path(__file__).with_suffix(".json").read_text())
_OPEN_CLIP = _COUNTED["open_clip_defaults"]
_OPEN_CLIP["multimodal_cfg"] = _OPEN_CLIP["text_cfg"]
# An image processor's steps, beyond the sizes and means that a store records by name.
_PROCESSOR = _COUNTED["processor_defaults"]
_TOWERS = ("vision_config", "image_config", "text_config")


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
    if towers := [key for key in _TOWERS if key in vars(config)]:
        parts = (transformers_settings(getattr(config, key), f"{key}.") for key in towers)
        return {key: value for part in parts for key, value in part.items()}
    defaults = _stated(type(config)())
    stated = _stated(config)
    changed = [key for key in stated if key in defaults and stated[key] != defaults[key]]
    return {prefix + key: stated[key] for key in changed}


def processor_settings(settings: Settings) -> Settings:
    """A step that is off may be written as false, as null, or not at all."""
    stated = {key: settings.get(key) or None for key in _PROCESSOR}
    return {f"processor.{key}": value for key, value in stated.items() if value != _PROCESSOR[key]}


def _stated(config: Any) -> Settings:
    every = json.loads(config.to_json_string(use_diff=False))
    stated = {key: every[key] for key in _COUNTED["transformers_settings"] if key in every}
    if isinstance(activation := stated.get("hidden_act"), str):
        stated["hidden_act"] = _COUNTED["same_activation"].get(activation, activation)
    if config.model_type == "clip_text_model":  # an id of 2 is an old way to say "the highest"
        end = config.eos_token_id
        stated["pooled_token"] = "highest" if end in (2, config.vocab_size - 1) else end
    return stated
