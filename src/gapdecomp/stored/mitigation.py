"""Released repairs, classifiers, training sets and leaderboards."""

from __future__ import annotations

from dataclasses import replace

from gapdecomp.repairs.fitted import Repair, RepairedClassifier, VectorSpace
from gapdecomp.repairs.geometry import VectorMap
from gapdecomp.repairs.measures import BALANCED, COST, WORST_CELL, Verdicts
from gapdecomp.repairs.methods import DecisionRule
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.retrieval.metrics import Skew
from gapdecomp.retrieval.queries import Query
from gapdecomp.retrieval.result import Leaderboard
from gapdecomp.stored.core import same_result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same, same_items
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.features import Features
from gapdecomp.training.plans import Part, Plan, Planner
from gapdecomp.training.sets import TrainingSets


class _ReleasedVerdicts(Verdicts):
    """Release 0.2.0 kept no measure of the best-served group, and judged by all the cells."""

    def levels_down(self, method: str, level: float) -> bool:
        no_gain = self.change(method, WORST_CELL).value <= 0
        lost = no_gain or self.change(method, BALANCED).value < -COST
        return self.narrows(method, level) and (lost or not self.informative(method, level))


def _rule(old: Record) -> DecisionRule | Record:
    if isinstance(old.scorer, Record):  # of no released kind, which load then says
        return old.scorer
    cuts = 0 if old.cuts is None else old.cuts
    return replace(old.scorer, geometry=old.map, threshold=old.scorer.threshold + cuts)


def _classifier(old: Record) -> RepairedClassifier:
    return build(RepairedClassifier, fields(old, "_fitted") | {"_rule": old._fitted})


def _planner(old: Record) -> Planner:
    """Its constructor needs the pool's columns, which it does not keep."""
    planner = Planner.__new__(Planner)
    vars(planner).update(fields(old))
    return planner


CONVERTERS: dict[str, Converter] = {
    **by_name(Leaderboard, RepairComparison, using=same_result),
    **by_name(Repair, VectorMap, VectorSpace),
    **by_name(Features, Part, Plan, Query),
    "Comparison": same_result(Comparison, _bounded=False),
    "FittedMethod": _rule,
    "Hyperplane": lambda old: DecisionRule(old.direction[None], threshold=old.cut),
    "NearestPrototype": lambda old: DecisionRule(old.inside, old.outside),
    "Planner": _planner,
    "RepairedClassifier": _classifier,
    "Skew": same_items(Skew, "kl", "max_skew"),
    "Steered": lambda old: DecisionRule(old.direction[None], steering=(old.harmful, old.helpful)),
    "TrainingSets": same_result(TrainingSets, _untreated=None),
    "Verdicts": same(_ReleasedVerdicts, "adjusted"),
}
