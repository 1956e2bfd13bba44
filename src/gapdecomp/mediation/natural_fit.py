"""The models behind natural effects, fitted to prepared rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster
from gapdecomp.inference.linear import independent
from gapdecomp.inference.moments import as_matrix, linearise
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.linear import StepSlopes, with_proportion
from gapdecomp.mediation.natural import WIDEST, Change, NaturalEffects, normal_nodes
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
        causes = np.column_stack([covariates, x, (mediators - origins) / units])
        if interaction:
            causes = _with_products(causes, linear.x, chain)
        columns = [*range(linear.x + 1, linear.y), causes.shape[1]]
        logits = tuple(np.compress([*binary, logit], columns).tolist())
        system = replace(linear, matrix=np.column_stack([causes, rows[chain.y]]), logits=logits)
        _refuse_separation(system, chain)

        profiles, profile = np.unique(covariates, axis=0, return_inverse=True)
        effects = NaturalEffects(chain, binary, units, interaction, logit, profiles)
        model = cls(system, effects, change, profile.ravel(), origins)
        if not effects.integrated:
            return model
        spread = max(effects.unpack(model.fitted).spread(at)[0] for at in (0, 1))
        if spread > WIDEST:
            raise IdentificationError(
                f"Near separation: {chain.y} is all but a threshold on {listing(chain.mediators)}"
                ", which a logit cannot describe. Use link='identity'."
            )
        # The quadrature is set once, so that every replicate has the same.
        return replace(model, effects=replace(effects, nodes=normal_nodes(spread)))

    def __str__(self) -> str:
        effects = self.effects
        chain = effects.chain
        outcome = f"{chain.y} {'logit' if effects.logit else 'linear'}"
        if effects.interaction:
            outcome += f", with {chain.x}-by-mediator interaction"
        continuous = "linear and normal" if effects.integrated else "linear"
        mediators = [
            f"{name} {'logit' if binary else continuous}"
            for name, binary in zip(chain.mediators, effects.binary, strict=True)
        ]
        return "; ".join([outcome, *mediators])

    @property
    def fitted(self) -> Array:
        """The sample's parameters, as one replicate."""
        return self._parameters(self.system.coefficients, self.system.weights[None])

    def _parameters(self, coefficients: list[Array], weights: Array) -> Array:
        if not self.effects.integrated:
            return np.hstack(coefficients)
        residuals = self.residuals(coefficients)
        shares = weights / weights.sum(axis=1, keepdims=True)
        covariance = self._unbiasing * (residuals * shares[:, None]) @ residuals.transpose(0, 2, 1)
        return np.hstack([*coefficients, covariance.reshape(len(weights), -1)])

    def residuals(self, coefficients: list[Array]) -> Array:
        """Of linear mediators: by replicate, mediator and row."""
        matrix, width = self.system.matrix, self.system.x + 1
        fitted = np.stack(coefficients[:-1], axis=1) @ matrix[:, :width].T
        return np.asarray(matrix[:, width : width + self.system.mediators].T - fitted)

    @property
    def _unbiasing(self) -> float:
        return len(self.profile) / (len(self.profile) - self.system.x - 1)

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
        df = system.df(leave_out=leave_out)
        in_mean = weights / weights.sum() * system.clustering.in_means(np.zeros(len(rows)), weights)
        influence = system.influence(0, leave_out=leave_out)
        if self.effects.integrated:
            (residuals,) = self.residuals(system.coefficients)
            squares = self._unbiasing * (residuals[:, None] * residuals).reshape(-1, len(rows))
            squares -= np.average(squares, 1, weights)[:, None]
            influence = np.vstack([influence, squares * in_mean])
        (fitted,) = self.fitted
        keys = [str(position) for position in range(len(fitted))]
        parameters = Estimates.of_rows(keys, fitted, influence, rows.keys, df)

        shares = self._shares(weights[None])
        names, values, jacobian = linearise(
            lambda named: self.effects.averages(as_matrix(named), shares), keys, fitted
        )
        (by_profile,) = as_matrix(self.effects.by_profile(fitted[None]))
        by_row = jacobian @ influence + (by_profile[:, self.profile] - values[:, None]) * in_mean
        effects = Estimates.of_rows(names, values, by_row, rows.keys, df)
        terms = effects.derive(with_proportion, jackknife=rows.clusters is not None)
        return terms, StepSlopes(
            self._step_labels(), parameters.without_rows().derive(self._slopes)
        )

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


def _with_products(matrix: Array, x: int, chain: Chain) -> Array:
    full = np.hstack([matrix, matrix[:, [x]] * matrix[:, x + 1 :]])
    if len(full) <= full.shape[1]:
        raise IdentificationError(f"{len(full)} rows are too few for {full.shape[1]} coefficients.")
    distinct = independent(full.T @ full)[matrix.shape[1] :]
    if not distinct.all():
        name = chain.mediators[int(np.argmin(distinct))]
        raise IdentificationError(
            f"The interaction of {chain.x!r} and {name!r} cannot be estimated: {name} does not "
            f"vary at some value of {chain.x}, or a covariate already holds their product."
        )
    return full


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
