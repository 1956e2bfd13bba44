"""How many rows or clusters a coefficient rests on, once the covariates are held fixed."""

from __future__ import annotations

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_CLUSTERS, FEW_ROWS, Diagnostics, effective_count, warning
from gapdecomp.errors import IdentificationError, SmallSampleWarning
from gapdecomp.inference.influence import by_cluster

_DECIDES = 0.95  # a cluster with this share of the variation leaves nothing to judge it by


def check_support(name: str, before: Array, after: Array, clusters: Array | None) -> Diagnostics:
    """``before`` is a regressor less its mean, and ``after`` is what the covariates leave of it.

    With a person's fixed effect, for example, only the people in whom it varies count.
    """
    every, left = by_cluster(np.array([before, after]) ** 2, clusters)
    count = int(effective_count(left) + 1e-6)
    unit, needed = ("row", FEW_ROWS) if clusters is None else ("cluster", FEW_CLUSTERS)
    if count >= min(needed, effective_count(every) // 2):
        return ()
    cause = "With the covariates and fixed effects held fixed, {name} varies in"
    remedy = "Leave out those that all but determine it."
    if clusters is not None and left.max() > _DECIDES * left.sum():
        raise IdentificationError(
            f"{cause.format(name=name)} one cluster only, so it has no error. {remedy}"
        )
    wording = (
        cause + " effectively only {count} {unit}(s) (under {needed}). Its adjusted effect "
        "describes those alone, and its interval may be far too narrow. " + remedy
    )
    values = {"name": name, "count": count, "unit": unit, "needed": needed}
    return (warning(SmallSampleWarning, "little_variation", wording, **values),)
