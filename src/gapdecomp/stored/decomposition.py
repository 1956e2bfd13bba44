"""Released decompositions."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapdecomp.decomposition.classes.result import ClassDecomposition
from gapdecomp.decomposition.diagnostics import Counts, Diagnostics
from gapdecomp.decomposition.drivers import Attribution, Drivers
from gapdecomp.decomposition.fit import Fit, Nuisance
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Cells, Names
from gapdecomp.decomposition.stored import with_subtypes_as_settings
from gapdecomp.stored.core import is_first_format, result, same_result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same

_SINCE_0_2 = {
    "nuisance": None,
    "counts": None,
    "correct_value": None,
    "added": (),
    "settings": None,
    "basis": None,
    "classes": None,
}
_SINCE_0_3 = {"kinds": None, "assumption": "", "recheck": None, "outside": None}

# A stored fit's Names and Counts also hold its subtypes, so they stay records for it to read.
names = same(Names, "kinds", untreated=None, classes=(), pooled=(), unmatched=0.0)
_counts = same(Counts, "of_kinds")


def _fit(stored: dict[str, Any]) -> Fit:
    own = with_subtypes_as_settings(_SINCE_0_2 | _SINCE_0_3 | stored)
    counts = own["counts"] and _counts(own["counts"])
    return build(Fit, own | {"names": names(own["names"]), "counts": counts})


def _decomposition(old: Record) -> Decomposition:
    """Release 0.1.0 has each part of the fit as a field, and nothing for each row."""
    if not is_first_format(old):
        return same_result(Decomposition)(old)
    attribution = None
    if old._drivers is not None:
        attribution = Attribution(Drivers(old._drivers, np.full(len(old._drivers), np.nan)))
    parts = {
        "names": old._names,
        "terms": old._estimates.names,
        "estimates": old._all,
        "nobs": old.nobs,
        "models": old._facts["Models"],
        "inference": old._facts["Inference"],
        "diagnostics": old._diagnostics,
        "attribution": attribution,
        "treated": old._treated,
        "treated_outcome": old._treated_outcome,
    }
    return result(Decomposition, old, {"_fit": _fit(parts)})


CONVERTERS: dict[str, Converter] = {
    **by_name(Cells, Diagnostics, Drivers, Nuisance),
    "Attribution": lambda old: Attribution(old._source),
    "ClassDecomposition": same_result(ClassDecomposition),
    "Decomposition": _decomposition,
    "Fit": lambda old: _fit(fields(old)),
}
