"""Each model's rates in every group, and all the differences between them.

Every number takes one path: rows, ``GroupMeans`` in ``_measure``, and then its ``Estimates``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations, groupby
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.explanation.gaps import (
    ABSOLUTE_ERROR,
    AUC,
    BIAS,
    CALIBRATION,
    HEADLINES,
    NO_ANSWER,
    ClassRate,
    Confusions,
    Gap,
    GapChange,
    Marginal,
    RateChange,
    class_rates,
)
from gapdecomp.explanation.labels import REGRESSION, Evaluation
from gapdecomp.inference import rates
from gapdecomp.inference.auc import auc_by_group
from gapdecomp.inference.influence import satterthwaite
from gapdecomp.inference.rare_events import MANY_EVENTS, Guard, Proportion
from gapdecomp.inference.rates import ACCURACY, GroupMeans, Linearised, Rate


def _measures_of(tasks: Sequence[Evaluation]) -> Iterator[ClassRate]:
    """Those that apply to one target."""
    truth, models = tasks[0].truth, tasks[0].models.values()
    true = np.concatenate([task.true for task in tasks])
    if truth.task == REGRESSION:
        yield from map(ClassRate, (ABSOLUTE_ERROR, BIAS))
    elif truth.binary and np.ptp(true) == 0:  # a file of the class's images alone, or of the others
        among = rates.WITH_CLASS if true[0] == 1 else rates.WITHOUT_CLASS
        yield from (own for own in class_rates(truth) if own.rate.among == among)
        yield ClassRate(ACCURACY, tested=False)
    else:
        yield from class_rates(truth)
        for code, level in truth.classes.items():
            if all(code in own.scores for own in models):
                yield ClassRate(AUC, code, level, tested=truth.binary)
                if not any((np.abs(own.scores[code] - 0.5) > 0.5).any() for own in models):
                    yield ClassRate(CALIBRATION, code, level, tested=False)
    yield ClassRate(NO_ANSWER)


@dataclass(frozen=True, eq=False)
class ModelMeasure:
    """A measure of one model, with what is needed to subtract another model's."""

    means: GroupMeans
    parts: Sequence[tuple[Evaluation, Linearised]]  # it is their mean
    flags: tuple[Array, Array] | None = None  # of a share of the rows: the counted, among which
    from_mix: Array | None = None  # the means if each true class fared alike in every group

    @cached_property
    def influence(self) -> Any:
        """Of each unit on each group's mean."""
        keys = self.parts[0][0].every.keys
        shape = len(self.means.values), len(keys.first_rows)
        each = (
            replace(keys, places=task.rows.places).independent(
                sparse.csr_array(
                    (own.influence, (task.rows.group[own.at], task.units[own.at])), shape
                )
            )
            for task, own in self.parts
        )
        return sum(each) / len(self.parts)

    def gaps(self, measure: ClassRate, groups: Sequence[int], versus: int) -> list[Marginal]:
        found = self.means.gaps(groups, versus, rates=measure.bounded)
        if self.from_mix is not None:
            mix = self.from_mix[list(groups)] - self.from_mix[versus]
            found = replace(found, values=found.values - mix)
        return Marginal.each(found)


def _measure(task: Evaluation, model: str, measure: ClassRate) -> ModelMeasure:
    rows, true, rate = task.rows, task.true, measure.rate
    if rate in (AUC, CALIBRATION):
        scores = np.asarray(task.scores(model, measure.code or 0))
        if rate == CALIBRATION:
            return _quantity(task, scores - (true == measure.code))
        # At no threshold does a missing score predict the class.
        means, own = auc_by_group(rows, true == measure.code, np.nan_to_num(scores, nan=-np.inf))
        return ModelMeasure(means, [(task, own)])
    if not measure.bounded:
        errors = task.predicted(model) - true
        return _quantity(task, errors if rate == BIAS else np.abs(errors))
    if rate == NO_ANSWER:
        counted, among = 1.0 - task.answered(model), np.ones(len(rows), bool)
    else:
        counted, among = measure.flags(true, task.predicted(model))
    own = Linearised.of(rows, counted, among)
    from_mix = None
    if rate.among == rates.WITHOUT_CLASS and not task.truth.two_sided:
        # The other images are a mix of classes, and some are mistaken for this one more easily.
        weights = rows.weights_or_ones
        totals = np.maximum(np.bincount(true, weights), np.finfo(float).tiny)
        pooled = np.bincount(true, weights * counted) / totals
        from_mix = Linearised.of(rows, pooled[true], among).means
    return ModelMeasure(
        GroupMeans.of_linearised(rows, own), [(task, own)], (counted, among), from_mix
    )


def _quantity(task: Evaluation, values: Array) -> ModelMeasure:
    """Errors are skewed, so a small group that lacks the large ones would look sure of its mean.

    Its rows are therefore taken to vary at least as much as the rows of all the groups do.
    """
    own = Linearised.of(task.rows, values, ~np.isnan(values)).unbiased(task.rows)
    means = GroupMeans.of_linearised(task.rows, own)
    sizes = np.maximum(np.nan_to_num(means.sizes), 1)
    pooled = np.average(means.variances * sizes, weights=sizes) / sizes
    floor = np.where(means.units < MANY_EVENTS, pooled, 0)
    dfs = np.minimum(means.dfs, np.maximum(sizes - 1, 1))
    means = replace(means, variances=np.maximum(means.variances, floor), dfs=dfs)
    return ModelMeasure(means, [(task, own)])


def _derived(values: Array, influence: Any, of: Sequence[GroupMeans]) -> GroupMeans:
    """Means that combine others. Each group is known no better than its thinnest part is."""
    counts, sizes, units, dfs = (
        np.min([getattr(own, name) for own in of], axis=0)
        for name in ("counts", "sizes", "units", "dfs")
    )
    covariance = influence @ influence.T
    return GroupMeans(values, counts, sizes, units, covariance.diagonal(), dfs, covariance)


def _average(labels: Sequence[ModelMeasure]) -> ModelMeasure:
    """The mean over the labels, with Satterthwaite's degrees of freedom."""
    each = [own.means for own in labels]
    summed = ModelMeasure(each[0], [part for own in labels for part in own.parts])
    means = _derived(np.mean([own.values for own in each], axis=0), summed.influence, each)
    dfs = satterthwaite(
        np.array([own.variances for own in each]), np.array([own.dfs for own in each])
    )
    dfs = np.minimum(dfs, summed.parts[0][0].rows.keys.most_df)
    sizes = np.max([own.sizes for own in each], axis=0)
    return replace(summed, means=replace(means, sizes=sizes, dfs=dfs))


def _measured(
    tasks: Sequence[Evaluation], wanted: Callable[[ClassRate], bool] = lambda _: True
) -> Iterator[tuple[ClassRate, dict[str, ModelMeasure]]]:
    """One measure at a time, by model: a thousand classes' influence values would fill memory."""
    of_labels: dict[Rate, list[dict[str, ModelMeasure]]] = {}
    for label, same in groupby(tasks, lambda task: task.label):
        own = list(same)
        for measure in filter(wanted, _measures_of(own)):
            found = {m: _measure(task, m, measure) for task in own for m in task.models}
            if label is not None and (measure.overall or measure.rate == AUC):
                of_labels.setdefault(measure.rate, []).append(found)
            if label is None or not measure.overall:
                yield measure, found
    for rate, labels in of_labels.items():
        averages = {model: _average([own[model] for own in labels]) for model in labels[0]}
        yield ClassRate(rate, tested=rate != ACCURACY), averages


class _Change:
    """A measure in one model minus the same in another."""

    def __init__(self, measure: ClassRate, old: ModelMeasure, new: ModelMeasure) -> None:
        both = [old.means, new.means]
        self.means = _derived(both[1].values - both[0].values, new.influence - old.influence, both)
        self._shares = (_gained_and_lost(old, new) or both[::-1]) if measure.bounded else []

    def _guard(self, *sides: tuple[int, int]) -> Guard:
        """For the sum of some groups' changes, each with a sign."""
        parts: list[Proportion] = []
        for group, sign in sides:
            signed = zip(self._shares, (sign, -sign), strict=False)
            parts += [share.proportion(group, own) for share, own in signed]
        return Guard(tuple(parts), -len(sides), len(sides)) if parts else Guard()

    @cached_property
    def moves(self) -> list[Marginal]:
        found = Marginal.each(self.means.estimates(rates=False))
        return [own.guarded(self._guard((group, 1))) for group, own in enumerate(found)]

    def gaps(self, groups: Sequence[int], versus: int) -> list[Marginal]:
        found = zip(
            groups, Marginal.each(self.means.gaps(groups, versus, rates=False)), strict=True
        )
        return [own.guarded(self._guard((g, 1), (versus, -1))) for g, own in found]


def _gained_and_lost(old: ModelMeasure, new: ModelMeasure) -> list[GroupMeans]:
    """On the same images, a change is the share gained less the share lost. Either may be rare."""
    if old.flags is None or new.flags is None:
        return []
    before, after = old.parts[0][0], new.parts[0][0]
    at = np.arange(len(before.rows))
    if after is not before:
        if len(after.rows) != len(at) or not (before.images.is_unique and after.images.is_unique):
            return []
        at = after.images.get_indexer(before.images)
        same = (after.rows.group[at] == before.rows.group) & (after.true[at] == before.true)
        if (at < 0).any() or not same.all():
            return []
    change = new.flags[0][at] - old.flags[0]
    return [GroupMeans.of(before.rows, own * 1.0, old.flags[1]) for own in (change > 0, change < 0)]


@dataclass(frozen=True, eq=False)
class Measurements:
    """Only the differences that have an error, for which both sides need two rows or clusters."""

    rates: dict[str, dict[ClassRate, GroupMeans]] = field(default_factory=dict)  # by model
    gaps: list[Gap] = field(default_factory=list)
    changes: list[GapChange] = field(default_factory=list)
    moves: list[RateChange] = field(default_factory=list)

    @classmethod
    def of(cls, tasks: Sequence[Evaluation], reference: int) -> Measurements:
        found = cls()
        order = sorted(range(len(tasks[0].rows.levels)), key=lambda group: group != reference)
        for measure, by_model in _measured(tasks):
            if measure.rate == NO_ANSWER:
                seen = any((own.means.values > 0).any() for own in by_model.values())
                measure = ClassRate(NO_ANSWER, tested=seen)
            for model, own in by_model.items():
                found.rates.setdefault(model, {})[measure] = own.means
                if measure.tested:
                    found.gaps.extend(_gaps(model, measure, own, order))
            if measure.tested or measure.rate == ACCURACY:
                found.changes.extend(_changes(measure, by_model, order))
                found.moves.extend(_moves(measure, by_model, range(len(order))))
        if len(found.rates) > 1:
            everyone = list(map(_as_one_group, tasks))
            for measure, by_model in _measured(everyone, lambda own: own.rate in HEADLINES):
                found.moves.extend(_moves(measure, by_model, [None]) if measure.overall else ())
        return found


def _as_one_group(task: Evaluation) -> Evaluation:
    groups = task.rows.groups
    assert groups is not None
    one = replace(groups, codes=0 * groups.codes, levels=groups.levels[:1])
    return task.on(replace(task.rows, groups=one))


def _gaps(model: str, measure: ClassRate, own: ModelMeasure, order: list[int]) -> Iterator[Gap]:
    """Every pair of groups, of which ``versus`` is the earlier in ``order``."""
    counts = own.means.counts.tolist()
    order = [group for group in order if own.means.units[group] >= 2]
    for place, versus in enumerate(order[:-1], 1):
        groups = order[place:]
        for group, estimate in zip(groups, own.gaps(measure, groups, versus), strict=True):
            yield Gap(model, measure, estimate, (counts[group], counts[versus]), group, versus)


def _changes(
    measure: ClassRate, by_model: dict[str, ModelMeasure], order: list[int]
) -> Iterator[GapChange]:
    """In each group's gap to the reference, for every pair of models."""
    versus, *groups = order
    for (first, old), (model, new) in combinations(by_model.items() if measure.tested else (), 2):
        change = _Change(measure, old, new)
        for group, estimate in zip(groups, change.gaps(groups, versus), strict=True):
            if not np.isnan(estimate.error):
                counts = change.means.counts[group], change.means.counts[versus]
                before = old.means.values[group] - old.means.values[versus]
                moves = change.moves[group], change.moves[versus]
                yield GapChange(
                    model, measure, estimate, counts, group, versus, first, before, moves
                )


def _moves(
    measure: ClassRate, by_model: dict[str, ModelMeasure], groups: Sequence[int | None]
) -> Iterator[RateChange]:
    (_, old), *later = by_model.items()
    for model, new in later if measure.rate.better else ():
        for at, estimate in enumerate(_Change(measure, old, new).moves):
            if not np.isnan(estimate.error):
                counts = new.means.counts[at], old.means.counts[at]
                yield RateChange(model, measure, estimate, counts, groups[at], old.means.values[at])


def confusions(tasks: Sequence[Evaluation]) -> Confusions:
    """Each group's share of a class that gets each wrong label. No answer at all is None."""
    found: Confusions = {}
    for task in tasks if tasks[0].truth.task != REGRESSION else ():
        answers = {model: task.predicted(model) for model in task.models}
        for code in np.unique(task.true).tolist():
            inside = task.true == code
            rows = task.rows.take(inside)
            for model, own in task.models.items():
                said = answers[model][inside]
                found[model, task.truth.level(code)] = {
                    task.truth.level(other) if other >= 0 else own.strangers.get(other): (
                        GroupMeans.of(rows, (said == other) * 1.0, np.ones(len(said), bool))
                    )
                    for other in np.unique(said[said != code]).tolist()
                }
    return found
