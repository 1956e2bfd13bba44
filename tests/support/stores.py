"""Encoders that need no torch, and stores as release 0.1 wrote them."""

import hashlib
import io
import json
import os
import signal
import tarfile
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from gapdecomp import embed
from gapdecomp.embed import filling, images, stamps, store

WIDTH = 4


def raw_vector(content):
    return np.random.default_rng(list(hashlib.sha256(content).digest())).normal(size=WIDTH)


def true_vector(content):
    raw = raw_vector(content)
    return raw / np.linalg.norm(raw)


class HashEncoder(embed.Encoder):
    """A vector is a function of a file's bytes, or of a text. ``seen`` lists what was embedded."""

    setup = property(lambda self: f"{self.device}, {self.info['precision']}")

    def __init__(
        self,
        name="hash",
        device="cpu",
        *,
        precision="auto",
        batch_size=None,
        reduced_jpeg=False,
        **info,
    ):
        self.model, self.device, self.seen = name, device, []
        self.batch_size, self.reduced_jpeg = batch_size or 2, reduced_jpeg
        self.automatic_precision = precision == "auto"
        if self.automatic_precision:
            precision = "float32" if device == "cpu" else "float16"
        self.info = {
            "model": name,
            "weights": "0" * 32,
            "architecture": "plain",
            "preprocessing": {"size": 224},
            "logit_scale": 100.0,
            "logit_bias": None,
            "precision": precision,
        } | info

    def check_reads_text(self):
        """It does."""

    def after_batch(self):
        """For a test to act in the middle of a run."""

    def batches(self, modality, items):
        """An empty or absent file is unreadable."""
        keys = list(items)
        for start in range(0, len(keys), self.batch_size):
            raw, stamped, skipped = [], {}, {}
            for key in keys[start : start + self.batch_size]:
                if modality == "text":
                    content, stamped[key] = items[key].encode(), stamps.of_text(items[key])
                elif Path(items[key].partition("#")[0]).is_file() and images.locate(items[key])[3]:
                    content, stamped[key] = stamps.read_file(items[key])
                else:
                    skipped[key] = "unreadable"
                    continue
                raw.append(raw_vector(content))
            self.seen += [(key, self.info["precision"]) for key in stamped]
            self.after_batch()
            block = np.array(raw, dtype=np.float32).reshape(-1, WIDTH)
            norms = np.linalg.norm(block, axis=1)
            yield filling.Batch(stamped, block / norms[:, None], norms, skipped)


class PixelEncoder(HashEncoder):
    """Fed real images as a model is. A vector is the image's top left corner."""

    batches = embed.Encoder.batches
    backend = SimpleNamespace(
        preprocessor=SimpleNamespace(side=32, prepare=lambda image: {"image": corner(image)})
    )

    def _encoded(self, modality, batch, precision):
        self.after_batch()
        return batch["image"].astype(np.float32)


class DoomedEncoder(HashEncoder):
    """It ends its process after a batch, once for each file named ``life`` among the images."""

    def batches(self, modality, items):
        store.PART_ROWS = 2
        folder = Path(next(iter(items.values()), "")).parent
        for batch in super().batches(modality, items):
            yield batch
            for life in folder.glob("life*"):
                life.unlink()
                os.kill(os.getpid(), signal.SIGKILL)


def corner(image):
    return 1.0 + np.asarray(image)[:2, :2].ravel()


def write_files(folder, numbers, version="a"):
    """Files of one size, whatever their version."""
    folder.mkdir(exist_ok=True, parents=True)
    for i in numbers:
        (folder / f"{i:02d}.bmp").write_text(f"{version} {i:02d}")
    return folder


def write_tar(path, members, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def assert_holds(folder, items):
    """The store has exactly these ids, each with the vector of these bytes."""
    stored = embed.load(folder)
    assert list(stored.ids) == sorted(items)
    expected = np.array([raw_vector(items[key]) for key in stored.ids])
    np.testing.assert_allclose(stored.vectors * stored.norms[:, None], expected, atol=1e-5)


def write_format_1(folder, items, modality="image", model="hash"):
    """Two parts, written from the description of format 1 and with none of the package's code."""
    (folder / "parts").mkdir(parents=True)
    info = {k: v for k, v in HashEncoder(model).info.items() if k != "architecture"}
    fields = {"format_version": 1, **info, "modality": modality, "dimension": WIDTH}
    (folder / "manifest.json").write_text(json.dumps(fields))
    stamp = len if modality == "image" else zlib.crc32
    for i, keys in enumerate([list(items)[::2], list(items)[1::2]]):
        raw = np.array([raw_vector(items[key]) for key in keys], dtype=np.float32)
        norms = np.linalg.norm(raw, axis=1)
        np.save(folder / f"parts/1-of-1-{i:032x}.npy", raw / norms[:, None])
        table = pd.DataFrame({"id": keys, "norm": norms, "stamp": [stamp(items[k]) for k in keys]})
        table.to_parquet(folder / f"parts/1-of-1-{i:032x}.parquet", index=False)
    return folder
