"""Sources for Arrow's readers that hold no Python object.

A reader's threads may let go of their source after the read has returned. Letting go of a Python
file, or of ``bytes``, takes the GIL, and if Python is exiting by then the process aborts with
"terminate called without an active exception". So Arrow reads only its own files and memory.
"""

from __future__ import annotations

import os
from pathlib import Path

import pandas as pd
import pyarrow as pa

from gapdecomp._typing import PathLike


def copied(*parts: bytes) -> pa.Buffer:
    """A copy of the parts, end to end, in Arrow's memory."""
    buffer = pa.allocate_buffer(sum(map(len, parts)))
    pa.FixedSizeBufferWriter(buffer).writelines(parts)
    return buffer


def read_columns(path: Path, columns: list[str]) -> pd.DataFrame:
    """Some columns of a Parquet file. Given the path itself, pandas would open a Python file."""
    with pa.OSFile(os.fsencode(path)) as file:
        return pd.read_parquet(file, engine="pyarrow", columns=columns)


def read_file(path: PathLike) -> pa.Buffer:
    """A view of the file, so whatever outlives the read must be a copy."""
    with pa.memory_map(os.fsencode(path)) as file:
        return file.read_buffer()


def is_utf8(content: pa.Buffer) -> bool:
    offsets = pa.array([0, len(content)], pa.int64()).buffers()[1]
    try:
        pa.LargeStringArray.from_buffers(1, offsets, content).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def holds(content: pa.Buffer, *wanted: bytes) -> bool:
    """Whether any of some bytes occurs. Strips that fit the cache are searched in turn."""
    strips = (bytes(content[i : i + 2**18]) for i in range(0, len(content), 2**18))
    return any(byte in strip for strip in strips for byte in wanted)
