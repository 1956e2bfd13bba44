"""Seeds that depend on the call and the task, never on the worker or the order of work."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from gapdecomp._typing import Seed
from gapdecomp.errors import GapDecompError


def root_seed(rng: Seed) -> np.random.SeedSequence:
    """The seed from which every random choice of one call derives."""
    if isinstance(rng, np.random.SeedSequence):
        return rng
    if isinstance(rng, np.random.Generator):
        return np.random.SeedSequence(rng.integers(2**32, size=4).tolist())
    if rng is None or (isinstance(rng, Integral) and not isinstance(rng, bool) and rng >= 0):
        return np.random.SeedSequence(rng)
    raise GapDecompError(f"rng must be a non-negative integer, a Generator or None, not {rng!r}.")


def child(seed: np.random.SeedSequence, *key: int) -> np.random.SeedSequence:
    """An independent seed that depends only on ``seed`` and ``key``, not on who asks when."""
    return np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, *key))


def stream(seed: np.random.SeedSequence, *key: int) -> np.random.Generator:
    return np.random.default_rng(child(seed, *key))
