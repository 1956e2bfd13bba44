"""The prepared rows of an explanation, with the true and the predicted classes of each."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.groups.pairs import Request
from gapdecomp.decomposition.sample import Question
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.explanation.labels import MISSING, ModelOutput, Truth
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import as_number, named_level
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare

CORRECT = "correct"  # what the decomposition calls its outcome


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Arrays have a value for each of ``rows``."""

    rows: Rows
    truth: Truth
    true: Array
    predicted: dict[str, Array]
    scores: dict[str, Array]
    others: list[int]
    reference: int
    named_reference: bool

    @classmethod
    def prepare(
        cls,
        frame: pd.DataFrame,
        truth: Truth,
        models: dict[str, ModelOutput],
        group: Any,
        reference: Any,
        remarks: Remarks,
        **options: Any,
    ) -> Evaluation:
        """Every model is judged on the same rows: those that none of them lacks."""
        columns = dict.fromkeys(name for own in models.values() for name in own.columns)
        variables = [Variable(truth.name, "label", "truth")]
        variables += [Variable(name, "label", "model's output") for name in columns]
        every = Group(crossing(arguments.names(group)), every=True)
        rows = prepare(frame, variables, group=every, features=True, **options)
        remarks.extend(rows.diagnostics)
        rows = rows.in_present_groups()
        others, zero = rows.against(reference)
        at = rows.positions
        true = truth.codes[at]
        predicted = {name: own.codes[at] for name, own in models.items()}
        if any((codes == MISSING).any() for codes in (true, *predicted.values())):
            raise DataError("Some labels or scores are the word nan. Leave those cells empty.")
        scores = {name: own.scores[at] for name, own in models.items() if own.scores is not None}
        _warn_of_mistakes(rows, truth, true, predicted, remarks)
        return cls(rows, truth, true, predicted, scores, others, zero, reference is not None)

    @property
    def group_labels(self) -> list[str]:
        """Each group's name in a sentence."""
        assert self.rows.groups is not None
        return [named_level(level, self.rows.groups.name) for level in self.rows.levels]

    def among(self, chosen: Array) -> Evaluation:
        """The same for some of the rows."""
        return replace(
            self,
            rows=self.rows.take(chosen),
            true=self.true[chosen],
            predicted={name: codes[chosen] for name, codes in self.predicted.items()},
            scores={name: values[chosen] for name, values in self.scores.items()},
        )

    def with_outcome(self, model: str) -> Rows:
        correct = (self.predicted[model] == self.true).astype(float)
        return self.rows.with_values(CORRECT, correct)

    def in_pair(self, group: int) -> Array:
        """Flag the rows of ``rows.pair(group, reference)``."""
        return np.isin(self.rows.group, (group, self.reference))

    def request(self, model: str, seed: np.random.SeedSequence, n_jobs: int | None) -> Request:
        """For the decomposition of one model's accuracy."""
        truth = self.truth
        name = truth.name
        if truth.binary and as_number(truth.positive) != 1:
            name = truth.label(truth.positive)
        if name == CORRECT:
            name = "class"
        question = Question(CORRECT, name, correct_value=1)
        if not truth.binary:
            question = replace(question, classes=tuple(truth.levels))
        rows = self.with_outcome(model).with_values(name, self.true.astype(float))
        return Request(question, rows, Options(), Bootstrap(0, "normal", seed, n_jobs, False))


def _warn_of_mistakes(
    rows: Rows, truth: Truth, true: Array, predicted: dict[str, Array], remarks: Remarks
) -> None:
    """Of a model that is worse than chance, and of images that are listed twice."""
    counts = np.bincount(true)
    for name, codes in predicted.items():
        expected = (
            counts * np.bincount(codes[codes >= 0], minlength=len(counts))[: len(counts)]
        ).sum()
        expected /= len(true)
        right = (codes == true).sum()
        if right < expected - 3 * np.sqrt(expected * (1 - expected / len(true))):
            hint = "is for the other class" if truth.binary else "codes the classes in another way"
            remarks.warn(
                GapDecompWarning(
                    f"{name!r} is right in {right / len(true):.0%} of rows, which is less than "
                    f"chance. Check whether it {hint}."
                )
            )
    keys = rows.keys
    if keys.ids_repeat_unclustered:
        remarks.warn(
            GapDecompWarning(
                f"Values of {keys.column} repeat. If those rows are the same image or person, "
                f"intervals are too narrow: give cluster={keys.column!r}."
            )
        )
