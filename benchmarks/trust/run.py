"""Whether intervals hold where the models are wrong or the data awkward."""

import argparse
import warnings
import zlib

import designs
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real import Real

import gapdecomp

HEADER = "| Design | At stake | Lowest | Highest | Refused | Warned | Aim |\n" + "|---" * 7 + "|"


def attempts(design, seeds):
    """A refusal gives no interval, so it is counted apart."""
    runs = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
        for seed in seeds:
            try:
                runs.append(design(np.random.default_rng(seed)))
            except gapdecomp.errors.IdentificationError:
                continue
    return runs


def simulate(name, design, options):
    seeds = [[options.seed, zlib.crc32(name.encode()), run] for run in range(options.runs)]
    parts = Parallel(n_jobs=options.jobs)(delayed(attempts)(design, seeds[i::4]) for i in range(4))
    runs = [run for part in parts for run in part]
    return pd.DataFrame([run.covered for run in runs]), np.array([run.warnings for run in runs])


def line(name, covered, warnings, runs):
    """A warning earns no pass."""
    rates = 100 * covered.mean()
    refused = 100 * (1 - len(covered) / runs)
    narrow = rates.min() < 92
    wide = rates.max() >= 99 and name not in designs.MAY_BE_WIDE
    faults = {"too narrow": narrow, "too wide": wide, "refused": refused >= 5}
    missed = ", ".join(fault for fault, found in faults.items() if found)
    cells = [
        name,
        f"{rates.iloc[0]:.1f}",
        f"{rates.min():.1f} ({rates.idxmin()})" if len(rates) > 1 else "",
        f"{rates.max():.1f} ({rates.idxmax()})" if len(rates) > 1 else "",
        f"{refused:.1f}",
        f"{100 * (warnings > 0).mean():.1f}",
        f"**{missed}**" if missed else "met",
    ]
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds celeba/ and coco/")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", nargs="*", default=[""], help="words in the designs' names")
    options = parser.parse_args()
    real = Real(options.data)
    print(HEADER)
    every = designs.EASY | designs.KNOWN | designs.FURTHER | designs.HELD_OUT | designs.POWER
    for name, make in every.items():
        if not any(word in name for word in options.only):
            continue
        covered, warned = simulate(name, make(real), options)
        if name in designs.POWER:
            print(f"\n{name}: found in {100 - 100 * covered.mean().item():.1f}% of runs")
        else:
            print(line(name, covered, warned, options.runs), flush=True)


if __name__ == "__main__":
    main()
