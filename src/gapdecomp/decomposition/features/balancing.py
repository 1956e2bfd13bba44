"""The features' correction to each mean potential outcome.

The annotations' models give the estimate ``E[mu] + sum(v * residual)``, with inverse weights v.
Under those weights, a class's rows still differ from their group in the features. The weights are
tilted towards closing that imbalance, and the outcome's slopes are applied to what is left of it.
Both steps are linear in the outcome, and neither needs a split into folds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import GROUPS, UNTREATED, Mean, Moment
from gapdecomp.decomposition.features.marks import ImageFeatures, MarkRegression
from gapdecomp.decomposition.features.slopes import Slopes
from gapdecomp.decomposition.sample import Sample

_TILT_PENALTY = 30  # times the slopes'. Noise in an exponent would make the weights uneven.
_STEEPEST = 2.0
_LARGEST_EXPONENT = 700


class Population(NamedTuple):
    """A moment that holds ``sign`` times one arm's outcomes, summed over a group's rows."""

    moment: Moment
    group: int
    arm: int
    weights: Array  # for each of the group's rows
    sign: int = 1


@dataclass(eq=False)
class Corrections:
    """What the features add to each moment and, for the full sample, what else follows from it.

    ``influence`` has a value for each of the features' units. ``propensities`` and ``outcomes``
    are by arm. ``covariances`` are what is added to each group's covariance of class and effect,
    ``parts`` each column's share of that, and ``marks`` what the class's mark would have added.
    """

    covariances: Array
    parts: Array
    marks: Array
    propensities: list[Array]
    outcomes: list[Array]
    hint: Array | None = None  # the slopes in the largest arm, for the others
    values: dict[Moment, float] = field(default_factory=dict)
    influence: dict[Moment, Array] = field(default_factory=dict)

    def of_moments(self, moments: Sequence[Moment], units: slice) -> Array:
        """Some units' influence, with a line for each moment."""
        nothing = np.zeros_like(next(iter(self.influence.values())))
        return np.array([self.influence.get(moment, nothing)[units] for moment in moments])


def potential_outcomes(sample: Sample, counts: Array) -> Iterator[Population]:
    weights = sample.weighted(counts)
    for group, rows in enumerate(sample.groups):
        shares = weights[rows] / weights[rows].sum()
        for arm in sample.modelled_arms:
            yield Population(Mean("potential", group, arm), group, arm, shares)


def correct(
    sample: Sample,
    counts: Array,
    propensities: Sequence[Array],
    outcomes: Sequence[Array],
    targets: Sequence[Population],
    *,
    errors: bool,
) -> Corrections:
    """From the annotations' predictions by arm, with each row counted as given."""
    features = sample.features
    assert features is not None
    counts = np.r_[counts, np.ones(len(features) - len(sample))]
    marks = MarkRegression(features, counts * features.weights, sample.cells.arms)
    shape = (len(GROUPS), features.values.shape[1])
    found = Corrections(
        np.zeros(len(GROUPS)), np.zeros(shape), np.zeros(shape), list(propensities), list(outcomes)
    )
    sizes = sample.cells.sums(sample.tally).sum(axis=0)
    fixed = features.annotations.values
    if features.overwritten is not None and sizes.argmax() == UNTREATED:
        # False alarms that do not count still show where the classifier decides.
        without = Slopes(
            features, sample.cells.of_arm(UNTREATED), features.overwritten, counts, fixed
        )
        found.hint = without.coefficients.mean(axis=0)
    for arm in sorted(sample.modelled_arms, key=lambda arm: -sizes[arm]):
        residuals = sample.outcome - outcomes[arm]
        cells = sample.cells.of_arm(arm)
        slopes = Slopes(features, cells, residuals, counts, fixed, found.hint)
        if found.hint is None and len(sample.modelled_arms) > 1:
            found.hint = slopes.coefficients.mean(axis=0)
        balance = _Balance(sample, features, marks, slopes, propensities[arm], residuals)
        own = [balance.towards(target) for target in targets if target.arm == arm]
        for step in own:
            _add(found.values, step.target, balance.value(step))
        potentials = [step for step in own if isinstance(step.target.moment, Mean)]
        for step in potentials:
            group = step.target.group
            share = np.average(
                sample.treatment[sample.groups[group]] == arm, weights=step.target.weights
            )
            found.covariances[group] -= share * balance.value(step)
            loadings = -share * slopes.coefficients[group]
            found.parts[group] += loadings * step.imbalance
            found.marks[group] += loadings * (step.contrast @ features.values - step.imbalance)
        if errors:
            unseen, predicted = balance.predictions()
            for step in own:
                by_row = balance.influence(step, unseen, predicted[step.target.group])
                _add(found.influence, step.target, features.by_unit(by_row))
            found.propensities[arm] = np.concatenate(list(map(balance.propensity, potentials)))
            found.outcomes[arm] = outcomes[arm] + balance.own_group(predicted, unseen)
    return found


def _add(totals: dict[Moment, Any], target: Population, value: Array | float) -> None:
    scale = target.sign * target.weights.sum()
    totals[target.moment] = totals.get(target.moment, 0) + scale * value


@dataclass(frozen=True, eq=False)
class _Step:
    """One cell, reweighted to stand for a target."""

    target: Population
    shares: Array  # the target's weights, for every row of the features
    inverse: Array  # the cell's weights before the features are seen, likewise
    imbalance: Array  # the features' residuals under the first less under the second
    tilt: Array  # the slopes of the weights' logarithm on the features
    change: Array  # of the weight of each of the arm's rows

    @property
    def contrast(self) -> Array:
        return np.asarray(self.shares - self.inverse)


@dataclass(frozen=True, eq=False)
class _Balance:
    """One arm's rows, with the annotations' propensity of that arm and their residuals in it."""

    sample: Sample
    features: ImageFeatures
    marks: MarkRegression
    slopes: Slopes
    chances: Array
    residuals: Array

    def towards(self, target: Population) -> _Step:
        group = target.group
        cell = self.slopes.cells[group]
        shares, inverse = np.zeros((2, len(self.features)))
        shares[self.sample.groups[group]] = target.weights / target.weights.sum()
        inverse[cell] = shares[cell] / self.chances[cell]
        inverse /= inverse.sum()
        imbalance = self.marks.contrasts(shares - inverse) @ self.features.values

        # A row stands for itself, and for some of the group's rows in other arms. Only that part
        # is tilted, which makes the weights those of a logistic propensity.
        for_others = np.maximum(inverse[cell] - shares[cell], 0)
        tilt, tilted = self._tilt(group, for_others, imbalance)
        change = np.zeros(len(self.slopes.rows))
        change[self.slopes.side == group] = tilted - for_others
        left = imbalance - self.slopes.sums(change)[1:]
        change += self.slopes.dependence(left, np.eye(len(GROUPS))[group])
        return _Step(target, shares, inverse, imbalance, tilt, change)

    def _tilt(self, group: int, weights: Array, imbalance: Array) -> tuple[Array, Array]:
        """Penalised entropy balancing: a Newton step, of the length that is best along it."""
        slopes = self.slopes
        mass = weights.sum()
        size = slopes.sizes[group]
        if not mass > 0:
            return np.zeros_like(imbalance), weights
        gram = slopes.grams[group] / slopes.grams[group][0, 0]
        rows = size * min(1, mass / max(1 - mass, mass))
        penalty = _TILT_PENALTY * (slopes.penalty(len(GROUPS) * rows) + slopes.thin) / size
        wanted = imbalance / mass * slopes.varying[group]
        direction = np.linalg.solve(gram[1:, 1:] + np.diag(penalty), wanted)
        index = slopes.along(np.r_[0, direction], group)
        index -= weights @ index / mass
        with np.errstate(divide="ignore"):
            logs = np.log(weights)

        def excess(length: float) -> float:
            moved = special.softmax(logs + length * index) @ index
            return float(moved + length * penalty @ direction**2 - wanted @ direction)

        length = 0.0
        if excess(0) < 0:
            length = optimize.brentq(excess, 0, _STEEPEST) if excess(_STEEPEST) > 0 else _STEEPEST
        return length * direction, mass * special.softmax(logs + length * index)

    def value(self, step: _Step) -> float:
        return float(step.change @ self.residuals[self.slopes.rows])

    def predictions(self) -> tuple[Array, Array]:
        """The arm's residuals, and by group what the features add to every row's prediction."""
        x = self.features.values
        unseen, lower = self.slopes.left_out(np.ones(x.shape[1], bool))
        predicted = self.marks.residuals(x @ self.slopes.coefficients.T).T
        predicted[:, self.slopes.rows] -= lower
        return unseen, predicted

    def own_group(self, predicted: Array, unseen: Array) -> Array:
        """What the features add to each of the sample's predictions, under its group's slopes."""
        added = np.empty(len(self.sample))
        for group, rows in enumerate(self.sample.groups):
            cell = self.slopes.cells[group]
            own = self.slopes.side == group
            left = self.residuals[cell] - unseen[own] - predicted[group, cell]
            added[rows] = predicted[group, rows] + np.average(
                left, weights=self.slopes.weights[own]
            )
        return added

    def influence(self, step: _Step, unseen: Array, predicted: Array) -> Array:
        """Each row's: through the two means, through the mark, and through the slopes."""
        contrast = self.marks.contrasts(step.contrast)
        by_row = contrast * predicted
        by_row -= step.shares * (step.shares @ predicted) - step.inverse * (
            step.inverse @ predicted
        )
        cells = self.sample.cell_codes
        weights = self.features.weights[: len(cells)]
        by_row[: len(cells)] *= self.sample.clustering.in_means(cells, weights)

        def imbalance(signs: Array) -> Array:
            flipped = self.marks.contrasts(signs * contrast[:, None])
            return np.asarray((flipped.T @ self.features.values).T)

        mix = np.eye(len(GROUPS))[step.target.group]
        by_row[self.slopes.rows] += self.slopes.through_slopes(
            step.change, unseen, mix, by_row, imbalance
        )
        return np.asarray(by_row)

    def propensity(self, step: _Step) -> Array:
        """The chance of the arm, for each of the group's rows, that the tilted weights imply.

        The tilt says nothing of directions in which only other arms' rows vary. So their log odds
        get the mean that the tilted rows have, and no more spread than the arm's own.
        """
        rows = self.sample.groups[step.target.group]
        cell = self.slopes.cells[step.target.group]
        index = self.marks.residuals(self.features.values @ step.tilt)
        odds = step.shares[cell] * (1 / self.chances[cell] - 1)
        scale = special.logsumexp(index[cell], b=odds / odds.sum())
        tilted = odds * np.exp(np.minimum(index[cell] - scale, _LARGEST_EXPONENT))
        others = np.r_[rows.start : cell.start, cell.stop : rows.stop]
        departures = index[others] - index[others].mean()
        if departures.std() > index[cell].std():
            departures *= index[cell].std() / departures.std()
        index[others] = np.average(index[cell], weights=tilted) + departures
        return np.asarray(special.expit(special.logit(self.chances[rows]) - index[rows] + scale))
