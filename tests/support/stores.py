"""An encoder that needs no model, and stores as release 0.1 wrote them."""

import hashlib
import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from gapdecomp import embed
from gapdecomp.embed import filling, pipeline

WIDTH = 4


def raw_vector(content):
    return np.random.default_rng(list(hashlib.sha256(content).digest())).normal(size=WIDTH)


def true_vector(content):
    raw = raw_vector(content)
    return raw / np.linalg.norm(raw)


class HashEncoder(embed.Encoder):
    """A vector is a function of a file's bytes, or of a text. ``seen`` lists what was embedded."""

    setup = property(lambda self: f"{self.device}, {self.info['precision']}")

    def __init__(self, name="hash", device="cpu", *, precision="auto", **info):
        self.model, self.device, self.seen = name, device, []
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


def embedded(encoder, modality, items, skipped, progress):
    """In place of ``feeding.embedded``: batches of two. An empty or absent file is unreadable."""
    keys = list(items)
    for start in range(0, len(keys), 2):
        raw = {}
        for key in keys[start : start + 2]:
            if modality == "text":
                raw[key] = raw_vector(items[key].encode())
            elif Path(items[key]).is_file() and (content := Path(items[key]).read_bytes()):
                raw[key] = raw_vector(content)
            else:
                skipped[key] = "unreadable"
        encoder.seen += [(key, encoder.info["precision"]) for key in raw]
        encoder.after_batch()
        if raw:
            block = np.array(list(raw.values()), dtype=np.float32)
            norms = np.linalg.norm(block, axis=1)
            yield list(raw), block / norms[:, None], norms


def without_models(assign=setattr):
    for module in (filling, pipeline):
        assign(module, "embedded", embedded)


def write_files(folder, numbers, version="a"):
    """Files of one size, whatever their version."""
    folder.mkdir(exist_ok=True, parents=True)
    for i in numbers:
        (folder / f"{i:02d}.bmp").write_text(f"{version} {i:02d}")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def assert_holds(store, items):
    """The store has exactly these ids, each with the vector of these bytes."""
    stored = embed.load(store)
    assert list(stored.ids) == sorted(items)
    expected = np.array([raw_vector(items[key]) for key in stored.ids])
    np.testing.assert_allclose(stored.vectors * stored.norms[:, None], expected, atol=1e-5)


def write_format_1(store, items, modality="image", model="hash"):
    """Two parts, written from the description of format 1 and with none of the package's code."""
    (store / "parts").mkdir(parents=True)
    info = {k: v for k, v in HashEncoder(model).info.items() if k != "architecture"}
    fields = {"format_version": 1, **info, "modality": modality, "dimension": WIDTH}
    (store / "manifest.json").write_text(json.dumps(fields))
    stamp = len if modality == "image" else zlib.crc32
    for i, keys in enumerate([list(items)[::2], list(items)[1::2]]):
        raw = np.array([raw_vector(items[key]) for key in keys], dtype=np.float32)
        norms = np.linalg.norm(raw, axis=1)
        np.save(store / f"parts/1-of-1-{i:032x}.npy", raw / norms[:, None])
        table = pd.DataFrame({"id": keys, "norm": norms, "stamp": [stamp(items[k]) for k in keys]})
        table.to_parquet(store / f"parts/1-of-1-{i:032x}.parquet", index=False)
    return store
