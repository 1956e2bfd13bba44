"""Released results of several groups, audits, sensitivities, comparisons, tables and screens."""

from dataclasses import replace
from typing import Any

import numpy as np

from gapdecomp.auditing.comparisons import Finding
from gapdecomp.auditing.result import Audit, GroupAudits
from gapdecomp.comparing.changes import Changes, measures_in
from gapdecomp.comparing.result import FitComparison
from gapdecomp.comparing.side_by_side import ResultTable
from gapdecomp.decomposition.bounds import Bound, Scenario, Yardstick
from gapdecomp.decomposition.groups import GroupDecompositions, GroupSensitivities
from gapdecomp.decomposition.sensitivity import Sensitivity
from gapdecomp.diagnostics import note
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inference.simultaneous import Family
from gapdecomp.results.groups import Parts
from gapdecomp.screening.result import CELLS, TOO_THIN, Screen, Screened
from gapdecomp.stored.core import is_first_format, own_fields, printed_level, result
from gapdecomp.stored.decomposition import key_of, names
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same


def _by_group(cls: type, old: Record, **own: Any) -> Any:
    parts = old._parts
    skipped = {group: note("stored", "{text}", text=why) for group, why in parts.reasons.items()}
    own |= {
        "reference": parts.reference,
        "_groups": [group for group in parts.sizes if group != parts.reference],
        "_parts": Parts(("group",), parts.fitted, skipped),
        "_sizes": parts.sizes,
        "_crossing": parts.crossing,
    }
    return result(cls, old, own)


def _family(old: Record) -> Family:
    guards = [Guard(tuple(own.rates)) for own in old.guarded]
    return Family(old.estimates.guarded(dict(zip(old.estimates.names, guards, strict=True))))


def _audit(old: Record) -> Audit:
    renamed = {"findings": old._findings, "tests_by_score": old._tests}
    return result(Audit, old, own_fields(old, "_findings", "_tests") | renamed)


def _gap(old: Record) -> Estimates:
    return Estimates(("difference",), np.array([old.value]), np.array([[old.error**2]]), old.df)


def _sensitivity(old: Record) -> Sensitivity:
    bounds = {key_of(term): bound for term, bound in old._bounds.items()}
    own = {"_names": names(old._names), "_bounds": bounds}
    return result(Sensitivity, old, own_fields(old) | own)


def _comparison(old: Record) -> FitComparison:
    """What the fits assume is among its stored notes."""
    paired = old._paired
    own = {
        "_contrast": paired.names.contrast,
        "_components": paired.terms,
        "_measures": measures_in(paired.changes.own.first.names, paired.correct_value),
        "_changes": paired.changes,
        "_settings": paired.settings,
        "_named": paired.settings is not None,
        "_assumptions": (),
    }
    return result(FitComparison, old, own)


def _table(old: Record) -> ResultTable:
    parts = Parts(("result",), old._results)
    return result(ResultTable, old, own_fields(old, "_results") | {"_parts": parts})


def _screened(old: Record) -> Screened:
    """The recall gap gets today's test, where its rates were stored."""
    terms = old.estimates
    if terms is None:
        errors = old.planned or {"total": np.nan}
        variances = np.diag(np.square(list(errors.values())))
        terms = Estimates(tuple(errors), np.full(len(errors), np.nan), variances)
    elif recalls := vars(old).get("recalls"):
        rates = tuple(map(Proportion, (-1, 1), recalls.rates, recalls.sizes))
        dfs = np.r_[terms.dfs[:-1], min(terms.dfs[-1], recalls.sizes.sum() - 2)]
        terms = replace(terms, df=dfs, guards={"recall_gap": Guard(rates, -1, 1)})
    code = "too_thin" if old.status == TOO_THIN else "stored"
    reasons = (note(code, "{text}", text=old.reason, needed=old.needed),)
    return Screened(np.reshape([old.about[n] for n in CELLS], (2, 2)), old.status, terms, reasons)


def _screen(old: Record) -> Screen:
    """Release 0.1.0 names the reference only in the summary."""
    parts = {(own.about["class"], own.about["group"]): _screened(own) for own in old._findings}
    groups = list(dict.fromkeys(group for _, group in parts))
    if is_first_format(old):
        gap = old._facts["Gap"].removesuffix(" (inferred from the order of the levels)")
        text = gap.partition(" minus level ")[2]
        reference = text if isinstance(groups[0], str) else printed_level(text)
    else:
        reference = old._reference
    own = {"reference": reference, "_groups": groups, "_parts": Parts(("class", "group"), parts)}
    return result(Screen, old, own_fields(old, "_findings", "_reference") | own)


CONVERTERS: dict[str, Converter] = {
    **by_name(Finding, Scenario),
    "Audit": _audit,
    "Bound": same(Bound, slack={-1: 0.0, 1: 0.0}),
    "Changes": lambda old: Changes(Parts(("model",), old.own), old.joint, old.sums),
    "FitComparison": _comparison,
    "Gap": _gap,
    "GroupAudits": lambda old: _by_group(GroupAudits, old),
    "GroupDecompositions": lambda old: _by_group(GroupDecompositions, old, _families=old._terms),
    "GroupSensitivities": lambda old: _by_group(GroupSensitivities, old),
    "GroupTerm": _family,
    "ResultTable": _table,
    "Screen": _screen,
    "Sensitivity": _sensitivity,
    "Yardstick": lambda old: build(Yardstick, fields(old) | {"term": key_of(old.term)}),
}
