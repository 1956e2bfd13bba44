"""Comparing repairs on prepared rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompWarning, IdentificationError, Remarks, SmallSampleWarning
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.seeds import child, stream
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.levels import named_level
from gapdecomp.inputs.rows import Rows, used_of
from gapdecomp.inputs.small_samples import FEW_ROWS
from gapdecomp.repairs.classifier import RepairedClassifier
from gapdecomp.repairs.crossfit import FOLDS, CrossFit
from gapdecomp.repairs.folds import deal, units_in
from gapdecomp.repairs.methods import METHODS
from gapdecomp.repairs.origin import VectorSpace, as_embeddings
from gapdecomp.repairs.prompted import ClassPrompts
from gapdecomp.repairs.reference import ReferenceImages
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.scoring import MEASURES, ClassScorer, Multipliers
from gapdecomp.repairs.verdicts import Verdicts

FEWEST_IN_CELL = 10


@dataclass(frozen=True, eq=False)
class Incumbent:
    """A model of one class that is already in use, as the baseline."""

    name: str
    predicted: Array
    scores: Array | None


@dataclass(frozen=True, eq=False)
class RepairTrial:
    """``rows`` have every group, and a 0/1 variable for each of ``classes``."""

    rows: Rows
    embeddings: Any
    classes: list[str]
    skipped: dict[str, str]
    methods: list[str]
    seed: np.random.SeedSequence
    prompts: dict[str, ClassPrompts] = field(default_factory=dict)
    incumbent: Incumbent | None = None

    def run(
        self, remarks: Remarks, n_jobs: int | None = None, progress: bool = False
    ) -> RepairComparison:
        rows = self.rows
        units = np.unique(rows.keys.units, return_inverse=True)[1]
        labels = {name: rows[name] == 1 for name in self.classes}
        cells = {name: 2 * rows.group + own for name, own in labels.items()}
        folds = deal(units, np.array(list(cells.values())), FOLDS, stream(self.seed, 0))
        vectors = rows.unit_vectors(self.embeddings).astype(np.float32, copy=False)
        images = ReferenceImages(vectors, rows.group, units, child(self.seed, 1))
        work = CrossFit(images, folds, labels, self.prompts, self.methods)
        done: list[Any] = gather(work, range(FOLDS + 1), n_jobs, label="fits", progress=progress)

        multipliers = Multipliers.of(units, stream(self.seed, 2))
        tally = _Tally(rows)
        for number, name in enumerate(self.classes):
            scorer = ClassScorer.of(cells[name], folds, multipliers)
            if own := self.incumbent:
                rng = stream(self.seed, 4, number)
                tally.add(own.name, name, own.predicted, own.scores, scorer, rng)
            for method in self.methods:
                scores = work.joined(done[:FOLDS], (method, name))
                rng = stream(self.seed, 3, number, list(METHODS).index(method))
                tally.add(method, name, scores > 0, scores, scorer, rng)
        needs = {self.incumbent.name: ()} if self.incumbent else {}
        verdicts = Verdicts(
            tally.means(), needs | {key: METHODS[key].needs for key in self.methods}
        )
        return RepairComparison(
            nobs=len(rows),
            verdicts=verdicts,
            _title=f"Repairs of the gaps by {_group_name(rows)}",
            _facts=self._facts(verdicts.baseline),
            _remarks=remarks,
            _by_class=pd.DataFrame(tally.by_class, columns=["class", "method", *MEASURES]),
            _rates=pd.concat(tally.rates, ignore_index=True),
            _skipped=pd.DataFrame(list(self.skipped.items()), columns=["class", "reason"]),
            _predictions=tally.predictions(),
            _classifiers=self._classifiers(done[FOLDS]),
        )

    def _classifiers(self, fits: Any) -> dict[tuple[str, str], RepairedClassifier]:
        space = VectorSpace.of(as_embeddings(self.embeddings))
        groups = (_group_name(self.rows), self.rows.levels)
        return {
            (key, name): RepairedClassifier(key, name, METHODS[key].needs, fit, space, *groups)
            for (key, name), fit in fits.items()
        }

    def _facts(self, baseline: str) -> dict[str, str]:
        rows = self.rows
        count = len(self.classes)
        classes = used_of(count, count + len(self.skipped), skipped=len(self.skipped))
        facts = {"Baseline": baseline, "Groups": listing(rows.levels), "Images": rows.describe()}
        if source := as_embeddings(self.embeddings).source:
            facts["Model"] = source
        facts["Classes"] = self.classes[0] if count == 1 else f"{classes}; measures are their means"
        apart = f" that keep each {rows.cluster_name} whole" if rows.cluster_name else ""
        facts["Inference"] = (
            f"{FOLDS} folds{apart}; paired intervals; the verdicts allow for the number of methods"
        )
        return facts


@dataclass
class _Tally:
    """Collects each method's results, a class at a time."""

    rows: Rows
    measures: dict[str, list[dict[str, Bracketed]]] = field(default_factory=dict)
    predicted: dict[str, dict[str, Array]] = field(default_factory=dict)
    by_class: list[tuple[Any, ...]] = field(default_factory=list)
    rates: list[pd.DataFrame] = field(default_factory=list)

    def add(
        self,
        method: str,
        name: str,
        predicted: Array,
        scores: Array | None,
        scorer: ClassScorer,
        rng: np.random.Generator,
    ) -> None:
        right, measures = scorer(predicted, scores, rng)
        self.measures.setdefault(method, []).append(measures)
        self.predicted.setdefault(method, {})[name] = predicted.astype(bool)
        self.by_class.append((name, method, *(measures[key].value for key in MEASURES)))
        about = {"class": name, "method": method, "group": self.rows.levels}
        rates = {"recall": right[1::2], "false_alarm": 1 - right[::2]}
        counts = {"n_with": scorer.sizes[1::2], "n_without": scorer.sizes[::2]}
        self.rates.append(pd.DataFrame(about | rates | counts))

    def means(self) -> dict[str, dict[str, Bracketed]]:
        return {
            method: {key: Bracketed.mean([own[key] for own in classes]) for key in MEASURES}
            for method, classes in self.measures.items()
        }

    def predictions(self) -> dict[str, pd.DataFrame]:
        index = self.rows.frame.index[self.rows.positions]
        return {method: pd.DataFrame(own, index) for method, own in self.predicted.items()}


def _group_name(rows: Rows) -> str:
    assert rows.groups is not None
    return rows.groups.name


def usable_classes(
    rows: Rows, names: list[str], remarks: Remarks
) -> tuple[list[str], dict[str, str]]:
    """The classes with enough in every cell to learn from, and why the others have not."""
    unit = "images" if rows.clusters is None else "clusters"
    reasons, thin = {}, []
    for name in names:
        cells = 2 * rows.group + rows[name].astype(int)
        counts = units_in(cells, rows.keys.units, 2 * len(rows.levels))
        group, inside = divmod(int(counts.argmin()), 2)
        level = named_level(rows.levels[group], _group_name(rows))
        cell = f"{level} has {counts.min()} {unit} {'with' if inside else 'without'} {name}"
        if counts.min() < FEWEST_IN_CELL:
            reasons[name] = f"{cell}, and each group needs {FEWEST_IN_CELL}"
        elif counts.min() < FEW_ROWS:
            thin.append(cell)
    if len(reasons) == len(names):
        raise IdentificationError(
            f"No repair can be tried: {reasons[names[0]]}. Add images, or merge groups."
        )
    if reasons:
        text = (
            f"Left out {listing(reasons)}: {next(iter(reasons.values()))}. skipped has each reason."
        )
        remarks.warn(SmallSampleWarning(text))
    if thin:
        more = (
            f", and {len(thin) - 1} more class(es) have a cell under {FEW_ROWS}" if thin[1:] else ""
        )
        text = f"{thin[0]}{more}. Chance alone then widens the gaps and lowers the worst cell."
        remarks.warn(SmallSampleWarning(text))
    warn_of_repeats(rows, remarks)
    return [name for name in names if name not in reasons], reasons


def warn_of_repeats(rows: Rows, remarks: Remarks) -> None:
    if rows.keys.ids_repeat_unclustered:
        name = rows.keys.column
        remarks.warn(
            GapDecompWarning(
                f"Values of {name} repeat, so an image can be both learned from and held out, "
                f"which flatters a repair. Give cluster={name!r}."
            )
        )
