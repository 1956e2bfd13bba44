"""The models behind natural effects, fitted to prepared rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster
from gapdecomp.inference.moments import as_matrix, linearise
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.linear import StepSlopes, curved, with_proportion
from gapdecomp.mediation.natural import Change, NaturalEffects
from gapdecomp.mediation.system import Chain, System


@dataclass(frozen=True, eq=False)
class NaturalModel:
    """``profile`` is each row's place among the profiles. ``origins`` are the mediators' values
    that are coded as zero."""

    system: System
    effects: NaturalEffects
    change: Change
    profile: Array
    origins: Array

    @classmethod
    def of(
        cls,
        rows: Rows,
        chain: Chain,
        linear: System,
        change: Change,
        interaction: bool,
        logit: bool,
    ) -> NaturalModel:
        mediators = np.column_stack([rows[name] for name in chain.mediators])
        binary = tuple(len(np.unique(values)) == 2 for values in mediators.T)
        if logit:
            _check_logit(rows, chain, binary)
        origins = np.where(binary, mediators.min(axis=0), mediators.mean(axis=0))
        units = np.where(binary, np.ptp(mediators, axis=0), 1.0)
        covariates = linear.matrix[:, : linear.x]
        x = change.coded(rows[chain.x])
        matrix = np.column_stack([covariates, x, (mediators - origins) / units, rows[chain.y]])
        system = replace(linear, matrix=matrix)
        if interaction:
            system = system.with_products(x, list(range(len(binary))), chain)
        columns = [*range(linear.x + 1, linear.y), system.y]
        system = replace(system, logits=tuple(np.compress([*binary, logit], columns).tolist()))
        _refuse_separation(system, chain)

        width = linear.y if logit and not any(binary) else linear.x
        distinct, profile = np.unique(matrix[:, :width], axis=0, return_inverse=True)
        profiles, observed = np.split(distinct, [linear.x], axis=1)
        effects = NaturalEffects(chain, binary, units, interaction, logit, profiles, observed)
        model = cls(system, effects, change, profile.ravel(), origins)
        if observed.size:
            variances = model.variances(system.coefficients, system.weights[None])[0]
            if (flat := variances.min(axis=1) < 1e-12 * variances.max(axis=1)).any():
                raise IdentificationError(
                    f"{chain.mediators[flat.argmax()]} does not vary at some value of {chain.x}, "
                    "so its spread cannot be carried there. Use link='identity'."
                )
        return model

    def __str__(self) -> str:
        effects = self.effects
        chain = effects.chain
        outcome = f"{chain.y} {'logit' if effects.logit else 'linear'}"
        if effects.interaction:
            outcome += f", with {chain.x}-by-mediator interaction"
        mediators = [
            f"{name} {'logit' if binary else 'linear'}"
            for name, binary in zip(chain.mediators, effects.binary, strict=True)
        ]
        return "; ".join([outcome, *mediators])

    def _parameters(self, coefficients: list[Array], weights: Array) -> Array:
        if not self.effects.observed.size:
            return np.hstack(coefficients)
        variances = self.variances(coefficients, weights)
        spreading = np.log(variances[..., 1] / variances[..., 0]) / (2 * self._halves[1])
        return np.hstack([*coefficients, spreading])

    @cached_property
    def _halves(self) -> tuple[Array, float]:
        """1 for the rows above x's mean and 0 for the others; and how far apart their x is."""
        x = self.system.matrix[:, self.system.x]
        above = x > x.mean()
        return above.astype(np.intp), x[above].mean() - x[~above].mean()

    def _residuals(self, coefficients: list[Array]) -> Array:
        """Of linear mediators: by replicate, mediator and row."""
        matrix, width = self.system.matrix, self.system.x + 1
        fitted = np.stack(coefficients[:-1], axis=1) @ matrix[:, :width].T
        return np.asarray(matrix[:, width : width + self.system.mediators].T - fitted)

    def variances(self, coefficients: list[Array], weights: Array) -> Array:
        """Of those residuals: by replicate, mediator and half."""
        halves = np.eye(2)[self._halves[0]]
        sums = (self._residuals(coefficients) ** 2 * weights[:, None]) @ halves
        return np.asarray(sums / (weights @ halves)[:, None])

    def _on_spreading(self, influence: Array, leave_out: bool) -> Array:
        """A row acts through its own residual, and its ``influence`` on the coefficients."""
        system = self.system
        half, distance = self._halves
        (residuals,) = self._residuals(system.coefficients)
        variances = self.variances(system.coefficients, system.weights[None])[0][:, half]
        signs = (2 * half - 1) / distance
        own = (residuals**2 / variances - 1) / 2 * system.in_mean(half, leave_out=leave_out)
        shares = system.weights / np.bincount(half, system.weights)[half]
        slopes = (signs * shares * residuals / variances) @ system.matrix[:, : system.x + 1]
        by_mediator = influence[: slopes.size].reshape(*slopes.shape, -1)
        return np.asarray(signs * own - np.einsum("kc,kci->ki", slopes, by_mediator))

    def _shares(self, weights: Array) -> Array:
        return np.asarray(by_cluster(weights, self.profile) / weights.sum(axis=1, keepdims=True))

    def __call__(self, counts: Array) -> Array:
        """Every term, with the models fitted again under each row of ``counts``."""
        weights = counts * self.system.weights
        parameters = self._parameters(self.system.refit(weights), weights)
        return as_matrix(with_proportion(self.effects.averages(parameters, self._shares(weights))))

    def infer(self, cov_type: str, rows: Rows) -> tuple[Estimates, StepSlopes]:
        """An effect varies with the parameters, and with the covariates it is averaged over."""
        system = self.system
        weights = system.weights
        leave_out = cov_type == "HC3"
        in_mean = system.in_mean(np.zeros(len(rows), int), leave_out=leave_out)
        influence = system.influence(0, leave_out=leave_out)
        if self.effects.observed.size:
            influence = np.vstack([influence, self._on_spreading(influence, leave_out)])
        (fitted,) = self._parameters(system.coefficients, weights[None])
        keys = [str(position) for position in range(len(fitted))]
        parameters = Estimates.of_rows(keys, fitted, influence, rows.keys, np.inf)
        slopes = parameters.without_rows().derive(self._slopes)
        df = system.df(linearise(self._slopes, keys, fitted)[2], 0, leave_out=leave_out)
        steps = StepSlopes(self._step_labels(), replace(slopes, df=df))

        shares = self._shares(weights[None])

        def averaged(named: Mapping[str, Array]) -> dict[str, Array]:
            return self.effects.averages(as_matrix(named), shares)

        names, values, jacobian = linearise(averaged, keys, fitted)
        (by_profile,) = as_matrix(self.effects.by_profile(fitted[None]))
        by_row = jacobian @ influence + (by_profile[:, self.profile] - values[:, None]) * in_mean
        effects = Estimates.of_rows(names, values, by_row, rows.keys, np.inf)
        effects = replace(effects, df=system.df(jacobian, 0, leave_out=leave_out))
        terms = effects.derive(with_proportion, jackknife=rows.clusters is not None)
        careful = leave_out or rows.clusters is not None
        return curved(terms, parameters, averaged) if careful else terms, steps

    def _slopes(self, named: Mapping[str, Array]) -> dict[str, Array]:
        """The coefficients of x, the mediators and their products, in the variables' own units."""
        effects, change = self.effects, self.change
        parameters = effects.unpack(as_matrix(named))
        span = change.end - change.start
        products = parameters.products / (effects.units * span)
        slopes = [coefficients[:, -1] / span for coefficients in parameters.mediators]
        slopes.append(parameters.outcome[:, -1] / span - products @ self.origins)
        slopes.extend((parameters.slopes / effects.units - products * change.start).T)
        if effects.interaction:
            slopes.extend(products.T)
        return {str(position): slope for position, slope in enumerate(slopes)}

    def _step_labels(self) -> pd.DataFrame:
        effects = self.effects
        chain = effects.chain
        terms = [chain.x, *chain.mediators]
        if effects.interaction:
            terms += [f"{chain.x}:{name}" for name in chain.mediators]
        labels = [
            (chain.x, 2, name, "logit" if binary else "linear")
            for name, binary in zip(chain.mediators, effects.binary, strict=True)
        ]
        labels += [(term, 3, chain.y, "logit" if effects.logit else "linear") for term in terms]
        return pd.DataFrame(labels, columns=["term", "step", "outcome", "model"])


def _check_logit(rows: Rows, chain: Chain, binary: tuple[bool, ...]) -> None:
    if not is_binary(rows[chain.y]):
        raise DataError(
            f"link='logit' needs an outcome of 0 and 1, but {chain.y!r} has the values "
            f"{listing(np.unique(rows[chain.y]))}. Recode it, or use link='identity'."
        )
    if len(binary) > 1 and any(binary):
        raise IdentificationError(
            f"With link='logit', the binary mediator {chain.mediators[binary.index(True)]!r} "
            "must be the only one: the effects would depend on how the mediators go together, "
            "which is not modelled. Use link='identity', which takes any mediators."
        )


def _refuse_separation(system: System, chain: Chain) -> None:
    names = (*chain.mediators, chain.y)
    for name, coefficients, kept in zip(names, system.coefficients, system.determined, strict=True):
        if np.isfinite(coefficients).all() and kept[system.x :].all():
            continue
        causes, remedy = chain.x, "Remove a covariate that decides it, or use the linear equations."
        if name == chain.y:
            causes, remedy = f"{chain.x} or a mediator", "Use link='identity'."
        raise IdentificationError(
            f"Perfect separation: the logit of {name} has no finite slope for {causes}, because "
            f"{name} can be predicted without error in some or all rows. {remedy}"
        )
