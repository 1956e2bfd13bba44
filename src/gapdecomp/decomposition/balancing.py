"""The features' correction to each mean potential outcome.

The annotations' models give the estimate ``E[mu] + sum(v * residual)``, with inverse weights v.
Under those weights, a class's rows still differ from their group in the features. The weights are
tilted towards closing that imbalance, and the outcome's slopes are applied to what is left of it.
Both steps are linear in the outcome, and neither needs a split into folds.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special
from scipy.linalg import lapack

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import GROUPS, UNTREATED, Key, shares_of
from gapdecomp.decomposition.settings import ImageFeatures, MarkRegression, inverse_gram

_TILT_PENALTY = 30  # times the slopes'. Noise in an exponent would make the weights uneven.
_STEEPEST = 2.0
_LARGEST_EXPONENT = 700
_PER_COLUMN = 0.1
_FLOOR = 1e-9
_CONSTANT = 1e-10
_THIN_DEPARTURE = 2.0  # in rows: how far a group that hardly has a kind leans on the other group
_THIN_SHARED = 0.02
_NEGLIGIBLE = 1e-4  # a correlation between the two groups' slopes
_STRIP_CELLS = 2**20
_LARGE_CLUSTER = 128
_FLIPS = 32
_WIDE_FLIPS = 6  # enough where every flip is already an average over many columns
_WIDE = 256


class Population(NamedTuple):
    """A moment that holds ``sign`` times one arm's outcomes, summed over a group's rows."""

    moment: Hashable
    group: int
    arm: int
    weights: Array  # for each of the group's rows
    sign: int = 1


@dataclass(eq=False)
class Corrections:
    """What the features add to each moment and, if errors are wanted, what else follows from it."""

    slopes: Array  # by group, arm and feature
    imbalances: Array  # likewise: the group's mean less the cell's, under the inverse weights
    propensities: list[Array]  # by arm, given the annotations and the features
    outcomes: list[Array]
    hint: Array | None = None  # the slopes in the largest arm, for the others
    values: dict[Any, float] = field(default_factory=dict)
    influence: dict[Any, Array] = field(default_factory=dict)  # of each of the features' units


def correct(
    sample: Sample,
    counts: Array,
    propensities: Sequence[Array],
    outcomes: Sequence[Array],
    others: Sequence[Population] = (),
    *,
    errors: bool = False,
) -> Corrections:
    """For each mean potential outcome, and any ``others``, from the annotations' predictions."""
    features = sample.features
    assert features is not None
    shares = [shares_of(sample.weighted(counts)[rows]) for rows in sample.groups]
    counts = np.r_[counts, np.ones(len(features) - len(sample))]
    marks = MarkRegression(features, counts * features.weights, sample.cells.arms)
    shape = (*sample.cells.sizes.shape, features.values.shape[1])
    found = Corrections(np.zeros(shape), np.zeros(shape), list(propensities), list(outcomes))
    sizes = sample.table_cells.sizes.sum(axis=0)
    fixed = features.annotations.values
    if features.overwritten is not None and sizes.argmax() == UNTREATED:
        # False alarms that do not count still show where the classifier decides.
        cells = sample.cells.of_arm(UNTREATED)
        without = Slopes(features, cells, features.overwritten, counts, fixed)
        found.hint = without.coefficients.mean(axis=0)
    for arm in sorted(sample.modelled_arms, key=lambda arm: -sizes[arm]):
        residuals = sample.outcome - outcomes[arm]
        slopes = Slopes(features, sample.cells.of_arm(arm), residuals, counts, fixed, found.hint)
        if found.hint is None and len(sample.modelled_arms) > 1:
            found.hint = slopes.coefficients.mean(axis=0)
        balance = _Balance(sample, features, marks, slopes, propensities[arm], residuals)
        own = [
            balance.towards(Population(Key("potential", g, arm), g, arm, shares[g])) for g in GROUPS
        ]
        steps = own + [balance.towards(target) for target in others if target.arm == arm]
        found.slopes[:, arm] = slopes.coefficients
        found.imbalances[:, arm] = [step.imbalance for step in own]
        for step in steps:
            _add(found.values, step.target, step.change @ residuals[slopes.rows])
        if errors:
            unseen, predicted = balance.predictions()
            for step in steps:
                by_row = balance.influence(step, unseen, predicted[step.target.group])
                _add(found.influence, step.target, np.bincount(features.units, by_row))
            found.propensities[arm] = np.concatenate([balance.propensity(step) for step in own])
            found.outcomes[arm] = outcomes[arm] + balance.own_group(predicted, unseen)
    return found


def _add(totals: dict[Any, Any], target: Population, value: Array | float) -> None:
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
    propensities: Array
    residuals: Array

    def towards(self, target: Population) -> _Step:
        group = target.group
        cell = self.slopes.cells[group]
        shares, inverse = np.zeros((2, len(self.features)))
        shares[self.sample.groups[group]] = target.weights / target.weights.sum()
        inverse[cell] = shares[cell] / self.propensities[cell]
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
        cells = self.sample.cells.codes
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
        """The propensity of the arm, for each of the group's rows, that the tilted weights imply.

        The tilt says nothing of directions in which only other arms' rows vary. So their log odds
        get the mean that the tilted rows have, and no more spread than the arm's own.
        """
        rows = self.sample.groups[step.target.group]
        cell = self.slopes.cells[step.target.group]
        index = self.marks.residuals(self.features.values @ step.tilt)
        odds = step.shares[cell] * (1 / self.propensities[cell] - 1)
        scale = special.logsumexp(index[cell], b=odds / odds.sum())
        tilted = odds * np.exp(np.minimum(index[cell] - scale, _LARGEST_EXPONENT))
        others = np.r_[rows.start : cell.start, cell.stop : rows.stop]
        departures = index[others] - index[others].mean()
        if departures.std() > index[cell].std():
            departures *= index[cell].std() / departures.std()
        index[others] = np.average(index[cell], weights=tilted) + departures
        return np.asarray(
            special.expit(special.logit(self.propensities[rows]) - index[rows] + scale)
        )


class Slopes:
    """The outcome's slopes on the features within one class: a ridge regression, barely shrunk.

    Each group has its own slopes, which are a shared part plus a departure. The penalty is the
    least that keeps the fit stable, since whatever it shrinks away is selection that is not found.
    The price is noise, and ``left_out`` and ``through_slopes`` measure that.

    Arrays with a value for each row run over the reference's ``cells``, then the focal's.

    ``fixed`` are columns, such as annotations, that the slopes are net of. ``hint`` is a direction
    that is spared the penalty: the slopes in a larger class, which show where the classifier
    decides far better than a rare class can.
    """

    def __init__(
        self,
        features: ImageFeatures,
        cells: list[slice],
        outcome: Array,
        counts: Array,
        fixed: Array,
        hint: Array | None = None,
    ) -> None:
        self.features = features
        self.cells = cells
        self.width = features.values.shape[1] + 1
        self.rows = np.r_[cells[0], cells[1]]
        self.side = np.repeat(GROUPS, [cell.stop - cell.start for cell in cells])
        weights = (counts * features.weights)[self.rows]
        self.sizes = np.bincount(self.side, counts[self.rows] * (weights > 0))
        self.weights = weights * self.sizes.sum() / weights.sum()
        self._fixed = np.column_stack([fixed[self.rows], self.side])
        self._net = inverse_gram(self._fixed, self.weights) @ self._sums(
            self._fixed * self.weights[:, None]
        )
        self.grams = [self._gram(group) for group in GROUPS]
        self._normal = self._penalties(hint)
        for group, gram in zip(GROUPS, self.grams, strict=True):
            self._normal[self._block(group), self._block(group)] += gram
        self._inverse = _inverted(self._normal)
        self._outcome = outcome[self.rows]
        sums = [self.sums(self.weights * self._outcome * (self.side == g)) for g in GROUPS]
        self._fit = (self._inverse @ np.concatenate(sums)).reshape(len(GROUPS), -1)

    @property
    def coefficients(self) -> Array:
        """By group and feature."""
        return self._fit[:, 1:]

    def _block(self, group: int) -> slice:
        return slice(group * self.width, (group + 1) * self.width)

    def _design(self, at: Array) -> Array:
        """Some rows of the model matrix: a one, and the features net of the fixed columns."""
        design = self.features.matrix.values[self.rows[at]]
        design -= self._fixed[at] @ np.pad(self._net, ((0, 0), (1, 0)))
        return np.asarray(design)

    def _gram(self, group: int) -> Array:
        own = np.flatnonzero((self.side == group) & (self.weights > 0))
        gram = np.zeros((self.width, self.width))
        step = max(256, _STRIP_CELLS // self.width)
        for start in range(0, len(own), step):
            strip = own[start : start + step]
            design = self._design(strip)
            design *= np.sqrt(self.weights[strip, None])
            gram += design.T @ design
        return gram

    def _sums(self, columns: Array) -> Array:
        """The cross-products of some columns with the features as they are."""
        x = self.features.values
        return np.asarray(
            sum(columns[self.side == g].T @ x[cell] for g, cell in enumerate(self.cells))
        )

    def sums(self, values: Array) -> Array:
        """The model matrix's columns, summed under these values."""
        return np.r_[values.sum(), self._sums(values) - (values @ self._fixed) @ self._net]

    def along(self, direction: Array, group: int) -> Array:
        """One group's rows of the model matrix, times a vector or each column of a matrix."""
        fixed = self._fixed[self.side == group] @ (self._net @ direction[1:])
        return np.asarray(self.features.matrix.values[self.cells[group]] @ direction - fixed)

    @cached_property
    def varying(self) -> Array:
        """By group, which features vary here. A kind does not, outside its class."""
        variances = np.array([np.diag(gram)[1:] / gram[0, 0] for gram in self.grams])
        return np.asarray(variances > _CONSTANT * self.features.variances)

    def penalty(self, rows: float) -> Array:
        """For each feature. It vanishes where there are many more ``rows`` than columns."""
        widths = self.features.widths
        crowding = np.minimum(1, 4 * widths / rows) ** 2
        strength = _PER_COLUMN * widths * crowding + _FLOOR * self.sizes.sum()
        return np.asarray(strength * self.features.variances)

    @cached_property
    def thin(self) -> Array:
        """Flag the columns of each setting in which a group has few rows of some kind."""
        features = self.features
        at = np.flatnonzero(features.flags)
        having = np.array(
            [
                (self.weights[self.side == g] > 0)
                @ (features.values[cell][:, at] + features.matrix.shift[at] > 0.5).astype(float)
                for g, cell in enumerate(self.cells)
            ]
        )
        lacking = np.bincount(self.side, self.weights > 0)[:, None] - having
        varies = having.any(axis=0) & lacking.any(axis=0)
        few = np.minimum(having, lacking).min(axis=0) < self.features.fewest
        terms = np.array(features.matrix.terms)
        return np.isin(terms, terms[at[varies & few]])

    def _penalties(self, hint: Array | None) -> Array:
        """On both groups' coefficients, from those on their mean and on their difference."""
        penalty = self.penalty(len(GROUPS) * self.sizes.min())
        if hint is not None:
            hint = hint * self.varying.all(axis=0)
        shared = _spared(penalty + _THIN_SHARED * self.thin, hint)
        departure = _spared(penalty + _THIN_DEPARTURE * self.thin, hint)
        return np.kron([[1, 1], [1, 1]], shared / 4) + np.kron([[1, -1], [-1, 1]], departure)

    def dependence(self, contrasts: Array, mix: Array) -> Array:
        """Each row's weight in ``mix @ coefficients @ contrasts``, as a sum over outcomes."""
        pulls = sum(mix[g] * self._inverse[:, self._block(g)][:, 1:] for g in GROUPS) @ contrasts
        found = np.concatenate([self.along(pulls[self._block(g)], g) for g in GROUPS])
        return np.asarray((found.T * self.weights).T)

    def left_out(self, columns: Array) -> tuple[Array, Array]:
        """What a fit without each row's own cluster says of that row.

        That is its residual, and by group how much lower the ``columns``' part of its prediction
        is. In wide data a row's own fit is far too good, and says nothing of either.
        """
        fitted = np.concatenate([self.along(self._fit[group], group) for group in GROUPS])
        residuals = self._outcome - fitted
        lower = np.empty((len(GROUPS), len(residuals)))
        others = ~np.r_[False, columns]
        for at in self._clusters():
            design = self._design(at.ravel()).reshape(*at.shape, -1)
            large = at.shape[1] > max(_LARGE_CLUSTER, len(self._normal))
            method = self._refitted if large else self._updated
            whole, of_others = method(at, design, residuals[at], others)
            residuals[at] += np.where(self.side[at] == 1, whole[1], whole[0])
            lower[:, at] = whole - of_others
        return residuals, lower

    def _clusters(self) -> Iterator[Array]:
        """The rows of a few clusters of one size at a time, a cluster to a line."""
        units = self.features.together[self.rows]
        order = np.argsort(units, kind="stable")
        sizes = np.bincount(units)[units[order]]
        for size in np.unique(sizes):
            lines = order[sizes == size].reshape(-1, size)
            step = max(1, 2**19 // (size * max(size, self.width)))
            yield from (lines[at : at + step] for at in range(0, len(lines), step))

    @cached_property
    def _coupled(self) -> list[tuple[int, int]]:
        """Whose rows move whose slopes. In a large sample, each group's move only its own."""
        scales = np.split(np.sqrt(np.diag(self._inverse)), len(GROUPS))
        across = self._inverse[self._block(0), self._block(1)] / np.outer(*scales)
        apart = np.abs(across).max() < _NEGLIGIBLE
        return [(own, other) for own in GROUPS for other in GROUPS if own == other or not apart]

    def _updated(
        self, at: Array, design: Array, residuals: Array, part: Array
    ) -> tuple[Array, Array]:
        """What small clusters add to their own rows' predictions, by Woodbury's identity.

        It is given under each group's slopes: in all, and for a ``part`` of the columns.
        """
        side = self.side[at]
        pulls = np.zeros((len(GROUPS), *design.shape))
        for own, other in self._coupled:
            block = self._inverse[self._block(own), self._block(other)]
            if (side == own).all():
                np.matmul(design.reshape(at.size, -1), block, out=pulls[other].reshape(at.size, -1))
            elif (side == own).any():
                pulls[other, side == own] = design[side == own] @ block
        pulls = pulls.swapaxes(2, 3)
        weights = self.weights[at][:, None]
        hats = design @ pulls * weights
        hat = np.where(side[..., None] == 1, hats[1], hats[0])
        unseen = np.linalg.solve(np.eye(at.shape[1]) - hat, residuals[..., None])
        of_part = design[..., part] @ pulls[:, :, part] * weights
        return (hats @ unseen)[..., 0], (of_part @ unseen)[..., 0]

    def _refitted(
        self, at: Array, design: Array, residuals: Array, part: Array
    ) -> tuple[Array, Array]:
        """The same for large clusters, from the normal equations without each."""
        added = np.empty((len(GROUPS), len(at), self.width, 1))
        for cluster, (rows, own) in enumerate(zip(at, design, strict=True)):
            normal = self._normal.copy()
            sums = []
            for group in GROUPS:
                weighted = own.T * (self.weights[rows] * (self.side[rows] == group))
                normal[self._block(group), self._block(group)] -= weighted @ own
                sums.append(weighted @ residuals[cluster])
            added[:, cluster, :, 0] = np.split(np.linalg.solve(normal, np.concatenate(sums)), 2)
        return (design @ added)[..., 0], (design[..., part] @ added[:, :, part])[..., 0]

    def through_slopes(
        self,
        dependence: Array,
        residuals: Array,
        mix: Array,
        key: Array,
        imbalance: Callable[[Array], Array],
    ) -> Array:
        """Each row's influence on slopes times an imbalance, by way of the slopes.

        Both factors are noisy, and the product of their noises is already in the influence by way
        of the imbalance. With wide features that is much of the variance, so it is taken out here.
        It is measured on imbalances of pure noise: those that ``imbalance`` gives when each
        cluster's sign is flipped at random. Signs follow the order of the clusters' ``key``, so
        the order of the table does not matter.
        """
        features = self.features
        ranks = np.argsort(np.argsort(np.bincount(features.together, key), kind="stable"))
        flips = _WIDE_FLIPS if self.width > _WIDE else _FLIPS
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(ranks), flips))
        noise = self.dependence(imbalance(signs[ranks[features.together]]), mix)

        def variance(weights: Array) -> float:
            sums = np.bincount(features.together[self.rows], weights * residuals)
            return float(sums @ sums)

        whole = variance(dependence)
        real = max(0.0, whole - float(np.mean([variance(column) for column in noise.T])))
        return np.asarray(dependence * residuals * (np.sqrt(real / whole) if real else 0))


def _inverted(normal: Array) -> Array:
    """By its Cholesky factor, which takes a third of the time of a general inverse."""
    lower, _ = lapack.dpotri(np.linalg.cholesky(normal), lower=True)
    return np.asarray(lower + np.tril(lower, -1).T)


def _spared(penalty: Array, hint: Array | None) -> Array:
    """The penalty as a matrix, with none on the intercept and next to none along ``hint``."""
    matrix = np.diag(penalty)
    if hint is not None and hint.any():
        pull = penalty * hint
        matrix -= (1 - 1 / len(hint)) * np.outer(pull, pull) / (pull @ hint)
    return np.pad(matrix, (1, 0))
