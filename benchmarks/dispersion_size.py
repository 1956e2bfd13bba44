"""How often dispersion's 5% tests reject when people are shuffled, and when a slope is planted.

python benchmarks/dispersion_size.py --data DIR
"""

import argparse
import sys
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import gapdecomp

sys.path.append(str(Path(__file__).resolve().parents[1] / "paper"))

TARGET = 0.08
CENTROIDS = ("pooled", "balanced")
FORMULAS = {
    "slope": "similarity_gap ~ typicality",
    "slope, with a control": "similarity_gap ~ typicality + np.log(n_focal + n_reference)",
    **{f"floor, {c}": f"floor_gap_{c} ~ typicality" for c in CENTROIDS},
    **{
        f"floor and similarity, {c}": f"floor_gap_{c} ~ typicality + similarity_gap"
        for c in CENTROIDS
    },
}
STRENGTH = 0.012
B_TERMS = ("b", "similarity_gap")
# Each row of the printed table shows the highest rate among the tests that it matches.
FAMILIES = {
    "Slope": "analysis == 'slope' and term == 'typicality'",
    "Any term, also with a control": "analysis.str.startswith('slope')",
    "Floor regressions": "analysis.str.startswith('floor')",
    "`stacked()`": "analysis == 'stacked'",
    "`tradeoff()`": "analysis == 'tradeoff'",
    "`mediate()`": "analysis.str.startswith('mediate')",
    "`bootstrap=0`; Sobel": "analysis.str.match('delta|Sobel')",
    "`erased()`": "analysis == 'erased'",
}


@dataclass(frozen=True)
class Design:
    """Vectors and their rows. ``typicality`` is each usable attribute's in the real groups."""

    vectors: np.ndarray
    frame: pd.DataFrame
    typicality: pd.Series
    cluster: str | None

    @classmethod
    def of(cls, analysis, cluster):
        options = analysis.options
        typicality = analysis.measured().table.set_index("attribute")["typicality"]
        rows = analysis.table
        frame = rows[list(typicality.index)].assign(
            group_=(rows[options["group"]] == options["focal"]).astype(int),
            unit_=pd.factorize(rows[cluster or "id"])[0],
        )
        vectors = analysis.vectors.align(rows["id"]).astype(np.float32)
        return cls(vectors, frame, typicality, cluster and "unit_")

    def shuffled(self, rng):
        """People swap groups. Whoever has photos in both groups counts as one person in each."""
        people, slots = np.unique(
            2 * self.frame["unit_"] + self.frame["group_"], return_inverse=True
        )
        return replace(self, frame=self.frame.assign(group_=rng.permutation(people % 2)[slots]))

    def planted(self, strength):
        """Images move toward the mean image where their attributes are typical of their group."""
        leaning = self.frame[self.typicality.index].to_numpy(float) @ self.typicality.to_numpy()
        fit = (leaning - leaning.mean()) / leaning.std() * (2 * self.frame["group_"].to_numpy() - 1)
        mean = self.vectors.mean(axis=0)
        spread = np.exp(-strength * fit).astype(np.float32)
        return replace(self, vectors=mean + spread[:, None] * (self.vectors - mean))

    def measured(self, *, held):
        return gapdecomp.dispersion(
            self.vectors,
            self.frame,
            group="group_",
            attributes=list(self.typicality.index),
            cluster=self.cluster,
            typicality=self.typicality if held else None,
        )


def designs(data, scratch):
    import analyses
    from common import Workspace

    plan = analyses.plan(Workspace(data, scratch, "hf:google/siglip-base-patch16-224"))
    gender, age, coco, flickr = (plan[number][0]() for number in range(10, 14))
    return {
        "CelebA gender": Design.of(gender, "identity"),
        "CelebA age": Design.of(age, "identity"),
        "CelebA gender, images": Design.of(gender, None),
        "COCO": Design.of(coco, None),
        "Flickr8k": Design.of(flickr, None),
    }


def tables(result, released):
    """Every test that a result offers, by analysis."""
    errors = {"cov_type": "HC3"} if released else {}
    stacked = {"cov_type": "cluster"} if released else {}
    for name, formula in FORMULAS.items():
        yield name, result.regress(formula, **errors).tidy()
    yield "stacked", result.stacked(**stacked).tidy()
    yield "tradeoff", result.tradeoff(**stacked).tidy()
    for centroid in CENTROIDS:
        analytic = result.mediate(centroid, bootstrap=0, **errors)
        yield f"mediate, {centroid}", result.mediate(centroid, **errors).tidy()
        yield f"delta method, {centroid}", analytic.tidy()
        yield f"Sobel, {centroid}", analytic.sobel_tests().query("test == 'sobel'")
    yield "erased", result.erased(**errors).tidy()


def with_typicality(result, typicality):
    """What ``dispersion(..., typicality=)`` gives, without measuring the same cells again."""
    table = result.table
    held = table.assign(typicality=typicality[table["attribute"]].to_numpy())
    return replace(result, _table=held)


def size_run(design, seed, methods):
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    result = design.shuffled(np.random.default_rng(seed)).measured(held=False)
    variants = {"shuffled": result, "real": with_typicality(result, design.typicality)}
    parts = {}
    for typicality, variant in variants.items():
        for method in methods:
            for analysis, table in tables(variant, method == "released"):
                parts[typicality, method, analysis] = table
    runs = pd.concat(parts, names=["typicality", "method", "analysis"])
    return runs.droplevel(-1).set_index("term", append=True)


def slope_run(design, seed, strength, declared):
    """The slope's tests alone. Unless ``declared``, people are not named as clusters."""
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    design = design.shuffled(np.random.default_rng(seed)).planted(strength)
    result = replace(design, cluster=design.cluster if declared else None).measured(held=True)
    default = result.tidy().iloc[1]
    released = result.regress(cov_type="HC3").tidy().iloc[1]
    return {
        "slope": default["estimate"],
        "default": default["p_value"] < 0.05,
        "released": released["p_value"] < 0.05,
    }


def rates(runs):
    """By test, how often the 95% interval excludes the truth.

    That is zero, except for b: geometry makes it positive, and its truth is its mean.
    """
    runs = pd.concat(runs)
    keys = list(runs.index.names)
    mean = runs.groupby(keys, sort=False)["estimate"].transform("mean")
    truth = np.where(runs.index.get_level_values("term").isin(B_TERMS), mean, 0)
    rejected = (runs["conf_low"] > truth) | (runs["conf_high"] < truth)
    return rejected.groupby(keys, sort=False).mean().rename("rate").reset_index()


def size_table(found):
    """Cells hold the default's rate and, in brackets, the released method's."""
    rows = {}
    for family, query in FAMILIES.items():
        keys = ["typicality", "design", "method"]
        worst = found.query(query).groupby(keys, sort=False)["rate"].max()
        for (typicality, design), pair in worst.groupby(keys[:2], sort=False):
            default, released = pair
            shown = f"{100 * default:.1f}" if default <= TARGET else f"**{100 * default:.1f}**"
            rows.setdefault((family, typicality), {})[design] = f"{shown} ({100 * released:.1f})"
    table = pd.DataFrame(rows).T.rename_axis(["Tests", "Typicality"]).reset_index()
    return table.to_markdown(index=False)


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, required=True, help="as for paper/run.py")
    options.add_argument("--shuffles", type=int, default=400)
    options.add_argument("--jobs", type=int, default=1)
    options.add_argument("--out", type=Path, help="a CSV file for every single test's rate")
    arguments = options.parse_args()
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    with tempfile.TemporaryDirectory() as scratch:
        studied = designs(arguments.data, Path(scratch))
    run = Parallel(arguments.jobs)
    seeds = range(arguments.shuffles)
    half = seeds[: len(seeds) // 2]
    found = []
    for name, design in studied.items():
        print(f"{name}: {len(design.typicality)} attributes", file=sys.stderr)
        runs = run(
            delayed(size_run)(
                design, seed, ["default", "released"] if seed in half else ["default"]
            )
            for seed in seeds
        )
        found.append(rates(runs).assign(design=name))
        if arguments.out:
            pd.concat(found).to_csv(arguments.out, index=False)
    print(size_table(pd.concat(found)), end="\n\n", flush=True)
    cases = {f"{name}, planted": (design, STRENGTH, True) for name, design in studied.items()}
    cases["CelebA gender, without cluster="] = (studied["CelebA gender"], 0, False)
    slopes = {
        name: pd.DataFrame(run(delayed(slope_run)(design, seed, *case) for seed in half)).mean()
        for name, (design, *case) in cases.items()
    }
    print(pd.DataFrame(slopes).T.to_markdown(floatfmt=".3f"))


if __name__ == "__main__":
    main()
