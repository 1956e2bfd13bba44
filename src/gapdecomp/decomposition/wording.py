"""What each component means, in the user's own names."""

from __future__ import annotations

import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.sample import Names, Question, Sample
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.coding import is_binary


def explain(table: pd.DataFrame, names: Names, estimates: Estimates) -> list[str]:
    """One sentence for each row of the main table."""
    y = names.outcome
    d = names.treatment
    reference, focal = names.contrast.labels
    held = ", ".join(names.conditions)
    given = f" at the same {held}" if held else ""
    total = table["estimate"].iloc[0]
    direction = "higher" if total > 0 else "lower"
    meanings = {
        "total": f"mean {y} is {abs(total):.3g} {direction} for {focal} than for {reference}",
        "baseline": f"the gap that would remain if no row had {d}",
        "prevalence": f"the part due to the groups having {d} at different rates{given} "
        f"({estimates['prevalence:1']:.1%} of {focal} and {estimates['prevalence:0']:.1%} of "
        f"{reference} overall)",
        "effect": f"the part due to {d} changing {y} by a different amount, on average, for "
        f"{focal} than for {reference}{given}",
        "selection": f"the part due to which of a group's rows have {d}{given}: those where it "
        f"harms {y} more, or less, than is usual in that group",
        "distribution": f"the part due to the groups differing in {held}",
    }
    sentences = []
    for row in table.itertuples():
        unsure = " Its interval includes zero." if row.conf_low < 0 < row.conf_high else ""
        sentences.append(f"{row.term} ({row.estimate:+.3g}): {meanings[str(row.term)]}.{unsure}")
    return sentences


def notes(
    sample: Sample, question: Question, estimates: Estimates, kept: Array, supplied: bool
) -> list[str]:
    """What a reader could not tell from the numbers alone."""
    names = sample.names
    asked = question.untreated_outcome is not None
    found = [_baseline_note(names, sample.untreated_value, asked, is_binary(sample.outcome))]
    held = 0 if sample.conditions is None else len(sample.conditions.names)
    if not supplied and len(sample.covariates.names) <= held:
        found.append(selection_note(names))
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
    d = names.treatment
    if asked:
        return f"{y} is fixed at {fixed:g} without {d}, so there is no baseline component."
    if fixed is not None:
        return (
            f"{y} is {fixed:g} in every row without {d}, so baseline is exactly zero and three "
            "components remain."
        )
    if binary:
        return (
            f"baseline reflects errors on rows without {d} (false alarms). To count only misses of "
            "the class, set untreated_outcome (1 for an outcome such as correct, 0 for missed)."
        )
    return None


def selection_note(names: Names) -> str:
    if names.conditions:
        return (
            f"With no covariates beyond {', '.join(names.conditions)}, selection is zero by "
            "assumption; its estimate reflects only the models' misfit."
        )
    return (
        "With no covariates, selection is zero by assumption, not by evidence: every row of a "
        f"group is taken to be equally likely to have {names.treatment}. Add covariates to "
        "estimate it."
    )
