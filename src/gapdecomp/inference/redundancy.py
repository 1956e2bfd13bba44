"""Finding the covariates that a model cannot use."""

from collections.abc import Mapping, Sequence

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, distinct, warning
from gapdecomp.errors import DataError, DroppedCovariatesWarning
from gapdecomp.inference.absorption import Absorption, Factors, absorb
from gapdecomp.inference.linear import COLLINEAR, independent
from gapdecomp.inputs.matrix import MANY_LEVELS, Block, Indicators, Matrix
from gapdecomp.inputs.rows import Rows


def usable_columns(
    matrix: Matrix, gram: Array, roles: Mapping[str, Array], *, given: str | None = None
) -> tuple[Array, Diagnostics]:
    """Flag the covariates to keep, and warn of the constant and collinear ones.

    ``roles`` holds the model's own variables; a covariate that copies one is refused. ``given``
    names the one among them that enters every regression ahead of the covariates.
    """
    names = matrix.names
    count = gram[0, 0]
    if not np.isfinite(gram).all():
        name = names[int(np.argmax(np.diag(gram)[1:]))]
        raise DataError(f"The covariate {name!r} has values too large to square. Rescale it.")
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / count
    squares = np.diag(centred).copy()
    keep = squares > count * (1e-14 * matrix.shift) ** 2
    dropped = _dropped([names[i] for i in np.flatnonzero(~keep).tolist()], "constant")

    variables = np.array([values - values.mean() for values in roles.values()])
    products = matrix.products(variables)[:, 1:]
    for role, values, product in zip(roles, variables, products, strict=True):
        size = values @ values
        copies = keep & (product**2 > (1 - COLLINEAR) * squares * size)
        if size > 0 and copies.any():
            raise DataError(
                f"The covariate {names[int(np.argmax(copies))]!r} is a copy of the {role}. "
                "Remove it from the covariates."
            )
        if role == given and size > 0:
            centred = centred - np.outer(product, product) / size

    at = np.flatnonzero(keep)
    block = centred[np.ix_(at, at)]
    if len(at) < count - 2:
        apart = independent(block)
    else:  # more covariates than rows are all collinear: only repeats are redundant
        copies = block**2 > (1 - COLLINEAR) * np.outer(np.diag(block), np.diag(block))
        apart = ~np.tril(copies, -1).any(axis=1)
    dropped += _dropped([names[i] for i in at[~apart]], "collinear")
    keep[at[~apart]] = False
    return keep, dropped


def usable_design(
    rows: Rows, roles: Mapping[str, Array], *, absorbing: bool = True, fixed: Sequence[Array] = ()
) -> tuple[Array, Absorption, Diagnostics]:
    """A constant and the rows' covariates, without the constant and collinear ones.

    The codes of ``fixed`` effects and, if ``absorbing``, any covariates of many levels stay apart,
    and take the constant's place.

    Categories come first, so a number that they determine is dropped. In place of one of their
    levels it would span the same model, but only barely if two levels had nearly the same number.
    """
    blocks = sorted(rows.covariates.blocks(rows.positions), key=_has_numbers)
    large = [block for block in blocks if absorbing and _is_large(block)]
    matrix = Matrix.gather([b for b in blocks if not (absorbing and _is_large(b))], len(rows))
    keep, dropped = usable_columns(matrix, matrix.values.T @ matrix.values, roles)
    matrix = matrix.select(keep)
    found = distinct(*(block.diagnostics for block in blocks), dropped)
    codes = [*fixed, *(block.source[block.rows].astype(np.intp) for block in large)]
    if not codes:
        return matrix.values, absorb(None), found
    absorption = absorb(Factors.of(codes), exact=not fixed)
    keep = absorption.independent(matrix.columns)
    found += _dropped([matrix.names[i] for i in np.flatnonzero(~keep)], "collinear")
    return matrix.select(keep).columns, absorption, found


def _has_numbers(block: Block) -> bool:
    if isinstance(block, Indicators):
        return False
    values = block.take(slice(None))
    return bool(((values != 0) & (values != 1)).any())


def _is_large(block: Block) -> bool:
    return isinstance(block, Indicators) and len(block.names) >= MANY_LEVELS


def _dropped(names: list[str], why: str) -> Diagnostics:
    wording = "Dropped {why} covariates: {names:10}."
    found = warning(DroppedCovariatesWarning, "dropped_covariates", wording, why=why, names=names)
    return (found,) if names else ()
