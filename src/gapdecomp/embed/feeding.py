"""Feeding an encoder: images are decoded, and texts tokenised, ahead of it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array
from gapdecomp.embed import devices, images
from gapdecomp.embed.backends import Tensors
from gapdecomp.embed.pixels import Arrays
from gapdecomp.embed.runner import Runner
from gapdecomp.errors import ModelError

_REDUCING_GAP = 2  # a reduced JPEG keeps twice the model's size, as in Pillow's thumbnails
_SMALLER = "Lower the batch size or the number of workers."
Batch = tuple[list[str], Array, Array]  # ids, unit vectors, original norms
Staged = tuple[list[str], Tensors, dict[str, str]]  # ids, their input, and images passed over


def _prepared(encoder: Runner, path: str) -> Arrays | str:
    """One image's share of a batch, or why the image cannot be read."""
    least = _REDUCING_GAP * encoder.backend.preprocessor.side if encoder.reduced_jpeg else None
    try:
        image = images.decode(path, least)
    except Exception as error:  # a damaged file can raise nearly anything
        return re.sub(r" <_io.*", "", str(error)).replace(path, "") or type(error).__name__
    return encoder.backend.prepare(image)


def _in_order(
    encoder: Runner, paths: dict[str, str], pool: ThreadPoolExecutor
) -> Iterator[tuple[str, Arrays | str]]:
    """Prepared images, of which the pool always has a batch, and one for each worker, in hand."""
    waiting = iter(paths.items())
    queue: deque[tuple[str, Future[Arrays | str]]] = deque()
    while True:
        room = encoder.batch_size + encoder.workers - len(queue)
        for key, path in islice(waiting, max(room, 0)):
            queue.append((key, pool.submit(_prepared, encoder, path)))
        if not queue:
            return
        key, future = queue.popleft()
        yield key, future.result()


def _stacked(rows: list[Arrays], pinned: bool) -> Tensors:
    import torch

    batch = {}
    for key, first in rows[0].items():
        kind = getattr(torch, first.dtype.name)
        batch[key] = torch.empty((len(rows), *first.shape), dtype=kind, pin_memory=pinned)
        np.stack([row[key] for row in rows], out=batch[key].numpy())
    return batch


def _sent(rows: list[Arrays], device: Any, stream: Any) -> Tensors:
    """A batch. Given a CUDA stream it is copied to the card, beside the model's own work.

    No tensor is used on two streams at once: this waits for the copy, and ``Runner.forward``
    for the model.
    """
    import torch

    if stream is not None:
        try:
            with torch.cuda.device(device), torch.cuda.stream(stream):
                pinned = _stacked(rows, pinned=True)
                batch = {key: value.to(device, non_blocking=True) for key, value in pinned.items()}
                stream.synchronize()
            return batch
        except RuntimeError as error:
            if not devices.out_of_memory(error):  # if it is, the runner sends what fits
                raise
    return _stacked(rows, pinned=False)


def _staged(encoder: Runner, prepared: Iterator[tuple[str, Arrays | str]]) -> Iterator[Staged]:
    import torch

    device = encoder.device
    stream = torch.cuda.Stream(device) if device.type == "cuda" else None
    ready: dict[str, Arrays] = {}
    unread: dict[str, str] = {}

    def taken() -> Staged:
        batch = _sent(list(ready.values()), device, stream) if ready else {}
        staged = list(ready), batch, dict(unread)
        ready.clear()
        unread.clear()
        return staged

    for key, row in prepared:
        if isinstance(row, str):
            unread[key] = row
            continue
        if ready and _shapes(row) != _shapes(next(iter(ready.values()))):
            yield taken()  # some processors keep each image's proportions
        ready[key] = row
        if len(ready) >= encoder.batch_size:
            yield taken()
    yield taken()


def _shapes(row: Arrays) -> list[tuple[int, ...]]:
    return [value.shape for value in row.values()]


def _decoded(
    encoder: Runner, paths: dict[str, str], skipped: dict[str, str]
) -> Generator[tuple[list[str], Any]]:
    """Batches of images. Workers prepare them, and one more thread stages the next batch."""
    pool = ThreadPoolExecutor(encoder.workers, "gapdecomp-decode")
    stager = ThreadPoolExecutor(1, "gapdecomp-stage")
    batches = _staged(encoder, _in_order(encoder, paths, pool))
    try:
        coming = stager.submit(next, batches, None)
        while True:
            with devices.explained(encoder.device, "while loading images", _SMALLER):
                staged = coming.result()
            if staged is None:
                return
            coming = stager.submit(next, batches, None)
            ids, batch, unread = staged
            skipped.update(unread)  # on the caller's thread, which may be reading it
            if ids:
                yield ids, batch
    finally:
        pool.shutdown(cancel_futures=True)  # first, since this ends the stager's wait
        stager.shutdown(cancel_futures=True)


def _tokenized(encoder: Runner, texts: dict[str, str]) -> Generator[tuple[list[str], Any]]:
    keys = list(texts)
    step = encoder.batch_size
    for start in range(0, len(keys), step):
        batch = keys[start : start + step]
        yield batch, encoder.tokens([texts[key] for key in batch])


def embedded(
    encoder: Runner, modality: str, items: dict[str, str], skipped: dict[str, str], progress: bool
) -> Generator[Batch]:
    inputs = (
        _decoded(encoder, items, skipped) if modality == "image" else _tokenized(encoder, items)
    )
    done = 0
    label = f"embedding on {encoder.setup}"
    with closing(inputs), progress_bar(len(items), label, progress, modality) as bar:
        for ids, batch in inputs:
            raw = encoder.forward(modality, batch)
            norms = np.linalg.norm(raw, axis=1)
            if not (good := np.isfinite(norms) & (norms > 0)).all():
                raise ModelError(
                    f"{encoder.model} gave a zero or non-finite vector for "
                    f"{ids[int(np.argmin(good))]!r}. If it ran in float16, set the precision to "
                    "float32."
                )
            yield ids, raw / norms[:, None], norms
            done += len(ids)
            bar.update(done + len(skipped) - bar.n)
        bar.update(done + len(skipped) - bar.n)
