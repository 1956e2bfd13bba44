"""What a reader of a decomposition could not tell from its numbers alone."""

from __future__ import annotations

from gapdecomp._typing import Array
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.sample import Names, Sample

_NO_CONFOUNDER = "The split assumes that nothing unmeasured affects both the class and the outcome"
_ANNOTATIONS = (
    "the class cannot change the covariates (if one was read off the image, it is a setting)"
)
_SETTINGS = (
    "the class marks every group's images alike: where it looks different for one group, that "
    "counts as selection, and selection that the groups share does not"
)
# By whether there are annotations, and whether there are settings.
ASSUMPTIONS = {
    (True, False): f"{_NO_CONFOUNDER}, and that {_ANNOTATIONS}.",
    (False, True): f"{_NO_CONFOUNDER}, and that {_SETTINGS}.",
    (True, True): f"{_NO_CONFOUNDER}, that {_ANNOTATIONS}, and that {_SETTINGS}.",
}
NO_COVARIATES = (
    "With no covariates, selection is zero by assumption, not by evidence: every row of a group is "
    "taken to be equally likely to have {}."
)
OUR_EXTENSION = (
    "Yu and Elwert's decomposition is for a binary treatment. Its extension to several classes is "
    "gapdecomp's own; without covariates it is Kitagawa's decomposition."
)


def assumption(annotated: bool, featured: bool, treatment: str) -> str:
    """What an estimate of selection rests on, as one sentence."""
    return ASSUMPTIONS.get((annotated, featured), NO_COVARIATES.format(treatment))


def assumed(sample: Sample, supplied: bool) -> str:
    names = sample.names
    held = 0 if sample.conditions is None else len(sample.conditions.names)
    annotated = supplied or sample.given_columns > held
    featured = sample.features is not None and not supplied
    if names.conditions and not (annotated or featured):
        return (
            f"With no covariates beyond {', '.join(names.conditions)}, selection is zero by "
            "assumption; its estimate reflects only the models' misfit."
        )
    treatment = f"each {names.treatment}" if names.classes else names.treatment
    return assumption(annotated, featured, treatment)


def notes(sample: Sample, question: Question, kept: Array) -> list[str]:
    names = sample.names
    asked = question.untreated_outcome is not None
    fixed = None if sample.untreated_value is None else sample.untreated_value + sample.offset
    found = [_baseline_note(names, fixed, asked, sample.binary) if names.has_untreated else None]
    if len(names.classes) > 2:
        found.append(OUR_EXTENSION)
    if not kept.all():
        found.append("Every term, total included, describes the rows left after trimming.")
    return [note for note in found if note]


def _baseline_note(names: Names, fixed: float | None, asked: bool, binary: bool) -> str | None:
    y = names.outcome
    without = f"with {names.where(0)}" if names.classes else f"without {names.treatment}"
    if asked:
        return f"{y} is fixed at {fixed:g} {without}, so there is no baseline component."
    if fixed is not None:
        return (
            f"{y} is {fixed:g} in every row {without}, so baseline is exactly zero and three "
            "components remain."
        )
    if binary:
        return (
            f"baseline reflects errors on rows {without} (false alarms). To count only misses of "
            "the class, set untreated_outcome (1 for an outcome such as correct, 0 for missed)."
        )
    return None
