"""What a table says below its estimates: each column's rows, direction, question and errors."""

from __future__ import annotations

import re
from collections.abc import Mapping

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.comparing import columns
from gapdecomp.comparing.columns import LABEL, Lines
from gapdecomp.comparing.labelled import owners
from gapdecomp.errors import GapDecompWarning, quoted
from gapdecomp.results.base import Result
from gapdecomp.results.summary import Summary

_HOW_CHOSEN = re.compile(r" \([^()]*; set [^()]* to choose\)$")  # advice, not for a paper


def footer(
    results: Mapping[str, Result], summaries: Mapping[str, Summary], table: pd.DataFrame
) -> dict[str, list[str]]:
    """The rows below the estimates, without those that would be empty."""
    rows = {"n": [f"{result.nobs:,}" for result in results.values()]}
    for name in ("Gap", "Compared", "Change"):
        facts = [summary.facts.get(name, "") for summary in summaries.values()]
        rows[name] = [_HOW_CHOSEN.sub("", fact) for fact in facts]
    varying = Lines.of(table).keys
    for key in columns.keys_of(table):
        said = key == "model" and any(rows["Change"])
        if key not in varying and not said:
            rows[key] = list(table.groupby(LABEL, sort=False)[key].first())
    return {name: values for name, values in rows.items() if any(values)}


def as_facts(rows: Mapping[str, list[str]], labels: list[str]) -> dict[str, str]:
    """The footer, for JSON."""
    return {
        f"{name} of {label}": value
        for name, values in rows.items()
        for label, value in zip(labels, values, strict=True)
        if value
    }


def warn_of_opposite_gaps(gaps: Mapping[str, str], remarks: Remarks) -> None:
    first_with = {gap: label for label, gap in reversed(list(gaps.items()))}
    for label, gap in gaps.items():
        focal, _, reference = gap.partition(" - ")
        if other := first_with.get(f"{reference} - {focal}"):
            remarks.warn(
                GapDecompWarning(
                    f"The gaps of {quoted(label)} ({gap}) and {quoted(other)} run in opposite "
                    "directions, so their signs cannot be compared."
                )
            )
            return


def notes(summaries: Mapping[str, Summary], table: pd.DataFrame, stars: bool) -> list[str]:
    found = ["Standard errors in parentheses."]
    if (table["std_error"] == 0).any():
        found[0] += f" {columns.FIXED}: no sampling error, by construction or by assumption."
    if stars:
        legend = [f"{mark} p < {below:g}" for below, mark in reversed(columns.STARS.items())]
        adjusted = " adjusted, where the result adjusts them," if "p_adjusted" in table else ""
        found.append(f"{', '.join(legend)}; p-values are{adjusted} two-sided, against zero.")
    described = {label: [_description(summary)] for label, summary in summaries.items()}
    return found + [f"{labels}: {text}." for text, labels in owners(described).items()]


def _description(summary: Summary) -> str:
    shown = [name for name in ("Rows", "Weights", "Models", "Inference") if name in summary.facts]
    facts = [f"{name}: {summary.facts[name]}" for name in shown]
    codings = [text.rstrip(".") for text in summary.sentences if text.startswith("Column ")]
    return ". ".join([summary.title, *facts, *codings])
