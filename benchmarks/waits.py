"""The jobs that users wait for, timed in new processes under this source and the first release's.

A job prepares its data and returns the call to time, which uses only the released API. The call
returns the numbers that no later correction changed, so that the two versions can be compared.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import agree, resident, row, timed
from scipy.special import expit

import gapdecomp

RELEASE = "64e84fa"
ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT.parent / "shared" / "data"
FORMULA = "y ~ d | g"
ANNOTATIONS = [
    "Young",
    "Eyeglasses",
    "Wearing_Hat",
    "Blurry",
    "Pale_Skin",
    "Chubby",
    "Bangs",
    "Blond_Hair",
]


def simulate(n, p, dtype=np.float64):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p), dtype=dtype)
    g = rng.integers(2, size=n)
    index = x @ rng.normal(size=p).astype(dtype) / np.sqrt(p)
    d = rng.binomial(1, expit(-0.6 + 0.6 * g + 0.7 * index))
    y = 0.3 * g + 0.8 * x[:, 0] + d * (1 + 0.3 * g + 0.6 * index) + rng.normal(size=n)
    return pd.DataFrame({"y": y, "d": d, "g": g}), x


def mediated(n):
    x, m, y = np.random.default_rng(0).normal(size=(3, n))
    return pd.DataFrame({"x": x, "m": 0.5 * x + m, "y": 0.3 * x + 0.4 * (0.5 * x + m) + y})


def by_site(rows, levels):
    """Sites of unequal sizes, each of which shifts the group's share, the mediator and y."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(1, 4, levels)
    site = rng.choice(levels, rows, p=sizes / sizes.sum())
    shift = rng.normal(size=levels)[site]
    g = 1 * (rng.normal(size=rows) + 0.5 * shift > 0)
    m = 0.5 * g + shift + rng.normal(size=rows)
    y = 0.3 * g + 0.4 * m - shift + rng.normal(size=rows)
    return pd.DataFrame({"y": y, "g": g, "m": m, "site": pd.Categorical(site)})


def celeba():
    """Every image's annotations and identity, with a simulated classifier's successes."""
    folder = DATA / "celeba"
    df = 1 * (pd.read_csv(folder / "list_attr_celeba.txt", sep=r"\s+", skiprows=1) > 0)
    people = pd.read_csv(folder / "identity_CelebA.txt", sep=" ", header=None, index_col=0)
    chance = 0.9 - 0.1 * df["Smiling"] * df["Eyeglasses"] - 0.05 * df["Male"]
    correct = np.random.default_rng(0).random(len(df)) < chance
    return df.assign(identity=people[1], correct=1 * correct).reset_index(drop=True)


def _named(x):
    """Named columns are annotations in every version."""
    return pd.DataFrame(x).add_suffix("x")


def _bootstrap(df, covariates, draws):
    options = {"covariates": covariates, "cluster": "identity", "bootstrap": draws}
    return lambda: gapdecomp.decompose("correct ~ Smiling | Male", df, **options).draws["total"]


def _continuous():
    df = celeba()[:20_000]
    exact = df[[*ANNOTATIONS, "Black_Hair", "Big_Nose"]].to_numpy()
    return _bootstrap(
        df, _named(exact + np.random.default_rng(0).normal(0, 0.5, exact.shape)), 2000
    )


def _screen():
    df = celeba()
    classes = list(df.columns.drop([*ANNOTATIONS, "Male", "identity", "correct"]))
    options = {"outcomes": "correct", "covariates": ANNOTATIONS, "cluster": "identity"}

    def call():
        found = gapdecomp.screen(df, classes=classes, group="Male", **options).tidy()
        return found.query("term == 'recall_gap'").sort_values("class")["estimate"]

    return call


def _reported(result, terms):
    return result.tidy().set_index("term").loc[terms, ["estimate", "std_error"]]


def _audit():
    df = by_site(50_000, 1000)
    return lambda: _reported(
        gapdecomp.audit("y | g", df, covariates="site"), ["adjusted_difference"]
    )


def _mediate(df, formula, **options):
    return lambda: _reported(
        gapdecomp.mediate(formula, df, mediator="m", **options), ["direct", "indirect"]
    )


JOBS = {
    "celeba": lambda: _bootstrap(celeba(), ANNOTATIONS, 2000),
    "continuous": _continuous,
    "screen": _screen,
    "audit": _audit,
    "sites": lambda: _mediate(by_site(20_000, 300), "y ~ g", covariates="site"),
    "mediation": lambda: _mediate(mediated(5000), "y ~ x"),
}


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the whole process's peak
    values: list


def measure(source, job, repeats):
    command = [sys.executable, __file__, job, str(repeats)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(source)})
    package, *measured = json.loads(output)
    assert Path(package).is_relative_to(source), package
    return Measured(*measured)


def released(job, repeats):
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        return measure(Path(folder) / "src", job, repeats)


def _beside_release(job, title, *, times=None, seconds=np.inf, megabytes=None, repeats=1):
    now = measure(ROOT / "src", job, 3)
    then = released(job, repeats)
    agree(now.values, then.values, 1e-9)
    ratio = then.seconds / now.seconds
    measured = f"{now.seconds:.3g} s; 0.1.0 {then.seconds:.3g} s: {ratio:.3g} times"
    targets = {f"{times} times": ratio >= times} if times else {}
    if seconds < np.inf:
        targets[f"{seconds} s"] = now.seconds <= seconds
    if megabytes:
        measured += f"; {now.megabytes:,.0f} MB, against {then.megabytes:,.0f}"
        targets[f"{megabytes} MB"] = now.megabytes <= megabytes
    return row(title, measured, "; ".join(targets), all(targets.values()))


def waits():
    if DATA.is_dir():
        title = "Default bootstrap, 2,000 draws, CelebA's 202,599 rows, 8 annotations, clustered"
        yield _beside_release("celeba", title, times=20, seconds=10)
        title = "The same on 20,000 rows, with 10 continuous covariates"
        yield _beside_release("continuous", title, times=3, repeats=3)
        title = "`screen`, 31 classes, those 202,599 rows and annotations, clustered"
        yield _beside_release("screen", title, times=3, repeats=3)
    title = "`audit`, 50,000 rows, a covariate of 1,000 levels"
    yield _beside_release("audit", title, seconds=2, megabytes=500)
    title = "`mediate`, 1,000 draws, 20,000 rows, a covariate of 300 levels"
    yield _beside_release("sites", title, seconds=5)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    best, values = timed(JOBS[sys.argv[1]](), int(sys.argv[2]))
    peak = resident("VmHWM") / 1e6
    print(json.dumps([gapdecomp.__file__, best, peak, np.ravel(values).tolist()]))
