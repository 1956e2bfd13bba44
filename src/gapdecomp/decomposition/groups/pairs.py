"""One fit for each group beside the reference, shared out among workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import fit_rows
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import ARMS, TREATED
from gapdecomp.errors import IdentificationError, LimitError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.jobs import gather
from gapdecomp.inputs.rows import Rows

Attempt = Decomposition | IdentificationError | LimitError


@dataclass(frozen=True, eq=False)
class Request:
    question: Question
    rows: Rows
    options: Options
    resampling: Bootstrap

    @property
    def formula(self) -> str:
        assert self.rows.groups is not None
        return f"{self.question.outcome} ~ {self.question.treatment} | {self.rows.groups.name}"


def fit_pairs(
    requests: Sequence[Request], reference: Any, remarks: Remarks, *, limit: str = "min_cell"
) -> list[dict[Any, Attempt]]:
    """For each request, each group's fit or why it has none. The requests differ only in outcome.

    Every fit's remarks start as a copy of ``remarks``. With a bootstrap the fits run in turn and
    share out their draws, which are more numerous than the groups. ``limit`` is what the reasons
    call ``min_cell``.
    """
    first = requests[0]
    levels = first.rows.levels
    others, zero = first.rows.against(reference)
    if shortage := _shortage(first, zero, limit):
        raise IdentificationError(
            f"The reference {levels[zero]} is too thin. {shortage} Choose another."
        )
    work = _PairFitter(requests, zero, remarks, limit)
    tasks = [(number, code) for number in range(len(requests)) for code in others]
    plan = first.resampling
    if plan.draws or len(tasks) == 1:
        done = [work(task) for task in tasks]
    else:
        done = gather(work, tasks, plan.n_jobs, label="groups", progress=plan.progress)
    found: list[dict[Any, Attempt]] = [{} for _ in requests]
    for (number, code), (attempt, refit) in zip(tasks, done, strict=True):
        if isinstance(attempt, Decomposition):
            attempt = Decomposition.of(replace(attempt.fit, refit=refit), attempt.diagnosed)
        found[number][levels[code]] = attempt
    return found


@dataclass(frozen=True, eq=False)
class _PairFitter:
    requests: Sequence[Request]
    reference: int
    remarks: Remarks
    limit: str

    def __call__(self, task: tuple[int, int]) -> tuple[Attempt, Any]:
        """The fit and, beside it, what refits it, which a result loses when a worker pickles it."""
        number, code = task
        request = self.requests[number]
        if shortage := _shortage(request, code, self.limit):
            return IdentificationError(shortage), None
        pair = request.rows.pair(code, self.reference)
        plan = request.resampling
        try:
            fit = fit_rows(pair, request.question, plan.seed, request.options, plan)
        except (IdentificationError, LimitError) as error:
            return type(error)(str(error)), None  # the traceback would hold the fit's arrays
        result = Decomposition.of(fit, [*self.remarks, *pair.diagnostics])
        return result, result.fit.refit


def _shortage(request: Request, code: int, limit: str) -> str:
    """Why a group has too few rows, if it has."""
    rows = request.rows
    question = request.question
    used = rows.group == code
    if rows.weights is not None:
        used &= rows.weights > 0
    counts = np.bincount(rows[question.treatment][used].astype(np.intp), minlength=len(ARMS))
    fewest = f"({limit} is {question.min_cell})"
    if question.classes:
        enough = counts.sum() >= len(ARMS) * question.min_cell
        return "" if enough else f"It has {_rows(counts.sum())}, too few for two classes {fewest}."
    if counts.min() >= question.min_cell:
        return ""
    state = "with" if counts.argmin() == TREATED else "without"
    return f"It has {_rows(counts.min())} {state} {question.treatment} {fewest}."


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count or 'no'} rows"
