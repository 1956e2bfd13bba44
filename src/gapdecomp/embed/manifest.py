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
    "format_version",
    "dimension",
    "logit_scale",
    "logit_bias",
    "modality",
    "weights",
    "architecture",
    "preprocessing",
    "precision",
)
_NEW_STORE = "Embed into a new store"


def read(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        _check_fields(manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise StoreError(
            f"{path} is not a store's manifest ({cause(error)}). Restore it from a copy, or embed "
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


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields and fields[key] != value:
            raise ValueError(f"{key!r} has two values")
        fields[key] = value
    return fields


def _check_fields(manifest: Any) -> None:
    def check(key: str, fits: bool, what: str) -> None:
        if not fits:
            found = quoted(manifest[key]) if key in manifest else "missing"
            raise ValueError(f"{key!r} must be {what}, and is {found}")

    def check_count(key: str) -> None:
        value = manifest.get(key)
        check(key, _is_number(value) and value > 0 and value % 1 == 0, "a positive whole number")
        manifest[key] = int(value)

    if not isinstance(manifest, dict):
        raise ValueError("it holds no JSON object")
    check_count("format_version")
    if manifest["format_version"] > FORMAT_VERSION:
        return
    check_count("dimension")
    model = manifest.get("model")
    check("model", isinstance(model, str) and bool(model.strip()), "a model's name")
    for key in ("logit_scale", "logit_bias"):
        check(key, manifest.get(key) is None or _is_number(manifest[key]), "a number or null")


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
    was, now = held.get(key), new.get(key)
    if key == "modality":
        return f" whose modality is {was}, not {now}. Keep images and texts in separate stores."
    if key == "precision":
        return (
            f" computed with the precision {was}, not {now}. Leave the precision at auto, which "
            "follows the store, or use another store."
        )
    if key == "preprocessing":
        return _other_preprocessing(was or {}, now or {})
    what = "other weights"
    if key == "architecture":
        what = (
            "the same weights in another architecture (such as QuickGELU for GELU), or an image "
            "processor with other steps (such as no centre crop)"
        )
    return f", and {new['model']} has {what}. Name the store's model, or use another store."


def _other_preprocessing(was: Any, now: Any) -> str:
    if not (isinstance(was, dict) and isinstance(now, dict)):
        return f" with the preprocessing {was}, not {now}. {_NEW_STORE}."
    keys = [key for key in sorted({*was, *now}) if was.get(key) != now.get(key)]
    if keys == ["reduced_jpeg"]:
        if was.get("reduced_jpeg"):
            size, remedy = "reduced", "Add --reduced-jpeg (reduced_jpeg=True in Python)"
        else:
            size, remedy = "full", "Leave out --reduced-jpeg (reduced_jpeg= in Python)"
        return f" made from JPEGs decoded at {size} size. {remedy}, or use another store."
    if "pooling" in keys:
        before = was.get("pooling", "an earlier release's rule")
        return (
            f" whose pooling (the way that an image's patches become one vector) was {before}, and "
            f"is now {now.get('pooling', 'the default')}. The two kinds cannot be compared. "
            f"{_NEW_STORE}, and repeat the analyses that used this one."
        )
    changes = "; ".join(
        f"{key} was {was.get(key, 'not set')} and is now {now.get(key, 'not set')}" for key in keys
    )
    return f" with other preprocessing: {changes}. Restore those settings, or use another store."
