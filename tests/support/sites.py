"""Tables with factors of many levels, and the fit that gives every level a column."""

import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

from gapdecomp.inference import redundancy
from gapdecomp.inference.bootstrap import Resampler
from gapdecomp.inputs import terms
from gapdecomp.inputs.rows import prepare

COVARIATES = [
    "site",
    "z + C(number)",
    "site + rater + z + place",
    "rater + site",
    "area + site",  # each site lies in one area
    "site + area",
    "altitude + site",  # each site has one altitude
    "site + altitude + z",
    "site + C(number)",  # the same factor twice
    "area * place",
    "z * area",
]
CLUSTERS = [
    {},
    {"cluster": "person"},
    {"cluster": "site"},
    {"cluster": "area"},
    {"cluster": "rater"},
]


def sites(n=400, seed=0, *, levels=40, singletons=3):
    """Sites of very unequal sizes, crossed with raters. The first rows have a site each."""
    rng = np.random.default_rng(seed)
    number = rng.choice(levels, n, p=rng.dirichlet(np.full(levels, 2)))
    number[:singletons] = levels + np.arange(singletons)
    shift, altitude = rng.normal(size=(2, levels + singletons))[:, number]
    rater = rng.integers(20, size=n)
    z = rng.normal(size=n)
    g = 1 * (rng.normal(size=n) + 0.5 * shift > 0)
    m = 0.5 * g + shift + rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": 0.6 * g + 0.4 * m - shift + rater / 10 + z + rng.normal(size=n),
            "g": g,
            "m": m,
            "k": z - g + rng.normal(size=n),
            "z": z,
            "number": number,
            "site": [f"s{i}" for i in number],
            "area": [f"a{i // 2}" for i in number],
            "altitude": altitude,
            "rater": [f"r{i}" for i in rater],
            "place": rng.choice(["farm", "home", "park"], size=n),
            "person": rng.integers(n // 5, size=n),
            "w": rng.uniform(0.2, 3, size=n),
        }
    )


tables = st.builds(
    sites,
    st.integers(250, 400),
    st.integers(0, 2**16),
    levels=st.integers(20, 60),
    singletons=st.integers(0, 10),
)


def drawn_counts(df):
    """How often the first block of replicates draws each row of a table with ids."""
    units = prepare(df, []).keys.ranked_units()
    return Resampler(len(df), units).weights(np.random.SeedSequence(0), 0)


def two_sites_apart(gap):
    """The commonest site and one of a single row have altitudes this far apart."""
    df = sites(300, 109, levels=56, singletons=10)
    base = df.loc[df["site"] == df["site"].mode()[0], "altitude"].iloc[0]
    return df.assign(altitude=df["altitude"].mask(df["site"] == "s8", base + gap))


@contextmanager
def dense():
    """No factor has many levels."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (redundancy, terms):
            patch.setattr(module, "MANY_LEVELS", np.inf)
        yield


def assert_same_table(ours, theirs):
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-8, atol=1e-10)


def beyond_columns(result):
    """Its warnings, but for dropped columns: an absorbed level has no column to drop."""
    return [repr(one) for one in result.warnings if one.code != "dropped_covariates"]


def assert_as_dense(analysis):
    """Run an analysis both ways, compare what every result has, and return the two."""
    ours = analysis()
    with dense():
        theirs = analysis()
    assert_same_table(ours.tidy(), theirs.tidy())
    assert_same_table(ours.cov_params(), theirs.cov_params())
    np.testing.assert_array_equal(ours.estimates.df, theirs.estimates.df)
    if theirs.draws is not None:
        assert_same_table(ours.draws, theirs.draws)
    assert beyond_columns(ours) == beyond_columns(theirs)
    assert ours.summary().facts == theirs.summary().facts
    assert ours.summary().sentences == theirs.summary().sentences
    return ours, theirs


def assert_altitude_is_idle(check, gap, clusters):
    """``check`` runs an analysis both ways. Each site has one altitude, so that is dropped."""
    df = sites(300, 109, levels=56, singletons=10) if gap is None else two_sites_apart(gap)
    both = check(df, covariates="altitude + site", bootstrap=0, **clusters)
    assert "Dropped collinear covariates: 'altitude'." in map(str, both.warnings)
    assert_same_table(both.tidy(), check(df, covariates="site", bootstrap=0, **clusters).tidy())


def refusal(analysis):
    """The message of an error that both ways raise alike."""
    with pytest.raises(ValueError) as ours:
        analysis()
    with dense(), pytest.raises(ValueError) as theirs:
        analysis()
    assert repr(ours.value) == repr(theirs.value)
    return str(ours.value)


def peak_bytes(analysis):
    analysis()  # so that imports are not counted
    tracemalloc.start()
    try:
        analysis()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
