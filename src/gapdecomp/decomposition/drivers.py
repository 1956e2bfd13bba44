"""Which covariates produce selection, and whether it would survive reading them as settings."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from gapdecomp._typing import Array
from gapdecomp.decomposition import balancing, score
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.nuisance import CellMeans, Regressions
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, Key, gap
from gapdecomp.decomposition.settings import ImageFeatures
from gapdecomp.inference.estimates import Estimates

REMAINDER = "(remainder)"
_WITH_ERRORS = 50
_MOST_COLUMNS = 200  # past this the covariates are vectors, whose single columns are not tested
_NAMED = 3
_STRATA = (0.05, 0.2, 0.5, 0.8, 0.95)
_SIGNS = {FOCAL: 1, REFERENCE: -1}


@dataclass(frozen=True)
class Drivers:
    """Each term's part of each group's Cov(D, effect), and the errors of their differences."""

    table: pd.DataFrame
    errors: Array
    df: float = np.inf
    strata: Array | None = None  # of the table's rows by the effect, if only annotations predict it

    def tidy(self, level: float) -> pd.DataFrame:
        values = self.table["estimate"].to_numpy()
        alone = Estimates(tuple(self.table["term"]), values, np.diag(self.errors**2), self.df)
        return self.table.join(alone.tidy(level=level).drop(columns=["term", "estimate"]))


def attributed(
    sample: Sample, split: Split, estimates: Estimates, linear: Regressions | None
) -> Drivers:
    """A term's part is its slope in the effect, times its covariance with the class.

    The annotations come first, and have errors if the outcome's model is ``linear``. A setting's
    part is what it adds to theirs.
    """
    x, owners = sample.covariates.columns, list(sample.covariates.terms)
    weights = sample.weighted(split.counts)
    groups = [(rows, score.shares_of(weights[rows])) for rows in sample.groups]
    if linear is None:
        slopes = np.array([_nearest_slopes(sample, split, *own) for own in groups])
    else:
        slopes = linear.slopes(split.counts, TREATED)
        if UNTREATED in sample.modelled_arms:
            slopes -= linear.slopes(split.counts, UNTREATED)
    with_class = np.array([score.influence(sample.arm[r], shares) @ x[r] for r, shares in groups])
    by_column = slopes * with_class
    if sample.features is not None and (found := split.corrections) is not None:
        owners += sample.features.matrix.terms
        in_arm = score.by_cell(split.means, "share", sample.cells.arms)
        by_column = np.hstack([by_column, -(in_arm * found.slopes * found.imbalances).sum(axis=1)])
    codes, terms = pd.factorize(np.array(owners, dtype=object))
    parts = np.array([np.bincount(codes, own) for own in by_column])
    order = np.argsort(-np.abs(gap(parts)), kind="stable")
    left = [estimates[Key("covariance", g)] - parts[g].sum() for g in GROUPS]
    parts = np.column_stack([parts[:, order], left])
    columns = {"focal": parts[FOCAL], "reference": parts[REFERENCE], "estimate": gap(parts)}
    table = pd.DataFrame({"term": [*terms[order], REMAINDER], **columns})

    # The remainder gets no error: where the model is right, its first-order error vanishes.
    errors, codes = np.full(len(table), np.nan), codes[: x.shape[1]]
    if linear is not None and linear.basis is None and sample.given_columns <= _MOST_COLUMNS:
        at = np.flatnonzero(np.isin(order, codes))[:_WITH_ERRORS]
        members = 1.0 * (codes[:, None] == order[at])
        by_row = np.empty((len(at), len(sample)))
        for group, (rows, shares) in enumerate(groups):
            effects = (members.T * slopes[group]) @ x[rows].T
            effects -= (effects @ shares)[:, None]
            effects *= sample.arm[rows] - shares @ sample.arm[rows]
            by_row[:, rows] = _SIGNS[group] * score.influence(effects, shares)
        by_unit = sample.on_group_means(by_row, weights)
        by_unit += _through_slopes(linear, split, members * with_class[..., None])
        errors[at] = np.linalg.norm(sample.keys.independent(by_unit), axis=1)
    strata = None
    if sample.features is None:
        index = sample.spread(x @ slopes.sum(axis=0))
        cuts = np.unique(np.quantile(index, _STRATA, method="lower"))
        strata = np.unique(np.searchsorted(cuts, index), return_inverse=True)[1].astype(np.int8)
    return Drivers(table, errors, float(estimates.select(["selection"]).dfs[0]), strata)


def _nearest_slopes(sample: Sample, split: Split, rows: slice, shares: Array) -> Array:
    """Of the linear function that is nearest to the effect, in one group's rows."""
    x = sample.covariates.columns[rows]
    x = x - shares @ x
    normal = x.T @ (x * shares[:, None]) + np.diag(1e-9 * sample.variances)
    without, having = (own[rows] for own in split.outcomes)
    return np.linalg.solve(normal, (shares * (having - without)) @ x)


def _through_slopes(linear: Regressions, split: Split, by_group: Array) -> Array:
    """The units' influence on the gaps in some sums of the effect's slopes, given ``by_group``."""
    sample, design, weights = linear.sample, linear.design, linear.weights(split.counts)
    contrasts = np.zeros((design.size, by_group.shape[-1]))
    for group, index in enumerate(design.index):
        contrasts[index[1:]] += _SIGNS[group] * by_group[group]
    by_row = np.zeros((contrasts.shape[1], len(sample)))
    for arm in sample.modelled_arms:
        cells = sample.cells.of_arm(arm)
        normal = design.normal(weights[None], cells)[0]
        normal[np.diag_indices_from(normal)] += 1e-10 * np.diag(normal) + 1e-100
        solved = linalg.cho_solve(linalg.cho_factor(normal), contrasts) * (2 * arm - 1)
        residuals = weights * (sample.outcome - split.outcomes[arm])
        for cell, index in zip(cells, design.index, strict=True):
            by_row[:, cell] = residuals[cell] * (design.matrix[cell] @ solved[index]).T
    return sample.by_unit(by_row)


class Dependence(NamedTuple):
    """The covariates that selection rests on, and its estimate with all read as settings."""

    covariates: list[str]
    selection: float


def dependence(sample: Sample, split: Split, estimates: Estimates) -> Dependence | None:
    """None unless selection is shown, and then loses half its size, or a quarter and its sign.

    Nothing in a named column says whether it was read off the image. If it was, the class's own
    mark on it passes for selection, so a finding that depends on the reading has to say so.
    """
    (low,), (high,) = estimates.select(["selection"]).intervals(0.95)
    if not low * high > 0:
        return None
    features = _all_as_features(sample)
    sample = replace(sample, features=features)
    cells, model, counts = sample.cells, CellMeans(sample), split.counts[None]
    propensities = [own[0] for own in model.propensities(counts)]
    outcomes = [model.outcome(counts, arm)[0] for arm in cells.arms]
    found = balancing.correct(sample, split.counts, propensities, outcomes)
    weights = sample.weighted(split.counts)
    selection, marks = 0.0, np.zeros(features.values.shape[1])
    for group, rows in enumerate(sample.groups):
        in_group = score.shares_of(weights[rows]) @ features.values[rows]
        for arm in sample.modelled_arms:
            cell = cells[group, arm]
            loading = -_SIGNS[group] * split.means[Key("share", group, arm)][0]
            selection += loading * found.values[Key("potential", group, arm)]
            difference = in_group - score.shares_of(weights[cell]) @ features.values[cell]
            difference -= found.imbalances[group, arm]
            marks += loading * found.slopes[group, arm] * difference
    kept = selection / estimates["selection"]
    if kept > 0.75 or (kept > 0.5 and abs(selection) > (high - low) / 2):
        return None
    count = sample.given_columns
    by_term = pd.Series(np.sign(high) * marks[:count]).groupby(features.matrix.terms[:count]).sum()
    largest = by_term.nlargest(_NAMED)
    leading = largest[largest >= min(largest.max(), largest.max() / 4)]
    return Dependence(list(leading.index), float(selection))


def _all_as_features(sample: Sample) -> ImageFeatures:
    """The user's own covariates, and then the settings."""
    count = sample.given_columns
    matrix = sample.covariates.select(np.arange(len(sample.covariates.names)) < count)
    none = matrix.select(np.zeros(count, bool))
    widths, flags, fewest = np.full(count, count), np.zeros(count, bool), 0
    if (own := sample.features) is not None:
        columns = own.values[: len(sample)]
        matrix = matrix.beside(columns, own.matrix.names, own.matrix.terms, own.matrix.shift)
        widths, flags, fewest = np.r_[widths, own.widths], np.r_[flags, own.flags], own.fewest
    weights, units = sample.weighted(np.ones(len(sample))), np.arange(len(sample))
    return ImageFeatures(
        matrix, widths, flags, none, sample.group, sample.arm, weights, units, units, fewest
    )
