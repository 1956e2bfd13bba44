"""Shared by the tests: the folder of real data, simulated tables, and the command line."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

ROOT = Path(__file__).resolve().parents[2]
REFERENCE = ROOT / "tests" / "reference"
STORE_V1 = ROOT / "tests" / "fixtures" / "store_v1"
SHARED = ROOT.parent / "shared"


def shared(relative):
    """A file of real data, which licences keep out of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared")
    if not (SHARED / relative).exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"../shared lacks {relative}"
        )
    return SHARED / relative


def table(n=600, seed=0):
    """A small table with something of every kind in it."""
    rng = np.random.default_rng(seed)
    g, x, z = rng.integers(2, size=n), rng.normal(size=n), rng.normal(size=n)
    q = rng.binomial(1, 0.35 + 0.3 * g)
    d = rng.binomial(1, expit(-0.5 + 0.4 * g + (0.2 + 0.5 * g) * x + 0.3 * q))
    y = 0.3 * g + 0.8 * x + d * (1 + 0.6 * x + 0.3 * g) + rng.normal(size=n)
    return pd.DataFrame(
        {
            "y": y,
            "hit": (y > 0.4).astype(int),
            "d": d,
            "g": g,
            "x": x,
            "z": z,
            "q": q,
            "place": rng.choice(["farm", "home", "park"], size=n),
            "kind": np.where(d == 1, rng.choice(["grill", "stove"], size=n), None),
            "w": rng.uniform(0.5, 2, size=n),
            "person": rng.integers(n // 5, size=n),
        }
    )


def assert_same(first, second, tolerance=1e-9):
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    np.testing.assert_allclose(
        first.tidy()[columns], second.tidy()[columns], rtol=0, atol=tolerance
    )


def said(result):
    """A summary's text on one line."""
    return " ".join(str(result.summary()).split())
