"""Tables S10 to S14 and Figures 2 and 3: the similarity gap against typicality."""

import pandas as pd
from common import DEFAULT_ERRORS, PAPER_ERRORS, stack

from gapdecomp import GapDecompError


def rows(fit, **labels):
    return fit.tidy().assign(**labels, n=fit.nobs, adjusted_r2=fit.rsquared_adj)


def _slope(result, errors):
    try:
        return rows(result.regress(cov_type=errors.single))
    except GapDecompError as error:
        return pd.DataFrame({"term": [f"not estimated: {error}"]})


def run(space, numbered):
    """``numbered`` maps a table's number to its analyses, by the name of their subset."""
    for number, parts in numbered.items():
        first = next(iter(parts.values()))
        paper = stack(
            {name: _slope(a.paper, PAPER_ERRORS) for name, a in parts.items()}, "attributes"
        )
        default = stack(
            {name: _slope(a.default, DEFAULT_ERRORS) for name, a in parts.items()}, "attributes"
        )
        space.tables(number, paper, default, first.source, "Similarity gap on typicality.")
        summary = first.paper.table.describe().T.drop(columns=["25%", "75%"]).astype({"count": int})
        space.table(
            f"summary_S{number}",
            summary.rename_axis("variable").reset_index(),
            first.source,
            "Summary statistics across attributes.",
        )
        space.table(f"attributes_S{number}", first.paper.table, first.source, latex=False)
    for figure, number in ((2, 10), (3, 11)):
        analysis = numbered[number]["all"]
        space.figure(
            f"figure_{figure}",
            [(analysis.paper.regress(cov_type=PAPER_ERRORS.single).plot, analysis.source)],
        )
