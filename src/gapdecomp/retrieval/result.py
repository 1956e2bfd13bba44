"""The result of ``leaderboard``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.inference.intervals import critical_value
from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
            table[f"{name}_low"] = (table[name] - half[name]).clip(
                -1 if name == "rank_correlation" else 0
            )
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
        return plots.label(
            ax,
            f"{self._title}: lower and further right is better",
            "precision on labelled queries",
            "KL divergence from the groups' shares",
        )

    def _brief(self, level: float) -> list[Block]:
        table = self.tidy(level=level)
        for name in MEASURES:
            half = table[f"{name}_high"] - table[name]
            table[name] = [f"{m:.3f} ± {h:.3f}" for m, h in zip(table[name], half, strict=True)]
        return [Table("", table[["method", *MEASURES]]), Findings(self._sentences())]

    def _sentences(self) -> list[str]:
        sentences = [
            "A random retriever has almost no skew, so read skew only beside precision and "
            "rank_correlation (with base's scores, within groups).",
        ]
        if len(self.curve()):
            sentences.append(
                "calibrated infers each image's group and imposes a quota, so it can undercut "
                "random. Disclose both when you use it."
            )
        return sentences

    def _details(self, level: float) -> list[Table]:
        curve = self.curve(level=level)[["method", "strength", *MEASURES]]
        return [Table("Calibration by strength", curve)] if len(curve) else []
