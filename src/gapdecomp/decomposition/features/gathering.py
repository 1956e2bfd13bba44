"""A sample's image features, from the prepared rows."""

from __future__ import annotations

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.decomposition.estimands import GROUPS
from gapdecomp.decomposition.features.marks import ImageFeatures
from gapdecomp.errors import DataError, IdentificationError, listing
from gapdecomp.inference.linear import independent
from gapdecomp.inputs.matrix import Matrix
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.settings import CodedSettings


def gather_features(
    rows: Rows, treatment: str, annotations: Matrix, fewest: int, remarks: Remarks
) -> ImageFeatures:
    """``rows`` are in cell order. Their ``others`` have the class coded as they have."""
    parts = [rows] if rows.others is None else [rows, rows.others]
    positions = np.concatenate([part.positions for part in parts])
    arm = np.concatenate([part[treatment] for part in parts]).astype(np.intp)
    group = rows.group
    units = rows.keys.units
    if (others := rows.others) is not None:
        group = np.r_[group, len(GROUPS) + others.group]
        annotations = rows.covariates.matrix(positions, also=rows.conditions)
        units = np.r_[units, _other_units(rows, others)]
    coded = CodedSettings.of(rows.settings, positions, group, arm, fewest)
    remarks.extend(coded.matrix.diagnostics)
    _check_values(coded.matrix, arm, treatment)
    return ImageFeatures(
        coded=coded,
        annotations=annotations,
        positions=positions,
        group=group,
        arm=arm,
        weights=np.concatenate([part.weights_or_ones for part in parts]),
        units=units,
        fewest=fewest,
    )


def _check_values(matrix: Matrix, arm: Array, treatment: str) -> None:
    x = matrix.columns
    terms = listing(dict.fromkeys(matrix.terms))
    if max(x.max(), -x.min()) > 1e100:
        raise DataError(f"The settings {terms} have values too large to square. Rescale them.")
    first = np.unique(arm, return_index=True)[1][arm]
    if all((column == column[first]).all() for column in x.T):
        raise IdentificationError(
            f"The settings {terms} are the same in all rows with one value of {treatment}, so they "
            "can show no selection."
        )


def _other_units(rows: Rows, others: Rows) -> Array:
    """A cluster that the pair has too keeps its number there."""
    if rows.clusters is None or others.clusters is None:
        return len(rows) + np.arange(len(others))
    known = rows.clusters.levels
    every = known.append(others.clusters.levels).unique()
    return np.asarray(every.get_indexer(others.clusters.levels)[others.clusters.codes])


def check_shared(features: ImageFeatures, cells: list[slice], where: str) -> None:
    """Refuse named settings that tell, within one class, exactly which group a row is in."""
    named = np.flatnonzero(~features.coded.in_vectors)
    rows = np.r_[cells[0], cells[1]]
    rows = rows[features.weights[rows] > 0]
    if not 0 < 2 * len(named) < len(rows):
        return
    x = features.values[np.ix_(rows, named)]
    x = np.column_stack([np.ones(len(x)), x - x[0], features.group[rows]])
    if not independent(x.T @ x)[-1]:
        terms = dict.fromkeys(features.coded.matrix.terms[j] for j in named)
        raise IdentificationError(
            f"Among rows with {where}, the settings {listing(terms)} tell exactly which group a "
            "row is in. The groups share no setting, so what is due to the settings cannot be told "
            "from what is due to the group. Use coarser settings that both groups have."
        )
