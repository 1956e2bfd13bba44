"""One table has one recall gap in every analysis, and a new rate reaches every output."""

import numpy as np
import pandas as pd
import pytest

import gapdecomp

NUMBERS = ["estimate", "p_value", "conf_low", "conf_high"]


def photos(size, recalls):
    """The larger group comes second in sorted order."""
    rng = np.random.default_rng(0)
    df = pd.DataFrame({"id": range(size), "person": rng.integers(size // 4, size=size)})
    df["gender"] = np.where(df["person"] % 5 < 2, "female", "male")
    df["cooking"] = rng.binomial(1, 0.5, size)
    df["light"] = rng.normal(size=size)
    recall = np.where(df["gender"] == "female", *recalls)
    df["correct"] = rng.binomial(1, np.where(df["cooking"] == 1, recall, 0.9))
    df["said"] = df["cooking"].where(df["correct"] == 1, 1 - df["cooking"])
    return df.assign(w=rng.lognormal(0, 0.5, size))


def row(table, **wanted):
    [at] = table.index[(table[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    return table.loc[at, NUMBERS].to_numpy(float)


@pytest.mark.parametrize(
    ("size", "recalls"), [(500, (0.9, 0.75)), (500, (1.0, 0.95)), (6000, (0.7, 0.66))]
)
@pytest.mark.parametrize("options", [{}, {"cluster": "person"}, {"weights": "w"}], ids=str)
def test_one_recall_gap(size, recalls, options):
    df = photos(size, recalls)
    split = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="light", **options)
    why = gapdecomp.explain(df, truth="cooking", prediction="said", group="gender", **options)
    found = [row(split.among_treated(), term="total"), row(why.gaps(), rate="recall")]
    cooks = df[df["cooking"] == 1]
    if "weights" not in options:
        audit = gapdecomp.audit("correct | gender", cooks, **options)
        screen = gapdecomp.screen(
            df, classes="cooking", group="gender", outcomes="correct", **options
        )
        found += [row(audit.tidy(), term="difference"), row(screen.tidy(), term="recall_gap")]
    female, male = (
        np.average(own["correct"], weights=own.get(options.get("weights")))
        for _, own in cooks.groupby("gender")
    )
    assert found[0][0] == pytest.approx(male - female)
    np.testing.assert_allclose(found, [found[0]] * len(found), rtol=1e-9)
