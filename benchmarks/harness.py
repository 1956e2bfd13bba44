"""Timing, memory, images and reporting for the benchmarks."""

import os
import platform
import re
import time
import tracemalloc
from pathlib import Path

import numpy as np


def timed(function, repeats=3):
    """The best wall time of several calls, and the last call's value."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return min(times), value


def peak_bytes(function):
    """The most memory that a call held at once, beyond what existed before it."""
    tracemalloc.start()
    function()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def agree(ours, theirs, tolerance):
    """No time is reported for two sides that give different answers."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def versus(job, ours, peer, theirs, target):
    ratio = theirs / ours
    measured = f"{ours:.3g} s; {peer} {theirs:.3g} s: {ratio:.3g} times"
    return row(job, measured, f"{target:g} times", ratio >= target)


def row(job, measured, target="", met=None):
    verdict = {None: "", True: "met", False: "**missed**"}[met]
    return f"| {job} | {measured} | {target} | {verdict} |"


def photos(folder, count, size):
    """A new folder of smooth random JPEGs."""
    from PIL import Image

    folder.mkdir()
    rng = np.random.default_rng(0)
    for i in range(count):
        pixels = rng.integers(256, size=(24, 32, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(folder / f"{i:06d}.jpg")
    return folder


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((x.split(": ")[1] for x in lines if x.startswith("model name")), platform.machine())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{name}, {cores} cores, Python {platform.python_version()}, numpy {np.__version__}"


def resident(field):
    """Bytes of this process's memory, by their name in Linux's account of it."""
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
