"""Embedding a set of items: which of them are still to do, and where their vectors go."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import PathLike
from gapdecomp.embed.feeding import embedded
from gapdecomp.embed.runner import Runner
from gapdecomp.embed.store import Writer, read_store
from gapdecomp.errors import DataError, GapDecompError, SkippedImagesWarning
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.ids import id_text
from gapdecomp.inputs.vectors import Embeddings


@dataclass(frozen=True)
class Tally:
    added: int
    reused: int
    skipped: dict[str, str]


def texts_by_id(texts: Iterable[str], ids: Any) -> dict[str, str]:
    items = [texts] if isinstance(texts, str) else list(texts)
    keys = id_text(range(len(items)) if ids is None else ids).tolist()
    if not items or len(keys) != len(items) or len(set(keys)) != len(keys):
        raise DataError(
            f"Each text needs its own id, but there are {len(items):,} texts and "
            f"{len(set(keys)):,} distinct ids."
        )
    if blank := [
        k for k, t in zip(keys, items, strict=True) if not isinstance(t, str) or not t.strip()
    ]:
        raise DataError(
            f"These ids have an empty text, or something other than text: {listing(blank)}."
        )
    return dict(zip(keys, items, strict=True))


def in_shard(items: dict[str, str], shard: tuple[int, int]) -> dict[str, str]:
    """One of n disjoint parts, chosen by id so that new items move no old one. Part 0 is part n."""
    index, count = shard
    if count < 1 or not 0 <= index <= count:
        raise GapDecompError(f"A shard is I of N with I from 1 to N, not {index} of {count}.")
    return {k: v for k, v in items.items() if zlib.crc32(k.encode()) % count == index % count}


def _stamp(modality: str, item: str) -> int:
    """Something cheap that changes when another item takes over an id."""
    if modality == "text":
        return zlib.crc32(item.encode(errors="replace"))
    return os.path.getsize(item) if os.path.isfile(item) else -1


def fill(
    encoder: Runner,
    modality: str,
    items: dict[str, str],
    out: PathLike,
    shard: tuple[int, int],
    progress: bool,
    watch: Callable[[int], None] = lambda _: None,
) -> Tally:
    """Add to a store the items of one shard that it lacks. Only one part is held in memory.

    ``watch`` is told how many more items are done.
    """
    if modality == "text":
        encoder.check_reads_text()
    items = in_shard(items, shard)
    stamps = {key: _stamp(modality, item) for key, item in items.items()}
    with Writer(out, {**encoder.info, "modality": modality}, shard) as writer:
        todo = {key: items[key] for key in writer.lacking(stamps)}
        watch(len(items) - len(todo))
        with closing(embedded(encoder, modality, todo, writer.skipped, progress)) as batches:
            for ids, vectors, norms in batches:
                writer.add(ids, vectors, norms, [stamps[key] for key in ids])
                watch(len(ids))
    return Tally(len(todo) - len(writer.skipped), len(items) - len(todo), writer.skipped)


def report(tally: Tally) -> None:
    """Warn of skipped images; it is an error if none could be read."""
    if tally.skipped:
        examples = "; ".join(f"{key}: {why}" for key, why in list(tally.skipped.items())[:3])
        message = f"Skipped {len(tally.skipped):,} unreadable or oversized image(s) ({examples})."
        if not tally.added + tally.reused:
            raise DataError(f"No image could be read. {message}")
        warnings.warn(message, SkippedImagesWarning, stacklevel=4)


def collect(
    encoder: Runner,
    modality: str,
    items: dict[str, str],
    out: PathLike | None,
    shard: tuple[int, int],
    progress: bool,
) -> Embeddings:
    """The items' vectors in the items' order, by way of the store ``out`` if there is one."""
    own = in_shard(items, shard)
    if not own:
        index, count = shard
        raise DataError(f"Shard {index} of {count} is empty. Use fewer shards.")
    if out is not None:
        tally = fill(encoder, modality, own, out, shard, progress)
        report(tally)
        return read_store(out).select([key for key in own if key not in tally.skipped])
    skipped: dict[str, str] = {}
    batches = list(embedded(encoder, modality, own, skipped, progress))
    report(Tally(len(own) - len(skipped), 0, skipped))
    keys, vectors, lengths = (np.concatenate(column) for column in zip(*batches, strict=True))
    return Embeddings(
        keys,
        vectors,
        encoder.model,
        lengths,
        {**encoder.info, "modality": modality, "skipped": skipped},
    )
