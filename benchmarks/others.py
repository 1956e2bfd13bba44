"""Mediation and dispersion beside their peers, and the jobs that need the real data."""

import numpy as np
import pandas as pd
from harness import agree, peak_bytes, row, timed, versus
from waits import DATA, mediated, released

import gapdecomp


def mediation():
    import pingouin

    df = mediated(5000)
    ours, result = timed(lambda: gapdecomp.mediate("y ~ x", df, mediator="m"), 7)
    theirs, table = timed(
        lambda: pingouin.mediation_analysis(df, x="x", m="m", y="y", n_boot=1000, seed=0), 2
    )
    agree(
        result.params[["direct", "indirect"]],
        table.set_index("path")["coef"][["Direct", "Indirect"]],
        1e-10,
    )
    title = "`mediate`, 1,000 draws, 5,000 rows"
    yield versus(title, ours, "pingouin", theirs, 20, released("mediation", 7).seconds)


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
    yield versus("`dispersion`, 20,000 by 512, 40 attributes", ours, "all pairs", theirs, 100)
    x, large = attributed(200_000)
    seconds, _ = timed(lambda: table_of(x, large))
    peak = (peak_bytes(lambda: table_of(x, large)) + x.nbytes) / 1e9
    yield row(
        "`dispersion`, 200,000 images",
        f"{seconds:.2f} s, {peak:.2f} GB with the input",
        "under 2 GB",
        peak < 2,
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
        "Closed-form `leaderboard`, 4,992 faces, cached prompts",
        f"{seconds:.1f} s",
        "seconds",
        seconds < 60,
    )
