"""The models behind natural effects, fitted to prepared rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster
from gapdecomp.inference.linear import independent
from gapdecomp.inference.moments import as_matrix, by_name, linearise
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.change import Change
from gapdecomp.mediation.fit import Chain, with_draws, without_empty_proportion
from gapdecomp.mediation.natural import WIDEST, NaturalEffects, normal_nodes
from gapdecomp.mediation.submodel import Submodel
from gapdecomp.mediation.system import PROPORTION, System


@dataclass(frozen=True, eq=False)
class NaturalModels:
    """The mediators' models and y's. ``profile`` is each row's place among the profiles."""

    mediators: list[Submodel]
    outcome: Submodel
    effects: NaturalEffects
    profile: Array

    @classmethod
    def of(
        cls,
        rows: Rows,
        chain: Chain,
        system: System,
        change: Change,
        *,
        interaction: bool,
        logit: bool,
    ) -> NaturalModels:
        binary = tuple(len(np.unique(rows[name])) == 2 for name in chain.mediators)
        if logit:
            _check_logit(rows, chain, binary)
        weights = rows.weights_or_ones
        covariates = system.matrix[:, : system.x]
        x = change.coded(rows[chain.x])
        causes = np.column_stack([covariates, x])

        mediators = []
        for name, is_pair in zip(chain.mediators, binary, strict=True):
            values = rows[name]
            coded = 1.0 * (values > values.min()) if is_pair else values - values.mean()
            mediators.append(Submodel.fit(causes, coded, system.x, weights, logistic=is_pair))
            if is_pair:
                remedy = "Remove a covariate that decides it, or use the linear equations."
                mediators[-1].require_paths(name, chain.x, remedy)

        matrix = np.column_stack([causes, *(model.response for model in mediators)])
        if interaction:
            matrix = _with_products(matrix, system, chain)
        outcome = Submodel.fit(matrix, rows[chain.y], system.x, weights, logistic=logit)
        if logit:
            outcome.require_paths(chain.y, f"{chain.x} or a mediator", "Use link='identity'.")

        profiles, profile = np.unique(covariates, axis=0, return_inverse=True)
        units = np.where(binary, [np.ptp(rows[name]) for name in chain.mediators], 1.0)
        effects = NaturalEffects(chain.mediators, binary, units, interaction, logit, profiles)
        models = cls(mediators, outcome, effects, profile.ravel())
        return models.with_nodes(chain) if models.integrated else models

    @property
    def integrated(self) -> bool:
        """Whether the effects depend on the mediators' spread, and not only on their means."""
        return self.effects.logit and not any(self.effects.binary)

    def describe(self, chain: Chain) -> str:
        """The summary's words on the models."""
        outcome = f"{chain.y} {'logit' if self.effects.logit else 'linear'}"
        if self.effects.interaction:
            outcome += f", with {chain.x}-by-mediator interaction"
        continuous = "linear and normal" if self.integrated else "linear"
        mediators = [
            f"{name} {'logit' if binary else continuous}"
            for name, binary in zip(chain.mediators, self.effects.binary, strict=True)
        ]
        return "; ".join([outcome, *mediators])

    def with_nodes(self, chain: Chain) -> NaturalModels:
        """The quadrature is set once, so that every replicate has the same."""
        parameters = self.effects.unpack(self.fitted())
        spread = max(parameters.spread(x)[0] for x in (0, 1))
        if spread > WIDEST:
            raise IdentificationError(
                f"Near separation: {chain.y} is all but a threshold on {listing(chain.mediators)}"
                ", which a logit cannot describe. Use link='identity'."
            )
        return replace(self, effects=replace(self.effects, nodes=normal_nodes(spread)))

    def fitted(self) -> Array:
        """The sample's parameters, as one replicate."""
        coefficients = [model.coefficients[None] for model in (*self.mediators, self.outcome)]
        return self._parameters(coefficients, self.outcome.weights[None])

    def _parameters(self, coefficients: list[Array], weights: Array) -> Array:
        if not self.integrated:
            return np.hstack(coefficients)
        residuals = self._residuals(coefficients)
        shares = weights / weights.sum(axis=1, keepdims=True)
        covariance = (residuals * shares[:, None]) @ residuals.transpose(0, 2, 1)
        return np.hstack([*coefficients, covariance.reshape(len(weights), -1)])

    def _residuals(self, coefficients: list[Array]) -> Array:
        """By replicate, mediator and row; enlarged for the degrees of freedom used."""
        count, width = self.mediators[0].design.matrix.shape
        residuals = [model.residuals(coefficients[k]) for k, model in enumerate(self.mediators)]
        return np.asarray(np.stack(residuals, axis=1) * np.sqrt(count / (count - width)))

    def shares(self, weights: Array) -> Array:
        return np.asarray(by_cluster(weights, self.profile) / weights.sum(axis=1, keepdims=True))

    def covariance_deviations(self) -> Array:
        """Each row's products of residuals, less their means."""
        (residuals,) = self._residuals([model.coefficients[None] for model in self.mediators])
        products = (residuals[:, None] * residuals).reshape(-1, len(self.profile))
        return np.asarray(products - np.average(products, 1, self.outcome.weights)[:, None])

    def __call__(self, counts: Array) -> Array:
        """Every term, with the models fitted again under each row of ``counts``."""
        weights = counts * self.outcome.weights
        coefficients = [model.refit(weights) for model in (*self.mediators, self.outcome)]
        parameters = self._parameters(coefficients, weights)
        return as_matrix(_with_proportion(self.effects.averages(parameters, self.shares(weights))))


@dataclass(frozen=True, eq=False)
class NaturalFit:
    """The effects with analytic errors, and the parameters that they come from."""

    rows: Rows
    chain: Chain
    system: System
    models: NaturalModels
    parameters: Estimates
    terms: Estimates

    @classmethod
    def of(
        cls, rows: Rows, chain: Chain, system: System, models: NaturalModels, cov_type: str
    ) -> NaturalFit:
        """An effect varies with the parameters, and with the covariates it is averaged over."""
        clustering = system.clustering
        weights = models.outcome.weights
        leave_out = cov_type == "HC3" and system.clusters is None
        factor, df = clustering.correction(rows.weights)
        if leave_out:
            df = float(len(rows) - models.outcome.design.size)
        in_mean = weights / weights.sum() * clustering.in_means(np.zeros(len(rows)), weights)

        every = (*models.mediators, models.outcome)
        parts = [model.influence(clustering, leave_out=leave_out) for model in every]
        if models.integrated:
            parts.append(models.covariance_deviations() * in_mean)
        influence = np.vstack(parts)
        (fitted,) = models.fitted()
        keys = [str(position) for position in range(len(fitted))]
        parameters = Estimates.of_rows(keys, fitted, influence, rows.keys, (factor, df))

        shares = models.shares(weights[None])
        names, values, jacobian = linearise(
            lambda named: models.effects.averages(as_matrix(named), shares), keys, fitted
        )
        (by_profile,) = as_matrix(models.effects.by_profile(fitted[None]))
        by_row = jacobian @ influence + (by_profile[:, models.profile] - values[:, None]) * in_mean
        effects = Estimates.of_rows(names, values, by_row, rows.keys, (factor, df))
        terms = effects.derive(_with_proportion, jackknife=system.cluster_jackknife)
        return cls(rows, chain, system, models, parameters.without_rows(), terms)

    def analytic(self) -> Estimates:
        return without_empty_proportion(self.terms, self.rows[self.chain.y].std())

    def bootstrapped(self, bootstrap: Bootstrap, remarks: Remarks) -> Estimates:
        names = self.terms.names
        draws, failed = bootstrap.run(
            self.models,
            Resampler(len(self.rows), self.system.clusters),
            required=[name != PROPORTION for name in names],
            cause=f"{self.chain.x} or a mediator did not vary enough, or separated a logit",
        )
        remarks.extend(failed)
        widen = self.system.cluster_jackknife
        named = by_name(names, draws)
        return with_draws(self.analytic(), named, bootstrap.interval, remarks, widen=widen)


def _with_proportion(effects: Mapping[str, Array]) -> dict[str, Array]:
    return {**effects, PROPORTION: effects["indirect"] / effects["total"]}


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


def _with_products(matrix: Array, system: System, chain: Chain) -> Array:
    full = np.hstack([matrix, matrix[:, [system.x]] * matrix[:, system.x + 1 :]])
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
