"""A file's bytes, unpacked within the size limit, and their text."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import pyarrow as pa
from charset_normalizer import from_bytes

from gapdecomp import limits
from gapdecomp._typing import PathLike
from gapdecomp.errors import DataError, GapDecompError, cause, listing

TOO_BIG = "Keep fewer rows or columns, or load the data in Python and pass the frame."
_COMPRESSED = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# Any bytes are valid Windows-1252. Read so, another alphabet has words of nothing but accents,
# and UTF-8 has a pair of characters for each accent.
_GARBLED = r"(?<![A-z¡-ÿ])([¡-ÿ])(?!\1)[¡-ÿ]{2,}(?![A-z])|(?<![^,;\t\n])[À-ÿ]+(?=[,;\t\r\n])|Ã[¡-¿]"
_REMEDY = "Save it as UTF-8, or name a table's encoding with --encoding (encoding= in Python)."


def copied(*parts: bytes) -> pa.Buffer:
    """The parts in Arrow's memory. If a reader's thread held bytes, it could abort the exit."""
    buffer = pa.allocate_buffer(sum(map(len, parts)))
    pa.FixedSizeBufferWriter(buffer).writelines(parts)
    return buffer


def read_bytes(path: PathLike, limit: int | None = None, remedy: str = TOO_BIG) -> pa.Buffer:
    """A file's content, decompressed only once its size is known to be within the limit."""
    bounds = (limit or limits.TABLE_BYTES, f"Bytes in {path}, once decompressed", remedy)
    try:
        if str(path) != "-" and os.path.isfile(path):
            limits.check(size := os.path.getsize(path), *bounds)
            with pa.OSFile(os.fsencode(path)) as file:
                content = file.read_buffer(size)
            if not len(content) == size == os.path.getsize(path):
                raise OSError("it changed while it was being read")
        else:
            with nullcontext(sys.stdin.buffer) if str(path) == "-" else open(path, "rb") as pipe:
                content = copied(*_parts(pipe, *bounds))
        if (packed := _unpacking(content)) is None:
            return content
        size = sum(map(len, _parts(packed, *bounds)))
        packed.seek(0)
        return copied(packed.read(size))
    except (GapDecompError, MemoryError):
        raise
    except Exception as error:  # each decompressor has its own kinds
        raise DataError(f"Cannot read {path}: {cause(error)}.") from error


def _parts(stream: Any, limit: int, what: str, remedy: str) -> Iterator[bytes]:
    size = 0
    while part := stream.read(2**18):
        limits.check(size := size + len(part), limit, what, remedy)
        yield part


def _unpacking(content: pa.Buffer) -> Any:
    """A stream of what a compressed file holds, or None. A workbook is a zip, but is left whole."""
    for magic, module in _COMPRESSED.items():
        if re.match(magic, content):
            return module.open(io.BytesIO(content))
    if not re.match(b"PK\x03\x04", content):
        return None
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = [name for name in archive.namelist() if re.search(r"(^|/)[^./][^/]*$", name)]
    if {"[Content_Types].xml", "mimetype"} & set(names):
        return None
    if len(names) != 1:
        raise OSError(f"the zip holds {len(names)} files ({listing(names)}); unpack the table")
    return archive.open(names[0])


def as_utf8(content: pa.Buffer, encoding: str | None = None) -> pa.Buffer:
    """Text as UTF-8, without a byte-order mark or DOS's end mark. UTF-8 is left where it is."""
    offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
    with suppress(pa.ArrowInvalid):
        pa.LargeStringArray.from_buffers(1, offsets, content).validate(full=True)
        if not encoding and 0 not in bytes(content[:20]):
            end = len(tail := bytes(content[-4096:])) - len(tail.rstrip(b"\x1a\0"))
            return content[3 * (bytes(content[:3]) == BOM_UTF8) : len(content) - end]
    return copied(_decoded(bytes(content), encoding).lstrip("\ufeff").rstrip("\x1a\0").encode())


def _decoded(content: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return content.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise DataError(f"encoding={encoding!r} does not fit: {cause(error)}.") from None
    possible = _WIDE if 0 in content else ["cp1252"]  # the wide ones write a comma with a 0
    # Codes and symbols look like noise to the library, so it is told to reject nothing as such.
    best = from_bytes(content, cp_isolation=possible, threshold=100).best()
    if best is None or "\0" in (text := str(best))[:20]:
        raise DataError(f"it is not text in UTF-8, UTF-16 or Windows-1252. {_REMEDY}")
    if possible != _WIDE and (odd := re.search(_GARBLED, text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise DataError(f"it is not UTF-8, and line {line} would read {odd[0]!r}. {_REMEDY}")
    return text


def decode(content: pa.Buffer) -> str:
    """Text with Unix line ends."""
    return re.sub(r"\r\r\n|\r\n?", "\n", str(as_utf8(content), "utf-8"))
