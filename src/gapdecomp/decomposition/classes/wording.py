"""What the components of many classes mean, in the user's own names."""

from __future__ import annotations

import pandas as pd

from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.wording import per_term, total_gap

_NAMED = 3


def components(table: pd.DataFrame, parts: pd.DataFrame, fit: Fit) -> list[str]:
    """One sentence for each row of the main table. ``parts`` is ``by_class()``."""
    names = fit.names
    y = names.outcome
    d = names.treatment
    reference, focal = names.contrast.labels
    meanings = {
        "total": total_gap(table["estimate"].iloc[0], names),
        "baseline": f"the gap that would remain if every row had {names.where(0)}",
        "prevalence": f"the part due to the groups having a different mix of {d}, valued at the "
        f"{y} of {reference}",
        "effect": f"the part due to {y} differing between the groups within the same {d}, at the "
        f"mix of {focal}" + (", beyond the baseline" if "baseline" in fit.terms else ""),
        "selection": f"the part due to which of a group's rows have which {d}: those where it "
        f"harms {y} more, or less, than is usual in that group",
    }
    sentences = per_term(table, meanings)
    for term, own in parts[parts["estimate"] != 0].groupby("term"):
        largest = own.loc[own["estimate"].abs().nlargest(_NAMED).index]
        pairs = zip(largest["class"], largest["estimate"], strict=True)
        listed = ", ".join(f"{level} ({part:+.2g})" for level, part in pairs)
        of = " of baseline plus effect" if term == "effect" and "baseline" in fit.terms else ""
        sentences[str(term)] += f" The largest parts{of} are {listed}."
    caveat = (
        "by_class() has every class's parts. Their intervals are for one class at a time, so the "
        "largest of many may owe much to chance."
    )
    return [*sentences.values(), caveat]


def rates(fit: Fit) -> list[str]:
    if not fit.binary:
        return []
    names = fit.names
    return [
        f"Reading {names.outcome} = {fit.correct_value} as a right answer, recall is the share of "
        "a class's rows that are right. If the outcome marks the opposite, set correct_value."
    ]
