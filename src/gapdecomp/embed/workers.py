"""Filling one store from Dask workers, a shard each."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gapdecomp._progress import progress_bar
from gapdecomp.embed import filling, pipeline
from gapdecomp.embed.encoder import Encoder
from gapdecomp.errors import GapDecompError, require

_GRACE_SECONDS = 20


class _Stopped(Exception):
    """The client was interrupted, or another shard failed."""


def _fill_shard(
    model: dict[str, Any],
    modality: str,
    items: dict[str, str],
    out: str,
    shard: tuple[int, int],
    refresh: bool,
    channel: str,
) -> filling.Tally | None:
    distributed = require("distributed", "dask")
    news = distributed.Queue(channel)
    stop = distributed.Event(channel)

    def announce(setup: str) -> None:
        news.put(f"{setup}, at the worker {distributed.get_worker().address}")

    def watch(count: int) -> None:
        news.put(count)
        if stop.is_set():
            raise _Stopped

    if modality == "image" and items and not any(map(os.path.exists, items.values())):
        raise GapDecompError(
            f"A worker cannot see {next(iter(items.values()))}. Images and store must be on a "
            "shared file system."
        )
    try:
        return filling.fill(
            Encoder(**model),
            modality,
            items,
            out,
            shard,
            refresh=refresh,
            watch=watch,
            announce=announce,
        )
    except _Stopped:
        return None


def _submit(client: Any, worker: str, task: tuple[Any, ...]) -> Any:
    # A closure keeps Dask from searching the items for task keys.
    return client.submit(
        lambda: _fill_shard(*task), workers=[worker], allow_other_workers=True, pure=False
    )


def _running(futures: list[Any]) -> bool:
    """Whether some shard is unfinished and none has failed."""
    return not all(f.done() for f in futures) and not any(f.status == "error" for f in futures)


def fill(
    client: Any,
    model: dict[str, Any],
    modality: str,
    items: dict[str, str],
    out: str,
    *,
    progress: bool,
    refresh: bool,
    announce: Callable[[str], None],
) -> filling.Tally:
    """As ``filling.fill``. If a worker dies, another resumes its shard."""
    distributed = require("distributed", "dask")
    channel = uuid.uuid4().hex
    news = distributed.Queue(channel)
    stop = distributed.Event(channel)
    workers = sorted(client.nthreads())
    if modality == "image":
        items = {key: os.path.abspath(path) for key, path in items.items()}
    futures = []
    try:
        for index, worker in enumerate(workers, start=1):
            shard = (index, len(workers))
            own = pipeline.in_shard(items, shard)
            task = (model, modality, own, os.path.abspath(out), shard, refresh, channel)
            futures.append(_submit(client, worker, task))
        with progress_bar(len(items), "embedding", progress, modality) as bar:
            running = True
            while running:
                time.sleep(0.2)
                running = _running(futures)
                for item in news.get(batch=True):
                    if isinstance(item, str):
                        bar.clear()
                        announce(item)
                    else:
                        bar.update(min(item, len(items) - bar.n))
        tallies = [f.result() for f in sorted(futures, key=lambda f: f.status != "error")]
    finally:
        stop.set()
        with suppress(Exception):  # a worker saves what it has before it stops
            distributed.wait(futures, timeout=_GRACE_SECONDS)
    return sum(tallies, filling.Tally())
