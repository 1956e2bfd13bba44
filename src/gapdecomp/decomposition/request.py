"""The arguments of ``decompose``, read once for one pair of groups or for many."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.classes.result import ClassDecomposition
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.question import Question
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.coding import as_number
from gapdecomp.inputs.formula import Formula, parse
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.rows import Group, Rows, prepare

SHAPE = "outcome ~ treatment | group"
_OF_ROWS = (
    "covariates",
    "conditional_on",
    "settings",
    "annotations",
    "weights",
    "cluster",
    "id",
)
_BINARY_ONLY = ("conditional_on", "nuisance")


@dataclass(frozen=True, eq=False)
class Request:
    question: Question
    rows: Rows
    options: Options
    resampling: Bootstrap

    @classmethod
    def read(cls, given: Mapping[str, Any], remarks: Remarks, *, every: bool = False) -> Request:
        """From all of ``decompose``'s arguments by name. ``every`` keeps all groups' rows."""
        options = Options(**{field.name: given[field.name] for field in fields(Options)})
        resampling = Bootstrap.read(
            given["bootstrap"], given["interval"], given["rng"], given["n_jobs"], given["progress"]
        )
        frame = as_frame(given["data"])
        parsed = parse(given["formula"], SHAPE, frame.columns, classes=True, crossed=True)
        group = Group(parsed.group, given["focal"], given["reference"], every)
        question = _question(given, parsed, frame, group)
        rows = prepare(
            frame,
            question.variables,
            group=group,
            features=True,
            **{name: given[name] for name in _OF_ROWS},
        )
        remarks.extend(rows.diagnostics)
        return cls(question, rows, options, resampling)

    @property
    def formula(self) -> str:
        assert self.rows.groups is not None
        return f"{self.question.outcome} ~ {self.question.treatment} | {self.rows.groups.name}"

    def decomposed(self, rows: Rows, remarks: Remarks) -> Decomposition:
        """The result for the pair of groups in ``rows``."""
        seed = self.resampling.seed
        fit = fit_rows(
            rows,
            self.question,
            seed,
            remarks,
            options=self.options,
            bootstrap=self.resampling,
            by_setting=True,
        )
        kind = ClassDecomposition if self.question.classes else Decomposition
        return kind(
            nobs=fit.nobs,
            _title=f"Decomposition of {self.formula}",
            _facts=_facts(fit, rows),
            diagnosed=remarks,
            _fit=fit,
        )


def _question(
    given: Mapping[str, Any], parsed: Formula, frame: pd.DataFrame, group: Group
) -> Question:
    question = Question.read(
        outcome=parsed.left[0],
        treatment=parsed.right[0],
        untreated=given["untreated"],
        untreated_outcome=given["untreated_outcome"],
        correct_value=given["correct_value"],
    )
    min_cell = arguments.count(given["min_cell"], "min_cell", low=2)
    if not (parsed.categorical or _has_many_classes(frame, question, group)):
        return replace(question, min_cell=min_cell)
    _, levels = coding.classes(column(frame, question.treatment), question.untreated)
    _refuse_binary_options(given, question)
    return replace(question, classes=tuple(levels), min_cell=min_cell)


def _has_many_classes(frame: pd.DataFrame, question: Question, group: Group) -> bool:
    """Categories that are 0 and 1 in the groups compared are binary, whatever others have."""
    if not coding.has_many_classes(column(frame, question.treatment)):
        return False
    if question.untreated is not None:
        return True
    used = prepare(frame, [], group=group).column(question.treatment).dropna().unique()
    return not np.isin([as_number(level) for level in used], (0, 1)).all()


def _refuse_binary_options(given: Mapping[str, Any], question: Question) -> None:
    name = question.treatment
    clashing = [option for option in _BINARY_ONLY if given[option] is not None]
    if given["method"] == "parametric":
        clashing.append("method='parametric'")
    if clashing:
        raise GapDecompError(
            f"{' and '.join(clashing)} can be used only with a class that is present or absent, "
            f"and each level of {name} is a class here. Leave that out, or decompose by a 0/1 "
            "column for one level."
        )
    if question.untreated_outcome is not None and question.untreated is None:
        raise GapDecompError(
            f"untreated_outcome needs untreated, the level of {name} that means no class."
        )


def _facts(fit: Fit, rows: Rows) -> dict[str, str]:
    facts = {"Gap": str(rows.contrast), "Rows": rows.describe(trimmed=len(rows) - fit.nobs)}
    if classes := fit.names.classes:
        facts["Classes"] = f"{len(classes):,}"
        if fit.names.pooled:
            facts["Classes"] += f", one of which pools {len(fit.names.pooled):,} levels"
        if fit.names.has_untreated:
            facts["Classes"] += f"; {classes[0]} means no class"
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    return facts | {"Models": fit.models, "Inference": fit.inference}
