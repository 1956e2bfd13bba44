"""Prepared rows, sorted into cells by group and arm, and checked for a decomposition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.classes.pooling import Pooling, check_width, pool_thin_classes
from gapdecomp.decomposition.estimands import ARMS, GROUPS, TREATED, UNTREATED
from gapdecomp.decomposition.features.gathering import check_shared, gather_features
from gapdecomp.decomposition.features.marks import ImageFeatures
from gapdecomp.decomposition.question import (
    Question,
    code_outcome,
    outcome_offset,
    right_answer,
)
from gapdecomp.errors import IdentificationError, listing
from gapdecomp.inference.influence import Clustering
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.rows import Rows


@dataclass(frozen=True)
class Names:
    """What the user calls things, for messages and summaries."""

    outcome: str
    treatment: str
    contrast: Contrast
    cluster: str | None
    weights: str | None
    conditions: tuple[str, ...]
    untreated: Any = None
    classes: tuple[Any, ...] = ()  # each arm's level, unless the class is present or absent
    pooled: tuple[Any, ...] = ()  # the thin classes that share the last arm
    unmatched: float = 0.0  # the share of a group in pooled classes that the other group lacks

    @property
    def has_untreated(self) -> bool:
        """Whether the first arm stands for no class."""
        return not self.classes or self.untreated is not None

    def where(self, arm: int) -> str:
        return f"{self.treatment} = {self.classes[arm] if self.classes else arm}"


class Fork(NamedTuple):
    """The rows of the arms from ``low`` up to ``high``, which part at the arm ``middle``."""

    rows: slice
    low: int
    middle: int
    high: int


@dataclass(frozen=True, eq=False)
class Cells:
    """Where each group's and each arm's rows are, once they are sorted by both."""

    sizes: Array  # by group and arm

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return product(range(len(self.sizes)), self.arms)

    def __getitem__(self, cell: tuple[int, int]) -> slice:
        group, arm = cell
        start = int(self.sizes[:group].sum() + self.sizes[group, :arm].sum())
        return slice(start, start + int(self.sizes[group, arm]))

    @property
    def arms(self) -> range:
        return range(self.sizes.shape[1])

    @property
    def groups(self) -> list[slice]:
        last = self.arms[-1]
        return [slice(self[g, 0].start, self[g, last].stop) for g in range(len(self.sizes))]

    def of_arm(self, arm: int) -> list[slice]:
        """Each group's rows in one arm."""
        return [self[group, arm] for group in range(len(self.sizes))]

    def forks(self, group: int) -> Iterator[Fork]:
        """A group's arms halved again and again, which turns one choice into uncorrelated pairs."""
        pending = [self.arms]
        while pending:
            arms = pending.pop()
            if len(arms) > 1:
                rows = slice(self[group, arms[0]].start, self[group, arms[-1]].stop)
                fork = Fork(rows, arms.start, arms[len(arms) // 2], arms.stop)
                pending += [range(fork.low, fork.middle), range(fork.middle, fork.high)]
                yield fork

    def sums(self, values: Array) -> Array:
        """The rows' values added up, by group and arm."""
        return np.reshape([values[self[cell]].sum() for cell in self], self.sizes.shape)

    def grams(self, matrix: Matrix, counts: Array | None = None) -> Array:
        """The cross-products of a matrix's columns, by group and arm."""
        width = matrix.stored.shape[1]
        out = np.empty((*self.sizes.shape, width, width))
        for cell in self:
            out[cell] = matrix.gram(self[cell], None if counts is None else counts[self[cell]])
        return out


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays in cell order.

    With ``counts``, each row stands for that many of a whole sample, whose ``keys``,
    ``clustering`` and ``grams`` these still are.
    """

    names: Names
    positions: Array  # in the user's table
    keys: RowKeys
    clustering: Clustering
    cells: Cells
    outcome: Array  # less ``offset``, as is ``untreated_value``
    offset: float
    treatment: Array
    group: Array
    weights: Array | None
    covariates: Matrix  # the annotations, with the conditioning variables among them
    grams: Array  # the covariates' unweighted cross-products, by group and arm
    conditions: Matrix | None
    features: ImageFeatures | None
    untreated_value: float | None  # Y(0), if it is one number
    correct_value: int | None  # None unless the outcome is binary
    added: tuple[str, ...] = ()  # the last covariates, if the search found any
    counts: Array | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def tally(self) -> Array:
        """How many rows each stands for."""
        return np.ones(len(self)) if self.counts is None else self.counts

    @property
    def given_columns(self) -> int:
        """How many of the covariates are the user's own. The searched terms follow them."""
        return len(self.covariates.names) - len(self.added)

    @property
    def size(self) -> int:
        """The number of values in the annotations and the features."""
        return self.covariates.size + (0 if self.features is None else self.features.values.size)

    @property
    def binary(self) -> bool:
        return self.correct_value is not None

    @property
    def clusters(self) -> Array | None:
        return self.keys.cluster_codes

    @property
    def groups(self) -> list[slice]:
        return self.cells.groups

    @property
    def cell_codes(self) -> Array:
        """A number for each row's cell."""
        return np.repeat(np.arange(self.cells.sizes.size), self.cells.sizes.ravel())

    @property
    def modelled_arms(self) -> list[int]:
        """The arms whose outcome is not fixed, from the last down."""
        fixed = None if self.untreated_value is None else UNTREATED
        return [arm for arm in reversed(self.cells.arms) if arm != fixed]

    @property
    def variances(self) -> Array:
        gram = self.grams.sum(axis=(0, 1)) / self.tally.sum()
        return np.asarray(np.diag(gram)[1:] - gram[0, 1:] ** 2)

    def upper(self, fork: Fork) -> Array:
        """1 for each of a fork's rows that lies in its upper arms, and 0 for the others."""
        return np.asarray(self.treatment[fork.rows] >= fork.middle, dtype=float)

    def counted(self, counts: Array | None) -> Array:
        """The replicates' counts, or for None the sample's own as the only replicate."""
        return self.tally[None] if counts is None else counts

    def weighted(self, counts: Array) -> Array:
        return counts if self.weights is None else counts * self.weights

    def check_cells(self, kept: Array, when: str = "") -> None:
        """Refuse a cell that is empty, or too small to have a variance."""
        present = self.weighted(kept) > 0
        for group, arm in product(GROUPS, reversed(self.cells.arms)):
            cell = self.cells[group, arm]
            _check_cell(self.names, group, arm, int(present[cell].sum()), "row", when)
            if self.clusters is not None:
                count = int(np.count_nonzero(np.bincount(self.clusters[cell][present[cell]])))
                _check_cell(self.names, group, arm, count, "cluster", when)


def arrange(rows: Rows, question: Question, remarks: Remarks) -> Sample:
    """Sort a pair of groups' rows into cells, and code their covariates."""
    pooling = Pooling()
    if question.classes:
        rows, pooling = pool_thin_classes(rows, question, remarks)
    arms = len(pooling.classes or ARMS)
    cell = (arms * rows.group + rows[question.treatment]).astype(np.int16)
    cells = Cells(np.bincount(cell, minlength=len(GROUPS) * arms).reshape(len(GROUPS), arms))
    rows = rows.take(np.argsort(cell, kind="stable"))
    treatment = rows[question.treatment]
    names = _names(rows, question, pooling)
    if not cells.sizes[:, UNTREATED].any():
        _refuse_kinds(rows, names)
    for arm, group in product(reversed(cells.arms), GROUPS):
        _check_cell(names, group, arm, cells.sizes[group, arm], "row", "")
    observed = code_outcome(rows[question.outcome], treatment, question, remarks)
    offset = outcome_offset(observed)
    outcome = observed - offset

    roles = {"outcome": outcome, "treatment": treatment, "group": rows.group.astype(float)}
    matrix = rows.covariates.matrix(rows.positions, also=rows.conditions)
    remarks.extend(matrix.diagnostics)
    if question.classes:
        del roles["treatment"]  # the codes of classes are not numbers
        check_width(arms, len(matrix.names))
    covariates, grams = _usable(matrix, cells, roles, remarks)
    conditions = None
    if rows.conditions:
        conditions, _ = _usable(rows.conditions.matrix(rows.positions), cells, roles, remarks)
    features = None
    if rows.settings:
        features = gather_features(rows, question.treatment, covariates, question.min_cell, remarks)
        as_seen = rows[question.outcome]
        if np.isfinite(as_seen).all() and (as_seen != observed).any():
            features = replace(features, overwritten=as_seen - offset)
    untreated = outcome[treatment == UNTREATED]
    fixed = float(untreated[0]) if names.has_untreated and np.ptp(untreated) == 0 else None
    sample = Sample(
        names=names,
        positions=rows.positions,
        keys=rows.keys,
        clustering=Clustering.of(rows),
        cells=cells,
        outcome=outcome,
        offset=offset,
        treatment=treatment,
        group=roles["group"],
        weights=rows.weights,
        covariates=covariates,
        grams=grams,
        conditions=conditions,
        features=features,
        untreated_value=fixed,
        correct_value=right_answer(observed, fixed, question, remarks),
    )
    sample.check_cells(
        np.ones(len(rows)), "" if rows.weights is None else " with a positive weight"
    )
    if features is not None:
        for arm in sample.modelled_arms:
            check_shared(features, cells.of_arm(arm), names.where(arm))
    return sample


def _names(rows: Rows, question: Question, pooling: Pooling) -> Names:
    conditions = tuple(rows.conditions.variables)
    if rows.conditions and not conditions:
        conditions = ("the conditioning variables",)
    return Names(
        question.outcome,
        question.treatment,
        rows.contrast,
        rows.cluster_name,
        rows.weights_name,
        conditions,
        question.untreated,
        *pooling,
    )


def _refuse_kinds(rows: Rows, names: Names) -> None:
    if lacking := [name for name, absent in rows.covariates.missing() if absent.any()]:
        raise IdentificationError(
            f"No row with {names.where(UNTREATED)} is left once those that lack {listing(lacking)} "
            "are dropped. What only the class has, such as its kind, belongs in settings."
        )


def _check_cell(names: Names, group: int, arm: int, count: int, unit: str, when: str) -> None:
    if count < 2:
        state = "" if names.classes else "treated " if arm == TREATED else "untreated "
        amount = f"only one {state}{unit}" if count else f"no {state}rows"
        raise IdentificationError(
            f"Group {names.contrast.labels[group]} has {amount} ({names.where(arm)}){when}, "
            f"so the effect of {names.treatment} cannot be estimated in it. Add such rows, or "
            "choose another class."
        )


def _usable(
    matrix: Matrix, cells: Cells, roles: dict[str, Array], remarks: Remarks
) -> tuple[Matrix, Array]:
    """The matrix without its redundant columns, and its cross-products by cell."""
    grams = cells.grams(matrix)
    if not matrix.names:
        return matrix, grams
    keep, dropped = usable_columns(matrix, grams.sum(axis=(0, 1)), roles, given="group")
    remarks.extend(dropped)
    if keep.all():
        return matrix, grams
    at = np.flatnonzero(np.r_[True, keep])
    return matrix.select(keep), grams[..., at[:, None], at]
