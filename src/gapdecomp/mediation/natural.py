"""Both versions of each natural effect, from linear or logistic models (Imai, Keele and Tingley).

Here x is 0 at the first of the two values compared, and 1 at the second. Parameters have one row
per replicate, and are complex when derivatives are taken.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import DataError, IdentificationError, OverlapWarning, listing, quoted
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import as_matrix, by_cluster, by_name, linearise
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.linear import numbered, with_proportion
from gapdecomp.mediation.system import Chain, System

_LARGEST_EXPONENT = 300
_CACHED_CELLS = 2**15


class Change(NamedTuple):
    """The two values of x that are compared, and what a reader calls them."""

    start: float
    end: float
    labels: list[str]
    how: str = ""

    @classmethod
    def of(cls, rows: Rows, x: str, x_values: Any) -> tuple[Self, Diagnostics]:
        """The two values that x has; else ``x_values``; else one unit around its mean."""
        values = rows[x]
        low, high = values.min(), values.max()
        if len(np.unique(values)) == 2:
            why = f"an x of two values, as {x!r} has two here. Order them with focal and reference"
            arguments.refuse({"x_values": x_values is not None}, why)
            ends = rows.column(x).iloc[[values.argmin(), values.argmax()]]
            labels = [f"{value:.10g}" if isinstance(value, float) else str(value) for value in ends]
            return cls(low, high, labels), ()
        runs = "{x} runs only from {low:g} to {high:g}, so "
        span = {"x": x, "low": low, "high": high}
        if x_values is None:
            start, end = np.average(values, weights=rows.weights) + np.array([-0.5, 0.5])
            if start < low or end > high:
                remedy = "one unit around its mean lies outside the data. Name two with x_values."
                raise DataError(runs.format(**span) + remedy)
            labels = [f"{round(value, 3):.10g}" for value in (start, end)]
            return cls(start, end, labels, " (one unit around its mean; or set x_values)"), ()
        if np.array(x_values, dtype=object).shape != (2,):
            raise DataError(f"x_values must be two numbers, from and to, not {quoted(x_values)}.")
        start, end = (arguments.number(value, "Each of x_values") for value in x_values)
        if start == end:
            raise DataError(f"x_values are both {start:g}; name two different values.")
        change = cls(start, end, [f"{start:.10g}", f"{end:.10g}"])
        wording = runs + "comparing {start:g} with {end:g} extrapolates."
        beyond = warning(OverlapWarning, "extrapolation", wording, **span, start=start, end=end)
        return change, (beyond,) if min(start, end) < low or max(start, end) > high else ()


@dataclass(frozen=True, eq=False)
class NaturalModel:
    """Effects are found for each distinct row of covariates (a profile), and then averaged.

    The system has each mediator less its ``origins``, in its ``units``: a ``binary`` one is 0 or 1.
    Under a logit the effects depend on continuous mediators' whole distribution. A profile then
    also has its observed x and mediators, whose residuals it carries, rescaled, to any other x.
    """

    chain: Chain
    system: System
    change: Change
    binary: tuple[bool, ...]
    origins: Array
    units: Array
    interaction: bool
    logit: bool

    @classmethod
    def of(
        cls, rows: Rows, chain: Chain, system: System, change: Change, interact: bool, logit: bool
    ) -> Self:
        mediators = np.column_stack([rows[name] for name in chain.mediators])
        binary = tuple(len(np.unique(values)) == 2 for values in mediators.T)
        if logit:
            _check_logit(rows, chain, binary)
        origins = np.where(binary, mediators.min(axis=0), mediators.mean(axis=0))
        units = np.where(binary, np.ptp(mediators, axis=0), 1.0)
        x = (rows[chain.x] - change.start) / (change.end - change.start)
        coded = [system.matrix[:, : system.x], x, (mediators - origins) / units, rows[chain.y]]
        system = replace(system, matrix=np.column_stack(coded))
        if interact:
            system = system.with_interaction(chain, x[:, None], range(len(binary)))
        logits = np.compress([*binary, logit], [column for column, _ in system.equations])
        system = replace(system, logits=tuple(logits.tolist()))
        _refuse_separation(system, chain)
        return cls(chain, system, change, binary, origins, units, interact, logit)

    @property
    def facts(self) -> dict[str, str]:
        x, (start, end) = self.chain.x, self.change.labels
        steps = self.step_labels.drop_duplicates("outcome")
        models = ", ".join(steps["outcome"] + " " + steps["model"])
        models += f", with {x}-by-mediator interaction" * self.interaction
        return {"Compared": f"{x} from {start} to {end}{self.change.how}", "Models": models}

    @property
    def _carries_residuals(self) -> bool:
        return self.logit and not any(self.binary)

    @cached_property
    def _profiles(self) -> tuple[Array, Array]:
        """The profiles, and each row's place among them."""
        width = self.system.x + self._carries_residuals * (1 + len(self.binary))
        profiles, places = np.unique(self.system.matrix[:, :width], axis=0, return_inverse=True)
        return profiles, places.ravel()

    def _parameters(self, weights: Array) -> Array:
        """Each equation's coefficients, then any slopes on x of the mediators' log spreads."""
        coefficients = self.system.coefficients(weights)
        if self._carries_residuals:
            _, variances = self._residuals(coefficients, weights)
            coefficients.append(np.log(variances[..., 1] / variances[..., 0]) / 2 / self._halves[1])
        return np.hstack(coefficients)

    def _unpack(self, parameters: Array) -> list[Array]:
        """The mediators' equations; y's up to x, on the mediators and on products; the spreads'."""
        count, width = len(self.binary), self.system.x + 1
        sizes = [count * width, width, count, count * self.interaction]
        of_mediators, of_y, slopes, products, spreading = np.split(parameters, np.cumsum(sizes), 1)
        products = products if self.interaction else np.zeros_like(slopes)
        return [np.array(np.split(of_mediators, count, 1)), of_y, slopes, products, spreading]

    def _by_profile(self, parameters: Array) -> dict[str, Array]:
        """Each effect, with one row per replicate and one column per profile."""
        of_mediators, of_y, slopes, products, spreading = self._unpack(parameters)
        covariates, observed = np.split(self._profiles[0].T, [self.system.x])

        def mediators(x: int) -> Array:
            """Their means, by mediator, replicate and profile."""
            means = of_mediators[..., :-1] @ covariates + x * of_mediators[..., -1:]
            means[list(self.binary)] = _expit(means[list(self.binary)])
            return np.asarray(means)

        def outcome(x: int, values: Array) -> Array:
            """The mean of y at this x, when the mediators have these values or probabilities."""
            rest, own = of_y[:, :-1] @ covariates + x * of_y[:, -1:], slopes + x * products
            if self.logit and any(self.binary):
                return np.asarray(values[0] * _expit(rest + own) + (1 - values[0]) * _expit(rest))
            linear = rest + np.einsum("rk,krp->rp", own, values)
            return _expit(linear) if self.logit else np.asarray(linear)

        before, after = mediators(0), mediators(1)
        changes = after - before
        out = dict(zip(self.chain.each("a"), changes * self.units[:, None, None], strict=True))
        if len(self.binary) > 1 and not self.logit:
            through = changes * (slopes + products / 2).T[..., None]
            out |= dict(zip(self.chain.each("indirect"), through, strict=True))
        if self._carries_residuals:
            own_x, growth = observed[0], spreading.T[..., None]
            residuals = (observed[1:, None] - before - changes * own_x) * _exp(-growth * own_x)
            before, after = before + residuals, after + residuals * _exp(growth)
        neither, only_x = outcome(0, before), outcome(1, before)
        only_mediators, both = outcome(0, after), outcome(1, after)
        out["direct_pure"] = only_x - neither
        out["direct_total"] = both - only_mediators
        out["indirect_pure"] = only_mediators - neither
        out["indirect_total"] = both - only_x
        out["direct"] = (out["direct_pure"] + out["direct_total"]) / 2
        out["indirect"] = (out["indirect_pure"] + out["indirect_total"]) / 2
        out["total"] = both - neither
        return out

    def _effects(self, parameters: Array, weights: Array) -> dict[str, Array]:
        """Averaged with each replicate's ``weights``, a few replicates at a time."""
        shares = by_cluster(weights, self._profiles[1]) / weights.sum(axis=1, keepdims=True)
        shares = np.broadcast_to(shares, (len(parameters), shares.shape[1]))
        step = max(1, _CACHED_CELLS // shares.shape[1])
        parts = []
        for start in range(0, len(parameters), step):
            effects = self._by_profile(parameters[start : start + step])
            parts.append(np.einsum("rep,rp->re", as_matrix(effects), shares[start : start + step]))
        return with_proportion(by_name(list(effects), np.vstack(parts)))

    def __call__(self, counts: Array) -> Array:
        """Every term, with the models fitted again under each row of ``counts``."""
        weights = counts * self.system.weights
        return as_matrix(self._effects(self._parameters(weights), weights))

    def terms_and_slopes(self, keys: RowKeys) -> tuple[Estimates, Estimates]:
        """An effect varies with the parameters, and with the covariates it is averaged over."""
        system, weights = self.system, self.system.weights[None]
        influence = system.influence(0)
        if self._carries_residuals:
            influence = np.vstack([influence, self._on_spreading(influence)])
        (fitted,) = self._parameters(weights)
        parameters = numbered(fitted, influence, keys)

        def define(named: Mapping[str, Array]) -> dict[str, Array]:
            return self._effects(as_matrix(named), weights)

        by_profile = self._by_profile(fitted[None])
        _, values, jacobian = linearise(define, parameters.names, fitted)
        deviations = as_matrix(by_profile)[0][:, self._profiles[1]] - values[:-1, None]
        by_row = jacobian[:-1] @ influence + deviations * system.in_mean()
        effects = Estimates.of_rows(list(by_profile), values[:-1], by_row, keys, np.inf)
        terms = effects.derive(with_proportion, jackknife=system.clusters is not None)
        slopes = parameters.without_rows().derive(self._slopes)
        slopes = system.corrected(slopes, parameters, self._slopes, 0)
        return system.corrected(terms, parameters, define, 0), slopes

    @cached_property
    def _halves(self) -> tuple[Array, float]:
        """1 for the rows above x's mean and 0 for the others; and how far apart their x is."""
        x = self.system.matrix[:, self.system.x]
        above = x > x.mean()
        return above.astype(np.intp), x[above].mean() - x[~above].mean()

    def _residuals(self, coefficients: list[Array], weights: Array) -> tuple[Array, Array]:
        """By replicate and mediator: each row's residual, and their variance in each half."""
        causes, mediators = np.split(self.system.matrix.T, [self.system.x + 1])
        residuals = mediators[: len(self.binary)] - np.stack(coefficients[:-1], axis=1) @ causes
        halves = np.eye(2)[self._halves[0]]
        return residuals, (residuals**2 * weights[:, None]) @ halves / (weights @ halves)[:, None]

    def _on_spreading(self, influence: Array) -> Array:
        """A row acts through its own residual, and its ``influence`` on the coefficients."""
        system, weights = self.system, self.system.weights
        half, distance = self._halves
        found = self._residuals(system.coefficients(weights[None]), weights[None])
        (residuals,), (variances,) = found
        if (flat := variances.min(axis=1) < 1e-12 * variances.max(axis=1)).any():
            raise IdentificationError(
                f"{self.chain.mediators[flat.argmax()]} does not vary at some value of "
                f"{self.chain.x}, so its spread cannot be carried there. Use link='identity'."
            )
        signs, scaled = (2 * half - 1) / distance, residuals / variances[:, half]
        own = (residuals * scaled - 1) / 2 * system.in_mean(half)
        shares = weights / np.bincount(half, weights)[half]
        slopes = (signs * shares * scaled) @ system.matrix[:, : system.x + 1]
        by_mediator = influence[: slopes.size].reshape(*slopes.shape, -1)
        return np.asarray(signs * own - np.einsum("kc,kci->ki", slopes, by_mediator))

    def _slopes(self, named: Mapping[str, Array]) -> dict[str, Array]:
        """The coefficients in the order of ``step_labels``, in the variables' own units."""
        of_mediators, of_y, slopes, products, _ = self._unpack(as_matrix(named))
        start, end, *_ = self.change
        products = products / (self.units * (end - start))
        own = [*of_mediators[..., -1] / (end - start)]
        own += [of_y[:, -1] / (end - start) - products @ self.origins]
        own += [*(slopes / self.units - products * start).T]
        own += [*products.T] * self.interaction
        return {str(position): slope for position, slope in enumerate(own)}

    @property
    def step_labels(self) -> pd.DataFrame:
        x, mediators, y = self.chain
        terms = [x, *mediators, *(f"{x}:{name}" for name in mediators if self.interaction)]
        labels = [(x, 2, name, logit) for name, logit in zip(mediators, self.binary, strict=True)]
        labels += [(term, 3, y, self.logit) for term in terms]
        table = pd.DataFrame(labels, columns=["term", "step", "outcome", "model"])
        return table.assign(model=np.where(table["model"], "logit", "linear"))


def _exp(values: Array) -> Array:
    excess = values.real - np.clip(values.real, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return np.asarray(np.exp(values - excess))


def _expit(values: Array) -> Array:
    return np.asarray(1 / (1 + _exp(-values)))


def _check_logit(rows: Rows, chain: Chain, binary: tuple[bool, ...]) -> None:
    if not coding.is_binary(rows[chain.y]):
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
    fitted = system.coefficients(system.weights[None])
    for name, coefficients in zip((*chain.mediators, chain.y), fitted, strict=True):
        if np.isfinite(coefficients).all():
            continue
        causes, remedy = chain.x, "Remove a covariate that decides it, or use the linear equations."
        if name == chain.y:
            causes, remedy = f"{chain.x} or a mediator", "Use link='identity'."
        raise IdentificationError(
            f"Perfect separation: the logit of {name} has no finite slope for {causes}, because "
            f"{name} can be predicted without error in some or all rows. {remedy}"
        )
