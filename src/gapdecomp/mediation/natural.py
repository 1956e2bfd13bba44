"""Natural effects, as functions of the models' parameters (Imai, Keele and Tingley 2010).

Here x is 0 at the first of the two values compared, and 1 at the second. Parameters have one row
per replicate, and are complex when derivatives are taken.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, warning
from gapdecomp.errors import DataError, GapDecompError, OverlapWarning, quoted
from gapdecomp.inference.moments import as_matrix
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows
from gapdecomp.mediation.system import Chain

_LARGEST_EXPONENT = 300
_CACHED_CELLS = 2**15


class Parameters(NamedTuple):
    """``outcome`` has the covariates' coefficients and then x's, as each of ``mediators`` has."""

    mediators: list[Array]
    outcome: Array
    slopes: Array
    products: Array
    spreading: Array  # the slope on x of the log of each mediator's residual spread


def _exp(values: Array) -> Array:
    excess = values.real - np.clip(values.real, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    return np.asarray(np.exp(values - excess))


def _expit(values: Array) -> Array:
    return np.asarray(1 / (1 + _exp(-values)))


@dataclass(frozen=True, eq=False)
class NaturalEffects:
    """The effects for each distinct row of covariates (a profile), and their averages.

    A binary mediator is coded 0 and 1, and its two values are ``units`` apart. Under a logit the
    effects depend on continuous mediators' whole distribution. A profile then also has an
    ``observed`` x and mediators, whose residuals it takes, rescaled, to any other x.
    """

    chain: Chain
    binary: tuple[bool, ...]
    units: Array
    interaction: bool
    logit: bool
    profiles: Array
    observed: Array

    def unpack(self, vectors: Array) -> Parameters:
        """From each mediator's coefficients, then y's, then any ``spreading``."""
        count = len(self.binary)
        widths = [self.profiles.shape[1] + 1] * (count + 1)
        widths += [count, count if self.interaction else 0]
        *mediators, outcome, slopes, products, spreading = np.split(vectors, np.cumsum(widths), 1)
        if not self.interaction:
            products = np.zeros_like(slopes)
        return Parameters(mediators, outcome, slopes, products, spreading)

    def averages(self, vectors: Array, shares: Array) -> dict[str, Array]:
        """The effects, where each replicate gives the profiles its row of ``shares``."""
        shares = np.broadcast_to(shares, (len(vectors), len(self.profiles)))
        step = max(1, _CACHED_CELLS // len(self.profiles))
        parts = []
        for start in range(0, len(vectors), step):
            effects = self.by_profile(vectors[start : start + step])
            parts.append(np.einsum("rep,rp->re", as_matrix(effects), shares[start : start + step]))
        return dict(zip(effects, np.vstack(parts).T, strict=True))

    def by_profile(self, vectors: Array) -> dict[str, Array]:
        """Each effect, with one row per replicate and one column per profile."""
        parameters = self.unpack(vectors)
        before = self._mediators(parameters, 0)
        after = self._mediators(parameters, 1)
        changes = after - before
        out = dict(zip(self.chain.each("a"), changes * self.units[:, None, None], strict=True))
        if len(self.binary) > 1 and not self.logit:
            midway = parameters.slopes + parameters.products / 2
            out |= dict(
                zip(self.chain.each("indirect"), changes * midway.T[..., None], strict=True)
            )
        if self.observed.size:
            own_x = self.observed[:, 0]
            residuals = self.observed.T[1:, None] - before - changes * own_x
            spreading = parameters.spreading.T[..., None]
            residuals = residuals * _exp(-spreading * own_x)
            before, after = before + residuals, after + residuals * _exp(spreading)
        neither = self._outcome(parameters, 0, before)
        only_x = self._outcome(parameters, 1, before)
        only_mediators = self._outcome(parameters, 0, after)
        both = self._outcome(parameters, 1, after)
        out["direct_pure"] = only_x - neither
        out["direct_total"] = both - only_mediators
        out["indirect_pure"] = only_mediators - neither
        out["indirect_total"] = both - only_x
        out["direct"] = (out["direct_pure"] + out["direct_total"]) / 2
        out["indirect"] = (out["indirect_pure"] + out["indirect_total"]) / 2
        out["total"] = both - neither
        return out

    def _linear(self, coefficients: Array, x: int) -> Array:
        return np.asarray(coefficients[:, :-1] @ self.profiles.T + x * coefficients[:, -1:])

    def _mediators(self, parameters: Parameters, x: int) -> Array:
        """The mediators' means, by mediator, replicate and profile."""
        means = []
        for coefficients, binary in zip(parameters.mediators, self.binary, strict=True):
            linear = self._linear(coefficients, x)
            means.append(_expit(linear) if binary else linear)
        return np.array(means)

    def _outcome(self, parameters: Parameters, x: int, mediators: Array) -> Array:
        """The mean of y at this x, when the mediators have these values, or these chances."""
        rest = self._linear(parameters.outcome, x)
        slopes = parameters.slopes + x * parameters.products
        if self.logit and any(self.binary):
            (chance,) = mediators
            return np.asarray(chance * _expit(rest + slopes) + (1 - chance) * _expit(rest))
        centre = rest + np.einsum("rk,krp->rp", slopes, mediators)
        return _expit(centre) if self.logit else np.asarray(centre)


@dataclass(frozen=True)
class Change:
    """The two values of x that are compared, and what a reader calls them."""

    start: float
    end: float
    labels: tuple[str, str]
    how: str = ""

    @classmethod
    def of(cls, rows: Rows, x: str, x_values: Any) -> Change:
        """The two values that x has; else ``x_values``; else one unit around its mean."""
        values = rows[x]
        low = values.min()
        high = values.max()
        if len(np.unique(values)) == 2:
            if x_values is not None:
                raise GapDecompError(
                    f"x_values is for an x with more than two values, and {x!r} has two here. "
                    "Choose their order with focal and reference."
                )
            shown = rows.column(x).iloc[[values.argmin(), values.argmax()]]
            return cls(low, high, (_label(shown.iloc[0]), _label(shown.iloc[1])))

        if x_values is not None:
            start, end = _pair(x_values)
            return cls(start, end, (_label(start), _label(end)))
        mean = np.average(values, weights=rows.weights)
        start, end = mean - 0.5, mean + 0.5
        if start < low or end > high:
            raise DataError(
                f"{x} runs only from {low:g} to {high:g}, so one unit around its mean lies outside "
                "the data. Name the two values to compare with x_values."
            )
        labels = (_label(round(start, 3)), _label(round(end, 3)))
        return cls(start, end, labels, " (one unit around its mean; set x_values to choose)")

    def extrapolation(self, rows: Rows, x: str) -> Iterator[Diagnostic]:
        low, high = rows[x].min(), rows[x].max()
        if min(self.start, self.end) < low or max(self.start, self.end) > high:
            wording = (
                "{x} runs only from {low:g} to {high:g}, so comparing {start:g} with {end:g} "
                "extrapolates."
            )
            values = {"x": x, "low": low, "high": high, "start": self.start, "end": self.end}
            yield warning(OverlapWarning, "extrapolation", wording, **values)

    def coded(self, values: Array) -> Array:
        """0 at the start and 1 at the end."""
        return np.asarray((values - self.start) / (self.end - self.start))

    def __str__(self) -> str:
        return f"from {self.labels[0]} to {self.labels[1]}"


def _label(value: Any) -> str:
    return (
        f"{value:.10g}" if isinstance(value, Real) and not isinstance(value, bool) else str(value)
    )


def _pair(x_values: Any) -> tuple[float, float]:
    if isinstance(x_values, np.ndarray | pd.Series):
        x_values = x_values.tolist()
    if not (isinstance(x_values, tuple | list) and len(x_values) == 2):
        raise GapDecompError(f"x_values must be two numbers, from and to, not {quoted(x_values)}.")
    start, end = (arguments.number(value, "Each of x_values") for value in x_values)
    if start == end:
        raise GapDecompError(f"x_values are both {start:g}; name two different values.")
    return start, end
