"""What is to be decomposed, and the prepared rows arranged for that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.pooling import Pooling, hidden_prevalence, pool_thin_classes
from gapdecomp.decomposition.score import ARMS, GROUPS, TREATED, UNTREATED
from gapdecomp.decomposition.settings import ImageFeatures
from gapdecomp.diagnostics import Diagnostic, Diagnostics, unused_options, warning
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    IdentificationError,
    RecodedOutcomeWarning,
    listing,
)
from gapdecomp.inference.influence import Clustering, without_share
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare

MIN_CELL = 10
_SHAPE = "outcome ~ treatment | group"
_EVERY = slice(None)


@dataclass(frozen=True)
class Question:
    """What to decompose: two variables of the prepared rows, and what is known of the class."""

    outcome: str
    treatment: str
    untreated_outcome: float | None = None
    correct_value: int | None = None  # the outcome's value for a right answer, if the user said
    untreated: Any = None  # the class's level for its absence, if the user said
    classes: tuple[Any, ...] = ()  # the levels by code, unless the class is present or absent
    min_cell: int = MIN_CELL

    def __post_init__(self) -> None:
        if not isinstance(self.untreated_outcome, bool | None):
            arguments.number(self.untreated_outcome, "untreated_outcome")
        if self.correct_value not in (None, 0, 1):
            raise GapDecompError(f"correct_value must be 1 or 0, not {self.correct_value!r}.")
        arguments.count(self.min_cell, "min_cell", low=2)
        if self.classes and self.untreated_outcome is not None and self.untreated is None:
            raise GapDecompError(
                f"untreated_outcome needs untreated, the level of {self.treatment} that means no "
                "class."
            )

    @property
    def variables(self) -> list[Variable]:
        """What ``prepare`` must be asked for."""
        needed_where = None if self.untreated_outcome is None else self.treatment
        kind: Any = "classes" if self.classes else "class"
        return [
            Variable(self.treatment, kind, "treatment", untreated=self.untreated),
            Variable(self.outcome, "number", "outcome", needed_where),
        ]


def read_question(
    formula: str,
    data: Any,
    *,
    focal: Any = None,
    reference: Any = None,
    every: bool = False,
    checked: Any = None,
    check_probability: Any = None,
    bins: Any = None,
    untreated: Any = None,
    untreated_outcome: float | None = None,
    correct_value: int | None = None,
    min_cell: int = MIN_CELL,
    **columns: Any,
) -> tuple[Question, Rows]:
    """The question and its rows, of a pair of groups or of ``every`` one.

    ``columns`` are the covariates, weights and so on, as ``prepare`` takes them.
    """
    frame = as_frame(data)
    parsed = parse(formula, _SHAPE, frame.columns, classes=True, crossed=True)
    group = Group(parsed.group, focal, reference, every, checked, check_probability, bins)
    name = parsed.right[0]
    many = parsed.categorical or coding.has_many_classes(column(frame, name))
    if many and not parsed.categorical and untreated is None:
        # Categories that are 0 and 1 in the groups compared are binary, whatever others have.
        used = prepare(frame, [], group=group).column(name).dropna().unique()
        many = not np.isin([coding.as_number(level) for level in used], (0, 1)).all()
    classes = tuple(coding.classes(column(frame, name), untreated)[1]) if many else ()
    question = Question(
        parsed.left[0], name, untreated_outcome, correct_value, untreated, classes, min_cell
    )
    rows = prepare(frame, question.variables, group=group, features=True, **columns)
    return question, as_sampled(rows, rows[name], [rows[question.outcome]])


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
    correct_value_given: bool = False

    @property
    def has_untreated(self) -> bool:
        """Whether the first arm stands for no class."""
        return not self.classes or self.untreated is not None

    @property
    def levels(self) -> tuple[Any, ...]:
        return self.classes or ARMS

    def where(self, arm: int) -> str:
        return f"{self.treatment} = {self.levels[arm]}"


@dataclass(frozen=True, eq=False)
class Cells:
    """Where each group's and each arm's rows are, once they are sorted by both."""

    sizes: Array  # by group and arm

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return product(GROUPS, self.arms)

    def __getitem__(self, cell: tuple[int, int]) -> slice:
        group, arm = cell
        return self.between(group, arm, arm + 1)

    def between(self, group: int, low: int, high: int) -> slice:
        """A group's rows in the arms from ``low`` up to ``high``."""
        start = int(self.sizes[:group].sum() + self.sizes[group, :low].sum())
        return slice(start, start + int(self.sizes[group, low:high].sum()))

    @property
    def arms(self) -> range:
        return range(self.sizes.shape[1])

    @property
    def groups(self) -> list[slice]:
        return [self.between(group, 0, len(self.arms)) for group in GROUPS]

    @cached_property
    def codes(self) -> Array:
        """A number for each row's cell."""
        return np.repeat(np.arange(self.sizes.size), self.sizes.ravel())

    def of_arm(self, arm: int) -> list[slice]:
        """Each group's rows in one arm."""
        return [self[group, arm] for group in GROUPS]

    def sums(self, values: Array) -> Array:
        """The rows' values added up, by group and arm."""
        return np.reshape([values[self[cell]].sum() for cell in self], self.sizes.shape)

    def check(self, names: Names, used: Array, clusters: Array | None, when: str) -> None:
        """Refuse a cell whose ``used`` rows are too few to have a variance."""
        for arm, group in product(reversed(self.arms), GROUPS):
            cell = self[group, arm]
            count = np.count_nonzero(used[cell])
            if count > 1 and (clusters is None or np.ptp(clusters[cell][used[cell]])):
                continue
            state = "" if names.classes else "treated " if arm == TREATED else "untreated "
            unit = "row" if count == 1 else "cluster"
            amount = f"only one {state}{unit}" if count else f"no {state}rows"
            raise IdentificationError(
                f"Group {names.contrast.labels[group]} has {amount} ({names.where(arm)}){when}, "
                f"so the effect of {names.treatment} cannot be estimated in it. Add such rows, or "
                "choose another class."
            )


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays in cell order, in which each row stands for ``counts`` equal rows of the table.

    ``keys``, ``clustering`` and ``codes`` are for those rows of the table.
    """

    names: Names
    keys: RowKeys
    clustering: Clustering
    cells: Cells
    counts: Array
    outcome: Array  # less ``offset``, as is ``untreated_value``
    offset: float
    weights: Array | None
    covariates: Matrix  # the annotations, with the conditioning variables among them
    variances: Array  # of the covariates
    conditions: Matrix | None
    features: ImageFeatures | None
    untreated_value: float | None  # Y(0), if it is one number
    correct_value: int | None  # None unless the outcome is binary
    hidden_prevalence: tuple[float, float] = (0, 0)  # how far pooling may lower and raise it
    added: tuple[str, ...] = ()  # the last covariates, if the search found any
    folds: Sequence[Array] = ()  # of a user's learners, for each of the repeats
    codes: Array | None = None  # which row stands for each of the table's, if any were merged

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def group(self) -> Array:
        return np.asarray(self.cells.codes // len(self.cells.arms))

    @cached_property
    def arm(self) -> Array:
        return np.asarray(self.cells.codes % len(self.cells.arms))

    @property
    def groups(self) -> list[slice]:
        return self.cells.groups

    @property
    def clusters(self) -> Array | None:
        return self.keys.cluster_codes

    @property
    def binary(self) -> bool:
        return self.correct_value is not None

    @property
    def given_columns(self) -> int:
        """How many of the covariates are the user's own. The searched terms follow them."""
        return len(self.covariates.names) - len(self.added)

    @property
    def modelled_arms(self) -> list[int]:
        """The arms whose outcome is not fixed, from the last down."""
        fixed = None if self.untreated_value is None else UNTREATED
        return [arm for arm in reversed(self.cells.arms) if arm != fixed]

    @cached_property
    def table_cells(self) -> Cells:
        """The cells of the table's own rows."""
        return Cells(self.cells.sums(self.counts).astype(np.intp))

    def weighted(self, counts: Array) -> Array:
        return counts if self.weights is None else counts * self.weights

    @property
    def in_images(self) -> Sample:
        """For what counts rows and ignores weights: a copy counts as its share of an image."""
        if (copies := self.keys.copies) is None:
            return self
        return replace(self, counts=copies.shares, weights=self.weighted(1 / copies.shares))

    def rarest_share(self, weights: Array) -> float:
        """The least share that an arm has of a group."""
        sizes = self.cells.sums(weights)
        return float((sizes / sizes.sum(axis=1, keepdims=True)).min())

    def spread(self, values: Array) -> Array:
        """From a value for each row, one for each of the table's rows."""
        return values if self.codes is None else values.take(self.codes, axis=-1)

    def by_unit(self, totals: Array, rows: slice = _EVERY) -> Array:
        """From sums over each row, those over each cluster, or else each of the table's rows.

        With clusters, the sums may be for only some ``rows``.
        """
        if self.clusters is None:
            return totals if self.codes is None else self.spread(totals / self.counts)
        return np.asarray((self._shares[:, rows] @ totals.T).T)

    def squares(self, totals: Array, rows: slice) -> Array:
        """From sums over each of some ``rows``, the sum of the units' squared sums."""
        if self.clusters is None:
            return np.asarray(totals**2 @ (1 / self.counts[rows]))
        return np.asarray((self.by_unit(totals, rows) ** 2).sum(axis=-1))

    def left_out(self, influence: Array, weights: Array, rows: slice) -> Array:
        """From some ``rows``' influence on their weighted means, each cluster's whole part."""
        shares = self.by_unit(weights[rows] / weights[rows].sum(), rows)
        return np.asarray(self.by_unit(influence, rows) * without_share(shares))

    def on_group_means(self, influence: Array, weights: Array) -> Array:
        """From the rows' influence on means within groups, the units'."""
        if self.clusters is None:
            return self.by_unit(influence)
        first, second = (self.left_out(influence[:, rows], weights, rows) for rows in self.groups)
        return np.asarray(first + second)

    @cached_property
    def members(self) -> Any:
        """Each cluster's copies of each row, if there are clusters."""
        if (clusters := self.keys.joined.cluster_codes) is None:
            return None
        rows = self.spread(np.arange(len(self)))
        return sparse.csr_array((np.ones(len(rows)), (clusters, rows)))

    @cached_property
    def _shares(self) -> Any:
        return sparse.csc_array(self.members.multiply(1 / self.counts))


def arrange(rows: Rows, question: Question) -> tuple[Sample, Rows, Diagnostics]:
    """Sort a pair of groups' rows into cells, and code their covariates. Returns those rows too."""
    pooling, levels = Pooling(), rows[question.treatment]
    found: Diagnostics = ()
    if question.classes:
        rows, pooling, found = pool_thin_classes(
            rows,
            question.treatment,
            question.classes,
            question.untreated is not None,
            question.min_cell,
        )
    arms = len(pooling.classes or ARMS)
    cell = (arms * rows.group + rows[question.treatment]).astype(np.int16)
    cells = Cells(np.bincount(cell, minlength=len(GROUPS) * arms).reshape(len(GROUPS), arms))
    order = np.argsort(cell, kind="stable")
    rows = rows.take(order)
    names = _names(rows, question, pooling)
    _check_cells(rows, cells, names)

    arm = rows[question.treatment]
    seen = rows[question.outcome]
    fixed = question.untreated_outcome
    recoded = seen if fixed is None else np.where(arm == UNTREATED, fixed, seen)
    offset = _offset(recoded, question.outcome)
    outcome = recoded - offset
    untreated = outcome[arm == UNTREATED]
    constant = float(untreated[0]) if names.has_untreated and np.ptp(untreated) == 0 else None
    found += tuple(_outcome_checks(seen, recoded, question))

    roles = {"outcome": outcome, "treatment": arm, "group": rows.group.astype(float)}
    matrix = rows.covariates.matrix(rows.positions, also=rows.conditions)
    if question.classes:
        del roles["treatment"]  # the codes of classes are not numbers
        what = "Classes times covariate columns"
        limits.check(arms * len(matrix.names), limits.CLASS_COLUMNS, what, "Use fewer of either.")
    covariates, variances, dropped = _usable(matrix, roles)
    found += matrix.diagnostics + dropped
    conditions = features = None
    if rows.conditions:
        conditions, _, dropped = _usable(rows.conditions.matrix(rows.positions), roles)
        found += dropped
    if rows.settings:
        features = ImageFeatures.of(rows, question.treatment, covariates, question.min_cell)
        found += features.matrix.diagnostics
        if np.isfinite(seen).all() and (seen != recoded).any():
            features = replace(features, overwritten=seen - offset)
    # An outcome that never varies without the class is taken to be right there.
    right = next(v for v in (question.correct_value, constant, 1) if v is not None)
    sample = Sample(
        names=names,
        keys=rows.keys,
        clustering=Clustering.of(rows),
        cells=cells,
        counts=np.ones(len(rows)),
        outcome=outcome,
        offset=offset,
        weights=rows.weights,
        covariates=covariates,
        variances=variances,
        conditions=conditions,
        features=features,
        untreated_value=constant,
        correct_value=int(right) if coding.is_binary(recoded) else None,
    )
    if pooling.pooled:
        given = levels[order], rows.group, rows.weights_or_ones, outcome
        sample = replace(sample, hidden_prevalence=hidden_prevalence(*given, arm == arms - 1))
    for k in sample.modelled_arms:
        if features is not None:
            features.check_shared(cells.of_arm(k), names.where(k))
    return sample, rows, found


def _names(rows: Rows, question: Question, pooling: Pooling) -> Names:
    conditions = tuple(rows.conditions.variables)
    if rows.conditions and not conditions:
        conditions = ("the conditioning variables",)
    own = (rows.contrast, rows.cluster_name or None, rows.weights_name, conditions)
    return Names(
        question.outcome,
        question.treatment,
        *own,
        question.untreated,
        *pooling,
        question.correct_value is not None,
    )


def _check_cells(rows: Rows, cells: Cells, names: Names) -> None:
    if not cells.sizes[:, UNTREATED].any() and (
        lacking := [name for name, absent in rows.covariates.missing() if absent.any()]
    ):
        raise IdentificationError(
            f"No row with {names.where(UNTREATED)} is left once those that lack {listing(lacking)} "
            "are dropped. What only the class has, such as its kind, belongs in settings."
        )
    when = "" if rows.weights is None or rows.copies else " with a positive weight"
    cells.check(names, rows.weights_or_ones > 0, rows.cluster_codes, when)


def _offset(outcome: Array, name: str) -> float:
    """What to subtract from an outcome so far from zero that sums of it would lose its spread."""
    size = np.abs(outcome).max()
    if size > 0 and not 1e-100 < size < 1e100:
        raise DataError(f"The outcome {name!r} is too large or too small to square. Rescale it.")
    middle = float(np.median(outcome[:: max(1, len(outcome) // 256)]))
    return middle if abs(middle) > 1e4 * np.ptp(outcome) > 0 else 0.0


def _outcome_checks(seen: Array, recoded: Array, question: Question) -> Iterator[Diagnostic]:
    if changed := int(((recoded != seen) & ~np.isnan(seen)).sum()):
        yield warning(
            RecodedOutcomeWarning,
            "recoded_outcome",
            "untreated_outcome={value:g} overwrote {rows:,} observed values of {outcome}. 'total' "
            "is the gap in the recoded outcome, not the observed one.",
            value=question.untreated_outcome,
            rows=changed,
            outcome=question.outcome,
        )
    unused = question.correct_value is not None and not coding.is_binary(recoded)
    yield from unused_options({"correct_value": unused}, f"{question.outcome} is not a 0/1 outcome")


def _usable(matrix: Matrix, roles: dict[str, Array]) -> tuple[Matrix, Array, Diagnostics]:
    """The matrix without its redundant columns, and the variances of the others."""
    if not matrix.names:
        return matrix, np.zeros(0), ()
    with np.errstate(over="ignore", invalid="ignore"):
        gram = matrix.values.T @ matrix.values
    keep, dropped = usable_columns(matrix, gram, roles, given="group")
    means = gram / gram[0, 0]
    return matrix.select(keep), (np.diag(means) - means[0] ** 2)[1:][keep], dropped
