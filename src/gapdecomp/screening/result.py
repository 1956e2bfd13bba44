"""The result of ``screen``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Assumption
from gapdecomp.decomposition.wording import assumption
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import Against, with_adjusted
from gapdecomp.screening.power import detectable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DECOMPOSED = "decomposed"
TOO_THIN = "too thin"
CELLS = ("n_reference_without", "n_reference_with", "n_focal_without", "n_focal_with")
_TERMS = ("total", "baseline", "prevalence", "effect", "selection", "recall_gap")
_NUMBERS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Screened:
    """One class in one pair of groups. Unless it is decomposed, its terms have only errors."""

    sizes: Array  # by group and arm
    status: str
    terms: Estimates
    reasons: Diagnostics = ()  # why it is not decomposed, or else why to doubt it
    diagnosed: Diagnostics = ()
    assumption: Assumption | None = None

    def tidy(self, level: float) -> pd.DataFrame:
        about = {"term": self.terms.names, "status": self.status}
        if self.status != DECOMPOSED:
            return pd.DataFrame(about | dict.fromkeys(_NUMBERS, np.nan))
        return pd.DataFrame(about).join(self.terms.tidy(level=level)[_NUMBERS])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screen(Against[Screened]):
    """Counts, detectable gaps and decompositions by class. See ``screen``."""

    _power: float
    _adjust: str

    def _detectable(self, alpha: float) -> Array:
        """For each row of ``tidy()``; NaN if no gap that is possible could be found."""
        parts = self._parts.fitted.values()
        gaps = detectable([part.terms for part in parts], self._power, alpha)
        of_rates = [
            p.status != DECOMPOSED or bool(p.terms.guards) for p in parts for _ in p.terms.names
        ]
        return np.where((gaps > 0) & (gaps <= np.where(of_rates, 1, np.inf)), gaps, np.nan)

    @property
    def table(self) -> pd.DataFrame:
        """A row per class and group: cell sizes, status, reason, images needed, detectable gaps."""
        gaps = iter(self._detectable(_ALPHA))
        records = []
        for key, part in self._parts.fitted.items():
            needed = (one.values["needed"] for one in part.reasons if one.code == "too_thin")
            by_term = {term: next(gaps) for term in part.terms.names}
            about = (part.status, " ".join(map(str, part.reasons)), next(needed, None))
            records.append((*key, *part.sizes.flat, *about, *(by_term.get(t) for t in _TERMS)))
        kinds = {"images_needed": "Int64"} | {f"detectable_{term}": "float" for term in _TERMS}
        columns = ["class", "group", *CELLS, "status", "reason", *kinds]
        return pd.DataFrame(records, columns=columns).astype(kinds)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per ``class``, ``group`` and ``term``. Only a decomposed class has estimates.

        Beside the usual columns are ``status``, ``p_adjusted``, and the smallest gap that is
        ``detectable`` in one test. ``detectable_adjusted`` allows for all the tests that were made.
        Either is missing where not even a gap of 1 could be detected.
        """
        arguments.number(level, "level", 0, 1)
        table = self._parts.stack(lambda part: part.tidy(level))
        tests = max(1, sum(part.status != TOO_THIN for part in self._parts.fitted.values()))
        return with_adjusted(table, "term", self._adjust).assign(
            detectable=self._detectable(_ALPHA),
            detectable_adjusted=self._detectable(_ALPHA / tests),
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each class's recall gap, if it has one, over the range too small to detect."""
        ax = plots.axes(ax)
        gaps = self.tidy().query("term == 'recall_gap'")
        rows = self.table[["class", "group", "status"]].merge(gaps, how="left")
        rows = rows.sort_values(["estimate", "detectable"], ignore_index=True)
        thin = rows["status"] == TOO_THIN
        reach = rows["detectable"].clip(upper=1).fillna(1)
        for own, colour, text in (
            (reach[~thin], "0.88", f"too small to detect at {self._power:.0%} power"),
            (reach[thin], "#f6dcc8", "too thin to decompose"),
        ):
            if len(own):
                ax.barh(own.index, 2 * own, 0.8, -own, color=colour, label=text)
        names = rows["class"] + (", " + rows["group"].astype(str) if self.focal is None else "")
        clear = rows["p_adjusted"] < _ALPHA
        plots.forest(ax, rows, names, np.where(clear, plots.BLUE, "0.55"))
        ax.tick_params(axis="y", labelsize=9)
        ax.use_sticky_edges = False
        plots.legend(ax)
        title = "Recall gaps that these counts could miss"
        if rows["estimate"].notna().any():
            title = "Recall gaps, with 95% intervals"
        if clear.any():
            title += "; blue where the adjusted p is under 0.05"
        focal = "group" if self.focal is None else self.focal
        plots.label(ax, title, f"recall gap, {focal} \N{MINUS SIGN} {self.reference}")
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
        if len(found := self.tidy(level=level).query("status == @DECOMPOSED")):
            shown = ["class", "group", "term", "estimate", "conf_low", "conf_high", "p_adjusted"]
            blocks.append(Table("Decompositions", found[shown]))
        return [*blocks, Findings(list(self._reading(counts)))]

    def _reading(self, counts: pd.DataFrame) -> Iterator[str]:
        for name, status, reason in counts[["class", "status", "reason"]].to_numpy():
            if reason:
                yield f"{name}, {status}: {reason.rstrip('.')}."
        if counts["detectable_recall_gap"].isna().any():
            yield "Where detectable_recall_gap is blank, no recall gap could be detected."
        if (counts["status"] != DECOMPOSED).any():
            yield (
                "Where a class is not decomposed, detectable gaps come from its counts and the "
                "assumed accuracy alone."
            )
        if counts["detectable_selection"].notna().any():
            yield (
                "detectable_selection is a part of the gap over all images, not of the recall gap, "
                "so it is small for a rare class."
            )
        assumed = dict.fromkeys(part.assumption for part in self._parts.fitted.values())
        yield from (assumption(own, "the class") for own in assumed if own is not None)

    def _details(self, level: float) -> list[Table]:
        return [Table("Counts and detectable gaps", self.table)]
