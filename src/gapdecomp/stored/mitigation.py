"""Released repairs, classifiers, training sets and leaderboards."""

from __future__ import annotations

from gapdecomp.repairs.classifier import RepairedClassifier
from gapdecomp.repairs.crossfit import FittedMethod
from gapdecomp.repairs.fitted import Repair
from gapdecomp.repairs.mapping import VectorMap
from gapdecomp.repairs.origin import VectorSpace
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.scorers import Hyperplane, NearestPrototype, Steered
from gapdecomp.repairs.verdicts import Verdicts
from gapdecomp.retrieval.metrics import Skew
from gapdecomp.retrieval.queries import Query
from gapdecomp.retrieval.result import Leaderboard
from gapdecomp.stored.core import same_result
from gapdecomp.stored.records import Converter, Record, by_name, fields, same, same_items
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.features import Features
from gapdecomp.training.plans import Part, Plan, Planner
from gapdecomp.training.sets import TrainingSets


def _planner(old: Record) -> Planner:
    """Its constructor needs the pool's columns, which it does not keep."""
    planner = Planner.__new__(Planner)
    vars(planner).update(fields(old))
    return planner


CONVERTERS: dict[str, Converter] = {
    **by_name(Leaderboard, RepairComparison, using=same_result),
    **by_name(FittedMethod, Repair, RepairedClassifier, VectorMap, VectorSpace),
    **by_name(Hyperplane, NearestPrototype, Steered),
    **by_name(Features, Part, Plan, Query),
    "Comparison": same_result(Comparison, _bounded=False),
    "Planner": _planner,
    "Skew": same_items(Skew, "kl", "max_skew"),
    "TrainingSets": same_result(TrainingSets, _untreated=None),
    "Verdicts": same(Verdicts, "adjusted"),
}
