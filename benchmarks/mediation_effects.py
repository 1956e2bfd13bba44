"""How often the intervals of natural effects cover a known truth.

python benchmarks/mediation_effects.py --runs 1000
python benchmarks/mediation_effects.py --runs 500 --bootstrap 400 --only "^Inter|^Both$"
"""

import argparse
import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special, stats

import gapdecomp

CLUSTERS = 100
SHARED = 0.3  # the share of each error's variance that is its cluster's


@dataclass(frozen=True)
class World:
    """m = a x + 0.5 c + error, and y's predictor is -0.3 + 0.4 x + (b + product x) m + 0.5 c."""

    n: int = 500
    a: float = 0.6
    b: float = 0.6
    product: float = 0.4
    link: str = "logit"
    binary_mediator: bool = False
    second_mediator: bool = False
    continuous_x: bool = False
    weighted: bool = False
    clustered: bool = False
    share: float = 0.5
    noise_at_1: float = 1.0
    spread_at_1: float = 1.0
    skewed: bool = False
    default: bool = False  # fit without interaction=True, for the pure direct effect

    def mediator(self, x, c, normal):
        """From a standard normal error."""
        centre = self.a * x + 0.5 * c
        if self.binary_mediator:
            return 1.0 * (special.ndtr(normal) < special.expit(centre))
        error = -special.log_ndtr(-normal) - 1 if self.skewed else normal
        return centre + error * (1 + (self.spread_at_1 - 1) * x)

    def mean(self, x, source, c, first, second):
        """Of y at ``x``, with the mediators as at ``source``, given their errors."""
        m = self.mediator(source, c, first)
        linear = -0.3 + 0.4 * x + (self.b + self.product * x) * m + 0.5 * c
        if self.second_mediator:
            linear = linear + 0.4 * other(source, first, second)
        return special.expit(linear) if self.link == "logit" else linear

    def truth(self):
        """By averaging the potential outcomes over 262,144 quasi-random people."""
        c, first, second = special.ndtri(stats.qmc.Sobol(3, bits=52, seed=0).random_base2(18)).T
        y = {(x, s): self.mean(x, s, c, first, second).mean() for x in (0, 1) for s in (0, 1)}
        out = {"total": y[1, 1] - y[0, 0]}
        for level, name in enumerate(("pure", "total")):
            out[f"direct_{name}"] = y[1, level] - y[0, level]
            out[f"indirect_{name}"] = y[level, 1] - y[level, 0]
        for part in ("direct", "indirect"):
            out[part] = (out[f"{part}_pure"] + out[f"{part}_total"]) / 2
        if self.default:
            out = {
                "direct": out["direct_pure"],
                "indirect": out["indirect_total"],
                "total": out["total"],
            }
        return pd.Series({**out, "proportion_mediated": out["indirect"] / out["total"]})

    def sample(self, rng):
        sizes = rng.gamma(4, size=CLUSTERS)
        person = rng.choice(CLUSTERS, self.n, p=sizes / sizes.sum())
        normal = rng.normal(size=(5, self.n))
        if self.clustered:
            theirs = rng.normal(size=(5, CLUSTERS))[:, person]
            normal = np.sqrt(1 - SHARED) * normal + np.sqrt(SHARED) * theirs
            normal[0] = theirs[0]  # x is a trait of the person
        cause, c, first, second, last = normal
        weights = np.ones(self.n)
        if self.weighted:  # high values of c are oversampled
            weights = np.exp(-0.5 * (c := c + 0.5))
        x = 0.3 * c + cause
        if not self.continuous_x:
            x = 1.0 * (x > special.ndtri(1 - self.share) * np.hypot(0.3, 1))
        mean = self.mean(x, x, c, first, second)
        if self.link == "logit":
            y = 1.0 * (special.ndtr(last) < mean)
        else:
            y = mean + last * (1 + (self.noise_at_1 - 1) * x)
        mediators = {"m": self.mediator(x, c, first), "m2": other(x, first, second)}
        return pd.DataFrame({"x": x, "c": c, "y": y, "w": weights, "person": person, **mediators})

    def fit(self, run, **options):
        rng = np.random.default_rng([run, self.n])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
            return gapdecomp.mediate(
                "y ~ x",
                self.sample(rng),
                mediator=["m", "m2"] if self.second_mediator else "m",
                covariates="c",
                link="identity" if self.default else self.link,
                interaction=None if self.default or self.link == "logit" else True,
                x_values=(0, 1) if self.continuous_x else None,
                weights="w" if self.weighted else None,
                cluster="person" if self.clustered else None,
                rng=rng,
                **options,
            )


def other(x, first, second):
    """A second mediator, whose error is correlated with the first's."""
    return 0.3 * x + 0.6 * first + 0.8 * second


LINEAR = World(link="identity")
DEFAULT = replace(LINEAR, default=True)
WORLDS = {
    "Default": DEFAULT,
    "Default, no interaction": replace(DEFAULT, product=0),
    "Default, 60 rows": replace(DEFAULT, n=60),
    "Default, 3% at x = 1 with thrice the noise": replace(DEFAULT, share=0.03, noise_at_1=3),
    "Default, weights": replace(DEFAULT, weighted=True),
    "Default, 100 clusters": replace(DEFAULT, clustered=True),
    "Default, 8% of 100 clusters at x = 1": replace(DEFAULT, clustered=True, share=0.08),
    "Default, binary mediator and outcome": World(default=True, binary_mediator=True, a=1.2),
    "Interaction": LINEAR,
    "Interaction, zero indirect (a = 0)": replace(LINEAR, a=0),
    "Logit": World(product=0),
    "Logit, zero indirect (b = 0)": World(b=0, product=0),
    "Both": World(),
    "Both, zero indirect (a = 0)": World(a=0),
    "Both, zero indirect (a = b = 0)": World(a=0, b=0, product=0),
    "Both, 200 rows": World(n=200),
    "Both, binary mediator": World(binary_mediator=True, a=1.2),
    "Both, two mediators": World(second_mediator=True),
    "Both, continuous x": World(continuous_x=True),
    "Both, weights": World(weighted=True),
    "Both, 100 clusters": World(clustered=True),
    "Both, skewed mediator": World(skewed=True),
    "Both, mediator's spread doubles with x": World(spread_at_1=2, n=2000),
}


def covered(world, truth, draws, run):
    try:
        ends = world.fit(run, bootstrap=draws).conf_int().loc[truth.index]
    except gapdecomp.errors.IdentificationError:
        return {"refused": True}
    return {**(ends["conf_low"] <= truth) & (truth <= ends["conf_high"]), "refused": False}


def coverage(world, options):
    truth = world.truth()
    runs = (delayed(covered)(world, truth, options.bootstrap, run) for run in range(options.runs))
    rates = 100 * pd.DataFrame(Parallel(options.jobs)(runs)).astype(float).mean()
    versions = rates.filter(regex="_(pure|total)$")
    return {
        **rates[["direct", "indirect", "total"]].map("{:.1f}".format),
        "pure and total versions": f"{versions.min():.1f} to {versions.max():.1f}"
        if len(versions)
        else "",
        "proportion": f"{rates['proportion_mediated']:.1f}",
        "refused": f"{rates['refused']:.1f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--bootstrap", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="A pattern that the designs' names must match.")
    options = parser.parse_args()
    for position, name in enumerate(name for name in WORLDS if re.search(options.only, name)):
        row = {"Design": name, **coverage(WORLDS[name], options)}
        if position == 0:
            print(f"| {' | '.join(row)} |\n|{'---|' * len(row)}")
        print(f"| {' | '.join(row.values())} |", flush=True)


if __name__ == "__main__":
    main()
