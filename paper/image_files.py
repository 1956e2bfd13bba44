"""Which file is each id's image, and upright copies of those that are stored sideways."""

import hashlib
import os
import warnings
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from gapdecomp import GapDecompError, GapDecompWarning

EXIF_ORIENTATION = 0x0112


def _files(folder, seen):
    """The files below a folder. One that links lead to twice is visited once."""
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from _files(Path(entry.path), seen)
        else:
            yield Path(entry.path)


def _meant(root):
    """The folders to search. CelebA and UTKFace ship other crops under the same file names."""
    if root.name == "celeba":
        return [root / "img_align_celeba", *sorted(root.glob("*/img_align_celeba"))]
    if root.name == "utkface" and (root / "UTKFace").is_dir():
        return [root / "UTKFace"]
    return [root]


def find(root, ids):
    """Paths by id in a data set's folder. An id is a file's name, or for COCO ``FOLDER/NAME``.

    Where the ids are not known, any JPEG file will do.
    """
    seen = set()
    files = [path for folder in _meant(root) for path in _files(folder, seen)]
    wanted = {path.name for path in files if path.suffix == ".jpg"} if ids is None else set(ids)
    paths = {}
    for path in files:
        for key in wanted & {path.name, f"{path.parent.name}/{path.name}"}:
            first = paths.setdefault(key, path)
            if first != path and first.resolve() != path.resolve():
                raise GapDecompError(
                    f"Two files could be {root.name}'s image {key!r}: {first} and {path}. Keep "
                    f"one copy of the images under {root}."
                )
    if not paths:
        raise GapDecompError(f"Found none of {root.name}'s images under {_meant(root)[0]}.")
    if absent := wanted - paths.keys():
        warnings.warn(
            f"{len(absent):,} of {root.name}'s {len(wanted):,} images, such as {min(absent)}, are "
            f"not under {_meant(root)[0]}, and are left out.",
            GapDecompWarning,
            stacklevel=1,
        )
    return paths


def upright(paths, angles, folder):
    """The paths, with lossless copies in ``folder`` for images that would be decoded sideways.

    An angle turns the stored pixels counterclockwise. It takes the place of any EXIF orientation,
    which the encoder follows only for the images that have no angle.
    """
    known = [key for key in paths if key in angles]
    return paths | {
        key: _turned(paths[key], int(angles[key]), folder)
        for key in tqdm(known, desc="turning images upright")
    }


def _turned(path, angle, folder):
    try:
        with Image.open(path) as image:
            if angle == 0 and image.getexif().get(EXIF_ORIENTATION, 1) == 1:
                return path
            digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
            copy = folder / f"{path.stem}-{digest}-{angle}.png"
            if copy.exists():
                return copy
            turned = image.convert("RGB").rotate(angle, expand=True)
    except (OSError, Image.DecompressionBombError):
        return path  # the encoder skips it, and says why
    turned.info.clear()
    folder.mkdir(parents=True, exist_ok=True)
    draft = copy.with_suffix(f".{os.getpid()}.partial")
    turned.save(draft, "PNG", compress_level=1)
    draft.replace(copy)
    return copy
