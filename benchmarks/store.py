"""What a store's checks cost: a rerun over an unchanged folder, and reading with checksums.

No model is needed. The files are in the page cache, so a cold disk adds its own time.
"""

import hashlib
import shutil
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from harness import agree, machine, row, timed

from gapdecomp import embed
from gapdecomp.embed import filling, images, stamps, store

FILES = 20_000
FILE_BYTES = 8_000
ROWS = 200_000
WIDTH = 512
INFO = {"model": "none", "weights": "0", "architecture": "0", "precision": "float32"}
ENCODER = SimpleNamespace(
    info=INFO, automatic_precision=False, setup="", batches=lambda *_: (batch for batch in ())
)


def _write(out, ids, contents):
    """A store of random unit vectors, which it returns."""
    vectors = np.random.default_rng(0).standard_normal((len(ids), WIDTH), dtype=np.float32)
    norms = np.linalg.norm(vectors, axis=1)
    vectors /= norms[:, None]
    with store.Writer(out, INFO | {"modality": "image"}, (1, 1)) as writer:
        for start in range(0, len(ids), 256):
            at = slice(start, start + 256)
            own = (stamps.Stamp(FILE_BYTES, content) for content in contents[at])
            writer.add(dict(zip(ids[at], own, strict=True)), vectors[at], norms[at])
    return vectors


def _reruns(scratch, count):
    folder, out = scratch / "photos", scratch / "store"
    folder.mkdir()
    rng = np.random.default_rng(0)
    ids = [f"{i:06d}.bmp" for i in range(count)]
    contents = []
    for name in ids:
        (folder / name).write_bytes(content := rng.bytes(FILE_BYTES))
        contents.append(hashlib.sha256(content).hexdigest())
    _write(out, ids, contents)
    copy = shutil.copytree(folder, scratch / "copy")
    time.sleep(stamps.SETTLED_SECONDS)

    def rerun(source):
        tally = filling.fill(ENCODER, filling.Job("image", images.find(source), out))
        assert (tally.reused, tally.found) == (count, ())

    rerun(folder)
    files = f"{count:,} files of {FILE_BYTES // 1000} kB"
    yield row(f"Rerun over {files}, unchanged", f"{timed(lambda: rerun(folder))[0]:.2f} s")
    yield row("First rerun over a copy of them", f"{timed(lambda: rerun(copy), 1)[0]:.2f} s")


def _reading(scratch, count):
    ids = [f"{i:06d}.jpg" for i in range(count)]
    contents = [hashlib.sha256(key.encode()).hexdigest() for key in ids]
    vectors = _write(scratch / "large", ids, contents)
    np.savez(scratch / "large.npz", ids=ids, vectors=vectors)
    ours, stored = timed(lambda: embed.load(scratch / "large"))
    agree(stored.vectors, vectors, 0)
    plain, _ = timed(lambda: embed.load(scratch / "large.npz"))
    yield row(f"Reading {count:,} x {WIDTH} with checksums", f"{ours:.2f} s; an .npz {plain:.2f} s")


def run(files=FILES, rows=ROWS):
    with tempfile.TemporaryDirectory() as scratch:
        yield from _reruns(Path(scratch), files)
        yield from _reading(Path(scratch), rows)


if __name__ == "__main__":
    print(machine(), *run(), sep="\n")
