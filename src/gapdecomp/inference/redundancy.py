"""Finding the covariates that a model cannot use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, warning
from gapdecomp.errors import DataError, DroppedCovariatesWarning
from gapdecomp.inference.absorption import Factors
from gapdecomp.inference.linear import COLLINEAR, independent
from gapdecomp.inputs.matrix import MANY_LEVELS, Block, Indicators, Matrix
from gapdecomp.inputs.rows import Rows


def usable_columns(
    matrix: Matrix,
    gram: Array,
    roles: Mapping[str, Array],
    *,
    given: str | None = None,
) -> tuple[Array, Diagnostics]:
    """Flag the covariates to keep, and warn of the constant and collinear ones.

    ``roles`` holds the model's own variables; a covariate that copies one is refused. ``given``
    names the one among them that enters every regression ahead of the covariates.
    """
    variables = _centred(roles)
    centred = dict(zip(roles, variables, strict=True))
    products = matrix.products(variables)
    return _usable(matrix.names, matrix.shift, gram, centred, products, given)


def _centred(roles: Mapping[str, Array]) -> Array:
    return np.array([values - values.mean() for values in roles.values()])


def _usable(
    names: Sequence[str],
    shift: Array,
    gram: Array,
    roles: Mapping[str, Array],
    products: Array,
    given: str | None = None,
) -> tuple[Array, Diagnostics]:
    """The ``roles`` are centred. Their ``products``, and ``gram``, start with the constant."""
    count = gram[0, 0]
    if not np.isfinite(gram).all():
        name = names[int(np.argmax(np.diag(gram)[1:]))]
        raise DataError(f"The covariate {name!r} has values too large to square. Rescale it.")
    centred = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / count
    squares = np.diag(centred).copy()
    keep = squares > count * (1e-14 * shift) ** 2
    dropped = _dropped([names[i] for i in np.flatnonzero(~keep).tolist()], "constant")

    for (role, values), product in zip(roles.items(), products[:, 1:], strict=True):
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
        distinct = independent(block)
    else:  # more covariates than rows are all collinear: only repeats are redundant
        copies = block**2 > (1 - COLLINEAR) * np.outer(np.diag(block), np.diag(block))
        distinct = ~np.tril(copies, -1).any(axis=1)
    dropped += _dropped([names[i] for i in at[~distinct]], "collinear")
    keep[at[~distinct]] = False
    return keep, dropped


def usable_design(
    rows: Rows, roles: Mapping[str, Array], *, absorbing: bool
) -> tuple[Array, Factors | None, Diagnostics]:
    """A constant and the rows' covariates, without the constant and collinear ones.

    With ``absorbing``, any factors of many levels stay apart, and take the constant's place.

    Categories come first, so a number that they determine is dropped. In place of one of their
    levels it would span the same model, but only barely if two levels had nearly the same number.
    """
    blocks = sorted(rows.covariates.blocks(rows.positions), key=_has_numbers)
    if absorbing and any(map(_is_large, blocks)):
        return _with_factors(blocks, roles)
    matrix = Matrix.gather(blocks, len(rows))
    keep, dropped = usable_columns(matrix, matrix.values.T @ matrix.values, roles)
    return matrix.select(keep).values, None, matrix.diagnostics + dropped


def _with_factors(
    blocks: Sequence[Block], roles: Mapping[str, Array]
) -> tuple[Array, Factors, Diagnostics]:
    """The same columns are dropped as if every level had one."""
    variables = _centred(roles)
    large = [block for block in blocks if _is_large(block)]
    matrix = Matrix.gather([block for block in blocks if not _is_large(block)], variables.shape[1])
    names = [name for block in blocks for name in block.names]
    apart = np.array([_is_large(block) for block in blocks for _ in block.names])
    shift = np.zeros(len(names))
    shift[~apart] = matrix.shift
    codes = [block.source[block.rows].astype(np.intp) for block in large]
    widths = [len(block.names) for block in large]
    gram, products = _cross_products(matrix.values, codes, widths, variables)
    order = np.argsort(np.argsort(np.r_[False, apart], kind="stable"))  # as they were listed
    centred = dict(zip(roles, variables, strict=True))
    keep, dropped = _usable(names, shift, gram[np.ix_(order, order)], centred, products[:, order])

    kept = np.split(keep[apart], np.cumsum(widths)[:-1])
    merged = [_merged(own, flags) for own, flags in zip(codes, kept, strict=True)]
    factors = Factors.of(sorted(merged, key=np.max, reverse=True))
    notes = tuple(one for block in blocks for one in block.diagnostics)
    return matrix.select(keep[~apart]).columns, factors, notes + dropped


def _merged(codes: Array, kept: Array) -> Array:
    """A level whose column is not ``kept`` joins the reference level, which is the same model."""
    renumbered = np.where(kept, np.cumsum(kept), 0)
    return np.asarray(np.r_[0, renumbered][codes])


def _has_numbers(block: Block) -> bool:
    if isinstance(block, Indicators):
        return False
    values = block.take(slice(None))
    return bool(((values != 0) & (values != 1)).any())


def _is_large(block: Block) -> bool:
    return isinstance(block, Indicators) and len(block.names) >= MANY_LEVELS


def _cross_products(
    columns: Array, codes: Sequence[Array], widths: Sequence[int], variables: Array
) -> tuple[Array, Array]:
    """Of ``columns`` and then the indicators of codes from 1 up: with those, and ``variables``."""
    height = len(columns)
    levels = sparse.vstack(
        [
            sparse.csr_array((np.ones(height), (own, np.arange(height))), (width + 1, height))[1:]
            for own, width in zip(codes, widths, strict=True)
        ]
    )
    sums = levels @ columns
    gram = np.block([[columns.T @ columns, sums.T], [sums, (levels @ levels.T).toarray()]])
    return gram, np.hstack([variables @ columns, (levels @ variables.T).T])


def _dropped(names: list[str], why: str) -> Diagnostics:
    wording = "Dropped {why} covariates: {names:10}."
    found = warning(DroppedCovariatesWarning, "dropped_covariates", wording, why=why, names=names)
    return (found,) if names else ()
