"""How time and memory grow with ten times the rows."""

import zlib
from typing import ClassVar

import numpy as np
from decomposition import FORMULA, simulate
from harness import peak_bytes, row, timed
from others import attributed, mediated, table_of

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
        "decompose": lambda: gapdecomp.decompose(FORMULA, df, covariates=x),
        "mediate": lambda: gapdecomp.mediate("y ~ x", chain, mediator="m", bootstrap=200),
        "dispersion": lambda: table_of(*cells),
        "audit": lambda: gapdecomp.audit("y | g", df, covariates=x),
        "screen": lambda: gapdecomp.screen(df, classes="d", group="g", outcomes="y", covariates=x),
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


def scaling():
    small = jobs(20_000)
    large = jobs(200_000)
    for name in small:
        before, _ = timed(small[name])
        after, _ = timed(large[name], 2)
        time = after / before
        memory = peak_bytes(large[name]) / peak_bytes(small[name])
        measured = f"{time:.1f} times the time, {memory:.1f} times the memory"
        yield row(
            f"`{name}`, 20,000 to 200,000 rows", measured, "at most 12", max(time, memory) <= 12
        )
