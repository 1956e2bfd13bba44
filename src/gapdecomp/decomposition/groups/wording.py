"""What several groups' decompositions show, in the user's own names."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.wording import meanings as in_brief

_NAMED = 4


def findings(
    table: pd.DataFrame, tests: pd.DataFrame, names: Names, reference: Any, level: float
) -> list[str]:
    """A sentence for each term, and one for the group that lies furthest from the reference."""
    meanings = in_brief(names)
    sentences = [_furthest(table, names.outcome, reference, level)]
    for term, p_value in zip(tests["term"], tests["p_value"], strict=True):
        own = table[table["term"] == term]
        if (own["std_error"] > 0).any():
            sentences.append(f"{term} ({meanings[term]}): {_shown(own)} {_joint(p_value)}")
        else:
            sentences.append(f"{term} is zero in every group by construction, and is not tested.")
    return sentences


def _furthest(table: pd.DataFrame, outcome: str, reference: Any, level: float) -> str:
    totals = table[table["term"] == "total"]
    row = totals.iloc[int(totals["estimate"].abs().argmax())]
    direction = "higher" if row["estimate"] > 0 else "lower"
    text = (
        f"Of the groups compared, {row['group']} lies furthest from {reference}: its mean "
        f"{outcome} is "
        f"{abs(row['estimate']):.3g} {direction} (simultaneous {100 * level:g}% interval "
        f"{row['conf_low']:+.3g} to {row['conf_high']:+.3g})."
    )
    if len(totals) > 1:
        text += (
            " The most extreme of several gaps is exaggerated by chance, so quote it with that "
            "interval, and do not read a ranking from the estimates."
        )
    return text


def _shown(own: pd.DataFrame) -> str:
    clear = own[(own["conf_low"] > 0) | (own["conf_high"] < 0)]
    if clear.empty:
        return (
            "no group's interval excludes zero; together they leave room for "
            f"{own['conf_low'].min():+.3g} to {own['conf_high'].max():+.3g}."
        )
    largest = clear.loc[clear["estimate"].abs().nlargest(_NAMED).index]
    pairs = zip(largest["group"], largest["estimate"], strict=True)
    listed = ", ".join(f"{group} ({value:+.3g})" for group, value in pairs)
    more = f" and {len(clear) - _NAMED} more" if len(clear) > _NAMED else ""
    return f"the interval excludes zero for {listed}{more}."


def _joint(p_value: float) -> str:
    if pd.isna(p_value):
        return "There are too few clusters for a joint test."
    return f"The joint test has p {'< 0.0001' if p_value < 1e-4 else f'= {p_value:.2g}'}."
