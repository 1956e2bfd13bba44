"""A file's bytes, unpacked within the size limit, and their text."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

from gapdecomp import limits
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause, listing
from gapdecomp.inputs.files import arrow

TOO_BIG = "Keep fewer rows or columns, or load the data in Python and pass the frame."
ZIP = b"PK\x03\x04"
COMPRESSED = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_REMEDY = "Save it as UTF-8, or name a table's encoding with --encoding (encoding= in Python)."


def read_bytes(path: PathLike, limit: int | None = None, remedy: str = TOO_BIG) -> pa.Buffer:
    """A file's content, decompressed only once its size is known to be within the limit."""
    limit = limit or limits.TABLE_BYTES
    what = f"Bytes in {path}"
    try:
        if str(path) != "-" and os.path.isfile(path):
            limits.check(os.path.getsize(path), limit, what, remedy)
            content = arrow.read_file(path)
        else:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as pipe:
                content = arrow.copied(*_parts(pipe, limit, what, remedy))
        if (packed := _unpacking(content)) is None:
            return content
        for _ in _parts(packed, limit, f"{what} once decompressed", remedy):
            pass
        packed.seek(0)
        return arrow.copied(packed.read())
    except (GapDecompError, MemoryError):
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {cause(error)}.") from error
    except Exception as error:  # each decompressor has its own kinds
        raise DataError(f"Cannot read {path}, which is damaged: {cause(error)}.") from error


def _parts(stream: Any, limit: int, what: str, remedy: str) -> Iterator[bytes]:
    size = 0
    while part := stream.read(2**22):
        size += len(part)
        limits.check(size, limit, what, remedy)
        yield part


def _unpacking(content: pa.Buffer) -> Any:
    """A stream of what a compressed file holds, or None. A workbook is a zip, but is left whole."""
    for magic, module in COMPRESSED.items():
        if re.match(magic, content):
            return module.open(io.BytesIO(content))
    if not re.match(ZIP, content):
        return None
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = [m.filename for m in archive.infolist() if not m.is_dir()]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        return None
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(names) != 1:
        raise OSError(f"the zip holds {len(names)} files ({listing(names)}); unpack the table")
    return archive.open(names[0])


def as_utf8(content: pa.Buffer, encoding: str | None = None) -> pa.Buffer:
    """Text as UTF-8, without a byte-order mark or DOS's end mark. UTF-8 is left where it is."""
    if encoding is not None or not arrow.is_utf8(content) or 0 in bytes(content[:4]):
        content = arrow.copied(_decoded(bytes(content), encoding).encode())
    head = bytes(content[:4096])
    tail = bytes(content[-4096:])
    start = len(head) - len(re.sub(rb"^(\xef\xbb\xbf)+", b"", head))
    text = content[start : len(content) - len(tail) + len(tail.rstrip(b"\x1a\x00"))]
    if 0 in bytes(text[:4096]):
        raise DataError(f"it is not text, or not in the encoding that it was read in. {_REMEDY}")
    return text


def decode(content: pa.Buffer) -> str:
    """Text with Unix line ends."""
    return re.sub(r"\r\r\n|\r\n?", "\n", str(as_utf8(content), "utf-8"))


def _decoded(content: bytes, encoding: str | None) -> str:
    if encoding is not None:
        try:
            return content.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise DataError(f"encoding={encoding!r} does not fit: {cause(error)}.") from None
    # Codes and symbols look like noise to the library, so it is told to reject nothing as such.
    possible = _ENCODINGS if 0 in content else ["cp1252"]  # the others write a comma with a 0
    best = from_bytes(content, cp_isolation=possible, threshold=100).best()
    if best is None:
        raise DataError(f"it is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    if best.encoding == "cp1252":
        _refuse_mixture(content.decode(errors="replace"))
    return str(best)


def _refuse_mixture(text: str) -> None:
    """UTF-8 with a stray byte is valid Windows-1252, in which every other accent is garbled."""
    strays = text.count("\ufffd")
    accents = len(text) - len(text.encode("ascii", "ignore")) - strays
    if 0 < strays <= accents:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        raise DataError(f"it is UTF-8 except on line {line:,}, so it mixes encodings. {_REMEDY}")
