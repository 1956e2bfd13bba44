"""The embedding store: a folder that only ever gains whole parts. See ``docs/store.md``."""

from __future__ import annotations

import json
import time
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from gapdecomp._files import PARTIAL, atomic, write_text
from gapdecomp._typing import Array, PathLike
from gapdecomp.errors import StoreError, cause
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.files import arrow
from gapdecomp.inputs.vectors import Embeddings

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
PART_ROWS = 8192
PART_SECONDS = 20.0
_MUST_MATCH = ("modality", "weights", "preprocessing", "precision")


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads((folder / MANIFEST).read_bytes()))
        version = manifest["format_version"]
        _ = manifest["model"]  # these two are read only to check them
        _ = int(manifest["dimension"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise StoreError(f"{folder / MANIFEST} is not a store's manifest ({error!r}).") from None
    if version != FORMAT_VERSION:
        raise StoreError(
            f"{folder} has format version {version}, and this gapdecomp reads version "
            f"{FORMAT_VERSION}. Upgrade gapdecomp."
        )
    return manifest


def _parts(folder: Path) -> dict[Path, pd.DataFrame]:
    """Each finished part's table. The Parquet file is written last, so it marks a whole part."""
    tables = {}
    for path in sorted(folder.glob("parts/[!.]*.parquet")):
        try:
            tables[path] = arrow.read_columns(path, ["id", "norm", "stamp"])
        except (OSError, ValueError) as error:
            raise _damaged(path, error) from None
    return tables


def _damaged(path: Path, why: Any) -> StoreError:
    return StoreError(
        f"The part {path} is damaged ({cause(why)}). Delete its .parquet and .npy files and "
        "embed again."
    )


def read_store(path: PathLike) -> Embeddings:
    """Every vector in a store, sorted by id."""
    folder = Path(path)
    manifest = _manifest(folder)
    parts = _parts(folder)
    if not parts:
        raise StoreError(f"The store {folder} holds no vectors yet.")
    index = pd.concat(parts.values(), ignore_index=True)
    # Two writers with overlapping shards may both have embedded an item.
    ids, first, slots = np.unique(
        index["id"].to_numpy(dtype=object), return_index=True, return_inverse=True
    )
    if (clash := index["stamp"].to_numpy() != index["stamp"].to_numpy()[first][slots]).any():
        raise StoreError(
            f"{folder} holds different items under the ids {listing(index['id'][clash])}."
        )
    vectors = np.empty((len(ids), manifest["dimension"]), dtype=np.float32)
    start = 0
    for part, table in parts.items():
        try:
            block = np.load(part.with_suffix(".npy"), mmap_mode="r", allow_pickle=False)
        except (OSError, ValueError, EOFError) as error:
            raise _damaged(part, error) from None
        if block.shape != (len(table), vectors.shape[1]):
            raise _damaged(part, f"{len(table)} ids for vectors of shape {block.shape}")
        vectors[slots[start : start + len(table)]] = block
        start += len(table)
    skipped = {}
    for record in sorted(folder.glob("skipped/[!.]*.json")):
        try:
            skipped.update(json.loads(record.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise StoreError(
                f"{record} is damaged ({error}). Delete it; it holds no vectors."
            ) from None
    info = {**manifest, "skipped": {key: skipped[key] for key in sorted(skipped.keys() - set(ids))}}
    return Embeddings(ids, vectors, manifest["model"], index["norm"].to_numpy()[first], info)


class Writer:
    """Adds parts to a store. One writer at a time holds each shard; the lock dies with it."""

    def __init__(self, path: PathLike, description: dict[str, Any], shard: tuple[int, int]) -> None:
        self.folder = Path(path)
        self._description = description
        index, count = shard
        self._name = f"{index % count or count}-of-{count}"
        self.skipped: dict[str, str] = {}
        self._rows: list[tuple[str, float, int]] = []
        # One reused block: many small arrays, kept between the model's own, fragment the heap.
        self._vectors = np.empty((0, 0), dtype=np.float32)
        self._saved = time.monotonic()

    def __enter__(self) -> Writer:
        check_destination(self.folder)
        self._check_manifest()
        try:
            for name in ("locks", "parts", "skipped"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.folder / "locks" / f"{self._name}.lock")
            self._lock.acquire(timeout=0)
        except Timeout:
            raise StoreError(
                f"Another process is writing to {self.folder} (shard {self._name}). Wait for it, "
                "or give each process its own shard."
            ) from None
        except OSError as error:
            raise StoreError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        parts = self.folder / "parts"  # clear what a killed writer of this shard left half done
        for draft in parts.glob(f".{self._name}-*{PARTIAL}"):
            draft.unlink()
        for vectors in parts.glob(f"{self._name}-*.npy"):
            if not vectors.with_suffix(".parquet").exists():
                vectors.unlink()
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        try:
            self._flush()
            record = self.folder / "skipped" / f"{self._name}.json"
            if self.skipped:
                write_text(record, json.dumps(self.skipped, indent=1))
            elif kind is None:
                record.unlink(missing_ok=True)
        finally:
            self._lock.release()

    def _check_manifest(self) -> bool:
        if not (self.folder / MANIFEST).exists():
            return False
        manifest = _manifest(self.folder)
        for key in _MUST_MATCH:
            if manifest.get(key) != self._description[key]:
                raise StoreError(
                    f"{self.folder} holds vectors of the model {manifest['model']} with {key} "
                    f"{manifest.get(key)}; these are of {self._description['model']} with {key} "
                    f"{self._description[key]}. Use the same settings, or another store."
                )
        return True

    def lacking(self, stamps: dict[str, int]) -> list[str]:
        """The ids that have no vector yet. An id that now names something else is an error."""
        held = {
            k: s
            for t in _parts(self.folder).values()
            for k, s in zip(t["id"], t["stamp"], strict=True)
        }
        if changed := [
            key for key, stamp in stamps.items() if stamp >= 0 and held.get(key, stamp) != stamp
        ]:
            raise StoreError(
                f"{self.folder} already has vectors for {listing(changed, 3)}, made from "
                "different files or texts. Use another store, or give these new ids."
            )
        return [key for key in stamps if key not in held]

    def add(self, ids: list[str], vectors: Array, norms: Array, stamps: list[int]) -> None:
        if len(self._rows) + len(ids) > len(self._vectors):
            self._flush()
            self._vectors = np.empty((PART_ROWS + len(ids), vectors.shape[1]), dtype=np.float32)
        start = len(self._rows)
        self._vectors[start : start + len(ids)] = vectors
        self._rows += list(zip(ids, norms.tolist(), stamps, strict=True))
        if len(self._rows) >= PART_ROWS or time.monotonic() - self._saved >= PART_SECONDS:
            self._flush()

    def _flush(self) -> None:
        rows = self._rows
        self._rows = []
        self._saved = time.monotonic()
        if not rows:
            return
        vectors = self._vectors[: len(rows)]
        table = pd.DataFrame(rows, columns=["id", "norm", "stamp"]).astype({"norm": np.float32})
        with FileLock(self.folder / "locks" / "manifest.lock"):
            if not self._check_manifest():
                manifest = {
                    "format_version": FORMAT_VERSION,
                    **self._description,
                    "dimension": vectors.shape[1],
                }
                write_text(self.folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")
        part = self.folder / "parts" / f"{self._name}-{uuid.uuid4().hex}.npy"
        with atomic(part) as stream:
            np.save(stream, vectors, allow_pickle=False)
        with atomic(part.with_suffix(".parquet")) as stream:
            table.to_parquet(stream, index=False)


def check_destination(folder: Path) -> None:
    """Refuse to turn a file, or a folder of other things, into a store."""
    if folder.exists() and not (folder / MANIFEST).exists():
        ours = ("locks", "parts", "skipped", MANIFEST)
        if not folder.is_dir() or any(
            p.name not in ours and not p.name.startswith(".") for p in folder.iterdir()
        ):
            raise StoreError(
                f"{folder} exists and is not an embedding store. Choose a new or empty folder."
            )
        # Look for the manifest again: another shard may have written it, and a part, meanwhile.
        if any(folder.glob("parts/*.parquet")) and not (folder / MANIFEST).exists():
            raise StoreError(
                f"{folder} has parts but no {MANIFEST}, so their model is unknown. Restore it."
            )
