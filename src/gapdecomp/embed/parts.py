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
from gapdecomp.embed.stamps import Stamp
from gapdecomp.errors import StoreError, cause
from gapdecomp.inputs.files import arrow

SET_ASIDE = "damaged"
_PENDING = ".pending"
_SEAL = b"gapdecomp"
_SCHEMA = pa.schema(
    {"id": pa.string(), "norm": pa.float32(), "stamp": pa.int64(), "content": pa.string()}
)
COLUMNS = _SCHEMA.names
Row = tuple[str, Stamp]


class DamagedPart(Exception):
    """A part is not as it was written."""

    def __init__(self, name: str, why: str) -> None:
        super().__init__(name, why)
        self.name = name
        self.why = why


@dataclass(frozen=True, eq=False)
class StoredPart:
    """A part's table and its maker. Parts that release 0.1 wrote have no ``checksum``."""

    folder: Path
    name: str
    dimension: int
    table: pd.DataFrame
    made_by: dict[str, Any]
    checksum: str | None

    @classmethod
    def read(cls, folder: Path, name: str, held: dict[str, Any]) -> StoredPart:
        """The table is checked against its name, and the store's manifest ``held``."""
        content = _bytes(_paths(folder, name)[0])
        sealed = _is_sealed(name)
        if (sealed or held["format_version"] > 1) and not name.endswith(_sha256(content)):
            raise DamagedPart(name, "its ids do not match their checksum")
        try:
            stored = pq.ParquetFile(arrow.copied(content)).read(use_threads=False)
            if sealed:
                table = stored.select(COLUMNS).to_pandas()
                seal = json.loads(stored.schema.metadata[_SEAL])
            else:
                table = stored.select(COLUMNS[:3]).to_pandas().assign(content="")
                seal = {"made_by": manifest.maker(held), "vectors": None}
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise DamagedPart(name, cause(error)) from None
        if key := manifest.first_difference(held, seal["made_by"]):
            raise DamagedPart(name, f"it belongs to another store: the two differ in {key}")
        return cls(folder, name, held["dimension"], table, seal["made_by"], seal["vectors"])

    def rows(self) -> list[Row]:
        ids, briefs, contents = (self.table[name].tolist() for name in ("id", "stamp", "content"))
        return list(zip(ids, map(Stamp, briefs, contents), strict=True))

    def vectors(self) -> Array:
        """They are checked against their checksum or, with none, their length of one."""
        content = _bytes(_paths(self.folder, self.name)[2])
        if self.checksum is not None and self.checksum != _sha256(content):
            raise DamagedPart(self.name, "its vectors do not match their checksum")
        stream = io.BytesIO(content)
        try:  # np.load would copy them, and take any memory that a damaged header asks for
            np.lib.format.read_magic(stream)
            shape, by_column, dtype = np.lib.format.read_array_header_1_0(stream)
            flat = np.frombuffer(content, dtype, offset=stream.tell())
            block = flat.reshape(shape, order="F" if by_column else "C")
        except Exception as error:  # numpy parses the header as Python, which can raise anything
            raise DamagedPart(self.name, cause(error)) from None
        if shape != (len(self.table), self.dimension) or dtype.kind != "f":
            expected = f"{len(self.table)} vectors of dimension {self.dimension}"
            raise DamagedPart(self.name, f"expected {expected}, not {dtype} {shape}")
        with np.errstate(all="ignore"):
            if self.checksum is None and not np.allclose((block**2).sum(axis=1), 1, atol=1e-3):
                raise DamagedPart(self.name, "some of its vectors are not of length one")
        return block


def _sha256(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_sealed(name: str) -> bool:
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
        vectors = set(filter(_is_sealed, vectors))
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


def write(
    folder: Path, shard: str, table: pd.DataFrame, block: Array, made_by: dict[str, Any]
) -> None:
    """Add a sealed part. This, and all that follows, needs the store's lock."""
    array = io.BytesIO()
    np.save(array, block.astype(np.float32, copy=False), allow_pickle=False)
    seal = {"vectors": _sha256(array.getbuffer()), "made_by": made_by}
    rows = pa.Table.from_pandas(table, _SCHEMA, preserve_index=False, nthreads=1)
    sink = pa.BufferOutputStream()
    pq.write_table(rows.replace_schema_metadata({_SEAL: json.dumps(seal)}), sink)
    content = sink.getvalue().to_pybytes()
    final, pending, npy = _paths(folder, f"{shard}-{_sha256(content)}")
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
