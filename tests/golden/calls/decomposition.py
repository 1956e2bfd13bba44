"""``decompose``, of two classes and of many."""

import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB

import gapdecomp
from tests.golden import data

CLASSES = "correct ~ activity | gender"


def decompose(formula="correct ~ cooking | gender", photos=None, **options):
    options.setdefault("covariates", data.ANNOTATIONS)
    return gapdecomp.decompose(formula, data.more_photos() if photos is None else photos, **options)


def vectors():
    return data.photo_vectors(data.photos())


def supplied():
    photos = data.photos()
    chances = {"propensity": 0.5 - 0.1 * photos["outdoors"], "untreated": 0.75}
    nuisance = pd.DataFrame(chances | {"treated": 0.7 - 0.3 * photos["outdoors"]})
    return decompose(covariates=None, nuisance=nuisance)


def with_a_step():
    photos = data.photos(2000)
    bright = photos["light"] > 0.6
    photos["cooking"] |= bright & (photos.index % 3 > 0)
    photos["correct"] &= ~(bright & (photos["cooking"] == 1) & (photos.index % 4 > 0))
    return decompose(photos=photos, covariates=["light", "focus"])


def manual(**options):
    images, embeddings = gapdecomp.datasets.simulate_cooking(3000, vectors=True)
    options.setdefault("covariates", embeddings)
    return decompose(photos=images, **options)


CASES = {
    "no_covariates": lambda: decompose(covariates=None),
    "annotations": decompose,
    "at_90": lambda: decompose().tidy(level=0.9),
    "predictions": lambda: decompose(photos=data.photos(120), covariates="light").fit.predictions(),
    "other_reference": lambda: decompose(reference="male"),
    "errors_as_outcome": lambda: decompose("wrong ~ cooking | gender", correct_value=0),
    "continuous_outcome": lambda: decompose("score ~ cooking | gender"),
    "three_components": lambda: decompose(untreated_outcome=1),
    "untidy": lambda: decompose(photos=data.untidy_photos(), covariates=["light", "constant"]),
    "searched_step": with_a_step,
    "no_search": lambda: decompose(search=False, folds=3, repeats=3),
    "trimmed": lambda: decompose(trim=0.25),
    "clipped": lambda: decompose(clip=0.3),
    "weights": lambda: decompose(weights="weight"),
    "clusters": lambda: decompose(cluster="person"),
    "bootstrap": lambda: decompose(bootstrap=20),
    "bootstrap_bca": lambda: decompose(bootstrap=40, cluster="person", interval="bca"),
    "bootstrap_perturbed": lambda: decompose(bootstrap=40, refit=False, interval="basic"),
    "parametric": lambda: decompose(method="parametric"),
    "parametric_weights": lambda: decompose(method="parametric", weights="weight"),
    "conditional": lambda: decompose(covariates="light", conditional_on="outdoors"),
    "conditional_parametric": lambda: decompose(
        covariates="light", conditional_on="focus", method="parametric"
    ),
    "own_learners": lambda: decompose(
        outcome_model=LinearRegression(), propensity_model=GaussianNB()
    ),
    "own_predictions": supplied,
    "kinds": lambda: decompose(covariates=None, settings="kind"),
    "settings": lambda: decompose(covariates="light", settings=["outdoors", "focus", "kind"]),
    "settings_weights_clusters": lambda: decompose(
        covariates="light", settings="outdoors", weights="weight", cluster="person"
    ),
    "settings_bootstrap": lambda: decompose(covariates=None, settings="focus", bootstrap=20),
    "vectors": lambda: decompose(covariates=vectors()),
    "vectors_and_annotations": lambda: decompose(covariates=vectors(), annotations="light"),
    "manual_settings": lambda: manual(covariates=["outdoors", "kitchen"], settings="kind"),
    "manual_vectors": manual,
    "classes": lambda: decompose(CLASSES, untreated="none", covariates=None),
    "classes_annotations": lambda: decompose(CLASSES, untreated="none"),
    "classes_settings": lambda: decompose(CLASSES, covariates="light", settings="focus"),
    "classes_pooled": lambda: decompose("correct ~ pastime | gender", min_cell=20, covariates=None),
    "classes_weights_clusters": lambda: decompose(CLASSES, weights="weight", cluster="person"),
    "classes_bootstrap": lambda: decompose(CLASSES, covariates="light", bootstrap=20),
}
