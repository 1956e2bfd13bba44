"""Telling whether an id still names the image or text that its vector was made from."""

from __future__ import annotations

import hashlib
import os
import stat
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gapdecomp._files import atomic
from gapdecomp._progress import progress_bar
from gapdecomp.errors import DataError

SETTLED_SECONDS = 2.0  # a file that is younger could change again within one tick of the clock
_READERS = 4
_CHUNK = 256
_KEY = 8
_ENTRY = 24


class Stamp(NamedTuple):
    """Format 1's stamp (a file's size, a text's CRC-32), and the SHA-256, or "" if unknown."""

    brief: int
    content: str


class _State(NamedTuple):
    """What the file system says of a file. No copy or edit can keep all of it."""

    size: int
    inode: int
    modified: int
    changed: int


def _state(path: str) -> _State | None:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    return _State(found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns)


def _keeps_change_time(state: _State) -> bool:
    """Windows gives the creation time instead. FAT and most mounted drives give the modification
    time, which a copy keeps, and can be told by their round numbers."""
    return os.name == "posix" and state.changed % 10_000_000 != 0


class TextStamps:
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def of(self, key: str) -> Stamp | None:
        text = self._texts[key]
        content = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
        return Stamp(zlib.crc32(text.encode(errors="replace")), content)

    def compare(self, held: dict[str, list[Stamp]], progress: bool) -> dict[str, Stamp | None]:
        """Today's stamps of the ids that a store holds."""
        return {key: self.of(key) for key in held}

    def save(self) -> None:
        """Texts are quick to stamp, so nothing is remembered of them."""


class FileStamps:
    """Stamps of files as they were when this was made, which must be before they are decoded.

    ``record`` remembers which content was read at which path in which state, so that a rerun need
    not read it again. Its entries are hashes of all three: damage to it can only cost time.
    """

    def __init__(self, paths: dict[str, str], record: Path, *, trust_record: bool) -> None:
        self._paths = paths
        self._record = record
        self._here = os.getcwd()
        self._settled = time.time_ns() - int(SETTLED_SECONDS * 1e9)
        self._states = {key: _state(path) for key, path in paths.items()}
        records = record.parent.glob("[!.]*") if trust_record else []
        self._known = {entry for path in records for entry in _entries(path)}
        self._learnt: list[bytes] = []

    def of(self, key: str) -> Stamp | None:
        """Read a file's stamp. None if it cannot be read, or was touched since it was last seen."""
        path, state = self._paths[key], self._states[key]
        if state is None:
            self._states[key] = _state(path)
            return None
        digest = hashlib.sha256()
        try:
            with open(path, "rb", buffering=0) as file:
                while block := file.read(min(state.size + 1, 2**22)):
                    digest.update(block)
        except OSError:
            return None
        self._states[key] = _state(path)
        if self._states[key] != state:
            return None
        if state.changed < self._settled and _keeps_change_time(state):
            self._learnt.append(self._entry(key, state, digest.hexdigest()))
        return Stamp(state.size, digest.hexdigest())

    def compare(self, held: dict[str, list[Stamp]], progress: bool) -> dict[str, Stamp | None]:
        """Today's stamps of the ids that a store holds, reading only the files that it must."""
        found: dict[str, Stamp | None] = {}
        for key, stamps in held.items():
            state = self._states[key]
            content = max(stamp.content for stamp in stamps)
            if state is None:
                found[key] = None
            elif not content or self._entry(key, state, content) in self._known:
                found[key] = Stamp(state.size, content)
        return found | self._read_all([key for key in held if key not in found], progress)

    def _read_all(self, keys: list[str], progress: bool) -> dict[str, Stamp | None]:
        def read(chunk: list[str]) -> dict[str, Stamp | None]:
            # A cloud drive touches a file when it is first read, so there is a second try.
            return {key: self.of(key) or self.of(key) for key in chunk}

        found: dict[str, Stamp | None] = {}
        chunks = [keys[start : start + _CHUNK] for start in range(0, len(keys), _CHUNK)]
        pool = ThreadPoolExecutor(_READERS)
        try:
            with progress_bar(len(keys), "checking", progress and bool(keys), "image") as bar:
                for done in pool.map(read, chunks):
                    found |= done
                    bar.update(len(done))
        finally:
            pool.shutdown(cancel_futures=True)
        return found

    def _entry(self, key: str, state: _State, content: str) -> bytes:
        """A hash of the id, by which a newer entry replaces this one, then a hash of the facts."""
        facts = ascii((os.path.join(self._here, self._paths[key]), *state, content))
        head = hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:_KEY]
        return head + hashlib.sha256(facts.encode()).digest()[: _ENTRY - _KEY]

    def save(self) -> None:
        if not self._learnt:
            return
        newest = {entry[:_KEY]: entry for entry in [*_entries(self._record), *self._learnt]}
        with suppress(OSError, DataError):  # without it, a rerun is only slower
            self._record.parent.mkdir(exist_ok=True)
            with atomic(self._record) as stream:
                stream.write(b"".join(newest.values()))


def _entries(record: Path) -> list[bytes]:
    try:
        content = record.read_bytes()
    except OSError:
        return []
    return [content[end - _ENTRY : end] for end in range(_ENTRY, len(content) + 1, _ENTRY)]
