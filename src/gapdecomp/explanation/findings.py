"""Who is served worse, by how much, and why, in plain sentences."""

from __future__ import annotations

from collections.abc import Iterator

from gapdecomp.decomposition.wording import assumed, rests_on
from gapdecomp.errors import listing, quoted
from gapdecomp.explanation.discovery import wording
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.explanation.evidence import MINOR, Evidence, Reading, noun, points, size
from gapdecomp.explanation.gaps import COMPOSITION, PREVALENCE, SELECTION, WITHIN, Gap
from gapdecomp.inference.rates import RECALL, WITH_CLASS, Rate

STORIES = 3  # of a model and a pair of groups, told in full
_GAPS = 3  # in each story
_SETTINGS = 2
_CHANGES = 4
_PARTS = {
    PREVALENCE: "the groups' different mix of classes",
    WITHIN: "errors within classes",
    SELECTION: "which of a group's images have each class (selection)",
}


def findings(say: Reading) -> Iterator[str]:
    """A story for each model and pair of groups with a gap that is shown, the largest first."""
    told, rest = say.stories[:STORIES], say.stories[STORIES:]
    for story in told:
        yield from (say.model(story[0].model) + text for text in _story(say, story))
    if rest:
        names = (say.model(gap.model) + say.groups(gap)[0] for gap, *_ in rest)
        yield f"Smaller gaps are shown too, for {listing(names)}: see the table of gaps."
    uneven = {story[0].model for story in say.stories}
    if uneven and (even := [model for model in say.evidence.rates if model not in uneven]):
        yield f"No gap is shown for {listing(even)}."
    yield from _not_shown(say)
    for gap in say.evidence.discoveries:
        if all(gap.pair != story[0].pair for story in told):
            yield from (say.model(gap.model) + text for text in _settings(say, gap))
    yield from _untested(say.evidence)
    yield from _between_models(say)


def opposite_in(story: list[Gap]) -> Gap | None:
    """The first gap that favours the other group, and is not minor beside the largest."""
    first = story[0]
    against = (gap for gap in story if gap.sides != first.sides and not gap.measure.overall)
    return next((gap for gap in against if abs(gap.value) >= MINOR * abs(first.value)), None)


def _story(say: Reading, story: list[Gap]) -> Iterator[str]:
    evidence, first = say.evidence, story[0]
    accuracy = next(gap for gap in say.gaps if gap.pair == first.pair and gap.measure.overall)
    specific = [gap for gap in story if gap is not accuracy]
    if opposite := opposite_in(story):
        hidden = "partly cancel in accuracy" if say.shown(accuracy) else "accuracy hides"
        both = f"{_contrast(say, first)}; but {_contrast(say, opposite)}"
        text = f"Two opposite gaps, which {hidden}: {both}."
        if evidence.truth.two_sided:
            readier = evidence.labels[first.sides[first.measure.rate.among == WITH_CLASS]]
            label = evidence.truth.label(first.measure.level)
            text += f" So the model says {label} more readily for {readier}."
        yield text
        specific = [gap for gap in specific if gap not in (first, opposite)]
    for gap in specific[:_GAPS]:
        if gap is first:
            yield f"{evidence.labels[gap.sides[0]]} is served worse: {_contrast(say, gap)}."
        else:
            turn = "Also" if gap.sides == first.sides else "The other way round"
            yield f"{turn}, {_contrast(say, gap)}."
    if len(specific) > _GAPS:
        yield f"Recall differs for {len(specific) - _GAPS} more class(es): see the gaps."
    for gap in evidence.discoveries:
        if gap.pair == first.pair:
            yield from _settings(say, gap)
    shown = {term: cause for term, cause in evidence.causes_of(first).items() if say.shown(cause)}
    if COMPOSITION in shown:
        direction = " \N{MINUS SIGN} ".join(say.groups(first))
        yield (
            f"Of the gap in recall ({direction}), {say.amount(shown[COMPOSITION])} goes with the "
            "groups having the class in different settings, of those that you gave."
        )
    yield " ".join(_accuracy(say, accuracy))
    if SELECTION in shown and (text := rests_on(evidence.fit_of(first))):
        yield text


def _contrast(say: Reading, gap: Gap) -> str:
    """Both rates, the worse first, and the size of a gap that is shown."""
    low, high = sorted(map(abs, say.intervals[gap]))
    return (
        f"{_both(say, gap, gap.sides)}, a gap of {size(gap.value)} points "
        f"({100 * say.level:g}% interval {size(low)} to {size(high)})"
    )


def _both(say: Reading, gap: Gap, groups: tuple[int, int]) -> str:
    values = say.evidence.rates[gap.model][gap.measure].values
    each = (f"{values[group]:.1%} for {say.evidence.labels[group]}" for group in groups)
    return f"{say.rate(gap.measure)} is {' and '.join(each)}"


def _accuracy(say: Reading, gap: Gap) -> Iterator[str]:
    """The gap in accuracy, and its parts."""
    both = _both(say, gap, (gap.group, gap.versus))
    yield f"{both[0].upper()}{both[1:]}, a difference of {say.amount(gap)}."
    causes = say.evidence.causes_of(gap)
    if not causes:
        yield "It could not be decomposed: see the notes."
        return
    parts = sorted((c for c in causes.values() if c.term in _PARTS), key=lambda c: -abs(c.value))
    listed = (
        f"{_PARTS[c.term]}, {points(c.value)} ({' to '.join(map(points, say.intervals[c]))})"
        for c in parts
    )
    yield f"Its parts are: {'; '.join(listed)}."
    mix, within = causes[PREVALENCE], causes[WITHIN]
    if within.slack:
        yield (
            "Some classes are too rare in one of the two groups to compare, so up to "
            f"{size(within.slack)} points may belong to either the mix or the errors."
        )
    if say.shown(mix) and not say.shown(within):
        yield "Of the mix and the errors, only the mix is shown to contribute."
    elif say.shown(mix) and mix.value * within.value < 0:
        yield f"So easier classes flatter the accuracy of {say.groups(gap)[mix.value < 0]}."


def behind(gap: Gap, search: SettingSearch) -> list[FoundSetting]:
    """The confirmed settings that add to the gap."""
    return [setting for setting in search.confirmed if setting.contribution * gap.value > 0]


def told_in_full(gap: Gap, search: SettingSearch) -> list[FoundSetting]:
    adding = behind(gap, search)
    named_well = [setting for setting in adding[1:] if not setting.loosely_named]
    return [*adding[:1], *named_well][:_SETTINGS] or search.confirmed[:1]


def named(setting: FoundSetting) -> str:
    return quoted(setting.name) + (" (a name that fits poorly)" if setting.loosely_named else "")


def _settings(say: Reading, gap: Gap) -> Iterator[str]:
    """The settings that add most to the gap in full, and any others by name."""
    search = say.evidence.discoveries[gap].search
    if not search.confirmed:
        yield f"No setting was confirmed for {say.which(gap)}. {wording.NOT_RULED_OUT}"
    told = told_in_full(gap, search)
    yield from (wording.confirmed(search, s, say.level, gap.value, say.which(gap)) for s in told)
    if rest := [named(setting) for setting in search.confirmed if setting not in told]:
        yield f"Also confirmed, each adding to that gap or offsetting it: {', '.join(rest)}."


def _not_shown(say: Reading) -> Iterator[str]:
    """No gap shown is not no gap, so each rate comes with the gap that could be there."""
    widest: dict[Rate, float] = {}
    for gap in say.gaps:
        if not say.shown(gap) and not (say.stories and gap.measure.overall):
            rate = gap.measure.rate
            widest[rate] = max(widest.get(rate, 0), *map(abs, say.intervals[gap]))
    room = ", and ".join(f"{size(reach)} points in {noun(rate)}" for rate, reach in widest.items())
    if not say.stories:
        yield f"No gap between the groups is shown. The data still leave room for up to {room}."
    elif room:
        yield f"No other gap is shown. The data still leave room for one of up to {room}."


def _untested(evidence: Evidence) -> Iterator[str]:
    """The recalls that could not be compared, under the name of the group that lacks the images."""
    rates = next(iter(evidence.rates.values()))
    units = {
        evidence.truth.label(m.level): own.units for m, own in rates.items() if m.rate == RECALL
    }
    lacking = {
        group: [label for label, counts in units.items() if counts[group] < 2]
        for group in range(len(evidence.groups))
    }
    if classes := lacking.pop(evidence.reference):
        yield (
            f"The reference, {evidence.labels[evidence.reference]}, has too few images of "
            f"{listing(classes, 3)}, so that recall is compared for no group. See the rates, or "
            "choose another reference."
        )
    if groups := [evidence.labels[group] for group, own in lacking.items() if own]:
        classes = list(dict.fromkeys(label for own in lacking.values() for label in own))
        yield (
            f"Some recalls are not compared: {listing(groups, 3)} lack(s) images of "
            f"{listing(classes, 3)}."
        )


def _between_models(say: Reading) -> Iterator[str]:
    changes = [change for change in say.evidence.changes if not change.measure.repeats]
    shown = say.largest_first(changes)
    if changes and not shown:
        reach = max(abs(end) for change in changes for end in say.intervals[change])
        yield (
            "No two models are shown to differ in a gap. The data still leave room for a "
            f"difference of up to {size(reach)} points."
        )
    for change in shown[:_CHANGES]:
        group, versus = say.groups(change)
        own, other = map(points, change.moves.values)
        down = change.levels_down(say.evidence.of_changes.each(say.level))
        yield (
            f"The gap in {say.rate(change.measure)} ({group} \N{MINUS SIGN} {versus}) is "
            f"{points(change.before)} points in {change.first} and "
            f"{points(change.before + change.value)} in {change.model}, a change of "
            f"{say.amount(change)}. The rate itself changes by {own} for {group} and {other} for "
            f"{versus}.{' That is levelling down: the better-served group lost.' * down}"
        )
    if len(shown) > _CHANGES:
        yield f"{len(shown) - _CHANGES} more such change(s) are in the table."


def assumptions(evidence: Evidence) -> list[str]:
    """What the parts of accuracy rest on."""
    return list(filter(None, (assumed(evidence.fit_of(cause)) for cause in evidence.causes[:1])))
