"""What is to be decomposed, and the outcome that follows from that."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import UNTREATED
from gapdecomp.diagnostics import unused_options
from gapdecomp.errors import DataError, GapDecompError, RecodedOutcomeWarning
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.rows import Variable

MIN_CELL = 10


@dataclass(frozen=True)
class Question:
    """What to decompose: two variables of the prepared rows, and what is known of the class."""

    outcome: str
    treatment: str
    untreated_outcome: float | None = None
    correct_value: int | None = None  # the outcome's value for a right answer, if the user said
    untreated: Any = None  # the class's level for its absence, if the user said
    classes: tuple[Any, ...] = ()  # the levels by code, unless the class is present or absent
    min_cell: int = MIN_CELL

    @classmethod
    def read(
        cls,
        outcome: str,
        treatment: str,
        untreated_outcome: Any,
        correct_value: Any = None,
        untreated: Any = None,
    ) -> Question:
        """From the user's arguments."""
        if isinstance(untreated_outcome, bool):
            untreated_outcome = int(untreated_outcome)
        if untreated_outcome is not None:
            untreated_outcome = arguments.number(untreated_outcome, "untreated_outcome")
        if correct_value not in (None, 0, 1):
            raise GapDecompError(f"correct_value must be 1 or 0, not {correct_value!r}.")
        right = None if correct_value is None else int(correct_value)
        return cls(outcome, treatment, untreated_outcome, right, untreated)

    @property
    def variables(self) -> list[Variable]:
        """What ``prepare`` must be asked for."""
        needed_where = None if self.untreated_outcome is None else self.treatment
        kind: Any = "classes" if self.classes else "class"
        return [
            Variable(self.treatment, kind, "treatment", untreated=self.untreated),
            Variable(self.outcome, "number", "outcome", needed_where),
        ]


def code_outcome(observed: Array, treatment: Array, question: Question, remarks: Remarks) -> Array:
    fixed = question.untreated_outcome
    outcome = observed if fixed is None else np.where(treatment == UNTREATED, fixed, observed)
    size = np.abs(outcome).max()
    if size > 0 and not 1e-100 < size < 1e100:
        raise DataError(
            f"The outcome {question.outcome!r} is too large or too small to square. Rescale it."
        )
    changed = int(((outcome != observed) & ~np.isnan(observed)).sum())
    if changed:
        remarks.warn(
            RecodedOutcomeWarning(
                f"untreated_outcome={fixed:g} overwrote {changed:,} observed values of "
                f"{question.outcome}. 'total' is the gap in the recoded outcome, not the observed "
                "one."
            )
        )
    return outcome


def outcome_offset(outcome: Array) -> float:
    """What to subtract from an outcome so far from zero that sums of it would lose its spread."""
    middle = float(np.median(outcome[:: max(1, len(outcome) // 256)]))
    return middle if abs(middle) > 1e4 * np.ptp(outcome) > 0 else 0.0


def right_answer(
    outcome: Array, fixed: float | None, question: Question, remarks: Remarks
) -> int | None:
    """An outcome that never varies without the class is taken to be right there."""
    if not is_binary(outcome):
        given = {"correct_value": question.correct_value is not None}
        remarks.extend(unused_options(given, f"{question.outcome} is not a 0/1 outcome"))
        return None
    if question.correct_value is not None:
        return question.correct_value
    return 1 if fixed is None else int(fixed)
