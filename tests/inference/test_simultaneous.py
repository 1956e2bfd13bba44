"""Simultaneous levels and joint tests against closed forms and statsmodels."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.multivariate import test_mvmean as hotelling

from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard, Proportion, adjust_p_values
from gapdecomp.inference.simultaneous import Calibration, Family


def correlated(count, rho):
    covariance = np.full((count, count), rho) + (1 - rho) * np.eye(count)
    return Estimates(tuple(map(str, range(count))), np.zeros(count), 4 * covariance)


@pytest.mark.parametrize("count", [1, 2, 13])
@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_the_intervals_hold_together_by_dunnetts_integral(count, rho):
    _, high = Family(correlated(count, rho)).intervals(0.95)
    z = high[0] / 2

    def inside(shared):
        ends = (np.array([-z, z]) - np.sqrt(rho) * shared) / np.sqrt(1 - rho)
        return stats.norm.pdf(shared) * np.diff(stats.norm.cdf(ends))[0] ** count

    assert integrate.quad(inside, -8, 8)[0] == pytest.approx(0.95, abs=0.002)


def test_an_adjusted_p_value_is_the_level_at_which_the_interval_reaches_zero():
    at_zero = correlated(6, 0.5)
    for level in (0.5, 0.9, 0.99, 0.99999):
        _, reach = Family(at_zero).intervals(level)
        moved = Family(replace(at_zero, values=reach))
        assert moved.p_values == pytest.approx(1 - level)


def test_with_clusters_the_joint_test_is_hotellings():
    values = np.random.default_rng(0).normal(0.3, size=(15, 4))
    means = Estimates(tuple("abcd"), values.mean(axis=0), np.cov(values.T) / 15, df=14)
    assert Family(means).wald()["p_value"] == pytest.approx(hotelling(values).pvalue)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.sampled_from(["holm", "bh"]))
@settings(max_examples=8)
def test_adjusted_p_values_are_statsmodels(p_values, method):
    found = adjust_p_values(np.array([np.nan, *p_values]), method)
    theirs = multipletests(p_values, method={"bh": "fdr_bh"}.get(method, method))[1]
    np.testing.assert_allclose(found, [np.nan, *theirs])


@pytest.mark.parametrize("value", [0.0, 1e-17, -1e-17])
def test_a_gap_that_is_zero_but_for_rounding_keeps_its_error(value):
    guard = Guard((Proportion(1, 0.95, 100), Proportion(-1, 0.95, 100)))
    both = Estimates(("a", "b"), np.array([value, 0.06]), 0.03**2 * np.eye(2), guards={"a": guard})
    assert Family(both).wald() == pytest.approx({"statistic": 4, "df": 2, "p_value": np.exp(-2)})


def gaps_in_rates(rates, size):
    """Each rate minus the first."""
    variances = rates * (1 - rates) / size
    names = tuple(map(str, range(1, len(rates))))
    against = Proportion(-1, rates[0], size)
    guards = {name: Guard((Proportion(1, rates[int(name)], size), against)) for name in names}
    covariance = np.diag(variances[1:]) + variances[0]
    return Estimates(names, rates[1:] - rates[0], covariance, guards=guards)


@pytest.mark.parametrize("level", [0.05 / 19, 0.05 / 4])
def test_calibrated_intervals_miss_as_often_as_is_stated_by_exact_enumeration(level):
    """Groups of 100 with 6 errors. Without the calibration, they miss far more seldom."""
    alike = gaps_in_rates(np.full(20, 0.94), 100)
    stated = Calibration(alike.errors, list(alike.guards.values())).stated(level)
    counts = np.arange(75, 101)
    chances = stats.binom.pmf(counts, 100, 0.94)
    p_values = np.array([gaps_in_rates(np.r_[k, counts] / 100, 100).p_values for k in counts])
    assert 0.6 * level < chances @ (p_values < stated) @ chances < 1.4 * level
    assert chances @ (p_values < level) @ chances < 0.4 * level


def test_calibrated_p_values_go_with_the_intervals():
    family = Family(gaps_in_rates(np.array([0.97, 0.85, 0.9, 0.94, 1]), 100))
    assert family.intervals(1 - family.p_values[0])[1][0] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("rates", [[1, 1, 1], [1, 0.9, 0], [0.9, 0.8]])
def test_no_interval_is_narrower_than_it_would_be_alone(rates):
    alone = gaps_in_rates(np.array(rates, float), 10)
    low, high = Family(alone).intervals(0.95)
    assert (low <= alone.intervals(0.95)[0]).all() and (high >= alone.intervals(0.95)[1]).all()
    assert (Family(alone).p_values >= alone.p_values).all()
