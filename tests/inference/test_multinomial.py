"""The multinomial logit against scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from gapdecomp.inference.linear import Design
from gapdecomp.inference.multinomial import Multinomial


@pytest.mark.parametrize(("classes", "strength"), [(3, 1), (12, 1), (5, 8)])
def test_fits_and_refits_match_scikit_learn(classes, strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(900, 4))
    chances = softmax(strength * x @ rng.normal(size=(4, classes)), axis=1)
    y = (rng.random((900, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    design = replace(Design.plain(np.c_[np.ones(900), x]), penalty=np.diag([0.0, 1, 1, 1, 1]))
    model = Multinomial.fit(design, y, np.ones(900))
    weights = np.vstack([np.ones(900), rng.poisson(1, (2, 900))])
    fits = np.concatenate([model.coefficients[None], model.refit(weights[1:])])
    for found, weight in zip(model.probabilities(fits, np.arange(900)), weights, strict=True):
        peer = LogisticRegression(C=0.5, tol=1e-12, max_iter=10_000).fit(x, y, weight)
        np.testing.assert_allclose(found.T, peer.predict_proba(x), atol=2e-5)
