"""What an expert would say first: who gets which errors, how many more, and how sure that is."""

from collections.abc import Iterator

from gapdecomp.decomposition.wording import capital, rests_on
from gapdecomp.errors import listing, quoted
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.discovery.result import NONE_CONFIRMED, NOT_A_CAUSE, contribution
from gapdecomp.explanation.evidence import EQUIVALENT, GAP, MINOR, UNSETTLED, Evidence, rounded_up
from gapdecomp.explanation.gaps import NO_ANSWER, ClassRate, Gap, RateChange
from gapdecomp.explanation.labels import MULTILABEL, REGRESSION
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, RECALL, WITH_CLASS, WITHOUT_CLASS

_TOLD = 3  # models, groups, or gaps of one pair of groups, that get sentences of their own
_SETTINGS = 2
_HEADLINES = {
    RECALL: "misses {label} more often for {group}",
    FALSE_ALARM: "wrongly says {label} more often for {group}",
    ACCURACY: "is less accurate for {group}",
    NO_ANSWER: "gives no answer more often for {group}",
    kinds.AUC: "tells {label} apart less well for {group}",
    kinds.ABSOLUTE_ERROR: "makes larger errors for {group}",
    kinds.BIAS: "runs lower for {group}",
}


def findings(say: Evidence) -> Iterator[str]:
    """Whether each model is better than the first, the weightiest gaps, and what is left open."""
    first, *later = say.rates
    if say.unevenly_tested(say.margin):
        yield untested(say)
    for model in later[:_TOLD]:
        yield from _against_the_first(say, model)
    if later[_TOLD:]:
        yield f"changes(of='rates') compares the other {len(later) - _TOLD} with {first}."
    if not say.stories:
        yield _no_gap_shown(say)
    told: dict[Gap, str] = {}
    for story in main_stories(say):
        new = _story(say, story, in_full=not told)
        told |= {gap: text for gap, text in new.items() if gap not in told}
    yield from _default_threshold(say)
    for gap in {**told, **say.discoveries}:
        texts = filter(None, [told.get(gap), *_settings(say, gap)])
        yield from (say.model(gap.model) + text for text in texts)
    if any(found.search.confirmed for found in say.discoveries.values()):
        yield NOT_A_CAUSE
    elif say.searched and say.discoveries:
        yield NONE_CONFIRMED
    rest = [gap for gap in say.gaps if gap not in told]
    if shown := say.having(GAP, rest):
        worse = listing(dict.fromkeys(say.labels[gap.sides[0]] for gap in shown), 3)
        yield f"Further gaps go against {worse}: gaps() lists {len(shown):,} more."
    if unsettled := say.having(UNSETTLED, rest):
        yield _left_open(say, max(unsettled, key=say.doubt))
    if say.lacking:
        yield not_compared(say)


def main_stories(say: Evidence) -> list[list[Gap]]:
    """The weightiest of each model or, of one model, of each group that is served worse."""
    firsts: dict[object, list[Gap]] = {}
    for story in say.stories:
        firsts.setdefault(say.model(story[0].model) or story[0].sides[0], story)
    return list(firsts.values())[:_TOLD]


def opposite_in(say: Evidence, story: list[Gap]) -> Gap | None:
    """Of two classes, a gap in the other error that favours the other group, and is not minor."""
    first = story[0]
    if not (say.truth.two_sided and first.rate.given_truth and say.outcome(first) == GAP):
        return None
    for gap in story:
        alike = say.truth.task != MULTILABEL or gap.measure.level == first.measure.level
        if alike and gap.rate.given_truth and gap.sides != first.sides:
            return gap if abs(gap.value) >= MINOR * abs(first.value) else None
    return None


def _story(say: Evidence, story: list[Gap], *, in_full: bool) -> dict[Gap, str]:
    """The sentences on each gap. One that another's sentences cover has none."""
    first, (worse, better) = story[0], (say.labels[group] for group in story[0].sides)
    same = (gap for gap in say.gaps if (gap.model, gap.measure) == (first.model, first.measure))
    alike = [gap for gap in say.having(GAP, same) if gap.sides[0] == first.sides[0]]
    told = dict.fromkeys([first, *alike], "") | {first: _finding(say, first)}
    if opposite := opposite_in(say, story):
        how = "less" if first.rate.among == WITH_CLASS else "more"
        told[opposite] = ""
        told[first] = (
            f"The model says {_named(say, first.measure.level)} {how} readily for {worse} than for "
            f"{better}, whatever the truth: {contrast(say, first)}. "
            f"{capital(contrast(say, opposite, first.sides))}."
        )
    elif alike[1:]:
        others = "all" if len(alike) + 1 == len(say.groups) else f"{len(alike)} of the"
        told[first] += f" {worse} trails {others} {len(say.groups) - 1} other groups."
    if not in_full:
        return told
    rest = [gap for gap in story if gap not in told and not gap.measure.sums_up]
    if not say.truth.two_sided:  # one class's misses are another's false alarms
        rest = [gap for gap in rest if gap.rate != FALSE_ALARM]
    if first.rate == NO_ANSWER:  # it lowers every rate by up to its own size
        rest = [gap for gap in rest if abs(gap.value) > abs(first.value) + say.margin_of(gap)]
    told |= {gap: _finding(say, gap) for gap in rest[: _TOLD - 1]}
    for whole in (gap for gap in say.gaps if gap.pair == first.pair and gap.measure.sums_up):
        lead = told.get(whole) or _overall(say, whole, first)
        told[whole] = " ".join(filter(None, [lead, *_parts(say, whole, story)]))
    return told


def _named(say: Evidence, level: object) -> str:
    """A class as the object of a verb."""
    label = say.truth.label(level)
    return quoted(label) if label == level else label


def contrast(say: Evidence, gap: Gap, order: tuple[int, int] | None = None) -> str:
    values = say.rates[gap.model][gap.measure].values
    each = (f"{say.figure(gap.measure, values[g])} for {say.labels[g]}" for g in order or gap.sides)
    mixed = gap.rate.among == WITHOUT_CLASS and not say.truth.two_sided
    size = f"{'at one mix of classes, ' * mixed}a gap of {say.amount(gap)}"
    return f"{say.name(gap.measure)} is {' against '.join(each)}, {size}"


def _finding(say: Evidence, gap: Gap) -> str:
    label = "the labels" if gap.measure.overall else _named(say, gap.measure.level)
    does = _HEADLINES.get(gap.rate, "does worse for {group}")
    does = does.format(label=label, group=say.labels[gap.sides[0]])
    if say.outcome(gap) != GAP:
        settle = more_images(say, gap, say.to_settle(gap), "If the gap is as large as it looks")
        return f"Unsettled, but it looks as if the model {does}: {contrast(say, gap)}. {settle}"
    text, sides = f"The model {does}: {contrast(say, gap)}.", list(gap.sides)
    worse, better = say.rates[gap.model][gap.measure].values[sides]
    if gap.measure.bounded and gap.rate.better < 0 and worse > 2 * better > 0:
        text += f" That is {worse / better:.{int(worse < 10 * better)}f} times as often."
    accuracy = say.rates[gap.model].get(ClassRate(ACCURACY))
    if gap.rate == NO_ANSWER and accuracy and worse < 1:
        right = "{:.1%} and {:.1%}".format(*accuracy.values[sides] / (1 - worse, 1 - better))
        text += f" No answer counts as wrong; of the answers given, {right} are right."
    if gap.rate == RECALL and say.confusions and not say.truth.two_sided:
        mistakes = say.confusions[gap.model, gap.measure.level]
        shares = {k: own.values[sides] for k, own in mistakes.items() if k is not None}
        other = max(shares, key=lambda k: shares[k] @ (1, -1), default=None)
        if other is not None and shares[other] @ (1, -1) >= abs(gap.value) / 3:
            how_often = "{:.1%} against {:.1%}".format(*shares[other])
            text += f" It is mistaken for {_named(say, other)} more often ({how_often})."
    return text


def _overall(say: Evidence, whole: Gap, first: Gap) -> str:
    lead = "Overall"
    if say.outcome(whole) == GAP and whole.sides != first.sides:
        lead = f"Yet overall {say.labels[whole.sides[0]]} fares worse"
    elif say.outcome(whole) != GAP == say.outcome(first):
        lead = "One overall figure would hide these errors"
    return f"{lead}: {contrast(say, whole, first.sides)}."


def _parts(say: Evidence, whole: Gap, story: list[Gap]) -> Iterator[str]:
    """The parts of a gap in accuracy that are shown, as what they do to the group served worse."""
    shown, group = say.shown_parts(whole), story[0].sides[0]
    if say.truth.two_sided and len({gap.sides for gap in story if gap.rate.given_truth}) > 1:
        # With opposite gaps, the parts are large, cancel, and depend on the reference.
        if kinds.MIX in shown:
            yield "But accuracy also depends on how common the class is in each group."
        return
    does = {
        part: f"{'loses' if own.sides[0] == group else 'gains'} {say.amount(own)} by {part.label}"
        for part, own in sorted(shown.items(), key=lambda item: -abs(item[1].value))
    }
    if kinds.MIX in shown or kinds.SELECTION in shown:
        each = (text for part, text in does.items() if part in kinds.PARTS)
        yield f"In accuracy, {say.labels[group]} {' and '.join(each)}."
    if kinds.COMPOSITION in shown:
        yield f"In recall, {say.labels[group]} {does[kinds.COMPOSITION]}."
    for own in (own for own in say.parts if (own.pair, own.rate) == (whole.pair, kinds.SELECTION)):
        size = say.size(own.measure, say.room(own))
        doubt = f"Selection is not shown, but could be as large as {size} of accuracy."
        yield rests_on(say.fit_of(whole)) if say.shown(own) else doubt


def _settings(say: Evidence, gap: Gap) -> Iterator[str]:
    """If the gap was searched, the settings that add most to it in full, and any others by name."""
    if gap in say.discoveries:
        search, size = say.discoveries[gap].search, gap.value * say.shown(gap)
        found = sorted(search.confirmed, key=lambda setting: setting.contribution * size < 0)
        for setting in found[:_SETTINGS]:
            yield contribution(search, setting, say.level, size, say.name(gap.measure))
        if rest := [setting.name for setting in found[_SETTINGS:]]:
            yield f"Also confirmed, and listed in settings(): {listing(rest)}."


def _no_gap_shown(say: Evidence) -> str:
    margin = limit(say, say.margin)
    if say.status == EQUIVALENT:
        names = ", ".join(dict.fromkeys(gap.rate.label for gap in say.tests))
        return f"No gap: every pair of groups is shown to be within {margin} in {names}."
    if say.unevenly_tested(say.margin):
        return "Unsettled: no gap is shown, but only in the images that have a prediction."
    whole = next((gap for gap in say.gaps if gap.measure.sums_up), say.gaps[0])
    return (
        f"Unsettled: the data show neither a gap nor that the groups are within {margin}. "
        f"{say.model(whole.model)}{capital(contrast(say, whole))}."
    )


def _left_open(say: Evidence, gap: Gap) -> str:
    size = say.size(gap.measure, say.room(gap))
    text = f"{say.model(gap.model)}Not ruled out: {say.which(gap)} could be as large as {size}."
    if say.stories:
        return text
    needed = say.needed(gap, say.margin_of(gap), 2)
    return f"{text} {more_images(say, gap, needed, 'If there is none')}"


def _default_threshold(say: Evidence) -> Iterator[str]:
    """One that finds under half of a class in every group was hardly meant."""
    recalls = (means for own in say.rates.values() for m, means in own.items() if m.rate == RECALL)
    missed = [not (means.values >= 0.5).any() for means in recalls]
    if say.threshold is not None and 2 * sum(missed) > len(missed):
        yield (
            f"At the default threshold of {say.threshold:g}, most cases are missed in every group. "
            "Set the threshold that you will use; the AUC does not depend on it."
        )


def limit(say: Evidence, share: float) -> str:
    if say.truth.task != REGRESSION:
        return f"{100 * share:g} point{'s' * (share != 0.01)}"
    error = ClassRate(kinds.ABSOLUTE_ERROR)
    return f"{say.size(error, share * say.unit(error))} ({100 * share:g}% of the mean error)"


def more_images(say: Evidence, one: Gap | RateChange, needed: float, condition: str) -> str:
    images = f"{rounded_up(needed):,.0f} images"
    if one.rate.given_truth:
        link = "of" if one.rate.among == WITH_CLASS else "without"
        images += f" {link} {say.truth.label(one.measure.level)}"
    counts = {one.group: min(one.counts)}
    if isinstance(one, Gap):
        counts = {one.group: one.counts[0], one.versus: one.counts[1]}
    short = (f"{_group(say, k)} (now {count:,})" for k, count in counts.items() if count < needed)
    return f"{condition}, about {images} would settle it, for {' and for '.join(short)}."


def _group(say: Evidence, group: int | None) -> str:
    return "everyone" if group is None else say.labels[group]


def not_compared(say: Evidence) -> str:
    groups = listing(dict.fromkeys(say.labels[group] for _, group in say.lacking), 3)
    rates = listing(dict.fromkeys(say.name(measure) for measure, _ in say.lacking), 3)
    return f"Some rates cannot be compared until {groups} has two or more images for each: {rates}."


def untested(say: Evidence) -> str:
    least, *_, most = sorted(say.untested, key=say.untested.__getitem__)
    return (
        f"Left out, with no row among the predictions: {say.untested[most]:.1%} of the labelled "
        f"images for {most}, against {say.untested[least]:.1%} for {least}. If a model failed on "
        "them, give them blank predictions, so that they count. If it never saw them, drop their "
        "labels."
    )


def which(say: Evidence, one: Gap | RateChange) -> str:
    if isinstance(one, Gap):
        return say.which(one)
    return f"the change in {say.name(one.measure)} for {_group(say, one.group)}"


def moved(say: Evidence, move: RateChange) -> str:
    old, new = (say.figure(move.measure, own) for own in (move.before, move.before + move.value))
    how = f"{'down' if move.value < 0 else 'up'} {say.amount(move)}"
    return f"{say.name(move.measure)} goes from {old} to {new} for {_group(say, move.group)}, {how}"


def summed_up(say: Evidence, model: str) -> RateChange | None:
    """The change from the first model, for everyone, in the one figure that sums a model up."""
    wholes = (move for move in say.moves if move.model == model and move.group is None)
    return min(wholes, key=lambda move: kinds.HEADLINES.index(move.rate), default=None)


def _against_the_first(say: Evidence, model: str) -> Iterator[str]:
    first, moves = next(iter(say.rates)), [own for own in say.moves if own.model == model]
    if (whole := summed_up(say, model)) is None:
        return
    verdict = "as good as" if say.outcome(whole) == EQUIVALENT else "not shown to differ from"
    if say.shown(whole):
        verdict = "better than" if whole.gain > 0 else "worse than"
    text = [f"Overall, {model} is {verdict} {first}: {moved(say, whole)}."]
    groups = [m for m in moves if m.measure == whole.measure and m is not whole and say.shown(m)]
    largest = []
    hidden = say.having(GAP, (move for move in moves if not move.measure.sums_up))
    for sign, word, change in ((1, "better", "gain"), (-1, "worse", "loss")):
        alike = [move for move in groups if sign * move.gain > 0]
        if alike[_TOLD:]:
            text.append(f"It is {word} for {listing(_group(say, move.group) for move in alike)}.")
        else:
            text += [f"{capital(moved(say, move))}." for move in alike]
        own = max(hidden, key=lambda move: sign * move.gain, default=None)
        if own and sign * own.gain > 0:
            largest.append(f"The largest {change} with {model}: {moved(say, own)}.")
    yield from (" ".join(text), *largest)
    changes = (c for c in say.changes if (c.first, c.model) == (first, model))
    if gap := max(say.having(GAP, changes), key=lambda own: abs(own.value), default=None):
        after = gap.before + gap.value
        down = gap.levels_down(say.changes.each(say.level))
        yield (
            f"With {model}, {say.which(gap)} goes from {say.number(gap.measure, abs(gap.before))} "
            f"to {say.size(gap.measure, after)}{' the other way' * bool(gap.before * after < 0)}, "
            f"a change of {say.amount(gap)}."
        ) + " That is levelling down: it closed more by one group's loss than by any gain." * down
