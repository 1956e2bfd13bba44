"""How covariates that reveal the class distort the decomposition: blond hair in CelebA."""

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


def main():
    arguments = parser(__doc__).parse_args()
    space = Workspace.from_arguments(arguments, "covariates")
    table, vectors = space.images("celeba", datasets.read_celeba(space.data / "celeba"))
    predicted = embed.zero_shot(vectors, CLASS, encoder=space.encoder)["prediction"]
    table["correct"] = table["id"].map(predicted) == table["Blond_Hair"]
    contexts = embed.concept_scores(
        vectors, [f"a photo {c}" for c in CONTEXTS], remove=CLASS, encoder=space.encoder
    )
    choices = {
        "nine other annotations": ANNOTATIONS,
        "12 context scores, class removed": contexts.loc[table["id"]].to_numpy(),
        "the whole embedding": vectors,
    }
    rows = []
    for name, covariates in choices.items():
        result = gapdecomp.decompose(
            "correct ~ Blond_Hair | gender", table, covariates=covariates, cluster="identity"
        )
        checks = result.diagnostics
        selection = result.tidy().set_index("term").loc["selection"]
        rows.append(
            {
                "covariates": name,
                "total": result.params["total"],
                "auc_female": checks["auc"]["female"],
                "auc_male": checks["auc"]["male"],
                "share_clipped": np.average(
                    checks["share_clipped"], weights=checks["n_treated"] + checks["n_untreated"]
                ),
                "selection": selection["estimate"],
                **selection[["conf_low", "conf_high"]],
                "overlap_warning": any(
                    isinstance(w, gapdecomp.OverlapWarning) for w in result.warnings
                ),
            }
        )
    space.table("covariates", pd.DataFrame(rows), f"CelebA, {len(table):,} images; {space.model}")


if __name__ == "__main__":
    run_script(main)
