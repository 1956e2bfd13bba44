"""Mediation beside its peer, and the jobs that need the real data."""

import pandas as pd
from harness import agree, row, timed, versus
from waits import DATA, mediated

import gapdecomp


def mediation():
    import pingouin

    df = mediated(5000)
    ours, result = timed(lambda: gapdecomp.mediate("y ~ x", df, mediator="m", interaction=False), 7)
    theirs, table = timed(
        lambda: pingouin.mediation_analysis(df, x="x", m="m", y="y", n_boot=1000, seed=0), 2
    )
    agree(
        result.params[["direct", "indirect"]],
        table.set_index("path")["coef"][["Direct", "Indirect"]],
        1e-10,
    )
    title = "`mediate`, 1,000 draws, 5,000 rows"
    yield versus(title, ours, "pingouin", theirs, 20)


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
