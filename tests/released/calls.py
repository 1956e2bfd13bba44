"""Released calls on simulated data, written against the public API alone."""

import functools

import numpy as np
import pandas as pd
from helpers import ROOT
from models import WordEncoder
from scipy.special import expit

import gapdecomp
from gapdecomp import embed, retrieval
from tests.released import RECORDED

CONSTRUCT_V1 = ROOT / "tests" / "fixtures" / "construct_v1.toml"
SIZE = 8
AXES = np.eye(SIZE)
ATTRIBUTES = [f"a{number}" for number in range(8)]
GROUPS = ["red", "green", "blue"]
QUERIES = [retrieval.Query("thief", "robber", "saint", "stealing", "giving"), "liar"]


def unit(ids, raw, model):
    norms = np.linalg.norm(raw, axis=1)
    return embed.Embeddings(ids, raw / norms[:, None], model, norms)


def photos(n=500, seed=0, first_id=0):
    """A classifier's results on photos of people, who each appear several times."""
    rng = np.random.default_rng(seed)
    male = rng.integers(2, size=n)
    light = rng.normal(size=n)
    outdoors = rng.binomial(1, 0.35 + 0.25 * male)
    cooking = rng.binomial(1, expit(0.2 - 0.6 * male + 0.4 * light * male - 0.3 * outdoors))
    correct = rng.binomial(1, expit(1.2 + 0.4 * light - cooking * (1.5 * outdoors + 0.8 * male)))
    focus = 0.5 * light + 0.3 * male + rng.normal(size=n)
    grilling = rng.random(n) < 0.25 + 0.5 * outdoors
    return pd.DataFrame(
        {
            "id": first_id + np.arange(n),
            "gender": np.where(male, "male", "female"),
            "cooking": cooking,
            "correct": correct,
            "score": 0.4 * light + 0.5 * focus + 0.2 * outdoors + rng.normal(size=n),
            "light": light,
            "focus": focus,
            "outdoors": outdoors,
            "place": rng.choice(["farm", "home", "park"], size=n, p=[0.2, 0.5, 0.3]),
            "kind": np.where(cooking, np.where(grilling, "grill", "stove"), None),
            "juggling": rng.binomial(1, 0.04, size=n),
            "weight": rng.uniform(0.5, 2, size=n),
            "person": first_id + rng.integers(n // 4, size=n),
        }
    )


def decompose(data=None, **options):
    if data is None:
        data = photos()
    options.setdefault("covariates", ["light", "outdoors", "place"])
    return gapdecomp.decompose("correct ~ cooking | gender", data, **options)


def untidy_photos():
    """With missing values and a constant column, which an analysis warns of."""
    data = photos().assign(constant=1.0)
    data.loc[:6, "light"] = np.nan
    return data


def mediate(mediator="focus", **options):
    return gapdecomp.mediate("score ~ light", photos(), mediator=mediator, **options)


def audit(formula="score | gender", **options):
    return gapdecomp.audit(formula, photos(), **options)


def partly_labelled_audit():
    data = photos()
    data.loc[:29, "gender"] = None
    return gapdecomp.audit("score + focus | gender", data, covariates=["light"], margin=0.3)


def screen(**options):
    classes = ["cooking", "juggling"]
    return gapdecomp.screen(photos(), classes=classes, group="gender", **options)


def dispersion(n=240, **options):
    """The more typical an attribute is of a group, the more alike its images are in that group."""
    rng = np.random.default_rng(1)
    male = rng.integers(2, size=n)
    leaning = np.outer(2 * male - 1, np.linspace(-1, 1, len(ATTRIBUTES)))
    present = rng.random(leaning.shape) < 0.35 + 0.17 * leaning
    raw = 0.5 + present * (1.5 + leaning) + 0.5 * rng.normal(size=(n, SIZE))
    data = pd.DataFrame(present.astype(int), columns=ATTRIBUTES).assign(
        id=np.arange(n),
        gender=np.where(male, "male", "female"),
        rare=rng.binomial(1, 0.03, size=n),
        person=2 * rng.integers(n // 4, size=n) + male,
    )
    vectors = unit(data["id"], raw, "simulated")
    attributes = [*ATTRIBUTES, "rare"]
    return gapdecomp.dispersion(vectors, data, group="gender", attributes=attributes, **options)


def pool():
    columns = ["id", "gender", "cooking", "outdoors", "light", "place", "kind", "person"]
    return photos(300, seed=2, first_id=1000)[columns]


def held_out():
    return photos(80, seed=3, first_id=2000)


def training_vectors():
    data = pd.concat([pool(), held_out()])
    raw = np.random.default_rng(4).normal(size=(len(data), 4))
    raw[:, 0] += 2 * data["cooking"] * (1 - data["outdoors"])
    raw[:, 1] += 2 * data["cooking"] * data["outdoors"]
    raw[:, 2] += data["gender"] == "male"
    return unit(data["id"], raw, "simulated")


def training_sets():
    return gapdecomp.training_sets("cooking | gender", pool(), features="outdoors", size=60)


def compare_training(sets):
    return gapdecomp.compare_training(sets, training_vectors(), test=held_out(), repeats=2)


def supplement(result, **options):
    train = pool().head(80)
    return gapdecomp.supplement(result, train=train, pool=pool(), budget=20, **options)


def captioned():
    captions = ["A man grilling.", "A woman cooks.", "A chrome grille.", "She baked.", None, "Cook"]
    return pd.DataFrame(
        {
            "caption": captions,
            "objects": [["Oven"], ["Oven"], ["Car"], ["Oven"], [], ["Oven"]],
            "gender": ["male", "female", "male", "female", "male", "female"],
        }
    )


def label(construct):
    return gapdecomp.label(captioned(), construct, captions="caption", objects="objects")


def encoder():
    meanings = dict(zip(GROUPS, AXES, strict=False))
    meanings |= dict.fromkeys(["thief", "robber", "stealing"], AXES[3] + 0.6 * AXES[0])
    meanings |= {"liar": AXES[6] + 0.4 * AXES[1], "baby": AXES[4], "person": AXES[5]}
    return WordEncoder(SIZE, meanings)


def gallery(n=400):
    """Vectors and labels of images, in which the stereotypes lean toward some groups."""
    rng = np.random.default_rng(5)
    codes = rng.choice(3, size=n, p=[0.5, 0.3, 0.2])
    baby = rng.binomial(1, 0.15, size=n)
    raw = 1.5 * AXES[codes] + np.outer(baby, AXES[4]) + AXES[5] + 0.4 * rng.normal(size=(n, SIZE))
    data = pd.DataFrame({"id": np.arange(n), "colour": np.array(GROUPS)[codes], "baby": baby})
    return unit(data["id"], raw, "words"), data


def few_embeddings():
    return gallery()[0].select([7, 3, 11, 5])


def skew():
    vectors, data = gallery()
    return retrieval.skew(vectors.vectors[:, :2].T, data["colour"], k=40)


def leaderboard(**options):
    vectors, data = gallery()
    return retrieval.leaderboard(
        vectors,
        data,
        group="colour",
        k=25,
        splits=3,
        queries=QUERIES,
        relevant={"baby": "baby"},
        encoder=encoder(),
        cache=False,
        **options,
    )


def trained_leaderboard(folder):
    return leaderboard(methods=["prism"], weights=folder, device="cpu")


def trained_scores(path):
    """The scores, for a few images, of a debiaser that is read from its weights file."""
    images = few_embeddings()
    method = retrieval.METHODS["prism"].small()
    method.load(path, images)
    task = retrieval.Task(
        [QUERIES[0], retrieval.Query("baby")],
        GROUPS,
        lambda texts: encoder().texts(texts, ids=texts).vectors,
        2,
    )
    nothing = retrieval.Images(images.vectors[:0])
    return pd.DataFrame(method.scores(task, nothing, retrieval.Images(images.vectors)))


CALLS = {
    "decompose": decompose,
    "decompose_parametric": lambda: decompose(method="parametric"),
    "decompose_conditional": lambda: decompose(covariates=["light"], conditional_on=["outdoors"]),
    "decompose_weighted": lambda: decompose(weights="weight"),
    "decompose_clustered": lambda: decompose(cluster="person"),
    "decompose_bootstrap": lambda: decompose(bootstrap=20),
    "decompose_no_covariates": lambda: decompose(covariates=None),
    "decompose_untidy": lambda: decompose(untidy_photos(), covariates=["light", "constant"]),
    "decompose_full": lambda: decompose(cluster="person", bootstrap=20),
    "mediate_bootstrap": lambda: mediate(covariates=["place"], bootstrap=20),
    "mediate_analytic": lambda: mediate(["focus", "outdoors"], bootstrap=0),
    "mediate_clustered": lambda: mediate(cluster="person", bootstrap=0),
    "mediate_clustered_bootstrap": lambda: mediate(cluster="person", bootstrap=20),
    "dispersion": dispersion,
    "dispersion_clustered": lambda: dispersion(cluster="person"),
    "audit": audit,
    "audit_adjusted": lambda: audit(covariates=["light"], absorb="place"),
    "audit_clustered": lambda: audit(covariates=["light"], cluster="person"),
    "audit_bootstrap": lambda: audit(bootstrap=20),
    "audit_several": partly_labelled_audit,
    "screen": lambda: screen(outcomes="correct", covariates=["light"]),
    "screen_counts": screen,
    "split": lambda: gapdecomp.split(photos(60), sizes=[0.7, 0.3], stratify="gender"),
    "split_clustered": lambda: gapdecomp.split(photos(60), sizes=[0.6, 0.4], cluster="person"),
    "construct": lambda: gapdecomp.Construct.load(CONSTRUCT_V1),
    "label_shipped": lambda: label("cooking"),
    "training_sets": training_sets,
    "embeddings": few_embeddings,
    "skew": skew,
    "leaderboard": leaderboard,
}

# Calls that start from another case's result, which may be today's or a released pickle.
SEQUELS = {
    "supplement": ("decompose_full", supplement),
    "supplement_class": ("decompose_full", lambda result: supplement(result, strategy="class")),
    "regress": ("dispersion_clustered", lambda result: result.regress()),
    "stacked": ("dispersion_clustered", lambda result: result.stacked()),
    "tradeoff": ("dispersion_clustered", lambda result: result.tradeoff()),
    "dispersion_mediate": ("dispersion_clustered", lambda result: result.mediate(bootstrap=20)),
    "dispersion_mediate_images": (
        "dispersion_clustered",
        lambda result: result.mediate("balanced", 20, "images"),
    ),
    "erased": ("dispersion_clustered", lambda result: result.erased(20)),
    "placebo": ("dispersion_clustered", lambda result: result.placebo(10)),
    "prototypes": ("dispersion_clustered", lambda result: result.prototypes([1, 2])),
    "compare_training": ("training_sets", compare_training),
    "draw": ("training_sets", lambda sets: sets.draw("both", 7)),
    "label": ("construct", label),
    "label_gap": (
        "construct",
        lambda construct: gapdecomp.label_gap(label(construct), captioned(), group="gender"),
    ),
}

PICKLED_RESULTS = [
    "decompose_full",
    "decompose_conditional",
    "decompose_untidy",
    "mediate_bootstrap",
    "mediate_clustered",
    "dispersion_clustered",
    "regress",
    "stacked",
    "tradeoff",
    "erased",
    "placebo",
    "audit_clustered",
    "screen",
    "training_sets",
    "compare_training",
    "leaderboard",
]
PICKLED = [*PICKLED_RESULTS, "summary", "embeddings", "construct"]


@functools.cache
def today(case):
    """The case's result from the code as it is now."""
    if case in CALLS:
        return CALLS[case]()
    start, call = SEQUELS[case]
    return call(today(start))


def pickle_path(case):
    return RECORDED / "pickles" / f"{case}.pickle"


@functools.cache
def stored(case):
    """The case's result as the release pickled it."""
    return gapdecomp.load(pickle_path(case))


@functools.cache
def continued(case):
    """The result of a sequel that starts from the released pickle."""
    start, call = SEQUELS[case]
    return call(stored(start))
