"""The area under the ROC curve in every group, with the variance of DeLong and others (1988).

An image's placement is the share of the other class's images in its group that the scores put on
the right side of it. The AUC is the mean placement of either class, and its influence values are
those of both means. Summing them within clusters is Obuchowski's (1997) extension.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.rates import GroupMeans, Linearised
from gapdecomp.inputs.rows import Rows


def placements(group: Array, has_class: Array, scores: Array, weights: Array) -> Array:
    """A tie counts half. A row whose group lacks the other class has NaN."""
    found = np.full(len(scores), np.nan)
    for code in np.unique(group):
        at = np.flatnonzero(group == code)
        ranks = np.unique(scores[at], return_inverse=True)[1]
        tied = np.array([np.bincount(ranks, weights[at] * (has_class[at] == k)) for k in (0, 1)])
        if tied.any(axis=1).all():
            below = (tied.cumsum(axis=1) - tied / 2) / tied.sum(axis=1, keepdims=True)
            found[at] = np.where(has_class[at], below[0, ranks], 1 - below[1, ranks])
    return found


def auc_by_group(rows: Rows, has_class: Array, scores: Array) -> tuple[GroupMeans, Linearised]:
    """The scarcer class sets the degrees of freedom, and how much an AUC near 1 is worth."""
    placed = placements(rows.group, has_class, scores, rows.weights_or_ones)
    classes = [
        Linearised.of(rows, placed, own & ~np.isnan(placed)).unbiased(rows)
        for own in (has_class, ~has_class)
    ]
    both = Linearised(*map(np.concatenate, zip(*classes, strict=True)))
    both = both._replace(means=classes[0].means)
    if rows.copies is not None:  # the checked rows of each class move it
        plain = Linearised.of(replace(rows, copies=None), placed, ~np.isnan(placed)).means
        both = both._replace(means=np.clip(classes[0].means + classes[1].means - plain, 0, 1))
    present, absent = (GroupMeans.of_linearised(rows, own) for own in classes)
    means = replace(
        GroupMeans.of_linearised(rows, both),
        sizes=3 / (1 / present.sizes + 1 / absent.sizes),  # exact for scores that tell nothing
        units=np.minimum(present.units, absent.units),
        dfs=np.minimum(present.dfs, absent.dfs),
    )
    return means, both
