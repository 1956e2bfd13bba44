"""Fitting every method without a fold and scoring that fold, and once more on all the images."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.jobs import child
from gapdecomp.repairs.mapping import VectorMap
from gapdecomp.repairs.methods import METHODS, Lesson, Teacher
from gapdecomp.repairs.prompted import ClassPrompts
from gapdecomp.repairs.reference import ReferenceImages
from gapdecomp.repairs.scorers import Scorer

FOLDS = 5


@dataclass(frozen=True, eq=False)
class FittedMethod:
    map: VectorMap | None
    scorer: Scorer
    cuts: Array | None

    def scores(self, mapped: Array, groups: Array | None) -> Array:
        """For vectors that have been through ``map``."""
        scores = self.scorer(mapped)
        return scores if self.cuts is None else scores - self.cuts[groups]


Fits = dict[tuple[str, str], FittedMethod]  # by method and class


@dataclass(frozen=True, eq=False)
class FoldFits:
    """Called with a fold's number. No row has the number ``FOLDS``, so that one leaves none out."""

    images: ReferenceImages
    folds: Array
    labels: dict[str, Array]
    prompts: dict[str, ClassPrompts]
    methods: list[str]

    def __call__(self, fold: int) -> Fits | dict[tuple[str, str], Array]:
        """The fold's scores or, for ``FOLDS``, the fits themselves."""
        held = self.folds == fold
        fits = self._fit(~held, fold)
        if fold == FOLDS:
            return fits
        x = self.images.vectors[held]
        mapped = {own: x if own is None else own(x) for own in {fit.map for fit in fits.values()}}
        groups = self.images.groups[held]
        return {key: fit.scores(mapped[fit.map], groups) for key, fit in fits.items()}

    def _fit(self, used: Array, fold: int) -> Fits:
        images = self.images
        vectors = images.vectors if used.all() else images.vectors[used]
        seed = child(images.seed, fold)
        teacher = Teacher(ReferenceImages(vectors, images.groups[used], images.units[used], seed))
        fits = {}
        for name, labels in self.labels.items():
            lesson = Lesson(teacher, labels[used], self.prompts.get(name))
            for key in self.methods:
                method = METHODS[key]
                fits[key, name] = FittedMethod(
                    None if method.geometry is None else teacher.map(method.geometry),
                    method.fit(lesson),
                    None if method.cuts is None else method.cuts(lesson),
                )
        return fits

    def joined(self, by_fold: list[dict[tuple[str, str], Array]], key: tuple[str, str]) -> Array:
        """Every row's held-out score."""
        scores = np.empty(len(self.folds))
        for fold, own in enumerate(by_fold):
            scores[self.folds == fold] = own[key]
        return scores
