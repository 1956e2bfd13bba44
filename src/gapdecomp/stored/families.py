"""Released decompositions of several groups, sensitivities, comparisons, tables and screens."""

from __future__ import annotations

from gapdecomp.comparing.matching import Sharing
from gapdecomp.comparing.paired import Changes, GroupMeasure, Paired
from gapdecomp.comparing.result import FitComparison
from gapdecomp.comparing.side_by_side import ResultTable
from gapdecomp.decomposition.groups.result import GroupDecompositions
from gapdecomp.decomposition.groups.sensitivity import GroupSensitivities
from gapdecomp.decomposition.groups.terms import GroupTerm
from gapdecomp.decomposition.sensitivity.analysis import Yardstick
from gapdecomp.decomposition.sensitivity.bounds import Bound, Scenario
from gapdecomp.decomposition.sensitivity.result import Sensitivity
from gapdecomp.screening.exact import Recalls
from gapdecomp.screening.result import Screen, Screened
from gapdecomp.stored.core import (
    is_first_format,
    own_fields,
    printed_level,
    remarks,
    result,
    same_result,
)
from gapdecomp.stored.decomposition import key_of, names
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same_items


def _sensitivity(old: Record) -> Sensitivity:
    bounds = {key_of(term): bound for term, bound in old._bounds.items()}
    own = {"_names": names(old._names), "_bounds": bounds}
    return result(Sensitivity, old, own_fields(old) | own)


def _paired(old: Record) -> Paired:
    """What the fits assume is among the comparison's stored notes."""
    return build(Paired, fields(old, "adjusted") | {"names": names(old.names), "assumptions": ()})


def _screened(old: Record) -> Screened:
    own = {"recalls": None, "remarks": None} | fields(old)
    return build(Screened, own | {"remarks": own["remarks"] and remarks(own["remarks"])})


def _screen(old: Record) -> Screen:
    """Release 0.1.0 names the reference only in the summary."""
    own = own_fields(old)
    if is_first_format(old):
        gap = old._facts["Gap"].removesuffix(" (inferred from the order of the levels)")
        text = gap.partition(" minus level ")[2]
        in_words = isinstance(old._findings[0].about["group"], str)
        own["_reference"] = text if in_words else printed_level(text)
    return result(Screen, old, own)


CONVERTERS: dict[str, Converter] = {
    **by_name(GroupDecompositions, GroupSensitivities, using=same_result),
    **by_name(FitComparison, ResultTable, using=same_result),
    **by_name(Bound, Changes, GroupTerm, Recalls, Scenario, Sharing),
    "Yardstick": lambda old: build(Yardstick, fields(old) | {"term": key_of(old.term)}),
    "GroupMeasure": same_items(GroupMeasure, "name", "gap", "arm"),
    "Paired": _paired,
    "Screen": _screen,
    "Screened": _screened,
    "Sensitivity": _sensitivity,
}
