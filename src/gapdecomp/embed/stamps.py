"""Telling whether an id still names the image or text that its vector was made from."""

import hashlib
import os
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Self

import pandas as pd

from gapdecomp._progress import progress_bar
from gapdecomp.embed import images
from gapdecomp.inputs.ids import find
from gapdecomp.inputs.vectors import Embeddings

SETTLED_SECONDS = 2.0  # a file that is younger could change again within one tick of the clock
READERS = 4


@dataclass(frozen=True, slots=True)
class Stamp:
    """A file's size or a text's CRC-32, and its SHA-256, which format 1 did not record."""

    brief: int
    content: str
    # It says that this content was read at this path, in this state of the file system.
    receipt: bytes = field(default=b"", compare=False)

    def contradicts(self, now: Self) -> bool:
        return self.brief != now.brief or self.content not in ("", now.content)


def of_text(text: str) -> Stamp:
    content = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return Stamp(zlib.crc32(text.encode(errors="replace")), content)


def read_file(path: str) -> tuple[bytes, Stamp]:
    """An image's bytes, and the stamp of those very bytes."""
    settled = time.time() - SETTLED_SECONDS
    data, state = images.read(path)
    content = hashlib.sha256(data).hexdigest()
    # For the change time, Windows gives the creation time. FAT and most mounted drives give the
    # modification time, which a copy keeps, and can be told by their round numbers.
    trusted = os.name == "posix" and state.st_ctime_ns % 10_000_000 and state.st_ctime < settled
    return data, Stamp(len(data), content, _receipt(path, state, content) if trusted else b"")


def _receipt(path: str, state: os.stat_result, content: str) -> bytes:
    times = (state.st_mtime_ns, state.st_ctime_ns)
    facts = ascii((os.path.abspath(path), state.st_size, state.st_ino, times, content))
    return hashlib.sha256(facts.encode()).hexdigest()[:32].encode()


def receipts_in(store: Path) -> set[bytes]:
    """They are hashes, so damage to them can only cost time."""
    receipts: set[bytes] = set()
    for path in store.glob("checked/[!.]*"):
        with suppress(OSError):
            receipts.update(path.read_bytes().split())
    return receipts


def of_files(
    paths: dict[str, str], held: dict[str, list[Stamp]], receipts: Collection[bytes], progress: bool
) -> dict[str, Stamp]:
    """Today's stamps of the ids that a store holds, without those whose files cannot be read."""
    now = {}

    def check(key: str) -> None:
        content = max(stamp.content for stamp in held[key])
        with suppress(OSError, ValueError):
            _, state, _, size = images.locate(paths[key])
            # A file is read unless it has a receipt, or the store knows only its size.
            known = not content or _receipt(paths[key], state, content) in receipts
            now[key] = Stamp(size, content) if known else read_file(paths[key])[1]

    with progress_bar(len(held), "checking", progress, "image") as bar, ThreadPool(READERS) as pool:
        for _ in pool.imap_unordered(check, held, chunksize=64):
            bar.update()
    return now


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class StoredEmbeddings(Embeddings):
    """Vectors from a store, with the ``stamp`` and the ``content`` of each id's item."""

    stamps: pd.DataFrame
    folder: Path

    def changed(self, paths: dict[str, str], progress: bool) -> list[str]:
        """The ids whose files are not those that were embedded."""
        at = find(list(paths), self.stamps.index)
        rows = self.stamps.iloc[at].itertuples(index=False)
        held = {key: [Stamp(*row)] for key, row, i in zip(paths, rows, at, strict=True) if i >= 0}
        now = of_files(paths, held, receipts_in(self.folder), progress)
        return [key for key in held if key in now and held[key][0].contradicts(now[key])]
