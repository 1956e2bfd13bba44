"""Fisher's test of a recall gap. In small cells, a t test's smallest p-values are too small."""

from __future__ import annotations

import numpy as np

from gapdecomp.decomposition.estimands import GROUPS, TREATED
from gapdecomp.decomposition.fit import Fit


def recall_p_value(fit: Fit, *, clustered: bool) -> float:
    """With clusters, the counts are first cut to those that independent rows would need."""
    from scipy.stats import fisher_exact

    assert fit.counts is not None
    rates = fit.estimates.select([f"outcome_with:{group}" for group in GROUPS])
    sizes = fit.counts.rows[:, TREATED].astype(float)
    independent = (rates.values * (1 - rates.values) / sizes).sum()
    if clustered and independent > 0:
        gap = fit.estimates.select(["treated:total"])
        sizes /= max(1, gap.covariance[0, 0] / independent)
    table = np.round([sizes * rates.values, sizes * (1 - rates.values)]).astype(int)
    return float(fisher_exact(table).pvalue)
