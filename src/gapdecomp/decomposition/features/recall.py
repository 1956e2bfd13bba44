"""The recall gap, split by the settings in which each group has the class.

This is Kitagawa's symmetric decomposition, for any settings: the groups' difference in them is
valued at the mean of the two groups' slopes. It compares class images with class images, so it
needs no assumption about the others, and it is descriptive.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED
from gapdecomp.decomposition.estimator import Split
from gapdecomp.decomposition.features.slopes import Slopes
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.uncertainty import resampler
from gapdecomp.diagnostics import effective_count
from gapdecomp.errors import listing
from gapdecomp.inference.bootstrap import Bootstrap, Multiplier
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import by_cluster
from gapdecomp.inputs.settings import POOLED, VECTORS

NO_KIND = "(none of these)"
_BOTH = np.array([0.5, 0.5])
_OVERLAP = 0.05  # of its own rows, how many a 0/1 column may share with the other kinds


class _Kinds(NamedTuple):
    """Kinds that exclude each other, each with its columns, and any ``term`` that they share.

    Each is measured against the family's mean, so none is a reference.
    """

    term: str | None
    members: dict[str, list[int]]


class KindRates(NamedTuple):
    """Each kind's share of a group's class images, and its mean outcome there."""

    estimates: Estimates
    groups: list[int]
    sizes: Array | None  # the effective rows behind each


@dataclass(frozen=True)
class Composition:
    """The terms of ``by_setting()``, from the slopes and the groups' means."""

    terms: dict[int, str]  # of each named column
    families: list[_Kinds]
    vectors: bool
    general: bool  # whether the rows without the class have every setting too

    def __call__(self, given: Mapping[str, Array]) -> dict[str, Array]:
        nothing = np.zeros_like(given["gap"])
        gaps = {j: given[f"mean:{FOCAL}:{j}"] - given[f"mean:{REFERENCE}:{j}"] for j in self.terms}
        parts = {j: given[f"slope:{j}"] * gap for j, gap in gaps.items()}
        composition = sum(parts.values(), given["vectors"] if self.vectors else nothing)
        out = {"total": given["gap"], "composition": composition}
        out["within"] = given["gap"] - composition
        if self.general:
            each = [given[f"slope:{j}"] * given[f"without:{j}"] for j in self.terms]
            out["general"] = sum(each, given["vectors without"] if self.vectors else nothing)
            out["class_specific"] = composition - out["general"]

        named: dict[str, Array] = {}
        flags = {
            j for f in self.families if f.term is None for js in f.members.values() for j in js
        }
        for j, term in self.terms.items():
            if j not in flags:
                named[term] = named.get(term, nothing) + parts[j]
        for family in self.families:
            columns = [j for own in family.members.values() for j in own]
            usual = sum(
                given[f"slope:{j}"] * given[f"mean:{g}:{j}"] / 2 for j in columns for g in GROUPS
            )
            for name, own in family.members.items():
                named[name] = sum((parts[j] - usual * gaps[j] for j in own), nothing)
            if family.term is None:
                named[NO_KIND] = named.get(NO_KIND, nothing) + usual * sum(gaps[j] for j in columns)
        if self.vectors:
            named[VECTORS] = given["vectors"]
        return out | {f"composition[{name}]": part for name, part in named.items()}


def split_recall(
    sample: Sample, split: Split, bootstrap: Bootstrap | None, remarks: Remarks
) -> tuple[Estimates, KindRates]:
    """The terms of ``by_setting()``. A bootstrap perturbs the slopes and the means."""
    # The class's own slopes are no hint for themselves.
    sizes = sample.cells.sizes.sum(axis=0)
    hinted = split.corrections if sizes[UNTREATED] > sizes[TREATED] else None
    found = _ClassImages(sample, split.kept, None if hinted is None else hinted.hint)
    inputs = found.inputs()
    if bootstrap is not None:
        assert inputs.influence is not None
        perturbed = Multiplier(inputs.values, inputs.influence)
        draws, failed = bootstrap.run(perturbed, resampler(sample), cause="it was not finite")
        remarks.extend(failed)
        inputs = inputs.with_draws(draws, bootstrap.interval, widen=sample.clustering.jackknife)
    terms = inputs.derive(found.composition, jackknife=sample.clustering.jackknife)
    noise = np.full(len(terms.names), 1e-12 * np.ptp(sample.outcome))
    return terms.settled(noise, noise).compacted(), found.kind_rates(remarks)


class _ClassImages:
    def __init__(self, sample: Sample, kept: Array, hint: Array | None) -> None:
        assert sample.features is not None
        self.sample = sample
        self.features = features = sample.features
        self.weights = sample.weighted(kept.astype(float))
        self.member = (sample.treatment == TREATED) & (self.weights > 0)
        counts = np.r_[kept, np.zeros(len(features) - len(sample))]
        cells = sample.cells.of_arm(TREATED)
        self.slopes = Slopes(
            features, cells, sample.outcome, counts, np.ones((len(sample), 1)), hint
        )
        self.in_vectors = features.coded.in_vectors
        matrix = features.coded.matrix
        named: list[int] = np.flatnonzero(~self.in_vectors).tolist()
        self.columns = {j: matrix.columns[: len(sample), j] + matrix.shift[j] for j in named}
        self.columns = {j: x for j, x in self.columns.items() if x[self.member].any()}
        terms = {j: matrix.terms[j] for j in self.columns}
        without = (sample.treatment == UNTREATED) & (self.weights > 0)
        varying = {terms[j] for j, x in self.columns.items() if np.ptp(x[without]) > 0}
        general = varying == set(terms.values())
        self.composition = Composition(terms, self._families(), VECTORS in matrix.terms, general)

    def _shares(self, group: int, arm: int) -> Array:
        weights = self.weights * (self.sample.group == group) * (self.sample.treatment == arm)
        return np.asarray(weights / weights.sum())

    def _mean(self, values: Array, weights: Array) -> tuple[float, Array]:
        """A weighted mean, and the rows' influence on it."""
        shares = weights / weights.sum()
        mean = float(shares @ values)
        return mean, shares * (values - mean) * self.sample.clustering.in_means(shares > 0, shares)

    def _gap(self, values: Array, arm: int) -> tuple[float, Array]:
        (low, below), (high, above) = (self._mean(values, self._shares(g, arm)) for g in GROUPS)
        return high - low, above - below

    def inputs(self) -> Estimates:
        """What ``Composition`` takes."""
        sample = self.sample
        slopes = self.slopes
        unseen, lower = slopes.left_out(self.in_vectors)
        found = {"gap": self._gap(sample.outcome, TREATED)}
        chosen = np.eye(len(self.in_vectors))[:, list(self.columns)]
        through = slopes.dependence(chosen, _BOTH).T * unseen
        for (j, values), influence in zip(self.columns.items(), through, strict=True):
            found[f"slope:{j}"] = _BOTH @ slopes.coefficients[:, j], self._spread(influence)
            for group in GROUPS:
                found[f"mean:{group}:{j}"] = self._mean(values, self._shares(group, TREATED))
            if self.composition.general:
                found[f"without:{j}"] = self._gap(values, UNTREATED)
        if self.composition.vectors:
            found["vectors"] = self._of_vectors(TREATED, unseen, _BOTH @ lower)
            if self.composition.general:
                found["vectors without"] = self._of_vectors(UNTREATED, unseen, _BOTH @ lower)
        return Estimates.of_rows(
            list(found),
            np.array([value for value, _ in found.values()]),
            np.array([influence for _, influence in found.values()]),
            sample.keys,
            sample.clustering.correction(self.weights),
        )

    def _spread(self, of_class: Array) -> Array:
        out = np.zeros(len(self.sample))
        out[self.slopes.rows] = of_class
        return out

    def _of_vectors(self, arm: int, unseen: Array, lower: Array) -> tuple[float, Array]:
        """The slopes on the vectors, times the groups' difference in them within one arm."""
        size = len(self.sample)
        x = self.features.values[:size]
        predicted = x @ (_BOTH @ self.slopes.coefficients * self.in_vectors)
        value, _ = self._gap(predicted, arm)
        _, influence = self._gap(predicted - self._spread(lower), arm)
        shares = [self._shares(group, arm)[:, None] for group in GROUPS]

        def imbalance(signs: Array) -> Array:
            low, high = (own * (signs[:size] - own.T @ signs[:size]) for own in shares)
            return np.asarray((((high - low).T @ x) * self.in_vectors).T)

        gap = (shares[FOCAL] - shares[REFERENCE])[:, 0] @ x * self.in_vectors
        key = np.r_[influence, np.zeros(len(self.features) - size)]
        dependence = self.slopes.dependence(gap, _BOTH)
        through = self.slopes.through_slopes(dependence, unseen, _BOTH, key, imbalance)
        return value, influence + self._spread(through)

    def _families(self) -> list[_Kinds]:
        """Each setting in categories, and the 0/1 columns that hardly overlap in class images."""
        coded = self.features.coded
        names, terms = coded.matrix.names, coded.matrix.terms
        found = []
        for term in coded.kinds:
            own = [j for j in self.columns if terms[j] == term]
            found.append(_Kinds(term, self._pooled(own, f"{term}={POOLED}")))
        having = {
            j: x[self.member] > 0.5
            for j, x in self.columns.items()
            if coded.flags[j] and names[j] == terms[j]
        }
        taken = np.zeros(self.member.sum(), bool)
        exclusive = []
        for j in sorted(having, key=lambda j: (-having[j].sum(), names[j])):
            if (having[j] & taken).sum() <= _OVERLAP * having[j].sum():
                exclusive.append(j)
                taken |= having[j]
        if len(exclusive) > 1:
            found.append(_Kinds(None, self._pooled(sorted(exclusive), POOLED)))
        return found

    def _pooled(self, columns: list[int], pooled: str) -> dict[str, list[int]]:
        """Each kind's columns, with those that are rare in both groups' class images as one."""
        names = self.features.coded.matrix.names
        group = self.sample.group[self.member].astype(int)
        most = {j: np.bincount(group, self.columns[j][self.member]).max() for j in columns}
        rare = [j for j in columns if round(most[j]) < self.features.fewest or names[j] == pooled]
        if len(rare) < 2:
            rare = []
        members = {names[j]: [j] for j in columns if j not in rare}
        return members | ({pooled: rare} if rare else {})

    def kind_rates(self, remarks: Remarks) -> KindRates:
        rates = list(self._rates(remarks))
        factor, df = self.sample.clustering.correction(self.weights)
        values = np.array([rate.value for rate in rates])
        variances = factor * np.array([rate.variance for rate in rates])
        estimates = Estimates(tuple(rate.name for rate in rates), values, np.diag(variances), df)
        sizes = np.array([rate.size for rate in rates])
        return KindRates(estimates, [rate.group for rate in rates], sizes)

    def _rates(self, remarks: Remarks) -> Iterator[_Rate]:
        sample = self.sample
        for family in self.composition.families:
            lacking: dict[str, list[str]] = {}
            for name, columns in family.members.items():
                inside = np.any([self.columns[j] > 0.5 for j in columns], axis=0)
                cells = {group: self._shares(group, TREATED) for group in (FOCAL, REFERENCE)}
                for group, shares in cells.items():
                    yield self._rate(f"share[{name}]", group, inside * 1.0, shares)
                for group, shares in cells.items():
                    if shares[inside].any():
                        observed = sample.outcome + sample.offset
                        yield self._rate(f"recall[{name}]", group, observed, shares * inside)
                    else:
                        lacking.setdefault(sample.names.contrast.labels[group], []).append(name)
            for label, names in lacking.items():
                remarks.note(
                    f"{label} has no row with {sample.names.treatment} in {listing(names)}. The "
                    "gap there is taken to be as in the other kinds."
                )

    def _rate(self, name: str, group: int, values: Array, weights: Array) -> _Rate:
        value, influence = self._mean(values, weights)
        sums = by_cluster(influence[None], self.sample.clusters)[0]
        return _Rate(name, group, value, float(sums @ sums), effective_count(weights))


class _Rate(NamedTuple):
    name: str
    group: int
    value: float
    variance: float
    size: float
