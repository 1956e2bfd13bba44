"""The jobs that users wait for, timed in new processes under this source and the last release's.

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

RELEASE = "a6b9003"
SLOWEST = 1.5  # times the release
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
    return lambda: gapdecomp.mediate(formula, df, mediator="m", **options).params["a"]


def _fit(function, formula, **columns):
    df, x = simulate(100_000, 10)
    rng = np.random.default_rng(1)
    df = df.assign(**{name: rng.integers(count, size=len(df)) for name, count in columns.items()})
    x = _named(x)

    def call():
        result = getattr(gapdecomp, function)(formula, df, covariates=x)
        result.summary()
        return np.abs(result.tidy().query("term == 'total'")["estimate"]).sum()

    return call


def _explain():
    df = gapdecomp.datasets.simulate_predictions(100_000)
    options = {"truth": "cooking", "score": "score", "group": "gender", "captions": "caption"}

    def call():
        why = gapdecomp.explain(df, reference="female", **options)
        why.report()
        return why.rates().query("rate in ['recall', 'false_alarm']")["estimate"].sort_values()

    return call


def _vectors(n):
    df, _ = simulate(n, 2)
    x = np.random.default_rng(2).standard_normal((n, 512), np.float32)
    x[:, 0] += 2 * df["d"]
    return df.assign(id=range(n)), gapdecomp.embed.Embeddings(np.arange(n), x, "simulated")


def _repairs():
    df, vectors = _vectors(10_000)
    return lambda: gapdecomp.compare_repairs(vectors, df, classes="d", group="g").nobs


def _training():
    df, vectors = _vectors(20_000)
    df["bright"] = 1 * (df["y"] > 0)
    sets = gapdecomp.training_sets("d | g", df[:10_000], features="bright", size=800)
    return lambda: gapdecomp.compare_training(sets, vectors, test=df[10_000:], repeats=5).nobs


def _dispersion():
    df, vectors = _vectors(100_000)
    has = np.random.default_rng(1).random((len(df), 40)) < np.linspace(0.05, 0.5, 40)
    df = df.join(pd.DataFrame(has).add_prefix("a"))
    options = {"group": "g", "attributes": list(df.columns[-40:])}
    return lambda: gapdecomp.dispersion(vectors, df, **options).tidy().shape


JOBS = {
    "fit": lambda: _fit("decompose", FORMULA),
    "classes": lambda: _fit("decompose", "y ~ C(kind) | g", kind=30),
    "groups": lambda: _fit("decompose_groups", "y ~ d | site", site=14),
    "explain": _explain,
    "repairs": _repairs,
    "training": _training,
    "dispersion": _dispersion,
    "celeba": lambda: _bootstrap(celeba(), ANNOTATIONS, 2000),
    "continuous": _continuous,
    "screen": _screen,
    "audit": _audit,
    "sites": lambda: _mediate(by_site(20_000, 300), "y ~ g", covariates="site"),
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


def _beside_release(job, title, *, seconds=np.inf, megabytes=np.inf):
    now = measure(ROOT / "src", job, 3)
    then = released(job, 3)
    agree(now.values, then.values, 1e-6)
    ratio = now.seconds / then.seconds
    measured = f"{now.seconds:.3g} s; 0.2.0 {then.seconds:.3g} s: {ratio:.2f} of its time"
    targets = {f"{SLOWEST}": ratio <= SLOWEST}
    if seconds < np.inf:
        targets[f"{seconds} s"] = now.seconds <= seconds
    if megabytes < np.inf:
        measured += f"; {now.megabytes:,.0f} MB, against {then.megabytes:,.0f}"
        targets[f"{megabytes} MB"] = now.megabytes <= megabytes
    return row(title, measured, "; ".join(targets), all(targets.values()))


def waits():
    if DATA.is_dir():
        title = "Default bootstrap, 2,000 draws, CelebA's 202,599 rows, 8 annotations, clustered"
        yield _beside_release("celeba", title, seconds=10)
        title = "The same on 20,000 rows, with 10 continuous covariates"
        yield _beside_release("continuous", title)
        title = "`screen`, 31 classes, those 202,599 rows and annotations, clustered"
        yield _beside_release("screen", title)
    title = "`audit`, 50,000 rows, a covariate of 1,000 levels"
    yield _beside_release("audit", title, seconds=2, megabytes=500)
    title = "`mediate`, 1,000 draws, 20,000 rows, a covariate of 300 levels"
    yield _beside_release("sites", title, seconds=5)
    for job, title in {
        "fit": "Default fit and summary, 100,000 rows, 10 covariates",
        "classes": "The same with 30 classes",
        "groups": "The same with 14 groups",
        "explain": "`explain` with captions, and its report, 100,000 rows",
        "repairs": "`compare_repairs`, 10,000 vectors of 512 dimensions",
        "training": "`compare_training`, 5 draws, 10,000 test vectors",
        "dispersion": "`dispersion` and its slope, 100,000 vectors, 40 attributes",
    }.items():
        yield _beside_release(job, title)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    best, values = timed(JOBS[sys.argv[1]](), int(sys.argv[2]))
    peak = resident("VmHWM") / 1e6
    print(json.dumps([gapdecomp.__file__, best, peak, np.ravel(values).tolist()]))
