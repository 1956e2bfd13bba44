"""Tables of predictions with exact counts."""

import pandas as pd

PLAIN = {"truth": "truth", "prediction": "pred", "group": "group"}
SCORED = {"truth": "truth", "score": "score", "group": "group"}


def counted(cells, output="pred"):
    """From the number of rows with each (group, truth, output)."""
    rows = [row for row, count in cells.items() for _ in range(count)]
    return pd.DataFrame(rows, columns=["group", "truth", output])


def binary(groups):
    """From each group's (positives, hits, negatives, false alarms)."""
    cells = {}
    for name, (positives, hits, negatives, alarms) in groups.items():
        cells |= {(name, 1, 1): hits, (name, 1, 0): positives - hits}
        cells |= {(name, 0, 1): alarms, (name, 0, 0): negatives - alarms}
    return counted(cells)


def rate(why, name, level=None):
    """One rate, by group."""
    table = why.rates()
    chosen = (table["rate"] == name) & (level is None or table["class"] == level)
    return dict(table.loc[chosen, ["group", "estimate"]].to_numpy())
