"""Auditing the prepared rows of one pair of groups, or of every group in turn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.auditing.comparisons import Controls
from gapdecomp.auditing.exclusion import compare_unlabelled
from gapdecomp.auditing.groups import GroupAudits
from gapdecomp.auditing.resampling import ResampledScores
from gapdecomp.auditing.result import Audit
from gapdecomp.auditing.scores import AuditedScore, Auditor, Margin
from gapdecomp.diagnostics import Cell, thin_cells
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.absorption import absorb
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering, Influence
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inputs import ids
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Rows
from gapdecomp.results.groups import Parts, by_group

Audited = dict[str, AuditedScore]


@dataclass(frozen=True)
class AuditPlan:
    scores: tuple[str, ...]
    factors: list[str]
    margin: Margin
    equal_var: bool
    resampling: Bootstrap

    def of_pair(self, rows: Rows, remarks: Remarks) -> Audit:
        return self._audit(rows, remarks)[0]

    def of_groups(self, rows: Rows, reference: Any, remarks: Remarks) -> GroupAudits:
        others, zero = rows.against(reference)
        fitted = {}
        tests = {}
        reasons = {}
        for code in others:
            level = rows.levels[code]
            pair = rows.pair(code, zero)
            own = Remarks(remarks)
            own.extend(pair.diagnostics)
            try:
                fitted[level], tests[level] = self._audit(pair, own)
            except IdentificationError as error:
                reasons[level] = str(error)
        parts = Parts.of(rows, zero, fitted, reasons)
        parts.pass_on(remarks)
        table = by_group(tests)
        table["p_adjusted"] = table.groupby("test")["p_value"].transform(adjust_p_values, "holm")
        adjusted = bool(rows.covariates or self.factors)
        return GroupAudits(
            nobs=parts.nobs,
            _title=self._title(rows),
            _facts={
                **parts.facts(rows, named=reference is not None),
                **self._adjustment(rows),
                "Inference": f"{self._method(rows, adjusted)}; p-values adjusted by Holm",
            },
            diagnosed=remarks,
            _parts=parts,
            _tests=table,
        )

    def _audit(self, rows: Rows, remarks: Remarks) -> tuple[Audit, pd.DataFrame]:
        """The audit of a pair of groups, and its tests."""
        unlabelled = compare_unlabelled(rows, self.scores, remarks)
        _check(rows, self.scores, remarks)
        controls = _controls(rows, self.scores, self.factors, remarks)
        auditor = Auditor(rows.group, Clustering.of(rows), controls, self.margin, self.equal_var)
        audited = {name: auditor(name, rows[name], remarks) for name in self.scores}
        estimates = _joint(rows, audited)
        if self.resampling.draws:
            estimates = _bootstrapped(rows, audited, estimates, self.resampling, remarks)
        tests = _tests(audited)
        result = Audit(
            nobs=len(rows),
            _title=self._title(rows),
            _facts={
                "Gap": str(rows.contrast),
                "Rows": rows.describe(),
                **self._adjustment(rows, controls),
                "Inference": self._method(rows, controls is not None),
            },
            diagnosed=remarks,
            _estimates=estimates,
            _contrast=rows.contrast,
            _findings=tuple(finding for score in audited.values() for finding in score.findings),
            _tests=tests,
            _groups=_by_group(rows, self.scores),
            _unlabelled=unlabelled,
        )
        return result, tests

    def _title(self, rows: Rows) -> str:
        assert rows.groups is not None
        return f"Audit of {', '.join(self.scores)} by {rows.groups.name}"

    def _adjustment(self, rows: Rows, controls: Controls | None = None) -> dict[str, str]:
        """The count of columns shows whether numbers were fitted as a slope or as categories."""
        parts = []
        if rows.covariates:
            names = list(rows.covariates.variables)
            if any(isinstance(part, Block) for part in rows.covariates.parts):
                names.append("unnamed covariates")
            parts.append(listing(names, 10))
            if controls is not None:
                columns = controls.covariates.shape[1] + controls.absorption.rank - 1
                parts[0] += f", in {columns:,} column(s)"
        if self.factors:
            parts.append(f"fixed effects of {listing(self.factors, 10)}")
        return {"Adjusted for": "; ".join(parts)} if parts else {}

    def _method(self, rows: Rows, adjusted: bool) -> str:
        if rows.clustered_by:
            parts = [rows.clustered_by]
        else:
            parts = ["pooled-variance t" if self.equal_var else "Welch's t"]
            if adjusted:
                parts.append(f"{'HC1' if self.factors else 'HC3'} when adjusted")
        if draws := self.resampling.draws:
            parts.append(f"{self.resampling.interval} intervals from {draws:,} bootstrap draws")
        return "; ".join(parts)


def _check(rows: Rows, scores: tuple[str, ...], remarks: Remarks) -> None:
    sides = {label: rows.take(rows.group == g) for g, label in enumerate(rows.contrast.labels)}
    for label, side in sides.items():
        size = len(side) if side.clusters is None else len(side.clusters.levels)
        if size < 2:
            unit = "row" if side.clusters is None else "cluster"
            raise IdentificationError(
                f"Group {label} has {size} {unit}(s); a variance needs at least two."
            )
    for name in scores:
        if not any(np.ptp(side[name]) for side in sides.values()):
            raise IdentificationError(
                f"The score {name!r} is constant within each group, so nothing can be tested."
            )
        cells = [
            Cell(label, side[name], clusters=side.cluster_codes) for label, side in sides.items()
        ]
        remarks.extend(thin_cells(cells, name))


def _controls(
    rows: Rows, scores: tuple[str, ...], factors: list[str], remarks: Remarks
) -> Controls | None:
    if not (rows.covariates or factors):
        return None
    roles = {"group": rows.group, **{f"score {name!r}": rows[name] for name in scores}}
    columns, large, found = usable_design(rows, roles, absorbing=not factors)
    remarks.extend(found)
    absorbed = {name: pd.Categorical(ids.units(rows.column(name))[0]) for name in factors}
    return Controls(columns, absorb(large), pd.DataFrame(absorbed) if absorbed else None)


def _joint(rows: Rows, audited: Audited) -> Estimates:
    """Each term keeps its own test's error; their correlations come from the influence values."""
    terms = {
        f"{kind}[{name}]" if len(audited) > 1 else kind: term
        for name, score in audited.items()
        for kind, term in score.terms.items()
    }
    gaps = [term.gap for term in terms.values()]
    influence = Influence.of_rows(np.array([term.influence for term in terms.values()]), rows.keys)
    scales = np.array([gap.error for gap in gaps]) / np.sqrt(np.diag(influence.covariance()))
    return Estimates.from_influence(
        list(terms),
        np.array([gap.value for gap in gaps]),
        influence.transform(np.diag(scales)),
        np.array([gap.df for gap in gaps], dtype=float),
    )


def _bootstrapped(
    rows: Rows, audited: Audited, estimates: Estimates, bootstrap: Bootstrap, remarks: Remarks
) -> Estimates:
    centred = np.column_stack([rows[name] - rows[name].mean() for name in audited])
    adjusted = [score.terms.get("adjusted_difference") for score in audited.values()]
    draws, failed = bootstrap.run(
        ResampledScores(centred, rows.group, [term for term in adjusted if term]),
        Resampler(len(rows), rows.cluster_codes, rows.group),
        cause="a score did not vary",
    )
    remarks.extend(failed)
    return estimates.with_draws(draws, bootstrap.interval, widen=Clustering.of(rows).jackknife)


def _tests(audited: Audited) -> pd.DataFrame:
    table = pd.DataFrame(
        {"score": name, "test": test, **values}
        for name, score in audited.items()
        for test, values in score.tests.items()
    )
    adjusted = table.groupby("test")["p_value"].transform(adjust_p_values, "holm")
    table.insert(table.columns.get_loc("p_value") + 1, "p_adjusted", adjusted)
    return table


def _by_group(rows: Rows, scores: tuple[str, ...]) -> pd.DataFrame:
    records = []
    for name in scores:
        for side in (1, 0):
            y = rows[name][rows.group == side]
            records.append((name, rows.contrast.labels[side], len(y), y.mean(), y.std(ddof=1)))
    return pd.DataFrame(records, columns=["score", "group", "n", "mean", "sd"])
