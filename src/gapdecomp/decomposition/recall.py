"""The recall gap, split by the settings of class images: "Image features" in docs/methods.md."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.balancing import Slopes
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, shares_of
from gapdecomp.decomposition.settings import POOLED, VECTORS
from gapdecomp.decomposition.uncertainty import with_draws
from gapdecomp.diagnostics import effective_count
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import as_matrix, by_name, linearise
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inference.rates import GroupMeans, rate_gap
from gapdecomp.inputs.rows import Rows

_NO_KIND = "(none of these)"
_GAP = np.array([-1, 1])
_BOTH = np.array([0.5, 0.5])
_OVERLAP = 0.05  # of its own rows, how many a 0/1 column may share with the other kinds


class KindRate(NamedTuple):
    """A kind's ``"share"`` of a group's class images, or its ``"recall"``: the mean outcome."""

    rate: str
    kind: str
    group: int
    size: float  # the effective rows behind it


@dataclass(frozen=True, eq=False)
class RecallSplit:
    terms: Estimates
    settings: Sequence[str]  # those whose parts sum to composition. Categories come as their kinds.
    rates: Estimates
    kinds: Sequence[KindRate]  # what each of the ``rates`` is
    named: bool = True  # none is an array. Vectors show the group: any gap goes with their mix.


def part_of(setting: str) -> str:
    return f"composition[{setting}]"


def split_recall(
    sample: Sample, split: Split, rows: Rows, bootstrap: Bootstrap | None
) -> RecallSplit:
    """``rows`` are the sample's. A bootstrap perturbs the slopes and the means."""
    images = _ClassImages(sample, split)
    inputs = images.inputs()
    if bootstrap is not None:
        inputs, _ = with_draws(inputs, sample, bootstrap)
    terms = inputs.derive(images.define, jackknife=sample.clusters is not None)
    noise = np.full(len(terms.names), 1e-12 * np.ptp(sample.outcome))
    if images.columns:
        terms = images.for_thin_data(inputs, terms, noise)
    terms = terms.settled(noise, noise).compacted()
    if sample.binary and not terms.errors.any():  # with no miss, a part is as unsure as the whole
        for guard in rate_gap(rows, sample.outcome, images.member, "total").guards.values():
            terms = terms.guarded(dict.fromkeys(terms.names, guard))
    parts = images.parts(dict(zip(inputs.names, inputs.values[:, None], strict=True)))
    settings = [name for name in parts if name not in images.features.kinds]
    named = {VECTORS, *images.features.unnamed}.isdisjoint(settings)
    return RecallSplit(terms, settings, *images.kind_rates(rows), named)


def _two_rates(pulls: Array, outcome: Array) -> Iterator[Proportion]:
    """A weighted sum of outcomes, as the rate in the rows that raise it less that in the rest."""
    for own in filter(np.any, (np.maximum(pulls, 0), np.minimum(pulls, 0))):
        yield Proportion(own.sum(), np.average(outcome, weights=own), effective_count(own))


class _ClassImages:
    def __init__(self, sample: Sample, split: Split) -> None:
        assert sample.features is not None
        self.sample = sample
        features, named_only = sample.features, 0 < sample.features.in_vectors.mean() < 1
        if named_only:  # vectors show the group and every setting, and would take the whole gap
            features = features.select(~features.in_vectors, features.annotations.terms)
        self.features = features
        self.weights = sample.weighted(split.counts)
        self._in_cells = sample.clustering.in_means(sample.cells.codes, self.weights)
        self.member = (sample.arm == TREATED) & (self.weights > 0)
        sizes = sample.cells.sizes.sum(axis=0)
        # The class's own slopes are no hint for themselves.
        hinted = split.corrections if sizes[UNTREATED] > sizes[TREATED] else None
        counts = np.r_[split.counts, np.zeros(len(features) - len(sample))]
        cells, ones = sample.cells.of_arm(TREATED), np.ones((len(sample), 1))
        hint = None if hinted is None or named_only else hinted.hint
        self.slopes = Slopes(features, cells, sample.outcome, counts, ones, hint)
        self.in_vectors = features.in_vectors
        self.terms = features.matrix.terms
        named: list[int] = np.flatnonzero(~self.in_vectors).tolist()
        columns = {j: features.values[: len(sample), j] + features.matrix.shift[j] for j in named}
        self.columns = {j: x for j, x in columns.items() if x[self.member].any()}
        without = (sample.arm == UNTREATED) & (self.weights > 0)
        varying = {self.terms[j] for j, x in self.columns.items() if np.ptp(x[without]) > 0}
        self.general = varying == {self.terms[j] for j in self.columns}

    def define(self, given: Mapping[str, Array]) -> dict[str, Array]:
        nothing = np.zeros_like(given["gap"])

        def valued(gaps: str) -> Array:
            each = [given[f"slope:{j}"] * given[f"{gaps}:{j}"] for j in self.columns]
            return sum(each, given.get(f"{gaps}:vectors", nothing))

        out = {"total": given["gap"], "composition": valued("with")}
        out["within"] = out["total"] - out["composition"]
        if self.general:  # the rows without the class have every setting too
            out["general"] = valued("without")
            out["class_specific"] = out["composition"] - out["general"]
        return out | {part_of(name): part for name, part in self.parts(given).items()}

    def parts(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Each setting's. A kind is measured against its family's mean, so none is a reference."""
        nothing = np.zeros_like(given["gap"])
        named: dict[str, Array] = {}
        flags = {j for own in self.families.get(None, {}).values() for j in own}
        for j in (j for j in self.columns if j not in flags):
            part = given[f"slope:{j}"] * given[f"with:{j}"]
            named[self.terms[j]] = named.get(self.terms[j], nothing) + part
        for term, kinds in self.families.items():
            columns = [j for own in kinds.values() for j in own]
            usual = sum(given[f"slope:{j}"] * given[f"mean:{j}"] for j in columns)
            for name, own in kinds.items():
                each = ((given[f"slope:{j}"] - usual) * given[f"with:{j}"] for j in own)
                named[name] = sum(each, nothing)
            if term is None:
                named[_NO_KIND] = sum((usual * given[f"with:{j}"] for j in columns), nothing)
        return named | ({VECTORS: given["with:vectors"]} if self.in_vectors.any() else {})

    def inputs(self) -> Estimates:
        """The slopes, and the groups' differences in the settings with the class and without."""
        sample, slopes = self.sample, self.slopes
        unseen, lower = slopes.left_out(self.in_vectors)
        arms = {"with": TREATED, "without": UNTREATED} if self.general else {"with": TREATED}
        found = {"gap": self._contrast(sample.outcome, TREATED)}
        through = self._pulls * unseen
        for (j, values), influence in zip(self.columns.items(), through, strict=True):
            found[f"slope:{j}"] = _BOTH @ slopes.coefficients[:, j], self._spread(influence)
            found[f"mean:{j}"] = self._contrast(values, TREATED, _BOTH)
            found |= {f"{name}:{j}": self._contrast(values, arm) for name, arm in arms.items()}
        for name, arm in arms.items() if self.in_vectors.any() else ():
            found[f"{name}:vectors"] = self._of_vectors(arm, unseen, _BOTH @ lower)
        values, by_row = map(np.array, zip(*found.values(), strict=True))
        df = sample.clustering.df(self.weights)
        return Estimates.of_rows(list(found), values, by_row, sample.keys, df)

    @cached_property
    def _pulls(self) -> Array:
        """Each class image's weight in the slope of each named column."""
        chosen = np.eye(len(self.in_vectors))[:, list(self.columns)]
        return self.slopes.dependence(chosen, _BOTH).T

    def for_thin_data(self, inputs: Estimates, terms: Estimates, noise: Array) -> Estimates:
        """Allow for a kind that one group hardly has, for few misses, and for a product's skew."""
        sample, (_, _, jacobian) = self.sample, linearise(self.define, inputs.names, inputs.values)
        pulls = jacobian[:, [inputs.names.index(f"slope:{j}") for j in self.columns]] @ self._pulls
        if sample.clusters is None:  # Satterthwaite's degrees of freedom
            parts = pulls**2 * sample.outcome[self.member].var()
            variances = np.maximum(terms.errors**2, parts.sum(axis=1))
            squares = (parts**2).sum(axis=1)
            dfs = np.where(squares > 0, variances**2 / np.maximum(squares, 1e-300), np.inf)
            terms = replace(terms, df=np.minimum(terms.df, dfs))
        if sample.binary:
            in_gap = _GAP @ self._shares(TREATED)[:, self.slopes.rows]
            pulls += np.outer(jacobian[:, inputs.names.index("gap")], in_gap)
            outcome = sample.outcome[self.slopes.rows] + sample.offset
            guards = (Guard(tuple(_two_rates(own, outcome))) for own in pulls)
            terms = terms.guarded(dict(zip(terms.names, guards, strict=True)))
        if terms.draws is not None:
            return terms.with_draws(terms.draws, terms.interval, widen=True)
        # A step of one error in each term's own direction shows how far it bends.
        errors = np.where(terms.errors > noise, terms.errors, np.inf)
        steps = jacobian @ inputs.covariance / errors[:, None]
        moved = as_matrix(self.define(by_name(inputs.names, inputs.values + steps))).diagonal()
        bend = moved - terms.values - (jacobian * steps).sum(axis=1)
        return replace(terms, curvature=bend * (bend * terms.values > 0))

    def _shares(self, arm: int) -> Array:
        inside = (self.sample.group == np.c_[list(GROUPS)]) & (self.sample.arm == arm)
        return shares_of(self.weights * inside)

    def _contrast(self, values: Array, arm: int, by: Array = _GAP) -> tuple[float, Array]:
        """The gap in a mean within one arm, or another sum ``by`` group; and its influence."""
        shares = self._shares(arm)
        means = shares @ values
        return float(by @ means), by @ (shares * (values - means[:, None])) * self._in_cells

    def _spread(self, of_class: Array) -> Array:
        out = np.zeros(len(self.sample))
        out[self.slopes.rows] = of_class
        return out

    def _of_vectors(self, arm: int, unseen: Array, lower: Array) -> tuple[float, Array]:
        """The slopes on the vectors, times the groups' difference in them within one arm."""
        size = len(self.sample)
        x = self.features.values[:size]
        predicted = x @ (_BOTH @ self.slopes.coefficients * self.in_vectors)
        value, _ = self._contrast(predicted, arm)
        _, influence = self._contrast(predicted - self._spread(lower), arm)
        shares = self._shares(arm)

        def imbalance(signs: Array) -> Array:
            low, high = (own[:, None] * (signs[:size] - own @ signs[:size]) for own in shares)
            return (((high - low).T @ x) * self.in_vectors).T

        gap = (shares[FOCAL] - shares[REFERENCE]) @ x * self.in_vectors
        key = np.r_[influence, np.zeros(len(self.features) - size)]
        dependence = self.slopes.dependence(gap, _BOTH)
        through = self.slopes.through_slopes(dependence, unseen, _BOTH, key, imbalance)
        reach = _BOTH @ self.slopes.reach
        return value / reach, (influence + self._spread(through)) / reach

    @cached_property
    def families(self) -> dict[str | None, dict[str, list[int]]]:
        """Kinds that exclude each other, with their columns.

        They are each setting in categories and, under None, the 0/1 columns that hardly overlap.
        """
        names = self.features.matrix.names
        found: dict[str | None, dict[str, list[int]]] = {}
        for term in self.features.kinds:
            own = [j for j in self.columns if self.terms[j] == term]
            found[term] = self._pooled(own, f"{term}={POOLED}")
        flags = [j for j in self.columns if self.features.flags[j] and names[j] == self.terms[j]]
        having = {j: self.columns[j][self.member] > 0.5 for j in flags}
        taken = np.zeros(self.member.sum(), bool)
        exclusive = []
        for j in sorted(having, key=lambda j: (-having[j].sum(), names[j])):
            if (having[j] & taken).sum() <= _OVERLAP * having[j].sum():
                exclusive.append(j)
                taken |= having[j]
        if len(exclusive) > 1:
            found[None] = self._pooled(sorted(exclusive), POOLED)
        return found

    def _pooled(self, columns: list[int], pooled: str) -> dict[str, list[int]]:
        """Each kind's columns, with those that are rare in both groups' class images as one."""
        names = self.features.matrix.names
        group = self.sample.group[self.member]
        most = {j: np.bincount(group, self.columns[j][self.member]).max() for j in columns}
        rare = [j for j in columns if round(most[j]) < self.features.fewest or names[j] == pooled]
        if len(rare) < 2:
            return {names[j]: [j] for j in columns}
        return {names[j]: [j] for j in columns if j not in rare} | {pooled: rare}

    def kind_rates(self, rows: Rows) -> tuple[Estimates, list[KindRate]]:
        """A kind that a group lacks has no recall there."""
        outcome = self.sample.outcome + self.sample.offset
        kinds, found = [], []
        for kind, columns in (one for own in self.families.values() for one in own.items()):
            inside = np.any([self.columns[j] > 0.5 for j in columns], axis=0)
            share = GroupMeans.of(rows, 1.0 * inside, self.member)
            recall = GroupMeans.of(rows, outcome, self.member & inside)
            for rate, means in (("share", share), ("recall", recall)):
                for group in (g for g in (FOCAL, REFERENCE) if means.counts[g]):
                    kinds.append(KindRate(rate, kind, group, means.sizes[group]))
                    found.append((means.values[group], means.variances[group], means.dfs[group]))
        values, variances, dfs = np.reshape(found, (-1, 3)).T
        names = tuple(f"{own.rate}[{own.kind}]" for own in kinds)
        return Estimates(names, values, np.diag(variances), dfs), kinds
