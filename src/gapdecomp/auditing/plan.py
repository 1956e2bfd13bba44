"""Auditing the prepared rows of one pair of groups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp.auditing import comparisons
from gapdecomp.auditing.comparisons import Controls, Finding, Test
from gapdecomp.auditing.exclusion import compare_unlabelled, exclusion_notes
from gapdecomp.auditing.result import Audit, with_holm
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, unused_options
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.bootstrap import Bootstrap, Multiplier, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inputs import ids
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Rows


@dataclass(frozen=True)
class AuditedScore:
    findings: list[Finding]
    tests: dict[str, Test]
    terms: list[Estimates]
    diagnostics: Diagnostics = ()


@dataclass(frozen=True)
class AuditPlan:
    scores: tuple[str, ...]
    factors: list[str]
    margin: tuple[float, float]
    margin_in_sds: bool
    equal_var: bool
    bootstrap: Bootstrap

    def of_pair(self, rows: Rows) -> Audit:
        unlabelled = compare_unlabelled(rows, self.scores)
        found = distinct(rows.diagnostics, exclusion_notes(rows, unlabelled), self._check(rows))
        controls, dropped = self._controls(rows)
        audited = {name: self._score(rows, name, controls) for name in self.scores}
        estimates, failed = self._estimates(rows, audited)
        tests = pd.DataFrame(
            {"score": name, "test": test, **values}
            for name, score in audited.items()
            for test, values in score.tests.items()
        )
        return Audit(
            nobs=rows.size,
            _title=self.title(rows),
            _facts={
                "Gap": str(rows.contrast),
                "Rows": rows.describe(),
                **self.adjustment(rows, controls),
                "Inference": self.method(rows),
            },
            diagnosed=distinct(found, dropped, *(s.diagnostics for s in audited.values()), failed),
            _estimates=estimates,
            _contrast=rows.contrast,
            findings=tuple(finding for score in audited.values() for finding in score.findings),
            tests_by_score=with_holm(tests),
            _groups=_by_group(rows, self.scores),
            _unlabelled=unlabelled,
        )

    def _check(self, rows: Rows) -> Iterator[Diagnostic]:
        sides = {label: rows.take(rows.group == g) for g, label in enumerate(rows.contrast.labels)}
        for label, side in sides.items():
            size = side.size if side.clusters is None else min(side.size, len(side.clusters.levels))
            if size < 2:
                unit = "row" if side.clusters is None else "cluster"
                raise IdentificationError(
                    f"Group {label} has {size} {unit}(s); a variance needs at least two."
                )
        for name in self.scores:
            if not any(np.ptp(side[name]) for side in sides.values()):
                raise IdentificationError(
                    f"The score {name!r} is constant within each group, so nothing can be tested."
                )
        if all(is_binary(rows[name]) for name in self.scores):
            yield from unused_options({"equal_var": self.equal_var}, "a 0/1 score is a rate")
        elif rows.clusters is not None:
            yield from unused_options({"equal_var": self.equal_var}, "errors are clustered")

    def _controls(self, rows: Rows) -> tuple[Controls | None, Diagnostics]:
        if not (rows.covariates or self.factors):
            return None, ()
        roles = {"group": rows.group, **{f"score {name!r}": rows[name] for name in self.scores}}
        fixed = [ids.units(rows.column(name))[0] for name in self.factors]
        columns, absorption, found = usable_design(rows, roles, fixed=fixed)
        return Controls(columns, absorption, self._cov_type), found

    @property
    def _cov_type(self) -> str:
        """HC3 would double the variance under fixed effects of two rows each."""
        return "HC1" if self.factors else "HC3"

    def _score(self, rows: Rows, name: str, controls: Controls | None) -> AuditedScore:
        y = rows[name]
        sd = comparisons.pooled_sd(rows, y)
        unit = sd if self.margin_in_sds else 1
        bounds = (self.margin[0] * unit, self.margin[1] * unit)
        gap = comparisons.difference(rows, y, equal_var=self.equal_var)
        terms = [gap, comparisons.cohens_d(rows, y, gap)]
        raw = Finding(name, False, gap.without_rows(), sd, bounds, comparisons.explained(rows, y))
        tests = {"welch": raw.difference()}
        if rows.copies is None:
            tests["mann_whitney"] = comparisons.mann_whitney(rows, y)
        tests["tost"] = raw.equivalence()
        if controls is None:
            return AuditedScore([raw], tests, terms)
        gap, rsquared, support = controls.adjust(rows, y, gap)
        adjusted = Finding(name, True, gap.without_rows(), sd, bounds, rsquared)
        tests |= {"adjusted_t": adjusted.difference(), "adjusted_tost": adjusted.equivalence()}
        return AuditedScore([raw, adjusted], tests, [*terms, gap], support)

    def _estimates(
        self, rows: Rows, audited: dict[str, AuditedScore]
    ) -> tuple[Estimates, Diagnostics]:
        """Every term, with the correlations of their influence values or of their draws."""
        terms = {
            f"{term.names[0]}[{name}]" if len(audited) > 1 else term.names[0]: term
            for name, score in audited.items()
            for term in score.terms
        }
        by_term = [term.influence.values for term in terms.values() if term.influence]
        influence = Influence.of(np.vstack(by_term), rows.keys.joined)
        estimates = Estimates.from_influence(
            list(terms),
            np.concatenate([term.values for term in terms.values()]),
            influence,
            np.concatenate([term.dfs for term in terms.values()]),
        ).guarded({name: guard for name, term in terms.items() for guard in term.guards.values()})
        if not self.bootstrap.draws:
            return estimates, ()
        draws, failed = self.bootstrap.run(
            Multiplier(estimates.values, influence),
            Resampler(len(rows), rows.cluster_codes, rows.group),
            cause="a score is too large",
        )
        return estimates.with_draws(draws, self.bootstrap.interval, widen=True), failed

    def title(self, rows: Rows) -> str:
        assert rows.groups is not None
        return f"Audit of {', '.join(self.scores)} by {rows.groups.name}"

    def adjustment(self, rows: Rows, controls: Controls | None = None) -> dict[str, str]:
        """The count of columns shows whether numbers were fitted as a slope or as categories."""
        names = list(rows.covariates.variables)
        if any(isinstance(part, Block) for part in rows.covariates.parts):
            names.append("unnamed covariates")
        parts = [listing(names, 10)] if names else []
        if self.factors:
            parts.append(f"fixed effects of {listing(self.factors, 10)}")
        columns = "" if controls is None else f", in {controls.size - 1:,} column(s)"
        return {"Adjusted for": "; ".join(parts) + columns} if parts else {}

    def method(self, rows: Rows) -> str:
        rates = [is_binary(rows[name]) for name in self.scores]
        parts = ["gaps in rates, with allowance for few events"] if any(rates) else []
        if rows.clusters is not None:
            parts.append(rows.clustered_by or "influence functions")
        else:
            if not all(rates):
                parts.append("pooled-variance t" if self.equal_var else "Welch's t")
            if rows.covariates or self.factors:
                parts.append(f"{self._cov_type} when adjusted")
        if draws := self.bootstrap.draws:
            kind = self.bootstrap.interval
            parts.append(f"{kind} intervals from {draws:,} multiplier draws, widened to match")
        return "; ".join(parts)


def _by_group(rows: Rows, scores: tuple[str, ...]) -> pd.DataFrame:
    records = []
    for name in scores:
        each = zip(rows.contrast.labels, *comparisons.by_group(rows, rows[name]), strict=True)
        records += reversed([(name, *own) for own in each])
    return pd.DataFrame(records, columns=["score", "group", "n", "mean", "sd"])
