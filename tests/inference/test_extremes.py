"""Intervals for absolute values, ranges and minima, at ties and away from them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gapdecomp.inference.simultaneous import Bracketed

ERRORS = np.random.default_rng(0).standard_normal((4, 2000))


@pytest.mark.parametrize("truth", [(0, 0, 0, 0), (0, 0, 1, 1), (0, 2, 2, 4), (0, 10, 20, 30)])
def test_a_range_is_covered_whatever_is_tied(truth):
    estimates = truth + np.random.default_rng(1).standard_normal((600, 4))
    ends = np.array([Bracketed.range(own, ERRORS).interval(0.95) for own in estimates])
    assert ((ends[:, 0] <= np.ptp(truth)) & (np.ptp(truth) <= ends[:, 1])).mean() > 0.93


def test_far_from_a_tie_the_interval_is_the_usual_one():
    found = Bracketed.absolute(-20, ERRORS[0])
    np.testing.assert_allclose(found.interval(0.95), [20 - 1.96, 20 + 1.96], atol=0.15)


@given(st.lists(st.floats(-5, 5), min_size=4, max_size=4))
def test_the_p_value_agrees_with_the_interval(values):
    first, second = (
        Bracketed.absolute(values[0], ERRORS[0]),
        Bracketed.smallest(np.array(values[1:]), ERRORS[1:]),
    )
    change = first - second
    low, high = change.interval(0.9)
    assert low <= change.value <= high
    if abs(change.p_value - 0.1) > 0.005:
        assert (change.p_value < 0.1) == (low > 0 or high < 0)
