"""Filling one store from Dask workers, a shard each."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gapdecomp._progress import progress_bar
from gapdecomp.embed import filling
from gapdecomp.embed.filling import Job, Tally
from gapdecomp.errors import GapDecompError, require

_GRACE_SECONDS = 20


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
        return filling.fill(load(), job, False, announce, watch)
    return None


def fill(
    client: Any, load: Callable[[], Any], job: Job, progress: bool, announce: Callable[[str], None]
) -> Tally:
    """As ``filling.fill``, with the encoder ``load()``. Another resumes a dead worker's shard."""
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
