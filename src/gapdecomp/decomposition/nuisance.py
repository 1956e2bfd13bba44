"""Nuisance models that need no folds: cell means, cdgd's regressions, and supplied predictions.

A model maps row counts (one row of counts per replicate) to predictions for every row.
``counts=None`` stands for the full sample, where a model may reuse work and raises on failure;
a replicate that fails gives NaN.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import DataError, IdentificationError
from gapdecomp.inference.linear import Design, independent, solve
from gapdecomp.inference.logistic import Logit, probabilities
from gapdecomp.inputs import coding
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.frames import as_frame, check_aligned, column

# Our name for each supplied prediction, and cdgd's. The first three are always needed.
SUPPLIED = {
    "propensity": "pi",
    "untreated": "mu0",
    "treated": "mu1",
    "focal_probability": "r1",
    "prevalence_reference": "e_g0",
    "prevalence_focal": "e_g1",
    "untreated_reference": "m_d0_g0",
    "untreated_focal": "m_d0_g1",
    "treated_reference": "m_d1_g0",
    "treated_focal": "m_d1_g1",
}


@dataclass(frozen=True)
class Fitted:
    """Predicted outcomes and, for a linear model of the full sample, its slopes by group."""

    values: Array
    slopes: Array | None = None


class Model(Protocol):
    def propensity(self, counts: Array | None) -> Array: ...

    def outcome(self, counts: Array | None, d: int) -> Fitted: ...


def or_ones(sample: Sample, counts: Array | None) -> Array:
    return np.ones((1, len(sample))) if counts is None else counts


@dataclass(frozen=True)
class CellMeans:
    """With no covariates there is nothing to fit."""

    sample: Sample

    def _spread(self, counts: Array | None, values: Array, sources: list[slice]) -> Array:
        weights = self.sample.weighted(or_ones(self.sample, counts))
        out = np.empty_like(weights)
        for group, rows in zip(self.sample.groups, sources, strict=True):
            out[:, group] = (weights[:, rows] @ values[rows] / weights[:, rows].sum(axis=1))[
                :, None
            ]
        return out

    def propensity(self, counts: Array | None) -> Array:
        return self._spread(counts, self.sample.treatment, self.sample.groups)

    def outcome(self, counts: Array | None, d: int) -> Fitted:
        cells = [self.sample.cell(g, d) for g in (0, 1)]
        return Fitted(self._spread(counts, self.sample.outcome, cells))


class Parametric:
    """cdgd's models: a logit and two regressions on the group and covariates, in sample."""

    def __init__(self, sample: Sample) -> None:
        width = sample.covariates.values.shape[1]
        index = [np.r_[g, 2 : width + 1] for g in (0, 1)]  # an intercept each, common slopes
        self.sample, self.design = sample, Design(sample.covariates.values, sample.groups, index)
        for d in (1,) if sample.untreated_value is not None else (1, 0):
            if (rows := int((sample.treatment == d).sum())) <= width + 1:
                raise IdentificationError(
                    f"method='parametric' has {width + 1:,} coefficients to fit on the {rows:,} "
                    f"rows with {sample.names.treatment} = {d}. Use fewer covariates, or the "
                    "default method."
                )
        self.logit = fit_propensity(sample, self.design, sample.grams)

    def propensity(self, counts: Array | None) -> Array:
        fit = self.logit.coefficients[None] if counts is None else self.logit.refit(counts)
        return probabilities(self.design, fit)

    def outcome(self, counts: Array | None, d: int) -> Fitted:
        sample, design = self.sample, self.design
        cells = [sample.cell(g, d) for g in (0, 1)]
        weights = or_ones(sample, counts)
        if counts is None:
            normal = design.assemble(list(sample.grams[:, d, None]))
        else:
            normal = design.assemble([design.gram(counts, cell) for cell in cells])
        right = design.collect([design.sums(weights, sample.outcome, c) for c in cells])
        fit = solve(normal, right)
        if (failed := np.isnan(fit[:, 0])).any():
            target = design.assemble([design.gram(weights[failed], rows) for rows in sample.groups])
            fit[failed] = solve(normal[failed], right[failed], target=target)
        if counts is None and failed[0]:
            lost = np.array(sample.covariates.names)[~independent(normal[0])[2:]]
            raise IdentificationError(
                f"Among rows with {sample.names.treatment} = {d}, the covariates {listing(lost)} "
                "are constant or collinear, so method='parametric' cannot predict the other "
                "rows. Drop or merge them, or use the default method."
            )
        return Fitted(design.predict(fit), np.tile(fit[0, 2:], (2, 1)))


def fit_propensity(sample: Sample, design: Design, grams: Array) -> Logit:
    """The full-sample logit. Its first Newton step needs only the cells' Gram matrices."""
    shares = [sample.treatment[rows].mean() for rows in sample.groups]
    pairs = list(zip(shares, grams, strict=True))
    hessian = design.assemble([p * (1 - p) * cells.sum(axis=0)[None] for p, cells in pairs])
    score = design.collect([(1 - p) * cells[1, :1] - p * cells[0, :1] for p, cells in pairs])
    start = np.nan_to_num(solve(hessian, score)[0])
    if start @ score[0] > len(sample) * min(p * (1 - p) for p in shares):
        start[:] = 0  # the covariates move the log odds by over one SD: the step may overshoot
    start[[index[0] for index in design.index]] += [np.log(p / (1 - p)) for p in shares]
    logit = Logit.fit(design, sample.treatment, np.ones(len(sample)), start, hessian[0])
    if not np.isfinite(logit.coefficients).all():
        raise IdentificationError(
            f"The model of {sample.names.treatment} did not converge: the covariates separate "
            "treated from untreated rows. Drop the covariates that reveal the class."
        )
    return logit


@dataclass(frozen=True)
class Supplied:
    """The user's own predictions."""

    columns: dict[str, Array]

    @classmethod
    def read(cls, nuisance: Any, frame: Any, sample: Sample) -> Supplied:
        table = as_frame(nuisance, "nuisance")
        check_aligned(table if hasattr(nuisance, "index") else range(len(table)), frame, "nuisance")
        table = table.rename(columns={old: new for new, old in SUPPLIED.items()})
        wanted = ["propensity", "treated"] + ["untreated"] * (sample.untreated_value is None)
        second_stage = list(SUPPLIED)[3:]
        if sample.conditions is not None and any(name in table for name in second_stage):
            wanted += second_stage
        columns = {}
        for name in wanted:
            try:
                values = coding.numbers(column(table, name).iloc[sample.rows])
            except DataError as error:
                raise DataError(f"In nuisance: {error}") from None
            bad, need = np.isnan(values), "present in every row used"
            if name in ("propensity", "focal_probability"):
                bad, need = ~((values > 0) & (values < 1)), "strictly between 0 and 1"
            if bad.any():
                raise DataError(
                    f"The nuisance column {name!r} must be {need}, but is {values[bad][0]:g} in "
                    f"row {frame.index[sample.rows[bad][0]]}."
                )
            columns[name] = values[None]
        return cls(columns)

    def propensity(self, counts: Array | None) -> Array:
        return self.columns["propensity"].copy()

    def outcome(self, counts: Array | None, d: int) -> Fitted:
        return Fitted(self.columns["treated" if d else "untreated"].copy())
