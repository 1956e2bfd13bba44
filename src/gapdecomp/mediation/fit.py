"""A path model fitted to prepared rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import IdentificationError
from gapdecomp.inference.absorption import absorb
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.moments import by_name
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inputs.coding import is_binary, ordered_levels
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Rows, Variable
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import PROPORTION, Effects, Refitted, System

COV_TYPES = ("auto", "nonrobust", "HC0", "HC3")


@dataclass(frozen=True)
class Chain:
    """The variables: x, the mediators that it works through, and y."""

    x: str
    mediators: tuple[str, ...]
    y: str

    @property
    def title(self) -> str:
        return f"Mediation of {self.y} ~ {self.x} through {', '.join(self.mediators)}"

    @property
    def variables(self) -> list[Variable]:
        """What ``prepare`` must be asked for, x first."""
        roles = {**dict.fromkeys(self.mediators, "mediator"), self.y: "outcome"}
        others = [Variable(name, "number or pair", role) for name, role in roles.items()]
        return [Variable(self.x, "predictor", "predictor"), *others]

    def contrast(self, rows: Rows) -> Contrast | None:
        """The groups that were named, or else the levels of x that are coded 1 and 0, if any."""
        x = rows[self.x]
        if rows.direction is not None or not is_binary(x):
            return rows.direction
        codes, levels = ordered_levels(rows.column(self.x))
        return Contrast(self.x, levels[codes[x.argmax()]], levels[codes[x.argmin()]], True)


@dataclass(frozen=True, eq=False)
class PathFit:
    rows: Rows
    chain: Chain
    system: System
    cov_type: str

    @classmethod
    def of(cls, rows: Rows, chain: Chain, cov_type: str, remarks: Remarks) -> PathFit:
        system = checked_system(rows, chain, remarks, absorbing=True)
        binary = [name for name in (*chain.mediators, chain.y) if len(np.unique(rows[name])) == 2]
        if binary:
            remarks.note(
                f"Binary variables ({', '.join(binary)}) are fitted linearly, so that direct + "
                "indirect = total; effects on them are changes in probability."
            )
        if cov_type == "auto":
            cov_type = "HC0" if binary or rows.weights is not None else "nonrobust"
        return cls(rows, chain, system, cov_type)

    @property
    def _effects(self) -> Effects:
        return Effects(self.chain.mediators)

    def _paths(self, *, jackknife: bool = False) -> Estimates:
        values = self.system.paths(np.ones((1, len(self.rows))))[0]
        rows = self.system.influence(jackknife=jackknife)
        factor, df = self.system.clustering.correction(self.system.weights)
        if jackknife:
            df = float(len(self.rows) - self.system.size)
        return Estimates.of_rows(self._effects.paths, values, rows, self.rows.keys, (factor, df))

    def _terms(self, paths: Estimates) -> Estimates:
        terms = paths.derive(self._effects, jackknife=self.system.cluster_jackknife)
        units = self.rows[self.chain.y].std() / self.rows[self.chain.x].std()
        return without_empty_proportion(terms, units)

    def analytic(self) -> Estimates:
        """By the delta method, on the equations' joint covariance."""
        cov_type = self.cov_type if self.system.clusters is None else "clustered"
        paths = self._paths(jackknife=cov_type == "HC3")
        if cov_type == "nonrobust":
            paths = replace(paths, covariance=self.system.classical_covariance())
        return self._terms(paths)

    def bootstrapped(self, bootstrap: Bootstrap, remarks: Remarks) -> Estimates:
        refitted = Refitted(self.system, self._effects)
        names = list(refitted.terms(np.ones((1, len(self.rows)))))
        draws, failed = bootstrap.run(
            refitted,
            Resampler(len(self.rows), self.system.clusters),
            required=[name != PROPORTION for name in names],
            cause=f"{self.chain.x} or a mediator did not vary",
        )
        remarks.extend(failed)
        terms = self._terms(self._paths())
        widen = self.system.cluster_jackknife
        return with_draws(terms, by_name(names, draws), bootstrap.interval, remarks, widen=widen)

    def result(self, estimates: Estimates, facts: dict[str, str], remarks: Remarks) -> Mediation:
        chain = self.chain
        return Mediation(
            nobs=len(self.rows),
            _title=chain.title,
            _facts=facts,
            diagnosed=remarks,
            _estimates=estimates,
            _contrast=chain.contrast(self.rows),
            _system=self.system,
            _x=chain.x,
            _y=chain.y,
            _mediators=chain.mediators,
            _cov_type=self.cov_type,
        )


def without_empty_proportion(terms: Estimates, units: float) -> Estimates:
    """A total of zero has no proportion. ``units`` is the size of an ordinary effect."""
    if abs(terms["total"]) > 1e-12 * units:
        return terms
    return terms.select([name for name in terms.names if name != PROPORTION])


def with_draws(
    terms: Estimates,
    draws: dict[str, Array],
    interval: str,
    remarks: Remarks,
    *,
    widen: bool = False,
) -> Estimates:
    """A mediation's terms, with errors from each one's ``draws``."""
    matrix = np.column_stack([draws[name] for name in terms.names])
    drawn = terms.with_draws(matrix, interval, widen=widen)
    drawn, unstable = drawn.as_ratio(PROPORTION, draws["total"])
    remarks.extend(unstable)
    return drawn


def checked_system(rows: Rows, chain: Chain, remarks: Remarks, *, absorbing: bool) -> System:
    """The variables as a matrix, once each is known to vary apart from the others.

    With ``absorbing``, covariates of many levels are kept out of the matrix.
    """
    centred = {}
    for variable in chain.variables:
        values = rows[variable.name]
        described = f"{variable.role} {variable.name!r}"
        if np.ptp(values) == 0:
            raise IdentificationError(
                f"The {described} is constant, so it has no effect to estimate."
            )
        centred[described] = values - values.mean()
    covariates, factors, found = usable_design(rows, centred, absorbing=absorbing)
    remarks.extend(found)
    full = np.column_stack([covariates, *centred.values()])
    clustering = Clustering.of(rows)
    system = System(
        full, len(chain.mediators), rows.weights, clustering.codes, clustering.jackknife, factors
    )
    if len(rows) <= system.size + 1:
        raise IdentificationError(f"{len(rows)} rows are too few for {system.size} coefficients.")
    distinct = absorb(factors).independent(full)[-len(centred) :]
    if not distinct.all():
        raise IdentificationError(
            f"The {list(centred)[int(np.argmin(distinct))]} is an exact linear function of the "
            "other variables, so the paths cannot be estimated. Remove the redundant variable."
        )
    return system
