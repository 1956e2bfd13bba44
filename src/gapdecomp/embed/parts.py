"""One part of a store: a Parquet table of ids, and a file of their vectors.

A sealed part is named after the SHA-256 of its table, which records the SHA-256 of its vectors and
the encoder that made them. So a part vouches for itself, and never changes under its name.

While a part is being added or removed, its table has a hidden name. One rename therefore adds or
removes the whole part, and vectors with no table under either name are a sign of damage.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gapdecomp._files import PARTIAL, atomic
from gapdecomp._typing import Array
from gapdecomp.embed import manifest
from gapdecomp.errors import StoreError, cause
from gapdecomp.inputs.files import arrow

SET_ASIDE = "damaged"
_PENDING = ".pending"
_SEAL = b"gapdecomp"
_SCHEMA = pa.schema(
    {"id": pa.string(), "norm": pa.float32(), "stamp": pa.int64(), "content": pa.string()}
)


class DamagedPart(Exception):
    """A part is not as it was written."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(name, why)
        self.name = name
        self.why = why


@dataclass(frozen=True, eq=False)
class StoredPart:
    """A part's table and its maker. Parts that release 0.1 wrote have no ``checksum``."""

    name: str
    table: pd.DataFrame
    made_by: dict[str, Any]
    checksum: str | None


def is_sealed(name: str) -> bool:
    return re.search(r"-[0-9a-f]{64}$", name) is not None


def names(folder: Path, *, leftovers: bool = True) -> list[str]:
    """The parts, whole or not, without those that are on their way in or out.

    ``leftovers`` are unsealed vectors with no table, which a kill could leave in release 0.1.
    """
    files = _files(folder)
    while files != (again := _files(folder)):  # a listing can miss a file that is being renamed
        files = again
    tables = {file.removesuffix(".parquet") for file in files if file.endswith(".parquet")}
    vectors = {file.removesuffix(".npy") for file in files if file.endswith(".npy")}
    if not leftovers:
        vectors = set(filter(is_sealed, vectors))
    settled = tables | {name for name in vectors if f".{name}{_PENDING}" not in files}
    return sorted(name for name in settled if not name.startswith("."))


def _files(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder / "parts"))
    except FileNotFoundError:
        return set()
    except OSError as error:
        raise StoreError(f"Cannot list {folder / 'parts'}: {cause(error)}.") from error


def _paths(folder: Path, name: str) -> tuple[Path, Path, Path]:
    """The table, the table while it is pending, and the vectors."""
    parts = folder / "parts"
    return parts / f"{name}.parquet", parts / f".{name}{_PENDING}", parts / f"{name}.npy"


def _bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise DamagedPart(path.stem, f"its {path.suffix} file is missing") from None
    except OSError as error:  # no permission or no network is not damage, and needs no repair
        raise StoreError(f"Cannot read {path}: {cause(error)}.") from error


def read(folder: Path, name: str, held: dict[str, Any]) -> StoredPart:
    """A part's table, checked against its name and the store's manifest ``held``."""
    content = _bytes(_paths(folder, name)[0])
    sealed = is_sealed(name)
    if sealed and not name.endswith(hashlib.sha256(content).hexdigest()):
        raise DamagedPart(name, "its ids do not match their checksum")
    if not sealed and held["format_version"] > 1:
        raise DamagedPart(name, "its name holds no checksum")
    try:
        stored = pq.ParquetFile(arrow.copied(content)).read(use_threads=False)
        table = stored.select(_SCHEMA.names if sealed else _SCHEMA.names[:3]).to_pandas()
        seal = json.loads(stored.schema.metadata[_SEAL]) if sealed else {}
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise DamagedPart(name, cause(error)) from None
    if not sealed:
        return StoredPart(name, table.assign(content=""), manifest.maker(held), None)
    if key := manifest.first_difference(held, seal["made_by"]):
        raise DamagedPart(name, f"it belongs to another store: the two differ in {key}")
    return StoredPart(name, table, seal["made_by"], seal["vectors"])


def vectors(folder: Path, part: StoredPart, dimension: int) -> Array:
    """A part's vectors, checked against their checksum or, with none, their length of one."""
    content = _bytes(_paths(folder, part.name)[2])
    if part.checksum is not None and part.checksum != hashlib.sha256(content).hexdigest():
        raise DamagedPart(part.name, "its vectors do not match their checksum")
    stream = io.BytesIO(content)
    try:
        np.lib.format.read_magic(stream)
        shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
        flat = np.frombuffer(content, dtype, offset=stream.tell())
        block = flat.reshape(shape, order="F" if by_column else "C")
    except Exception as error:  # numpy parses the header as Python, which can raise anything
        raise DamagedPart(part.name, cause(error)) from None
    if block.shape != (len(part.table), dimension) or dtype.kind != "f":
        raise DamagedPart(
            part.name,
            f"expected {len(part.table)} vectors of dimension {dimension}, not {dtype} {shape}",
        )
    if part.checksum is None:
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", block, block)
        if not (abs(squares - 1) < 1e-3).all():
            raise DamagedPart(part.name, "some of its vectors are not of length one")
    return block


def write(
    folder: Path, shard: str, table: pd.DataFrame, block: Array, made_by: dict[str, Any]
) -> None:
    """Add a sealed part. This, and all that follows, needs the store's lock."""
    array = io.BytesIO()
    np.save(array, block.astype(np.float32, copy=False), allow_pickle=False)
    seal = {"vectors": hashlib.sha256(array.getbuffer()).hexdigest(), "made_by": made_by}
    rows = pa.Table.from_pandas(table, _SCHEMA, preserve_index=False, nthreads=1)
    sink = pa.BufferOutputStream()
    pq.write_table(rows.replace_schema_metadata({_SEAL: json.dumps(seal)}), sink)
    content = sink.getvalue().to_pybytes()
    final, pending, npy = _paths(folder, f"{shard}-{hashlib.sha256(content).hexdigest()}")
    with atomic(pending) as stream:
        stream.write(content)
    with atomic(npy) as stream:
        stream.write(array.getbuffer())
    pending.replace(final)


def remove(folder: Path, name: str) -> None:
    final, pending, npy = _paths(folder, name)
    final.replace(pending)
    npy.unlink()
    pending.unlink()


def set_aside(folder: Path, name: str) -> None:
    """Move what is left of a damaged part out of the store. Its images may no longer exist."""
    (folder / SET_ASIDE).mkdir(exist_ok=True)
    for path in _paths(folder, name):
        if path.exists():
            path.replace(folder / SET_ASIDE / path.name)


def tidy(folder: Path) -> None:
    """Clear what a killed writer left half added or half removed."""
    for draft in folder.glob(f"parts/.*{PARTIAL}"):
        draft.unlink(missing_ok=True)
    for marker in folder.glob(f"parts/.*{_PENDING}"):
        final, pending, npy = _paths(folder, marker.stem[1:])
        if not final.exists():
            npy.unlink(missing_ok=True)
        pending.unlink()
