"""Four training sets of one size from one pool."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, Remarks
from gapdecomp.inference.seeds import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, complete_rows, is_missing
from gapdecomp.inputs.groups import Contrast, two_groups
from gapdecomp.results import plots
from gapdecomp.results.base import Result, grouped_rows_fact
from gapdecomp.training.features import Features
from gapdecomp.training.plans import DESIGNS, Plan, Planner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHAPE = "class | group"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingSets(Result):
    """The four designs. ``sets[name]`` gives one's rows of the pool. See ``training_sets``."""

    _pool: pd.DataFrame
    _class: str
    _contrast: Contrast
    _columns: tuple[str, ...]
    _planner: Planner
    _plans: dict[str, Plan]
    _seed: np.random.SeedSequence

    def _positions(self, design: str, seed: np.random.SeedSequence) -> Array:
        return self._plans[arguments.choice(design, "The design", list(DESIGNS))].draw(
            stream(seed, list(DESIGNS).index(design))
        )

    def draw(self, design: str, rng: Seed) -> pd.DataFrame:
        """A fresh sample of one design."""
        return self._pool.iloc[self._positions(design, root_seed(rng))].copy()

    def __getitem__(self, design: str) -> pd.DataFrame:
        return self.draw(design, self._seed)

    def __iter__(self) -> Iterator[str]:
        return iter(DESIGNS)

    def __len__(self) -> int:
        return len(DESIGNS)

    def keys(self) -> list[str]:
        return list(DESIGNS)

    def values(self) -> list[pd.DataFrame]:
        return [self[design] for design in self]

    def items(self) -> list[tuple[str, pd.DataFrame]]:
        return [(design, self[design]) for design in self]

    @property
    def weights(self) -> pd.DataFrame:
        """Each design as weights on the pool's rows, with a mean of one."""
        return pd.DataFrame(
            {design: plan.weights() for design, plan in self._plans.items()}, self._pool.index
        )

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The balance reached: each group's mean, and their difference in the pool's SDs."""
        cells, features, records = self._planner.cells, self._planner.features, []
        for design in self:
            chosen = self._positions(design, self._seed)
            taken = {cell: np.intersect1d(rows, chosen) for cell, rows in cells.items()}
            shares = [
                len(taken[g, 1]) / max(1, len(taken[g, 0]) + len(taken[g, 1])) for g in (1, 0)
            ]
            overall = (len(cells[0, 1]) + len(cells[1, 1])) / len(self._pool)
            records.append((design, self._class, "all", *shares, np.sqrt(overall * (1 - overall))))
            for d in (1, 0):
                spread = features.values[np.r_[cells[0, d], cells[1, d]]].std(axis=0)
                if len(taken[0, d]) and len(taken[1, d]):
                    means = [features.values[taken[g, d]].mean(axis=0) for g in (1, 0)]
                    rows = zip(features.names, *means, spread, strict=True)
                    records += [
                        (design, name, f"{self._class}={d}", *rest)
                        for name, *rest in rows
                        if rest[2] > 0
                    ]
        table = pd.DataFrame(
            records, columns=["design", "term", "among", "focal", "reference", "sd"]
        )
        return table.assign(difference_sd=(table["focal"] - table["reference"]) / table["sd"]).drop(
            columns="sd"
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's standardised differences between the groups."""
        ax, table = plots.axes(ax), self.tidy()
        lines, names = pd.factorize(table["term"] + " among " + table["among"])
        ax.axvline(0, color=plots.GREY, linewidth=0.8)
        for k, (design, colour) in enumerate(zip(self, plots.PALETTE, strict=False)):
            own = (table["design"] == design).to_numpy()
            ax.scatter(
                table["difference_sd"][own],
                lines[own] + 0.12 * (k - 1.5),
                color=colour,
                label=design,
            )
        ax.set_yticks(range(len(names)), [plots.plain(name) for name in names])
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.legend(frameon=False)
        return plots.label(ax, "Balance between the groups", f"{self._contrast.gap}, in SDs")


def training_sets(
    formula: str,
    pool: Any,
    *,
    features: Any,
    size: int,
    feature_target: Any = "uniform",
    focal: Any = None,
    reference: Any = None,
    id: str = "id",
    rng: Seed = 0,
) -> TrainingSets:
    """Draw four training sets that differ only in what they balance between the groups.

    ``random`` balances nothing, ``class`` the class's prevalence, ``feature`` the features given
    the class, and ``both`` both. All keep the pool's group shares and overall prevalence.

    Parameters
    ----------
    formula : str
        ``"class | group"``.
    pool : pandas, polars or pyarrow table
        Split off the test set first, with ``split``.
    features : column name or names
        Binary, categorical or continuous. One may be missing wherever the class is absent.
    size : int
    feature_target : "uniform", "pooled" or a mapping of feature or level to share
        What the class images' features are balanced to. ``"uniform"`` makes them equally frequent;
        ``"pooled"`` only equalises the groups, which leaves a rare setting rare. Other images are
        always balanced to their pooled shares.
    focal, reference, id, rng
        As in ``decompose``.

    Returns
    -------
    TrainingSets

    Examples
    --------
    >>> import gapdecomp
    >>> pool = gapdecomp.datasets.simulate_cooking(20_000)
    >>> len(training_sets("cooking | gender", pool, features="outdoors", size=500)["both"])
    500
    """
    arguments.count(size, "size", low=4)
    frame, remarks = as_frame(pool, "pool"), Remarks()
    parsed, names = parse(formula, SHAPE, frame.columns), arguments.names(features)
    name = parsed.left[0]
    if not names or {name, parsed.group} & set(names):
        raise DataError(
            f"features must name at least one column other than {name!r} and {parsed.group!r}."
        )
    contrast, group, eligible = two_groups(column(frame, parsed.group), focal, reference, remarks)
    member = coding.binary(column(frame, name))
    missing = {parsed.group: np.isnan(group), name: np.isnan(member)}
    for feature in names:
        absent = is_missing(column(frame, feature))
        missing[feature] = absent & (member == 1) if absent[member == 0].all() else absent
    rows = complete_rows(missing, eligible, remarks)
    if id in frame and (repeats := column(frame, id).iloc[rows].duplicated()).any():
        raise DataError(
            f"The pool has {repeats.sum():,} repeated values of {id!r}. Keep one row per image."
        )
    coded = Features.code([column(frame, feature).iloc[rows] for feature in names])
    planner = Planner(
        group[rows], member[rows], coded, feature_target, contrast.labels, name, remarks
    )
    result = TrainingSets(
        nobs=size,
        _title=f"Training sets for {name} | {parsed.group}",
        _facts={
            "Gap": str(contrast),
            "Pool": grouped_rows_fact(len(rows), eligible),
            "Size": f"{size:,} images each; feature target {feature_target}",
        },
        _remarks=remarks,
        _pool=frame.iloc[rows].copy(),
        _class=name,
        _contrast=contrast,
        _columns=tuple(names),
        _planner=planner,
        _plans=planner.plans(size),
        _seed=root_seed(rng),
    )
    remarks.emit()
    return result
