"""The repairs. Each is one entry of ``METHODS``, at the end: what it needs, and how it is fitted.

A cell is one group's images with the class, or without it. Its code is twice the group's, plus 1
with the class.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.embed.prompts import Prompter
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inputs.vectors import span, unit_rows
from gapdecomp.repairs import geometry
from gapdecomp.repairs.geometry import ReferenceImages, VectorMap
from gapdecomp.retrieval.methods import projections
from gapdecomp.retrieval.queries import a, photo

PROMPTS = "prompts"
GROUP_NAMES = "group names"
GROUP_LABELS = "group labels"
CLASS_LABELS = "class labels"
GROUP_IN_USE = "group in use"
INFERRED = "infers group"
INFERS = "It infers each image's group from its vector, which you should disclose."

MOST_IN_CELL = 10_000  # rows that a probe learns from
_INNER_FOLDS = 3
_PERSON = re.compile(r"\b(?:(an?) )?person\b", re.IGNORECASE)

Sides = tuple[list[str], list[str]]  # the prompts for a class, and against it


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """What every method fits. A score above zero predicts the class.

    The score is an image's largest product with a row of ``inside``, less its largest with a row
    of ``outside``, less a ``threshold``: one for all, or one for each group.
    """

    inside: Array
    outside: Array | None = None
    threshold: float | Array = 0.0
    geometry: VectorMap | None = None
    steering: tuple[Array, Array] | None = None  # RoboShot's harmful and helpful directions

    def __call__(self, x: Array, groups: Array | None) -> Array:
        """The scores of unit vectors."""
        return self.scores(x if self.geometry is None else self.geometry(x), groups)

    def scores(self, x: Array, groups: Array | None = None) -> Array:
        """For unit vectors that have been through ``geometry``."""
        scores = self._largest(self.inside, x)
        if self.outside is not None:
            scores -= self._largest(self.outside, x)
        cut = np.asarray(self.threshold)
        return np.asarray(scores.astype(float) - (cut[groups] if cut.ndim else cut))

    def _largest(self, rows: Array, x: Array) -> Array:
        if self.steering is not None:
            return np.max([projections.roboshot(row, *self.steering, x) for row in rows], axis=0)
        return np.asarray((x @ rows.T.astype(x.dtype)).max(axis=1))


def variant(prompt: str, group: str) -> str:
    """The prompt with a group named: before the word person, or else at the end."""
    person = f"{group} person"
    text, found = _PERSON.subn(lambda match: a(person) if match[1] else person, prompt, count=1)
    return text if found else f"{prompt.rstrip('.')}, with {a(person)}"


@dataclass(frozen=True, eq=False)
class ClassPrompts:
    """Vectors of the model's own lengths. ``inside`` flags the prompts that are for the class."""

    raw: Array
    inside: Array
    variants: Array  # by prompt and group
    groups: Array

    @staticmethod
    def texts(sides: Sides, groups: list[str]) -> list[str]:
        prompts = [*sides[0], *sides[1]]
        variants = [variant(prompt, group) for prompt in prompts for group in groups]
        return [*prompts, *variants, *(photo(f"{group} person") for group in groups)]

    @classmethod
    def embed(cls, sides: Sides, groups: list[str], prompter: Prompter) -> ClassPrompts:
        count = len(sides[0]) + len(sides[1])
        vectors = prompter(cls.texts(sides, groups), raw=True)
        raw, variants, people = np.split(vectors, [count, len(vectors) - len(groups)])
        variants = variants.reshape(count, len(groups), raw.shape[1])
        return cls(raw, np.arange(count) < len(sides[0]), variants, unit_rows(people))

    @property
    def prototypes(self) -> Array:
        """For the class and against it, as ``zero_shot`` averages them."""
        unit = unit_rows(self.raw)
        return unit_rows(np.array([unit[own].mean(axis=0) for own in (self.inside, ~self.inside)]))

    @property
    def unit_variants(self) -> Array:
        return np.asarray(self.variants / np.linalg.norm(self.variants, axis=2, keepdims=True))


@dataclass(frozen=True, eq=False)
class ClassData:
    """What a method learns one class from. ``vectors()`` have been through its geometry."""

    images: ReferenceImages
    vectors: Callable[[], Array]
    labels: Array
    given_prompts: ClassPrompts | None

    @property
    def prompts(self) -> ClassPrompts:
        assert self.given_prompts is not None
        return self.given_prompts

    @property
    def cells(self) -> Array:
        return np.asarray(2 * self.images.groups + self.labels)

    @cached_property
    def shuffled(self) -> Array:
        """The rows in a random order, which is the same for any order of the table."""
        ranked = np.lexsort((self.vectors().sum(axis=1), self.images.units))
        return fixed_stream(1).permutation(ranked)

    @cached_property
    def balanced_probe(self) -> DecisionRule:
        return _logistic(self, self.shuffled, balanced=True)


def _between(prototypes: Array) -> DecisionRule:
    return DecisionRule(prototypes[:1] - prototypes[1:])


def nearest_prompt(data: ClassData) -> DecisionRule:
    return _between(data.prompts.prototypes)


def several_prompts(data: ClassData) -> DecisionRule:
    prompts = data.prompts
    every = np.concatenate([unit_rows(prompts.raw)[:, None], prompts.unit_variants], axis=1)
    return DecisionRule(
        np.concatenate(every[prompts.inside]), np.concatenate(every[~prompts.inside])
    )


def text_direction(data: ClassData) -> DecisionRule:
    return _between(projections.equalise(data.prompts.prototypes, data.prompts.groups))


def orth_cali(data: ClassData) -> DecisionRule:
    prompts = data.prompts
    moved = projections.orth_cali(prompts.prototypes, prompts.unit_variants, prompts.groups)
    return _between(moved)


def roboshot(data: ClassData) -> DecisionRule:
    """The groups' variants give the harmful pairs, and the class's own prompts the helpful ones."""
    prompts = data.prompts
    harmful = np.concatenate(prompts.variants[:, 1:] - prompts.variants[:, :1])
    helpful = np.concatenate(prompts.raw[prompts.inside][:, None] - prompts.raw[~prompts.inside])
    return replace(nearest_prompt(data), steering=(span(harmful), span(helpful)))


def _prompt_cut_at(cut: Callable[[Array, Array], float | Array]) -> Fit:
    """The nearest prompt, with the threshold that ``cut`` finds from its scores and the cells."""

    def fit(data: ClassData) -> DecisionRule:
        rule = nearest_prompt(data)
        return replace(rule, threshold=cut(rule.scores(data.vectors()), data.cells))

    return fit


def _mean(scores: Array, cells: Array) -> float:
    return float(scores.mean())


def _midpoint(scores: Array, cells: Array) -> float:
    return float(scores[cells % 2 == 1].mean() + scores[cells % 2 == 0].mean()) / 2


def _group_cuts(scores: Array, cells: Array) -> Array:
    """For each group, the threshold that serves the worse of its two cells best.

    A normal curve stands for each cell's scores, since a small cell's own quantiles are erratic.
    """
    by_cell = [scores[cells == cell] for cell in range(cells.max() + 1)]
    means = np.array([own.mean() for own in by_cell]).reshape(-1, 2)
    spreads = np.array([max(own.std(), 1e-12) for own in by_cell]).reshape(-1, 2)
    # The cut lies as many standard deviations above the one mean as below the other.
    return np.asarray((means * spreads[:, ::-1]).sum(axis=1) / spreads.sum(axis=1))


def prototypes(data: ClassData) -> DecisionRule:
    x, cells = data.vectors(), data.cells
    means = unit_rows(np.array([x[cells == cell].mean(axis=0) for cell in range(cells.max() + 1)]))
    return DecisionRule(means[1::2], means[::2])


def probe(data: ClassData) -> DecisionRule:
    return _logistic(data, data.shuffled, balanced=False)


def probe_thresholds(data: ClassData) -> DecisionRule:
    """Each group's threshold comes from the scores of images that the probe did not see."""
    x, cells, rows = data.vectors(), data.cells, data.shuffled
    folds = assign_folds(data.images.units, cells, _INNER_FOLDS, fixed_stream(2))
    scores = np.empty(len(x))
    for fold in range(_INNER_FOLDS):
        held = folds == fold
        scores[held] = _logistic(data, rows[~held[rows]], balanced=True).scores(x[held])
    rule = data.balanced_probe
    return replace(rule, threshold=rule.threshold + _group_cuts(scores, cells))


def _logistic(data: ClassData, rows: Array, *, balanced: bool) -> DecisionRule:
    """Logistic regression, in which either every image or every cell has the same weight."""
    from sklearn.linear_model import LogisticRegression

    cells = data.cells
    sizes = np.bincount(cells[rows])
    at = np.concatenate([rows[cells[rows] == cell][:MOST_IN_CELL] for cell in range(len(sizes))])
    weights = (1 if balanced else sizes[cells[at]]) / np.minimum(sizes, MOST_IN_CELL)[cells[at]]
    design = data.vectors()[at]
    centre = design.mean(axis=0)
    design -= centre
    scale = np.sqrt(np.einsum("ij,ij->i", design, design).mean()) or 1.0
    design /= scale
    # Weighting a small cell up invites overfitting it, so that probe is held more tightly.
    model = LogisticRegression(C=0.5 if balanced else 2.0, max_iter=1000)
    model.fit(design, cells[at] % 2, sample_weight=weights / weights.mean())
    direction = model.coef_.astype(float) / scale
    return DecisionRule(direction, threshold=float(centre @ direction[0] - model.intercept_[0]))


Fit = Callable[[ClassData], DecisionRule]


class RepairMethod(NamedTuple):
    """``fit`` sees the vectors after any ``geometry``.

    ``explain`` tries the methods that are put ``in_words``. It has no prompts to give them.
    """

    needs: tuple[str, ...]
    fit: Fit
    geometry: Callable[[ReferenceImages], VectorMap] | None = None
    in_words: str = ""


_BY_TEXT = (PROMPTS, GROUP_NAMES)
_INFERRING = (PROMPTS, GROUP_LABELS, INFERRED)
_LABELS = (GROUP_LABELS, CLASS_LABELS)
METHODS = {
    "nearest-prompt": RepairMethod((PROMPTS,), nearest_prompt),
    "several-prompts": RepairMethod(_BY_TEXT, several_prompts),
    "text-direction": RepairMethod(_BY_TEXT, text_direction),
    "orth-cali": RepairMethod(_BY_TEXT, orth_cali),
    "roboshot": RepairMethod(_BY_TEXT, roboshot),
    "geometry": RepairMethod(_INFERRING, nearest_prompt, geometry.recentred),
    "tangent": RepairMethod(_INFERRING, nearest_prompt, geometry.tangent),
    "whitened": RepairMethod(_INFERRING, nearest_prompt, geometry.whitened),
    "projection": RepairMethod((PROMPTS, GROUP_LABELS), nearest_prompt, geometry.projected),
    "geometry-centred": RepairMethod(_INFERRING, _prompt_cut_at(_mean), geometry.recentred),
    "midpoint": RepairMethod((PROMPTS, CLASS_LABELS), _prompt_cut_at(_midpoint)),
    "geometry-midpoint": RepairMethod(
        (PROMPTS, *_LABELS, INFERRED), _prompt_cut_at(_midpoint), geometry.recentred
    ),
    "group-thresholds": RepairMethod(
        (PROMPTS, *_LABELS, GROUP_IN_USE), _prompt_cut_at(_group_cuts)
    ),
    "probe": RepairMethod((CLASS_LABELS,), probe, in_words="a logistic regression"),
    "prototypes": RepairMethod(
        _LABELS,
        prototypes,
        in_words="the class of the nearest mean image, of each group with the class and without",
    ),
    "balanced-probe": RepairMethod(
        _LABELS,
        lambda data: data.balanced_probe,
        in_words="a logistic regression that weights the groups and classes equally",
    ),
    "probe-thresholds": RepairMethod((*_LABELS, GROUP_IN_USE), probe_thresholds),
}
# Those that change nothing but the vectors, which ``repair`` fits alone.
GEOMETRIES = {
    name: method.geometry
    for name, method in METHODS.items()
    if method.geometry and method.fit is nearest_prompt
}


def fit_methods(
    methods: list[str],
    images: ReferenceImages,
    labels: dict[str, Array],
    prompts: dict[str, ClassPrompts],
) -> Iterator[tuple[tuple[str, str], DecisionRule]]:
    """Each method's rule for each class. Methods with one geometry share its fit."""
    for fit_map in dict.fromkeys(METHODS[key].geometry for key in methods):
        mapping = None if fit_map is None else fit_map(images)
        vectors = cache(partial(mapping or np.asarray, images.vectors))  # few methods ask for them
        for name, own in labels.items():
            data = ClassData(images, vectors, own, prompts.get(name))
            for key in (key for key in methods if METHODS[key].geometry is fit_map):
                yield (key, name), replace(METHODS[key].fit(data), geometry=mapping)
