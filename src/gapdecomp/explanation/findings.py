"""Who is served worse, by how much, and why, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gapdecomp.decomposition.wording import rests_on
from gapdecomp.errors import listing, quoted
from gapdecomp.explanation.discovery.findings import FoundSetting
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import (
    COMPOSITION,
    WITHIN,
    GapChange,
    RateGap,
    largest_first,
    opposite_of,
)
from gapdecomp.explanation.phrases import RATES, Phrases, capital, named, points, size
from gapdecomp.explanation.rates import ACCURACY, RECALL
from gapdecomp.explanation.searching import Searched

_PAIRS = 3  # of a model and a group, told in full
_GAPS = 3  # for each of those
_SETTINGS = 2
_CHANGES = 4


def findings(evidence: Evidence, level: float) -> list[str]:
    """A story for each model and group with a gap that is shown, the largest first."""
    say = Phrases(evidence, level)
    shown = largest_first(evidence.gaps, level)
    by_pair: dict[tuple[str, int], list[RateGap]] = {}
    for gap in shown:
        by_pair.setdefault((gap.model, gap.group), []).append(gap)
    stories = list(by_pair.values())
    sentences = [text for gaps in stories[:_PAIRS] for text in _story(say, gaps)]
    if rest := stories[_PAIRS:]:
        named = (say.model(gaps[0]) + say.pair(gaps[0])[0] for gaps in rest)
        sentences.append(
            f"Smaller gaps are shown too, for {listing(named)}: see the table of gaps."
        )
    if shown and (even := [m for m in evidence.rates if all(gap.model != m for gap in shown)]):
        sentences.append(f"No gap is shown for {listing(even)}.")
    told = {(gaps[0].model, gaps[0].group) for gaps in stories[:_PAIRS]}
    sentences += _not_shown(say, [g for g in evidence.gaps if g not in shown], bool(shown))
    for searched in evidence.searches:
        if (searched.gap.model, searched.gap.group) not in told:
            sentences += _settings(say, searched)
    return [*sentences, *_untested(say), *_between_models(say)]


def _story(say: Phrases, shown: list[RateGap]) -> Iterator[str]:
    evidence = say.evidence
    first = shown[0]
    lead = say.model(first)
    beside = evidence.beside(first)
    accuracy = next(gap for gap in beside if gap.kind.rate == ACCURACY)
    specific = [gap for gap in shown if gap is not accuracy]
    opposite = opposite_of(first, specific)
    if opposite is not None:
        yield lead + _opposite(say, first, opposite, accuracy)
        specific = [gap for gap in specific if gap not in (first, opposite)]
    for gap in specific[:_GAPS]:
        if gap is first:
            yield f"{lead}{say.sides(gap)[0]} is served worse: {say.contrast(gap)}."
        else:
            turn = "Also" if gap.harms_group == first.harms_group else "The other way round"
            yield f"{lead}{turn}, {say.contrast(gap)}."
    if len(specific) > _GAPS:
        yield f"{lead}Recall differs for {len(specific) - _GAPS} more class(es): see the gaps."
    for searched in evidence.searches:
        if searched.gap in beside:
            yield from _settings(say, searched)
    composition = evidence.causes_of(first).get(COMPOSITION)
    if composition is not None and composition.shown(say.level):
        direction = " \N{MINUS SIGN} ".join(say.pair(first))
        yield (
            f"{lead}Of the gap in recall ({direction}), {say.amount(composition)} goes with the "
            "groups having the class in different settings, of those that you gave."
        )
    yield lead + _accuracy(say, accuracy)
    selection = evidence.causes_of(first).get("selection")
    if selection is not None and selection.shown(say.level):
        fit = evidence.decompositions[first.model][evidence.groups[first.group]].fit
        if text := rests_on(fit):
            yield lead + text


def _opposite(say: Phrases, first: RateGap, second: RateGap, accuracy: RateGap) -> str:
    hidden = not accuracy.shown(say.level)
    text = (
        f"Two opposite gaps, which {'accuracy hides' if hidden else 'partly cancel in accuracy'}: "
        f"{say.contrast(first)}; but {say.contrast(second)}."
    )
    truth = say.evidence.truth
    if truth.two_sided:
        recall = first if first.kind.rate == RECALL else second
        label = truth.label(recall.kind.level)
        text += f" So the model says {label} more readily for {say.sides(recall)[1]}."
    return text


def _accuracy(say: Phrases, accuracy: RateGap) -> str:
    """The gap in accuracy, and its parts."""
    group, reference = say.pair(accuracy)
    text = (
        f"Accuracy is {accuracy.own:.1%} for {group} and {accuracy.reference:.1%} for {reference}, "
        f"a difference of {say.amount(accuracy)}."
    )
    causes = say.evidence.causes_of(accuracy)
    if not causes:
        return f"{text} It could not be decomposed: see the notes."
    names = {
        "prevalence": "the groups' different mix of classes",
        WITHIN: "errors within classes",
        "selection": "which of a group's images have each class (selection)",
    }
    parts = sorted((c for c in causes.values() if c.term in names), key=lambda c: -abs(c.value))
    listed = (
        f"{names[c.term]}, {points(c.value)} ({' to '.join(map(points, c.interval(say.level)))})"
        for c in parts
    )
    text += f" Its parts are: {'; '.join(listed)}."
    mix = causes["prevalence"]
    within = causes[WITHIN]
    if within.slack:
        text += (
            f" Some classes are too rare in one of the two groups to compare, so up to "
            f"{size(within.slack)} points may belong to either the mix or the errors."
        )
    if mix.shown(say.level) and within.shown(say.level) and mix.value * within.value < 0:
        text += (
            f" So easier classes flatter the accuracy of {group if mix.value > 0 else reference}."
        )
    elif mix.shown(say.level) and not within.shown(say.level):
        text += " Of the mix and the errors, only the mix is shown to contribute."
    return text


def _settings(say: Phrases, searched: Searched) -> Iterator[str]:
    """The settings that add most to the gap in full, and any others by name."""
    confirmed = searched.search.confirmed
    lead = say.model(searched.gap)
    if not confirmed:
        yield (
            f"{lead}No setting was confirmed for {say.which(searched.gap)}. A rare or weak one, or "
            "one that has no word among those searched, is not ruled out."
        )
    largest, others = searched.behind_gap[:1], searched.behind_gap[1:]
    told = [*largest, *(s for s in others if not s.loosely_named)][:_SETTINGS] or confirmed[:1]
    yield from (setting(say, searched, found) for found in told)
    if rest := [named(found) for found in confirmed if found not in told]:
        yield f"{lead}Also confirmed, each adding to that gap or offsetting it: {', '.join(rest)}."


def setting(say: Phrases, searched: Searched, found: FoundSetting) -> str:
    """A confirmed setting, told in the direction of its gap."""
    gap = searched.gap
    group, reference = say.pair(gap)
    sign = 1 if found.contribution > 0 else -1
    low, high = sorted(sign * end for end in found.interval(say.level))
    adds = found in searched.behind_gap
    over = (
        ", which is more than all of it"
        if adds and abs(found.contribution) > abs(gap.value)
        else ""
    )
    text = (
        f"{say.model(gap)}The setting {quoted(found.name)} {'accounts for' if adds else 'offsets'} "
        f"{size(found.contribution)} points of {say.which(gap)}{over} ({100 * say.level:g}% "
        f"interval {100 * low:.1f} to {100 * high:.1f}). It holds {found.share_focal:.0%} of those "
        f"images for {group} and {found.share_reference:.0%} for {reference}. Given the group and "
        f"any other settings found, {RATES[gap.kind.rate]} is {100 * abs(found.effect):.0f} points "
        f"{'higher' if found.effect > 0 else 'lower'} inside it."
    )
    if found.loosely_named:
        text += " Do not trust the name: many other words fit most of these images better."
    if found.renames_group:
        text += " But it almost coincides with a group, so it may only rename the gap."
    return text


def _not_shown(say: Phrases, gaps: Sequence[RateGap], others_shown: bool) -> list[str]:
    """No gap shown is not no gap, so each kind of rate comes with the gap that could be there."""
    widest: dict[str, float] = {}
    for gap in gaps:
        reach = max(map(abs, gap.interval(say.level)))
        widest[gap.kind.rate] = max(widest.get(gap.kind.rate, 0), reach)
    if others_shown:
        widest.pop(ACCURACY, None)
    if not widest:
        return []
    room = ", and ".join(f"{size(reach)} points in {RATES[rate]}" for rate, reach in widest.items())
    if others_shown:
        return [f"No other gap is shown. The data still leave room for one of up to {room}."]
    return [f"No gap between the groups is shown. The data still leave room for up to {room}."]


def _untested(say: Phrases) -> list[str]:
    """The recalls that could not be compared, under the name of the group that lacks the images."""
    evidence = say.evidence
    rates = next(iter(evidence.rates.values()))
    recalls = {kind.level: means for kind, means in rates.items() if kind.rate == RECALL}
    lacking = {
        code: [evidence.truth.label(k) for k, means in recalls.items() if means.units[code] < 2]
        for code in range(len(evidence.groups))
    }
    sentences = []
    if classes := lacking.pop(evidence.reference):
        sentences.append(
            f"The reference, {evidence.labels[evidence.reference]}, has too few images of "
            f"{listing(classes, 3)}, so that recall is compared for no group. See the rates, or "
            "choose another reference."
        )
    if groups := [evidence.labels[code] for code, own in lacking.items() if own]:
        classes = list(dict.fromkeys(label for own in lacking.values() for label in own))
        sentences.append(
            f"Some recalls are not compared: {listing(groups, 3)} lack(s) images of "
            f"{listing(classes, 3)}."
        )
    return sentences


def _between_models(say: Phrases) -> list[str]:
    changes = say.evidence.changes
    shown = [change for change in changes if change.shown(say.level)]
    shown.sort(key=lambda change: (change.kind.rate == ACCURACY, -abs(change.value)))
    if changes and not shown:
        reach = max(abs(end) for change in changes for end in change.interval(say.level))
        return [
            "No two models are shown to differ in a gap. The data still leave room for a "
            f"difference of up to {size(reach)} points."
        ]
    sentences = [_change(say, change) for change in shown[:_CHANGES]]
    if len(shown) > _CHANGES:
        sentences.append(f"{len(shown) - _CHANGES} more such change(s) are in the table.")
    return sentences


def _change(say: Phrases, change: GapChange) -> str:
    group, reference = say.pair(change)
    text = (
        f"{capital('the gap in ' + say.rate(change.kind))} ({group} \N{MINUS SIGN} {reference}) is "
        f"{points(change.before)} points in {change.first} and {points(change.after)} in "
        f"{change.model}, a change of {say.amount(change)}. The rate itself changes by "
        f"{points(change.in_group.value)} for {group} and {points(change.in_reference.value)} for "
        f"{reference}."
    )
    if change.levels_down(say.level):
        text += " That is levelling down: the better-served group lost."
    return text
