"""What an expert would say first: who gets which errors, how many more, and how sure that is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from gapdecomp.decomposition.wording import assumed, rests_on
from gapdecomp.errors import listing, quoted
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.between_models import MODELS, against_the_first, changed_gaps
from gapdecomp.explanation.discovery import wording
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.explanation.evidence import (
    EQUIVALENT,
    GAP,
    MINOR,
    UNSETTLED,
    Evidence,
    Reading,
)
from gapdecomp.explanation.gaps import ClassRate, Gap
from gapdecomp.explanation.labels import MULTILABEL
from gapdecomp.explanation.phrases import contrast, limit, more_images, not_compared
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, RECALL, WITH_CLASS

STORIES = 3  # of a model and a pair of groups
_GAPS = 3  # in the first story
_SETTINGS = 2
_HEADLINES = {
    RECALL: "misses {label} more often for {group}",
    FALSE_ALARM: "wrongly says {label} more often for {group}",
    ACCURACY: "is less accurate for {group}",
    kinds.NO_ANSWER: "gives no answer more often for {group}",
    kinds.AUC: "tells {label} apart less well for {group}",
    kinds.ABSOLUTE_ERROR: "makes larger errors for {group}",
    kinds.BIAS: "runs lower for {group}",
}
_PARTS = {
    kinds.PREVALENCE: "the mix of classes",
    kinds.WITHIN: "errors within classes",
    kinds.SELECTION: "which images have each class (selection)",
}


def findings(say: Reading) -> Iterator[str]:
    """Whether each model is better than the first, the weightiest gaps, and what is left open."""
    yield from against_the_first(say)
    if not say.stories:
        yield _no_gap_shown(say)
    told: list[Gap] = []
    for story in told_stories(say):
        for text in _story(say, story, told):
            yield say.model(story[0].model) + text
    yield from _thresholds(say)
    for gap in say.evidence.discoveries:
        if gap not in told:
            lead = (
                "Another gap" if say.outcome(gap) == GAP else "Possibly a gap, though none is shown"
            )
            texts = [f"{lead}: {contrast(say, gap)}.", *_settings(say, gap)]
            yield from (say.model(gap.model) + text for text in texts)
            told.append(gap)
    yield from changed_gaps(say)
    yield from _the_rest(say, told) if say.stories else _left_open(say)
    if say.lacking:
        yield not_compared(say)


def told_stories(say: Reading) -> list[list[Gap]]:
    """The weightiest of each model or, of one model, of each group that is served worse."""
    several = len(say.evidence.rates) > 1
    firsts: dict[object, list[Gap]] = {}
    for story in say.stories:
        firsts.setdefault(story[0].model if several else story[0].sides[0], story)
    return list(firsts.values())[: MODELS if several else STORIES]


def opposite_in(say: Reading, story: list[Gap]) -> Gap | None:
    """Of two classes, a gap in the other error that favours the other group, and is not minor."""
    first, truth = story[0], say.evidence.truth
    if not (truth.two_sided and first.measure.rate.given_truth and say.outcome(first) == GAP):
        return None
    for gap in story:
        alike = truth.task != MULTILABEL or gap.measure.level == first.measure.level
        if alike and gap.measure.rate.given_truth and gap.sides != first.sides:
            return gap if abs(gap.value) >= MINOR * abs(first.value) else None
    return None


def _story(say: Reading, story: list[Gap], told: list[Gap]) -> Iterator[str]:
    """The first story is told in full, and the others by their first gap. It fills ``told``."""
    first, in_full = story[0], not told
    opposite = opposite_in(say, story)
    alike = [
        gap
        for gap in say.having(GAP, say.gaps)
        if (gap.model, gap.measure, gap.sides[0]) == (first.model, first.measure, first.sides[0])
    ]
    text = _shifted(say, first, opposite) if opposite else _finding(say, first)
    if alike[1:] and not opposite:
        others = _some(len(alike), len(say.evidence.groups) - 1)
        text += f" {say.evidence.labels[first.sides[0]]} trails {others} other groups."
    yield text
    for gap in filter(None, [first, opposite]):
        told.append(gap)
        yield from _settings(say, gap)
    told += [gap for gap in alike if gap not in say.evidence.discoveries]
    if not in_full:
        return
    rest = [gap for gap in story if gap not in told and not gap.measure.sums_up]
    if not say.evidence.truth.two_sided:  # one class's misses are another's false alarms
        rest = [gap for gap in rest if gap.measure.rate != FALSE_ALARM]
    if first.measure.rate == kinds.NO_ANSWER:  # it lowers every rate by up to its own size
        rest = [gap for gap in rest if abs(gap.value) > abs(first.value) + say.margin(gap)]
    for gap in rest[: _GAPS - 1]:
        told.append(gap)
        yield _finding(say, gap)
        yield from _settings(say, gap)
    for whole in (gap for gap in say.gaps if gap.pair == first.pair and gap.measure.sums_up):
        overall = [] if whole is first else [_overall(say, whole, first)]
        told.append(whole)
        # With opposite gaps, the parts are large, cancel, and depend on the reference.
        opposed = any(g.measure.rate.given_truth and g.sides != first.sides for g in story)
        opposed &= say.evidence.truth.two_sided and first.measure.rate.given_truth
        why = _prevalence(say, first, whole) if opposed else _parts(say, whole, first.sides[0])
        if text := " ".join([*overall, *why]):
            yield text


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def _some(count: int, total: int) -> str:
    return f"all {total}" if count == total else f"{count} of the {total}"


def _joined(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _finding(say: Reading, gap: Gap) -> str:
    evidence, measure = say.evidence, gap.measure
    label = "the labels" if measure.overall else _named(say, measure.level)
    does = _HEADLINES.get(measure.rate, "does worse for {group}")
    does = does.format(label=label, group=evidence.labels[gap.sides[0]])
    if say.outcome(gap) != GAP:
        settle = more_images(say, gap, say.to_settle(gap), "If the gap is as large as it looks")
        lead = f"It looks as if the model {does}, but that is unsettled"
        return f"{lead}: {contrast(say, gap)}. {settle}"
    text = f"The model {does}: {contrast(say, gap)}."
    worse, better = evidence.rates[gap.model][measure].values[list(gap.sides)]
    if measure.bounded and measure.rate.better < 0 and worse > 2 * better > 0:
        text += f" That is {worse / better:.{int(worse < 10 * better)}f} times as often."
    accuracy = evidence.rates[gap.model].get(ClassRate(ACCURACY))
    if measure.rate == kinds.NO_ANSWER and accuracy and worse < 1:
        answered = accuracy.values[list(gap.sides)] / (1 - worse, 1 - better)
        right = " and ".join(f"{share:.1%}" for share in answered)
        text += f" No answer counts as wrong; of the answers given, {right} are right."
    return text + _mistaken_for(say, gap)


def _shifted(say: Reading, gap: Gap, opposite: Gap) -> str:
    """Opposite gaps are one finding. The groups keep their order throughout."""
    worse, better = (say.evidence.labels[group] for group in gap.sides)
    label = _named(say, gap.measure.level)
    how = "less" if gap.measure.rate.among == WITH_CLASS else "more"
    return (
        f"The model says {label} {how} readily for {worse} than for {better}, whatever the truth: "
        f"{contrast(say, gap)}. {_sentence(contrast(say, opposite, gap.sides))}"
    )


def _mistaken_for(say: Reading, gap: Gap) -> str:
    """Among many classes, the wrong label that adds most to a gap in recall, if it adds much."""
    evidence, (worse, better) = say.evidence, gap.sides
    mistakes = (evidence.confusions or {}).get((gap.model, gap.measure.level), {})
    excess = {
        k: own.values[worse] - own.values[better] for k, own in mistakes.items() if k is not None
    }
    if gap.measure.rate != RECALL or evidence.truth.two_sided or not excess:
        return ""
    other = max(excess, key=excess.__getitem__)
    if excess[other] < abs(gap.value) / 3:
        return ""
    shares = "{:.1%} against {:.1%}".format(*mistakes[other].values[[worse, better]])
    return f" It is most often mistaken for {_named(say, other)} instead ({shares})."


def _overall(say: Reading, whole: Gap, first: Gap) -> str:
    lead = "Overall"
    if say.outcome(whole) == GAP and whole.sides != first.sides:
        lead = f"Yet overall {say.evidence.labels[whole.sides[0]]} fares worse"
    elif say.outcome(whole) != GAP == say.outcome(first):
        lead = "The overall figure does not show it"
    return f"{lead}: {contrast(say, whole, first.sides)}."


def _prevalence(say: Reading, gap: Gap, whole: Gap) -> Iterator[str]:
    evidence = say.evidence
    if say.outcome(whole) == GAP and whole.measure.rate == ACCURACY:
        rates = evidence.rates[gap.model]
        shares = rates[gap.measure].counts / np.maximum(rates[whole.measure].counts, 1)
        shares = shares if gap.measure.rate.among == WITH_CLASS else 1 - shares
        each = (f"{shares[group]:.1%} for {evidence.labels[group]}" for group in gap.sides)
        label = evidence.truth.label(gap.measure.level)
        yield f"Accuracy also depends on how often an image has {label}: {_joined(each)}."


def _named(say: Reading, level: object) -> str:
    """A class as the object of a verb."""
    label = say.evidence.truth.label(level)
    return quoted(label) if label == level else label


def _parts(say: Reading, whole: Gap, group: int) -> Iterator[str]:
    """The parts of a gap in accuracy that are shown, as what they do to one group."""
    evidence = say.evidence
    shown = {term: cause for term, cause in evidence.causes_of(whole).items() if say.shown(cause)}
    sign = 1 if group == whole.group else -1
    parts = sorted((shown[term] for term in _PARTS if term in shown), key=lambda c: -abs(c.value))

    def does(cause: Gap) -> str:
        return f"{'loses' if sign * cause.value < 0 else 'gains'} {say.amount(cause)}"

    if any(own.term != kinds.WITHIN for own in parts):
        each = (f"{does(own)} by {_PARTS[own.term]}" for own in parts)
        yield f"In accuracy, {evidence.labels[group]} {_joined(each)}."
    if own := shown.get(kinds.COMPOSITION):
        yield (
            f"In recall, {evidence.labels[group]} {does(own)} by having the class in other "
            "settings, of those that you gave."
        )
    if kinds.SELECTION in shown and (text := rests_on(evidence.fit_of(whole))):
        yield text


def _no_gap_shown(say: Reading) -> str:
    margin = limit(say, say.evidence.margin)
    if say.status == EQUIVALENT:
        names = _joined(dict.fromkeys(gap.measure.rate.label for gap in say.evidence.gaps.members))
        return f"No gap: every pair of groups is shown to be within {margin} in {names}."
    whole = next((gap for gap in say.gaps if gap.measure.sums_up), say.gaps[0])
    return (
        f"Unsettled: the data show neither a gap nor that the groups are within {margin}. "
        f"{say.model(whole.model)}{_sentence(contrast(say, whole))}"
    )


def _left_open(say: Reading) -> Iterator[str]:
    if unsettled := say.having(UNSETTLED, say.gaps):
        widest = _widest(say, unsettled)
        needed = say.needed(widest, say.evidence.gaps, say.margin(widest), 2)
        yield f"{_room(say, widest)} {more_images(say, widest, needed, 'If there is none')}"


def _widest(say: Reading, gaps: list[Gap]) -> Gap:
    return max(gaps, key=lambda gap: say.room(gap) / say.margin(gap))


def _room(say: Reading, gap: Gap) -> str:
    model = f" in {gap.model}" * (len(say.evidence.rates) > 1)
    size = say.size(gap.measure, say.room(gap))
    return _sentence(f"{say.which(gap)}{model} could be as large as {size}")


def _the_rest(say: Reading, told: list[Gap]) -> Iterator[str]:
    rest = [gap for gap in say.gaps if gap not in told]
    shown, small, unsettled = (say.having(own, rest) for own in (GAP, EQUIVALENT, UNSETTLED))
    worse = dict.fromkeys(say.evidence.labels[gap.sides[0]] for gap in shown)
    counts = {
        f"with a gap (against {listing(worse, 3)})": len(shown),
        f"within {limit(say, say.evidence.margin)}": len(small),
        "unsettled": len(unsettled),
    }
    if rest:
        each = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        room = f" {_room(say, _widest(say, unsettled))}" if unsettled else ""
        yield f"Other comparisons: {each}.{room}"


def _thresholds(say: Reading) -> Iterator[str]:
    """A default threshold that finds under half of a class in every group was hardly meant."""
    evidence = say.evidence
    rates = [(m, means) for own in evidence.rates.values() for m, means in own.items()]
    missed = [not (means.values >= 0.5).any() for m, means in rates if m.rate == RECALL]
    if evidence.threshold is not None and 2 * sum(missed) > len(missed):
        which = f" of {_some(sum(missed), len(missed))} labels" * (
            evidence.truth.task == MULTILABEL
        )
        yield (
            f"At the default threshold of {evidence.threshold:g}, most cases{which} are missed in "
            "every group. Set the threshold that you will use; the AUC does not depend on it."
        )


def behind(gap: Gap, search: SettingSearch) -> list[FoundSetting]:
    """The confirmed settings that add to the gap."""
    return [setting for setting in search.confirmed if setting.contribution * gap.value > 0]


def told_in_full(gap: Gap, search: SettingSearch) -> list[FoundSetting]:
    return behind(gap, search)[:_SETTINGS] or search.confirmed[:1]


def _settings(say: Reading, gap: Gap) -> Iterator[str]:
    """If the gap was searched, the settings that add most to it in full, and any others by name."""
    if gap not in say.evidence.discoveries:
        return
    search = say.evidence.discoveries[gap].search
    if not search.confirmed:
        yield f"No setting was confirmed for {say.which(gap)}. {wording.NOT_RULED_OUT}"
    told = told_in_full(gap, search)
    yield from (wording.confirmed(search, s, say.level, gap.value, say.which(gap)) for s in told)
    if rest := [setting.name for setting in search.confirmed if setting not in told]:
        yield f"Also confirmed, each adding to that gap or offsetting it: {listing(rest)}."


def assumptions(evidence: Evidence) -> list[str]:
    """What the parts of accuracy rest on."""
    return list(
        filter(None, (assumed(evidence.fit_of(own)) for own in evidence.causes.members[:1]))
    )
