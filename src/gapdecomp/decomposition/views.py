"""The tables that a fitted decomposition gives, beyond its components."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition.estimands import (
    ERRORS,
    FOCAL,
    PER_CLASS,
    PER_GROUP,
    REFERENCE,
    TREATED,
    UNTREATED,
    possible_range,
)
from gapdecomp.decomposition.fit import OLD_PICKLE, Fit
from gapdecomp.errors import GapDecompError
from gapdecomp.results.rates import as_rates, within

SIDES = (FOCAL, REFERENCE)


def view(fit: Fit, terms: Mapping[str, str], level: float, **labels: list[Any]) -> pd.DataFrame:
    """Some estimands, renamed, with ``labels`` after the term."""
    if not set(terms) <= set(fit.estimates.names):
        raise GapDecompError(OLD_PICKLE)
    table = fit.estimates.select(terms).tidy(level=level)
    ranges = [possible_range(name, fit.binary) for name in terms]
    for low, high in set(ranges):
        table = within(table, np.array([own == (low, high) for own in ranges]), low, high)
    for position, (name, values) in enumerate(labels.items(), start=1):
        table.insert(position, name, values)
    return table


def interventions(fit: Fit, level: float) -> pd.DataFrame:
    last = "effect + distribution" if fit.names.conditions else "effect"
    steps = {
        "total": "observed",
        "randomised": "random_assignment",
        "equalised": "equal_prevalence",
        "baseline": "no_class",
    }
    if not fit.names.has_untreated:
        del steps["baseline"]
    return view(fit, steps, level, removes=["", "selection", "prevalence", last][: len(steps)])


def by_group(fit: Fit, level: float) -> pd.DataFrame:
    reference, focal = fit.names.contrast.labels
    terms = {f"{name}:{side}": name for name in PER_GROUP for side in (*SIDES, "gap")}
    groups = [focal, reference, "difference"] * len(PER_GROUP) + ["difference"]
    return view(fit, {**terms, "jackson_reduction": "jackson_reduction"}, level, group=groups)


def rates(fit: Fit, level: float) -> pd.DataFrame:
    if fit.counts is None:
        raise GapDecompError(OLD_PICKLE)
    arms = (TREATED,) if fit.untreated_was_set else (TREATED, UNTREATED)
    cells = [(group, arm) for arm in arms for group in SIDES]
    kinds = {TREATED: "recall", UNTREATED: "false_alarm"}
    means = {TREATED: "outcome_with", UNTREATED: "outcome_without"}
    sources = kinds if fit.binary else means
    terms = {
        f"{sources[arm]}:{group}": kinds[arm] if fit.binary else "mean" for group, arm in cells
    }
    table = view(fit, terms, level).rename(columns={"term": "rate"})
    if fit.binary:
        sizes = np.array([fit.counts.effective[cell] for cell in cells])
        table = as_rates(table, np.ones(len(table), bool), sizes, float(fit.estimates.df), level)
    table["group"] = [fit.names.contrast.labels[group] for group, _ in cells]
    table["class"] = [arm for _, arm in cells]
    table["n"] = [fit.counts.rows[cell] for cell in cells]
    return table[["group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]]


def by_class(fit: Fit, level: float) -> pd.DataFrame:
    if fit.names.conditions:
        raise GapDecompError(
            "by_class() splits the unconditional components. Decompose without conditional_on."
        )
    rows = [(arm, term) for arm in (UNTREATED, TREATED) for term in PER_CLASS]
    table = view(fit, {f"class {arm}:{term}": term for arm, term in rows}, level)
    table.insert(0, "class", [arm for arm, _ in rows])
    return table


def by_error(fit: Fit, level: float) -> pd.DataFrame:
    if fit.counts is None:
        raise GapDecompError(OLD_PICKLE)
    if not fit.binary:
        raise GapDecompError(
            f"Misses and false alarms need a 0/1 outcome, and {fit.names.outcome!r} is not one. "
            "See by_class()."
        )
    terms = ("total",) if fit.names.conditions else fit.terms
    rows = [(error, term) for error in ERRORS.values() for term in terms]
    table = view(fit, {f"{error}:{term}": term for error, term in rows}, level)
    table.insert(0, "error", [error for error, _ in rows])
    return table


def by_setting(fit: Fit, level: float) -> pd.DataFrame:
    if fit.settings is None:
        raise GapDecompError("by_setting() needs the settings: pass settings= to decompose.")
    table = fit.settings.tidy(level=level)
    table.insert(1, "group", "difference")
    if fit.kinds is None or not fit.kinds.groups:
        return table
    estimates, groups, sizes = fit.kinds
    rates = estimates.tidy(level=level)
    rates.insert(1, "group", [fit.names.contrast.labels[group] for group in groups])
    rated = rates["term"].str.startswith("share[").to_numpy() | fit.binary
    rates = as_rates(
        rates, rated, None if sizes is None else sizes[rated], float(estimates.df), level
    )
    return pd.concat([table, rates], ignore_index=True)


def single_settings(table: pd.DataFrame) -> pd.DataFrame:
    """From ``by_setting()``, the parts that sum to composition, each under its setting's name.

    A setting in categories is given as its kinds.
    """
    parts = table[table["term"].str.startswith("composition[")]
    names = [term.removeprefix("composition[").removesuffix("]") for term in parts["term"]]
    whole = [any(other.startswith(f"{name}=") for other in names) for name in names]
    return parts.assign(term=names)[~np.array(whole, bool)]
