"""A store's manifest: what made its vectors, and whether another encoder may add to them."""

from __future__ import annotations

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

from gapdecomp._files import write_text
from gapdecomp.errors import StoreError, cause, quoted

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
MUST_MATCH = ("modality", "weights", "preprocessing", "architecture", "precision")
# Part of the format, in this order. The model's name is left out: it may be a path that has moved.
_CHECKED = (
    *("format_version", "dimension", "logit_scale", "logit_bias"),
    *("modality", "weights", "architecture", "preprocessing", "precision"),
)
_REMEDIES = {
    "modality": "Keep images and texts in separate stores.",
    "precision": "Leave the precision at auto, which follows the store, or use another store.",
    "reduced_jpeg": "Set --reduced-jpeg (reduced_jpeg= in Python) as it was, or use another store.",
    "pooling": (
        "That is the way that an image's patches become one vector. Embed into a new store, and "
        "repeat the analyses that used this one."
    ),
}


def read(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        _check_fields(manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise StoreError(
            f"{path} is lost or damaged ({cause(error)}). Restore it from a copy, or embed "
            "into a new store."
        ) from None
    if manifest["format_version"] > FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {manifest['format_version']}, and this gapdecomp reads "
            f"versions up to {FORMAT_VERSION}. Upgrade gapdecomp."
        )
    stated = manifest.pop("checksum", None)
    if (stated is not None or manifest["format_version"] > 1) and stated != _checksum(manifest):
        raise StoreError(
            f"{path} was edited or damaged: it does not match its checksum. Only 'model' may be "
            "changed. Restore it from a copy, or embed into a new store."
        )
    return dict(manifest)


def write(folder: Path, fields: dict[str, Any]) -> None:
    manifest = {"format_version": None, **fields} | {"format_version": FORMAT_VERSION}
    manifest["checksum"] = _checksum(manifest)
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _check_fields(manifest: Any) -> None:
    """Those that are used in reading. Format 1 has no checksum to vouch for them."""
    if not isinstance(manifest, dict):
        raise ValueError("it holds no JSON object")
    for key in ("format_version", "dimension"):
        value: Any = manifest.get(key)
        if not (_is_number(value) and value > 0 and value % 1 == 0):
            raise ValueError(f"{key!r} must be a positive whole number, and is {quoted(value)}")
        manifest[key] = int(value)
        if manifest["format_version"] > FORMAT_VERSION:
            return
    if not (isinstance(manifest.get("model"), str) and manifest["model"].strip()):
        raise ValueError("'model' must be a model's name")
    for key in ("logit_scale", "logit_bias"):
        if manifest.get(key) is not None and not _is_number(manifest[key]):
            raise ValueError(f"{key!r} must be a number or null, and is {quoted(manifest[key])}")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _checksum(manifest: dict[str, Any]) -> str:
    """Of the values, so that it survives a tool that reorders keys or writes 100.0 as 100."""
    values = json.loads(json.dumps([manifest.get(key) for key in _CHECKED]), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def maker(description: dict[str, Any]) -> dict[str, Any]:
    """The entries of a manifest, or of an encoder's ``info``, that decide its vectors."""
    fields = {key: description.get(key) for key in MUST_MATCH}
    if fields["modality"] == "text" and isinstance(fields["preprocessing"], dict):
        steps = fields["preprocessing"].items()
        fields["preprocessing"] = {key: value for key, value in steps if key != "reduced_jpeg"}
    return fields


def first_difference(held: dict[str, Any], new: dict[str, Any]) -> str | None:
    """The first entry in which two makers differ. Format 1 did not record the architecture."""
    held, new = maker(held), maker(new)
    if held["architecture"] is None or new["architecture"] is None:
        held["architecture"] = new["architecture"]
    return next((key for key in MUST_MATCH if held[key] != new[key]), None)


def check_fits(folder: Path, held: dict[str, Any], new: dict[str, Any]) -> None:
    """Refuse vectors that cannot be compared with those held, and say what to do."""
    key = first_difference(held, new)
    if held.get("architecture") is None and _one_file_two_architectures(held, new):
        key = key or "architecture"
    if key is not None:
        raise StoreError(
            f"{folder} holds vectors of the model {held['model']}{_explained(key, held, new)}"
        )


def _one_file_two_architectures(*descriptions: dict[str, Any]) -> bool:
    """Whether two ``ARCHITECTURE:FILE`` names differ before the colon."""
    names = [description["model"].partition(":") for description in descriptions]
    kinds = {kind for kind, _, path in names if os.path.isabs(path)} - {"hf", "local-dir"}
    return len(kinds) > 1


def _explained(key: str, held: dict[str, Any], new: dict[str, Any]) -> str:
    if key in ("weights", "architecture"):
        other = "other weights"
        if key == "architecture":
            other = (
                "the same weights in another architecture (such as QuickGELU for GELU), or an "
                "image processor with other steps (such as no centre crop)"
            )
        return f", and {new['model']} has {other}. Name the store's model, or use another store."
    was, now = held.get(key), new.get(key)
    if isinstance(was, dict) and isinstance(now, dict):
        key = next((step for step in was | now if was.get(step) != now.get(step)), key)
        was, now = was.get(key, "not set"), now.get(key, "not set")
    remedy = _REMEDIES.get(key, "Restore that setting, or use another store.")
    return f", whose {key} was {was} and is now {now}. {remedy}"
