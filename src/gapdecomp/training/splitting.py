"""Splitting a table into parts that share no cluster."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, GapDecompError
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, ids
from gapdecomp.inputs.coding import merged_levels
from gapdecomp.inputs.frames import as_frame, column, is_missing, per_row

_NAMES = {2: ("train", "test"), 3: ("train", "validation", "test")}


def apportion(total: int, shares: Array) -> Array:
    """Whole numbers in proportion to ``shares`` that sum to ``total``, by largest remainder."""
    exact = total * np.asarray(shares, dtype=float) / np.sum(shares)
    counts = np.floor(exact + 1e-9).astype(int)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return np.asarray(counts)


def split(
    data: Any, *, sizes: Any, stratify: Any = None, cluster: Any = None, rng: Seed = 0
) -> pd.Series:
    """Assign each row to a part at random, keeping clusters whole.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    sizes : mapping of part name to a share or a number of rows
        Two or three bare sizes are named train, (validation,) test. Rows left over are
        ``"unused"``. With ``cluster``, sizes apply to the clusters, so the rows' shares are
        approximate.
    stratify : column name or names, optional
        Each part gets its share of every combination. A cluster counts with its rarest one.
    cluster : column name or array, optional
    rng : int, Generator or None

    Returns
    -------
    Series of part names, with the data's index

    Raises
    ------
    DataError
        If a column is absent, a row has no cluster, or a part would be empty.
    GapDecompError
        If ``sizes`` is malformed, or adds up to more than the table.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(1000)
    >>> gapdecomp.split(df, sizes=[0.7, 0.3], stratify="gender").value_counts().to_dict()
    {'train': 700, 'test': 300}
    """
    frame = as_frame(data)
    if not isinstance(sizes, Mapping):
        if np.ndim(sizes) != 1 or len(sizes) not in _NAMES:
            raise GapDecompError(
                "sizes must map names to sizes, such as {'pool': 0.7, 'test': 0.3}."
            )
        sizes = dict(zip(_NAMES[len(sizes)], sizes, strict=True))
    shares = np.array(
        [arguments.number(size, f"The size of {name!r}", 0) for name, size in sizes.items()]
    )
    if all(isinstance(size, Integral) for size in sizes.values()):
        shares = shares / len(frame)
    if shares.sum() > 1 + 1e-9:
        raise GapDecompError(
            f"The sizes add up to {shares.sum():.1%} of the {len(frame):,} rows. Give shares, or "
            "counts."
        )

    units = np.arange(len(frame))
    if cluster is not None:
        values = per_row(frame, cluster, "cluster")
        if (absent := is_missing(values)).any():
            raise DataError(
                f"{values.name!r} is missing in {absent.sum():,} rows, which could leak between "
                "parts. Fill or drop them."
            )
        units = ids.units(values)[0]
    strata = np.zeros(units.max() + 1, dtype=np.intp)
    if stratify is not None:
        codes = np.array(
            [merged_levels(column(frame, name))[0] for name in arguments.names(stratify)]
        ).T
        _, cells, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        np.maximum.at(strata, units, np.argsort(np.argsort(-counts, kind="stable"))[cells.ravel()])
    counts = apportion(len(strata), np.r_[shares, max(0, 1 - shares.sum())])
    if not counts[:-1].all():
        raise DataError(
            f"The part {list(sizes)[int(np.argmin(counts[:-1]))]!r} would be empty: there are "
            f"only {len(strata):,} rows or clusters."
        )
    # The parts take turns at even intervals along the units, which are shuffled within strata.
    turns = np.repeat(np.arange(len(counts)), counts)[
        np.argsort(
            np.concatenate([(np.arange(c) + 0.5) / max(c, 1) for c in counts]), kind="stable"
        )
    ]
    order = stream(root_seed(rng)).permutation(len(strata))
    parts = np.empty(len(strata), dtype=np.intp)
    parts[order[np.argsort(strata[order], kind="stable")]] = turns
    return pd.Series(
        np.array([*sizes, "unused"], dtype=object)[parts[units]], frame.index, name="part"
    )
