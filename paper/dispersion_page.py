"""How the dispersion study's tables and figures are labelled, and how its claims are judged."""

from math import inf
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from output import MINUS, STARS, bracketed, canvas, grid, interval, number, with_error

from gapdecomp.results.plots import BLUE

LARGE_CELL = 30
SETTINGS = {"paper": "As in the paper", "defaults": "Our defaults"}
EQUATIONS = {
    "slope": "Outcome: the similarity gap",
    "large cells": f"The same, without attributes that have a cell under {LARGE_CELL}",
    "strong words": "The same, for words rated below 3 or above 5",
    "any photo": "The same, with any photo of a person who has the attribute in one",
    "floor, pooled": "Outcome: the floor gap",
    "floor, balanced": "Outcome: the floor gap",
    "effects, pooled": "Effects of typicality on the floor gap",
    "effects, balanced": "Effects of typicality on the floor gap",
    "stacked": "Outcome: the floor gap, with both centroids stacked",
    "erased": "Share erased by balancing",
}
TERMS = {
    "typicality": "Typicality",
    "similarity_gap": "Similarity gap",
    "balanced": "Balanced centroid",
    "typicality:balanced": "Typicality \N{MULTIPLICATION SIGN} balanced",
    "similarity_gap:balanced": "Similarity gap \N{MULTIPLICATION SIGN} balanced",
    "Intercept": "Constant",
    "direct": "Direct",
    "indirect": "Indirect",
    "total": "Total",
    "proportion_mediated": "Proportion mediated",
    "direct_share": "Of the direct effect",
    "indirect_share": "Of the indirect effect",
}
COLUMNS = {
    "n_focal": "Cell size, {focal}",
    "n_reference": "Cell size, {reference}",
    "typicality": "Typicality",
    "similarity_gap": "Similarity gap",
    "floor_gap_pooled": "Floor gap, pooled",
    "floor_gap_balanced": "Floor gap, balanced",
}
PLACEBO = {
    "a": "Typicality on the similarity gap",
    "direct_pooled": "Direct effect, pooled",
    "indirect_pooled": "Indirect effect, pooled",
    "direct_balanced": "Direct effect, balanced",
    "indirect_balanced": "Indirect effect, balanced",
}
SLOPES = {"agrees": "**positive**", "disagrees": "**negative**", "not shown": "unclear"}
METHOD = (
    '"As in the paper": median cosine similarity, and errors that take the attributes to be '
    'independent. "Our defaults": mean similarity, and errors that allow for the people or images '
    "that attributes share."
)
FLOOR = (
    "A floor is the 10th percentile of a cell's cosines to the centroid of the attribute's images. "
    "The pooled centroid weights all images equally, and the balanced one both groups."
)
HELD_OUT = (
    "Our defaults measure each image against a centroid that leaves it out, with any other images "
    "known to be of the same person."
)
EFFECTS = (
    "A cell is one group's images with an attribute, and the attribute's typicality is how much "
    "more often than all images they belong to one group. Its indirect effect on the groups' gap "
    "in floors runs through their gap in similarity within cells; its direct effect is the rest."
)
DRAWS = (
    "Brackets hold 95% percentile intervals from 1,000 draws. The indirect effect runs through "
    "the similarity gap. A proportion or a share is unstable where its denominator may be zero."
)
# By a table's distance from the analysis's first: its caption, its equations and its notes.
TABLES = {
    0: (
        "The gap in within-group similarity and typicality",
        ["slope", "strong words", "large cells", "any photo"],
        [],
    ),
    5: (
        "Mediation with the pooled centroid",
        ["slope", "floor, pooled", "effects, pooled"],
        [FLOOR, HELD_OUT, DRAWS],
    ),
    9: (
        "Mediation with the balanced centroid",
        ["floor, balanced", "effects, balanced", "stacked", "erased"],
        [FLOOR, HELD_OUT, DRAWS, "In panel C the paper's errors are clustered by attribute."],
    ),
}


class Findings(NamedTuple):
    """One analysis. ``attributes`` and ``checks`` are the main model's, which comes first."""

    name: str
    data: str
    focal: str
    reference: str
    estimates: pd.DataFrame
    attributes: pd.DataFrame
    drawn: dict  # by model, the fits that the figures show
    checks: dict

    @property
    def model(self):
        return self.estimates["model"].iloc[0]

    @property
    def models(self):
        return list(self.estimates["model"].unique())

    def source(self, checked=True):
        """With ``checked``, of every model. Each has its own sample."""
        others = "".join(f", and {model} on another sample" for model in self.models[1:])
        return f"{self.model} on {self.data}{others * checked}"

    @property
    def runs(self):
        """The estimates by model and settings, each indexed by equation and term."""
        indexed = self.estimates.set_index(["equation", "term"])
        return dict(iter(indexed.groupby(["model", "settings"], sort=False)))


def sources(found, checked=True):
    return "; ".join(dict.fromkeys(one.source(checked) for one in found))


def by_analysis(tables, found):
    """A table for each analysis, as one, in which each row names its own source."""
    return pd.concat(
        table.assign(analysis=one.name, source=one.source("model" in table))[
            ["analysis", *table, "source"]
        ]
        for table, one in zip(tables, found, strict=True)
    )


def numbered_table(page, first, later, one):
    caption, equations, notes = TABLES[later]
    rows = one.estimates.query("equation in @equations and term in @TERMS")
    shown = rows.assign(column=rows["model"] + "\n" + rows["settings"].map(SETTINGS))
    columns = ["", *shown["column"].unique()]

    def line(label, rows, cell):
        """One text for each column that has any of the ``rows``."""
        firsts = rows.drop_duplicates("column").set_index("column")
        return pd.DataFrame([{"": label, **firsts.apply(cell, axis=1)}])

    panels = []
    counted, units = ("Words", "captions") if first == 14 else ("Attributes", "images")
    present = [name for name in equations if name in set(rows["equation"])]
    for letter, name in zip("ABCD", present, strict=False):
        own = shown[shown["equation"] == name]
        regression = own["attributes"].notna().all()
        cell = with_error if regression else bracketed
        lines = [pd.DataFrame({"": [f"{letter}. {EQUATIONS[name]}"]})]
        by_term = dict(iter(own.groupby("term")))
        lines += [line(TERMS[term], by_term[term], cell) for term in TERMS if term in by_term]
        if regression:
            lines.append(line("Adjusted R²", own, lambda row: number(row["adjusted_r2"], 2)))
            lines.append(line(counted, own, lambda row: str(row["attributes"])))
        panels.append(pd.concat(lines).reindex(columns=columns))
    footer = line(units.capitalize(), shown, lambda row: f"{row['n']:,}")
    typicality = f"the share of its images that are {one.focal}, less that share of all images"
    if first == 14:
        typicality = "the word's rating, from 1 (feminine) to 7 (masculine)"
    meaning = (
        "Least squares across attributes, with standard errors in parentheses. A cell is one "
        f"group's {units} with an attribute, and its similarity the cosine between two of them. "
        f"Gaps are {one.focal} minus {one.reference}. An attribute's typicality is {typicality}."
    )
    if "any photo" in present:
        meaning += " Panel C, an unplanned check, keeps the typicality of panel A."
    page.table(
        f"table_S{first + later}",
        rows.assign(panel=rows["equation"].map(EQUATIONS), label=rows["term"].map(TERMS)),
        [*panels, footer],
        f"Table S{first + later}. {caption}: {one.name}",
        one.source(),
        [meaning, METHOD, *notes, STARS],
        shown=False,
    )


def verdict(row, low, high):
    """Whether the whole interval lies between two bounds, or wholly outside them."""
    if low < row["conf_low"] and row["conf_high"] < high:
        return "agrees"
    return "disagrees" if row["conf_high"] < low or high < row["conf_low"] else "not shown"


def claims(first, one):
    """Each claim's wording, the estimate that tests it, and where that should lie."""
    positive = (0, inf)
    yield "The slope is positive", ("slope", "typicality"), positive
    yield f"… without cells under {LARGE_CELL}", ("large cells", "typicality"), positive
    yield "… with any photo of a person", ("any photo", "typicality"), positive
    yield "… for strongly rated words", ("strong words", "typicality"), positive
    yield "The indirect effect is positive", ("effects, pooled", "indirect"), positive
    if first == 11:
        yield "… and over half the total", ("effects, pooled", "proportion_mediated"), (0.5, inf)
    yield "Balancing erases over 0.8 of the direct", ("erased", "direct_share"), (0.8, inf)
    yield "… and under 0.5 of the indirect", ("erased", "indirect_share"), (-inf, 0.5)
    for side, bounds in (("focal", (-inf, 0)), ("reference", positive)):
        claim = f"… and costs the typical group: {getattr(one, side)}"
        yield claim, ("tradeoff", f"typicality[{side}]"), bounds


def judged(first, one):
    """A verdict for each claim, model and settings. A share of what may be zero supports none."""
    for (model, settings), run in one.runs.items():
        for claim, key, bounds in claims(first, one):
            if key not in run.index:
                continue
            found = verdict(run.loc[key], *bounds)
            if key[0] == "erased" and may_be_zero(run, key[1]):
                found = "not shown"
            about = {"claim": claim, "model": model, "settings": settings, "verdict": found}
            yield about | dict(run.loc[key, ["estimate", "conf_low", "conf_high"]])


def may_be_zero(run, share):
    effect = run.loc["effects, pooled", share.removesuffix("_share")]
    return effect["conf_low"] <= 0 <= effect["conf_high"]


def opening(page, found, tables):
    lines = []
    for one, table in zip(found.values(), tables, strict=True):
        slopes = table.query("settings == 'defaults'").drop_duplicates("model")
        said = (f"{SLOPES[row.verdict]} with {row.model}" for row in slopes.itertuples())
        lines.append(f"- {one.name}: {', and '.join(said)}.")
    faces = found[10]
    fit = faces.runs[faces.model, "paper"].loc["slope", "typicality"]
    any_photo = verdict(faces.runs[faces.model, "defaults"].loc["any photo", "typicality"], 0, inf)
    page.text(
        "Vachuska's paper claims that images which defy a stereotype lie further apart than those "
        "that fit it: a positive slope of the groups' gap in similarity on an attribute's "
        "typicality. Here the slope is:",
        "\n".join(lines),
        "The paper used OpenCLIP ViT-B/32 and the whole data sets. Other models and samples test "
        "whether its claim carries over, and not its own estimates, which are not public. It "
        f"reports an adjusted R² above 0.5 in S10; ours is {fit['adjusted_r2']:.2f}, for a "
        f"{'positive' if fit['estimate'] > 0 else 'negative'} slope. The two samples of CelebA "
        "differ in their photos and their crops, so a difference need not be the model's.",
        "The slope also depends on which photos fill a cell. Ours have the attribute; the paper's "
        f"script takes any photo of a person who has it. With such cells, the slope for gender is "
        f"{SLOPES[any_photo]} with {faces.model}. That check was added after the other results "
        "were seen.",
        "That balancing the centroid erases the direct effect and not the indirect one is expected "
        "of any data, by geometry: the slope is the finding.",
    )


def claims_table(page, found, tables):
    sections = []
    for (first, one), table in zip(found.items(), tables, strict=True):
        main = table[table["model"] == one.model].set_index("claim")
        ours, papers = (main[main["settings"] == key] for key in ("defaults", "paper"))
        other = table.query("model != @one.model and settings == 'defaults'").groupby("claim")
        columns = {
            "Estimate": ours.apply(interval, axis=1),
            "Our defaults": ours["verdict"],
            "As in the paper": papers["verdict"],
            "Second model": other["verdict"].first(),
        }
        section = pd.DataFrame(columns, ours.index).reset_index(names="Claim")
        heading = f"S{first}. {one.name}: {', then '.join(one.models)}"
        sections.append(pd.concat([pd.DataFrame({"Claim": [heading]}), section]))
    notes = [
        "A claim agrees if the whole 95% interval does. It is not shown if the interval spans both "
        "answers, or if it is a share of an effect that may be zero. The bounds 0.8 and 0.5 are "
        'our reading of "nearly all" and "little". A cost is the slope of a group\'s change in '
        "floor on typicality, which should be negative for the first group and positive for the "
        "second. The estimates and the second model have our defaults.",
        EFFECTS,
        FLOOR,
        METHOD,
        HELD_OUT,
    ]
    caption = "Table D1. The paper's claims, and what these data give"
    table = by_analysis(tables, found.values())
    page.table("claims", table, sections, caption, sources(found.values()), notes)


def summary_table(page, found):
    statistics = {"mean": "Mean", "std": "SD", "min": "Minimum", "50%": "Median", "max": "Maximum"}
    tables, sections = [], []
    for first, one in found.items():
        table = one.attributes[list(COLUMNS)].describe().T[list(statistics)]
        labels = {key: text.format(**one._asdict()) for key, text in COLUMNS.items()}
        cells = table.apply(
            lambda row: row.apply(number, digits=3 * (row.name[:2] != "n_")), axis=1
        )
        table, cells = (own.rename(index=labels, columns=statistics) for own in (table, cells))
        tables.append(table.reset_index(names="variable").assign(attributes=len(one.attributes)))
        gap = f"{one.focal} {MINUS} {one.reference}"
        heading = f"S{first}. {one.name}: {gap}, {len(one.attributes)} attributes"
        sections.append(pd.concat([pd.DataFrame({"": [heading]}), cells.reset_index(names="")]))
    caption = "Table D2. Summary statistics across attributes, with the paper's settings"
    table, source = by_analysis(tables, found.values()), sources(found.values(), checked=False)
    page.table("summary", table, sections, caption, source, [FLOOR], shown=False)


def check_tables(page, faces):
    source = sources(faces, checked=False)
    recall, floors = (
        by_analysis([one.checks[key] for one in faces], faces) for key in ("recall", "prototypes")
    )
    counts = " and ".join(str(len(one.attributes)) for one in faces)
    recall = recall[recall["term"].isin(["direct", "indirect", "total"])]
    printed = grid(recall.assign(Effect=recall["term"].map(TERMS)), "Effect", "analysis", interval)
    note = (
        "Each attribute's zero-shot score is cut at its true prevalence. The indirect effect runs "
        f"through the similarity gap. The 95% intervals resample only the attributes ({counts}), "
        "so they can be too narrow."
    )
    caption = "Table D3. Effects of typicality on gaps in zero-shot recall"
    page.table("recall", recall, printed, caption, source, [note])

    measures = {"lower_floor": "Lower floor", "absolute_gap": "Size of the gap"}
    long = floors.rename(columns=measures).melt(["analysis", "k"], list(measures.values()))
    long = long.sort_values("analysis", ascending=False, kind="stable")
    long = long.assign(Prototypes=long["k"], column=long["analysis"] + "\n" + long["variable"])
    printed = grid(long, "Prototypes", "column", lambda row: number(row["value"]))
    note = "The lower of the two groups' held-out floors, and their gap; means over the attributes."
    caption = "Table D4. Several prototypes for each attribute, the remedy that the paper proposes"
    page.table("prototypes", floors, printed, caption, source, [note])

    placebo = faces[0].checks["placebo"].query("term in @PLACEBO")
    placebo = placebo.assign(label=placebo["term"].map(PLACEBO))
    column = placebo["shuffled"] + "\n" + placebo["settings"].map(SETTINGS)
    named = placebo.assign(Test=placebo["label"], column=column)
    printed = grid(named, "Test", "column", lambda row: f"{row['rejection_rate']:.1%}")
    shuffles = placebo["shuffles"].iloc[0]
    note = (
        f"Gender is shuffled {shuffles} times, so a true 5% has a standard error of "
        f"{100 * (0.05 * 0.95 / shuffles) ** 0.5:.1f} points. Shuffling between people keeps what "
        "attributes share, and tests the errors. Shuffling within attributes keeps the cells' "
        "sizes, and tests the floors; nothing is then shared, so our errors are HC3. All columns "
        "have mean similarity."
    )
    caption = "Table D5. How often a 5% test rejects when the groups do not differ"
    page.table("placebo", placebo, printed, caption, source, [note])


def scatter(panels, equation, y):
    """A panel for each analysis and model. ``y`` labels the axis, and may name the gap."""
    figure, axes = canvas(len(panels), height=3.5 * len(panels), squeeze=False)
    figure.get_layout_engine().set(hspace=0.08)
    for ax, (one, model) in zip(axes.flat, panels, strict=True):
        one.drawn[model][equation].plot(ax)
        ax.set_title(f"{one.name}; {model}", loc="left", fontsize=9)
        ax.set_xlabel(f"Typicality: how much more often an attribute's images are {one.focal}")
        ax.set_ylabel(y.format(gap=f"{one.focal} {MINUS} {one.reference}"))
    return figure


def forest(four, equation, titles, limits=(-inf, inf)):
    """A panel for each term, and a line for each analysis and model. An arrow marks a cut."""
    lines = [(one, model) for one in four for model in one.models]
    figure, axes = canvas(1, 2, height=1.2 + 0.38 * len(lines), sharex=True, sharey=True)
    for ax, (term, title) in zip(axes, titles.items(), strict=True):
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set_title(title, fontsize=9)
        for line, (one, model) in enumerate(lines):
            for settings, y in zip(SETTINGS, (line - 0.14, line + 0.14), strict=True):
                run = one.runs[model, settings]
                row = run.loc[equation, term]
                colour = "0.6" if equation == "erased" and may_be_zero(run, term) else BLUE
                ends = np.clip([row["conf_low"], row["conf_high"]], *limits)
                ax.plot(ends, [y, y], color=colour, linewidth=1.2)
                for end, limit, arrow in zip(ends, limits, "<>", strict=True):
                    if end == limit:
                        ax.plot(end, y, arrow, color=colour, markersize=4)
                ax.plot(np.clip(row["estimate"], *limits), y, **point(settings, colour))
    axes[0].set_yticks(range(len(lines)), [f"{one.name}; {model}" for one, model in lines])
    axes[0].invert_yaxis()
    key = [Line2D([], [], label=label, **point(name, BLUE)) for name, label in SETTINGS.items()]
    figure.legend(handles=key, loc="outside upper right", ncols=2, frameon=False)
    return figure


def point(settings, colour):
    face = "white" if settings == "paper" else colour
    return {"marker": "o", "color": colour, "markerfacecolor": face, "markersize": 4.5}


def add_figures(page, found):
    four = [found[first] for first in range(10, 14)]
    band = (
        "Each point is an attribute. The settings are the paper's, whose 95% bands take the "
        "attributes to be independent, and so are too narrow."
    )
    for name, one in (("2", four[0]), ("3", four[1])):
        panels = [(one, model) for model in one.models]
        figure = scatter(panels, "slope", "Median cosine similarity, {gap}")
        caption = f"Figure {name}. The gap in similarity against typicality: {one.name}"
        page.figure(f"figure_{name}", figure, caption, one.source(), [band], shown=name == "2")

    titles = {"direct": "Direct effect", "indirect": "Indirect, through similarity"}
    figure = forest(four, "effects, pooled", titles)
    figure.supxlabel("Change in the floor gap (cosine) per unit of typicality", size=8, x=0.7)
    caption = "Figure 4. Effects of typicality on the floor gap, with the pooled centroid"
    lines, terms = "Lines are 95% intervals.", [EFFECTS, FLOOR, METHOD, HELD_OUT]
    page.figure("figure_4", figure, caption, sources(four), [lines, *terms], shown=False)

    titles = {"direct_share": "Of the direct effect", "indirect_share": "Of the indirect effect"}
    figure = forest(four, "erased", titles, limits=(-1.5, 2.5))
    for ax in figure.axes:
        ax.axvline(1, color="0.6", linewidth=0.8, linestyle=":", zorder=0)
        ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    figure.supxlabel("Share erased by balancing the centroid", size=8, x=0.7)
    note = (
        "Over 100% means that the effect changes sign, and under 0% that it grows. Grey marks a "
        "share of an effect that may be zero, and an arrow an interval that runs off the axis."
    )
    caption = "Figure 5. The shares of the direct and the indirect effect that balancing erases"
    page.figure("figure_5", figure, caption, sources(four), [lines, note, *terms])

    for name, group, two in (("S1", "gender", four[::2]), ("S2", "age", four[1::2])):
        panels = [(one, one.model) for one in two]
        figure = scatter(panels, "tradeoff", "Change in floor (cosine)")
        caption = f"Figure {name}. Who gains and who loses from a balanced centroid, by {group}"
        source = sources(two, checked=False)
        page.figure(f"figure_{name}", figure, caption, source, [FLOOR, band], shown=False)


def write(page, found):
    for later in TABLES:
        for first in range(10, 14 if later else 15):
            numbered_table(page, first, later, found[first])
    verdicts = [pd.DataFrame(judged(first, one)) for first, one in found.items()]
    opening(page, found, verdicts)
    claims_table(page, found, verdicts)
    summary_table(page, found)
    add_figures(page, found)
    if found[10].checks:
        page.text("## What the paper does not do")
        check_tables(page, [found[10], found[11]])
    page.text(
        "[The studies' guide](../../README.md#how-the-dispersion-study-differs-from-the-paper) "
        "says how these data differ from the paper's, and credits them."
    )
    page.save()
