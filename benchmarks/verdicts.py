"""How often explain's verdicts are wrong: python benchmarks/verdicts.py STUDY"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from harness import row
from scipy import special

import gapdecomp
from gapdecomp.explanation import measures
from gapdecomp.results.groups import Parts


def explain(df, **options):
    """No verdict rests on the decomposition, which would take most of the time."""
    with mock.patch.object(measures, "_decomposed", return_value=Parts(("model",), {})):
        return gapdecomp.explain(df, **{"truth": "y", "group": "g"} | options)


def scored(rng, sizes, prevalence=0.3, skill=3.0, photos=1, labels=("",)):
    """A model that treats every group alike. With ``photos`` of a person, errors go together."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    person = np.repeat(np.arange(len(g)), rng.geometric(1 / photos, len(g)))
    df = pd.DataFrame({"g": g[person], "person": person, "w": rng.lognormal(0, 0.8, len(person))})
    for label in labels:
        y = (rng.random(len(g)) < prevalence)[person]
        signal = skill * (y - 0.5) + rng.normal(size=len(g))[person] * 0.8
        old, new = special.expit(signal + 0.6 * rng.normal(size=(2, len(person))))
        df = df.assign(**{f"y{label}": y * 1, f"s{label}": old, f"new{label}": new})
    return df


def classes(rng, sizes, count, accuracy=0.8):
    """Class k is 1 / k as common as the first, and is mistaken for one of the next three."""
    g = np.repeat(np.arange(len(sizes)), sizes)
    shares = 1 / np.arange(1, count + 1)
    y = rng.choice(count, len(g), p=shares / shares.sum())
    wrong = (y + rng.integers(1, 4, len(g))) % count
    return pd.DataFrame({"g": g, "y": y, "p": np.where(rng.random(len(g)) < accuracy, y, wrong)})


def silent(rng):
    df = scored(rng, [400] * 5)
    return df.assign(s=df["s"].mask(rng.random(len(df)) < 0.03))


def quantities(rng):
    g = np.repeat(np.arange(6), [15, 30, 60, 120, 500, 2000])
    y = rng.uniform(0, 80, len(g))
    return pd.DataFrame({"g": g, "y": y, "p": y + rng.laplace(1, 4, len(g))})


S, P, PEOPLE = {"score": "s"}, {"prediction": "p"}, {"score": "s", "cluster": "person"}
NOISE = {
    "2 groups of 1,000": (partial(scored, sizes=[1000] * 2), S),
    "20 groups of 100": (partial(scored, sizes=[100] * 20), S),
    "8 groups of 40 to 2,560; the class is 5%": (
        partial(scored, sizes=[40, *40 * 2 ** np.arange(7)], prevalence=0.05),
        S,
    ),
    "4 groups of 500; 20 classes, the rarest 1.4%": (
        partial(classes, sizes=[500] * 4, count=20),
        P,
    ),
    "4 groups of 100 people, 5 photos each": (partial(scored, sizes=[100] * 4, photos=5), PEOPLE),
    "3 groups of 15 people, 20 photos each": (partial(scored, sizes=[15] * 3, photos=20), PEOPLE),
    "4 groups of 500, lognormal weights": (partial(scored, sizes=[500] * 4), S | {"weights": "w"}),
    "5 groups of 400; 3% get no answer": (silent, S),
    "6 labels of 5%; 2 groups of 500 people, 3 photos each": (
        partial(scored, sizes=[500] * 2, prevalence=0.05, photos=3, labels="abcdef"),
        PEOPLE | {"truth": "y{}", "score": "s{}"},
    ),
    "Regression; 6 groups of 15 to 2,000": (quantities, P | {"task": "regression"}),
}


def share(name, runs, wrong):
    found = np.mean([wrong(np.random.default_rng(seed)) for seed in range(runs)])
    print(row(name, f"{found:.1%} of {runs:,} runs", "5%", found <= 0.05), flush=True)


def noise(arguments):
    """How often a gap is claimed, with so small a margin that any interval off zero counts."""
    for name, (make, options) in NOISE.items():

        def wrong(rng, make=make, options=options):
            return explain(make(rng), margin=1e-9, **options).status == "gap"

        share(name, arguments.runs, wrong)


def coverage(arguments):
    """How often any simultaneous interval of a recall misses, with few images of each class."""
    for groups, count, size, recalls in ((20, 2, 50, (0.85, 0.99)), (2, 50, 12, (0.3, 0.95))):

        def wrong(rng, shape=(groups, count), size=size, recalls=recalls):
            recall = rng.uniform(*recalls, shape)
            g, k = np.indices(shape).reshape(2, -1).repeat(size, axis=1)
            said = np.where(rng.random(len(g)) < recall[g, k], k, (k + 1) % shape[1])
            df = pd.DataFrame({"g": g, "y": k + 2, "p": said + 2})
            gaps = explain(df, task="classes", **P).gaps().query("rate == 'recall'")
            one, other = (
                recall[gaps[side], gaps["class"].astype(int) - 2] for side in ("group", "versus")
            )
            return ((one - other < gaps["conf_low"]) | (one - other > gaps["conf_high"])).any()

        share(f"{groups} groups, {count} classes, {size} images of each", arguments.runs, wrong)


def gate(arguments):
    """How often a model that is retrained, and no worse, fails a gate that allows no drop."""
    both = {"score": ["s", "new"]}

    def periods(rng):
        return pd.concat(scored(rng, [500] * 3).assign(year=year) for year in (1, 2))

    designs = {
        "2 groups of 1,000": (partial(scored, sizes=[1000] * 2), both),
        "10 groups of 100": (partial(scored, sizes=[100] * 10), both),
        "4 groups of 100 people": (partial(scored, sizes=[100] * 4, photos=5), PEOPLE | both),
        "2 periods of other images": (periods, S | {"model_column": "year"}),
    }
    for name, (make, options) in designs.items():

        def wrong(rng, make=make, options=options):
            return explain(make(rng), **options).gate(max_drop=0).status == "failed"

        share(name, arguments.runs, wrong)


def margin(arguments):
    """How often equivalence is claimed where recall, the only rate, differs by just the margin."""
    for size, recall in ((10_000, 0.8), (2000, 0.97), (400, 1.0)):

        def wrong(rng, size=size, recall=recall):
            g = np.arange(2 * size) % 2
            df = pd.DataFrame({"g": g, "y": 1, "p": rng.random(len(g)) < recall - 0.02 * g})
            return explain(df, **P).status == "equivalent"

        share(f"2 groups of {size:,}; recall {recall:.0%}", arguments.runs, wrong)


def auc(arguments):
    """Patients are drawn from the X-rays with replacement, so the whole file's AUC is the truth."""
    df = pd.read_csv(arguments.data / "predictions/nih_chexnet.csv.gz").drop(columns="id")
    findings = [name.removeprefix("score_") for name in df if name.startswith("score_")]
    members = list(df.groupby("patient").indices.values())

    def aucs(table, **options):
        why = explain(table, truth=findings, score="score_{}", group="sex", **options)
        return why.rates().query("rate == 'auc'").set_index(["class", "group"])

    truth, covered = aucs(df)["estimate"], {"patient": [], None: []}
    for seed in range(arguments.runs):
        drawn = [members[k] for k in np.random.default_rng(seed).choice(len(members), len(members))]
        table = df.iloc[np.concatenate(drawn)]
        table = table.assign(patient=np.repeat(np.arange(len(drawn)), list(map(len, drawn))))
        for cluster, runs in covered.items():
            found = aucs(table, cluster=cluster)
            runs.append(truth.between(found["conf_low"], found["conf_high"]))
    for cluster, runs in covered.items():
        each = pd.concat(runs, axis=1).mean(axis=1)
        print(
            row(f"cluster={cluster}", f"{each.mean():.1%}; least {each.min():.1%} {each.idxmin()}")
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (noise, coverage, gate, margin, auc)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--data", type=Path, help="the folder of real data, for auc")
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    given = parser.parse_args()
    studies[given.study](given)
