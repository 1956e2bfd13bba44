"""Released explanations and discoveries."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp.diagnostics import note
from gapdecomp.explanation.discovery.candidates import ColumnRule
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.vocabulary import WordRule
from gapdecomp.explanation.discovery.words import CaptionRule
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import Cause, ClassRate, Gap, GapChange
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.trials import ThresholdTrial, TriedRepairs
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, PRECISION, RECALL, GroupMeans
from gapdecomp.inference.simultaneous import collect
from gapdecomp.results.groups import Parts
from gapdecomp.stored.core import result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same

_RATES = {rate.name: rate for rate in (RECALL, FALSE_ALARM, PRECISION, ACCURACY)}


def _estimate(old: Record, limit: float = np.inf) -> Estimates:
    """From a value with its error, degrees of freedom and rates."""
    guards = {"gap": Guard(tuple(old.rates), -limit, limit)}
    return Estimates(
        ("gap",), np.array([old.value]), np.array([[old.error**2]]), old.df, guards=guards
    )


def _means(old: Record) -> GroupMeans:
    """Of the covariances between groups, only those with the reference were kept or are used."""
    covariance = np.diag(old.variances)
    others = np.arange(len(covariance)) != old.reference
    covariance[old.reference, others] = covariance[others, old.reference] = old.shared[others]
    joint = None if np.isinf(old.dfs).all() else sparse.csr_array(covariance)
    return build(GroupMeans, fields(old, "shared", "reference") | {"covariance": joint})


def _evidence(old: Record, discoveries: tuple[Discovery, ...]) -> Evidence:
    def measure(kind: Record) -> ClassRate:
        name, level, code = kind.args
        if name == ACCURACY.name:
            return ClassRate(ACCURACY)
        tested = name == RECALL.name or (name == FALSE_ALARM.name and old.truth.binary)
        return ClassRate(_RATES[name], code, level, tested)

    def pair(own: Record) -> tuple[str, int, int]:
        return own.model, own.group, old.reference

    def by_rate(means: dict[str, GroupMeans]) -> dict[Any, GroupMeans]:
        return {_RATES[name]: own for name, own in means.items()}

    def change(own: Record) -> GapChange:
        moves = collect({"group": _estimate(own.in_group), "versus": _estimate(own.in_reference)})
        estimate = _estimate(own.estimate)
        return GapChange(*pair(own), measure(own.kind), estimate, own.first, own.before, moves)

    gaps = {own: Gap(*pair(own), measure(own.kind), _estimate(own.estimate, 1)) for own in old.gaps}
    reasons = {m: note("stored", "{text}", text=why) for m, why in old.not_decomposed.items()}
    tried = old.repairs
    return Evidence(
        truth=old.truth,
        groups=old.groups,
        labels=old.labels,
        reference=old.reference,
        rates={m: {measure(k): means for k, means in own.items()} for m, own in old.rates.items()},
        gaps=list(gaps.values()),
        changes=list(map(change, old.changes)),
        decompositions=Parts(("model",), old.decompositions, reasons),
        causes=[
            Cause(*pair(own), ClassRate(ACCURACY), _estimate(own.estimate), own.term, own.slack)
            for own in old.causes
        ],
        trials=[
            ThresholdTrial(gaps[t.gap], t.thresholds, t.rows, by_rate(t.before), by_rate(t.after))
            for t in old.trials
        ],
        repairs=tried and TriedRepairs(gaps[tried.gap], tried.name, tried.comparison),
        searched=bool(old.searches or old.not_searched),
        discoveries=dict(zip((gaps[own.gap] for own in old.searches), discoveries, strict=True)),
        galleries={(gaps[gap], name): own for (gap, name), own in old.galleries.items()},
    )


CONVERTERS: dict[str, Converter] = {
    **by_name(CaptionRule, ColumnRule, FoundSetting, Origin, WordRule),
    "Discovery": lambda old: result(Discovery, old, {"search": old._search, "origin": old.origin}),
    "Explanation": lambda old: result(
        Explanation, old, {"_evidence": _evidence(old._evidence, old._discoveries)}
    ),
    "GroupMeans": _means,
    "SettingSearch": same(SettingSearch, diagnostics=()),
    "Truth": same(Truth, "codes"),
}
