"""Whether estimated selection predicts how much of a gap goes when the settings are balanced.

In each scenario a probe is trained on some of Stanford 40's photos, and its gap on the others is
decomposed with the vectors as the only covariates. The settings are then balanced, the probe is
trained again, and its gap is measured over all the held-out photos.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from designs import FORMULA
from joblib import Parallel, delayed
from photos import Photos, standard
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

import gapdecomp

TRAINING, TEST, PROBES = 600, 3000, 8
HEADER = ["Settings", "Balanced", "SD of what goes", "Slope", "Net of error", "R²", "R² of the gap"]


@dataclass
class World:
    """Every image that could be drawn, with its weight within its group, before and after."""

    x: np.ndarray
    g: np.ndarray
    d: np.ndarray
    photo: np.ndarray
    unbalanced: np.ndarray
    balanced: np.ndarray

    def chances(self, weights, chosen):
        weights = weights * chosen
        return weights / np.bincount(self.g, weights)[self.g] / 2


def kinds(table, x, rng):
    """Four actions are one class, and each group has its own mix of them."""
    actions = rng.choice(table["action"].unique(), 4, replace=False)
    kind = table["action"].map({name: k for k, name in enumerate(actions)}).fillna(4).to_numpy(int)
    g = rng.integers(2, size=len(x))
    share = rng.uniform(0.1, 0.3, 2)
    mixes = rng.dirichlet(np.ones(4), 2)
    pooled = np.average(mixes, axis=0, weights=share * (1 - share))

    def weights(mixes):
        cells = np.c_[share[:, None] * mixes, 1 - share]
        return cells[g, kind] / pd.crosstab(g, kind).to_numpy()[g, kind]

    return World(x, g, kind < 4, np.arange(len(x)), weights(mixes), weights(np.array([pooled] * 2)))


def places(table, x, rng):
    """The class adds a mark to any photo. Men and women have it in opposite kinds of photo."""
    action = rng.choice(table["action"].unique())
    others = (table["action"] != action).to_numpy()
    mark = (x[~others].mean(axis=0) - x[others].mean(axis=0)) / 4
    x, g = x[others], table["g"].to_numpy()[others]
    place = standard(x @ (mark / np.linalg.norm(mark) + rng.normal(size=len(mark)) / 8), g)
    level = special.logit(rng.uniform(0.1, 0.3, 2))[g]
    chance = special.expit(level + rng.uniform(-0.8, 0.8) * (2 * g - 1) * place)
    even = pd.Series(chance).groupby(g).transform("mean").to_numpy()
    return World(
        np.vstack([x, x + mark]),
        np.r_[g, g],
        np.repeat([False, True], len(x)),
        np.tile(np.arange(len(x)), 2),
        np.r_[1 - chance, chance],
        np.r_[1 - even, even],
    )


def scenario(make, table, x, seed):
    rng = np.random.default_rng(seed)
    world = make(table, x, rng)
    held = (rng.random(world.photo.max() + 1) < 0.6)[world.photo]

    def probes(weights):
        """Whether each of several probes is right about each image."""
        right = []
        for _ in range(PROBES):
            at = rng.choice(len(held), TRAINING, p=world.chances(weights, ~held))
            probe = LogisticRegression(C=10, max_iter=1000).fit(world.x[at], world.d[at])
            right.append(probe.predict(world.x) == world.d)
        return np.array(right)

    def gap(right, weights):
        return np.mean(right @ (2 * world.chances(weights, held) * (2 * world.g - 1)))

    before, after = probes(world.unbalanced), probes(world.balanced)
    at = rng.choice(len(held), TEST, p=world.chances(world.unbalanced, held))
    data = pd.DataFrame({"g": world.g[at], "d": world.d[at], "correct": before[0, at]})
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        result = gapdecomp.decompose(FORMULA, data, covariates=world.x[at])
    first = gap(before[:1], world.unbalanced)
    return {
        **result.params[["total", "selection"]],
        "error": result.tidy()["std_error"].iloc[-1],
        "everywhere": first - gap(after, world.balanced),
        "in training only": first - gap(after, world.unbalanced),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder with stanford40/")
    parser.add_argument("--scenarios", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    table, x = Photos(options.data).stanford
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
    for number, make in enumerate((kinds, places)):
        runs = pd.DataFrame(
            Parallel(n_jobs=options.jobs)(
                delayed(scenario)(make, table, x, [number, run]) for run in range(options.scenarios)
            )
        )
        reliability = 1 - (runs["error"] ** 2).mean() / runs["selection"].var()
        for where in ("everywhere", "in training only"):
            fit = stats.linregress(runs["selection"], runs[where])
            rival = runs["total"].corr(runs[where]) ** 2
            print(
                f"| {make.__name__} | {where} | {100 * runs[where].std():.1f} | "
                f"{fit.slope:.2f} ± {1.96 * fit.stderr:.2f} | {fit.slope / reliability:.2f} | "
                f"{fit.rvalue**2:.2f} | {rival:.2f} |"
            )


if __name__ == "__main__":
    main()
