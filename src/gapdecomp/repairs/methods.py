"""The repairs. Each is one entry of ``METHODS``, at the end: what it needs, and how it is fitted.

A cell is one group's images with the class, or without it. Its code is twice the group's, plus 1
with the class.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.inference.folds import assign_folds, fixed_stream
from gapdecomp.inputs.vectors import span, unit_rows
from gapdecomp.repairs import geometry
from gapdecomp.repairs.geometry import ReferenceImages, VectorMap
from gapdecomp.retrieval.methods import projections

PROMPTS = "prompts"
GROUP_NAMES = "group names"
GROUP_LABELS = "group labels"
CLASS_LABELS = "class labels"
GROUP_IN_USE = "group in use"
INFERRED = "infers group"
INFERS = "It infers each image's group from its vector, which you should disclose."
BY_GROUP = "It needs each image's group when the model is used, which may not be lawful."

MOST_IN_CELL = 10_000  # rows that a probe learns from
_INNER_FOLDS = 3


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
        return self.scores(x if self.geometry is None else self.geometry(x), groups)

    def scores(self, x: Array, groups: Array | None = None) -> Array:
        """For unit vectors that have been through ``geometry``."""
        against = 0 if self.outside is None else self._largest(self.outside, x)
        cut = np.asarray(self.threshold)
        scores = (self._largest(self.inside, x) - against).astype(float)
        return np.asarray(scores - (cut[groups] if cut.ndim else cut))

    def _largest(self, rows: Array, x: Array) -> Array:
        if self.steering is not None:
            return np.max([projections.roboshot(row, *self.steering, x) for row in rows], axis=0)
        return np.asarray((x @ rows.T.astype(x.dtype)).max(axis=1))


class ClassPrompts(NamedTuple):
    """Vectors of the model's own lengths. ``inside`` flags the prompts that are for the class."""

    raw: Array
    inside: Array
    variants: Array  # by prompt and group
    groups: Array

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
    """What a method learns one class from. The ``vectors`` have been through its geometry."""

    name: str
    vectors: Array
    cells: Array
    units: Array
    by_class: Mapping[str, ClassPrompts]

    @property
    def prompts(self) -> ClassPrompts:
        return self.by_class[self.name]

    @cached_property
    def balanced_probe(self) -> DecisionRule:
        return _logistic(self, balanced=True)


def _between(prototypes: Array) -> DecisionRule:
    return DecisionRule(prototypes[:1] - prototypes[1:])


def nearest_prompt(data: ClassData) -> DecisionRule:
    return _between(data.prompts.prototypes)


def several_prompts(data: ClassData) -> DecisionRule:
    raw, inside, *_ = data.prompts
    every = np.concatenate([unit_rows(raw)[:, None], data.prompts.unit_variants], axis=1)
    return DecisionRule(np.concatenate(every[inside]), np.concatenate(every[~inside]))


def text_direction(data: ClassData) -> DecisionRule:
    return _between(projections.equalise(data.prompts.prototypes, data.prompts.groups))


def orth_cali(data: ClassData) -> DecisionRule:
    own = data.prompts
    return _between(projections.orth_cali(own.prototypes, own.unit_variants, own.groups))


def roboshot(data: ClassData) -> DecisionRule:
    """The groups' variants give the harmful pairs, and the class's own prompts the helpful ones."""
    raw, inside, variants, _ = data.prompts
    harmful = np.concatenate(variants[:, 1:] - variants[:, :1])
    helpful = np.concatenate(raw[inside][:, None] - raw[~inside])
    return replace(nearest_prompt(data), steering=(span(harmful), span(helpful)))


def _prompt_cut(cut: Callable[[Array, Array], float | Array], data: ClassData) -> DecisionRule:
    """The nearest prompt, with the threshold that ``cut`` finds from its scores and the cells."""
    rule = nearest_prompt(data)
    return replace(rule, threshold=cut(rule.scores(data.vectors), data.cells))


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
    x, cells = data.vectors, data.cells
    means = unit_rows(np.array([x[cells == cell].mean(axis=0) for cell in range(cells.max() + 1)]))
    return DecisionRule(means[1::2], means[::2])


def probe_thresholds(data: ClassData) -> DecisionRule:
    """Each group's threshold comes from the scores of images that the probe did not see."""
    folds = assign_folds(data.units, data.cells, _INNER_FOLDS, fixed_stream(2))
    scores = np.empty(len(folds))
    for held in (folds == fold for fold in range(_INNER_FOLDS)):
        scores[held] = _logistic(data, balanced=True, held=held).scores(data.vectors[held])
    rule = data.balanced_probe
    return replace(rule, threshold=rule.threshold + _group_cuts(scores, data.cells))


def _logistic(data: ClassData, balanced: bool = False, held: Array | None = None) -> DecisionRule:
    """Logistic regression, in which either every image or every cell has the same weight."""
    from sklearn.linear_model import LogisticRegression

    # The rows' random order is the same for any order of the table.
    rows = fixed_stream(1).permutation(np.lexsort((data.vectors.sum(axis=1), data.units)))
    rows = rows if held is None else rows[~held[rows]]
    cells = data.cells
    sizes = np.bincount(cells[rows])
    at = np.concatenate([rows[cells[rows] == cell][:MOST_IN_CELL] for cell in range(len(sizes))])
    weights = (1 if balanced else sizes[cells[at]]) / np.minimum(sizes, MOST_IN_CELL)[cells[at]]
    design = data.vectors[at]
    centre = design.mean(axis=0)
    design -= centre
    scale = np.sqrt(np.einsum("ij,ij->i", design, design).mean()) or 1.0
    design /= scale
    # Weighting a small cell up invites overfitting it, so that probe is held more tightly.
    model = LogisticRegression(C=0.5 if balanced else 2.0, max_iter=1000)
    model.fit(design, cells[at] % 2, sample_weight=weights / weights.mean())
    direction = model.coef_.astype(float) / scale
    return DecisionRule(direction, threshold=float(centre @ direction[0] - model.intercept_[0]))


class RepairMethod(NamedTuple):
    """``fit`` sees the vectors after any ``geometry``.

    ``explain`` tries the methods that are put ``in_words``. It has no prompts to give them.
    """

    needs: tuple[str, ...]
    fit: Callable[[ClassData], DecisionRule]
    geometry: Callable[[ReferenceImages], VectorMap] | None = None
    in_words: str = ""


_BY_TEXT = (PROMPTS, GROUP_NAMES)
_INFERRING = (PROMPTS, GROUP_LABELS, INFERRED)
_LABELS = (GROUP_LABELS, CLASS_LABELS)
_LABELLED = (PROMPTS, *_LABELS)
_AT_MEAN = partial(_prompt_cut, lambda scores, _: scores.mean())
_AT_MIDPOINT = partial(_prompt_cut, _midpoint)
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
    "geometry-centred": RepairMethod(_INFERRING, _AT_MEAN, geometry.recentred),
    "midpoint": RepairMethod((PROMPTS, CLASS_LABELS), _AT_MIDPOINT),
    "geometry-midpoint": RepairMethod((*_LABELLED, INFERRED), _AT_MIDPOINT, geometry.recentred),
    "group-thresholds": RepairMethod((*_LABELLED, GROUP_IN_USE), partial(_prompt_cut, _group_cuts)),
    "probe": RepairMethod((CLASS_LABELS,), _logistic, in_words="a logistic regression"),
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
