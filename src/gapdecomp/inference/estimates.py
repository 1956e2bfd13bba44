"""Named estimates with their uncertainty. They can be transformed, stacked and subtracted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError, Remarks
from gapdecomp.inference import intervals
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.moments import Definition, as_matrix, by_name, linearise
from gapdecomp.inputs import arguments
from gapdecomp.inputs.keys import RowKeys

CANCELLED = 1e-7  # an error this small a share of its parts' errors is only their rounding


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Estimates with an analytic covariance or with bootstrap draws. Subtract two with ``-``.

    ``df`` is infinite for normal theory; it may also hold one value per estimate. ``influence``
    is already corrected for clusters, and ``unshared`` is any covariance that does not come from
    the rows, such as that between splits into folds. ``stretch`` widens an interval from draws.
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
    counted: bool = False  # p-values count the draws past zero, as in the first pickles

    @classmethod
    def from_influence(
        cls,
        names: Sequence[str],
        values: Array,
        influence: Influence,
        df: float | Array,
        unshared: Array | None = None,
    ) -> Estimates:
        covariance = influence.covariance()
        if unshared is not None:
            covariance += unshared
        return cls(tuple(names), values, covariance, df, influence=influence, unshared=unshared)

    @classmethod
    def of_rows(
        cls,
        names: Sequence[str],
        values: Array,
        by_row: Array,
        keys: RowKeys,
        correction: tuple[float, float],
    ) -> Estimates:
        """From each row's influence, and a ``Clustering.correction``."""
        factor, df = correction
        return cls.from_influence(names, values, Influence.of_rows(by_row, keys).scaled(factor), df)

    @classmethod
    def stack(cls, parts: Mapping[str, Estimates]) -> Estimates:
        """Several sets of estimates as one, with terms named ``part: term``.

        Their joint covariance is analytic: rows are matched by id, and their influence values
        are summed within clusters.

        Parameters
        ----------
        parts : mapping of label to Estimates

        Returns
        -------
        Estimates

        Raises
        ------
        GapDecompError
            If there is no part, or one has no influence values.
        DataError
            If the parts' rows or clusters cannot be matched.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> plain = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> parts = {"adjusted": result.estimates, "plain": plain.estimates}
        >>> gapdecomp.Estimates.stack(parts).names[:2]
        ('adjusted: total', 'adjusted: baseline')
        """
        influences = [part.influence for part in parts.values() if part.influence is not None]
        if len(influences) < len(parts) or not parts:
            raise GapDecompError(
                "Only the estimates of decompose, mediate and audit can be combined, and these "
                "have no influence values. A result from an older pickle must be fitted again."
            )
        return cls.from_influence(
            [f"{label}: {name}" for label, part in parts.items() for name in part.names],
            np.concatenate([part.values for part in parts.values()]),
            Influence.join(influences),
            np.concatenate([part.dfs for part in parts.values()]),
            linalg.block_diag(*(part.unshared_covariance for part in parts.values())),
        )

    def __sub__(self, other: Estimates) -> Estimates:
        """The difference in each term that both have, with an error that allows for shared rows."""
        names = [name for name in self.names if name in other.names]
        if not names:
            raise GapDecompError("These estimates have no term in common to subtract.")
        first = self.select(names)
        second = other.select(names)
        both = Estimates.stack({"first": first, "second": second}).influence
        assert both is not None
        _check_direction(first.influence, second.influence)
        difference = Estimates.from_influence(
            names,
            first.values - second.values,
            both.transform(np.hstack([np.eye(len(names)), -np.eye(len(names))])),
            np.minimum(first.dfs, second.dfs),
            first.unshared_covariance + second.unshared_covariance,
        )
        noise = CANCELLED * np.nan_to_num(first.errors + second.errors)
        return difference.settled(noise, noise)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"counted": True, **state})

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
        if self.draws is None:
            return derived
        with np.errstate(all="ignore"):
            draws = as_matrix(define(by_name(self.names, self.draws)))
        return derived.with_draws(draws, self.interval, widen=self.stretch is not None)

    def with_draws(self, draws: Array, interval: str, *, widen: bool = False) -> Estimates:
        """The same estimates, with errors and intervals from ``draws``.

        Resampling clusters understates errors as the sandwich does. With ``widen``, the spread is
        raised to that of the influence values where it is less, and intervals allow for ``df``.
        """
        if np.isfinite(draws).all():
            spread = np.atleast_2d(np.cov(draws - self.values, rowvar=False))
        else:
            draws = np.where(np.isfinite(draws), draws, np.nan)
            spread = pd.DataFrame(draws).cov().to_numpy()
        speed = self.influence.acceleration() if self.influence and interval == "bca" else None
        stretch = None
        if widen and self.influence is not None:
            own = np.diag(spread)
            ratio = np.diag(self.influence.covariance()) / np.where(own > 0, own, np.inf)
            growth = np.sqrt(np.maximum(ratio, 1))
            spread = spread * np.outer(growth, growth)
            stretch = growth * intervals.critical_value(self.df, 0.025)
            stretch /= intervals.critical_value(np.inf, 0.025)
        return replace(
            self,
            covariance=spread,
            draws=draws,
            interval=interval,
            acceleration=speed,
            stretch=stretch,
        )

    def as_ratio(self, name: str, denominators: Array, remarks: Remarks) -> Estimates:
        """Withhold a bootstrapped ratio's variance if its denominator's draws reach zero.

        The variance would then measure only how near to zero one draw happened to fall.
        """
        if name not in self.names or np.nanmin(denominators) * np.nanmax(denominators) > 0:
            return self
        remarks.note(
            f"{name} has no standard error, because its denominator changes sign between draws."
        )
        ratio = np.array(self.names) == name
        return replace(self, covariance=np.where(ratio | ratio[:, None], np.nan, self.covariance))

    def select(self, names: Sequence[str] | Mapping[str, str]) -> Estimates:
        """Some of the estimates, with their joint covariance.

        Parameters
        ----------
        names : list of terms, or mapping of term to a new name

        Returns
        -------
        Estimates

        Raises
        ------
        ValueError
            If a name is not among the terms.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> result.estimates.select({"total": "gap"}).names
        ('gap',)
        """
        at = [self.names.index(name) for name in names]
        pairs = np.ix_(at, at)
        influence = self.influence
        return Estimates(
            tuple(names.values() if isinstance(names, Mapping) else names),
            self.values[at],
            self.covariance[pairs],
            self.df[at] if isinstance(self.df, np.ndarray) else self.df,
            None if self.draws is None else self.draws[:, at],
            self.interval,
            None if self.acceleration is None else self.acceleration[at],
            influence and replace(influence, loadings=influence.loadings[at]),
            None if self.unshared is None else self.unshared[pairs],
            None if self.stretch is None else self.stretch[at],
            self.counted,
        )

    def compacted(self) -> Estimates:
        """The same estimates, holding their own influence values and not all those behind them."""
        own = self.influence
        return replace(self, influence=own and Influence.of(own.values, own.keys))

    def without_rows(self) -> Estimates:
        """The estimates without their influence values, which are as long as the data."""
        return replace(self, influence=None, unshared=None)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """One row per estimate. One with no sampling error gets no statistic or p-value.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``term, estimate, std_error, statistic, p_value, conf_low, conf_high``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
        >>> plain = gapdecomp.decompose("correct ~ cooking | gender", df)
        >>> change = (result.estimates - plain.estimates).tidy()
        >>> change.query("term == 'selection'")["estimate"].round(2).item()
        -0.09
        """
        tail = (1 - arguments.number(level, "level", 0, 1)) / 2
        errors = self.errors
        statistic = self.values / np.where(errors > 0, errors, np.nan)
        half = errors * intervals.critical_value(self.df, tail)
        low = self.values - half
        high = self.values + half
        p_value = intervals.two_sided_p(statistic, self.df)
        if self.draws is not None and self.interval != "normal":
            for i in np.flatnonzero((errors != 0) & (np.isfinite(self.draws).sum(axis=0) > 1)):
                draws = self.draws[:, i]
                if self.stretch is not None:
                    draws = self.values[i] + self.stretch[i] * (draws - self.values[i])
                speed = 0.0 if self.acceleration is None else self.acceleration[i]
                low[i], high[i], p_value[i] = intervals.from_draws(
                    draws[~np.isnan(draws)],
                    self.values[i],
                    self.interval,
                    speed,
                    tail,
                    self.counted,
                )
        return pd.DataFrame(
            {
                "term": list(self.names),
                "estimate": self.values,
                "std_error": errors,
                "statistic": statistic,
                "p_value": p_value,
                "conf_low": low,
                "conf_high": high,
            }
        )


def _check_direction(first: Influence | None, second: Influence | None) -> None:
    ours = first and first.keys.groups
    theirs = second and second.keys.groups
    if ours and theirs and ours.name == theirs.name and ours.levels.equals(theirs.levels[::-1]):
        raise GapDecompError(
            f"These gaps in {ours.name} run in opposite directions, so their difference means "
            "nothing. Fit both with the same focal and reference."
        )
