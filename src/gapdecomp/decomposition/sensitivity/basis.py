"""What a fit keeps, beside its predictions, so that its sensitivity can be worked out later."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.deferred import KEPT_CELLS
from gapdecomp.decomposition.diagnostics import auto_clip
from gapdecomp.decomposition.estimator import Estimator
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.sample import Cells, Sample
from gapdecomp.decomposition.sensitivity.refit import Refitter
from gapdecomp.inference.influence import Clustering

_PICKLED = "a pickled result does not hold the covariates. Fit it again"


@dataclass(eq=False)
class Basis:
    """The sample's own arrays, in cell order. Nothing is copied or computed.

    A pickle leaves out ``refitter``, so a fit that comes from a worker has it put back.
    """

    cells: Cells
    outcome: Array  # less ``offset``
    offset: float
    weights: Array | None
    clustering: Clustering
    clip: float
    constant_arms: tuple[int, ...]  # those with no model, as their outcome never varies
    refitter: Refitter | str  # or the reason why there is none

    @classmethod
    def of(cls, estimator: Estimator, options: Options, seed: np.random.SeedSequence) -> Basis:
        sample = estimator.distinct.whole
        return cls(
            cells=sample.cells,
            outcome=sample.outcome,
            offset=sample.offset,
            weights=sample.weights,
            clustering=sample.clustering,
            clip=estimator.clip or (auto_clip(sample) if estimator.corrected else 0.0),
            constant_arms=tuple(set(sample.cells.arms) - set(sample.modelled_arms)),
            refitter=_obstacle(sample, options) or Refitter.of(sample, options, seed),
        )

    def __getstate__(self) -> dict[str, Any]:
        reason = self.refitter if isinstance(self.refitter, str) else _PICKLED
        return {**vars(self), "refitter": reason}


def _obstacle(sample: Sample, options: Options) -> str | None:
    if options.nuisance is not None:
        return "predictions given as nuisance= cannot be refitted. Let decompose fit the models"
    if not sample.covariates.names and sample.features is None:
        return "this decomposition has no covariates"
    if sample.size > KEPT_CELLS:
        return (
            f"covariates of over {KEPT_CELLS:,} cells are not kept. Use fewer columns, or a "
            "sample of the rows"
        )
    return None
