"""A floor sorts only the lowest cosines, and is still numpy's quantile."""

import numpy as np
import pytest

from gapdecomp.geometry.measures import floor


@pytest.mark.parametrize("method", ["linear", "normal_unbiased"])
@pytest.mark.parametrize("size", [1, 2, 3, 10, 1001])
def test_a_floor_is_numpys_quantile(size, method):
    cosines = np.random.default_rng(size).uniform(-1, 1, size).round(2)
    for quantile in (0, 0.01, 0.1, 0.5, 0.99, 1):
        expected = np.quantile(cosines, quantile, method=method)
        assert floor(cosines, quantile, method != "linear") == pytest.approx(expected, abs=1e-14)
