"""What the default models would miss: steps and products, and rows sampled on the class or on Y.

A candidate is judged by the sum of its score statistics: for the class within each group, and for
the outcome within each cell. The best is added while it passes a Bonferroni bound.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.decomposition.nuisance import class_model
from gapdecomp.decomposition.sample import Sample
from gapdecomp.decomposition.score import GROUPS
from gapdecomp.diagnostics import Diagnostics, note, warning
from gapdecomp.errors import ModelWarning
from gapdecomp.inference.linear import Design
from gapdecomp.inference.logistic import Logit

_MOST_TERMS = 8
_STRONGEST = 24  # with more covariates than this, only those most tied to the class or outcome
_LEVEL = 0.05
_LEVEL_OF_EACH = 0.01
_SHORTLIST = 8  # of the steps and of the products, this many get the exact statistic
_ROWS_PER_BIN = 24
_FEWEST_BINS = 32
_MOST_BINS = 2048
_TAIL = 1 / 32  # no step leaves less than this share of the rows on one side
_STEEPNESSES = (3, 10, 30)  # per standard deviation, of the smooth steps that are turned in turn
_TURNS = 15
_PER_SLOPE = 6.0  # what each slope of a turned step must add to its statistic
_SAMPLING_LEVEL = 0.001
_MATERIAL = 0.01  # the share of the weights' squares that the class or the outcome must explain


def searched(sample: Sample) -> tuple[Sample, Diagnostics]:
    """The sample, with any terms that the search finds among its covariates."""
    matrix = sample.covariates
    chosen = _strongest(sample)
    pool = [_Column(matrix.names[j], matrix.columns[:, j].copy(), matrix.shift[j]) for j in chosen]
    steps = _with_cuts(pool, sample)
    models = _Models(sample, pool, {})
    sums = models.index_steps() if len(pool) > 1 else []
    added: list[_Column] = []
    while (best := models.next(steps, sums)).p_value < _LEVEL and len(added) < _MOST_TERMS:
        added.append(best.column)
        models = _Models(sample, [*pool, *added], models.logits)
    if not added:
        return sample, ()
    names = [column.name for column in added]
    terms = np.column_stack([column.values for column in added])
    spread = np.average(_centred(terms, sample.counts) ** 2, axis=0, weights=sample.counts)
    variances = np.r_[sample.variances, spread]
    covariates = matrix.beside(terms, names, names, np.zeros(len(names)))
    wider = replace(sample, covariates=covariates, variances=variances, added=tuple(names))
    said = note("searched_terms", "The search added what linear models miss: {of:8}.", of=names)
    # A term that only one of the two kinds of model lacks causes no bias.
    if best.p_value >= _LEVEL or best.p_of_each >= _LEVEL_OF_EACH:
        return wider, (said,)
    wording = (
        "After {most} added terms, the models of the class and the outcome both still miss one "
        "({term}), so selection and effect may be biased. Add such terms yourself, or give "
        "decompose boosted trees as outcome_model and propensity_model."
    )
    missed = warning(ModelWarning, "missed_term", wording, most=len(added), term=best.column.name)
    return wider, (missed, said)


def sampled_on(sample: Sample, *, weighted: bool) -> Diagnostics:
    """Whether the weights depend on the class or the outcome, given the covariates.

    Models that are not then ``weighted`` describe the sample, and not the population.
    """
    if sample.weights is None or np.ptp(sample.weights) == 0:
        return ()
    names = (sample.names.treatment, sample.names.outcome)
    tied = " and ".join(
        name
        for name, targets in zip(names, _targets(sample), strict=True)
        if any(_tied_to_weights(sample, rows, target) for rows, target in targets)
    )
    cause = "The weights depend on {tied}, even given the covariates, as if rows were sampled so. "
    effect = "The models were therefore fitted under the weights too."
    found = note("weighted_models", cause + effect, tied=tied)
    if not weighted:
        effect = (
            "These models ignore the weights, so selection and effect are biased. Use the default "
            "models, with search=True, which are then weighted."
        )
        found = warning(ModelWarning, "unweighted_models", cause + effect, tied=tied)
    return (found,) if tied else ()


def _tied_to_weights(sample: Sample, rows: slice, target: Array) -> bool:
    assert sample.weights is not None
    x, counts = sample.covariates.values[rows], sample.counts[rows]
    size = counts.sum()
    if np.ptp(target) == 0 or size <= 2 * x.shape[1]:
        return False
    both = np.column_stack([sample.weights[rows], target])
    normal = Design.plain(x).gram(counts[None], slice(None))[0]
    normal += size * 1e-9 * np.diag(np.r_[0, sample.variances])
    weights, values = (both - x @ np.linalg.solve(normal, x.T @ (both * counts[:, None]))).T
    scores = counts * weights * values
    squares = counts @ values**2
    variance = max(sample.squares(scores, rows), counts @ weights**2 * squares / size)
    critical = special.chdtri(1, _SAMPLING_LEVEL / (len(sample.cells.arms) - 1))
    material = _MATERIAL * squares * (counts @ both[:, 0] ** 2)
    return bool(scores.sum() ** 2 > max(critical * variance, material))


def _forks(low: int, high: int) -> Iterator[tuple[int, int, int]]:
    """The arms halved again and again, which turns one choice into uncorrelated pairs."""
    if high - low > 1:
        middle = (low + high) // 2
        yield low, middle, high
        yield from _forks(middle, high)
        yield from _forks(low, middle)


def _targets(sample: Sample) -> tuple[list[tuple[slice, Array]], list[tuple[slice, Array]]]:
    """What the models predict, and in which rows: each fork of the class, and each cell's Y."""
    cells = sample.cells
    of_class = []
    for group in GROUPS:
        for low, middle, high in _forks(0, len(cells.arms)):
            rows = cells.between(group, low, high)
            of_class.append((rows, 1.0 * (sample.arm[rows] >= middle)))
    return of_class, [(cells[cell], sample.outcome[cells[cell]]) for cell in cells]


def _strongest(sample: Sample) -> Array:
    """The covariates to search among, by their score statistics for the class and the outcome."""
    count = len(sample.covariates.names)
    if count <= _STRONGEST:
        return np.arange(count)
    of_class, of_outcome = _targets(sample)
    strength = np.zeros(count)
    for rows, target in of_class + of_outcome:
        if np.ptp(target) > 0:
            y = _centred(target, sample.counts[rows])
            counted = sample.counts[rows] * y
            strength += (counted @ sample.covariates.columns[rows]) ** 2 / (counted @ y)
    return np.sort(np.argsort(-strength / sample.variances, kind="stable")[:_STRONGEST])


def _standard(values: Array, counts: Array) -> Array:
    values = _centred(values, counts)
    return values / (np.sqrt(counts @ values**2 / counts.sum()) or 1)


def _penalty(width: int) -> Array:
    return np.diag(np.r_[0, np.ones(width - 1)])


def _summed(x: Array, slopes: Array) -> Array:
    """Column by column, so that equal rows get equal values, and so one side of every cut."""
    return reduce(np.add, x.T * slopes[:, None])


def _centred(values: Array, counts: Array) -> Array:
    return values - counts @ values / counts.sum()


@dataclass(frozen=True, eq=False)
class _Column:
    """A covariate, or a term made of covariates. Its own values are ``values + shift``."""

    name: str
    values: Array
    shift: float = 0.0

    def times(self, other: Self, counts: Array) -> Self:
        first, second = (f"({own.name})" if " " in own.name else own.name for own in (self, other))
        name = f"{first} squared" if other is self else f"{first}:{second}"
        return type(self)(name, _centred(self.values, counts) * _centred(other.values, counts))

    def above(self, cut: float) -> Self:
        return type(self)(f"{self.name} > {cut + self.shift:.4g}", (self.values > cut) * 1.0)


class _Residuals(NamedTuple):
    """What one model leaves unexplained in its rows, and the variance that it expects there.

    Both are summed over the ``counts`` of rows that each row stands for.
    """

    rows: slice
    counts: Array
    values: Array
    variances: Array
    of_class: bool


@dataclass(frozen=True, eq=False)
class _Steps:
    """The cuts of one covariate, and how many of them each row lies above."""

    column: _Column
    cuts: Array
    bins: Array

    @classmethod
    def of(cls, column: _Column, counts: Array) -> Self:
        size = counts.sum()
        count = int(np.clip(size // _ROWS_PER_BIN, _FEWEST_BINS, _MOST_BINS))
        order = np.argsort(column.values)
        ranked = column.values[order]
        ranks = np.linspace(_TAIL, 1 - _TAIL, count - 1) * size
        cuts = np.unique(ranked[np.searchsorted(np.cumsum(counts[order]), ranks, "right")])
        cuts = cuts[cuts < ranked[-1]]
        if ((ranked == ranked[0]) | (ranked == ranked[-1])).all():
            cuts = cuts[:0]  # a binary covariate is its own step
        bins = np.empty(len(ranked), np.intp)
        ends = np.r_[0, np.searchsorted(ranked, cuts, "right"), len(ranked)]
        bins[order] = np.repeat(np.arange(len(cuts) + 1), np.diff(ends))
        return cls(column, cuts, bins)

    def scores(self, models: Sequence[_Residuals]) -> Array:
        """Each cut's summed score statistics, allowing only for the covariate's own slope."""
        total = np.zeros(len(self.cuts))
        for model in models:
            x = self.column.values[model.rows]
            x = x - model.variances @ x / model.variances.sum()
            above = self._above(model, model.variances)
            spread = above * (1 - above / model.variances.sum())
            slope_spread = model.variances @ x**2
            if slope_spread > 0:
                spread -= self._above(model, model.variances * x) ** 2 / slope_spread
            total += _ratio(self._above(model, model.values) ** 2, spread, model)
        return total

    def _above(self, model: _Residuals, values: Array) -> Array:
        sums = np.bincount(self.bins[model.rows], values, len(self.cuts) + 1)
        return sums.sum() - np.cumsum(sums)[:-1]


def _with_cuts(columns: list[_Column], sample: Sample) -> list[_Steps]:
    found = (_Steps.of(column, sample.counts) for column in columns)
    return [steps for steps in found if len(steps.cuts)]


def _product_scores(columns: Array, models: Sequence[_Residuals]) -> Array:
    """The summed score statistics of every pair's product, with no allowance for other terms."""
    total = np.zeros((columns.shape[1], columns.shape[1]))
    for model in models:
        x = _centred(columns[model.rows], model.counts)
        squares = x * x
        spread = (squares.T * model.variances) @ squares
        spread -= ((x.T * model.variances) @ x) ** 2 / model.variances.sum()
        total += _ratio(((x.T * model.values) @ x) ** 2, spread, model)
    return total


def _ratio(squares: Array, spread: Array, model: _Residuals) -> Array:
    """A candidate that hardly varies in a model's rows says nothing of that model."""
    varies = spread > 1e-9 * model.variances.sum()
    return np.where(varies, squares / np.where(varies, spread, 1), 0)


class _Best(NamedTuple):
    column: _Column
    p_value: float  # multiplied by the number of candidates
    statistic: float
    evidence: float  # its statistic, less what the best of as many useless candidates would have
    p_of_each: float  # the larger of the plain p-values for the class alone and the outcome alone


class _Models:
    """A ridge logit for the class in each group, and a ridge regression in each cell.

    The logits start from those ``before``, which lack the last column.
    """

    def __init__(self, sample: Sample, columns: list[_Column], before: dict[int, Array]) -> None:
        self.sample, self.columns = sample, columns
        standard = [_standard(column.values, sample.counts) for column in columns]
        self.x = np.array([np.ones(len(sample)), *standard]).T
        self.residuals: list[_Residuals] = []
        self.logits: dict[int, Array] = {}  # by group, where the model converged
        self.class_slopes: list[Array] = []  # roughly in standard errors
        self.outcome_slopes: list[Array] = []
        for g in GROUPS:
            self._fit_class(g, np.insert(before[g], len(columns), 0, -1) if g in before else None)
        for rows, outcome in _targets(sample)[1]:
            if np.ptp(outcome) > 0:
                self._fit_outcome(rows)

    def _fit_class(self, group: int, start: Array | None) -> None:
        cells, rows = self.sample.cells, self.sample.groups[group]
        design = Design.plain(self.x[rows], _penalty(self.x.shape[1]))
        arm, counts = self.sample.arm[rows], self.sample.counts[rows]
        model = class_model(self.sample).fit(design, arm, counts, start)
        if not np.isfinite(model.coefficients).all():
            return
        self.logits[group] = model.coefficients
        fitted, slopes = model.fitted, np.atleast_2d(model.coefficients)[:, 1:]
        precision = (fitted * (1 - fitted))[-len(slopes) :] @ counts
        self.class_slopes.extend(slopes * np.sqrt(precision)[:, None])
        for low, middle, high in _forks(0, len(cells.arms)):
            fork = cells.between(group, low, high)
            own = slice(fork.start - rows.start, fork.stop - rows.start)
            p = fitted[middle:high, own].sum(axis=0) / fitted[low:high, own].sum(axis=0)
            errors = counts[own] * ((arm[own] >= middle) - p)
            variances = counts[own] * p * (1 - p)
            self.residuals.append(_Residuals(fork, counts[own], errors, variances, True))

    def _fit_outcome(self, rows: slice) -> None:
        x, counts = self.x[rows], self.sample.counts[rows]
        y = _standard(self.sample.outcome[rows], counts)
        counted = x.T * counts
        coefficients = np.linalg.solve(counted @ x + _penalty(x.shape[1]), counted @ y)
        self.outcome_slopes.append(coefficients[1:] * np.sqrt(counts.sum()))
        left = y - x @ coefficients
        variance = counts @ left**2 / counts.sum()
        self.residuals.append(_Residuals(rows, counts, counts * left, counts * variance, False))

    def index_steps(self) -> list[_Steps]:
        """The steps along the direction that the models' slopes have most in common.

        Only a step that the class and the outcome both have causes bias, and it tilts them all. The
        outcome's are also tried alone, as the class may lean more on something else.
        """
        both = self.class_slopes + self.outcome_slopes
        directions = [np.linalg.svd(own, False)[2][0] for own in (both, self.outcome_slopes) if own]
        indexes = [_Column("the index", _summed(self.x[:, 1:], own)) for own in directions]
        return _with_cuts(indexes, self.sample)

    def next(self, steps: list[_Steps], sums: list[_Steps]) -> _Best:
        """The best step or product; or a step along a sum of covariates, if that is better.

        The rough step is the test of the second, and turning it only mends its direction.
        """
        best, rough = self.best(steps, products=True), self.best(sums, products=False)
        if rough.p_value >= _LEVEL or rough.evidence < best.evidence / 2:
            return best
        count = min(self.sample.given_columns, _STRONGEST)
        step, used = rough.column, np.arange(count)
        found = [best] if best.p_value < _LEVEL else []
        for _ in range(2):  # along all the covariates, and then along those that matter
            ways = special.comb(count, len(used)) * np.exp(_PER_SLOPE * len(used) / 2)
            step, chief = self._turned(step, used)
            turned = self._judge([step], ways * len(sums[0].cuts))
            if turned.statistic >= rough.statistic:
                found.append(_Best(step, rough.p_value, *turned[2:]))
            if len(chief) == len(used):
                break
            used = chief
        return max(found, key=lambda own: own.evidence, default=best)

    def _turned(self, step: _Column, used: Array) -> tuple[_Column, Array]:
        """The step in a sum of the ``used`` covariates, near this one, with the largest statistics.

        The index gives its direction too roughly: the rows on the wrong side would leave a bias.
        So a smooth step is fitted, and then steeper ones. Also gives the chief covariates in it.
        """
        x, counts = self.x[:, 1 + used], self.sample.counts

        def index(at: Array) -> tuple[Array, float]:
            length = np.sqrt(counts @ (x @ at[1:]) ** 2 / counts.sum())
            return (at[0] + x @ at[1:]) / length, length

        def loss(at: Array, steepness: float) -> tuple[float, Array]:
            values, length = index(at)
            smooth = special.expit(steepness * values)
            total, slope = 0.0, np.zeros(len(x))
            for model, left in self._net(smooth):
                spread = model.variances @ left**2 + 1e-8 * model.variances.sum()
                size = model.values @ left / spread
                total += size**2 * spread
                slope[model.rows] += 2 * size * (model.values - size * model.variances * left)
            slope *= steepness * smooth * (1 - smooth) / length
            lengthening = (counts * (x @ at[1:])) @ x / (counts.sum() * length)
            return -total, -np.r_[slope.sum(), slope @ x - slope @ values * lengthening]

        design = Design.plain(self.x[:, np.r_[0, 1 + used]], _penalty(len(used) + 1))
        at = Logit.fit(design, step.values, counts).coefficients
        for steepness in _STEEPNESSES:
            start = at / index(at)[1]
            limits = {"maxiter": _TURNS}
            at = optimize.minimize(loss, start, (steepness,), "L-BFGS-B", True, options=limits).x
        sizes = np.abs(at[1:])
        chief = used[sizes >= min(sizes.max() / 4, np.sort(sizes)[-2])]
        name = f"a step in a sum of {', '.join(self.columns[j].name for j in chief)}"
        return _Column(name, 1.0 * (_summed(x, at[1:]) > -at[0])), chief

    @cached_property
    def _projections(self) -> list[Array]:
        """For each model, what gives the coefficients of a candidate on the terms that it has."""
        found = []
        for model in self.residuals:
            x = self.x[model.rows]
            weighted = x.T * model.variances
            ridge = 1e-9 * model.variances.sum() * _penalty(x.shape[1])
            found.append(np.linalg.inv(weighted @ x + ridge) @ weighted)
        return found

    def _net(self, candidates: Array) -> Iterator[tuple[_Residuals, Array]]:
        for model, projection in zip(self.residuals, self._projections, strict=True):
            own = candidates[model.rows]
            yield model, own - self.x[model.rows] @ (projection @ own)

    def best(self, steps: list[_Steps], *, products: bool) -> _Best:
        counts = self.sample.counts
        ranked = [(found.scores(self.residuals), found) for found in steps]
        ranked.sort(key=lambda pair: -pair[0].max())
        shortlist = [own.column.above(own.cuts[s.argmax()]) for s, own in ranked[:_SHORTLIST]]
        tried = sum(len(found.cuts) for found in steps)
        if products:
            first, second = np.triu_indices(len(self.columns))
            scores = _product_scores(self.x[:, 1:], self.residuals)[first, second]
            for k in np.argsort(-scores, kind="stable")[:_SHORTLIST]:
                shortlist.append(self.columns[first[k]].times(self.columns[second[k]], counts))
            tried += len(scores)
        return self._judge(shortlist, tried)

    def _judge(self, shortlist: list[_Column], tried: float) -> _Best:
        counts = self.sample.counts
        if not shortlist or not self.residuals:
            return _Best(self.columns[0], 1.0, 0.0, -np.inf, 1.0)
        candidates = np.array([_standard(column.values, counts) for column in shortlist]).T
        by_model = np.array([self._statistics(*pair) for pair in self._net(candidates)])
        at = int(by_model.sum(axis=0).argmax())
        statistics = by_model[:, at]

        def p_value(own: Array) -> float:
            return float(special.chdtrc(max(1, np.count_nonzero(own)), own.sum()))

        of_class = np.array([model.of_class for model in self.residuals])
        each = max(p_value(statistics[of_class]), p_value(statistics[~of_class]))
        evidence = statistics.sum() - 2 * np.log(tried)
        return _Best(shortlist[at], tried * p_value(statistics), statistics.sum(), evidence, each)

    def _statistics(self, model: _Residuals, z: Array) -> Array:
        """The score statistics in one model of the candidates ``z``.

        Each takes the larger of the expected and the robust variance: the second alone is far too
        small where a candidate picks rows with no errors.
        """
        expected = model.variances @ z**2
        expected[expected <= 1e-8 * model.variances.sum()] = np.inf  # one that hardly varies
        scores = z.T * model.values
        variances = np.maximum(expected, self.sample.squares(scores, model.rows))
        return np.nan_to_num(scores.sum(axis=1) ** 2 / variances)
