"""Absorbed factors against least squares on their indicator columns."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from sites import sites

from gapdecomp.inference import absorption
from gapdecomp.inference.absorption import Factors, absorb
from gapdecomp.inference.regression import least_squares


def indicators(codes):
    return np.hstack([np.eye(own.max() + 1)[own] for own in codes])


@given(st.integers(0, 2**16), st.lists(st.integers(1, 25), min_size=1, max_size=3))
def test_residuals_leverages_and_rank_are_those_of_the_indicators(seed, counts):
    """So few rows leave levels empty, alone, and unconnected to the others."""
    rng = np.random.default_rng(seed)
    codes = [rng.integers(count, size=50) for count in counts]
    weights = rng.poisson(size=50) * rng.uniform(0.5, 2, size=50)
    values = rng.normal(size=(50, 2))
    root = np.sqrt(weights)[:, None]
    basis = linalg.orth(indicators(codes) * root, rcond=1e-10)
    left = values * root - basis @ (basis.T @ (values * root))
    ours = absorb(Factors.of(codes), weights)
    assert ours.rank == basis.shape[1]
    np.testing.assert_allclose(ours.within(values) * root, left, atol=1e-10)
    np.testing.assert_allclose(ours.leverage(), (basis**2).sum(axis=1), atol=1e-10)
    gram = (values * root).T @ (values * root)
    np.testing.assert_allclose(ours.gram_within(values, gram), left.T @ left, atol=1e-10)


@pytest.mark.parametrize("cells", [2**21, 2**11], ids=["whole", "in chunks"])
@pytest.mark.parametrize("cluster", ["place", "area", "rater"])
def test_the_cluster_jackknife_equals_refits_without_each_cluster(cluster, cells, monkeypatch):
    monkeypatch.setattr(absorption, "_CHUNK_CELLS", cells)
    df = sites()
    codes = [pd.factorize(df[name])[0] for name in ("site", "rater")]
    clusters = pd.factorize(df[cluster])[0]
    y, w = df[["y", "w"]].to_numpy().T
    x = df[["z", "g"]].to_numpy()
    factors = absorb(Factors.of(codes), w)
    ours = least_squares(y, x, ["z", "g"], "HC0", weights=w, clusters=clusters, absorption=factors)

    wide = np.c_[x, indicators(codes)] * np.sqrt(w)[:, None]

    def slopes(kept):
        return np.linalg.lstsq(wide[kept], (y * np.sqrt(w))[kept], rcond=1e-10)[0][:2]

    moves = np.array([slopes(clusters != k) for k in np.unique(clusters)]) - slopes(clusters >= 0)
    np.testing.assert_allclose(ours.estimates.covariance, moves.T @ moves, rtol=1e-8)
