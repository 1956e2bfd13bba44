"""Repair the geometry and the classifiers on CelebA, UTKFace and Flickr8k, on held-out people."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import repair_classes
from common import Workspace, encoder, model_name, parser, run_script, say, utkface
from output import MINUS, Page, bracketed, grid, interval, number, stack
from sklearn.metrics import roc_auc_score

import gapdecomp
from gapdecomp import datasets

GEOMETRIES = ("geometry", "tangent", "whitened", "projection")
HALVINGS = 2
SOURCE = (
    "samples of CelebA (Liu et al. 2015) and Flickr8k (Hodosh et al. 2013), and UTKFace (Zhang, "
    "Song and Qi 2017), each with the model that the table names"
)
SHAPES = {"floor_gap": "Floor gap", "similarity_gap": "Similarity gap", "auc": "AUC within groups"}
# Each measure of a classifier: its table's caption, and what it is.
MEASURES = {
    "worst_cell": (
        "Table P3. Classifiers: accuracy in the worst cell",
        "A cell is one group's images with, or without, the class; a coin scores 50 in each.",
    ),
    "recall_gap": (
        "Table P4. Classifiers: the recall gap",
        "The gap is the highest group's recall less the lowest's, so chance keeps it above zero.",
    ),
    "accuracy": (
        "Table P5. Classifiers: accuracy over all images",
        "Where a class is rare, this falls as the worst cell rises.",
    ),
}


@dataclass
class Setting:
    """A data set and its groups. The first of ``levels`` is the one that others are set beside."""

    data: str
    table: pd.DataFrame
    vectors: gapdecomp.embed.Embeddings
    group: str
    levels: list
    classes: dict
    cluster: str | None = None

    @property
    def name(self):
        return f"{self.data}, {self.group}\n{model_name(self.vectors.model)}"

    @property
    def shared(self):
        return {"group": self.group, "cluster": self.cluster}


def settings(space):
    """CelebA by gender and by age come first. Any further model checks the first of them."""
    whole = datasets.read_celeba(space.data / "celeba")
    classes = {name: repair_classes.CELEBA[name] for name in repair_classes.REPORTED}
    genders = ["female", "male"]
    for at, model in enumerate(space.models("celeba")):
        faces = space.images("celeba", whole, model)
        yield Setting("CelebA", *faces, "gender", genders, classes, "identity")
        if at == 0:
            yield Setting("CelebA", *faces, "age", ["young", "old"], classes, "identity")

    table, vectors = utkface(space)
    races = ["White", "Black", "Asian", "Indian"]  # "Other" is no one group
    table = table[table["race"].isin(races)].assign(
        child=table["age"] < 13,
        twenties=table["age"].between(20, 29),
        over_40=table["age"] > 40,
        over_60=table["age"] > 60,
        female=table["gender"] == "female",
    )
    yield Setting("UTKFace", table, vectors, "race", races, repair_classes.UTKFACE)

    table = datasets.read_flickr(space.data / "flickr8k").dropna(subset="gender")
    table, vectors = space.images("flickr8k", table)
    for name in repair_classes.FLICKR:
        word = re.compile(rf"\b{name}", re.IGNORECASE)
        table[name] = [sum(map(bool, map(word.search, own))) >= 2 for own in table["captions"]]
    yield Setting("Flickr8k", table, vectors, "gender", genders, repair_classes.FLICKR)


def measured(setting, vectors, table, directions):
    """Mean absolute gaps over the classes and pairs of groups, and the AUC within groups."""
    reference, *others = setting.levels
    options = {"attributes": list(directions), "reference": reference, "min_cell": 5}
    gaps = pd.concat(
        gapdecomp.dispersion(vectors, table, focal=focal, **options, **setting.shared).table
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
    fits = pd.DataFrame(records).groupby("method", sort=False)
    return fits.mean().join(fits.std().add_suffix("_sd")).reset_index()


def recall_parts(setting, directions):
    table = setting.table
    vectors = setting.vectors.align(table["id"])
    scores = pd.DataFrame({name: vectors @ own for name, own in directions.items()}, table.index)
    reference, *others = setting.levels
    options = {"scores": scores, "reference": reference, **setting.shared}
    parts = {
        f"{focal} {MINUS} {reference}": gapdecomp.decompose_recall(table, focal=focal, **options)
        for focal in others
    }
    across = stack({gap: result.across() for gap, result in parts.items()}, "gap")
    return across.query("summary == 'mean_absolute'")


def studied(setting):
    """One setting's rows of each table."""
    say(setting.name.replace("\n", "; "))
    model = encoder(setting.vectors.model)
    options = {"classes": setting.classes, "encoder": model, "progress": True, **setting.shared}
    result = gapdecomp.compare_repairs(setting.vectors, setting.table, **options)
    directions = {
        name: np.subtract(*model.texts(setting.classes[name]).vectors)
        for name in result.by_class()["class"].unique()
    }
    classifiers = result.measures().merge(result.table[["method", "levelling_down", "needs"]])
    return {
        "classifiers": classifiers.assign(images=result.nobs, classes=len(directions)),
        "geometry": geometry(setting, directions),
        "parts": recall_parts(setting, directions),
    }


def measure(own, term):
    return own["classifiers"].query("term == @term").set_index("method")["estimate"]


def aims(gender, age):
    """Each aim, its measure, and the most that it allows. They were set from a prototype."""
    for name, own, left in (("Gender", gender, 0.2), ("Age", age, 0.45)):
        floor, auc = (own["geometry"].set_index("method")[key] for key in ("floor_gap", "auc"))
        yield f"{name}: share of the floor gap left", floor["geometry"] / floor["none"], left
        yield f"{name}: loss of AUC", auc["none"] - auc["geometry"], 0.005
    gap, error = measure(gender, "recall_gap"), 1 - measure(gender, "worst_cell")
    for before, after in (("nearest-prompt", "geometry"), ("midpoint", "geometry-midpoint")):
        yield f"Gender: recall gap, {after} over {before}", gap[after] / gap[before], 0.5
    rival = error[["roboshot", "orth-cali"]].min()
    for method in ("geometry", "geometry-centred"):
        yield f"Gender: worst cell's error, {method} against two rivals", error[method], rival
    for method in ("balanced-probe", "probe-thresholds"):
        yield f"Gender: worst cell's error, {method}", error[method], 0.25


def removed(own):
    """The shares of the floor gap and of the recall gap that the geometry repair removes."""
    floor, gap = own["geometry"].set_index("method")["floor_gap"], measure(own, "recall_gap")
    shares = floor["geometry"] / floor["none"], gap["geometry"] / gap["nearest-prompt"]
    return " and ".join(f"{1 - share:.0%}" for share in shares)


def headline(found):
    def span(values):
        return f"{min(values):.0%} to {max(values):.0%}"

    sizes = pd.concat(own["parts"] for own in found.values()).groupby("term")["estimate"]
    spread = sizes.get_group("spread").to_numpy() / sizes.get_group("total").to_numpy()
    faces = "; ".join(
        f"{removed(own)} with {name.splitlines()[1]}"
        for name, own in found.items()
        if name.startswith("CelebA, gender")
    )
    worst = pd.DataFrame([measure(own, "worst_cell") for own in found.values()])
    return (
        f"**Dispersion, the spread of a classifier's scores, is {span(spread)} of the size of its "
        "recall gap.** On CelebA, the `geometry` repair narrows the gender gap in how well one "
        "prompt serves a group's least typical images (its *floor*), and the gap in zero-shot "
        f"recall: by {faces}. Over the data sets, it leaves the worst cell's accuracy at "
        f"{span(worst['geometry'])}. A balanced probe, which needs class labels, reaches "
        f"{span(worst['balanced-probe'])}."
    )


def parts_table(page, parts):
    data = parts["data"].str.replace("\n", "; ")
    named = parts.assign(Data=data, Gap=parts["gap"], term=parts["term"].str.capitalize())
    printed = grid(named, ["Data", "Gap"], "term", lambda row: bracketed(row, 1, 100))
    note = (
        "In points: mean absolute values over the classes, with 95% intervals, for zero-shot "
        "scores cut at the true prevalence. Location is the part due to the groups' mean scores, "
        "spread to their standard deviations, and shape to the rest. Chance raises each above "
        "zero, and they need not add up."
    )
    caption = "Table P1. How much of a recall gap is dispersion?"
    page.table("parts", parts, printed, caption, SOURCE, [note], stubs=2)


def geometry_table(page, shapes):
    def panel(column, title):
        def cell(row):
            return f"{number(row[column])} ({number(row[f'{column}_sd'])})"

        cells = grid(shapes.assign(Repair=shapes["method"]), "Repair", "data", cell)
        return pd.concat([pd.DataFrame({"Repair": [title]}), cells])

    note = (
        f"Means, and in parentheses standard deviations, of {2 * HALVINGS} fits on half of the "
        "people, each measured on the other half. Gaps are in cosines, as mean absolute values "
        "over the classes; shuffled groups show what chance leaves. The AUC is zero-shot."
    )
    panels = [panel(*shape) for shape in SHAPES.items()]
    page.table("geometry", shapes, panels, "Table P2. Repairing the vectors", SOURCE, [note])


def classifier_tables(page, classifiers):
    def cell(row):
        text = bracketed(row, 1, 100) if row["term"] == "accuracy" else interval(row, 0, 100)
        return text + " ↓" * row["levelling_down"]

    method = (
        "In percent, with 95% intervals: means over the classes, from five folds. The baseline is "
        "nearest-prompt, and an arrow marks levelling down. The methods from midpoint on need "
        "class labels. RoboShot and Orth-Cali are our implementations, with prompts made by rule."
    )
    sizes = classifiers.drop_duplicates("data")
    counts = [[key.capitalize(), *sizes[key].map("{:,}".format)] for key in ("images", "classes")]
    for term, (caption, meaning) in MEASURES.items():
        own = classifiers.query("term == @term")
        cells = grid(own.assign(Method=own["method"]), "Method", "data", cell)
        printed = [cells, pd.DataFrame(counts, columns=cells.columns)]
        page.table(term, own, printed, caption, SOURCE, [meaning, method], shown=term != "accuracy")


def write(page, found):
    parts, shapes, classifiers = (
        stack({name: own[key] for name, own in found.items()}, "data")
        for key in ("parts", "geometry", "classifiers")
    )
    page.text(
        headline(found),
        "The methods are those of `repair` and `compare_repairs`. Their settings were chosen on "
        "half of CelebA's attributes, with SigLIP; these are the rest, less those too rare in one "
        "group. UTKFace and Flickr8k record no identities, so their images are held out singly. "
        "Prompts are model-written, and Flickr8k's classes and genders come from caption words. "
        "Table P5, in the files below, has the cost in accuracy.",
    )
    parts_table(page, parts)
    geometry_table(page, shapes)
    classifier_tables(page, classifiers)

    table = pd.DataFrame(aims(*list(found.values())[:2]), columns=["Aim", "Measured", "At most"])
    table["Result"] = np.where(table["Measured"] <= table["At most"], "met", "missed")
    printed = table.assign(**table[["Measured", "At most"]].map(number, digits=4))
    note = "They were set from a prototype with SigLIP. The rivals are RoboShot and Orth-Cali."
    source = f"a sample of CelebA; {next(iter(found)).splitlines()[1]}"
    page.table("aims", table, printed, "Table P6. The repairs' aims", source, [note])
    page.save()


def main():
    warnings.filterwarnings("ignore", "The slope leans ")  # the slope is not used here
    arguments = parser(__doc__).parse_args()
    found = {own.name: studied(own) for own in settings(Workspace.from_arguments(arguments))}
    write(Page(arguments.out / "repair", "Repair, on people that it never saw"), found)


if __name__ == "__main__":
    run_script(main)
