"""The result of ``decompose_groups``, and its sensitivity."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition import wording
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sensitivity.result import Sensitivity
from gapdecomp.inference.simultaneous import Family
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.results.groups import ByGroup, group_warnings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = ["group", "term", "estimate", "std_error", "conf_low", "conf_high", "p_adjusted"]
_TESTS = "Joint tests that a term is zero in every group"
_NAMED = 4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDecompositions(ByGroup[Decomposition]):
    """Each group's gap from the reference, decomposed. See ``decompose_groups``.

    ``result[group]`` is that group's ``Decomposition``, whose intervals are for it alone.
    """

    _families: dict[str, Family]  # each term, in every group

    def tidy(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """Each ``group``'s terms. If ``simultaneous``, a term's intervals hold for all together.

        ``p_adjusted`` allows for the number of groups, and ``p_value`` is for one alone.
        """
        table = self._parts.stack(lambda part: part.tidy(level=level))
        for term, family in self._families.items():
            own = table["term"] == term
            table.loc[own, "p_adjusted"] = family.p_values
            if simultaneous:
                table.loc[own, ["conf_low", "conf_high"]] = np.transpose(family.intervals(level))
        return table

    @property
    def tests(self) -> pd.DataFrame:
        """For each term, a test that it is zero in every group: ``statistic, df, p_value``."""
        records = []
        for term, family in self._families.items():
            record: dict[str, Any] = {"term": term, "test": "Wald", **family.wald()}
            # Every group's prevalence is a multiple of the reference's effects, so Wald's
            # statistic cannot exceed theirs, however many groups it is tested on.
            if term == "prevalence" and record["df"] > 1:
                record |= {"test": "largest t", **family.largest_t()}
            records.append(record)
        return pd.DataFrame(records)

    def cov_params(self, term: str = "total") -> pd.DataFrame:
        """One term's covariance between the groups, which share the reference's rows."""
        arguments.choice(term, "term", list(self._families))
        groups = pd.Index(list(self), name="group")
        return pd.DataFrame(self._families[term].estimates.covariance.copy(), groups, groups)

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Decomposition.rates`` of every group, with the reference first."""
        own, shared = [], []
        for group, part in self._parts.fitted.items():
            table, names = part.rates(level=level), part.fit.names
            is_focal = table["group"] == names.contrast.labels[1]
            own.append(table[is_focal].assign(group=[group] * is_focal.sum()))
            pooled = table["class"].isin(names.classes[-1:] if names.pooled else [])
            shared.append(table[~is_focal & ~pooled])  # what is pooled differs from pair to pair
        reference = pd.concat(shared).drop_duplicates(["class", "rate"])
        return pd.concat([reference.assign(group=self.reference), *own], ignore_index=True)

    def sensitivity(
        self,
        *,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        benchmark: Any = None,
        n_jobs: int | None = None,
    ) -> GroupSensitivities:
        """Every group's ``Decomposition.sensitivity``, whose options these are."""
        options: dict[str, Any] = {"cf_y": cf_y, "cf_d": cf_d, "rho": rho, "benchmark": benchmark}
        parts = self._parts.map(lambda part: part.sensitivity(**options, n_jobs=n_jobs))
        return GroupSensitivities(
            nobs=self.nobs,
            _title=f"Sensitivity of the {self._title[0].lower()}{self._title[1:]}",
            _facts=self._facts | {"Intervals": "one-sided, and for one group at a time"},
            diagnosed=tuple(group_warnings(parts, self._crossing)),
            reference=self.reference,
            _groups=self._groups,
            _parts=parts,
            _sizes=self._sizes,
            _crossing=self._crossing,
        )

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the groups from the lowest total up, with simultaneous 95% intervals.

        ``kind`` is ``"components"``, for all the terms, or the name of one.
        """
        arguments.choice(kind, "With several groups, kind", ["components", *self._families])
        ax = plots.axes(ax)
        table, names = self.tidy(), self._parts.first.fit.names
        order = list(table[table["term"] == "total"].sort_values("estimate")["group"])
        title = "and simultaneous 95% intervals"
        if kind == "components":
            plots.grouped_forest(ax, _estimated(table), "group", order, "term")
            plots.zero_line(ax)
            title = f"Each group's components, with {names.treatment} as the class, {title}"
        else:
            own = table[table["term"] == kind].set_index("group").loc[order]
            clear = own["p_adjusted"] < 0.05
            plots.forest(ax, own, order, np.where(clear, plots.BLUE, "0.55"))
            title = f"{kind} {title}{'; blue where they exclude zero' if clear.any() else ''}"
        axis = f"gap in {names.outcome}: group \N{MINUS SIGN} {self.reference}"
        return plots.label(ax, title, axis)

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        sentences = Findings([*self._findings(table, level), *self._left_out])
        return [Table("", _estimated(table)[_SHOWN]), Table(_TESTS, self.tests), sentences]

    def _findings(self, table: pd.DataFrame, level: float) -> Iterator[str]:
        fit = self._parts.first.fit
        totals = table[table["term"] == "total"]
        row = totals.iloc[int(totals["estimate"].abs().argmax())]
        yield (
            f"Of the groups compared, {row['group']} lies furthest from {self.reference}: its mean "
            f"{fit.names.outcome} is {abs(row['estimate']):.3g} "
            f"{'higher' if row['estimate'] > 0 else 'lower'} (simultaneous {100 * level:g}% "
            f"interval {row['conf_low']:+.3g} to {row['conf_high']:+.3g})."
        ) + (len(self) > 1) * (
            " The most extreme of several gaps is exaggerated by chance, so quote it with that "
            "interval, and do not read a ranking from the estimates."
        )
        meanings = wording.meanings(fit.names)
        for term, p_value in self.tests[["term", "p_value"]].to_numpy():
            own = table[table["term"] == term]
            if (own["std_error"] > 0).any():
                yield f"{term} ({meanings[term]}): {_shown(own)} {_joint(p_value)}"
            else:
                yield f"{term} is zero in every group by construction, and is not tested."
        for group, part in self._parts.fitted.items():
            if doubt := wording.rests_on(part.fit):
                yield f"For {group}: {doubt}"
        if assumed := wording.assumed(fit):
            yield assumed
            if any(len(part.fit.names.classes) > 2 for part in self._parts.fitted.values()):
                yield wording.OUR_EXTENSION

    def _figures(self) -> list[Figure]:
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in ("total", "components")]

    def _details(self, level: float) -> list[Table]:
        own = [Table(_TESTS, self.tests), Table("Rates", self.rates(level=level))]
        return [*own, *super()._details(level)]


def _estimated(table: pd.DataFrame) -> pd.DataFrame:
    """Without the terms that are zero by construction."""
    return table[table["term"].isin(table.loc[table["std_error"] > 0, "term"])]


def _shown(own: pd.DataFrame) -> str:
    clear = own[(own["conf_low"] > 0) | (own["conf_high"] < 0)]
    if clear.empty:
        room = f"{own['conf_low'].min():+.3g} to {own['conf_high'].max():+.3g}"
        return f"no group's interval excludes zero; together they leave room for {room}."
    largest = clear.loc[clear["estimate"].abs().nlargest(_NAMED).index]
    listed = ", ".join(f"{row.group} ({row.estimate:+.3g})" for row in largest.itertuples())
    more = f" and {len(clear) - _NAMED} more" if len(clear) > _NAMED else ""
    return f"the interval excludes zero for {listed}{more}."


def _joint(p_value: float) -> str:
    if pd.isna(p_value):
        return "There are too few clusters for a joint test."
    return f"The joint test has p {'< 0.0001' if p_value < 1e-4 else f'= {p_value:.2g}'}."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupSensitivities(ByGroup[Sensitivity]):
    """``result[group]`` is that group's ``Sensitivity``. Limits are for one group at a time."""

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Sensitivity.tidy`` by ``group``."""
        return self._parts.stack(lambda part: part.tidy(level=level))

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw each group's bounds on one ``term``, within their 95% limits."""
        table = self.tidy()
        arguments.choice(term, "term", list(dict.fromkeys(table["term"])))
        table = table[table["term"] == term]
        ax = plots.axes(ax)
        plots.forest(ax, table, table["group"])
        bounds = (range(len(table)), table["lower"], table["upper"])
        ax.hlines(*bounds, colors=plots.BLUE, linewidth=6, alpha=0.4)
        title = f"Bounds on {term} (thick), and their 95% limits for one group at a time (thin)"
        return plots.label(ax, title, f"group \N{MINUS SIGN} {self.reference}")

    def _brief(self, level: float) -> list[Block]:
        fitted = self._parts.fitted
        statements = [f"{g}: {own.summary(level=level).sentences[0]}" for g, own in fitted.items()]
        tables = [Table("", self.tidy(level=level)), *self._details(level)]
        return [*tables, Findings([*statements, *self._left_out])]

    def _details(self, level: float) -> list[Table]:
        table = self._parts.stack(lambda part: part.benchmarks.rename(columns={"group": "of"}))
        return [Table("Benchmarks", table)] if len(table) else []
