"""Whether each later model is better than the first, and for whom, in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from gapdecomp.errors import listing
from gapdecomp.explanation.evidence import (
    EQUIVALENT,
    GAP,
    Reading,
)
from gapdecomp.explanation.gaps import HEADLINES, RateChange
from gapdecomp.explanation.phrases import goes, moved

MODELS = 4  # told in sentences
_NAMED = 3  # groups whose changes are each given


def _gain(move: RateChange) -> float:
    return move.measure.rate.better * move.value


def _summed_up(say: Reading, model: str) -> RateChange | None:
    """The change from the first model, for everyone, in the one figure that sums a model up."""
    wholes = (m for m in say.evidence.moves.members if m.model == model and m.group is None)
    return min(wholes, key=lambda own: HEADLINES.index(own.measure.rate), default=None)


def worse_for_all(say: Reading, model: str) -> bool:
    """Whether a model is shown to be worse than the first, and to gain nothing for any group."""
    whole = _summed_up(say, model)
    shown = [own for own in say.evidence.moves.members if own.model == model and say.shown(own)]
    return whole in shown and all(_gain(own) < 0 for own in shown)


def against_the_first(say: Reading) -> Iterator[str]:
    """Whether each later model is better, and for whom."""
    first, *later = say.evidence.rates
    for model in later[:MODELS]:
        moves = [own for own in say.evidence.moves.members if own.model == model]
        if (whole := _summed_up(say, model)) is None:
            continue
        verdict = "as good as" if say.outcome(whole) == EQUIVALENT else "not shown to differ from"
        if say.shown(whole):
            verdict = "better than" if _gain(whole) > 0 else "worse than"
        text = [f"Overall, {model} is {verdict} {first}: {moved(say, whole)}."]
        groups = {
            say.evidence.labels[m.group]: m
            for m in moves
            if m.measure == whole.measure and m.group is not None
        }
        if len(groups) <= _NAMED and len(later) == 1:
            text += [f"For {name} it {goes(say, own)}." for name, own in groups.items()]
        else:
            for sign, word in ((1, "better"), (-1, "worse")):
                names = [k for k, own in groups.items() if say.shown(own) and sign * _gain(own) > 0]
                text += [f"It is {word} for {listing(names)}."] * bool(names)
        # What the overall figure hides: the largest gain and the largest loss, unless it says so.
        parts = say.having(GAP, (own for own in moves if not own.measure.sums_up))
        for sign, word in ((1, "gain"), (-1, "loss")):
            own = max(parts, key=lambda own: sign * _gain(own), default=None)
            if own and sign * _gain(own) > 0 and not (say.shown(whole) and sign * _gain(whole) > 0):
                text.append(f"Its largest {word}: {moved(say, own)}.")
        yield " ".join(text)
    if later[MODELS:]:
        yield f"changes(of='rates') compares the other {len(later) - MODELS} with {first}."


def changed_gaps(say: Reading) -> Iterator[str]:
    """The largest change in a gap, from the first model to each later one."""
    first, *later = say.evidence.rates
    changes = (
        c for c in say.evidence.changes.members if c.first == first and not c.measure.repeats
    )
    shown = sorted(say.having(GAP, changes), key=lambda own: -abs(own.value))
    for model in later[:MODELS]:
        for change in [own for own in shown if own.model == model][:1]:
            before, after = change.before, change.before + change.value
            down = change.levels_down(say.evidence.changes.each(say.level))
            yield (
                f"From {first} to {model}, {say.which(change)} goes from "
                f"{say.number(change.measure, abs(before))} to {say.size(change.measure, after)}"
                f"{' the other way' * bool(before * after < 0)}, a change of {say.amount(change)}."
                f"{' That is levelling down: the better-served group lost.' * down}"
            )
