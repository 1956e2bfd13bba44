"""Why what is read off the image is a setting, and no annotation: blond hair in CelebA."""

import warnings

import numpy as np
import pandas as pd
from common import Workspace, encoder, model_name, parser, run_script
from output import Page, grid, interval, number

import gapdecomp
from gapdecomp import datasets, embed

CLASS = {1: "a photo of a person with blond hair", 0: "a photo of a person with dark hair"}
ANNOTATIONS = "Young Smiling Eyeglasses Heavy_Makeup Wearing_Hat Pale_Skin Bangs Wavy_Hair Chubby"
CONTEXTS = (
    "outdoors, indoors, on a red carpet, in a studio, on a stage, at a sports event, at night, "
    "in sunlight, in a crowd, against a plain wall, in black and white, that is blurry"
)
RANDOM = "12 random directions, 20 sets"


def selection(table, **covariates):
    formula = "correct ~ Blond_Hair | gender"
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        result = gapdecomp.decompose(formula, table, cluster="identity", **covariates)
    return result.tidy().set_index("term").loc["selection", ["estimate", "conf_low", "conf_high"]]


def in_brief(fits):
    if len(fits) == 1:
        return interval(fits.iloc[0])
    clear = (fits["conf_low"] * fits["conf_high"] > 0).sum()
    low, high = map(number, fits["estimate"].agg(["min", "max"]))
    return f"{low} to {high}; {clear} exclude zero"


def main():
    arguments = parser(__doc__).parse_args()
    space = Workspace.from_arguments(arguments)
    table, vectors = space.images("celeba", datasets.read_celeba(space.data / "celeba"))
    model = encoder(vectors.model)
    predicted = embed.zero_shot(vectors, CLASS, encoder=model)["prediction"]
    table["correct"] = table["id"].map(predicted) == table["Blond_Hair"]
    prompts = {context: f"a photo {context}" for context in CONTEXTS.split(", ")}
    contexts = embed.concept_scores(vectors, prompts, remove=CLASS, encoder=model)
    directions = np.random.default_rng(0).normal(size=(20, vectors.vectors.shape[1], 12))
    choices = [
        ("Nine other annotations", ANNOTATIONS.split()),
        ("12 context scores, class removed", contexts),
        *((RANDOM, vectors.vectors @ own) for own in directions),
        ("The whole vector", vectors),
    ]
    found = pd.DataFrame(
        {"covariates": name, "read_as": reading, **selection(table, **{reading: own})}
        for name, own in choices
        for reading in ("annotations", "settings")
    )
    cells = [
        {"Covariates": name, "column": f"Read as {reading}", "text": in_brief(fits)}
        for (name, reading), fits in found.groupby(["covariates", "read_as"], sort=False)
    ]
    page = Page(arguments.out / "covariates", "Why a score is a setting, and not an annotation")
    page.text(
        "The class moves whatever is read off an image. Read as an annotation, which the class "
        "cannot change, that movement passes for selection, even along directions that mean "
        "nothing. Read as settings, the true value is still not known to be zero, since blond hair "
        "may change men's and women's photos differently."
    )
    page.table(
        "selection",
        found,
        grid(pd.DataFrame(cells), "Covariates", "column", lambda row: row["text"]),
        "Table C1. Selection in the gender gap in zero-shot accuracy for blond hair",
        f"{len(table):,} images of CelebA (Liu et al. 2015); {model_name(vectors.model)}",
        ["Men minus women, with 95% intervals that are clustered by person."],
    )
    page.save()


if __name__ == "__main__":
    run_script(main)
