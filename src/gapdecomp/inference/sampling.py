"""How the rows came to be: the step that allows for it, and the drawing of rows to check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, listing
from gapdecomp.inference import guessed, spatial
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import ordered_levels
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.rows import Rows


def as_sampled(rows: Rows, classes: Array | None, outcomes: Sequence[Array]) -> Rows:
    """The rows, ready for estimates of these outcomes within these classes."""
    if not rows.sampled_by:
        return rows
    codes = np.zeros(len(rows), np.intp) if classes is None else classes.astype(np.intp)
    if rows.places is not None:
        rows = spatial.located(rows, codes)
    return rows if rows.checks is None else guessed.copied(rows, codes, outcomes)


def sample_to_check(data: Any, size: int, *, by: Any = None, rng: Seed = 0) -> pd.DataFrame:
    """Draw the rows whose guessed group someone should check.

    Each combination of ``by`` gets rows in proportion to the square root of its size. So a rare
    class and the errors, on which the gaps turn, get more than their share.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    size : int
        How many rows to check.
    by : column names, optional
        Best the guessed group, the class and whether the answer was right. Without them, all rows
        are drawn alike.
    rng : int, Generator or None

    Returns
    -------
    DataFrame
        Those rows, in random order, with the column ``check_probability``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> chosen = gapdecomp.sample_to_check(df, 500, by=["gender", "cooking", "correct"])
    >>> len(chosen), round((1 / chosen["check_probability"]).sum())
    (500, 5000)
    """
    frame = as_frame(data)
    if arguments.count(size, "size", low=1) > len(frame):
        raise DataError(f"size is {size:,}, but the table has only {len(frame):,} rows.")
    names = [] if by is None else arguments.names(by)
    codes = [np.zeros(len(frame)), *(ordered_levels(column(frame, name))[0] for name in names)]
    _, strata, sizes = np.unique(codes, axis=1, return_inverse=True, return_counts=True)
    strata = strata.ravel()
    if len(sizes) > size:
        raise DataError(
            f"{listing(names)} have {len(sizes):,} combinations, and each needs a checked row. "
            "Raise size, or give by fewer or coarser columns."
        )
    random = stream(root_seed(rng))
    shuffled = random.permutation(len(frame))
    turn = pd.Series(strata[shuffled]).groupby(strata[shuffled]).cumcount().to_numpy()
    chosen = shuffled[np.argsort(turn / np.sqrt(sizes[strata[shuffled]]), kind="stable")[:size]]
    probability = np.bincount(strata[chosen]) / sizes
    chosen = random.permutation(chosen)
    return frame.iloc[chosen].assign(check_probability=probability[strata[chosen]])
