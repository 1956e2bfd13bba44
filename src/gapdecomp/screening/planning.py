"""What a class could show, from the sizes of its cells alone."""

from __future__ import annotations

import math

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, REFERENCE, TREATED, UNTREATED


def planned_errors(sizes: Array, accuracy: float) -> dict[str, float]:
    """Standard errors when only the cell sizes (by group and arm) are known."""
    if not sizes.all():
        return {}
    of_mean = accuracy * (1 - accuracy) / sizes
    totals = sizes.sum(axis=1)
    shares = sizes[:, TREATED] / totals
    # The class's effect is unknown, so this takes the largest that the accuracy allows.
    from_shares = max(accuracy, 1 - accuracy) ** 2 * (shares * (1 - shares) / totals).sum()
    from_effect = (shares[FOCAL] - shares[REFERENCE]) ** 2 * of_mean[REFERENCE].sum()
    variances = {
        "total": accuracy * (1 - accuracy) * (1 / totals).sum(),
        "baseline": of_mean[:, UNTREATED].sum(),
        "prevalence": from_effect + from_shares,
        "effect": shares[FOCAL] ** 2 * of_mean.sum(),
        "recall_gap": of_mean[:, TREATED].sum(),
    }
    return {term: math.sqrt(variance) for term, variance in variances.items()}
