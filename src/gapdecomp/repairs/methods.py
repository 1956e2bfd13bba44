"""The repairs that are compared: what each needs, and how it is fitted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.jobs import stream
from gapdecomp.repairs import learned, prompted
from gapdecomp.repairs.mapping import GEOMETRIES, VectorMap
from gapdecomp.repairs.prompted import ClassPrompts
from gapdecomp.repairs.reference import ReferenceImages
from gapdecomp.repairs.scorers import Hyperplane, Scorer

PROMPTS = "prompts"
GROUP_NAMES = "group names"
GROUP_LABELS = "group labels"
CLASS_LABELS = "class labels"
GROUP_IN_USE = "group in use"
INFERRED = "infers group"


@dataclass(frozen=True, eq=False)
class Teacher:
    """The images that one fold's classifiers learn from. Each geometry is fitted on them once."""

    images: ReferenceImages
    maps: dict[str, VectorMap] = field(default_factory=dict)

    def map(self, geometry: str) -> VectorMap:
        if geometry not in self.maps:
            self.maps[geometry] = VectorMap.fit(self.images, geometry)
        return self.maps[geometry]

    @cached_property
    def repaired(self) -> Array:
        return self.map("geometry")(self.images.vectors)


@dataclass(frozen=True, eq=False)
class Lesson:
    """One class among those images."""

    teacher: Teacher
    labels: Array
    given: ClassPrompts | None

    @property
    def prompts(self) -> ClassPrompts:
        assert self.given is not None
        return self.given

    @property
    def vectors(self) -> Array:
        return self.teacher.images.vectors

    @property
    def cells(self) -> Array:
        return np.asarray(2 * self.teacher.images.groups + self.labels)

    @property
    def rng(self) -> np.random.Generator:
        """The same for every method, so that none depends on which others were asked for."""
        return stream(self.teacher.images.seed, 0)

    @cached_property
    def zero_shot(self) -> Hyperplane:
        return prompted.nearest_prompt(self.prompts)

    @cached_property
    def balanced_probe(self) -> Hyperplane:
        return learned.probe(self.vectors, self.cells, self.rng, balanced=True)

    def probe(self) -> Scorer:
        return learned.probe(self.vectors, self.cells, self.rng, balanced=False)

    def prototypes(self) -> Scorer:
        return learned.cell_prototypes(self.vectors, self.cells)

    def midpoint(self) -> Scorer:
        return self._cut_at(learned.midpoint(self.zero_shot(self.vectors), self.labels))

    def repaired_midpoint(self) -> Scorer:
        return self._cut_at(learned.midpoint(self.zero_shot(self.teacher.repaired), self.labels))

    def repaired_mean(self) -> Scorer:
        return self._cut_at(self.zero_shot(self.teacher.repaired).mean())

    def zero_shot_cuts(self) -> Array:
        return learned.group_cuts(self.zero_shot(self.vectors), self.cells)

    def probe_cuts(self) -> Array:
        return learned.probe_cuts(self.vectors, self.cells, self.teacher.images.units, self.rng)

    def _cut_at(self, cut: float) -> Scorer:
        return Hyperplane(self.zero_shot.direction, float(cut))


@dataclass(frozen=True)
class RepairMethod:
    """``fit`` scores the vectors, after any ``geometry``; ``cuts`` gives each group's threshold."""

    needs: tuple[str, ...]
    fit: Callable[[Lesson], Scorer]
    geometry: str | None = None
    cuts: Callable[[Lesson], Array] | None = None


def _zero_shot(lesson: Lesson) -> Scorer:
    return lesson.zero_shot


def _balanced_probe(lesson: Lesson) -> Scorer:
    return lesson.balanced_probe


def _by_text(fit: Callable[[ClassPrompts], Scorer]) -> RepairMethod:
    return RepairMethod((PROMPTS, GROUP_NAMES), lambda lesson: fit(lesson.prompts))


def _by_geometry(name: str) -> RepairMethod:
    inferred = () if name == "projection" else (INFERRED,)
    return RepairMethod((PROMPTS, GROUP_LABELS, *inferred), _zero_shot, name)


_BOTH = (GROUP_LABELS, CLASS_LABELS)
METHODS = {
    "nearest-prompt": RepairMethod((PROMPTS,), _zero_shot),
    "several-prompts": _by_text(prompted.several_prompts),
    "text-direction": _by_text(prompted.text_direction),
    "orth-cali": _by_text(prompted.orth_cali),
    "roboshot": _by_text(prompted.roboshot),
    **{name: _by_geometry(name) for name in GEOMETRIES},
    "geometry-centred": RepairMethod(
        (PROMPTS, GROUP_LABELS, INFERRED), Lesson.repaired_mean, "geometry"
    ),
    "midpoint": RepairMethod((PROMPTS, CLASS_LABELS), Lesson.midpoint),
    "geometry-midpoint": RepairMethod(
        (PROMPTS, *_BOTH, INFERRED), Lesson.repaired_midpoint, "geometry"
    ),
    "group-thresholds": RepairMethod(
        (PROMPTS, *_BOTH, GROUP_IN_USE), _zero_shot, cuts=Lesson.zero_shot_cuts
    ),
    "probe": RepairMethod((CLASS_LABELS,), Lesson.probe),
    "prototypes": RepairMethod(_BOTH, Lesson.prototypes),
    "balanced-probe": RepairMethod(_BOTH, _balanced_probe),
    "probe-thresholds": RepairMethod(
        (*_BOTH, GROUP_IN_USE), _balanced_probe, cuts=Lesson.probe_cuts
    ),
}
