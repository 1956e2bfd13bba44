"""One result of every kind, from data whose groups, classes and covariates have long names."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import planted

import gapdecomp
from gapdecomp import embed, retrieval

Y = "the_classifier_gave_the_right_answer_for_this_image"
D = "shows_a_person_preparing_or_cooking_food"
G = "perceived_group_of_the_main_person"
REFERENCE = "American Indian or Alaska Native, aged 70 or older"
FOCAL = "Native Hawaiian or Other Pacific Islander, aged 20 to 29"


def names(stem, count):
    return [f"{stem}_as_annotated_in_the_second_round_{i}" for i in range(count)]


def images(count, n=2400):
    """A table with ``count`` covariates, classes and further groups."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame(rng.random((n, count)) < 0.4, columns=names("taken_outdoors", count))
    df = df.astype(int).assign(id=range(n), person=np.arange(n) // 2)
    first = df.iloc[:, 0]
    df[G] = np.where(rng.random(n) < 0.3 + 0.4 * first, FOCAL, REFERENCE)
    df[D] = (rng.random(n) < 0.4 + 0.2 * first).astype(int)
    df["score"] = rng.normal(df[D] * (1.2 - first), 0.5)
    df[Y] = ((df["score"] > 0.5) == df[D]).astype(int)
    df["mended"] = df[Y].where(df.index % 2 == 0, 1)
    df["region"] = rng.choice([f"{FOCAL}, from region {i}" for i in range(count + 1)], n)
    df["kind"] = rng.choice(names("KITCHEN_UTENSIL", count + 1), n)
    df["guess"] = df["kind"].where(df[Y] == 1, df["kind"].to_numpy()[::-1])
    vectors = rng.normal(size=(n, 8)) + 1
    vectors[:, 0] += 2 * df[D]
    return df, embed.Embeddings(df["id"], vectors, "none")


@functools.cache
def every_result(count):
    """Each result by name, with the options of each of its plots."""
    df, vectors = images(count)
    x = names("taken_outdoors", count)
    formula = f"{Y} ~ {D} | {G}"

    def kinds(result, *wanted):
        return result, [{"kind": kind} for kind in wanted]

    def one(result):
        return result, [{}]

    before, after = (
        gapdecomp.decompose(f"{y} ~ {D} | {G}", df, covariates=x, settings=x, search=False)
        for y in (Y, "mended")
    )
    models = {f"{name}, fine-tuned on the balanced training set": before for name in "AB"}
    change = gapdecomp.compare({**models, "after": after})
    classes = gapdecomp.decompose(f"{Y} ~ C(kind) | {G}", df)
    groups = gapdecomp.decompose_groups(f"{Y} ~ {D} | region", df)
    spread = gapdecomp.dispersion(
        vectors, images(count + 5)[0], group=G, attributes=names("taken_outdoors", count + 5)
    )
    sets = gapdecomp.training_sets(f"{D} | {G}", df[:1800], features=x, size=200)
    designs = dict.fromkeys(names("design", count), sets["both"])
    scores = dict.fromkeys(x, "score")
    faces, table = planted.problem(300)
    table = table.rename(columns={"g": G})
    board = {"group": G, "k": 20, "queries": planted.QUERIES[:1], "splits": 2}
    cooking = gapdecomp.Construct.load("cooking")
    constructs = [replace(cooking, name=name) for name in names(D, count)]
    captioned = df.assign(caption=np.where(df[D], "a cook", "a cat"))
    once = {"group": G, "captions": "caption", "splits": 1}
    return {
        "decompose": kinds(before, "components", "waterfall", "overlap", "settings", "drivers"),
        "three components": one(gapdecomp.decompose(formula, df, untreated_outcome=1)),
        "classes": kinds(classes, "components", "waterfall", "classes", "rates"),
        "groups": kinds(groups, "components", "total"),
        "sensitivity": one(before.sensitivity(benchmark=x[:2])),
        "guessed groups": one(gapdecomp.decompose(formula, df).sensitivity(group_error=0.05)),
        "moderated": one(
            gapdecomp.mediate(f"{Y} ~ {G}", df, mediator=D, moderator="kind", bootstrap=0)
        ),
        "study": one(gapdecomp.study(constructs, captioned, vectors, **once)),
        "group sensitivity": one(groups.sensitivity()),
        "compare": kinds(change, "components", "groups", "settings"),
        "table": one(gapdecomp.table(dict.fromkeys(names("model", count), before))),
        "explain": kinds(
            gapdecomp.explain(df, truth=D, score="score", threshold=0.5, group="region"),
            "rates",
            "components",
        ),
        "explain classes": one(gapdecomp.explain(df, truth="kind", prediction="guess", group=G)),
        "thin explain": one(
            gapdecomp.explain(df[:20], truth=D, score="score", threshold=0.5, group=G)
        ),
        "discover": one(gapdecomp.discover(formula, df, candidates=x, top=count)),
        "mediate": one(gapdecomp.mediate(f"{Y} ~ {G}", df, mediator=x, bootstrap=0)),
        "natural effects": one(
            gapdecomp.mediate(f"{Y} ~ {G}", df, mediator=x, interaction=True, bootstrap=0)
        ),
        "audit": one(gapdecomp.audit(f"{' + '.join(x)} | {G}", df, margin=0.1)),
        "group audit": one(gapdecomp.audit(f"{Y} | {G} * {D}", df)),
        "dispersion": one(spread),
        "dispersion mediate": one(spread.mediate(bootstrap=50)),
        "stacked": one(spread.stacked()),
        "tradeoff": one(spread.tradeoff()),
        "erased": one(spread.erased(bootstrap=50)),
        "placebo": one(spread.placebo(shuffles=3, cov_type="HC3")),
        "recall": one(gapdecomp.decompose_recall(df, group=G, scores=scores, bootstrap=20)),
        "repairs": kinds(
            gapdecomp.compare_repairs(vectors, df, group=G, classes=[D]), "changes", "tradeoff"
        ),
        "screen": one(gapdecomp.screen(df, classes=x, group=G, outcomes=Y)),
        "screen of counts": one(gapdecomp.screen(df, classes=[D], group="region")),
        "thin screen": one(gapdecomp.screen(df[:150], classes=[D], group=G, outcomes=Y)),
        "training sets": one(sets),
        "compare training": one(
            gapdecomp.compare_training(
                designs, vectors, test=df[1800:], formula=f"{D} | {G}", repeats=2
            )
        ),
        "leaderboard": one(retrieval.leaderboard(faces, table, encoder=planted.encoder(), **board)),
    }
