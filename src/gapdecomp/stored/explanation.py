"""Released explanations and discoveries."""

from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp.diagnostics import note
from gapdecomp.explanation import gaps as kinds
from gapdecomp.explanation.discovery.candidates import ColumnRule
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.vocabulary import WordRule
from gapdecomp.explanation.discovery.words import CaptionRule
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import Bonferroni, ClassRate, Gap, GapChange, Marginal
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.trials import TriedThresholds
from gapdecomp.inference.intervals import Guard
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, PRECISION, RECALL, GroupMeans
from gapdecomp.results.groups import Parts
from gapdecomp.stored.core import result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same

_RATES = {rate.name: rate for rate in (RECALL, FALSE_ALARM, PRECISION, ACCURACY)}
_PARTS = {part.name: ClassRate(part) for part in (*kinds.PARTS, kinds.COMPOSITION)}


def _estimate(old: Record, limit: float = np.inf, slack: float = 0.0) -> Marginal:
    guard = Guard(tuple(old.rates), -limit, limit, slack, slack)
    return Marginal(old.value, old.error, old.df, guard)


def _means(old: Record) -> GroupMeans:
    """Of the covariances between groups, only those with the reference were kept or are used."""
    covariance = np.diag(old.variances)
    others = np.arange(len(covariance)) != old.reference
    covariance[old.reference, others] = covariance[others, old.reference] = old.shared[others]
    joint = None if np.isinf(old.dfs).all() else sparse.csr_array(covariance)
    return build(GroupMeans, fields(old, "shared", "reference") | {"covariance": joint})


def _of(explanation: Record) -> Evidence:
    old, discoveries = explanation._evidence, explanation._discoveries

    def measure(kind: Record) -> ClassRate:
        name, level, code = kind.args
        if name == ACCURACY.name:
            return ClassRate(ACCURACY)
        tested = name == RECALL.name or (name == FALSE_ALARM.name and old.truth.binary)
        return ClassRate(_RATES[name], code, level, tested)

    rates = {m: {measure(k): means for k, means in own.items()} for m, own in old.rates.items()}

    def about(own: Record, kind: ClassRate, found: Marginal) -> tuple[Any, Any, Any, Any, int, int]:
        means = rates[own.model].get(kind) or rates[own.model][ClassRate(ACCURACY)]
        counts = tuple(means.counts[[own.group, old.reference]])
        return own.model, kind, found, counts, own.group, old.reference

    def by_rate(means: dict[str, GroupMeans]) -> dict[Any, GroupMeans]:
        return {_RATES[name]: own for name, own in means.items()}

    def change(own: Record) -> GapChange:
        moves = _estimate(own.in_group), _estimate(own.in_reference)
        gap = about(own, measure(own.kind), _estimate(own.estimate))
        return GapChange(*gap, own.first, own.before, moves)

    parts = [
        Gap(*about(p, _PARTS[p.term], _estimate(p.estimate, slack=p.slack))) for p in old.causes
    ]
    gaps = {g: Gap(*about(g, measure(g.kind), _estimate(g.estimate, 1))) for g in old.gaps}
    reasons = {m: note("stored", "{text}", text=why) for m, why in old.not_decomposed.items()}
    return Evidence(
        truth=old.truth,
        groups=old.groups,
        labels=old.labels,
        reference=old.reference,
        rates=rates,
        tests=Bonferroni(list(gaps.values())),
        changes=Bonferroni(list(map(change, old.changes))),
        moves=Bonferroni([]),
        parts=Bonferroni(parts),
        decompositions=Parts(("model",), old.decompositions, reasons),
        confusions=None,
        trials=[
            TriedThresholds(gaps[t.gap], t.thresholds, t.rows, by_rate(t.before), by_rate(t.after))
            for t in old.trials
        ],
        repairs=old.repairs and old.repairs.comparison,
        searched=bool(old.searches or old.not_searched),
        discoveries=dict(zip((gaps[own.gap] for own in old.searches), discoveries, strict=True)),
        galleries={(gaps[gap], name): own for (gap, name), own in old.galleries.items()},
    )


CONVERTERS: dict[str, Converter] = {
    **by_name(CaptionRule, ColumnRule, Origin, WordRule),
    "Discovery": lambda old: result(Discovery, old, {"search": old._search, "origin": old.origin}),
    "Explanation": lambda old: result(Explanation, old, {"_evidence": _of(old), "_gate": None}),
    "FoundSetting": same(FoundSetting, "source"),
    "GroupMeans": _means,
    "SettingSearch": same(SettingSearch, diagnostics=()),
    "Truth": same(Truth, "codes", task="classes"),
}
