"""Scaffolding, until explain takes ``decompose_each``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.groups.fitting import fit_groups
from gapdecomp.decomposition.sample import Question
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs.rows import Rows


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


def fit_pairs(requests: Sequence[Request], reference: Any, _: Any, *, limit: str) -> list[Any]:
    one = requests[0]
    samples = {str(at): request.rows for at, request in enumerate(requests)}
    pairs = fit_groups(samples, one.question, reference, one.options, one.resampling)
    return [pairs.within(model) for model in samples]
