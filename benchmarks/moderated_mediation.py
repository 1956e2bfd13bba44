"""Coverage of moderated mediation's 95% intervals, with unequal variances and a known truth.

python benchmarks/moderated_mediation.py [RUNS]
"""

import sys

import numpy as np
import pandas as pd

import gapdecomp

DESIGNS = {
    "two levels, 200 rows": (200, 2, 1.0, {}),
    "a number, 400 rows": (400, 7, 1 / 6, {}),
    "no moderation, 400 rows": (400, 2, 0.0, {}),
    "60 clusters of five": (300, 2, 1.0, {"cluster": "person"}),
    "two levels, 200 rows, bootstrap": (200, 2, 1.0, {"bootstrap": 400}),
}


def draw(rng, rows, values, step, clustered):
    person = np.arange(rows) // (5 if clustered else 1)
    w, c = rng.integers(values, size=rows)[person], rng.normal(size=rows)
    x = rng.binomial(1, 0.3 + 0.3 * w / values)[person]
    noise = (rng.normal(size=(2, rows)) + rng.normal(size=(2, rows))[:, person]) * (0.5 + x / 2)
    s = step * w
    m = x * (0.4 + 0.5 * s) + s + 0.5 * c + noise[0]
    y = x * (0.2 + 0.3 * s) + m * (0.4 + 0.3 * s + 0.2 * x * (1 + s)) + c + noise[1]
    return pd.DataFrame({"x": x, "m": m, "y": y, "w": w, "c": c, "person": person})


def truth(term, step):
    effect, values = term.split(" | w=")
    s = step * np.array(values.split(" - "), float)
    a, b, direct = 0.4 + 0.5 * s, 0.6 + 0.5 * s, 0.2 + 0.3 * s + 0.2 * (1 + s) * s
    own = {"a": a, "b": b, "direct": direct, "indirect": a * b, "total": direct + a * b}[effect]
    return own[0] - own[1:].sum()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 400
    for name, (rows, values, step, options) in DESIGNS.items():
        options = {"mediator": "m", "moderator": "w", "covariates": "c", "bootstrap": 0} | options
        rng = np.random.default_rng(0)
        tables = (draw(rng, rows, values, step, "cluster" in options) for _ in range(runs))
        table = pd.concat(gapdecomp.mediate("y ~ x", df, **options).tidy() for df in tables)
        true = table["term"].map(lambda term, step=step: truth(term, step))
        kinds = [table["term"].str.split(" ").str[0], table["term"].str.contains(" - ")]
        covered = true.between(table["conf_low"], table["conf_high"]).groupby(kinds).mean()
        print(name, covered.unstack().set_axis(["at a value", "difference"], axis=1).T.round(3))
