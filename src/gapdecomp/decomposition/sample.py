"""What is to be decomposed, and the prepared rows arranged for that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.decomposition.pooling import hidden_prevalence, pool_thin_classes
from gapdecomp.decomposition.score import ARMS, GROUPS, UNTREATED, shares_of
from gapdecomp.decomposition.settings import ImageFeatures
from gapdecomp.diagnostics import Diagnostic, Diagnostics, unused_options, warning
from gapdecomp.errors import DataError, IdentificationError, RecodedOutcomeWarning, listing
from gapdecomp.inference.influence import Clustering, without_share
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.ids import RowKeys
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare

MIN_CELL = 10
_STRIP = 2048
_COPIED_CELLS = 2**21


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
            raise DataError(f"correct_value must be 1 or 0, not {self.correct_value!r}.")
        arguments.count(self.min_cell, "min_cell", low=2)
        if self.classes and self.untreated_outcome is not None and self.untreated is None:
            raise DataError("untreated_outcome needs untreated, the level that means no class.")

    @property
    def variables(self) -> list[Variable]:
        needed_where = None if self.untreated_outcome is None else self.treatment
        kind: Any = "classes" if self.classes else "class"
        treatment = Variable(self.treatment, kind, "treatment", untreated=self.untreated)
        return [treatment, Variable(self.outcome, "number", "outcome", needed_where)]


def class_levels(
    frame: pd.DataFrame, name: str, declared: bool, group: Group, untreated: Any
) -> tuple[Any, ...]:
    """A column's levels, if each is a class; and none if the class is present or absent."""
    many = declared or coding.has_many_classes(column(frame, name))
    if many and not declared and untreated is None:
        # Categories that are 0 and 1 in the groups compared are binary, whatever others have.
        used = prepare(frame, [], group=group).column(name).dropna().unique()
        many = not np.isin([coding.as_number(level) for level in used], (0, 1)).all()
    return tuple(coding.classes(column(frame, name), untreated)[1]) if many else ()


@dataclass(frozen=True)
class Names:
    """What the user calls things, for messages and summaries."""

    outcome: str
    treatment: str
    contrast: Contrast
    weights: str | None
    conditions: tuple[str, ...]
    untreated: Any = None
    classes: tuple[Any, ...] = ()  # each arm's level, unless the class is present or absent
    pooled: tuple[Any, ...] = ()  # the thin classes that share the last arm
    correct_value_given: bool = False

    @property
    def has_untreated(self) -> bool:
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
        return np.repeat(np.arange(self.sizes.size), self.sizes.ravel())

    @cached_property
    def arm(self) -> Array:
        return self.codes % len(self.arms)

    def own(self, by_arm: Sequence[Array]) -> Array:
        """Each row's value for the arm that it is in."""
        return np.concatenate([by_arm[arm][self[group, arm]] for group, arm in self])

    def of_arm(self, arm: int) -> list[slice]:
        return [self[group, arm] for group in GROUPS]

    def sums(self, values: Array) -> Array:
        return np.reshape([values[self[cell]].sum() for cell in self], self.sizes.shape)

    def check(self, names: Names, used: Array, clusters: Array | None, when: str) -> None:
        for arm, group in product(reversed(self.arms), GROUPS):
            cell = self[group, arm]
            count = np.count_nonzero(used[cell])
            if count > 1 and (clusters is None or np.ptp(clusters[cell][used[cell]])):
                continue
            unit = "row" if count == 1 else "cluster"
            amount = f"only one {unit}" if count else "no rows"
            raise IdentificationError(
                f"Group {names.contrast.labels[group]} has {amount} with {names.where(arm)}{when}, "
                f"so the effect of {names.treatment} cannot be estimated in it. Add such rows, or "
                "choose another class."
            )


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays in cell order, in which each row stands for ``counts`` equal rows of the table.

    Every estimate is a function of those counts. ``keys``, ``clustering`` and ``codes`` are for the
    table's own rows.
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
    hidden_prevalence: tuple[float, float]  # how far pooling may lower and raise it
    added: tuple[str, ...] = ()  # the last covariates, if the search found any
    folds: Sequence[Array] = ()  # of a user's learners, for each of the repeats
    codes: Array | None = None  # which row stands for each of the table's, if any were merged

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def group(self) -> Array:
        return self.cells.codes // len(self.cells.arms)

    @property
    def arm(self) -> Array:
        return self.cells.arm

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
        return list(reversed(self.cells.arms[self.untreated_value is not None :]))

    @cached_property
    def table_cells(self) -> Cells:
        return Cells(self.cells.sums(self.counts).astype(np.intp))

    def weighted(self, counts: Array) -> Array:
        return counts if self.weights is None else counts * self.weights

    @property
    def in_images(self) -> Self:
        """For what counts rows and ignores weights: a copy counts as its share of an image."""
        if (copies := self.keys.copies) is None:
            return self
        return replace(self, counts=copies.shares, weights=self.weighted(1 / copies.shares))

    def auto_clip(self, weighted: bool = False) -> float:
        sizes = self.cells.sums(self.weighted(self.counts) if weighted else self.counts)
        return min(0.01, float(shares_of(sizes).min()) / 10)

    def spread(self, values: Array) -> Array:
        """From a value for each row, one for each of the table's rows."""
        return values if self.codes is None else values.take(self.codes, axis=-1)

    def by_unit(self, totals: Array, rows: slice = slice(None)) -> Array:
        """From sums over each row, those over each cluster, or else each of the table's rows.

        With clusters, the sums may be for only some ``rows``.
        """
        if self.clusters is None:
            return totals if self.codes is None else self.spread(totals / self.counts)
        return (self._shares[:, rows] @ totals.T).T

    def squares(self, totals: Array, rows: slice) -> Array:
        """From sums over each of some ``rows``, the sum of the units' squared sums."""
        if self.clusters is None:
            return totals**2 @ (1 / self.counts[rows])
        return (self.by_unit(totals, rows) ** 2).sum(axis=-1)

    def left_out(self, influence: Array, weights: Array, rows: slice) -> Array:
        """From some ``rows``' influence on their weighted means, each cluster's whole part."""
        shares = self.by_unit(weights[rows] / weights[rows].sum(), rows)
        return self.by_unit(influence, rows) * without_share(shares)

    def on_group_means(self, influence: Array, weights: Array) -> Array:
        """From the rows' influence on means within groups, the units'."""
        if self.clusters is None:
            return self.by_unit(influence)
        first, second = (self.left_out(influence[:, rows], weights, rows) for rows in self.groups)
        return first + second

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

    def merged(self) -> Self:
        """With one row for each set that no model can tell apart.

        Discrete covariates leave a few thousand of any number of rows. Those too large to copy are
        left as they are, unless merging would halve them.
        """
        cell, x, held = self.cells.codes, self.covariates, self.conditions
        given = (cell, self.outcome, x.values, self.weights, None if held is None else held.values)
        parts = [part for part in given if part is not None]
        codes, chosen = _alike(parts)
        small = bool(x.names) and x.values.size <= _COPIED_CELLS
        if len(chosen) == len(self) or not (small or 2 * len(chosen) <= len(self)):
            return self
        strips = [slice(start, start + _STRIP) for start in range(0, len(self), _STRIP)]
        if any((part[chosen[codes[at]]] != part[at]).any() for part in parts for at in strips):
            return self  # one huge column can hide the others in a sum
        return replace(
            self,
            codes=codes,
            counts=np.bincount(codes).astype(float),
            cells=Cells(np.bincount(cell[chosen]).reshape(self.cells.sizes.shape)),
            outcome=self.outcome[chosen],
            weights=None if self.weights is None else self.weights[chosen],
            covariates=x.take(chosen),
            conditions=held and held.take(chosen),
        )

    def twins(self) -> Array:
        """A code that rows share if their group and annotations are the same, whatever their class.

        Left out of the fit, each has a lower propensity of its own class than its twins in others.
        """
        return _alike([self.group, self.covariates.values])[0]


def _alike(parts: Sequence[Array]) -> tuple[Array, Array]:
    """A code that equal rows share, in the order of first appearance, and a row with each code."""
    rng = np.random.default_rng(0)
    tables = [part.reshape(len(part), -1) for part in parts]
    # A matrix product may round equal rows differently, by their places.
    key = sum(np.einsum("ij,j->i", own, rng.uniform(1, 2, own.shape[1])) for own in tables)
    codes, keys = pd.factorize(np.asarray(key), use_na_sentinel=False, size_hint=4096)
    chosen = np.empty(len(keys), np.intp)
    chosen[codes] = np.arange(len(codes))
    return codes, chosen


def arrange(rows: Rows, question: Question) -> tuple[Sample, Rows, Diagnostics]:
    """Sort a pair of groups' rows into cells, and code their covariates. Returns those rows too."""
    name, levels = question.treatment, rows[question.treatment]
    rows, classes, pooled, found = pool_thin_classes(
        rows, name, question.classes, question.untreated is not None, question.min_cell
    )
    arms = len(classes or ARMS)
    cell = (arms * rows.group + rows[name]).astype(np.int16)
    cells = Cells(np.bincount(cell, minlength=len(GROUPS) * arms).reshape(len(GROUPS), arms))
    order = np.argsort(cell, kind="stable")
    rows = rows.take(order)
    held = tuple(rows.conditions.variables) or ("the conditioning variables",)
    held = held if rows.conditions else ()
    of_class = question.untreated, classes, pooled, question.correct_value is not None
    names = Names(question.outcome, name, rows.contrast, rows.weights_name, held, *of_class)
    _check_cells(rows, cells, names)

    arm, seen, fixed = rows[name], rows[question.outcome], question.untreated_outcome
    recoded = seen if fixed is None else np.where(arm == UNTREATED, fixed, seen)
    offset = _offset(recoded, question.outcome)
    outcome = recoded - offset
    untreated = outcome[arm == UNTREATED]
    constant = float(untreated[0]) if names.has_untreated and np.ptp(untreated) == 0 else None
    # An outcome that never varies without the class is taken to be right there.
    right = next(v for v in (question.correct_value, constant, 1) if v is not None)
    found += tuple(_outcome_checks(seen, recoded, question))
    hidden = (0.0, 0.0)
    if pooled:
        given = levels[order], rows.group, rows.weights_or_ones, outcome
        hidden = hidden_prevalence(*given, arm == arms - 1)

    roles = {"outcome": outcome, "treatment": arm, "group": rows.group.astype(float)}
    matrix = rows.covariates.matrix(rows.positions, also=rows.conditions)
    if classes:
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
        features = ImageFeatures.of(rows, name, covariates, question.min_cell)
        found += features.matrix.diagnostics
        if np.isfinite(seen).all() and (seen != recoded).any():
            features = replace(features, overwritten=seen - offset)
        for k in reversed(cells.arms[constant is not None :]):
            features.check_shared(cells.of_arm(k), names.where(k))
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
        hidden_prevalence=hidden,
    )
    return sample, rows, found


def _check_cells(rows: Rows, cells: Cells, names: Names) -> None:
    if not cells.sizes[:, UNTREATED].any() and (
        lacking := [name for name, absent in rows.covariates.missing() if absent.any()]
    ):
        raise IdentificationError(
            f"No row with {names.where(UNTREATED)} is left once those that lack {listing(lacking)} "
            "are dropped. What only the class has, such as its kind, belongs in settings."
        )
    when = "" if rows.weights is None or rows.copies else " and a positive weight"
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
        wording = (
            "untreated_outcome={value:g} overwrote {rows:,} observed values of {outcome}. 'total' "
            "is the gap in the recoded outcome, not the observed one."
        )
        values = {"value": question.untreated_outcome, "rows": changed, "outcome": question.outcome}
        yield warning(RecodedOutcomeWarning, "recoded_outcome", wording, **values)
    unused = question.correct_value is not None and not coding.is_binary(recoded)
    yield from unused_options({"correct_value": unused}, f"{question.outcome} is not a 0/1 outcome")


def _usable(matrix: Matrix, roles: dict[str, Array]) -> tuple[Matrix, Array, Diagnostics]:
    if not matrix.names:
        return matrix, np.zeros(0), ()
    with np.errstate(over="ignore", invalid="ignore"):
        gram = matrix.values.T @ matrix.values
    keep, dropped = usable_columns(matrix, gram, roles, given="group")
    means = gram / gram[0, 0]
    return matrix.select(keep), (np.diag(means) - means[0] ** 2)[1:][keep], dropped
