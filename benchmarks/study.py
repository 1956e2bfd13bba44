"""``study``: its speed, its verdicts under other splits, its coverage, and its false alarms.

python benchmarks/study.py speed --jobs 2
python benchmarks/study.py coverage --runs 200 [WORLD ...]
python benchmarks/study.py null --runs 200
"""

import argparse
import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from harness import machine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gapdecomp
from gapdecomp.embed import Embeddings

NAMES = list(gapdecomp.Construct.shipped())
# Each construct's prevalence, and its second feature's share, among women and among men.
NEITHER = (0.12, 0.12), (0.3, 0.3)
PREVALENCE = (0.2, 0.05), (0.3, 0.3)
SELECTION = (0.15, 0.15), (0.08, 0.5)
BOTH = (0.25, 0.1), (0.15, 0.5)


@dataclass(frozen=True)
class World:
    """A construct, its first feature and its second each lie along an axis, as gender does."""

    causes: tuple
    rows: int = 2000
    widths: tuple = (64,)
    strength: tuple = (1.0, 3.0, 3.0)
    per_cluster: int = 1
    size: int | None = 160

    def draw(self, rng):
        rng = np.random.default_rng(rng)
        person = np.arange(self.rows) // self.per_cluster
        male = rng.integers(2, size=self.rows)[person]
        df = pd.DataFrame({"id": range(self.rows), "person": person, "caption": "someone"})
        df["gender"] = np.where(male, "male", "female")
        signal = [3.0 * male]
        for name, (prevalence, second) in zip(NAMES, self.causes, strict=False):
            having = rng.random(self.rows) < np.take(prevalence, male)
            kind = (rng.random(self.rows)[person] < np.take(second, male)) * 1
            words = [own.keywords[0] for own in gapdecomp.Construct.load(name).features]
            df["caption"] += np.where(having, ", " + np.take(words, kind).astype(object), "")
            df[name], df[f"{name}_kind"] = having * 1, pd.Series(np.take(words, kind)).where(having)
            marks = having, having & (kind == 0), having & (kind == 1)
            signal += [size * mark for size, mark in zip(self.strength, marks, strict=True)]
        models = {}
        for width in self.widths:
            x, shared = rng.standard_normal((2, self.rows, width), np.float32)
            x = (x + shared[person]) / np.float32(np.sqrt(2))
            x[:, : len(signal)] += np.transpose(signal)
            if width > 64:  # as in real vectors, the variance lies mostly along a few axes
                x[:, 64:] *= 8 / np.arange(64, width)
                x = x @ np.linalg.qr(np.random.default_rng(width).normal(size=(width,) * 2))[0]
            models[f"{width} wide"] = Embeddings(df["id"], x.astype(np.float32))
        return df, models

    def study(self, df, models, **options):
        options |= {"cluster": "person" if self.per_cluster > 1 else None, "size": self.size}
        names = NAMES[: len(self.causes)]
        return gapdecomp.study(names, df, models, group="gender", captions="caption", **options)


WORLDS = {
    "ordinary": World((BOTH,)),
    "half of the images train": World((NEITHER,), rows=1500, size=300),
    "more dimensions than images": World((BOTH,), widths=(256,)),
    "clusters of five": World((BOTH,), rows=3000, per_cluster=5),
}


def truth(world, draws=500):
    """From scikit-learn's probes on fresh training sets, and ``decompose`` on a large test set."""
    name, large = NAMES[0], replace(world, rows=100_000, per_cluster=1)
    (pool, models), (test, others) = large.draw(10**6), large.draw(10**6 + 1)
    (train,), (unseen,) = ([own.vectors for own in m.values()] for m in (models, others))
    pool = pool[["id", "gender", name, f"{name}_kind"]]
    sets = gapdecomp.training_sets(
        f"{name} | gender", pool, features=f"{name}_kind", size=world.size
    )
    found = {}
    for design in sets:
        slopes, cuts = [], []
        for seed in range(draws):
            drawn = sets.draw(design, seed)
            probe = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-6, max_iter=1000))
            scaler, logit = probe.fit(train[drawn["id"]], drawn[name])
            slopes.append(logit.coef_[0] / scaler.scale_)
            cuts.append(slopes[-1] @ scaler.mean_ - logit.intercept_[0])
        slopes = np.array(slopes, np.float32).T
        said = np.concatenate([(x @ slopes > cuts).mean(axis=1) for x in np.split(unseen, 20)])
        test["correct"] = np.where(test[name], said, 1 - said)
        fit = gapdecomp.decompose(f"correct ~ {name} | gender", test, settings=f"{name}_kind")
        split = fit.by_setting().set_index("term")["estimate"]
        found[f"gap, {design}"] = split["total"]
        if design == "random":
            found |= dict(fit.params) | dict(split[["composition", "within"]])
        else:
            found[f"change, {design}"] = split["total"] - found["gap, random"]
    return pd.Series(found, name="truth")


def intervals(result):
    columns = ["term", "estimate", "conf_low", "conf_high"]
    sets = result.training()
    parts = [
        result.tidy()[columns],
        sets.assign(set="gap, " + sets["set"])[["set", "recall_gap", *columns[2:]]],
        sets.assign(set="change, " + sets["set"])[["set", "change", "change_low", "change_high"]],
    ]
    return pd.concat([part.set_axis(columns, axis=1) for part in parts])


def coverage(options):
    for name in options.worlds or WORLDS:
        world = WORLDS[name]
        runs = [world.study(*world.draw(run), splits=options.splits) for run in range(options.runs)]
        table = pd.concat([intervals(own) for own in runs if len(own.tidy())])
        table = table.join(truth(world), on="term", how="inner")
        table["covered"] = table["truth"].between(table["conf_low"], table["conf_high"])
        table["error"] = (table["conf_high"] - table["conf_low"]) / 3.92
        by_term = table.groupby("term", sort=False)
        shown = by_term[["truth", "estimate", "error", "covered"]].mean()
        print(name, shown.assign(spread=by_term["estimate"].std(), runs=by_term.size()).round(4))


def null(options):
    """The groups differ in their vectors, but in nothing else."""
    world = World((NEITHER,) * 3, rows=1500, widths=(32, 64), size=None)
    runs = [world.study(*world.draw(run), splits=options.splits) for run in range(options.runs)]
    gaps = pd.concat([own.tidy().query("term == 'recall_gap'") for own in runs])
    print(f"{len(gaps)} gaps, of which p < 0.05 in {(gaps['p_value'] < 0.05).mean():.1%}")
    alarms = sum((own.verdicts()["status"] == "gap").any() for own in runs)
    print(f"{alarms} of {len(runs)} studies report any gap")


def speed(options):
    causes = (PREVALENCE, SELECTION, NEITHER) * 3
    world = World(causes, rows=10_000, widths=(512, 768), size=None)
    df, models = world.draw(0)
    results = []
    for seed in range(options.seeds):
        if seed:  # other ids give other splits
            df["id"] = df["id"].astype(str) + "a"
            models = {name: Embeddings(df["id"], own.vectors) for name, own in models.items()}
        wall, cpu = time.perf_counter(), time.process_time()
        results.append(world.study(df, models, splits=options.splits, n_jobs=options.jobs))
        results[-1].report(options.report)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"ids {seed}: {wall:.0f} s; {cpu:.0f} s of this process's CPU; {machine()}")
    first, *others = (own.verdicts() for own in results)
    print(first.round(3).to_string())
    errors = results[0].tidy().query("term == 'recall_gap'")["std_error"].to_numpy()
    for other in others:
        words = ["status", "cause", "narrowed_by", "levelled_down_by"]
        print(
            "The same verdicts:", (first[words] == other[words]).sum().to_dict(), "of", len(first)
        )
        moves = (first["recall_gap"] - other["recall_gap"]).abs() / errors
        print(f"Gaps move by {moves.median():.2f} errors, and at most {moves.max():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["speed", "coverage", "null"])
    parser.add_argument("worlds", nargs="*")
    parser.add_argument("--report")
    for flag, default in {"runs": 200, "jobs": 1, "seeds": 2, "splits": 10}.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = parser.parse_args()
    globals()[given.job](given)
