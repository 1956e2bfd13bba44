"""How much of a recall gap is the location, the spread and the shape of two groups' scores."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Axes, Seed
from gapdecomp.diagnostics import Diagnostic, distinct, effective_count, issue, note, warning
from gapdecomp.errors import DataError, GapDecompWarning, IdentificationError, listing
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import critical_value
from gapdecomp.inference.rates import rate_gap
from gapdecomp.inference.simultaneous import Bracketed
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.joining import aligned
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare, used_of
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Findings, Table

TERMS = ("total", "location", "spread", "shape")
COLUMNS = [*TERMS, "typicality", "recall_focal", "recall_reference", "threshold"]
_TYPICALITY = len(TERMS)
_SHAPLEY = np.array([[2, 1], [1, 2]]) / 6  # a swap's weight, by whether each other one is made
_FEWEST = 10
_MOST_TIED = 0.03
_FEWEST_FOR_SLOPE = 3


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
) -> "RecallDecomposition":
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
        raise DataError("These parts have only bootstrap intervals, so bootstrap cannot be 0.")
    frame = as_frame(data)
    columns = _scores(scores, frame, id)
    limits.check(len(columns), limits.CLASSES, "Classes")
    cuts = threshold if isinstance(threshold, Mapping) else dict.fromkeys(columns, threshold)
    if set(cuts) != set(columns):
        raise DataError(f"threshold needs a value for just these: {listing(columns)}.")
    if threshold is not None:
        cuts = {name: arguments.number(cut, "threshold") for name, cut in cuts.items()}
    variables = [Variable(name, "binary", "class") for name in columns]
    rows = prepare(frame, variables, group=Group(group, focal, reference), cluster=cluster, id=id)
    given = {name: coding.numbers(own) for name, own in columns.items()}
    masks = [(f"score of {name}", np.isnan(own[rows.positions])) for name, own in given.items()]
    rows = rows.require([], masks)
    given = {name: own[rows.positions] for name, own in given.items()}
    if threshold is None and (full := [name for name in columns if rows[name].all()]):
        raise IdentificationError(
            f"Every row has {full[0]}, so its prevalence sets no threshold. Give threshold."
        )
    skipped = {n: why for n in columns if (why := _why_skip(rows, n, given[n]))}
    if len(skipped) == len(columns):
        name, why = next(iter(skipped.items()))
        raise IdentificationError(f"No class can be split. For {name}, {why}.")
    scored = {name: own for name, own in given.items() if name not in skipped}

    classes = [ScoredClass(given[n], rows[n] == 1, rows.group == 1, cuts[n]) for n in scored]
    values = _every_class(classes, np.ones((1, len(rows)))).reshape(len(scored), -1)
    content = (own for name in sorted(scored) for own in (scored[name], rows[name]))
    resampler = Resampler(len(rows), rows.keys.ranked_units(rows.group, *content))
    cause = "a group had too few images of a class"
    draws, found = plan.run(partial(_every_class, classes), resampler, cause=cause)
    draws = draws.reshape(len(draws), len(scored), -1)[..., : _TYPICALITY + 1].copy()
    gaps = {}
    for j, (name, own) in enumerate(scored.items()):
        inside, cut, terms = rows[name] == 1, values[j, -1], draws[:, j, : len(TERMS)]
        found += tuple(_checks(name, own, inside, cut))
        gap = rate_gap(rows, 1.0 * (own >= cut), inside, "total").without_rows()
        if threshold is None:  # choosing it adds an error of its own, which only the draws have
            gap = replace(gap, covariance=np.maximum(gap.covariance, terms[:, 0].var()))
        sides = (rows.keys.units[inside & (rows.group == g)] for g in (0, 1))
        units = min(effective_count(np.bincount(side)) for side in sides)
        terms[:] = values[j, : len(TERMS)] + _errors(terms, gap, units)
        gaps[name] = gap

    result = RecallDecomposition(
        nobs=len(rows),
        _title=f"Recall gaps by {group}: location, spread and shape",
        _facts={
            "Gap": str(rows.contrast),
            "Images": rows.describe(),
            "Classes": used_of(len(scored), len(columns), skipped=len(skipped)),
            "Thresholds": "at each class's true prevalence" if threshold is None else "as given",
            "Inference": "each total is a gap in rates; its parts have percentile intervals from "
            f"{len(draws):,} draws of {rows.cluster_name or 'images'}, centred and widened",
        },
        diagnosed=distinct(*map(coding.number_notes, columns.values()), rows.diagnostics, found),
        _contrast=rows.contrast,
        _table=pd.DataFrame(values, pd.Index(list(scored), name="class"), COLUMNS).reset_index(),
        _draws=draws,
        _gaps=gaps,
        _skipped=pd.DataFrame(list(skipped.items()), columns=["class", "reason"]),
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
    if isinstance(scores, pd.DataFrame) and len(scores.columns):
        scores = aligned(scores, frame, id, "scores")
        return {str(name): column(scores, name) for name in scores}
    if isinstance(scores, Mapping) and scores:
        return {str(name): column(frame, own) for name, own in scores.items()}
    raise DataError("scores must map each class's 0/1 column to its column of scores.")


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


def _checks(name: str, scores: Array, inside: Array, cut: float) -> Iterator[Diagnostic]:
    if 0 <= scores.min() < 0.05 and 0.95 < scores.max() <= 1:
        yield note(
            "probability_scores",
            "These scores look like probabilities, whose spread shrinks wherever their mean nears "
            "0 or 1. Part of a shift then counts as spread and shape: logits avoid that.",
        )
    if not inside.all() and scores[inside].mean() < scores[~inside].mean():
        wording = "Images with {name} score lower than those without. Check the score's sign."
        yield warning(GapDecompWarning, "reversed_score", wording, name=name)
    if not (low := scores[inside].min()) < cut <= (high := scores[inside].max()):
        wording = (
            "The threshold {cut:.3g} is outside the scores of the images with {name} ({low:.3g} to "
            "{high:.3g}), so both recalls are 0 or both are 1, and there is no gap to split."
        )
        values = {"cut": cut, "name": name, "low": low, "high": high}
        yield warning(GapDecompWarning, "threshold_outside", wording, **values)


class ScoredClass:
    """One class's rows, from the highest score down. Without a ``threshold``, one is chosen."""

    def __init__(self, scores: Array, inside: Array, focal: Array, threshold: float | None) -> None:
        self._order = order = np.argsort(-scores, kind="stable")
        self._scores, self._inside, self._focal = scores[order], inside[order], focal[order]
        self._threshold = threshold

    def __call__(self, counts: Array) -> Array:
        """The ``COLUMNS``, with a row per replicate."""
        counts, inside, focal = counts[:, self._order], self._inside, self._focal
        if self._threshold is None:  # the score that as many rows reach as have the class
            cut = self._scores[(counts.cumsum(axis=1) < (counts @ inside)[:, None]).sum(axis=1)]
        else:
            cut = np.full(len(counts), self._threshold)
        cells = [_Cell(self._scores[s], counts[:, s]) for s in (inside & ~focal, inside & focal)]
        recall = np.empty((2, 2, 2, len(counts)))
        for swap in product((0, 1), repeat=3):
            location, spread, shape = (cells[side] for side in swap)
            swapped = shape.mean + shape.sd * ((cut - location.mean) / spread.sd)
            recall[swap] = shape.share_from(cut if len(set(swap)) == 1 else swapped)
        parts = [np.tensordot(_SHAPLEY, np.diff(recall, axis=k).squeeze(k)) for k in range(3)]
        share = cells[1].size / (cells[0].size + cells[1].size)
        typicality = share - counts @ focal / counts.sum(axis=1)
        one, zero = recall[1, 1, 1], recall[0, 0, 0]
        return np.column_stack([one - zero, *parts, typicality, one, zero, cut])


class _Cell:
    """One cell's falling scores, under each line of counts."""

    def __init__(self, scores: Array, counts: Array) -> None:
        self._scores = scores
        self._reached = np.c_[np.zeros(len(counts)), counts.cumsum(axis=1)]
        self.size = self._reached[:, -1]
        centred = scores - scores.mean()
        shift = counts @ centred / self.size
        self.mean = scores.mean() + shift
        self.sd = np.sqrt(counts @ centred**2 / self.size - shift**2)

    def share_from(self, cuts: Array) -> Array:
        reaching = np.searchsorted(-self._scores, -cuts, side="right")
        shares = self._reached[np.arange(len(cuts)), reaching] / self.size
        return np.where(np.isfinite(cuts), shares, np.nan)


def _every_class(classes: list[ScoredClass], counts: Array) -> Array:
    return np.hstack([own(counts) for own in classes])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RecallDecomposition(Result, Contrasted):
    """Recall gaps, split into location, spread and shape. See ``decompose_recall``."""

    _contrast: Contrast
    _table: pd.DataFrame
    _draws: Array  # by draw and class; TERMS and then typicality
    _gaps: dict[str, Estimates]  # the totals, which are gaps in recall
    _skipped: pd.DataFrame

    @property
    def table(self) -> pd.DataFrame:
        """A row for each class: its parts, typicality, both recalls and threshold."""
        return self._table.copy()

    @property
    def skipped(self) -> pd.DataFrame:
        """The classes that could not be split: ``class, reason``."""
        return self._skipped.copy()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """The ``total``, ``location``, ``spread`` and ``shape`` of each ``class``."""
        tables = {}
        for j, (name, values) in enumerate(self._table.set_index("class").iterrows()):
            table = _tidy(values.to_numpy(), self._draws[:, j], level)
            total = self._gaps[name].tidy(level=level) if self._gaps else table[:1]
            tables[name] = pd.concat([total, table[1:]])
        return pd.concat(tables, names=["class"]).reset_index("class").reset_index(drop=True)

    def across(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each term's ``mean_absolute`` value over the classes, and its ``slope`` on typicality.

        Columns ``summary, term, estimate, conf_low, conf_high``. Slopes add up to the total's, and
        need three classes. Mean absolute values do not add up, and chance raises them, which their
        intervals allow for. Both are about these classes: the draws are of images or clusters.
        """
        arguments.number(level, "level", 0, 1)
        values, errors = self._table[COLUMNS].to_numpy(), self._draws - self._draws.mean(axis=0)
        records = []
        for k, term in enumerate(TERMS):
            size = Bracketed.mean(list(map(Bracketed.absolute, values[:, k], errors[..., k].T)))
            low, high = np.maximum(size.interval(level), 0)
            records.append(("mean_absolute", term, size.value, low, high))
        columns = ["summary", "term", "estimate", "conf_low", "conf_high"]
        table = pd.DataFrame(records, columns=columns)
        if len(values) < _FEWEST_FOR_SLOPE or not np.ptp(values[:, _TYPICALITY]):
            return table
        slopes = _tidy(_slopes(values), _slopes(self._draws), level).assign(summary="slope")
        return pd.concat([table, slopes[columns]], ignore_index=True)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each class's parts with their 95% intervals."""
        ax = plots.axes(ax)
        plots.zero_line(ax)
        order = self.table.sort_values("total", ascending=False)["class"].tolist()
        plots.grouped_forest(ax, self.tidy(), "class", order, "term")
        return plots.label(ax, self._title, f"{self._contrast.gap}, with 95% interval")

    def _answer(self, level: float) -> list[str]:
        if len(self._table) > 1:
            size = 100 * self._table[list(TERMS)].abs().mean()
            gap = (
                f"Over {len(self._table)} classes the gap in recall averages {size['total']:.1f} "
                "points, whichever group it favours. Its parts are averaged likewise, and need not "
                "add up."
            )
        else:
            row, (reference, focal) = self._table.iloc[0], self._contrast.labels
            low, high = 100 * self.tidy(level=level).loc[0, ["conf_low", "conf_high"]]
            size = 100 * row[list(TERMS)]
            gap = (
                f"At a threshold of {row.threshold:.4g}, the recall of {row['class']} is "
                f"{row.recall_focal:.1%} for {focal} and {row.recall_reference:.1%} for "
                f"{reference}: a gap of {size['total']:+.1f} points ({100 * level:g}% interval "
                f"{low:+.1f} to {high:+.1f})."
            )
        parts = (
            f"The groups' average scores account for {size['location']:.1f} points (location), how "
            f"dispersed the scores are for {size['spread']:.1f} (spread), and their other "
            f"differences for {size['shape']:.1f} (shape)."
        )
        return [gap, parts]

    def _brief(self, level: float) -> list[Block]:
        reading = ["More spread lowers a recall that is above one half, and raises one below."]
        if len(self._table) == 1:
            return [Table("", self.tidy(level=level)), Findings(reading)]
        reading.append("A slope is on typicality: how typical a class is of the focal group.")
        by_class = Table("By class", self.table.drop(columns=["typicality", "threshold"]))
        return [Table("Across the classes", self.across(level=level)), by_class, Findings(reading)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        tables = {"Across the classes": self.across(level=level)}
        tables["Each class's parts"] = self.tidy(level=level)
        tables["Recalls and thresholds"] = self.table.drop(columns=list(TERMS))
        return tables | {"Skipped": self.skipped}


def _tidy(values: Array, draws: Array, level: float) -> pd.DataFrame:
    estimates = Estimates(TERMS, values[: len(TERMS)], np.empty(0))
    return estimates.with_draws(draws[:, : len(TERMS)], "percentile").tidy(level=level)


def _slopes(values: Array) -> Array:
    """Of each column on typicality, over the classes, which are the last axis but one."""
    x = values[..., [_TYPICALITY]]
    x = x - x.mean(axis=-2, keepdims=True)
    return np.asarray((x * values).sum(axis=-2) / (x * x).sum(axis=-2))
