"""How often compare's 95% intervals cover the truth: python benchmarks/paired_coverage.py

Three classifiers see the same images, and tend to fail on the same ones. ``twin`` is as accurate
as ``first`` everywhere, so its true changes are zero; ``fixed`` differs in every term. The outcome
is a probit, so the package's linear outcome model is wrong.
"""

import argparse
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import gapdecomp

MODELS = {"first": 0.0, "twin": 0.0, "fixed": 1.0}
TERMS = ["total", "baseline", "prevalence", "effect", "selection"]
BY_GROUP = ["outcome 1", "outcome 0", "recall 1", "recall 0", "false_alarm 1", "false_alarm 0"]


@dataclass(frozen=True)
class Design:
    clusters: int = 0
    kept: float = 1.0  # the chance that a model has any one row
    weighted: bool = False
    rows: int = 3000
    apart: float = 0.2  # the share of the noise that is a model's own
    fix: float = 1.0


DESIGNS = {
    "same rows": Design(),
    "each has 75% of the rows": Design(kept=0.75),
    "200 clusters": Design(clusters=200),
    "200 clusters, 75% of the rows": Design(clusters=200, kept=0.75),
    "weights": Design(weighted=True),
    "400 rows, about 2 disagreements a group": Design(rows=400, apart=0.0002, fix=0.06),
    "1,000 rows, about 10 a group": Design(rows=1000, apart=0.002, fix=0.15),
    "1,000 rows, about 10 a group, 100 clusters": Design(
        clusters=100, rows=1000, apart=0.002, fix=0.15
    ),
}


def propensity(g, x):
    return special.expit(-0.7 + 0.5 * g + (0.8 * g - 0.3) * x)


def skill(fix, g, d, x):
    """The probit of a right answer."""
    usual = 1.1 + 0.1 * g + 0.2 * x - d * (0.5 + 0.4 * g - 0.3 * g * x)
    return usual + fix * (0.15 * g + d * (0.2 + 0.3 * g - 0.3 * x))


@cache
def truth(fix):
    """By Gauss-Hermite quadrature, independently of the package."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(80)
    means = []
    for g in (0, 1):
        x = nodes + 0.4 * g
        p = propensity(g, x)
        y0, y1 = (special.ndtr(skill(fix, g, d, x)) for d in (0, 1))
        means.append(np.array([p, y0, y1 - y0, p * y1, (1 - p) * y0]) @ mass / mass.sum())
    d, y0, tau, hits, passes = np.transpose(means)
    y = hits + passes
    parts = [y0[1] - y0[0], tau[0] * (d[1] - d[0]), d[1] * (tau[1] - tau[0])]
    rates = np.concatenate([y[::-1], (hits / d)[::-1], (1 - passes / (1 - d))[::-1]])
    return np.r_[y[1] - y[0], parts, y[1] - y[0] - sum(parts), rates]


def run(design, seed):
    """Whether each interval covers its truth, for the twin and for the fixed model."""
    rng = np.random.default_rng(seed)
    rows = design.rows
    units = design.clusters or rows
    unit = rng.integers(units, size=rows) if design.clusters else np.arange(rows)

    def noise():
        return np.sqrt(0.3) * rng.normal(size=units)[unit] + np.sqrt(0.7) * rng.normal(size=rows)

    g = rng.integers(2, size=units)[unit]
    x = noise() + 0.4 * g
    d = rng.binomial(1, propensity(g, x))
    images = pd.DataFrame({"id": range(rows), "g": g, "x": x, "d": d, "unit": unit})
    images["w"] = rng.uniform(0.3, 3, size=rows)
    difficulty = noise()
    results = {}
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        for name, fix in MODELS.items():
            error = np.sqrt(1 - design.apart) * difficulty + np.sqrt(design.apart) * noise()
            table = images.assign(y=(error < skill(fix * design.fix, g, d, x)).astype(int))
            results[name] = gapdecomp.decompose(
                "y ~ d | g",
                table[rng.random(rows) < design.kept],
                covariates=["x"],
                cluster="unit" if design.clusters else None,
                weights="w" if design.weighted else None,
            )
        change = gapdecomp.compare(results)
    found = pd.concat([change.tidy(), change.by_group().query("group != 'difference'")])
    covered = []
    for name in ("twin", "fixed"):
        own = found[found["model"] == name]
        target = truth(MODELS[name] * design.fix) - truth(MODELS["first"])
        covered.append((own["conf_low"] <= target) & (target <= own["conf_high"]))
    return np.array(covered)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="the designs whose names hold this text")
    given = parser.parse_args()
    print("True changes of 'fixed':", np.round(truth(1.0) - truth(0.0), 4))
    print(f"Coverage in {given.runs} runs, ±{196 * np.sqrt(0.95 * 0.05 / given.runs):.1f} points")
    print("| Design | True change | " + " | ".join([*TERMS, *BY_GROUP]) + " |")
    for i, (name, design) in enumerate(DESIGNS.items()):
        if given.only not in name:
            continue
        runs = Parallel(given.jobs)(delayed(run)(design, [i, seed]) for seed in range(given.runs))
        for change, shares in zip(("zero", "not zero"), 100 * np.mean(runs, axis=0), strict=True):
            cells = " | ".join(f"{share:.1f}" for share in shares)
            print(f"| {name} | {change} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
