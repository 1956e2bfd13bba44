"""The result of ``decompose_groups``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.groups import wording
from gapdecomp.decomposition.groups.sensitivity import GroupSensitivities
from gapdecomp.decomposition.groups.terms import GroupTerm
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.wording import rests_on
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.results.groups import ByGroup, Parts, by_group

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = ["group", "term", "estimate", "std_error", "conf_low", "conf_high", "p_adjusted"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDecompositions(ByGroup[Decomposition]):
    """Each group's gap from the reference, decomposed. See ``decompose_groups``.

    ``result[group]`` is that group's ``Decomposition``, whose intervals are for it alone.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> result = gapdecomp.decompose_groups("correct ~ cooking | gender * kitchen", df)
    >>> result["male", 1].focal
    'male * kitchen=1'
    """

    _terms: dict[str, GroupTerm]

    @property
    def _names(self) -> Names:
        return next(iter(self._parts.fitted.values())).fit.names

    def tidy(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """Each group's total and components.

        Parameters
        ----------
        level : float
            The confidence level.
        simultaneous : bool
            Whether a term's intervals hold for all the groups together, or each for its own.

        Returns
        -------
        DataFrame
            ``group``, the usual columns, and ``p_adjusted``, which allows for the number of groups.
            ``p_value`` is for one group alone.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups("correct ~ cooking | gender * kitchen", df)
        >>> result.tidy().query("term == 'total'")["estimate"].round(2).tolist()
        [0.06, 0.03, -0.03]
        """
        table = by_group({g: part.tidy(level=level) for g, part in self._parts.fitted.items()})
        table["p_adjusted"] = table["p_value"]
        for name, term in self._terms.items():
            if len(self) > 1 or term.guarded[0].rates:
                own = table["term"] == name
                table.loc[own, "p_adjusted"] = term.p_adjusted
                if simultaneous:
                    table.loc[own, ["conf_low", "conf_high"]] = term.intervals(level)
        return table

    @property
    def tests(self) -> pd.DataFrame:
        """For each term, a test that it is zero in every group: ``statistic, df, p_value``."""
        records = [{"term": term, **own.test} for term, own in self._terms.items()]
        return pd.DataFrame(records)

    def cov_params(self, term: str = "total") -> pd.DataFrame:
        """One term's covariance between the groups, which share the reference's rows.

        Parameters
        ----------
        term : str
            ``"total"`` or a component.

        Returns
        -------
        DataFrame
            A row and a column for each group.

        Raises
        ------
        GapDecompError
            If there is no such term.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups("correct ~ cooking | gender * kitchen", df)
        >>> result.cov_params("effect").shape
        (3, 3)
        """
        arguments.choice(term, "term", list(self._terms))
        groups = pd.Index(list(self), name="group")
        return pd.DataFrame(self._terms[term].estimates.covariance.copy(), groups, groups)

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each group's rates, with the reference first. An interval is for one rate alone.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``Decomposition.rates``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups("correct ~ cooking | gender * kitchen", df)
        >>> result.rates()["group"].nunique()
        4
        """
        own = []
        shared = []
        for part in self._parts.fitted.values():
            table = part.rates(level=level)
            is_focal = table["group"] == part.fit.names.contrast.labels[1]
            own.append(table[is_focal].assign(group=[part.focal] * is_focal.sum()))
            if part.fit.names.pooled:  # that class differs from pair to pair
                table = table[table["class"] != part.fit.names.classes[-1]]
            shared.append(table[~is_focal[table.index]])
        reference = pd.concat(shared).drop_duplicates("class").assign(group=self.reference)
        return pd.concat([reference, *own], ignore_index=True)

    def sensitivity(
        self,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        benchmark: Any = None,
        n_jobs: int | None = None,
    ) -> GroupSensitivities:
        """How far a setting that was not measured could move each group's components.

        Parameters
        ----------
        cf_y, cf_d, rho, benchmark, n_jobs
            As in ``Decomposition.sensitivity``.

        Returns
        -------
        GroupSensitivities

        Raises
        ------
        GapDecompError
            If a share is outside [0, 1), the decompositions are conditional, or ``benchmark`` names
            no covariate or needs models that cannot be refitted.

        References
        ----------
        The omitted-variable bound of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups(
        ...     "correct ~ cooking | gender * kitchen", df, covariates="outdoors"
        ... )
        >>> len(result.sensitivity(cf_y=0.05, cf_d=0.05))
        3
        """
        fitted = {
            group: part.sensitivity(
                cf_y=cf_y, cf_d=cf_d, rho=rho, benchmark=benchmark, n_jobs=n_jobs
            )
            for group, part in self._parts.fitted.items()
        }
        own = self._parts
        parts = Parts(own.reference, fitted, own.reasons, own.sizes, own.crossing)
        remarks = Remarks()
        parts.pass_on(remarks)
        return GroupSensitivities(
            nobs=self.nobs,
            _title=f"Sensitivity of the {self._title[0].lower()}{self._title[1:]}",
            _facts={**self._facts, "Intervals": "one-sided, and for one group at a time"},
            diagnosed=tuple(remarks),
            _parts=parts,
        )

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the groups from the lowest total up, with simultaneous 95% intervals.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.
        kind : str
            ``"components"``, for all the terms, or the name of one term.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``kind`` is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> result = gapdecomp.decompose_groups("correct ~ cooking | gender * kitchen", df)
        >>> ax = result.plot(kind="total")
        """
        arguments.choice(kind, "With several groups, kind", ["components", *self._terms])
        ax = plots.axes(ax)
        table = self.tidy()
        order: list[Any] = list(table[table["term"] == "total"].sort_values("estimate")["group"])
        colour = ""
        if kind == "components":
            estimated = table.loc[table["std_error"] > 0, "term"]
            plots.grouped_forest(ax, table[table["term"].isin(estimated)], "group", order, "term")
            plots.zero_line(ax)
        else:
            own = table[table["term"] == kind].set_index("group").loc[order]
            clear = own["p_adjusted"] < 0.05
            plots.forest(ax, own, order, np.where(clear, plots.BLUE, "0.55"))
            if clear.any():
                colour = "; blue where they exclude zero"
        what = f"The components by {self._names.treatment}" if kind == "components" else kind
        return plots.label(
            ax,
            f"{what}, with simultaneous 95% intervals{colour}",
            f"gap in {self._names.outcome}: group \N{MINUS SIGN} {self.reference}",
        )

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        findings = wording.findings(table, self.tests, self._names, self.reference, level)
        findings += [
            f"For {group}: {text}"
            for group, part in self._parts.fitted.items()
            if (text := rests_on(part.fit))
        ]
        estimated = table["term"].isin(table.loc[table["std_error"] > 0, "term"])
        return [
            Table("", table.loc[estimated, _SHOWN]),
            Table("Joint tests that a term is zero in every group", self.tests),
            Findings([*findings, *self._left_out]),
        ]

    def _figures(self) -> list[Figure]:
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in ("total", "components")]

    def _details(self, level: float) -> list[Table]:
        tables = {
            "Joint tests that a term is zero in every group": self.tests,
            "Rates": self.rates(level=level),
            "Groups left out": self.skipped,
            "Each group's warnings": self._warnings_table,
        }
        return [Table(heading, frame) for heading, frame in tables.items() if len(frame)]
