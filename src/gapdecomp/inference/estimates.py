"""Named estimates with their uncertainty. They can be transformed, stacked and subtracted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.intervals import Draws, critical_value, two_sided_p
from gapdecomp.inference.moments import Definition, as_matrix, by_name, linearise
from gapdecomp.inference.rare_events import Guard, RareEvents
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
        stacked = cls.from_influence(
            [f"{label}: {name}" for label, part in parts.items() for name in part.names],
            np.concatenate([part.values for part in parts.values()]),
            Influence.join(influences),
            np.concatenate([part.dfs for part in parts.values()]),
            np.block([[_shared(a, b) for b in parts.values()] for a in parts.values()]),
        )
        curvature = [np.broadcast_to(part.curvature, len(part.names)) for part in parts.values()]
        return replace(stacked, curvature=np.concatenate(curvature)).guarded(
            {f"{label}: {n}": g for label, part in parts.items() for n, g in part.guards.items()}
        )

    def __sub__(self, other: Estimates) -> Estimates:
        """The difference in each term that both have, with an error that allows for shared rows."""
        names = [name for name in self.names if name in other.names]
        if not names:
            raise GapDecompError("These estimates have no term in common to subtract.")
        first = self.select(names)
        second = other.select(names)
        _check_direction(first.influence, second.influence)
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
        """Each estimate's degrees of freedom."""
        return np.broadcast_to(self.df, len(self.names))

    @property
    def unshared_covariance(self) -> Array:
        return np.zeros_like(self.covariance) if self.unshared is None else self.unshared

    def settled(self, error_noise: Array, value_noise: Array) -> Estimates:
        """Give no error to what is constant but for rounding, so that it gets no p-value."""
        exact = self.errors <= error_noise
        varying = np.outer(~exact, ~exact)
        return replace(
            self,
            values=np.where(exact & (np.abs(self.values) <= value_noise), 0, self.values),
            covariance=np.where(varying, self.covariance, 0),
            influence=self.influence and self.influence.transform(np.diag(~exact * 1.0)),
            unshared=None if self.unshared is None else np.where(varying, self.unshared, 0),
        )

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
        derived = Estimates(
            names,
            values,
            jacobian @ self.covariance @ jacobian.T,
            df,
            influence=self.influence and self.influence.transform(jacobian),
            unshared=None if self.unshared is None else jacobian @ self.unshared @ jacobian.T,
        )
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
        if np.isfinite(draws).all():
            spread = np.atleast_2d(np.cov(draws - self.values, rowvar=False))
        else:
            draws = np.where(np.isfinite(draws), draws, np.nan)
            spread = pd.DataFrame(draws).cov().to_numpy()
        bca = self.influence if interval == "bca" else None
        stretch = None
        if widen and self.influence is not None:
            own = np.diag(spread)
            ratio = np.diag(self.influence.covariance()) / np.where(own > 0, own, np.inf)
            growth = np.sqrt(np.maximum(ratio, 1))
            spread = spread * np.outer(growth, growth)
            reach = np.maximum(*(self._events().reach(0.025, side) for side in (-1, 1)))
            plain = np.array(critical_value(self.dfs, 0.025))
            critical = np.divide(reach, self.errors, out=plain, where=self.errors > 0)
            stretch = growth * critical / critical_value(np.inf, 0.025)
        return replace(
            self,
            covariance=spread,
            draws=draws,
            interval=interval,
            acceleration=None if bca is None else bca.acceleration(),
            stretch=stretch,
            curvature=0.0,
        )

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

    def _events(self, at: Array | slice = slice(None)) -> RareEvents:
        """How far the analytic intervals of some terms reach."""
        guards = [self.guards.get(self.names[i], Guard()) for i in np.arange(len(self.names))[at]]
        return RareEvents(self.errors[at], self.dfs[at], guards)

    @property
    def _rare(self) -> Array:
        """Flags the terms for which that is not a multiple of the error."""
        return np.array([bool(guard.rare) for guard in self._guards], bool)

    def widened(self, below: Array, above: Array) -> Estimates:
        """With this ``slack``, wherever it is not zero."""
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
        """The estimates without their influence values, which are as long as the data."""
        return replace(self, influence=None, unshared=None)

    def intervals(self, level: float) -> tuple[Array, Array]:
        """The lower and the upper limits."""
        tail = (1 - arguments.number(level, "level", 0, 1)) / 2
        guards, events = self._guards, self._events()
        further = self.curvature * critical_value(self.dfs, tail) ** 2
        low = self.values - events.reach(tail, -1) + np.minimum(further, 0)
        high = self.values + events.reach(tail, 1) + np.maximum(further, 0)
        for i, draws in self._drawn(0 * self.values):
            low[i], high[i] = draws.limits(tail)
        possible = [guard.low for guard in guards], [guard.high for guard in guards]
        below, above = self.slack
        return np.clip(low - below, *possible), np.clip(high + above, *possible)

    @property
    def statistics(self) -> Array:
        return np.asarray(self.values / np.where(self.errors > 0, self.errors, np.nan))

    @property
    def p_values(self) -> Array:
        """For each estimate, the level at which its interval just reaches zero."""
        below, above = self.slack
        nearest = np.clip(0, self.values - below, self.values + above)  # to zero, within the bounds
        p_values = two_sided_p(nearest / np.where(self.errors > 0, self.errors, np.nan), self.df)
        if (rare := self._rare).any():
            p_values[rare] = self._events(rare).p_values(nearest[rare])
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
        return pd.DataFrame(
            {
                "term": list(self.names),
                "estimate": self.values,
                "std_error": self.errors,
                "statistic": self.statistics,
                "p_value": self.p_values,
                "conf_low": low,
                "conf_high": high,
            }
        )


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


def _check_direction(first: Influence | None, second: Influence | None) -> None:
    ours = first and first.keys.groups
    theirs = second and second.keys.groups
    if ours and theirs and ours.name == theirs.name and ours.levels.equals(theirs.levels[::-1]):
        raise GapDecompError(
            f"These gaps in {ours.name} run in opposite directions, so their difference means "
            "nothing. Fit both with the same focal and reference."
        )
