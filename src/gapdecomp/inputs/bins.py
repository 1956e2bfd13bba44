"""Cutting a continuous group, such as a tract's share of some population, into a few."""

from __future__ import annotations

from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column, resolve


def are_many(bins: Any) -> bool:
    """Whether ``bins`` asks for more than two groups."""
    return bool(int(bins) > 2 if isinstance(bins, Integral) else np.size(bins) > 1)


def binned(frame: pd.DataFrame, name: str, bins: Any) -> tuple[pd.DataFrame, dict[Any, float], str]:
    """The table with the column cut, each bin's mean, and the summary's words on the cuts.

    A value that equals a cut is in the bin below it.
    """
    values = coding.numbers(column(frame, name))
    known = np.sort(values[~np.isnan(values)])
    if isinstance(bins, Integral):
        count = arguments.count(bins, "bins", low=2, high=limits.GROUPS)
        quantiles = np.quantile(known, np.arange(1, count) / count) if len(known) else ()
        by_rank = {np.searchsorted(known, cut, "right"): cut for cut in quantiles}
        cuts = [_short(cut, known) for rank, cut in by_rank.items() if rank < len(known)]
    else:
        cuts = [arguments.number(cut, "A cut in bins") for cut in np.ravel(bins).tolist()]
    sizes = np.diff(np.r_[0, np.searchsorted(known, cuts, "right"), len(known)])
    texts = [np.format_float_positional(cut, trim="-") for cut in cuts]
    if not cuts or (sizes <= 0).any():
        span = f", which runs from {known[0]:g} to {known[-1]:g}," if len(known) else ""
        raise DataError(
            f"Cutting {name!r}{span} at {', '.join(texts) or 'its quantiles'} leaves a bin empty. "
            "Give bins as a count, or as the inner cuts in rising order."
        )
    spans = [f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"over {texts[-1]}"]
    labels = [f"{name} {span}" for span in spans]
    codes = np.where(np.isnan(values), -1, np.searchsorted(cuts, values))
    means = [float(own.mean()) for own in np.split(known, np.cumsum(sizes)[:-1])]
    cut = frame.copy(deep=False)
    cut[resolve(name, frame.columns)] = pd.Categorical.from_codes(codes, pd.Index(labels))
    return cut, dict(zip(labels, means, strict=True)), f"{name} cut at {', '.join(texts)}"


def _short(cut: float, known: Array) -> float:
    """With as few digits as part the values in the same way."""
    below = np.searchsorted(known, cut, "right")
    for digits in range(2, 17):
        if np.searchsorted(known, short := float(f"{cut:.{digits}g}"), "right") == below:
            return short
    return float(cut)
