"""Each model's rates in every group, all the differences between them, and the parts of accuracy.

Every rate takes one path: rows, ``GroupMeans`` in ``_measure``, and then its ``Estimates``.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.groups import GroupDecompositions, GroupPairs
from gapdecomp.decomposition.sample import Question
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.evidence import Confusions, Evidence
from gapdecomp.explanation.gaps import Bonferroni, ClassRate, Gap, GapChange, Marginal, RateChange
from gapdecomp.explanation.labels import CLASSES, REGRESSION, Truth
from gapdecomp.explanation.tasks import Evaluation
from gapdecomp.inference import rates
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.influence import satterthwaite
from gapdecomp.inference.intervals import MANY_EVENTS, Guard
from gapdecomp.inference.rates import ACCURACY, GroupMeans, Linearised, Rate, auc_by_group
from gapdecomp.inputs.coding import as_number
from gapdecomp.results.groups import Parts


def weigh(truth: Truth, tasks: Sequence[Evaluation], reference: Any, plan: Bootstrap) -> Evidence:
    """What the labels alone can tell. The rates stand even where accuracy cannot be decomposed."""
    groups, codes = tasks[0].rows.levels, range(len(tasks[0].rows.levels))
    _, versus = tasks[0].every.against(reference)
    count = sum(len(task.models) * len(task.truth.classes) for task in tasks)
    count = count * len(groups) * (len(groups) - 1) // 2
    limits.check(count, limits.COMPARISONS, "Pairs of groups x classes x models", "Merge some.")
    order = sorted(codes, key=lambda group: group != versus)
    first, *later = dict.fromkeys(model for task in tasks for model in task.models)
    means: dict[str, dict[ClassRate, GroupMeans]] = {}
    gaps: list[Gap] = []
    changes: list[GapChange] = []
    moves: list[RateChange] = []
    for measure, by_model in _measured(tasks):
        if measure.rate == kinds.NO_ANSWER:
            seen = any((own.means.values > 0).any() for own in by_model.values())
            measure = ClassRate(measure.rate, tested=seen)
        for model, own in by_model.items():
            means.setdefault(model, {})[measure] = own.means
            gaps += own.gaps(model, measure, order) if measure.tested else ()
        if measure.tested or measure.rate == ACCURACY:
            for earlier, model in combinations(by_model, 2):
                change = _Change(measure, by_model, earlier, model)
                changes += change.gaps(order) if measure.tested else ()
                moves += change.rates(codes) if earlier == first and measure.rate.better else ()
    if not gaps:
        raise IdentificationError(
            "No two groups can be compared: each needs two rows, or clusters, with some weight."
        )
    if later:
        everyone = [task.on(task.rows.as_one_group()) for task in tasks]
        for measure, by_model in _measured(everyone, only_headlines=True):
            for model in later if measure.overall and measure.rate.better else ():
                moves += _Change(measure, by_model, first, model).rates([None])

    accuracy = {gap.pair: gap for gap in gaps if gap.rate == ACCURACY}
    decomposed = _decomposed(tasks if truth.task == CLASSES and accuracy else [], versus, plan)
    parts = [
        part
        for model, result in decomposed.fitted.items()
        for group in result
        if (gap := accuracy.get((model, groups.index(group), versus)))
        for part in _parts(gap, result[group].fit)
    ]
    clustered = any(task.rows.clusters is not None for task in tasks)
    return Evidence(
        truth=truth,
        groups=groups,
        labels=tasks[0].group_labels,
        reference=versus,
        rates=means,
        tests=Bonferroni(gaps, clustered),
        changes=Bonferroni(changes, clustered),
        moves=Bonferroni(moves, clustered),
        parts=Bonferroni(parts, clustered),
        decompositions=decomposed,
        confusions=_confusions(tasks),
        stacked=len({tuple(task.models) for task in tasks}) > 1,
    )


def _measures_of(tasks: Sequence[Evaluation]) -> Iterator[ClassRate]:
    truth, models = tasks[0].truth, tasks[0].models.values()
    true = np.concatenate([task.true for task in tasks])
    if truth.task == REGRESSION:
        yield from map(ClassRate, (kinds.ABSOLUTE_ERROR, kinds.BIAS))
    elif truth.binary and np.ptp(true) == 0:  # a file of the class's images alone, or of the others
        among = rates.WITH_CLASS if true[0] == 1 else rates.WITHOUT_CLASS
        yield from (own for own in kinds.class_rates(truth) if own.rate.among == among)
        yield ClassRate(ACCURACY, tested=False)
    else:
        yield from kinds.class_rates(truth)
        for code, level in truth.classes.items():
            if all(code in own.scores for own in models):
                yield ClassRate(kinds.AUC, code, level, tested=truth.binary)
                if not any((np.abs(own.scores[code] - 0.5) > 0.5).any() for own in models):
                    yield ClassRate(kinds.CALIBRATION, code, level, tested=False)
    yield ClassRate(kinds.NO_ANSWER)


@dataclass(frozen=True, eq=False)
class _Measured:
    """A measure of one model, with what is needed to subtract another model's."""

    means: GroupMeans
    parts: Sequence[tuple[Evaluation, Linearised]]  # it is their mean
    flags: tuple[Array, Array] | None = None  # of a share of the rows: the counted, among which
    from_mix: Array | None = None  # the means if each true class fared alike in every group

    @cached_property
    def influence(self) -> Any:
        """Of each unit on each group's mean."""
        keys, each = self.parts[0][0].every.keys, []
        for task, own in self.parts:
            at = task.rows.group[own.at], keys.units[task.places[own.at]]
            sums = sparse.csr_array((own.influence, at), (len(own.means), len(keys.first_rows)))
            each.append(replace(keys, places=task.rows.places).independent(sums))
        return sum(each) / len(each)

    def gaps(self, model: str, measure: ClassRate, order: list[int]) -> Iterator[Gap]:
        """Every pair of groups that has an error. ``versus`` is the earlier in ``order``."""
        counts = self.means.counts.tolist()
        order = [group for group in order if self.means.units[group] >= 2]
        for place, versus in enumerate(order[:-1], 1):
            groups = order[place:]
            found = self.means.gaps(groups, versus, rates=measure.bounded)
            if (mix := self.from_mix) is not None:
                found = replace(found, values=found.values - (mix[groups] - mix[versus]))
            for group, estimate in zip(groups, Marginal.each(found), strict=True):
                yield Gap(model, measure, estimate, (counts[group], counts[versus]), group, versus)


def _measured(
    tasks: Sequence[Evaluation], only_headlines: bool = False
) -> Iterator[tuple[ClassRate, dict[str, _Measured]]]:
    """One measure at a time, by model: a thousand classes' influence values would fill memory."""
    of_labels: dict[Rate, list[dict[str, _Measured]]] = {}
    for label, same in groupby(tasks, lambda task: task.label):
        own = list(same)
        for measure in _measures_of(own):
            if only_headlines and measure.rate not in kinds.HEADLINES:
                continue
            found = {m: _measure(task, m, measure) for task in own for m in task.models}
            if label is not None and (measure.overall or measure.rate == kinds.AUC):
                of_labels.setdefault(measure.rate, []).append(found)
            if label is None or not measure.overall:
                yield measure, found
    for rate, labels in of_labels.items():
        averages = {model: _average([own[model] for own in labels]) for model in labels[0]}
        yield ClassRate(rate, tested=rate != ACCURACY), averages


def _measure(task: Evaluation, model: str, measure: ClassRate) -> _Measured:
    rows, true, predicted, rate = task.rows, task.true, task.predicted(model), measure.rate
    if rate == kinds.AUC:  # at no threshold does a missing score predict the class
        scores = np.nan_to_num(task.scores(model, measure.code or 0), nan=-np.inf)
        means, own = auc_by_group(rows, true == measure.code, scores)
        return _Measured(means, [(task, own)])
    if rate == kinds.CALIBRATION:
        return _quantity(task, task.scores(model, measure.code or 0) - (true == measure.code))
    if not measure.bounded:
        return _quantity(task, predicted - true if rate == kinds.BIAS else np.abs(predicted - true))
    if rate == kinds.NO_ANSWER:
        counted, among = 1.0 - task.known(predicted), np.ones(len(rows), bool)
    else:
        counted, among = measure.flags(true, predicted)
    own, mix = Linearised.of(rows, counted, among), None
    if rate.among == rates.WITHOUT_CLASS and not task.truth.two_sided:
        # The other images are a mix of classes, and some are mistaken for this one more easily.
        weights = rows.weights_or_ones
        totals = np.maximum(np.bincount(true, weights), np.finfo(float).tiny)
        pooled = np.bincount(true, weights * counted) / totals
        mix = Linearised.of(rows, pooled[true], among).means
    return _Measured(GroupMeans.of_linearised(rows, own), [(task, own)], (counted, among), mix)


def _quantity(task: Evaluation, values: Array) -> _Measured:
    """Errors are skewed, so a small group that lacks the large ones would look sure of its mean.

    Its rows are therefore taken to vary at least as much as the rows of all the groups do.
    """
    own = Linearised.of(task.rows, values, ~np.isnan(values)).unbiased(task.rows)
    means = GroupMeans.of_linearised(task.rows, own)
    sizes = np.maximum(np.nan_to_num(means.sizes), 1)
    pooled = np.average(means.variances * sizes, weights=sizes) / sizes
    variances = np.maximum(means.variances, np.where(means.units < MANY_EVENTS, pooled, 0))
    dfs = np.minimum(means.dfs, np.maximum(sizes - 1, 1))
    return _Measured(replace(means, variances=variances, dfs=dfs), [(task, own)])


def _derived(values: Array, influence: Any, of: Sequence[GroupMeans]) -> GroupMeans:
    """Means that combine others. Each group is known no better than its thinnest part is."""
    counts, sizes, units, dfs = (
        np.min([getattr(own, name) for own in of], axis=0)
        for name in ("counts", "sizes", "units", "dfs")
    )
    covariance = influence @ influence.T
    return GroupMeans(values, counts, sizes, units, covariance.diagonal(), dfs, covariance)


def _average(labels: Sequence[_Measured]) -> _Measured:
    each = [own.means for own in labels]
    summed = _Measured(each[0], [part for own in labels for part in own.parts])
    values, variances, dfs, sizes = np.stack(
        [(own.values, own.variances, own.dfs, own.sizes) for own in each], axis=1
    )
    means = _derived(values.mean(axis=0), summed.influence, each)
    dfs = np.minimum(satterthwaite(variances, dfs), summed.parts[0][0].rows.keys.most_df)
    return replace(summed, means=replace(means, sizes=sizes.max(axis=0), dfs=dfs))


class _Change:
    """A measure in ``model`` minus the same in ``first``."""

    def __init__(
        self, measure: ClassRate, by_model: dict[str, _Measured], first: str, model: str
    ) -> None:
        old, new = by_model[first], by_model[model]
        both = [new.means, old.means]
        self._about, self._first, self._before = (model, measure), first, old.means.values
        self._counts = list(zip(new.means.counts, old.means.counts, strict=True))
        self._means = _derived(both[0].values - self._before, new.influence - old.influence, both)
        self._shares = (_gained_and_lost(old, new) or both) if measure.bounded else []
        found = Marginal.each(self._means.estimates(rates=False))
        self.moves = [self._guarded(own, {group: 1}) for group, own in enumerate(found)]

    def _guarded(self, estimate: Marginal, signs: dict[int, int]) -> Marginal:
        """For the sum of some groups' changes, each with its sign."""
        parts = tuple(
            share.proportion(group, side * sign)
            for group, sign in signs.items()
            for share, side in zip(self._shares, (1, -1), strict=False)
        )
        return estimate._replace(guard=Guard(parts, -len(signs), len(signs))) if parts else estimate

    def gaps(self, order: list[int]) -> Iterator[GapChange]:
        """In each group's gap to the reference, which is the first in ``order``."""
        versus, *groups = order
        found = Marginal.each(self._means.gaps(groups, versus, rates=False))
        for group, own in zip(groups, found, strict=True):
            if not np.isnan(own.error):
                estimate, sides = self._guarded(own, {group: 1, versus: -1}), (group, versus)
                counts = self._means.counts[group], self._means.counts[versus]
                before = self._before[group] - self._before[versus]
                moves = self.moves[group], self.moves[versus]
                yield GapChange(*self._about, estimate, counts, *sides, self._first, before, moves)

    def rates(self, groups: Sequence[int | None]) -> Iterator[RateChange]:
        """In each group's own rate."""
        for at, own in enumerate(self.moves):
            if not np.isnan(own.error):
                yield RateChange(*self._about, own, self._counts[at], groups[at], self._before[at])


def _gained_and_lost(old: _Measured, new: _Measured) -> list[GroupMeans]:
    """On the same images, a change is the share gained less the share lost. Either may be rare."""
    if old.flags is None or new.flags is None:
        return []
    before, after = old.parts[0][0], new.parts[0][0]
    at = np.arange(len(before.rows))
    if after is not before:
        ours, theirs = before.rows.keys.ids, after.rows.keys.ids
        by_id = before.rows.keys.column is not None and ours.is_unique and theirs.is_unique
        if not by_id or len(ours) != len(theirs):
            return []
        at = theirs.get_indexer(ours)
        same = (after.rows.group[at] == before.rows.group) & (after.true[at] == before.true)
        if (at < 0).any() or not same.all():
            return []
    change = new.flags[0][at] - old.flags[0]
    return [GroupMeans.of(before.rows, own * 1.0, old.flags[1]) for own in (change > 0, change < 0)]


def _confusions(tasks: Sequence[Evaluation]) -> Confusions:
    """Each group's share of a class that gets each wrong label. No answer at all is None."""
    found: Confusions = {}
    for task in tasks if tasks[0].truth.task != REGRESSION else ():
        for code in np.unique(task.true).tolist():
            inside = task.on(task.rows.take(task.true == code))
            for model, own in task.models.items():
                said = inside.predicted(model)
                found[model, task.truth.level(code)] = {
                    task.truth.level(other) if other >= 0 else own.unknown.get(other): (
                        GroupMeans.of(inside.rows, (said == other) * 1.0, np.ones(len(said), bool))
                    )
                    for other in np.unique(said[said != code]).tolist()
                }
    return found


def _decomposed(
    tasks: Sequence[Evaluation], reference: int, plan: Bootstrap
) -> Parts[GroupDecompositions]:
    fitted: dict[str, GroupDecompositions] = {}
    skipped: dict[str, Any] = {}
    for task in tasks:
        truth, name = task.truth, task.truth.name
        if truth.binary and as_number(truth.positive) != 1:
            name = truth.label(truth.positive)
        name = "class" if name == "correct" else name
        rows = task.rows.with_values(name, task.true * 1.0)
        right = {model: (task.predicted(model) == task.true) * 1.0 for model in task.models}
        samples = {model: rows.with_values("correct", own) for model, own in right.items()}
        classes = () if truth.binary else tuple(truth.levels)
        question = Question("correct", name, correct_value=1, classes=classes)
        found = GroupPairs(samples, question, rows.levels[reference], Options(), plan).by_model()
        fitted |= found.fitted
        skipped |= found.skipped
    return Parts(("model",), fitted, skipped)


def _parts(accuracy: Gap, fit: Fit) -> Iterator[Gap]:
    terms = fit.estimates.select(fit.terms)
    inside = terms.select([term for term in ("baseline", "effect") if term in terms.names])
    within = inside.derive(lambda given: {"within": np.sum(list(given.values()), axis=0)})
    guard = Guard(terms.guards.get("total", Guard()).rates)
    found = {kinds.MIX: terms, kinds.WITHIN: within.guarded({"within": guard})}
    if terms.select(["selection"]).errors[0] > 0:
        found[kinds.SELECTION] = terms
    if (split := fit.by_setting.value) and split.named:
        found[kinds.COMPOSITION] = split.terms
    for part, estimates in found.items():
        [estimate] = Marginal.each(estimates.select([part.name]))
        yield replace(accuracy, measure=ClassRate(part), estimate=estimate)
