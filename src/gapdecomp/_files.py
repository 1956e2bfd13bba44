"""Writing a file whole or not at all."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from gapdecomp.errors import DataError

PARTIAL = ".partial"


def is_read_only(path: str | os.PathLike[str]) -> bool:
    """A superuser may write to any file, so the mode is asked too."""
    return os.path.isfile(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222)


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose bytes replace ``path`` only once all of them are on disk.

    A file that is replaced keeps its mode and group, and until then the draft is private.
    """
    if is_read_only(path):
        raise DataError(f"Cannot write {path}: it is read-only.")
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:48]}.{uuid.uuid4().hex[:12]}{PARTIAL}")
    try:
        old = os.stat(path) if os.path.exists(path) else None
        if old and not stat.S_ISREG(old.st_mode):
            with open(path, "wb") as stream:  # a pipe or a device must not be renamed over
                yield stream
            return
        try:
            with open(draft, "xb", opener=partial(os.open, mode=0o600 if old else 0o666)) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if old:
                if draft.stat().st_gid != old.st_gid:
                    os.chown(draft, -1, old.st_gid)
                draft.chmod(stat.S_IMODE(old.st_mode))
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with atomic(path) as stream:
        stream.write(text.encode())
