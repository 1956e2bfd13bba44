"""Released dispersions, what their methods return, and mediations."""

from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.diagnostics import note
from gapdecomp.geometry.measures import MeasuredImages
from gapdecomp.geometry.mediations import WORDS, ErasedShares, Placebo, evidence, permutation_p
from gapdecomp.geometry.recall import COLUMNS, TERMS, RecallDecomposition
from gapdecomp.geometry.regressions import TWO_WAY, Regression, draw_scatter, draw_tradeoff
from gapdecomp.geometry.result import Dispersion
from gapdecomp.geometry.study import Study
from gapdecomp.mediation.linear import step_labels
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import Chain, System
from gapdecomp.stored.core import is_first_format, own_fields, remarks, result, with_contrast
from gapdecomp.stored.records import Converter, Record, build, fields, same


def _system(old: Record) -> System:
    height, width = old.matrix.shape
    weights = np.ones(height) if old.weights is None else old.weights
    x, factors = width - old.mediators - 2, vars(old).get("factors")
    return System(old.matrix, x, old.mediators, weights, "HC0", old.clusters, factors)


def _images(old: Record) -> MeasuredImages:
    units = np.arange(len(old.vectors)) if old.clusters is None else old.clusters
    return build(MeasuredImages, fields(old, "_neighbours", "seed") | {"units": units})


def _chain(old: Record) -> Chain:
    return Chain(old._x, old._mediators, old._y)


def _mediation(old: Record, **changed: Any) -> Mediation:
    own = {name: with_contrast(old)[name] for name in ("_estimates", "_contrast", "_cov_type")}
    own |= {"_chain": _chain(old), "_system": old._system, "_logit": False}
    own |= {"_words": WORDS if "Attributes" in old._facts else None}
    own |= dict.fromkeys(["_steps", "_compared", "_moderator"])
    return result(Mediation, old, own | changed)


def _natural(old: Record) -> Mediation:
    steps = old._slope_labels, [old._slopes]
    return _mediation(old, _system=None, _steps=steps, _compared=old._change, _logit=old._logit)


def _two_way(old: Record) -> Mediation:
    labels = step_labels(_chain(old))
    return _mediation(old, _cov_type=TWO_WAY, _steps=(labels, [old._steps.select([*labels.term])]))


def _dispersion(old: Record) -> Dispersion:
    found = remarks(old._remarks)
    if is_first_format(old):
        wording = (
            "Release 0.1.0 stored this table, and gave it HC3 errors. These allow for shared "
            "people; regress(cov_type='HC3') gives the earlier ones."
        )
        found += (note("stored", wording),)
    return result(Dispersion, old, own_fields(old, "_cov_type") | {"diagnosed": found})


def _placebo(old: Record) -> Placebo:
    """Shuffles within attributes kept the cells' sizes, and so were ranked by their estimates."""
    own = with_contrast(old)
    observed = old._observed
    values, p_values = old._shuffled.transpose(1, 0, 2)
    if (tested := own.pop("_observed_p", None)) is not None:
        observed, values = evidence(observed, tested), evidence(values, p_values)
    return result(Placebo, old, own | {"_p_values": permutation_p(observed, values)})


def _recall(old: Record) -> RecallDecomposition:
    table = pd.DataFrame(old._values, pd.Index(old._names, name="class"), COLUMNS).reset_index()
    own = {"_table": table, "_draws": old._draws[..., : len(TERMS) + 1], "_gaps": {}}
    return result(RecallDecomposition, old, own_fields(old, "_names", "_values") | own)


CONVERTERS: dict[str, Converter] = {
    "Change": lambda old: old.labels,
    "Dispersion": _dispersion,
    "ErasedShares": lambda old: result(ErasedShares, old, with_contrast(old)),
    "MeasuredImages": _images,
    "Mediation": _mediation,
    "NaturalMediation": _natural,
    "Placebo": _placebo,
    "RecallDecomposition": _recall,
    "Regression": lambda old: result(Regression, old, with_contrast(old)),
    "Study": same(Study, min_cell=2),
    "System": _system,
    "TwoWayMediation": _two_way,
    # A regression holds one of these functions in a partial, with its arguments by name.
    "scatter": lambda old: draw_scatter,
    "tradeoff": lambda old: draw_tradeoff,
}
