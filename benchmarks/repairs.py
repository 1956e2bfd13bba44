"""Repairs: python benchmarks/repairs.py speed | coverage | training | recall | shuffled FOLDER"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import machine, peak_bytes, row, timed
from scipy.stats import norm

import gapdecomp
from gapdecomp.embed import Embeddings
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.inputs.vectors import BY_POSITION

sys.path.append(str(Path(__file__).parents[1] / "paper"))
RUNS = 200


def speed():
    print(machine())
    peaks = {}
    for count in (20_000, 200_000):
        rng = np.random.default_rng(0)
        df = pd.DataFrame({"id": range(count), "group": rng.integers(2, size=count)})
        df["person"] = df["id"] // 20
        vectors = rng.standard_normal((count, 512), np.float32) + 1
        vectors[:, 0] += 2 * df["group"]
        given = Embeddings(df["id"], vectors)
        for method in ("geometry", "whitened") if count > 20_000 else ("geometry",):

            def job(given=given, df=df, method=method):
                options = {"group": "group", "cluster": "person", "method": method}
                return gapdecomp.repair(given, df, **options).transform(given)

            seconds, _ = timed(job, 2)
            peaks[count] = peak_bytes(job)
            measured = f"{seconds:.1f} s, {peaks[count] / 1e6:,.0f} MB beyond the input"
            print(row(f"{method}, {count:,} x 512", measured, "20 s", seconds < 20))


class Reduced:
    """Embeds prompts in the leading directions of the images, so that a run takes a second."""

    def __init__(self, images, dimension):
        self.prompter = Prompter(images, cache=default_cache())
        self.basis = np.linalg.eigh(images.vectors.T @ images.vectors)[1][:, -dimension:]
        self.model, self.info = f"{images.model} in {dimension} dimensions", {}

    def texts(self, texts, *, ids, **_):
        return Embeddings(ids, self.prompter(texts) @ self.basis, self.model)


def shuffled(folder, runs=RUNS):
    """CelebA's people are given each other's gender, so that no classifier has a gap."""
    from repair_classes import CELEBA

    images = gapdecomp.embed.load(Path(folder) / "celeba" / "siglip.npz")
    df = gapdecomp.datasets.read_celeba(Path(folder) / "celeba")
    df = df[df["id"].isin(images.ids)]
    encoder = Reduced(images, 64)
    vectors = Embeddings(images.ids, images.vectors @ encoder.basis, encoder.model)
    genders = df.groupby("identity")["gender"].first()
    for names in (["Wearing_Hat"], ["Black_Hair", "Double_Chin", "Smiling", "Wearing_Necklace"]):
        flags = []
        for run in range(int(runs)):
            dealt = genders.sample(frac=1, random_state=run).set_axis(genders.index)
            result = gapdecomp.compare_repairs(
                vectors,
                df.assign(gender=df["identity"].map(dealt)),
                group="gender",
                classes={name: CELEBA[name] for name in names},
                cluster="identity",
                encoder=encoder,
            )
            gaps = result.tidy().query("term.str.endswith('gap')")
            alone = gaps[gaps["conf_high"] < 0]["method"]
            table = result.table.set_index("method")
            flags.append(table[["narrows"]].assign(interval=table.index.isin(alone)))
        by_method = pd.concat(flags).groupby("method").mean()
        print(
            f"{', '.join(names)}: any method narrows in "
            f"{np.mean([own['narrows'].any() for own in flags]):.1%} of {runs} runs. One method, "
            f"at most: narrows {by_method['narrows'].max():.1%}; either gap's own interval is "
            f"below zero {by_method['interval'].max():.1%}."
        )


def world(count, shift, dimension, rng):
    """Four photos of each person. The class is rarer in group 1, whose vectors are shifted."""
    person = np.arange(count) // 4
    group = person % 2
    label = rng.random(count // 4)[person] < np.where(group, 0.15, 0.4)
    x = rng.normal(size=(count, dimension)) + 0.5 * rng.normal(size=(count // 4, dimension))[person]
    x[:, 0] += 2 * label - shift * group
    x[:, 1] += 2 * group
    x[:, 2] += 8
    return x, pd.DataFrame({"person": person, "group": group, "label": label})


def true_measures(classifier, x, df):
    scores = classifier.predict(x, df)["score"].to_numpy()
    cell = (2 * df["group"] + df["label"]).to_numpy()
    right = (scores > 0) == cell % 2
    cells = np.bincount(cell, right) / np.bincount(cell)
    by_cell = [np.sort(scores[cell == k]) for k in range(4)]
    aucs = [np.searchsorted(*by_cell[k : k + 2]).mean() / len(by_cell[k]) for k in (0, 2)]
    return {
        "recall_gap": np.ptp(cells[1::2]),
        "false_alarm_gap": np.ptp(cells[::2]),
        "worst_cell": cells.min(),
        "balanced_accuracy": cells.mean(),
        "accuracy": right.mean(),
        "auc": np.mean(aucs),
    }


def coverage(runs=RUNS):
    """The truth is what the classifier that a user is given does on 60,000 new images."""
    for count, *shape in ((1600, 0.7, 8), (4000, 0.7, 8), (4000, 0, 8), (1600, 0.7, 64)):
        x, df = world(60_000, *shape, np.random.default_rng(RUNS))
        population = Embeddings(df.index, x, info={BY_POSITION: True}), df
        covered = []
        for run in range(int(runs)):
            x, df = world(count, *shape, np.random.default_rng(run))
            options = {"group": "group", "classes": "label", "cluster": "person"}
            methods = ["balanced-probe", "probe-thresholds"]
            result = gapdecomp.compare_repairs(x, df, methods=methods, **options)
            truth = {
                m: true_measures(result.classifier(m), *population) for m in ["probe", *methods]
            }
            for own in result.tidy().itertuples():
                change = truth[own.method][own.term] - truth["probe"][own.term]
                covered.append((own.method, own.term, own.conf_low <= change <= own.conf_high))
        table = pd.DataFrame(covered, columns=["method", "term", "covered"])
        print(f"{count} images; shift and dimension {shape}")
        print(table.pivot_table("covered", "method", "term"))


def training(runs=RUNS):
    """Each run has new images to train and test on. The truth is the mean over the runs."""
    found, formula = [], "cooking | gender"
    for run in range(int(runs)):
        df, vectors = gapdecomp.datasets.simulate_cooking(12_000, vectors=True, rng=run)
        designs = {
            "300 fixed": df[:300],
            "those and 100 more": df[:400],
            "300 drawn from 400": lambda seed, pool=df[:400]: pool.sample(300, random_state=seed),
        }
        options = {"test": df[8000:], "covariates": "outdoors", "repeats": 5, "rng": run}
        results = [gapdecomp.compare_training(designs, vectors, formula=formula, **options)]
        sets = gapdecomp.training_sets(formula, df[:8000], features="outdoors", size=150)
        results.append(gapdecomp.compare_training(sets, vectors, **options))
        for own in results:
            found += [own.tidy().assign(of="level"), own.differences().assign(of="difference")]
    table = pd.concat(found, ignore_index=True).query("std_error > 0")
    estimates = table.groupby(["of", "design", "term"])["estimate"]
    table["covered"] = estimates.transform("mean").between(table["conf_low"], table["conf_high"])
    table["error over spread"] = table["std_error"] / estimates.transform("std")
    for column in ("covered", "error over spread"):
        print(column, table.pivot_table(column, "term", ["of", "design"]).round(3), sep="\n")


def normal_parts(means, deviations, cut):
    def recall(location, spread):
        return norm.sf(cut, means[location], deviations[spread])

    location = np.mean([recall(1, s) - recall(0, s) for s in (0, 1)])
    total = recall(1, 1) - recall(0, 0)
    return np.array([total, location, total - location, 0])


def recall():
    for count, means, deviations in ((600, (1, 1), (1, 1)), (600, (1, 0.6), (1, 1.5))):
        truth = normal_parts(means, deviations, 0.2)
        covered = []
        for run in range(2 * RUNS):
            rng = np.random.default_rng(run)
            person = np.arange(count) // 3
            group = person % 2
            noise = (rng.normal(size=count) + rng.normal(size=count)[person]) / np.sqrt(2)
            score = np.take(means, group) + np.take(deviations, group) * noise
            df = pd.DataFrame({"person": person, "group": group, "score": score, "label": 1})
            options = {"scores": {"label": "score"}, "threshold": 0.2, "cluster": "person"}
            table = gapdecomp.decompose_recall(df, group="group", rng=run, **options).tidy()
            covered.append((table["conf_low"] <= truth) & (truth <= table["conf_high"]))
        print(f"truth {truth.round(3)}: coverage {np.mean(covered, axis=0)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    pd.set_option("display.width", 200, "display.max_columns", 20)
    parts = {part.__name__: part for part in (speed, coverage, training, recall, shuffled)}
    parts[sys.argv[1]](*sys.argv[2:])
