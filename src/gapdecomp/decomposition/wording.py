"""What each component means, in the user's own names."""

from __future__ import annotations

import pandas as pd

from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.sample import Names


def rates(table: pd.DataFrame, fit: Fit) -> list[str]:
    """The rates in words, and how the outcome was read to get them."""
    names = fit.names
    reading = f"Reading {names.outcome} = {fit.correct_value} as a right answer"
    found = {
        rate: " and ".join(f"{row.estimate:.1%} for {row.group}" for row in rows.itertuples())
        for rate, rows in table.groupby("rate")
    }
    text = f"{reading}, recall of {names.treatment} is {found['recall']}"
    if "false_alarm" in found:
        text += f"; the false-alarm rate is {found['false_alarm']}"
    sentences = [f"{text}."]
    if fit.correct_value == 0:
        sentences.append(
            f"If {names.outcome} = 1 marks a hit instead, what is called recall is the miss rate."
        )
    if table.loc[table["rate"] == "false_alarm", "estimate"].min() > 0.5:
        sentences.append(
            f"Most rows without {names.treatment} count as false alarms, so check that reading. "
            "If the outcome marks errors, set correct_value; if it is the prediction itself, "
            "decompose whether the prediction equals the class."
        )
    return sentences


def components(table: pd.DataFrame, errors: pd.DataFrame | None, fit: Fit) -> list[str]:
    """One sentence for each row of the main table. ``errors`` is ``by_error()``."""
    names = fit.names
    estimates = fit.estimates
    y = names.outcome
    d = names.treatment
    reference, focal = names.contrast.labels
    held = ", ".join(names.conditions)
    given = f" at the same {held}" if held else ""
    meanings = {
        "total": total_gap(table["estimate"].iloc[0], names),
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
    sentences = per_term(table, meanings)
    if errors is not None:
        for term, parts in errors.groupby("term"):
            sentences[str(term)] += _from_errors(*parts["estimate"])
    return list(sentences.values())


def total_gap(total: float, names: Names) -> str:
    reference, focal = names.contrast.labels
    direction = "higher" if total > 0 else "lower"
    return f"mean {names.outcome} is {abs(total):.3g} {direction} for {focal} than for {reference}"


def in_brief(names: Names) -> dict[str, str]:
    """What each term is, in a few words."""
    y = names.outcome
    d = names.treatment
    meanings = {
        "total": f"the gap in mean {y}",
        "baseline": f"the gap if no row had {d}",
        "prevalence": f"the part due to how many rows have {d}",
        "effect": f"the part due to {d} changing {y} by a different amount",
        "selection": f"the part due to which of a group's rows have {d}",
        "distribution": f"the part due to the groups differing in {', '.join(names.conditions)}",
    }
    if names.classes:
        meanings["baseline"] = f"the gap if every row had {names.where(0)}"
        meanings["prevalence"] = f"the part due to the mix of {d}"
        meanings["selection"] = f"the part due to which of a group's rows have which {d}"
    if not names.has_untreated:
        meanings["effect"] = f"the part due to {y} differing within the same {d}"
    return meanings


def _from_errors(misses: float, false_alarms: float) -> str:
    if misses == 0 and false_alarms == 0:
        return ""
    if misses == 0:
        return " None of it comes from misses, and all from false alarms."
    if false_alarms == 0:
        return " All of it comes from misses."
    return f" Of it, {misses:+.3g} comes from misses and {false_alarms:+.3g} from false alarms."


def settings(table: pd.DataFrame, names: Names) -> list[str]:
    """One sentence for each split in ``by_setting()``."""
    d = names.treatment
    meanings = {
        "composition": f"of the gap of {table['estimate'].iloc[0]:+.3g} among rows with {d}, the "
        f"part that goes with the groups having {d} in different settings",
        "within": "the rest of that gap, which remains in the same settings",
    }
    return [
        *per_term(table[table["term"].isin(meanings)], meanings).values(),
        "The split by setting is descriptive, since a setting may merely reveal the group. It is "
        "another view of the gap, so do not add it to the components.",
    ]


def per_term(table: pd.DataFrame, meanings: dict[str, str]) -> dict[str, str]:
    sentences = {}
    for row in table.itertuples():
        unsure = " Its interval includes zero." if row.conf_low < 0 < row.conf_high else ""
        term = str(row.term)
        sentences[term] = f"{term} ({row.estimate:+.3g}): {meanings[term]}.{unsure}"
    return sentences
