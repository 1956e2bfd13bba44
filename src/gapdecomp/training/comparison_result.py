"""What each training set does to the gap in recall, and the result of ``compare_training``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.decomposition.fit import Assumption
from gapdecomp.decomposition.wording import assumption
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rates import ACCURACY, FALSE_ALARM, RECALL, levels_down
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import with_adjusted
from gapdecomp.training.retraining import compared_rates, terms_of

RECALLS = _FOCAL, _REFERENCE, RECALL_GAP = terms_of(RECALL)
INTERVAL = ["conf_low", "conf_high"]
ByKey = Mapping[Any, Estimates]
_KEYS = ["model", "design"]
_NO_TERMS = Estimates((), np.zeros(0), np.zeros((0, 0)))


def stacked(estimates: ByKey, keys: list[str], level: float) -> pd.DataFrame:
    """Each ``tidy()`` behind its keys, with Holm's ``p_adjusted``, separately for each term."""
    parts = estimates or {("",) * len(keys): _NO_TERMS}
    table = pd.concat({key: own.tidy(level=level) for key, own in parts.items()}, names=keys)
    return with_adjusted(table.reset_index(keys).reset_index(drop=True), "term")


def recall_gaps(
    levels: ByKey, changes: ByKey, keys: list[str], level: float, least: float = 0.0
) -> pd.DataFrame:
    """By set: the recall gap, its change, the rates, and whether it narrowed by over ``least``."""
    gaps, moves = (
        stacked({key: own.select([RECALL_GAP]) for key, own in of.items()}, keys, level)
        for of in (levels, changes)
    )
    names = {"estimate": "change", "conf_low": "change_low", "conf_high": "change_high"}
    table = gaps[[*keys, "estimate", *INTERVAL]].rename(columns={"estimate": RECALL_GAP})
    table = table.merge(moves[[*keys, *names, "p_adjusted"]].rename(columns=names), "left", keys)
    for term in (_FOCAL, _REFERENCE, *terms_of(FALSE_ALARM)[:2], ACCURACY.name):
        table[term] = [own[term] for own in levels.values()]
    clear, before = table["p_adjusted"] < 1 - level, table[RECALL_GAP] - table["change"]
    down = (
        shown and _levels_down(gap, changes[key], level)
        for key, shown, gap in zip(levels, clear, before, strict=True)
    )
    narrowed = clear & (table[RECALL_GAP].abs() < (1 - least) * before.abs())
    return table.assign(narrowed=narrowed, levelled_down=np.fromiter(down, bool))


def _levels_down(before: float, changes: Estimates, level: float) -> bool:
    """An even trade is the usual outcome, so the sum of the two recalls must clearly fall."""
    own = changes.select(RECALLS)
    # The variances of a sum and a difference add up to twice those of their parts.
    error = np.sqrt(max(own.errors**2 @ [2, 2, -1], 0))
    most = own[_FOCAL] + own[_REFERENCE] + critical_value(own.dfs.min(), (1 - level) / 2) * error
    lost = own.intervals(level)[1][0 if before > 0 else 1] < 0
    return levels_down(before, before + own[RECALL_GAP], ahead_lost=lost, net_gain=float(most))


def points(estimate: float, low: float, high: float) -> str:
    form = "+z.0f" if high - low > 0.05 else "+z.1f"
    return f"{100 * estimate:{form}} ({100 * low:{form}} to {100 * high:{form}})"


def in_words(row: Any, contrast: Contrast) -> str:
    """A row of ``recall_gaps``."""
    return (
        f"recall is {row.recall_focal:.0%} for {contrast.labels[1]} and {row.recall_reference:.0%} "
        f"for {contrast.labels[0]}, a gap of {points(row.recall_gap, row.conf_low, row.conf_high)} "
        "points" + ", mostly by levelling down: the higher recall fell" * row.levelled_down
    )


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
        table = _term_first(stacked(self._levels, _KEYS, level)).drop(columns="p_adjusted")
        guards = next(iter(self._levels.values())).guards
        never_negative = [name for name, guard in guards.items() if guard.low == 0]
        table.loc[table["term"].isin(never_negative), ["statistic", "p_value"]] = np.nan
        return table

    def differences(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each design's paired difference from ``random``, in the terms of ``tidy()``.

        ``p_adjusted`` is Holm's, over all the models and designs, separately for each term.
        """
        return _term_first(stacked(self._differences, _KEYS, level))

    @property
    def predictions(self) -> pd.DataFrame:
        """Each classifier's ``prediction`` for each test image, and whether it is ``correct``."""
        models, designs = (list(dict.fromkeys(names)) for names in zip(*self._levels, strict=True))
        said, names = self._predictions, [*_KEYS, "repeat", "id"]
        axes = [models, designs, range(said.shape[2]), self._ids]
        columns = {"prediction": said.ravel(), "correct": (said == self._member).ravel()}
        index = pd.MultiIndex.from_product(axes, names=names)
        return pd.DataFrame(columns, index, dtype=np.int8).reset_index()

    def overview(self, *, level: float = 0.95) -> pd.DataFrame:
        """By model and design: accuracy, both recalls, and their gap with its interval.

        Where the gap's change has a ``p_adjusted`` under 1 - ``level``, ``narrowed`` flags a
        smaller gap, and ``levelled_down`` a clear fall in the higher recall and in the two's sum.
        """
        table = recall_gaps(self._levels, self._differences, _KEYS, level)
        return table[[*_KEYS, ACCURACY.name, *RECALLS, *INTERVAL, "narrowed", "levelled_down"]]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's recall gap with its 95% interval, and both groups' recall."""
        ax = plots.axes(ax)
        table = self.overview().rename(columns={RECALL_GAP: "estimate"})
        reference, focal = self._contrast.labels
        names = table["design"] + (", " + table["model"] if table["model"].nunique() > 1 else "")
        plots.forest(ax, table, names, np.where(table["levelled_down"], plots.RED, plots.BLUE))
        above: Any = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
        for line, row in table.iterrows():
            text = f"{focal} {row[_FOCAL]:.2f}, {reference} {row[_REFERENCE]:.2f}"
            if len(text) > 40:  # the axis names the groups, in this order
                text = f"{row[_FOCAL]:.2f} \N{MINUS SIGN} {row[_REFERENCE]:.2f}"
            text += "; levelled down" * row["levelled_down"]
            ax.annotate(plots.plain(text), (row["estimate"], line), fontsize=8, **above)
        ax.margins(x=0.2)
        plots.heighten(ax, 0.45 * len(table))
        title = "Recall by training set, with 95% intervals for the gap"
        return plots.label(ax, title, f"recall gap: {self._contrast.gap}")

    def _answer(self, level: float) -> list[str]:
        said = []
        for model, table in self.overview(level=level).groupby("model", sort=False):
            first = next(table[table["design"] == self._baseline].itertuples())
            result = in_words(first, self._contrast)
            said.append(f"With the vectors of {model} and the set {first.design!r}, {result}.")
            for row in table[table["narrowed"] | table["levelled_down"]].itertuples():
                verb = "narrows" if row.narrowed else "overturns"
                said.append(f"The set {row.design!r} {verb} it: {in_words(row, self._contrast)}.")
            if len(table) > 1 and not table["narrowed"].any():
                said.append("No design narrows the recall gap by more than chance.")
        return said

    def _brief(self, level: float) -> list[Block]:
        overview, changes = self.overview(level=level), self.differences(level=level)
        hidden = ["model"] if overview["model"].nunique() == 1 else []
        gaps = [terms_of(rate)[-1] for rate in compared_rates()]
        changes = changes[changes["term"].isin([ACCURACY.name, *gaps])]
        changes = changes.drop(columns=["std_error", "statistic", "p_value", *hidden])
        said = ["tidy() also splits each design's gap in accuracy into components."]
        said += [assumption(self._assumption, self._class)] if self._assumption else []
        tables = [Table("", overview.drop(columns=["narrowed", "levelled_down", *hidden]))]
        if len(changes):
            tables.append(Table(f"Paired differences from {self._baseline}", changes))
        return [*tables, Findings(said)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        views = {"All measures": self.tidy, "All paired differences": self.differences}
        return {heading: view(level=level) for heading, view in views.items()}


def _term_first(table: pd.DataFrame) -> pd.DataFrame:
    return table[["term", *table.columns.drop("term")]]
