"""A release gate: whether every gap, and every drop from the first model, is within its limit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from gapdecomp.errors import GapDecompError, listing
from gapdecomp.explanation import phrases
from gapdecomp.explanation.evidence import Reading, rounded_up
from gapdecomp.explanation.gaps import Bonferroni, Gap, RateChange
from gapdecomp.inputs import arguments

PASSED, FAILED, UNSETTLED = "passed", "failed", "unsettled"
_HOPELESS = 1e7  # images


@dataclass(frozen=True)
class Gate:
    """``status`` is "passed", "failed" or "unsettled", and ``reason`` says why in one line.

    It is true only if it passed. ``images_needed`` is for the rate that ``reason`` names.
    """

    status: str
    reason: str
    max_gap: float | None
    max_drop: float | None
    images_needed: int | None = None

    @property
    def passed(self) -> bool:
        return self.status == PASSED

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return f"Gate {self.status}: {self.reason}"


class _Check(NamedTuple):
    """The least, the likeliest and the most harm that a difference stands for."""

    one: Gap | RateChange
    family: Bonferroni[Any]
    least: float
    harm: float
    most: float
    limit: float


def gate(say: Reading, max_gap: float | None, max_drop: float | None) -> Gate:
    evidence = say.evidence
    models = list(evidence.rates)
    if max_drop is None:
        max_gap = evidence.margin if max_gap is None else max_gap
    elif len(models) < 2:
        raise GapDecompError(
            "max_drop is a drop from the first model, so it needs two: give the old and the new as "
            "prediction or score, or name them with model_column."
        )
    elif not evidence.in_order:
        raise GapDecompError(
            f"The rows of {listing(models)} are mixed, so nothing says which is the model in use. "
            "max_drop is a drop from that one: name it with first_model (--first-model)."
        )
    judged = models if max_drop is None else models[1:]  # the model to be replaced may have gaps
    checks, within = [], []
    if max_gap is not None:
        max_gap = arguments.number(max_gap, "max_gap, a proportion,", 0, 1, closed=True)
        gaps = (gap for gap in say.gaps if gap.model in judged)
        checks += [_check(say, gap, evidence.gaps, gap.value, max_gap) for gap in gaps]
        within.append(f"every gap between groups is within {phrases.limit(say, max_gap)}")
    if max_drop is not None:
        max_drop = arguments.number(max_drop, "max_drop, a proportion,", 0, 1, closed=True)
        for move in evidence.moves.members:
            checks.append(_check(say, move, evidence.moves, -move.measure.rate.better, max_drop))
        within.append(
            f"no rate is worse than in {models[0]} by over {phrases.limit(say, max_drop)}"
        )

    if failed := [own for own in checks if own.least > own.limit]:
        worst = max(failed, key=lambda own: (own.least - own.limit) / say.unit(own.one.measure))
        more = f" Others past a limit: {len(failed) - 1:,}." if failed[1:] else ""
        return Gate(FAILED, f"{_told(say, worst, 'is past')}{more}", max_gap, max_drop)
    if undecided := [own for own in checks if own.most > own.limit]:
        # One that looks past its limit could fail the gate alone. To pass it, all must be settled.
        past = [own for own in undecided if own.harm > own.limit]
        needs = {
            own: say.needed(
                own.one, own.family, abs(own.harm - own.limit), 1 if past else len(undecided)
            )
            for own in past or undecided
        }
        growth = {own: count / min(own.one.counts) for own, count in needs.items()}
        worst = (min if past else max)(growth, key=growth.__getitem__)
        needed = int(rounded_up(needs[worst])) if needs[worst] < _HOPELESS else None
        settle = "It lies too near the limit for any test set to settle."
        if needed is not None:
            settle = phrases.more_images(say, worst.one, needed, "If the rates stay as they are")
        more = f" Others unsettled: {len(undecided) - 1:,}." if undecided[1:] else ""
        reason = f"{_told(say, worst, 'may be past')} {settle}{more}"
        return Gate(UNSETTLED, reason, max_gap, max_drop, needed)
    if say.lacking:
        return Gate(UNSETTLED, phrases.not_compared(say), max_gap, max_drop)
    which = f"in {' and '.join(judged)}, " * (len(models) > 1)
    return Gate(PASSED, f"{which}{', and '.join(within)}.", max_gap, max_drop)


def _check(
    say: Reading, one: Gap | RateChange, family: Bonferroni[Any], toward: float, limit: float
) -> _Check:
    """``toward`` has the sign of the direction that does harm. A gap does harm in both."""
    sign = -1 if toward < 0 else 1
    least, most = sorted(sign * end for end in say.intervals[one])
    most = say.room(one) if isinstance(one, Gap) else most
    return _Check(one, family, least, sign * one.value, most, limit * say.unit(one.measure))


def _told(say: Reading, own: _Check, verb: str) -> str:
    one = own.one
    what = phrases.contrast(say, one) if isinstance(one, Gap) else phrases.moved(say, one)
    limit = say.size(one.measure, own.limit)
    return f"{say.model(one.model)}{what}, which {verb} the limit of {limit}."
