"""The result of ``leaderboard``."""

from dataclasses import dataclass

import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Findings, Table

MEASURES = ["kl", "max_skew", "precision", "rank_correlation"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Leaderboard(Result):
    """Skew and quality by method. See ``leaderboard``."""

    _runs: pd.DataFrame  # ``strength`` is missing except on a calibration curve
    # The variance between samples of images, over that between splits: the target's size, over the
    # number of other images that it might have held.
    _sampling: float

    @property
    def splits(self) -> pd.DataFrame:
        """Each method's measures in each split. Splits are shared, so differences are paired."""
        own = self._runs[self._runs["strength"].isna()]
        return own.drop(columns="strength").reset_index(drop=True)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Means over the splits: ``method, kl, max_skew, precision, rank_correlation``.

        Each measure also has a ``_low`` and a ``_high``.
        """
        return self._summarise(self.splits, ["method"], level)

    def curve(self, *, level: float = 0.95) -> pd.DataFrame:
        """The same for ``calibrated`` at each ``strength``. It is empty if that was not run."""
        return self._summarise(self._runs.dropna(subset="strength"), ["method", "strength"], level)

    def _summarise(self, runs: pd.DataFrame, keys: list[str], level: float) -> pd.DataFrame:
        groups = runs.groupby(keys, sort=False)[MEASURES]
        table, splits = groups.mean(), self._runs["split"].max() + 1
        critical = critical_value(splits - 1, (1 - arguments.number(level, "level", 0, 1)) / 2)
        half = groups.std() * float(critical * (self._sampling + 1 / splits) ** 0.5)
        for name in MEASURES:
            least = -1 if name == "rank_correlation" else 0
            table[f"{name}_low"] = (table[name] - half[name]).clip(least)
            table[f"{name}_high"] = table[name] + half[name]
        return table.reset_index()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw KL against precision, with 95% intervals and the curve over ``strength``."""
        ax = plots.axes(ax)
        table = self.tidy().set_index("method")
        ax.set_yscale("symlog", linthresh=1e-3)
        ax.set_yticks([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2])
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(table["kl"].min() / 1.6, 1.6 * max(table["kl"].max(), 1e-3))
        random, table = table.loc["random"], table.drop("random")
        label = f"random (precision {random['precision']:.2f})"
        ax.axhline(random["kl"], color=plots.GREY, linestyle=":", label=label)
        x, y = table["precision"], table["kl"]
        ax.hlines(y, table["precision_low"], table["precision_high"], plots.BLUE, linewidth=0.8)
        ax.vlines(x, table["kl_low"].clip(y / 3), table["kl_high"], plots.BLUE, linewidth=0.8)
        ax.scatter(x, y, s=18, color=plots.BLUE, zorder=3)
        named = table[["precision", "kl"]]
        for name, curve in self.curve().groupby("method"):
            label = plots.wrapped(f"{name}, by strength")
            ax.plot(curve["precision"], curve["kl"], ".-", color=plots.ORANGE, label=label)
            marked = curve[curve["strength"].isin([0, 0.5, 0.75])]
            named = pd.concat([named, marked.set_index(marked["strength"].map("{:g}".format))])
        plots.name_points(ax, named["precision"], named["kl"], named.index, far=True)
        ax.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
        axes = "precision on labelled queries", "KL divergence from the groups' shares"
        return plots.label(ax, f"{self._title}: lower and further right is better", *axes)

    def _answer(self, level: float) -> list[str]:
        table = self.tidy(level=level).set_index("method")
        said = "a skew (KL) of {0.kl:.3f}, at a precision of {0.precision:.2f}".format
        base, random = said(table.loc["base"]), said(table.loc["random"])
        answer = [f"The model as it is has {base}. Retrieving at random has {random}."]
        quotas = list(self.curve()["method"].unique())
        if len(others := table.drop(["base", "random", *quotas])):
            best = table.loc[others["kl"].idxmin()]
            answer.append(f"The least skewed method with no quota, {best.name}, has {said(best)}.")
        caveat = "It infers each image's group and imposes a quota: disclose both when you use it."
        return answer + [f"{name} has {said(table.loc[name])}. {caveat}" for name in quotas]

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        for name in MEASURES:
            half = table[f"{name}_high"] - table[name]
            table[name] = [f"{m:.3f} ± {h:.3f}" for m, h in zip(table[name], half, strict=True)]
        reading = (
            "kl and max_skew are zero where each group has its share of the retrieved images. "
            "Ignoring the query achieves that too, so read them beside precision and "
            "rank_correlation (with base's scores, within groups)."
        )
        return [Table("", table[["method", *MEASURES]]), Findings([reading])]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        curve = self.curve(level=level)[["method", "strength", *MEASURES]]
        return {"Calibration by strength": curve}
