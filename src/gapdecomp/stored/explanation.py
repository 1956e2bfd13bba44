"""Released explanations, discoveries and audits."""

from __future__ import annotations

import numpy as np

from gapdecomp.auditing.comparisons import Finding
from gapdecomp.auditing.groups import GroupAudits
from gapdecomp.auditing.result import Audit
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.discovery.rules import CaptionRule, ColumnRule, Origin, WordRule
from gapdecomp.explanation.evidence import Evidence
from gapdecomp.explanation.gaps import Cause, GapChange, RateGap
from gapdecomp.explanation.labels import Truth
from gapdecomp.explanation.rates import GroupMeans, Kind
from gapdecomp.explanation.repairing import TriedRepairs
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.searching import Searched
from gapdecomp.explanation.thresholds import ThresholdTrial
from gapdecomp.inference.estimates import Estimates
from gapdecomp.stored.core import own_fields, remarks, result, same_result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same_items


def _audit(old: Record) -> Audit:
    return result(Audit, old, own_fields(old, "_findings") | {"findings": old._findings})


def _gap(old: Record) -> Estimates:
    return Estimates(("difference",), np.array([old.value]), np.array([[old.error**2]]), old.df)


CONVERTERS: dict[str, Converter] = {
    **by_name(Discovery, Explanation, GroupAudits, using=same_result),
    **by_name(Finding),
    "Audit": _audit,
    "Gap": _gap,
    **by_name(CaptionRule, ColumnRule, FoundSetting, Origin, SettingSearch, WordRule),
    **by_name(Cause, Evidence, GapChange, GroupMeans, RateGap, ThresholdTrial, TriedRepairs, Truth),
    "Kind": same_items(Kind, "rate", "level", "code"),
    "Searched": lambda old: build(Searched, fields(old) | {"remarks": remarks(old.remarks)}),
}
