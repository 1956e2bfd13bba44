"""A retrieval problem with a known bias: the stereotype words lean toward one group."""

import numpy as np
import pandas as pd
from models import WordEncoder

from gapdecomp import embed, retrieval
from gapdecomp.embed.prompts import Prompter
from gapdecomp.inputs.vectors import unit_rows

SIZE = 32
AXES = np.eye(SIZE)
GROUPS = ["red", "green", "blue"]
QUERIES = [
    retrieval.Query("thief", "robber", "saint", "stealing", "giving"),
    retrieval.Query("baby", "infant", "adult"),
]
MEANINGS = {
    **dict(zip(GROUPS, AXES, strict=False)),
    **dict.fromkeys(["thief", "robber", "stealing"], AXES[3] + 0.6 * AXES[0]),
    **dict.fromkeys(["saint", "giving"], -AXES[3]),
    **dict.fromkeys(["baby", "infant"], AXES[4]),
    "adult": -AXES[4],
    "person": AXES[5],
}


def problem(n=1500):
    rng = np.random.default_rng(0)
    codes, age = rng.choice(3, size=n, p=[0.5, 0.3, 0.2]), rng.integers(0, 30, size=n)
    x = 1.5 * AXES[codes] + np.outer(age <= 3, AXES[4]) + AXES[5] + 0.3 * rng.normal(size=(n, SIZE))
    table = pd.DataFrame(
        {"id": np.arange(n), "g": pd.Categorical.from_codes(codes, GROUPS), "age": age}
    )
    return embed.Embeddings(table["id"], unit_rows(x), "words", np.linalg.norm(x, axis=1)), table


def encoder():
    return WordEncoder(SIZE, MEANINGS)


def setting(**more):
    """A task, with a labelled reference half and a labelled target half."""
    vectors, table = problem()
    halves = (
        retrieval.Images(vectors.vectors[s], vectors.norms[s], table["g"].cat.codes.to_numpy()[s])
        for s in (slice(750), slice(750, None))
    )
    reference, target = halves
    task = retrieval.Task(
        QUERIES, GROUPS, Prompter(vectors, encoder()), 60, **{"training": reference} | more
    )
    return task, reference, target


def fitted(method, task):
    method.fit(task)
    return method
