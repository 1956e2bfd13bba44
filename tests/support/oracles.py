"""Slow, literal versions of the decomposition, built on statsmodels and scikit-learn."""

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression, Ridge


def components(y, d, g, scores, weights):
    def mean(values, group):
        return np.average(values[g == group], weights=weights[g == group])

    ys, y0, ds, tau = (
        [mean(v, k) for k in (0, 1)] for v in (y, scores[0], d, scores[1] - scores[0])
    )
    parts = [y0[1] - y0[0], tau[0] * (ds[1] - ds[0]), ds[1] * (tau[1] - tau[0])]
    return np.array([ys[1] - ys[0], *parts, ys[1] - ys[0] - sum(parts)])


def parametric(y, d, g, x, counts):
    """One GLM and two weighted regressions."""
    design = np.c_[np.ones(len(y)), g, x]
    logit = sm.GLM(d, design, family=sm.families.Binomial(), freq_weights=counts).fit(tol=1e-13)
    p, scores = logit.predict(design), []
    for value, inverse in ((0, (1 - d) / (1 - p)), (1, d / p)):
        rows = d == value
        mu = sm.WLS(y[rows], design[rows], weights=counts[rows]).fit().predict(design)
        scores.append(mu + inverse / np.average(inverse, weights=counts) * (y - mu))
    return components(y, d, g, scores, counts)


def ridge_learners(columns):
    strength = max(1, columns / 10)
    return Ridge(alpha=strength), LogisticRegression(
        C=1 / strength, solver="newton-cholesky", tol=1e-12
    )


def cross_fitted(y, d, g, x, counts, folds, clip, survey):
    """The default estimator with explicit interaction columns.

    The group term is blown up so that its penalty vanishes.
    """
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    design = np.c_[1e5 * (g - 0.5), x, (g - 0.5)[:, None] * x]
    linear, logistic = ridge_learners(x.shape[1])
    p, mu = np.empty(len(y)), np.empty((2, len(y)))
    for fold in np.unique(folds):
        held = folds == fold
        train = np.repeat(np.flatnonzero(~held), counts[~held].astype(int))
        logistic.fit(design[train], d[train])
        p[held] = logistic.predict_proba(design[held])[:, 1].clip(clip, 1 - clip)
        for value in (0, 1):
            rows = train[d[train] == value]
            linear.set_params(solver="svd").fit(design[rows], y[rows])
            mu[value, held] = linear.predict(design[held])
    if set(y) == {0, 1}:
        mu = mu.clip(0, 1)
    weights, scores = counts * survey, []
    for value, inverse in ((0, (1 - d) / (1 - p)), (1, d / p)):
        scale = np.array([np.average(inverse[g == k], weights=weights[g == k]) for k in (0, 1)])
        scores.append(mu[value] + inverse / scale[g.astype(int)] * (y - mu[value]))
    return components(y, d, g, scores, weights)
