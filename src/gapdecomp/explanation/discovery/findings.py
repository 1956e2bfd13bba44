"""One search for the settings behind a gap: split the rows, search one half, test on the other."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct, note
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery import confirming, naming
from gapdecomp.explanation.discovery.candidates import FEWEST, CandidatePool, Rule
from gapdecomp.explanation.discovery.forward import Choice, Forward, Slices
from gapdecomp.explanation.discovery.naming import UNNAMED
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.rates import rate_gap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Rows

ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class FoundSetting:
    """A setting that the search chose. Its numbers come from the held-out rows."""

    name: str
    source: str
    rule: Rule | None  # a new row is inside if this scores it at least ``cut``
    cut: float
    members: Array  # places among the search's rows, in both halves, the highest score first
    synonyms: tuple[str, ...]
    renames_group: bool
    loosely_named: bool  # no word fits its images, so it has a number for a name
    share_focal: float
    share_reference: float
    outcome_inside: float
    outcome_outside: float
    factors: Estimates  # its effect, and the difference in its shares
    carried: bool  # one that was not carried forward is only allowed for, and has no p-value
    p_value: float  # adjusted over the settings carried forward
    equally_common: bool  # its effect is shown, and a difference in its shares is not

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
    diagnostics: Diagnostics

    @property
    def carried(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.carried]

    @property
    def confirmed(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.confirmed]

    @property
    def equally_common(self) -> list[FoundSetting]:
        return [setting for setting in self.settings if setting.equally_common]


def hold_out(rows: Rows, outcome: Array, *others: Array) -> Array:
    """Flag half of each of two groups' rows, or clusters, whatever their order or direction.

    Rows with no id are told apart by their ``outcome`` and the ``others`` that are read of them.
    """
    keys = rows.keys
    sides = np.argsort(list(map(str, rows.levels)))[rows.group]
    units = keys.ranked_units(sides, rows.weights_or_ones, outcome, *others)
    # Ranked by content, like rows are neighbours, and one shuffle would favour the same kinds of
    # row in every table of this size.
    by_content = keys.clusters is None and (keys.column is None or keys.ids.hasnans)
    key = int(units[outcome == outcome.max()].sum()) if by_content else 0
    return np.asarray(assign_folds(units, sides, 2, fixed_stream(key)) == 0)


def find_settings(
    rows: Rows,
    outcome: str,
    pool: CandidatePool,
    *,
    top: int = 5,
    marks_errors: bool = False,
) -> SettingSearch:
    """Search a pair of groups for the settings behind their gap in ``rows[outcome]``.

    Of two settings that mirror each other, it names the one with the lower outcome, or the higher
    if a 0/1 outcome ``marks_errors``. It raises IdentificationError if nothing can be searched.
    """
    rows = rows.take(rows.weights_or_ones > 0)
    _check_size(rows, 2 * FEWEST, "")
    pool, rows = pool.among(rows)
    held = hold_out(rows, rows[outcome], pool.marks[pool.slots(rows)])
    searched, tested = rows.take(~held), rows.take(held)
    for half in (searched, tested):
        _check_size(half, FEWEST, " in one half")
    if not np.ptp(rows[outcome]):
        raise IdentificationError(
            f"{outcome} is {rows[outcome][0]:g} in all {len(rows):,} rows that would be searched, "
            "so there is no gap to explain."
        )
    binary = is_binary(rows[outcome])
    slices = Slices(pool, pool.slots(searched))
    if not slices.candidates:
        raise IdentificationError(
            f"There is nothing to search: no candidate has {FEWEST} rows inside it and {FEWEST} "
            f"outside, among the {len(searched):,} of the searched half. Words for the group and "
            "the class are left out. Give other candidates, or more rows."
        )
    merit = -searched[outcome] if binary and marks_errors else searched[outcome]
    forward = Forward(slices, merit, searched.group, searched.weights_or_ones)
    chosen = forward.run(top)
    promise = np.abs(forward.contributions(chosen)) if chosen else np.zeros(0)

    inside = np.array([choice.holds(pool.slots(tested)) for choice in chosen], bool)
    inside = inside.reshape(len(chosen), len(tested))
    usable = confirming.testable(tested, inside)
    found = distinct(pool.diagnostics, rows.diagnostics)
    names = dict(zip(chosen, naming.names(chosen, pool, rows, rows[outcome]), strict=True))
    if lost := [names[chosen[j]][0] for j in np.flatnonzero(~usable)]:
        wording = "Could not test {settings}: too few held-out rows, or clusters, set it apart."
        found += (note("untestable_settings", wording, settings=lost),)
    kept = [chosen[j] for j in np.flatnonzero(usable)]
    nearness = [choice.nearness(pool.slots(tested)) for choice in kept]
    factors = confirming.estimate_factors(tested, tested[outcome], inside[usable], nearness)
    carried = np.isin(np.arange(usable.sum()), np.argsort(-promise[usable], kind="stable")[:top])
    best = _ranked(
        list(
            _settings(
                {own: names[own] for own in kept}, carried, factors, pool, rows, tested, outcome
            )
        )
    )
    numbers = {setting.name: j for j, setting in best.items() if setting.carried}
    contributions = factors.select([])
    if numbers:
        contributions = factors.derive(
            lambda of: {
                name: of[f"effect:{j}"] * of[f"difference:{j}"] for name, j in numbers.items()
            }
        )
    gap = factors.select([confirming.GAP])
    if binary:
        gap = rate_gap(tested, tested[outcome], np.ones(len(tested), bool), confirming.GAP)
    return SettingSearch(
        outcome=outcome,
        binary=binary,
        contrast=rows.contrast,
        searched=pool.describe(),
        positions=rows.positions,
        ids=rows.keys.ids,
        held_out=held,
        settings=tuple(best.values()),
        coinciding=tuple(naming.for_a_group(forward.coinciding(), pool, rows)),
        gap=gap,
        estimates=contributions,
        diagnostics=found,
    )


def _ranked(settings: list[FoundSetting]) -> dict[int, FoundSetting]:
    """Best first, by their places in the model. Those without a name are numbered."""
    numbers = count(1)
    best = sorted(settings, key=lambda s: (not s.confirmed, not s.carried, -abs(s.contribution)))
    return {
        settings.index(s): replace(s, name=f"{UNNAMED} {next(numbers)}") if s.loosely_named else s
        for s in best
    }


def _settings(
    chosen: dict[Choice, list[str]],
    carried: Array,
    factors: Estimates,
    pool: CandidatePool,
    rows: Rows,
    tested: Rows,
    outcome: str,
) -> Iterator[FoundSetting]:
    """Both factors must differ from zero, so a setting's p-value is the larger of their two."""
    effects, differences = np.nan_to_num(factors.p_values[1:], nan=1).reshape(2, -1)
    p_values = adjust_p_values(np.where(carried, np.maximum(effects, differences), np.nan), "holm")
    slots, weights = pool.slots(rows), tested.weights_or_ones
    for j, (choice, (name, *synonyms)) in enumerate(chosen.items()):
        inside = choice.holds(pool.slots(tested))
        own = {f"{kind}:{j}": kind for kind in ("effect", "difference")}
        yield FoundSetting(
            name=name,
            source=choice.candidate.source,
            rule=choice.candidate.rule,
            cut=choice.cut,
            members=choice.members(slots),
            synonyms=tuple(synonyms),
            renames_group=choice.renames_group,
            loosely_named=choice.candidate.on_vectors and name == UNNAMED,
            share_focal=np.average(inside, weights=weights * (tested.group == 1)),
            share_reference=np.average(inside, weights=weights * (tested.group == 0)),
            outcome_inside=np.average(tested[outcome], weights=weights * inside),
            outcome_outside=np.average(tested[outcome], weights=weights * ~inside),
            factors=factors.select(own).without_rows(),
            carried=bool(carried[j]),
            p_value=float(p_values[j]),
            equally_common=bool(effects[j] * len(chosen) < ALPHA <= differences[j]),
        )


def _check_size(rows: Rows, fewest: int, where: str) -> None:
    for code, label in enumerate(rows.contrast.labels):
        if (size := (rows.group == code).sum()) < fewest:
            raise IdentificationError(
                f"Group {label} has only {size} of the rows to search{where}. Each half needs "
                f"{FEWEST} from each group, and a search seldom confirms anything without hundreds."
            )
