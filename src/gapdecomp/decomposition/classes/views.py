"""The tables of a decomposition by many classes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from gapdecomp.decomposition.estimands import PER_CLASS, UNTREATED
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.views import SIDES, view
from gapdecomp.results.rates import as_rates


def _of_classes(fit: Fit, terms: dict[str, str], arms: list[int], level: float) -> pd.DataFrame:
    assert fit.classes is not None
    table = view(replace(fit, estimates=fit.classes), terms, level)
    table.insert(0, "class", [fit.names.classes[arm] for arm in arms])
    return table


def rates(fit: Fit, level: float) -> pd.DataFrame:
    assert fit.counts is not None
    names = fit.names
    arms = range(int(fit.untreated_was_set), len(names.classes))
    cells = [(group, arm) for arm in arms for group in SIDES]
    kinds = ["recall" if fit.binary else "mean"] * len(names.classes)
    if fit.binary and names.has_untreated:
        kinds[UNTREATED] = "false_alarm"
    terms = {f"rate:{arm}:{group}": kinds[arm] for group, arm in cells}
    table = _of_classes(fit, terms, [arm for _, arm in cells], level)
    if fit.binary:
        sizes = np.array([fit.counts.effective[cell] for cell in cells])
        table = as_rates(table, np.ones(len(table), bool), sizes, float(fit.estimates.df), level)
    table["group"] = [names.contrast.labels[group] for group, _ in cells]
    table["n"] = [fit.counts.rows[cell] for cell in cells]
    table["rate"] = table["term"]
    return table[["group", "class", "rate", "n", "estimate", "conf_low", "conf_high"]]


def by_class(fit: Fit, level: float) -> pd.DataFrame:
    rows = [(arm, term) for arm in range(len(fit.names.classes)) for term in PER_CLASS]
    terms = {f"class {arm}:{term}": term for arm, term in rows}
    return _of_classes(fit, terms, [arm for arm, _ in rows], level)


def by_group(fit: Fit, level: float) -> pd.DataFrame:
    assert fit.counts is not None
    labels = fit.names.contrast.labels
    terms = {f"{n}:{side}": n for n in ("outcome", "covariance") for side in (*SIDES, "gap")}
    overall = view(fit, terms, level, group=[labels[1], labels[0], "difference"] * 2)
    overall.insert(0, "class", "")

    names = {"share": "share", "outcome_as": "potential_outcome"}
    rows = [(n, k, g) for k in range(len(fit.names.classes)) for n in names for g in SIDES]
    terms = {f"{name}:{arm}:{group}": names[name] for name, arm, group in rows}
    each = _of_classes(fit, terms, [arm for _, arm, _ in rows], level)
    each.insert(2, "group", [labels[group] for *_, group in rows])
    sizes = np.array([fit.counts.rows[g].sum() for name, _, g in rows if name == "share"])
    each = as_rates(
        each, (each["term"] == "share").to_numpy(), sizes, float(fit.estimates.df), level
    )
    return pd.concat([overall, each], ignore_index=True)


def largest_classes(fit: Fit, most: int) -> list[int]:
    """The arms whose parts of the components are largest, in that order."""
    assert fit.classes is not None
    values = dict(zip(fit.classes.names, fit.classes.values, strict=True))
    arms = range(len(fit.names.classes))
    size = [sum(abs(values[f"class {arm}:{term}"]) for term in PER_CLASS) for arm in arms]
    return sorted(arms, key=lambda arm: -size[arm])[:most]
