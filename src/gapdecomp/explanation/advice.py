"""What to try, tied to what was found; and a release gate."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from gapdecomp.errors import GapDecompError, listing, quoted
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation import trials, wording
from gapdecomp.explanation.evidence import EQUIVALENT, GAP, MINOR, UNSETTLED, Evidence, rounded_up
from gapdecomp.explanation.gaps import Gap, RateChange
from gapdecomp.inputs import arguments
from gapdecomp.repairs.methods import BY_GROUP

_MOSTLY = 0.75  # the share of a gap past which its settings leave little to remedy
_HOPELESS = 1e7  # images
_FOR_QUANTITY = "Compare the groups' true values, and then their training images."
_FOR_RATE = {
    kinds.NO_ANSWER: "Find the stage, such as a detector or a filter, that returns no answer.",
    kinds.ABSOLUTE_ERROR: _FOR_QUANTITY,
    kinds.BIAS: _FOR_QUANTITY,
}
_FOR_MIX = "Judge by each class's rates: the groups' mix of classes is no fault of the model."


def advice(say: Evidence) -> list[str]:
    """Last comes whatever failed in its trial, or could mend little of the gap."""
    promising = dict(_steps(say))
    return sorted(promising, key=lambda step: not promising[step])


def _steps(say: Evidence) -> Iterator[tuple[str, bool]]:
    (first, *later), stories = say.rates, wording.main_stories(say)
    if worse := [model for model in later if _worse_for_all(say, model)]:
        yield f"Keep {first}: {listing(worse)} is worse, and better for none.", True
    if uneven := say.unevenly_tested(say.margin):
        yield "Find out why some labelled images have no row among the predictions.", True
    if say.status == EQUIVALENT:
        yield "Nothing for gaps between these groups. To keep it so, use gate().", True
    elif not uneven and (not stories or say.outcome(stories[0][0]) != GAP):
        yield "Test more images (gaps() has the number for each gap), or widen the margin.", True
    if say.repairs is not None:
        yield trials.repair_advice(say.repairs, say.level, say.truth.binary)
    if any(gap.rate == kinds.NO_ANSWER for gap in say.having(GAP, say.gaps)):
        yield _FOR_RATE[kinds.NO_ANSWER], True
    for story in stories:
        if say.having(GAP, story) and story[0].model not in worse:
            step = _FOR_RATE.get(story[0].rate)
            yield from [(step, True)] if step else _for_story(say, story)
    if say.status == GAP and say.leading and not say.searched:
        yield "To find the settings behind the gap, give images, embeddings or captions.", True


def _worse_for_all(say: Evidence, model: str) -> bool:
    shown = [move for move in say.moves if move.model == model and say.shown(move)]
    return wording.summed_up(say, model) in shown and all(move.gain < 0 for move in shown)


def _for_story(say: Evidence, story: list[Gap]) -> Iterator[tuple[str, bool]]:
    first, lead = story[0], say.model(story[0].model)
    parts, opposite, explained = say.shown_parts(first), wording.opposite_in(say, story), 0.0
    for gap, found in say.discoveries.items():
        adding = (s for s in found.search.confirmed if s.contribution * gap.value > 0)
        if gap.pair == first.pair and (settings := [s for s in adding if not s.renames_group]):
            share = sum(setting.contribution for setting in settings) / gap.value
            explained = share if gap is first else explained
            # A setting that is easy adds to a gap too, and then it is the rest that needs images.
            where = [
                "outside " * (s.effect * gap.rate.better > 0) + quoted(s.name) for s in settings
            ]
            text = f"Add training images from {' and '.join(where)}, as many without the class as"
            yield f"{lead}{text} with it. supplement() chooses them.", share >= MINOR
    if kinds.COMPOSITION in parts or kinds.SELECTION in parts:
        yield "Add training images where the class is recognised least: see supplement().", True
    trial = next((own for own in say.trials if own.gap.model == first.model), None)
    if trial and trial.gap.pair == first.pair:
        text, helps = trial.advice(say.labels)
        yield lead + text, helps
    if (not first.measure.overall or kinds.WITHIN in parts) and explained < _MOSTLY:
        text = (
            "Check whether the groups have the classes equally often in the training set. If not, "
            "retrain with that balanced (see training_sets()), and test that no group loses."
        )
        yield "The model seems to take the group as a cue. " * bool(opposite) + text, True
    if opposite and not trial:
        yield f"A threshold for each group may help: give score to test that. {BY_GROUP}", True
    if kinds.MIX in parts and first.measure.overall:
        yield _FOR_MIX, True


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
        return self.status == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return f"Gate {self.status}: {self.reason}"


class _Check(NamedTuple):
    """The least, the likeliest and the most harm that a difference stands for."""

    one: Gap | RateChange
    least: float
    harm: float
    most: float
    limit: float

    @classmethod
    def of(cls, say: Evidence, one: Gap | RateChange, limit: float) -> Self:
        """A gap does harm in either direction."""
        sign = -1 if (one.value if isinstance(one, Gap) else -one.rate.better) < 0 else 1
        least, most = sorted(sign * end for end in say.intervals[one])
        most = say.room(one) if isinstance(one, Gap) else most
        return cls(one, least, sign * one.value, most, limit * say.unit(one.measure))

    def told(self, say: Evidence, verb: str) -> str:
        one, limit = self.one, say.size(self.one.measure, self.limit)
        what = wording.contrast(say, one) if isinstance(one, Gap) else wording.moved(say, one)
        return f"{say.model(one.model)}{what}, which {verb} past the limit of {limit}."


def gate(say: Evidence, max_gap: float | None, max_drop: float | None) -> Gate:
    judged, checks, within = list(say.rates), [], []
    if max_drop is None:
        max_gap = say.margin if max_gap is None else max_gap
    elif len(judged) < 2:
        raise GapDecompError(
            "max_drop is a drop from the first model, so it needs two: give the old and the new as "
            "prediction or score, or name them with model_column."
        )
    elif not say.in_order:
        raise GapDecompError(
            f"The rows of {listing(judged)} are mixed, so nothing says which is the model in use. "
            "max_drop is a drop from that one: name it with first_model (--first-model)."
        )
    first = None if max_drop is None else judged.pop(0)  # the model to be replaced may have gaps
    if max_gap is not None:
        max_gap = arguments.number(max_gap, "max_gap, a proportion,", 0, 1, closed=True)
        checks += [_Check.of(say, gap, max_gap) for gap in say.gaps if gap.model in judged]
        within.append(f"every gap between groups is within {wording.limit(say, max_gap)}")
    if max_drop is not None:
        max_drop = arguments.number(max_drop, "max_drop, a proportion,", 0, 1, closed=True)
        checks += [_Check.of(say, move, max_drop) for move in say.moves]
        within.append(f"no rate is worse than in {first} by over {wording.limit(say, max_drop)}")

    uneven = any(say.unevenly_tested(limit) for limit in (max_gap, max_drop) if limit is not None)
    if failed := [own for own in checks if own.least > own.limit]:
        failed.sort(key=lambda own: (own.limit - own.least) / say.unit(own.one.measure))
        reason = failed[0].told(say, "is") + _others(say, "past a limit", failed[1:])
        gaps = [own.most <= own.limit for own in checks if isinstance(own.one, Gap)]
        if gaps and all(gaps) and not (say.lacking or uneven):
            reason += f" But in {' and '.join(judged)}, {within[0]}."
        return Gate("failed", reason, max_gap, max_drop)
    if uneven:
        return Gate(UNSETTLED, wording.untested(say), max_gap, max_drop)
    if undecided := [own for own in checks if own.most > own.limit]:
        reason, needed = _undecided(say, undecided)
        return Gate(UNSETTLED, reason, max_gap, max_drop, needed)
    if say.lacking:
        return Gate(UNSETTLED, wording.not_compared(say), max_gap, max_drop)
    which = f"in {' and '.join(judged)}, " * (len(say.rates) > 1)
    return Gate("passed", f"{which}{', and '.join(within)}.", max_gap, max_drop)


def _undecided(say: Evidence, checks: list[_Check]) -> tuple[str, int | None]:
    """One that looks past its limit could fail the gate alone. To pass it, all must be settled."""
    past = [own for own in checks if own.harm > own.limit]
    tests = 1 if past else len(checks)
    needs = {own: say.needed(own.one, abs(own.harm - own.limit), tests) for own in past or checks}
    worst = (min if past else max)(needs, key=lambda own: needs[own] / min(own.one.counts))
    needed, settle = None, "It lies too near the limit for any test set to settle."
    if needs[worst] < _HOPELESS:
        needed = int(rounded_up(needs[worst]))
        settle = wording.more_images(say, worst.one, needed, "If the rates stay as they are")
    more = _others(say, "unsettled", [own for own in checks if own is not worst])
    return f"{worst.told(say, 'may be')} {settle}{more}", needed


def _others(say: Evidence, state: str, checks: list[_Check]) -> str:
    named = [wording.which(say, own.one) for own in checks[:3]]
    named += [f"and {len(checks) - 3:,} more"] * bool(checks[3:])
    return f" Also {state}: {'; '.join(named)}." * bool(checks)
