"""The result of ``screen``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._remarks import Remarks
from gapdecomp.decomposition.score import FOCAL, REFERENCE, TREATED, UNTREATED
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.rates import within
from gapdecomp.screening.exact import Recalls

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CELLS = {
    (REFERENCE, UNTREATED): "n_reference_without",
    (REFERENCE, TREATED): "n_reference_with",
    (FOCAL, UNTREATED): "n_focal_without",
    (FOCAL, TREATED): "n_focal_with",
}
_TERMS = ("total", "baseline", "prevalence", "effect", "selection", "recall_gap")
_COLUMNS = [
    "term",
    "class",
    "group",
    "status",
    "estimate",
    "std_error",
    "statistic",
    "p_value",
    "conf_low",
    "conf_high",
]


@dataclass(frozen=True)
class Screened:
    """One class in one pair of groups."""

    about: dict[str, Any]
    status: str
    reason: str
    needed: int | None
    planned: dict[str, float]
    estimates: Estimates | None = None
    recalls: Recalls | None = None  # for a binary outcome
    remarks: Remarks | None = None

    def detectable(self, power: float, alpha: float = 0.05) -> dict[str, float]:
        """The smallest true value of each term that a two-sided test finds with this power.

        For a rate, a term is left out if no gap that is possible could be found.
        """
        errors = self.planned
        df = 1e12
        if self.estimates is not None:
            errors = dict(zip(self.estimates.names, self.estimates.errors, strict=True))
            df = min(df, float(self.estimates.df))
        multiple = special.stdtrit(df, 1 - alpha / 2) + special.stdtrit(df, power)
        gaps = {term: multiple * error for term, error in errors.items()}
        if self.recalls is not None:
            gaps["recall_gap"] = self.recalls.detectable(power, alpha)
        largest = 1 if self.estimates is None or self.recalls is not None else np.inf
        return {term: gap for term, gap in gaps.items() if 0 < gap <= largest}

    def tidy(self, level: float) -> pd.DataFrame:
        if self.estimates is None:
            return pd.DataFrame({"term": list(self.planned) or ["total"]})
        table = self.estimates.tidy(level=level)
        if self.recalls is None:
            return table
        gap = (table["term"] == "recall_gap").to_numpy()
        table.loc[gap, "p_value"] = self.recalls.p_value
        return within(table, gap, -1, 1)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screen(Result):
    """Counts, detectable gaps and decompositions by class. See ``screen``."""

    _findings: tuple[Screened, ...]
    _power: float
    _adjust: str
    _reference: Any = None

    @property
    def focal(self) -> Any:
        """The group that is compared with the reference; None if there are several."""
        others = {found.about["group"] for found in self._findings}
        return others.pop() if len(others) == 1 else None

    @property
    def reference(self) -> Any:
        """The group that each of the others is compared with."""
        return self._reference

    @property
    def table(self) -> pd.DataFrame:
        """A row per class and group: cell sizes, status, reason, images needed, detectable gaps."""
        records = []
        for f in self._findings:
            gaps = f.detectable(self._power)
            records.append(
                {**f.about, "status": f.status, "reason": f.reason, "images_needed": f.needed}
                | {f"detectable_{term}": gaps.get(term, np.nan) for term in _TERMS}
            )
        return pd.DataFrame(records).astype({"images_needed": "Int64"})

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per class, group and term. Only a decomposed class has estimates.

        For a binary outcome, the recall gap's p-value is from Fisher's test.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``class``, ``group`` and ``status``, the usual columns, ``p_adjusted``, and the smallest
            gap that is ``detectable`` in one test. ``detectable_adjusted`` allows for all that were
            made. Either is missing where not even a gap of 1 could be detected.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> classes = ["cooking", "kitchen"]
        >>> result = gapdecomp.screen(df, classes=classes, group="gender", outcomes="correct")
        >>> result.tidy().query("term == 'recall_gap'")["estimate"].round(2).tolist()
        [-0.23, -0.06]
        """
        arguments.number(level, "level", 0, 1)
        parts = []
        tests = max(1, sum(f.status != "too thin" for f in self._findings))
        for f in self._findings:
            rows = (
                f.tidy(level)
                .assign(
                    **{"class": f.about["class"], "group": f.about["group"], "status": f.status}
                )
                .reindex(columns=_COLUMNS)
            )
            for name, alpha in (("detectable", 0.05), ("detectable_adjusted", 0.05 / tests)):
                rows[name] = rows["term"].map(f.detectable(self._power, alpha)).astype(float)
            parts.append(rows)
        table = pd.concat(parts, ignore_index=True)
        table.insert(
            len(_COLUMNS),
            "p_adjusted",
            table.groupby("term")["p_value"].transform(adjust_p_values, self._adjust),
        )
        return table

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each class's recall gap, if it was estimated, over the range too small to detect.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure that is sized to fit the labels.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> classes = ["cooking", "kitchen"]
        >>> result = gapdecomp.screen(df, classes=classes, group="gender", outcomes="correct")
        >>> ax = result.plot()
        """
        ax = plots.axes(ax)
        table = self.tidy().query("term == 'recall_gap'")
        rows = self.table.merge(
            table[["class", "group", "estimate", "conf_low", "conf_high", "p_adjusted"]], how="left"
        )
        rows = rows.sort_values(["estimate", "detectable_recall_gap"], ignore_index=True)
        thin = rows["status"] == "too thin"
        reach = rows["detectable_recall_gap"].clip(upper=1).fillna(1)
        for chosen, colour, text in (
            (~thin, "0.88", f"too small to detect at {self._power:.0%} power"),
            (thin, "#f6dcc8", "too thin to decompose"),
        ):
            if chosen.any():
                ax.barh(
                    rows.index[chosen],
                    2 * reach[chosen],
                    0.8,
                    -reach[chosen],
                    color=colour,
                    label=text,
                )
        names = rows["class"] + (
            ", " + rows["group"].astype(str) if rows["group"].nunique() > 1 else ""
        )
        clear = rows["p_adjusted"] < 0.05
        plots.forest(ax, rows, names, np.where(clear, plots.BLUE, "0.55"))
        ax.tick_params(axis="y", labelsize=9)
        ax.use_sticky_edges = False
        plots.legend(ax)
        title = "Recall gaps that these counts could miss"
        if rows["estimate"].notna().any():
            title = "Recall gaps, with 95% intervals"
        if clear.any():
            title += "; blue where the adjusted p is under 0.05"
        gap = self._facts["Gap"].removesuffix(" (the largest)").split(" (inferred from")[0]
        plots.label(ax, title, f"recall gap, {gap}")
        if (~thin).any():  # a class that is too thin would stretch the axis to all of -1 to 1
            ends = rows[["conf_low", "conf_high"]].abs().max().fillna(0)
            widest = 1.3 * max(reach[~thin].max(), *ends)
            ax.set_xlim(*np.clip(ax.get_xlim(), -widest, widest))
        return ax

    def _brief(self, level: float) -> list[Block]:
        counts = self.table
        shown = ["class", "group", "n_focal_with", "n_reference_with", "status"]
        shown += ["detectable_recall_gap", "detectable_selection"]
        blocks: list[Block] = [Table("Classes", counts[shown])]
        found = self.tidy(level=level).query("status == 'decomposed'")
        if len(found):
            shown = ["class", "group", "term", "estimate", "conf_low", "conf_high", "p_adjusted"]
            blocks.append(Table("Decompositions", found[shown]))
        reasons = [
            f"{f.about['class']}, {f.status}: {f.reason.rstrip('.')}."
            for f in self._findings
            if f.reason
        ]
        if counts["detectable_recall_gap"].isna().any():
            reasons.append("Where detectable_recall_gap is blank, no recall gap could be detected.")
        if any(found.planned for found in self._findings):
            reasons.append(
                "Where a class is not decomposed, detectable gaps come from its counts and the "
                "assumed accuracy alone."
            )
        if counts["detectable_selection"].notna().any():
            reasons.append(
                "detectable_selection is a part of the gap over all images, not of the recall gap, "
                "so it is small for a rare class."
            )
        return [*blocks, Findings(reasons)]

    def _details(self, level: float) -> list[Table]:
        return [Table("Counts and detectable gaps", self.table)]
