"""A decomposition fitted to prepared rows, and what is kept of it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition import uncertainty, wording
from gapdecomp.decomposition.diagnostics import Diagnostics, diagnose
from gapdecomp.decomposition.drivers import attribute
from gapdecomp.decomposition.estimands import GROUPS, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Estimator, Split
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.sample import Names, Question, Sample, arrange
from gapdecomp.errors import GapDecompError, IdentificationError, Remarks
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.seeds import child
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.base import inference_fact


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The models' predictions for each row, by split and arm. Rows are in cell order."""

    ids: pd.Index
    positions: Array
    kept: Array
    propensities: list[list[Array]]
    outcomes: list[list[Array]]


@dataclass(frozen=True, eq=False)
class Fit:
    """Every estimand with its influence values, the predictions behind them, and their checks."""

    names: Names
    terms: tuple[str, ...]  # the total and its components
    estimates: Estimates
    nobs: int
    models: str
    inference: str
    diagnostics: Diagnostics
    drivers: pd.DataFrame | None
    treated: pd.DataFrame  # the treated rows' named covariates and subtype
    treated_outcome: Array
    nuisance: Nuisance | None = None  # a pickle of the first format has none

    def predictions(self, split: int = 0) -> pd.DataFrame:
        """The predictions of one split into folds, in the table's order and indexed by id."""
        if self.nuisance is None:
            raise GapDecompError("This result is from a pickle without predictions. Fit it again.")
        columns = {
            "propensity": self.nuisance.propensities[split][TREATED],
            "untreated": self.nuisance.outcomes[split][UNTREATED],
            "treated": self.nuisance.outcomes[split][TREATED],
            "kept": self.nuisance.kept,
        }
        return pd.DataFrame(columns, self.nuisance.ids).iloc[np.argsort(self.nuisance.positions)]


def fit_rows(
    rows: Rows,
    question: Question,
    seed: np.random.SeedSequence,
    remarks: Remarks,
    *,
    options: Options | None = None,
    bootstrap: Bootstrap | None = None,
    constant_allowed: bool = False,
) -> Fit:
    """Decompose the gap between the pair of groups in ``rows``."""
    options = options or Options()
    sample = arrange(rows, question, remarks)
    if np.ptp(sample.outcome) == 0 and not constant_allowed:
        raise IdentificationError(
            f"The outcome {question.outcome!r} is constant ({sample.outcome[0]:g} in every row), "
            "so there is no gap to decompose."
        )
    estimator, models = options.build(sample, rows.frame, child(seed, 0), remarks)
    with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator turns into an error
        first, linear, nuisance = _run(estimator)
    diagnostics = diagnose(sample, first, estimator.clip, remarks)
    estimates = uncertainty.analytic(estimator, linear, first.kept)
    refit = options.refits(sample)
    if bootstrap is None or not bootstrap.draws:
        arguments.warn_unused({"refit": options.refit != "auto"}, "there is no bootstrap", remarks)
    else:
        resampling = replace(bootstrap, seed=child(seed, 1))
        estimates = uncertainty.bootstrapped(
            estimator, linear, estimates, resampling, refit, remarks
        )
    for note in wording.notes(
        sample, question, estimates, first.kept, options.nuisance is not None
    ):
        remarks.note(note)
    scheme = "refitting bootstrap" if refit else "multiplier bootstrap"
    covariances = [estimates[f"covariance:{group}"] for group in GROUPS]
    return Fit(
        names=sample.names,
        terms=_terms(question, sample),
        estimates=estimates,
        nobs=int(first.kept.sum()),
        models=models,
        inference=inference_fact(estimates, "influence functions", scheme, sample.names.cluster),
        diagnostics=diagnostics,
        drivers=attribute(sample, first, covariances) if sample.covariates.names else None,
        treated=_treated(rows, question, sample),
        treated_outcome=sample.outcome[sample.treatment == TREATED],
        nuisance=nuisance,
    )


def _run(estimator: Estimator) -> tuple[Split, uncertainty.Linearised, Nuisance]:
    """The first split, the average of all, and every split's predictions."""
    sample = estimator.sample
    splits = estimator.splits()
    first = next(splits)
    linear = uncertainty.Linearised.of(estimator, first)
    propensities = [first.propensities]
    outcomes = [[fitted.values[0] for fitted in first.outcomes]]
    for split in splits:
        linear = linear.averaged_with(uncertainty.Linearised.of(estimator, split))
        propensities.append(split.propensities)
        outcomes.append([fitted.values[0] for fitted in split.outcomes])
    nuisance = Nuisance(sample.keys.ids, sample.positions, first.kept, propensities, outcomes)
    return first, linear, nuisance


def _terms(question: Question, sample: Sample) -> tuple[str, ...]:
    terms = ["total", "baseline", "prevalence", "effect", "selection"]
    if question.untreated_outcome is not None:
        terms.remove("baseline")
    if sample.conditions is not None:
        terms.append("distribution")
    return tuple(terms)


def _treated(rows: Rows, question: Question, sample: Sample) -> pd.DataFrame:
    named = rows.covariates.variables | rows.conditions.variables
    if question.subtypes is not None:
        named[str(question.subtypes.name)] = question.subtypes
    positions = sample.positions[sample.treatment == TREATED]
    return pd.DataFrame({name: values.array.take(positions) for name, values in named.items()})
