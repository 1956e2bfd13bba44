"""Mediation and dispersion beside their peers, and the jobs that need the real data."""

from pathlib import Path

import numpy as np
import pandas as pd
from harness import agree, peak_bytes, row, timed, versus

import gapdecomp

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def mediated(n):
    x, m, y = np.random.default_rng(0).normal(size=(3, n))
    return pd.DataFrame({"x": x, "m": 0.5 * x + m, "y": 0.3 * x + 0.4 * (0.5 * x + m) + y})


def _statsmodels_mediation(df, draws):
    import statsmodels.api as sm
    from statsmodels.stats.mediation import Mediation

    outcome = sm.OLS(df["y"], sm.add_constant(df[["x", "m"]]))
    mediator = sm.OLS(df["m"], sm.add_constant(df[["x"]]))
    return Mediation(outcome, mediator, [1, 1], 2).fit(method="bootstrap", n_rep=draws)


def _mediation_at(n):
    import pingouin

    df = mediated(n)
    ours, result = timed(lambda: gapdecomp.mediate("y ~ x", df, mediator="m"), 7)
    theirs, table = timed(
        lambda: pingouin.mediation_analysis(df, x="x", m="m", y="y", n_boot=1000, seed=0), 2
    )
    agree(
        result.params[["direct", "indirect"]],
        table.set_index("path")["coef"][["Direct", "Indirect"]],
        1e-10,
    )
    yield versus(f"1,000 mediation draws, n = {n:,}", ours, "pingouin", theirs, 20)
    theirs, fit = timed(lambda: _statsmodels_mediation(df, 1000), 1)
    # statsmodels' estimate is itself a mean over draws, so it agrees only within their error.
    agree(result.params["indirect"], fit.ACME_avg.mean(), result.draws["indirect"].std() / 4)
    yield row("the same", f"statsmodels {theirs:.3g} s: {theirs / ours:.3g} times")


def mediation():
    for n in (40, 5000):
        yield from _mediation_at(n)


def attributed(n, dimensions=512):
    """Forty attributes, which from 5% to 50% of the images have."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, dimensions), dtype=np.float32) + 1
    table = pd.DataFrame(rng.random((n, 40)) < np.linspace(0.05, 0.5, 40)).add_prefix("a")
    return x, table.assign(g=rng.integers(2, size=n))


def table_of(x, table):
    return gapdecomp.dispersion(x, table, group="g", attributes=table.columns.drop("g")).table


def _all_pairs(x, table):
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    gaps = []
    for name in table.columns.drop("g"):
        cells = [x[table[name] & (table["g"] == g)] for g in (0, 1)]
        reference, focal = [(c @ c.T)[np.triu_indices(len(c), 1)].mean(dtype=float) for c in cells]
        gaps.append(focal - reference)
    return gaps


def similarity():
    small = attributed(20_000)
    ours, table = timed(lambda: table_of(*small), 7)
    theirs, gaps = timed(lambda: _all_pairs(*small), 1)
    agree(table["similarity_gap"], gaps, 1e-6)
    yield versus("dispersion table, 20,000 x 512 x 40", ours, "all pairs", theirs, 100)
    x, large = attributed(200_000)
    seconds, _ = timed(lambda: table_of(x, large))
    peak = (peak_bytes(lambda: table_of(x, large)) + x.nbytes) / 1e9
    yield row(
        "the same at 200,000 images",
        f"{seconds:.2f} s, {peak:.2f} GB with the input",
        "under 2 GB",
        peak < 2,
    )


def screening():
    if not DATA.is_dir():
        return
    df = pd.read_csv(DATA / "celeba" / "zero_shot.csv")
    attributes = df.loc[:, "5_o_Clock_Shadow":"Young"].columns
    classes = list(attributes.drop(["Male", "Young"]))
    options = {"classes": classes, "group": "Male", "cluster": "identity", "outcomes": "correct"}
    seconds, _ = timed(lambda: gapdecomp.screen(df, covariates=["Young", *classes[:8]], **options))
    yield row(
        "screening 38 classes of 5,952 CelebA images", f"{seconds:.1f} s", "seconds", seconds < 60
    )


def leaderboard():
    if not DATA.is_dir():
        return
    labels = pd.read_csv(DATA / "utkface" / "labels.csv")
    vectors = gapdecomp.embed.load(DATA / "utkface" / "siglip.npz")
    seconds, _ = timed(
        lambda: gapdecomp.retrieval.leaderboard(vectors, labels, group="gender", k=100), 2
    )
    yield row(
        "closed-form leaderboard, 4,992 faces, cached prompts",
        f"{seconds:.1f} s",
        "seconds",
        seconds < 60,
    )
