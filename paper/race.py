"""The dispersion slope for race in UTKFace, by the plan in ``results/race/plan.md``."""

import math
from itertools import pairwise

import pandas as pd
from common import Workspace, model_name, parser, run_script, say, utkface
from output import MINUS, STARS, Page, canvas, grid, number, stack, with_error
from scipy import stats
from statsmodels.stats.multitest import multipletests

import gapdecomp

RACES = ["Black", "Asian", "Indian"]
STARTS = [0, 3, *range(10, 80, 10)]
BANDS = [*(f"{start}\N{EN DASH}{end - 1}" for start, end in pairwise(STARTS)), "70+"]
PLANNED = "Planned test"


def slopes(table, vectors, by=("band", "gender"), cov_type=None, **options):
    """For each race against White, the regression across the cells of ``by``."""
    band = pd.cut(table["age"], [*STARTS, math.inf], right=False, labels=BANDS)
    table = table.assign(band=band).dropna(subset=["band", "gender", "race"])
    attributes = pd.get_dummies(table[list(by)].astype(str).agg(" ".join, axis=1))
    options |= {"attributes": list(attributes), "group": "race", "reference": "White"}
    for race in RACES:
        result = gapdecomp.dispersion(vectors, table.join(attributes), focal=race, **options)
        yield race, result.nobs, result.regress(cov_type=cov_type)


def rows(fits):
    lines = [
        {"race": race, **fit.tidy().iloc[1].drop("term"), "attributes": fit.nobs, "faces": faces}
        for race, faces, fit in fits
    ]
    return pd.DataFrame(lines)


def main():
    arguments = parser(__doc__).parse_args()
    space = Workspace.from_arguments(arguments)
    table, vectors = utkface(space)
    source = f"UTKFace (Zhang, Song and Qi 2017); {model_name(vectors.model)}"
    copies = pd.Series([vector.tobytes() for vector in vectors.vectors]).duplicated()
    planned = list(slopes(table, vectors))
    checks = {
        "The paper's settings": slopes(table, vectors, cov_type="nonrobust", statistic="median"),
        "Age bands alone": slopes(table, vectors, by=["band"]),
        "Without duplicate faces": slopes(table[~copies], vectors),
        "Without cells under 30 (unplanned)": slopes(table, vectors, min_cell=30),
    }
    others = {model_name(model): model for model in space.models("utkface")[1:]}
    for name, model in others.items():
        checks[f"{name}, on a sample"] = slopes(*utkface(space, model))
    say("Fitting the checks")
    main = rows(planned)
    freedom = main["attributes"] - 2
    main["p_adjusted"] = multipletests(main["p_value"], method="holm")[1]
    main["detectable"] = main["std_error"] * (
        stats.t.isf(0.025, freedom) + stats.t.isf(0.2, freedom)
    )
    found = stack({PLANNED: main} | {name: rows(own) for name, own in checks.items()}, "analysis")

    page = Page(arguments.out / "race", "Does dispersion follow stereotypes of race?")
    shown = main[main["p_adjusted"] < 0.05]
    signs = shown["estimate"].gt(0).map({True: "positive", False: "negative"})
    said = " and ".join("the slope is " + signs + " for " + shown["race"] + " faces")
    page.text(
        "The paper's claim predicts a positive slope: a race's faces are more alike, beside White "
        "faces, in the age bands where that race is commoner. **After Holm's adjustment, "
        f"{said or 'none of the three slopes differs clearly from zero'}.** The attributes are age "
        "bands by gender, and the [plan](plan.md) was fixed beforehand, though the repository's "
        "history does not show that."
    )
    named = found.assign(race=found["race"] + f" {MINUS} White").rename(columns={"analysis": ""})
    footer = {
        "Holm's p-value": main["p_adjusted"].map(lambda p: number(p) if p >= 0.001 else "<0.001"),
        "Slope detectable, 80% power": main["detectable"].map(number),
        "Attributes": main["attributes"],
        "Faces": main["faces"].map("{:,}".format),
    }
    cells = grid(named, "", "race", with_error)
    below = pd.DataFrame([[key, *values] for key, values in footer.items()], columns=cells.columns)
    note = (
        "Least squares across attributes, which are age bands by gender, with standard errors in "
        "parentheses. The outcome is the mean cosine between two of a race's faces with the "
        "attribute, less that of White faces. Typicality is the race's share of those faces, less "
        "its share of all. The last four rows describe the planned test. Stars are unadjusted:"
    )
    caption = "Table R1. The slope of the similarity gap on typicality, by race"
    checked = source + "".join(f", and {name} where stated" for name in others)
    page.table("slopes", found, [cells[:1], cells[1:], below], caption, checked, [note, STARS])

    figure, axes = canvas(3, height=7.6)
    figure.get_layout_engine().set(hspace=0.08)
    for ax, (race, _, fit) in zip(axes, planned, strict=True):
        fit.plot(ax).set_title("", loc="left")
        ax.set_xlabel(f"Typicality: how much more often an attribute's faces are {race}")
        ax.set_ylabel(f"Mean cosine, {race} {MINUS} White")
    note = "Each point is an age band of one gender. The shading holds 95% intervals."
    caption = "Figure R1. The gap in similarity against typicality, for each race against White"
    page.figure("slopes", figure, caption, source, [note])
    page.text(
        "**What so few attributes allow.** The 18 attributes are nine bands twice over, and "
        "neighbouring bands are alike, so the errors may be too small and one or two bands can "
        "set a slope. A slope under the detectable one would usually be missed. Typicality here "
        "says whom UTKFace collected at each age, which need not be anyone's stereotype, and "
        "it cannot be told apart from age itself or from the photos' sources. The labels are "
        "perceived race, and people may repeat, with no identities to cluster by. So this is weak "
        "evidence either way, and too little for a mediation."
    )
    page.save()


if __name__ == "__main__":
    run_script(main)
