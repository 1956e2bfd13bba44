"""What a class could show, from the sizes of its cells alone."""

from __future__ import annotations

import math

from gapdecomp._typing import Array
from gapdecomp.decomposition.score import FOCAL, REFERENCE, TREATED, UNTREATED


def planned_errors(sizes: Array, accuracy: float, false_alarms: bool) -> dict[str, float]:
    """Standard errors when only the cell sizes (by group and arm) are known.

    Without ``false_alarms``, the outcome is fixed where the class is absent.
    """
    if not sizes.all():
        return {}
    of_mean = accuracy * (1 - accuracy) / sizes
    of_mean[:, UNTREATED] *= false_alarms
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
        "selection": _of_selection(sizes, accuracy, false_alarms),
        "recall_gap": of_mean[:, TREATED].sum(),
    }
    return {term: math.sqrt(variance) for term, variance in variances.items() if variance}


def _of_selection(sizes: Array, accuracy: float, false_alarms: bool) -> float:
    """Selection is a multiple of a double difference, by group and class, in the class's effect.

    That effect varies most between images if the settings decide the outcome outright, and those
    that help the class to be found bring false alarms too.
    """
    totals = sizes.sum(axis=1)
    spreads = sizes.prod(axis=1) / totals**2
    multiple = spreads.prod() * totals.sum() / (spreads @ totals)
    of_effect = (1 + false_alarms) ** 2 * accuracy * (1 - accuracy)
    return float(multiple**2 * of_effect * (1 / sizes).sum())
