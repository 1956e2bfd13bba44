"""Logits against scikit-learn's, also where Newton's full step overshoots."""

import itertools

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression

from gapdecomp.inference.linear import Design
from gapdecomp.inference.logistic import Logit, Multinomial


@pytest.mark.parametrize("slope", [2, 5, 7])
@pytest.mark.parametrize("intercept", [-4, -5, -7])
def test_a_rare_class_that_a_rare_covariate_makes_common(intercept, slope):
    table = np.array(list(itertools.product([0.0, 1.0], repeat=4)))
    x, y = table[:, :3], table[:, 3]
    p = expit(intercept + x @ [slope, 1, -1])
    shares = np.where(x, [0.01, 0.1, 0.5], [0.99, 0.9, 0.5]).prod(axis=1)
    counts = 200_000 * shares * np.where(y, p, 1 - p)
    design = Design.plain(np.c_[np.ones(len(x)), x], np.diag([0, 1, 1, 1]) / 50)
    start = np.r_[logit(np.average(y, weights=counts)), 0, 0, 0]
    theirs = LogisticRegression(C=50, solver="newton-cholesky", tol=1e-12).fit(x, y, counts)
    ours = Logit.fit(design, y, counts, start).coefficients
    np.testing.assert_allclose(ours, np.r_[theirs.intercept_, theirs.coef_[0]], atol=1e-5)


@pytest.mark.parametrize(("classes", "strength"), [(3, 1), (12, 1), (5, 8)])
def test_many_classes_fits_and_refits_match_scikit_learn(classes, strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4))
    chances = softmax(strength * x @ rng.normal(size=(4, classes)), axis=1)
    y = (rng.random((900, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    design = Design.plain(np.c_[np.ones(900), x], np.diag([0.0, 1, 1, 1, 1]))
    model = Multinomial.fit(design, y, np.ones(900))
    weights = np.vstack([np.ones(900), rng.poisson(1, (2, 900))])
    fits = np.concatenate([model.coefficients[None], model.refit(weights[1:])])
    for found, weight in zip(
        np.stack(model.predict(fits, np.arange(900)), axis=1), weights, strict=True
    ):
        peer = LogisticRegression(C=0.5, tol=1e-12, max_iter=10_000).fit(x, y, weight)
        np.testing.assert_allclose(found.T, peer.predict_proba(x), atol=2e-5)
