"""Embedding a set of items, here or on Dask: which of them a store lacks, and what was done."""

import os
import uuid
import zlib
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gapdecomp import errors
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, PathLike
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.embed import manifest, stamps, store
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, StoreError, listing
from gapdecomp.inputs.ids import id_text
from gapdecomp.inputs.vectors import Embeddings

DASK_WORKER = "dask worker ADDRESS --nthreads 1 --memory-limit 0"
_GRACE_SECONDS = 20
_REFRESH = "--refresh (refresh=True in Python)"
_UNPROVEN = (
    "{count:,} of the vectors date from format 1, which cannot prove them to be of these items "
    f"and this model. Run once with {_REFRESH} to embed them again."
)


class Job(NamedTuple):
    """Paths or texts by id, and the store that their vectors go to."""

    modality: str
    items: dict[str, str]
    out: PathLike | None
    shard: tuple[int, int] = (1, 1)
    refresh: bool = False
    progress: bool = False
    announce: Callable[[str], None] = lambda _: None  # is told the device and precision
    watch: Callable[[int], None] = lambda _: None  # is told how many items are left

    def own_items(self) -> dict[str, str]:
        """The shard's, chosen by id so that new items move no old one. Shard 0 is shard n."""
        index, count = self.shard
        if count < 1 or not 0 <= index <= count:
            raise GapDecompError(f"A shard is I of N with I from 1 to N, not {index} of {count}.")
        own = index % count
        return {k: v for k, v in self.items.items() if zlib.crc32(k.encode()) % count == own}


class Batch(NamedTuple):
    """Stamps by id, their unit vectors and original norms, and why other ids were passed over."""

    stamps: dict[str, stamps.Stamp]
    vectors: Array
    norms: Array
    skipped: dict[str, str]


@dataclass(frozen=True)
class Tally:
    added: int = 0
    replaced: int = 0
    reused: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    found: Diagnostics = ()

    def __add__(self, other: Self) -> Self:
        added, replaced = self.added + other.added, self.replaced + other.replaced
        reused, skipped = self.reused + other.reused, self.skipped | other.skipped
        return type(self)(added, replaced, reused, skipped, self.found + other.found)

    def diagnostics(self) -> Diagnostics:
        """What was found, and the skipped images. It is an error if none could be read."""
        if not self.skipped:
            return self.found
        wording = "Skipped {count:,} of the images as unreadable or oversized ({examples})."
        examples = "; ".join(f"{key}: {why}" for key, why in list(self.skipped.items())[:3])
        values = {"count": len(self.skipped), "examples": examples}
        skipped = warning(errors.SkippedImagesWarning, "skipped_images", wording, **values)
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
    if blank := [key for key, own in by_id.items() if not (isinstance(own, str) and own.strip())]:
        raise DataError(f"These ids have an empty text, or no text: {listing(blank)}.")
    return by_id


def collect(encoder: Any, job: Job) -> tuple[Embeddings, Diagnostics]:
    """The items' vectors in the items' order, by way of the job's store if it has one."""
    if not (items := job.own_items()):
        raise DataError(f"Shard {job.shard[0]} of {job.shard[1]} is empty. Use fewer shards.")
    if job.out is not None:
        tally = fill(encoder, job)
        found = tally.diagnostics()
        return store.read(job.out).select([k for k in items if k not in tally.skipped]), found
    if job.refresh:
        raise GapDecompError("refresh=True replaces vectors in a store, so it needs out=.")
    batches = list(_batches(encoder, job, items))
    ids = [key for batch in batches for key in batch.stamps]
    skipped = {key: why for batch in batches for key, why in batch.skipped.items()}
    found = Tally(len(ids), skipped=skipped).diagnostics()
    vectors = np.concatenate([batch.vectors for batch in batches if batch.stamps])
    norms = np.concatenate([batch.norms for batch in batches])
    info = {**encoder.info, "modality": job.modality, "skipped": skipped}
    return Embeddings(np.array(ids, object), vectors, encoder.model, norms, info), found


def _batches(encoder: Any, job: Job, items: dict[str, str]) -> Generator[Batch]:
    job.watch(left := len(items))
    bar = progress_bar(left, f"embedding on {encoder.setup}", job.progress, job.modality)
    with bar, closing(encoder.batches(job.modality, items)) as batches:
        for batch in batches:
            yield batch
            bar.update(done := len(batch.stamps) + len(batch.skipped))
            job.watch(left := left - done)


def fill(encoder: Any, job: Job) -> Tally:
    """Add to a store what it lacks of one shard's items. Only one part is held in memory."""
    assert job.out is not None
    if job.modality == "text":
        encoder.check_reads_text()
    used = _following(encoder, Path(job.out))
    job.announce(used.setup if used is encoder else f"{used.setup} (the store's precision)")
    try:
        with store.Writer(job.out, {**used.info, "modality": job.modality}, job.shard) as writer:
            return _update(writer, used, job)
    except StoreError:
        if _following(encoder, Path(job.out)).setup == used.setup:
            raise
    return fill(encoder, job)  # a rival shard, on another kind of device, began the store first


def _following(encoder: Any, folder: Path) -> Any:
    """The encoder at the store's precision, unless the user chose one."""
    if encoder.automatic_precision and (folder / manifest.MANIFEST).is_file():
        precision = manifest.read(folder).get("precision")
        if precision in ("float16", "float32") and precision != encoder.info["precision"]:
            return encoder.at_precision(precision)
    return encoder


def _update(writer: store.Writer, encoder: Any, job: Job) -> Tally:
    items = job.own_items()
    held, found = writer.take_stock(items)
    if job.modality == "text":
        now = {key: stamps.of_text(items[key]) for key in held}
    else:
        receipts = stamps.receipts_in(writer.folder)
        now = stamps.of_files(items, held, () if job.refresh else receipts, job.progress)
        writer.add_receipts({stamp.receipt for stamp in now.values()} - receipts)
    changed = {key for key in now if any(old.contradicts(now[key]) for old in held[key])}
    proven = {key for key in now if now[key].content and now[key] in held[key]}
    if changed and not job.refresh:
        refusal = (
            f"{writer.folder} already has vectors for {listing(sorted(changed), 3)}, made from "
            f"different files or texts. To replace them, add {_REFRESH}. To keep them, use another "
            "store or new ids."
        )
        raise StoreError(" ".join([refusal, *map(str, found)]))

    # Stale rows go first, so that a killed run leaves an id with no vector, not with a wrong one.
    stale = {(k, old) for k in changed for old in held[k] if k not in proven or old != now[k]}
    writer.drop(stale, upgrade=job.refresh)
    again = now.keys() - proven if job.refresh else set()
    todo = {key: item for key, item in items.items() if key in again or key not in held}
    with closing(_batches(encoder, job, todo)) as batches:
        for stamped, vectors, norms, skipped in batches:
            writer.add(stamped, vectors, norms)
            writer.skipped |= skipped
    writer.flush()
    # Format 1's rows may well be right, so they stay until their successors are saved.
    replaced = again - writer.skipped.keys()
    writer.drop({(k, old) for k in proven | replaced for old in held[k] if not old.content})

    if count := len(now.keys() - proven - again):
        found += (warning(GapDecompWarning, "vectors_unproven", _UNPROVEN, count=count),)
    if absent := [key for key in held if key not in now]:
        wording = "Vectors were kept unchecked where the file cannot be read: {ids:3}."
        found += (warning(GapDecompWarning, "files_absent", wording, ids=absent),)
    added = len(todo) - len(writer.skipped) - len(replaced)
    return Tally(added, len(replaced), len(items) - len(todo), writer.skipped, found)


def _fill_shard(load: Callable[[], Any], job: Job, topic: str) -> Tally:
    distributed = errors.require("distributed", "dask")
    worker, stop = distributed.get_worker(), distributed.Event(topic)

    def announce(setup: str) -> None:
        worker.log_event(topic, f"{setup}, at the worker {worker.address}")

    def watch(left: int) -> None:
        worker.log_event(topic, (job.shard[0], len(job.items) - left))
        if stop.is_set():
            raise GapDecompError("The client was interrupted, or another shard failed.")

    folders = set(map(os.path.dirname, job.items.values())) if job.modality == "image" else set()
    if folders and not any(map(os.path.isdir, folders)):
        raise GapDecompError(f"A worker cannot see {min(folders)}. Use a shared file system.")
    return fill(load(), job._replace(announce=announce, watch=watch))


def fill_on_dask(client: Any, load: Callable[[], Any], job: Job) -> Tally:
    """As many shards as there are workers, each with the encoder ``load()``.

    Dask gives each an idle worker. None is pinned: it would wait for ever if its worker died.
    """
    distributed = errors.require("distributed", "dask")
    topic, count = uuid.uuid4().hex, max(1, len(client.nthreads()))
    out, items = os.path.abspath(job.out or ""), job.items
    if job.modality == "image":
        items = {key: os.path.abspath(path) for key, path in items.items()}
    bar, done = progress_bar(len(items), "embedding", job.progress, job.modality), {}

    def hear(event: tuple[float, Any]) -> None:
        if isinstance(news := event[1], str):
            bar.clear()
            job.announce(news)
        else:
            done[news[0]] = news[1]
            bar.update(sum(done.values()) - bar.n)

    def submit(index: int) -> Any:
        shard = Job(job.modality, items, out, (index, count), job.refresh)
        own = shard._replace(items=shard.own_items())
        # A closure keeps Dask from searching the items for task keys.
        return client.submit(lambda: _fill_shard(load, own, topic), pure=False)

    client.subscribe_topic(topic, hear)
    futures = [submit(index) for index in range(1, count + 1)]
    try:
        with bar:
            return sum(client.gather(futures), Tally())
    except distributed.KilledWorker as error:
        raise GapDecompError(
            "Workers keep dying, perhaps at Dask's limit of their memory. Start each as "
            f"'{DASK_WORKER}', and run this again: it resumes."
        ) from error
    finally:
        distributed.Event(topic).set()
        with suppress(Exception):  # a worker saves what it has before it stops
            distributed.wait(futures, timeout=_GRACE_SECONDS)
