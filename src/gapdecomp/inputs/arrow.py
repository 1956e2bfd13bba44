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


def copied(content: bytes) -> pa.BufferReader:
    """A stream over a copy of ``content`` in Arrow's memory."""
    buffer = pa.allocate_buffer(len(content))
    pa.FixedSizeBufferWriter(buffer).write(content)
    return pa.BufferReader(buffer)


def read_columns(path: Path, columns: list[str]) -> pd.DataFrame:
    """Some columns of a Parquet file. Given the path itself, pandas would open a Python file."""
    with pa.OSFile(os.fsencode(path)) as file:
        return pd.read_parquet(file, engine="pyarrow", columns=columns)
