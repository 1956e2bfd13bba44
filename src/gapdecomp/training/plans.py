"""How many images each design takes from each part of the pool."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.training.balancing import balanced_sample, calibrate
from gapdecomp.training.features import Features
from gapdecomp.training.splitting import apportion

# Whether each design equalises the class's prevalence, and the features.
DESIGNS = {
    "random": (False, False),
    "class": (True, False),
    "feature": (False, True),
    "both": (True, True),
}
MAX_STRATA = 16


@dataclass(frozen=True, eq=False)
class Part:
    """Pool rows from which ``count`` are drawn: equally, or with the given inclusion chances."""

    rows: Array
    count: int
    share: float
    chances: Array | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    parts: list[Part]
    features: Array

    def draw(self, rng: np.random.Generator) -> Array:
        chosen = [
            rng.choice(p.rows, p.count, replace=False)
            if p.chances is None
            else p.rows[balanced_sample(self.features[p.rows], p.chances, rng)]
            for p in self.parts
            if p.count
        ]
        return np.sort(np.concatenate(chosen))

    def weights(self) -> Array:
        """Row weights, of mean one, under which the whole pool has the design's distribution."""
        out = np.zeros(len(self.features))
        for p in self.parts:
            out[p.rows] = (
                p.share / len(p.rows)
                if p.chances is None
                else p.share * p.chances / p.chances.sum()
            )
        return out * len(out)


class Shortage(Exception):
    """A cell cannot supply its images; the message names it."""


class Planner:
    def __init__(
        self,
        group: Array,
        member: Array,
        features: Features,
        target: Any,
        labels: tuple[str, str],
        name: str,
        remarks: Remarks,
    ) -> None:
        self.features = features
        self._labels = labels
        self._name = name
        self.cells = {
            (g, d): np.flatnonzero((group == g) & (member == d)) for g in (0, 1) for d in (0, 1)
        }
        for cell, rows in self.cells.items():
            if not len(rows):
                raise IdentificationError(
                    f"The pool has no {self._cell(*cell)}, so the largest size that it can supply "
                    "is 0."
                )
        x = features.values
        fixed = [{}, features.targets(target, member == 1, remarks)]
        self._means = [x[member == d].mean(axis=0) for d in (0, 1)]
        self._means[1][list(fixed[1])] = list(fixed[1].values())
        self._strata = None
        self._shares = []
        if "continuous" not in features.kinds:
            patterns, strata = np.unique(x, axis=0, return_inverse=True)
            if len(patterns) <= MAX_STRATA:
                self._patterns = patterns
                self._strata = strata.ravel()
                self._shares = [self._stratum_shares(d, fixed[d], remarks) for d in (0, 1)]
        remarks.note(
            "Features are balanced by "
            + ("entropy balancing, then sampling." if self._strata is None else "exact strata.")
        )

    def _cell(self, g: int, d: int) -> str:
        return f"{self._labels[g]} images with {self._name}={d}"

    def _stratum_shares(self, d: int, fixed: dict[int, float], remarks: Remarks) -> Array:
        """The pooled shares of the strata that both groups have, tilted to the fixed means."""
        assert self._strata is not None
        counts = np.array(
            [
                np.bincount(self._strata[self.cells[g, d]], minlength=len(self._patterns))
                for g in (0, 1)
            ]
        )
        common = counts.all(axis=0)
        shares = np.zeros(len(self._patterns))
        lacking = [
            f"no {self._cell(int(counts[:, s].argmin()), d)} and "
            f"{self.features.describe(self._patterns[s])}"
            for s in np.flatnonzero(counts.any(axis=0) & ~common)
        ]
        tilted = None
        if common.any():
            tilted = calibrate(
                self._patterns[common][:, list(fixed)],
                np.array(list(fixed.values())),
                1,
                base=counts.sum(axis=0)[common],
            )
        if tilted is None:
            why = (
                f"it has {lacking[0]}"
                if lacking
                else f"no mix of its images with {self._name}={d} has those shares"
            )
            raise IdentificationError(
                f"The pool cannot reach feature_target: {why}. The largest size that it can "
                "supply is 0."
            )
        if lacking:
            remarks.note(
                f"The pool has {'; '.join(lacking)}, so 'feature' and 'both' leave those "
                "combinations out for both groups."
            )
        shares[common] = np.where(tilted < 1e-8, 0, tilted)
        return shares

    def plan(self, design: str, size: int) -> Plan:
        equal_prevalence, equal_features = DESIGNS[design]
        sizes = np.array([len(rows) for rows in self.cells.values()]).reshape(2, 2)
        shares = (
            np.outer(sizes.sum(axis=1), sizes.sum(axis=0)) / sizes.sum()
            if equal_prevalence
            else sizes
        ) / sizes.sum()
        counts = [
            apportion(int(n), shares[g]) for g, n in enumerate(apportion(size, sizes.sum(axis=1)))
        ]
        parts = []
        for (g, d), rows in self.cells.items():
            count = int(counts[g][d])
            where = self._cell(g, d)
            if not equal_features or self._strata is None:
                parts.append(
                    self._part(
                        rows, count, shares[g, d], where, self._means[d] if equal_features else None
                    )
                )
                continue
            for s, taken in enumerate(apportion(count, self._shares[d])):
                if self._shares[d][s]:
                    within = (
                        f"{where} and {self.features.describe(self._patterns[s])}".removesuffix(
                            " and "
                        )
                    )
                    parts.append(
                        self._part(
                            rows[self._strata[rows] == s],
                            int(taken),
                            shares[g, d] * self._shares[d][s],
                            within,
                            None,
                        )
                    )
        return Plan(parts, self.features.values)

    def _part(self, rows: Array, count: int, share: float, where: str, means: Array | None) -> Part:
        if count > len(rows):
            raise Shortage(f"it needs {count:,} {where}, and the pool has {len(rows):,}")
        if means is None or not count:
            return Part(rows, count, share)
        chances = calibrate(self.features.values[rows], means, count)
        if chances is None:
            raise Shortage(
                f"no {count:,} of the {len(rows):,} {where} have the target feature means"
            )
        return Part(rows, count, share, chances)

    def plans(self, size: int) -> dict[str, Plan]:
        """Every design at one size; or an error naming the short cell and the largest size."""
        try:
            return self._plans(size)
        except Shortage as shortage:
            low = 0
            high = size
            while high - low > 1:
                try:
                    self._plans(middle := (low + high) // 2)
                    low = middle
                except Shortage:
                    high = middle
            raise IdentificationError(
                f"The pool is too small for size={size:,}. {shortage}. The largest size that it "
                f"can supply for all four designs is {low:,}."
            ) from None

    def _plans(self, size: int) -> dict[str, Plan]:
        plans = {}
        for design in reversed(DESIGNS):
            try:
                plans[design] = self.plan(design, size)
            except Shortage as shortage:
                raise Shortage(f"For the design {design!r}, {shortage}") from None
        return dict(reversed(plans.items()))
