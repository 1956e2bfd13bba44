"""What a reader of a decomposition could not tell from its numbers alone."""

from __future__ import annotations

from gapdecomp._typing import Array
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.sample import Names, Sample
from gapdecomp.inference.estimates import Estimates

ASSUMPTION = (
    "selection assumes that the covariates hold everything that affects both the class and the "
    "outcome, and that the class does not change them. A score computed from the image breaks the "
    "second assumption, and shows selection where there is none: give it to decompose as settings=."
)
NO_COVARIATES = (
    "With no covariates, selection is zero by assumption, not by evidence: every row of a group is "
    "taken to be equally likely to have {}. Add covariates to estimate it."
)
OUR_EXTENSION = (
    "Yu and Elwert's decomposition is for a binary treatment. Its extension to several classes is "
    "gapdecomp's own; without covariates it is Kitagawa's decomposition."
)


def notes(
    sample: Sample, question: Question, estimates: Estimates, kept: Array, supplied: bool
) -> list[str]:
    names = sample.names
    asked = question.untreated_outcome is not None
    fixed = None if sample.untreated_value is None else sample.untreated_value + sample.offset
    found = [_baseline_note(names, fixed, asked, sample.binary) if names.has_untreated else None]
    if len(names.classes) > 2:
        found.append(OUR_EXTENSION)
    held = 0 if sample.conditions is None else len(sample.conditions.names)
    if not supplied and len(sample.covariates.names) - len(sample.added) <= held:
        found.append(_selection_note(names))
    else:
        found.append(ASSUMPTION)
    if not kept.all():
        found.append("Every term, total included, describes the rows left after trimming.")
    for k, kind in enumerate(names.kinds):
        for group, label in enumerate(names.contrast.labels):
            if estimates[f"share:{k}:{group}"] == 0:
                found.append(
                    f"{label} has no rows of the subtype {kind}, so by_subtype() counts all that "
                    "it contributes as composition."
                )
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


def _selection_note(names: Names) -> str:
    if names.conditions:
        return (
            f"With no covariates beyond {', '.join(names.conditions)}, selection is zero by "
            "assumption; its estimate reflects only the models' misfit."
        )
    return NO_COVARIATES.format(f"each {names.treatment}" if names.classes else names.treatment)
