"""Comparing repairs on prepared rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompWarning, listing
from gapdecomp.inference.jobs import child, gather, stream
from gapdecomp.inputs.rows import Rows, used_of
from gapdecomp.repairs.classifier import RepairedClassifier
from gapdecomp.repairs.crossfit import FOLDS, FoldFits
from gapdecomp.repairs.folds import deal
from gapdecomp.repairs.methods import METHODS
from gapdecomp.repairs.origin import VectorSpace, as_embeddings
from gapdecomp.repairs.prompted import ClassPrompts
from gapdecomp.repairs.reference import ReferenceImages
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.scoreboard import Scoreboard
from gapdecomp.repairs.scoring import AUC, MEASURES, ClassScorer, Multipliers
from gapdecomp.repairs.sizes import group_name, units_of
from gapdecomp.repairs.verdicts import Verdicts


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
        units = units_of(rows)
        labels = {name: rows[name] == 1 for name in self.classes}
        cells = {name: 2 * rows.group + own for name, own in labels.items()}
        folds = deal(units, np.array(list(cells.values())), FOLDS, stream(self.seed, 0))
        vectors = rows.unit_vectors(self.embeddings).astype(np.float32, copy=False)
        images = ReferenceImages(vectors, rows.group, units, child(self.seed, 1))
        work = FoldFits(images, folds, labels, self.prompts, self.methods)
        done: list[Any] = gather(work, range(FOLDS + 1), n_jobs, label="fits", progress=progress)

        multipliers = Multipliers.of(units, stream(self.seed, 2))
        board = Scoreboard(rows)
        for number, name in enumerate(self.classes):
            scorer = ClassScorer.of(cells[name], folds, multipliers)
            if own := self.incumbent:
                rng = stream(self.seed, 4, number)
                board.add(own.name, name, own.predicted, own.scores, scorer, rng)
            for method in self.methods:
                scores = work.joined(done[:FOLDS], (method, name))
                rng = stream(self.seed, 3, number, list(METHODS).index(method))
                board.add(method, name, scores > 0, scores, scorer, rng)
        needs: dict[str, tuple[str, ...]] = {self.incumbent.name: ()} if self.incumbent else {}
        needs |= {key: METHODS[key].needs for key in self.methods}
        verdicts = Verdicts(board.means(), needs, board.false_alarms(), len(self.classes))
        _warn_if_reversed(verdicts.baseline, self.classes, board, remarks)
        return RepairComparison(
            nobs=len(rows),
            verdicts=verdicts,
            _title=f"Repairs of the gaps by {group_name(rows)}",
            _facts=self._facts(verdicts.baseline),
            diagnosed=remarks,
            _by_class=pd.DataFrame(board.by_class, columns=["class", "method", *MEASURES]),
            _rates=pd.concat(board.rates, ignore_index=True),
            _skipped=pd.DataFrame(list(self.skipped.items()), columns=["class", "reason"]),
            _predictions=board.predictions(),
            _classifiers=self._classifiers(done[FOLDS]),
        )

    def _classifiers(self, fits: Any) -> dict[tuple[str, str], RepairedClassifier]:
        space = VectorSpace.of(as_embeddings(self.embeddings))
        groups = (group_name(self.rows), self.rows.levels)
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


def _warn_if_reversed(
    baseline: str, classes: list[str], board: Scoreboard, remarks: Remarks
) -> None:
    aucs = (own[AUC] for own in board.measures[baseline])
    if names := [n for n, auc in zip(classes, aucs, strict=True) if auc.interval(0.999)[1] < 0.5]:
        remarks.warn(
            GapDecompWarning(
                f"{baseline} scores the images with {listing(names)} lower than those without. "
                "Check that the prompts for and against, or the 0 and 1, are not swapped."
            )
        )
