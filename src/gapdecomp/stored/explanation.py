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
from gapdecomp.explanation.gaps import Bonferroni, Cause, ClassRate, Gap, GapChange, Marginal
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.thresholds import TriedThresholds
from gapdecomp.explanation.trials import TriedRepairs
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, PRECISION, RECALL, GroupMeans
from gapdecomp.results.groups import Parts
from gapdecomp.stored.core import result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same

_RATES = {rate.name: rate for rate in (RECALL, FALSE_ALARM, PRECISION, ACCURACY)}


def _estimate(old: Record, limit: float = np.inf, slack: float = 0.0) -> Marginal:
    """From a value with its error, degrees of freedom and rates."""
    return Marginal(
        old.value, old.error, old.df, Guard(tuple(old.rates), -limit, limit, slack, slack)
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

    rates = {m: {measure(k): means for k, means in own.items()} for m, own in old.rates.items()}

    def about(
        own: Record, kind: ClassRate, estimate: Marginal
    ) -> tuple[Any, Any, Any, Any, int, int]:
        counts = tuple(rates[own.model][kind].counts[[own.group, old.reference]])
        return own.model, kind, estimate, counts, own.group, old.reference

    def by_rate(means: dict[str, GroupMeans]) -> dict[Any, GroupMeans]:
        return {_RATES[name]: own for name, own in means.items()}

    def change(own: Record) -> GapChange:
        moves = _estimate(own.in_group), _estimate(own.in_reference)
        gap = about(own, measure(own.kind), _estimate(own.estimate))
        return GapChange(*gap, own.first, own.before, moves)

    def cause(own: Record) -> Cause:
        estimate = _estimate(own.estimate, slack=own.slack)
        return Cause(*about(own, ClassRate(ACCURACY), estimate), own.term)

    gaps = {
        own: Gap(*about(own, measure(own.kind), _estimate(own.estimate, 1))) for own in old.gaps
    }
    reasons = {m: note("stored", "{text}", text=why) for m, why in old.not_decomposed.items()}
    tried = old.repairs
    return Evidence(
        truth=old.truth,
        groups=old.groups,
        labels=old.labels,
        reference=old.reference,
        rates=rates,
        gaps=Bonferroni(list(gaps.values())),
        changes=Bonferroni(list(map(change, old.changes))),
        moves=Bonferroni([]),
        causes=Bonferroni(list(map(cause, old.causes))),
        decompositions=Parts(("model",), old.decompositions, reasons),
        confusions=None,
        trials=[
            TriedThresholds(gaps[t.gap], t.thresholds, t.rows, by_rate(t.before), by_rate(t.after))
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
    "Truth": same(Truth, "codes", task="classes"),
}
