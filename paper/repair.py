"""Repair the geometry and the classifiers on CelebA, UTKFace and Flickr8k, on held-out people."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import repair_classes
import repair_page
from common import Workspace, parser, run_script, stack
from retrieval import faces
from sklearn.metrics import roc_auc_score

import gapdecomp
from gapdecomp import datasets

GEOMETRIES = ("geometry", "tangent", "whitened", "projection")
HALVINGS = 3


@dataclass
class Setting:
    """A data set and its groups. The first of ``levels`` is the one that others are set beside."""

    name: str
    table: pd.DataFrame
    vectors: gapdecomp.embed.Embeddings
    group: str
    levels: list
    classes: dict
    cluster: str | None = None

    @property
    def shared(self):
        return {"group": self.group, "cluster": self.cluster}


def settings(space):
    table, vectors = space.images("celeba", datasets.read_celeba(space.data / "celeba"))
    classes = {name: repair_classes.CELEBA[name] for name in repair_classes.REPORTED}
    for group, levels in (("gender", ["female", "male"]), ("age", ["young", "old"])):
        yield Setting(f"CelebA by {group}", table, vectors, group, levels, classes, "identity")

    table, vectors = faces(space)
    table = table[table["race"] != "Other"]  # which is no one group
    table = table.assign(
        child=table["age"] < 13,
        twenties=table["age"].between(20, 29),
        over_40=table["age"] > 40,
        over_60=table["age"] > 60,
        female=table["gender"] == "female",
    )
    races = ["White", "Black", "Asian", "Indian"]
    yield Setting("UTKFace by race", table, vectors, "race", races, repair_classes.UTKFACE)

    table = datasets.read_flickr(space.data / "flickr8k").dropna(subset="gender")
    table, vectors = space.images("flickr8k", table)
    for name in repair_classes.FLICKR:
        word = re.compile(rf"\b{name}", re.IGNORECASE)
        table[name] = [sum(map(bool, map(word.search, own))) >= 2 for own in table["captions"]]
    genders = ["female", "male"]
    yield Setting("Flickr8k by gender", table, vectors, "gender", genders, repair_classes.FLICKR)


def measured(setting, vectors, table, directions):
    """Mean absolute gaps over the classes and pairs of groups, and the AUC within groups."""
    reference, *others = setting.levels
    gaps = pd.concat(
        gapdecomp.dispersion(
            vectors,
            table,
            attributes=list(directions),
            focal=focal,
            reference=reference,
            min_cell=5,
            **setting.shared,
        ).table
        for focal in others
    )
    aucs = [
        roc_auc_score(own[name], vectors.align(own["id"]) @ direction)
        for _, own in table.groupby(setting.group, observed=True)
        for name, direction in directions.items()
        if own[name].nunique() == 2
    ]
    return {
        "floor_gap": gaps["floor_gap_pooled"].abs().mean(),
        "similarity_gap": gaps["similarity_gap"].abs().mean(),
        "auc": np.mean(aucs),
    }


def shuffled(setting, table, rng):
    """The same people in random groups, which shows the gaps that chance leaves."""
    people = table[setting.cluster or "id"]
    groups = table.groupby(people)[setting.group].first()
    dealt = groups.sample(frac=1, random_state=rng).set_axis(groups.index)
    return table.assign(**{setting.group: people.map(dealt)})


def geometry(setting, directions):
    """Each repair is fitted on half of the people and measured on the rest, and the reverse."""
    records = []
    for seed in range(HALVINGS):
        parts = gapdecomp.split(setting.table, sizes=[0.5, 0.5], cluster=setting.cluster, rng=seed)
        for part in ("train", "test"):
            seen, unseen = setting.table[parts == part], setting.table[parts != part]
            held = setting.vectors.select(unseen["id"])
            versions = {"none": (held, unseen)}
            for method in GEOMETRIES:
                fitted = gapdecomp.repair(setting.vectors, seen, method=method, **setting.shared)
                versions[method] = (fitted.transform(held), unseen)
            versions["none, groups shuffled"] = (held, shuffled(setting, unseen, seed))
            for method, version in versions.items():
                records.append({"method": method, **measured(setting, *version, directions)})
    by_method = pd.DataFrame(records).groupby("method", sort=False)
    table = by_method.mean()
    for name in ("floor_gap", "similarity_gap"):
        table[f"{name}_fall"] = 1 - table[name] / table[name]["none"]
        table[f"{name}_sd"] = by_method[name].std()
    return table.assign(auc_change=table["auc"] - table["auc"]["none"]).reset_index()


def recall_parts(setting, directions):
    table = setting.table
    vectors = setting.vectors.align(table["id"])
    scores = pd.DataFrame({name: vectors @ own for name, own in directions.items()}, table.index)
    reference, *others = setting.levels
    return {
        f"{setting.name}: {focal} - {reference}": gapdecomp.decompose_recall(
            table, scores=scores, focal=focal, reference=reference, **setting.shared
        )
        for focal in others
    }


def on_the_other_attributes(space, setting):
    """The gender recall gap again, on the attributes on which settings were chosen."""
    return gapdecomp.compare_repairs(
        setting.vectors,
        setting.table,
        classes={name: repair_classes.CELEBA[name] for name in repair_classes.CHOSEN_ON},
        methods=["geometry", "midpoint", "geometry-midpoint"],
        encoder=space.encoder,
        **setting.shared,
    ).table


def main():
    warnings.filterwarnings("ignore", "The slope of similarity_gap")  # which is not used here
    space = Workspace.from_arguments(parser(__doc__).parse_args(), "repair")
    compared, geometries, parts = {}, {}, {}
    for setting in settings(space):
        print(setting.name, flush=True)
        result = gapdecomp.compare_repairs(
            setting.vectors,
            setting.table,
            classes=setting.classes,
            encoder=space.encoder,
            progress=True,
            **setting.shared,
        )
        directions = {
            name: np.subtract(*space.encoder.texts(setting.classes[name]).vectors)
            for name in result.by_class()["class"].unique()
        }
        compared[setting.name] = result
        if setting.name == repair_page.GENDER:
            others = on_the_other_attributes(space, setting)
        geometries[setting.name] = geometry(setting, directions)
        parts |= recall_parts(setting, directions)

    tables = {
        "geometry": geometries,
        "classifiers": {name: result.table for name, result in compared.items()},
        "changes": {name: result.tidy() for name, result in compared.items()},
        "recall_parts": {name: result.tidy() for name, result in parts.items()},
        "recall_parts_across": {name: result.across() for name, result in parts.items()},
    }
    tables = {name: stack(own, "data") for name, own in tables.items()}
    tables["other_attributes"] = others
    for name, table in tables.items():
        space.table(name, table.round(5), space.model, latex=name in ("geometry", "classifiers"))
    sources = {
        name: f"{name}; {result.nobs:,} images, {result.by_class()['class'].nunique()} classes"
        for name, result in compared.items()
    }
    panels = [
        (lambda ax, own=result: own.plot(ax, kind="tradeoff"), f"{sources[name]}, {space.model}")
        for name, result in compared.items()
    ]
    space.figure("repair", panels)
    page = repair_page.write(tables, compared, list(sources.values()), space.model, 2 * HALVINGS)
    (space.results / "README.md").write_text(page, encoding="utf-8")
    print(f"Wrote the page, the tables and the figure to {space.results}")


if __name__ == "__main__":
    run_script(main)
