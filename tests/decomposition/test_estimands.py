"""The manual's walk through adding an estimand is true of the code."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import ROOT, table

import gapdecomp

SCRIPT = """
import pandas, gapdecomp
df = pandas.read_csv("t.csv")
for draws in (0, 400):
    result = gapdecomp.decompose("y ~ d | g", df, covariates="x", bootstrap=draws)
    found = result.fit.estimates.select(["variance:gap"])
    print(found.values[0], found.errors[0])
"""


def test_a_new_estimand_with_a_new_mean_is_one_edit_in_one_file(tmp_path):
    manual = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    shutil.copytree(Path(gapdecomp.__file__).parent, tmp_path / "gapdecomp")
    path = tmp_path / "gapdecomp" / "decomposition" / "estimands.py"
    source = path.read_text(encoding="utf-8")
    for kept, added in re.findall(r"^ (.*\n)\+(.*\n)", manual, re.MULTILINE):
        assert source.count(kept) == 1
        source = source.replace(kept, kept + added)
    path.write_text(source, encoding="utf-8")
    df = table(2000)
    df.to_csv(tmp_path / "t.csv")
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, check=True
    )
    analytic, drawn = np.array(run.stdout.split(), float).reshape(2, 2)

    squares = (df.y - df.groupby("g").y.transform("mean")).pow(2).groupby(df.g)
    expected = [squares.mean().diff().iloc[1], np.hypot(*squares.sem(ddof=0))]
    np.testing.assert_allclose(analytic, expected, rtol=1e-9)
    np.testing.assert_allclose(drawn, expected, rtol=0.11)  # three simulation errors
