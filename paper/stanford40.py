"""Are men's cooking and housework photos missed more often? See results/stanford40/plan.md."""

import warnings
import zipfile
from hashlib import sha256
from pathlib import Path

import pandas as pd
from common import parser, run_script
from output import Page, bracketed, canvas, grid, interval, number, stack
from statsmodels.stats.multitest import multipletests

import gapdecomp
from gapdecomp import embed

LABELLER = "hf:google/siglip-base-patch16-224"
GROUPS = {"men": "a photo of a man", "women": "a photo of a woman"}
CHECKED = Path(__file__).with_name("stanford40_checked.csv")
CHORES = ["cooking", "cutting_vegetables", "washing_dishes", "cleaning_the_floor"]
CHORES += ["gardening", "cutting_trees"]
CONTROLS = ["reading", "phoning", "drinking"]
REWORDED = {
    "phoning": "talking on a phone",
    "texting_message": "texting",
    "throwing_frisby": "throwing a frisbee",
    "writing_on_a_book": "writing in a book",
}
SOURCE = (
    "2,033 photos of Stanford 40 (Yao et al. 2011), with model-labelled groups; "
    "OpenAI's CLIP ViT-B/32, zero-shot"
)
COOKING, BY_CHORES, BY_NAME = "Cooking", "Housework, by its chores", "Housework, by its name"
DETECTABLE = 2.8  # standard errors, for 80% power in one 5% test


def action_of(ids):
    return pd.Series(ids, dtype=str).str.rpartition("_")[0]


def guessed_groups(data, out):
    folder = out / "stores" / "stanford40-photos"
    for name in ("housework", "controls"):
        with zipfile.ZipFile(data / "stanford40" / f"{name}.zip") as archive:
            archive.extractall(folder)
    encoder = embed.Encoder(LABELLER)
    photos = {path.name: path for path in sorted(folder.rglob("*.jpg"))}
    vectors = encoder.images(photos, out=out / "stores" / "stanford40", progress=True)
    return embed.zero_shot(vectors, GROUPS, encoder=encoder)["prediction"].astype(str)


def classified(vectors, groups):
    """A row for each photo: its action, its group, and the nearest prompt under both lists."""
    actions = sorted(set(action_of(vectors.ids)))
    prompts = {a: f"a photo of a person {REWORDED.get(a, a.replace('_', ' '))}" for a in actions}
    by_name = {a: text for a, text in prompts.items() if a not in CHORES}
    by_name["housework"] = "a photo of a person doing housework"
    photos = groups.rename("gender").sort_index().reset_index()
    photos["action"] = action_of(photos["id"])
    encoder = embed.Encoder(vectors.model)
    for column, own in {"nearest": prompts, "nearest_by_name": by_name}.items():
        said = embed.zero_shot(vectors, own, encoder=encoder)["prediction"]
        photos[column] = photos["id"].map(said).astype(str)
    return photos


def to_check(photos):
    strata = photos.assign(
        chore=photos["action"].isin(CHORES), right=photos["nearest"] == photos["action"]
    )
    return gapdecomp.sample_to_check(strata, 400, by=["gender", "chore", "right"], rng=0)


def with_checks(photos):
    """Add the checked sample's groups. Where the checker could not tell, the guess stands."""
    chosen = to_check(photos)
    keys = chosen["id"].map(lambda name: sha256(name.encode()).hexdigest()[:12])
    seen = keys.map(pd.read_csv(CHECKED, dtype=str).set_index("sha256_of_id")["model_label"])
    if seen.isna().any():
        raise gapdecomp.GapDecompError(
            f"{CHECKED.name} is not of the sample that these guesses give, so check the new one."
        )
    checked = seen.where(seen.isin(GROUPS), chosen["gender"])
    return photos.assign(seen=seen, checked=checked, chance=chosen["check_probability"])


def classes(photos):
    """For each class, the photos with its columns ``has_class`` and ``correct``."""
    action, nearest = photos["action"], photos["nearest"]
    pairs = {
        COOKING: (action == "cooking", nearest == "cooking"),
        BY_CHORES: (action.isin(CHORES), nearest.isin(CHORES)),
        BY_NAME: (action.isin(CHORES), photos["nearest_by_name"] == "housework"),
        **{name.capitalize(): (action == name, nearest == name) for name in CONTROLS},
    }
    return {
        name: photos.assign(has_class=has.astype(int), correct=(has == said).astype(int))
        for name, (has, said) in pairs.items()
    }


def misses(table, **options):
    formula = "correct ~ has_class | gender"
    with warnings.catch_warnings(action="ignore", category=gapdecomp.errors.RecodedOutcomeWarning):
        return gapdecomp.decompose(formula, table, focal="men", untreated_outcome=1, **options)


def term(table, name):
    return table.set_index("term").loc[name]


def tests(fits):
    """The plan's two tests of each class. The hypotheses are one family, the controls another."""
    rows = {}
    for name, fit in fits.items():
        rows[name, "recall_gap"] = term(fit.among_treated(), "total")
        rows[name, "selection"] = term(fit.tidy(), "selection")
    table = pd.DataFrame(rows).T.reset_index(names=["class", "test"])
    families = table.groupby([table["class"].str.lower().isin(CONTROLS), "test"])["p_value"]
    return table.assign(
        p_adjusted=families.transform(lambda p: multipletests(p, method="holm")[1]),
        detectable=DETECTABLE * table["std_error"],
    )


def points(row):
    return interval(row, 1, 100)


def add_tests(page, name, caption, table, notes):
    def cells(test, heading):
        own = table[table["test"] == test].reset_index(drop=True)
        return {
            "Class": own["class"],
            heading: own.apply(bracketed, axis=1, args=(1, 100)),
            f"{heading}:\nadjusted p": own["p_adjusted"].map(
                lambda p: number(p, 3) if p >= 0.001 else "<0.001"
            ),
            f"{heading}:\ndetectable": (100 * own["detectable"]).apply(number, digits=1),
        }

    printed = pd.DataFrame(cells("recall_gap", "Recall gap") | cells("selection", "Selection"))
    page.table(name, table, printed, caption, SOURCE, notes)


def add_recalls(page, tables):
    """Each class's recall by group, and then each chore's under the prompt for housework."""
    tables = {name: table.query("has_class == 1") for name, table in tables.items()}
    for chore in CHORES:
        label = f"{chore.replace('_', ' ').capitalize()}, as “housework”"
        tables[label] = tables[BY_NAME].query("action == @chore")
    recalls = {
        name: table.groupby("gender")["correct"].agg(recall="mean", n="size").reset_index()
        for name, table in tables.items()
    }
    recalls = stack(recalls, "class")
    named = recalls.assign(Class=recalls["class"], group=recalls["gender"].str.capitalize())
    printed = grid(named, "Class", "group", lambda row: f"{100 * row['recall']:.0f}% of {row['n']}")
    parts = [printed[: -len(CHORES)], printed[-len(CHORES) :]]
    page.table("recalls", recalls, parts, "Table H2. Recall, by group", SOURCE)


def add_components(page, tables, vectors):
    """The four components of the gap in accuracy, as the package draws them."""
    for at, (name, own) in enumerate({"housework": BY_NAME, "cooking": COOKING}.items(), 1):
        df = tables[own].rename(columns={"has_class": name})
        result = gapdecomp.decompose(
            f"correct ~ {name} | gender", df, covariates=vectors, focal="men"
        )
        figure, ax = canvas(height=3.3)
        result.plot(ax=ax).set_title("95% intervals; blue excludes zero", loc="left")
        caption = f"Figure H{at}. The gap in accuracy and its components: {own.lower()}"
        notes = [
            "False alarms count, and the intervals are not adjusted, so this describes the gap "
            "and is no test of the hypothesis." + " It was not planned." * (own == BY_NAME)
        ]
        page.figure(name, figure, caption, SOURCE, notes)


def add_descriptions(page, mix, erasing):
    mixes = pd.DataFrame(mix).T[["estimate", "conf_low", "conf_high"]].astype(float)
    table = mixes.reindex(list(erasing)).assign(erasing_error=pd.Series(erasing))
    printed = {
        "Part that goes with\nthe mix of chores": mixes.apply(points, axis=1),
        "Wrong groups that\nwould erase the estimate": table["erasing_error"].map("{:.1%}".format),
    }
    printed = pd.DataFrame(printed, table.index).reset_index(names="Class")
    notes = [
        "The part is in points of recall, men less women, with its 95% interval. The rate is the "
        "most that either group's labels err, with the errors put where they do most harm."
    ]
    caption = "Table H4. What else could lie behind each gap in recall"
    page.table("descriptions", table.reset_index(names="class"), printed, caption, SOURCE, notes)


def main():
    arguments = parser(__doc__).parse_args()
    vectors = embed.load(arguments.data / "stanford40" / "clip.npz")
    photos = with_checks(classified(vectors, guessed_groups(arguments.data, arguments.out)))
    tables = classes(photos)
    fits = {name: misses(table, covariates=vectors) for name, table in tables.items()}
    check = {"covariates": vectors, "checked": "checked", "check_probability": "chance"}
    checked = tests({name: misses(table, **check) for name, table in tables.items()})

    chore = photos["action"].where(photos["action"].isin(CHORES))
    mix = {
        name: term(misses(tables[name], settings=chore).by_setting(), "composition")
        for name in (BY_CHORES, BY_NAME)
    }
    parts, cooking = fits[BY_NAME].among_treated(), term(fits[COOKING].among_treated(), "total")
    erasing = {
        name: term(fit.sensitivity(group_error=0.05).tidy(), "recall_gap")["robustness_value"]
        for name, fit in fits.items()
    }
    sample = photos.dropna(subset="seen")
    wrong, unclear = sample["checked"] != sample["gender"], ~sample["seen"].isin(GROUPS)
    weights = 1 / sample["chance"]

    def share(rows):
        return f"{(rows * weights).sum() / weights.sum():.1%}"

    page = Page(arguments.out / "stanford40", "Are men's cooking and housework missed more often?")
    page.text(
        "**Asked for housework by that name, CLIP misses men's chores far more often than women's, "
        "but selection is not shown to be the reason. Asked for cooking, or for each chore, it "
        "shows no gap against men.** The tests follow [a plan](plan.md) that was fixed first.",
    )
    notes = [
        "Men less women, in points, with 95% intervals. Selection counts misses only, and is in "
        "points of accuracy over all the photos. The p-values have Holm's adjustment over the "
        "three classes, or over the three controls. A detectable size is one that a single 5% test "
        "finds with 80% power."
    ]
    add_tests(page, "tests", "Table H1. The planned tests", tests(fits), notes)
    page.text(
        f"In points of recall, the gap for the word is {points(term(parts, 'total'))}, and "
        f"selection is {points(term(parts, 'selection'))} of it. That is in the predicted "
        "direction, but does not pass the adjustment. The groups' mix of chores could account for "
        "none of the gap or for much of it (Table H4): men cut trees, which CLIP seldom calls "
        "housework, and only one woman does. Yet men's recall is lower in each of the other five.",
        f"For cooking, the interval allows a gap against men of {-100 * cooking['conf_low']:.1f} "
        "points, and a little more with corrected groups (Table H3). Recall is near its ceiling, "
        "and these photos were chosen to show their action, so everyday photos could differ. No "
        "control shows a gap, but they have the power only for gaps of over twelve points.",
    )
    add_recalls(page, tables)
    add_components(page, tables, vectors)
    page.text(
        "## Wrong groups",
        "The groups are SigLIP's guesses of appearance, and include children. A vision-language "
        f"model labelled {len(sample)} of the photos again, in `paper/{CHECKED.name}`, and "
        f"disagreed on {wrong.sum()}, or {share(wrong)} when weighted. In "
        f"another {share(unclear)} it could not tell, or saw both. That is far too few to erase "
        "the gap for the word (Table H4). Correcting for the check changes no verdict, and about "
        "doubles selection's errors. Two models can share a mistake, which it would not find.",
    )
    caption = "Table H3. The tests, corrected for wrong groups"
    add_tests(page, "checked", caption, checked, ["As in Table H1."])
    add_descriptions(page, mix, erasing)
    page.text(
        "## Earlier looks, and departures from the plan",
        "In one earlier look, zero-shot recall of cooking was 96% for men and 93% for women, with "
        "gender guessed by the same CLIP model. The plan lists the others. The checking model was "
        "told each photo's action, so that it could find the person. Figure H1 and the split in "
        "points of recall were not planned, and decide nothing. The plan's own commit is lost, so "
        "the repository's history does not show that it came first: it is no preregistration.",
    )
    page.save()


if __name__ == "__main__":
    run_script(main)
