"""Omitted-variable bias: a term's bounds at any strength, and the strength of known covariates.

Each term is what the data identify, plus a sum of a(g, k) times group g's mean potential outcome
in arm k. Arrays run over group, arm and replicate, and may be complex.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import optimize

from gapdecomp._typing import Array
from gapdecomp.decomposition import score
from gapdecomp.decomposition.estimator import Estimator, Options
from gapdecomp.decomposition.fit import Fit, FittedRows
from gapdecomp.decomposition.sample import Names, Sample
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, Key, by_cell
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import GapDecompError, ModelWarning, quoted
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, by_name
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.jobs import gather
from gapdecomp.inputs import arguments

LOWER, UPPER = SIDES = (-1, 1)
AVERAGE_EFFECTS: dict[str, int] = {Key("average_effect", g): g for g in (FOCAL, REFERENCE)}
Means = Mapping[str, Array]
_ENDS = {LOWER: "least", UPPER: "most"}
# The mean of 1 / propensity is at least 1 / the arm's share. An estimate under this part of that
# is not noise, but the work of a few propensities that are far off.
_IMPLAUSIBLE = 0.5
_IMPOSSIBLE = (
    "In {group}, the mean square of the inverse weights (nu squared) is estimated at {nu:.3g} for "
    "{where}, but must be at least {least:.3g}: some propensities are far off. The weights' "
    "own mean square, or that minimum if it is larger, is used instead, so the bounds are rough. "
    "Set clip or trim, or use fewer covariates."
)


@dataclass(frozen=True)
class Bias:
    terms: tuple[str, ...]  # components, and any of AVERAGE_EFFECTS
    arms: range
    fixed: tuple[int, ...]  # the arms whose outcome is known for every row
    binary: bool

    def define(self, means: Means) -> dict[str, Array]:
        """Each term's scale B, and for a 0/1 outcome the least and the most that it can be."""
        out = {}
        for term in self.terms:
            products = self.residual_variances(means) * self.weight_squares(term, means)
            out[f"{term}:scale"] = np.sqrt(np.where(products.real > 0, products, 0)).sum(axis=0)
            for side, end in _ENDS.items() if self.binary else ():
                out[f"{term}:{end}"] = self._extreme(term, means, side)
        return out

    def residual_variances(self, means: Means) -> Array:
        """Sigma squared, by group."""
        return np.stack([means[Key("residual", group)] for group in GROUPS])

    def weight_squares(self, term: str, means: Means) -> Array:
        """Nu squared, by group: the mean square of a term's inverse weights."""
        coefficients = self._coefficients(term, means)
        coefficients[:, list(self.fixed)] = 0
        return (coefficients**2 * by_cell(means, "inverse", self.arms)).sum(axis=1)

    def _coefficients(self, term: str, means: Means) -> Array:
        shares = by_cell(means, "share", self.arms)
        if term not in AVERAGE_EFFECTS:
            return score.coefficients(shares, "baseline" in self.terms)[term]
        a = np.zeros_like(shares)
        a[AVERAGE_EFFECTS[term], TREATED], a[AVERAGE_EFFECTS[term], UNTREATED] = 1, -1
        return a

    def _extreme(self, term: str, means: Means, sign: int) -> Array:
        """Manski's limit: each outcome that was not seen is 0 or 1, whichever moves the term."""
        a = self._coefficients(term, means)
        shares, observed = (by_cell(means, name, self.arms) for name in ("share", "observed"))
        potential = observed + (1 - shares) * (sign * a.real > 0)
        for arm in self.fixed:
            potential[:, arm] = observed[:, arm] / shares[:, arm]
        value = (a * potential).sum(axis=(0, 1))
        if term == "selection":
            value += (observed[FOCAL] - observed[REFERENCE]).sum(axis=0)
        return value


@dataclass(frozen=True)
class Scenario:
    cf_y: float
    cf_d: float
    rho: float

    @property
    def strength(self) -> float:
        """What multiplies a term's scale to give its largest bias."""
        if self.cf_d == 1:  # a benchmark's; that its cf_y is estimated at zero sets no limit either
            return np.inf if self.rho else 0.0
        return float(np.sqrt(self.rho**2 * self.cf_y * self.cf_d / (1 - self.cf_d)))


@dataclass(frozen=True)
class Bound:
    """An estimate, the scale B of its bias, and by side the most extreme value that it can have."""

    estimate: float
    error: float
    scale: float
    scale_error: float
    correlation: float  # of the estimate with the scale
    df: float
    extremes: dict[int, float]
    extreme_errors: dict[int, float]
    slack: dict[int, float]  # what the estimate's own interval adds, as for rows without support

    @classmethod
    def of(cls, term: str, fitted: Estimates, derived: Estimates) -> Self:
        """``derived`` holds what ``Bias.define`` gives. After a bootstrap, its error is used."""
        own, scale = fitted.select([term]), derived.select([f"{term}:scale"])
        assert own.influence is not None and scale.influence is not None
        by_unit = own.influence.values[0]
        errors = dict(zip(derived.names, derived.errors, strict=True))
        spread = np.sqrt(by_unit @ by_unit + own.unshared_covariance[0, 0]) * scale.errors[0]
        ends = {side: f"{term}:{end}" for side, end in _ENDS.items()}
        return cls(
            estimate=fitted[term],
            error=float(own.errors[0]),
            scale=float(scale.values[0]),
            scale_error=float(scale.errors[0]),
            correlation=float(by_unit @ scale.influence.values[0] / spread) if spread else 0.0,
            df=float(own.dfs[0]),
            extremes={s: derived[end] if end in errors else s * np.inf for s, end in ends.items()},
            extreme_errors={side: float(errors.get(end, 0)) for side, end in ends.items()},
            slack=dict(zip(SIDES, np.ravel(own.slack).tolist(), strict=True)),
        )

    @property
    def towards_zero(self) -> int:
        return UPPER if self.estimate < 0 else LOWER

    def end(self, side: int, strength: Any, level: float | None = None) -> Any:
        """One side's bound, at a strength or many; with ``level``, its one-sided limit."""
        critical = self._critical(level)
        reach = np.minimum(self._reach(side, strength, critical), self._room(side, critical))
        return self.estimate + side * reach

    def is_cut(self, strength: float) -> bool:
        return any(self._reach(side, strength, 0) > self._room(side, 0) for side in SIDES)

    def robustness(self, rho: float, level: float | None = None) -> float:
        """The cf_y = cf_d at which ``end`` reaches zero; 1 if it never does."""
        side = self.towards_zero
        critical = self._critical(level)
        distance = abs(self.estimate)
        if self._reach(side, 0, critical) >= distance:
            return 0.0
        if rho == 0 or self.scale == 0 or self._room(side, critical) < distance:
            return 1.0
        # The shortfall is concave in the strength, and negative once the bound itself is past zero.
        strength = optimize.brentq(
            lambda s: 1 - self._reach(side, s, critical) / distance, 0, 2 * distance / self.scale
        )
        ratio = strength / abs(rho)
        return float(2 * ratio / (ratio + np.hypot(ratio, 2)))

    def _critical(self, level: float | None) -> float:
        return 0.0 if level is None else float(critical_value(self.df, 1 - level))

    def _reach(self, side: int, strength: Any, critical: float) -> Any:
        """How far from the estimate the formula puts one end."""
        strength = np.where(self.scale > 0, strength, 0)
        if np.isinf(strength).any():
            return np.inf
        added = strength * self.scale_error
        variance = self.error**2 + added**2 + 2 * side * self.correlation * self.error * added
        unsure = critical * np.sqrt(np.maximum(variance, 0)) + self.slack[side] if critical else 0
        return strength * self.scale + unsure

    def _room(self, side: int, critical: float) -> float:
        """How far an end can lie at all. It never cuts into the estimate's own interval."""
        room = side * (self.extremes[side] - self.estimate) + critical * self.extreme_errors[side]
        return max(room, self._reach(side, 0, critical))


@dataclass(frozen=True)
class Yardstick:
    """One covariate's strength for one term, and the term without it minus the term with it."""

    covariate: str
    term: str
    cf_y: float
    cf_d: float
    rho: float
    change: float

    @classmethod
    def of(
        cls, covariate: str, term: str, change: float, bias: Bias, full: Means, short: Means
    ) -> Self:
        """DoubleML's gain statistics, each in whichever of the term's groups has it larger."""
        left = bias.residual_variances(full)
        explained = np.maximum(bias.residual_variances(short) - left, 0)
        squares = bias.weight_squares(term, short)
        gained = np.maximum(bias.weight_squares(term, full) - squares, 0)
        involved = squares > 0
        largest_change = np.sqrt(explained * gained).sum()
        cf_y = _largest_share(explained[involved], left[involved])
        cf_d = _largest_share(gained[involved], squares[involved])
        rho = float(np.sign(change)) * _largest_share(np.abs([change]), largest_change)
        return cls(covariate, term, cf_y, cf_d, rho, change)


def _largest_share(parts: Array, wholes: Array) -> float:
    return float((parts / np.where(parts > 0, np.maximum(parts, wholes), 1)).max(initial=0))


def bias_means(
    table: FittedRows, names: Names, fixed: Collection[int]
) -> tuple[Estimates, Diagnostics]:
    """The means that ``Bias`` takes. Scores are averaged over the splits."""
    cells, arms = table.cells, table.arm
    bound = max(table.clip, 1e-15)
    clustering = Clustering.of(table.rows)
    squares = np.mean([(table.outcome - cells.own(own)) ** 2 for own in table.outcomes], axis=0)
    by_row = np.zeros((len(cells.groups), 3 * len(cells.arms) + 1, len(arms)))
    means: dict[str, float] = {}
    found = []
    for group, rows in enumerate(cells.groups):
        shares = score.shares_of(table.weights[rows])
        variables = {Key("residual", group): squares[rows]}
        for arm in cells.arms:
            inside = 1.0 * (arms[rows] == arm)
            inverse = 1 / np.clip([own[arm][rows] for own in table.propensities], bound, 1 - bound)
            plain = inside * (inverse**2).mean(axis=0)
            # Scores for the mean of 1 / propensity, on which a model's error has no first effect.
            scores = 2 * inverse.mean(axis=0) - plain
            least = 1 / (shares @ inside)
            if arm not in fixed and (nu := shares @ scores) < _IMPLAUSIBLE * least:
                about = {"group": names.contrast.labels[group], "where": names.where(arm)}
                about |= {"nu": nu, "least": least}
                found.append(warning(ModelWarning, "impossible_weights", _IMPOSSIBLE, **about))
                scores = plain if shares @ plain > least else 2 * least - inside * least**2
            variables[Key("share", group, arm)] = inside
            variables[Key("observed", group, arm)] = inside * table.outcome[rows]
            variables[Key("inverse", group, arm)] = scores * (arm not in fixed)
        for line, (key, values) in zip(by_row[group], variables.items(), strict=True):
            means[key] = shares @ values
            line[rows] = score.influence(values, shares)
    by_row *= clustering.in_means(table.rows.group, table.weights)
    df = clustering.df(table.weights)
    values, lines = np.array(list(means.values())), by_row.reshape(len(means), -1)
    return Estimates.of_rows(list(means), values, lines, table.keys, df), tuple(found)


def benchmarks(
    fit: Fit, bias: Bias, means: Estimates, benchmark: Any, n_jobs: int | None
) -> tuple[tuple[Yardstick, ...], Diagnostics]:
    """From a refit without each, with any misfit that those show."""
    if benchmark is None:
        return (), ()
    if isinstance(fit.refit, str):
        raise GapDecompError(f"benchmark= refits without a covariate, but {fit.refit}.")
    dropped = _columns_to_drop(benchmark, fit.refit[0], set(fit.treated.columns))
    work = partial(_without, *fit.refit, fit.table, bias)
    full = by_name(means.names, means.values[None])
    refits = gather(work, list(dropped.values()), n_jobs, label="benchmarks", progress=False)
    yardsticks, found = [], []
    for name, (values, short, said) in zip(dropped, refits, strict=True):
        for term in bias.terms:
            change = values[term] - fit.estimates[term]
            yardsticks.append(Yardstick.of(name, term, change, bias, full, short))
        for one in (one for one in said if one.severity is ModelWarning):
            wording = "In the refit without {name}: {found}"
            found.append(warning(ModelWarning, one.code, wording, name=name, found=one))
    return tuple(yardsticks), tuple(found)


def _without(
    sample: Sample, options: Options, table: FittedRows, bias: Bias, dropped: Array
) -> tuple[dict[str, float], Means, Diagnostics]:
    """The terms and the means of a refit on the same rows. The search runs anew."""
    annotations, settings = np.split(~dropped, [len(sample.covariates.names)])
    covariates = sample.covariates.select(annotations)
    features = None
    if sample.features is not None and settings.any():
        features = sample.features.select(settings, set(covariates.terms))
    variances = sample.variances[annotations]
    sample = replace(sample, covariates=covariates, variances=variances, features=features)
    estimator = Estimator.of(sample, options)
    counts = np.bincount(sample.spread(np.arange(len(sample))), table.kept)
    with np.errstate(all="ignore"):  # a failed fit is NaN, which the estimator refuses
        splits = [split for split, _ in estimator.splits(counts)]
    by_split = [estimator.estimands(split.means) for split in splits]
    values = {term: float(np.mean([own[term] for own in by_split])) for term in bias.terms}
    short = replace(FittedRows.of(estimator, splits, table.positions), clip=table.clip)
    means, found = bias_means(short, sample.names, bias.fixed)
    return values, by_name(means.names, means.values[None]), estimator.diagnostics + found


def _columns_to_drop(
    benchmark: Any, sample: Sample, variables: Collection[str]
) -> dict[str, Array]:
    """Each benchmark's name, and which columns are built on it. An inner list is one benchmark."""
    longest_first = "|".join(map(re.escape, sorted(variables, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w.])(?:{longest_first})(?![\w.(=])")
    settings = [] if sample.features is None else sample.features.matrix.terms
    sources = [
        {term} if term in variables or not variables else {term, *pattern.findall(term)}
        for term in sample.covariates.terms + settings
    ]
    known, found = sorted(set().union(*sources)), {}
    for item in _listed(benchmark):
        names = [arguments.choice(name, "Each benchmark", known) for name in _listed(item)]
        found[" + ".join(names)] = np.array([not own.isdisjoint(names) for own in sources])
    return found


def _listed(names: Any) -> list[Any]:
    if isinstance(names, Iterable) and (listed := [names] if isinstance(names, str) else [*names]):
        return sorted(listed, key=str) if isinstance(names, set | frozenset) else listed
    raise GapDecompError(f"benchmark takes a name or a list of names, not {quoted(names)}.")
