"""Card's wage data, which ships with linearmodels."""

from __future__ import annotations

import pandas as pd


def load_card() -> pd.DataFrame:
    """Wages and schooling of 2,951 young men in the US National Longitudinal Survey (Card 1995).

    Returns
    -------
    DataFrame
        ``lwage`` is the log wage, ``college`` is 16 or more years of ``educ``, ``white`` is
        everyone not recorded as Black, and ``w`` is the survey weight. ``KWW`` (a test score),
        ``age``, ``nearc4``, ``momdad14``, ``smsa66``, ``libcrd14`` and ``region`` describe each
        man's background. Rows with a missing value are left out.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.load_card().shape
    (2951, 12)
    """
    from linearmodels.datasets import card

    raw = card.load()
    region = raw[[f"reg66{i}" for i in range(1, 10)]].idxmax(axis=1).str.replace("reg66", "r")
    table = raw.assign(
        college=(raw["educ"] >= 16).astype(int),
        white=1 - raw["black"],
        region=region,
        w=raw["weight"],
    )
    background = ["KWW", "age", "nearc4", "momdad14", "smsa66", "libcrd14", "region"]
    return (
        table[["lwage", "college", "white", *background, "educ", "w"]]
        .dropna()
        .reset_index(drop=True)
    )
