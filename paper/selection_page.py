"""The selection study's page. Every number, and every list that it names, is computed."""

import pandas as pd
import selection_plan as plan
from output import grid, interval, number

SOURCE = (
    "COCO (Lin et al. 2014), labelled by Wang et al. 2019; the lists and six captioners of "
    "Hendricks et al. 2018"
)
TERMS = {"total": "Recall gap", "composition": "Composition", "selection": "Selection"}
QUESTION = """
The hypothesis: a class fills a smaller share of one gender's images, and that gender, the *rarer*,
has it in settings where models miss it more. Men grill, women cook indoors, and grilling is missed.
We ask how often six captioners use the class's word (their *recall*), for ten lists of COCO images.
Two measures, not to be added, say how much of a gap is due to settings. *Composition* compares the
objects in the two genders' images of the class. *Selection* compares each gender's images of the
class with all its images. The hypothesis predicts that both are negative.
"""
LIMITS = """
The [plan](plan.md) was committed before any predicted caption was read, and lists what was known.
Gender is binary and was derived from captions, not from the people shown. Word lists and groupings
of objects are model-written. A kitchen is not cooking, and COCO labels no grills. Selection assumes
that the covariates precede the class, which no photograph can show. The primary covariates leave
out scenes in which the class is rare, such as sport for kitchens, so a fit without a warning may
still lack overlap. The captioners, whose output is from princetonvisualai/directional-bias-amp, are
held fixed: nothing here tests retraining.
"""


def points(value, digits=1):
    return number(100 * value, digits)


def label(name):
    return name.replace("cell", "cell phone").capitalize()


def primary_table(page, studies, estimates):
    def cell(row):
        return interval(row, 1, 100) + "*" * (row["p_adjusted"] < plan.ALPHA)

    average = estimates[estimates["captioner"] == plan.AVERAGE]
    cells = grid(average.replace({"term": TERMS}), "list", "term", cell).set_index("list")
    by_list = average.groupby("list", sort=False).first()
    sizes = [map(study.sizes.get, study.groups.values()) for study in studies.values()]
    printed = {
        "List": by_list.index.map(label) + by_list["warned"].map({True: " (w)", False: ""}),
        "Rarer": [study.groups["focal"].replace("an", "en") for study in studies.values()],
        "Images\nrarer / other": ["{} / {}".format(*pair) for pair in sizes],
        **cells[list(TERMS.values())],
        "Result": by_list["verdict"],
    }
    note = (
        "The rarer gender, which is pictured with the class less often, minus the other; in "
        "points, averaged over the captioners. Composition and selection are two measures, not to "
        "be added. Brackets hold unadjusted 95% intervals, and a star passes Holm's adjustment. "
        '"Supported" needs both measures to pass, and "partly" one. "Not shown" does not mean '
        f"absent. A list with under {plan.MIN_CELL} images of a gender is not tested."
    ) + " A fit with a warning has a (w)." * bool(by_list["warned"].any())
    caption = "Table K1. The gender gap in recall, and its parts that are due to settings"
    page.table("estimates", estimates, pd.DataFrame(printed), caption, SOURCE, [note], stubs=2)


def checks_table(page, estimates, checks):
    def part(row, name):
        estimate, error = (getattr(row, f"{name}_{key}") for key in ("estimate", "std_error"))
        return f"{points(estimate, 2)}\n({points(error, 2)})"

    single = estimates.query("captioner != @plan.AVERAGE and term == 'total'")
    counts = single.groupby("list")["verdict"].value_counts().drop("not shown", level=1)
    said = {name: f"{count} {verdict}" for (name, verdict), count in counts.items()}
    lines = {
        label(row.list): {
            "Selection, over sets of covariates": (
                f"{points(row.selection_min)} to {points(row.selection_max)}"
            ),
            "Result with related words": row.wider_words,
            "Captioners singly, if shown": said.get(row.list, "none"),
            "All images: prevalence": part(row, "prevalence"),
            "All images: selection": part(row, "selection"),
            "The larger of the two": row.larger,
            "Selection with false alarms": part(row, "with_false_alarms"),
            "Robustness value": f"{row.robustness_value:.0%}",
            "Covariates that strong": f"{row.strong_enough} of {row.covariates}",
        }
        for row in checks.itertuples()
    }
    note = (
        "In points, with standard errors in parentheses. The last six rows concern the gap over "
        "all images, where prevalence is arithmetic and not training: the rarer gender has less "
        "of the class to miss. An unmeasured setting tied to the robustness value's share of the "
        "remaining variation in both the class and the misses could erase selection there."
    )
    printed = pd.DataFrame(lines).reset_index(names="")
    page.table("checks", checks, printed, "Table K2. How firm is selection?", SOURCE, [note])


def imsitu(screens):
    together = " or ".join(plan.VERBS)
    barbecuing, both = (screens["all"].loc[verb] for verb in (plan.VERBS[1], together))
    men, women = (barbecuing[key] / both[key] for key in ("n_focal_with", "n_reference_with"))
    enough = {name: own["status"].drop(together) != "too thin" for name, own in screens.items()}
    return (
        "**imSitu** (Yatskar et al. 2016, through Wang et al. 2019) has no predictions here, so a "
        "screen can say only whether a test is possible. Of the images of cooking or barbecuing, "
        f"barbecuing is {men:.0%} of men's and {women:.0%} of women's. Together they could reveal "
        f"a recall gap of {points(both['detectable_recall_gap'], 0)} points, at 80% power. Of "
        f"{len(enough['all'])} verbs, {enough['all'].sum()} have {plan.MIN_CELL} images of each "
        f"gender; in the test split alone, {enough['test'].sum()} do."
    )


def write(page, studies, estimates, checks, placebo, screens):
    main = studies[plan.MAIN_LIST]
    recall = main.said[plan.AVERAGE][main.member].groupby(main.table["gender"]).mean()
    verdicts = estimates.set_index(["list", "captioner"])["verdict"].to_dict()
    page.text(
        "**For kitchens, the main test, the hypothesis is "
        f"{verdicts[plan.MAIN_LIST, plan.AVERAGE]}.** The captioners name {recall['man']:.0%} of "
        f"men's kitchens and {recall['woman']:.0%} of women's.",
        QUESTION,
    )
    primary_table(page, studies, estimates)
    checks_table(page, estimates, checks)
    page.text(
        f"Added after seeing the results: with gender shuffled {plan.SHUFFLES} times, keeping each "
        f"gender's prevalence of kitchens, the two 5% tests reject {placebo.iloc[0]:.1%} and "
        f"{placebo.iloc[1]:.1%} of the time.",
        imsitu(screens),
        LIMITS,
    )
    page.save()
