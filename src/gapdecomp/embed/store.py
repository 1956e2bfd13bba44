"""The embedding store: a folder of parts that come and go whole. See ``docs/store.md``."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from gapdecomp._files import write_text
from gapdecomp._typing import Array, PathLike
from gapdecomp.embed import manifest, parts
from gapdecomp.embed.manifest import MANIFEST
from gapdecomp.embed.parts import DamagedPart, StoredPart
from gapdecomp.errors import DataError, StoreError, cause, listing
from gapdecomp.inputs.vectors import Embeddings

PART_ROWS = 8192
PART_SECONDS = 20.0
_READERS = 4


def read_store(path: PathLike) -> Embeddings:
    """Every vector in a store, sorted by id. It takes no lock, and changes nothing."""
    folder = Path(path)
    while True:
        try:
            return _read(folder)
        except DamagedPart as damage:
            if damage.name in parts.names(folder):  # or else a writer has just replaced it
                raise StoreError(
                    f"The part {folder / 'parts' / damage.name} is damaged ({damage.why}). Run the "
                    "embedding again, which repairs it."
                ) from None


def _read(folder: Path) -> Embeddings:
    held = manifest.read(folder)
    names = parts.names(folder, leftovers=held["format_version"] > 1)
    found = [parts.read(folder, name, held) for name in names]
    if not found:
        raise StoreError(f"The store {folder} holds no vectors yet.")
    index = _one_row_each(folder, found)
    ids = index["id"].to_numpy(dtype=object)
    slots = np.full(sum(len(part.table) for part in found), -1)
    slots[index.index] = np.arange(len(index))
    starts = np.cumsum([len(part.table) for part in found])[:-1]
    # The first part confirms the dimension before memory is taken for it.
    first = parts.vectors(folder, found[0], held["dimension"])
    vectors = np.empty((len(ids), held["dimension"]), dtype=np.float32)

    def place(part: StoredPart, at: Array) -> None:
        block = first if part is found[0] else parts.vectors(folder, part, held["dimension"])
        vectors[at[at >= 0]] = block if (at >= 0).all() else block[at >= 0]

    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(place, found, np.split(slots, starts)))
    skipped = {key: why for record in records(folder) for key, why in read_record(record).items()}
    info = {**held, "skipped": {key: skipped[key] for key in sorted(skipped.keys() - set(ids))}}
    return Embeddings(ids, vectors, held["model"], index["norm"].to_numpy(), info)


def _one_row_each(folder: Path, found: list[StoredPart]) -> pd.DataFrame:
    """The row that counts for each id, sorted by id and indexed by its place among all rows.

    Overlapping shards may both have embedded an item. A row with a content stamp outranks one
    without, which it was made to replace.
    """
    rows = pd.concat([part.table for part in found], ignore_index=True)
    repeated = rows[rows["id"].duplicated(keep=False)]
    stamped = repeated[repeated["content"] != ""]
    for table, column in ((repeated, "stamp"), (stamped, "content")):
        kinds = table.groupby("id")[column].nunique()
        if (kinds > 1).any():
            raise StoreError(
                f"{folder} holds different items under the ids {listing(kinds.index[kinds > 1])}. "
                "Embed the right ones again with --refresh (refresh=True in Python)."
            )
    ranked = repeated.sort_values("content", ascending=False, kind="stable")
    return rows.drop(ranked.index[ranked["id"].duplicated()]).sort_values("id")


def records(folder: Path) -> list[Path]:
    """The files that say why some ids have no vector."""
    return sorted(folder.glob("skipped/[!.]*.json"))


def read_record(record: Path) -> dict[str, str]:
    try:
        reasons = json.loads(record.read_bytes())
        if not isinstance(reasons, dict) or not all(type(why) is str for why in reasons.values()):
            raise ValueError("it does not give a reason for each id")
    except FileNotFoundError:  # a writer has just removed it
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise StoreError(
            f"{record} is damaged ({cause(error)}). Delete it; it holds no vectors."
        ) from None
    return reasons


class Writer:
    """Adds parts to a store. One writer at a time holds each shard; the lock dies with it."""

    def __init__(self, path: PathLike, description: dict[str, Any], shard: tuple[int, int]) -> None:
        self.folder = Path(path)
        self.description = description | manifest.maker(description)
        index, count = shard
        self.shard = f"{index % count or count}-of-{count}"
        self.skipped: dict[str, str] = {}
        self._rows: list[tuple[str, float, int, str]] = []
        # One reused block: many small arrays, kept between the model's own, fragment the heap.
        self._vectors = np.empty((0, 0), dtype=np.float32)
        self._saved = time.monotonic()

    def __enter__(self) -> Writer:
        check_destination(self.folder)
        self.held()
        with _writing(self.folder):
            for name in ("locks", "parts", "skipped"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
        self._lock = _shard_lock(self.folder, self.shard)
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        try:
            self.flush()
            record = self.folder / "skipped" / f"{self.shard}.json"
            with _writing(self.folder):
                if self.skipped:
                    write_text(record, json.dumps(self.skipped, indent=1))
                elif kind is None:
                    record.unlink(missing_ok=True)
        finally:
            self._lock.release()

    def held(self) -> dict[str, Any] | None:
        """The store's manifest, if it has one yet. One that this writer does not fit is refused."""
        if not (self.folder / MANIFEST).exists():
            return None
        held = manifest.read(self.folder)
        manifest.check_fits(self.folder, held, self.description)
        return held

    def add(
        self,
        ids: list[str],
        vectors: Array,
        norms: Array,
        stamps: list[int],
        contents: list[str] | None = None,
    ) -> None:
        if len(self._rows) + len(ids) > len(self._vectors):
            self.flush()
            self._vectors = np.empty((PART_ROWS + len(ids), vectors.shape[1]), dtype=np.float32)
        start = len(self._rows)
        self._vectors[start : start + len(ids)] = vectors
        contents = [""] * len(ids) if contents is None else contents
        self._rows += list(zip(ids, norms.tolist(), stamps, contents, strict=True))
        if len(self._rows) >= PART_ROWS or time.monotonic() - self._saved >= PART_SECONDS:
            self.flush()

    def flush(self) -> None:
        rows = self._rows
        self._rows = []
        self._saved = time.monotonic()
        if not rows:
            return
        block = self._vectors[: len(rows)]
        table = pd.DataFrame(rows, columns=["id", "norm", "stamp", "content"])
        with editing(self.folder):
            held = self.held()
            if held is None:
                manifest.write(self.folder, {**self.description, "dimension": block.shape[1]})
            elif held["dimension"] != block.shape[1]:
                raise StoreError(
                    f"{self.folder} holds vectors of dimension {held['dimension']}, not "
                    f"{block.shape[1]}. Use another store."
                )
            parts.write(self.folder, self.shard, table, block, manifest.maker(self.description))


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {cause(error)}.") from error
    except DataError as error:
        raise StoreError(str(error)) from error


@contextmanager
def editing(folder: Path) -> Iterator[None]:
    """Hold the lock that every change to the manifest or the parts needs."""
    with _writing(folder), FileLock(folder / "locks" / "manifest.lock"):
        yield


def _shard_lock(folder: Path, shard: str) -> FileLock:
    lock = FileLock(folder / "locks" / f"{shard}.lock")
    with _writing(folder):
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise StoreError(
                f"Another process is writing to {folder} (shard {shard}). Wait for it, or give "
                "each process its own shard."
            ) from None
    return lock


def clear(folder: Path) -> None:
    """Empty a store that has one shard and is only a cache."""
    lock = _shard_lock(folder, "1-of-1")
    try:
        with editing(folder):
            for path in folder.iterdir():
                if not path.is_dir():
                    path.unlink()
                elif path.name != "locks":
                    shutil.rmtree(path)
    finally:
        lock.release()


def check_destination(folder: Path) -> None:
    """Refuse to turn a file, or a folder of other things, into a store."""
    if folder.exists() and not (folder / MANIFEST).exists():
        ours = ("checked", "locks", "parts", "skipped", parts.SET_ASIDE, MANIFEST)
        if not folder.is_dir() or any(
            p.name not in ours and not p.name.startswith(".") for p in folder.iterdir()
        ):
            raise StoreError(
                f"{folder} exists and is not an embedding store. Choose a new or empty folder."
            )
        check_manifest_not_lost(folder)


def check_manifest_not_lost(folder: Path) -> None:
    # Look for the manifest last: another shard may have written it, and a part, meanwhile.
    if any(folder.glob("parts/*.parquet")) and not (folder / MANIFEST).exists():
        raise StoreError(
            f"{folder} has parts but no {MANIFEST}, so their model is unknown. Restore it."
        )
