"""Released dispersions, what their methods return, and mediations."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.diagnostics import note
from gapdecomp.geometry.across import TWO_WAY
from gapdecomp.geometry.measures import MeasuredImages
from gapdecomp.geometry.mediations import ErasedShares
from gapdecomp.geometry.placebo import Placebo, evidence, permutation_p
from gapdecomp.geometry.recall.result import TERMS, RecallDecomposition
from gapdecomp.geometry.regressions import Regression, draw_scatter, draw_tradeoff
from gapdecomp.geometry.result import Dispersion
from gapdecomp.geometry.study import Study
from gapdecomp.inference.influence import Clustering
from gapdecomp.mediation.linear import LinearModel, StepSlopes
from gapdecomp.mediation.natural import Change
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import Chain, System
from gapdecomp.stored.core import base_fields, is_first_format, own_fields, result, with_contrast
from gapdecomp.stored.records import Converter, Record, build, fields, same


def _system(old: Record) -> System:
    height, width = old.matrix.shape
    weights = np.ones(height) if old.weights is None else old.weights
    clustering = Clustering(old.clusters)
    x = width - old.mediators - 2
    return System(old.matrix, x, old.mediators, weights, clustering, vars(old).get("factors"))


def _images(old: Record) -> MeasuredImages:
    units = np.arange(len(old.vectors)) if old.clusters is None else old.clusters
    return build(MeasuredImages, fields(old, "_neighbours", "seed") | {"units": units})


def _chain(old: Record) -> Chain:
    return Chain(old._x, old._mediators, old._y)


def _mediation(old: Record, **changed: Any) -> Mediation:
    own = {name: with_contrast(old)[name] for name in ("_estimates", "_contrast", "_cov_type")}
    own |= {"_chain": _chain(old), "_system": old._system}
    return result(
        Mediation, old, own | {"_steps": None, "_change": None, "_logit": False} | changed
    )


def _natural(old: Record) -> Mediation:
    steps = StepSlopes(old._slope_labels, old._slopes)
    return _mediation(old, _system=None, _steps=steps, _change=old._change, _logit=old._logit)


def _two_way(old: Record) -> Mediation:
    labels = LinearModel(_chain(old), old._system).step_labels
    steps = StepSlopes(labels, old._steps.select(list(labels["term"])))
    return _mediation(old, _cov_type=TWO_WAY, _steps=steps)


def _dispersion(old: Record) -> Dispersion:
    base = base_fields(old)
    if is_first_format(old):
        wording = (
            "Release 0.1.0 stored this table, and gave it HC3 errors. These allow for shared "
            "people; regress(cov_type='HC3') gives the earlier ones."
        )
        base["diagnosed"] += (note("stored", wording),)
    return Dispersion(**base, **own_fields(old, "_cov_type"))


def _placebo(old: Record) -> Placebo:
    """Shuffles within attributes kept the cells' sizes, and so were ranked by their estimates."""
    own = with_contrast(old)
    observed = old._observed
    values, p_values = old._shuffled.transpose(1, 0, 2)
    if (tested := own.pop("_observed_p", None)) is not None:
        observed, values = evidence(observed, tested), evidence(values, p_values)
    return result(Placebo, old, own | {"_p_values": permutation_p(observed, values)})


def _recall(old: Record) -> RecallDecomposition:
    columns = [*TERMS, "typicality", "recall_focal", "recall_reference", "threshold"]
    table = pd.DataFrame(old._values, pd.Index(old._names, name="class"), columns).reset_index()
    own = {"_table": table, "_draws": old._draws[..., : len(TERMS) + 1], "_gaps": {}}
    return result(RecallDecomposition, old, own_fields(old, "_names", "_values") | own)


CONVERTERS: dict[str, Converter] = {
    "Change": same(Change),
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
