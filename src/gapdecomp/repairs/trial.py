"""Comparing repairs on prepared rows: each fold is scored by methods fitted on the others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, warning
from gapdecomp.errors import GapDecompWarning, IdentificationError, SmallSampleWarning, listing
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.rates import RATES, confusion, shortage
from gapdecomp.inference.simultaneous import Bracketed
from gapdecomp.inputs.rows import Rows, used_of
from gapdecomp.repairs.fitted import RepairedClassifier, VectorSpace, as_embeddings
from gapdecomp.repairs.geometry import ReferenceImages
from gapdecomp.repairs.measures import AUC, FOLDS, MEASURES, Scorer, Verdicts, on_every_image
from gapdecomp.repairs.methods import METHODS, ClassData, ClassPrompts
from gapdecomp.repairs.result import RepairComparison

FEWEST_IN_CELL = 10
ByClass = dict[str, dict[str, Bracketed]]  # and then by measure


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
        thin = partial(shortage, self.rows, FEWEST_IN_CELL, clusters=True)
        return {name: str(why) for name in self.asked if (why := thin(name))}

    @property
    def classes(self) -> list[str]:
        """Those with enough in every cell to learn from."""
        if len(self.skipped) == len(self.asked):
            said = f"No repair can be tried: {self.skipped[self.asked[0]]}."
            raise IdentificationError(f"{said} Add images, or merge groups.")
        return [name for name in self.asked if name not in self.skipped]

    def run(
        self,
        prompts: dict[str, ClassPrompts],
        found: Diagnostics = (),
        n_jobs: int | None = None,
        progress: bool = False,
    ) -> RepairComparison:
        """``found`` is what the caller has to tell, which the result keeps."""
        rows, given = self.rows, as_embeddings(self.embeddings)
        assert rows.groups is not None
        cells = {name: 2 * rows.group + rows[name].astype(np.intp) for name in self.classes}
        vectors = rows.unit_vectors(self.embeddings).astype(np.float32, copy=False)
        units = rows.keys.ranked_units(vectors, *cells.values())
        folds = assign_folds(units, np.array(list(cells.values())), FOLDS, fixed_stream(3))
        images = ReferenceImages(vectors, rows.group, units)
        work = partial(_fit_without, self.methods, images, cells, prompts, folds)
        *by_fold, rules = gather(work, range(FOLDS + 1), n_jobs, label="fits", progress=progress)

        scorer = Scorer(units, folds)
        measures: dict[str, ByClass] = defaultdict(dict)
        said: dict[str, dict[str, Array]] = defaultdict(dict)
        baseline = self.incumbent.name if self.incumbent else self.methods[0]
        for name, own in cells.items():
            for method, predicted, *rest in self._entrants(name, by_fold, folds):
                said[method][name] = predicted
                measures[method][name] = scorer(own, said[baseline][name], predicted, *rest)

        needs = {key: METHODS[key].needs if key in self.methods else () for key in said}
        alarms = {
            method: float(np.mean([own[name][rows[name] == 0].mean() for name in cells]))
            for method, own in said.items()
        }
        means = {method: _mean(list(own.values())) for method, own in measures.items()}
        about = VectorSpace.of(given), rows.groups.name, rows.levels
        index = rows.frame.index[rows.positions]
        return RepairComparison(
            nobs=len(rows),
            _title=f"Repairs of the gaps by {rows.groups.name}",
            _facts=self._facts(baseline, given.source),
            diagnosed=distinct(found, self._checks(baseline, measures[baseline])),
            verdicts=Verdicts(means, needs, alarms, len(cells)),
            _by_class=pd.DataFrame(
                {"class": name, "method": method} | {m: own[name][m].value for m in MEASURES}
                for name in cells
                for method, own in measures.items()
            ),
            _rates=pd.concat(self._rates(said), ignore_index=True),
            _skipped=pd.DataFrame(list(self.skipped.items()), columns=["class", "reason"]),
            _predictions={method: pd.DataFrame(own, index) for method, own in said.items()},
            _classifiers={
                (key, name): RepairedClassifier(key, name, needs[key], rule, *about)
                for (key, name), rule in rules.items()
            },
        )

    def _entrants(self, name: str, by_fold: list[Any], folds: Array) -> Iterator[tuple[Any, ...]]:
        """For one class, from the baseline on: a name, and what the ``Scorer`` takes of it."""
        number = self.classes.index(name)
        if self.incumbent:
            yield *self.incumbent, fixed_stream(5, number), None
        for key in self.methods:
            held_out, fits = zip(*(own[key, name] for own in by_fold), strict=True)
            scores = np.empty(len(folds))
            scores[np.argsort(folds, kind="stable")] = np.concatenate(held_out)
            rng = fixed_stream(6, number, list(METHODS).index(key))
            yield key, scores > 0, scores, rng, np.array(fits)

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

    def _facts(self, baseline: str, model: str | None) -> dict[str, str]:
        rows, count = self.rows, len(self.classes)
        classes = used_of(count, len(self.asked), skipped=len(self.skipped))
        apart = f" that keep each {rows.cluster_name} whole" if rows.cluster_name else ""
        return {
            "Baseline": baseline,
            "Groups": listing(rows.levels),
            "Images": rows.describe(),
            **({"Model": model} if model else {}),
            "Classes": self.classes[0] if count == 1 else f"{classes}; measures are their means",
            "Inference": f"{FOLDS} folds{apart}; paired intervals that carry the images and how "
            "the folds' fits differ; the verdicts allow for the number of methods",
        }

    def _checks(self, baseline: str, by_class: ByClass) -> Iterator[Diagnostic]:
        if names := list(self.skipped):
            wording = "Left out {names}: {why}. skipped has each reason."
            why = self.skipped[names[0]]
            yield warning(SmallSampleWarning, "skipped_classes", wording, names=names, why=why)
        if names := [name for name, own in by_class.items() if own[AUC].interval(0.999)[1] < 0.5]:
            wording = (
                "{method} scores the images with {names} lower than those without. Check that the "
                "prompts for and against, or the 0 and 1, are not swapped."
            )
            yield warning(GapDecompWarning, "swapped_class", wording, method=baseline, names=names)


def _mean(classes: list[dict[str, Bracketed]]) -> dict[str, Bracketed]:
    return {measure: Bracketed.mean([own[measure] for own in classes]) for measure in classes[0]}


def _fit_without(
    methods: list[str],
    images: ReferenceImages,
    cells: dict[str, Array],
    prompts: dict[str, ClassPrompts],
    folds: Array,
    fold: int,
) -> dict[tuple[str, str], Any]:
    """By method and class, the fold's scores and ``on_every_image``. For no rows, the rules."""
    found: dict[tuple[str, str], Any] = {}
    held = folds == fold
    used = ~held if held.any() else slice(None)
    others = ReferenceImages(images.vectors[used], images.groups[used], images.units[used])
    # Methods with one geometry share its fit, and one copy of the vectors serves at a time.
    for fit_map in dict.fromkeys(METHODS[key].geometry for key in methods):
        geometry = None if fit_map is None else fit_map(others)
        x = images.vectors if geometry is None else geometry(images.vectors)
        train = others.vectors if geometry is None else x[used]
        for name, own in cells.items():
            data = ClassData(name, train, own[used], others.units, prompts)
            for key in (key for key in methods if METHODS[key].geometry is fit_map):
                found[key, name] = rule = replace(METHODS[key].fit(data), geometry=geometry)
                if held.any():
                    scores = rule.scores(x, images.groups)
                    found[key, name] = scores[held], on_every_image(scores, own)
    return found
