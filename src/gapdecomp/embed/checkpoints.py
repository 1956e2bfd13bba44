"""Telling a user whose local checkpoint did not load which kind it is."""

from __future__ import annotations

import os

_PREFIXES = ("hf:", "hf-hub:", "local-dir:")
_OPEN_CLIP = "open_clip_config.json"
_TRANSFORMERS = "config.json"


def wrong_kind(name: str, error: BaseException) -> str | None:
    """How to write ``name``, if it failed with ``error`` for pointing at another kind of model."""
    prefix, path = _split(name)
    if os.path.isdir(path):
        return _of_folder(prefix, path)
    if os.path.isfile(path):
        return _of_file(prefix, path, str(error))
    if path.startswith("~"):
        return f"A shell does not expand the ~ in {name!r}. Write the path in full."
    if prefix == "local-dir:" or (prefix in _PREFIXES and path.startswith((".", "/"))):
        return f"There is no folder {path}. Check the path in {name!r}."
    return None


def _split(name: str) -> tuple[str, str]:
    if os.path.exists(name):
        return "", name
    head, colon, path = name.partition(":")
    return head + colon, path


def _holds(folder: str, file: str) -> bool:
    return os.path.isfile(os.path.join(folder, file))


def _of_folder(prefix: str, folder: str) -> str | None:
    kinds = {
        "local-dir:": ("an open_clip model", _OPEN_CLIP),
        "hf:": ("a transformers model", _TRANSFORMERS),
    }
    held = {right: kind for right, (kind, file) in kinds.items() if _holds(folder, file)}
    if prefix in held:
        return None
    for right, kind in held.items():
        return f"The folder {folder} holds {kind}. Name it as {right}{folder}."
    return (
        f"The folder {folder} has neither the {_TRANSFORMERS} that hf:FOLDER needs nor the "
        f"{_OPEN_CLIP} that local-dir:FOLDER needs. Name a bare open_clip checkpoint as "
        "ARCHITECTURE:FILE, such as ViT-B-32:weights.pt."
    )


def _of_file(prefix: str, file: str, failure: str) -> str | None:
    folder = os.path.dirname(file) or "."
    if prefix in ("", *_PREFIXES):
        if _holds(folder, _OPEN_CLIP) or _holds(folder, _TRANSFORMERS):
            return f"{file} is one file of a model. {_of_folder('', folder)}"
        return (
            f"{file} is a file, and so does not say its architecture. Name an open_clip "
            f"checkpoint as ARCHITECTURE:FILE, such as ViT-B-32:{file}."
        )
    if "state_dict" not in failure:  # torch's words for weights that do not fit a model
        return None
    if '"vision_model.' in failure or (
        _holds(folder, _TRANSFORMERS) and not _holds(folder, _OPEN_CLIP)
    ):
        return (
            f"{file} holds the weights of a transformers model, not of an open_clip one. Name "
            f"the folder that holds them and their {_TRANSFORMERS}, as in hf:{folder}."
        )
    remedy = f"local-dir:{folder}" if _holds(folder, _OPEN_CLIP) else "ARCHITECTURE:FILE"
    return (
        f"The weights in {file} do not fit the architecture {prefix[:-1]}. Name the one that they "
        f"were trained with, as {remedy}."
    )
