"""Named estimates with their uncertainty. They can be transformed, stacked and subtracted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.inference import intervals
from gapdecomp.inference.influence import Definition, Influence, as_matrix, by_name, linearise
from gapdecomp.inference.intervals import Draws, Guard, Reach, critical_value, rare_rates, reach
from gapdecomp.inputs import arguments
from gapdecomp.inputs.ids import RowKeys

CANCELLED = 1e-7  # an error this small a share of its parts' errors is only their rounding
_BY_TERM = ("values", "df", "acceleration", "stretch", "curvature")


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Estimates with an analytic covariance or with bootstrap draws. Subtract two with ``-``.

    ``df`` is infinite for normal theory; it may also hold one value per estimate. ``influence``
    is already corrected for clusters, and ``unshared`` is any covariance that does not come from
    the rows, such as other groups' part in the mark. ``stretch`` widens an interval from draws,
    and ``curvature`` an analytic one: on its own side, by itself times the critical value squared.
    A term with one of the ``guards`` keeps to its range, and allows for few events and for rows
    without support.
    """

    names: tuple[str, ...]
    values: Array
    covariance: Array
    df: float | Array = np.inf
    draws: Array | None = None
    interval: str = "normal"
    acceleration: Array | None = None
    influence: Influence | None = None
    unshared: Array | None = None
    stretch: Array | None = None
    guards: Mapping[str, Guard] = field(default_factory=dict)
    curvature: float | Array = 0.0

    @classmethod
    def from_influence(
        cls,
        names: Sequence[str],
        values: Array,
        influence: Influence,
        df: float | Array,
        unshared: Array | None = None,
    ) -> Estimates:
        """If the groups are guessed, this is where the estimates are corrected."""
        if influence.keys.copies is not None:
            shift, influence = influence.corrected()
            values = values + shift
        covariance, df = influence.covariance(), np.minimum(df, influence.keys.most_df)
        if unshared is not None:
            covariance += unshared
        return cls(tuple(names), values, covariance, df, influence=influence, unshared=unshared)

    @classmethod
    def of_rows(
        cls, names: Sequence[str], values: Array, by_row: Array, keys: RowKeys, df: float
    ) -> Estimates:
        return cls.from_influence(names, values, Influence.of_rows(by_row, keys), df)

    @classmethod
    def stack(cls, parts: Mapping[str, Estimates]) -> Estimates:
        """Several sets of estimates as one, with terms named ``part: term``.

        Their joint covariance is analytic: rows are matched by id, and their influence values
        are summed within clusters.
        """
        influences = [part.influence for part in parts.values() if part.influence is not None]
        if len(influences) < len(parts) or not parts:
            raise GapDecompError(
                "These estimates keep no influence values, so their joint error is unknown. Those "
                "across dispersion's attributes can only be subtracted: use its stacked(). A "
                "result of release 0.1.0 must be fitted again."
            )
        names = [f"{label}: {name}" for label, part in parts.items() for name in part.names]
        values = np.concatenate([part.values for part in parts.values()])
        dfs = np.concatenate([part.dfs for part in parts.values()])
        unshared = np.block([[_shared(a, b) for b in parts.values()] for a in parts.values()])
        stacked = cls.from_influence(names, values, Influence.join(influences), dfs, unshared)
        curvature = [np.broadcast_to(part.curvature, len(part.names)) for part in parts.values()]
        guards = {f"{label}: {n}": g for label, own in parts.items() for n, g in own.guards.items()}
        return replace(stacked, curvature=np.concatenate(curvature)).guarded(guards)

    def __sub__(self, other: Estimates) -> Estimates:
        """The difference in each term that both have, with an error that allows for shared rows."""
        names = [name for name in self.names if name in other.names]
        if not names:
            raise GapDecompError("These estimates have no term in common to subtract.")
        first, second = self.select(names), other.select(names)
        ours, theirs = (own.influence and own.influence.keys.groups for own in (first, second))
        if ours and theirs and ours.name == theirs.name and ours.levels.equals(theirs.levels[::-1]):
            raise GapDecompError(
                f"These gaps in {ours.name} run in opposite directions, so their difference means "
                "nothing. Fit both with the same focal and reference."
            )
        difference = Estimates.stack({"first": first, "second": second}).derive(
            lambda both: {name: both[f"first: {name}"] - both[f"second: {name}"] for name in names}
        )
        noise = CANCELLED * np.nan_to_num(first.errors + second.errors)
        return difference.settled(noise, noise)

    def __getitem__(self, name: str) -> float:
        return float(self.values[self.names.index(name)])

    def __repr__(self) -> str:
        return repr(self.tidy())

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def dfs(self) -> Array:
        return np.broadcast_to(self.df, len(self.names))

    @property
    def unshared_covariance(self) -> Array:
        return np.zeros_like(self.covariance) if self.unshared is None else self.unshared

    def settled(self, error_noise: Array, value_noise: Array) -> Estimates:
        """Give no error to what is constant but for rounding, so that it gets no p-value."""
        exact = self.errors <= error_noise
        varying = np.outer(~exact, ~exact)
        values = np.where(exact & (np.abs(self.values) <= value_noise), 0, self.values)
        left = np.where(varying, self.covariance, 0)
        influence = self.influence and self.influence.transform(np.diag(~exact * 1.0))
        unshared = None if self.unshared is None else np.where(varying, self.unshared, 0)
        return replace(self, values=values, covariance=left, influence=influence, unshared=unshared)

    def derive(self, define: Definition[str], *, jackknife: bool = False) -> Estimates:
        """Smooth functions of these estimates: by the delta method, or draw by draw.

        ``jackknife`` says that the influence values are the changes when a cluster is left out.
        The functions are then evaluated without each cluster.
        """
        names, values, jacobian = linearise(define, self.names, self.values)
        jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
        df = self.df
        if isinstance(df, np.ndarray):
            df = np.where(jacobian != 0, df, np.inf).min(axis=1)
        covariance = jacobian @ self.covariance @ jacobian.T
        influence = self.influence and self.influence.transform(jacobian)
        unshared = None if self.unshared is None else jacobian @ self.unshared @ jacobian.T
        derived = Estimates(names, values, covariance, df, influence=influence, unshared=unshared)
        if jackknife and self.influence is not None:
            with np.errstate(all="ignore"):
                without = define(by_name(self.names, self.values - self.influence.values.T))
            changes = np.nan_to_num(values - as_matrix(without), posinf=0, neginf=0).T
            influence = Influence.of(changes, self.influence.keys)
            derived = Estimates.from_influence(names, values, influence, df)
        derived = derived.widened(*carried(jacobian, *self.slack))
        if self.draws is None:
            return derived
        with np.errstate(all="ignore"):
            draws = as_matrix(define(by_name(self.names, self.draws)))
        return derived.with_draws(draws, self.interval, widen=self.stretch is not None)

    def with_draws(self, draws: Array, interval: str, *, widen: bool = False) -> Estimates:
        """The same estimates, with errors and intervals from ``draws``.

        Resampling clusters understates errors as the sandwich does. With ``widen``, the spread is
        raised to that of the influence values where it is less, and intervals are stretched by as
        much as few degrees of freedom and few events widen the analytic ones.
        """
        draws = np.where(np.isfinite(draws), draws, np.nan)
        centre = np.where(np.isfinite(self.values), self.values, 0)
        spread = pd.DataFrame(draws - centre).cov().to_numpy(copy=True)
        bca = self.influence if interval == "bca" else None
        drawn = replace(self, draws=draws, interval=interval, curvature=0.0)
        drawn = replace(drawn, acceleration=None if bca is None else bca.acceleration())
        if not widen or self.influence is None:
            return replace(drawn, covariance=spread, stretch=None)
        own = np.diag(spread)
        ratio = np.diag(self.influence.covariance()) / np.where(own > 0, own, np.inf)
        growth = np.sqrt(np.maximum(ratio, 1))
        widest = np.maximum(*(self._reach()(0.025, side) for side in (-1, 1)))
        plain = np.array(critical_value(self.dfs, 0.025))
        critical = np.divide(widest, self.errors, out=plain, where=self.errors > 0)
        stretch = growth * critical / critical_value(np.inf, 0.025)
        return replace(drawn, covariance=spread * np.outer(growth, growth), stretch=stretch)

    def perturbed(self, counts: Array) -> Array:
        """The multiplier bootstrap's draws: influence values times the rows' centred counts."""
        own = self.influence
        assert own is not None
        if own.keys.clusters is not None:
            counts = counts[:, own.keys.first_rows]
        return self.values + ((counts - 1) @ own.basis.T) @ own.loadings.T

    def as_ratio(self, name: str, denominators: Array) -> Estimates:
        """Withhold a bootstrapped ratio's variance if its denominator's draws reach zero.

        The variance would then measure only how near to zero one draw happened to fall.
        """
        if name not in self.names or np.nanmin(denominators) * np.nanmax(denominators) > 0:
            return self
        ratio = np.array(self.names) == name
        return replace(self, covariance=np.where(ratio | ratio[:, None], np.nan, self.covariance))

    def guarded(self, guards: Mapping[str, Guard]) -> Estimates:
        """With these rates and ranges. Any allowance for rows without support stays."""
        return replace(self, guards={**self.guards, **guards}).widened(*self.slack)

    @property
    def slack(self) -> tuple[Array, Array]:
        """How far below and above each estimate the rows without support could put the truth."""
        guards = self._guards
        return np.array([own.below for own in guards]), np.array([own.above for own in guards])

    @property
    def _guards(self) -> list[Guard]:
        return [self.guards.get(name, Guard()) for name in self.names]

    def _reach(self, at: Array | slice = slice(None)) -> Reach:
        return partial(reach, self.errors[at], rare_rates(self._guards)[..., at], self.dfs[at])

    @property
    def _rare(self) -> Array:
        """Flags the terms for which that is not a multiple of the error."""
        return np.array([bool(guard.rare) for guard in self._guards], bool)

    def widened(self, below: Array, above: Array) -> Estimates:
        guards = dict(self.guards)
        for at in np.flatnonzero(below + above).tolist():
            own = guards.get(self.names[at], Guard())
            guards[self.names[at]] = own._replace(below=below[at], above=above[at])
        return replace(self, guards=guards)

    def select(self, names: Sequence[str] | Mapping[str, str]) -> Self:
        """Some of the terms, with their joint covariance. A mapping gives them new names."""
        at = [self.names.index(name) for name in names]
        renamed = dict(names) if isinstance(names, Mapping) else {name: name for name in names}
        guards = {new: self.guards[old] for old, new in renamed.items() if old in self.guards}
        assert not guards or len(set(renamed.values())) == len(renamed), "see listed()"
        pairs = np.ix_(at, at)
        influence = self.influence
        by_term = {name: getattr(self, name) for name in _BY_TERM}
        return replace(
            self,
            **{name: own[at] for name, own in by_term.items() if np.ndim(own)},
            names=tuple(renamed[name] for name in names),
            covariance=self.covariance[pairs],
            draws=None if self.draws is None else self.draws[:, at],
            influence=influence and replace(influence, loadings=influence.loadings[at]),
            unshared=None if self.unshared is None else self.unshared[pairs],
            guards=guards,
        )

    def listed(self, labels: Mapping[Any, str], level: float) -> pd.DataFrame:
        """The ``tidy()`` of some terms, under labels that need not differ."""
        return self.select(list(labels)).tidy(level=level).assign(term=list(labels.values()))

    def compacted(self) -> Estimates:
        """The same estimates, holding their own influence values and not all those behind them."""
        own = self.influence
        return replace(self, influence=own and Influence.of(own.values, own.keys))

    def without_rows(self) -> Estimates:
        return replace(self, influence=None, unshared=None)

    def intervals(self, level: float) -> tuple[Array, Array]:
        tail = (1 - arguments.number(level, "level", 0, 1)) / 2
        guards, extent = self._guards, self._reach()
        further = self.curvature * critical_value(self.dfs, tail) ** 2
        low = self.values - extent(tail, -1) + np.minimum(further, 0)
        high = self.values + extent(tail, 1) + np.maximum(further, 0)
        for i, draws in self._drawn(0 * self.values):
            low[i], high[i] = draws.limits(tail)
        possible = [guard.low for guard in guards], [guard.high for guard in guards]
        below, above = self.slack
        return np.clip(low - below, *possible), np.clip(high + above, *possible)

    @property
    def statistics(self) -> Array:
        return self.values / np.where(self.errors > 0, self.errors, np.nan)

    @property
    def p_values(self) -> Array:
        """For each estimate, the level at which its interval just reaches zero."""
        below, above = self.slack
        nearest = np.clip(0, self.values - below, self.values + above)  # to zero, within the bounds
        errors = np.where(self.errors > 0, self.errors, np.nan)
        p_values = intervals.two_sided_p(nearest / errors, self.df)
        if (rare := self._rare).any():
            p_values[rare] = intervals.p_values_of(nearest[rare], self._reach(rare))
        for i, draws in self._drawn(nearest - self.values):
            p_values[i] = self._p_value(draws)
        return p_values

    def _p_value(self, draws: Draws) -> float:
        return draws.p_value

    def _drawn(self, moved: Array) -> Iterator[tuple[int, Draws]]:
        """The terms whose intervals come from quantiles of their draws, so ``moved``."""
        if self.draws is None or self.interval == "normal":
            return
        usable = (self.errors != 0) & (np.isfinite(self.draws).sum(axis=0) > 1)
        for i in np.flatnonzero(usable).tolist():
            draws = self.draws[~np.isnan(self.draws[:, i]), i]
            if self.stretch is not None:
                draws = self.values[i] + self.stretch[i] * (draws - self.values[i])
            acceleration = 0.0 if self.acceleration is None else self.acceleration[i]
            yield i, Draws(draws + moved[i], self.values[i] + moved[i], self.interval, acceleration)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``term, estimate, std_error, statistic, p_value, conf_low, conf_high``.

        An estimate with no sampling error gets no statistic or p-value.
        """
        low, high = self.intervals(level)
        terms = {"term": list(self.names), "estimate": self.values, "std_error": self.errors}
        tests = {"statistic": self.statistics, "p_value": self.p_values}
        return pd.DataFrame({**terms, **tests, "conf_low": low, "conf_high": high})


def carried(jacobian: Array, below: Array, above: Array) -> tuple[Array, Array]:
    """How far functions can fall and rise, if what they are functions of can by so much."""
    rising, falling = np.maximum(jacobian, 0), np.maximum(-jacobian, 0)
    return rising @ below + falling @ above, rising @ above + falling @ below


def _shared(first: Estimates, second: Estimates) -> Array:
    """The covariance of two parts' ``unshared`` errors, which only copies of one fit have."""
    own = first.unshared_covariance
    same = np.array_equal(first.values, second.values, equal_nan=True)
    if first is second or (same and np.array_equal(own, second.unshared_covariance)):
        return own
    return np.zeros((len(first.names), len(second.names)))
