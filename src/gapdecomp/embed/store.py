"""The embedding store: a folder of parts that come and go whole, and a list of them.

A part is a Parquet table of ids and a file of their vectors. A sealed part is named after the
SHA-256 of its table, which records the SHA-256 of its vectors and the encoder that made them. So it
vouches for itself, and never changes under its name. It exists from the moment that its table does,
and is listed only while it exists: a listed part that is missing was lost.

Reading takes no lock. A writer replaces a part by adding the new one and then removing the old, so
a kill between the two leaves only repeated rows, which reading ignores.
"""

import io
import json
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from gapdecomp._files import atomic, write_text
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.embed import manifest
from gapdecomp.embed.manifest import MANIFEST
from gapdecomp.embed.stamps import READERS, Stamp, StoredEmbeddings
from gapdecomp.errors import DataError, GapDecompWarning, StoreError, cause, listing
from gapdecomp.inputs.files.content import copied

PART_ROWS = 8192
PART_SECONDS = 20.0
_LIST = "parts.txt"
_FOLDERS = ("checked", "locks", "parts", "skipped")
_SET_ASIDE = "damaged"
_NAME = re.compile(r"\d+-of-\d+-\w+")
_SEALED = re.compile(r"-[0-9a-f]{64}$")
_SEAL = b"gapdecomp"
_SCHEMA = pa.schema(
    {"id": pa.string(), "norm": pa.float32(), "stamp": pa.int64(), "content": pa.string()}
)
Row = tuple[str, Stamp]


class _Damage(Exception):
    """A part is not as it was written. The arguments are its name and the reason."""


class StoredPart:
    """A part's table, checked against its name and the manifest. Release 0.1 sealed none."""

    def __init__(self, folder: Path, name: str, held: dict[str, Any]) -> None:
        self._folder, self._name, self._dimension = folder, name, held["dimension"]
        content, sealed = self._bytes("parquet"), _SEALED.search(name)
        if (sealed or held["format_version"] > 1) and name[-64:] != sha256(content).hexdigest():
            raise _Damage(name, "its ids do not match their checksum")
        try:
            stored = pq.ParquetFile(copied(content)).read(use_threads=False)
            if sealed:
                self.table = stored.select(_SCHEMA.names).to_pandas()
                seal = json.loads(stored.schema.metadata[_SEAL])
            else:
                self.table = stored.select(_SCHEMA.names[:3]).to_pandas().assign(content="")
                seal = {"made_by": manifest.maker(held), "vectors": None}
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise _Damage(name, cause(error)) from None
        self.made_by, self.checksum = seal["made_by"], seal["vectors"]
        if key := manifest.first_difference(held, self.made_by):
            raise _Damage(name, f"it belongs to another store: the two differ in {key}")

    def rows(self) -> list[Row]:
        ids, briefs, contents = (self.table[name].tolist() for name in ("id", "stamp", "content"))
        return list(zip(ids, map(Stamp, briefs, contents), strict=True))

    def vectors(self) -> Array:
        """They are checked against their checksum or, with none, their length of one."""
        content = self._bytes("npy")
        if self.checksum not in (None, sha256(content).hexdigest()):
            raise _Damage(self._name, "its vectors do not match their checksum")
        try:
            block = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        except Exception as error:  # numpy parses the header as Python, which can raise anything
            if self.checksum:  # then the file is whole, and memory is what lacks
                raise
            raise _Damage(self._name, cause(error)) from None
        if block.shape != (len(self.table), self._dimension) or block.dtype.kind != "f":
            raise _Damage(self._name, f"its vectors are of the wrong shape, {block.shape}")
        with np.errstate(all="ignore"):
            if not self.checksum and not np.allclose((block**2).sum(axis=1), 1, atol=1e-3):
                raise _Damage(self._name, "some of its vectors are not of length one")
        return block

    def _bytes(self, suffix: str) -> bytes:
        path = self._folder / "parts" / f"{self._name}.{suffix}"
        try:
            return path.read_bytes()
        except FileNotFoundError:
            raise _Damage(self._name, f"its .{suffix} file is missing") from None
        except OSError as error:  # no permission or no network is not damage, and needs no repair
            raise StoreError(f"Cannot read {path}: {cause(error)}.") from error


def _names(folder: Path, *, unsealed: bool = True) -> list[str]:
    """The parts, whole or not.

    Before there was a list, vectors with no table were the sign of a loss, unless the table was
    pending, or they were ``unsealed``: a kill could leave those in release 0.1.
    """
    try:
        files = set(os.listdir(folder / "parts")) if (folder / "parts").exists() else set()
        if (folder / _LIST).exists():
            names = _NAME.findall((folder / _LIST).read_text("ascii", "replace"))
        else:
            names = [file.removesuffix(".npy") for file in files if file.endswith(".npy")]
            names = [name for name in names if f".{name}.pending" not in files]
            names = [name for name in names if unsealed or _SEALED.search(name)]
    except OSError as error:
        raise StoreError(f"Cannot list the parts of {folder}: {cause(error)}.") from error
    names += [file.removesuffix(".parquet") for file in files if file.endswith(".parquet")]
    return sorted({name for name in names if not name.startswith(".")})


def read(path: PathLike) -> StoredEmbeddings:
    """Every vector in a store, sorted by id."""
    folder = Path(path)
    while True:
        try:
            return _read(folder)
        except _Damage as damage:
            name, why = damage.args
            if name in _names(folder):  # or else a writer has just replaced it
                raise StoreError(
                    f"The part {folder / 'parts' / name} is damaged ({why}). Run the embedding "
                    "again, which repairs it."
                ) from None


def _read(folder: Path) -> StoredEmbeddings:
    held = manifest.read(folder)
    names = _names(folder, unsealed=held["format_version"] > 1)
    if not (parts := [StoredPart(folder, name, held) for name in names]):
        raise StoreError(f"The store {folder} holds no vectors yet.")
    rows = _one_row_each(folder, pd.concat([part.table for part in parts], ignore_index=True))
    ids, norms = rows["id"].to_numpy(dtype=object), rows["norm"].to_numpy()
    ends = np.cumsum([len(part.table) for part in parts])
    slots = rows.index.get_indexer(range(ends[-1]))
    # A part confirms the dimension before memory is taken for it.
    vectors = np.empty((len(ids), parts[0].vectors().shape[1]), dtype=np.float32)

    def place(part: StoredPart, at: Array) -> None:
        vectors[at[at >= 0]] = part.vectors()[at >= 0]

    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(place, parts, np.split(slots, ends[:-1])))
    reasons: dict[str, str] = {}
    for record in sorted(folder.glob("skipped/[!.]*.json")):
        with suppress(OSError, ValueError, AttributeError, RecursionError):  # it holds no vectors
            reasons.update(json.loads(record.read_bytes()).items())
    info = held | {"skipped": {key: reasons[key] for key in sorted(reasons.keys() - set(ids))}}
    stamps = rows[["stamp", "content"]].set_axis(pd.Index(ids, dtype=object))
    return StoredEmbeddings(ids, vectors, held["model"], norms, info, stamps=stamps, folder=folder)


def _one_row_each(folder: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """The row that counts for each id, sorted by id. Overlapping shards may repeat an item."""
    repeated = rows[rows["id"].duplicated(keep=False)]
    kinds = repeated.mask(repeated == "").groupby("id")[["stamp", "content"]].nunique()
    if len(torn := kinds.index[(kinds > 1).any(axis=1)]):
        raise StoreError(
            f"{folder} holds different items under the ids {listing(torn)}. Embed the right ones "
            "again with --refresh (refresh=True in Python)."
        )
    # A row with a content stamp outranks one without, which it was made to replace.
    ranked = repeated.sort_values("content", ascending=False, kind="stable")
    return rows.drop(ranked.index[ranked["id"].duplicated()]).sort_values("id")


def was_begun(folder: Path) -> bool:
    return any(folder.glob("parts/*.parquet")) or os.path.exists(folder / MANIFEST)


def check_destination(folder: Path) -> None:
    """Refuse a file, a folder of other things, and a store whose manifest is lost or damaged."""
    ours = (*_FOLDERS, _SET_ASIDE, _LIST, MANIFEST)
    if was_begun(folder):
        manifest.read(folder)
    elif folder.is_file() or any(path.name not in ours for path in folder.glob("[!.]*")):
        raise StoreError(f"{folder} is not an embedding store. Choose a new or empty folder.")


class Writer:
    """Changes a store. One writer at a time holds each shard; the lock dies with its process."""

    def __init__(self, path: PathLike, description: dict[str, Any], shard: tuple[int, int]) -> None:
        index, count = shard
        self.folder, self.shard = Path(path), f"{index % count or count}-of-{count}"
        self.skipped: dict[str, str] = {}
        self._description = description | manifest.maker(description)
        self._rows: list[tuple[str, float, int, str]] = []
        # One reused block: many small arrays, kept between the model's own, fragment the heap.
        self._vectors = np.empty((0, 0), dtype=np.float32)
        self._saved = time.monotonic()

    def __enter__(self) -> Self:
        check_destination(self.folder)
        with self._writing():
            for name in _FOLDERS:
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.folder / "locks" / f"{self.shard}.lock")
            self._lock.acquire(timeout=0)
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        record = self.folder / "skipped" / f"{self.shard}.json"
        try:
            self.flush()
            with self._writing():
                if self.skipped:
                    write_text(record, json.dumps(self.skipped, indent=1))
                elif kind is None:
                    record.unlink(missing_ok=True)
        finally:
            self._lock.release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise StoreError(
                f"Another process is writing to {self.folder} (shard {self.shard}). Wait for it, "
                "or give each process its own shard."
            ) from None
        except (OSError, DataError) as error:
            why = cause(error.__cause__ or error)
            raise StoreError(f"Cannot write to {self.folder}: {why}.") from error

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        """Hold the lock that all shards share, and give the manifest, which a new store lacks."""
        with self._writing(), FileLock(self.folder / "locks" / "manifest.lock"):
            if held := manifest.read(self.folder) if (self.folder / MANIFEST).exists() else {}:
                manifest.check_fits(self.folder, held, self._description)
            yield held

    def add(self, stamps: dict[str, Stamp], vectors: Array, norms: Array) -> None:
        """Add a row for each id. Rows are saved once there are enough, or time has passed."""
        if stamps:
            if len(self._rows) + len(stamps) > len(self._vectors):
                self.flush()
                self._vectors = np.empty((PART_ROWS + len(stamps), vectors.shape[1]), np.float32)
            self._vectors[len(self._rows) : len(self._rows) + len(stamps)] = vectors
            for (key, stamp), norm in zip(stamps.items(), norms, strict=True):
                self._rows.append((key, norm, stamp.brief, stamp.content))
            self.add_receipts(stamp.receipt for stamp in stamps.values())
        if len(self._rows) >= PART_ROWS or time.monotonic() - self._saved >= PART_SECONDS:
            self.flush()

    def add_receipts(self, receipts: Iterable[bytes]) -> None:
        with suppress(OSError), (self.folder / "checked" / self.shard).open("ab") as stream:
            stream.write(b"".join(b"\n" + receipt for receipt in receipts if receipt))

    def flush(self) -> None:
        rows, self._rows, self._saved = self._rows, [], time.monotonic()
        if not rows:
            return
        table, block = pd.DataFrame(rows, columns=_SCHEMA.names), self._vectors[: len(rows)]
        with self._editing() as held:
            if not held:
                manifest.write(self.folder, {**self._description, "dimension": block.shape[1]})
            elif held["dimension"] != block.shape[1]:
                raise StoreError(f"{self.folder} holds vectors of another dimension.")
            self._write_part(table, block, manifest.maker(self._description))

    def _write_part(self, table: pd.DataFrame, block: Array, made_by: dict[str, Any]) -> None:
        array, sink = io.BytesIO(), pa.BufferOutputStream()
        np.save(array, block.astype(np.float32, copy=False), allow_pickle=False)
        seal = {"vectors": sha256(array.getbuffer()).hexdigest(), "made_by": made_by}
        rows = pa.Table.from_pandas(table, _SCHEMA, preserve_index=False, nthreads=1)
        pq.write_table(rows.replace_schema_metadata({_SEAL: json.dumps(seal)}), sink)
        name = f"{self.shard}-{sha256(ids := sink.getvalue().to_pybytes()).hexdigest()}"
        for suffix, content in (("npy", array.getvalue()), ("parquet", ids)):
            with atomic(self.folder / "parts" / f"{name}.{suffix}") as stream:
                stream.write(content)
        self._list(_names(self.folder))

    def _list(self, names: Iterable[str]) -> None:
        write_text(self.folder / _LIST, "".join(f"{name}\n" for name in names))

    def _take_out(self, name: str) -> list[Path]:
        """Strike a part off the list, and give its files in the order in which they must go."""
        self._list(other for other in _names(self.folder) if other != name)
        paths = (self.folder / "parts" / f"{name}.{suffix}" for suffix in ("parquet", "npy"))
        return [path for path in paths if path.exists()]

    def take_stock(self, ids: Collection[str]) -> tuple[dict[str, list[Stamp]], Diagnostics]:
        """The stamps held for these ids, once every part is checked and the damaged set aside."""
        stamps: dict[str, list[Stamp]] = {}
        faults = []
        with self._editing() as held:
            self._list(names := _names(self.folder) if held else [])
            for path in (self.folder / "parts").iterdir():  # what a killed writer left
                if _NAME.search(path.stem) and path.stem not in names:
                    path.unlink(missing_ok=True)
            for name in names:
                try:
                    part = StoredPart(self.folder, name, held)
                    part.vectors()
                except _Damage as damage:
                    self._set_aside(name, held)
                    faults.append(f"part {name[:20]}: {damage.args[1]}")
                    continue
                # In format 1, only the newer parts know the architecture.
                manifest.check_fits(self.folder, held | part.made_by, self._description)
                for key, stamp in part.rows():
                    if key in ids:
                        stamps.setdefault(key, []).append(stamp)
        wording = (
            "Repaired {store}, which was damaged: {faults:3}. Damaged parts go to {aside}/, and "
            "their items are embedded again. If other folders or shards filled this store, run "
            "those again too."
        )
        values = {"store": self.folder, "faults": faults, "aside": _SET_ASIDE}
        repaired = warning(GapDecompWarning, "store_repaired", wording, **values)
        return stamps, (repaired,) if faults else ()

    def _set_aside(self, name: str, held: dict[str, Any]) -> None:
        """Its ids, if they can still be read, count as skipped until they have vectors again."""
        with suppress(_Damage):
            ids = StoredPart(self.folder, name, held).table["id"]
            lost = dict.fromkeys(ids, "its part was damaged; embed it again")
            write_text(self.folder / "skipped" / f"{name}.json", json.dumps(lost, indent=1))
        (self.folder / _SET_ASIDE).mkdir(exist_ok=True)
        for path in self._take_out(name):
            path.replace(self.folder / _SET_ASIDE / path.name)

    def drop(self, stale: set[Row], *, upgrade: bool = False) -> None:
        """Remove these rows, whichever shard wrote them. ``upgrade`` moves format 1 to format 2."""
        with self._editing() as held:
            upgrade = upgrade and held.get("format_version") == 1
            for name in _names(self.folder) if stale or upgrade else ():
                with suppress(_Damage):  # since the stock was taken; reading will still say so
                    part = StoredPart(self.folder, name, held)
                    kept = np.array([row not in stale for row in part.rows()], dtype=bool)
                    if kept.all() and (part.checksum or not upgrade):
                        continue
                    if kept.any():
                        self._write_part(part.table[kept], part.vectors()[kept], part.made_by)
                    for path in self._take_out(name):
                        path.unlink()
            if upgrade:  # only now that every part is sealed
                architecture = self._description["architecture"]
                manifest.write(self.folder, held | {"architecture": architecture})
