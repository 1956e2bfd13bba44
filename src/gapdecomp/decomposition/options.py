"""From ``decompose``'s modelling arguments to an estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp.decomposition.conditional import SecondStage
from gapdecomp.decomposition.crossfit import CrossFit, Ridge, assign_folds
from gapdecomp.decomposition.diagnostics import auto_clip
from gapdecomp.decomposition.estimands import Estimands
from gapdecomp.decomposition.estimator import Estimator
from gapdecomp.decomposition.learners import Learners, features
from gapdecomp.decomposition.nuisance import CellMeans, Model, Parametric, Supplied
from gapdecomp.decomposition.sample import Sample
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.learners import check_estimator
from gapdecomp.inference.linear import Design
from gapdecomp.inference.seeds import stream
from gapdecomp.inputs import arguments

REFIT_COLUMNS = 200


@dataclass(frozen=True)
class Options:
    method: str
    outcome_model: Any
    propensity_model: Any
    nuisance: Any
    folds: int
    repeats: int
    trim: Any
    clip: Any
    refit: Any

    def __post_init__(self) -> None:
        arguments.choice(self.method, "method", ("crossfit", "parametric"))
        arguments.count(self.folds, "folds", low=2, high=limits.FOLDS)
        arguments.count(self.repeats, "repeats", low=1, high=limits.REPEATS)
        if not isinstance(self.clip, str) or self.clip != "auto":
            _share(self.clip, "clip")
        if not isinstance(self.refit, bool | np.bool_) and self.refit != "auto":
            raise GapDecompError(f"refit must be True, False or 'auto', not {self.refit!r}.")
        if self.propensity_model is not None:
            check_estimator(self.propensity_model, "propensity_model", "predict_proba")
        if self.outcome_model is not None:
            labels_only = hasattr(self.outcome_model, "decision_function")
            check_estimator(
                self.outcome_model, "outcome_model", "predict_proba" if labels_only else "predict"
            )

        unused = {
            "outcome_model": self.outcome_model is not None,
            "propensity_model": self.propensity_model is not None,
            "folds": self.folds != 5,
            "repeats": self.repeats != 1,
            "clip": self.clip not in ("auto", 0),
        }
        if self.nuisance is not None:
            unused |= {"method": self.method != "crossfit", "trim": any(self.trims)}
            unused["refit"] = self.refit != "auto" and bool(self.refit)
            _refuse(unused, "nuisance, whose predictions are used as they are")
        elif self.method == "parametric":
            _refuse(
                unused, "method='parametric', which fits cdgd's own models, in sample and unclipped"
            )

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
        if self.refit != "auto":
            return bool(self.refit)
        return (
            self.nuisance is None
            and not self._custom
            and len(sample.covariates.names) <= REFIT_COLUMNS
        )

    def build(
        self, sample: Sample, frame: pd.DataFrame, seed: np.random.SeedSequence
    ) -> tuple[Estimator, str]:
        """The estimator, and a description of its models."""
        if isinstance(self.trim, tuple | list) and self.trims[1] and sample.conditions is None:
            raise GapDecompError("The second trim threshold applies only with conditional_on.")
        count, clip, like_cdgd, supplied = len(sample.covariates.names), 0.0, True, {}
        columns = f"{count:,} covariate column{'s' * (count != 1)}"
        models: list[Model]
        if self.nuisance is not None:
            given = Supplied.read(self.nuisance, frame, sample)
            models, supplied, text = [given], given.columns, "supplied predictions"
        elif not count:
            if self._custom:
                raise GapDecompError(
                    "outcome_model and propensity_model need covariates to learn from."
                )
            models, like_cdgd, text = (
                [CellMeans(sample)],
                False,
                "group by treatment means; no covariates",
            )
        elif self.method == "parametric":
            models, text = (
                [Parametric(sample)],
                f"in-sample logit and least squares, as in cdgd; {columns}",
            )
        else:
            clip = auto_clip(sample) if self.clip == "auto" else float(self.clip)
            models, like_cdgd = self._cross_fitted(sample, seed), False
            used = [
                type(m).__name__ if m is not None else "ridge"
                for m in (self.outcome_model, self.propensity_model)
            ]
            text = (
                f"{used[0]} outcome and {used[1]} propensity, cross-fitted in {self.folds} folds"
                + f" x {self.repeats} repeats" * (self.repeats > 1)
                + f"; {columns}; propensities clipped at {clip:.2g}"
            )
        held = sample.conditions
        estimands = Estimands(
            conditional=held is not None,
            kinds=len(sample.names.kinds),
            repeats=len(models),
            fixed_baseline=sample.untreated_value is not None,
            no_selection=isinstance(models[0], CellMeans),
        )
        second = None if held is None else SecondStage(sample, Design.plain(held.values), supplied)
        return Estimator(sample, models, second, estimands, self.trims, clip, like_cdgd), text

    def _cross_fitted(self, sample: Sample, seed: np.random.SeedSequence) -> list[Model]:
        ridge = Ridge(sample, propensity=self.propensity_model is None)
        inputs = features(sample) if self._custom else None
        models: list[Model] = []
        for repeat in range(self.repeats):
            rng = stream(seed, repeat)
            folds = assign_folds(sample, self.folds, rng)
            model: Model = CrossFit(sample, ridge, folds)
            if inputs is not None:
                state = int(rng.integers(2**31))
                model = Learners(
                    sample, inputs, folds, self.outcome_model, self.propensity_model, model, state
                )
            models.append(model)
        return models


def _share(value: Any, name: str) -> float:
    share = arguments.number(value, name, 0, 0.5, closed=True)
    if share == 0.5:
        raise GapDecompError(f"{name} must be under 0.5; 0.01 is typical.")
    return share


def _refuse(given: dict[str, bool], because: str) -> None:
    if clashing := [name for name, is_set in given.items() if is_set]:
        raise GapDecompError(f"{' and '.join(clashing)} cannot be combined with {because}.")
