"""Which images each design takes from the pool.

A design takes a fixed number from each cell of group and class. To balance a few discrete features
it cuts the cells into strata. For other features it draws with the probabilities that entropy
balancing gives.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import is_missing
from gapdecomp.inputs.rows import Rows
from gapdecomp.training.splitting import apportion

# Whether each design equalises the class's prevalence, and the features.
DESIGNS = {
    "random": (False, False),
    "class": (True, False),
    "feature": (False, True),
    "both": (True, True),
}
MAX_STRATA = 16
_SWAPS = 200
_CANDIDATES = 64


@dataclass(frozen=True, eq=False)
class Features:
    """A column per binary or continuous feature, and per level of a categorical one."""

    values: Array
    names: list[str]
    kinds: list[str]  # "binary", "continuous", or for a level the name of its feature in brackets
    diagnostics: Diagnostics

    @classmethod
    def code(cls, columns: list[pd.Series]) -> Features:
        """A feature that only class images have, such as its kind, is zero elsewhere."""
        values, names, kinds = [], [], []
        found: Diagnostics = ()
        for series in columns:
            present = series[~is_missing(series)]
            coded = coding.covariate(present)
            found += coding.covariate_notes(present, coded, in_formula=False)
            if isinstance(coded, pd.Categorical):
                codes, levels = coding.ordered_levels(series)
                values += [codes == k for k in range(len(levels))]
                names += [f"{series.name}[{level}]" for level in levels]
                kinds += [f"[{series.name}]"] * len(levels)
            else:
                values.append(np.nan_to_num(coding.measure(series)))
                names.append(str(series.name))
                kinds.append("binary" if coding.is_binary(values[-1]) else "continuous")
                found += coding.measure_notes(series)
        return cls(np.column_stack(values).astype(float), names, kinds, found)

    def targets(self, wanted: Any, pooled: Array) -> dict[int, float]:
        """By column, the means that ``feature_target`` asks for in place of the ``pooled`` ones."""
        if isinstance(wanted, Mapping):
            return dict(self._target(key, value) for key, value in wanted.items())
        if arguments.choice(wanted, "feature_target", ("uniform", "pooled")) == "pooled":
            return {}
        targets = {}
        for j, kind in enumerate(self.kinds):
            alike = np.array(self.kinds) == kind
            if kind != "continuous":
                targets[j] = 0.5 if kind == "binary" and alike.sum() == 1 else pooled[alike].mean()
        return targets

    def _target(self, key: Any, value: Any) -> tuple[int, float]:
        found = [j for j, name in enumerate(self.names) if name == str(key)]
        found = found or [j for j, name in enumerate(self.names) if name.endswith(f"[{key}]")]
        if len(found) != 1:
            raise DataError(
                f"feature_target names {key!r}, but the features are {listing(self.names, 20)}."
            )
        if self.kinds[found[0]] == "continuous":
            return found[0], arguments.number(value, f"The target of {key!r}")
        return found[0], arguments.number(value, f"The share of {key!r}", 0, 1, closed=True)

    def describe(self, pattern: Array) -> str:
        """What to add to a cell's name, for its images with these discrete features."""
        columns = zip(self.names, self.kinds, pattern, strict=True)
        said = [f"{n}={v:g}" if k == "binary" else n for n, k, v in columns if k == "binary" or v]
        return f" and {', '.join(said)}" if said else ""


class Stratum(NamedTuple):
    """The pool rows that make up a ``share`` of a cell, and any feature means that they need."""

    inside: Array
    share: float = 1.0
    name: str = ""
    means: Array | None = None


class Part(NamedTuple):
    """Pool rows of which ``size`` are drawn: equally, or with these inclusion probabilities."""

    rows: Array
    size: int
    share: float  # of the training set, before rounding
    probabilities: Array | None = None

    def draw(self, features: Array, rng: np.random.Generator) -> Array:
        if self.probabilities is None:
            return rng.choice(self.rows, self.size, replace=False)
        return np.asarray(self.rows[balanced_sample(features[self.rows], self.probabilities, rng)])

    @property
    def weights(self) -> Array:
        """The rows' weights, which add up to its share."""
        odds = np.ones(len(self.rows)) if self.probabilities is None else self.probabilities
        return np.asarray(self.share * odds / odds.sum())


class Planner:
    """Cuts a pool into each design's parts. ``name`` is the class, among the pool's variables."""

    def __init__(
        self, pool: Rows, name: str, features: Features, target: Any, max_strata: int = MAX_STRATA
    ) -> None:
        self._labels = pool.contrast.labels
        self._name = name
        self._features = features
        self._group = pool.group
        self._ranked = np.argsort(pool.keys.ranked_units(pool.group, pool[name], features.values))
        self._member = pool[name].astype(np.intp)
        self._sizes = np.bincount(2 * self._group + self._member, minlength=4).reshape(2, 2)
        if not self._sizes.all():
            g, d = np.argwhere(self._sizes == 0)[0]
            raise IdentificationError(
                f"The pool has no {self._cell(g, d)}, so the largest size that it can supply is 0."
            )
        self._strata, self.diagnostics = self._stratify(target, max_strata)
        self.method = "exact strata" if self._strata[0][0].means is None else "entropy balancing"

    def plans(self, size: int) -> dict[str, list[Part]]:
        """Every design at one size; or an error naming the short cell and the largest size."""
        try:
            plans = {design: list(self._parts(design, size)) for design in reversed(DESIGNS)}
        except IdentificationError as shortage:
            largest = bisect_left(range(1, size), True, key=self._is_short)
            raise IdentificationError(
                f"The pool is too small for size={size:,}. {shortage}. The largest size that it "
                f"can supply for all four designs is {largest:,}."
            ) from None
        return dict(reversed(plans.items()))

    def _is_short(self, size: int) -> bool:
        try:
            for design in reversed(DESIGNS):
                list(self._parts(design, size))
        except IdentificationError:
            return True
        return False

    def _parts(self, design: str, size: int) -> Iterator[Part]:
        equal_prevalence, equal_features = DESIGNS[design]
        sizes, total = self._sizes, self._sizes.sum()
        if equal_prevalence:
            sizes = np.outer(sizes.sum(axis=1), sizes.sum(axis=0)) / total
        shares = sizes / total
        for g, in_group in enumerate(apportion(size, self._sizes.sum(axis=1))):
            for d, in_cell in enumerate(apportion(in_group, shares[g])):
                strata = self._strata[d] if equal_features else [Stratum(self._member == d)]
                counts = apportion(in_cell, [stratum.share for stratum in strata])
                for stratum, count in zip(strata, counts.tolist(), strict=True):
                    if stratum.share:
                        yield self._part(design, g, d, stratum, count, shares[g, d])

    def _part(
        self, design: str, g: int, d: int, stratum: Stratum, count: int, of_cell: float
    ) -> Part:
        rows = self._ranked[(stratum.inside & (self._group == g))[self._ranked]]
        where = self._cell(g, d) + stratum.name
        if count > len(rows):
            raise IdentificationError(
                f"For the design {design!r}, it needs {count:,} {where}, and the pool has "
                f"{len(rows):,}"
            )
        if stratum.means is None or not count:
            return Part(rows, count, of_cell * stratum.share)
        probabilities = calibrate(self._features.values[rows], stratum.means, count)
        if probabilities is None:
            raise IdentificationError(
                f"For the design {design!r}, no {count:,} of the {len(rows):,} {where} have the "
                "target feature means"
            )
        return Part(rows, count, of_cell, probabilities)

    def _cell(self, g: int, d: int) -> str:
        return f"{self._labels[g]} images with {self._name}={d}"

    def _stratify(self, target: Any, max_strata: int) -> tuple[list[list[Stratum]], Diagnostics]:
        """The strata that balance the features, without the class and with it."""
        x = self._features.values
        means = [x[self._member == d].mean(axis=0) for d in (0, 1)]
        fixed = self._features.targets(target, means[1])
        if "continuous" not in self._features.kinds:
            patterns, codes = np.unique(x, axis=0, return_inverse=True)
            if len(patterns) <= max_strata:
                without, first = self._exact_strata(0, patterns, codes.ravel(), {})
                having, second = self._exact_strata(1, patterns, codes.ravel(), fixed)
                return [without, having], (*first, *second)
        means[1][list(fixed)] = list(fixed.values())
        return [[Stratum(self._member == d, means=means[d])] for d in (0, 1)], ()

    def _exact_strata(
        self, d: int, patterns: Array, codes: Array, fixed: dict[int, float]
    ) -> tuple[list[Stratum], Diagnostics]:
        """The pooled shares of the patterns that both groups have, tilted to the fixed means."""
        own = self._member == d
        counts = np.zeros((2, len(patterns)), int)
        np.add.at(counts, (self._group[own], codes[own]), 1)
        common = counts.all(axis=0)
        names = [self._features.describe(pattern) for pattern in patterns]
        lacking = [
            f"no {self._cell(int(counts[:, s].argmin()), d)}{names[s]}"
            for s in np.flatnonzero(counts.any(axis=0) & ~common)
        ]
        x, means = patterns[common][:, list(fixed)], np.array(list(fixed.values()))
        tilted = calibrate(x, means, 1, base=counts.sum(axis=0)[common]) if len(x) else None
        if tilted is None:
            lacking.append(f"no mix of images with {self._name}={d} in those shares")
            raise IdentificationError(
                f"The pool cannot reach feature_target: it has {lacking[0]}. The largest size that "
                "it can supply is 0."
            )
        shares = np.zeros(len(patterns))
        shares[common] = np.where(tilted < 1e-8, 0, tilted)
        strata = [Stratum(own & (codes == s), shares[s], name) for s, name in enumerate(names)]
        left_out = note(
            "strata_left_out",
            "The pool has {lacking}, so 'feature' and 'both' leave those combinations out for both "
            "groups.",
            lacking="; ".join(lacking),
        )
        return strata, (left_out,) if lacking else ()


def calibrate(x: Array, target: Array, total: float, *, base: Array | None = None) -> Array | None:
    """Weights of most entropy that sum to ``total`` and give ``x`` the means ``target``.

    With ``base`` they tilt those shares. Without, they are inclusion probabilities, bounded by
    one. None means that no such weights exist. This is Newton's method on the dual.
    """
    z = np.c_[np.ones(len(x)), (x - target) / _spread(x)]
    wanted = np.r_[total, np.zeros(x.shape[1])]
    slopes = np.zeros(z.shape[1])
    slopes[0] = np.log(total / (len(x) if base is None else base.sum()))

    def dual(at: Array) -> tuple[float, Array, Array]:
        index = np.clip(z @ at, -700, 300)
        if base is not None:
            weights = base * np.exp(index)
            return weights.sum() - wanted @ at, weights, weights
        weights = expit(index)
        return np.logaddexp(0, index).sum() - wanted @ at, weights, weights * (1 - weights)

    for _ in range(100):
        loss, weights, curvature = dual(slopes)
        gradient = weights @ z - wanted
        if np.abs(gradient).max() < 1e-9 * total:
            return weights
        step = np.linalg.lstsq((z.T * curvature) @ z, gradient, rcond=1e-13)[0]
        for _ in range(40):
            if dual(slopes - step)[0] <= loss + 1e-12 * abs(loss):
                break
            step /= 2
        slopes = slopes - step
    return None


def balanced_sample(x: Array, probabilities: Array, rng: np.random.Generator) -> Array:
    """A systematic sample with these inclusion probabilities, then swapped toward its means."""
    total = probabilities.sum()
    size = round(total)
    order = rng.permutation(len(x))
    edges = np.cumsum(probabilities[order]) * size / total
    hit = np.searchsorted(edges, rng.random() + np.arange(size))
    chosen = np.zeros(len(x), bool)
    chosen[order[np.minimum(hit, len(x) - 1)]] = True
    lost_to_rounding = size - chosen.sum()
    chosen[rng.permutation(np.flatnonzero(~chosen))[:lost_to_rounding]] = True

    z = (x - probabilities @ x / total) / _spread(x)
    excess = z[chosen].sum(axis=0)
    for _ in range(_SWAPS):
        if chosen.all() or np.abs(excess).max() < 0.01 * size:
            break
        odds = (probabilities + 1e-12) * ~chosen
        leaving = rng.choice(np.flatnonzero(chosen), _CANDIDATES)
        entering = rng.choice(len(x), _CANDIDATES, p=odds / odds.sum())
        after = excess + z[entering] - z[leaving, None]
        i, j = np.unravel_index((after**2).sum(axis=2).argmin(), after.shape[:2])
        if after[i, j] @ after[i, j] < excess @ excess:
            chosen[leaving[i]], chosen[entering[j]] = False, True
            excess = after[i, j]
    return np.flatnonzero(chosen)


def _spread(x: Array) -> Array:
    return np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
