"""Finding image files, and decoding each to upright 8-bit RGB."""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, LimitError, require

_DECODERS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
_HEIF_PLUGINS = ("pillow_heif", "pi_heif")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_ORIENTATION = 0x0112
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
# HEIC is listed even without its plug-in, so that it is reported and not overlooked.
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


@functools.cache
def _formats() -> tuple[str, ...]:
    """Those of the decoders that are installed."""
    pil = require("PIL.Image", "embed")
    pil.init()
    for plugin in _HEIF_PLUGINS:
        with suppress(ImportError):
            importlib.import_module(plugin).register_heif_opener()
            break
    return tuple(name for name in _DECODERS if name in pil.OPEN)


def _opened(stream: BinaryIO) -> Any:
    pil = require("PIL.Image", "embed")
    try:
        return pil.open(stream, formats=_formats())
    except pil.DecompressionBombError:
        raise LimitError(f"Pixels: past the limit of {limits.IMAGE_PIXELS:,}.") from None
    except pil.UnidentifiedImageError:
        stream.seek(0)
        start = stream.read(12)
        if start[8:] in _HEIF_BRANDS and "HEIF" not in _formats():
            raise DataError("HEIC needs a plug-in: pip install pillow-heif") from None
        if start.startswith(b"\xff\xd8"):
            stream.seek(0)
            with suppress(SyntaxError):  # Pillow's way to say that it is no JPEG after all
                return _jpeg_without_resolution(stream)
        raise


def _jpeg_without_resolution(stream: BinaryIO) -> Any:
    """Pillow reads the resolution from EXIF while it opens a JPEG, and gives up on a bad one."""
    kind = require("PIL.JpegImagePlugin", "embed").JpegImageFile
    file = kind.__new__(kind)
    file.getexif = dict  # no tags, until it is open
    file.__init__(stream)
    del file.getexif
    return file


def _upright(image: Any) -> Any:
    """Pillow's ``exif_transpose`` also rewrites every other tag, and fails on a malformed one."""
    pil = require("PIL.Image", "embed")
    try:
        turn = _TURNS.get(image.getexif().get(_ORIENTATION))
    except Exception:  # EXIF that cannot be read at all, which a viewer ignores too
        return image
    return image if turn is None else image.transpose(pil.Transpose[turn])


def _eight_bits(image: Any) -> Array:
    """A deep grey image's pixels, with a transparent shade made white."""
    values = np.asarray(image, dtype=np.float32)
    top = 1 if image.mode == "F" else 65535
    brightest = values.max()
    if not 0 <= values.min() <= brightest <= top:
        raise DataError(f"pixel values lie outside 0 to {top}")
    if image.mode != "F" and 0 < brightest < 2**12:
        raise DataError(
            f"pixel values reach only {brightest:.0f} of {top}, which is nearly black: "
            "rescale 8-bit or 12-bit data"
        )
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], top, values)
    return np.asarray(np.rint(values * (255 / top)), np.uint8)


def decode(path: str, least: int | None = None) -> Any:
    """The image as a viewer would show it, with any transparency laid over white.

    With ``least``, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size if both sides stay that long.
    """
    pil = require("PIL.Image", "embed")
    if not os.path.isfile(path):
        raise DataError("not a file")
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if it is also rotated.
    with open(path, "rb") as stream:
        file = _opened(stream)
        limits.check(file.width * file.height, limits.IMAGE_PIXELS, "Pixels")
        limits.check(max(file.size) / min(file.size), limits.IMAGE_ASPECT, "Aspect ratio")
        if least is not None and file.format in ("JPEG", "MPO"):
            file.draft(None, (least, least))
        file.load()
        image = _upright(file)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white, not rescale them
        image = pil.fromarray(_eight_bits(image))
    if "A" in image.getbands() or "transparency" in image.info:
        image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
