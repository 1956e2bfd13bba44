"""Overlap: how unlike the arms are, and the rows that have next to no counterpart in one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import GROUPS, TREATED, UNTREATED, Key, shares_of
from gapdecomp.diagnostics import FEW_ERRORS, FEW_ROWS, Diagnostic, effective_count, note, warning
from gapdecomp.errors import OverlapWarning, counted
from gapdecomp.inference.intervals import wilson
from gapdecomp.inference.rates import placements

BINS = np.linspace(0, 1, 41)
_REVEALING_AUC = 0.9
_MANY_EXTREME = 1 / 3
# A setting lacks support if its few rows of one arm would carry this many times the variance that
# all the arm's rows would, evenly spread.
_LOCAL_BURDEN = 2.0
_UNBALANCED = 2.5  # standard errors; a covariate that is better balanced is not scanned
_SCANNED_IN_CELL = 8  # covariates, the least balanced first
_SCANNED = 32  # pairs of a cell and a covariate
_LISTED = 3


@dataclass(frozen=True)
class Overlap:
    table: pd.DataFrame
    balance: pd.DataFrame
    histograms: Array  # of the propensity, by group and arm


def describe_overlap(sample: Sample, split: Split, clip: float) -> Overlap:
    """With settings, the predictions are those that they imply."""
    cells, names, counts = sample.cells, sample.names, split.counts
    split = split.with_features
    own = split.own_propensities(sample, clip)
    inverse = sample.weighted(1 / own)
    sizes = np.rint(cells.sums(counts)).astype(int)
    effective = cells.sums(counts * inverse) ** 2 / cells.sums(counts * inverse**2)
    auc, extreme = _separation(sample, split, clip or sample.auto_clip())
    imbalance = np.array([_imbalances(sample, counts, by) for by in (1, 1 / own)])

    def by_group(values: Array) -> Array:
        return cells.sums(counts * values).sum(axis=1) / sizes.sum(axis=1)

    errors = sample.outcome - cells.own(split.outcomes)
    losses = {"log_loss": by_group(-np.log(own)), "outcome_mse": by_group(errors**2)}
    labels = {"group": names.contrast.labels, "class": names.classes}
    auc, extreme = auc.max(axis=1), extreme.max(axis=1)
    if names.classes:
        columns = {"n": sizes.sum(axis=1), "n_smallest_class": sizes.min(axis=1)}
        columns |= {"auc_largest": auc, **losses, "share_clipped": by_group(own <= clip)}
        columns |= {"share_extreme": extreme, "ess_smallest_class": effective.min(axis=1)}
    else:
        columns = {"n_treated": sizes[:, TREATED], "n_untreated": sizes[:, UNTREATED], "auc": auc}
        columns |= {**losses, "share_clipped": extreme * bool(clip), "share_extreme": extreme}
        columns |= {"ess_treated": effective[:, TREATED], "ess_untreated": effective[:, UNTREATED]}
        imbalance = imbalance[:, :, [TREATED]] - imbalance[:, :, [UNTREATED]]
        del labels["class"]
    before, after = np.abs(imbalance).max(axis=(2, 3), initial=0)
    if split.corrections is not None and not imbalance.size:
        before = after = np.full(len(GROUPS), np.nan)
    columns |= {"imbalance_before": before, "imbalance_after": after}
    table = pd.DataFrame(columns, pd.Index(names.contrast.labels, name="group"))
    labels["covariate"] = tuple(sample.covariates.names)
    index = pd.MultiIndex.from_product(list(labels.values()), names=list(labels))
    balance = pd.DataFrame({"before": imbalance[0].ravel(), "after": imbalance[1].ravel()}, index)
    last = np.clip(split.propensities[-1], 0, 1)
    histograms = [np.histogram(last[cells[c]], BINS, weights=counts[cells[c]])[0] for c in cells]
    return Overlap(table, balance.reset_index(), np.reshape(histograms, (*sizes.shape, -1)))


def _separation(sample: Sample, split: Split, bound: float) -> tuple[Array, Array]:
    """By cell: the AUC against the group's other rows, and its share of extreme propensities.

    Where the class is present or absent, the treated cell stands for both. Twins count as ties.
    """
    auc, extreme = np.zeros((2, *sample.cells.sizes.shape))
    twins, many = sample.twins(), sample.names.classes
    tied = split.by_annotations and twins.max() + 1 < len(sample)
    for group, arm in (cell for cell in sample.cells if many or cell[1] == TREATED):
        rows = sample.groups[group]
        counts, propensity = split.counts[rows], split.propensities[arm][rows]
        auc_of = partial(_auc, sample.arm[rows] == arm, counts)
        auc[group, arm] = auc_of(propensity)
        if tied:
            auc[group, arm] -= auc_of(2 * twins[rows] + propensity) - auc_of(twins[rows])
        outside = (propensity < bound) | (propensity > (1 if many else 1 - bound))
        extreme[group, arm] = np.average(outside, weights=counts)
    return auc, extreme


def _auc(inside: Array, counts: Array, scores: Array) -> float:
    placed = placements(np.zeros(len(scores)), inside, scores, counts)
    return float(shares_of(counts[inside]) @ placed[inside])


def _imbalances(sample: Sample, counts: Array, inverse: Array | float) -> Array:
    """A cell's covariate means under ``inverse`` weights less its group's, in SDs."""
    x, cells = sample.covariates.columns, sample.cells
    weights = sample.weighted(counts)
    in_cell = weights * inverse
    whole = [shares_of(weights[rows]) @ x[rows] for rows in sample.groups]
    gaps = np.array([shares_of(in_cell[cells[g, k]]) @ x[cells[g, k]] - whole[g] for g, k in cells])
    return gaps.reshape(*cells.sizes.shape, x.shape[1]) / np.sqrt(sample.variances)


def poor_overlap(sample: Sample, split: Split, clip: float) -> Iterator[Diagnostic]:
    """Only the annotations' models are judged: the settings' are fitted in sample."""
    names, labels, bound = sample.names, sample.names.contrast.labels, clip or sample.auto_clip()
    auc, extreme = _separation(sample, split, bound)
    sizes = sample.cells.sums(split.counts)
    fewest = np.minimum(sizes, sizes.sum(axis=1, keepdims=True) - sizes)  # the signs need enough
    revealed = (auc >= _REVEALING_AUC) & (fewest >= FEW_ERRORS)
    revealed |= (extreme >= _MANY_EXTREME) & (fewest >= FEW_ROWS)
    if signs := [
        f"{names.where(k)} in {labels[g]}: AUC {auc[g, k]:.2f}, and a propensity within "
        f"{bound:.2g} of 0 or 1 in {extreme[g, k]:.0%} of rows"
        for g, k in sorted(sample.cells, key=lambda cell: -auc[cell])
        if revealed[g, k]
    ]:
        wording = (
            "Poor overlap: these covariates reveal the class {name} ({signs}), so the components "
            "may be artefacts. Keep as covariates only what the class cannot change. What is read "
            "off the image, and kinds of the class, are settings."
        )
        values = {"name": names.treatment, "signs": some(signs)}
        yield warning(OverlapWarning, "class_revealed", wording, **values)
    lost = 1 - sizes.sum(axis=1) / sample.table_cells.sizes.sum(axis=1)
    if lost.max() >= _MANY_EXTREME:
        wording = (
            "Poor overlap: trimming left out {lost[0]:.0%} of {groups[0]} and {lost[1]:.0%} of "
            "{groups[1]}, so every term, total included, compares only what is left of the groups. "
            "Trim less, or use fewer covariates."
        )
        yield warning(OverlapWarning, "much_trimmed", wording, lost=tuple(lost), groups=labels)


def some(texts: list[str]) -> str:
    more = f"; and {len(texts) - _LISTED:,} more" if len(texts) > _LISTED else ""
    return "; ".join(texts[:_LISTED]) + more


def unsupported(sample: Sample, split: Split) -> tuple[Array, Array, tuple[Diagnostic, ...]]:
    """For each set of rows without support, its weight in each mean, and how far below and above
    the models' guess its outcome may lie: anywhere (Manski 1990), or in Wilson's interval."""
    lacks, weights = list(_lacking(sample, split)), sample.weighted(split.counts)
    line = {key: number for number, key in enumerate(split.means)}
    least, span = sample.outcome.min(), np.ptp(sample.outcome) or 1.0
    pulls, room, said = np.zeros((len(line), len(lacks))), np.zeros((2, len(lacks))), []
    for at, (group, arm, rows, setting) in enumerate(lacks):
        share = weights[rows].sum() / weights[sample.groups[group]].sum()
        pulls[line[Key("potential", group, arm)], at] = share
        for theta, own in split.thetas.items():
            pulls[line[theta], at] = own.weights[0, rows].sum() * (1 if arm == TREATED else -1)
        ends, seen = np.array([0.0, 1.0]), rows[sample.arm[rows] == arm]
        counts = sample.counts[seen].astype(np.intp)
        if len(seen):
            mean = shares_of(weights[seen]) @ (sample.outcome[seen] - least) / span
            size = np.array(effective_count(np.repeat(weights[seen] / counts, counts)))
            ends = np.array(wilson(np.clip(mean, 0, 1), size, np.inf, 0.025))
        guess = shares_of(weights[rows]) @ split.outcomes[arm][rows]
        room[:, at] = np.maximum((least + span * ends - guess) * [-1, 1], 0)
        few = f"only {counted(counts.sum(), 'row')}" if len(seen) else "no row"
        said.append(
            f"{sample.names.contrast.labels[group]} has {few} with {sample.names.where(arm)} among "
            f"the {100 * share:.2g}% of its rows where {setting}"
        )
    wording = (
        "{lacking}. The intervals are widened to allow for whatever outcome such rows might have, "
        "and only images of that kind would narrow them."
    )
    return pulls, room, (note("unsupported_rows", wording, lacking=some(said)),) if said else ()


def _lacking(sample: Sample, split: Split) -> Iterator[tuple[int, int, Array, str]]:
    """A group, an arm, some rows of which under ``FEW_ERRORS`` are in the arm, and their setting.

    The worst come first, and no row is in two for the same arm.
    """
    sizes = sample.table_cells.sizes
    error = np.sqrt(1 / sizes - 1 / sizes.sum(axis=1, keepdims=True))
    surprise = np.abs(_imbalances(sample, split.counts, 1)) / error[..., None]
    surprise[:, UNTREATED] *= UNTREATED in sample.modelled_arms
    ranks = np.argsort(np.argsort(-surprise, kind="stable"))
    surprise *= (ranks < _SCANNED_IN_CELL) & (surprise > _UNBALANCED)
    scanned: dict[tuple[int, int], list[int]] = {}
    for at in np.argsort(-surprise, axis=None, kind="stable")[:_SCANNED]:
        if surprise.flat[at]:
            group, arm, column = map(int, np.unravel_index(at, surprise.shape))
            scanned.setdefault((group, arm), []).append(column)
    x = sample.covariates
    for (group, arm), columns in scanned.items():
        rows = sample.groups[group]
        weights = sample.weighted(split.counts)[rows]
        own = np.flatnonzero((sample.arm[rows] == arm) & (weights > 0))
        worst_tail = partial(_worst_tail, own, sample.counts[rows][own].astype(np.intp), weights)
        tails = [
            (tail, _where(x.names[j], x.columns[rows, j][tail.rows], x.shift[j], sign, tail.edge))
            for j in columns
            for sign in (1, -1)
            if (tail := worst_tail(sign * x.columns[rows, j]))
        ]
        if not tails and (tail := worst_tail(split.propensities[arm][rows])):
            leading = " and ".join(x.names[j] for j in columns[:2])
            tails = [(tail, f"the covariates (chiefly {leading}) make that least likely")]
        left = weights > 0
        for tail, setting in sorted(tails, key=lambda pair: -pair[0].burden):
            if (new := tail.rows & left).any():
                left &= ~new
                yield group, arm, rows.start + np.flatnonzero(new), setting


class _Tail(NamedTuple):
    edge: float
    rows: Array  # those whose value lies below the edge
    burden: float


def _worst_tail(own: Array, repeats: Array, weights: Array, values: Array) -> _Tail | None:
    """Of the low tails with under ``FEW_ERRORS`` rows of an arm, the one that lacks them most.

    ``own`` places the arm among the ``values``, and each of those stands for ``repeats`` rows.
    """
    if (size := repeats.sum()) <= FEW_ERRORS:
        return None
    lowest = np.argpartition(values[own], min(FEW_ERRORS, len(own)) - 1)[:FEW_ERRORS]
    edges = np.sort(np.repeat(values[own[lowest]], repeats[lowest]))[:FEW_ERRORS]
    low = values < edges[-1]
    shares = (values[low] < edges[:, None]) @ weights[low] / weights.sum()
    burdens = shares**2 * size / (np.searchsorted(edges, edges) + 1)
    # A level with no such row at all, where several were due, is a pure guess at any burden.
    if shares[0] * size >= FEW_ERRORS and np.ptp(values[values < edges[0]]) == 0:
        burdens[0] = max(burdens[0], _LOCAL_BURDEN)
    edge, burden = edges[burdens.argmax()], burdens.max()
    return _Tail(edge, values < edge, burden) if burden >= _LOCAL_BURDEN else None


def _where(name: str, values: Array, shift: float, sign: int, edge: float) -> str:
    if np.ptp(values) > 0:
        return f"{name} {'<' if sign > 0 else '>'} {sign * edge + shift:.4g}"
    return f"{f'({name})' if ' > ' in name else name} = {values[0] + shift:.4g}"
