"""Released repairs, classifiers, training sets and leaderboards."""

from dataclasses import replace

import numpy as np

from gapdecomp.inference.intervals import Guard
from gapdecomp.repairs.fitted import Repair, RepairedClassifier, VectorSpace
from gapdecomp.repairs.geometry import VectorMap
from gapdecomp.repairs.measures import BALANCED, COST, WORST_CELL, Verdicts
from gapdecomp.repairs.methods import DecisionRule
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.retrieval.protocol import Skew
from gapdecomp.retrieval.queries import Query
from gapdecomp.retrieval.result import Leaderboard
from gapdecomp.stored.core import own_fields, result
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same
from gapdecomp.training.balancing import Features, Part
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.sets import Source, TrainingSets

_RATES = ("recall", "false_alarm")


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


def _training_sets(old: Record) -> TrainingSets:
    cells = np.zeros((2, len(old._pool)), np.intp)
    for cell, rows in old._planner.cells.items():
        cells[:, rows] = np.c_[list(cell)]
    untreated = vars(old).get("_untreated")
    own = {
        "source": Source(old._pool, old._class, old._contrast, old._columns, untreated),
        "_group": cells[0],
        "_member": cells[1],
        "_features": old._planner.features,
        "_plans": {design: plan.parts for design, plan in old._plans.items()},
        "_seed": old._seed,
    }
    return result(TrainingSets, old, own)


def _comparison(old: Record) -> Comparison:
    """Its notes state its assumption. Since 0.2.0, it keeps rates and their gaps in range."""
    own = own_fields(old, "_bounded")
    if vars(old).get("_bounded"):
        sides = [f"{rate}_{side}" for rate in _RATES for side in ("focal", "reference")]
        rates = dict.fromkeys(["accuracy", *sides], Guard((), 0, 1))
        gaps = {f"{rate}_gap": Guard((), -1, 1) for rate in _RATES}
        changes = dict.fromkeys(rates, Guard((), -1, 1))
        for name, guards in (("_levels", rates | gaps), ("_differences", changes)):
            own[name] = {key: estimates.guarded(guards) for key, estimates in own[name].items()}
    return result(Comparison, old, own | {"_class": "", "_assumption": None})


CONVERTERS: dict[str, Converter] = {
    **by_name(Repair, VectorMap, VectorSpace, Query),
    "Comparison": _comparison,
    "Features": same(Features, diagnostics=()),
    "FittedMethod": _rule,
    "Hyperplane": lambda old: DecisionRule(old.direction[None], threshold=old.cut),
    "Leaderboard": lambda old: result(Leaderboard, old, {"_sampling": 0.0} | own_fields(old)),
    "NearestPrototype": lambda old: DecisionRule(old.inside, old.outside),
    "Part": lambda old: Part(old.rows, old.count, old.share, old.chances),
    "RepairComparison": lambda old: result(RepairComparison, old, own_fields(old)),
    "RepairedClassifier": _classifier,
    "Skew": lambda old: Skew(*old.args),
    "Steered": lambda old: DecisionRule(old.direction[None], steering=(old.harmful, old.helpful)),
    "TrainingSets": _training_sets,
    "Verdicts": same(_ReleasedVerdicts, "adjusted"),
}
