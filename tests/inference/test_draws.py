"""A seed gives the same resamples however the work is cut up."""

import numpy as np
import pytest

from gapdecomp.inference.bootstrap import Bootstrap, Resampler


def one_at_a_time(sizes, draws, block):
    """Each block has a stream of its own, which serves the strata in turn."""
    blocks = []
    for key in range(-(-draws // block)):
        rng = np.random.default_rng(np.random.SeedSequence(7, spawn_key=(key,)))
        strata = [
            [np.bincount(rng.integers(size, size=size), minlength=size) for _ in range(block)]
            for size in sizes
        ]
        blocks.append(np.hstack(strata))
    return np.vstack(blocks)[:draws]


@pytest.mark.parametrize(
    ("sizes", "draws", "block"),
    [((41,), 300, 250), ((5000,), 70, 32), ((3001, 1998), 70, 32), ((50_001,), 200, 3)],
)
def test_the_counts_are_those_of_drawing_one_resample_at_a_time(sizes, draws, block):
    strata = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(0).integers(2**20, size=len(strata))
    ours, _ = Bootstrap.read(draws, "percentile", 7, None, False).run(
        lambda counts: counts @ values[:, None],
        Resampler(len(strata), strata=strata),
        cause="",
    )
    np.testing.assert_array_equal(ours[:, 0], one_at_a_time(sizes, draws, block) @ values)
