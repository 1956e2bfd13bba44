"""Tables S10 to S14 and Figures 2 and 3: the similarity gap against typicality."""

import pandas as pd
from common import DEFAULT_ERRORS, PAPER_ERRORS, stack

from gapdecomp import GapDecompError

FIGURES = {10: "figure_2", 11: "figure_3"}


def rows(fit, **labels):
    return fit.tidy().assign(**labels, n=fit.nobs, adjusted_r2=fit.rsquared_adj)


def _slope(result, errors):
    try:
        return rows(result.regress(cov_type=errors.single))
    except GapDecompError as error:
        return pd.DataFrame({"term": [f"not estimated: {error}"]})


def both(analysis):
    """The regression under each of the two settings."""
    return {
        "paper": _slope(analysis.paper, PAPER_ERRORS),
        "default": _slope(analysis.default, DEFAULT_ERRORS),
    }


def tables(space, number, parts, source):
    """``parts`` holds the result of ``both`` by the name of the subset."""
    paper = stack({name: part["paper"] for name, part in parts.items()}, "attributes")
    default = stack({name: part["default"] for name, part in parts.items()}, "attributes")
    space.tables(number, paper, default, source, "Similarity gap on typicality.")


def describe(space, number, analysis):
    """The attributes, their summary statistics, and for CelebA the figure."""
    table = analysis.paper.table
    summary = table.describe().T.drop(columns=["25%", "75%"]).astype({"count": int})
    space.table(
        f"summary_S{number}",
        summary.rename_axis("variable").reset_index(),
        analysis.source,
        "Summary statistics across attributes.",
    )
    space.table(f"attributes_S{number}", table, analysis.source, latex=False)
    if number in FIGURES:
        fit = analysis.paper.regress(cov_type=PAPER_ERRORS.single)
        space.figure(FIGURES[number], [(fit.plot, analysis.source)])
