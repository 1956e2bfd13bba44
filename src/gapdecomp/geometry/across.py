"""Least squares across attributes, with errors that allow for the people whom attributes share.

A coefficient varies with the attributes chosen and with the people photographed. With S the
jackknife covariance of the attributes' residuals and h the coefficient's row of (X'X)⁻¹X', its
two-way variance is the larger of h'Sh and HC3 + h'(S - diag S)h.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.geometry.jackknife import Jackknife
from gapdecomp.inference.estimates import CANCELLED, Estimates
from gapdecomp.inference.linear import independent
from gapdecomp.inference.moments import Definition, linearise
from gapdecomp.inference.regression import LeastSquares, least_squares
from gapdecomp.inputs.groups import Contrast

TWO_WAY = "two_way"
BY_ATTRIBUTE = "cluster"  # the paper's errors for two equations stacked, as statsmodels has them
_NEGLIGIBLE = 1e-10


class Coefficient(NamedTuple):
    """A value, and how it changes with each attribute and with each entry of the jackknife."""

    value: float
    by_attribute: Array
    by_entry: Array
    df: float

    def __sub__(self, other: Coefficient) -> Coefficient:
        return Coefficient(
            self.value - other.value,
            self.by_attribute - other.by_attribute,
            self.by_entry - other.by_entry,
            min(self.df, other.df),
        )


@dataclass(frozen=True, eq=False)
class Line:
    """One fitted equation."""

    terms: dict[str, Coefficient]
    y: Array
    residuals: Array


@dataclass(frozen=True, eq=False)
class Across:
    """What every analysis across attributes starts from. Each repeats the table's warnings."""

    table: pd.DataFrame
    jackknife: Jackknife
    cov_type: str
    contrast: Contrast
    facts: dict[str, str]
    warnings: Diagnostics

    @property
    def errors(self) -> str:
        """Their name in a summary."""
        if self.cov_type != TWO_WAY:
            kind = "attribute-clustered" if self.cov_type == BY_ATTRIBUTE else self.cov_type
            return f"{kind} errors"
        units = "images" if self.jackknife.study.images.clusters is None else "clusters"
        count = self.jackknife.count
        return f"two-way errors (attributes, and the {count:,} {units} that they draw on)"

    def require(self, coefficients: int) -> None:
        if len(self.table) < coefficients + 2:
            raise IdentificationError(
                f"Too few usable attributes: {len(self.table)}, where {coefficients} coefficients "
                f"need at least {coefficients + 2}. Add attributes or lower min_cell; .skipped "
                "lists those left out."
            )

    def fit(self, y: Array, columns: Mapping[str, Array]) -> LeastSquares:
        x = np.column_stack([np.ones(len(y)), *columns.values()])
        names = ["Intercept", *columns]
        self.require(len(names))
        if not (distinct := independent(x.T @ x)).all():
            raise IdentificationError(
                f"{names[int(np.argmin(distinct))]} is constant or collinear across the attributes."
            )
        cov_type = {TWO_WAY: "HC3", BY_ATTRIBUTE: "HC0"}.get(self.cov_type, self.cov_type)
        return least_squares(y, x, names, cov_type)

    def line(self, y: Array, fit: LeastSquares, slopes: Mapping[str, Array | float]) -> Line:
        """``slopes`` says how the residuals move with each measured column."""
        by_entry = fit.pulls[:, :0]
        if self.cov_type == TWO_WAY:
            by_entry = fit.pulls[:, self.jackknife.attributes] * self.jackknife.combined(slopes)
        own = fit.estimates
        found = map(Coefficient, own.values, fit.spread, by_entry, own.dfs)
        return Line(dict(zip(own.names, found, strict=True)), y, fit.residuals)

    def equation(self, outcome: Mapping[str, float], predictors: Sequence[str]) -> Line:
        """A weighted sum of measured columns, regressed on other columns."""
        table = self.table
        y = np.sum([weight * table[name].to_numpy() for name, weight in outcome.items()], axis=0)
        fit = self.fit(y, {name: table[name].to_numpy() for name in predictors})
        measured = {name: -fit.estimates[name] for name in predictors if is_measured(name)}
        return self.line(y, fit, {**outcome, **measured})

    def estimates(self, terms: Mapping[str, Coefficient]) -> AcrossEstimates:
        """Coefficients of one or several equations, with their joint covariance."""
        own, names = self.jackknife, tuple(self.table["attribute"])
        return Layout(self.cov_type, names, own.attributes, own.clusters, own.count).joint(terms)


@dataclass(frozen=True, eq=False)
class Layout:
    """The attributes, and the jackknife's entries, that coefficients vary with."""

    cov_type: str
    names: tuple[str, ...]
    attributes: Array
    clusters: Array
    count: int

    def joint(self, terms: Mapping[str, Coefficient]) -> AcrossEstimates:
        values, by_attribute, by_entry, df = map(np.array, zip(*terms.values(), strict=True))
        covariance = by_attribute @ by_attribute.T
        count = len(self.names)
        if self.cov_type == TWO_WAY:
            covariance = _two_way(covariance, by_entry, self)
            df = np.minimum(df, self.count - 1)
        elif self.cov_type == BY_ATTRIBUTE:
            covariance *= count / (count - 1) * (2 * count - 1) / (2 * count - len(terms))
            df = np.full(len(terms), count - 1)
        shared = df if np.ptp(df) else float(df[0])
        return AcrossEstimates(tuple(terms), values, covariance, shared, layout=self, terms=terms)

    def require_same(self, other: Layout) -> None:
        if self.cov_type != other.cov_type or self.cov_type == "nonrobust":
            raise GapDecompError(
                "To subtract these estimates, give both the same cov_type, and not 'nonrobust', "
                "which says nothing of how two fits vary together."
            )
        ours, theirs = ([own.attributes, own.clusters] for own in (self, other))
        if self.names != other.names or not np.array_equal(ours, theirs):
            raise GapDecompError(
                "To subtract these estimates, measure both on one table, with the same attributes "
                "and clusters."
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AcrossEstimates(Estimates):
    """Two-way errors are no sum over rows, so these keep what a difference's error needs."""

    layout: Layout
    terms: Mapping[str, Coefficient]

    def select(self, names: Sequence[str] | Mapping[str, str]) -> AcrossEstimates:
        chosen = super().select(names)
        terms = dict(zip(chosen.names, (self.terms[name] for name in names), strict=True))
        return replace(chosen, terms=terms)

    def behind(self, shown: Estimates, define: Definition[str]) -> AcrossEstimates:
        """``shown``, whose terms are the functions ``define`` of these, made fit to subtract."""
        names, values, jacobian = linearise(define, self.names, self.values)
        _, *changes, _ = map(np.array, zip(*self.terms.values(), strict=True))
        moved = (np.nan_to_num(jacobian) @ part for part in changes)
        derived = map(Coefficient, values, *moved, np.full(len(names), self.dfs.min()))
        own = {field.name: getattr(shown, field.name) for field in fields(Estimates)}
        return replace(self, **own, terms=dict(zip(names, derived, strict=True)))

    def __sub__(self, other: Estimates) -> Estimates:
        names = [name for name in self.names if name in other.names]
        if not (names and isinstance(other, AcrossEstimates)):
            return super().__sub__(other)
        self.layout.require_same(other.layout)
        difference = self.layout.joint({n: self.terms[n] - other.terms[n] for n in names})
        noise = CANCELLED * (self.select(names).errors + other.select(names).errors)
        withheld = np.isnan(np.add.outer(noise, noise))  # a ratio whose denominator may be zero
        covariance = np.where(withheld, np.nan, difference.covariance)
        return replace(difference, covariance=covariance).settled(noise, noise)


def is_measured(column: str) -> bool:
    """Whether a column of the table comes from the vectors. The others are held as they are."""
    return column.startswith(("similarity_", "floor_"))


def _two_way(hc3: Array, by_entry: Array, layout: Layout) -> Array:
    by_cluster = np.array([np.bincount(layout.clusters, row) for row in by_entry])
    totals = np.array([np.bincount(layout.attributes, row) for row in by_entry])
    people = _spread(by_cluster, totals.sum(axis=1, keepdims=True), layout.count)
    counted_twice = _spread(by_entry, totals, layout.count)
    return _larger(people, hc3 - counted_twice)


def _spread(changes: Array, totals: Array, count: int) -> Array:
    """The jackknife covariance over ``count`` clusters, of changes that add up to ``totals``."""
    return np.asarray((count - 1) / count * (changes @ changes.T - totals @ totals.T / count))


def _larger(people: Array, excess: Array) -> Array:
    """Each variance is the larger of those in ``people`` and ``people + excess``.

    The correlations are those of ``people`` plus the positive part of ``excess``, so that no
    combination of the terms has a negative variance.
    """
    variances = np.maximum(np.diag(people) + np.maximum(np.diag(excess), 0), 0)
    errors = np.sqrt(variances)
    units = np.outer(errors, errors)
    units[units == 0] = 1
    roots, axes = np.linalg.eigh(excess / units)
    joint = people / units + (axes * np.maximum(roots, 0)) @ axes.T
    rescaled = errors / np.sqrt(np.maximum(np.diag(joint), _NEGLIGIBLE))
    return np.asarray(joint * np.outer(rescaled, rescaled))
