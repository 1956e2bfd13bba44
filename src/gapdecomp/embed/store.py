"""The embedding store: a folder of parts that come and go whole. See ``docs/store.md``.

Reading takes no lock. A writer replaces a part by adding the new one and then removing the old, so
a kill between the two leaves only repeated rows, which reading ignores.
"""

from __future__ import annotations

import json
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from gapdecomp._files import write_text
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.embed import manifest, parts
from gapdecomp.embed.manifest import MANIFEST
from gapdecomp.embed.parts import DamagedPart, Row, StoredPart
from gapdecomp.embed.stamps import Stamp, StoredEmbeddings
from gapdecomp.errors import DataError, GapDecompWarning, StoreError, cause, listing
from gapdecomp.inputs.vectors import Embeddings

PART_ROWS = 8192
PART_SECONDS = 20.0
_READERS = 4
_FOLDERS = ("checked", "locks", "parts", "skipped")


def read(path: PathLike) -> Embeddings:
    """Every vector in a store, sorted by id."""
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
    found = [StoredPart.read(folder, name, held) for name in names]
    if not found:
        raise StoreError(f"The store {folder} holds no vectors yet.")
    index = _one_row_each(folder, found)
    ids = index["id"].to_numpy(dtype=object)
    ends = np.cumsum([len(part.table) for part in found])
    slots = np.full(ends[-1], -1)
    slots[index.index] = np.arange(len(index))
    # A part confirms the dimension before memory is taken for it.
    vectors = np.empty((len(ids), found[0].vectors().shape[1]), dtype=np.float32)

    def place(part: StoredPart, at: Array) -> None:
        block = part.vectors()
        vectors[at[at >= 0]] = block if (at >= 0).all() else block[at >= 0]

    with ThreadPoolExecutor(_READERS) as pool:
        list(pool.map(place, found, np.split(slots, ends[:-1])))
    reasons = _reasons(folder)
    skipped = {key: reasons[key] for key in sorted(reasons.keys() - set(ids))}
    norms = index["norm"].to_numpy()
    stamps = index[["stamp", "content"]].set_axis(pd.Index(ids, dtype=object))
    info = {**held, "skipped": skipped}
    return StoredEmbeddings(ids, vectors, held["model"], norms, info, stamps=stamps, folder=folder)


def _one_row_each(folder: Path, found: list[StoredPart]) -> pd.DataFrame:
    """The row that counts for each id, sorted by id and indexed by its place among all rows.

    Overlapping shards may both have embedded an item. A row with a content stamp outranks one
    without, which it was made to replace.
    """
    rows = pd.concat([part.table for part in found], ignore_index=True)
    repeated = rows[rows["id"].duplicated(keep=False)]
    for table, column in ((repeated, "stamp"), (repeated[repeated["content"] != ""], "content")):
        kinds = table.groupby("id")[column].nunique()
        if (kinds > 1).any():
            raise StoreError(
                f"{folder} holds different items under the ids {listing(kinds.index[kinds > 1])}. "
                "Embed the right ones again with --refresh (refresh=True in Python)."
            )
    ranked = repeated.sort_values("content", ascending=False, kind="stable")
    return rows.drop(ranked.index[ranked["id"].duplicated()]).sort_values("id")


def _reasons(folder: Path) -> dict[str, str]:
    """Why ids were skipped. These lists hold no vectors, so a damaged one stops nothing."""
    reasons: dict[str, str] = {}
    for record in sorted(folder.glob("skipped/[!.]*.json")):
        with suppress(OSError, ValueError, AttributeError, RecursionError):
            reasons.update(json.loads(record.read_bytes()).items())
    return reasons


def was_begun(folder: Path) -> bool:
    return any(folder.glob("parts/*.parquet")) or os.path.exists(folder / MANIFEST)


def check_destination(folder: Path) -> None:
    """Refuse a file, a folder of other things, and a store whose manifest is lost or damaged."""
    ours = (*_FOLDERS, parts.SET_ASIDE, MANIFEST)
    if was_begun(folder):
        manifest.read(folder)
    elif folder.is_file() or any(path.name not in ours for path in folder.glob("[!.]*")):
        raise StoreError(
            f"{folder} exists and is not an embedding store. Choose a new or empty folder."
        )


class Writer:
    """Changes a store. One writer at a time holds each shard; the lock dies with its process."""

    def __init__(self, path: PathLike, description: dict[str, Any], shard: tuple[int, int]) -> None:
        index, count = shard
        self.folder = Path(path)
        self.shard = f"{index % count or count}-of-{count}"
        self.skipped: dict[str, str] = {}
        self._description = description | manifest.maker(description)
        self._rows: list[tuple[str, float, int, str]] = []
        # One reused block: many small arrays, kept between the model's own, fragment the heap.
        self._vectors = np.empty((0, 0), dtype=np.float32)
        self._saved = time.monotonic()

    def __enter__(self) -> Writer:
        check_destination(self.folder)
        self._manifest()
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
        """Hold the lock that all shards share, and give the manifest as it then is."""
        with self._writing(), FileLock(self.folder / "locks" / "manifest.lock"):
            yield self._manifest()

    def _manifest(self) -> dict[str, Any]:
        """Empty for a new store. One that this writer does not fit is refused."""
        if not (self.folder / MANIFEST).exists():
            return {}
        held = manifest.read(self.folder)
        manifest.check_fits(self.folder, held, self._description)
        return held

    def add(
        self,
        ids: list[str],
        vectors: Array,
        norms: Array,
        stamps: list[int],
        contents: list[str] | None = None,
    ) -> None:
        """Add rows, which are saved once there are enough or enough time has passed."""
        if ids:
            if len(self._rows) + len(ids) > len(self._vectors):
                self.flush()
                self._vectors = np.empty((PART_ROWS + len(ids), vectors.shape[1]), np.float32)
            self._vectors[len(self._rows) : len(self._rows) + len(ids)] = vectors
            self._rows += list(zip(ids, norms, stamps, contents or [""] * len(ids), strict=True))
        if len(self._rows) >= PART_ROWS or time.monotonic() - self._saved >= PART_SECONDS:
            self.flush()

    def flush(self) -> None:
        rows, self._rows = self._rows, []
        self._saved = time.monotonic()
        if not rows:
            return
        table, block = pd.DataFrame(rows, columns=parts.COLUMNS), self._vectors[: len(rows)]
        with self._editing() as held:
            if not held:
                manifest.write(self.folder, {**self._description, "dimension": block.shape[1]})
            elif held["dimension"] != block.shape[1]:
                raise StoreError(
                    f"{self.folder} holds vectors of dimension {held['dimension']}, not "
                    f"{block.shape[1]}. Use another store."
                )
            parts.write(self.folder, self.shard, table, block, manifest.maker(self._description))

    def take_stock(self, ids: Collection[str]) -> tuple[dict[str, list[Stamp]], Diagnostics]:
        """The stamps held for these ids, once every part is checked and the damaged set aside."""
        stamps: dict[str, list[Stamp]] = defaultdict(list)
        damaged = []
        with self._editing() as held:
            parts.tidy(self.folder)
            for name in parts.names(self.folder) if held else ():
                try:
                    part = StoredPart.read(self.folder, name, held)
                    part.vectors()
                except DamagedPart as damage:
                    damaged.append(damage)
                    continue
                # In format 1, only the newer parts know the architecture.
                manifest.check_fits(self.folder, held | part.made_by, self._description)
                for key, stamp in part.rows():
                    if key in ids:
                        stamps[key].append(stamp)
            faults = [self._set_aside(damage, held) for damage in damaged]
        wording = (
            "Repaired {store}, which was damaged: {faults:3}. Damaged parts go to {aside}/, and "
            "their items are embedded again. If other folders or shards filled this store, run "
            "those again too."
        )
        values = {"store": self.folder, "faults": faults, "aside": parts.SET_ASIDE}
        repaired = warning(GapDecompWarning, "store_repaired", wording, **values)
        return dict(stamps), (repaired,) if faults else ()

    def _set_aside(self, damage: DamagedPart, held: dict[str, Any]) -> str:
        """Its ids, if they can still be read, count as skipped until they have vectors again."""
        with suppress(DamagedPart):
            ids = StoredPart.read(self.folder, damage.name, held).table["id"]
            lost = dict.fromkeys(ids, "its part was damaged; embed it again")
            write_text(self.folder / "skipped" / f"{damage.name}.json", json.dumps(lost, indent=1))
        parts.set_aside(self.folder, damage.name)
        return f"part {damage.name[:20]}: {damage.why}"

    def drop(self, stale: set[Row]) -> None:
        """Remove these rows, whichever shard wrote them."""
        if stale:
            with self._editing() as held:
                self._rewrite(held, stale, seal=False)

    def upgrade(self) -> bool:
        """Give every part its checksums, and then the manifest its new version. No row changes."""
        with self._editing() as held:
            if old := bool(held) and held["format_version"] < manifest.FORMAT_VERSION:
                self._rewrite(held, set(), seal=True)
                architecture = self._description["architecture"]
                manifest.write(self.folder, held | {"architecture": architecture})
        return old

    def _rewrite(self, held: dict[str, Any], stale: set[Row], *, seal: bool) -> None:
        for name in parts.names(self.folder):
            with suppress(DamagedPart):  # since the stock was taken; reading will still say so
                part = StoredPart.read(self.folder, name, held)
                kept = np.array([row not in stale for row in part.rows()], dtype=bool)
                if kept.all() and not (seal and part.checksum is None):
                    continue
                if kept.any():
                    table, block = part.table[kept], part.vectors()[kept]
                    parts.write(self.folder, self.shard, table, block, part.made_by)
                parts.remove(self.folder, name)
