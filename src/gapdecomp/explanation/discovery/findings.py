"""One search for the settings behind a gap: split the rows, search one half, test on the other."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Cell, Weighting, thin_cells
from gapdecomp.errors import IdentificationError, SmallSampleWarning, listing
from gapdecomp.explanation.discovery import confirming
from gapdecomp.explanation.discovery.candidates import FEWEST, CandidatePool
from gapdecomp.explanation.discovery.forward import Choice, Forward, Slices
from gapdecomp.explanation.discovery.rules import Rule
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.jobs import stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Rows

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class FoundSetting:
    """A setting that the search chose. Its numbers come from the held-out rows.

    ``members`` are places among the search's rows, in both halves, the highest score first.
    ``factors`` are its effect and the difference in its shares. One that was not ``carried``
    forward is only allowed for, and has no ``p_value``.
    """

    name: str
    source: str
    members: Array
    synonyms: tuple[str, ...]
    renames_group: bool
    loosely_named: bool  # many other words fit its images better
    share_focal: float
    share_reference: float
    outcome_inside: float
    outcome_outside: float
    factors: Estimates
    carried: bool
    p_value: float  # adjusted over the settings carried forward
    equally_common: bool  # its effect is shown, and a difference in its shares is not
    rule: Rule | None = None  # a new row is inside if this scores it at least ``cut``
    cut: float = 1.0

    @property
    def effect(self) -> float:
        return self.factors["effect"]

    @property
    def contribution(self) -> float:
        return self.effect * self.factors["difference"]

    @property
    def confirmed(self) -> bool:
        return self.p_value < ALPHA

    def interval(self, level: float) -> tuple[float, float]:
        """The contribution's interval."""
        return confirming.product_interval(self.factors, arguments.number(level, "level", 0, 1))


@dataclass(frozen=True, eq=False)
class SettingSearch:
    """What a search found. ``positions``, ``ids`` and ``held_out`` have a value for each row."""

    outcome: str
    binary: bool
    contrast: Contrast
    searched: str  # the candidates, in words
    positions: Array  # in the table
    ids: pd.Index
    held_out: Array
    settings: tuple[FoundSetting, ...]  # best first
    coinciding: tuple[str, ...]  # the candidates that almost coincide with a group
    gap: Estimates
    estimates: Estimates  # the contributions of the settings carried forward

    @property
    def carried(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.carried]

    @property
    def confirmed(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.confirmed]

    @property
    def equally_common(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.equally_common]


def hold_out(rows: Rows, seed: np.random.SeedSequence) -> Array:
    """Flag a random half of the rows, or of the clusters, with half of each group."""
    keys = rows.keys
    first = keys.first_rows
    order = stream(seed).permutation(len(first))
    sides = rows.group[first] != rows.group[0]  # the same whichever group is focal
    order = order[np.argsort(sides[order], kind="stable")]
    held = np.zeros(len(first), bool)
    held[order[::2]] = True
    return np.asarray(held[keys.units])


def find_settings(
    rows: Rows,
    outcome: str,
    pool: CandidatePool,
    seed: np.random.SeedSequence,
    remarks: Remarks,
    *,
    among: Array | None = None,
    held_out: Array | None = None,
    top: int = 5,
    marks_errors: bool = False,
) -> SettingSearch:
    """Search a pair of groups for the settings behind their gap in ``rows[outcome]``.

    ``among`` flags the rows to use. ``held_out``, also a flag for each of ``rows``, lets several
    searches share one ``hold_out``. Of two settings that mirror each other, it names the one with
    the lower outcome, or the higher if a 0/1 outcome ``marks_errors``. It raises
    IdentificationError if there are too few rows, no usable candidate, or an outcome that never
    varies.
    """
    halves = np.zeros(len(rows.frame), bool)
    if held_out is not None:
        halves[rows.positions] = held_out
    if among is not None:
        rows = rows.take(among)
    if rows.weights is not None:
        rows = rows.take(rows.weights > 0)
    _check_size(rows, 2 * FEWEST, "")
    pool, rows = pool.among(rows, remarks)
    held = hold_out(rows, seed) if held_out is None else halves[rows.positions]
    tested = rows.take(held)
    for half in (rows.take(~held), tested):
        _check_size(half, FEWEST, " in one half")
    if not np.ptp(rows[outcome]):
        raise IdentificationError(
            f"{outcome} is {rows[outcome][0]:g} in all {len(rows):,} rows that would be searched, "
            "so there is no gap to explain."
        )
    _warn_of_thin_groups(tested, outcome, remarks)

    binary = is_binary(rows[outcome])
    merit = -rows[outcome] if binary and marks_errors else rows[outcome]
    chosen, promise, coinciding = _search(rows.take(~held), merit[~held], pool, top)
    slots = pool.slots(rows)
    members = [_members(choice, slots) for choice in chosen]
    inside = np.array([np.isin(np.flatnonzero(held), own) for own in members], bool)
    inside = inside.reshape(len(chosen), len(tested))
    usable = confirming.testable(tested, inside)
    if lost := [chosen[j].name for j in np.flatnonzero(~usable)]:
        remarks.warn(
            SmallSampleWarning(
                f"Could not test {listing(lost)}: too few of the held-out rows (or "
                "clusters) set it apart. Collect more rows."
            )
        )
    kept = np.flatnonzero(usable)
    factors = confirming.estimate_factors(tested, tested[outcome], inside[kept])
    verdicts = _verdicts(factors, promise[kept], top)
    settings = [
        FoundSetting(
            chosen[j].name,
            chosen[j].candidate.source,
            members[j],
            chosen[j].synonyms,
            chosen[j].renames_group,
            pool.fits_loosely(chosen[j].candidate, slots[members[j]]),
            **confirming.describe(tested, tested[outcome], inside[j]),
            factors=_pair(factors, number),
            **verdicts[number],
            rule=chosen[j].candidate.rule,
            cut=chosen[j].cut,
        )
        for number, j in enumerate(kept)
    ]
    order = _best_first(settings)
    carried = {settings[number].name: number for number in order if settings[number].carried}
    return SettingSearch(
        outcome=outcome,
        binary=binary,
        contrast=rows.contrast,
        searched=pool.describe(),
        positions=rows.positions,
        ids=rows.keys.ids,
        held_out=held,
        settings=tuple(settings[number] for number in order),
        coinciding=tuple(coinciding),
        gap=factors.select([confirming.GAP]),
        estimates=confirming.contributions(factors, carried),
    )


def _search(
    rows: Rows, merit: Array, pool: CandidatePool, top: int
) -> tuple[list[Choice], Array, list[str]]:
    """The chosen settings, the size of each one's contribution here, and what renames a group."""
    slots = pool.slots(rows)
    slices = Slices(pool.candidates, slots, len(pool.slot_of))
    if not slices.candidates:
        raise IdentificationError(
            f"There is nothing to search: no candidate has {FEWEST} rows inside it and {FEWEST} "
            f"outside, among the {len(rows):,} of the searched half. Words for the group and the "
            "class are left out. Give other candidates, or more rows."
        )
    forward = Forward(slices, slots, merit, rows.group, rows.weights_or_ones)
    chosen = forward.run(top)
    promise = np.abs(forward.contributions(chosen)) if chosen else np.zeros(0)
    return chosen, promise, forward.coinciding()


def _members(choice: Choice, slots: Array) -> Array:
    values = choice.candidate.values(slots)
    members = np.flatnonzero(values >= choice.cut)
    return np.asarray(members[np.argsort(-values[members], kind="stable")])


def _pair(factors: Estimates, number: int) -> Estimates:
    names = {f"{kind}:{number}": kind for kind in ("effect", "difference")}
    return factors.select(names).without_rows()


def _verdicts(factors: Estimates, promise: Array, top: int) -> list[dict[str, Any]]:
    """Which settings are carried forward, and what the tests of their two factors show."""
    effects, differences = factors.tidy()["p_value"].fillna(1).to_numpy()[1:].reshape(2, -1)
    carried = np.isin(np.arange(len(promise)), np.argsort(-promise, kind="stable")[:top])
    larger = np.where(carried, np.maximum(effects, differences), np.nan)
    table = pd.DataFrame(
        {
            "carried": carried,
            "p_value": adjust_p_values(larger, "holm"),
            "equally_common": (effects * len(effects) < ALPHA) & (differences >= ALPHA),
        }
    )
    return list(table.to_dict("records"))


def _best_first(settings: Sequence[FoundSetting]) -> list[int]:
    ranks = [(not s.confirmed, not s.carried, -abs(s.contribution)) for s in settings]
    return sorted(range(len(settings)), key=ranks.__getitem__)


def _check_size(rows: Rows, fewest: int, where: str) -> None:
    for label, count in zip(
        rows.contrast.labels, np.bincount(rows.group, minlength=2), strict=True
    ):
        if count < fewest:
            raise IdentificationError(
                f"Group {label} has only {count} of the rows to search{where}. Each half needs "
                f"{FEWEST} from each group, and a search seldom confirms anything without hundreds."
            )


def _warn_of_thin_groups(tested: Rows, outcome: str, remarks: Remarks) -> None:
    cells = []
    for code, label in enumerate(tested.contrast.labels):
        own = tested.take(tested.group == code)
        cell = Cell(f"the held-out half of group {label}", own[outcome], clusters=own.cluster_codes)
        weighting = None if own.weights is None else Weighting(own.weights)
        cells.append(replace(cell, weighting=weighting))
    remarks.extend(thin_cells(cells, outcome))
