"""Repairs, training sets, supplements and retrieval."""

import functools

import pandas as pd

import gapdecomp
from gapdecomp import retrieval
from tests.golden import data

VECTORS, GALLERY = data.gallery(600)
FEW = VECTORS.select(range(6))


@functools.cache
def prompted():
    return gapdecomp.compare_repairs(
        VECTORS, GALLERY, group="colour", classes=data.PROMPTS, encoder=data.encoder()
    )


def predicted():
    tried = prompted()
    methods = tried.table["method"]
    return pd.DataFrame(
        {name: tried.classifier(name).predict(FEW, GALLERY.head(6))["score"] for name in methods}
    )


def repaired(method):
    return gapdecomp.repair(VECTORS, GALLERY, group="colour", method=method).transform(FEW)


@functools.cache
def sets(features="outdoors", **options):
    return gapdecomp.training_sets(
        "cooking | gender", data.pool(), features=features, size=60, **options
    )


def members(designs):
    return pd.DataFrame({name: rows["id"].tolist() for name, rows in designs.items()})


def compare_training(designs, **options):
    vectors = data.training_vectors()
    return gapdecomp.compare_training(designs, vectors, test=data.held_out(), repeats=2, **options)


def supplement(result, **options):
    pool = data.pool()
    chosen = gapdecomp.supplement(result, train=pool.head(80), pool=pool, budget=20, **options)
    return chosen["id"]


def decomposed():
    return gapdecomp.decompose("correct ~ cooking | gender", data.photos(), covariates="outdoors")


def supplement_from(analyse):
    table, _ = data.predictions()
    result = analyse(table.head(900))
    return gapdecomp.supplement(result, pool=table.tail(300), budget=20, captions="caption")["id"]


class Sharpened(retrieval.Method):
    name = "sharpened"
    needs = frozenset({"reference"})

    def query_vectors(self, task, reference):
        return task.query_vectors - reference.vectors.mean(axis=0)


def leaderboard(**options):
    options |= {"queries": data.QUERIES, "relevant": {"baby": "baby"}, "encoder": data.encoder()}
    return retrieval.leaderboard(
        VECTORS, GALLERY, group="colour", k=25, splits=3, cache=False, **options
    )


CASES = {
    "repairs_prompted_float32": prompted,
    "repairs_classifiers_float32": predicted,
    "repairs_held_out_float32": lambda: prompted().predictions("balanced-probe").head(20),
    "repairs_classes_clusters_float32": lambda: gapdecomp.compare_repairs(
        *data.faces(), group="gender", classes=["a2", "a5", "rare"], cluster="person"
    ),
    "repair": lambda: gapdecomp.repair(*data.faces(), group="gender", cluster="person"),
    "repair_geometry_float32": lambda: repaired("geometry"),
    "repair_tangent_float32": lambda: repaired("tangent"),
    "repair_whitened_float32": lambda: repaired("whitened"),
    "repair_projection_float32": lambda: repaired("projection"),
    "split": lambda: gapdecomp.split(data.photos(60), sizes=[0.7, 0.3], stratify="gender"),
    "split_clusters": lambda: gapdecomp.split(
        data.photos(60), sizes={"pool": 0.6, "test": 0.4}, cluster="person"
    ),
    "sets": sets,
    "sets_members": lambda: members(sets()),
    "sets_draw": lambda: sets().draw("both", 7)["id"],
    "sets_continuous": lambda: sets(("light", "outdoors")),
    "compare_training": lambda: compare_training(sets()),
    "compare_training_own_sets": lambda: compare_training(
        {"few": data.pool().head(60), "all": data.pool()},
        formula="cooking | gender",
        covariates="light",
        cluster="person",
    ),
    "supplement": lambda: supplement(decomposed()),
    "supplement_class": lambda: supplement(decomposed(), strategy="class"),
    "supplement_random": lambda: supplement(decomposed(), strategy="random"),
    "supplement_discovery": lambda: supplement_from(
        lambda table: gapdecomp.discover("correct ~ cooking | gender", table, captions="caption")
    ),
    "supplement_explanation": lambda: supplement_from(
        lambda table: gapdecomp.explain(
            table, truth="cooking", score="score", group="gender", captions="caption"
        )
    ),
    "skew": lambda: retrieval.skew(VECTORS.vectors[:, :2].T, GALLERY["colour"], k=40),
    "leaderboard": leaderboard,
    "leaderboard_own_method": lambda: leaderboard(
        methods=[Sharpened(), "calibrated"], strength=0.5
    ),
}
