"""Telling whether an id still names the image or text that its vector was made from."""

from __future__ import annotations

import hashlib
import os
import time
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.pool import ThreadPool
from pathlib import Path

import pandas as pd

from gapdecomp._progress import progress_bar
from gapdecomp.embed import images
from gapdecomp.inputs.ids import find
from gapdecomp.inputs.vectors import Embeddings

SETTLED_SECONDS = 2.0  # a file that is younger could change again within one tick of the clock
_READERS = 4


@dataclass(frozen=True, slots=True)
class Stamp:
    """A file's size or a text's CRC-32, and its SHA-256, which format 1 did not record.

    A ``receipt`` says that this content was read at this path, in this state of the file system.
    """

    brief: int
    content: str
    receipt: bytes = field(default=b"", compare=False)

    def contradicts(self, now: Stamp) -> bool:
        return self.brief != now.brief or self.content not in ("", now.content)


def of_text(text: str) -> Stamp:
    content = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return Stamp(zlib.crc32(text.encode(errors="replace")), content)


def read_file(path: str) -> tuple[bytes, Stamp]:
    """A file's bytes, and the stamp of those very bytes."""
    settled = time.time() - SETTLED_SECONDS
    data, state = images.read(path)
    content = hashlib.sha256(data).hexdigest()
    trusted = state.st_ctime < settled and _keeps_change_time(state)
    return data, Stamp(len(data), content, _receipt(path, state, content) if trusted else b"")


def _keeps_change_time(state: os.stat_result) -> bool:
    """Windows gives the creation time instead. FAT and most mounted drives give the modification
    time, which a copy keeps, and can be told by their round numbers."""
    return os.name == "posix" and state.st_ctime_ns % 10_000_000 != 0


def _receipt(path: str, state: os.stat_result, content: str) -> bytes:
    times = (state.st_mtime_ns, state.st_ctime_ns)
    facts = ascii((os.path.abspath(path), state.st_size, state.st_ino, times, content))
    return hashlib.sha256(facts.encode()).hexdigest()[:32].encode()


def of_files(
    paths: dict[str, str], held: dict[str, list[Stamp]], receipts: Collection[bytes], progress: bool
) -> dict[str, Stamp]:
    """Today's stamps of the ids that a store holds, without those whose files cannot be read.

    A file is read unless it has a receipt, or the store knows only its size.
    """
    now = {}
    for key, stamps in held.items():
        content = max(stamp.content for stamp in stamps)
        with suppress(OSError, ValueError):
            state = os.stat(paths[key])
            if not content or _receipt(paths[key], state, content) in receipts:
                now[key] = Stamp(state.st_size, content)

    def read(key: str) -> None:
        with suppress(OSError, ValueError):
            _, now[key] = read_file(paths[key])

    if unread := [key for key in held if key not in now]:
        bar = progress_bar(len(unread), "checking", progress, "image")
        with bar, ThreadPool(_READERS) as pool:
            for _ in pool.imap_unordered(read, unread, chunksize=64):
                bar.update()
    return now


class Receipts:
    """A store's receipts, a line each. They are hashes, so damage to them can only cost time."""

    def __init__(self, own: Path) -> None:
        self._own = own
        self.held: set[bytes] = set()
        for path in own.parent.glob("[!.]*"):
            with suppress(OSError):
                self.held.update(path.read_bytes().split())

    def add(self, stamps: Iterable[Stamp]) -> None:
        if new := {stamp.receipt for stamp in stamps if stamp.receipt} - self.held:
            with suppress(OSError), self._own.open("ab") as stream:
                stream.write(b"".join(b"\n" + receipt for receipt in new))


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
        now = of_files(paths, held, Receipts(self.folder / "checked" / "all").held, progress)
        return [key for key in held if key in now and held[key][0].contradicts(now[key])]
