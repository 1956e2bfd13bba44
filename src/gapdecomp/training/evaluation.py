"""Classifiers' measures on a fixed test set, with errors from that set and from their training."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.rows import Rows

COMPONENTS = ("total", "baseline", "prevalence", "effect", "selection")
_OUTCOME = "correct (for one of the classifiers)"


@dataclass(frozen=True, eq=False)
class Measured:
    """One design's measures: their means over its classifiers, and each classifier's own."""

    mean: Estimates
    by_repeat: Array

    def __sub__(self, other: Measured) -> Measured:
        return Measured(self.mean - other.mean, self.by_repeat - other.by_repeat)

    def with_training_error(self) -> Estimates:
        """The means, with the variance between training draws added to the test sample's."""
        repeats = len(self.by_repeat)
        between = self.by_repeat.var(axis=0, ddof=1) / repeats
        within = self.mean.errors**2
        total = within + between
        # Satterthwaite's degrees of freedom, inverted so that they may be infinite.
        inverse = (between**2 / (repeats - 1) + within**2 / self.mean.dfs) / np.maximum(
            total**2, 1e-300
        )
        df = 1 / np.maximum(inverse, 1e-9)
        return Estimates(self.mean.names, self.mean.values, np.diag(total), df)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The test set's rows, in which ``name`` is the class."""

    rows: Rows
    name: str
    seed: np.random.SeedSequence

    def __call__(self, predictions: Array) -> tuple[Measured, Remarks]:
        """Measure each row of ``predictions``, as ``decompose`` would, and average the results."""
        remarks = Remarks()
        by_repeat = []
        total = np.zeros(())
        for predicted in predictions:
            estimates = self._measure(predicted == self.rows[self.name], remarks)
            assert estimates.influence is not None
            by_repeat.append(estimates.values)
            total = total + estimates.influence.values
            keys = estimates.influence.keys
        influence = Influence.of(total / len(predictions), keys)
        values = np.mean(by_repeat, axis=0)
        mean = Estimates.from_influence(estimates.names, values, influence, estimates.df)
        return Measured(mean, np.array(by_repeat)), remarks

    def _measure(self, correct: Array, remarks: Remarks) -> Estimates:
        rows = self.rows.with_values(_OUTCOME, correct.astype(float))
        question = Question(_OUTCOME, self.name, correct_value=1)
        fit = fit_rows(rows, question, self.seed, constant_allowed=True)
        remarks.extend(fit.diagnostics)
        in_order = np.searchsorted(rows.positions, fit.table.positions)
        accuracy = _accuracy(rows.take(in_order), fit.table.keys)
        return Estimates.stack({"all": accuracy, "fit": fit.with_rates()}).derive(_measures)


def _accuracy(rows: Rows, keys: RowKeys) -> Estimates:
    correct = rows[_OUTCOME]
    clustering = Clustering.of(rows)
    errors = (correct - correct.mean()) / len(rows) * clustering.in_means(np.zeros(len(rows)))
    value = np.array([correct.mean()])
    return Estimates.of_rows(["accuracy"], value, errors[None], keys, clustering.correction())


def _measures(fitted: Mapping[str, Array]) -> dict[str, Array]:
    return {
        "accuracy": fitted["all: accuracy"],
        "recall_focal": fitted["fit: recall:1"],
        "recall_reference": fitted["fit: recall:0"],
        "recall_gap": fitted["fit: recall:gap"],
        "false_alarm_focal": fitted["fit: false_alarm:1"],
        "false_alarm_reference": fitted["fit: false_alarm:0"],
        "false_alarm_gap": fitted["fit: false_alarm:gap"],
        **{name: fitted[f"fit: {name}"] for name in COMPONENTS},
    }
