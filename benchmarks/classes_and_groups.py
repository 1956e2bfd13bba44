"""Many classes and many groups.

python benchmarks/classes_and_groups.py coverage | speed | real
"""

import argparse
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, row, timed
from joblib import Parallel, delayed

import gapdecomp

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from many import World

TERMS = ["total", "prevalence", "effect", "selection"]


@dataclass(frozen=True)
class Design:
    world: World
    rows: int
    people: int | None = None
    options: dict = field(default_factory=dict)

    def run(self, seed):
        """By term: whether the intervals hold and, for groups, whether the joint test rejects."""
        warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
        df = self.world.draw(self.rows, seed, self.people)
        options = {"covariates": "place + z", "rng": seed, **self.options}
        if self.people:
            options["cluster"] = "person"
        result = gapdecomp.decompose_groups("y ~ C(k) | g", df, reference="g00", **options)
        table = result.tidy()
        truth = np.concatenate([self.world.truth(int(group[1:])) for group in result]).round(12)
        holds = (table["conf_low"] <= truth) & (truth <= table["conf_high"])
        rejects = result.tests.set_index("term")["p_value"] < 0.05
        return np.array([holds.groupby(table["term"]).all()[TERMS], rejects[TERMS]])


def accurate(world):
    """The same world, with a classifier that is right 90 to 98% of the time."""
    world.accuracy = 0.9 + 0.08 * (world.accuracy - 0.25) / 0.6
    return world


DESIGNS = {
    "3 classes, 3,000 rows": Design(World(3), 3000),
    "10 classes, 5,000 rows": Design(World(10), 5000),
    "10 classes, weights, 1,000 clusters": Design(World(10), 5000, 1000, {"weights": "w"}),
    "10 classes, no selection": Design(World(10, selection=0), 5000),
    "50 classes, 10,000 rows": Design(World(50), 10_000),
    "3 classes, 200 perturbed draws": Design(
        World(3), 3000, options={"bootstrap": 200, "refit": False, "interval": "normal"}
    ),
    "7 groups, 7,000 rows": Design(World(3, 7), 7000),
    "7 groups, 1,400 clusters": Design(World(3, 7), 7000, 1400),
    "7 groups that are alike": Design(World(3, 7, alike=True), 7000),
    "7 groups of 200, accuracy 94%": Design(accurate(World(3, 7)), 1400),
    "20 groups of 100, accuracy 94%": Design(
        accurate(World(2, 20, selection=0)), 2000, options={"covariates": None}
    ),
    "20 groups of 100 that are alike, accuracy 94%": Design(
        accurate(World(2, 20, alike=True)), 2000, options={"covariates": None}
    ),
}


def coverage(arguments):
    print(f"| Design | {' | '.join(TERMS)} |", "|---" * 5 + "|", sep="\n")
    for name, design in DESIGNS.items():
        if arguments.only not in name:
            continue
        runs = Parallel(arguments.jobs)(map(delayed(design.run), range(arguments.runs)))
        holds, rejects = 100 * np.mean(runs, axis=0)
        print(f"| {name} | {' | '.join(f'{share:.1f}' for share in holds)} |", flush=True)
        if "alike" in name:
            print(f"| their joint tests reject | {' | '.join(f'{s:.1f}' for s in rejects)} |")


def speed(_):
    print(machine())
    noise = np.random.default_rng(1).normal(size=(100_000, 8))
    jobs = {
        "100 classes": (gapdecomp.decompose, "y ~ k | g", World(100)),
        "14 groups": (gapdecomp.decompose_groups, "y ~ d | g", World(3, 14)),
        "14 groups, 100 classes": (gapdecomp.decompose_groups, "y ~ k | g", World(100, 14)),
    }
    for name, (fit, formula, world) in jobs.items():
        df = world.draw(len(noise))
        seconds, _ = timed(
            lambda f=fit, a=formula, d=df: str(f(a, d, annotations=["place", noise])), 1
        )
        print(row(f"{name}, 100,000 x 10", f"{seconds:.1f} s", "30 s", seconds < 30))


def real(arguments):
    faces = gapdecomp.read_table(arguments.data / "fairface" / "clip.csv.gz")
    faces["correct"] = faces["pred_race_gender"].str.rpartition("_")[2] == faces["gender"]
    print(gapdecomp.decompose_groups("correct ~ C(gender) | race * age", faces), end="\n\n")
    print(gapdecomp.decompose_groups("correct ~ age | race", faces), end="\n\n")

    homes = gapdecomp.read_table(arguments.data / "dollar_street" / "clip_scores.csv.gz")
    homes = homes[~homes["topics"].str.contains(",")].copy()  # the photos with one topic
    homes["quartile"] = pd.qcut(
        homes["income"], 4, labels=["poorest", "second", "third", "richest"]
    )
    homes["household"] = homes["country.id"].astype(str) + homes["income"].astype(str)
    formula = "CLIP score ~ topics | quartile"
    print(gapdecomp.decompose_groups(formula, homes, reference="richest", cluster="household"))


if __name__ == "__main__":
    studies = {"coverage": coverage, "speed": speed, "real": real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", default="", help="the designs whose names hold this text")
    parser.add_argument("--data", type=Path, help="the folder of predictions, for the real runs")
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    options = parser.parse_args()
    studies[options.study](options)
