"""A search for settings behind each of the largest gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp.errors import IdentificationError
from gapdecomp.explanation.discovery.candidates import CandidatePool
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch, find_settings
from gapdecomp.explanation.gaps import MINOR, RateGap, largest_first
from gapdecomp.explanation.rates import ACCURACY
from gapdecomp.explanation.task import Evaluation
from gapdecomp.inference.jobs import gather

MOST_SEARCHES = 3


@dataclass(frozen=True, eq=False)
class Searched:
    """One gap's search. Its outcome is the gap's own rate."""

    gap: RateGap
    search: SettingSearch
    remarks: Remarks

    @property
    def behind_gap(self) -> list[FoundSetting]:
        """The confirmed settings that add to the gap."""
        return [s for s in self.search.confirmed if s.contribution * self.gap.value > 0]


def leading_gaps(gaps: Sequence[RateGap]) -> list[RateGap]:
    """The largest that are shown or, if none is, the one that comes nearest to it.

    A gap in accuracy counts only where the same model and group show no other, and a minor
    gap not at all.
    """
    shown = largest_first(gaps, 0.95)
    specific = {(gap.model, gap.group) for gap in shown if gap.kind.rate != ACCURACY}
    shown = [g for g in shown if g.kind.rate != ACCURACY or (g.model, g.group) not in specific]
    shown = [gap for gap in shown if abs(gap.value) >= MINOR * abs(shown[0].value)]
    if shown:
        return shown[:MOST_SEARCHES]
    return sorted(gaps, key=lambda gap: (gap.kind.rate == ACCURACY, gap.estimate.p_value))[:1]


def search_gaps(
    task: Evaluation,
    gaps: Sequence[RateGap],
    seed: np.random.SeedSequence,
    n_jobs: int | None,
    remarks: Remarks,
    **sources: Any,
) -> tuple[list[Searched], dict[RateGap, str]]:
    """The searches, with p-values that allow for their number, and why any could not be made."""
    truth = task.truth
    classes = [truth.positive] if truth.binary else truth.levels
    rows = replace(task.rows, settings=replace(task.rows.settings, parts=()))
    pool = CandidatePool.build(rows, remarks, exclude=[truth.name, *classes], **sources)
    work = partial(_search, replace(task, rows=rows), pool, seed)
    if len(gaps) == 1:  # the candidates' scores are large, and would travel for nothing
        done = [work(gaps[0])]
    else:
        done = gather(work, gaps, n_jobs, label="searches", progress=False)
    searches = []
    reasons = {}
    for gap, (found, own) in zip(gaps, done, strict=True):
        if isinstance(found, str):
            reasons[gap] = found
        else:
            searches.append(Searched(gap, found, own))
    return [replace(s, search=_adjusted(s.search, len(searches))) for s in searches], reasons


def _search(
    task: Evaluation, pool: CandidatePool, seed: np.random.SeedSequence, gap: RateGap
) -> tuple[SettingSearch | str, Remarks]:
    """One gap's search, or why there is none, and what it had to say."""
    predicted = task.predicted[gap.model]
    name = gap.kind.rate
    rows = task.rows.with_values(name, gap.kind.counted(task.true, predicted))
    pair = rows.pair(gap.group, task.reference)
    among = gap.kind.among(task.true, predicted)[task.in_pair(gap.group)]
    own = Remarks()
    try:
        found = find_settings(
            pair, name, pool, seed, own, among=among, marks_errors=gap.kind.sign < 0
        )
    except IdentificationError as error:
        return str(error), own
    return found, own


def _adjusted(search: SettingSearch, searches: int) -> SettingSearch:
    settings = [replace(s, p_value=min(s.p_value * searches, 1.0)) for s in search.settings]
    return replace(search, settings=tuple(settings))
