"""Embedding beside the model's bare forward pass and the usual one-image loop."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import agree, photos, row, timed

from gapdecomp import embed

MODEL = "google/siglip-base-patch16-224"
_PEAK = """
import re, sys
from gapdecomp.cli import program
_, images, store, model = sys.argv
program.main(["embed", images, "--out", store, "--model", model], standalone_mode=False)
# getrusage would report the peak of the parent process too.
print(int(re.search("VmHWM:(.*) kB", open("/proc/self/status").read())[1]) / 1024)
"""


def _in_turn(sides):
    """Each side's best time and last value. They take turns, so that drift hits all."""
    times = {name: [] for name in sides}
    values = {}
    for _, (name, side) in itertools.product(range(3), sides.items()):
        seconds, values[name] = timed(side, 1)
        times[name].append(seconds)
    return {name: min(own) for name, own in times.items()}, values


def _throughput(scratch):
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor

    encoder = embed.Encoder(f"hf:{MODEL}")
    processor = AutoImageProcessor.from_pretrained(MODEL)
    count = 2 * encoder.batch_size
    runs = itertools.count()
    folder = photos(scratch / "photos", count, (640, 480))
    paths = sorted(folder.iterdir())

    def prepared(path):
        image = Image.open(path).convert("RGB")
        return processor(images=image, return_tensors="pt")["pixel_values"]

    pixels = torch.cat([prepared(path) for path in paths])
    sides = {
        "ours": lambda: encoder.images(folder, out=scratch / f"store{next(runs)}").vectors,
        "bare": lambda: encoder.forward("image", {"pixel_values": pixels}),
        "loop": lambda: np.vstack(
            [encoder.forward("image", {"pixel_values": prepared(p)}) for p in paths]
        ),
    }
    times, vectors = _in_turn(sides)
    lengths = np.linalg.norm(vectors["loop"], axis=1, keepdims=True)
    agree(vectors["ours"], vectors["loop"] / lengths, 1e-4)
    ours, bare, loop = (count / times[name] for name in sides)
    job = f"embedding {count} JPEGs of 640 x 480 with SigLIP on {encoder.device}"
    measured = f"{ours:.2f} images/s: {ours / bare:.2f} of the bare forward pass"
    yield row(job, measured, "0.95", ours >= 0.95 * bare)
    measured = f"one-image loop {loop:.2f} images/s: {ours / loop:.2f} times"
    yield row("the same", measured, "ahead", ours > loop)


def _memory(scratch):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 512,
        "vision_cfg": {"image_size": 64, "layers": 1, "width": 64, "patch_size": 32},
        "text_cfg": {"width": 32, "heads": 2, "layers": 1},
    }
    (scratch / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), scratch / "open_clip_model.safetensors")
    peaks = []
    for count in (2000, 20_000, 60_000):
        folder = photos(scratch / str(count), count, (64, 48))
        command = [
            sys.executable,
            "-c",
            _PEAK,
            folder,
            scratch / f"out{count}",
            f"local-dir:{scratch}",
        ]
        peaks.append(
            float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])
        )
    measured = ", ".join(f"{peak:.0f} MB" for peak in peaks)
    yield row(
        "peak memory of `embed`, small model, 2,000, 20,000 and 60,000 images",
        measured,
        "within 10%",
        peaks[-1] < 1.1 * peaks[0],
    )


def embedding():
    with tempfile.TemporaryDirectory() as scratch:
        yield from _throughput(Path(scratch))
        if sys.platform == "linux":
            yield from _memory(Path(scratch))
