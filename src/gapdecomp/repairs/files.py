"""A saved repair or classifier: one ``.npz`` of arrays and a JSON header. See ``docs/repair.md``.

The archive's own checksums catch any change to its bytes, and nothing in it is unpickled.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from zipfile import ZipFile

import numpy as np

from gapdecomp import limits
from gapdecomp._files import atomic
from gapdecomp._typing import Array, PathLike
from gapdecomp.errors import DataError, GapDecompError, cause, listing

Saved = TypeVar("Saved")
Header = dict[str, Any]

VERSIONS = {"repair": 1, "classifier": 1}


def write(path: PathLike, kind: str, header: Header, arrays: Mapping[str, Any]) -> None:
    """Arrays that are None are left out."""
    kept = {name: array for name, array in arrays.items() if array is not None}
    text = json.dumps({"format_version": VERSIONS[kind], **header, "arrays": list(kept)})
    with atomic(path) as stream:
        np.savez(stream, **{f"gapdecomp_{kind}": text, **kept})


def read(path: PathLike, **builders: Callable[[Header, dict[str, Array]], Saved]) -> Saved:
    """Open a file of any kind that has one of the ``builders``."""
    wanted = " or ".join(builders)
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            size = sum(member.file_size for member in ZipFile(stream).infolist())
            limits.check(size, limits.ARRAY_BYTES, f"Bytes in {path}")
            arrays = dict(file)
        kind = next((kind for kind in VERSIONS if f"gapdecomp_{kind}" in arrays), None)
        if kind is None or kind not in builders:
            held = f"a {kind}" if kind else listing(arrays) or "nothing"
            raise DataError(f"{path} is not a saved {wanted}: it holds {held}.")
        header = json.loads(arrays.pop(f"gapdecomp_{kind}").item())
        if header["format_version"] > VERSIONS[kind]:
            raise DataError(
                f"{path} has format version {header['format_version']}, and this gapdecomp reads "
                f"version {VERSIONS[kind]}. Upgrade gapdecomp."
            )
        return builders[kind](header, {name: arrays[name] for name in header.get("arrays", arrays)})
    except GapDecompError:
        raise
    except Exception as error:  # the file, zip, numpy and JSON each have their own errors
        raise DataError(
            f"Cannot read a {wanted} from {path}: it is missing, damaged, cut short or another "
            f"kind of file ({cause(error)})."
        ) from error
