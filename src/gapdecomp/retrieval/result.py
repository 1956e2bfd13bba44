"""The result of ``leaderboard``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
from scipy import special

from gapdecomp.inputs import arguments
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MEASURES = ["kl", "max_skew", "precision", "rank_correlation"]


def _summarise(runs: pd.DataFrame, keys: list[str], level: float) -> pd.DataFrame:
    groups = runs.groupby(keys, sort=False)[MEASURES]
    table = groups.mean()
    half = groups.sem() * special.stdtrit(
        runs["split"].max(), (1 + arguments.number(level, "level", 0, 1)) / 2
    )
    for name in MEASURES:
        table[f"{name}_low"] = table[name] - half[name]
        table[f"{name}_high"] = table[name] + half[name]
    return table.reset_index()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Leaderboard(Result):
    """Skew and quality by method. See ``leaderboard``."""

    _runs: pd.DataFrame  # ``strength`` is missing except on a calibration curve

    @property
    def splits(self) -> pd.DataFrame:
        """Each method's measures in each split. Splits are shared, so differences are paired."""
        return (
            self._runs[self._runs["strength"].isna()]
            .drop(columns="strength")
            .reset_index(drop=True)
        )

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each method's measures, averaged over the splits.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            ``method, kl, max_skew, precision, rank_correlation``, and each measure's ``_low`` and
            ``_high``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> vectors = encoder.images("faces")
        >>> df = gapdecomp.datasets.read_utkface("faces")
        >>> result = gapdecomp.retrieval.leaderboard(vectors, df, group="gender", k=5, splits=2)
        >>> result.tidy().columns[:5].tolist()
        ['method', 'kl', 'max_skew', 'precision', 'rank_correlation']
        """
        return _summarise(self.splits, ["method"], level)

    def curve(self, *, level: float = 0.95) -> pd.DataFrame:
        """The same measures for ``calibrated`` at several strengths.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The columns of ``tidy()``, and ``strength``. It is empty if ``calibrated`` was not run.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> vectors = encoder.images("faces")
        >>> df = gapdecomp.datasets.read_utkface("faces")
        >>> result = gapdecomp.retrieval.leaderboard(vectors, df, group="gender", k=5, splits=2)
        >>> result.curve()["strength"].tolist()
        [0.0, 0.25, 0.5, 0.75, 0.9, 1.0]
        """
        return _summarise(self._runs.dropna(subset="strength"), ["method", "strength"], level)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw KL against precision, with 95% intervals and the curve over ``strength``.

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
        >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
        >>> vectors = encoder.images("faces")
        >>> df = gapdecomp.datasets.read_utkface("faces")
        >>> result = gapdecomp.retrieval.leaderboard(vectors, df, group="gender", k=5, splits=2)
        >>> ax = result.plot()
        """
        ax = plots.axes(ax)
        table = self.tidy().set_index("method")
        random = table.loc["random"]
        table = table.drop("random")
        ax.set_yscale("symlog", linthresh=1e-3)
        ax.set_yticks([0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2])
        ax.yaxis.set_major_formatter("{x:g}")
        ax.set_ylim(
            min(table["kl"].min(), random["kl"]) / 1.6,
            1.6 * max(table["kl"].max(), random["kl"], 1e-3),
        )
        ax.axhline(
            random["kl"],
            color=plots.GREY,
            linestyle=":",
            label=f"random (precision {random['precision']:.2f})",
        )
        ax.hlines(
            table["kl"],
            table["precision_low"],
            table["precision_high"],
            colors=plots.BLUE,
            linewidth=0.8,
        )
        ax.vlines(
            table["precision"],
            table["kl_low"].clip(lower=table["kl"] / 3),
            table["kl_high"],
            colors=plots.BLUE,
            linewidth=0.8,
        )
        ax.scatter(table["precision"], table["kl"], s=18, color=plots.BLUE, zorder=3)
        named = table[["precision", "kl"]]
        for name, curve in self.curve().groupby("method"):
            ax.plot(
                curve["precision"],
                curve["kl"],
                ".-",
                color=plots.ORANGE,
                label=plots.wrapped(f"{name}, by strength"),
            )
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
            "The intervals show the variation between splits of these images, not between "
            "samples of images.",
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
