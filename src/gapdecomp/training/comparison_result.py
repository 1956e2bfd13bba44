"""The result of ``compare_training``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.decomposition.fit import Assumption
from gapdecomp.decomposition.wording import assumption
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.rates import ACCURACY, RECALL, Rate
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KEYS = ["model", "design"]


def compared_rates() -> list[Rate]:
    """The rates that do not move with the test set's mix of classes."""
    return [rate for rate in rates.RATES if rate.given_truth]


def terms_of(rate: Rate) -> tuple[str, str, str]:
    return f"{rate.name}_focal", f"{rate.name}_reference", f"{rate.name}_gap"


_FOCAL, _REFERENCE, _GAP = terms_of(RECALL)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result, Contrasted):
    """Accuracy, recall, false alarms and gaps by training design. See ``compare_training``."""

    _contrast: Contrast
    _class: str
    _assumption: Assumption | None
    _baseline: str
    _levels: dict[tuple[str, str], Estimates]  # by model and design
    _differences: dict[tuple[str, str], Estimates]
    _ids: Array
    _member: Array
    _predictions: Array  # by model, design, repeat and image

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``model`` and ``design``: the rates, their gaps, and the accuracy gap's components."""
        table = _stacked(self._levels, level)
        guards = next(iter(self._levels.values())).guards
        never_negative = [name for name, guard in guards.items() if guard.low == 0]
        table.loc[table["term"].isin(never_negative), ["statistic", "p_value"]] = np.nan
        return table

    def differences(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each design's paired difference from ``random``, in the terms of ``tidy()``.

        ``p_adjusted`` is Holm's, over all the models and designs, separately for each term.
        """
        if not self._differences:
            return self.tidy(level=level).head(0).assign(p_adjusted=np.nan)
        table = _stacked(self._differences, level)
        table["p_adjusted"] = table.groupby("term")["p_value"].transform(adjust_p_values, "holm")
        return table

    @property
    def predictions(self) -> pd.DataFrame:
        """Each classifier's ``prediction`` for each test image, and whether it is ``correct``."""
        models, designs = (list(dict.fromkeys(names)) for names in zip(*self._levels, strict=True))
        repeats = range(self._predictions.shape[2])
        index = pd.MultiIndex.from_product(
            [models, designs, repeats, self._ids], names=[*_KEYS, "repeat", "id"]
        )
        columns = {
            "prediction": self._predictions.ravel(),
            "correct": (self._predictions == self._member).ravel(),
        }
        return pd.DataFrame(columns, index, dtype=np.int8).reset_index()

    def overview(self, *, level: float = 0.95) -> pd.DataFrame:
        """By model and design: accuracy, both recalls, and their gap with its interval.

        ``narrowed`` flags a smaller gap, whose change has a ``p_adjusted`` under 1 - ``level``.
        ``levelled_down`` flags such a change if it came more from a clear fall in the
        better-served group's recall than from a rise in the other's.
        """
        changes = dict(iter(self.differences(level=level).set_index("term").groupby(_KEYS)))
        records = []
        for key, own in self._levels.items():
            record: dict[str, Any] = dict(zip(_KEYS, key, strict=True))
            record |= {term: own[term] for term in (ACCURACY.name, _FOCAL, _REFERENCE, _GAP)}
            (record["conf_low"],), (record["conf_high"],) = own.select([_GAP]).intervals(level)
            record["narrowed"], record["levelled_down"] = self._judge(key, changes.get(key), level)
            records.append(record)
        return pd.DataFrame(records)

    def _judge(
        self, key: tuple[str, str], change: pd.DataFrame | None, level: float
    ) -> tuple[bool, bool]:
        """Whether a design narrowed the recall gap, and whether it levelled down."""
        if change is None or not change["p_adjusted"][_GAP] < 1 - level:
            return False, False
        before, after = self._gap_before(key[0]), self._levels[key][_GAP]
        lost = change["conf_high"][_FOCAL if before > 0 else _REFERENCE] < 0
        gain = change["estimate"][_FOCAL] + change["estimate"][_REFERENCE]
        levelled = rates.levels_down(before, after, ahead_lost=lost, net_gain=gain)
        return abs(after) < abs(before), levelled

    def _gap_before(self, model: str) -> float:
        return self._levels[model, self._baseline][_GAP]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's recall gap with its 95% interval, and both groups' recall."""
        ax = plots.axes(ax)
        table = self.overview().rename(columns={_GAP: "estimate"})
        reference, focal = self._contrast.labels
        names = table["design"]
        if table["model"].nunique() > 1:
            names = names + ", " + table["model"]
        plots.forest(ax, table, names, np.where(table["levelled_down"], plots.RED, plots.BLUE))
        above: Any = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
        for line, row in table.iterrows():
            text = f"{focal} {row[_FOCAL]:.2f}, {reference} {row[_REFERENCE]:.2f}"
            if len(text) > 40:  # the axis names the groups, in this order
                text = f"{row[_FOCAL]:.2f} \N{MINUS SIGN} {row[_REFERENCE]:.2f}"
            if row["levelled_down"]:
                text += "; levelled down"
            ax.annotate(plots.plain(text), (row["estimate"], line), fontsize=8, **above)
        ax.margins(x=0.2)
        plots.heighten(ax, 0.45 * len(table))
        title = "Recall by training set, with 95% intervals for the gap"
        return plots.label(ax, title, f"recall gap: {self._contrast.gap}")

    def _brief(self, level: float) -> list[Block]:
        overview = self.overview(level=level)
        hidden = ["model"] if overview["model"].nunique() == 1 else []
        tables = [Table("", overview.drop(columns=["narrowed", "levelled_down", *hidden]))]
        if self._differences:
            changes = self.differences(level=level)
            gaps = [terms_of(rate)[-1] for rate in compared_rates()]
            shown = changes[changes["term"].isin([ACCURACY.name, *gaps])]
            shown = shown.drop(columns=["std_error", "statistic", "p_value", *hidden])
            tables.append(Table(f"Paired differences from {self._baseline}", shown))
        return [*tables, Findings(list(self._sentences(overview)))]

    def _sentences(self, overview: pd.DataFrame) -> Iterator[str]:
        for model, table in overview.groupby("model", sort=False):
            ahead = self._contrast.labels[int(self._gap_before(model) > 0)]
            for row in table.itertuples():
                if row.levelled_down:
                    yield (
                        f"With {model}, {row.design} {'narrows' if row.narrowed else 'overturns'} "
                        f"the recall gap, but mostly by levelling down: {ahead}'s recall fell."
                    )
                elif row.narrowed:
                    yield f"With {model}, {row.design} narrows the recall gap."
            if len(table) > 1 and not table["narrowed"].any():
                yield f"With {model}, no design narrows the recall gap by more than chance."
        yield "tidy() also splits each design's gap in accuracy into components, such as selection."
        if self._assumption is not None:
            yield assumption(self._assumption, self._class)

    def _details(self, level: float) -> list[Table]:
        return [
            Table("All measures", self.tidy(level=level)),
            Table("All paired differences", self.differences(level=level)),
        ]


def _stacked(estimates: dict[tuple[str, str], Estimates], level: float) -> pd.DataFrame:
    table = pd.concat({key: own.tidy(level=level) for key, own in estimates.items()}, names=_KEYS)
    table = table.reset_index(_KEYS).reset_index(drop=True)
    return table[["term", *table.columns.drop("term")]]
