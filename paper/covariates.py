"""Why what is read off the image is a setting, and no annotation: blond hair in CelebA."""

import warnings

import numpy as np
import pandas as pd
from common import Workspace, parser, run_script

import gapdecomp
from gapdecomp import datasets, embed

CLASS = {1: "a photo of a person with blond hair", 0: "a photo of a person with dark hair"}
ANNOTATIONS = [
    "Young",
    "Smiling",
    "Eyeglasses",
    "Heavy_Makeup",
    "Wearing_Hat",
    "Pale_Skin",
    "Bangs",
    "Wavy_Hair",
    "Chubby",
]
CONTEXTS = [
    "outdoors",
    "indoors",
    "on a red carpet",
    "in a studio",
    "on a stage",
    "at a sports event",
    "at night",
    "in sunlight",
    "in a crowd",
    "against a plain wall",
    "in black and white",
    "that is blurry",
]
FORMULA = "correct ~ Blond_Hair | gender"
RANDOM_SETS = 20


def selection(table, **covariates):
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        result = gapdecomp.decompose(FORMULA, table, cluster="identity", **covariates)
    row = result.tidy().set_index("term").loc["selection"]
    return {
        "selection": row["estimate"],
        **row[["conf_low", "conf_high"]],
        "said_to_rest_on_them": "Selection rests on" in result.summary(),
    }


def random_scores(table, vectors, seed):
    """As many scores as there are contexts, along directions that mean nothing."""
    directions = np.random.default_rng(seed).normal(size=(vectors.vectors.shape[1], len(CONTEXTS)))
    return vectors.align(table["id"]) @ directions


def main():
    arguments = parser(__doc__).parse_args()
    space = Workspace.from_arguments(arguments, "covariates")
    table, vectors = space.images("celeba", datasets.read_celeba(space.data / "celeba"))
    predicted = embed.zero_shot(vectors, CLASS, encoder=space.encoder)["prediction"]
    table["correct"] = table["id"].map(predicted) == table["Blond_Hair"]
    prompts = {context: f"a photo {context}" for context in CONTEXTS}
    contexts = embed.concept_scores(vectors, prompts, remove=CLASS, encoder=space.encoder)
    choices = {
        "nine other annotations": ANNOTATIONS,
        "12 context scores, class removed": contexts,
        "the whole embedding": vectors,
    }
    for seed in range(RANDOM_SETS):
        choices[f"12 random directions, set {seed + 1}"] = random_scores(table, vectors, seed)
    rows = [
        {"covariates": name, "as": reading, **selection(table, **{reading: own})}
        for name, own in choices.items()
        for reading in ("annotations", "settings")
    ]
    note = f"CelebA, {len(table):,} images; {space.model}"
    space.table("covariates", pd.DataFrame(rows), note)
    space.table("rates", gapdecomp.decompose(FORMULA, table, cluster="identity").rates(), note)


if __name__ == "__main__":
    run_script(main)
