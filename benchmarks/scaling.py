"""How time and memory grow with ten times the rows."""

import zlib
from typing import ClassVar

import numpy as np
import pandas as pd
from harness import peak_bytes, row, timed
from waits import FORMULA, mediated, simulate

import gapdecomp


class HashEncoder:
    """Random prompt vectors: the leaderboard's cost does not depend on what they mean."""

    model = "simulated"
    info: ClassVar = {}

    def texts(self, texts, *, ids, **_):
        vectors = [
            np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts
        ]
        return gapdecomp.embed.Embeddings(ids, np.array(vectors), self.model)


def attributed(n, dimensions):
    """Forty attributes, which from 5% to 50% of the images have."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, dimensions), dtype=np.float32) + 1
    table = pd.DataFrame(rng.random((n, 40)) < np.linspace(0.05, 0.5, 40)).add_prefix("a")
    return x, table.assign(g=rng.integers(2, size=n))


def table_of(x, table):
    return gapdecomp.dispersion(x, table, group="g", attributes=table.columns.drop("g")).table


def jobs(n):
    df, x = simulate(n, 20)
    chain = mediated(n)
    cells = attributed(n, 128)
    images, vectors = gapdecomp.datasets.simulate_cooking(n, vectors=True)
    images["age"] = np.arange(n) % 80
    pool = images[: n // 2]
    test = images[n // 2 :]

    def sets():
        return gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=50)

    return {
        "decompose": lambda: gapdecomp.decompose(FORMULA, df, annotations=x),
        "mediate": lambda: gapdecomp.mediate("y ~ x", chain, mediator="m", bootstrap=200),
        "dispersion": lambda: table_of(*cells),
        "audit": lambda: gapdecomp.audit("y | g", df, covariates=x),
        "screen": lambda: gapdecomp.screen(df, classes="d", group="g", outcomes="y", annotations=x),
        "training_sets": lambda: sets()["both"],
        "compare_training": lambda: gapdecomp.compare_training(
            sets(), vectors, test=test, repeats=2
        ),
        "leaderboard": lambda: gapdecomp.retrieval.leaderboard(
            vectors,
            images,
            group="gender",
            k=100,
            splits=2,
            methods="bendvlm",
            encoder=HashEncoder(),
            cache=False,
        ),
    }


def decomposing_jobs(n):
    """Many classes, many groups, and what is worked out from finished fits.

    With the curved outcome, the search adds more terms as the rows grow.
    """
    df, x = simulate(n, 5)
    rng = np.random.default_rng(1)
    names = [f"x{j}" for j in range(x.shape[1])]
    df[names] = x
    df["kind"] = rng.integers(10, size=n)
    df["score"] = x[:, 0] + df["kind"] * (0.1 + 0.1 * x[:, 1]) + rng.normal(size=n)
    df["curved"] = df["score"] + np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + df["y"]
    df["site"] = rng.integers(3, size=n)
    df["mended"] = df["y"] + rng.normal(size=n)
    fits = {y: gapdecomp.decompose(f"{y} ~ d | g", df, covariates=names) for y in ("y", "mended")}
    return {
        "decompose, 10 classes": lambda: gapdecomp.decompose(
            "score ~ C(kind) | g", df, covariates=names
        ),
        "decompose, 10 classes, a curved outcome": lambda: gapdecomp.decompose(
            "curved ~ C(kind) | g", df, covariates=names
        ),
        "decompose_groups": lambda: gapdecomp.decompose_groups(
            "y ~ d | g * site", df, covariates=names
        ).tidy(),
        "sensitivity": lambda: fits["y"].sensitivity(benchmark="x0").tidy(),
        "compare": lambda: gapdecomp.compare(fits).tidy(),
    }


def explaining_jobs(n):
    """From predictions, captions and vectors to the settings behind a gap, and its repairs."""
    scored = gapdecomp.datasets.simulate_predictions(n)
    images, vectors = gapdecomp.datasets.simulate_cooking(n, vectors=True)
    names = [f"word {j}" for j in range(100)]
    words = gapdecomp.embed.Embeddings(
        names, HashEncoder().texts(names, ids=names).vectors, vectors.model
    )
    return {
        "discover": lambda: gapdecomp.discover(
            "correct ~ cooking | gender", images, embeddings=vectors, vocabulary=words
        ),
        "explain": lambda: gapdecomp.explain(
            scored, truth="cooking", score="score", group="gender", captions="caption"
        ),
        "repair": lambda: gapdecomp.repair(vectors, images, group="gender").transform(vectors),
        "compare_repairs": lambda: gapdecomp.compare_repairs(
            vectors, images, group="gender", classes="cooking", methods="balanced-probe"
        ),
        "decompose_recall": lambda: gapdecomp.decompose_recall(
            scored, group="gender", scores={"cooking": "score"}, bootstrap=50
        ),
    }


def scaling():
    for family in (jobs, decomposing_jobs, explaining_jobs):
        yield from growth(family(20_000), family(200_000))


def growth(small, large):
    for name in small:
        before, _ = timed(small[name])
        after, _ = timed(large[name], 2)
        time = after / before
        memory = peak_bytes(large[name]) / peak_bytes(small[name])
        measured = f"{time:.1f} times the time, {memory:.1f} times the memory"
        function, comma, detail = name.partition(",")
        job = f"`{function}`{comma}{detail}, 20,000 to 200,000 rows"
        yield row(job, measured, "at most 12", max(time, memory) <= 12)
