"""What to try, tied to what was found."""

from __future__ import annotations

from collections.abc import Iterator

from gapdecomp.explanation.discovery.findings import FoundSetting
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import COMPOSITION, WITHIN, RateGap, largest_first, opposite_of
from gapdecomp.explanation.phrases import Phrases, named
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, RECALL
from gapdecomp.explanation.repairing import TriedRepairs
from gapdecomp.explanation.thresholds import ThresholdTrial
from gapdecomp.repairs.wording import BY_GROUP, outcome

TRIAL = "Thresholds of "
_DESCRIBED = {
    "probe": "a logistic regression",
    "prototypes": "the nearest of each group's mean images",
    "balanced-probe": "a logistic regression that weights the groups and classes equally",
}
_PAIRS = 3
_MOSTLY = 0.75  # the share of a gap past which its settings leave little to remedy


def advice(evidence: Evidence, level: float) -> list[str]:
    say = Phrases(evidence, level)
    shown = largest_first(evidence.gaps, level)
    if not shown:
        return [
            "Nothing yet. If gaps as large as those that the data leave room for would matter, "
            "test more images: four times as many halve that room."
        ]
    first: dict[tuple[str, int], RateGap] = {}
    for gap in shown:
        first.setdefault((gap.model, gap.group), gap)
    sentences = [text for gap in list(first.values())[:_PAIRS] for text in _for_pair(say, gap)]
    if not evidence.searches and not evidence.not_searched:
        sentences.append(
            "To learn which settings lie behind the gap, give explain the images, their "
            "embeddings or their captions."
        )
    return list(dict.fromkeys(sentences))


def _for_pair(say: Phrases, gap: RateGap) -> Iterator[str]:
    evidence = say.evidence
    lead = say.model(gap)
    beside = evidence.beside(gap)
    causes = {term for term, cause in evidence.causes_of(gap).items() if cause.shown(say.level)}
    explained = 0.0
    for searched in (s for s in evidence.searches if s.gap in beside):
        if found := [s for s in searched.behind_gap if not s.renames_group]:
            yield (
                f"{lead}Add training images from {_where(searched.gap, found)}, as many without "
                "the class as with it. supplement chooses them from a pool."
            )
            if searched.gap is gap:
                explained = sum(s.contribution for s in found) / gap.value
    if COMPOSITION in causes or "selection" in causes:
        yield (
            f"{lead}The groups have the class in different settings. Add training images where it "
            "is recognised least (supplement), or balance those settings (training_sets, with "
            "features)."
        )
    trial = next((trial for trial in evidence.trials if trial.gap in beside), None)
    scored = any(own.gap.model == gap.model for own in evidence.trials)
    shown = [g for g in beside if g.kind.rate != ACCURACY and g.shown(say.level)]
    if trial is not None:
        yield lead + _trial(say, trial)
    elif not scored and evidence.truth.two_sided and opposite_of(gap, shown) is not None:
        yield (
            f"{lead}Opposite gaps suggest that one group's scores are shifted, which a threshold "
            f"for each group can mend. {BY_GROUP} Give explain the score to try it on held-out "
            "rows."
        )
    if evidence.repairs is not None and evidence.repairs.gap in beside:
        yield lead + _repairs(say, evidence.repairs)
    if (shown or WITHIN in causes) and explained < _MOSTLY:
        yield (
            f"{lead}For the errors within classes, check whether the groups have the classes "
            "equally often in the training set. If not, retrain with that balanced "
            "(training_sets), and test it with compare_training: balancing can also level down."
        )
    if "prevalence" in causes:
        yield (
            f"{lead}Nothing for the mix of classes: that part of the gap in accuracy would be "
            "there even if every class were recognised equally well in both groups. Report rates "
            "by class."
        )


def _where(gap: RateGap, found: list[FoundSetting]) -> str:
    """A setting that is easy adds to a gap too, and then it is the rest that needs images."""
    return " and from ".join(
        named(s) if s.effect * gap.kind.sign < 0 else f"outside {named(s)}" for s in found
    )


def _repairs(say: Phrases, tried: TriedRepairs) -> str:
    verdicts = tried.comparison.verdicts
    best = verdicts.best(say.level)
    if best is None:
        return (
            f"New classifiers of {tried.name} were fitted on the vectors, and none clearly served "
            "the worst cell (a group's images with the class, or without) better than your model "
            "at little cost. The table of repairs has their figures."
        )
    alone = f" These figures are for {tried.name} against the rest, not for all the classes."
    return (
        f"Try a new classifier of {tried.name} on the vectors: {_DESCRIBED[best]} "
        f"(.repairs.classifier({best!r})). {outcome(verdicts, best, say.level)} A cell is one "
        f"group's images with the class, or without it.{'' if say.evidence.truth.binary else alone}"
    )


def _trial(say: Phrases, trial: ThresholdTrial) -> str:
    group, reference = say.pair(trial.gap)
    results = []
    for rate, name in ((RECALL, "recall"), (FALSE_ALARM, "false alarms"), (ACCURACY, "accuracy")):
        before = trial.before[rate].values
        after = trial.after[rate].values
        text = (
            f"{name} from {before[1]:.0%} and {before[0]:.0%} to {after[1]:.0%} and {after[0]:.0%}"
        )
        if rate != ACCURACY and (left := trial.after[rate].gap(1)):
            text += f" (gap left: {say.span(*left.interval(say.level))} points)"
        results.append(text)
    tried = (
        f"{TRIAL}{trial.thresholds[1]} for {group} and {trial.thresholds[0]} for "
        f"{reference} were chosen on half of the rows. On the other {trial.rows:,} they took the "
        f"two groups' {'; '.join(results)}."
    )
    if trial.helps:
        return f"Try a threshold for each group. {tried} {BY_GROUP}"
    return f"Thresholds by group did not halve the gaps without costing accuracy. {tried}"
