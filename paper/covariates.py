"""Why scores read off the image are settings, and not covariates: blond hair in CelebA."""

import warnings
from functools import partial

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


def as_covariates(table, covariates):
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        result = gapdecomp.decompose(FORMULA, table, covariates=covariates, cluster="identity")
    selection = result.tidy().set_index("term").loc["selection"]
    return {
        "selection": selection["estimate"],
        **selection[["conf_low", "conf_high"]],
        "auc_female": result.diagnostics["auc"]["female"],
        "auc_male": result.diagnostics["auc"]["male"],
        "warnings": " ".join(sorted({type(warning).__name__ for warning in result.warnings})),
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
    rows = [{"covariates": name, **as_covariates(table, own)} for name, own in choices.items()]
    note = f"CelebA, {len(table):,} images; {space.model}"
    space.table("covariates", pd.DataFrame(rows), note)

    result = gapdecomp.decompose(
        FORMULA, table, covariates=ANNOTATIONS, settings=contexts, cluster="identity"
    )
    space.table("rates", result.rates(), note)
    space.table("settings", result.by_setting(), note)
    space.figure("settings", [(partial(result.plot, kind="settings"), note)])


if __name__ == "__main__":
    run_script(main)
