"""Which images each design takes from the pool.

A design takes a fixed number from each cell of group and class. To balance a few discrete features
it cuts the cells into strata. For other features it draws with the probabilities that entropy
balancing gives.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import optimize, special

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note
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
_MOST_STRATA = 16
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
    def code(cls, columns: list[pd.Series]) -> Self:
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
            raise DataError(f"feature_target names {key!r}, not one of {listing(self.names, 20)}.")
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


class Planner:
    """Cuts a pool into each design's parts. ``name`` is the class, among the pool's variables."""

    def __init__(self, pool: Rows, name: str, features: Features, target: Any) -> None:
        self._pool, self._name, self._features = pool, name, features
        self._ranked = np.argsort(pool.keys.ranked_units(pool.group, pool[name], features.values))
        self._sizes = pool.count(2 * pool.group + pool[name].astype(np.intp), 4).reshape(2, 2)
        for g, d in np.argwhere(self._sizes == 0):
            raise IdentificationError(f"The pool has no {self._cell(g, d)}, so it gives no set.")
        self.diagnostics: list[Diagnostic] = []
        fixed = features.targets(target, features.values[pool[name] == 1].mean(axis=0))
        self._strata = self._stratify(0, {}), self._stratify(1, fixed)
        self.method = "exact strata" if self._strata[0][0].means is None else "entropy balancing"

    def plans(self, size: int) -> dict[str, list[Part]]:
        """Every design at one size; or an error naming the short cell and the largest size."""
        if isinstance(plans := self._attempt(size), dict):
            return dict(reversed(plans.items()))
        largest = bisect_left(range(1, size), True, key=lambda n: isinstance(self._attempt(n), str))
        raise IdentificationError(
            f"The pool is too small for size={size:,}. {plans}. The largest size that it can "
            f"supply for all four designs is {largest:,}."
        )

    def _attempt(self, size: int) -> dict[str, list[Part]] | str:
        """The most demanding design first. If one cannot be supplied, the reason."""
        plans: dict[str, list[Part]] = {}
        for design in reversed(DESIGNS):
            for rows, count, share, where, means in self._demands(design, size):
                if count > len(rows):
                    return f"{design!r} needs {count:,} {where}, and the pool has {len(rows):,}"
                chances = None
                if means is not None and count:
                    chances = calibrate(self._features.values[rows], means, count)
                    if chances is None:
                        return f"No {count:,} of the {len(rows):,} {where} have the target means"
                plans.setdefault(design, []).append(Part(rows, count, share, chances))
        return plans

    def _demands(self, design: str, size: int) -> Iterator[tuple[Array, int, float, str, Any]]:
        equal_prevalence, equal_features = DESIGNS[design]
        pool, ranked, shares = self._pool, self._ranked, self._sizes / self._sizes.sum()
        if equal_prevalence:
            shares = np.outer(shares.sum(axis=1), shares.sum(axis=0))
        for g, in_group in enumerate(apportion(size, self._sizes.sum(axis=1))):
            for d, in_cell in enumerate(apportion(in_group, shares[g])):
                strata = self._strata[d] if equal_features else [Stratum(pool[self._name] == d)]
                counts = apportion(in_cell, [stratum.share for stratum in strata]).tolist()
                for (inside, share, name, means), count in zip(strata, counts, strict=True):
                    rows = ranked[(inside & (pool.group == g))[ranked]]
                    yield rows, count, shares[g, d] * share, self._cell(g, d) + name, means

    def _cell(self, g: int | np.integer, d: int) -> str:
        return f"{self._pool.contrast.labels[g]} images with {self._name}={d}"

    def _stratify(self, d: int, fixed: dict[int, float]) -> list[Stratum]:
        """In one arm: the pooled shares of the patterns that both groups have, tilted to ``fixed``.

        If the patterns are too many, there is one stratum, with the means that it needs.
        """
        x, own = self._features.values, self._pool[self._name] == d
        patterns, codes = np.unique(x, axis=0, return_inverse=True)
        most = max(_MOST_STRATA, x.shape[1] + 1)  # the levels of one feature are always strata
        if "continuous" in self._features.kinds or len(patterns) > most:
            means = np.array([fixed.get(j, mean) for j, mean in enumerate(x[own].mean(axis=0))])
            return [Stratum(own, means=means)]
        counts = np.zeros((2, len(patterns)), int)
        np.add.at(counts, (self._pool.group[own], codes.ravel()[own]), 1)
        common, names = counts.all(axis=0), list(map(self._features.describe, patterns))
        lone = np.flatnonzero(counts.any(axis=0) & ~common)
        lacking = "; ".join(f"no {self._cell(counts[:, s].argmin(), d)}{names[s]}" for s in lone)
        x, means = patterns[common][:, list(fixed)], np.array(list(fixed.values()))
        shares = calibrate(x, means, 1, base=counts.sum(axis=0)[common]) if len(x) else None
        if shares is None:
            why = lacking or f"no mix of images with {self._name}={d} in those shares"
            raise IdentificationError(f"The pool cannot reach feature_target: it has {why}.")
        if lacking:
            wording = "The pool has {lacking}, so 'feature' and 'both' have none for either group."
            self.diagnostics.append(note("strata_left_out", wording, lacking=lacking))
        found = zip(np.flatnonzero(common), shares, strict=True)
        return [Stratum(own & (codes.ravel() == s), p, names[s]) for s, p in found if p >= 1e-8]


def calibrate(x: Array, target: Array, total: float, *, base: Array | None = None) -> Array | None:
    """Weights of most entropy that sum to ``total`` and give ``x`` the means ``target``, or None.

    With ``base`` they tilt those shares. Without, they are inclusion probabilities, bounded by one.
    """
    z = np.c_[np.ones(len(x)), (x - target) / _spread(x)]
    first = np.eye(z.shape[1])[0]

    def weights(slopes: Array) -> Array:
        index = np.minimum(z @ slopes, 100)
        return np.asarray(special.expit(index) if base is None else base * np.exp(index))

    def imbalance(slopes: Array) -> tuple[Array, Array]:
        own = weights(slopes)
        return own @ z - total * first, (z.T * (own * (1 - own) if base is None else own)) @ z

    start = first * np.log(total / (len(x) if base is None else base.sum()))
    found = optimize.root(imbalance, start, jac=True, method="lm", tol=1e-13)
    return weights(found.x) if np.abs(found.fun).max() < 1e-9 * total else None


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
