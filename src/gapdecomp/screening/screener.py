"""Screening one class in one pair of groups."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.groups.terms import guarded_terms
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import ARMS, GAP, GROUPS, TREATED, Key
from gapdecomp.decomposition.wording import assumption, rests_on
from gapdecomp.diagnostics import COLUMN_READ, note
from gapdecomp.errors import (
    DataError,
    GapDecompWarning,
    IdentificationError,
)
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.frames import resolve
from gapdecomp.inputs.rows import Rows, Variable
from gapdecomp.screening.exact import Recalls
from gapdecomp.screening.planning import planned_errors
from gapdecomp.screening.result import CELLS, Screened

_KEPT_ROWS = 2**22


@dataclass(frozen=True, eq=False)
class Screener:
    rows: Rows
    reference: int
    pairs: dict[int, Rows]  # by focal group, those that were prepared once for all classes
    questions: dict[str, Question]  # for the classes that have an outcome
    untreated: dict[str, Any]
    options: Options
    min_cell: int
    accuracy: float
    false_alarms: bool  # whether they count in the outcome
    seed: np.random.SeedSequence

    def __call__(self, task: tuple[str, int]) -> Screened:
        name, focal = task
        question = self.questions.get(name)
        rows = self.pairs[focal] if focal in self.pairs else self.rows.pair(focal, self.reference)
        rows = rows.without(resolve(name, rows.frame.columns))
        counted = [Variable(name, "class", untreated=self.untreated.get(name))]
        variables = counted if question is None else question.variables
        # The counts in the table show what is dropped here. A class may have no rows left.
        coded = Remarks()
        rows = rows.require(variables, empty_allowed=True)
        coded.extend(rows.diagnostics)
        sizes = np.array(
            [[((rows.group == g) & (rows[name] == d)).sum() for d in ARMS] for g in GROUPS]
        )
        about = {
            "class": name,
            "group": rows.contrast.focal,
            **{title: int(sizes[cell]) for cell, title in CELLS.items()},
        }
        planned = planned_errors(sizes, self.accuracy, self.false_alarms)
        if sizes.min() < self.min_cell:
            reason, needed = self._shortfall(rows, sizes)
            return Screened(about, "too thin", reason, needed, planned)
        if question is None:
            return Screened(about, "enough images", "", None, planned)

        remarks = Remarks(one for one in coded if one.severity is None)
        if len(rows) < len(self.rows):  # otherwise the screen as a whole has said it
            remarks.extend(one for one in rows.diagnostics if one.code == "few_clusters")
        try:
            fit = fit_rows(rows, question, self.seed, self.options)
        except IdentificationError as error:
            return Screened(about, "not identified", str(error), None, planned)
        except DataError as error:
            raise DataError(f"For {name}: {error}") from error
        remarks.extend(fit.diagnostics)
        assert fit.assumption is not None
        remarks.append(note("assumption", "{text}", text=assumption(fit.assumption, "the class")))
        gap = Key("recall", GAP) if fit.binary else Key("cell_mean", GAP, TREATED)
        terms = {**{term: term for term in fit.terms}, gap: "recall_gap"}
        estimates = _with_safe_errors(fit, fit.with_rates().select(terms).without_rows())
        cautions = " ".join(filter(None, [*map(str, remarks.cautions), rests_on(fit)]))
        recalls = None
        if fit.binary:
            recalls = Recalls.of(fit, clustered=rows.clusters is not None)
            wording = (
                "recall_gap reads an outcome of {right} as a right answer; correct_value "
                "changes that."
            )
            remarks.append(note("recall_read", wording, right=fit.correct_value))
        return Screened(about, "decomposed", cautions, None, {}, estimates, recalls, remarks)

    def _shortfall(self, rows: Rows, sizes: Array) -> tuple[str, int | None]:
        """Why a class is too thin, and how many images in all would be enough."""
        fewest = int(sizes.min())
        group, arm = np.unravel_index(sizes.argmin(), sizes.shape)
        reason = (
            f"{rows.contrast.column}={rows.levels[group]} has {fewest} image(s) "
            f"{'with' if arm == TREATED else 'without'} it, and needs {self.min_cell - fewest} more"
        )
        if not fewest:
            return reason, None
        needed = math.ceil(len(self.rows.frame) * self.min_cell / fewest)
        return f"{reason} (about {needed:,} images in all, at these rates)", needed


def prepared_pairs(rows: Rows, focals: list[int], reference: int) -> dict[int, Rows]:
    """Each group's rows with the reference's; as many as memory allows."""
    kept = focals[: max(1, _KEPT_ROWS // len(rows))]
    return {focal: rows.pair(focal, reference) for focal in kept}


def _with_safe_errors(fit: Fit, estimates: Estimates) -> Estimates:
    """Among many cells, some have no error by chance. The recall gap has Fisher's test for that."""
    covariance = estimates.covariance.copy()
    for at, term in enumerate(guarded_terms(fit).values()):
        covariance[at, at] = term.safe_error**2
    return replace(estimates, covariance=covariance)


def pass_on(findings: list[Screened], remarks: Remarks, *, named_groups: bool) -> None:
    """Repeat the decompositions' remarks for the whole screen, with one warning of each kind."""
    cautions: dict[str, list[GapDecompWarning]] = {}
    for found in findings:
        if found.remarks is None:
            continue
        name = found.about["class"]
        if named_groups:
            name = f"{name} in {found.about['group']}"
        for one in found.remarks:
            if one.code == "searched_terms":
                remarks.note(f"{name}: {one}")
            elif one.code in ("assumption", "recall_read", COLUMN_READ):
                remarks.append(one)
        cautions.setdefault(name, []).extend(found.remarks.cautions)
    remarks.warn_once_of_each(cautions, "table['reason']")
