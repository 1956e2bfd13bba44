"""Figures S1 and S2: who gains and who loses when the centroid is balanced."""

from common import PAPER_ERRORS


def fit(analysis):
    return analysis.paper.tradeoff(cov_type=PAPER_ERRORS.stacked)


def figures(space, four):
    for name, group in (("figure_S1", "gender"), ("figure_S2", "age")):
        space.figure(name, [(one.tradeoff.plot, one.source) for one in four if one.group == group])
