"""Finding the covariates that a model cannot use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, DroppedCovariatesWarning, Remarks
from gapdecomp.inference.linear import COLLINEAR, independent
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.matrix import Matrix


def usable_columns(
    matrix: Matrix,
    gram: Array,
    roles: Mapping[str, Array],
    remarks: Remarks,
    *,
    given: str | None = None,
) -> Array:
    """Flag the covariates to keep, naming the constant and collinear ones.

    ``roles`` holds the model's own variables; a covariate that copies one is refused. ``given``
    names the one among them that enters every regression ahead of the covariates.
    """
    count = len(matrix.values)
    if not np.isfinite(gram).all():
        name = matrix.names[int(np.argmax(np.diag(gram)[1:]))]
        raise DataError(f"The covariate {name!r} has values too large to square. Rescale it.")
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / count
    squares = np.diag(centred).copy()
    keep = squares > count * (1e-14 * matrix.shift) ** 2
    _report_dropped(
        [n for n, k in zip(matrix.names, keep, strict=True) if not k], "constant", remarks
    )

    variables = np.array([values - values.mean() for values in roles.values()])
    products = (variables @ matrix.values)[:, 1:]
    for role, values, product in zip(roles, variables, products, strict=True):
        size = values @ values
        copies = keep & (product**2 > (1 - COLLINEAR) * squares * size)
        if size > 0 and copies.any():
            raise DataError(
                f"The covariate {matrix.names[int(np.argmax(copies))]!r} is a copy of the {role}. "
                "Remove it from the covariates."
            )
        if role == given and size > 0:
            centred = centred - np.outer(product, product) / size

    at = np.flatnonzero(keep)
    block = centred[np.ix_(at, at)]
    if len(at) < count - 2:
        distinct = independent(block)
    else:  # more covariates than rows are all collinear: only repeats are redundant
        copies = block**2 > (1 - COLLINEAR) * np.outer(np.diag(block), np.diag(block))
        distinct = ~np.tril(copies, -1).any(axis=1)
    _report_dropped([matrix.names[i] for i in at[~distinct]], "collinear", remarks)
    keep[at[~distinct]] = False
    return np.asarray(keep)


def usable_matrix(matrix: Matrix, roles: Mapping[str, Array], remarks: Remarks) -> Matrix:
    """The matrix without its constant and collinear covariates."""
    return matrix.select(usable_columns(matrix, matrix.values.T @ matrix.values, roles, remarks))


def _report_dropped(names: Sequence[str], why: str, remarks: Remarks) -> None:
    if len(names):
        remarks.warn(DroppedCovariatesWarning(f"Dropped {why} covariates: {listing(names, 10)}."))
