"""Comparing repairs on prepared rows: each fold is scored by methods fitted on the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import FEW_ROWS, Diagnostic, Diagnostics, distinct, warning
from gapdecomp.errors import GapDecompWarning, IdentificationError, SmallSampleWarning, listing
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.folds import assign_folds, units_in
from gapdecomp.inference.jobs import child, gather, stream
from gapdecomp.inference.rates import RATES, confusion
from gapdecomp.inputs.coding import named_level
from gapdecomp.inputs.rows import Rows, used_of
from gapdecomp.repairs.fitted import RepairedClassifier, VectorSpace, as_embeddings
from gapdecomp.repairs.geometry import ReferenceImages
from gapdecomp.repairs.measures import AUC, MEASURES, ClassScorer, Multipliers, Verdicts
from gapdecomp.repairs.methods import METHODS, ClassPrompts, fit_methods
from gapdecomp.repairs.result import RepairComparison

FOLDS = 5
FEWEST_IN_CELL = 10


def group_name(rows: Rows) -> str:
    assert rows.groups is not None
    return rows.groups.name


def units_of(rows: Rows) -> Array:
    """Each row's cluster or else its image, so that none is both learned from and held out."""
    return rows.keys.units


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
        counts = units_in(cells, units_of(rows), len(sides) * len(rows.levels))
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
    seed: np.random.SeedSequence
    incumbent: Incumbent | None = None

    @cached_property
    def _smallest(self) -> dict[str, SmallestCell]:
        return {name: SmallestCell.of(self.rows, name) for name in self.asked}

    @cached_property
    def skipped(self) -> dict[str, str]:
        return {name: cell.shortage for name, cell in self._smallest.items() if cell.shortage}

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
        rows, units = self.rows, units_of(self.rows)
        labels = {name: rows[name] == 1 for name in self.classes}
        cells = {name: 2 * rows.group + own for name, own in labels.items()}
        folds = assign_folds(units, np.array(list(cells.values())), FOLDS, stream(self.seed, 0))
        vectors = rows.unit_vectors(self.embeddings).astype(np.float32, copy=False)
        images = ReferenceImages(vectors, rows.group, units, child(self.seed, 1))
        work = partial(_fit_without, self.methods, images, labels, prompts, folds)
        *by_fold, rules = gather(work, range(FOLDS + 1), n_jobs, label="fits", progress=progress)

        multipliers = Multipliers(units, stream(self.seed, 2))
        measures: dict[str, dict[str, dict[str, Bracketed]]] = {}  # by method and class
        predictions: dict[str, dict[str, Array]] = {}
        for number, name in enumerate(self.classes):
            scorer = None
            for method, predicted, scores, rng in self._entrants(number, by_fold, folds):
                scorer = scorer or ClassScorer(cells[name], folds, multipliers, baseline=predicted)
                measures.setdefault(method, {})[name] = scorer(predicted, scores, rng)
                predictions.setdefault(method, {})[name] = predicted

        baseline = next(iter(measures))
        space = VectorSpace.of(as_embeddings(self.embeddings))
        index = rows.frame.index[rows.positions]
        return RepairComparison(
            nobs=len(rows),
            _title=f"Repairs of the gaps by {group_name(rows)}",
            _facts=self._facts(baseline),
            diagnosed=distinct(found, self._thin_classes(), _swapped(baseline, measures[baseline])),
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
        self, number: int, by_fold: list[Any], folds: Array
    ) -> Iterator[tuple[str, Array, Array | None, np.random.Generator]]:
        """For one class, from the baseline on: a name, predictions, scores and a stream."""
        if self.incumbent:
            yield *self.incumbent, stream(self.seed, 4, number)
        for key in self.methods:
            scores = np.empty(len(folds))
            for fold, own in enumerate(by_fold):
                scores[folds == fold] = own[key, self.classes[number]]
            yield key, scores > 0, scores, stream(self.seed, 3, number, list(METHODS).index(key))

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
            facts["Model"] = source
        facts["Classes"] = self.classes[0] if count == 1 else f"{classes}; measures are their means"
        apart = f" that keep each {rows.cluster_name} whole" if rows.cluster_name else ""
        facts["Inference"] = (
            f"{FOLDS} folds{apart}; paired intervals; the verdicts allow for the number of methods"
        )
        return facts

    def _thin_classes(self) -> Iterator[Diagnostic]:
        if names := list(self.skipped):
            wording = "Left out {names}: {reason}. skipped has each reason."
            why = self.skipped[names[0]]
            yield warning(SmallSampleWarning, "skipped_classes", wording, names=names, reason=why)
        cells = (self._smallest[name] for name in self.classes)
        if thin := [cell for cell in cells if cell.count < FEW_ROWS]:
            more = ", and {more} more class(es) have a cell under {needed}" if thin[1:] else ""
            wording = (
                "{cell}" + more + ". Chance alone then widens the gaps and lowers the worst cell."
            )
            values = {"cell": thin[0], "more": len(thin) - 1, "needed": FEW_ROWS}
            yield warning(SmallSampleWarning, "thin_classes", wording, **values)


def _fit_without(
    methods: list[str],
    images: ReferenceImages,
    labels: dict[str, Array],
    prompts: dict[str, ClassPrompts],
    folds: Array,
    fold: int,
) -> dict[tuple[str, str], Any]:
    """By method and class, the fold's scores. For a fold that has no rows, the rules themselves."""
    held = folds == fold
    used = ~held if held.any() else slice(None)
    seed = child(images.seed, fold)
    others = ReferenceImages(images.vectors[used], images.groups[used], images.units[used], seed)
    rules = dict(fit_methods(methods, others, {n: own[used] for n, own in labels.items()}, prompts))
    if not held.any():
        return rules
    x = images.vectors[held]
    mapped = {own: x if own is None else own(x) for own in {r.geometry for r in rules.values()}}
    return {key: r.scores(mapped[r.geometry], images.groups[held]) for key, r in rules.items()}


def _swapped(baseline: str, by_class: dict[str, dict[str, Bracketed]]) -> Iterator[Diagnostic]:
    if names := [name for name, own in by_class.items() if own[AUC].interval(0.999)[1] < 0.5]:
        wording = (
            "{baseline} scores the images with {names} lower than those without. Check that the "
            "prompts for and against, or the 0 and 1, are not swapped."
        )
        yield warning(GapDecompWarning, "swapped_class", wording, baseline=baseline, names=names)
