"""How often by_setting()'s 95% intervals cover the truth where misses or settings are few."""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

import gapdecomp

TERMS = ["composition", "within", "general"]


class Design(NamedTuple):
    """Men are outdoors more often, with or without the class, and only the setting sets a miss."""

    images: int  # of the class, in each group
    outdoors: tuple[float, float]  # the share of men's images, and of women's
    missed: tuple[float, float]  # outdoors, and indoors
    variant: str = ""


DESIGNS = [
    Design(145, (0.17, 0.076), (0.05, 0.003)),
    Design(145, (0.17, 0.076), (0.12, 0.01)),
    Design(145, (0.17, 0.076), (0.01, 0.01)),
    Design(145, (0.17, 0.076), (0.3, 0.05)),
    Design(145, (0.1, 0.1), (0.3, 0.05)),
    Design(300, (0.3, 0.05), (0.08, 0.02)),
    Design(80, (0.5, 0.3), (0.5, 0.2)),
    Design(1000, (0.3, 0.2), (0.3, 0.2)),
    # The allowances were chosen on those above, and not on these.
    Design(200, (0.25, 0.1), (0.1, 0.01), "weights"),
    Design(200, (0.25, 0.1), (0.1, 0.01), "clusters"),
    Design(200, (0.25, 0.1), (0.1, 0.01), "bootstrap"),
    Design(200, (0.25, 0.1), (0.1, 0.01), "score"),
]


def covered(design, rng):
    size = 4 * design.images
    man, cooking = np.arange(size) < size / 2, np.arange(size) // 4 % 2 == 1
    share = np.where(man, *design.outdoors)
    outdoors = 1.0 * (rng.random(size) < share)
    if design.variant == "score":
        outdoors = rng.beta(2 * share, 2 * (1 - share))
    if design.variant == "clusters":  # a person's four photos are in one setting
        outdoors = np.repeat(outdoors[::4], 4)
    missed = design.missed[1] + outdoors * np.subtract(*design.missed)
    correct = rng.random(size) > np.where(cooking, missed, 0.3)
    data = pd.DataFrame({"man": man, "cooking": cooking, "outdoors": outdoors, "correct": correct})
    options = {
        "weights": {"weights": rng.lognormal(0, 0.5, size)},
        "clusters": {"cluster": np.arange(size) // 4},
        "bootstrap": {"bootstrap": 200, "rng": rng},
    }.get(design.variant, {})
    result = gapdecomp.decompose(
        "correct ~ cooking | man", data, settings="outdoors", focal=True, **options
    )
    terms = result.by_setting().set_index("term").loc[TERMS]
    truth = -np.subtract(*design.outdoors) * np.subtract(*design.missed) * np.array([1, 0, 1])
    return (terms["conf_low"] <= truth) & (truth <= terms["conf_high"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    print("Design", *TERMS, sep=" | ")
    for design in DESIGNS:
        found = [covered(design, np.random.default_rng(run)) for run in range(runs)]
        print(tuple(design), *(100 * np.mean(found, axis=0)).round(1), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
