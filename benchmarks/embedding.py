"""Embedding beside decoding alone, and beside the model's bare forward pass.

Run it by itself, or as a job of ``speed.py``. It uses a GPU if there is one.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import agree, machine, photos, row, timed
from joblib import cpu_count
from scipy import stats

from gapdecomp import embed

MODEL = "google/siglip-base-patch16-224"
PHOTO = (640, 480)
LOADER_IMAGES = 768
LOADER_ROUNDS = 5
WORKERS = min(16, cpu_count())  # as many as an encoder has
PAIR_SECONDS = 90  # the time given to SigLIP, which decides how many pairs there are
_PEAK = """
import re, sys
from gapdecomp.cli import program
_, images, store, model = sys.argv
program.main(["embed", images, "--out", store, "--model", model], standalone_mode=False)
# getrusage would report the peak of the parent process too.
print(int(re.search("VmHWM:(.*) kB", open("/proc/self/status").read())[1]) / 1024)
"""


def _small_clip(folder, side):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 512,
        "vision_cfg": {"image_size": side, "layers": 1, "width": 64, "patch_size": 32},
        "text_cfg": {"width": 32, "heads": 2, "layers": 1},
    }
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return f"local-dir:{folder}"


def _free(name):
    """An encoder fed as a GPU's is, whose device does its share in no time."""
    import torch

    encoder = embed.Encoder(name, "cpu", batch_size=256)
    vectors = torch.ones(256, 512)
    encoder.backend.preprocessor.finish = lambda batch: batch
    encoder.backend.encode_images = lambda batch: vectors[: len(next(iter(batch.values())))]
    return encoder


def _loader(scratch, folder, library, name):
    """The whole of ``images(out=...)`` beside threads that only decode, and that also resize."""
    from PIL import Image

    encoder = _free(name)
    paths = sorted(folder.iterdir())
    stores = (scratch / f"{library}{number}" for number in itertools.count())
    main_thread = []

    def decode(path):
        with Image.open(path) as image:
            image.load()
            return image

    def threads(work):
        with ThreadPoolExecutor(WORKERS) as pool:
            for _ in pool.map(work, paths):
                pass

    def ours():
        start = time.thread_time()
        encoder.images(folder, out=next(stores))
        main_thread.append(time.thread_time() - start)

    sides = {
        "ours": ours,
        "resized": lambda: threads(lambda path: encoder.backend.preprocessor.prepare(decode(path))),
        "decoded": lambda: threads(decode),
    }
    times = {side: [] for side in sides}
    for _, side in itertools.product(range(LOADER_ROUNDS), sides):
        times[side].append(timed(sides[side], 1)[0])
    rate, resized, decoded = (len(paths) / np.median(times[side]) for side in sides)
    job = f"loading {len(paths):,} JPEGs of 640 x 480 for {library}, {WORKERS} workers"
    measured = f"{rate:.0f} images/s: {rate / resized:.2f} of decoding and resizing alone"
    yield row(job, measured, "0.8", rate >= 0.8 * resized)
    yield row("the same", f"{rate / decoded:.2f} of decoding with no resizing")
    each = np.median(main_thread) / len(paths)
    measured = f"{1e6 * each:.0f} µs an image, which allows {1 / each:,.0f} images/s"
    yield row("the same, CPU time of the main thread", measured, "10,000", each <= 1e-4)


def _pairs(first, second):
    """Times of the two in turn. Each goes first as often, so that drift hits both."""
    deadline = time.perf_counter() + PAIR_SECONDS
    pairs = []
    while len(pairs) < 4 or time.perf_counter() < deadline:
        times = [timed(side, 1)[0] for side in (first, second, second, first)]
        pairs += [(times[0], times[1]), (times[3], times[2])]
    return np.array(pairs).T


def _end_to_end(scratch):
    """From files to a store, beside the library's own call on pixels that are on the device."""
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor

    encoder = embed.Encoder(f"hf:{MODEL}")
    on_gpu = encoder.device.type != "cpu"
    count = encoder.batch_size * (16 if on_gpu else 1)
    folder = photos(scratch / "siglip", count, PHOTO)
    processor = AutoImageProcessor.from_pretrained(MODEL)
    prepared = (processor(Image.open(p), return_tensors="pt") for p in sorted(folder.iterdir()))
    pixels = torch.cat([own["pixel_values"] for own in prepared]).to(encoder.device)
    stores = (scratch / f"store{number}" for number in itertools.count())

    def ours():
        return encoder.images(folder, out=next(stores)).vectors

    def bare():
        with torch.inference_mode(), torch.autocast(encoder.device.type, torch.float16, on_gpu):
            outs = map(encoder.backend.module.get_image_features, pixels.split(encoder.batch_size))
            vectors = torch.cat([getattr(out, "pooler_output", out) for out in outs]).float()
        return torch.nn.functional.normalize(vectors).cpu().numpy()

    vectors = ours()
    agree(vectors, bare(), 1e-3 if on_gpu else 1e-6)
    whole, alone = _pairs(ours, bare)
    logs = np.log(alone / whole)
    ratio = np.exp(logs.mean())
    low, high = np.exp(stats.ttest_1samp(logs, 0).confidence_interval())
    job = f"embedding {count} JPEGs with SigLIP on {encoder.setup}, {len(whole)} times in turn"
    measured = (
        f"{count / whole.mean():.2f} images/s: {ratio:.3f} of the bare forward pass "
        f"(95% interval {low:.3f} to {high:.3f})"
    )
    yield row(job, measured, "0.95", ratio >= 0.95)
    if on_gpu:
        exact = encoder.at_precision("float32").images(folder).vectors
        yield row("the same, least cosine with float32", f"{(vectors * exact).sum(1).min():.5f}")


def _reduced(scratch):
    from gapdecomp.embed import images

    (path,) = map(os.fspath, photos(scratch / "large", 1, (4000, 3000)).iterdir())
    preprocessor = _free(_small_clip(scratch / "reduced", 224)).backend.preprocessor
    whole, reduced = (
        timed(lambda least=least: preprocessor.prepare(images.decode(path, least)))[0]
        for least in (None, 2 * 224)
    )
    measured = f"{1e3 * whole:.0f} ms, or {1e3 * reduced:.0f} ms with reduced decoding"
    yield row("decoding and resizing a smooth JPEG of 12 megapixels", measured)


def embedding():
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = photos(scratch / "photos", LOADER_IMAGES, PHOTO)
        yield from _loader(scratch, folder, "open_clip", _small_clip(scratch / "clip", 224))
        yield from _loader(scratch, folder, "transformers", f"hf:{MODEL}")
        yield from _reduced(scratch)
        yield from _end_to_end(scratch)


def embedding_memory():
    if sys.platform != "linux":
        return
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = _small_clip(scratch / "clip", 64)
        peaks = []
        for count in (2000, 20_000, 60_000):
            folder = photos(scratch / str(count), count, (64, 48))
            command = [sys.executable, "-c", _PEAK, folder, scratch / f"out{count}", model]
            printed = subprocess.run(command, capture_output=True, check=True).stdout
            peaks.append(float(printed.split()[-1]))
    yield row(
        "peak memory of `embed`, small model, 2,000, 20,000 and 60,000 images",
        ", ".join(f"{peak:.0f} MB" for peak in peaks),
        "within 10%",
        peaks[-1] < 1.1 * peaks[0],
    )


if __name__ == "__main__":
    print(f"{machine()}\n\n| Job | Measured | Target | |\n|---|---|---|---|")
    for line in embedding():
        print(line, flush=True)
