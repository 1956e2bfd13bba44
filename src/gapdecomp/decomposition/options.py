"""From ``decompose``'s modelling arguments to an estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.classes.estimands import ClassEstimands
from gapdecomp.decomposition.conditional import SecondStage
from gapdecomp.decomposition.crossfit import CrossFit, Ridge, assign_folds
from gapdecomp.decomposition.diagnostics import auto_clip
from gapdecomp.decomposition.distinct import MANY_ROWS, Distinct
from gapdecomp.decomposition.estimands import Estimands
from gapdecomp.decomposition.estimator import Estimator
from gapdecomp.decomposition.learners import Learners, features
from gapdecomp.decomposition.nuisance import CellMeans, Linear, Model, Parametric
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.sampling import sampled_on, warn_of_sampling
from gapdecomp.decomposition.search import searched
from gapdecomp.decomposition.supplied import Supplied
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.jobs import stream
from gapdecomp.inference.learners import check_estimator
from gapdecomp.inference.linear import Design
from gapdecomp.inputs import arguments

REFIT_COLUMNS = 200
REFIT_CLASSES = 10
REFIT_FEATURE_CELLS = 2**16
ROWS_PER_FEATURE = 10


@dataclass(frozen=True)
class _Choice:
    distinct: Distinct  # with any terms that the search added
    models: list[Model]  # one per split
    description: str
    clip: float = 0.0
    linear: Linear | None = None


@dataclass(frozen=True)
class Options:
    method: str = "crossfit"
    outcome_model: Any = None
    propensity_model: Any = None
    nuisance: Any = None
    folds: int = 5
    repeats: int = 1
    trim: Any = 0.0
    clip: Any = "auto"
    refit: Any = "auto"
    search: Any = True

    def __post_init__(self) -> None:
        arguments.choice(self.method, "method", ("crossfit", "parametric"))
        arguments.count(self.folds, "folds", low=2, high=limits.FOLDS)
        arguments.count(self.repeats, "repeats", low=1, high=limits.REPEATS)
        if not isinstance(self.clip, str) or self.clip != "auto":
            _share(self.clip, "clip")
        if not isinstance(self.refit, bool | np.bool_) and self.refit not in ("auto", "exact"):
            raise GapDecompError(
                f"refit must be True, False, 'auto' or 'exact', not {self.refit!r}."
            )
        if not isinstance(self.search, bool | np.bool_):
            raise GapDecompError(f"search must be True or False, not {self.search!r}.")
        if self.propensity_model is not None:
            check_estimator(self.propensity_model, "propensity_model", "predict_proba")
        if self.outcome_model is not None:
            labels_only = hasattr(self.outcome_model, "decision_function")
            check_estimator(
                self.outcome_model, "outcome_model", "predict_proba" if labels_only else "predict"
            )

        if self.nuisance is not None:
            others = {
                "method": self.method != "crossfit",
                "trim": any(self.trims),
                "refit": self.refit != "auto" and bool(self.refit),
            }
            _refuse(
                self._cross_fitting | others, "nuisance, whose predictions are used as they are"
            )
        elif self.method == "parametric":
            _refuse(
                self._cross_fitting,
                "method='parametric', which fits cdgd's own models, in sample and unclipped",
            )

    @property
    def _cross_fitting(self) -> dict[str, bool]:
        """The options that only cross-fitted models read, and whether each was set."""
        return {
            "outcome_model": self.outcome_model is not None,
            "propensity_model": self.propensity_model is not None,
            "folds": self.folds != Options.folds,
            "repeats": self.repeats != Options.repeats,
            "clip": self.clip not in ("auto", 0),
        }

    @property
    def trims(self) -> tuple[float, float]:
        """The thresholds for the propensity and for the probability of the focal group."""
        pair = self.trim if isinstance(self.trim, tuple | list) else (self.trim, self.trim)
        if len(pair) != 2:
            raise GapDecompError(f"trim must be one number or a pair, not {self.trim!r}.")
        return _share(pair[0], "trim"), _share(pair[1], "trim")

    @property
    def _custom(self) -> bool:
        return self.outcome_model is not None or self.propensity_model is not None

    def refits(self, sample: Sample) -> bool:
        """Whether the bootstrap refits. ``"auto"`` does where that is possible and quick."""
        width = 0 if sample.features is None else sample.features.values.shape[1]
        # A resample repeats rows, which many slopes then fit too well: the draws vary too little.
        crowded = ROWS_PER_FEATURE * width > sample.cells.sizes.min()
        if self.refit != "auto":
            if self.refit and crowded:
                raise GapDecompError(
                    f"Refitted draws would vary too little: {width:,} columns of settings need "
                    f"{ROWS_PER_FEATURE * width:,} rows in every group and class. Leave refit out."
                )
            return bool(self.refit)
        return (
            self.nuisance is None
            and not self._custom
            and sample.given_columns <= REFIT_COLUMNS
            and len(sample.cells.arms) <= REFIT_CLASSES
            and not crowded
            and len(sample) * width <= REFIT_FEATURE_CELLS
        )

    def _quick(self, sample: Sample) -> bool:
        """Whether replicates may stop early. The least error could move a row across a trim."""
        return self.refit != "exact" and len(sample) > MANY_ROWS and not any(self.trims)

    def build(
        self, sample: Sample, frame: pd.DataFrame, seed: np.random.SeedSequence, remarks: Remarks
    ) -> tuple[Estimator, str]:
        """The estimator, and a description of its models."""
        trim, group_trim = self.trims
        if isinstance(self.trim, tuple | list) and group_trim and sample.conditions is None:
            raise GapDecompError("The second trim threshold applies only with conditional_on.")
        chosen = self._choose(sample, frame, seed, remarks)
        sample = chosen.distinct.sample
        first = chosen.models[0]
        second_stage = None
        if sample.conditions is not None:
            supplied = first.columns if isinstance(first, Supplied) else {}
            second_stage = SecondStage(sample, Design.plain(sample.conditions.values), supplied)
        corrected = sample.features is not None and not isinstance(first, Supplied)
        no_selection = isinstance(first, CellMeans) and not corrected
        estimands = _estimands(sample, no_selection=no_selection)
        like_cdgd = isinstance(first, Supplied | Parametric)
        estimator = Estimator(
            chosen.distinct,
            chosen.models,
            second_stage,
            estimands,
            trim,
            group_trim,
            chosen.clip,
            like_cdgd,
            chosen.linear,
            corrected,
        )
        if sample.features is None or not corrected:
            return estimator, chosen.description
        count = sample.features.values.shape[1]
        text = f"balancing weights and ridge slopes on {count:,} column(s) of settings"
        if sample.covariates.names:
            text = f"{chosen.description}; then {text}"
        return estimator, text

    def _choose(
        self, sample: Sample, frame: pd.DataFrame, seed: np.random.SeedSequence, remarks: Remarks
    ) -> _Choice:
        count = len(sample.covariates.names)
        columns = "1 covariate column" if count == 1 else f"{count:,} covariate columns"
        if self.nuisance is not None:
            supplied = Supplied.read(self.nuisance, frame, sample)
            return _Choice(Distinct(sample, sample), [supplied], "supplied predictions")
        if not count:
            self._check_unused(sample, remarks)
            distinct = Distinct.of(sample)
            text = "group by treatment means; no covariates"
            return _Choice(distinct, [CellMeans(distinct.sample)], text)
        depends_on = sampled_on(sample)
        default = self.method == "crossfit" and not self._custom and bool(self.search)
        warn_of_sampling(sample, depends_on, remarks, weighted=default)
        if self.method == "parametric":
            distinct = Distinct.of(sample)
            model = Parametric(distinct.sample, quick=self._quick(distinct.sample))
            text = f"in-sample logit and least squares, as in cdgd; {columns}"
            return _Choice(distinct, [model], text, linear=Linear(model.design))
        streams = [stream(seed, repeat) for repeat in range(self.repeats)]
        folds = [assign_folds(sample, self.folds, rng) for rng in streams]
        # A user's learner may treat a row of weight two unlike two rows.
        distinct = Distinct(sample, sample) if self._custom else Distinct.of(sample, folds)
        if default:
            distinct = searched(distinct, remarks)
            columns += f" and {len(distinct.sample.added) or 'no'} searched term(s)"
        splits = [(distinct.take(own), rng) for own, rng in zip(folds, streams, strict=True)]
        return self._cross_fitted(distinct, splits, columns, weighted=default and bool(depends_on))

    def _check_unused(self, sample: Sample, remarks: Remarks) -> None:
        """Of the options for the annotations' models, where there are no annotations."""
        unused = self._cross_fitting | {"method": self.method != Options.method}
        if sample.features is not None:
            unused |= {"folds": False, "repeats": False}  # no split is as good as many
            remarks.extend(unused_options(unused, "settings have their own, linear models"))
        elif self._custom:
            raise GapDecompError(
                "outcome_model and propensity_model need covariates to learn from."
            )
        else:
            remarks.extend(unused_options(unused, "with no covariates, no model is fitted"))

    def _cross_fitted(
        self,
        distinct: Distinct,
        splits: list[tuple[Array, np.random.Generator]],
        columns: str,
        *,
        weighted: bool,
    ) -> _Choice:
        sample = distinct.sample
        ridge = Ridge(sample, propensity=self.propensity_model is None)
        inputs = features(sample) if self._custom else None
        # Weights on the class make the full sample's logit a poor guide to a replicate's precision.
        quick = self._quick(sample) and not weighted and self.clip != 0
        models: list[Model] = []
        for folds, rng in splits:
            model: Model = CrossFit(sample, ridge, folds, weighted, quick)
            if inputs is not None:
                state = int(rng.integers(2**31))
                model = Learners(
                    sample, inputs, folds, self.outcome_model, self.propensity_model, model, state
                )
            models.append(model)
        weights = sample.weighted(sample.tally) if weighted else None
        clip = auto_clip(sample, weights) if self.clip == "auto" else float(self.clip)
        repeats = f" x {self.repeats} repeats" if self.repeats > 1 else ""
        text = (
            f"{_name(self.outcome_model)} outcome and {_name(self.propensity_model)} propensity, "
            f"{'weighted and ' if weighted else ''}cross-fitted in {self.folds} folds{repeats}; "
            f"{columns}; propensities clipped at {clip:.2g}"
        )
        linear = None
        if self.outcome_model is None and ridge.basis is None:
            linear = Linear(ridge.design, weighted)
        return _Choice(distinct, models, text, clip, linear)


def _estimands(sample: Sample, *, no_selection: bool) -> Estimands | ClassEstimands:
    names = sample.names
    fixed = sample.untreated_value is not None
    if names.classes:
        return ClassEstimands(
            len(names.classes),
            names.has_untreated,
            fixed,
            no_selection,
            sample.correct_value,
            sample.offset,
        )
    return Estimands(
        conditional=sample.conditions is not None,
        fixed_baseline=fixed,
        no_selection=no_selection,
        correct_value=sample.correct_value,
        offset=sample.offset,
    )


def _name(model: Any) -> str:
    return "ridge" if model is None else type(model).__name__


def _share(value: Any, name: str) -> float:
    share = arguments.number(value, name, 0, 0.5, closed=True)
    if share == 0.5:
        raise GapDecompError(f"{name} must be under 0.5; 0.01 is typical.")
    return share


def _refuse(given: dict[str, bool], because: str) -> None:
    if clashing := [name for name, is_set in given.items() if is_set]:
        raise GapDecompError(f"{' and '.join(clashing)} cannot be combined with {because}.")
