"""The decomposition beside DoubleML, and at full size."""

from functools import partial

import numpy as np
import pandas as pd
from harness import agree, peak_bytes, row, timed, versus
from waits import FORMULA, simulate

import gapdecomp


def _doubleml(df, x, tolerance):
    import doubleml
    from sklearn.linear_model import LogisticRegression, Ridge

    z = (x - x.mean(axis=0)) / x.std(axis=0)
    g = df["g"].to_numpy() - 0.5
    strength = x.shape[1] / 10
    data = doubleml.DoubleMLData.from_arrays(
        np.c_[30 * g, z, g[:, None] * z], df["y"].to_numpy(), df["d"].to_numpy()
    )
    logit = LogisticRegression(C=1 / strength, tol=tolerance, max_iter=1000)
    model = doubleml.DoubleMLIRM(data, Ridge(alpha=strength), logit)
    groups = pd.DataFrame({"focal": g > 0, "reference": g < 0})
    return np.asarray(model.fit().gate(groups).coef)


def cross_fitted():
    df, x = simulate(20_000, 50)
    ours, result = timed(lambda: gapdecomp.decompose(FORMULA, df, annotations=x), 7)
    theirs, expected = timed(lambda: _doubleml(df, x, 1e-4))
    effects = result.by_group().query("term == 'effect'").head(2)
    # DoubleML splits the rows at random into five folds, so the two agree only closely.
    agree(effects["estimate"], expected, effects["std_error"].min() / 2)
    yield versus("Default fit, 20,000 rows, 50 covariates", ours, "DoubleML", theirs, 5)


def full_size():
    df, x = simulate(200_000, 512, np.float32)
    for argument, noun, most in (
        ("covariates", "dimensions", 12),
        ("annotations", "annotations", 60),
    ):
        fit = partial(gapdecomp.decompose, FORMULA, df, **{argument: x})
        seconds, _ = timed(fit, 2)
        peak = 1 + peak_bytes(fit) / x.nbytes
        measured = f"{seconds:.1f} s; at most {peak:.1f} times the float32 input, itself included"
        title = f"Default fit, 200,000 rows, 512 {noun}"
        yield row(title, measured, f"{most} s; 4 times", seconds < most and peak < 4)
    df, x = simulate(10_000, 512, np.float32)
    seconds, _ = timed(lambda: gapdecomp.decompose(FORMULA, df, covariates=x, bootstrap=2000))
    yield row("2,000 draws, 10,000 rows, 512 dimensions", f"{seconds:.1f} s", "15 s", seconds < 15)
