"""Four training sets of one size from one pool."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes, Seed
from gapdecomp.diagnostics import distinct, issue
from gapdecomp.errors import DataError
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column, is_missing, resolve
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Group, Variable, prepare
from gapdecomp.inputs.terms import parse
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.training.balancing import DESIGNS, Features, Part, Planner

SHAPE = "class | group"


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
) -> "TrainingSets":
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
        The images in each set. If the pool is too small, the error gives the largest size.
    feature_target : "uniform", "pooled" or a mapping of feature or level to share
        What the class images' features are balanced to. ``"uniform"`` makes them equally frequent;
        ``"pooled"`` only equalises the groups, which leaves a rare setting rare. Other images are
        always balanced to their pooled shares.
    untreated, focal, reference, id
        As in ``decompose``.
    rng : int, Generator or None
        It chooses the draw, which the order of the pool does not affect.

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
    parsed = parse(formula, SHAPE, frame.columns)
    name = parsed.left[0]
    names = [resolve(feature, frame.columns) for feature in arguments.names(features)]
    if not names or {name, parsed.group} & set(names):
        raise DataError("features must name at least one column other than the class and group.")
    variables = [Variable(name, "class", untreated=untreated)]
    without = coding.membership(column(frame, name), untreated) == 0
    for feature in names:
        only_with_class = is_missing(column(frame, feature))[without].all()
        variables.append(Variable(feature, "label", needed_where=name if only_with_class else None))
    rows = prepare(frame, variables, group=Group(parsed.group, focal, reference), id=id)
    if id in frame and (repeats := rows.column(id).duplicated().sum()):
        raise DataError(f"The pool has {repeats:,} repeated values of {id!r}. Keep one of each.")
    coded = Features.code([rows.column(feature) for feature in names])
    planner = Planner(rows, name, coded, feature_target)
    result = TrainingSets(
        nobs=size,
        _title=f"Training sets for {name} | {parsed.group}",
        _facts={
            "Gap": str(rows.contrast),
            "Pool": rows.describe(),
            "Size": f"{size:,} images each; feature target {feature_target}, by {planner.method}",
        },
        diagnosed=distinct(rows.diagnostics, coded.diagnostics, planner.diagnostics),
        source=Source(frame.iloc[rows.positions], name, rows.contrast, tuple(names), untreated),
        _group=rows.group,
        _member=rows[name],
        _features=coded,
        _plans=planner.plans(size),
        _seed=root_seed(rng),
    )
    issue(result.diagnosed)
    return result


class Source(NamedTuple):
    pool: pd.DataFrame
    name: str
    contrast: Contrast
    features: tuple[str, ...]
    untreated: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrainingSets(Result, Contrasted):
    """The four designs. ``sets[name]`` gives one's rows of the pool. See ``training_sets``."""

    source: Source
    _group: Array
    _member: Array
    _features: Features
    _plans: dict[str, list[Part]]
    _seed: np.random.SeedSequence

    @property
    def _contrast(self) -> Contrast:
        return self.source.contrast

    def draw(self, design: str, rng: Seed) -> pd.DataFrame:
        """A fresh sample of one design's rows."""
        return self.source.pool.iloc[self._positions(design, root_seed(rng))].copy()

    def _positions(self, design: str, seed: np.random.SeedSequence) -> Array:
        parts = self._plans[arguments.choice(design, "The design", self.keys())]
        rng = stream(seed, self.keys().index(design))
        drawn = [part.draw(self._features.values, rng) for part in parts if part.size]
        return np.sort(np.concatenate(drawn))

    def __getitem__(self, design: str) -> pd.DataFrame:
        return self.draw(design, self._seed)

    def __iter__(self) -> Iterator[str]:
        return iter(DESIGNS)

    def __len__(self) -> int:
        return len(DESIGNS)

    def keys(self) -> list[str]:
        """The designs' names."""
        return list(DESIGNS)

    def values(self) -> list[pd.DataFrame]:
        """Each design's rows of the pool."""
        return [self[design] for design in self]

    def items(self) -> list[tuple[str, pd.DataFrame]]:
        """Each design's name, with its rows of the pool."""
        return [(design, self[design]) for design in self]

    @property
    def weights(self) -> pd.DataFrame:
        """Each design as weights on the pool's rows, with a mean of one."""
        pool = self.source.pool
        weights = {design: np.zeros(len(pool)) for design in self}
        for design, parts in self._plans.items():
            for rows, _, share, chances in parts:
                odds = np.ones(len(rows)) if chances is None else chances
                weights[design][rows] = share * odds / odds.sum() * len(pool)
        return pd.DataFrame(weights, pool.index)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The balance reached: each group's mean, and their difference in the pool's SDs.

        The columns are ``design, term, among, focal, reference, difference_sd``. There are no
        intervals, so ``level`` changes nothing.
        """
        arguments.number(level, "level", 0, 1)
        name, member, records = self.source.name, self._member, []
        features = list(zip(self._features.names, self._features.values.T, strict=True))
        compared = [(name, member, "all", np.ones(len(member), bool))]
        compared += [(term, x, f"{name}={d}", member == d) for d in (1, 0) for term, x in features]
        for design in self:
            at = self._positions(design, self._seed)
            for term, x, among, inside in compared:
                sides = [x[at[inside[at] & (self._group[at] == g)]] for g in (1, 0)]
                if all(map(len, sides)) and (spread := x[inside].std()) > 0:
                    one, zero = map(np.mean, sides)
                    records.append((design, term, among, one, zero, (one - zero) / spread))
        columns = ["design", "term", "among", "focal", "reference", "difference_sd"]
        return pd.DataFrame(records, columns=columns)

    def _answer(self, level: float) -> list[str]:
        return [
            f"Four sets of {self.nobs:,} images. Between the groups, 'class' evens how common "
            f"{self.source.name} is, 'feature' the features, 'both' both, and 'random' nothing. "
            "The table has each group's mean, and their difference in standard deviations."
        ]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each design's standardised differences between the groups."""
        ax = plots.axes(ax)
        table = self.tidy()
        lines, names = pd.factorize(table["term"] + " among " + table["among"])
        marks = dict.fromkeys(["estimate", "conf_low", "conf_high"], table["difference_sd"])
        plots.zero_line(ax)
        plots.dodged(ax, table.assign(**marks), "design", lines, list(names))
        return plots.label(ax, "Balance between the groups", f"{self._contrast.gap}, in SDs")
