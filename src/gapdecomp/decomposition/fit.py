"""A decomposition fitted to prepared rows, and what is kept of it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition import uncertainty
from gapdecomp.decomposition.classes.diagnostics import diagnose_classes
from gapdecomp.decomposition.classes.estimands import overall_and_by_class
from gapdecomp.decomposition.deferred import Deferred
from gapdecomp.decomposition.diagnostics import Counts, Diagnostics, count_rows, diagnose
from gapdecomp.decomposition.drivers import Attribution
from gapdecomp.decomposition.estimands import TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Estimator, Split
from gapdecomp.decomposition.features.recall import KindRates, split_recall
from gapdecomp.decomposition.features.recheck import Dependence, recheck
from gapdecomp.decomposition.notes import assumed, notes
from gapdecomp.decomposition.nuisance import Fitted
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.sample import Names, Sample, arrange
from gapdecomp.decomposition.sensitivity.basis import Basis
from gapdecomp.decomposition.stored import with_subtypes_as_settings
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import child
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.base import inference_fact

_PERTURBED = "multiplier bootstrap (influence values are perturbed, and no model is refitted)"
OLD_PICKLE = (
    "This result is from a pickle of version 0.1.0, which does not hold that. Fit it again."
)


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The models' predictions for each row, by split and arm. Rows are in cell order."""

    ids: pd.Index
    positions: Array
    kept: Array
    propensities: list[list[Array]]
    outcomes: list[list[Array]]


class Outside(NamedTuple):
    """Other groups' influence on the terms, by way of the mark, with a column for each unit."""

    positions: Array  # a row of each, in the user's table
    influence: Array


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
    attribution: Attribution | None
    treated: pd.DataFrame  # the treated rows' named covariates and settings
    treated_outcome: Array
    # A pickle of the first format has none of what follows.
    nuisance: Nuisance | None = None
    counts: Counts | None = None
    correct_value: int | None = None
    added: tuple[str, ...] = ()
    settings: Estimates | None = None
    basis: Basis | None = None
    classes: Estimates | None = None  # of a class with many levels, those about one level
    # A pickle of the second format has none of what follows.
    kinds: KindRates | None = None
    assumption: str = ""
    recheck: Deferred[Dependence | None] | None = None
    outside: Outside | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(with_subtypes_as_settings(state))

    @property
    def binary(self) -> bool:
        """Whether the outcome is 0/1. An old pickle knows that only of its treated rows."""
        if self.counts is None:
            return is_binary(self.treated_outcome)
        return self.correct_value is not None

    @property
    def untreated_was_set(self) -> bool:
        return self.names.has_untreated and "baseline" not in self.terms

    def predictions(self, split: int = 0) -> pd.DataFrame:
        """The predictions of one split into folds, in the table's order and indexed by id.

        Parameters
        ----------
        split : int
            Which of the ``repeats``, counting from 0.

        Returns
        -------
        DataFrame
            ``propensity``, ``untreated`` and ``treated``, as ``nuisance=`` takes them, and whether
            the row was ``kept`` after trimming. Many classes have a ``propensity[...]`` and an
            ``outcome[...]`` each.

        Raises
        ------
        IndexError
            If there is no such split.
        GapDecompError
            If release 0.1 pickled the result.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.fit.predictions().columns.tolist()
        ['propensity', 'untreated', 'treated', 'kept']
        """
        if self.nuisance is None:
            raise GapDecompError(OLD_PICKLE)
        chances = self.nuisance.propensities[split]
        outcomes = self.nuisance.outcomes[split]
        if levels := self.names.classes:
            columns = {f"propensity[{k}]": p for k, p in zip(levels, chances, strict=True)}
            columns |= {f"outcome[{k}]": y for k, y in zip(levels, outcomes, strict=True)}
        else:
            columns = {
                "propensity": chances[TREATED],
                "untreated": outcomes[UNTREATED],
                "treated": outcomes[TREATED],
            }
        columns["kept"] = self.nuisance.kept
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
    by_setting: bool = False,
) -> Fit:
    """Decompose the gap between the pair of groups in ``rows``, and if asked their recall gap."""
    options = options or Options()
    sample = arrange(rows, question, remarks)
    if np.ptp(sample.outcome) == 0 and not constant_allowed:
        raise IdentificationError(
            f"The outcome {question.outcome!r} is constant ({sample.outcome[0]:g} in every row), "
            "so there is no gap to decompose."
        )
    estimator, models = options.build(sample, rows.frame, child(seed, 0), remarks)
    sample = estimator.distinct.whole
    with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator turns into an error
        merged, first, linear, nuisance = _run(estimator)
    diagnostics = _diagnose(estimator, first if question.classes else merged, remarks)
    estimates = uncertainty.analytic(estimator, linear, first.kept)
    refit = options.refits(sample)
    resampling = None
    if bootstrap is None or not bootstrap.draws:
        remarks.extend(unused_options({"refit": options.refit != "auto"}, "there is no bootstrap"))
    else:
        resampling = replace(bootstrap, seed=child(seed, 1))
        estimates = uncertainty.bootstrapped(
            estimator, linear, estimates, resampling, refit, remarks
        )
    settings = kinds = None
    if by_setting and rows.settings and not question.classes:
        settings, kinds = split_recall(sample, first, resampling, remarks)
    supplied = options.nuisance is not None
    assumption = assumed(sample, supplied)
    for note in (assumption, *notes(sample, question, first.kept)):
        remarks.note(note)
    scheme = "refitting bootstrap" if refit else _PERTURBED
    attribution = None
    by_class = None
    if question.classes:
        estimates, by_class = overall_and_by_class(estimates)
    elif sample.covariates.names or estimator.corrected:
        attribution = Attribution.of(sample, first, estimator.linear, estimates)
    terms = _terms(question, sample)
    return Fit(
        names=sample.names,
        terms=terms,
        estimates=estimates,
        nobs=int(first.kept.sum()),
        models=models,
        inference=inference_fact(estimates, "influence functions", scheme, rows.clustered_by),
        diagnostics=diagnostics,
        attribution=attribution,
        treated=_treated(rows, sample),
        treated_outcome=sample.outcome[sample.treatment == TREATED] + sample.offset,
        nuisance=nuisance,
        counts=count_rows(sample, first.kept),
        correct_value=sample.correct_value,
        classes=by_class,
        added=sample.added,
        settings=settings,
        basis=Basis.of(estimator, options, child(seed, 0)),
        kinds=kinds,
        assumption=assumption,
        recheck=None if supplied else recheck(estimator.sample, merged, estimates),
        outside=_outside(sample, linear, terms),
    )


def _diagnose(estimator: Estimator, split: Split, remarks: Remarks) -> Diagnostics:
    """Only the annotations' models give warnings: the settings' are fitted in sample.

    ``split`` is of the whole sample if there are many classes, and else of the distinct rows.
    """
    distinct = estimator.distinct

    def of(split: Split, remarks: Remarks) -> Diagnostics:
        if distinct.whole.names.classes:
            return diagnose_classes(distinct.whole, split, estimator.clip, remarks)
        return diagnose(distinct, split, estimator.clip, remarks)

    found = of(split, remarks)
    if split.corrections is None:
        return found
    propensities, outcomes = split.predictions
    fitted = [Fitted(values[None]) for values in outcomes]
    found = of(replace(split, propensities=propensities, outcomes=fitted), Remarks())
    if found.balance.empty:
        found.table[["imbalance_before", "imbalance_after"]] = np.nan
    return found


def _outside(
    sample: Sample, linear: uncertainty.Linearised, terms: tuple[str, ...]
) -> Outside | None:
    if sample.features is None or not linear.outside.size:
        return None
    first_rows = np.unique(sample.features.units, return_index=True)[1]
    positions = sample.features.positions[first_rows[-linear.outside.shape[1] :]]
    return Outside(positions, linear.outside[[linear.names.index(term) for term in terms]])


def _run(estimator: Estimator) -> tuple[Split, Split, uncertainty.Linearised, Nuisance]:
    """The first split by distinct and by whole rows, the average of all, and their predictions."""
    sample = estimator.distinct.whole
    splits = estimator.splits()
    merged = next(splits)
    linear = uncertainty.Linearised.of(estimator, merged)
    first = merged.spread(estimator.distinct)
    by_split = [first.predictions]
    for split in splits:
        linear = linear.averaged_with(uncertainty.Linearised.of(estimator, split))
        by_split.append(split.spread(estimator.distinct).predictions)
    propensities = [chances for chances, _ in by_split]
    outcomes = [values for _, values in by_split]
    if sample.offset:
        outcomes = [[values + sample.offset for values in by_arm] for by_arm in outcomes]
    nuisance = Nuisance(sample.keys.ids, sample.positions, first.kept, propensities, outcomes)
    return merged, first, linear, nuisance


def _terms(question: Question, sample: Sample) -> tuple[str, ...]:
    terms = ["total", "baseline", "prevalence", "effect", "selection"]
    if question.untreated_outcome is not None or not sample.names.has_untreated:
        terms.remove("baseline")
    if sample.conditions is not None:
        terms.append("distribution")
    return tuple(terms)


def _treated(rows: Rows, sample: Sample) -> pd.DataFrame:
    named = rows.covariates.variables | rows.conditions.variables | rows.settings.variables
    positions = sample.positions[sample.treatment == TREATED]
    columns = {name: values.array.take(positions) for name, values in named.items()}
    return pd.DataFrame(columns, copy=False)
