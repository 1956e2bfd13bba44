"""Whether selection would survive reading the annotations as image features.

Nothing in a named column says whether it was read off the image. If it was, the class's own mark
on it passes for selection, so a finding that depends on the reading has to say so.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.deferred import Deferred
from gapdecomp.decomposition.estimands import FOCAL, REFERENCE
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.features import balancing
from gapdecomp.decomposition.features.marks import ImageFeatures
from gapdecomp.decomposition.nuisance import CellMeans
from gapdecomp.decomposition.sample import Sample
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.settings import CodedSettings

_NAMED = 3
_MOST = 0.75
_HALF = 0.5


class Dependence(NamedTuple):
    """The covariates that selection rests on, and its estimate with all read as settings."""

    covariates: list[str]
    selection: float


def recheck(
    sample: Sample, split: Split, estimates: Estimates
) -> Deferred[Dependence | None] | None:
    """None unless annotations took part in showing selection. ``split`` is of the ``sample``."""
    if not sample.covariates.names or sample.conditions is not None:
        return None
    row = estimates.select(["selection"]).tidy().iloc[0]
    if not row["conf_low"] * row["conf_high"] > 0:
        return None
    margin = (row["conf_high"] - row["conf_low"]) / 2
    refit = _Refit(sample, split.kept * sample.tally, row["estimate"], margin)
    return Deferred(refit.dependence, sample.size)


@dataclass(frozen=True, eq=False)
class _Refit:
    sample: Sample
    counts: Array
    estimate: float
    margin: float

    def dependence(self) -> Dependence | None:
        """None if selection survives: it keeps most of its size, or half and its clear sign."""
        count = self.sample.given_columns
        sample = replace(self.sample, features=self._all_as_features(count))
        assert sample.features is not None
        means = CellMeans(sample)
        counts = self.counts[None]
        found = balancing.correct(
            sample,
            self.counts,
            [chances[0] for chances in means.propensities(counts)],
            [means.outcome(counts, arm).values[0] for arm in sample.cells.arms],
            list(balancing.potential_outcomes(sample, self.counts)),
            errors=False,
        )
        selection = found.covariances[FOCAL] - found.covariances[REFERENCE]
        sign = np.sign(self.estimate)
        kept = selection / self.estimate
        if kept > _MOST or (kept > _HALF and abs(selection) > self.margin):
            return None
        by_column = sign * (found.marks[FOCAL] - found.marks[REFERENCE])[:count]
        terms = sample.features.coded.matrix.terms[:count]
        marks = pd.Series(by_column).groupby(terms).sum().nlargest(_NAMED)
        leading = marks[marks >= min(marks.max(), marks.max() / 4)]
        return Dependence(list(leading.index), float(selection))

    def _all_as_features(self, count: int) -> ImageFeatures:
        """The first ``count`` covariates, which are the user's own, and then the settings."""
        sample = self.sample
        matrix = sample.covariates.select(np.arange(len(sample.covariates.names)) < count)
        coded = CodedSettings(matrix, np.full(count, count), np.zeros(count, bool), [])
        if sample.features is not None:
            own = sample.features.coded
            both = Matrix(
                np.hstack([matrix.values, own.matrix.columns[: len(sample)]]),
                matrix.names + own.matrix.names,
                matrix.terms + own.matrix.terms,
                np.r_[matrix.shift, own.matrix.shift],
            )
            widths = np.r_[coded.widths, own.widths]
            coded = CodedSettings(both, widths, np.r_[coded.flags, own.flags], [])
        return ImageFeatures(
            coded=coded,
            annotations=matrix.select(np.zeros(count, bool)),
            positions=sample.positions,
            group=sample.group,
            arm=sample.treatment.astype(np.intp),
            weights=sample.weighted(np.ones(len(sample))),
            units=np.arange(len(sample)),
            fewest=0 if sample.features is None else sample.features.fewest,
        )
