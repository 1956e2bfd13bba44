"""Embedding a set of items: which of them are still to do, and where their vectors go."""

from __future__ import annotations

import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp._typing import PathLike
from gapdecomp.embed.feeding import embedded
from gapdecomp.embed.filling import Tally, fill
from gapdecomp.embed.parts import SET_ASIDE
from gapdecomp.embed.runner import Runner
from gapdecomp.embed.store import read_store
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    GapDecompWarning,
    SkippedImagesWarning,
    listing,
)
from gapdecomp.inputs.ids import id_text
from gapdecomp.inputs.vectors import Embeddings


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


def report(tally: Tally, out: PathLike | None) -> None:
    """Warn of repairs, doubts and skipped images; it is an error if none could be read."""
    if out is not None:
        for message in _remarks(tally, Path(out)):
            warnings.warn(message, GapDecompWarning, stacklevel=4)
    if tally.skipped:
        examples = "; ".join(f"{key}: {why}" for key, why in list(tally.skipped.items())[:3])
        message = f"Skipped {len(tally.skipped):,} unreadable or oversized image(s) ({examples})."
        if not tally.added + tally.replaced + tally.reused:
            raise DataError(f"No image could be read. {message}")
        warnings.warn(message, SkippedImagesWarning, stacklevel=4)


def _remarks(tally: Tally, out: Path) -> Iterable[str]:
    if tally.repaired:
        more = f"; and {len(tally.repaired) - 3:,} more" if len(tally.repaired) > 3 else ""
        yield (
            f"Repaired {out}, which was damaged ({'; '.join(tally.repaired[:3])}{more}). Damaged "
            f"parts go to {out / SET_ASIDE}, and this run's items in them are embedded again. If "
            "other folders or shards filled this store, run those again too."
        )
    if tally.unproven:
        yield (
            f"{tally.unproven:,} vector(s) in {out} date from store format 1, which knows an image "
            "only by its size, a text by its CRC-32, and a model without its architecture. Run "
            "once with --refresh (refresh=True in Python) to embed them again and check them fully "
            "from then on."
        )
    if tally.absent:
        yield (
            f"{len(tally.absent):,} file(s) cannot be read ({listing(tally.absent, 3)}), so their "
            f"vectors in {out} were kept unchecked."
        )


def collect(
    encoder: Runner,
    modality: str,
    items: dict[str, str],
    out: PathLike | None,
    shard: tuple[int, int],
    progress: bool,
    refresh: bool = False,
) -> Embeddings:
    """The items' vectors in the items' order, by way of the store ``out`` if there is one."""
    own = in_shard(items, shard)
    if not own:
        index, count = shard
        raise DataError(f"Shard {index} of {count} is empty. Use fewer shards.")
    if out is not None:
        tally = fill(encoder, modality, own, out, shard, progress=progress, refresh=refresh)
        report(tally, out)
        return read_store(out).select([key for key in own if key not in tally.skipped])
    if refresh:
        raise GapDecompError("refresh=True replaces vectors in a store, so it needs out=.")
    skipped: dict[str, str] = {}
    batches = list(embedded(encoder, modality, own, skipped, progress))
    report(Tally(added=len(own) - len(skipped), skipped=skipped), None)
    keys, vectors, lengths = (np.concatenate(column) for column in zip(*batches, strict=True))
    return Embeddings(
        keys,
        vectors,
        encoder.model,
        lengths,
        {**encoder.info, "modality": modality, "skipped": skipped},
    )
