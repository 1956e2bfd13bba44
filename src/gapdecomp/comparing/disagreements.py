"""A paired change rests on the rows where two models disagree, as McNemar's test does.

Each estimate is nearly a weighted sum of the rows' outcomes, so its change is a count of rows
gained less a count of rows lost. A score interval for that (Tango 1998) takes the variance at each
limit, and not at the estimate. With z errors, on the side s, its half-width h then solves

    h² = z² variance + z⁴ (step² + s · third cumulant / h),

where ``step`` is what one more disagreement would add. So it holds even if there are none.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.score import ARMS, FOCAL, GAP, GROUPS, REFERENCE, UNTREATED, Key, gap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rare_events import RareEvents
from gapdecomp.inference.rates import GroupMeans

_ROUNDING = 1e-9
Steps = dict[str, tuple[float, float]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PairedEstimates(Estimates):
    """Changes with score intervals. One whose step is zero is not of a 0/1 outcome."""

    steps: Array
    cumulants: Array

    @classmethod
    def of(cls, changes: Estimates, alone: Array, clustered: Array) -> PairedEstimates:
        """The steps are those of ``steps_of``.

        How many of a cluster's rows disagree together is judged by the outcome, until the
        disagreements themselves show it.
        """
        assert changes.influence is not None
        binary = alone > 0
        values = changes.influence.values * binary[:, None]
        variances = (values**2).sum(axis=1)
        seen = np.sqrt((values**4).sum(axis=1) / np.where(variances > 0, variances, 1))
        disagreements = variances / np.where(binary, alone**2, 1)
        steps = np.maximum(seen, alone + (clustered - alone) / (1 + disagreements))
        own = {field.name: getattr(changes, field.name) for field in fields(changes)}
        return cls(**own, steps=steps, cumulants=(values**3).sum(axis=1))

    def select(self, names: Sequence[str] | Mapping[str, str]) -> PairedEstimates:
        at = [self.names.index(name) for name in names]
        return replace(super().select(names), steps=self.steps[at], cumulants=self.cumulants[at])

    @property
    def _rare(self) -> Array:
        return self.steps > 0

    def _events(self, at: Array | slice = slice(None)) -> RareEvents:
        return _Score(self.errors[at], self.dfs[at], self.steps[at], self.cumulants[at])


@dataclass
class _Score(RareEvents):
    errors: Array
    dfs: Array
    steps: Array
    cumulants: Array

    def reach(self, tails: float | Array, sides: float | Array) -> Array:
        """The cubic's largest root, by Viète's formula."""
        z = critical_value(self.dfs, tails)
        symmetric = z * np.hypot(self.errors, z * self.steps)
        skew = sides * z**4 * self.cumulants / np.where(symmetric > 0, symmetric**3, 1)
        angle = np.arccos(np.clip(skew * np.sqrt(27) / 2, -1, 1))
        return np.asarray(symmetric * np.cos(angle / 3) * 2 / np.sqrt(3))


def steps_of(fit: Fit) -> Steps:
    """By name, how far a row of a 0/1 outcome moves an estimate, in the cell where rows count most.

    The second step is the first times the design effect of any clusters.
    """
    table, steps = fit.table, {}
    if fit.binary:
        means = GroupMeans.of(table.rows, table.outcome, table.kept)
        effect = max(means.sizes[group] / means.proportion(group).size for group in GROUPS)
        parts = table.rows.group if fit.names.classes else table.cells.codes
        for name, own in pulls(fit):
            totals = np.bincount(parts, np.abs(own))
            step = (np.bincount(parts, own**2) / np.where(totals > _ROUNDING, totals, np.inf)).max()
            steps[name] = step, step * effect
    return steps


def pulls(fit: Fit) -> Iterator[tuple[str, Array]]:
    """Each estimate's weight on the outcome of each of the fit's rows."""
    table, cells = fit.table, fit.table.cells
    group, arm = np.divmod(cells.codes.astype(np.intp), len(cells.arms))
    varies = (arm != UNTREATED) | (not fit.untreated_was_set)
    sides = {side: 1.0 * (group == side) for side in GROUPS}
    sides[GAP] = sides[FOCAL] - sides[REFERENCE]

    def within(codes: Array, weights: Array) -> Array:
        return np.asarray(weights / np.maximum(np.bincount(codes, weights), 1e-300)[codes])

    in_group = within(group, table.weights)
    in_cell = within(cells.codes, table.weights)
    for side, signs in sides.items():
        yield "total" if side == GAP else Key("outcome", side), signs * in_group * varies
        for k in () if fit.names.classes else ARMS:
            for rate, _, slope in fit.rates_in(k):
                yield Key(rate.name, side), slope * signs * in_cell * (arm == k)

    shares = cells.sums(in_group)
    propensities = np.array(table.propensities[0])[arm, np.arange(len(arm))]
    inverse = within(cells.codes, table.weights / np.maximum(propensities, table.clip or _ROUNDING))
    baseline = sides[GAP] * inverse * (arm == UNTREATED) * fit.names.has_untreated
    terms = {
        "baseline": baseline,
        "prevalence": sides[REFERENCE] * inverse * gap(shares)[arm],
        "effect": sides[GAP] * inverse * shares[FOCAL, arm] - baseline,
        "selection": sides[GAP] * (in_group - inverse * shares[group, arm]),
    }
    yield from ((name, own * varies) for name, own in terms.items())
