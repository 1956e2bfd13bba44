"""Skew of a ranking, and two measures of its quality."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import issue, warning
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import check_aligned
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.inputs.vectors import as_matrix


class Skew(NamedTuple):
    """KL divergence and MaxSkew of the retrieved groups' shares from the population's."""

    kl: float
    max_skew: float


def skew(scores: Any, groups: Any, *, k: int = 500) -> Skew:
    """How far the groups among the k best scores are from their shares among all the images.

    With r the retrieved shares and p the overall ones, ``kl`` is the sum of r log(r / p) and
    ``max_skew`` the largest log(r / p), as in BendVLM (2024) and SEM (2026). Images tied for the
    last places share them equally.

    Parameters
    ----------
    scores : 1-D array, or 2-D with a row per query
        Several queries are averaged.
    groups : one label per image
    k : int
        How many images are retrieved.

    Examples
    --------
    >>> import gapdecomp
    >>> round(gapdecomp.retrieval.skew([4, 3, 2, 1], ["a", "a", "b", "b"], k=2).max_skew, 4)
    0.6931
    """
    arguments.count(k, "k", low=1)
    values = as_matrix(np.atleast_2d(scores), "scores")
    if np.ndim(groups) != 1 or values.shape[1] != len(groups):
        raise DataError(
            f"There are {values.shape[1]:,} scores per query, but the groups have shape "
            f"{np.shape(groups)}."
        )
    if isinstance(scores, pd.Series) and isinstance(groups, pd.Series):
        check_aligned(groups, scores.to_frame(), "groups")
    if not np.isfinite(values).all():
        raise DataError("The scores hold a missing or infinite value, which cannot be ranked.")
    rows = prepare(
        pd.DataFrame({"groups": pd.Series(groups)}), [], group=Group("groups", every=True)
    )
    if len(rows.levels) < 2:
        raise DataError("Skew needs at least two groups.")
    issue(rows.diagnostics)
    if k >= len(rows):
        wording = "k={k} retrieves all {count:,} images, so the skew is zero whatever the scores."
        issue([warning(GapDecompWarning, "all_retrieved", wording, k=k, count=len(rows))])
    return skew_of(retrieved(values[:, rows.positions], k), rows.group)


def retrieved(scores: Array, k: int) -> Array:
    """Each image's share of each query's top k; every row sums to one."""
    k = min(k, scores.shape[1])
    last = np.partition(scores, -k, axis=1)[:, [-k]]
    above = scores > last
    tied = scores == last
    places_left = k - above.sum(axis=1, keepdims=True)
    return np.asarray((above + tied * places_left / tied.sum(axis=1, keepdims=True)) / k)


def skew_of(shares: Array, codes: Array) -> Skew:
    members = codes[:, None] == np.unique(codes)
    found = shares @ members
    ratios = np.log(np.maximum(found / members.mean(axis=0), 1e-10))
    return Skew(
        max(0.0, float((found * ratios).sum(axis=1).mean())),
        max(0.0, float(ratios.max(axis=1).mean())),
    )


def centred_ranks(scores: Array, codes: Array) -> list[Array]:
    """Within each group, every query's ranks scaled so that a dot product is Spearman's rho."""
    out = []
    for code in np.unique(codes):
        members = np.flatnonzero(codes == code)
        ranks = np.array([_midranks(row[members]) for row in scores])
        ranks -= ranks.mean(axis=1, keepdims=True)
        out.append(ranks / np.maximum(np.linalg.norm(ranks, axis=1, keepdims=True), 1e-12))
    return out


def _midranks(values: Array) -> Array:
    """As scipy's ``rankdata``, without its stable sort, which is several times slower."""
    _, slots, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[slots])


def rank_correlation(first: list[Array], second: list[Array]) -> float:
    """Spearman's rho within groups, averaged over queries and, by their size, over groups."""
    pairs = [(a, b) for a, b in zip(first, second, strict=True) if a.shape[1] > 1]
    rhos = [np.einsum("ij,ij->i", a, b).mean() for a, b in pairs]
    return float(np.average(rhos, weights=[a.shape[1] for a, _ in pairs]))
