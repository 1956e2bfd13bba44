"""Whether intervals hold, or warn, where the models are wrong or the data awkward."""

import argparse
import warnings
import zlib

import designs
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from real import Real

import gapdecomp

HEADER = "| Design | Covered | Lowest term | Warned | Lowest, unwarned | Aim |\n" + "|---" * 6 + "|"
FEWEST = 20  # unwarned runs for which a coverage is worth printing


def attempts(design, seeds):
    """A refusal gives no interval, so it is left out."""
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
    return pd.DataFrame([run.covered for run in runs]), np.array([run.warned for run in runs])


def lowest(covered):
    rates = 100 * covered.mean()
    return f"{rates.min():.1f} ({rates.idxmin()})" if len(rates) > 1 else f"{rates.min():.1f}"


def line(name, covered, warned, easy, runs):
    rates = 100 * covered.mean()
    holds = rates.min() >= 92 and rates.iloc[0] <= 98
    met = holds and warned.mean() < 0.1 if easy else holds or warned.mean() >= 0.9
    refused = f" ({runs - len(covered)} refused)" if len(covered) < runs else ""
    cells = [
        name + refused,
        f"{rates.iloc[0]:.1f}",
        lowest(covered) if len(rates) > 1 else "",
        f"{100 * warned.mean():.1f}",
        lowest(covered[~warned]) if (~warned).sum() >= FEWEST else "",
        ("covers" if holds else "warns") if met else "**missed**",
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
    for name, make in (designs.EASY | designs.KNOWN | designs.FURTHER | designs.POWER).items():
        if not any(word in name for word in options.only):
            continue
        covered, warned = simulate(name, make(real), options)
        if name in designs.POWER:
            print(f"\n{name}: found in {100 - 100 * covered.mean().item():.1f}% of runs")
        else:
            print(line(name, covered, warned, name in designs.EASY, options.runs), flush=True)


if __name__ == "__main__":
    main()
