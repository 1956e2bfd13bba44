"""Peak memory of ``paper/dispersion.py`` at full size, on made-up vectors. Linux only.

    python benchmarks/paper_memory.py FOLDER [--script RUN.py] [its options]

The files, about 2 GB, are written to FOLDER once. The peak is that of the script and its workers
together. Nothing is embedded, but a model is built and let go first, as after embedding.
"""

import argparse
import itertools
import json
import os
import string
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, row

WIDTH = 512
CELEBA_IMAGES = 202_599
CELEBA_PEOPLE = 10_177
MIAP_IMAGES = 100_000
MIAP_CLASSES = 600
COCO_IMAGES = {"train2014": 82_783, "val2014": 40_504}
CAPTIONS_EACH = 5
GENDERED_SHARE = 0.4
TARGET_GB = 6
# Random vectors have no clusters for k-means to settle on, and each of its steps takes the same
# memory, so the script runs with one step.
LAUNCH = """
import os, runpy, sys
import open_clip
open_clip.create_model("ViT-B-32")
from gapdecomp.geometry import study
study._STEPS = 1
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def zipf(count, rng, size):
    weights = 1 / np.arange(2, count + 2)
    return rng.choice(count, size, p=weights / weights.sum())


def save_vectors(path, ids, rng):
    vectors = rng.standard_normal((len(ids), WIDTH), dtype=np.float32)
    vectors += 1
    np.savez(path, ids=np.array(ids), vectors=vectors.astype(np.float16), model="made-up")


def celeba(folder, rng):
    ids = [f"{i + 1:06d}.jpg" for i in range(CELEBA_IMAGES)]
    person = rng.integers(CELEBA_PEOPLE, size=len(ids))
    # As in the real file, an attribute's share runs from 2% to 84%, and is a fifth on average.
    shares = np.geomspace(0.02, 0.84, 38)
    table = pd.DataFrame({f"A{j}": rng.random(len(ids)) < p for j, p in enumerate(shares)}, ids)
    table["Male"] = (rng.random(CELEBA_PEOPLE) < 0.42)[person]
    table["Young"] = (rng.random(CELEBA_PEOPLE) < 0.77)[person]
    (2 * table - 1).rename_axis("image_id").to_csv(folder / "list_attr_celeba.csv")
    pd.Series(person, ids).to_csv(folder / "identity_CelebA.txt", sep=" ", header=False)
    save_vectors(folder / "siglip.npz", ids, rng)


def miap(folder, rng):
    ids = np.array([f"{i:015d}a" for i in range(MIAP_IMAGES)])
    labels = np.array([f"/m/{j}" for j in range(MIAP_CLASSES)])
    names = pd.Series([f"Object {j}" for j in range(MIAP_CLASSES)], labels)
    names.to_csv(folder / "class-descriptions-boxable.csv", header=False)
    looks = ["Predominantly Feminine", "Predominantly Masculine"]
    people = {
        "ImageID": ids,
        "GenderPresentation": rng.choice(looks, len(ids)),
        "AgePresentation": rng.choice(["Young", "Middle", "Older"], len(ids), p=[0.15, 0.8, 0.05]),
    }
    boxes = {
        "ImageID": ids.repeat(8),
        "LabelName": labels[zipf(MIAP_CLASSES, rng, 8 * len(ids))],
        "Confidence": 1,
    }
    for name, columns in (
        ("open_images_extended_miap_boxes_train.csv", people),
        ("oidv6-train-annotations-bbox.csv", boxes),
        ("train-images-boxable-with-rotation.csv", {"ImageID": ids, "Rotation": 0.0}),
    ):
        pd.DataFrame(columns).to_csv(folder / name, index=False)
    save_vectors(folder / "siglip.npz", [f"{key}.jpg" for key in ids], rng)


def vocabulary():
    spellings = itertools.product(string.ascii_lowercase, repeat=3)
    return np.array(["zq" + "".join(letters) for letters in spellings])


def coco(folder, rng):
    words = vocabulary()
    categories = [{"id": j, "name": f"object {j}"} for j in range(80)]
    outline = [[123.45] * 48]
    ids = []
    for split, count in COCO_IMAGES.items():
        share = GENDERED_SHARE
        who = rng.choice(["man", "woman", "the"], count, p=[share * 0.7, share * 0.3, 1 - share])
        drawn = words[zipf(len(words), rng, (count * CAPTIONS_EACH, 7))]
        captions = [
            {"image_id": i // CAPTIONS_EACH, "caption": " ".join([who[i // CAPTIONS_EACH], *said])}
            for i, said in enumerate(drawn.tolist())
        ]
        box = {"segmentation": outline, "area": 1.5, "iscrowd": 0, "bbox": [1.5] * 4}
        boxes = [
            {**box, "id": i, "image_id": i // 7, "category_id": category}
            for i, category in enumerate(zipf(80, rng, 7 * count).tolist())
        ]
        images = [{"id": i, "file_name": f"COCO_{split}_{i:012d}.jpg"} for i in range(count)]
        instances = {"images": images, "categories": categories, "annotations": boxes}
        (folder / f"instances_{split}.json").write_text(json.dumps(instances))
        (folder / f"captions_{split}.json").write_text(json.dumps({"annotations": captions}))
        ids += [f"{split}/{x['file_name']}#{n}" for x in images for n in range(CAPTIONS_EACH)]
    save_vectors(folder / "siglip_captions.npz", ids, rng)


def norms(folder, rng):
    """Every fourth word is rated: 4,394, near the real norms' number."""
    lines = [f"{word},{rng.uniform(1, 7):.3f},1,30,3,1,30" for word in vocabulary()[::4]]
    header = ["Words,GEND,,,SIZE,,", ",M,SD,N,M,SD,N"]
    (folder / "glasgow.csv").write_text("\n".join([*header, *lines]) + "\n")


def family(pid):
    yield pid
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in path.read_text().split():
            yield from family(child)


def kilobytes(path, field):
    lines = Path(path).read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(field))


def peak_gigabytes(command):
    """The larger of the script's own high-water mark, and samples of it with its workers."""
    process = subprocess.Popen(command)
    peak = 0
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(OSError):  # a worker may end while it is read
            if len(pids := list(family(process.pid))) > 1:
                peak = max(peak, sum(kilobytes(f"/proc/{p}/smaps_rollup", "Pss:") for p in pids))
        time.sleep(0.5)
    _, status, usage = ended
    if status:
        sys.exit("The script failed.")
    return max(peak, usage.ru_maxrss) * 1024 / 1e9


def write(data):
    for make in (celeba, miap, coco, norms):
        (folder := data / make.__name__).mkdir(parents=True)
        make(folder, np.random.default_rng(0))


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--script", default=Path(__file__).parents[1] / "paper" / "dispersion.py")
    arguments, more = options.parse_known_args()
    data = arguments.folder / "data"
    if not data.exists():
        # A child starts with its parent's high-water mark, so the files are written elsewhere.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write, data).result()
    out = arguments.folder / "out"
    script = [sys.executable, "-c", LAUNCH, arguments.script]
    peak = peak_gigabytes([*script, "--data", data, "--out", out, *more])
    print(machine())
    job = " ".join(["paper/dispersion.py", *more])
    print(row(job, f"{peak:.2f} GB", f"under {TARGET_GB} GB", peak < TARGET_GB))


if __name__ == "__main__":
    main()
