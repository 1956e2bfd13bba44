"""Finding image files, and decoding each to upright 8-bit RGB."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp.errors import DataError, LimitError, require

_DECODERS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
# The last three have no decoder here; they are listed so that they are reported, not overlooked.
_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".heic",
    ".heif",
    ".avif",
)


def find(source: Any) -> dict[str, str]:
    """Paths by id, from a folder (searched throughout), a list of paths, or such a mapping."""
    if isinstance(source, Mapping):
        found = {str(key): os.fspath(path) for key, path in source.items()}
    elif not isinstance(source, str | os.PathLike):
        source = list(source)
        if not all(isinstance(path, str | os.PathLike) for path in source):
            raise DataError(
                "Images must be given as a folder, a list of paths, or a mapping of id to path."
            )
        found = {Path(path).as_posix(): os.fspath(path) for path in source}
    elif os.path.isdir(source):
        found = dict(sorted(_walk(Path(source), "", frozenset()).items()))
    else:
        raise DataError(f"{source} is not a folder. Give the folder that holds the images.")
    if not found:
        raise DataError(f"Found no JPEG, PNG, WebP or TIFF images in {source}.")
    # A name that is not valid Unicode cannot be stored as it is.
    return {key.encode(errors="backslashreplace").decode(): path for key, path in found.items()}


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> dict[str, str]:
    real = folder.resolve()
    found = {}
    if real in above:  # a link back to a parent
        return {}
    try:
        entries = [
            e for e in os.scandir(folder) if not e.name.startswith(".") and e.name != "__MACOSX"
        ]
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir():
            found.update(_walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real}))
        elif entry.name.lower().endswith(_SUFFIXES):
            found[prefix + entry.name] = entry.path
    return found


def decode(path: str) -> Any:
    """The image as a viewer would show it, with any transparency laid over white."""
    pil = require("PIL.Image", "embed")
    operations = require("PIL.ImageOps", "embed")
    if not os.path.isfile(path):
        raise DataError("not a file")
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if it is also rotated.
    with open(path, "rb") as stream:
        try:
            file = pil.open(stream, formats=_DECODERS)
        except pil.DecompressionBombError:
            raise LimitError(f"Pixels: past the limit of {limits.IMAGE_PIXELS:,}.") from None
        limits.check(file.width * file.height, limits.IMAGE_PIXELS, "Pixels")
        limits.check(max(file.size) / min(file.size), limits.IMAGE_ASPECT, "Aspect ratio")
        file.load()
        image = operations.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white, not rescale them
        values = np.asarray(image, dtype=np.float32)
        top = 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= top:
            raise DataError(f"pixel values lie outside 0 to {top}")
        image = pil.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    if "A" in image.getbands() or "transparency" in image.info:
        image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
