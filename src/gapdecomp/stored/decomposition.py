"""Released decompositions."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from gapdecomp.decomposition import result as today
from gapdecomp.decomposition.drivers import Drivers
from gapdecomp.decomposition.estimator import error_key
from gapdecomp.decomposition.fit import PICKLED, Deferred, Fit, FittedRows
from gapdecomp.decomposition.overlap import Overlap
from gapdecomp.decomposition.recall import KindRate, RecallSplit
from gapdecomp.decomposition.result import AMONG_TREATED, ClassDecomposition, Decomposition
from gapdecomp.decomposition.sample import Cells, Names
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE, TREATED, UNTREATED, Key
from gapdecomp.decomposition.uncertainty import ranges
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.coding import is_binary
from gapdecomp.stored.core import is_first_format, result
from gapdecomp.stored.records import Converter, Record, by_name, fields, same

_OF_GROUPS = today.OF_GROUPS | {
    "outcome_with": ("cell_mean", TREATED),
    "outcome_without": ("cell_mean", UNTREATED),
}
_OF_CLASSES = {"share": "share", "outcome_as": "potential", "rate": "cell_mean"}
_ERRORS = {"misses": TREATED, "false_alarms": UNTREATED}
_SPLIT = {"treated:total": "total", "kinds:composition": "composition", "kinds:within": "within"}

# A stored fit's Names also hold its subtypes, so they stay a record for it to read.
_LATER = {"untreated": None, "classes": (), "pooled": (), "correct_value_given": False}
names = same(Names, "kinds", "unmatched", "cluster", **_LATER)


def key_of(name: str, of_classes: bool = False) -> Key | None:
    """Today's key for an estimate's stored name, unless it is now worked out from others."""
    match name.split(":"):
        case [term]:
            return Key(term)
        case ["treated", term]:
            return AMONG_TREATED[term]
        case [first, term] if first in _ERRORS:
            return error_key(term, _ERRORS[first])
        case [first, term] if first.startswith("class "):
            return Key(term, GAP, int(first.removeprefix("class ")))
        case [first, group] if first in _OF_GROUPS:
            quantity, arm = _OF_GROUPS[first]
            return Key(quantity, GAP if group == "gap" else int(group), arm)
        case [first, number, group] if of_classes:
            return Key(_OF_CLASSES[first], int(group), int(number))
    return None


def _rekeyed(old: Estimates, binary: bool, of_classes: bool = False) -> Estimates:
    by_key = {key: name for name in old.names if (key := key_of(name, of_classes))}
    renamed = old.select({name: key for key, name in by_key.items()})
    return renamed.guarded(ranges([*by_key], binary))


def _decomposition(old: Record) -> Decomposition:
    """Release 0.1.0 has each part of the fit as a field, and nothing for each row."""
    if is_first_format(old):
        own = {name.lstrip("_"): value for name, value in fields(old).items()}
        own |= {"terms": old._estimates.names, "estimates": old._all}
        table = old._drivers
        drivers = None if table is None else Drivers(table, np.full(len(table), np.nan))
        binary = is_binary(old._treated_outcome)
        own |= {"attribution": drivers, "correct_value": 1 if binary else None}
    else:
        own = fields(old._fit)
    binary = own["correct_value"] is not None
    estimates = _rekeyed(own["estimates"], binary)
    fit = Fit(
        names=names(own["names"]),
        terms=own["terms"],
        estimates=estimates,
        by_arm=_by_class(own) if own.get("classes") else estimates,
        nobs=old.nobs,
        facts=old._facts,
        diagnostics=(),
        assumption=None,
        correct_value=own["correct_value"],
        added=own.get("added", ()),
        treated=own["treated"],
        treated_outcome=own["treated_outcome"],
        fitted=None if is_first_format(old) else _fitted(old._fit),
        outside=None,
        overlap=Deferred(own["diagnostics"]),
        drivers=Deferred(own["attribution"]),
        dependence=Deferred(None),
        by_setting=Deferred(_by_setting(own)),
        refit=PICKLED,
    )
    return result(ClassDecomposition if fit.names.classes else Decomposition, old, {"_fit": fit})


def _by_class(own: dict[str, Any]) -> Estimates:
    """A class's stored rate is its mean outcome, or else 1 less that."""
    right = own["correct_value"]
    estimates = _rekeyed(own["classes"], right is not None, of_classes=True)
    keys: Any = estimates.names
    without = UNTREATED if own["names"].untreated is not None else None
    flipped = [k.quantity == "cell_mean" and right == (k.arm == without) for k in keys]
    return replace(estimates, values=np.where(flipped, 1 - estimates.values, estimates.values))


def _fitted(old: Record) -> FittedRows:
    basis, nuisance = old.basis, old.nuisance
    return FittedRows(
        keys=old.estimates.influence.keys,
        positions=nuisance.positions,
        cells=basis.cells,
        outcome=basis.outcome + basis.offset,
        kept=nuisance.kept,
        weights=nuisance.kept * (1.0 if basis.weights is None else basis.weights),
        propensities=nuisance.propensities,
        outcomes=nuisance.outcomes,
        clip=basis.clip,
        constant=bool(basis.constant_arms),
    )


def _by_setting(own: dict[str, Any]) -> RecallSplit | None:
    """Kinds of the class were subtypes, apart from any settings."""
    estimates, terms, subtypes = own["estimates"], own.get("settings"), own["names"].kinds
    if terms is None and not subtypes:
        return None
    parts = [name for name in terms.names if name.startswith("composition[")] if terms else []
    kinds = {}
    for k, kind in enumerate(subtypes):
        for rate, group in ((r, g) for r in ("share", "recall") for g in (FOCAL, REFERENCE)):
            size = np.inf
            if counts := own.get("counts"):
                sizes = counts.effective[:, TREATED] if rate == "share" else counts.of_kinds[:, k]
                size = sizes[group]
            if np.isfinite(estimates[name := f"{rate}:{k}:{group}"]):
                kinds[name] = KindRate(rate, str(kind), group, size)
    rates = estimates.select({name: f"{one.rate}[{one.kind}]" for name, one in kinds.items()})
    if terms is None:
        terms = estimates.select(_SPLIT)
    elif subtypes:
        terms = _beside(terms, estimates.select({k: f"{v} by subtype" for k, v in _SPLIT.items()}))
    settings = [name.removeprefix("composition[").removesuffix("]") for name in parts]
    return RecallSplit(terms, settings, rates, list(kinds.values()))


def _beside(first: Estimates, second: Estimates) -> Estimates:
    """Both, each term with the error and the interval that it had."""

    def joined(name: str, neutral: float) -> Any:
        parts = [(getattr(own, name), len(own.names)) for own in (first, second)]
        if all(values is None for values, _ in parts):
            return None
        return np.concatenate([np.full(n, neutral) if v is None else v for v, n in parts])

    draws = None
    if first.draws is not None and second.draws is not None:
        draws = np.full((len(first.draws), len(first.names) + len(second.names)), np.nan)
        draws[:, : len(first.names)] = first.draws
        draws[: len(second.draws), len(first.names) :] = second.draws
    both = Estimates.stack({"first": first, "second": second})
    return replace(
        both,
        names=first.names + second.names,
        covariance=linalg.block_diag(first.covariance, second.covariance),
        draws=draws,
        interval=first.interval,
        acceleration=joined("acceleration", 0.0),
        stretch=joined("stretch", 1.0),
    )


CONVERTERS: dict[str, Converter] = {
    **by_name(Cells),
    "Attribution": lambda old: old._source,
    "ClassDecomposition": _decomposition,
    "Decomposition": _decomposition,
    "Diagnostics": same(Overlap),
    "Drivers": same(Drivers, strata=None),
}
