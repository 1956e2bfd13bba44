"""What to try, tied to what was found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from gapdecomp.errors import listing, quoted
from gapdecomp.explanation.between_models import worse_for_all
from gapdecomp.explanation.evidence import EQUIVALENT, GAP, MINOR, Reading
from gapdecomp.explanation.findings import behind, opposite_in, told_stories
from gapdecomp.explanation.gaps import COMPOSITION, NO_ANSWER, PREVALENCE, SELECTION, WITHIN, Gap
from gapdecomp.explanation.labels import REGRESSION
from gapdecomp.explanation.thresholds import TriedThresholds
from gapdecomp.repairs.wording import BY_GROUP

_MOSTLY = 0.75  # the share of a gap past which its settings leave little to remedy


class Step(NamedTuple):
    action: str
    trial: str = ""  # what happened when it was tried on held-out rows
    weak: bool = False  # whether it failed in that trial, or could mend little of the gap

    def __str__(self) -> str:
        return f"{self.action} {self.trial}".strip()


def advice(say: Reading) -> list[Step]:
    evidence, stories = say.evidence, told_stories(say)
    first, *later = evidence.rates
    worse = [model for model in later if worse_for_all(say, model)]
    steps = [Step(f"Keep {first}: {listing(worse)} is worse, and better for none.")] * bool(worse)
    if say.status == EQUIVALENT:
        return [*steps, Step("Nothing for gaps between these groups. To keep it so, use gate().")]
    if not stories or say.outcome(stories[0][0]) != GAP:
        text = "Test more images (gaps() has the number for each gap), or accept a wider margin."
        steps.append(Step(text))
    if (tried := evidence.repairs) is not None:
        failed = tried.comparison.verdicts.best(say.level) is None
        steps.append(Step(*tried.advice(say.level, evidence.truth.binary), failed))
    for story in stories:
        model = story[0].model
        if say.having(GAP, story) and model not in worse:
            steps += [
                Step(say.model(model) + s.action, s.trial, s.weak) for s in _for_story(say, story)
            ]
    if say.status == GAP and say.leading and not evidence.searched:
        text = (
            "To learn which settings lie behind the gap, give explain the images, their "
            "embeddings or their captions."
        )
        steps.append(Step(text))
    return sorted(dict.fromkeys(steps), key=lambda step: step.weak)


def _for_story(say: Reading, story: list[Gap]) -> Iterator[Step]:
    evidence, first = say.evidence, story[0]
    if first.measure.rate == NO_ANSWER:
        yield Step("Find the stage, such as a detector or a filter, that returns no answer.")
        return
    if evidence.truth.task == REGRESSION:
        yield Step(
            "Check whether the groups have like true values, and then their training images."
        )
        return
    causes = {term for term, cause in evidence.causes_of(first).items() if say.shown(cause)}
    explained = 0.0
    for gap, found in evidence.discoveries.items():
        settings = [setting for setting in behind(gap, found.search) if not setting.renames_group]
        share = sum(setting.contribution for setting in settings) / gap.value if settings else 0
        if gap.pair == first.pair and settings:
            # A setting that is easy adds to a gap too, and then it is the rest that needs images.
            better = gap.measure.rate.better
            where = dict.fromkeys(
                "where the unnamed settings show the most errors"
                if s.loosely_named
                else "outside " * (s.effect * better > 0) + quoted(s.name)
                for s in settings
            )
            yield Step(
                f"Add training images from {' and from '.join(where)}, as many without the class "
                "as with it. supplement chooses them from a pool.",
                weak=share < MINOR,
            )
        if gap is first:
            explained = share
    if COMPOSITION in causes or SELECTION in causes:
        yield Step(
            "The groups have the class in different settings. Add training images where it is "
            "recognised least (supplement), or balance those settings (training_sets, with "
            "features)."
        )
    trials = [trial for trial in evidence.trials if trial.gap.model == first.model]
    yield from (_thresholds(say, trial) for trial in trials if trial.gap.pair == first.pair)
    if (not first.measure.overall or WITHIN in causes) and explained < _MOSTLY:
        cue = "The model seems to take the group as a cue for the class. "
        yield Step(
            f"{cue if opposite_in(say, story) else ''}Check whether the groups have the classes "
            "equally often in the training set. If not, retrain with that balanced "
            "(training_sets), and test it with compare_training: balancing can also level down."
        )
    if not trials and opposite_in(say, story):
        yield Step(
            f"A threshold for each group can also mend opposite gaps. {BY_GROUP} Give explain the "
            "score to try it on held-out rows."
        )
    if PREVALENCE in causes:
        yield Step(
            "Nothing for the mix of classes: that part of the gap in accuracy would be there even "
            "if every class were recognised equally well in both groups. Report rates by class."
        )


def _thresholds(say: Reading, trial: TriedThresholds) -> Step:
    group, versus = say.groups(trial.gap)
    results = []
    for rate, after in trial.after.items():
        old, new = trial.before[rate].values, after.values
        text = (
            f"{rate.label} from {old[1]:.0%} to {new[1]:.0%} for {group} and from {old[0]:.0%} to "
            f"{new[0]:.0%} for {versus}"
        )
        [low], [high] = after.gaps([1], 0).intervals(say.level)
        if rate.given_truth and low <= high:  # NaN if a group is one cluster
            text += f" ({group} minus {versus}: {say.span(trial.gap.measure, low, high)} points)"
        results.append(text)
    label = say.evidence.truth.label(trial.gap.measure.level)
    tried = (
        f"Thresholds of {trial.thresholds[1]} for {group} and {trial.thresholds[0]} for {versus} "
        f"were chosen for {label} on half of the rows. On the other {trial.rows:,} they took "
        f"{'; '.join(results)}."
    )
    if trial.helps:
        return Step("Try a threshold for each group.", f"{tried} {BY_GROUP}")
    return Step("Thresholds by group did not halve the gaps without costing accuracy.", tried, True)
