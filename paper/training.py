"""The training study: screen, balance, compare and supplement, on simulated and real images."""

import functools

import pandas as pd
from common import Workspace, parser, run_script, stack
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gapdecomp
from gapdecomp import datasets

BUDGET = 200
SCREENED = [
    "class",
    "n_focal_with",
    "n_reference_with",
    "detectable_recall_gap",
    "status",
    "reason",
]


def designs_with_supplements(sets, formula, pool, validation, vectors, features, cluster):
    """The four designs, and the random one plus each kind of supplement."""
    name = formula.split(" | ")[0]

    def supplemented(seed, strategy):
        train = sets.draw("random", seed)
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(vectors.align(train["id"]), train[name])
        predicted = probe.predict(vectors.align(validation["id"]))
        scored = validation.assign(correct=(predicted == validation[name]).astype(int))
        result = gapdecomp.decompose(
            f"correct ~ {name} | gender", scored, covariates=features, cluster=cluster
        )
        extra = gapdecomp.supplement(
            result, train=train, pool=pool, budget=BUDGET, strategy=strategy, rng=seed
        )
        return pd.concat([train, extra])

    designs = {design: functools.partial(sets.draw, design) for design in sets}
    return designs | {
        f"random + {s}": functools.partial(supplemented, strategy=s)
        for s in ("random", "class", "targeted")
    }


def study(table, vectors, name, features, size, sizes, cluster=None):
    formula = f"{name} | gender"
    part = gapdecomp.split(table, sizes=sizes, stratify=[name, "gender"], cluster=cluster)
    pool, validation, test = (table[part == key] for key in ("train", "validation", "test"))
    sets = gapdecomp.training_sets(formula, pool, features=features, size=size)
    designs = designs_with_supplements(sets, formula, pool, validation, vectors, features, cluster)
    return gapdecomp.compare_training(
        designs,
        vectors,
        test=test,
        formula=formula,
        covariates=features,
        cluster=cluster,
        n_jobs=-1,
        progress=True,
    )


def simulated():
    for cause in ("selection", "prevalence"):
        switches = {"selection": False, "prevalence": False, cause: True}
        table, vectors = datasets.simulate_cooking(170_000, vectors=True, **switches)
        result = study(table, vectors, "cooking", ["outdoors"], 1000, [40_000, 10_000, 120_000])
        yield f"Simulated cooking, {cause} alone; simulated vectors, 1,000 training images", result


def celeba(space):
    whole = datasets.read_celeba(space.data / "celeba")
    table, vectors = space.images("celeba", whole)
    source = f"CelebA, {len(table):,} images; {space.model}"
    counted = gapdecomp.screen(table, classes=whole.attrs["attributes"], group="gender")
    space.table("screen_celeba", counted.table, source, latex=False)
    result = study(table, vectors, "Wavy_Hair", ["Black_Hair"], 160, [0.5, 0.2, 0.3], "identity")
    yield f"{source}, wavy hair by black hair, 160 training images", result


def with_kinds(labelled, name, features):
    """A feature implies its construct, so it is a kind of the class and not a covariate."""
    kind = labelled[features].idxmax(axis=1).where(labelled[features].any(axis=1), "unspecified")
    labelled = labelled.assign(kind=kind.where(labelled[name] == 1))
    return labelled[labelled["kind"] != "unspecified"]


def scene(table, vectors, name):
    """A construct's screening; and, if it has the images, its sets' size and their comparison."""
    objects = "objects" if "objects" in table else None
    try:
        labels = gapdecomp.label(table, name, captions="captions", objects=objects)
    except gapdecomp.GapDecompError as error:
        reason, _, _ = str(error).partition(":")
        return {"class": name, "status": "too thin", "reason": reason}, None
    features = [f.name for f in gapdecomp.Construct.load(name).features]
    labelled = pd.concat([table[["id", "gender"]], labels[[name, *features]]], axis=1)
    row = dict(gapdecomp.screen(labelled, classes=name, group="gender").table.iloc[0][SCREENED])
    if row["status"] == "too thin":
        return row, None
    labelled = with_kinds(labelled, name, features)
    part = gapdecomp.split(labelled, sizes=[0.6, 0.4], stratify=["kind", "gender"])
    size = len(labelled) // 12
    try:
        sets = gapdecomp.training_sets(
            f"{name} | gender", labelled[part == "train"], features="kind", size=size
        )
    except gapdecomp.GapDecompError as error:
        return row | {"status": "a feature is too thin", "reason": str(error)}, None
    result = gapdecomp.compare_training(
        sets, vectors, test=labelled[part == "test"], n_jobs=-1, progress=True
    )
    return row, (size, result)


def scenes(space, screens):
    """Every construct, labelled from captions and objects; studied where it has the images."""
    for folder, title, reader in (
        ("flickr8k", "Flickr8k", datasets.read_flickr),
        ("coco", "COCO", datasets.read_coco),
    ):
        table, vectors = space.images(folder, reader(space.data / folder).dropna(subset="gender"))
        source = f"{title}, {len(table):,} images; {space.model}"
        for name in gapdecomp.Construct.shipped():
            row, studied = scene(table, vectors, name)
            screens.append({"data": source, **row})
            if studied:
                size, result = studied
                yield f"{source}, {name.replace('_', ' ')}, {size} training images", result


def main():
    arguments = parser(__doc__).parse_args()
    space = Workspace.from_arguments(arguments, "training")
    screens = []
    results = dict([*simulated(), *celeba(space), *scenes(space, screens)])
    gapdecomp.write_table(pd.DataFrame(screens), space.results / "screen_constructs.csv")
    for name, view in (
        ("training", "overview"),
        ("training_measures", "tidy"),
        ("training_differences", "differences"),
    ):
        table = stack(
            {
                source: getattr(result, view)().drop(columns="model")
                for source, result in results.items()
            },
            "source",
        )
        gapdecomp.write_table(table, space.results / f"{name}.csv")
    space.figure("training", [(result.plot, source) for source, result in results.items()])


if __name__ == "__main__":
    run_script(main)
