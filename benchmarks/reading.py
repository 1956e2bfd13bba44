"""CPU time and peak memory of read_table beside pandas.read_csv, on a million rows.

    python benchmarks/reading.py

Each read runs in a new process, after the imports and a small read. Memory is the growth of the
process's peak resident size, which counts Arrow's own allocations too. Linux only.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, resident, row

import gapdecomp

ROWS = 1_000_000
REPEATS = 5
READERS = {"ours": gapdecomp.read_table, "pandas": pd.read_csv}


def predictions():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"images/{i:07d}.jpg" for i in range(ROWS)],
            **{name: rng.integers(2, size=ROWS) for name in ("correct", "cooking", "outdoors")},
            "gender": rng.choice(["female", "male"], ROWS),
            "score": rng.normal(size=ROWS),
            "income": np.where(rng.random(ROWS) < 0.05, np.nan, rng.lognormal(7, 1, ROWS).round(2)),
            "region": rng.choice(["North", "South", "East West"], ROWS),
        }
    )


def files():
    """Each file's name, its frame, and how it is written."""
    table = predictions()
    yield "plain", table, {}
    yield "every cell quoted", table, {"quoting": csv.QUOTE_ALL}
    captions = np.array(['A man, "cooking", in a café', "Two women\nat a grill", "A dog"])
    captioned = table.assign(caption=captions[np.arange(ROWS) % 3])
    yield (
        "captions with quotes and accents; Windows line ends",
        captioned,
        {"lineterminator": "\r\n"},
    )
    scores = np.random.default_rng(1).normal(size=(ROWS, 8))
    numbered = table.assign(id=np.arange(ROWS), score=table["score"].round(3))
    yield "numbered ids, rounded scores, NA for missing", numbered, {"na_rep": "NA"}
    yield "eight columns of floats", pd.DataFrame(scores, columns=list("abcdefgh")), {}


def measure_here(reader, path):
    small = Path(path).with_name("small.csv")
    small.write_text("a,b\nx,1.5\n")
    READERS[reader](small)
    before = resident("VmRSS")
    start = time.process_time()
    READERS[reader](path)
    print(json.dumps([time.process_time() - start, resident("VmHWM") - before]))


def measure(path):
    """Seconds and bytes, by repeat and reader. The readers take turns."""
    commands = [[sys.executable, __file__, reader, path] for reader in READERS]
    runs = [[json.loads(subprocess.check_output(c)) for c in commands] for _ in range(REPEATS)]
    return np.array(runs)


def main():
    print(f"{machine()}, pandas {pd.__version__}\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, table, options in files():
            table.to_csv(path, index=False, **options)
            pd.testing.assert_frame_equal(gapdecomp.read_table(path), table, check_exact=True)
            runs = measure(path)
            ours, theirs = np.median(runs, axis=0)
            ratios = ours / theirs
            measured = (
                f"{ours[0]:.2f} s and {ours[1] / 1e6:.0f} MB; pandas {theirs[0]:.2f} s and "
                f"{theirs[1] / 1e6:.0f} MB: {ratios[0]:.2f} and {ratios[1]:.2f} times"
                f" (fastest runs: {runs[:, 0, 0].min() / runs[:, 1, 0].min():.2f})"
            )
            job = f"{name}, {path.stat().st_size / 1e6:.0f} MB"
            print(row(job, measured, "at most 2 times", bool(ratios.max() <= 2)), flush=True)


if __name__ == "__main__":
    measure_here(*sys.argv[1:]) if sys.argv[1:] else main()
