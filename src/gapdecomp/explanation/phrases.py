"""The clauses that the findings and the gate share."""

from __future__ import annotations

from gapdecomp.errors import listing
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.evidence import (
    Reading,
    rounded_up,
)
from gapdecomp.explanation.gaps import ClassRate, Gap, RateChange
from gapdecomp.explanation.labels import REGRESSION
from gapdecomp.inference.rates import WITH_CLASS, WITHOUT_CLASS


def contrast(say: Reading, gap: Gap, order: tuple[int, int] | None = None) -> str:
    """Both groups' rates, by default the worse first, and the gap between them."""
    evidence, measure = say.evidence, gap.measure
    means = evidence.rates[gap.model][measure]
    each = (
        f"{say.figure(measure, means.values[g])} for {evidence.labels[g]}"
        for g in order or gap.sides
    )
    at_one_mix = measure.rate.among == WITHOUT_CLASS and not evidence.truth.two_sided
    lead = "at one mix of classes, " * at_one_mix
    return f"{say.rate(measure)} is {' against '.join(each)}, {lead}a gap of {say.amount(gap)}"


def limit(say: Reading, share: float) -> str:
    """A margin or a limit, in words."""
    if say.evidence.truth.task != REGRESSION:
        return f"{100 * share:g} point{'s' * (share != 0.01)}"
    amount = say.size(ClassRate(kinds.ABSOLUTE_ERROR), share * say.evidence.scale)
    return f"{amount} ({100 * share:g}% of the mean absolute error)"


def more_images(say: Reading, one: Gap | RateChange, needed: float, condition: str) -> str:
    evidence, rate = say.evidence, one.measure.rate
    images = "images"
    if rate.given_truth:
        label = evidence.truth.label(one.measure.level)
        images += f" {'of' if rate.among == WITH_CLASS else 'without'} {label}"
    sides = [one.group, one.versus] if isinstance(one, Gap) else [one.group]
    short = (
        f"{'all groups' if group is None else evidence.labels[group]} (now {count:,})"
        for group, count in zip(sides, one.counts if sides[1:] else [min(one.counts)], strict=True)
        if count < needed
    )
    count = f"{rounded_up(needed):,.0f}"
    return f"{condition}, about {count} {images} would settle it, for {' and for '.join(short)}."


def not_compared(say: Reading) -> str:
    groups = dict.fromkeys(say.evidence.labels[group] for _, _, group in say.lacking)
    rates = dict.fromkeys(say.rate(measure) for _, measure, _ in say.lacking)
    return (
        f"Some rates cannot be compared until {listing(groups, 3)} has two or more images for "
        f"each: {listing(rates, 3)}."
    )


def moved(say: Reading, move: RateChange) -> str:
    group = "" if move.group is None else f" for {say.evidence.labels[move.group]}"
    return f"{say.rate(move.measure)}{group} {goes(say, move)}"


def goes(say: Reading, move: RateChange) -> str:
    old, new = (say.figure(move.measure, own) for own in (move.before, move.before + move.value))
    if say.shown(move):
        return f"goes from {old} to {new}, {'down' if move.value < 0 else 'up'} {say.amount(move)}"
    low, high = (say.size(move.measure, end) for end in say.intervals[move])
    interval = f"{100 * say.level:g}% interval: from {low} down to {high} up"
    return f"goes from {old} to {new} ({interval})"
