"""Errors, analytic or from draws, and what keeps intervals right where the data are thin.

``weights`` are those of the table's rows, and ``inverse`` is those over the rows' own propensities.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Estimator, Options, Split
from gapdecomp.decomposition.overlap import unsupported
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE, TREATED, Key, shares_of
from gapdecomp.diagnostics import FEW_ROWS, Diagnostics, effective_count
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import CANCELLED, Estimates, carried
from gapdecomp.inference.influence import Influence, as_matrix, by_name, linearise, satterthwaite
from gapdecomp.inference.intervals import Guard, Proportion, critical_value
from gapdecomp.inference.jobs import stream

_ROUNDING = 1e-13
_HEAVY = 1 / 30  # of a cell
_FEW_CLUSTERS = 30
_MOST_CELLS = 2**20  # of the units that are left out, times the rows that are then refitted
_MOST_COLUMNS, _MOST_CLASSES, _MOST_FEATURE_CELLS = 200, 10, 2**16  # for a refit to be quick
_ROWS_PER_FEATURE = 10


class _Linearised(NamedTuple):
    """The estimands, and their errors with the predictions held fixed."""

    influence: Influence
    values: Array
    jacobian: Array  # by the means
    outside: Array  # the influence of other groups' units
    uncancelled: Array  # the errors, if nothing in them cancelled
    curvature: Array  # the jackknife's second-order term


def estimate(estimator: Estimator) -> tuple[list[Split], Estimates, Array, Diagnostics]:
    """The splits, their mean estimates, other groups' influence, and where support is lacking."""
    sample = estimator.sample
    splits, by_split = [], []
    with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator turns into an error
        for split, of_means in estimator.splits(sample.counts):
            splits.append(split)
            by_split.append(_linearised(estimator, split, of_means))
        names: Any = tuple(estimator.estimands(split.means))
    mean = by_split[0]
    if len(splits) > 1:
        influences, *others = zip(*by_split, strict=True)
        by_unit = np.asarray(sum(own.values for own in influences)) / len(splits)
        averages = (np.mean(own, axis=0) for own in others)
        mean = _Linearised(Influence.of(by_unit, sample.keys), *averages)

    weights = sample.spread(sample.weighted(1.0 * (split.counts > 0)))
    inverse = weights / sample.spread(split.own_propensities(sample, estimator.clip))
    influence, guards = mean.influence, ranges(names, sample.binary)
    df: Any = sample.clustering.df(weights)
    slack = _from_pooling(sample, names)
    lacking: Diagnostics = ()
    if estimator.annotated:
        pulls, room, lacking = unsupported(sample, split)
        slack += carried(mean.jacobian @ pulls, *room)
    if not estimator.like_cdgd:
        if estimator.annotated and refits(sample, estimator.options, "auto"):
            influence = _refitted(estimator, mean.values, influence, inverse)
        if sample.clusters is None:
            df = np.minimum(df, _degrees_of_freedom(sample, influence, inverse))
        if sample.keys.copies is not None:  # whose clusters have had no jackknife
            inflation = sample.clustering.in_means(sample.cells.codes, weights)
            influence = replace(influence, basis=influence.basis * inflation)
        for key, rates in _rates_within(sample, inverse, weights).items() if sample.binary else ():
            guards[key] = Guard(rates, *guards.get(key, Guard())[1:])

    unshared = mean.outside @ mean.outside.T
    estimates = Estimates.from_influence(names, mean.values, influence, df, unshared)
    size = np.abs(sample.outcome).max()
    noise = _ROUNDING * np.array([1 if key.quantity == "share" else size for key in names])
    estimates = estimates.settled(noise + CANCELLED * mean.uncancelled, noise)
    if sample.clusters is not None and not estimator.like_cdgd:
        slack += _skew(mean.curvature * (estimates.errors > 0), df)
    estimates = estimates.guarded({key: guards[key] for key in guards if key in names})
    return splits, estimates.widened(*slack), mean.outside, lacking


def _linearised(estimator: Estimator, split: Split, of_means: Array) -> _Linearised:
    keys = estimator.sample.keys
    own, outside = np.split(of_means, [keys.units.max() + 1], axis=1)
    labels, means = list(split.means), as_matrix(split.means)[0]
    _, values, jacobian = linearise(estimator.estimands, labels, means)
    influence, curvature = Influence(jacobian, own, keys), np.zeros(len(values))
    if keys.clusters is not None:  # every estimand without each cluster in turn
        without = as_matrix(estimator.estimands(by_name(labels, means - own.T)))
        influence = Influence.of(np.nan_to_num(values - without).T, keys)
        curvature = influence.basis.sum(axis=1) - jacobian @ own.sum(axis=1)
    uncancelled = np.abs(jacobian) @ np.sqrt(np.einsum("ij,ij->i", own, own))
    return _Linearised(influence, values, jacobian, jacobian @ outside, uncancelled, curvature)


def ranges(keys: Sequence[Key], binary: bool) -> dict[str, Guard]:
    """The values that shares, the means of a 0/1 outcome, and the gaps in those can take."""
    bounded = ("share", "outcome", "potential", "cell_mean") if binary else ("share",)
    return {k: Guard((), -1 if k.group == GAP else 0, 1) for k in keys if k.quantity in bounded}


def _from_pooling(sample: Sample, keys: Sequence[Key]) -> Array:
    """Whatever prevalence the pooled arm hides, its effect has in excess."""
    signs = {"prevalence": 1, "jackson_reduction": 1, "effect": -1, "equalised": -1}
    pooled = (None, sample.cells.arms[-1])
    pulls = np.array([[signs.get(key.quantity, 0) * (key.arm in pooled)] for key in keys])
    return np.array(carried(pulls, *np.reshape(sample.hidden_prevalence, (2, 1))))


def _refitted(
    estimator: Estimator, values: Array, influence: Influence, inverse: Array
) -> Influence:
    """The influence of each unit that is much of some cell, found by refitting without it.

    Such a unit moves the models too, which its influence function takes to be fixed.
    """
    sample = estimator.sample
    units, cells = sample.keys.units, sample.table_cells
    shares = np.zeros(units.max() + 1)
    for cell in (cells[own] for own in cells):
        own = np.bincount(units[cell], shares_of(1.0 * (inverse[cell] > 0)), len(shares))
        shares = np.maximum(shares, own)
    most = _MOST_CELLS // len(sample)
    # Units that tie are taken or left together, so that their order does not matter.
    least = max(_HEAVY, np.sort(shares)[-most - 1]) if most < len(shares) else _HEAVY
    if not len(heavy := np.flatnonzero(shares > least)):
        return influence
    rows = sample.spread(np.arange(len(sample)))
    counts = [sample.counts - np.bincount(rows[units == unit], None, len(sample)) for unit in heavy]
    with np.errstate(all="ignore"):
        changes = (values - estimator(np.array(counts))).T
    by_unit = influence.values
    by_unit[:, heavy] = np.where(np.isfinite(changes), changes, by_unit[:, heavy])
    return Influence.of(by_unit, influence.keys)


def _degrees_of_freedom(sample: Sample, influence: Influence, inverse: Array) -> Array:
    """Welch and Satterthwaite's, from each cell's part in each variance and its effective rows."""
    parts, dfs = [], []
    for cell in (sample.table_cells[own] for own in sample.table_cells):
        basis = influence.basis[:, cell]
        parts.append(((influence.loadings @ (basis @ basis.T)) * influence.loadings).sum(axis=1))
        dfs.append([max(effective_count(inverse[cell]) - 1, 1)])
    return np.maximum(satterthwaite(np.array(parts), np.array(dfs)), 1)


def _skew(curvature: Array, df: float) -> Array:
    """How much further an interval from few clusters must reach, below and above.

    Selection is a covariance, so a sample that understates it understates its error too.
    ``curvature`` is the jackknife's second-order term, which at t errors is t² times as large.
    """
    reach = critical_value(df, 0.025) ** 2 * curvature * (df < _FEW_CLUSTERS)
    return np.maximum(np.outer([-1, 1], reach * (np.abs(reach) > 1e-12)), 0)


def _rates_within(
    sample: Sample, inverse: Array, weights: Array
) -> dict[str, tuple[Proportion, ...]]:
    """The rates that terms rest on, since one with no errors has a standard error of zero.

    Those of a gap come in pairs, the focal group's first. Selection has none, since it takes a
    group's rates with weights that cancel.
    """
    cells = sample.table_cells
    outcome = sample.spread(sample.outcome)
    sums = cells.sums(weights)
    shares = sums[:, TREATED:].sum(axis=1) / sums.sum(axis=1)

    def rate(group: int, arms: range, coefficient: float) -> Proportion:
        rows = cells.between(group, arms.start, arms.stop)
        own = (inverse if len(arms) == 1 else weights)[rows]
        mean = np.clip(np.average(outcome[rows], weights=own), 0, 1)
        return Proportion(coefficient, float(mean), effective_count(own))

    def gap(arms: range, coefficient: float = 1.0) -> tuple[Proportion, ...]:
        return rate(FOCAL, arms, coefficient), rate(REFERENCE, arms, -coefficient)

    found: dict[str, tuple[Proportion, ...]] = dict.fromkeys(("total", "effect"), gap(cells.arms))
    if sample.names.has_untreated:
        without, having = cells.arms[:TREATED], cells.arms[TREATED:]
        more = shares[FOCAL] - shares[REFERENCE]
        found["effect"] = gap(having, shares[FOCAL])
        found["prevalence"] = (rate(REFERENCE, having, more),)
        found[Key("potential", GAP, TREATED)] = gap(having)
        if sample.untreated_value is None:
            found["baseline"] = gap(without)
            found["effect"] += gap(without, -shares[FOCAL])
            found["prevalence"] += (rate(REFERENCE, without, -more),)
    return found


def refits(sample: Sample, options: Options, wanted: Any) -> bool:
    """Whether draws are refitted, as ``wanted``. ``"auto"`` is where that is possible and quick."""
    width = 0 if sample.features is None else sample.features.values.shape[1]
    # A resample repeats rows, which many slopes then fit too well: the draws vary too little.
    crowded = _ROWS_PER_FEATURE * width > sample.cells.sizes.min()
    if wanted != "auto":
        if wanted and crowded:
            raise GapDecompError(
                f"Refitted draws would vary too little: {width:,} columns of settings need "
                f"{_ROWS_PER_FEATURE * width:,} rows in every group and class. Leave refit out."
            )
        return bool(wanted)
    return (
        options.nuisance is None
        and not options.has_learners
        and sample.given_columns <= _MOST_COLUMNS
        and len(sample.cells.arms) <= _MOST_CLASSES
        and not crowded
        and len(sample) * width <= _MOST_FEATURE_CELLS
    )


def with_draws(
    estimates: Estimates,
    sample: Sample,
    bootstrap: Bootstrap,
    refit: Estimator | None = None,
    outside: Array | None = None,
) -> tuple[Estimates, Diagnostics]:
    """Rows or clusters are drawn within groups. ``outside`` is the influence of other groups'."""
    merged = None if refit is None else sample.codes
    resampler = Resampler(len(sample.keys), sample.clusters, sample.spread(sample.group), merged)
    cause = "a group had no rows in some class, or a model could not be fitted"
    draws, failed = bootstrap.run(refit or estimates.perturbed, resampler, cause=cause)
    if outside is not None and outside.size:  # they are not resampled, but vary as that says
        spread = np.linalg.qr(outside.T, mode="r")
        draws += stream(bootstrap.seed, 0, 0).normal(size=(len(draws), len(spread))) @ spread
    exact = estimates.errors == 0
    draws[:, exact] = estimates.values[exact]
    few = sample.clusters is not None or bool(estimates.dfs.min() < FEW_ROWS)
    drawn = estimates.with_draws(draws, bootstrap.interval, widen=few)
    return replace(drawn, covariance=np.where(exact | exact[:, None], 0, drawn.covariance)), failed
