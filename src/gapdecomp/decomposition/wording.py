"""What each component means, in the user's own names."""

from __future__ import annotations

import pandas as pd

from gapdecomp.decomposition.sample import Names


def explain(table: pd.DataFrame, names: Names, prevalences: tuple[float, float]) -> list[str]:
    """One sentence for each row of the main table."""
    y, d = names.outcome, names.treatment
    reference, focal = names.contrast.labels
    held = ", ".join(names.conditions)
    given = f" at the same {held}" if held else ""
    total = table["estimate"].iloc[0]
    direction = "higher" if total > 0 else "lower"
    meanings = {
        "total": f"mean {y} is {abs(total):.3g} {direction} for {focal} than for {reference}",
        "baseline": f"the gap that would remain if no row had {d}",
        "prevalence": f"the part due to the groups having {d} at different rates{given} "
        f"({prevalences[1]:.1%} of {focal} and {prevalences[0]:.1%} of {reference} overall)",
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


def baseline_note(names: Names, fixed: float | None, asked: bool, binary: bool) -> str | None:
    y, d = names.outcome, names.treatment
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
