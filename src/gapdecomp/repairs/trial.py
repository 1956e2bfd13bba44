"""Comparing repairs on prepared rows: each fold is scored by methods fitted on the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, warning
from gapdecomp.embed.backends import portable
from gapdecomp.errors import GapDecompWarning, IdentificationError, SmallSampleWarning, listing
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.folds import assign_folds, fixed_stream, units_in
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.rates import RATES, confusion
from gapdecomp.inputs.coding import named_level
from gapdecomp.inputs.rows import Rows, used_of
from gapdecomp.repairs.fitted import RepairedClassifier, VectorSpace, as_embeddings
from gapdecomp.repairs.geometry import ReferenceImages
from gapdecomp.repairs.measures import (
    AUC,
    FOLDS,
    MEASURES,
    ClassScorer,
    Multipliers,
    Verdicts,
    on_every_image,
)
from gapdecomp.repairs.methods import METHODS, ClassPrompts, fit_methods
from gapdecomp.repairs.result import RepairComparison

FEWEST_IN_CELL = 10


def group_name(rows: Rows) -> str:
    assert rows.groups is not None
    return rows.groups.name


@dataclass(frozen=True)
class SmallestCell:
    """The group with the fewest images or clusters: in all, or on one side of a class."""

    level: str
    count: int
    unit: str
    side: str

    @classmethod
    def of(cls, rows: Rows, name: str | None = None) -> SmallestCell:
        sides = [""] if name is None else [f" without {name}", f" with {name}"]
        cells = rows.group if name is None else 2 * rows.group + rows[name].astype(int)
        counts = units_in(cells, rows.keys.units, len(sides) * len(rows.levels))
        group, side = divmod(int(counts.argmin()), len(sides))
        level = named_level(rows.levels[group], group_name(rows))
        unit = "images" if rows.clusters is None else "clusters"
        return cls(level, int(counts.min()), unit, sides[side])

    @property
    def shortage(self) -> str | None:
        """Why nothing can be learned, if so."""
        short = self.count < FEWEST_IN_CELL
        return f"{self}, and each group needs {FEWEST_IN_CELL}" if short else None

    def __str__(self) -> str:
        return f"{self.level} has {self.count} {self.unit}{self.side}"


class Incumbent(NamedTuple):
    """A model of one class that is already in use, as the baseline."""

    name: str
    predicted: Array
    scores: Array | None


@dataclass(frozen=True, eq=False)
class RepairTrial:
    """``rows`` have every group, and a 0/1 variable for each class that is ``asked`` for."""

    rows: Rows
    embeddings: Any
    asked: list[str]
    methods: list[str]
    incumbent: Incumbent | None = None

    @cached_property
    def skipped(self) -> dict[str, str]:
        shortages = {name: SmallestCell.of(self.rows, name).shortage for name in self.asked}
        return {name: why for name, why in shortages.items() if why}

    @cached_property
    def classes(self) -> list[str]:
        """Those with enough in every cell to learn from."""
        if len(self.skipped) == len(self.asked):
            why = self.skipped[self.asked[0]]
            raise IdentificationError(
                f"No repair can be tried: {why}. Add images, or merge groups."
            )
        return [name for name in self.asked if name not in self.skipped]

    def run(
        self,
        prompts: dict[str, ClassPrompts],
        found: Diagnostics = (),
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> RepairComparison:
        """``found`` is what the caller has to tell, which the result keeps."""
        rows = self.rows
        labels = {name: rows[name] == 1 for name in self.classes}
        cells = {name: 2 * rows.group + own for name, own in labels.items()}
        vectors = rows.unit_vectors(self.embeddings).astype(np.float32, copy=False)
        units = rows.keys.ranked_units(vectors, *cells.values())
        folds = assign_folds(units, np.array(list(cells.values())), FOLDS, fixed_stream(3))
        images = ReferenceImages(vectors, rows.group, units)
        work = partial(_fit_without, self.methods, images, labels, prompts, folds)
        *by_fold, rules = gather(work, range(FOLDS + 1), n_jobs, label="fits", progress=progress)

        multipliers = Multipliers(units, fixed_stream(4))
        measures: dict[str, dict[str, dict[str, Bracketed]]] = {}  # by method and class
        predictions: dict[str, dict[str, Array]] = {}
        for name in self.classes:
            scorer = None
            for method, predicted, scores, rng, fits in self._entrants(name, by_fold, folds):
                scorer = scorer or ClassScorer(cells[name], folds, multipliers, baseline=predicted)
                measures.setdefault(method, {})[name] = scorer(predicted, scores, rng, fits)
                predictions.setdefault(method, {})[name] = predicted

        baseline = next(iter(measures))
        space = VectorSpace.of(as_embeddings(self.embeddings))
        index = rows.frame.index[rows.positions]
        return RepairComparison(
            nobs=len(rows),
            _title=f"Repairs of the gaps by {group_name(rows)}",
            _facts=self._facts(baseline),
            diagnosed=distinct(found, self._left_out(), _swapped(baseline, measures[baseline])),
            verdicts=self._verdicts(measures, predictions),
            _by_class=pd.DataFrame(
                {"class": name, "method": method} | {m: own[name][m].value for m in MEASURES}
                for name in self.classes
                for method, own in measures.items()
            ),
            _rates=pd.concat(self._rates(predictions), ignore_index=True),
            _skipped=pd.DataFrame(list(self.skipped.items()), columns=["class", "reason"]),
            _predictions={method: pd.DataFrame(own, index) for method, own in predictions.items()},
            _classifiers={
                (key, name): RepairedClassifier(
                    key, name, METHODS[key].needs, rule, space, group_name(rows), rows.levels
                )
                for (key, name), rule in rules.items()
            },
        )

    def _entrants(
        self, name: str, by_fold: list[Any], folds: Array
    ) -> Iterator[tuple[str, Array, Array | None, np.random.Generator, Array | None]]:
        """For one class, from the baseline on: a name, and what a ``ClassScorer`` takes."""
        number = self.classes.index(name)
        if self.incumbent:
            yield *self.incumbent, fixed_stream(5, number), None
        for key in self.methods:
            held_out, fits = zip(*(own[key, name] for own in by_fold), strict=True)
            scores = np.empty(len(folds))
            scores[np.argsort(folds, kind="stable")] = np.concatenate(held_out)
            rng = fixed_stream(6, number, list(METHODS).index(key))
            yield key, scores > 0, scores, rng, np.array(fits)

    def _verdicts(self, measures: dict[str, Any], predictions: dict[str, Any]) -> Verdicts:
        means, needs, false_alarms = {}, {}, {}
        for method, by_class in measures.items():
            parts = list(by_class.values())
            means[method] = {key: Bracketed.mean([own[key] for own in parts]) for key in parts[0]}
            needs[method] = METHODS[method].needs if method in self.methods else ()
            alarms = [own[self.rows[name] == 0].mean() for name, own in predictions[method].items()]
            false_alarms[method] = float(np.mean(alarms))
        return Verdicts(means, needs, false_alarms, len(self.classes))

    def _rates(self, predictions: dict[str, dict[str, Array]]) -> Iterator[pd.DataFrame]:
        rows = self.rows
        for name in self.classes:
            sizes = np.bincount(2 * rows.group + rows[name].astype(int))
            for method, own in predictions.items():
                cells = confusion(rows[name], own[name])
                yield pd.DataFrame(
                    {"class": name, "method": method, "group": rows.levels}
                    | {rate.name: rate.by_group(rows, cells).values for rate in RATES}
                    | {"n_with": sizes[1::2], "n_without": sizes[::2]}
                )

    def _facts(self, baseline: str) -> dict[str, str]:
        rows, count = self.rows, len(self.classes)
        classes = used_of(count, len(self.asked), skipped=len(self.skipped))
        facts = {"Baseline": baseline, "Groups": listing(rows.levels), "Images": rows.describe()}
        if source := as_embeddings(self.embeddings).source:
            facts["Model"] = portable(source)
        facts["Classes"] = self.classes[0] if count == 1 else f"{classes}; measures are their means"
        apart = f" that keep each {rows.cluster_name} whole" if rows.cluster_name else ""
        facts["Inference"] = (
            f"{FOLDS} folds{apart}; paired intervals that carry the images and how the folds' fits "
            "differ; the verdicts allow for the number of methods"
        )
        return facts

    def _left_out(self) -> Iterator[Diagnostic]:
        if names := list(self.skipped):
            wording = "Left out {names}: {reason}. skipped has each reason."
            why = self.skipped[names[0]]
            yield warning(SmallSampleWarning, "skipped_classes", wording, names=names, reason=why)


def _fit_without(
    methods: list[str],
    images: ReferenceImages,
    labels: dict[str, Array],
    prompts: dict[str, ClassPrompts],
    folds: Array,
    fold: int,
) -> dict[tuple[str, str], Any]:
    """By method and class, the fold's scores and ``on_every_image``. For no rows, the rules."""
    held = folds == fold
    used = ~held if held.any() else slice(None)
    others = ReferenceImages(images.vectors[used], images.groups[used], images.units[used])
    rules = dict(fit_methods(methods, others, {n: own[used] for n, own in labels.items()}, prompts))
    if not held.any():
        return rules
    out = {}
    # Methods with one geometry come together, so one copy of the vectors serves at a time.
    for geometry, own in groupby(rules.items(), lambda item: item[1].geometry):
        x = images.vectors if geometry is None else geometry(images.vectors)
        for (key, name), rule in own:
            scores = rule.scores(x, images.groups)
            out[key, name] = scores[held], on_every_image(scores, 2 * images.groups + labels[name])
    return out


def _swapped(baseline: str, by_class: dict[str, dict[str, Bracketed]]) -> Iterator[Diagnostic]:
    if names := [name for name, own in by_class.items() if own[AUC].interval(0.999)[1] < 0.5]:
        wording = (
            "{baseline} scores the images with {names} lower than those without. Check that the "
            "prompts for and against, or the 0 and 1, are not swapped."
        )
        yield warning(GapDecompWarning, "swapped_class", wording, baseline=baseline, names=names)
