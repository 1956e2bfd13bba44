"""How often each component's 95% interval holds the truth, with CLIP's vectors as covariates."""

import argparse
import warnings
import zlib

import numpy as np
import pandas as pd
from designs import DESIGNS, FORMULA
from joblib import Parallel, delayed
from photos import Photos

import gapdecomp

COMPONENTS = ["baseline", "prevalence", "effect", "selection"]
HEADER = ["Design", "True selection", "Mean estimate", "Its spread", "Mean error", *COMPONENTS]


def fits(draw, seeds, bootstrap):
    tables = []
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        for seed in seeds:
            data, options = draw(np.random.default_rng(seed))
            tables.append(gapdecomp.decompose(FORMULA, data, bootstrap=bootstrap, **options).tidy())
    return pd.concat(tables)


def line(name, truth, runs):
    """Estimates are in points."""
    true = runs["term"].map(truth)
    covered = ((runs["conf_low"] <= true) & (true <= runs["conf_high"])).groupby(runs["term"])
    own = 100 * runs.loc[runs["term"] == "selection", ["estimate", "std_error"]]
    points = 100 * truth["selection"], own["estimate"].mean()
    points += own["estimate"].std(), own["std_error"].mean()
    cells = [name, *(f"{value:.2f}" for value in points)]
    for rate in 100 * covered.mean().reindex(COMPONENTS):
        text = "" if np.isnan(rate) else f"{rate:.1f}"
        cells.append(f"**{text}**" if rate < 92 or rate > 98 else text)
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder with celeba/ and stanford40/")
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--bootstrap", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", nargs="*", default=[""], help="words in the designs' names")
    options = parser.parse_args()
    photos = Photos(options.data)
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for name, design in DESIGNS.items():
        if any(word in name for word in options.only):
            truth, draw = design(photos)
            seeds = [[options.seed, zlib.crc32(name.encode()), run] for run in range(options.runs)]
            parts = Parallel(n_jobs=options.jobs)(
                delayed(fits)(draw, seeds[part :: options.jobs], options.bootstrap)
                for part in range(options.jobs)
            )
            print(line(name, truth, pd.concat(parts, ignore_index=True)), flush=True)


if __name__ == "__main__":
    main()
