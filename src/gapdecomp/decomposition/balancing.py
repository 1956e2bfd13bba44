"""The features' correction to each mean potential outcome: "Settings" in docs/methods.md.

The annotations' models give the estimate ``E[mu] + sum(v * residual)``, with inverse weights v.
Tilting those and applying the slopes are both linear in the outcome, and neither needs folds.
"""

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
_LEAST_REACH = 0.1


class Hint(NamedTuple):
    """The slopes in a large class, which show where the classifier decides."""

    direction: Array
    reach: float
    unexplained: float  # the share of the outcome's variance that they miss in new rows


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
    hint: Hint | None = None  # from the largest arm, for the others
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
        found.hint = Slopes(features, cells, features.overwritten, counts, fixed).as_hint()
    for arm in sorted(sample.modelled_arms, key=lambda arm: -sizes[arm]):
        residuals = sample.outcome - outcomes[arm]
        slopes = Slopes(features, sample.cells.of_arm(arm), residuals, counts, fixed, found.hint)
        if found.hint is None and len(sample.modelled_arms) > 1:
            found.hint = slopes.as_hint()
        balance = _Balance(sample, features, marks, slopes, propensities[arm], residuals)
        targets = [Population(Key("potential", g, arm), g, arm, shares[g]) for g in GROUPS]
        own = [balance.towards(target) for target in targets]
        steps = own + [balance.towards(target) for target in others if target.arm == arm]
        found.slopes[:, arm] = slopes.coefficients
        found.imbalances[:, arm] = [step.imbalance for step in own] / slopes.reach[:, None]
        for step in steps:
            _add(found.values, step.target, slopes, step.change @ residuals[slopes.rows])
        if errors:
            unseen, lower = slopes.left_out(np.ones(shape[-1], bool))
            # By group, what the features add to every row's prediction.
            predicted = marks.residuals(features.values @ slopes.coefficients.T).T
            predicted[:, slopes.rows] -= lower
            for step in steps:
                by_row = balance.influence(step, unseen, predicted[step.target.group])
                _add(found.influence, step.target, slopes, np.bincount(features.units, by_row))
            found.propensities[arm] = np.concatenate([balance.propensity(step) for step in own])
            found.outcomes[arm] = outcomes[arm] + balance.own_group(predicted, unseen)
    return found


class Slopes:
    """The outcome's slopes on the features within one class: a ridge regression, barely shrunk.

    Each group has its own slopes, which are a shared part plus a departure. The penalty is the
    least that keeps the fit stable, since whatever it shrinks away is selection that is not found.
    The price is noise, and ``left_out`` and ``through_slopes`` measure that.

    Arrays with a value for each row run over the reference's ``cells``, then the focal's. The
    slopes are net of the ``fixed`` columns, and the direction of a ``hint`` is spared the penalty.
    """

    def __init__(
        self,
        features: ImageFeatures,
        cells: list[slice],
        outcome: Array,
        counts: Array,
        fixed: Array,
        hint: Hint | None = None,
    ) -> None:
        self.features = features
        self.hint = hint
        self.cells = cells
        self.width = features.values.shape[1] + 1
        self.rows = np.r_[cells[0], cells[1]]
        self.side = np.repeat(GROUPS, [cell.stop - cell.start for cell in cells])
        weights = (counts * features.weights)[self.rows]
        self.sizes = np.bincount(self.side, counts[self.rows] * (weights > 0))
        self.weights = weights * self.sizes.sum() / weights.sum()
        self._fixed = np.column_stack([fixed[self.rows], self.side])
        with_fixed = self._sums(self._fixed * self.weights[:, None])
        self._net = inverse_gram(self._fixed, self.weights) @ with_fixed
        self.grams = [self._gram(group) for group in GROUPS]
        self._normal = self._penalties()
        for group, gram in zip(GROUPS, self.grams, strict=True):
            self._normal[self._block(group), self._block(group)] += gram
        # By the Cholesky factor, which takes a third of the time of a general inverse.
        lower, _ = lapack.dpotri(np.linalg.cholesky(self._normal), lower=True)
        self._inverse = lower + np.tril(lower, -1).T
        self._outcome = outcome[self.rows]
        sums = [self.sums(self.weights * self._outcome * (self.side == g)) for g in GROUPS]
        self._fit = (self._inverse @ np.concatenate(sums)).reshape(len(GROUPS), -1)
        self.coefficients = self._fit[:, 1:]  # by group and feature

    @cached_property
    def _residuals(self) -> Array:
        return self._outcome - np.concatenate([self.along(self._fit[g], g) for g in GROUPS])

    @cached_property
    def _leverage(self) -> Array:
        """By group, its rows' mean."""
        own = (self._inverse[self._block(g), self._block(g)] * self.grams[g] for g in GROUPS)
        return [product.sum() for product in own] / self.sizes

    def as_hint(self) -> Hint | None:
        if not np.ptp(self._outcome):
            return None
        unseen = self._residuals / (1 - self._leverage[self.side])
        unexplained = np.average(unseen**2, weights=self.weights) / self._outcome.var()
        return Hint(self.coefficients.mean(axis=0), self.reach.mean(), np.fmin(unexplained, 1))

    @cached_property
    def reach(self) -> Array:
        """By group, the share of a new image's signal in the vectors that the slopes recover.

        A ridge fit with normal matrix N and penalty P finds true slopes b less inv(N) P b. This
        averages that loss over the directions of b, for a row that is left out of the fit. It is
        near one where there are several rows for each column.
        """
        features = self.features
        if not features.in_vectors.any():
            return np.ones(len(GROUPS))
        prior = np.r_[0, 1 / (features.variances * features.widths)]
        of_vectors = prior * np.r_[False, features.in_vectors]
        penalty = sum(self._normal[:, self._block(g)] for g in GROUPS) - np.vstack(self.grams)
        lost = np.zeros(len(GROUPS))
        for group, gram in zip(GROUPS, self.grams, strict=True):
            shrunk = np.sum(self._inverse[self._block(group)] @ penalty * of_vectors * gram)
            if shrunk > 0:
                lost[group] = shrunk / (1 - self._leverage[group]) / (prior @ np.diag(gram))
        if self.hint:  # only what it has not found can be lost
            lost = np.minimum(lost * self.hint.unexplained, 1 - self.hint.reach)
        return np.maximum(1 - lost, _LEAST_REACH)

    def _block(self, group: int) -> slice:
        return slice(group * self.width, (group + 1) * self.width)

    def _design(self, at: Array) -> Array:
        """Some rows of the model matrix: a one, and the features net of the fixed columns."""
        design = self.features.matrix.values[self.rows[at]]
        design -= self._fixed[at] @ np.pad(self._net, ((0, 0), (1, 0)))
        return design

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
        x = self.features.values
        return np.add(*(columns[self.side == g].T @ x[cell] for g, cell in enumerate(self.cells)))

    def sums(self, values: Array) -> Array:
        return np.r_[values.sum(), self._sums(values) - (values @ self._fixed) @ self._net]

    def along(self, direction: Array, group: int) -> Array:
        """One group's rows of the model matrix, times a vector or each column of a matrix."""
        fixed = self._fixed[self.side == group] @ (self._net @ direction[1:])
        return self.features.matrix.values[self.cells[group]] @ direction - fixed

    @cached_property
    def varying(self) -> Array:
        """By group, which features vary here. A kind does not, outside its class."""
        variances = np.array([np.diag(gram)[1:] / gram[0, 0] for gram in self.grams])
        return variances > _CONSTANT * self.features.variances

    def penalty(self, rows: float) -> Array:
        """For each feature. It vanishes where there are many more ``rows`` than columns."""
        widths = self.features.widths
        crowding = np.minimum(1, 4 * widths / rows) ** 2
        strength = _PER_COLUMN * widths * crowding + _FLOOR * self.sizes.sum()
        return strength * self.features.variances

    @cached_property
    def thin(self) -> Array:
        """Flag the columns of each setting in which a group has few rows of some kind."""
        features = self.features
        at = np.flatnonzero(features.flags)
        having = np.zeros((len(GROUPS), len(at)))
        for group, cell in enumerate(self.cells):
            ones = features.values[cell][:, at] + features.matrix.shift[at] > 0.5
            having[group] = ones[self.weights[self.side == group] > 0].sum(axis=0)
        lacking = np.bincount(self.side, self.weights > 0)[:, None] - having
        varies = having.any(axis=0) & lacking.any(axis=0)
        few = np.minimum(having, lacking).min(axis=0) < self.features.fewest
        terms = np.array(features.matrix.terms)
        return np.isin(terms, terms[at[varies & few]])

    def _penalties(self) -> Array:
        """On both groups' coefficients, from those on their mean and on their difference."""
        penalty = self.penalty(len(GROUPS) * self.sizes.min())
        hint = self.hint.direction * self.varying.all(axis=0) if self.hint else None
        shared = _spared(penalty + _THIN_SHARED * self.thin, hint)
        departure = _spared(penalty + _THIN_DEPARTURE * self.thin, hint)
        return np.kron([[1, 1], [1, 1]], shared / 4) + np.kron([[1, -1], [-1, 1]], departure)

    def dependence(self, contrasts: Array, mix: Array) -> Array:
        """Each row's weight in ``mix @ coefficients @ contrasts``, as a sum over outcomes."""
        pulls = sum(mix[g] * self._inverse[:, self._block(g)][:, 1:] for g in GROUPS) @ contrasts
        found = np.concatenate([self.along(pulls[self._block(g)], g) for g in GROUPS])
        return (found.T * self.weights).T

    def left_out(self, columns: Array) -> tuple[Array, Array]:
        """What a fit without each row's own cluster says of that row.

        That is its residual, and by group how much lower the ``columns``' part of its prediction
        is. In wide data a row's own fit is far too good, and says nothing of either.
        """
        residuals = self._residuals.copy()
        lower = np.empty((len(GROUPS), len(residuals)))
        chosen = np.r_[False, columns][:, None]
        for at in self._clusters():
            design = self._design(at.ravel()).reshape(*at.shape, -1)
            large = at.shape[1] > max(_LARGE_CLUSTER, len(self._normal))
            moves = (self._refitted if large else self._updated)(at, design, residuals[at])
            whole = (design @ moves)[..., 0]
            residuals[at] += np.where(self.side[at] == 1, whole[1], whole[0])
            lower[:, at] = (design @ (moves * chosen))[..., 0]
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

    def _updated(self, at: Array, design: Array, residuals: Array) -> Array:
        """What small clusters add to each group's coefficients, by Woodbury's identity."""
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
        return pulls @ (weights.swapaxes(1, 2) * unseen)

    def _refitted(self, at: Array, design: Array, residuals: Array) -> Array:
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
        return added

    def through_slopes(
        self, pulls: Array, unseen: Array, mix: Array, key: Array, imbalance: Callable[..., Array]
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
            sums = np.bincount(features.together[self.rows], weights * unseen)
            return float(sums @ sums)

        whole = variance(pulls)
        real = max(0.0, whole - float(np.mean([variance(column) for column in noise.T])))
        return pulls * unseen * (np.sqrt(real / whole) if real else 0)


def _spared(penalty: Array, hint: Array | None) -> Array:
    """The penalty as a matrix, with none on the intercept and next to none along ``hint``."""
    matrix = np.diag(penalty)
    if hint is not None and hint.any():
        pull = penalty * hint
        matrix -= (1 - 1 / len(hint)) * np.outer(pull, pull) / (pull @ hint)
    return np.pad(matrix, (1, 0))


def _add(totals: dict[Any, Any], target: Population, slopes: Slopes, value: Array | float) -> None:
    scale = target.sign * target.weights.sum() / slopes.reach[target.group]
    totals[target.moment] = totals.get(target.moment, 0) + scale * value


class _Step(NamedTuple):
    """One cell, reweighted to stand for a target."""

    target: Population
    shares: Array  # the target's weights, for every row of the features
    inverse: Array  # the cell's weights before the features are seen, likewise
    imbalance: Array  # the features' residuals under the first less under the second
    tilt: Array  # the slopes of the weights' logarithm on the features
    change: Array  # of the weight of each of the arm's rows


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

    def own_group(self, predicted: Array, unseen: Array) -> Array:
        """What the features add to each of the sample's predictions, under its group's slopes."""
        added = np.empty(len(self.sample))
        for group, rows in enumerate(self.sample.groups):
            cell = self.slopes.cells[group]
            own = self.slopes.side == group
            left = self.residuals[cell] - unseen[own] - predicted[group, cell]
            intercept = np.average(left, weights=self.slopes.weights[own])
            added[rows] = intercept + predicted[group, rows]
        return added

    def influence(self, step: _Step, unseen: Array, predicted: Array) -> Array:
        """Each row's: through the two means, through the mark, and through the slopes."""
        contrast = self.marks.contrasts(step.shares - step.inverse)
        by_row = contrast * predicted
        by_row -= step.shares * (step.shares @ predicted)
        by_row += step.inverse * (step.inverse @ predicted)
        cells = self.sample.cells.codes
        weights = self.features.weights[: len(cells)]
        by_row[: len(cells)] *= self.sample.clustering.in_means(cells, weights)

        def imbalance(signs: Array) -> Array:
            flipped = self.marks.contrasts(signs * contrast[:, None])
            return (flipped.T @ self.features.values).T

        mix = np.eye(len(GROUPS))[step.target.group]
        through = self.slopes.through_slopes(step.change, unseen, mix, by_row, imbalance)
        by_row[self.slopes.rows] += through
        return by_row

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
        return special.expit(special.logit(self.propensities[rows]) - index[rows] + scale)
