"""Swapping the mean, the standard deviation and the shape of two groups' scores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations, product
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import Diagnostic, distinct, effective_count, issue, note, warning
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    GapDecompWarning,
    IdentificationError,
    listing,
)
from gapdecomp.geometry.recall.result import TERMS, RecallDecomposition
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rates import RECALL, confusion, rate_gap
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, check_aligned, column
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare, used_of
from gapdecomp.inputs.vectors import is_keyed, joined

_FEWEST = 10
_MOST_TIED = 0.03


def decompose_recall(
    data: Any,
    *,
    group: str,
    scores: Any,
    threshold: Any = None,
    focal: Any = None,
    reference: Any = None,
    cluster: Any = None,
    id: str = "id",
    bootstrap: int = 1000,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> RecallDecomposition:
    """Split each class's recall gap into the location, the spread and the shape of its scores.

    Among a group's images of the class, a score is mean + SD x shape. The three are swapped between
    the groups, and each one's effect is averaged over the orders (Shapley 1953).

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    group : str
        The column of groups.
    scores : mapping of a 0/1 column to its column of scores, or a DataFrame of scores
        A DataFrame has a column named for each class, and is joined on its index of ids, as from
        ``embed.contrast``. The split depends on the scale: prefer logits to probabilities.
    threshold : float, or mapping of class to float, optional
        A score of at least this predicts the class. By default, it is the score that as many
        images reach as have the class, and is chosen again in every draw.
    focal, reference, cluster, id, bootstrap, n_jobs, progress
        As in ``decompose``.
    rng : optional
        Ignored: the same table gives the same draws, in any order of its rows.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(2000)
    >>> result = gapdecomp.decompose_recall(df, group="gender", scores={"cooking": "score"})
    >>> result.tidy()["term"].tolist()
    ['total', 'location', 'spread', 'shape']
    """
    plan = Bootstrap.read(bootstrap, "percentile", 0, n_jobs, progress)
    if not plan.draws:
        raise GapDecompError("These parts have only bootstrap intervals, so bootstrap cannot be 0.")
    frame = as_frame(data)
    columns = _scores(scores, frame, id)
    given = {name: coding.numbers(own) for name, own in columns.items()}
    limits.check(len(given), limits.CLASSES, "Classes")
    cuts = _thresholds(threshold, list(given))
    variables = [Variable(name, "binary", "class") for name in given]
    pair = Group(group, focal, reference)
    rows = prepare(frame, variables, group=pair, cluster=cluster, id=id)
    masks = [(f"score of {name}", np.isnan(own[rows.positions])) for name, own in given.items()]
    rows = rows.require([], masks)
    given = {name: own[rows.positions] for name, own in given.items()}

    if threshold is None and (full := [name for name in given if rows[name].all()]):
        raise IdentificationError(
            f"Every row has {full[0]}, so its prevalence sets no threshold. Give threshold."
        )
    reasons = {name: why for name in given if (why := _why_skip(rows, name, given[name]))}
    if len(reasons) == len(given):
        name, why = next(iter(reasons.items()))
        raise IdentificationError(f"No class can be split. For {name}, {why}.")
    names = [name for name in given if name not in reasons]
    classes = [ScoredClass.of(given[n], rows[n] == 1, rows.group == 1, cuts[n]) for n in names]
    values = every_class(classes, np.ones((1, len(rows)))).reshape(len(names), -1)
    table = pd.DataFrame(values, names, [*TERMS, "typicality", "threshold"])
    cells = {n: confusion(rows[n], given[n] >= cut) for n, cut in table["threshold"].items()}
    recalls = np.array([RECALL.by_group(rows, own).values for own in cells.values()])
    table.insert(table.shape[1] - 1, "recall_focal", recalls[:, 1])
    table.insert(table.shape[1] - 1, "recall_reference", recalls[:, 0])
    read = map(coding.number_notes, columns.values())
    checked = _checks(rows, given, table["threshold"])
    content = (own for name in sorted(names) for own in (given[name], rows[name]))
    draws, failed = plan.run(
        partial(every_class, classes),
        Resampler(len(rows), rows.keys.ranked_units(rows.group, *content)),
        cause="a group had too few images of a class",
    )
    draws = draws.reshape(len(draws), len(names), -1)[..., :-1]
    gaps = {}
    for j, name in enumerate(names):
        gap = rate_gap(rows, *RECALL.flags(cells[name]), "total").without_rows()
        if threshold is None:  # choosing it adds an error of its own, which only the draws have
            gap = replace(gap, covariance=np.maximum(gap.covariance, draws[:, j, 0].var()))
        gaps[name] = gap
        sides = (rows.keys.units[(rows[name] == 1) & (rows.group == g)] for g in (0, 1))
        units = min(effective_count(np.bincount(own)) for own in sides)
        terms = slice(len(TERMS))
        draws[:, j, terms] = values[j, terms] + _errors(draws[:, j, terms], gap, units)

    result = RecallDecomposition(
        nobs=len(rows),
        _title=f"Recall gaps by {group}: location, spread and shape",
        _facts={
            "Gap": str(rows.contrast),
            "Images": rows.describe(),
            "Classes": used_of(len(names), len(given), skipped=len(reasons)),
            "Thresholds": "at each class's true prevalence" if threshold is None else "as given",
            "Inference": "each total is a gap in rates; its parts have percentile intervals from "
            f"{len(draws):,} draws of {rows.cluster_name or 'images'}, centred and widened",
        },
        diagnosed=distinct(*read, rows.diagnostics, checked, failed),
        _contrast=rows.contrast,
        _table=table.rename_axis("class").reset_index(),
        _draws=draws,
        _gaps=gaps,
        _skipped=pd.DataFrame(list(reasons.items()), columns=["class", "reason"]),
    )
    issue(result.diagnosed)
    return result


def _errors(draws: Array, gap: Estimates, units: float) -> Array:
    """Draws less their mean, widened: they are too alike where misses or ``units`` are few.

    The total's interval shows the first. The spread's error rests on fourth moments, so it is
    given half the degrees of freedom.
    """
    normal = critical_value(np.inf, 0.025)
    units = max(units, 4)
    df = (units - 1) / np.where(np.array(TERMS) == "spread", 2, 1)
    growth = critical_value(df, 0.025) / normal * np.sqrt(units / (units - 3))
    if (drawn := 2 * normal * draws[:, 0].std()) > 1e-12:
        growth = np.maximum(growth, np.ptp(gap.intervals(0.95)) / drawn)
    return np.asarray(growth * (draws - draws.mean(axis=0)))


def _scores(scores: Any, frame: pd.DataFrame, id: str) -> dict[str, pd.Series]:
    """Each class's score for every row of the table."""
    if isinstance(scores, pd.DataFrame):
        if is_keyed(scores, frame, id):
            scores = joined(scores, frame, id)
        check_aligned(scores, frame, "scores")
        columns = {str(name): column(scores, name) for name in scores}
    elif isinstance(scores, Mapping):
        columns = {str(name): column(frame, own) for name, own in scores.items()}
    else:
        columns = {}
    if not columns:
        raise DataError("scores must map each class's 0/1 column to its column of scores.")
    return columns


def _thresholds(threshold: Any, names: list[str]) -> dict[str, float | None]:
    if threshold is None:
        return dict.fromkeys(names)
    given = threshold if isinstance(threshold, Mapping) else dict.fromkeys(names, threshold)
    if set(given) != set(names):
        raise DataError(f"threshold needs a value for just these: {listing(names)}.")
    return {name: arguments.number(given[name], "threshold") for name in names}


def _why_skip(rows: Rows, name: str, scores: Array) -> str | None:
    unit = "images" if rows.clusters is None else "clusters"
    for code, level in enumerate(rows.levels):
        cell = (rows[name] == 1) & (rows.group == code)
        for what, values in ((unit, rows.keys.units), ("distinct scores", scores)):
            if (count := len(np.unique(values[cell]))) < _FEWEST:
                return f"{level} has {count} {what} with the class, and needs {_FEWEST}"
        # A whole heap of tied scores would cross the threshold at the slightest swap.
        values, counts = np.unique(scores[cell], return_counts=True)
        if counts.max() >= max(_FEWEST, _MOST_TIED * cell.sum()):
            return (
                f"{counts.max() / cell.sum():.0%} of the scores of {level} are exactly "
                f"{values[counts.argmax()]:g}; the split needs finer ones, such as unrounded logits"
            )
    return None


def _checks(rows: Rows, scores: dict[str, Array], cuts: pd.Series) -> Iterator[Diagnostic]:
    for name, cut in cuts.items():
        own = scores[name]
        if 0 <= own.min() < 0.05 and 0.95 < own.max() <= 1:
            yield note(
                "probability_scores",
                "These scores look like probabilities, whose spread shrinks wherever their mean "
                "nears 0 or 1. Part of a shift then counts as spread and shape: logits avoid that.",
            )
        inside = rows[name] == 1
        if not inside.all() and own[inside].mean() < own[~inside].mean():
            wording = "Images with {name} score lower than those without. Check the score's sign."
            yield warning(GapDecompWarning, "reversed_score", wording, name=name)
        low, high = own[inside].min(), own[inside].max()
        if not low < cut <= high:
            wording = (
                "The threshold {cut:.3g} is outside the scores of the images with {name} ({low:.3g}"
                " to {high:.3g}), so both recalls are 0 or both are 1, and there is no gap to "
                "split."
            )
            values = {"cut": cut, "name": name, "low": low, "high": high}
            yield warning(GapDecompWarning, "threshold_outside", wording, **values)


@dataclass(frozen=True, eq=False)
class ScoredClass:
    """One class's rows, from the highest score down. Without a ``threshold``, one is chosen."""

    order: Array
    scores: Array
    inside: Array
    focal: Array
    threshold: float | None

    @classmethod
    def of(cls, scores: Array, inside: Array, focal: Array, threshold: float | None) -> ScoredClass:
        order = np.argsort(-scores, kind="stable")
        return cls(order, scores[order], inside[order], focal[order], threshold)

    def __call__(self, counts: Array) -> Array:
        """Columns for ``TERMS``, the typicality and the threshold; a row per replicate."""
        counts = counts[:, self.order]
        cut = self._cut(counts)
        sides = (self.inside & ~self.focal, self.inside & self.focal)
        cells = [_Scores(self.scores[own], counts[:, own]) for own in sides]
        recall = {}
        for swap in product((0, 1), repeat=3):
            location, spread, shape = (cells[side] for side in swap)
            standard = (cut - location.mean) / spread.deviation
            own = cut if len(set(swap)) == 1 else shape.mean + shape.deviation * standard
            recall[swap] = shape.share_from(own)
        share = cells[1].size / (cells[0].size + cells[1].size)
        typicality = share - counts @ self.focal / counts.sum(axis=1)
        total = recall[1, 1, 1] - recall[0, 0, 0]
        return np.column_stack([total, *_shapley(recall), typicality, cut])

    def _cut(self, counts: Array) -> Array:
        """The score that as many rows reach as have the class."""
        if self.threshold is not None:
            return np.full(len(counts), self.threshold)
        short = counts.cumsum(axis=1) < (counts @ self.inside)[:, None]
        return np.asarray(self.scores[short.sum(axis=1)])


class _Scores:
    """One cell's falling scores, under each line of counts."""

    def __init__(self, scores: Array, counts: Array) -> None:
        self._scores = scores
        self._reached = np.c_[np.zeros(len(counts)), counts.cumsum(axis=1)]
        self.size = self._reached[:, -1]
        centred = scores - scores.mean()
        shift = counts @ centred / self.size
        self.mean = scores.mean() + shift
        self.deviation = np.sqrt(counts @ centred**2 / self.size - shift**2)

    def share_from(self, cuts: Array) -> Array:
        reaching = np.searchsorted(-self._scores, -cuts, side="right")
        shares = self._reached[np.arange(len(cuts)), reaching] / self.size
        return np.where(np.isfinite(cuts), shares, np.nan)


def _shapley(recall: dict[tuple[int, ...], Array]) -> Array:
    """What each swap adds to the recall, averaged over the orders of the three."""
    orders = list(permutations(range(3)))
    parts = np.zeros((3, len(recall[0, 0, 0])))
    for order in orders:
        swap = [0, 0, 0]
        for part in order:
            before = recall[tuple(swap)]
            swap[part] = 1
            parts[part] += recall[tuple(swap)] - before
    return parts / len(orders)


def every_class(classes: list[ScoredClass], counts: Array) -> Array:
    return np.hstack([own(counts) for own in classes])
