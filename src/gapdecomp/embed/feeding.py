"""Feeding an encoder: images are decoded, and texts tokenised, ahead of it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array
from gapdecomp.embed import images
from gapdecomp.embed.backends import Tensors
from gapdecomp.embed.runner import Runner
from gapdecomp.errors import ModelError

_BATCHES_AHEAD = 2
Batch = tuple[list[str], Array, Array]  # ids, unit vectors, original norms


def _prepared(encoder: Runner, path: str) -> Tensors | str:
    """The model's input for one image, or why the image cannot be read."""
    try:
        image = images.decode(path)
    except Exception as error:  # a damaged file can raise nearly anything
        return re.sub(r" <_io.*", "", str(error)).replace(path, "") or type(error).__name__
    return encoder.backend.prepare(image)


def _stacked(encoder: Runner, tensors: list[Tensors]) -> Tensors:
    import torch

    batch = {key: torch.stack([t[key] for t in tensors]) for key in tensors[0]}
    if encoder.device.type == "cuda":
        return {key: value.pin_memory() for key, value in batch.items()}
    return batch


def _decoded(
    encoder: Runner, paths: dict[str, str], skipped: dict[str, str]
) -> Generator[tuple[list[str], Any]]:
    """Batches of model input, prepared by worker threads while the model runs."""
    pool = ThreadPoolExecutor(encoder.workers)
    waiting = iter(paths.items())
    queue: deque[tuple[str, Future[Any]]] = deque()
    ready: dict[str, Any] = {}
    try:
        while True:
            while len(queue) < _BATCHES_AHEAD * encoder.batch_size and (
                item := next(waiting, None)
            ):
                key, path = item
                queue.append((key, pool.submit(_prepared, encoder, path)))
            if ready and (len(ready) >= encoder.batch_size or not queue):
                yield list(ready), _stacked(encoder, list(ready.values()))
                ready = {}
            if not queue:
                return
            key, future = queue.popleft()
            prepared = future.result()
            if isinstance(prepared, str):
                skipped[key] = prepared
            else:
                ready[key] = prepared
    finally:
        pool.shutdown(cancel_futures=True)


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
    with closing(inputs), progress_bar(len(items), "embedding", progress, modality) as bar:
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
