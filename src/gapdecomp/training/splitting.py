"""Splitting a table into parts that share no cluster."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_pandas_object

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, GapDecompError
from gapdecomp.inference.folds import deal
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import ordered_levels
from gapdecomp.inputs.frames import as_frame, column, is_missing, per_row
from gapdecomp.inputs.rows import prepare

_NAMES = {2: ("train", "test"), 3: ("train", "validation", "test")}


def split(
    data: Any,
    *,
    sizes: Any,
    stratify: Any = None,
    cluster: Any = None,
    id: str = "id",
    rng: Seed = 0,
) -> pd.Series:
    """Name each row's part, at random, keeping clusters whole. The Series has the data's index.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    sizes : mapping of part name to a share or a number of rows
        Two or three bare sizes are named train, (validation,) test. Rows left over are
        ``"unused"``. With ``cluster``, sizes apply to the clusters, so the rows' shares are
        approximate.
    stratify : column name or names, optional
        Each part gets its share of every combination. A cluster counts with its rarest one.
    cluster, id
        As in ``decompose``.
    rng : int, Generator or None
        It chooses the split, which the order of the rows does not affect.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(1000)
    >>> gapdecomp.split(df, sizes=[0.7, 0.3], stratify="gender").value_counts().to_dict()
    {'train': 700, 'test': 300}
    """
    frame = as_frame(data)
    names, shares = _shares(sizes, len(frame))
    units = _units(frame, cluster, id)
    strata = np.zeros(units.max() + 1, np.intp)
    if stratify is not None:
        codes = [ordered_levels(column(frame, name))[0] for name in arguments.names(stratify)]
        _, cells, rows = np.unique(codes, axis=1, return_inverse=True, return_counts=True)
        rarity = np.argsort(np.argsort(-rows, kind="stable"))
        np.maximum.at(strata, units, rarity[cells.ravel()])
    counts = apportion(len(strata), np.r_[shares, max(0, 1 - shares.sum())])
    if not counts[:-1].all():
        empty = names[counts.argmin()]
        raise DataError(f"The part {empty!r} would be empty, of {len(strata):,} rows or clusters.")
    # Each part's turns come at even intervals.
    times = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in counts])
    turns = np.repeat(np.arange(len(counts)), counts)[np.argsort(times, kind="stable")]
    parts = deal(strata, turns, stream(root_seed(rng)))
    return pd.Series(np.array([*names, "unused"], object)[parts[units]], frame.index, name="part")


def apportion(total: int, shares: Any) -> Array:
    """Whole numbers in proportion to ``shares`` that sum to ``total``, by largest remainder."""
    exact = total * np.asarray(shares, dtype=float) / np.sum(shares)
    counts = np.floor(exact + 1e-9).astype(int)
    remainders = (exact - counts).round(6)  # so that a solver's rounding breaks no tie
    counts[np.argsort(-remainders, kind="stable")[: total - counts.sum()]] += 1
    return np.asarray(counts)


def _shares(sizes: Any, rows: int) -> tuple[list[Any], Array]:
    if not isinstance(sizes, Mapping):
        if np.ndim(sizes) != 1 or len(sizes) not in _NAMES:
            raise GapDecompError("sizes must map names to sizes, as in {'pool': 0.7, 'test': 0.3}.")
        sizes = dict(zip(_NAMES[len(sizes)], sizes, strict=True))
    shares = np.array([arguments.number(sizes[name], f"The size of {name!r}", 0) for name in sizes])
    if all(isinstance(size, Integral) for size in sizes.values()):
        shares = shares / rows
    if shares.sum() > 1 + 1e-9:
        raise GapDecompError(
            f"The sizes add up to {shares.sum():.1%} of the {rows:,} rows. Give shares, or counts."
        )
    return list(sizes), shares


def _units(frame: pd.DataFrame, cluster: Any, id: str) -> Array:
    if cluster is not None:
        values = per_row(frame, cluster, "cluster")
        if absent := is_missing(values).sum():
            raise DataError(
                f"{values.name!r} is missing in {absent:,} rows, which could leak between parts. "
                "Fill or drop them."
            )
    keys = prepare(frame, [], cluster=cluster, id=id).keys
    if keys.clusters or (keys.column and not keys.ids.hasnans):
        return keys.ranked_units()
    # Cells may hold lists, which have no hash.
    cells = (own if own.dtype.kind in "biuf" else own.map(str) for _, own in frame.items())
    hashes = (hash_pandas_object(own, index=False).to_numpy(float) for own in cells)
    return keys.ranked_units(np.asarray(sum(k * own for k, own in enumerate(hashes, 1))))
