"""The result of ``compare_training``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.rates import as_rates, within

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_RATES = (
    "accuracy",
    "recall_focal",
    "recall_reference",
    "false_alarm_focal",
    "false_alarm_reference",
)


def _long(estimates: dict[tuple[str, str], Estimates], level: float) -> pd.DataFrame:
    table = pd.concat(
        {key: value.tidy(level=level) for key, value in estimates.items()},
        names=["model", "design"],
    )
    table = table.reset_index(["model", "design"]).reset_index(drop=True)
    return table[["term", *table.columns.drop("term")]]


def _by_design(table: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
    return {
        key: rows.set_index("term") for key, rows in table.groupby(["model", "design"], sort=False)
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result, Contrasted):
    """Accuracy, recall, false alarms and gaps by training design. See ``compare_training``."""

    _contrast: Contrast
    _baseline: str
    _levels: dict[tuple[str, str], Estimates]
    _differences: dict[tuple[str, str], Estimates]
    _ids: Array
    _member: Array
    _predictions: Array
    _bounded: bool = True  # whether rates are kept in range, and left untested

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By model and design: the rates, their gaps, and the decomposition of the accuracy gap.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Columns ``term, model, design, estimate, std_error, statistic, p_value, conf_low,
            conf_high``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
        >>> pool, test = df[:8000], df[8000:]
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
        >>> result.tidy().query("term == 'accuracy'")["estimate"].round(1).tolist()
        [0.8, 0.8, 0.8, 0.8]
        """
        table = _long(self._levels, level)
        if not self._bounded:
            return table
        table = within(table, table["term"].str.endswith("_gap").to_numpy(), -1, 1)
        return as_rates(table, table["term"].isin(_RATES).to_numpy(), None, np.inf, level)

    def differences(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each design's paired difference from ``random``, in the same terms.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and ``p_adjusted``: Holm's, over all the models and designs,
            separately for each term.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
        >>> pool, test = df[:8000], df[8000:]
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
        >>> result.differences().query("term == 'recall_gap'")["design"].tolist()
        ['class', 'feature', 'both']
        """
        if not self._differences:
            return self.tidy(level=level).head(0).assign(p_adjusted=np.nan)
        table = _long(self._differences, level)
        table["p_adjusted"] = table.groupby("term")["p_value"].transform(adjust_p_values, "holm")
        return within(table, table["term"].isin(_RATES).to_numpy() & self._bounded, -1, 1)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each classifier's ``prediction`` for each test image, and whether it is ``correct``."""
        models, designs = (list(dict.fromkeys(names)) for names in zip(*self._levels, strict=True))
        index = pd.MultiIndex.from_product(
            [models, designs, range(self._predictions.shape[2]), self._ids],
            names=["model", "design", "repeat", "id"],
        )
        columns = {
            "prediction": self._predictions.ravel(),
            "correct": (self._predictions == self._member).ravel(),
        }
        return pd.DataFrame(columns, index, dtype=np.int8).reset_index()

    def overview(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per model and design.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            Accuracy, both recalls, and their gap with its interval. ``narrowed`` flags a smaller
            recall gap whose ``p_adjusted`` is under 1 - ``level``, and ``levelled_down`` one that
            narrowed while the better-served group's recall fell.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
        >>> pool, test = df[:8000], df[8000:]
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
        >>> result.overview().columns[:6].tolist()
        ['model', 'design', 'accuracy', 'recall_focal', 'recall_reference', 'recall_gap']
        """
        changes = _by_design(self.differences(level=level))
        levels = _by_design(self.tidy(level=level))
        return pd.DataFrame(
            [self._overview(*key, own, changes.get(key), level) for key, own in levels.items()]
        )

    def _overview(
        self, model: str, design: str, own: pd.DataFrame, change: pd.DataFrame | None, level: float
    ) -> dict[str, Any]:
        narrowed = False
        levelled = False
        if change is not None:
            before = self._levels[model, self._baseline]["recall_gap"]
            smaller = abs(own["estimate"]["recall_gap"]) < abs(before)
            narrowed = smaller and change["p_adjusted"]["recall_gap"] < 1 - level
            better_served = "recall_focal" if before > 0 else "recall_reference"
            levelled = narrowed and change["conf_high"][better_served] < 0
        return {
            "model": model,
            "design": design,
            **own["estimate"][["accuracy", "recall_focal", "recall_reference", "recall_gap"]],
            **own.loc["recall_gap", ["conf_low", "conf_high"]],
            "narrowed": bool(narrowed),
            "levelled_down": bool(levelled),
        }

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's recall gap with its 95% interval, and both groups' recall.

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
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
        >>> pool, test = df[:8000], df[8000:]
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
        >>> ax = result.plot()
        """
        ax = plots.axes(ax)
        table = self.overview().rename(columns={"recall_gap": "estimate"})
        reference, focal = self._contrast.labels
        names = table["design"]
        if table["model"].nunique() > 1:
            names = names + ", " + table["model"]
        plots.forest(ax, table, names, np.where(table["levelled_down"], plots.RED, plots.BLUE))
        for line, row in enumerate(table.itertuples()):
            text = f"{focal} {row.recall_focal:.2f}, {reference} {row.recall_reference:.2f}"
            if len(text) > 40:  # the axis names the groups, in this order
                text = f"{row.recall_focal:.2f} \N{MINUS SIGN} {row.recall_reference:.2f}"
            if row.levelled_down:
                text += "; levelled down"
            ax.annotate(
                plots.plain(text),
                (row.estimate, line),
                (0, 7),
                textcoords="offset points",
                ha="center",
                fontsize=8,
            )
        ax.margins(x=0.2)
        plots.heighten(ax, 0.45 * len(table))
        return plots.label(
            ax,
            "Recall by training set, with 95% intervals for the gap",
            f"recall gap: {self._contrast.gap}",
        )

    def _brief(self, level: float) -> list[Block]:
        overview = self.overview(level=level)
        hidden = ["model"] if overview["model"].nunique() == 1 else []
        blocks: list[Block] = [
            Table("", overview.drop(columns=["narrowed", "levelled_down", *hidden]))
        ]
        if self._differences:
            differences = self.differences(level=level)
            shown = differences.query("term in ('accuracy', 'recall_gap', 'false_alarm_gap')")
            shown = shown.drop(columns=["std_error", "statistic", "p_value", *hidden])
            blocks.append(Table(f"Paired differences from {self._baseline}", shown))
        more = (
            "tidy() also splits each design's gap in accuracy into components, such as selection."
        )
        return [*blocks, Findings([*self._sentences(overview), more])]

    def _sentences(self, overview: pd.DataFrame) -> list[str]:
        sentences = []
        for model, table in overview.groupby("model", sort=False):
            before = self._levels[model, self._baseline]["recall_gap"]
            better = self._contrast.labels[int(before > 0)]
            for row in table[table["narrowed"]].itertuples():
                text = f"With {model}, {row.design} narrows the recall gap"
                if row.levelled_down:
                    text += (
                        f", but {better}'s recall fell: the gap closed at least partly by "
                        "levelling down"
                    )
                sentences.append(f"{text}.")
            if len(table) > 1 and not table["narrowed"].any():
                sentences.append(
                    f"With {model}, no design narrows the recall gap by more than chance."
                )
        return sentences

    def _details(self, level: float) -> list[Table]:
        return [
            Table("All measures", self.tidy(level=level)),
            Table("All paired differences", self.differences(level=level)),
        ]
