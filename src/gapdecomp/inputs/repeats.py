"""Finding the rows that are equal in every column of some arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gapdecomp._typing import Array

_STRIP_CELLS = 2**16


def equal_rows(parts: Sequence[Array]) -> tuple[Array, Array]:
    """A code for each row, shared only by equal rows, and a row with each code."""
    codes, chosen = _by_sum(parts)
    if len(chosen) < len(codes) and not all(_confirmed(part, chosen, codes) for part in parts):
        return np.arange(len(codes)), np.arange(len(codes))
    return codes, chosen


def some_repeat(parts: Sequence[Array]) -> bool:
    """Whether a few rows hold a repeat. If half of all rows were repeats, they would hold 30."""
    step = max(1, math.isqrt(len(parts[0])) // 8)
    codes, chosen = _by_sum([part[::step] for part in parts])
    return len(chosen) < len(codes)


def _by_sum(parts: Sequence[Array]) -> tuple[Array, Array]:
    """Equal rows have equal random sums of their values."""
    rng = np.random.default_rng(0)
    key = np.zeros(len(parts[0]))
    for part in parts:
        multipliers = rng.uniform(1, 2, part.shape[1:])
        key += part * multipliers if part.ndim == 1 else part @ multipliers
    codes, keys = pd.factorize(key, use_na_sentinel=False, size_hint=4096)
    chosen = np.empty(len(keys), np.intp)
    chosen[codes] = np.arange(len(codes))
    return codes, chosen


def _confirmed(part: Array, chosen: Array, codes: Array) -> bool:
    """Whether rows that share a code are equal. One huge column can hide the others in a sum."""
    distinct = part[chosen]
    step = max(1, _STRIP_CELLS // max(1, part[0].size))
    return all(
        np.array_equal(distinct.take(codes[start : start + step], 0), part[start : start + step])
        for start in range(0, len(part), step)
    )
