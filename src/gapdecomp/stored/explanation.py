"""Released explanations, discoveries and audits."""

from __future__ import annotations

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
from gapdecomp.stored.core import remarks, same_result
from gapdecomp.stored.records import Converter, build, by_name, fields, same_items

CONVERTERS: dict[str, Converter] = {
    **by_name(Discovery, Explanation, using=same_result),
    **by_name(CaptionRule, ColumnRule, FoundSetting, Origin, SettingSearch, WordRule),
    **by_name(Cause, Evidence, GapChange, GroupMeans, RateGap, ThresholdTrial, TriedRepairs, Truth),
    "Kind": same_items(Kind, "rate", "level", "code"),
    "Searched": lambda old: build(Searched, fields(old) | {"remarks": remarks(old.remarks)}),
}
