"""Coverage where groups are guessed, and the size of tests where near places are alike.

python benchmarks/labels.py guessed [RUNS] [DESIGN ...]
python benchmarks/labels.py places [RUNS] [DESIGN ...]
python benchmarks/labels.py tiles    # the time for 100,000 tiles
python benchmarks/labels.py ppi      # with ppi-python installed; writes the tests' fixture
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import gapdecomp

FIXTURE = Path(__file__).parents[1] / "tests" / "reference" / "ppi_widths.csv"
COVARIATES = {"covariates": ["outdoors", "kitchen"]}
ROWS = 6000


def guess(df, rng, units=None):
    """Guesses wrong for 6% of hits and 25% of misses, and a tenth of the rows or units checked."""
    units = np.arange(len(df)) if units is None else units
    luck, drawn = rng.random((2, len(df)))[:, units]
    wrong = luck < np.where(df["correct"], 0.06, 0.25)
    df["guess"] = np.where((df["gender"] == "male") ^ wrong, "male", "female")
    df["checked"] = df["gender"].where(drawn < 0.1)
    return df


def cooking(seed, rows=ROWS, **options):
    df = gapdecomp.datasets.simulate_cooking(rows, rng=seed, **options)
    return guess(df, np.random.default_rng([seed, 1]))


def null(seed):
    """The groups are alike, though the class goes with the setting in both."""
    df, rng = gapdecomp.datasets.simulate_cooking(ROWS, rng=seed), np.random.default_rng([seed, 1])
    df["gender"] = rng.choice(["female", "male"], ROWS)
    df.attrs["truth"] = dict.fromkeys(df.attrs["truth"], 0.0)
    return guess(df, rng), COVARIATES


def unequal(seed):
    df = cooking(seed)
    chosen = gapdecomp.sample_to_check(df, ROWS // 10, by=["guess", "cooking", "correct"], rng=seed)
    df = df.assign(checked=chosen["gender"], chance=chosen["check_probability"])
    return df, COVARIATES | {"check_probability": "chance"}


def clustered(seed):
    """Each person has two pairs of near-duplicates, and is guessed and checked as a whole."""
    df = gapdecomp.datasets.simulate_cooking(2 * ROWS, rng=seed)
    df["person"] = df.groupby("gender", observed=True).cumcount() // 2 * 2 + (
        df["gender"] == "male"
    )
    df = df.loc[df.index.repeat(2)].drop(columns="id").reset_index(drop=True)
    df = guess(df, np.random.default_rng([seed, 1]), df["person"].to_numpy())
    return df, COVARIATES | {"cluster": "person"}


def features(seed):
    """The estimand is net of the mark, so the truth is the mean fit to the true groups."""
    df, vectors = gapdecomp.datasets.simulate_cooking(ROWS, rng=seed, vectors=True)
    true = gapdecomp.decompose("correct ~ cooking | gender", df, settings=vectors)
    df.attrs["truth"] = true.params.to_dict()
    return guess(df, np.random.default_rng([seed, 1])), {"settings": vectors}


GUESSED = {
    "plain": lambda seed: (cooking(seed, selection=False), {}),
    "selection": lambda seed: (cooking(seed), COVARIATES),
    "zero": null,
    "unequal": unequal,
    "clusters": clustered,
    "features": features,
    "100-checked": lambda seed: (cooking(seed, 1000, selection=False), {}),
}


def guessed(runs=400, *designs):
    for name in designs or GUESSED:
        tables = []
        for seed in range(1000, 1000 + int(runs)):
            df, options = GUESSED[name](seed)
            fit = gapdecomp.decompose("correct ~ cooking | guess", df, checked="checked", **options)
            table = fit.tidy().query("std_error > 0")
            tables.append(table.assign(truth=table["term"].map(df.attrs["truth"])))
        found = pd.concat(tables)
        truth = found.groupby("term")["truth"].transform("mean")
        found["covers"] = truth.between(found["conf_low"], found["conf_high"])
        found["error"] = found["estimate"] - truth
        report = found.groupby("term", sort=False).agg(
            covers=("covers", "mean"),
            bias=("error", "mean"),
            sd=("error", "std"),
            se=("std_error", "mean"),
        )
        print(f"{name}\n{report.T.round(3)}", flush=True)


def ppi(runs=200):
    """Its interval for the mean of the gap's moment, linearised at the true groups' means."""
    from ppi_py import ppi_mean_ci

    records = []
    for seed in range(int(runs)):
        df = cooking(seed)
        y, male, seen = df["correct"], df["gender"] == "male", df["checked"].notna().to_numpy()
        moments = (y - y[male].mean()) / male.mean(), (y[~male].mean() - y) / (1 - male.mean())
        true, guessed = (np.where(df[own] == "male", *moments) for own in ("gender", "guess"))
        low, high = ppi_mean_ci(true[seen], guessed[seen], guessed[~seen], alpha=0.05)
        fits = (
            gapdecomp.audit("correct | guess", df, checked="checked"),
            gapdecomp.decompose("correct ~ cooking | guess", df, checked="checked"),
        )
        records.append((seed, (high - low).item(), *(np.ptp(f.conf_int().iloc[0]) for f in fits)))
    widths = pd.DataFrame(records, columns=["seed", "ppi", "audit", "decompose"]).set_index("seed")
    print(widths.mean(), widths.le(widths["ppi"], axis=0).mean().rename("no wider"), sep="\n")
    widths["ppi"].head(30).to_csv(FIXTURE)


def field(points, reach, rng):
    """Nearly Gaussian, with the correlation exp(-distance² / 2 reach²)."""
    waves = rng.normal(size=(2, 100)) / reach
    return np.cos(points @ waves + rng.uniform(0, 2 * np.pi, 100)).sum(axis=1) / np.sqrt(50)


def city(seed, side=20, tiles=5, reach=0.1, gap=0.0, enclave=False):
    """Square tracts, whose share of some population and whose accuracy are unrelated fields."""
    rng = np.random.default_rng(seed)
    points = np.indices((side, side)).reshape(2, -1).T / side
    share, ease, common = (np.repeat(field(points, reach, rng), tiles) for _ in range(3))
    df = pd.DataFrame(np.repeat(points, tiles, axis=0), columns=["x", "y"])
    df["share"] = 1.0 * (df[["x", "y"]].max(axis=1) < 0.35) if enclave else special.ndtr(share)
    df["tract"] = np.arange(len(df)) // tiles
    df["playground"] = 1 * (rng.random(len(df)) < special.expit(common / 2 - 0.5))
    chance = special.expit(1 + 0.7 * ease) - gap * (df["share"] > df["share"].median())
    return df.assign(correct=1 * (rng.random(len(df)) < chance))


PLACES = {
    "20x20": {},
    "30x30": {"side": 30, "reach": 0.05},
    "long-range": {"reach": 0.2},
    "enclave": {"enclave": True},
    "20x20-gap": {"gap": 0.15},
    "30x30-gap": {"side": 30, "reach": 0.05, "gap": 0.15},
}


def places(runs=300, *designs):
    """The share of 5% tests that reject."""
    formula, at = "correct ~ playground | share", {"coordinates": ("x", "y")}
    for name in designs or PLACES:
        found = []
        for seed in range(int(runs)):
            df = city(seed, **PLACES[name])
            p = gapdecomp.decompose(formula, df, bins=2, **at).tidy().set_index("term")["p_value"]
            clustered = gapdecomp.audit("correct | share", df, bins=2, cluster="tract")
            p["clustered by tract"] = clustered.tidy()["p_value"][0]
            if name != "enclave":
                p["trend"] = gapdecomp.audit("correct | share", df, bins=4, **at).trend()[
                    "p_value"
                ][0]
            found.append(p.dropna() < 0.05)
        print(name, pd.DataFrame(found).mean().round(3).to_dict(), flush=True)


def tiles():
    df = city(0, side=317, tiles=1)
    df = df.assign(lon=(df["x"] + 359.5) % 360 - 180, lat=df["y"], wooded=df["tract"] % 7)
    df["said"] = np.where(df["correct"], df["playground"], 1 - df["playground"])
    at = {"coordinates": ("lon", "lat"), "bins": 4}
    calls = {
        "decompose": lambda: gapdecomp.decompose(
            "correct ~ playground | share", df, covariates="wooded", **at
        ),
        "explain": lambda: gapdecomp.explain(
            df, truth="playground", prediction="said", group="share", **at
        ),
    }
    for name, call in calls.items():
        start = time.process_time()
        str(call())
        print(f"{name}: {len(df):,} tiles in {time.process_time() - start:.1f} s of CPU")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    {"guessed": guessed, "places": places, "tiles": tiles, "ppi": ppi}[sys.argv[1]](*sys.argv[2:])
