"""The decomposition beside statsmodels and DoubleML."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import agree, peak_bytes, row, timed, versus
from waits import FORMULA, released, simulate

import gapdecomp
from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.crossfit import assign_folds
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.sample import arrange
from gapdecomp.inference.bootstrap import Resampler
from gapdecomp.inference.jobs import child, one_thread, root_seed, stream
from gapdecomp.inputs.rows import Group, prepare


def plain_statsmodels(y, d, g, x):
    """One GLM and two regressions, then the point estimates."""
    design = np.c_[np.ones(len(y)), g, x]
    p = sm.GLM(d, design, family=sm.families.Binomial()).fit().predict(design)
    scores = []
    for value, inverse in ((0, (1 - d) / (1 - p)), (1, d / p)):
        mu = sm.OLS(y[d == value], design[d == value]).fit().predict(design)
        scores.append(mu + inverse / inverse.mean() * (y - mu))
    untreated, treated = scores
    (y0, y1), (b0, b1), (d0, d1), (t0, t1) = (
        (v[g == 0].mean(), v[g == 1].mean()) for v in (y, untreated, d, treated - untreated)
    )
    parts = [b1 - b0, t0 * (d1 - d0), d1 * (t1 - t0)]
    return [y1 - y0, *parts, y1 - y0 - sum(parts)]


def parametric():
    for job, n, p in (("tall", 100_000, 50), ("wide", 20_000, 512)):
        df, x = simulate(n, p)
        ours, result = timed(
            lambda df=df, x=x: gapdecomp.decompose(FORMULA, df, annotations=x, method="parametric"),
            7,
        )
        theirs, expected = timed(lambda df=df, x=x: plain_statsmodels(*df.to_numpy().T, x))
        agree(result.params, expected, 1e-8)
        title = f"Parametric fit, {n:,} rows, {p} covariates"
        yield versus(title, ours, "statsmodels", theirs, 20, released(job, 7).seconds)


def draws():
    df, x = simulate(10_000, 10)
    order = np.argsort(2 * df["g"] + df["d"], kind="stable").to_numpy()
    y, d, g = df.to_numpy()[order].T
    resampler = Resampler(len(df), None, g.astype(int))
    seed = child(root_seed(0), 1)
    counts = np.concatenate(
        [resampler.weights(seed, b) for b in range(-(-1000 // resampler.block))]
    )
    samples = [np.repeat(np.arange(len(df)), row.astype(int)) for row in counts[:1000]]
    with one_thread():
        ours, result = timed(
            lambda: gapdecomp.decompose(
                FORMULA, df, annotations=x, method="parametric", bootstrap=1000
            )
        )
        x = x[order]
        theirs, expected = timed(
            lambda: [plain_statsmodels(y[i], d[i], g[i], x[i]) for i in samples], 1
        )
    agree(result.draws / result.draws.std(), expected / result.draws.std().to_numpy(), 1e-3)
    title = "Parametric bootstrap, 1,000 draws, 10,000 rows, 10 covariates, one thread"
    yield versus(title, ours, "a statsmodels loop", theirs, 50, released("draws", 3).seconds)


def _folds(df):
    """The folds that ``decompose`` uses with its default seed, in the table's row order."""
    question = Question("y", "d")
    rows = prepare(df, question.variables, group=Group("g"))
    sample = arrange(rows, question, Remarks())
    return assign_folds(sample, 5, stream(child(root_seed(0), 0), 0))[np.argsort(sample.positions)]


def _doubleml(df, x, folds, tolerance):
    import doubleml
    from sklearn.linear_model import LogisticRegression, Ridge

    z = (x - x.mean(axis=0)) / x.std(axis=0)
    g = df["g"].to_numpy() - 0.5
    strength = x.shape[1] / 10
    data = doubleml.DoubleMLData.from_arrays(
        np.c_[30 * g, z, g[:, None] * z], df["y"].to_numpy(), df["d"].to_numpy()
    )
    logit = LogisticRegression(C=1 / strength, tol=tolerance, max_iter=1000)
    model = doubleml.DoubleMLIRM(data, Ridge(alpha=strength), logit, draw_sample_splitting=False)
    model.set_sample_splitting(
        [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5)]
    )
    groups = pd.DataFrame({"focal": g > 0, "reference": g < 0})
    return np.asarray(model.fit().gate(groups).coef)


def cross_fitted():
    df, x = simulate(20_000, 50)
    folds = _folds(df)
    ours, result = timed(lambda: gapdecomp.decompose(FORMULA, df, annotations=x), 7)
    theirs, expected = timed(lambda: _doubleml(df, x, folds, 1e-4))
    effects = result.by_group().query("term == 'effect'").head(2)
    # DoubleML does not normalise inverse weights within group, so the two agree only closely.
    agree(effects["estimate"], expected, effects["std_error"].min() / 10)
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
