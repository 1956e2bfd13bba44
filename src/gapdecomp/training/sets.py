"""Four training sets of one size from one pool."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, resolve
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Group, Variable, prepare
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.training.features import Features, is_kind
from gapdecomp.training.plans import DESIGNS, Plan, Planner

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHAPE = "class | group"


class Source(NamedTuple):
    """The pool, and the class, groups and features by which it was sampled."""

    pool: pd.DataFrame
    name: str
    contrast: Contrast
    features: tuple[str, ...]
    untreated: Any = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingSets(Result, Contrasted):
    """The four designs. ``sets[name]`` gives one's rows of the pool. See ``training_sets``."""

    _pool: pd.DataFrame
    _class: str
    _contrast: Contrast
    _columns: tuple[str, ...]
    _planner: Planner
    _plans: dict[str, Plan]
    _seed: np.random.SeedSequence
    _untreated: Any = None

    @property
    def source(self) -> Source:
        """What the sets were drawn from: ``pool``, the class's ``name``, and the ``features``."""
        return Source(self._pool, self._class, self._contrast, self._columns, self._untreated)

    def _positions(self, design: str, seed: np.random.SeedSequence) -> Array:
        return self._plans[arguments.choice(design, "The design", list(DESIGNS))].draw(
            stream(seed, list(DESIGNS).index(design))
        )

    def draw(self, design: str, rng: Seed) -> pd.DataFrame:
        """A fresh sample of one design.

        Parameters
        ----------
        design : {"random", "class", "feature", "both"}
        rng : int, Generator or None

        Returns
        -------
        DataFrame
            Rows of the pool.

        Raises
        ------
        GapDecompError
            If the design is unknown.

        Examples
        --------
        >>> import gapdecomp
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> len(sets.draw("both", rng=1))
        200
        """
        return self._pool.iloc[self._positions(design, root_seed(rng))].copy()

    def __getitem__(self, design: str) -> pd.DataFrame:
        return self.draw(design, self._seed)

    def __iter__(self) -> Iterator[str]:
        return iter(DESIGNS)

    def __len__(self) -> int:
        return len(DESIGNS)

    def keys(self) -> list[str]:
        """The designs' names.

        Returns
        -------
        list of str

        Examples
        --------
        >>> import gapdecomp
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> sets.keys()
        ['random', 'class', 'feature', 'both']
        """
        return list(DESIGNS)

    def values(self) -> list[pd.DataFrame]:
        """Each design's rows of the pool.

        Returns
        -------
        list of DataFrame

        Examples
        --------
        >>> import gapdecomp
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> [len(rows) for rows in sets.values()]
        [200, 200, 200, 200]
        """
        return [self[design] for design in self]

    def items(self) -> list[tuple[str, pd.DataFrame]]:
        """Each design's name, with its rows of the pool.

        Returns
        -------
        list of (str, DataFrame)

        Examples
        --------
        >>> import gapdecomp
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> for design, rows in sets.items():
        ...     gapdecomp.write_table(rows, f"{design}.csv")
        """
        return [(design, self[design]) for design in self]

    @property
    def weights(self) -> pd.DataFrame:
        """Each design as weights on the pool's rows, with a mean of one."""
        return pd.DataFrame(
            {design: plan.weights() for design, plan in self._plans.items()}, self._pool.index
        )

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The balance reached: each group's mean, and their difference in the pool's SDs.

        Parameters
        ----------
        level : float
            Taken as by every result, though this table has no intervals.

        Returns
        -------
        DataFrame
            Columns ``design, term, among, focal, reference, difference_sd``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> prevalence = sets.tidy().query("term == 'cooking'").set_index("design")
        >>> prevalence.loc[["random", "both"], ["focal", "reference"]].round(1).values.tolist()
        [[0.1, 0.4], [0.3, 0.3]]
        """
        arguments.number(level, "level", 0, 1)
        records = [record for design in self for record in self._balance(design)]
        table = pd.DataFrame(
            records, columns=["design", "term", "among", "focal", "reference", "sd"]
        )
        table["difference_sd"] = (table["focal"] - table["reference"]) / table["sd"]
        return table.drop(columns="sd")

    def _balance(self, design: str) -> Iterator[tuple[Any, ...]]:
        cells = self._planner.cells
        features = self._planner.features
        chosen = self._positions(design, self._seed)
        taken = {cell: np.intersect1d(rows, chosen) for cell, rows in cells.items()}
        shares = [len(taken[g, 1]) / max(1, len(taken[g, 0]) + len(taken[g, 1])) for g in (1, 0)]
        overall = (len(cells[0, 1]) + len(cells[1, 1])) / len(self._pool)
        yield design, self._class, "all", *shares, np.sqrt(overall * (1 - overall))
        for d in (1, 0):
            if not (len(taken[0, d]) and len(taken[1, d])):
                continue
            spread = features.values[np.r_[cells[0, d], cells[1, d]]].std(axis=0)
            focal = features.values[taken[1, d]].mean(axis=0)
            reference = features.values[taken[0, d]].mean(axis=0)
            for j in np.flatnonzero(spread > 0):
                among = f"{self._class}={d}"
                yield design, features.names[j], among, focal[j], reference[j], spread[j]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's standardised differences between the groups.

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
        >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
        >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
        >>> ax = sets.plot()
        """
        ax = plots.axes(ax)
        table = self.tidy()
        lines, names = pd.factorize(table["term"] + " among " + table["among"])
        plots.zero_line(ax)
        for k, (design, colour) in enumerate(zip(self, plots.PALETTE, strict=False)):
            own = (table["design"] == design).to_numpy()
            ax.scatter(
                table["difference_sd"][own],
                lines[own] + 0.12 * (k - 1.5),
                color=colour,
                label=design,
            )
        plots.name_lines(ax, list(names), 0.45)
        plots.legend(ax)
        return plots.label(ax, "Balance between the groups", f"{self._contrast.gap}, in SDs")


def training_sets(
    formula: str,
    pool: Any,
    *,
    features: Any,
    size: int,
    feature_target: Any = "uniform",
    untreated: Any = None,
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
        The images in each set.
    feature_target : "uniform", "pooled" or a mapping of feature or level to share
        What the class images' features are balanced to. ``"uniform"`` makes them equally frequent;
        ``"pooled"`` only equalises the groups, which leaves a rare setting rare. Other images are
        always balanced to their pooled shares.
    untreated, focal, reference, id, rng
        As in ``decompose``.

    Returns
    -------
    TrainingSets

    Raises
    ------
    FormulaError
        If the formula is malformed.
    DataError
        If a column is missing or unusable, an id repeats, or ``feature_target`` does not fit the
        features.
    IdentificationError
        If the pool cannot supply a design. The message gives the largest size that it can.

    Examples
    --------
    >>> import gapdecomp
    >>> pool = gapdecomp.datasets.simulate_cooking(10_000)
    >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
    >>> len(sets["both"])
    200
    """
    arguments.count(size, "size", low=4)
    frame = as_frame(pool, "pool")
    remarks = Remarks()
    parsed = parse(formula, SHAPE, frame.columns)
    name = parsed.left[0]
    names = [resolve(feature, frame.columns) for feature in arguments.names(features)]
    if not names or {name, parsed.group} & set(names):
        raise DataError(
            f"features must name at least one column other than {name!r} and {parsed.group!r}."
        )
    variables = [Variable(name, "class", untreated=untreated)]
    member = coding.membership(column(frame, name), untreated)
    for feature in names:
        needed_where = name if is_kind(column(frame, feature), member) else None
        variables.append(Variable(feature, "label", needed_where=needed_where))
    rows = prepare(frame, variables, group=Group(parsed.group, focal, reference), id=id)
    remarks.extend(rows.diagnostics)
    repeats = rows.column(id).duplicated().sum() if id in frame else 0
    if repeats:
        raise DataError(
            f"The pool has {repeats:,} repeated values of {id!r}. Keep one row per image."
        )
    coded = Features.code([rows.column(feature) for feature in names], remarks)
    contrast = rows.contrast
    planner = Planner(rows.group, rows[name], coded, feature_target, contrast.labels, name, remarks)
    result = TrainingSets(
        nobs=size,
        _title=f"Training sets for {name} | {parsed.group}",
        _facts={
            "Gap": str(contrast),
            "Pool": rows.describe(),
            "Size": f"{size:,} images each; feature target {feature_target}",
        },
        diagnosed=remarks,
        _pool=frame.iloc[rows.positions].copy(),
        _class=name,
        _contrast=contrast,
        _columns=tuple(names),
        _planner=planner,
        _plans=planner.plans(size),
        _seed=root_seed(rng),
        _untreated=untreated,
    )
    remarks.emit()
    return result
