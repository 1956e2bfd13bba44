"""From prepared rows to a ``Fit``: every estimate with its influence values, and what was found."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition import nuisance, uncertainty
from gapdecomp.decomposition.drivers import Dependence, Drivers, attributed, dependence
from gapdecomp.decomposition.estimator import Estimator, Options, Split
from gapdecomp.decomposition.overlap import Overlap, describe_overlap, poor_overlap
from gapdecomp.decomposition.recall import RecallSplit, split_recall
from gapdecomp.decomposition.sample import Cells, Names, Question, Sample, arrange
from gapdecomp.decomposition.score import GAP, GROUPS, TREATED, UNTREATED, Key
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, unused_options
from gapdecomp.errors import GapDecompError, IdentificationError, counted
from gapdecomp.inference import rates
from gapdecomp.inference.bootstrap import Bootstrap, inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import child
from gapdecomp.inputs import arguments
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.rows import Rows

KEPT_CELLS = 2**23  # a result does not keep covariates larger than this
PICKLED = "a pickled result does not hold the covariates. Fit it again"
_TERMS = ("total", "baseline", "prevalence", "effect", "selection", "distribution")
_PERTURBED = "multiplier bootstrap (influence values are perturbed, and no model is refitted)"
Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """Works out a value when it is first asked for, or pickled, and then lets go of the sample."""

    def __init__(self, source: Callable[..., Value] | Value, *given: Any) -> None:
        self._source: Any = partial(source, *given) if callable(source) else source

    @property
    def value(self) -> Value:
        if callable(source := self._source):
            self._source = source = source()
        return source

    def __getstate__(self) -> dict[str, Any]:
        return {"_source": self.value}


@dataclass(frozen=True, eq=False)
class FittedRows:
    """The table's rows in cell order, with the models' predictions by split and arm."""

    keys: RowKeys
    positions: Array  # in the user's table
    cells: Cells
    outcome: Array
    kept: Array  # which were not trimmed
    weights: Array  # zero where a row was
    propensities: Sequence[Sequence[Array]]  # before clipping
    outcomes: Sequence[Sequence[Array]]
    clip: float
    constant: bool  # whether the untreated arm has no model, as its outcome never varies
    ungrouped: Array | None = None  # of two groups: the arms, outcomes and weights of rows in none

    @classmethod
    def of(cls, estimator: Estimator, splits: Sequence[Split], positions: Array) -> Self:
        sample, spread = estimator.sample, estimator.sample.spread
        splits, kept = [split.with_features for split in splits], splits[0].counts > 0
        return cls(
            keys=sample.keys,
            positions=positions,
            cells=sample.table_cells,
            outcome=spread(sample.outcome + sample.offset),
            kept=spread(kept),
            weights=spread(sample.weighted(1.0 * kept)),
            propensities=[list(map(spread, split.propensities)) for split in splits],
            outcomes=[[spread(y + sample.offset) for y in split.outcomes] for split in splits],
            clip=estimator.clip or (sample.auto_clip() if estimator.corrected else 0.0),
            constant=sample.untreated_value is not None,
        )

    @property
    def arm(self) -> Array:
        return self.cells.arm

    @property
    def sizes(self) -> Array:
        """The images in use, by group and arm."""
        return self.rows.count(self.cells.codes, self.cells.sizes.size).reshape(len(GROUPS), -1)

    @cached_property
    def rows(self) -> Rows:
        keys = self.keys
        rows = Rows(pd.DataFrame(index=keys.ids), np.arange(len(keys)), keys.column or "")
        rows = replace(rows, groups=keys.groups, weights=self.weights, copies=keys.copies)
        return replace(rows, clusters=keys.joined.clusters, places=keys.places)


class Assumption(NamedTuple):
    """What an estimate of selection rests on. With neither, it is assumed to be zero."""

    annotations: bool
    settings: bool


@dataclass(frozen=True, eq=False)
class Fit:
    """One pair of groups' decomposition. Estimates are named by ``Key``."""

    names: Names
    terms: tuple[str, ...]  # the total and its components
    estimates: Estimates
    by_arm: Estimates  # the same; but of many classes, those about one arm, without influence
    nobs: int
    facts: dict[str, str]
    diagnostics: Diagnostics  # those of the prepared rows are not among them
    assumption: Assumption | None  # None if the diagnostics say it, and how to read the terms
    correct_value: int | None  # None unless the outcome is 0/1
    added: tuple[str, ...]  # by the search
    treated: pd.DataFrame  # the treated rows' named covariates and settings
    treated_outcome: Array
    fitted: FittedRows | None
    outside: tuple[Array, Array] | None  # other groups' units: a row of each, and its influence
    overlap: Deferred[Overlap]
    drivers: Deferred[Drivers | None]
    dependence: Deferred[Dependence | None]
    by_setting: Deferred[RecallSplit | None]
    refit: tuple[Sample, Options] | str  # what a refit starts from, or why there can be none

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "refit": self.refit if isinstance(self.refit, str) else PICKLED}

    @property
    def binary(self) -> bool:
        return self.correct_value is not None

    @property
    def untreated_was_set(self) -> bool:
        return self.names.has_untreated and "baseline" not in self.terms

    @property
    def table(self) -> FittedRows:
        if self.fitted is None:
            raise GapDecompError("Release 0.1.0 stored this result without its rows. Fit it again.")
        return self.fitted

    def lightened(self) -> Self:
        """If the covariates are too large to keep, with all that needs them worked out."""
        if isinstance(self.refit, str):
            return self
        sample, _ = self.refit
        features = 0 if sample.features is None else sample.features.values.size
        if sample.covariates.values.size + features <= KEPT_CELLS:
            return self
        for part in (self.overlap, self.drivers, self.dependence, self.by_setting):
            _ = part.value
        return replace(self, refit=f"covariates of over {KEPT_CELLS:,} cells are not kept")

    def predictions(self, split: int = 0) -> pd.DataFrame:
        """The predictions of one of the ``repeats``, in the table's order and indexed by id.

        The columns are ``propensity``, ``untreated`` and ``treated``, as ``nuisance=`` takes them,
        and whether the row was ``kept`` after trimming. Many classes have a ``propensity[...]`` and
        an ``outcome[...]`` each.
        """
        table = self.table
        arguments.refuse({"predictions()": table.keys.copies}, "checked, as no row has one group")
        propensities, outcomes = table.propensities[split], table.outcomes[split]
        if levels := self.names.classes:
            columns = {f"propensity[{k}]": p for k, p in zip(levels, propensities, strict=True)}
            columns |= {f"outcome[{k}]": y for k, y in zip(levels, outcomes, strict=True)}
        else:
            columns = {"propensity": propensities[TREATED], "untreated": outcomes[UNTREATED]}
            columns["treated"] = outcomes[TREATED]
        frame = pd.DataFrame(columns | {"kept": table.kept}, table.keys.ids)
        return frame.iloc[np.argsort(table.positions)]

    def rates_in(self, arm: int) -> Iterator[tuple[rates.Rate, float, float]]:
        """The rates that a 0/1 outcome gives in an arm, each as a + b times its mean there."""
        without = arm == UNTREATED and self.names.has_untreated
        if self.binary and not (without and self.untreated_was_set):
            predicted = np.array([self.correct_value == 0, self.correct_value == 1]) != without
            cells = rates.confusion(np.full(2, not without), predicted)
            for rate in rates.RATES:
                counted, among = rate.flags(cells)
                if rate.given_truth and among.all():
                    yield rate, counted[0], counted[1] - counted[0]

    def with_rates(self) -> Estimates:
        """The estimates and, of a class that is present or absent, ``Key(rate.name, group)``."""

        def define(given: Mapping[str, Array]) -> dict[str, Array]:
            out = dict(given)
            for arm in () if self.names.classes else (TREATED, UNTREATED):
                for rate, a, b in self.rates_in(arm):
                    for group in (*GROUPS, GAP):
                        mean = given[Key("cell_mean", group, arm)]
                        out[Key(rate.name, group)] = a * (group != GAP) + b * mean
            return out

        return self.estimates.derive(define)

    def rate_gap(self, rate: rates.Rate, arm: int = TREATED) -> Estimates:
        a, b = next((a, b) for own, a, b in self.rates_in(arm) if own == rate)
        table = self.table
        return rates.rate_gap(table.rows, a + b * table.outcome, table.arm == arm, rate.name)


def fit_rows(
    rows: Rows,
    question: Question,
    seed: np.random.SeedSequence,
    options: Options | None = None,
    bootstrap: Bootstrap | None = None,
    *,
    constant_allowed: bool = False,
) -> Fit:
    options = options or Options()
    guessed = rows.copies is not None
    sample, rows, found = arrange(rows, question)
    if np.ptp(sample.outcome) == 0 and not constant_allowed:
        raise IdentificationError(
            f"The outcome {question.outcome!r} is constant ({sample.outcome[0]:g} in every row), "
            "so there is no gap to decompose."
        )
    supplied = None
    if options.nuisance is not None:
        supplied = nuisance.Supplied.read(options.nuisance, rows, sample)
    elif options.has_learners:  # which may treat a row of weight two unlike two rows
        sample = nuisance.with_folds(sample, options.folds, options.repeats)
    elif sample.features is None and not guessed:
        sample = sample.merged()
    refit = _refit(sample, options)
    estimator = Estimator.of(sample, options, supplied)
    sample, names, features = estimator.sample, sample.names, sample.features
    splits, estimates, outside, lacking = uncertainty.estimate(estimator)
    first = splits[0]
    in_images = (sample.in_images, replace(first, counts=rows.counts) if guessed else first)
    found += estimator.diagnostics + lacking
    found += tuple(poor_overlap(*in_images, estimator.clip) if estimator.annotated else ())

    bootstrap = replace(bootstrap, seed=child(seed, 1)) if bootstrap and bootstrap.draws else None
    again = estimator if bootstrap and uncertainty.refits(sample, options, options.refit) else None
    if bootstrap is not None:
        estimates, failed = uncertainty.with_draws(estimates, sample, bootstrap, again, outside)
        found += failed
    found += tuple(_unused(estimator, drawn=bootstrap is not None))

    left_out = () if question.untreated_outcome is None else ("baseline",)
    terms = tuple(term for term in _TERMS if term in estimates.names and term not in left_out)
    others = None
    if outside.size and features is not None and features.positions is not None:
        first_rows = np.unique(features.units, return_index=True)[1][-outside.shape[1] :]
        others = features.positions[first_rows], outside[list(map(estimates.names.index, terms))]
    by_arm = estimates
    if names.classes:  # the influence on every class's estimates would be rows times classes
        keys: Any = estimates.names
        by_arm = estimates.select([key for key in keys if key.arm is not None]).without_rows()
        estimates = estimates.select([key for key in keys if key.arm is None]).compacted()

    fitted = FittedRows.of(estimator, splits, rows.positions)
    nobs = round(in_images[1].counts.sum())
    scheme = "refitting bootstrap" if again else _PERTURBED
    inference = inference_fact(estimates, "influence functions", scheme, rows.clustered_by)
    annotated = bool(sample.covariates.names)
    held = 0 if sample.conditions is None else len(sample.conditions.names)
    treated = (fitted.arm == TREATED) & ~pd.Index(rows.positions).duplicated()  # an image once
    named = rows.covariates.variables | rows.conditions.variables | rows.settings.variables
    # The result keeps the outcome's model, but not what that has cached.
    linear = estimator.linear and replace(estimator.linear, design=replace(estimator.linear.design))
    has_drivers = not names.classes and (annotated or estimator.corrected) and not guessed
    doubtful = annotated and supplied is None and sample.conditions is None and not guessed
    splitting = split_recall if features is not None and not names.classes else None
    return Fit(
        names=names,
        terms=terms,
        estimates=estimates,
        by_arm=by_arm,
        nobs=nobs,
        facts=_facts(estimator, rows, nobs) | {"Inference": inference},
        diagnostics=distinct(found),
        assumption=Assumption(bool(supplied or sample.given_columns > held), estimator.corrected),
        correct_value=sample.correct_value,
        added=sample.added,
        treated=pd.DataFrame({k: v.array.take(rows.positions[treated]) for k, v in named.items()}),
        treated_outcome=fitted.outcome[treated],
        fitted=replace(fitted, ungrouped=_ungrouped(rows, question)),
        outside=others,
        overlap=Deferred(describe_overlap, *in_images, estimator.clip),
        drivers=Deferred(attributed if has_drivers else None, sample, first, estimates, linear),
        dependence=Deferred(dependence if doubtful else None, sample, first, estimates),
        by_setting=Deferred(splitting, sample, first, fitted.rows, bootstrap),
        refit=refit,
    )


def _ungrouped(rows: Rows, question: Question) -> Array | None:
    own = rows.ungrouped
    if rows.in_other_groups or (own is not None and question.outcome not in own.values):
        return None
    if own is None:
        return np.zeros((3, 0))
    return np.array([own[question.treatment], own[question.outcome], own.weights_or_ones])


def _unused(estimator: Estimator, *, drawn: bool) -> Iterator[Diagnostic]:
    options = estimator.options
    if not estimator.annotated:
        unused = options.for_cross_fitting | {"method": options.method != Options.method}
        why = "with no covariates, no model is fitted"
        if estimator.corrected:
            unused |= {"folds": False, "repeats": False}  # no split is as good as many
            why = "settings have their own, linear models"
        yield from unused_options(unused, why)
    if not drawn:
        yield from unused_options({"refit": options.refit != "auto"}, "there is no bootstrap")


def _facts(estimator: Estimator, rows: Rows, nobs: int) -> dict[str, str]:
    sample, names = estimator.sample, estimator.sample.names
    facts = {"Gap": str(rows.contrast), "Rows": rows.describe(trimmed=rows.size - nobs)}
    if names.classes:
        none = f"; {names.classes[UNTREATED]} means no class" if names.has_untreated else ""
        pool = f", one of which pools {len(names.pooled):,} levels" if names.pooled else ""
        facts["Classes"] = f"{len(names.classes):,}{pool}{none}"
    if names.weights:
        facts["Weights"] = names.weights
    models = [estimator.description] if estimator.annotated or not estimator.corrected else []
    if sample.features is not None and estimator.corrected:
        columns = counted(sample.features.values.shape[1], "column")
        models.append(f"balancing weights and ridge slopes on {columns} of settings")
    return facts | {"Models": "; then ".join(models)}


def _refit(sample: Sample, options: Options) -> tuple[Sample, Options] | str:
    """It shares no learner or list with the caller, who may change them."""
    if options.nuisance is not None:
        return "predictions given as nuisance= cannot be refitted. Let decompose fit the models"
    if sample.keys.copies is not None:
        return "a refit is not corrected by the checked rows"
    if not sample.covariates.names and sample.features is None:
        return "this decomposition has no covariates"
    return sample, deepcopy(replace(options, trim=0.0))
