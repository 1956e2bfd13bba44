"""One table has one recall gap in every analysis, and a new rate reaches every output."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT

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
    found = [
        row(split.among_treated(), term="total"),
        row(why.gaps(simultaneous=False), rate="recall"),
    ]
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


WITH_SPECIFICITY = """
import warnings
import numpy as np
import gapdecomp as gd

warnings.simplefilter("ignore")
df, vectors = gd.datasets.simulate_cooking(3000, vectors=True)
df["said"] = df["cooking"].where(df["correct"] == 1, 1 - df["cooking"])
fit = gd.decompose("correct ~ cooking | gender", df)
other = gd.decompose("correct ~ cooking | gender", df.assign(correct=df["correct"].values[::-1]))
why = gd.explain(df, truth="cooking", prediction="said", group="gender")
sets = gd.training_sets("cooking | gender", df[:2000], features="kitchen", size=100)
results = [
    fit,
    why,
    gd.decompose_groups("correct ~ cooking | gender * kitchen", df),
    gd.compare({"a": fit, "b": other}),
    gd.compare_training(sets, vectors, test=df[2000:], repeats=2),
    gd.compare_repairs(vectors, df, classes="cooking", group="gender"),
]
for result in results:
    assert "specificity" in result.report(), type(result)
expected = df[df["cooking"] == 0].groupby("gender")["correct"].mean()
for result in (fit, why):
    found = result.rates().query("rate == 'specificity'").set_index("group")["estimate"]
    np.testing.assert_allclose(found[expected.index], expected)
"""


@pytest.mark.slow
def test_the_manuals_edit_adds_a_rate_to_every_output(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    old, new = ("".join(re.findall(rf"^\{sign}(\w.*\n)", page, re.M)) for sign in "-+")
    copy = shutil.copytree(Path(gapdecomp.__file__).parent, tmp_path / "gapdecomp")
    rates = copy / "inference" / "rates.py"
    rates.write_text(rates.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")
    command = [sys.executable, "-c", WITH_SPECIFICITY]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
