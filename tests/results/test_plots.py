"""Every result's plots fit their figures, and plots and summaries speak only of what they show."""

import re
from itertools import combinations, pairwise

import numpy as np
import pytest
from every_result import FOCAL, REFERENCE, D, G, Y, every_result, images, names
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.text import Text

import gapdecomp
from gapdecomp.results import plots
from gapdecomp.results.base import Result

# These results' plots grow with the number of covariates, classes or groups.
GROWING = ["decompose", "classes", "groups", "group sensitivity", "compare", "table", "explain"]
GROWING += ["explain classes", "discover", "mediate", "natural effects", "audit", "dispersion"]
GROWING += ["recall", "screen", "screen of counts", "training sets", "compare training"]


@pytest.fixture(scope="module")
def few():
    return every_result(1)


@pytest.fixture(scope="module")
def many():
    return {name: every_result(14)[name] for name in GROWING}


def drawn_texts(figure, monkeypatch):
    """Lay the figure out, and return each text that was drawn with its box."""
    boxes = {}
    draw = Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            boxes[text] = Text.get_window_extent(text, renderer)

    with monkeypatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    return boxes


def faults(ax, monkeypatch):
    figure = ax.figure
    boxes = drawn_texts(figure, monkeypatch)
    page = figure.bbox.padded(1)
    found = [
        f"cut off: {text.get_text()}"
        for text, box in boxes.items()
        if not (page.contains(*box.min) and page.contains(*box.max)) or "…" in text.get_text()
    ]
    for labels in (ax.get_yticklabels(), ax.get_xticklabels()):
        for one, other in pairwise(label for label in labels if label in boxes):
            if boxes[one].padded(-1).overlaps(boxes[other]):
                found.append(f"covered: {one.get_text()}")
    if not ax.axison:  # a diagram
        pairs = combinations((text for text in ax.texts if text in boxes), 2)
        found += [f"covered: {a.get_text()}" for a, b in pairs if boxes[a].overlaps(boxes[b])]
    for legend in filter(None, [ax.get_legend(), *figure.legends]):
        others = boxes.keys() - legend.get_texts()
        box = legend.get_window_extent().padded(-3)
        found += [f"under the legend: {t.get_text()}" for t in others if box.overlaps(boxes[t])]
    if min(ax.bbox.size / figure.dpi) < 1:
        found.append("under an inch is left for the data")
    pyplot.close(figure)
    return found


@pytest.mark.parametrize("size", ["few", pytest.param("many", marks=pytest.mark.slow)])
def test_every_text_lies_within_its_figure(size, request, monkeypatch):
    found = {}
    for name, (result, choices) in request.getfixturevalue(size).items():
        for options in choices:
            found[name, *options.values()] = faults(result.plot(**options), monkeypatch)
            if "explain" in name:  # as in its report
                ax = plots.canvas(plots.NARROW).subplots()
                found[name, *options.values(), "narrow"] = faults(
                    result.plot(ax, **options), monkeypatch
                )
    assert {plot: texts for plot, texts in found.items() if texts} == {}


def test_every_plot_method_is_tried(few):
    def family(parent):
        return [parent, *(kin for child in parent.__subclasses__() for kin in family(child))]

    tried = {type(result).plot for result, _ in few.values()} | {Result.plot}
    assert [cls for cls in family(Result) if cls.plot not in tried] == []


def test_only_a_figure_that_was_made_here_grows(few):
    for name in ("decompose", "discover", "groups", "natural effects", "explain"):
        result = few[name][0]
        ax = result.plot(pyplot.subplots(figsize=plots.SIZE)[1])
        assert tuple(ax.figure.get_size_inches()) == plots.SIZE
        assert result.plot().figure.get_figheight() > plots.SIZE[1], name


def test_only_a_name_of_several_lines_loses_its_middle():
    assert plots.wrapped(D, 20) == "shows_a_person_\npreparing_or_\ncooking_food"
    long = plots.wrapped(f"start {'word ' * 1000}end")
    assert long.startswith("start") and long.endswith("end") and long.count("\n") < 8


def words(ax):
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    texts = [ax.get_title("left"), ax.get_xlabel(), *(text.get_text() for text in legend)]
    return " ".join(" ".join(texts).split())


def has_blue_points(ax):
    colours = (to_hex(c) for points in ax.collections for c in points.get_facecolor())
    return plots.BLUE.lower() in colours


@pytest.mark.parametrize("gap", [True, False])
def test_blue_is_explained_only_where_it_is_drawn(gap):
    df = images(1)[0]
    if not gap:  # the groups are copies of each other
        df = df.loc[df.index.repeat(2)].assign(**{G: [FOCAL, REFERENCE] * len(df)})
    df = df.assign(id=np.arange(len(df)))
    screened = gapdecomp.screen(df, classes=[D], group=G, outcomes=Y).plot()
    groups = gapdecomp.decompose_groups(f"{Y} ~ {D} | {G}", df).plot(kind="total")
    for ax in (screened, groups):
        assert ("blue" in words(ax)) == has_blue_points(ax) == gap


def test_a_screen_of_counts_mentions_no_estimates(few):
    said = words(few["screen of counts"][0].plot())
    assert "too small to detect" in said
    assert not re.search("blue|interval|too thin", said)


def test_summaries_name_only_terms_that_their_tables_have(few):
    """Or they define them, or say which table has them, or that there is no such term.

    Plain words, such as ``total``, cannot be checked.
    """
    term = r"b|[a-z]+(?:_[a-z]+)+|(?<=slope )a|indirect|selection|baseline"
    terms = rf"(?<!there is no )\b({term})\b(?![(=])"
    ours = {*names("taken_outdoors", 1), D, G, Y}
    ours |= {*gapdecomp.__all__, "correct_value", "untreated_outcome", "group_error"}  # and options
    ours |= {"similarity_gap", "floor_gap_pooled"}  # the variables of dispersion's mediation
    absent = {}
    for name, (result, _) in few.items():
        summary = result.summary()
        shown = " ".join([*summary.tables, *(t.to_csv() for t in summary.tables.values())])
        if pointers := [s for s in summary.sentences if s.startswith("tidy() ")]:
            shown += " ".join([*pointers, result.tidy().to_csv()])
        defined = re.findall(r"(\w+) \((?:the|how|which) ", " ".join(summary.sentences))
        known = {*re.findall(r"\w+", shown), *defined, *ours}
        known |= {"selection"} if name == "study" else set()  # a cause, which its sentences define
        if missing := set(re.findall(terms, " ".join(summary.sentences))) - known:
            absent[name] = missing
    assert absent == {}


def test_plots_name_their_rows_and_their_direction(few):
    assert f"among rows with {D}" in words(few["discover"][0].plot()).replace("_ ", "_")
    assert "among rows with" in few["decompose"][0].plot(kind="settings").get_xlabel()
    mediation = few["mediate"][0]
    assert f"gaps are {mediation.focal} " in words(mediation.plot())
