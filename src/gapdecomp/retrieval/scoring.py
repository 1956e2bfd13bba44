"""Scoring every method on one split into a reference half and a target half."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.retrieval import metrics
from gapdecomp.retrieval.gallery import Gallery
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.calibrated import Calibrated

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


def score_split(
    entrants: list[tuple[Method, Task]], gallery: Gallery, shuffled: Array
) -> Iterator[dict[str, Any]]:
    """A record per method, and one per point of a curve. The first method is the base."""
    known, unknown = np.split(shuffled, [len(shuffled) // 2])
    if any("reference" in method.needs for method, _ in entrants):
        gallery.check_reference(known)
    reference = gallery.subset(known, labelled=True)
    target = gallery.subset(unknown, labelled=False)
    codes = gallery.rows.group[unknown]
    answers = gallery.answers[:, unknown]
    base = None
    for method, task in entrants:
        asked = len(task.queries) - len(answers)  # the labelled queries come last
        for strength, scores in _runs(method, task, reference, target):
            if np.shape(scores) != (len(task.queries), len(codes)) or not np.isfinite(scores).all():
                raise GapDecompError(
                    f"{method.name} must give finite scores, with a row per query and a column "
                    "per image."
                )
            shares = metrics.retrieved(scores, task.k)
            ranks = metrics.centred_ranks(scores[:asked], codes)
            base = base or ranks
            kl, max_skew = metrics.skew_of(shares[:asked], codes)
            yield {
                "method": method.name,
                "strength": strength,
                "kl": kl,
                "max_skew": max_skew,
                "precision": (shares[asked:] * answers).sum(axis=1).mean(),
                "rank_correlation": metrics.rank_correlation(base, ranks),
            }


def _runs(
    method: Method, task: Task, reference: Images, target: Images
) -> list[tuple[float, Array]]:
    """A method's scores, with no strength; for ``Calibrated``, then those along its curve."""
    if isinstance(method, Calibrated):
        own, *curve = method.at_strengths(task, reference, target, [method.strength, *STRENGTHS])
        return [(np.nan, own), *zip(STRENGTHS, curve, strict=True)]
    if "reference" not in method.needs:
        reference = Images(reference.vectors[:0])
    return [(np.nan, method.scores(task, reference, target))]
