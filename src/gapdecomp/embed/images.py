"""Finding image files, and decoding each to upright 8-bit RGB."""

from __future__ import annotations

import functools
import io
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, LimitError, require

_DECODERS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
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
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|tiff?|bmp|gif|hei[cf]|avif)$", re.IGNORECASE)
_LARGEST_PIXEL = 8  # bytes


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
        found = dict(sorted(_walk(Path(source), "", frozenset())))
    else:
        raise DataError(f"{source} is not a folder. Give the folder that holds the images.")
    if not found:
        raise DataError(f"Found no JPEG, PNG, WebP or TIFF images in {source}.")
    # A name that is not valid Unicode cannot be stored as it is.
    return {key.encode(errors="backslashreplace").decode(): path for key, path in found.items()}


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
    if (real := folder.resolve()) in above:  # a link back to a parent
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.name.startswith((".", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        elif _IMAGE_NAME.search(entry.name):
            yield prefix + entry.name, entry.path


@functools.cache
def _formats() -> tuple[str, ...]:
    """Those of the decoders that are installed."""
    pil = require("PIL.Image", "embed")
    pil.init()
    with suppress(ImportError):
        require("pillow_heif", "embed").register_heif_opener()
    return tuple(name for name in _DECODERS if name in pil.OPEN)


def _opened(content: bytes) -> Any:
    pil = require("PIL.Image", "embed")
    try:
        return pil.open(io.BytesIO(content), formats=_formats())
    except pil.DecompressionBombError:
        raise LimitError(f"Pixels: past the limit of {limits.IMAGE_PIXELS:,}.") from None
    except pil.UnidentifiedImageError:
        if content[8:12] in _HEIF_BRANDS and "HEIF" not in _formats():
            raise DataError("HEIC needs a plug-in: pip install pillow-heif") from None
        with suppress(SyntaxError):  # Pillow's way to say that it is no JPEG after all
            return _jpeg_without_resolution(content)
        raise DataError("cannot identify image file") from None


def _jpeg_without_resolution(content: bytes) -> Any:
    """Pillow reads the resolution from EXIF while it opens a JPEG, and gives up on a bad one."""
    kind = require("PIL.JpegImagePlugin", "embed").JpegImageFile
    file = kind.__new__(kind)
    file.getexif = dict  # no tags, until it is open
    file.__init__(io.BytesIO(content))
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


def read(path: str) -> tuple[bytes, os.stat_result]:
    """A file's bytes, and its state just before they were read."""
    state = os.stat(path)
    if not stat.S_ISREG(state.st_mode):
        raise DataError("not a file")
    limits.check(state.st_size, _LARGEST_PIXEL * limits.IMAGE_PIXELS, "Bytes")
    with open(path, "rb", buffering=0) as file:
        return file.read(), state


def decode(source: str | bytes, least: int | None = None) -> Any:
    """A path's image, or a file's bytes, as a viewer shows it, with transparency laid over white.

    With ``least``, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size if both sides stay that long.
    """
    pil = require("PIL.Image", "embed")
    file = _opened(source if isinstance(source, bytes) else read(source)[0])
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
