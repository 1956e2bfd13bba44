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


def by_subtype(fit: Fit, level: float) -> pd.DataFrame:
    if not fit.names.kinds:
        raise GapDecompError(
            "by_subtype() needs the kinds of the class: pass subtypes= to decompose."
        )
    terms = {"treated:total": "total", "kinds:composition": "composition", "kinds:within": "within"}
    gaps = len(terms)
    rows = [
        (name, k, group)
        for name in ("share", "recall")
        for k in range(len(fit.names.kinds))
        for group in SIDES
        if np.isfinite(fit.estimates[f"{name}:{k}:{group}"])
    ]
    table = view(
        fit,
        terms | {f"{name}:{k}:{group}": name for name, k, group in rows},
        level,
        subtype=[""] * gaps + [fit.names.kinds[k] for _, k, _ in rows],
        group=["difference"] * gaps + [fit.names.contrast.labels[group] for *_, group in rows],
    )
    rated = ("share", "recall") if fit.binary else ("share",)
    sizes = None
    if counts := fit.counts:
        sizes = np.array(
            [
                counts.effective[group, TREATED] if name == "share" else counts.of_kinds[group, k]
                for name, k, group in rows
                if name in rated
            ]
        )
    return as_rates(
        table, table["term"].isin(rated).to_numpy(), sizes, float(fit.estimates.df), level
    )
