"""Bootstrap draws for a decomposition's estimates: by refitting, or by perturbing them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Estimator, Options
from gapdecomp.decomposition.sample import Sample
from gapdecomp.diagnostics import FEW_ROWS, Diagnostics
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import Bootstrap, Multiplier, Pooled, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import stream

_MOST_COLUMNS = 200
_MOST_CLASSES = 10
_MOST_FEATURE_CELLS = 2**16
_ROWS_PER_FEATURE = 10


def refits(sample: Sample, options: Options) -> bool:
    """Whether the draws are refitted. ``"auto"`` does that where it is possible and quick."""
    width = 0 if sample.features is None else sample.features.values.shape[1]
    # A resample repeats rows, which many slopes then fit too well: the draws vary too little.
    crowded = _ROWS_PER_FEATURE * width > sample.cells.sizes.min()
    if options.refit != "auto":
        if options.refit and crowded:
            raise GapDecompError(
                f"Refitted draws would vary too little: {width:,} columns of settings need "
                f"{_ROWS_PER_FEATURE * width:,} rows in every group and class. Leave refit out."
            )
        return bool(options.refit)
    return (
        options.nuisance is None
        and not options.has_learners
        and sample.given_columns <= _MOST_COLUMNS
        and len(sample.cells.arms) <= _MOST_CLASSES
        and not crowded
        and len(sample) * width <= _MOST_FEATURE_CELLS
    )


def with_draws(
    estimates: Estimates,
    sample: Sample,
    bootstrap: Bootstrap,
    refit: Estimator | None = None,
    outside: Array | None = None,
) -> tuple[Estimates, Diagnostics]:
    """Rows or clusters are drawn within groups. ``outside`` is the influence of other groups'."""
    assert estimates.influence is not None
    resampler: Any = Resampler(len(sample.keys), sample.clusters, sample.spread(sample.group))
    if refit is not None and sample.codes is not None:
        resampler = Pooled(resampler, sample.codes)
    draws, failed = bootstrap.run(
        refit or Multiplier(estimates.values, estimates.influence),
        resampler,
        cause="a group had no treated or no untreated rows, or a model could not be fitted",
    )
    if outside is not None and outside.size:  # they are not resampled, but vary as that says
        spread = np.linalg.qr(outside.T, mode="r")
        draws += stream(bootstrap.seed, 0, 0).normal(size=(len(draws), len(spread))) @ spread
    exact = estimates.errors == 0
    draws[:, exact] = estimates.values[exact]
    few = sample.clusters is not None or bool(estimates.dfs.min() < FEW_ROWS)
    drawn = estimates.with_draws(draws, bootstrap.interval, widen=few)
    return replace(drawn, covariance=np.where(exact | exact[:, None], 0, drawn.covariance)), failed
