"""The bootstrap engine, the intervals and the batched models."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import table
from scipy import stats
from scipy.special import expit

import gapdecomp
from gapdecomp.decomposition.conditional import fitted_values
from gapdecomp.inference.bootstrap import Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.linear import Design, independent
from gapdecomp.inference.logistic import Logit
from gapdecomp.inputs.ids import RowKeys

SEED = np.random.SeedSequence(0)


@pytest.mark.parametrize("interval", ["percentile", "basic", "bca"])
def test_intervals_equal_scipys_on_the_same_draws(interval):
    x = np.random.default_rng(0).exponential(size=40)
    theirs = stats.bootstrap(
        (x,), np.mean, method=interval, n_resamples=999, confidence_level=0.9, random_state=1
    )
    keys = RowKeys(pd.RangeIndex(40), None, None, None)
    ours = Estimates.of_rows(
        ["mean"], x.mean(keepdims=True), (x - x.mean())[None] / 40, keys, np.inf
    )
    row = ours.with_draws(theirs.bootstrap_distribution[:, None], interval).tidy(level=0.9).iloc[0]
    assert (row.conf_low, row.conf_high) == pytest.approx(
        tuple(theirs.confidence_interval), abs=1e-10
    )
    assert row.std_error == pytest.approx(theirs.standard_error)


@pytest.mark.parametrize("interval", ["percentile", "basic", "normal", "bca"])
def test_the_p_value_is_the_level_at_which_the_interval_reaches_zero(interval):
    draws = np.random.default_rng(0).gamma(9, size=(20_000, 1)) - 4.5
    estimates = Estimates(("t",), np.array([4.4]), np.eye(1)).with_draws(draws, interval)
    estimates = replace(estimates, acceleration=np.array([0.03]))
    p = estimates.tidy()["p_value"][0]
    assert (
        estimates.tidy(level=1 - 1.1 * p)["conf_low"][0]
        > 0
        > estimates.tidy(level=1 - 0.9 * p)["conf_low"][0]
    )


def test_resampling_keeps_strata_sizes_and_clusters_whole():
    clusters = np.random.default_rng(0).integers(30, size=200)
    strata, first = clusters % 2, np.unique(clusters, return_index=True)[1]
    counts = Resampler(200, clusters, strata).weights(SEED, 0)
    np.testing.assert_array_equal(counts, counts[:, first][:, clusters])
    assert (counts[:, first[1::2]].sum(axis=1) == 15).all()
    spanning = Resampler(200, clusters, np.arange(200) % 2).weights(SEED, 0)
    assert (spanning[:, first].sum(axis=1) == 30).all()
    assert np.ptp(spanning[:, first[1::2]].sum(axis=1)) > 0


def test_logit_refits_far_from_the_full_sample_equal_statsmodels():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(400), rng.normal(size=(400, 3)) * [1, 100, 0.01]]
    y = rng.binomial(1, expit(3 * x[:, 1] - 2)).astype(float)
    weights = np.r_[rng.exponential(size=(7, 400)) ** 3, [np.where(y, 500, 1)]]
    ours = Logit.fit(Design.plain(x), y, np.ones(400)).refit(weights)
    for row, fit in zip(weights, ours, strict=True):
        theirs = sm.GLM(y, x, family=sm.families.Binomial(), freq_weights=row).fit(tol=1e-13)
        np.testing.assert_allclose(fit, theirs.params, rtol=1e-6)


def test_a_singular_replicate_predicts_only_what_it_can():
    x = np.c_[np.ones(6), [0, 0, 0, 1, 0, 1]]
    counts = np.array([[1.0, 1, 1, 0, 1, 0], [1, 1, 1, 0, 1, 1]])
    fitted = fitted_values(Design.plain(x), counts, slice(0, 4), [np.arange(6.0)])[0]
    assert fitted[0, 4] == pytest.approx(1)  # the category is absent altogether
    assert np.isnan(fitted[1]).all()  # it is needed, but was never seen


def test_memory_grows_only_by_the_draws():
    df, peaks = table(5000), []
    for draws in (128, 128, 1280):
        tracemalloc.start()
        gapdecomp.decompose("y ~ d | g", df, covariates=["x"], method="parametric", bootstrap=draws)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 2e6  # the weights of 1,280 draws alone would be 51 MB


@pytest.mark.parametrize("interval", ["percentile", "bca"])
def test_rounding_does_not_break_a_draws_tie_with_the_estimate_or_with_zero(interval):
    rng = np.random.default_rng(0)
    draws = rng.integers(-2, 6, size=(200, 1)) / 10
    estimates = Estimates.of_rows(
        ["gap"],
        np.array([0.2]),
        rng.normal(size=(1, 50)),
        RowKeys(pd.RangeIndex(50), None, None, None),
        np.inf,
    )
    tied, shifted = (estimates.with_draws(draws + error, interval).tidy() for error in (0, 1e-16))
    pd.testing.assert_frame_equal(tied, shifted, rtol=1e-9)


@pytest.mark.parametrize("gap", [1e-1, 1e-2, 1e-3, 1e-4])
def test_a_column_that_takes_large_multiples_of_the_others_is_still_redundant(gap):
    """A number for each level spans the last level's column, though barely if its number is ~0."""
    for seed in range(50):
        rng = np.random.default_rng(seed)
        level = rng.permutation(300) % 40
        number = np.r_[0, rng.uniform(1, 2, 38), gap][level]
        x = np.column_stack([np.ones(300), number, np.eye(40)[level, 1:], rng.normal(size=300)])
        for columns in (x, x[:, :-1]):
            assert np.flatnonzero(~independent(columns.T @ columns)).tolist() == [40]


def test_columns_that_are_only_nearly_collinear_are_kept():
    first, second, third = np.random.default_rng(0).normal(size=(3, 500))
    x = np.column_stack([first, first + 1e-5 * second, second + 0.3 * third])
    assert independent(x.T @ x).all()
