"""How often the default's 95% intervals cover the truth: python benchmarks/interval_coverage.py"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

import gapdecomp

TERMS = ["total", "baseline", "prevalence", "effect", "selection"]


@dataclass(frozen=True)
class Design:
    """X ~ N(0.4 G, 1); its slopes in the propensity and in the effect differ by group."""

    n: int = 2000
    intercept: float = -0.6
    binary: bool = False
    three: bool = False
    weighted: bool = False
    clusters: int = 0
    noise: int = 0
    conditional: bool = False

    def means(self, g, x, q):
        """The propensity, and the mean outcome without and with the treatment."""
        propensity = special.expit(self.intercept + 0.6 * g + (1.2 * g - 0.4) * x + 0.4 * q)
        untreated = 0.3 * g + 0.8 * x + 0.3 * q
        effect = 1 + 0.3 * g + (0.2 + 0.8 * g) * x + 0.4 * q
        if not self.binary:
            return propensity, untreated, untreated + effect
        return (
            propensity,
            np.ones_like(x) if self.three else special.expit(1.5 + untreated),
            special.expit(1.5 + untreated - effect),
        )

    def truth(self):
        """By Gauss-Hermite quadrature, independently of the package."""
        nodes, mass = np.polynomial.hermite_e.hermegauss(80)
        cells = np.empty((2, 2, 4))  # by group and Q: means of D, Y(0), the effect, and Y
        for g in (0, 1):
            for q in (0, 1):
                p, y0, y1 = self.means(g, nodes + 0.4 * g, q)
                cells[g, q] = np.array([p, y0, y1 - y0, y0 + p * (y1 - y0)]) @ mass / mass.sum()
        shares = np.array([[0.65, 0.35], [0.35, 0.65]])
        d, y0, tau, y = np.einsum("gq,gqk->kg", shares, cells)
        parts = {
            "baseline": y0[1] - y0[0],
            "prevalence": tau[0] * (d[1] - d[0]),
            "effect": d[1] * (tau[1] - tau[0]),
        }
        if self.conditional:
            treated, _, effects, _ = np.moveaxis(cells, -1, 0)
            # The indices are the groups that give the effect, the prevalence and Q's distribution.
            theta = np.einsum("aq,bq,cq->abc", effects, treated, shares)
            parts["prevalence"] = theta[0, 1, 0] - theta[0, 0, 0]
            parts["effect"] = theta[1, 1, 1] - theta[0, 1, 1]
            parts["distribution"] = theta[0, 1, 1] - theta[0, 1, 0]
        return pd.Series(
            {"total": y[1] - y[0], **parts, "selection": y[1] - y[0] - sum(parts.values())}
        )

    def draw(self, rng):
        n = self.n * (2 if self.weighted else 1)
        unit = np.arange(n) % (self.clusters or n)

        def correlated():  # a standard normal, half of whose variance is the cluster's
            return (rng.normal(size=n)[unit] + rng.normal(size=n)) / np.sqrt(2)

        g = rng.integers(2, size=n)[unit]
        x = correlated() + 0.4 * g
        q = rng.binomial(1, 0.35 + 0.3 * g)
        p, y0, y1 = self.means(g, x, q)
        d = rng.binomial(1, p)
        mean = np.where(d, y1, y0)
        y = rng.binomial(1, mean) if self.binary else mean + correlated()
        chance = np.where(x > 0.5, 0.2, 0.8) if self.weighted else np.ones(n)
        df = pd.DataFrame({"y": y, "d": d, "g": g, "x": x, "q": q, "unit": unit, "w": 1 / chance})
        return df[rng.random(n) < chance]

    def covered(self, seed, bootstrap):
        rng = np.random.default_rng(seed)
        df = self.draw(rng)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
            try:
                result = gapdecomp.decompose(
                    "y ~ d | g",
                    df,
                    annotations=["x", "q", rng.normal(size=(len(df), self.noise))],
                    untreated_outcome=1 if self.three else None,
                    conditional_on="q" if self.conditional else None,
                    weights="w" if self.weighted else None,
                    cluster="unit" if self.clusters else None,
                    bootstrap=bootstrap,
                    rng=rng,
                )
            except gapdecomp.errors.IdentificationError:
                return None
        low, high = result.conf_int().to_numpy().T
        truth = self.truth()[result.params.index]
        return (low <= truth) & (truth <= high)


MAIN = {
    "group-specific slopes": Design(),
    "binary outcome": Design(binary=True),
    "three components": Design(binary=True, three=True),
    "survey weights": Design(weighted=True),
    "200 clusters": Design(clusters=200),
}
FURTHER = {
    "50 noise covariates": Design(noise=50),
    "conditional, weighted": Design(conditional=True, weighted=True),
    "thin: about 35 treated in one group, binary": Design(binary=True, intercept=-3.6),
    "thin: about 10 treated in one group, binary": Design(binary=True, intercept=-4.9),
    "thin: about 10 treated in one group": Design(intercept=-4.9),
    "thin: 12 clusters": Design(clusters=12),
}


def report(designs, runs, bootstrap):
    kind = f"refitting bootstrap, {bootstrap} draws" if bootstrap else "analytic"
    print(f"\n| Design ({kind}) | Runs | {' | '.join(TERMS)} |\n|{'---|' * 7}")
    for number, (name, design) in enumerate(designs.items()):
        hits = Parallel(n_jobs=-1)(
            delayed(design.covered)([number, run], bootstrap) for run in range(runs)
        )
        hits = pd.DataFrame([hit for hit in hits if hit is not None])
        cells = [f"{100 * hits[term].mean():.1f}" if term in hits else "" for term in TERMS]
        print(f"| {name} | {len(hits):,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--bootstrap-runs", type=int, default=500)
    arguments = parser.parse_args()
    report(MAIN | FURTHER, arguments.runs, 0)
    if arguments.bootstrap_runs:
        report(MAIN, arguments.bootstrap_runs, 500)
