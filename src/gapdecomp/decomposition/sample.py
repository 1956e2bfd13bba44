"""The rows of one decomposition: checked, coded, and sorted by group and treatment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError, RecodedOutcomeWarning, Remarks
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inputs import coding
from gapdecomp.inputs.covariates import Covariates, Matrix
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import column, complete_rows, is_missing, per_row
from gapdecomp.inputs.groups import Contrast, ordered_levels, two_groups

SHAPE = "outcome ~ treatment | group"


@dataclass(frozen=True)
class Names:
    """What the user calls things, for messages and summaries."""

    outcome: str
    treatment: str
    contrast: Contrast
    cluster: str | None
    weights: str | None
    conditions: tuple[str, ...]
    kinds: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays in cell order. Group 0 is the reference group and group 1 the focal group."""

    names: Names
    rows: Array  # positions in the user's table
    eligible: Array  # which of that table's rows are not in some third group
    edges: Array  # cell (g, d) is rows edges[2g + d] to edges[2g + d + 1]
    outcome: Array
    treatment: Array
    group: Array
    weights: Array | None
    clusters: Array | None
    covariates: Matrix  # the conditioning variables are among them
    grams: Array  # the covariates' unweighted cross-products, by group and treatment
    conditions: Matrix | None
    kinds: Array | None  # subtype codes, -1 where untreated
    settings: pd.DataFrame  # the treated rows' named covariates and subtype, for supplement
    untreated_value: float | None  # Y(0), if it is one number

    def __len__(self) -> int:
        return len(self.rows)

    def cell(self, g: int, d: int) -> slice:
        return slice(int(self.edges[2 * g + d]), int(self.edges[2 * g + d + 1]))

    @property
    def groups(self) -> list[slice]:
        return [slice(self.cell(g, 0).start, self.cell(g, 1).stop) for g in (0, 1)]

    @property
    def variances(self) -> Array:
        gram = self.grams.sum(axis=(0, 1)) / len(self)
        return np.asarray(np.diag(gram)[1:] - gram[0, 1:] ** 2)

    def weighted(self, counts: Array) -> Array:
        return counts if self.weights is None else counts * self.weights

    def check_cells(self, kept: Array, when: str = "") -> None:
        """Refuse a cell that is empty, or too small to have a variance."""
        present = self.weighted(kept) > 0
        for g in (0, 1):
            for d in (1, 0):
                cell = self.cell(g, d)
                count, unit = int(present[cell].sum()), "row"
                if count > 1 and self.clusters is not None:
                    count, unit = len(np.unique(self.clusters[cell][present[cell]])), "cluster"
                _check_cell(self.names, g, d, count, unit, when)


def _check_cell(names: Names, g: int, d: int, count: int, unit: str, when: str) -> None:
    if count < 2:
        state = "treated" if d else "untreated"
        amount = f"only one {state} {unit}" if count else f"no {state} rows"
        raise IdentificationError(
            f"Group {names.contrast.labels[g]} has {amount} ({names.treatment} = {d}){when}, so "
            f"the effect of {names.treatment} cannot be estimated in it. Add such rows, or choose "
            "another class."
        )


def read_sample(
    formula: str,
    frame: pd.DataFrame,
    remarks: Remarks,
    *,
    covariates: Any,
    conditional_on: Any = None,
    focal: Any = None,
    reference: Any = None,
    id: str = "id",
    untreated_outcome: float | None = None,
    subtypes: Any = None,
    weights: Any = None,
    cluster: Any = None,
) -> Sample:
    parsed = parse(formula, SHAPE, frame.columns)
    outcome, treatment = parsed.left[0], parsed.right[0]
    columns = {name: column(frame, name) for name in (outcome, treatment, parsed.group)}
    contrast, group, eligible = two_groups(columns[parsed.group], focal, reference, remarks)
    d, y = np.full(len(frame), np.nan), np.full(len(frame), np.nan)
    d[eligible] = coding.binary(columns[treatment][eligible])
    y[eligible] = coding.measure(columns[outcome][eligible], remarks)
    observed = y
    if untreated_outcome is not None:
        y = np.where(d == 0, untreated_outcome, y)

    roles = {outcome: "outcome", treatment: "treatment", parsed.group: "group"}
    kinds = None if subtypes is None else per_row(frame, subtypes, "subtypes")
    if isinstance(subtypes, str):
        roles.setdefault(subtypes, "subtype, which only treated rows have")
    confounders = Covariates(covariates, frame, id=id, roles=roles)
    held = Covariates(conditional_on, frame, id=id, roles=roles)
    units = None if cluster is None else per_row(frame, cluster, "cluster")
    survey = None if weights is None else per_row(frame, weights, "weights")
    missing = {outcome: np.isnan(y), treatment: np.isnan(d), parsed.group: np.isnan(group)}
    extra = [*confounders.missing().items(), *held.missing().items()]
    if units is not None:
        extra.append((str(units.name), is_missing(units)))
    for name, mask in extra:
        missing[name] = missing.get(name, mask) | mask
    rows = complete_rows(missing, eligible, remarks)

    cells = (2 * group[rows] + d[rows]).astype(np.int8)
    rows = rows[np.argsort(cells, kind="stable")]
    sizes = np.bincount(cells, minlength=4)
    y, d, group, observed = y[rows], d[rows], group[rows], observed[rows]
    kind_codes, kind_names = _subtypes(kinds, rows, d, remarks)
    names = Names(
        outcome,
        treatment,
        contrast,
        None if units is None else str(units.name),
        None if survey is None else str(survey.name),
        tuple(held.variables) or (("the conditioning variables",) if held else ()),
        kind_names,
    )
    for index in (1, 3, 0, 2):
        _check_cell(names, index // 2, index % 2, sizes[index], "row", "")
    _check_outcome(names, y, observed, untreated_outcome, remarks)

    edges = np.r_[0, np.cumsum(sizes)]
    variables = {"outcome": y, "treatment": d, "group": group}
    matrix, grams = _usable(confounders.matrix(rows, also=held), edges, variables, remarks)
    untreated = y[d == 0]
    named = (
        confounders.variables | held.variables | ({} if kinds is None else {str(kinds.name): kinds})
    )
    sample = Sample(
        names=names,
        rows=rows,
        eligible=eligible,
        edges=edges,
        outcome=y,
        treatment=d,
        group=group,
        weights=None if survey is None else coding.sampling_weights(survey.iloc[rows]),
        clusters=None if units is None else coding.cluster_codes(units.iloc[rows], remarks),
        covariates=matrix,
        grams=grams,
        conditions=_usable(held.matrix(rows), edges, variables, remarks)[0] if held else None,
        kinds=kind_codes,
        settings=pd.DataFrame({name: v.array.take(rows[d == 1]) for name, v in named.items()}),
        untreated_value=float(untreated[0]) if np.ptp(untreated) == 0 else None,
    )
    sample.check_cells(np.ones(len(rows)), "" if survey is None else " with a positive weight")
    return sample


def _subtypes(
    kinds: pd.Series | None, rows: Array, d: Array, remarks: Remarks
) -> tuple[Array | None, tuple[str, ...]]:
    if kinds is None:
        return None, ()
    codes = np.full(len(rows), -1)
    codes[d == 1], levels = ordered_levels(kinds.iloc[rows[d == 1]])
    limits.check(
        len(levels), limits.SUBTYPES, f"Subtypes in {kinds.name!r}", "Merge the rare ones."
    )
    # Dropping these rows, all of them treated, would change the class's prevalence.
    if (unknown := (codes < 0) & (d == 1)).any():
        codes[unknown], levels = len(levels), [*levels, "(missing)"]
        remarks.note(
            f"{unknown.sum():,} treated rows have no {kinds.name}, and form the subtype (missing)."
        )
    return codes, tuple(map(str, levels))


def _check_outcome(
    names: Names, y: Array, observed: Array, fixed: float | None, remarks: Remarks
) -> None:
    if np.ptp(y) == 0:
        raise IdentificationError(
            f"The outcome {names.outcome!r} is constant ({y[0]:g} in every row), so there is no "
            "gap to decompose."
        )
    if not 1e-100 < np.abs(y).max() < 1e100:
        raise DataError(
            f"The outcome {names.outcome!r} is too large or too small to square. Rescale it."
        )
    if changed := int(((y != observed) & ~np.isnan(observed)).sum()):
        remarks.warn(
            RecodedOutcomeWarning(
                f"untreated_outcome={fixed:g} overwrote {changed:,} observed values of "
                f"{names.outcome}. 'total' is the gap in the recoded outcome, not the observed one."
            )
        )


def _usable(
    matrix: Matrix, edges: Array, variables: dict[str, Array], remarks: Remarks
) -> tuple[Matrix, Array]:
    """The matrix without its redundant columns, and its cross-products by cell."""
    with np.errstate(over="ignore", invalid="ignore"):
        grams = np.array([part.T @ part for part in np.split(matrix.values, edges[1:-1])])
    if matrix.names:
        keep = usable_columns(matrix, grams.sum(axis=0), variables, remarks, given="group")
        if not keep.all():
            at = np.flatnonzero(np.r_[True, keep])
            matrix, grams = matrix.select(keep), grams[:, at[:, None], at]
    return matrix, grams.reshape(2, 2, *grams.shape[1:])
