"""Released dispersions, what their methods return, and mediations."""

from __future__ import annotations

from gapdecomp.geometry import figures
from gapdecomp.geometry.measures import MeasuredImages
from gapdecomp.geometry.mediations import ErasedShares
from gapdecomp.geometry.paths import TwoWayMediation
from gapdecomp.geometry.placebo import Placebo
from gapdecomp.geometry.recall.result import RecallDecomposition
from gapdecomp.geometry.regressions import Regression
from gapdecomp.geometry.result import Dispersion
from gapdecomp.geometry.study import Study
from gapdecomp.inference.regression import STATSMODELS_CLUSTER
from gapdecomp.mediation.change import Change
from gapdecomp.mediation.natural_result import NaturalMediation
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import System
from gapdecomp.stored.core import is_first_format, result, same_result, with_contrast
from gapdecomp.stored.records import Converter, Record, by_name, same


def _mediation(old: Record) -> Mediation:
    """In release 0.1.0 clustered steps had statsmodels' errors, and they keep them."""
    own = with_contrast(old)
    if is_first_format(old) and old._system.clusters is not None:
        own["_cov_type"] = STATSMODELS_CLUSTER
    return result(Mediation, old, own)


CONVERTERS: dict[str, Converter] = {
    **by_name(NaturalMediation, RecallDecomposition, TwoWayMediation, using=same_result),
    "Change": same(Change),
    "Dispersion": same_result(Dispersion, _cov_type="HC3"),
    "ErasedShares": lambda old: result(ErasedShares, old, with_contrast(old)),
    "MeasuredImages": same(MeasuredImages, "_neighbours"),
    "Mediation": _mediation,
    "Placebo": lambda old: result(Placebo, old, {"_observed_p": None} | with_contrast(old)),
    "Regression": lambda old: result(Regression, old, with_contrast(old)),
    "Study": same(Study, min_cell=2),
    "System": same(System, "_design", cluster_jackknife=False, factors=None),
    # A regression holds one of these functions in a partial, with its arguments by name.
    "scatter": lambda old: figures.scatter,
    "tradeoff": lambda old: figures.tradeoff,
}
