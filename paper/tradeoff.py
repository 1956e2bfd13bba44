"""Figures S1 and S2: who gains and who loses when the centroid is balanced."""


def run(space, four):
    for name, analyses in (("figure_S1", four[0::2]), ("figure_S2", four[1::2])):
        space.figure(name, [(a.paper.tradeoff().plot, a.source) for a in analyses])
