"""Finding images in folders and in WebDataset tars, and decoding each to upright 8-bit RGB.

An image in a tar has the path ``TAR#START+SIZE``, so that it is read in place as a file is.
"""

import functools
import glob
import io
import os
import re
import stat
import tarfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp.errors import DataError, LimitError, cause, require

_DECODERS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# HEIC and compressed tars are listed although they may be refused, so that none is overlooked.
_IMAGE_NAME = re.compile(r"\.(jpe?g|jfif|png|webp|tiff?|bmp|gif|hei[cf]|avif)$", re.IGNORECASE)
_TAR_NAME = re.compile(r"\.(tar(\.gz|\.bz2|\.xz|\.zst)?|tgz)$", re.IGNORECASE)
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX)")
_LARGEST_PIXEL = 8  # bytes
_PNG_BITS, _TIFF_BITS = 24, 258  # where each states its depth: a byte of the header, and a tag
_NEARLY_BLACK = "pixel values stay below 4096 of 65535, nearly black: rescale 8-bit or 12-bit data"


def find(source: Any) -> dict[str, str]:
    """Paths by id, from any source that ``Encoder.images`` takes."""
    if isinstance(source, Mapping):
        found = {str(key): os.fspath(path) for key, path in source.items()}
    elif not isinstance(source, str | os.PathLike):
        source = list(source)
        if not all(isinstance(path, str | os.PathLike) for path in source):
            raise DataError("Give images as a folder, a list of paths, or a mapping of id to path.")
        found = {Path(path).as_posix(): os.fspath(path) for path in source}
        if all(map(_TAR_NAME.search, found)):
            found = _samples(found.values())
    elif os.path.isdir(source):
        files = dict(sorted(_walk(Path(source), "", frozenset())))
        loose = {key: path for key, path in files.items() if _IMAGE_NAME.search(key)}
        found = loose or _samples(files.values())
    elif _TAR_NAME.search(os.fspath(source)):
        patterns = require("braceexpand", "embed").braceexpand(os.fspath(source), escape=False)
        found = _samples(tar for own in patterns for tar in sorted(glob.glob(own)) or [own])
    else:
        raise DataError(f"{source} is not a folder of images, a .tar file or a pattern of tars.")
    if not found:
        raise DataError(f"Found no JPEG, PNG, WebP or TIFF images in {source}.")
    # A name that is not valid Unicode cannot be stored as it is.
    return {key.encode(errors="backslashreplace").decode(): path for key, path in found.items()}


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[tuple[str, str]]:
    if (real := folder.resolve()) in above:  # a link back to a parent
        return
    try:
        entries = [entry for entry in os.scandir(folder) if not _HIDDEN.match(entry.name)]
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if entry.is_dir():
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", above | {real})
        elif _IMAGE_NAME.search(entry.name) or _TAR_NAME.search(entry.name):
            yield prefix + entry.name, entry.path


def _samples(tars: Iterable[str]) -> dict[str, str]:
    """A sample's key is its name up to the first dot. Several images in one keep their names."""
    found: dict[str, str] = {}
    for tar in tars:
        members = [(re.sub(r"\.[^/]*$", "", name), name, path) for name, path in _members(tar)]
        counts = Counter(key for key, _, _ in members)
        for key, name, path in members:
            if (first := found.setdefault(key if counts[key] == 1 else name, path)) != path:
                raise DataError(
                    f"The key {key!r} is in {locate(first)[0]} and again in {tar}. An id names one "
                    "image, so embed those tars into separate stores."
                )
    return found


def _members(tar: str) -> Iterator[tuple[str, str]]:
    try:
        with open(tar, "rb") as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            for member in archive:
                name = member.name.removeprefix("./")
                if _IMAGE_NAME.search(name) and not (_HIDDEN.search(name) or member.isdir()):
                    yield name, f"{tar}#{member.offset_data}+{member.size}"
            stream.seek(archive.offset)  # tarfile takes a bad or missing header for the end
            if set(stream.read(2 * tarfile.RECORDSIZE)) != {0}:
                raise tarfile.ReadError("it does not end as a tar does")
    except (OSError, tarfile.TarError) as error:
        advice = " A tar must be whole, and not compressed." * isinstance(error, tarfile.TarError)
        raise DataError(f"Cannot read {tar}: {cause(error)}.{advice}") from error


def locate(path: str) -> tuple[str, os.stat_result, int, int]:
    """The file that holds an image, that file's state, and the image's start and size in it."""
    if member := re.fullmatch(r"(.*)#(\d+)\+(\d+)", os.fspath(path)):
        return member[1], os.stat(member[1]), int(member[2]), int(member[3])
    state = os.stat(path)
    return path, state, 0, state.st_size


def read(path: str) -> tuple[bytes, os.stat_result]:
    """An image's bytes, and its file's state just before they were read."""
    file, state, start, size = locate(path)
    if not stat.S_ISREG(state.st_mode):
        raise DataError("not a file")
    limits.check(size, _LARGEST_PIXEL * limits.IMAGE_PIXELS, "Bytes")
    with open(file, "rb") as stream:
        stream.seek(start)
        return stream.read(size), state


def decode(source: str | bytes, least: int | None = None) -> Any:
    """A path's image, or a file's bytes, as a viewer shows it, with transparency laid over white.

    With ``least``, a JPEG is decoded at 1/2, 1/4 or 1/8 of its size if both sides stay that long.
    """
    pil = require("PIL.Image", "embed")
    content = source if isinstance(source, bytes) else read(source)[0]
    image = _opened(content)
    limits.check(image.width * image.height, limits.IMAGE_PIXELS, "Pixels")
    limits.check(max(image.size) / min(image.size), limits.IMAGE_ASPECT, "Aspect ratio")
    if least is not None and image.format in ("JPEG", "MPO"):
        image.draft(None, (least, least))
    deep = image.format == "PNG" and content[_PNG_BITS] == 16
    if image.format == "TIFF":
        deep = 16 in image.tag_v2.get(_TIFF_BITS, ())
        image = _without_infrared(image) if image.mode in ("LA", "RGBA") else image
    image.load()
    with suppress(Exception):  # on a malformed tag this fails, but only after it has turned
        require("PIL.ImageOps", "embed").exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # convert() would clip these to white, not rescale them
        image = pil.fromarray(_eight_bits(image))
    elif deep and image.mode.startswith("RGB"):  # Pillow has kept the high byte of each value
        ranges = image.getextrema()
        brightest = max(high for _, high in ranges[:3])
        silhouette = not brightest and any(low < high for low, high in ranges[3:])
        if brightest < 16 and not silhouette:
            raise DataError(_NEARLY_BLACK)
    if "A" in image.getbands() or "transparency" in image.info:
        image = pil.alpha_composite(pil.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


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
    # Pillow reads the resolution from EXIF while it opens a JPEG, and gives up on a bad one.
    jpeg = require("PIL.JpegImagePlugin", "embed").JpegImageFile
    file = jpeg.__new__(jpeg)
    file.getexif = dict
    try:
        file.__init__(io.BytesIO(content))
    except SyntaxError:  # Pillow's way to say that it is no JPEG after all
        raise DataError("cannot identify image file") from None
    del file.getexif
    return file


def _without_infrared(tiff: Any) -> Any:
    """GDAL tags any fourth band as alpha. True alpha is opaque for most of what it shows."""
    stated = tiff.tile[0].args[0]  # with an "a", Pillow would divide the colours by that band
    tiff.tile = [t._replace(args=(t.args[0].replace("a", "A"), *t.args[1:])) for t in tiff.tile]
    _, *translucent, opaque = tiff.getchannel("A").histogram()
    if sum(translucent) > opaque:
        return tiff.convert("RGB")
    if "a" in stated:
        tiff.frombytes(tiff.tobytes(), "raw", "RGBa")
    return tiff


def _eight_bits(image: Any) -> Any:
    """A deep grey image's pixels, with a transparent shade made white."""
    values = np.asarray(image, dtype=np.float32)
    top = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise DataError(f"pixel values lie outside 0 to {top}")
    if image.mode != "F" and 0 < values.max() < 2**12:
        raise DataError(_NEARLY_BLACK)
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], top, values)
    return np.rint(values * (255 / top)).astype(np.uint8)
