"""Embedding a set of items, here or on Dask: which of them a store lacks, and what was done."""

from __future__ import annotations

import os
import time
import uuid
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning
from gapdecomp.embed import manifest, stamps, store
from gapdecomp.embed.stamps import Stamp
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    GapDecompWarning,
    SkippedImagesWarning,
    StoreError,
    listing,
    require,
)
from gapdecomp.inputs.ids import id_text
from gapdecomp.inputs.vectors import Embeddings

_GRACE_SECONDS = 20
_REFRESH = "--refresh (refresh=True in Python)"


class Job(NamedTuple):
    """Paths or texts by id, and the store that their vectors go to."""

    modality: str
    items: dict[str, str]
    out: PathLike | None
    shard: tuple[int, int] = (1, 1)
    refresh: bool = False

    def own_items(self) -> dict[str, str]:
        """The shard's, chosen by id so that new items move no old one. Shard 0 is shard n."""
        index, count = self.shard
        if count < 1 or not 0 <= index <= count:
            raise GapDecompError(f"A shard is I of N with I from 1 to N, not {index} of {count}.")
        own = index % count
        return {k: v for k, v in self.items.items() if zlib.crc32(k.encode()) % count == own}


class Batch(NamedTuple):
    """Stamps by id, their unit vectors and original norms, and why other ids were passed over."""

    stamps: dict[str, Stamp]
    vectors: Array
    norms: Array
    skipped: dict[str, str]


@dataclass(frozen=True)
class Tally:
    """What a run did."""

    added: int
    replaced: int
    reused: int
    skipped: dict[str, str]
    found: Diagnostics = ()

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.added + other.added,
            self.replaced + other.replaced,
            self.reused + other.reused,
            self.skipped | other.skipped,
            self.found + other.found,
        )

    def diagnostics(self) -> Diagnostics:
        """What was found, and the skipped images. It is an error if none could be read."""
        if not self.skipped:
            return self.found
        skipped = warning(
            SkippedImagesWarning,
            "skipped_images",
            "Skipped {count:,} unreadable or oversized image(s) ({examples}).",
            count=len(self.skipped),
            examples="; ".join(f"{key}: {why}" for key, why in list(self.skipped.items())[:3]),
        )
        if not self.added + self.replaced + self.reused:
            raise DataError(f"No image could be read. {skipped}")
        return (*self.found, skipped)


def texts_by_id(texts: Iterable[str], ids: Any) -> dict[str, str]:
    items = [texts] if isinstance(texts, str) else list(texts)
    keys = id_text(range(len(items)) if ids is None else ids).tolist()
    if not items or len(keys) != len(items) or len(set(keys)) != len(keys):
        raise DataError(
            f"Each text needs its own id, but there are {len(items):,} texts and "
            f"{len(set(keys)):,} distinct ids."
        )
    by_id = dict(zip(keys, items, strict=True))
    if blank := [
        key for key, text in by_id.items() if not (isinstance(text, str) and text.strip())
    ]:
        raise DataError(
            f"These ids have an empty text, or something other than text: {listing(blank)}."
        )
    return by_id


def collect(encoder: Any, job: Job, progress: bool) -> tuple[Embeddings, Diagnostics]:
    """The items' vectors in the items' order, by way of the job's store if it has one."""
    if not (items := job.own_items()):
        raise DataError(f"Shard {job.shard[0]} of {job.shard[1]} is empty. Use fewer shards.")
    if job.out is not None:
        tally = fill(encoder, job, progress)
        found = tally.diagnostics()
        return store.read(job.out).select([k for k in items if k not in tally.skipped]), found
    if job.refresh:
        raise GapDecompError("refresh=True replaces vectors in a store, so it needs out=.")
    batches = list(_batches(encoder, job.modality, items, progress))
    ids = [key for batch in batches for key in batch.stamps]
    skipped = {key: why for batch in batches for key, why in batch.skipped.items()}
    found = Tally(len(ids), 0, 0, skipped).diagnostics()
    vectors = np.concatenate([batch.vectors for batch in batches if batch.stamps])
    norms = np.concatenate([batch.norms for batch in batches])
    info = {**encoder.info, "modality": job.modality, "skipped": skipped}
    return Embeddings(np.array(ids, object), vectors, encoder.model, norms, info), found


def _batches(
    encoder: Any, modality: str, items: dict[str, str], progress: bool
) -> Generator[Batch]:
    bar = progress_bar(len(items), f"embedding on {encoder.setup}", progress, modality)
    with bar, closing(encoder.batches(modality, items)) as batches:
        for batch in batches:
            yield batch
            bar.update(len(batch.stamps) + len(batch.skipped))


def fill(
    encoder: Any,
    job: Job,
    progress: bool = False,
    announce: Callable[[str], None] = lambda _: None,
    watch: Callable[[int], None] = lambda _: None,
) -> Tally:
    """Add to a store what it lacks of one shard's items. Only one part is held in memory.

    ``announce`` is told the device and precision, and ``watch`` how many more items are done.
    """
    assert job.out is not None
    if job.modality == "text":
        encoder.check_reads_text()
    while True:
        used = _following(encoder, Path(job.out))
        announce(used.setup if used is encoder else f"{used.setup} (the store's precision)")
        description = {**used.info, "modality": job.modality}
        try:
            with store.Writer(job.out, description, job.shard) as writer:
                return _update(writer, used, job, progress, watch)
        except StoreError:
            # On another kind of device, a rival shard may have begun the store first.
            if _following(encoder, Path(job.out)).info["precision"] == used.info["precision"]:
                raise


def _following(encoder: Any, folder: Path) -> Any:
    """The encoder at the store's precision, unless the user chose one."""
    if encoder.automatic_precision and (folder / manifest.MANIFEST).is_file():
        precision = manifest.read(folder).get("precision")
        if precision in ("float16", "float32") and precision != encoder.info["precision"]:
            return encoder.at_precision(precision)
    return encoder


def _update(
    writer: store.Writer, encoder: Any, job: Job, progress: bool, watch: Callable[[int], None]
) -> Tally:
    items = job.own_items()
    held, repaired = writer.take_stock(items)
    receipts = stamps.Receipts(writer.folder / "checked" / writer.shard)
    if job.modality == "text":
        now = {key: stamps.of_text(items[key]) for key in held}
    else:
        now = stamps.of_files(items, held, () if job.refresh else receipts.held, progress)
        receipts.add(now.values())
    changed = {key for key in now if any(old.contradicts(now[key]) for old in held[key])}
    proven = {key for key in now if now[key].content and now[key] in held[key]}
    if changed and not job.refresh:
        refusal = (
            f"{writer.folder} already has vectors for {listing(sorted(changed), 3)}, made from "
            f"different files or texts. To replace them, add {_REFRESH}. To keep them, use another "
            "store or new ids."
        )
        raise StoreError(" ".join([refusal, *map(str, repaired)]))

    # Stale rows go first, so that a killed run leaves an id with no vector, not with a wrong one.
    writer.drop({(k, old) for k in changed for old in held[k] if k not in proven or old != now[k]})
    upgraded = job.refresh and writer.upgrade()
    again = now.keys() - proven if job.refresh else set()
    todo = {key: item for key, item in items.items() if key in again or key not in held}
    watch(len(items) - len(todo))
    with closing(_batches(encoder, job.modality, todo, progress and bool(todo))) as batches:
        for stamped, vectors, norms, skipped in batches:
            briefs = [stamp.brief for stamp in stamped.values()]
            contents = [stamp.content for stamp in stamped.values()]
            writer.add(list(stamped), vectors, norms, briefs, contents)
            writer.skipped |= skipped
            receipts.add(stamped.values())
            watch(len(stamped) + len(skipped))
    writer.flush()
    # Format 1's rows may well be right, so they stay until their successors are saved.
    replaced = again - writer.skipped.keys()
    writer.drop({(k, old) for k in proven | replaced for old in held[k] if not old.content})

    absent = [key for key in held if key not in now]
    doubts = _doubts(writer.folder, upgraded, len(now.keys() - proven - again), absent)
    added = len(todo) - len(writer.skipped) - len(replaced)
    return Tally(added, len(replaced), len(items) - len(todo), writer.skipped, (*repaired, *doubts))


def _doubts(out: Path, upgraded: bool, unproven: int, absent: list[str]) -> Iterator[Diagnostic]:
    if upgraded:
        yield note("store_upgraded", "The store now has format 2.")
    if unproven:
        wording = (
            "{count:,} vector(s) in {store} date from store format 1, which knows an image only by "
            "its size, a text by its CRC-32, and a model without its architecture. Run once with "
            f"{_REFRESH} to embed them again and check them fully from then on."
        )
        yield warning(GapDecompWarning, "vectors_unproven", wording, count=unproven, store=out)
    if absent:
        wording = "The file(s) {ids:3} cannot be read, so their vectors were kept unchecked."
        yield warning(GapDecompWarning, "files_absent", wording, ids=absent)


class _Stopped(Exception):
    """The client was interrupted, or another shard failed."""


def _fill_shard(load: Callable[[], Any], job: Job, channel: str) -> Tally | None:
    distributed = require("distributed", "dask")
    news, stop = distributed.Queue(channel), distributed.Event(channel)

    def announce(setup: str) -> None:
        news.put(f"{setup}, at the worker {distributed.get_worker().address}")

    def watch(count: int) -> None:
        news.put(count)
        if stop.is_set():
            raise _Stopped

    paths = list(job.items.values()) if job.modality == "image" else []
    if paths and not any(map(os.path.exists, paths)):
        raise GapDecompError(
            f"A worker cannot see {paths[0]}. Images and store must be on a shared file system."
        )
    with suppress(_Stopped):
        return fill(load(), job, False, announce, watch)
    return None


def fill_on_dask(
    client: Any, load: Callable[[], Any], job: Job, progress: bool, announce: Callable[[str], None]
) -> Tally:
    """A shard for each worker, with the encoder ``load()``. Another resumes a dead one's."""
    distributed = require("distributed", "dask")
    channel = uuid.uuid4().hex
    news, stop = distributed.Queue(channel), distributed.Event(channel)
    workers = sorted(client.nthreads())
    job = job._replace(out=os.path.abspath(job.out or ""))
    if job.modality == "image":
        job = job._replace(items={key: os.path.abspath(path) for key, path in job.items.items()})

    def submit(index: int, worker: str) -> Any:
        shard = job._replace(shard=(index, len(workers)))
        own = shard._replace(items=shard.own_items())
        placed = {"workers": [worker], "allow_other_workers": True, "pure": False}
        # A closure keeps Dask from searching the items for task keys.
        return client.submit(lambda: _fill_shard(load, own, channel), **placed)

    futures = [submit(index, worker) for index, worker in enumerate(workers, start=1)]
    try:
        with progress_bar(len(job.items), "embedding", progress, job.modality) as bar:
            running = True
            while running:
                time.sleep(0.2)
                failed = [future for future in futures if future.status == "error"]
                running = not failed and not all(future.done() for future in futures)
                for item in news.get(batch=True):
                    if isinstance(item, str):
                        bar.clear()
                        announce(item)
                    else:
                        bar.update(min(item, len(job.items) - bar.n))
        return sum((future.result() for future in failed or futures), Tally(0, 0, 0, {}))
    finally:
        stop.set()
        with suppress(Exception):  # a worker saves what it has before it stops
            distributed.wait(futures, timeout=_GRACE_SECONDS)
