"""Least squares across attributes, with errors that allow for the people whom attributes share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct
from gapdecomp.errors import FormulaError, GapDecompError, IdentificationError
from gapdecomp.geometry.measures import CENTROIDS
from gapdecomp.geometry.study import Study
from gapdecomp.inference.estimates import CANCELLED, Estimates
from gapdecomp.inference.influence import Definition, by_cluster, linearise
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.linear import independent
from gapdecomp.inference.regression import least_squares
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Variable, prepare
from gapdecomp.mediation.result import with_intervals
from gapdecomp.results import plots
from gapdecomp.results.base import Estimated

TWO_WAY = "two_way"
BY_ATTRIBUTE = "cluster"  # the paper's errors for two equations stacked, as statsmodels has them
_MEASURED = ("similarity_", "floor_")  # these columns come from the vectors; others are held fixed
_NEGLIGIBLE = 1e-10


class Coefficient(NamedTuple):
    """A value, and how it changes with each attribute and then with each entry of the jackknife."""

    value: float
    changes: Array
    df: float

    def __sub__(self, other: Self) -> Self:
        df = min(self.df, other.df)
        return type(self)(self.value - other.value, self.changes - other.changes, df)


class Line(NamedTuple):
    terms: dict[str, Coefficient]
    y: Array
    residuals: Array


class Layout(NamedTuple):
    cov_type: str
    attributes: tuple[str, ...]
    entries: Array


@dataclass(frozen=True, eq=False)
class Across:
    """What every analysis across attributes starts from. Each repeats the table's warnings."""

    table: pd.DataFrame
    study: Study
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
        units = "images" if self.study.images.clusters is None else "clusters"
        count = np.count_nonzero(np.bincount(self.study.entries[1]))
        return f"two-way errors (attributes, and the {count:,} {units} that they draw on)"

    def about(self, title: str, facts: dict[str, str], *found: Diagnostic) -> dict[str, Any]:
        """The fields that all their results have."""
        said = {"_title": title, "_facts": self.facts | facts, "_contrast": self.contrast}
        return {"nobs": len(self.table), "diagnosed": distinct(self.warnings, found), **said}

    def line(self, y: Array, x: pd.DataFrame, slopes: Mapping[str, Array | float]) -> Line:
        """``slopes`` says how the residuals move with measured columns that are not in ``x``."""
        design, names = np.c_[np.ones(len(y)), x], ["Intercept", *x]
        if len(y) < len(names) + 2:
            raise IdentificationError(
                f"Too few usable attributes: {len(y)}, where {len(names)} coefficients need at "
                f"least {len(names) + 2}. Add attributes or lower min_cell; .skipped lists those "
                "left out."
            )
        if not (apart := independent(design.T @ design)).all():
            raise IdentificationError(
                f"{names[int(np.argmin(apart))]} is constant or collinear across the attributes."
            )
        cov_type = {TWO_WAY: "HC3", BY_ATTRIBUTE: "HC0"}.get(self.cov_type, self.cov_type)
        fit = least_squares(y, design, names, cov_type)
        own, changes = fit.estimates, fit.spread
        if self.cov_type == TWO_WAY:
            attributes, moved = self.study.entries[0], 0.0
            for name, slope in ({n: -own[n] for n in x if n in self.table} | dict(slopes)).items():
                if name.startswith(_MEASURED):
                    moved += np.broadcast_to(slope, len(y))[attributes] * self.study.changes(name)
            changes = np.hstack([changes, fit.pulls[:, attributes] * moved])
        terms = map(Coefficient, own.values, changes, own.dfs)
        return Line(dict(zip(names, terms, strict=True)), y, fit.residuals)

    def equation(self, outcome: Mapping[str, float], *predictors: str) -> Line:
        """A weighted sum of measured columns, regressed on other columns."""
        y = self.table[list(outcome)].to_numpy() @ np.array(list(outcome.values()))
        return self.line(y, self.table[list(predictors)], outcome)

    def estimates(self, terms: Mapping[str, Coefficient]) -> "AcrossEstimates":
        """Coefficients of one or several equations, with their joint covariance."""
        layout = Layout(self.cov_type, self.study.attributes, self.study.entries[:2])
        return AcrossEstimates.of(terms, layout)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AcrossEstimates(Estimates):
    """Two-way errors are no sum over rows, so these keep what a difference's error needs."""

    terms: Mapping[str, Coefficient]
    layout: Layout

    @classmethod
    def of(cls, terms: Mapping[str, Coefficient], layout: Layout) -> Self:
        values, changes, df = map(np.array, zip(*terms.values(), strict=True))
        cov_type, count = layout.cov_type, len(layout.attributes)
        covariance = changes[:, :count] @ changes[:, :count].T
        if cov_type == TWO_WAY:
            covariance, most = _two_way(covariance, changes[:, count:], *layout.entries)
            df = np.minimum(df, most)
        elif cov_type == BY_ATTRIBUTE:
            covariance *= count / (count - 1) * (2 * count - 1) / (2 * count - len(terms))
            df = np.full(len(terms), count - 1)
        shared = df if np.ptp(df) else float(df[0])
        return cls(tuple(terms), values, covariance, shared, terms=terms, layout=layout)

    def select(self, names: Sequence[str] | Mapping[str, str]) -> Self:
        chosen = super().select(names)
        terms = dict(zip(chosen.names, (self.terms[name] for name in names), strict=True))
        return replace(chosen, terms=terms)

    def behind(self, shown: Estimates, define: Definition[str]) -> Self:
        """``shown``, whose terms are the functions ``define`` of these, made fit to subtract."""
        names, values, jacobian = linearise(define, self.names, self.values)
        changes = np.nan_to_num(jacobian) @ np.array([own.changes for own in self.terms.values()])
        derived = map(Coefficient, values, changes, np.full(len(names), self.dfs.min()))
        own = {field.name: getattr(shown, field.name) for field in fields(Estimates)}
        return replace(self, **own, terms=dict(zip(names, derived, strict=True)))

    def __sub__(self, other: Estimates) -> Estimates:
        names = [name for name in self.names if name in other.names]
        if not (names and isinstance(other, AcrossEstimates)):
            return super().__sub__(other)
        ours, theirs = self.layout, other.layout
        same = ours[:2] == theirs[:2] and np.array_equal(ours.entries, theirs.entries)
        if not same or ours.cov_type == "nonrobust":
            raise GapDecompError(
                "To subtract these estimates, measure both on one table, with the same attributes "
                "and clusters. Give both the same cov_type, and not 'nonrobust', which says "
                "nothing of how two fits vary together."
            )
        difference = self.of({n: self.terms[n] - other.terms[n] for n in names}, self.layout)
        noise = CANCELLED * (self.select(names).errors + other.select(names).errors)
        withheld = np.isnan(np.add.outer(noise, noise))  # a ratio whose denominator may be zero
        covariance = np.where(withheld, np.nan, difference.covariance)
        return replace(difference, covariance=covariance).settled(noise, noise)


def _two_way(hc3: Array, changes: Array, attributes: Array, clusters: Array) -> tuple[Array, int]:
    """The covariance, and the most degrees of freedom that the clusters allow."""
    count = int(np.count_nonzero(np.bincount(clusters)))

    def jackknife(own: Array, totals: Array) -> Array:
        return np.asarray((count - 1) / count * (own @ own.T - totals @ totals.T / count))

    totals = by_cluster(changes, attributes)
    people = jackknife(by_cluster(changes, clusters), totals.sum(axis=1, keepdims=True))
    return _larger(people, hc3 - jackknife(changes, totals)), count - 1


def _larger(people: Array, excess: Array) -> Array:
    """Each variance is the larger of those in ``people`` and ``people + excess``.

    The correlations are those of ``people`` plus the positive part of ``excess``, so that no
    combination of the terms has a negative variance.
    """
    errors = np.sqrt(np.maximum(np.diag(people) + np.maximum(np.diag(excess), 0), 0))
    units = np.outer(errors, errors)
    units[units == 0] = 1
    roots, axes = np.linalg.eigh(excess / units)
    joint = people / units + (axes * np.maximum(roots, 0)) @ axes.T
    rescaled = errors / np.sqrt(np.maximum(np.diag(joint), _NEGLIGIBLE))
    return np.asarray(joint * np.outer(rescaled, rescaled))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Regression(Estimated):
    """Coefficients across attributes, with ``rsquared`` and ``rsquared_adj``.

    ``Dispersion.regress``, ``stacked`` and ``tradeoff`` return it.
    """

    rsquared: float
    rsquared_adj: float
    _table: pd.DataFrame
    _draw: Callable[[Any], Any] | None

    @property
    def table(self) -> pd.DataFrame:
        """The rows that were fitted."""
        return self._table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the labelled scatter of a one-predictor fit, or else the coefficients."""
        return super().plot(ax) if self._draw is None else self._draw(plots.axes(ax))

    def _answer(self, level: float) -> list[str]:
        sizes = with_intervals(self._estimates, level).items()
        slopes = "; ".join(f"{name} {size}" for name, size in sizes if "Intercept" not in name)
        return [f"Across the attributes, the coefficients are: {slopes}."]


def _regression(
    title: str, across: Across, lines: list[Line], terms: Estimates, table: Any, draw: Any = None
) -> Regression:
    y = np.concatenate([line.y for line in lines])
    unexplained = float(np.concatenate([line.residuals for line in lines]).var() / y.var())
    adjusted = 1 - unexplained * (len(y) - 1) / (len(y) - len(terms.names))
    fit = f"R² {1 - unexplained:.3f}, adjusted {adjusted:.3f}"
    about = across.about(title, {"Inference": f"{across.errors}, t({terms.df:g})", "Fit": fit})
    about |= {"nobs": len(table), "rsquared": 1 - unexplained, "rsquared_adj": adjusted}
    return Regression(**about, _estimates=terms, _table=table, _draw=draw)


def regress(across: Across, formula: str) -> Regression:
    left, tilde, right = (part.strip() for part in str(formula).partition("~"))
    if not (left and tilde and right):
        raise FormulaError(f"Cannot read {formula!r}. Write 'similarity_gap ~ typicality'.")
    table = across.table
    y, x = _design(table, left, right)
    line = across.line(y, x, _residual_slopes(across, left, right))
    title = f"Across attributes: {left} ~ {right}"
    terms, draw = across.estimates(line.terms), None
    if len(x.columns) == 1:
        axes, names = (_axis(across, x.columns[0]), _axis(across, left)), table["attribute"]
        draw = partial(draw_scatter, x=x.iloc[:, 0], y=y, names=names, line=terms, axis_labels=axes)
    return _regression(title, across, [line], terms, table, draw)


def _design(table: pd.DataFrame, left: str, right: str) -> tuple[Array, pd.DataFrame]:
    rows = prepare(table, [Variable(left, "number", "outcome")], covariates=right)
    matrix = rows.covariates.matrix(rows.positions)
    return rows[left], pd.DataFrame(matrix.columns + matrix.shift, columns=matrix.names)


def _residual_slopes(across: Across, left: str, right: str) -> dict[str, Array | float]:
    """How each attribute's residual moves with each measured column that the formula names.

    A predictor may be any function of a column, so its slope is a secant about as long as the
    column's error. The shifted tables are coded together, so that ``scale(x)`` means one thing.
    """
    table = across.table
    slopes: dict[str, Array | float] = {left: 1.0}
    for name in table if across.cov_type == TWO_WAY else ():
        if name.startswith(_MEASURED) and name in right:
            changes = across.study.changes(name)
            step = np.sqrt(np.bincount(across.study.entries[0], changes**2)) / 2
            shifted = [table.assign(**{name: table[name] + sign * step}) for sign in (0, 1, -1)]
            y, design = _design(pd.concat(shifted, ignore_index=True), left, right)
            x, above, below = np.split(np.c_[np.ones(len(y)), design], 3)
            rise = (above - below) @ np.linalg.lstsq(x, y[: len(x)], rcond=None)[0]
            slopes[name] = slopes.get(name, 0) - rise / np.where(step > 0, 2 * step, 1)
    return slopes


def _axis(across: Across, column: str) -> str:
    focal = across.contrast.labels[1]
    if column == "typicality" and across.study.typicality is None:
        return f"typicality: P({focal} | attribute) \N{MINUS SIGN} P({focal})"
    if column.startswith(("similarity_gap", "floor_gap")):
        return f"{column.replace('_', ' ', 1).replace('_', ', ')}: {across.contrast.gap}"
    return column


def stacked(across: Across) -> Regression:
    """The main effects are the pooled equation's, and an interaction is balanced minus pooled."""
    predictors = ["typicality", "similarity_gap"]
    lines = [across.equation({f"floor_gap_{c}": 1}, *predictors) for c in CENTROIDS]
    pooled, balanced = (line.terms for line in lines)
    terms = pooled | {"balanced": balanced["Intercept"] - pooled["Intercept"]}
    terms |= {f"{name}:balanced": balanced[name] - pooled[name] for name in predictors}
    shared = across.table[["attribute", *predictors]]
    parts = [shared.assign(floor_gap=line.y, balanced=i) for i, line in enumerate(lines)]
    title = "Both centroids stacked: floor_gap ~ (typicality + similarity_gap) * balanced"
    long = pd.concat(parts, ignore_index=True)
    return _regression(title, across, lines, across.estimates(terms), long)


def tradeoff(across: Across) -> Regression:
    """Both groups' lines in one model, so that their joint covariance is known."""
    wide, lines = across.table[["attribute", "typicality"]].copy(), []
    named: dict[str, Coefficient] = {}
    for side in ("reference", "focal"):
        change = {f"floor_{side}_balanced": 1, f"floor_{side}_pooled": -1}
        lines.append(line := across.equation(change, "typicality"))
        wide[f"change_{side}"] = line.y
        named |= {f"{name}[{side}]": term for name, term in line.terms.items()}
    terms = across.estimates(named)
    groups, axis = across.contrast.labels, _axis(across, "typicality")
    draw = partial(draw_tradeoff, table=wide, lines=terms, groups=groups, axis=axis)
    title = "Each group's change in floor, from the pooled to the balanced centroid"
    return _regression(title, across, lines, terms, wide, draw)


def _draw_line(ax: Axes, x: Any, line: Estimates, colour: str) -> None:
    ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
    grid = np.c_[np.ones(50), np.linspace(min(x), max(x), 50)]
    fitted = grid @ line.values
    variances = np.einsum("ij,jk,ik->i", grid, line.covariance, grid)
    half = critical_value(line.df, 0.025) * np.sqrt(variances)
    ax.plot(grid[:, 1], fitted, color=colour, linewidth=1.2)
    ax.fill_between(grid[:, 1], fitted - half, fitted + half, color=colour, alpha=0.15, linewidth=0)


def draw_scatter(
    ax: Axes, *, x: Any, y: Array, names: Any, line: Estimates, axis_labels: tuple[str, str]
) -> Axes:
    _draw_line(ax, x, line, plots.GREY)
    ax.scatter(x, y, s=16, color=plots.BLUE, zorder=3)
    plots.name_points(ax, x, y, names)
    title = f"Slope {with_intervals(line, 0.95)[line.names[1]]}; {len(x)} attributes"
    return plots.label(ax, title, *axis_labels)


def draw_tradeoff(
    ax: Axes, *, table: pd.DataFrame, lines: Estimates, groups: tuple[str, str], axis: str
) -> Axes:
    x, colours = table["typicality"], (plots.ORANGE, plots.BLUE)
    for side, label, colour in zip(("reference", "focal"), groups, colours, strict=True):
        _draw_line(ax, x, lines.select([f"Intercept[{side}]", f"typicality[{side}]"]), colour)
        ax.scatter(x, table[f"change_{side}"], s=16, color=colour, label=plots.plain(label))
    gain = table[["change_reference", "change_focal"]].max(axis=1)
    plots.legend(ax)
    plots.name_points(ax, x, gain, table["attribute"], most=10)
    title = "Who gains and who loses from a balanced centroid"
    return plots.label(ax, title, axis, "change in floor")
