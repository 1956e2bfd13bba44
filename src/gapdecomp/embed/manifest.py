"""A store's manifest: what made its vectors, and whether another encoder may add to them."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

from gapdecomp._files import write_text
from gapdecomp.errors import StoreError, cause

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
    "weights": "Name the store's model, or use another store.",
    "architecture": (
        "So it has the same weights in another architecture (such as QuickGELU for GELU), or an "
        "image processor with other steps. Name the store's model, or use another store."
    ),
    "precision": "Leave the precision at auto, which follows the store, or use another store.",
    "reduced_jpeg": "Set --reduced-jpeg (reduced_jpeg= in Python) as it was, or use another store.",
    "pooling": "Embed into a new store, and repeat the analyses that used this one.",
}


def read(folder: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads((folder / MANIFEST).read_bytes()))
        version, stated = manifest["format_version"], manifest.pop("checksum", None)
        if version <= FORMAT_VERSION:
            signed = stated == _checksum(manifest) or (version == 1 and stated is None)
            if not (signed and _is_sound(manifest)):
                raise ValueError("only 'model' may be changed, and only to a model's name")
            return manifest | {key: int(manifest[key]) for key in ("format_version", "dimension")}
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise StoreError(
            f"{folder / MANIFEST} is lost, edited or damaged ({cause(error)}). Restore it from a "
            "copy, or embed into a new store."
        ) from None
    raise StoreError(f"{folder} has format {version}, which is too new. Upgrade gapdecomp.")


def write(folder: Path, fields: dict[str, Any]) -> None:
    manifest = {"format_version": None, **fields} | {"format_version": FORMAT_VERSION}
    manifest["checksum"] = _checksum(manifest)
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def _is_sound(manifest: dict[str, Any]) -> bool:
    """Of the fields that reading uses. Format 1 has no checksum to vouch for them."""
    counts = [manifest["format_version"], manifest["dimension"]]
    logits = [manifest.get(key) or 0 for key in ("logit_scale", "logit_bias")]
    finite = all(type(own) in (int, float) and math.isfinite(own) for own in counts + logits)
    return finite and all(n > 0 and n % 1 == 0 for n in counts) and bool(manifest["model"].strip())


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
    if not key and held.get("architecture") is None:  # then ARCHITECTURE:FILE names can tell
        names = [description["model"].partition(":") for description in (held, new)]
        kinds = {kind for kind, _, path in names if os.path.isabs(path)} - {"hf", "local-dir"}
        key = "architecture" if len(kinds) > 1 else None
    if not key:
        return
    was, now = held.get(key, "not set"), new.get(key, "not set")
    if isinstance(was, dict) and isinstance(now, dict):
        key = next((step for step in was | now if was.get(step) != now.get(step)), key)
        was, now = was.get(key, "not set"), now.get(key, "not set")
    raise StoreError(
        f"{folder} holds vectors of {held['model']}, and {new['model']} differs in its {key}: "
        f"{now}, not {was}. {_REMEDIES.get(key, 'Restore that setting, or use another store.')}"
    )
