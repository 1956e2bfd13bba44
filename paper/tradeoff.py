"""Figures S1 and S2: who gains and who loses when the centroid is balanced."""

from common import PAPER_ERRORS


def run(space, four):
    for name, group in (("figure_S1", "gender"), ("figure_S2", "age")):
        analyses = [a for a in four if a.options["group"] == group]
        panels = [
            (a.paper.tradeoff(cov_type=PAPER_ERRORS.stacked).plot, a.source) for a in analyses
        ]
        space.figure(name, panels)
