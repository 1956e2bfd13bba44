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


def interacted(g, x):
    """The default's columns. The group term is blown up so that its penalty vanishes."""
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    return np.c_[1e5 * (g - 0.5), x, (g - 0.5)[:, None] * x]


def ridge_predictions(y, d, design, counts):
    """The log odds and each arm's outcome, from the rows so counted."""
    linear, logistic = ridge_learners(design.shape[1] // 2)
    train = np.repeat(np.arange(len(y)), counts.astype(int))
    found = [logistic.fit(design[train], d[train]).decision_function(design)]
    for rows in (train[d[train] == 0], train[d[train] == 1]):
        found.append(linear.set_params(solver="svd").fit(design[rows], y[rows]).predict(design))
    return np.array(found)


def owed_to_each_row(y, d, g, x):
    """The ridges are refitted without the row, and the logit takes one Newton step that way."""
    design = interacted(g, x)
    whole = ridge_predictions(y, d, design, np.ones(len(y)))
    linear, logistic = ridge_learners(x.shape[1])
    ones = np.c_[np.ones(len(y)), g, design[:, 1:]]
    penalty = np.diag(np.r_[0, 0, np.full(2 * x.shape[1], 1 / logistic.C)])
    p = 1 / (1 + np.exp(-whole[0]))
    owed = np.zeros_like(whole)
    for i, others in enumerate(~np.eye(len(y), dtype=bool)):
        hessian = (ones.T * (p * (1 - p) * others)) @ ones + penalty
        owed[0, i] = ones[i] @ np.linalg.solve(hessian, ones[i] * (d[i] - p[i]))
        rows = others & (d == d[i])
        without = linear.set_params(solver="svd").fit(design[rows], y[rows]).predict(design[[i]])
        owed[1 + d[i], i] = whole[1 + d[i], i] - without[0]
    return owed


def left_out(y, d, g, x, counts, owed, clip, survey):
    """The default estimator, for the rows so counted."""
    found = ridge_predictions(y, d, interacted(g, x), counts) - owed
    p, mu = (1 / (1 + np.exp(-found[0]))).clip(clip, 1 - clip), found[1:]
    if set(y) == {0, 1}:
        mu = mu.clip(0, 1)
    weights, scores = counts * survey, []
    for value, inverse in ((0, (1 - d) / (1 - p)), (1, d / p)):
        scale = np.array([np.average(inverse[g == k], weights=weights[g == k]) for k in (0, 1)])
        score = mu[value] + inverse / scale[g.astype(int)] * (y - mu[value])
        for own in (g == 0, g == 1) if set(y) == {0, 1} else ():
            unseen = [np.where(d == value, y, end) for end in (0, 1)]
            mean, *ends = (np.average(v[own], weights=weights[own]) for v in (score, *unseen))
            score[own] += np.clip(mean, *ends) - mean
        scores.append(score)
    return components(y, d, g, scores, weights)
